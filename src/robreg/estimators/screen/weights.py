"""The weights of the evidence, as benchmarks/screen_weights.py fits and writes them."""

PRIOR = -14.46  # the log odds of the average candidate of genuine rows

# For each piece: some of its values, and what they add to the log odds. It is straight between them, and flat beyond.
CURVES: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "gap": ((-1, 0, 1, 2, 4), (-1.29, -0.5, 2.25, 4.22, 4.52)),
    "valley": ((-2, -1, 0, 1), (3.19, 2.03, 0.52, -1.51)),
    "scatter": ((0.11, 0.18, 0.25, 1.5, 3), (3.07, 0.99, -0.65, -1.54, 0.66)),
    "share": ((0.05, 0.1, 0.15, 0.2, 0.3, 0.42), (1.93, 0.78, -3.34, -3.34, -5.5, -8.47)),
    "miss": ((0, 1, 2, 3, 4, 6), (-0.95, -0.67, 1.41, 1.5, 4.71, 5.87)),
    "surprise": ((0, 1, 2, 4, 7), (-1.51, 1.12, 3.25, 5.35, 12.08)),
    "extrapolation": ((-3, -1, 0, 1, 2, 4), (-2.89, 0.39, 0.39, 3.2, 4.09, 15.04)),
    "sway": ((-2, 0, 1.5, 3, 6, 14), (-4.56, -0.69, 3.25, 3.27, 3.73, 3.73)),
    "unclean": ((1.5, 2.5, 3.5, 5), (3.83, 1.31, -0.01, -1.67)),
    "skew": ((0, 1, 3, 4.5), (0.8, -0.51, -0.61, -2.44)),
    "signal": ((0, 0.3, 1), (-1.88, 0.85, 1.33)),
    "leaning": ((0, 0.7, 1.5), (0.5, -2.58, -3.78)),
    "gradient": ((0.05, 0.15, 0.3, 0.5, 0.8), (2.38, -1.91, -6.33, -15.4, -17.98)),
    "grouping": ((0, 0.03, 0.1, 0.25, 0.5), (0.44, -1.45, -3.77, -5.75, -14.2)),
}

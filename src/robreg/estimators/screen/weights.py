"""The weights of the evidence, as benchmarks/screen_weights.py fits and writes them."""

PRIOR = -14.09  # the log odds of the average candidate of genuine rows

# For each piece: some of its values, and what they add to the log odds. It is straight between them, and flat beyond.
CURVES: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "gap": ((-1, 0, 1, 2, 4), (-0.9, -0.9, 1.85, 3.86, 4.29)),
    "valley": ((-2, -1, 0, 1), (3.33, 2.17, 0.48, -1.61)),
    "scatter": ((0.11, 0.18, 0.25, 1.5, 3), (2.85, 0.79, -0.65, -1.14, 0.57)),
    "share": ((0.05, 0.1, 0.15, 0.2, 0.3, 0.42), (1.94, 0.92, -3.04, -3.54, -5.17, -9.04)),
    "miss": ((0, 1, 2, 3, 4, 6), (-0.83, -0.62, 1.39, 1.39, 4.81, 5.32)),
    "surprise": ((0, 1, 2, 4, 7), (-1.47, 1.08, 3.4, 6.33, 11.79)),
    "extrapolation": ((-3, -1, 0, 1, 2, 4), (-2.98, 0.4, 0.4, 3.42, 3.61, 14.36)),
    "sway": ((-2, 0, 1.5, 3, 6, 14), (-4.59, -0.3, 3.49, 3.54, 3.54, 3.54)),
    "unclean": ((1.5, 2.5, 3.5, 5), (3.71, 1.05, 0.1, -1.75)),
    "skew": ((0, 1, 3, 4.5), (0.7, -0.44, -0.83, -1.48)),
    "signal": ((0, 0.3, 1), (-1.76, 0.82, 1.33)),
    "leaning": ((0, 0.7, 1.5), (0.47, -2.5, -3.54)),
    "gradient": ((0.05, 0.15, 0.3, 0.5, 0.8), (2.36, -1.81, -6.66, -15.86, -17.51)),
    "grouping": ((0, 0.03, 0.1, 0.25, 0.5), (0.44, -1.39, -2.79, -8.0, -14.21)),
}

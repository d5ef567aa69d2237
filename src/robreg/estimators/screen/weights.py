"""The weights of the evidence, as benchmarks/screen_weights.py fits and writes them."""

PRIOR = -14.09  # the log odds of the average candidate of genuine rows

# For each piece: some of its values, and what they add to the log odds. It is straight between them, and flat beyond.
CURVES: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "gap": ((-1, 0, 1, 2, 4), (-0.9, -0.9, 1.86, 3.86, 4.27)),
    "valley": ((-2, -1, 0, 1), (3.34, 2.16, 0.49, -1.62)),
    "scatter": ((0.11, 0.18, 0.25, 1.5, 3), (2.86, 0.8, -0.65, -1.13, 0.55)),
    "share": ((0.05, 0.1, 0.15, 0.2, 0.3, 0.42), (1.93, 0.91, -2.98, -3.58, -5.1, -9.01)),
    "miss": ((0, 1, 2, 3, 4, 6), (-0.85, -0.6, 1.39, 1.39, 4.81, 5.34)),
    "surprise": ((0, 1, 2, 4, 7), (-1.47, 1.09, 3.41, 6.33, 11.78)),
    "extrapolation": ((-3, -1, 0, 1, 2, 4), (-2.97, 0.4, 0.4, 3.4, 3.71, 14.32)),
    "sway": ((-2, 0, 1.5, 3, 6, 14), (-4.57, -0.3, 3.49, 3.53, 3.53, 3.53)),
    "unclean": ((1.5, 2.5, 3.5, 5), (3.69, 1.01, 0.09, -1.73)),
    "skew": ((0, 1, 3, 4.5), (0.71, -0.43, -0.84, -1.51)),
    "signal": ((0, 0.3, 1), (-1.76, 0.81, 1.34)),
    "leaning": ((0, 0.7, 1.5), (0.47, -2.55, -3.53)),
    "gradient": ((0.05, 0.15, 0.3, 0.5, 0.8), (2.36, -1.82, -6.7, -15.8, -17.48)),
    "grouping": ((0, 0.03, 0.1, 0.25, 0.5), (0.45, -1.63, -2.81, -7.87, -14.17)),
}

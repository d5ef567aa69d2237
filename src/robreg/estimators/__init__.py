"""One file for each estimator: a function from a `Problem` and `Settings` to an `Estimate`."""

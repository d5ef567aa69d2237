"""One file for each estimator: a function from a `Design` and `Settings` to an `Estimate`."""

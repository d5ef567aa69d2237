"""How far a fit may be off: standard errors, bounds, prediction intervals, and signs that it may mislead."""

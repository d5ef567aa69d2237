"""The rows of a fit as blocks of (φ, y, counts), and the three operations through which estimators see them."""

"""Robust linear regression that survives bad rows and keeps the mean of skewed data."""

# Lazy, so that `robreg --help` need not wait for NumPy, and Ctrl-C is handled from the start.
lazy from robreg.errors import DataError, FitError, RobregError, UsageError
lazy from robreg.evaluation.aggregate import aggregate
lazy from robreg.evaluation.compare import compare
lazy from robreg.evaluation.effects import effects
lazy from robreg.evaluation.hypotheses import test
lazy from robreg.evaluation.influence import influence
lazy from robreg.evaluation.metrics import score
lazy from robreg.evaluation.residuals import outliers
lazy from robreg.evaluation.totals import total
lazy from robreg.fitting import fit
lazy from robreg.model.model import Model, load
lazy from robreg.reports.comparison import table

__version__ = "0.3.0"
__all__ = [
    "DataError",
    "FitError",
    "Model",
    "RobregError",
    "UsageError",
    "aggregate",
    "compare",
    "effects",
    "fit",
    "influence",
    "load",
    "outliers",
    "score",
    "table",
    "test",
    "total",
]

"""Robust linear regression that survives bad rows and keeps the mean of skewed data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robreg.errors import DataError, FitError, RobregError, UsageError

if TYPE_CHECKING:
    from robreg.evaluation.aggregate import aggregate
    from robreg.evaluation.compare import compare
    from robreg.evaluation.metrics import score
    from robreg.evaluation.residuals import outliers
    from robreg.fitting.fit import fit
    from robreg.model.file import load
    from robreg.model.model import Model

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "FitError",
    "Model",
    "RobregError",
    "UsageError",
    "aggregate",
    "compare",
    "fit",
    "load",
    "outliers",
    "score",
]

# Imported on first use, so that `robreg --help` need not wait for NumPy.
_HOMES = {
    "Model": "model.model",
    "aggregate": "evaluation.aggregate",
    "compare": "evaluation.compare",
    "fit": "fitting.fit",
    "load": "model.file",
    "outliers": "evaluation.residuals",
    "score": "evaluation.metrics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'robreg' has no attribute '{name}'")
    return getattr(import_module(f"robreg.{_HOMES[name]}"), name)

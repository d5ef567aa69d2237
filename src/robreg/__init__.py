"""Robust linear regression that survives bad rows and keeps the mean of skewed data."""

TYPE_CHECKING = False  # even typing takes a while to import, and until `cli.main` runs, Ctrl-C prints a traceback
if TYPE_CHECKING:
    from typing import Any

    from robreg.errors import DataError, FitError, RobregError, UsageError
    from robreg.evaluation.aggregate import aggregate
    from robreg.evaluation.compare import compare
    from robreg.evaluation.effects import effects
    from robreg.evaluation.hypotheses import test
    from robreg.evaluation.metrics import score
    from robreg.evaluation.residuals import outliers
    from robreg.fitting.fit import fit
    from robreg.model.model import Model, load
    from robreg.reports.comparison import table

__version__ = "0.1.0"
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
    "load",
    "outliers",
    "score",
    "table",
    "test",
]

# Imported on first use, so that `robreg --help` need not wait for NumPy.
_HOMES = {
    "DataError": "errors",
    "FitError": "errors",
    "Model": "model.model",
    "RobregError": "errors",
    "UsageError": "errors",
    "aggregate": "evaluation.aggregate",
    "compare": "evaluation.compare",
    "effects": "evaluation.effects",
    "fit": "fitting.fit",
    "load": "model.model",
    "outliers": "evaluation.residuals",
    "score": "evaluation.metrics",
    "table": "reports.comparison",
    "test": "evaluation.hypotheses",
}


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'robreg' has no attribute '{name}'")
    return getattr(import_module(f"robreg.{_HOMES[name]}"), name)

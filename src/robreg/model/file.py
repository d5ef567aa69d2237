"""Reading and writing a model file, which is JSON and can run no code. Both go through `schema`."""

from math import prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from robreg.errors import DataError
from robreg.model import schema
from robreg.model.fitted import Fitted
from robreg.model.migration import STEPS
from robreg.model.predictor import Predictor
from robreg.model.symmetric import SymmetricMatrix
from robreg.tables.labels import Labels
from robreg.tables.rows import Rows
from robreg.tables.writing import replacing

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
DAMAGE = (msgspec.MsgspecError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def write(model: Predictor, path: Path) -> None:
    content = msgspec.convert(msgspec.to_builtins(model, enc_hook=_to_json), schema.Model)
    document = {"format": schema.FORMAT, "format_version": schema.VERSION, "model": content}
    with replacing(path) as file:
        file.write(msgspec.json.encode(document) + b"\n")


def read(path: Path) -> Predictor:
    try:
        with path.open("rb") as file:
            text = file.read(2**16).removeprefix(BYTE_ORDER_MARK)
            text = text + file.read() if text.lstrip().startswith(b"{") else b"{}"  # a table need not be read whole
    except OSError as error:
        raise DataError(f"Cannot read the model {path}: {error.strerror}.") from error
    try:
        with np.errstate(all="ignore"):
            document = _current(msgspec.json.decode(text), path)
            msgspec.convert(document, schema.File)
            model = msgspec.convert(document["model"], Predictor, dec_hook=_from_json)
            _check(model)
    except DataError:
        raise
    except DAMAGE as error:
        raise DataError(f"The model {path} is damaged: {error}. Restore it, or fit it again.") from error
    return model


def _current(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """In today's format version."""
    if document.get("format") != schema.FORMAT:
        raise DataError(f"{path} is not a robreg model. `robreg fit DATA -o model.json` writes one.")
    version = document["format_version"]
    if version > schema.VERSION:
        raise DataError(
            f"{path} has format version {version}, which is newer than the {schema.VERSION} that this robreg reads. "
            "Upgrade robreg."
        )
    while step := STEPS.get(document["format_version"]):
        document = step(document)
    return document


def _to_json(value: Any) -> Any:
    return value.packed() if isinstance(value, SymmetricMatrix) else value.tolist()


def _from_json(kind: type, value: Any) -> Any:
    if kind is SymmetricMatrix:
        return SymmetricMatrix.unpacked(**value)
    array = np.array(value, float)
    _require(np.isfinite(array).all(), "a number is not finite")
    return array


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _check(model: Predictor) -> None:
    """The types are right by now. Trying the model on two rows shows that its parts also fit together."""
    _require(model.by or len(model.fits) == 1, "it has several fits and no groups")
    for member in model.members:
        _check(member)
    numbers = {column.name: np.ones(2) for column in model.inputs if column.kind != "text"}
    labels = {column.name: Labels(pl.Series(["", ""])) for column in model.inputs if column.kind == "text"}
    _require(set(model.by) <= set(labels), "its groups are not among its inputs")
    rows = model.with_members(Rows(np.arange(2), numbers, labels, np.ones(2, bool)))
    for fit in model.fits:
        _require(list(fit.summary.group or ()) == model.by and fit.encoder.roles == model.roles, "its fits differ")
        _check_fit(fit, rows)


def _check_fit(fit: Fitted, rows: Rows) -> None:
    features = fit.encoder.features
    width = len(fit.slopes) - features.effect_count
    term_widths = (prod(len(factor.basis.names()) - factor.skip for factor in term) for term in features.terms)
    _require(sum(term_widths) <= (len(features.kernel.centre) if features.kernel else width), "a term is too large")
    _require(all(x.name in fit.ranges for x in features.variables()), "a range is missing")
    _require(len(fit.encoder.centre) == width == len(features.names), "it has the wrong number of coefficients")
    _require(len(fit.reporting.names(fit.encoder)) == len(fit.summary.coefficients), "its coefficients differ")
    _require(len(fit.summary.warning_codes) == len(fit.summary.warnings), "a warning has no code")
    _require(
        not fit.covariance or len(fit.covariance.slopes) == len(fit.covariance.matrix) == width,
        "its covariance differs",
    )
    df = fit.covariance.column_df if fit.covariance else None
    _require(df is None or len(df) == width, "its degrees of freedom differ")
    _require(fit.null_slopes is None or len(fit.null_slopes) == len(fit.slopes), "its null slopes differ")
    for calibration in filter(None, (fit.calibration, fit.weighted_calibration)):
        bands = (len(calibration.edges) + 1, len(calibration.tails))
        _require(calibration.lower.shape == calibration.upper.shape == bands, "its intervals are incomplete")
    histograms = fit.baseline.numbers.values() if fit.baseline else ()
    _require(all(len(each.edges) == len(each.below) for each in histograms), "a histogram is incomplete")
    fit.predict(rows, 0.5)
    fit.reporting.coefficients(fit.encoder, fit.slopes[:width])
    rows.numbers.setdefault(fit.encoder.roles.target.column, np.ones(2))
    block = fit.encoder.block(rows)
    fit.rule.weights(block, block.residuals(fit.slopes) * fit.rule.keeps(block) * fit.rule.is_doubtful(block))

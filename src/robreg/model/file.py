"""Reading a model file, which is JSON and can run no code. docs/model-file.md describes it."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from robreg import limits
from robreg.errors import DataError
from robreg.features import bases
from robreg.model.fitted import Fitted
from robreg.model.model import FORMAT, FORMAT_VERSION, Model
from robreg.tables.rows import Labels, Rows


class _Heading(msgspec.Struct):
    format: str = ""
    format_version: int = 0


def load(path: str | os.PathLike[str]) -> Model:
    """The model that `Model.save` or `robreg fit -o` wrote."""
    try:
        with Path(path).open("rb") as file:
            text = file.read(2**16).removeprefix(b"\xef\xbb\xbf")
            text += file.read() if text.lstrip().startswith(b"{") else b""
    except OSError as error:
        raise DataError(f"Cannot read the model {path}: {error.strerror}.") from error
    try:
        heading = msgspec.json.decode(text, type=_Heading) if text.lstrip().startswith(b"{") else _Heading()
        if heading.format != FORMAT:
            raise DataError(f"{path} is not a robreg model. `robreg fit DATA -o model.json` writes one.")
        if heading.format_version > FORMAT_VERSION:
            raise DataError(
                f"{path} has format version {heading.format_version}, which is newer than the {FORMAT_VERSION} that "
                "this robreg reads. Upgrade robreg."
            )
        _require(heading.format_version == FORMAT_VERSION, "it has no format version")
        model = msgspec.json.decode(text, type=Model, dec_hook=_as_array)
        _check(model)
    except DataError:
        raise
    except (msgspec.MsgspecError, ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise DataError(f"The model {path} is damaged: {error}. Restore it, or fit it again.") from error
    return model


def _as_array(_: type, values: Any) -> Any:
    array = np.array(values, float)
    _require(array.ndim > 0 and bool(np.isfinite(array).all()), "expected an array of numbers")
    return array


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _check(model: Model) -> None:
    """The types are right by now. Trying the model on two rows shows that its parts also fit together."""
    _require(bool(model.fits) and (bool(model.by) or len(model.fits) == 1), "it holds no fit")
    for member in model.members:
        _check(member)
    numbers = {column.name: np.ones(2) for column in model.inputs if column.kind != "text"}
    labels = {column.name: Labels(np.zeros(2, int), [""]) for column in model.inputs if column.kind == "text"}
    _require(set(model.by) <= set(labels), "its groups are not among its inputs")
    with np.errstate(all="ignore"):
        rows = Rows(np.arange(2), numbers, labels, np.ones(2, bool))
        rows = model.with_members(rows)
        for fit in model.fits:
            _require(list(fit.summary.group or ()) == model.by and fit.encoder.roles == model.roles, "its fits differ")
            _check_fit(fit, rows)


def _check_fit(fit: Fitted, rows: Rows) -> None:
    features, coordinates, calibration = fit.encoder.features, fit.encoder.coordinates, fit.calibration
    for basis in features.bases():
        sizes = [getattr(basis, key, 0) for key in ("degree", "pieces", "order")]
        sizes.append(2 ** min(basis.levels, 20) if isinstance(basis, bases.Haar) else 0)
        _require(
            min(sizes) >= 0 and sizes[0] <= limits.POLYNOMIAL_DEGREE and max(sizes) <= 2 * limits.DESIGN_COLUMNS,
            "a term is too large",
        )
    _require(all(features.terms) and all(x.name in features.ranges for x in features.variables()), "a term is missing")
    widths = [np.prod([float(len(factor.basis.names())) for factor in term]) for term in features.terms]
    _require(max(widths, default=0) <= 2**20, "a term is too large")
    _require(coordinates.centre.shape == coordinates.spread.shape == (len(features.names),), "its columns differ")
    _require(bool((coordinates.spread > 0).all()) and fit.encoder.mean_weight > 0, "a scale is not positive")
    _require(fit.theta.shape == (coordinates.width,), "it has the wrong number of coefficients")
    bands = (len(calibration.edges) + 1, len(calibration.tails))
    _require(calibration.lower.shape == calibration.upper.shape == bands, "its intervals are incomplete")
    fit.predict(rows, 0.5)
    rows.numbers.setdefault(fit.encoder.roles.target.column, np.ones(2))
    block = fit.encoder.block(rows)
    fit.weighting.of(block, block.residuals(fit.theta) * fit.weighting.keeps(block))

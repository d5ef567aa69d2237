"""Reading and writing a model file, which is JSON and can run no code. Both go through `schema`."""

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from robreg.errors import DataError
from robreg.model import schema
from robreg.model.fitted import Fitted, SymmetricMatrix
from robreg.model.predictor import Predictor
from robreg.tables.rows import Labels, Rows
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
    for slopes in (fit.null_slopes, fit.zero_slopes):
        _require(slopes is None or len(slopes) == len(fit.slopes), "its null or zero slopes differ")
    for calibration in filter(None, (fit.calibration, fit.weighted_calibration)):
        bands = (len(calibration.edges) + 1, len(calibration.tails))
        _require(calibration.lower.shape == calibration.upper.shape == bands, "its intervals are incomplete")
    if dispersion := fit.dispersion:
        is_whole = len(dispersion.slopes) == width and len(dispersion.shared) == len(fit.encoder.roles.clusters)
        _require(is_whole, "its dispersion is incomplete")
    histograms = fit.baseline.numbers.values() if fit.baseline else ()
    _require(all(len(each.edges) == len(each.below) for each in histograms), "a histogram is incomplete")
    fit.predict(rows, 0.5)
    fit.reporting.coefficients(fit.encoder, fit.slopes[:width])
    rows.numbers.setdefault(fit.encoder.roles.target.column, np.ones(2))
    block = fit.encoder.block(rows)
    fit.rule.weights(block, block.residuals(fit.slopes) * fit.rule.keeps(block) * fit.rule.is_doubtful(block))


# From a model file of each format version to the next, as plain JSON values.
# Version 1 gave its vectors in the coordinates of the fit, x = ((φ − centre)/spread)[kept] · rotation. It has no
# covariance and no options. Version 2 has no doubtful rows, no window that follows the spread, and nothing on how
# its columns were written: its levels are named by their text.

Json = dict[str, Any]
ToSlopes = Callable[[Any], list[float]]

AS_WRITTEN = {"decimal": None, "unit": None, "date_order": None, "free_dates": False, "levels": "text"}
NO_LINK = {"link": "identity", "exposure": None}
NEW_ROLES = {"second_cluster": None, "time": None}


def from_version_1(document: Json) -> Json:
    return {"format": document["format"], "format_version": 2, "model": _model(_with_transforms(document))}


def from_version_2(document: Json) -> Json:
    return document | {"format_version": 3, "model": _in_version_3(document["model"])}


STEPS = {1: from_version_1, 2: from_version_2}


def _in_version_3(model: Json) -> Json:
    def of_fit(fit: Json) -> Json:
        windows = [window | {"spread": None} for window in fit["rule"]["windows"]]
        return fit | {
            "rule": fit["rule"] | {"windows": windows, "doubts": []},
            "law": fit["law"] and fit["law"] | {"column_degrees": None},
            "encoder": fit["encoder"] | {"roles": fit["encoder"]["roles"] | NO_LINK, "noise": None},
            "dispersion": None,
            "null_slopes": None,
            "zero_slopes": None,
            "weighted_calibration": None,
        }

    columns = {column["name"]: AS_WRITTEN for column in model["inputs"] if column["kind"] == "text"}
    return model | {
        "roles": model["roles"] | NO_LINK,
        "conventions": {"na": [], "dash_zero": False, "strip_flags": False, "columns": columns},
        "fits": [*map(of_fit, model["fits"])],
        "members": [*map(_in_version_3, model["members"])],
    }


def _with_transforms(node: Any) -> Any:
    """Version 1 left out a variable's transforms if it had none."""
    if isinstance(node, list):
        return [_with_transforms(item) for item in node]
    if not isinstance(node, dict):
        return node
    filled = {
        key: value if key in ("summary", "failures", "ranges") else _with_transforms(value)
        for key, value in node.items()
    }
    return {"transforms": []} | filled if "column" in node else filled


def _model(old: Json) -> Json:
    unchanged = {key: old[key] for key in ("by", "failures", "notes")}
    unchanged["inputs"] = [column | {"optional": False, "missing_marks": []} for column in old["inputs"]]
    unchanged["roles"] = old["roles"] | NEW_ROLES
    return unchanged | {"options": None, "fits": [*map(_fit, old["fits"])], "members": [*map(_model, old["members"])]}


def _fit(old: Json) -> Json:
    encoder = old["encoder"]
    features = encoder["features"] | {"absorbed": []}
    for basis in (factor["basis"] for term in features["terms"] for factor in term):
        if basis["type"] == "cat":
            basis["counts"] = None
    coordinates = encoder["coordinates"]
    summary = old["summary"]
    ranges = dict(features.pop("ranges"))
    least_response, _ = ranges.pop(summary["target"])

    def to_slopes(theta: Any) -> list[float]:
        slopes = np.zeros(len(coordinates["centre"]))
        turned = theta if coordinates["rotation"] is None else np.array(coordinates["rotation"]) @ theta
        slopes[coordinates["kept"]] = np.reshape(turned, len(coordinates["kept"]))
        return [*(slopes / coordinates["spread"]).tolist()]

    return {
        "encoder": {
            "roles": encoder["roles"] | NEW_ROLES,
            "features": features,
            "centre": coordinates["centre"],
            "y_centre": coordinates["level"],
            "mean_weight": encoder["mean_weight"],
            "recoding": {"numbers": {}, "texts": {}, "pooled": {}},
        },
        "slopes": to_slopes(old["theta"]),
        "reporting": {"columns": coordinates["kept"][: len(summary["coefficients"])], "null_space": None},
        "law": None,
        "rule": _rule(old["weighting"], to_slopes, width=len(old["theta"])),
        "calibration": old["calibration"] | {"log_spread": to_slopes(old["calibration"]["log_spread"])},
        "smearing": None,
        "ranges": ranges,
        "nonnegative": least_response >= 0,
        "baseline": None,
        "summary": summary | {"warning_codes": [*map(_warning_code, summary["warnings"])]},
    }


def _rule(weighting: Json, to_slopes: ToSlopes, width: int) -> Json:
    def column(j: int) -> list[float]:
        return to_slopes(np.eye(1, width, j)[0])

    screen = weighting["screen"] or {"low": None, "high": None, "box": None, "noise": None, "masses": []}
    windows = []
    if screen["low"] is not None or screen["high"] is not None:
        ends = {end: screen[end] and screen[end] * float(screen["scale"]) for end in ("low", "high")}
        windows.append({"theta": to_slopes(screen["theta"]), "of_residual": True, "weighted": True} | ends)
    if box := screen["box"]:
        for j, centre, spread in zip(box["columns"], box["centre"], box["spread"], strict=True):
            reach = float(box["limit"]) * spread
            ends = {"low": centre - reach, "high": centre + reach}
            windows.append({"theta": column(j), "of_residual": False, "weighted": True} | ends)
    if noise := screen["noise"]:
        departures = [{"theta": column(j), "usual": usual, "effect": effect} for j, usual, effect in noise["sparse"]]
        noise = {"theta": to_slopes(noise["by_level"]), "departures": departures, "weight_power": noise["by_weight"]}
    return {
        "scale": weighting["scale"],
        "loss": weighting["loss"],
        "windows": windows,
        "noise": noise,
        "exempt": screen["masses"],
        "clipped_share": weighting["toward_mean"],
        "clip": weighting["clip"],
    }


def _warning_code(text: str) -> str:
    """Version 1's wording is fixed, so it can be gone by."""
    if text.startswith("Set aside "):
        return "set_aside"
    return "missed_total_set_aside" if text.endswith("The rows set aside are part of that total.") else "other"

"""From a model file of each format version to the next, as plain JSON values.

Version 1 gave its vectors in the coordinates of the fit, x = ((φ − centre)/spread)[kept] · rotation. It has no
covariance and no options. Version 2 has no doubtful rows, no window that follows the spread, and nothing on how
its columns were written: its levels are named by their text.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Json = dict[str, Any]
ToSlopes = Callable[[Any], list[float]]

AS_WRITTEN = {"decimal": None, "unit": None, "date_order": None, "free_dates": False, "levels": "text"}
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
            "null_slopes": None,
            "weighted_calibration": None,
        }

    columns = {column["name"]: AS_WRITTEN for column in model["inputs"] if column["kind"] == "text"}
    return model | {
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

"""Which fits have more columns than rows, and the way back from the subspace that such a fit lies in."""

from dataclasses import replace

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.design.design import Design
from robreg.design.subspace import Subspace
from robreg.errors import DataError
from robreg.fitting.preparation import Prepared, Training
from robreg.model.summary import Coefficient
from robreg.options import Options


def is_wide(training: Training, options: Options, p: int) -> bool:
    """Constraints and the game at a given α need every column at once."""
    has_only_a_penalty = options.fixed_lambda != 0 and not options.constraint and options.alpha is None
    return has_only_a_penalty and training.data.n < p and training.data.rows <= limits.GRAM_COLUMNS


def check_width(training: Training, p: int, wide: bool = False) -> None:
    rows = training.data.rows
    if p <= limits.GRAM_COLUMNS:
        return
    if not wide:
        raise DataError(
            f"The features come to {p:,} columns; the limit is {limits.GRAM_COLUMNS:,}. More need a linear method with "
            f"a penalty, at most {limits.GRAM_COLUMNS:,} rows, and neither --constraint nor --alpha."
        )
    if rows * p > limits.WIDE_CELLS:
        raise DataError(f"{rows:,} rows of {p:,} features pass the limit of {limits.WIDE_CELLS:,} cells.")


def narrowed(prepared: Prepared, subspace: Subspace) -> Prepared:
    coordinates = replace(prepared.coordinates, kept=subspace.kept, rotation=subspace.rotation)
    return replace(prepared, design=subspace.design(prepared.design), coordinates=coordinates, wide=prepared.design)


def bare_coefficients(prepared: Prepared, theta: Array) -> list[Coefficient]:
    """With no standard errors, and so with no need of `Prepared.to_user`."""
    values = prepared.reporting.coefficients(prepared.encoder, prepared.coordinates.slopes(theta)) + prepared.offset
    pairs = zip(prepared.terms, values.tolist(), strict=True)
    return [Coefficient(term, value, None, None, None, None) for term, value in pairs]


def greatest_eigenvalue(prepared: Prepared, wide: Design, used: Design) -> float:
    """Of the Gram matrix of the features as given, over the rows `used`. That of the rows has the same."""
    rows = wide.sample()
    rows = rows.take(np.isin(rows.row, used.sample().row))
    phi = rows.x.dense() * prepared.coordinates.spread + prepared.encoder.centre
    phi *= rows.scaled(np.sqrt(rows.counts / rows.n))[:, None]
    return float(np.linalg.eigvalsh(phi @ phi.T)[-1])

"""The preparation of a projection: the labelled rows, and the unlabelled ones that stand for the law of the inputs."""

from dataclasses import replace

import numpy as np

from robreg.design.block import Block
from robreg.design.conditioning import conditioned_on_all_rows
from robreg.design.problem import Problem
from robreg.errors import DataError
from robreg.features.featuremap import FeatureMap
from robreg.fitting.preparation import Prepared, Training
from robreg.fitting.preparation.linear import check_width, left_out, reporting, without_collinearity
from robreg.model.encoder import Encoder
from robreg.options import Options
from robreg.stores import Store
from robreg.tables.rows import Rows


def prepare(training: Training, options: Options) -> Prepared:
    assert training.unlabelled is not None
    features = FeatureMap.learn(training.formula, training.profile, centre_powers=True)
    training.check_size(least_rows=2, p=len(features.names))
    check_width(training, len(features.names))
    encoder, spread = training.scaled(features, y_centre=0.0)  # its answer depends on where zero is
    problem = conditioned_on_all_rows(
        without_collinearity(training.problem(encoder, spread, options), features, training)
    )
    return Prepared(
        problem,
        encoder,
        reporting(encoder, problem.coordinates),
        arguments={"input_law": _unlabelled(training.unlabelled, encoder, problem)},
        warnings=list(left_out(problem.coordinates, features)),
    )


def _unlabelled(law: Store[Rows], encoder: Encoder, like: Problem) -> Problem:
    to_design = like.coordinates.slopes(np.eye(like.p))

    def block_of(rows: Rows) -> Block:
        block = encoder.block(replace(rows, numbers=rows.numbers | {encoder.roles.target.column: np.ones(len(rows))}))
        if not (known := np.isfinite(block.x.squared_lengths())).all():
            raise DataError(f"Row {rows.row[known.argmin()]} of --input-law has a level or a value that the data lack.")
        return block.transformed(to_design)

    blocks = law.derive(lambda rows: rows.complete().slices(encoder.block_rows)).view(block_of)
    if not (rows := blocks.reduce(lambda block: len(block.y))):
        raise DataError("--input-law has no complete row.")
    return like.with_blocks(blocks, rows)

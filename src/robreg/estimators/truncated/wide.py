"""The default under a penalty, with too few rows for a high-breakdown start."""

import numpy as np
from msgspec import structs

from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.cross_validation import cross_validated, robustly_cross_validated
from robreg.estimators.estimate import Estimate, Influence
from robreg.estimators.regularisation import Regularisation
from robreg.estimators.truncated.anchor import Anchor
from robreg.estimators.truncated.game import ALPHA, Game
from robreg.estimators.truncated.masses import masses_in
from robreg.estimators.truncated.screening import closed, suspect_rows
from robreg.estimators.truncated.state import Box, Screen, Weighting
from robreg.numerics.losses import Huber


def wide(design: Design, regularisation: Regularisation, keep_all: bool) -> Estimate:
    """Screens the predictors, then the residuals of a penalised Huber fit on the scale of its held-out residuals.
    The fit is the penalised mean of the rows kept, with the largest residuals clipped."""
    box = None if keep_all else suspect_rows(design, Box.learn(design))[0]
    inside = design if box is None else design.view(box.apply)
    masses = masses_in(inside.sample())
    if (screen := masses.majority_screen(inside)) is None:
        pilot = robustly_cross_validated(inside, Huber(), regularisation.regulariser(inside))
        screen = Screen(pilot.theta, max(pilot.scale, masses.least_scale), masses=masses.genuine)
    screen = screen if keep_all else closed(design, structs.replace(screen, box=box))
    rows = design.view(screen.apply)
    clip = max(Anchor.fit(rows, screen.theta, 1.5).clip, 3 * screen.scale)

    def clipped(block: Block) -> Block:
        r = block.residuals(screen.theta)
        return block._replace(y=block.y - r + np.clip(r, -clip, clip))

    tamed = rows.view(clipped)
    _, regulariser, path = cross_validated(tamed, regularisation)
    q, xy = tamed.moments
    theta, alpha = regulariser.step(q, xy, np.zeros(design.p)), ALPHA / screen.scale**2
    value = Game(rows, rows.n, q, alpha, regulariser).value(theta, regulariser.step(q, 0 * xy, screen.theta)[None])
    influence = Influence(q, lambda _, r: np.clip(r, -clip, clip)[None])
    weighting = Weighting(clip, Huber(1), screen=screen)
    estimate = Estimate(theta, rows, q, influence, regulariser, weighting.rule(), screen.scale)
    return estimate.with_details(lambda_path=path, truncation={"alpha": float(alpha), "game_value": value})

"""A family needs only its working response and weights. The loop and the inference then give a GLM."""

from dataclasses import replace

import numpy as np
import statsmodels.api as sm

from robreg.design.block import Block
from robreg.design.family import Family
from robreg.design.problem import in_memory
from robreg.estimators import Estimate, Influence
from robreg.estimators.irls import irls
from robreg.inference.fit import Fit
from robreg.numerics.losses import Huber


class LogLink(Family):
    def linearised(self, block, theta):
        mean = np.exp(block.x.times(theta))
        return block._replace(y=np.log(mean) + block.y / mean - 1, sqrt_weight=block.scaled(np.sqrt(mean)))


def test_a_log_link_gives_the_poisson_fit_and_its_errors():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(300), rng.standard_normal((300, 2))]
    y = rng.poisson(np.exp(x @ [1, 0.3, -0.2])).astype(float)
    problem = replace(in_memory(Block.of(x, y)), family=LogLink())
    start = np.array([np.log(y.mean()), 0, 0])
    theta = irls(problem, Huber(1e9), start, scale=1.0, tolerance=1e-7).theta
    gram = LogLink().linearised(problem.sample(), theta).gram() / problem.n
    fit = Fit(problem, Estimate(theta, problem, gram, Influence.of_squares(gram), problem.regulariser), "classical")
    peer = sm.GLM(y, x, sm.families.Poisson()).fit(scale="X2")
    assert np.allclose(theta, peer.params, atol=1e-6)
    assert np.allclose(fit.sandwich.of_fit, peer.cov_params(), rtol=1e-4)

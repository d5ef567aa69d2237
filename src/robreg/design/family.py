"""How the mean follows from the linear predictor η, and the variance from the mean."""

import numpy as np

from robreg.design.block import Block
from robreg.numerics.scales import quantile
from robreg.types import Array

LARGEST_PREDICTOR = 200  # beyond any response's logarithm, and its squares stay finite


class Family:
    """The identity link, with a variance that does not follow the mean."""

    is_linear = True

    def mean(self, predictor: Array) -> Array:
        return predictor

    def predictor(self, mean: Array) -> Array:
        return mean

    def shifted(self, mean: Array, change: Array | float) -> Array:
        """The mean after η has changed by this much."""
        return np.asarray(mean + change)

    def variance(self, mean: Array) -> Array:
        """Up to a factor. Both links are canonical, so it is dμ/dη too."""
        return np.ones(np.shape(mean))

    def linearised(self, block: Block, theta: Array) -> Block:
        """Rows whose linear fit at θ has this family's Pearson residuals, scores and curvature."""
        return block

    def residuals(self, block: Block, theta: Array) -> Array:
        """Their squares add up to the deviance."""
        return block.residuals(theta)

    def scores(self, block: Block, theta: Array) -> Array:
        """y − μ, scaled for `Block.total`."""
        return block.residuals(theta)

    def level(self, block: Block) -> float:
        """An intercept to start from."""
        return quantile(block.y, block.counts)

    def less(self, block: Block, known: Array) -> Block:
        """With this part of η no longer to be fitted."""
        return block._replace(y=block.y - known)

    def meeting(self, block: Block) -> Array:
        """The x·θ that would meet each row."""
        return block.y


class LogLink(Family):
    """μ = exp(x·θ + offset), by Poisson's pseudo-likelihood: the variance is taken to be proportional to μ."""

    is_linear = False

    def mean(self, predictor: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(predictor))

    def predictor(self, mean: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(mean))

    def shifted(self, mean: Array, change: Array | float) -> Array:
        return np.asarray(mean * self.mean(np.asarray(change)))

    def variance(self, mean: Array) -> Array:
        return mean

    def linearised(self, block: Block, theta: Array) -> Block:
        """The working response and weights of Fisher's scoring. The result may be linearised again."""
        source = block.as_read
        fitted = block.x.times(theta)
        mean = np.exp(_predictor(block, fitted))
        return block._replace(y=fitted + (source.y / mean - 1), sqrt_weight=source.scaled(np.sqrt(mean)), source=source)

    def residuals(self, block: Block, theta: Array) -> Array:
        y, mean = block.as_read.y, np.exp(_predictor(block, block.x.times(theta)))
        return block.as_read.scaled(np.sign(y - mean) * np.sqrt(poisson_deviance(y, mean)))

    def scores(self, block: Block, theta: Array) -> Array:
        return block.scaled(block.y - np.exp(_predictor(block, block.x.times(theta))))

    def level(self, block: Block) -> float:
        weights = block.at_weight(block.counts)
        exposure = np.exp(_predictor(block, np.zeros(len(weights))))
        return float(np.log((weights @ block.y or 1) / (weights @ exposure)))

    def less(self, block: Block, known: Array) -> Block:
        return block._replace(offset=known if block.offset is None else block.offset + known)

    def meeting(self, block: Block) -> Array:
        met = np.maximum(self.predictor(block.y), -LARGEST_PREDICTOR)
        return met if block.offset is None else met - block.offset


def _predictor(block: Block, fitted: Array) -> Array:
    whole = fitted if block.offset is None else fitted + block.offset
    return whole.clip(-LARGEST_PREDICTOR, LARGEST_PREDICTOR)


def poisson_deviance(y: Array, mean: Array) -> Array:
    """2·(y·log(y/μ) − y + μ), for each row."""
    with np.errstate(divide="ignore", invalid="ignore"):
        surprise = y * (np.log(y + (y == 0)) - np.log(mean + (y == 0)))
    return np.asarray(2 * (surprise - y + mean).clip(min=0))


def deviance_gain(block: Block, before: Array, after: Array) -> float:
    """How much a step of θ lowers Poisson's deviance, without the cancellation of a difference."""
    start, end = _predictor(block, block.x.times(np.array([before, after])))
    gains = np.exp(end) * np.expm1(start - end) - block.y * (start - end)
    return 2 * float(block.at_weight(block.counts) @ gains)


IDENTITY_LINK = Family()
LOG_LINK = LogLink()
FAMILIES = {"identity": IDENTITY_LINK, "log": LOG_LINK}

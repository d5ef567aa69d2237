"""The link and the variance function of a problem."""

from robreg.arrays import Array
from robreg.design.block import Block


class Family:
    """The identity link, with a variance that does not follow the mean.

    Another family gives, at each θ, the working response and weights of Fisher's scoring. The reweighting loop and all
    inference take their residuals from those, and are otherwise the same.
    """

    def linearised(self, block: Block, theta: Array) -> Block:
        """Rows whose linear fit at θ has this family's Pearson residuals, scores and curvature."""
        return block

"""Audibert and Catoni's min-max game."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.errors import FitError
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import squared_row_norms
from robreg.numerics.losses import truncation, truncation_prime
from robreg.numerics.regulariser import Regulariser
from robreg.types import Array


def _geometric(first: float, last: float, count: int) -> Array:
    """As np.geomspace gives it, which takes as long as a small table's round of the game."""
    steps: Array = first * (last / first) ** (np.arange(count) / (count - 1))
    return steps


@dataclass(frozen=True)
class Game:
    """D(θ, θ′) = nα·(penalty(θ) − penalty(θ′)) + Σ ψ(α·r² − α·r′²), and V(θ) = max over θ′ of D/(nα).

    ψ is applied to `rows`. Where it is as good as linear, other rows may enter by their sums of x xᵀ and y x: `bulk`.
    """

    rows: Problem
    n: float
    gram: Gram
    alpha: float
    regulariser: Regulariser
    bulk: tuple[Gram, Array] | None = None

    def payoffs(self, theta: Array, challengers: Array) -> tuple[Array, Array, Array]:
        """D/(nα) for each challenger (k, p). Also the scores, half the gradients of the data's part of it: with
        respect to the challenger, and to −θ."""
        alpha, steps = self.alpha, challengers - theta

        def summarise(block: Block) -> tuple[Array, Array, Array]:
            r, u = block.residuals(theta), block.moves(steps)
            gain = alpha * u * (2 * r - u)
            psi_prime = truncation_prime(gain)
            total = truncation(gain) @ block.counts / alpha
            return total, block.total(psi_prime * (r - u)), block.total(psi_prime * r)

        total, theirs, ours = self.rows.reduce(summarise)
        if self.bulk:
            score, bend = self.bulk[1] - self.bulk[0] @ theta, steps @ self.bulk[0]
            total, theirs, ours = total + ((2 * score - bend) * steps).sum(1), theirs + score - bend, ours + score
        total = total / self.n
        if self.regulariser.lam:
            total += self.regulariser.penalty(theta) - self.regulariser.penalty(challengers)
        return total, theirs / self.n, ours / self.n

    def challenge(self, theta: Array, rivals: Array, effort: int = 1) -> tuple[Array, Array, Array]:
        """The local maxima of D(θ, ·)/(nα), best first: payoffs, challengers, and scores at θ.

        D is not concave: far rows saturate ψ a tiny step away, and distant fits may win many rows at once. So the
        ascents start from steps of many lengths: toward `rivals`, and toward and away from the most influential rows.
        """
        best = self._seeds(theta, rivals, effort)
        payoff, score, ours = self.payoffs(theta, best)
        stride, rising = np.ones((len(best), 1)), np.arange(len(best))
        for left in reversed(range(4 * effort)):
            tried = self._ascended(best[rising], score[rising], stride[rising])
            new_payoff, new_score, new_ours = self.payoffs(theta, tried)
            gain = new_payoff - payoff[rising]
            better, moved = gain > 0, rising[gain > 0]
            best[moved], payoff[moved], score[moved], ours[moved] = (
                v[better] for v in (tried, new_payoff, new_score, new_ours)
            )
            stride[rising] *= np.where(better, 1.4, 0.3)[:, None]
            # Go on with those that still move, and could yet matter.
            size = payoff.max() + 0.1 / (self.alpha * self.n)
            hopeful = payoff[rising] + 2 * left * np.abs(gain) > payoff.max() - size / 2
            rising = rising[(np.abs(gain) > 0.005 / effort**2 * size) & (hopeful | (self.rows.rows <= 500))]
            if not len(rising):
                break
        order = np.argsort(-payoff, kind="stable")
        return payoff[order], best[order], ours[order]

    def _ascended(self, challengers: Array, scores: Array, strides: Array) -> Array:
        if not self.regulariser:
            return self.regulariser.step(self.gram, strides * scores, challengers)
        moves = zip(strides, scores, challengers, strict=True)
        return np.array([self.regulariser.step(self.gram / stride, score, start) for stride, score, start in moves])

    def value(self, theta: Array, rivals: Array, effort: int = 1) -> float:
        """V(θ)."""
        return max(0.0, float(self.challenge(theta, rivals, effort)[0][0]))

    def minimise(self, candidates: Array, tolerance: float, starts: int = 1) -> tuple[Array, float]:
        """argmin V and its value. V has local minima, so the search may set out from the few best `candidates`."""
        ranked = sorted(candidates, key=lambda candidate: self.value(candidate, candidates, 2))
        ends = [self._minimised_from(theta, candidates, tolerance) for theta in ranked[:starts]]
        for _ in range(3 * (starts > 1)):  # a search drifts to where a challenger was missed, so look harder there
            theta, value = ends.pop(int(np.argmin([value for _, value in ends])))
            payoffs, challengers, _ = self.challenge(theta, candidates, 10)
            if payoffs[0] <= value + tolerance:
                return theta, max(value, float(payoffs[0]))
            candidates = np.vstack([candidates, challengers[:3]])
            ends.append(self._minimised_from(theta, candidates, tolerance))
        return min(ends, key=lambda end: end[1])

    def _minimised_from(self, theta: Array, candidates: Array, tolerance: float) -> tuple[Array, float]:
        """Each step lowers the linearised payoffs of all the leading challengers at once, within a trust region."""
        payoff, challengers, scores = self.challenge(theta, candidates, 4)
        stiffness, history = 1.0, [np.inf] * 12
        for _ in range(500):
            tried, promised = self._balanced_step(theta, payoff, scores, stiffness)
            history.append(payoff[0])
            flat = (payoff[0] - promised) * stiffness < tolerance / 30  # V can slope gently for a long way
            if flat or payoff[0] < tolerance or abs(history[-12] - payoff[0]) < tolerance or stiffness > 1e4:
                return theta, max(0.0, float(payoff[0]))
            challenged = self.challenge(tried, np.vstack([challengers, candidates]), 4)
            if challenged[0][0] < payoff[0]:
                theta, (payoff, challengers, scores), stiffness = tried, challenged, max(stiffness / 2, 0.02)
            else:  # the challengers that beat the step become known at θ too
                payoff, challengers, scores = self.challenge(theta, np.vstack([challengers, challenged[1]]), 4)
                stiffness *= 3
        raise FitError("The game did not converge. Try a smaller --alpha, or leave it to the default.")

    def _balanced_step(self, theta: Array, payoff: Array, scores: Array, stiffness: float) -> tuple[Array, float]:
        """argmin over δ of max(payoff − 2·score·δ) + stiffness·‖δ‖², by pairwise moves of the challengers' shares."""
        h, shares = self.gram * stiffness, np.eye(len(payoff))[0]
        kernel, penalty = h.solve(scores) @ scores.T, self.regulariser.penalty
        for _ in range(40):
            tried = self.regulariser.step(h, shares @ scores, theta)
            linear = payoff - 2 * scores @ (tried - theta)
            up, down = linear.argmax(), np.where(shares > 0, linear, np.inf).argmin()
            if linear[up] - linear[down] < 1e-3 * payoff[0]:
                break
            curvature = kernel[up, up] + kernel[down, down] - 2 * kernel[up, down]
            move = min(shares[down], (linear[up] - linear[down]) / (2 * max(curvature, 1e-300)))
            shares[up] += move
            shares[down] -= move
        step = tried - theta
        return tried, float(linear.max() + step @ h @ step + penalty(tried) - penalty(theta))

    def _distinct(self, points: Array, theta: Array) -> Array:
        """Without those that lie close to an earlier one, as seen from θ."""
        inner = (points - theta) @ self.gram @ (points - theta).T
        close = inner.diagonal() + inner.diagonal()[:, None] - 2 * inner <= 0.05 * inner.diagonal()
        np.fill_diagonal(close, True)
        return points.compress(close.argmax(0) == np.arange(len(points)), axis=0)

    def _seeds(self, theta: Array, rivals: Array, effort: int) -> Array:
        """The most promising challengers along some rays from θ."""
        sample = self.rows.sample(3000 if effort == 1 else 1500)
        white = self.gram.whitener
        r = sample.residuals(theta)
        extreme = np.argsort(-np.abs(r) * np.sqrt(sample.leverages(self.gram)), kind="stable")[:effort]
        directions = np.vstack([sample.take(extreme).scaled_x.dense(), sample.total(np.sign(r))])
        if effort > 1:
            spread = np.random.default_rng(self.rows.seed).standard_normal((4 * effort, len(sample.y)))
            directions = np.vstack([directions, sample.x.total(sample.scaled(spread * np.sqrt(sample.counts)))])
        directions = directions @ white
        directions /= np.sqrt(squared_row_norms(directions))[:, None] + 1e-300
        lengths = _geometric(0.1 / np.sqrt(self.n), 1.5**effort, 4 * effort) / np.sqrt(self.alpha)
        away = np.vstack([directions, -directions]) @ white.T
        reach = _geometric(1, 0.03, len(lengths))
        outward: Array = away[:, None] * lengths[:, None]
        toward_rivals: Array = (rivals - theta)[:, None] * reach[:, None]
        steps = np.vstack([outward, toward_rivals])
        # Judged on the sample, as if it were all of `rows`.
        judge = self
        if len(sample.y) < self.rows.rows:
            rows = self.rows.with_block(sample.weighted(np.array(self.rows.n / sample.counts.sum())))
            judge = Game(rows, self.n, self.gram, self.alpha, self.regulariser, self.bulk)
        tried = theta + steps.reshape(-1, len(theta))
        batches = np.array_split(tried, len(tried) * len(sample.y) // 2**15 + 1)  # each within the cache
        payoffs = np.concatenate([judge.payoffs(theta, batch)[0] for batch in batches]).reshape(len(steps), -1)
        # Every peak along a ray is a seed, since the best of them may not have the best ascent.
        is_peak = ~np.isnan(payoffs)
        is_peak[:, 1:] &= payoffs[:, 1:] >= payoffs[:, :-1]
        is_peak[:, :-1] &= payoffs[:, :-1] >= payoffs[:, 1:]
        peaks = np.flatnonzero(is_peak)
        seeds: Array = tried[peaks[np.argsort(-payoffs.ravel()[peaks], kind="stable")]]
        if judge is self:
            seeds = self._distinct(seeds[: 30 * effort], theta)[: effort * (effort + 2)]
        else:  # passes are dear
            seeds = self._distinct(np.vstack([rivals[:effort], seeds[:effort]]), theta)
        if self.regulariser.region:
            seeds = self.regulariser.at(0).step(self.gram, np.zeros_like(seeds), seeds)
        return seeds


# The default's answer is the paper's estimator: its V is within a few σ²D/n of the minimum.

ALPHA = 0.3  # over the noise's variance: near 1 the game cuts real tails, and near 0.1 it lets gross errors in
TOLERANCE = 4.0  # in units of σ²D/n
PRECISION = 0.5  # of the minimum, in the same units
HALVINGS = 5


class Noise(NamedTuple):
    """The variance of the residuals, as the directions of θ feel it."""

    mean: float  # σ²
    greatest: float

    @property
    def alpha(self) -> float:
        """At a greater α, the game would cut the mean of a noisy part of the table."""
        return ALPHA / max(self)


class GamePoint(NamedTuple):
    theta: Array
    value: float  # V(θ)


def within_tolerance(game: Game, theta: Array, rivals: Array, unit: float) -> GamePoint:
    """θ itself if it is within the tolerance. Otherwise the game is played from θ, and the answer is the first point
    on the way to the min-max that is within it. V is never negative, so most fits need no minimum. `unit` is σ²D/n."""
    start = GamePoint(theta, game.value(theta, rivals))
    if start.value <= TOLERANCE * unit:
        return start
    best = start
    with suppress(FitError):  # the search has then found no minimum that θ could be measured against
        best = GamePoint(*game.minimise(np.vstack([theta, rivals]), PRECISION * unit))
    most = best.value + (TOLERANCE - PRECISION) * unit
    if start.value <= most:
        return start
    rivals = np.vstack([best.theta, rivals])
    outside = theta
    for _ in range(HALVINGS):
        middle = (outside + best.theta) / 2
        if (value := game.value(middle, rivals)) <= most:
            best = GamePoint(middle, value)
        else:
            outside = middle
    return best

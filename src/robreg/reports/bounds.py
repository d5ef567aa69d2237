"""What --bounds adds to a report."""

from collections.abc import Iterator, Sequence

from robreg.inference.theory import Assumption, Bounds
from robreg.reports.parts import Facts, Heading, Part
from robreg.wording import number


def of_bounds(bounds: Bounds) -> list[Part]:
    if not bounds.fixed_design:
        return []
    rows = [*_our_estimates(bounds), *_theorems(bounds), *_constants(bounds)]
    return [Heading("Bounds on the excess risk, with estimates plugged in"), Facts(rows)]


def _our_estimates(bounds: Bounds) -> Iterator[tuple[str, str]]:
    yield "In probability", f"{number(bounds.excess_risk)}. Our estimate; assumes rows drawn from one distribution"
    yield "In expectation", f"{number(bounds.expected_excess_risk)}. Our estimate, on the same assumption"
    yield "noise_bound", f"{number(bounds.noise_bound)}, the noise's greatest standard deviation; --sigma sets it"


def _theorems(bounds: Bounds) -> Iterator[tuple[str, str]]:
    if fixed := bounds.fixed_design:
        claim = f"{number(fixed.value)} in expectation, for least squares at these inputs"
        yield "(1.2)", f"{claim}. {_assuming(fixed.assumptions)}"
    if (theorem := bounds.theorem_1) and (lemma := bounds.lemma_2):
        terms = f"bias {number(theorem.bias)} + variance {number(theorem.variance)}"
        inputs = f"R² = {number(theorem.radius_squared)}, d_λ = {number(theorem.d_lambda)}"
        claim = f"{number(theorem.value)} in expectation, for ridge: {terms}, with {inputs}"
        yield "Theorem 1", f"{claim}. {_assuming(theorem.assumptions)}"
        yield "Lemma 2", f"E Tr[(Σ̂ + λ)⁻¹Σ] lies between {number(lemma.low)} and {number(lemma.high)}"


def _assuming(assumptions: Sequence[Assumption]) -> str:
    judged = (f"{each.text} ({'looks met' if each.looks_met else 'DOUBTFUL'})" for each in assumptions)
    return f"Assumes: {'; '.join(judged)}"


def _constants(bounds: Bounds) -> Iterator[tuple[str, str]]:
    if constants := bounds.constants:
        named = {
            "σ": constants.sigma,
            "χ": constants.chi,
            "κ": constants.kappa,
            "κ′": constants.kappa_prime,
            "D": constants.D,
            "q_min": constants.q_min,
            "q_max": constants.q_max,
        }
        listed = ", ".join(f"{name} = {number(value, 3)}" for name, value in named.items())
        size = "∞ (Θ is unbounded)" if constants.T is None else number(constants.T, 3)
        yield "Constants", f"{listed}, T = {size}"

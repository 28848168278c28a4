"""The profile of a parameter, of a defined name or of a formula."""

import math
from typing import TYPE_CHECKING

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.inference.fits.formulas import Measurable, measurable_of
from hepfit.inference.fits.profile import Profile
from hepfit.inference.fits.tilted import tilted
from hepfit.inference.propagation import SparseCovariance
from hepfit.inference.quantities import principal_axes, propagate
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

TIGHTNESS = 100.0
"""At the best fit, a formula is tied so many times more tightly than the data measure it."""
MOST_RESCALINGS = 60
SAME_VALUE = 1e-9
"""A change below this share of that on the other side is rounding, as at a bound."""


def profile_of(problem: Problem, name: str | None, best: Minimum | None = None) -> Profile:
    """Of a parameter, by default the one of interest; or of a defined name or a formula."""
    from hepfit.likelihood.compiled import CompiledLikelihood  # late, since they import numba
    from hepfit.likelihood.tied import tied

    measurable = measurable_of(problem, name)
    if measurable.index is not None:
        return Profile(problem, measurable.index, best)
    name, formula = measurable.name, measurable.formula
    best = best or problem.minimise(errors=True).required("the fit")
    if measurable.yields:
        return _of_yields(measurable, best)
    assert isinstance(problem.likelihood, CompiledLikelihood)
    nearby = _one_sigma_away(formula, problem, problem.likelihood, best)
    ends = [end for pair in nearby for end in pair]
    if not np.isfinite(measurable.at(best.point)) or any(_is_pole(formula, problem, best.point, end) for end in ends):
        raise _undefined(name)
    width = _spread(formula, problem, best.point, nearby) / TIGHTNESS
    if not width > 0:
        raise _constant(name)
    return Profile(tied(problem, best, name, formula, width, np.reshape(nearby, (-1, len(best.point)))), 0)


def _of_yields(measurable: Measurable, best: Minimum) -> Profile:
    assert best.inverse is not None
    assert best.reaches is not None
    if not np.isfinite(measurable.at(best.point)):
        raise _undefined(measurable.name)

    # A parameter on a bound has no covariance, and yet may move.
    variances = np.where(best.inverse.variances > 0, best.inverse.variances, best.reaches**2)
    inverse = SparseCovariance(np.where(measurable.problem.bounds.held | np.isinf(variances), 0.0, variances))
    (error,) = propagate(measurable, best.point, inverse).errors
    if not error > 0:
        raise _constant(measurable.name)
    return Profile(tilted(measurable, best, inverse, error), 0)


def _undefined(name: str) -> HepfitError:
    return HepfitError(f"{name!r} is undefined at the best fit; measure its parts, or its inverse")


class ConstantFormula(HepfitError):
    """Nothing that is free moves it."""


def _constant(name: str) -> ConstantFormula:
    return ConstantFormula(f"{name!r} depends on no free parameter, so it cannot be measured; free one first")


def _one_sigma_away(
    formula: tree.Node, problem: Problem, likelihood: "CompiledLikelihood", best: Minimum
) -> list[tuple[Array, Array]]:
    """Points to both sides of the best fit, along each independent direction of the formula's parameters."""
    assert best.inverse is not None
    free = [problem.index[name] for name in formula.names() if not problem.bounds.held[problem.index[name]]]
    on_bound = [index for index in free if not best.inverse.variances[index] > 0]
    moves = [*principal_axes(best.inverse, free), *(np.eye(1, len(best.point), index)[0] for index in on_bound)]

    def moved(move: Array) -> Array:
        """A covariance overstates the errors where the likelihood is flat at its minimum, so the move may be halved."""
        for _ in range(MOST_RESCALINGS):
            point = problem.bounds.inside(best.point + move)
            twice_nll = likelihood.value_and_gradient(point, problem.data)[0]
            if twice_nll - best.twice_nll < 4:
                break
            move = move / 2
        return point

    return [(moved(move), moved(-move)) for move in moves]


def _is_pole(formula: tree.Node, problem: Problem, best: Array, end: Array) -> bool:
    """Whether most of its change on the way to this end happens within the first thousandth."""
    centre, near, far = (problem.value_of(formula, best + share * (end - best)) for share in (0.0, 1e-3, 1.0))
    return abs(near - centre) > 0.5 * abs(far - centre) and abs(far) < 0.5 * abs(centre)


def _spread(formula: tree.Node, problem: Problem, best: Array, nearby: list[tuple[Array, Array]]) -> float:
    """Roughly its error. Of two sides the lesser counts, unless the formula stays the same there."""
    centre, shifts = problem.value_of(formula, best), []
    for ends in nearby:
        sides = [abs(problem.value_of(formula, end) - centre) for end in ends]
        sides = [side for side in sides if side < np.inf]
        shifts.append(min((side for side in sides if side > SAME_VALUE * max(sides)), default=0.0))
    return math.hypot(*shifts)

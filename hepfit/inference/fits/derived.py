"""The profile of a parameter, of a defined name or of a formula."""

import math
from typing import TYPE_CHECKING

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formula import tree
from hepfit.formula.parser import parse
from hepfit.inference.fits.profile import Profile
from hepfit.inference.quantities import principal_axes
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

TIGHTNESS = 100.0
"""At the best fit, a formula is tied so many times more tightly than the data measure it."""


def profile_of(problem: Problem, name: str | None, best: Minimum | None = None) -> Profile:
    """Of a parameter, by default the one of interest; or of a defined name or a formula."""
    from hepfit.likelihood.compiled import CompiledLikelihood  # late, since they import numba
    from hepfit.likelihood.tied import tied

    likelihood = problem.likelihood
    if not isinstance(name, str) or name in problem.index or not isinstance(likelihood, CompiledLikelihood):
        return Profile(problem, problem.free_index(name), best)
    formula = _formula_of(name, likelihood)
    best = best or problem.minimise(errors=True).required("the fit")
    value = problem.value_of(formula, best.point)
    if not np.isfinite(value):
        raise HepfitError(f"{name!r} is undefined at the best fit; measure its parts, or its inverse")
    width = _spread(formula, problem, best) / TIGHTNESS
    if not width > 0:
        raise HepfitError(f"{name!r} depends on no free parameter, so it cannot be measured; free one first")
    return Profile(tied(problem.starting(best.point), likelihood, name, formula, width), 0)


def _formula_of(name: str, likelihood: "CompiledLikelihood") -> tree.Node:
    definitions = likelihood.model.definitions
    try:
        formula = tree.name(name) if name in definitions else parse(name)
    except HepfitError:
        if not any(sign in name for sign in "+*/^("):  # it was meant as a name
            choose("parameter", name, [*likelihood.names, *definitions])
        raise
    formula = formula.substituted(definitions)
    for used in formula.names():
        if used == name:
            choose("parameter", used, [*likelihood.names, *definitions])
        with located(f"formula {name!r:.200}"):
            choose("parameter", used, likelihood.names)
    return formula


def _spread(formula: tree.Node, problem: Problem, best: Minimum) -> float:
    """Roughly its error. Whole sigmas are taken, since it may have no slope, as a square has none at zero."""
    assert best.inverse is not None
    free = [problem.index[name] for name in formula.names() if not problem.bounds.held[problem.index[name]]]
    on_bound = [index for index in free if not best.inverse.variances[index] > 0]
    moves = [*principal_axes(best.inverse, free), *(0.1 * np.eye(1, len(best.point), index)[0] for index in on_bound)]
    centre = problem.value_of(formula, best.point)

    def shift(move: Array) -> float:
        """The lesser of the two sides, leaving out one that a bound stops."""
        ends = (problem.bounds.inside(best.point + side * move) for side in (1, -1))
        sides = [abs(problem.value_of(formula, end) - centre) for end in ends]
        return min((side for side in sides if 0 < side < np.inf), default=0.0)

    return math.hypot(*map(shift, moves))

"""Priors. A parameter without one of its own has a flat one within its bounds, times its constraint."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, located, shown
from hepfit.formula.functions import evaluate
from hepfit.formula.parser import parse
from hepfit.inference.fits.profile import Profile
from hepfit.likelihood.problem import Problem
from hepfit.model.parameter import AssumedBounds, Parameter
from hepfit.results import Array

ROOM = 10
"""The default prior of a signal strength reaches so many times as far as its two-sigma profile interval."""


@dataclass(frozen=True)
class Prior:
    lower: float
    upper: float
    words: str = "flat"
    log_density: Callable[[Array], Array] | None = None
    is_cut_by_default: bool = False
    """Whether hepfit chose its upper end."""

    def __str__(self) -> str:
        return f"{self.words} on [{self.lower:g}, {self.upper:g}]"


def priors_of(problem: Problem, given: Mapping[str, Any] | None) -> dict[str, Prior]:
    """Those of the parameters of interest, and those that are given."""
    if not isinstance(given, Mapping | None):
        raise HepfitError(f"priors are given by name, as in {{'mu': (0, 10)}}, not as {shown(given)}")
    priors = {}
    for name in dict.fromkeys([*problem.free_pois, *(given or {})]):
        with located(f"the prior of {name!r}"):
            priors[name] = _prior(problem, problem.free_index(name), (given or {}).get(name))
    return priors


def _prior(problem: Problem, index: int, given: Any) -> Prior:
    name, lower, upper = problem.names[index], problem.bounds.lower[index], problem.bounds.upper[index]
    if given is None:
        return _default(problem, index)
    if isinstance(given, list | tuple):
        ends = Parameter(name).changed({"bounds": given}).bounds
        if ends[0] == ends[1]:
            raise HepfitError("it has no width; hold the parameter with `fix`")
        return Prior(*ends)
    if isinstance(given, str):
        formula, flat = parse(given), _default(problem, index)
        if set(formula.names()) - {name}:
            raise HepfitError(f"its density may be a formula of {name!r} alone")

        def log_density(values: Array) -> Array:
            return np.asarray(np.log(evaluate(formula, {name: values})) + np.zeros_like(values))

        return Prior(flat.lower, flat.upper, given, log_density, flat.is_cut_by_default)
    if not hasattr(given, "logpdf") or not hasattr(given, "dist"):
        raise HepfitError(
            "it must be a range (lower, upper), a formula for its density, or a distribution such as "
            f"scipy.stats.gamma(2), not {shown(given)}"
        )
    lowest, highest = map(float, given.support())
    if not max(lower, lowest) < min(upper, highest):
        raise HepfitError(f"it lies outside the parameter's bounds [{lower:g}, {upper:g}]; change either")
    arguments = [*(f"{each:g}" for each in given.args), *(f"{key}={each:g}" for key, each in given.kwds.items())]
    return Prior(max(lower, lowest), min(upper, highest), f"{given.dist.name}({', '.join(arguments)})", given.logpdf)


def _default(problem: Problem, index: int) -> Prior:
    """A signal strength starts at the background's value."""
    parameter, lower, upper = problem.parameters[index], problem.bounds.lower[index], problem.bounds.upper[index]
    likelihood = problem.of_channels()
    is_factor = parameter.name not in likelihood.curved and index not in likelihood.shaping
    if parameter.name not in problem.pois or not is_factor or parameter.signal == parameter.background:
        return Prior(lower, upper)
    if parameter.signal < parameter.background:
        return Prior(lower, min(upper, parameter.background))
    lower = max(lower, parameter.background)
    if upper < math.inf and not isinstance(parameter.bounds, AssumedBounds):
        return Prior(lower, upper)
    _, end = Profile(problem.bounding(index, lower, math.inf), index).ends(2.0)
    if not lower < end.position < math.inf:
        raise HepfitError("the data do not limit it, so the result would be the prior's; give one in `priors`")
    return Prior(lower, lower + float(f"{ROOM * (end.position - lower):.1g}"), is_cut_by_default=True)

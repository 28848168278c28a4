"""Priors. A parameter without one of its own has a flat one within its bounds, times its constraint."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepfit.errors import FitError, HepfitError, located, shown
from hepfit.formula.functions import evaluate
from hepfit.formula.parser import parse
from hepfit.inference.fits.profile import Profile
from hepfit.inference.roots import bisect
from hepfit.likelihood.problem import Problem
from hepfit.model.parameter import AssumedBounds, Parameter
from hepfit.results import Array

FAR_TAIL, FAR_SIGMAS = 1e-7, 8.0
LEAST_FALL = 0.5
"""Of the logarithm of a prior's density times the distance from an end, as that shrinks by a factor of 1,000."""
HALVINGS = 30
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
    bulk: tuple[float, float] | None = None
    """The range that holds nearly all of a distribution."""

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
        return _within_walls(problem, index, Prior(*ends))
    if isinstance(given, str):
        formula, flat = parse(given), _default(problem, index)
        if set(formula.names()) - {name}:
            raise HepfitError(f"its density may be a formula of {name!r} alone")

        def log_density(values: Array) -> Array:
            return np.asarray(np.log(evaluate(formula, {name: values})) + np.zeros_like(values))

        return _where_positive(replace(flat, words=given, log_density=log_density))
    if not hasattr(given, "logpdf") or not hasattr(given, "dist"):
        raise HepfitError(
            "it must be a range (lower, upper), a formula for its density, or a distribution such as "
            f"scipy.stats.gamma(2), not {shown(given)}"
        )
    lowest, highest = map(float, given.support())
    if not max(lower, lowest) < min(upper, highest):
        raise HepfitError(f"it lies outside the parameter's bounds [{lower:g}, {upper:g}]; change either")
    arguments = [*(f"{each:g}" for each in given.args), *(f"{key}={each:g}" for key, each in given.kwds.items())]
    words, bulk = f"{given.dist.name}({', '.join(arguments)})", (float(given.ppf(FAR_TAIL)), float(given.isf(FAR_TAIL)))
    return _within_walls(problem, index, Prior(max(lower, lowest), min(upper, highest), words, given.logpdf, bulk=bulk))


def _within_walls(problem: Problem, index: int, prior: Prior) -> Prior:
    """Without the values at which some yield is negative whatever the others are. Chains are slow beside those."""
    if prior.lower >= problem.parameters[index].background or problem.names[index] not in problem.pois:
        return prior
    with suppress(FitError):
        profile = Profile(problem.bounding(index, prior.lower, prior.upper), index)
        end, _ = profile.ends(FAR_SIGMAS)
        if end.at_bound and end.position < prior.upper:
            return replace(prior, lower=end.position)
    return prior


def _where_positive(prior: Prior) -> Prior:
    """A formula's, cut to where it is positive. One that has no finite integral at an end is refused."""
    log_density, width = prior.log_density, prior.upper - prior.lower
    assert log_density is not None
    if width == math.inf:
        return prior
    with np.errstate(all="ignore"):
        places = np.linspace(prior.lower, prior.upper, 10_001)
        inside = np.flatnonzero(log_density(places) > -np.inf)
        if not len(inside):
            raise HepfitError(f"it is nowhere positive on [{prior.lower:g}, {prior.upper:g}]; change it, or the bounds")
        distances = width * np.array([1e-6, 1e-9])
        for end, side in ((prior.lower, 1), (prior.upper, -1)):
            further, nearer = log_density(end + side * distances) + np.log(distances)
            if nearer > further - LEAST_FALL:
                raise HepfitError(f"it has no finite integral near {end:g}; set bounds that stop short of that")

    def is_positive(value: Array) -> bool:
        with np.errstate(all="ignore"):
            return bool(log_density(np.asarray(value)) > -np.inf)

    first, last = inside[[0, -1]]
    lower = float(bisect(is_positive, places[first - 1], places[first], HALVINGS)) if first > 1 else prior.lower
    if last >= len(places) - 2:
        return replace(prior, lower=lower)
    upper = float(bisect(is_positive, places[last + 1], places[last], HALVINGS))
    return replace(prior, lower=lower, upper=upper, is_cut_by_default=False)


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

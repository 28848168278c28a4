"""The peaks of a posterior, as its parameters' profiles show them. Chains can miss one, and agree all the same."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hepfit.errors import FitError
from hepfit.inference.bayes.priors import Prior
from hepfit.inference.fits.profile import Profile
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

POINTS, SIGMAS = 50, 5.0
"""A profile has so many points in its interval of so many sigma, in its prior's bulk, and between its bounds."""
RIDGE = 9.0
"""The highest peak ends where -2 ln of the posterior has risen by this."""
NOTABLE_SHARE = 0.006
"""Of the posterior, beyond those ends. A Gaussian has half of this there."""
LEAST_VISITS = 3
"""How often each chain must go there and come back."""


class Peaks(NamedTuple):
    """Of one parameter."""

    name: str
    highest: Minimum
    """The fit at its highest peak, whose height takes in the parameter's prior."""
    lower: float
    upper: float
    """The ends of that peak."""
    rival: float | None
    """Where it is likeliest beyond them, if it has a notable share there."""

    def are_visited(self, draws: Array) -> bool:
        """Whether chains go to and fro, wherever there is a rival. The draws are by chain."""
        is_beyond = (draws < self.lower) | (draws > self.upper)
        return self.rival is None or bool(np.diff(is_beyond).sum(axis=1).min() >= 2 * LEAST_VISITS)


def peaks_of(problem: Problem, best: Minimum, priors: Mapping[str, Prior]) -> list[Peaks]:
    """Of the parameters that may have several: those of curved formulas, of roaming peaks, and with priors."""
    likelihood = problem.of_channels()
    names = {*likelihood.curved, *(name for name, prior in priors.items() if prior.log_density)}
    if likelihood.has_roaming_peak:
        names.update(problem.names[index] for index in likelihood.shaping)
    indices = [index for index in np.flatnonzero(~problem.bounds.held).tolist() if problem.names[index] in names]
    return [_peaks(Profile(problem, index, best), priors.get(problem.names[index])) for index in indices]


def _places(profile: Profile, prior: Prior | None) -> Array:
    lower, upper = profile.bounds.lower[profile.index], profile.bounds.upper[profile.index]
    spans = [(lower, upper), prior.bulk if prior and prior.bulk else (lower, upper)]
    for fit in (profile.best, *profile.best.others):
        centre = fit.point[profile.index]
        spans.append((centre - SIGMAS * profile.error, centre + SIGMAS * profile.error))
    with suppress(FitError):
        first, last = profile.ends(SIGMAS)
        spans.append((first.position, last.position))
    places = np.concatenate([np.linspace(a, b, POINTS) for a, b in set(spans) if math.isfinite(b - a)])
    return np.unique(places[(places > lower) & (places < upper)])


def _peaks(profile: Profile, prior: Prior | None) -> Peaks:
    places = _places(profile, prior)
    heights = np.full(len(places), math.inf)
    for place in np.argsort(np.abs(places - profile.estimate)):
        with suppress(FitError):
            heights[place] = profile.at(float(places[place])).twice_nll
    if prior and prior.log_density:
        with np.errstate(all="ignore"):
            heights = np.nan_to_num(heights - 2 * prior.log_density(places), nan=math.inf, posinf=math.inf)
    top = int(np.argmin(heights))
    if heights[top] == math.inf:
        raise FitError(f"the prior of {profile.name!r} is zero wherever the data allow it; check the prior")

    is_low = heights > heights[top] + RIDGE
    lower = places[:top][is_low[:top]].max(initial=-math.inf)
    upper = places[top:][is_low[top:]].min(initial=math.inf)
    masses = np.exp((heights[top] - heights) / 2) * np.gradient(places)
    is_beyond = (places < lower) | (places > upper)
    rival = None
    if masses[is_beyond].sum() > NOTABLE_SHARE * masses.sum():
        rival = float(places[is_beyond][np.argmin(heights[is_beyond])])
    return Peaks(profile.name, Minimum(profile.at(float(places[top])).point, float(heights[top])), lower, upper, rival)

"""One fit of a spectrum, with the checks that its quadrature and its compression change nothing."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError, listing
from hepfit.inference.fits.fit import Fit, fit_of
from hepfit.likelihood.problem import Problem
from hepfit.model.quadrature import Grid
from hepfit.results import Array
from hepfit.studies.curves.compression import CHUNK, PANELS, SPARSE, compressed
from hepfit.studies.curves.mixture import Mixture
from hepfit.studies.curves.observations import Events, Observations
from hepfit.studies.curves.spectrum_starts import starts_for
from hepfit.studies.curves.weighting import WeightedLikelihood, score_variance

NEGLIGIBLE = 5e-3
"""A change of -2 ln L that does not matter. Over one sigma, it moves a minimum by 0.0025 sigma."""
MOST_PANELS = 1 << 16


class Solution(NamedTuple):
    fit: Fit
    mixture: Mixture
    observations: Observations


def solve(mixture: Mixture, data: Events | Observations) -> Solution:
    if isinstance(data, Observations):
        return _completed(_best(starts_for(mixture, data), data))
    starts = starts_for(mixture, _coarse(data))
    weighted = data.weights is not None
    if len(data.x) > PANELS * SPARSE:
        found = _best(starts, Observations(*compressed(data.x, data.weights, data.span), data.regions, weighted))
        if math.isfinite(found.fit.twice_nll) and _compression_error(found, data) < NEGLIGIBLE:
            return _completed(found)
        starts = [found.mixture.starting(found.fit.values)] if found.fit.valid else starts
    weights = np.ones(len(data.x)) if data.weights is None else data.weights
    return _completed(_best(starts, Observations(data.x, weights, weights**2, data.regions, weighted)))


def _coarse(events: Events) -> Observations:
    covered = sum(r.upper - r.lower for r in events.regions) / (events.span.upper - events.span.lower)
    return events.binned(int(min(np.clip(2 * math.sqrt(len(events.x)), 40, 200) / covered, 4000)))


def _fitted(mixture: Mixture, observations: Observations) -> Solution:
    return Solution(fit_of(Problem.of(observations.likelihood(mixture))), mixture, observations)


def _best(starts: list[Mixture], observations: Observations) -> Solution:
    """The first start's fit, unless another's is clearly better; with as fine a quadrature as it needs."""
    solutions, refusal = [], None
    for mixture in starts:
        try:
            solutions.append(_fitted(mixture, observations))
        except HepfitError as raised:  # undefined at this start
            refusal = raised
    if refusal and not solutions:
        raise refusal
    heights = [s.fit.twice_nll + 1e-3 * rank + 1.0 * (not s.fit.valid) for rank, s in enumerate(solutions)]
    found = solutions[int(np.argmin(heights))]
    while found.fit.valid and (error := _quadrature_error(found)) > NEGLIGIBLE:
        if found.observations.panels >= MOST_PANELS:
            note = f"the model is too sharp to integrate, which may move values by {error / 2:.2g} sigma; smooth it"
            return found._replace(fit=replace(found.fit, warnings=(*found.fit.warnings, note)))
        finer = replace(found.observations, panels=4 * found.observations.panels)
        found = _fitted(found.mixture.starting(found.fit.values), finer)
    return found


def _quadrature_error(solution: Solution) -> float:
    """How far a finer quadrature changes the rise of -2 ln L over one sigma of any parameter."""
    fit, mixture, observations = solution
    matrix, finer = fit.inverse.matrix, replace(observations, panels=3 * observations.panels + 1)
    moves = [line / math.sqrt(line[i]) for i, line in enumerate(matrix) if line[i] > 0]
    points = [dict(zip(fit, fit.problem.bounds.inside(fit.point + move), strict=True)) for move in (0.0, *moves)]
    heights = []
    for each in (observations, finer):
        grid = each.grid(mixture.span)
        heights.append(np.array([each.twice_nll(mixture, grid, values) for values in points]))
    with np.errstate(invalid="ignore"):
        changes = heights[1] - heights[0]
        return float(np.nan_to_num(np.abs(changes - changes[0]), posinf=0.0).max())


def _compression_error(solution: Solution, events: Events) -> float:
    """How far -2 ln L at the minimum lies from that of the events themselves."""
    fit, mixture, nodes = solution
    values, grid = fit.values, Grid.over(np.array(mixture.span), nodes.panels)
    factors = [
        amount / np.sum(grid.weights * component(grid.points, values))
        for amount, component in zip(mixture.amounts(values), mixture.components, strict=True)
    ]

    def log_sum(x: Array, weights: Array | None) -> float:
        total = 0.0
        for chunk in (slice(first, first + CHUNK) for first in range(0, len(x), CHUNK)):
            logs = np.log(sum(f * c(x[chunk], values) for f, c in zip(factors, mixture.components, strict=True)))
            total += float(np.sum(logs if weights is None else logs * weights[chunk]))
        return total

    with np.errstate(all="ignore"):
        return 2 * abs(log_sum(events.x, events.weights) - log_sum(nodes.places, nodes.weights)) / nodes.unit


def _completed(solution: Solution) -> Solution:
    """With the shape of an absent component held, and the errors that weights call for."""
    fit, mixture, observations = solution
    amounts = dict(zip((c.name for c in mixture.components), mixture.amounts(fit.values), strict=True))
    notes = [f"the fraction of {name!r} is negative" for name in amounts if amounts[name] < 0 and not mixture.extended]
    idle = [each for name in amounts if amounts[name] == 0 for each in mixture.own_parameters(name)]
    if idle and fit._minimum.degenerate:
        mixture = mixture.starting(fit.values)
        mixture = replace(mixture, known={n: replace(p, fixed=p.fixed or n in idle) for n, p in mixture.known.items()})
        fit = _fitted(mixture, observations).fit
        notes.append(f"a component is fitted at zero, so the data say nothing of {listing(idle)}, which the fit holds")
    if observations.weighted and fit.valid:
        variance = score_variance(observations, mixture, fit.likelihood, fit._minimum)
        notes += fit.warnings
        fit = fit_of(Problem.of(WeightedLikelihood(fit.likelihood, fit._minimum, variance)))
    elif fit.valid:  # so that intervals and scans find this minimum again
        fit = fit.with_problem(fit.problem.starting(fit.point))
    return Solution(replace(fit, warnings=tuple(dict.fromkeys([*fit.warnings, *notes]))), mixture, observations)

"""The profile of a formula that holds yields, which the kernels cannot tie to a parameter.

At the least -ln L for a value of the formula, the gradients of the two are parallel. So that point is the minimum of
-ln L tilted along the formula's gradient. The tilt is raised until the formula has the value, and the direction is
taken anew there until nothing more is gained.
"""

import math
from dataclasses import replace

import numpy as np

from hepfit.inference.fits.formulas import Measurable
from hepfit.inference.roots import crossing
from hepfit.likelihood.base import Bounds, Inverse, Likelihood, Minimum
from hepfit.likelihood.problem import Problem
from hepfit.model.dataset import Dataset
from hepfit.model.parameter import Parameter
from hepfit.results import Array

MOST_DIRECTIONS = 12
LEAST_GAIN = 1e-4
"""Of -2 ln L, from a new direction."""


class TiltedLikelihood(Likelihood):
    """The formula is its first parameter. `best` is the fit of the others."""

    def __init__(self, measurable: Measurable, best: Minimum, inverse: Inverse, error: float) -> None:
        self.plain = measurable.problem.of_channels()
        first = Parameter(measurable.name, measurable.at(best.point))
        super().__init__([first, *self.plain.parameters], self.plain.pois, self.plain.observed)
        self.measurable, self.best, self.inverse, self.error = measurable, best, inverse, error

    def reach(self, index: int, point: Array, data: Dataset) -> float:
        return self.plain.reach(index - 1, point[1:], data) if index else self.error

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        own = Bounds(bounds.lower[1:], bounds.upper[1:], bounds.held[1:])
        least = self.plain.minimise(own, np.where(own.held, start[1:], self.best.point), data)
        if least.failure or not bounds.held[0]:
            return Minimum(np.append(self.measurable.at(least.point), least.point), least.twice_nll, least.failure)
        found = Minimum(least.point, math.inf, "the formula cannot have this value")
        for _ in range(MOST_DIRECTIONS):
            again = self._along(self.measurable.gradient(found.point, self.inverse), start[0], own, least, data)
            if not again.twice_nll < found.twice_nll:
                break
            gain, found = found.twice_nll - again.twice_nll, again
            if gain < LEAST_GAIN:
                break
        return replace(found, point=np.append(start[0], found.point))

    def _along(self, gradient: Array, wanted: float, bounds: Bounds, least: Minimum, data: Dataset) -> Minimum:
        """The tilted fit in which the formula has the wanted value."""
        rows, change = self.plain.rows_at(least.point, data), wanted - self.measurable.at(least.point)
        tried = {0.0: (least.point, 1.0)}
        """By the tilt: the point, and the share of the change that it leaves."""

        def overshoot(tilt: float) -> float:
            fit = rows.tilted(-math.copysign(tilt, change) * gradient).minimise(bounds, least.point, rows.vector(data))
            left = (wanted - self.measurable.at(fit.point)) / change
            if fit.failure or not left <= 1 + 1e-9:  # it has run away, or through a pole
                return math.inf
            tried[tilt] = fit.point, left
            return -left

        variance = float(gradient @ self.inverse.times(gradient))
        if not change or not variance > 0:
            return least if not change else Minimum(least.point, math.inf)
        if crossing(overshoot, 0.0, -1.0, abs(change) / variance, math.inf).position == math.inf:
            return Minimum(least.point, math.inf)
        tilt = min(tried, key=lambda each: (abs(tried[each][1]), -each))
        point, left = tried[tilt]
        rest_of_the_way = 2 * tilt * left * abs(change)  # along the tangent
        return Minimum(point, rows.value(point, rows.vector(data)) + rest_of_the_way)


def tilted(measurable: Measurable, best: Minimum, inverse: Inverse, error: float) -> Problem:
    """With the formula as its first parameter, and starting at its best fit."""
    problem, likelihood = measurable.problem, TiltedLikelihood(measurable, best, inverse, error)
    lower, upper, held = problem.bounds
    bounds = Bounds(np.append(-np.inf, lower), np.append(np.inf, upper), np.append(False, held))
    return replace(problem, likelihood=likelihood, bounds=bounds, start=np.append(likelihood.start[0], best.point))

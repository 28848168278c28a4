"""The profile likelihood of one parameter."""

import math

import numpy as np

from hepfit.inference.roots import Crossing, crossing
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

STRIDE = 10
"""Of the values of a scan, one in so many is fitted with care."""
FURTHEST_EXTRAPOLATION = 1.5
LOWER_MINIMUM = 1e-4
"""A profile point this far below the best fit shows that the best fit was a local minimum."""


def missing_data(problem: Problem) -> tuple[str, ...]:
    """The warning of a result that is fitted to a part of the data."""
    note = "some bins are blinded or have no data, so this rests on the remaining bins alone"
    return () if problem.is_complete else (note,)


class Profile:
    """-2 ln L at its least over all parameters but one. Each fit starts from those nearest to it."""

    def __init__(self, problem: Problem, index: int, best: Minimum | None = None) -> None:
        self.problem, self.index, self.bounds = problem, index, problem.bounds
        self.name = problem.names[index]
        self._holding = problem.holding(index)
        self._best = best
        self._fits: dict[float, Minimum] = {}

    def of_problem(self, problem: Problem, best: Minimum | None = None) -> "Profile":
        """Of the same parameter, in a problem that has it too."""
        return Profile(problem, problem.index[self.name], best)

    @property
    def best(self) -> Minimum:
        if self._best is None:
            self._best = self._free_fit(self.problem.start)
            for fit in self._fits.values():
                self._improve(fit)
        return self._best

    @property
    def estimate(self) -> float:
        return float(self.best.point[self.index])

    def _free_fit(self, start: Array) -> Minimum:
        return self.problem.minimise(start, errors=True).required("the fit")

    def _improve(self, fit: Minimum) -> None:
        allowed = self.bounds.lower[self.index] <= fit.point[self.index] <= self.bounds.upper[self.index]
        if allowed and self._best and fit.twice_nll < self._best.twice_nll - LOWER_MINIMUM:
            self._best = self._free_fit(fit.point)

    def _start(self, value: float) -> Array:
        """On the line through the two nearest fits, unless that reaches far beyond them."""
        fits = [fit for fit in (self._best, *self._fits.values()) if fit and not fit.failure]
        known = {fit.point[self.index]: fit.point for fit in fits}
        nearest = sorted(known, key=lambda other: abs(other - value))[:2]
        start = (known[nearest[0]] if nearest else self.problem.start).copy()
        if len(nearest) == 2:
            share = (value - nearest[0]) / (nearest[1] - nearest[0])
            if abs(share) < FURTHEST_EXTRAPOLATION:
                start += share * (known[nearest[1]] - start)
        start[self.index] = value
        return start

    def at(self, value: float) -> Minimum:
        """The fit with the parameter held. Where the value is forbidden, its `twice_nll` is infinite."""
        if value not in self._fits:
            if self._best and value == self._best.point[self.index]:
                return self._best
            fit = self._holding.minimise(self._start(value))
            if fit.twice_nll != math.inf:
                fit.required(f"the fit at {self.name} = {value:.6g}")
            self._fits[value] = fit
            self._improve(fit)
        return self._fits[value]

    def prefetch(self, values: Array) -> None:
        """Fit a few of these values with care, from the best fit outwards, and those between them in quick batches."""
        values = np.unique(values)
        for side in (values[values < self.estimate][::-1], values[values > self.estimate]):
            if not len(side):
                continue
            inner = self.best
            for run in np.array_split(side, math.ceil(len(side) / STRIDE)):
                outer = self.at(float(run[-1]))
                if len(run) > 1 and not (inner.failure or outer.failure):
                    self._fit_between(inner.point, outer.point, run[:-1])
                inner = outer

    def _fit_between(self, inner: Array, outer: Array, values: Array) -> None:
        """In one batch, which starts on the line between two fits."""
        shares = (values - inner[self.index]) / ((outer - inner)[self.index] or 1.0)
        starts = inner + shares[:, None] * (outer - inner)
        starts[:, self.index] = values
        data, middle = self.problem.data.repeated(len(values)), starts[len(starts) // 2]
        points, heights = self.problem.likelihood.minimise_many(self._holding.bounds, starts, data, middle)
        for value, point, height in zip(values.tolist(), points, heights.tolist(), strict=True):
            if math.isfinite(height):  # any other is left to `at`
                self._fits[value] = Minimum(point, height)
                self._improve(self._fits[value])

    def rise(self, value: float) -> float:
        """-2 ln (L at the value / L at best)."""
        self.best  # noqa: B018  (fitted first, so that the held fit starts from it)
        return max(self.at(value).twice_nll - self.best.twice_nll, 0.0)

    def ends(self, sigmas: float) -> tuple[Crossing, Crossing]:
        """Where the profile has risen by sigmas^2, below and above the best fit."""
        while True:
            best, centre = self.best, self.estimate
            variance = best.inverse.variances[self.index] if best.inverse else 0.0
            usable = 0 < variance < math.inf and not best.walls and self.index not in best.degenerate
            step = sigmas * (math.sqrt(variance) if usable else 0.1 * max(abs(centre), 1.0))
            lower, upper = self._end(sigmas, -step), self._end(sigmas, step)
            if self.best is best:
                return lower, upper

    def _end(self, sigmas: float, step: float) -> Crossing:
        """The search goes out from the outermost minimum that is within reach."""
        bound = float((self.bounds.upper if step > 0 else self.bounds.lower)[self.index])
        centre, rise = self.estimate, 0.0
        for point, height in self.best.branches:
            is_further_out = (point[self.index] - centre) * step > 0
            if is_further_out and height - self.best.twice_nll < sigmas**2:
                centre, rise = float(point[self.index]), height - self.best.twice_nll
        if centre == bound:
            return Crossing(centre, True)
        end = crossing(
            lambda x: math.sqrt(self.rise(x)) - sigmas, centre, math.sqrt(rise) - sigmas, centre + step, bound
        )
        if end.at_bound and end.position in self._fits:  # a formula stops just short of a value that it cannot have
            return Crossing(float(self._fits[end.position].point[self.index]), at_bound=True)
        return end

"""The profile likelihood of one parameter."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hepfit.inference.roots import TOLERANCE, Crossing, crossing
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

STRIDE = 10
"""Of the values of a scan, one in so many is fitted with care."""
NEAR = 0.5
"""Two values have about the same curvature if they are this near, as a share of their distance from the best fit."""
FURTHEST_EXTRAPOLATION = 1.5
LOWER_MINIMUM = 1e-4
"""A profile point this far below the best fit shows that the best fit was a local minimum."""
PROBES, NEARLY_PARABOLIC = 25, 1.3
"""An interval is probed for gaps at so many places, if it is this many times as long as its curvature suggests."""
ON_THE_EDGE = 1e-3
"""In sigma. A place this near to an interval's level counts neither as in it nor as in a gap."""
NARROWEST_VALLEY = 1e-3
"""A guess, as a share of its place."""
VERY_FAR = 1e6
"""In errors from the best fit."""
EDGE_SEARCHES = 3
FAR_ABOVE = 25.0
MOST_PIECES = 50
"""Of an interval, to each side. A periodic parameter without bounds would have no end of them."""


def guess_beyond(valley: float, step: float) -> float:
    """Where another valley may end, if the first one ended after this step. One far out is seldom as narrow."""
    return valley + math.copysign(max(abs(step), NARROWEST_VALLEY * abs(valley)), step)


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
        self._careful: list[float] = []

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

    @property
    def error(self) -> float:
        """A guess at how far the profile goes for one sigma."""
        best = self.best
        variance = best.inverse.variances[self.index] if best.inverse else 0.0
        if 0 < variance < math.inf and not best.walls and self.index not in best.degenerate:
            return math.sqrt(variance)
        return self.problem.likelihood.reach(self.index, best.point, self.problem.data)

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

    def _held_fit(self, value: float) -> Minimum:
        """With care, unless it is near one that was."""
        holding, start = self._holding, self._start(value)
        if self._best and self._careful:
            nearest = min(self._careful, key=lambda other: abs(other - value))
            if abs(nearest - value) < NEAR * abs(value - self.estimate):
                return holding.likelihood.minimise_near(holding.bounds, start, holding.data, self._fits[nearest].point)
        fit = holding.minimise(start)
        if not fit.failure:
            self._careful.append(value)
        return fit

    def at(self, value: float) -> Minimum:
        """The fit with the parameter held. Where the value is forbidden, its `twice_nll` is infinite.

        One that stalls against an empty bin stands as far as it got; see `unsettled`.
        """
        if value not in self._fits:
            if self._best and value == self._best.point[self.index]:
                return self._best
            fit = self._held_fit(value)
            if fit.twice_nll != math.inf and not fit.is_at_wall:
                fit.required(f"the fit at {self.name} = {value:.6g}")
            self._fits[value] = fit
            self._improve(fit)
        return self._fits[value]

    def unsettled(self) -> tuple[str, ...]:
        """The warning of fits that have stalled low enough to matter."""
        stalled = [value for value, fit in self._fits.items() if fit.is_at_wall and self.rise(value) < FAR_ABOVE]
        if not stalled:
            return ()
        return (
            f"the fit at {self.name} = {stalled[0]:.3g} stalls where an empty bin's yield reaches zero, so the profile "
            "may be too high there; merge that bin with a neighbour",
        )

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

    def lowest_beyond(self, value: float, side: float) -> float | None:
        """Where the profile is lowest further out on this side, if that is lower than at the value."""
        if self.is_one_valley or value == self._bound(side):
            return None
        for fitted in self._fits:  # a search for a crossing ends just beside its last fit
            if abs(fitted - value) <= TOLERANCE * abs(value - self.estimate):
                value = fitted
                break
        here = self.at(value)
        ends = sorted([value, self._bound(side)])
        searched = self.problem.bounding(self.index, *ends).minimise(here.point)
        known = [other for other in self.best.others if (other.point[self.index] - value) * side > 0]
        lowest = min([searched, *known], key=lambda fit: fit.twice_nll)
        position = float(lowest.point[self.index])
        if position == value or not lowest.twice_nll < here.twice_nll - LOWER_MINIMUM:
            return None
        self._fits[position] = replace(lowest, failure=None)  # one that is still falling has come this low
        self._improve(lowest)
        return position

    @property
    def is_one_valley(self) -> bool:
        """As far as its fits so far show."""
        return self.best.is_alone and all(fit.is_alone for fit in self._fits.values())

    def _bound(self, side: float) -> float:
        return float((self.bounds.upper if side > 0 else self.bounds.lower)[self.index])

    def first_crossing(
        self,
        sigmas: float,
        origin: float,
        guess: float,
        tolerance: float = TOLERANCE,
        origin_sigmas: float | None = None,
    ) -> Crossing:
        """Where the profile, which is lower at the origin, has risen by sigmas^2 on the side of the guess.

        `origin_sigmas` saves a fit where the height at the origin is known.
        """
        bound = self._bound(guess - origin)
        if origin == bound:
            return Crossing(origin, at_bound=True)

        def height(value: float) -> float:
            return math.sqrt(self.rise(value)) - sigmas

        at_origin = height(origin) if origin_sigmas is None else origin_sigmas - sigmas
        end = crossing(height, origin, at_origin, guess, bound, tolerance)
        if end.at_bound and end.position in self._fits:  # a formula stops just short of a value that it cannot have
            return Crossing(float(self._fits[end.position].point[self.index]), at_bound=True)
        return end

    def last_crossing(self, sigmas: float, origin: float, guess: float, origin_sigmas: float | None = None) -> Crossing:
        """The same, but beyond every valley that lies lower than that."""
        step = guess - origin
        end = self.first_crossing(sigmas, origin, guess, origin_sigmas=origin_sigmas)
        for _ in range(MOST_PIECES):
            valley = self.lowest_beyond(end.position, step) if math.isfinite(end.position) else None
            if valley is None or self.rise(valley) >= sigmas**2:
                break
            end = self.first_crossing(sigmas, valley, guess_beyond(valley, step))
        return end

    def ends(self, sigmas: float) -> tuple[Crossing, Crossing]:
        """The outermost places where the profile has risen by sigmas^2, below and above the best fit."""
        while True:
            best, centre, step = self.best, self.estimate, sigmas * self.error
            lower = self.last_crossing(sigmas, centre, centre - step)
            upper = self.last_crossing(sigmas, centre, centre + step)
            if self.best is best:
                return lower, upper

    def gaps(self, sigmas: float, lower: float, upper: float) -> list[tuple[float, float]]:
        """The stretches between these ends in which the profile is higher than sigmas^2."""
        if self.is_one_valley:
            return []
        known = [self.estimate, *self._fits, *(float(other.point[self.index]) for other in self.best.others)]
        known += self.problem.likelihood.ridges(self.index, self.bounds, self.best.point, self.problem.data)
        places = sorted({place for place in known if lower <= place <= upper})
        if not places:
            return []
        lower, upper = (
            end if math.isfinite(end) else place for end, place in ((lower, places[0]), (upper, places[-1]))
        )
        if upper - lower > NEARLY_PARABOLIC * 2 * sigmas * self.error or self.best.others:
            places = sorted({*places, *np.linspace(lower, upper, PROBES)[1:-1].tolist()})

        def height(value: float) -> float:
            return math.sqrt(self.rise(value)) - sigmas

        inside = [place for place in places if height(place) < -ON_THE_EDGE]
        trusted = [place for place in places if not self._is_forbidden_by_rounding(place)]
        outside = np.array([place for place in trusted if height(place) > ON_THE_EDGE])
        gaps = []
        for before, after in pairwise(inside):
            between = outside[(outside > before) & (outside < after)].tolist()
            if between:
                gaps.append((_edge(height, before, between[0]), _edge(height, after, between[-1])))
        return gaps

    def _is_forbidden_by_rounding(self, value: float) -> bool:
        """Very far out, the other parameters must cancel this one so finely that a fit can miss the allowed points."""
        return self.rise(value) == math.inf and abs(value - self.estimate) > VERY_FAR * self.error


def _edge(height: Callable[[float], float], inside: float, outside: float) -> float:
    """A search is precise only to a share of its length, so one from very far out is repeated from where it ends."""
    for _ in range(EDGE_SEARCHES):
        inside = crossing(height, inside, height(inside), outside, outside).position
        if height(inside) > -ON_THE_EDGE:
            break
    return inside

"""Predicted yields as a quantity, with exact gradients and a profile-likelihood interval."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepfit.inference.fits.interval import Interval
from hepfit.inference.roots import crossing
from hepfit.likelihood.base import Inverse, Mask
from hepfit.likelihood.layout import Cost
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

UNBOUNDED_RISE = 1e4
"""A rise of -2 ln L beyond this means that nothing holds the yield."""
SHORT_OF_RUNAWAY = 0.99
"""Tilts stop at this share of one that leaves no minimum."""


class BinSums:
    """The summed prediction of each group of bins."""

    def __init__(self, likelihood: "CompiledLikelihood", groups: Iterable[Mask]) -> None:
        self.likelihood = likelihood
        self.groups = list(groups)

    def values(self, point: Array) -> Array:
        prediction = self.likelihood.predict(point)
        return np.array([prediction[group].sum() for group in self.groups])

    def gradients(self, point: Array, inverse: Inverse) -> tuple[Array, Inverse]:
        """With a linear cost and a count of one in a group's bins, -ln L is their sum plus the constraints."""
        no_bins = np.zeros(self.likelihood.bins, dtype=bool)
        linear = self.likelihood.rows_at(point).with_costs(~no_bins, Cost.LINEAR)

        def gradient_with(group: Mask) -> Array:
            data = np.concatenate([np.where(group, 1.0, np.nan), self.likelihood.observed.auxiliary])
            _, gradient = linear.value_and_gradient(point, data)
            return gradient / 2

        gradients = np.array([gradient_with(group) for group in self.groups]) - gradient_with(no_bins)
        return np.where(inverse.variances > 0, gradients, 0.0), inverse


class Traced(NamedTuple):
    total: float
    sigmas: float
    """The root of the rise of -2 ln L."""


@dataclass
class YieldProfile:
    """The profile of the summed prediction B of bins that the data leave out.

    The minima of -ln L + t B trace it, as the tilt t varies.
    """

    likelihood: "CompiledLikelihood"
    problem: Problem
    best: Array
    bins: Mask
    traced: dict[float, Traced] = field(init=False)

    def __post_init__(self) -> None:
        self._tilted = self.likelihood.rows_at(self.best).with_costs(self.bins, Cost.LINEAR)
        self._least = self._twice_nll(self.best)
        self._centre = self._total(self.best)
        self.traced = {0.0: Traced(self._centre, 0.0)}

    def interval(self, name: str) -> Interval:
        """At one sigma."""
        lower, lower_at_bound = self._end(side=1.0)
        upper, upper_at_bound = self._end(side=-1.0)
        return Interval(
            name=name,
            value=self._centre,
            lower=lower,
            upper=upper,
            lower_at_bound=lower_at_bound,
            upper_at_bound=upper_at_bound,
        )

    def _end(self, side: float) -> tuple[float, bool]:
        """Where the profile reaches one sigma, and whether it is stopped before. A positive tilt lowers the yield."""
        first_tilt = side * 0.5 / math.sqrt(max(abs(self._centre), 1.0))
        runaway = self._runaway_tilt() if side < 0 else math.inf
        last_tilt = side * SHORT_OF_RUNAWAY * runaway
        end = crossing(lambda tilt: self._sigmas_at(tilt) - 1, 0.0, -1.0, first_tilt, last_tilt, 1e-5)
        tilts = [tilt for tilt in self.traced if tilt * side >= 0]
        nearest = min(tilts, key=lambda tilt: (abs(self.traced[tilt].sigmas - 1), -abs(tilt)))
        total, sigmas = self.traced[nearest]
        if abs(sigmas - 1) <= 1e-2:
            return self._centre + (total - self._centre) / sigmas, False
        if math.isfinite(runaway):  # from here on, -2 ln L is a straight line with twice that slope
            return total + (1 - sigmas**2) / (2 * runaway), False
        if side < 0 and math.isfinite(end.position):  # the yield runs away before the likelihood rises
            total = math.inf
        return total, not np.isclose(total, self._centre)

    def _runaway_tilt(self) -> float:
        """The least tilt that outweighs a factor which rests at zero, held there by bins without events."""
        problem, predict = self.problem, self.likelihood.predict
        at_zero = (self.best == 0) & (problem.bounds.lower == 0) & problem.unconstrained & ~problem.bounds.held
        least = math.inf
        for index in np.flatnonzero(at_zero):
            raised = self.best.copy()
            raised[index] = 1.0
            added = predict(raised) - predict(self.best)
            gain = added[self.bins].sum()
            cost = float(problem.events_in(np.where(np.isnan(problem.counts), 0.0, added)))
            if gain > 0 and cost > 0 and np.nansum(problem.counts[added != 0]) == 0:
                least = min(least, float(cost / gain))
        return least

    def _sigmas_at(self, tilt: float) -> float:
        pulled = self.problem.data.values.copy()
        pulled[: self.likelihood.bins][self.bins] = tilt
        fit = self._tilted.minimise(self.problem.bounds, self.best, pulled)
        rise = self._twice_nll(fit.point) - self._least
        if fit.failure or not rise < UNBOUNDED_RISE:
            return math.inf
        self.traced[tilt] = Traced(self._total(fit.point), math.sqrt(max(rise, 0.0)))
        return self.traced[tilt].sigmas

    def _total(self, point: Array) -> float:
        return float(BinSums(self.likelihood, [self.bins]).values(point)[0])

    def _twice_nll(self, point: Array) -> float:
        return self.likelihood.value_and_gradient(point, self.problem.data)[0]

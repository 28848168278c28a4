"""The test statistics, for many data sets at once. Each is large for background-like data."""

import math
from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

FIT_NOISE = 1e-6
"""Two fits whose -2 ln L differ by less have found the same minimum."""


class Ratio(NamedTuple):
    """A profile-likelihood ratio: sign * (-2 ln L(value) / L(best within the bounds))."""

    parameter: int
    value: float
    bounds: Bounds
    sign: float

    def fitted(self, problem: Problem, mean: Array, start: Array) -> Array:
        """The held and the free fit of mean data, from which the fits of data near them start."""
        start = start.copy()
        start[self.parameter] = self.value
        data = problem.pseudo_data(mean)
        held = problem.likelihood.minimise(self.bounds.holding(self.parameter), start, data)
        free = problem.likelihood.minimise(self.bounds, held.point, data)
        held_start = start if held.failure else held.point
        free_start = start if free.failure else free.point
        return np.array([held_start, free_start])

    def of(self, problem: Problem, lines: Array, starts: Array) -> Array:
        """For each line of data; NaN where a fit fails. `starts` are those that `fitted` gives."""
        minimise_many = problem.likelihood.minimise_many
        data = problem.pseudo_data(lines)
        held_start, free_start = starts
        held_points, held = minimise_many(self.bounds.holding(self.parameter), held_start, data, held_start)

        # Freeing the parameter moves each fit about as it moved that of the mean data.
        shifted = np.where(np.isfinite(held)[:, None], held_points + free_start - held_start, free_start)
        free_points, free = minimise_many(self.bounds, shifted, data, free_start)

        with np.errstate(invalid="ignore"):
            stuck = free > held + FIT_NOISE  # in a local minimum, since the held fit is lower
            if stuck.any():
                free_points[stuck], free[stuck] = minimise_many(
                    self.bounds, held_points[stuck], data[stuck], held_start
                )
            rise = np.maximum(held - free, 0.0)
        best_is_tested = free_points[:, self.parameter] == self.value
        rise[best_is_tested & np.isfinite(held)] = 0.0
        rise[held == math.inf] = math.inf
        return self.sign * rise


class Linear(NamedTuple):
    """The simple ratio -2 ln L(mu) / L(0), which is offset + slopes . data. It needs no fits."""

    slopes: Array
    offset: float

    def fitted(self, problem: Problem, mean: Array, start: Array) -> Array:
        return np.empty(0)

    def of(self, problem: Problem, lines: Array, starts: Array) -> Array:
        values: Array = self.offset + np.einsum("ij,j->i", np.nan_to_num(lines), self.slopes)
        return values

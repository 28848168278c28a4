"""The posterior of one number, from the draws of chains."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.bayes.chains import effective_draws
from hepfit.inference.bayes.density import Density
from hepfit.results import Array

GRID_POINTS = 49
DRAWN_BINS = 30
MARGIN = 1.0
"""A line reaches beyond the draws by this share of their distance from the median."""
LINE_SECONDS, LEAST_LINES = 1.0, 100
"""Lines go through as many draws as take about so long, and through at least so many of each chain."""
LEAST_BEYOND, LEAST_BEYOND_WITH_LINES = 10, 2
"""How many draws must lie beyond a quantile."""
MOST_DISAGREEMENT = 4.0
"""Between the lines and the draws, in Monte Carlo errors. More shows a feature that the grid misses."""


class Quantile(float):
    """A number, with its Monte Carlo `error`."""

    error: float

    @classmethod
    def of(cls, value: float, error: float) -> Self:
        quantile = cls(value)
        quantile.error = float(error)
        return quantile


def _error_of_mean(series: Array) -> float:
    spread = float(series.std())
    return spread / math.sqrt(max(effective_draws(series, "mean"), 1.0)) if spread > 1e-12 else 0.0


@dataclass(frozen=True, eq=False)
class Lines:
    """The density of a parameter along a line through each of some draws. Their mean is its posterior.

    That has far less noise than the draws themselves, as the lines follow the parameter's correlations.
    """

    grid: Array
    densities: Array
    """By chain, draw and point of the grid."""

    @classmethod
    def of(cls, density: Density, positions: Array, place: int) -> Self | None:
        """`None` where a density is infinite, as a prior may be at its end."""
        grid = _grid(positions[..., place], density.lower[place], density.upper[place])
        chains, draws, size = positions.shape
        affordable = LINE_SECONDS / (density.likelihood.effort / 10 * GRID_POINTS * chains)
        thinned = positions[:, :: math.ceil(draws / max(affordable, LEAST_LINES))]
        centred = positions.reshape(-1, size) - positions.mean(axis=(0, 1))
        direction = centred.T @ centred[:, place] / (centred[:, place] @ centred[:, place])
        through, logs = thinned.reshape(-1, size), []
        for value in grid:
            moved = through + np.outer(value - through[:, place], direction)
            moved[:, place] = value
            logs.append(density.log_at(moved))
        with np.errstate(all="ignore"):
            densities = np.exp(np.stack(logs, axis=1) - np.max(logs, axis=0)[:, None])
            densities /= (densities @ _weights_below(grid, grid[-1]))[:, None]
        return cls(grid, densities.reshape(chains, -1, len(grid))) if np.isfinite(densities).all() else None

    @cached_property
    def table(self) -> tuple[Array, Array]:
        """Many values, and the probability below each."""
        from scipy.interpolate import CubicSpline

        values = np.interp(np.linspace(0, len(self.grid) - 1, 2000), np.arange(len(self.grid)), self.grid)
        below = CubicSpline(self.grid, self.densities.mean(axis=(0, 1))).antiderivative()(values)
        return values, np.maximum.accumulate(below)

    def quantiles(self, probabilities: Array) -> Array:
        values, below = self.table
        return np.interp(probabilities, below, values)

    def quantile(self, probability: float) -> Quantile:
        """Its error is that of the mean over the lines, and the change with half of the grid's points."""
        (value,) = self.quantiles(np.array([probability]))
        error = _error_of_mean(self.densities @ _weights_below(self.grid, value))
        below, above = self.quantiles(np.array([probability - error, probability + error]))
        coarse = Lines(self.grid[::2], self.densities[..., ::2])
        (otherwise,) = coarse.quantiles(np.array([probability * coarse.table[1][-1]]))
        return Quantile.of(value, math.hypot((above - below) / 2, otherwise - value))


def _grid(draws: Array, lower: float, upper: float) -> Array:
    """Even near the median, and ever wider in the tails."""
    lowest, low, median, high, highest = np.quantile(draws, [0.0, 0.16, 0.5, 0.84, 1.0])
    ends = np.clip([lowest - MARGIN * (median - lowest), highest + MARGIN * (highest - median)], lower, upper)
    first, last = np.arcsinh((ends - median) / (high - low))
    grid = median + (high - low) * np.sinh(np.linspace(first, last, GRID_POINTS))
    grid[[0, -1]] = ends
    return np.asarray(grid)


def _weights_below(grid: Array, value: float) -> Array:
    """Those that integrate the spline through heights on the grid, up to a value."""
    from scipy.interpolate import CubicSpline

    return np.asarray(CubicSpline(grid, np.eye(len(grid))).antiderivative()(value))


@dataclass(frozen=True, eq=False)
class Marginal:
    draws: Array
    """By chain and draw."""
    lines: Lines | None = None
    ends: tuple[float, float] = (-math.inf, math.inf)
    """Of its range."""

    @property
    def least_tail(self) -> float:
        """The smallest probability beyond a quantile that the draws can tell."""
        return (LEAST_BEYOND_WITH_LINES if self.lines else LEAST_BEYOND) / self.draws.size

    def quantile(self, probability: float) -> Quantile:
        """From the lines where they are the more precise, and else from the draws."""
        if probability in (0, 1) and math.isfinite(self.ends[int(probability)]):
            return Quantile.of(self.ends[int(probability)], 0.0)
        tail = min(probability, 1 - probability)
        if tail < self.least_tail * (1 - 1e-9):
            raise HepfitError(
                f"a tail of {tail:.2g} is beyond these {self.draws.size:,} draws, which tell one of "
                f"{self.least_tail:.2g}; lower the level, or ask for more `draws`"
            )
        value = float(np.quantile(self.draws, probability))
        least_error = math.sqrt(tail * (1 - tail) / self.draws.size)
        share_error = max(_error_of_mean((self.draws <= value).astype(float)), least_error)
        below, above = np.quantile(self.draws, np.clip(probability + np.array([-2, 2]) * share_error, 0, 1))
        of_draws = Quantile.of(value, (above - below) / 4)
        if self.lines is None:
            return of_draws
        of_lines = self.lines.quantile(probability)
        agrees = abs(np.mean(self.draws <= of_lines) - probability) <= MOST_DISAGREEMENT * share_error
        are_too_few = tail * self.draws.size < LEAST_BEYOND
        return of_lines if agrees and (of_lines.error < of_draws.error or are_too_few) else of_draws

    def density(self) -> tuple[Array, Array]:
        """Values and the density at each, for a figure."""
        ends = tuple(np.quantile(self.draws, [0.0005, 0.9995]))
        if self.lines is None:
            heights, edges = np.histogram(self.draws, DRAWN_BINS, ends, density=True)
            return np.repeat(edges, 2)[1:-1], np.repeat(heights, 2)
        values, below = self.lines.table
        is_shown = (below > 1e-5) & (below < 1 - 2e-4)
        return values[is_shown], np.gradient(below, values)[is_shown]

    def start_of_shortest(self, cl: float) -> float:
        """The probability below the shortest interval. It may begin or end where the range does."""
        margin = min(self.least_tail, (1 - cl) / 2)
        starts = np.concatenate([[0.0], np.linspace(margin, 1 - cl - margin, 1001), [1 - cl]])
        shares = np.array([starts, starts + cl]).clip(0, 1)
        lower, upper = self.lines.quantiles(shares) if self.lines else np.quantile(self.draws, shares)
        lower[0], upper[-1] = self.ends
        return float(starts[np.argmin(upper - lower)])

"""Measured events, and their likelihoods averaged over the components."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.inputs.histograms import numbers
from hepfit.results import Array
from hepfit.studies.unfolding.components import Components, Piece

LOT = 10_000
"""Of events, whose intermediate arrays stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class MeasuredEvents:
    """Values with Gaussian errors, or else a table of likelihoods: a column for each bin, or point of a grid."""

    values: Array
    errors: Array | None
    grid: Array | None
    weights: Array

    @classmethod
    def read(cls, measured: object, error: object, likelihoods: object, grid: object, weights: object) -> Self:
        errors = points = None
        if likelihoods is None and measured is not None and error is not None and grid is None:
            values = numbers(measured, "measured")
            _require(np.isfinite(values), values, "measured", "must be finite; leave the event out")
            errors = _for_each_event(error, "error", len(values))
            _require(errors > 0, errors, "error", "must be positive; give the measurement's resolution")
        elif likelihoods is not None and measured is None and error is None:
            values = _table(likelihoods)
        else:
            raise HepfitError(
                "give either `measured` and `error`, or a table of `likelihoods` (with its `grid`, if any)"
            )
        if grid is not None:
            points = rising(grid, "grid")
            if len(points) != values.shape[1]:
                raise HepfitError(
                    f"grid has {len(points)} points for {values.shape[1]} columns of likelihoods; give one each"
                )
        return cls(values, errors, points, _checked_weights(weights, len(values)))

    @property
    def used(self) -> NDArray[np.bool_]:
        """An event of weight zero is no event."""
        return self.weights > 0

    @property
    def used_weights(self) -> Array:
        return self.weights[self.used]

    def log_likelihoods(self, components: Components) -> Array:
        """ln L_ik for the events that are used. As logarithms, those of events far from a bin do not underflow."""
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if self.errors is not None:
                lots = [slice(first, first + LOT) for first in range(0, len(self.values), LOT)]
                logs = np.concatenate([_smeared(self.values[lot], self.errors[lot], components) for lot in lots])
            elif self.grid is not None:
                logs = np.log(self.values @ _averaging(self.grid, components))
            else:
                self._require_a_column_for_each(components)
                logs = np.log(self.values)
        lost = ~np.isfinite(logs.max(axis=1)) & self.used
        if lost.any():
            raise HepfitError(f"event {np.argmax(lost)} has no likelihood in any bin; widen the edges or leave it out")
        return logs[self.used]

    def _require_a_column_for_each(self, components: Components) -> None:
        if components.hats:
            raise HepfitError(
                "hats need each event's likelihood within the bins, which one column a bin does not give; "
                "give `measured` and `error`, or `likelihoods` on a finer `grid`"
            )
        if self.values.shape[1] != components.count:
            raise HepfitError(
                f"likelihoods has {self.values.shape[1]} columns for {components.count} bins; "
                "give one a bin, or name their points with `grid`"
            )

    def outside(self, edges: Array) -> int:
        """How many events have their likeliest value beyond the edges."""
        if self.errors is not None:
            likeliest = self.values
        elif self.grid is not None:
            likeliest = self.grid[self.values.argmax(axis=1)]
        else:
            return 0
        is_outside = (likeliest < edges[0]) | (likeliest > edges[-1])
        return int((is_outside & self.used).sum())


def rising(values: object, what: str) -> Array:
    points = numbers(values, what)
    if len(points) < 3 or not np.isfinite(points).all() or not (np.diff(points) > 0).all():
        raise HepfitError(f"{what} must be three or more finite numbers in rising order, not {points.tolist()!r:.60}")
    return points


def _require(good: NDArray[np.bool_], values: Array, what: str, problem: str) -> None:
    if not good.all():
        first = tuple(np.argwhere(~good)[0].tolist())
        raise HepfitError(f"{what}{list(first)} is {values[first]:g}, but {problem}")


def _for_each_event(given: object, what: str, count: int) -> Array:
    values = numbers(given, what)
    if len(values) not in (1, count):
        raise HepfitError(f"{what} has {len(values)} entries for {count} events; give one each, or one for all")
    _require(np.isfinite(values), values, what, "must be finite; leave the event out")
    return np.broadcast_to(values, count)


def _checked_weights(given: object, count: int) -> Array:
    weights = _for_each_event(1.0 if given is None else given, "weights", count)
    _require(weights >= 0, weights, "weights", "cannot be negative, or ln L may have no maximum; leave it out")
    if not weights.any():
        raise HepfitError("all weights are zero, so there are no events; give positive weights")
    return weights


def _table(likelihoods: object) -> Array:
    try:
        table = np.array(likelihoods, dtype=float)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.ndim != 2 or not len(table) or table.shape[1] < 2:
        raise HepfitError("likelihoods must be a table of numbers, with a line for each event and two or more columns")
    _require(
        np.isfinite(table) & (table >= 0), table, "likelihoods", "must be finite and not negative; give L, not ln L"
    )
    return table


class _GaussianIntegrals(NamedTuple):
    """Of each event's Gaussian over a piece, times the lines that fall from 1 and rise to 1 there."""

    log_scale: Array
    """The integrals are in units of its exponential, so that those of a distant event do not underflow."""
    falling: Array
    rising: Array


def _smeared(measured: Array, errors: Array, components: Components) -> Array:
    """ln L_ik of Gaussian measurements, summed piece by piece."""
    logs = np.full((components.count, len(measured)), -np.inf)
    for piece in components.pieces:
        integrals = _gaussian_integrals(measured, errors, piece)
        for k in np.flatnonzero(piece.left + piece.right):
            in_piece = integrals.falling * piece.left[k] + integrals.rising * piece.right[k]
            logs[k] = np.logaddexp(logs[k], integrals.log_scale + np.log(in_piece))
    return logs.T


def _gaussian_integrals(measured: Array, errors: Array, piece: Piece) -> _GaussianIntegrals:
    """In units of each event's error, the piece runs from a to b, and its nearest point lies `gap` from the event.

    For the normal density phi, the integral against the rising line is (phi(a) - phi(b) - a mass) / (b - a).
    """
    from scipy.special import erfcx

    a = (piece.lower - measured) / errors
    b = (piece.upper - measured) / errors
    gap = np.maximum(np.maximum(a, -b), 0.0)
    height_a = np.exp(0.5 * (gap - a) * (gap + a))
    height_b = np.exp(0.5 * (gap - b) * (gap + b))
    tail_a = 0.5 * erfcx(np.abs(a) / math.sqrt(2)) * height_a
    tail_b = 0.5 * erfcx(np.abs(b) / math.sqrt(2)) * height_b
    mass = np.where(gap > 0, np.abs(tail_a - tail_b), 1 - tail_a - tail_b)
    rising = ((height_a - height_b) / math.sqrt(2 * math.pi) - a * mass) / (b - a)
    rising = np.clip(rising, 0.0, mass)
    return _GaussianIntegrals(log_scale=-0.5 * gap**2, falling=mass - rising, rising=rising)


def _averaging(grid: Array, components: Components) -> Array:
    """The matrix that averages a likelihood, straight between the grid's points, over each component."""
    edges = components.edges
    rounding = 1e-9 * (edges[-1] - edges[0])
    if grid[0] - edges[0] > rounding or edges[-1] - grid[-1] > rounding:
        raise HepfitError(
            f"the grid, {grid[0]:g} to {grid[-1]:g}, does not cover the edges, {edges[0]:g} to {edges[-1]:g}; "
            "extend it or narrow them"
        )
    matrix = np.zeros((len(grid), components.count))
    for piece in components.pieces:
        points_inside = grid[(grid > piece.lower) & (grid < piece.upper)]
        for a, b in pairwise([piece.lower, *points_inside, piece.upper]):
            middle = 0.5 * (a + b)
            cell = int(np.clip(np.searchsorted(grid, middle) - 1, 0, len(grid) - 2))
            for z, weight in ((a, 1), (middle, 4), (b, 1)):  # Simpson's rule, exact for two straight lines
                along = (z - piece.lower) / (piece.upper - piece.lower)
                density = (1 - along) * piece.left + along * piece.right
                share = np.clip((z - grid[cell]) / (grid[cell + 1] - grid[cell]), 0.0, 1.0)
                matrix[cell : cell + 2] += np.outer([1 - share, share], density) * weight * (b - a) / 6
    return matrix

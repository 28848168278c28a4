"""Measured events, and their likelihoods averaged over the components."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.inputs.histograms import numbers
from hepfit.results import Array
from hepfit.studies.unfolding.components import Components, Piece


@dataclass(frozen=True, eq=False)
class Events:
    """Values with Gaussian errors, or else a table of likelihoods: a column for each bin, or point of a grid."""

    values: Array
    errors: Array | None
    grid: Array | None
    weights: Array

    @classmethod
    def read(cls, measured: Any, error: Any, likelihoods: Any, grid: Any, weights: Any) -> "Events":
        errors = None
        if likelihoods is None and measured is not None and error is not None and grid is None:
            values = numbers(measured, "measured")
            _require(np.isfinite(values), values, "measured", "must be finite; leave the event out")
            errors = _each(error, "error", len(values))
            _require(errors > 0, errors, "error", "must be positive; give the measurement's resolution")
        elif likelihoods is not None and measured is None and error is None:
            values = _table(likelihoods)
        else:
            raise HepfitError(
                "give either `measured` and `error`, or a table of `likelihoods` (with its `grid`, if any)"
            )
        if grid is not None and len(grid := rising(grid, "grid")) != values.shape[1]:
            raise HepfitError(
                f"grid has {len(grid)} points for {values.shape[1]} columns of likelihoods; give one each"
            )
        weights = _each(1.0 if weights is None else weights, "weights", len(values))
        _require(weights >= 0, weights, "weights", "cannot be negative, or ln L may have no maximum; leave it out")
        if not weights.any():
            raise HepfitError("all weights are zero, so there are no events; give positive weights")
        return cls(values, errors, grid, weights)

    def log_likelihoods(self, components: Components) -> Array:
        """ln L_ik for the events with a weight. As logarithms, those of events far from a bin do not underflow."""
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if self.errors is not None:
                logs = _smeared(self.values, self.errors, components)
            elif self.grid is not None:
                logs = np.log(self.values @ _averaging(self.grid, components))
            elif components.hats:
                raise HepfitError(
                    "hats need each event's likelihood within the bins, which one column a bin does not give; "
                    "give `measured` and `error`, or `likelihoods` on a finer `grid`"
                )
            elif self.values.shape[1] != components.count:
                raise HepfitError(
                    f"likelihoods has {self.values.shape[1]} columns for {components.count} bins; "
                    "give one a bin, or name their points with `grid`"
                )
            else:
                logs = np.log(self.values)
        if (lost := ~np.isfinite(logs.max(axis=1)) & (self.weights > 0)).any():
            raise HepfitError(f"event {np.argmax(lost)} has no likelihood in any bin; widen the edges or leave it out")
        return logs[self.weights > 0]

    def outside(self, edges: Array) -> int:
        """How many events have their likeliest value beyond the edges."""
        if self.errors is None and self.grid is None:
            return 0
        best = self.values if self.grid is None else self.grid[self.values.argmax(axis=1)]
        return int((((best < edges[0]) | (best > edges[-1])) & (self.weights > 0)).sum())


def rising(values: Any, what: str) -> Array:
    points = numbers(values, what)
    if len(points) < 3 or not np.isfinite(points).all() or not (np.diff(points) > 0).all():
        raise HepfitError(f"{what} must be three or more finite numbers in rising order, not {points.tolist()!r:.60}")
    return points


def _require(good: NDArray[np.bool_], values: Array, what: str, problem: str) -> None:
    if not good.all():
        first = tuple(np.argwhere(~good)[0].tolist())
        raise HepfitError(f"{what}{list(first)} is {values[first]:g}, but {problem}")


def _each(given: Any, what: str, count: int) -> Array:
    values = numbers(given, what)
    if len(values) not in (1, count):
        raise HepfitError(f"{what} has {len(values)} entries for {count} events; give one each, or one for all")
    _require(np.isfinite(values), values, what, "must be finite; leave the event out")
    return np.broadcast_to(values, count)


def _table(likelihoods: Any) -> Array:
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


def _smeared(measured: Array, errors: Array, components: Components) -> Array:
    logs = np.full((components.count, len(measured)), -np.inf)
    for piece in components.pieces:
        scale, left, right = _gaussian_moments(measured, errors, piece)
        for k in np.flatnonzero(piece.left + piece.right):
            logs[k] = np.logaddexp(logs[k], scale + np.log(left * piece.left[k] + right * piece.right[k]))
    return logs.T


def _gaussian_moments(measured: Array, errors: Array, piece: Piece) -> tuple[Array, Array, Array]:
    """The Gaussians' integrals against the lines that fall from 1 and rise to 1 over a piece, over e^scale."""
    from scipy.special import erfcx

    a, b = (piece.lower - measured) / errors, (piece.upper - measured) / errors
    gap = np.maximum(np.maximum(a, -b), 0.0)
    height_a, height_b = (np.exp(0.5 * (gap - u) * (gap + u)) for u in (a, b))
    tail_a, tail_b = (0.5 * erfcx(np.abs(u) / math.sqrt(2)) * height for u, height in ((a, height_a), (b, height_b)))
    mass = np.where(gap > 0, np.abs(tail_a - tail_b), 1 - tail_a - tail_b)
    right = np.clip(((height_a - height_b) / math.sqrt(2 * math.pi) - a * mass) / (b - a), 0.0, mass)
    return -0.5 * gap**2, mass - right, right


def _averaging(grid: Array, components: Components) -> Array:
    """The matrix that averages a likelihood, straight between the grid's points, over each component."""
    edges = components.edges
    if max(grid[0] - edges[0], edges[-1] - grid[-1]) > 1e-9 * (edges[-1] - edges[0]):
        raise HepfitError(
            f"the grid, {grid[0]:g} to {grid[-1]:g}, does not cover the edges, {edges[0]:g} to {edges[-1]:g}; "
            "extend it or narrow them"
        )
    matrix = np.zeros((len(grid), components.count))
    for piece in components.pieces:
        for a, b in pairwise([piece.lower, *grid[(grid > piece.lower) & (grid < piece.upper)], piece.upper]):
            cell = int(np.clip(np.searchsorted(grid, 0.5 * (a + b)) - 1, 0, len(grid) - 2))
            for z, weight in ((a, 1), (0.5 * (a + b), 4), (b, 1)):  # Simpson's rule, exact for two straight lines
                along = (z - piece.lower) / (piece.upper - piece.lower)
                density = (1 - along) * piece.left + along * piece.right
                share = np.clip((z - grid[cell]) / (grid[cell + 1] - grid[cell]), 0.0, 1.0)
                matrix[cell : cell + 2] += np.outer([1 - share, share], density) * weight * (b - a) / 6
    return matrix

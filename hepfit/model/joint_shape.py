"""A density of several observables.

Its channel's bins are the cells of a grid, in a row, with the last observable running fastest. A cell's prediction is
the density at its centre times its volume. Events are fitted where they lie.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.formula.functions import evaluate
from hepfit.formula.integrals import Variable, variable
from hepfit.formula.tree import Node
from hepfit.model.edges import described
from hepfit.model.histogram import BinMap, Histogram
from hepfit.model.placed_shape import PlacedShape
from hepfit.results import Array

OBSERVABLE = "observable"
MOST_OBSERVABLES = 4
FIRST_CELLS = 1000
"""About so many even cells are the start of a grid."""
MOST_EVEN_CELLS, MOST_CELLS = 10_000, 60_000
MOST_SHARE = 0.12
"""Of a shape's events in one slice of an axis. For a Gaussian peak, that is a third of a sigma."""
NEGLIGIBLE_LOSS, MOST_LOSS = 0.003, 0.02
"""Of a shape's events, by taking it at the cells' centres. The larger stands where no finer grid fits."""

Axes = tuple[Array, ...]
"""The edges along each observable."""


def observable(number: int) -> Node:
    return variable(OBSERVABLE, number)


def by_observable(coordinates: Array) -> dict[Variable, Array]:
    """The inputs of a formula, from a line of coordinates for each point."""
    return {Variable(OBSERVABLE, number): column for number, column in enumerate(coordinates.T)}


def unrolled_edges(axes: Axes) -> Array:
    return described(np.arange(_cells(axes) + 1.0), (), axes if len(axes) == 2 else ())


def centres_of(axes: Axes) -> Array:
    """A line for each cell."""
    grids = np.meshgrid(*((edges[:-1] + edges[1:]) / 2 for edges in axes), indexing="ij")
    return np.column_stack([grid.ravel() for grid in grids])


def volumes_of(axes: Axes) -> Array:
    return np.asarray(reduce(np.multiply.outer, map(np.diff, axes))).ravel()


def counts_in(axes: Axes, coordinates: Array) -> Array:
    counts, _ = np.histogramdd(coordinates, bins=list(axes))
    return counts.ravel()


def joint_events(axes: Axes, coordinates: Array) -> Histogram:
    """Data that keep their events."""
    return Histogram(counts_in(axes, coordinates), unrolled_edges(axes), coordinates=coordinates, origins=())


@dataclass(frozen=True, eq=False)
class JointShape(PlacedShape):
    """Its formula is a density already, so it is not `normalised` again."""

    axes: Axes = field(kw_only=True)

    def on(self, axes: Axes) -> Self:
        return replace(self, axes=axes, edges=unrolled_edges(axes))

    def _probes(self) -> Mapping[Any, Array]:
        return by_observable(centres_of(self.axes))

    def fractions(self) -> Array:
        fractions: Array = evaluate(self.formula, {**self.starts, **self._probes()}) * volumes_of(self.axes)
        if not np.isfinite(fractions).all():
            raise HepfitError(
                f"the shape {str(self.source)!r} is undefined on its range at its start; give its parameters others"
            )
        return fractions

    def mapped(self, bins: BinMap) -> Self:
        if len(bins.cuts) != len(self.edges):
            raise HepfitError("it has several observables, whose cells cannot be merged or cut; leave this channel out")
        return replace(self, scale=self.scale * bins.scale)


def first_slices(observables: int) -> int:
    """Along each axis of a grid."""
    return math.ceil(math.pow(FIRST_CELLS, 1 / observables))


def resolving_axes(shapes: Sequence[JointShape], ranges: Sequence[tuple[float, float]]) -> Axes:
    """A grid that is fine enough for these shapes at their starts. Sums over even cells are the most accurate."""
    slices = first_slices(len(ranges))
    axes = tuple(np.linspace(lower, upper, slices + 1) for lower, upper in ranges)
    while True:
        all_fractions = [shape.on(axes).fractions().reshape([len(edges) - 1 for edges in axes]) for shape in shapes]
        loss = max(abs(fractions.sum() - 1) for fractions in all_fractions)
        coarse = [_coarse_slices(all_fractions, axis) for axis in range(len(axes))]
        if not any(flags.any() for flags in coarse):
            if loss < NEGLIGIBLE_LOSS:
                return axes
            coarse = [~flags for flags in coarse]
        finer = _halved(axes, [np.full(len(flags), flags.any()) for flags in coarse])
        if _cells(finer) > MOST_EVEN_CELLS:
            finer = _halved(axes, coarse)
        if _cells(finer) > MOST_CELLS:
            if loss < MOST_LOSS:
                return axes
            raise HepfitError(
                f"its shapes are too narrow for a grid of {MOST_CELLS:,} cells; narrow the ranges of its observables"
            )
        axes = finer


def _cells(axes: Axes) -> int:
    return math.prod(len(edges) - 1 for edges in axes)


def _coarse_slices(all_fractions: Sequence[Array], axis: int) -> NDArray[np.bool_]:
    """Those along an axis that hold too much of some shape."""
    others = tuple(other for other in range(all_fractions[0].ndim) if other != axis)
    return np.asarray(np.max([np.abs(each).sum(axis=others) for each in all_fractions], axis=0) > MOST_SHARE)


def _halved(axes: Axes, slices: Sequence[NDArray[np.bool_]]) -> Axes:
    return tuple(np.union1d(edges, (edges[:-1] + edges[1:])[own] / 2) for edges, own in zip(axes, slices, strict=True))

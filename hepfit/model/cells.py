"""The bins of a channel with several observables: the cells of a grid, in a row, with the last axis running fastest.

Each axis is cut into panels, and each panel into a slice for each node of a Gauss-Legendre rule, as wide as that node's
weight. A cell's prediction is the density at its node times its volume, so a sum over the cells is a quadrature.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hepfit.model.edges import described, grid_of
from hepfit.results import Array

NODES = 4
"""In each panel of an unbinned channel. The bins of a file are panels with one, which is their centre."""

Axes = tuple[Array, ...]
"""Edges along each observable."""


@dataclass(frozen=True, eq=False)
class Cells:
    panels: Axes
    order: int = NODES

    @classmethod
    def of(cls, edges: Array, order: int = NODES) -> Self:
        """Those whose `edges` these are."""
        return cls(tuple(axis[::order] for axis in grid_of(edges)), order)

    def __len__(self) -> int:
        return math.prod(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.order * (len(panels) - 1) for panels in self.panels)

    def _in_each_panel(self, shares: Array) -> list[Array]:
        return [(panels[:-1, None] + np.diff(panels)[:, None] * shares).ravel() for panels in self.panels]

    @cached_property
    def _rule(self) -> tuple[Array, Array]:
        """The nodes and the weights, as shares of a panel."""
        nodes, weights = np.polynomial.legendre.leggauss(self.order)
        return (nodes + 1) / 2, weights / 2

    @cached_property
    def axes(self) -> Axes:
        """The edges of the slices."""
        _, weights = self._rule
        lower_edges = self._in_each_panel(np.append(0.0, np.cumsum(weights[:-1])))
        return tuple(np.append(lower, panels[-1]) for lower, panels in zip(lower_edges, self.panels, strict=True))

    @cached_property
    def edges(self) -> Array:
        """The cells of a slice of the first observable share out its width. So a range of that is a run of bins."""
        slices = self.shape[0]
        positions = np.arange(len(self) + 1) / (len(self) // slices)
        return described(np.interp(positions, np.arange(slices + 1), self.axes[0]), (), self.axes)

    @cached_property
    def nodes(self) -> Array:
        """A line for each cell."""
        nodes, _ = self._rule
        return np.column_stack([grid.ravel() for grid in np.meshgrid(*self._in_each_panel(nodes), indexing="ij")])

    @cached_property
    def volumes(self) -> Array:
        return np.asarray(reduce(np.multiply.outer, map(np.diff, self.axes))).ravel()

    def with_panels(self, axis: int, panels: Array) -> Self:
        return replace(self, panels=(*self.panels[:axis], panels, *self.panels[axis + 1 :]))

    def halved(self, axis: int, which: NDArray[np.bool_] | slice = slice(None)) -> Self:
        panels = self.panels[axis]
        return self.with_panels(axis, np.union1d(panels, (panels[:-1] + panels[1:])[which] / 2))

    def by_panel(self, values: Array | NDArray[np.bool_], axis: int) -> Array:
        """The sum of the cells' values in each slice of an axis, with a line for each panel."""
        others = tuple(other for other in range(len(self.panels)) if other != axis)
        return np.asarray(values.reshape(self.shape).sum(axis=others).reshape(-1, self.order))

    def projected(self, values: Array, axis: int, edges: Array) -> Array:
        """A prediction between these edges of one axis, from the polynomial through the nodes of each panel."""
        (nodes, weights), panels = self._rule, self.panels[axis]
        in_slices = self.by_panel(values, axis)
        primitives = np.polynomial.polynomial.polyint(
            np.linalg.solve(np.vander(nodes, increasing=True), (in_slices / weights).T)
        )
        owners = np.searchsorted(panels[1:-1], edges, side="right")
        shares = (edges - panels[owners]) / np.diff(panels)[owners]
        before_panel = np.append(0.0, np.cumsum(in_slices.sum(axis=1)))[owners]
        within_panel = np.polynomial.polynomial.polyval(shares, primitives[:, owners], tensor=False)
        return np.asarray(np.diff(before_panel + within_panel))

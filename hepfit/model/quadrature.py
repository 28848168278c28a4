"""Integrating a formula over bins."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.formula.functions import evaluate
from hepfit.formula.tree import Node
from hepfit.results import Array

FINEST = 4096
ACCURACY = 1e-7
"""Of each bin's integral, relative to itself or to a hundredth of the mean bin, whichever is larger."""
PEAK_DISTANCES = np.geomspace(1e-6, 8, 72)
"""Of the further cuts on each side of a peak, in units of the finest panel."""
_RULES = {order: np.polynomial.legendre.leggauss(order) for order in (2, 4)}


class Grid(NamedTuple):
    points: Array
    weights: Array
    bins: NDArray[np.intp]
    """The bin of each point."""

    @classmethod
    def over(cls, edges: Array, panels: int, order: int = 4) -> "Grid":
        """Gauss-Legendre points, 2 or 4 in each panel. No panel is wider than the range over `panels`."""
        widths, (nodes, weights) = np.diff(edges), _RULES[order]
        counts = np.ceil(widths * panels / widths.sum() - 1e-9).clip(1).astype(np.intp)
        bins = np.repeat(np.arange(len(widths)), counts)
        place = np.arange(len(bins)) - (np.cumsum(counts) - counts)[bins]
        half = (widths / counts / 2)[bins, None]
        points = edges[bins, None] + half * (2 * place[:, None] + 1 + nodes)
        return cls(points.ravel(), (half * weights).ravel(), np.repeat(bins, len(nodes)))

    @classmethod
    def finest(cls, edges: Array, peak: float | None = None) -> "Grid":
        """The grid that others are judged by. Its panels shrink towards a peak, however narrow that is."""
        if peak is None:
            return cls.over(edges, FINEST)
        length = edges[-1] - edges[0]
        distances = length / FINEST * PEAK_DISTANCES
        cuts = np.concatenate([np.linspace(edges[0], edges[-1], FINEST + 1), peak - distances, peak + distances])
        cuts = np.union1d(edges, cuts[(cuts > edges[0]) & (cuts < edges[-1])])
        panels = cls.over(cuts, 1)
        return panels._replace(bins=np.searchsorted(edges, cuts[:-1], side="right")[panels.bins] - 1)

    def followed_by(self, other: "Grid") -> "Grid":
        """With the bins of another grid after its own."""
        bins = np.concatenate([self.bins, other.bins + self.bins[-1] + 1])
        return Grid(np.concatenate([self.points, other.points]), np.concatenate([self.weights, other.weights]), bins)

    def integrals(self, formula: Node, values: Mapping[str, Any]) -> Array:
        """Over each bin. Values may be columns, which gives a line for each of their entries."""
        weighted = evaluate(formula, {**values, "x": self.points}) * self.weights
        with np.errstate(all="ignore"):
            return np.asarray(np.add.reduceat(weighted, np.flatnonzero(np.diff(self.bins, prepend=-1)), axis=-1))


def sufficient_grid(edges: Array, formula: Node, values: Mapping[str, float], peak: float | None = None) -> Grid:
    """The smallest grid that is as good as one twice as fine as these values need: a fit may narrow the shape."""
    finest = Grid.finest(edges, peak)
    truth = finest.integrals(formula, values)
    allowed = ACCURACY * np.maximum(np.abs(truth), np.abs(truth).mean() / 100)
    for panels, order in [(32, 2), *((2**power, 4) for power in range(5, 12))]:
        grid = Grid.over(edges, panels, order)
        if np.all(np.abs(grid.integrals(formula, values) - truth) <= allowed / 4**order):
            return grid
    return finest

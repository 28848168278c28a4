"""Few cells for the toys of an unbinned channel of one observable.

Counts at the nodes of a quadrature are a Poisson process of their own. Any smooth sum over its events has the moments
that it has over true events, as accurately as the quadrature goes. So a few dozen nodes can stand for all events.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.formula.functions import evaluate
from hepfit.model.cells import Cells
from hepfit.model.fine_bins import MOST_SHARE
from hepfit.model.landmarks import breaks_of
from hepfit.model.placed_shape import PlacedShape
from hepfit.results import Array

MOST_ERROR = 1e-4
"""Of a shape's share in one panel."""
LARGEST_SHARE = 0.15
"""Of a shape's events at one node, however many events there are."""


class _Demand(NamedTuple):
    """What one shape asks of the panels."""

    shape: PlacedShape
    below_edges: Array
    """The integral of its formula up to each edge of the fine bins."""
    most_error: float
    most_at_node: float

    def is_missed(self, cells: Cells, cuts: NDArray[np.intp]) -> NDArray[np.bool_]:
        heights = evaluate(self.shape.formula, {**self.shape.starts, "x": cells.nodes[:, 0]})
        at_nodes = cells.by_panel(heights * cells.volumes, 0)
        errors = np.abs(at_nodes.sum(axis=1) - np.diff(self.below_edges[cuts]))
        return np.asarray(~(errors <= self.most_error) | (np.abs(at_nodes).max(axis=1) > self.most_at_node))


def _demand_of(shape: PlacedShape, events: Array) -> _Demand:
    """A sum over few events would show the steps between nodes. So the fewer lie under a shape, the more it gets."""
    shape, edges = shape.with_panels(shape.starts), shape.edges
    integrals = shape.integrand(shape.starts, shape.span).over(edges[:-1], edges[1:])
    total = np.abs(integrals).sum() or 1.0
    shares, widths = np.abs(integrals) / total, np.diff(edges)
    under_it = np.sum(shares * events / widths) / (np.sum(shares**2 / widths) or 1.0)
    most_share = min(MOST_SHARE * (1 + under_it), LARGEST_SHARE)
    return _Demand(shape, np.append(0.0, np.cumsum(integrals)), MOST_ERROR * total, most_share * total)


def coarse_cells(edges: Array, kinds: Array, shapes: Sequence[PlacedShape], events: Array) -> Cells | None:
    """Cells whose panels are runs of these fine bins, unless they would be about as many.

    Args:
        kinds: a number for each bin. A panel holds bins of one kind.
        shapes: at the values that the toys will be near.
        events: how many are expected in each bin.
    """
    steps = np.concatenate([breaks_of(shape.formula) for shape in shapes])
    is_cut = np.concatenate([[True], np.diff(kinds) != 0, [True]]) | np.isin(edges, steps)
    cuts = np.flatnonzero(is_cut)
    demands = [_demand_of(shape, events) for shape in shapes]
    while True:
        cells = Cells((edges[cuts],))
        if len(cells) > len(events):
            return None
        is_rough = np.any([demand.is_missed(cells, cuts) for demand in demands], axis=0)
        finer = np.union1d(cuts, ((cuts[:-1] + cuts[1:]) // 2)[is_rough])
        if len(finer) == len(cuts):
            return cells
        cuts = finer

"""Few cells for the toys of an unbinned channel of one observable.

Counts at the nodes of a quadrature are a Poisson process of their own. Any smooth sum over its events has the moments
that it has over true events, as accurately as the quadrature goes. So a few dozen nodes can stand for all events.
Where single events carry a result, moments are not enough, and the nodes follow how signal-like an event is.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.formula.functions import evaluate
from hepfit.model.cells import Cells
from hepfit.model.fine_bins import MOST_SHARE, with_cuts
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.quadrature import Integrand, Panels
from hepfit.results import Array

MOST_ERROR = 1e-4
"""Of a shape's share in one panel."""
LARGEST_SHARE = 0.15
"""Of a shape's events at one node, however many events there are."""
MOST_STEP = 0.4
"""Of the contrast between two nodes, where it is telling."""
NO_EVENTS = 1e-9
"""Where the background expects fewer in a panel, its contrast does not matter."""
TELLING_CONTRAST, MOST_TELLING = 2.0, 3
"""Of observed events with a higher contrast, so many get cuts."""
PROBES = 16
"""Of the contrast, in each fine bin."""
MOST_CELLS, MOST_HALVINGS = 800, 30


class Densities(NamedTuple):
    """Of the expected events, at places on the axis."""

    background: Callable[[Array], Array]
    with_signal: Callable[[Array], Array]

    def contrast(self, x: Array) -> Array:
        """What an event at x adds to the logarithm of the likelihood ratio."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.log(self.with_signal(x) / self.background(x)), posinf=1e3, neginf=-1e3)

    def is_too_steep(self, cells: Cells) -> NDArray[np.bool_]:
        x = cells.nodes[:, 0]
        contrasts = cells.by_panel(self.contrast(x), 0)
        steps = np.where(contrasts.max(axis=1) > TELLING_CONTRAST, np.abs(np.diff(contrasts)).max(axis=1), 0.0)
        events = cells.by_panel(self.background(x) * cells.volumes, 0).sum(axis=1)
        return np.asarray((steps > MOST_STEP) & (events > NO_EVENTS))

    def as_signal_like_as(self, events: Array, edges: Array) -> Array:
        """The places of equal contrast. With cuts there, one event outdoes one of these as often as it truly does."""
        contrasts = self.contrast(events)
        telling = [index for index in np.argsort(contrasts)[-MOST_TELLING:] if contrasts[index] > TELLING_CONTRAST]
        if not telling:
            return np.empty(0)
        x = np.interp(np.arange(PROBES * (len(edges) - 1) + 1) / PROBES, np.arange(len(edges)), edges)
        x = np.union1d(x, events[telling])
        at_probes, places = self.contrast(x), []
        for level in contrasts[telling]:
            heights = at_probes - level
            before = np.flatnonzero(np.diff(heights >= 0) & (np.abs(np.diff(heights)) > 1e-9))
            places.append(x[before] - heights[before] * np.diff(x)[before] / np.diff(heights)[before])
        return np.concatenate(places)


class _Demand(NamedTuple):
    """What one shape asks of the panels."""

    integrand: Integrand
    edges: Array
    below_edges: Array
    """Its integral up to each edge of the fine bins, which have found all of its peaks."""
    most_error: float
    most_at_node: float

    def is_missed(self, cells: Cells) -> NDArray[np.bool_]:
        at_nodes = self._on(cells.nodes[:, 0], cells.volumes).reshape(-1, cells.order)
        errors = np.abs(at_nodes.sum(axis=1) - np.diff(self._below(cells.panels[0])))
        return np.asarray(~(errors <= self.most_error) | (np.abs(at_nodes).max(axis=1) > self.most_at_node))

    def _on(self, nodes: Array, weights: Array) -> Array:
        return np.asarray(evaluate(self.integrand.formula, {**self.integrand.values, "x": nodes}) * weights)

    def _below(self, places: Array) -> Array:
        bins = np.searchsorted(self.edges[1:], places, side="right")
        within = Panels(self.edges[bins], places, np.arange(len(places))).grid()
        rest = np.where(within.weights > 0, self._on(within.points, within.weights), 0.0)
        return np.asarray(self.below_edges[bins] + np.bincount(within.rows, rest))


def _demand_of(shape: PlacedShape, events: Array) -> _Demand:
    """A sum over few events would show the steps between nodes. So the fewer lie under a shape, the more it gets."""
    shape, edges = shape.with_panels(shape.starts), shape.edges
    integrand = shape.integrand(shape.starts, shape.span)
    integrals = integrand.over(edges[:-1], edges[1:])
    total = np.abs(integrals).sum() or 1.0
    shares, widths = np.abs(integrals) / total, np.diff(edges)
    under_it = np.sum(shares * events / widths) / (np.sum(shares**2 / widths) or 1.0)
    most_share = min(MOST_SHARE * (1 + under_it), LARGEST_SHARE)
    return _Demand(integrand, edges, np.append(0.0, np.cumsum(integrals)), MOST_ERROR * total, most_share * total)


def coarse_cells(
    edges: Array, kinds: Array, shapes: Sequence[PlacedShape], densities: Densities, observed: Array
) -> Cells | None:
    """For a channel with these fine bins, unless it would need very many.

    Args:
        kinds: a number for each bin. A panel holds bins of one kind.
        shapes: at the values that the toys will be near.
        observed: the places of its events.
    """
    events = densities.background((edges[:-1] + edges[1:]) / 2) * np.diff(edges)
    demands = [_demand_of(shape, events) for shape in shapes]
    panels = edges[np.concatenate([[True], np.diff(kinds) != 0, [True]])]
    panels = with_cuts(panels, np.concatenate([shape.steps() for shape in shapes]))
    for cut in densities.as_signal_like_as(observed, edges):
        panels = with_cuts(panels, np.array([cut]))
    cells = Cells((panels,))
    for _ in range(MOST_HALVINGS):
        is_rough = np.any([demand.is_missed(cells) for demand in demands], axis=0)
        if len(cells) < MOST_CELLS / 2:
            is_rough |= densities.is_too_steep(cells)
        if not is_rough.any():
            return cells
        cells = cells.halved(0, is_rough)
        if len(cells) > MOST_CELLS:
            break
    return None

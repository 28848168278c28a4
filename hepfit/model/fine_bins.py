"""The bins behind an unbinned channel.

Its events are fitted one by one. Its expected data and its toys are counts, in bins so fine that each shape is nearly
flat across each. They lose under 0.1% of the information.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepfit.model.edges import EDGE_TOLERANCE
from hepfit.model.placed_shape import PlacedShape
from hepfit.results import Array

EVEN_BINS = 240
"""Many numbers divide it, so these bins can be merged into even ones for a figure."""
SLIVER = 1e-9
"""A cut within this share of a bin from an edge is that edge, but for rounding."""
MOST_SHARE = 0.04
"""Of a shape's events in one bin. A peak within a bin shows in this."""
MOST_GAIN = 1e-5
"""Of (a - b)^2 / (a + b), for a shape's shares a and b in the halves of one bin: what halving it would tell."""
MOST_HALVINGS = 24


def first_edges(span: tuple[float, float], ends: Sequence[float]) -> Array:
    """Even bins, which are also cut at these ends of regions."""
    return with_cuts(np.linspace(*span, EVEN_BINS + 1), np.array(ends, dtype=float))


def with_cuts(edges: Array, cuts: Array) -> Array:
    """With further edges at those cuts that lie on the axis, and that are no edges already."""
    cuts = cuts[(cuts > edges[0]) & (cuts < edges[-1])]
    above = np.searchsorted(edges, cuts)
    shares = (cuts - edges[above - 1]) / (edges[above] - edges[above - 1])
    return np.union1d(edges, cuts[(shares > SLIVER) & (shares < 1 - SLIVER)])


def even_edges_among(edges: Array) -> Array | None:
    """The even edges that these were refined from, if they were."""
    even = first_edges((edges[0], edges[-1]), [])
    if len(edges) > len(even) and len(with_cuts(edges, even)) == len(edges):
        return even
    # Those of rounded events are whole steps wide, and so only about as many.
    widest = np.diff(edges).max()
    even = np.append(np.arange(edges[0], edges[-1] - EDGE_TOLERANCE * widest, widest), edges[-1])
    positions = np.interp(even, edges, np.arange(len(edges)))
    if EVEN_BINS / 2 < len(even) < len(edges) and np.allclose(positions, np.rint(positions), 0, EDGE_TOLERANCE):
        return np.asarray(edges[np.rint(positions).astype(np.intp)])
    return None


def regrouped(values: Array, edges: Array, new_edges: Array) -> Array:
    """A prediction in other bins, as if it were flat across each fine one."""
    below_edges = np.append(0.0, np.cumsum(values))
    return np.asarray(np.diff(np.interp(new_edges, edges, below_edges)))


def resolving(edges: Array, shapes: Sequence[PlacedShape]) -> Array:
    """These edges, with as many more as the shapes need at their starts."""
    for shape in shapes:
        edges = with_cuts(edges, shape.steps())
        for _ in range(MOST_HALVINGS):
            middles = (edges[:-1] + edges[1:]) / 2
            halved = np.append(np.column_stack([edges[:-1], middles]), edges[-1])
            shares = np.abs(replace(shape, edges=halved).fractions())
            below, above = shares.reshape(-1, 2).T / (shares.sum() or 1.0)
            is_coarse = (below + above > MOST_SHARE) | ((below - above) ** 2 > MOST_GAIN * (below + above))
            is_coarse &= np.diff(edges) > 1e4 * np.spacing(np.abs(middles))
            if not is_coarse.any():
                break
            edges = np.union1d(edges, middles[is_coarse])
    return edges

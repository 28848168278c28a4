"""Many events as a few weighted nodes, for sums of a smooth function over them.

In a narrow panel, sum_i w_i f(x_i) = sum_k f(node_k) sum_i w_i l_k(x_i), where the l_k are the Lagrange
polynomials of the nodes. That is exact for a cubic, and the inner sums follow from four moments.
"""

import numpy as np

from hepfit.model.region import Region
from hepfit.results import Array

PANELS = 2048
NODES = np.polynomial.legendre.leggauss(4)[0] / 2 + 0.5
LAGRANGE = np.linalg.inv(np.vander(NODES, increasing=True))
SPARSE = 2 * len(NODES)
"""A panel with no more events than this keeps them."""
CHUNK = 1 << 16
"""So many events at a time stay in the processor's cache."""


def compressed(events: Array, weights: Array | None, span: Region) -> tuple[Array, Array, Array]:
    """Points, with what stands for the events' weights and for their squares. Either may be negative."""
    width = (span.upper - span.lower) / PANELS
    panels, counts = np.empty(len(events), dtype=np.intp), np.zeros(PANELS)
    moments = np.zeros((1 if weights is None else 2, PANELS, len(NODES)))
    for first in range(0, len(events), CHUNK):
        chunk = slice(first, first + CHUNK)
        places = (events[chunk] - span.lower) / width
        panels[chunk] = panel = np.minimum(places.astype(np.intp), PANELS - 1)
        places -= panel
        counts += np.bincount(panel, minlength=PANELS)
        for power, sums in enumerate(moments, start=1):
            terms = np.ones(len(panel)) if weights is None else weights[chunk] ** power
            for order in range(len(NODES)):
                sums[:, order] += np.bincount(panel, terms, PANELS)
                terms *= places
    full = counts > SPARSE
    kept = np.flatnonzero(~full[panels])
    own = np.ones(len(kept)) if weights is None else weights[kept]
    nodes, shares = span.lower + width * (np.flatnonzero(full)[:, None] + NODES), moments[:, full] @ LAGRANGE
    return np.append(nodes, events[kept]), np.append(shares[0], own), np.append(shares[-1], own**2)

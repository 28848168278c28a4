"""Many events as a few weighted nodes, for sums of a smooth function over them.

In a narrow panel, sum_i w_i f(x_i) = sum_k f(node_k) sum_i w_i l_k(x_i), where the l_k are the Lagrange
polynomials of the nodes. That is exact for a cubic, and the inner sums follow from four moments.
"""

from typing import NamedTuple

import numpy as np

from hepfit.results import Array

NODES = np.polynomial.legendre.leggauss(4)[0] / 2 + 0.5
LAGRANGE = np.linalg.inv(np.vander(NODES, increasing=True))
SPARSE = 2 * len(NODES)
"""A panel with no more events than this keeps them."""


class WeightedPoints(NamedTuple):
    """Points in rising order, with what stands for their events' weights and for the squares of those."""

    x: Array
    weights: Array
    squares: Array


def compressed(points: WeightedPoints, span: tuple[float, float], panels: int) -> WeightedPoints:
    """The weights of a node may be negative."""
    width = (span[1] - span[0]) / panels
    lowers = span[0] + width * np.arange(panels)
    firsts = np.searchsorted(points.x, lowers)
    counts = np.diff(firsts, append=len(points.x))
    filled, full = counts > 0, counts > SPARSE
    places = (points.x - np.repeat(lowers, counts)) / width
    kept = np.repeat(~full, counts)

    def of_nodes(weights: Array) -> Array:
        moments, terms = np.zeros((panels, len(NODES))), weights.copy()
        for power in range(len(NODES)):
            moments[filled, power] = np.add.reduceat(terms, firsts[filled])
            terms *= places
        return np.append(moments[full] @ LAGRANGE, weights[kept])

    x = np.append(lowers[full, None] + width * NODES, points.x[kept])
    order = np.argsort(x)
    weights = of_nodes(points.weights)[order]
    squares = weights if points.squares is points.weights else of_nodes(points.squares)[order]
    return WeightedPoints(x[order], weights, squares)

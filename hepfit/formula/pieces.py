"""Functions that are a polynomial piece by piece: a histogram's heights, or a spline."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hepfit.errors import HepfitError
from hepfit.formula.tree import Node, call, constant

PIECES = "pieces"
MOST_PIECES, MOST_DEGREE = 20_000, 12


class Pieces(NamedTuple):
    """Each runs from its knot to the next. The first and the last go on beyond that."""

    knots: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]
    """A line for each power of the distance from a piece's knot, the highest first."""

    def at(self, x: Any) -> Any:
        piece = np.searchsorted(self.knots[1:], x, side="right")
        distance = x - np.take(self.knots, piece)
        total, *others = (np.take(line, piece) for line in self.coefficients)
        for coefficient in others:
            total = total * distance + coefficient
        return total

    def chosen(self, x: Node, values: Sequence[float], first: int = 0) -> Node:
        """The value of the piece that x lies in, by a search that halves the pieces."""
        if len(values) == 1:
            return constant(values[0])
        half = len(values) // 2
        below, above = self.chosen(x, values[:half], first), self.chosen(x, values[half:], first + half)
        return call("where", call("less", x, self.knots[first + half]), below, above)


def pieces(x: Node, knots: ArrayLike, coefficients: ArrayLike) -> Node:
    knots, lines = np.asarray(knots, dtype=float), np.asarray(coefficients, dtype=float)
    is_sound = lines.ndim == 2 and knots.shape == lines.shape[1:] and np.isfinite(np.append(knots, lines)).all()
    if (
        not is_sound
        or np.any(np.diff(knots) <= 0)
        or not 0 < len(knots) <= MOST_PIECES
        or not 0 < len(lines) <= MOST_DEGREE + 1
    ):
        raise HepfitError(f"its pieces need rising knots, at most {MOST_PIECES:,}, and finite values")
    return Node(PIECES, (x,), Pieces(tuple(knots.tolist()), tuple(map(tuple, lines.tolist()))))


def spline(x: Node, knots: Sequence[float], coefficients: ArrayLike) -> Node:
    """With a polynomial between each two knots. Beyond its ends it keeps their values."""
    return pieces(call("minimum", call("maximum", x, knots[0]), knots[-1]), knots[:-1], coefficients)


def steps(x: Node, edges: Sequence[float], heights: ArrayLike) -> Node:
    """Zero outside its bins, of which the last holds its upper end."""
    knots = [2 * edges[0] - edges[1], *edges[:-1], np.nextafter(edges[-1], np.inf)]
    return pieces(x, knots, [np.pad(np.asarray(heights, dtype=float), 1)])

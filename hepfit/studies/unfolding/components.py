"""The densities of unit mass whose mixture is the true spectrum."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hepfit.results import Array

LOG_STEP = 0.02
"""Over this much of ln z, the density 1 / z is a straight line to 1e-4."""


class Piece(NamedTuple):
    """A stretch of one bin over which every component's density is a straight line, from `left` to `right`."""

    bin: int
    lower: float
    upper: float
    left: Array
    right: Array


@dataclass(frozen=True, eq=False)
class Components:
    """One for each bin: flat in z, or in ln z, or a hat there. Categories are bins without an order."""

    edges: Array
    hats: bool = False
    log: bool = False
    categories: tuple[str, ...] | None = None

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    @property
    def names(self) -> tuple[str, ...]:
        return self.categories or tuple(f"[{lower:g}, {upper:g})" for lower, upper in pairwise(self.edges))

    @cached_property
    def _axis(self) -> tuple[Array, Array]:
        """The edges and centres, in z or ln z."""
        edges = np.log(self.edges) if self.log else self.edges
        return edges, 0.5 * (edges[:-1] + edges[1:])

    def _density(self, index: int, z: float) -> Array:
        """Of each component, at a point of this bin, before it is normalised."""
        units = np.eye(self.count)
        position = math.log(z) if self.log else z
        heights = np.array([np.interp(position, self._axis[1], unit) for unit in units]) if self.hats else units[index]
        return heights / z if self.log else heights

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = []
        for index, (lower, upper) in enumerate(pairwise(self.edges)):
            if self.log:
                knots = np.geomspace(lower, upper, 2 * math.ceil(math.log(upper / lower) / LOG_STEP / 2) + 1)
            else:
                knots = np.linspace(lower, upper, 2 + self.hats)
            pieces += [Piece(index, a, b, self._density(index, a), self._density(index, b)) for a, b in pairwise(knots)]
        masses = sum(map(_masses, pieces))
        return [piece._replace(left=piece.left / masses, right=piece.right / masses) for piece in pieces]

    @cached_property
    def shares(self) -> Array:
        """The share of each component (column) that lies in each bin (line)."""
        shares = np.zeros((self.count, self.count))
        for piece in self.pieces:
            shares[piece.bin] += _masses(piece)
        return shares

    def roughness(self) -> Array:
        """Lines that give the density's second differences from the components' masses.

        For equal flat bins they are rho[k - 1] - 2 rho[k] + rho[k + 1]; a straight density gives zero in any bins.
        """
        edges, centres = self._axis
        widths = np.diff(edges)
        slopes = np.diff(self.shares / widths[:, None], axis=0) / np.diff(centres)[:, None]
        return np.asarray(np.diff(slopes, axis=0) * widths.mean() ** 2)


def _masses(piece: Piece) -> Array:
    return 0.5 * (piece.left + piece.right) * (piece.upper - piece.lower)

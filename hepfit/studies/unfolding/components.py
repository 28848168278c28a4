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

    @property
    def masses(self) -> Array:
        """Each component's integral over it."""
        return 0.5 * (self.left + self.right) * (self.upper - self.lower)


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
        if self.categories:
            return self.categories
        return tuple(f"[{lower:g}, {upper:g})" for lower, upper in pairwise(self.edges))

    @cached_property
    def _axis_edges(self) -> Array:
        """In z, or in ln z."""
        return np.log(self.edges) if self.log else self.edges

    @cached_property
    def _axis_centres(self) -> Array:
        return 0.5 * (self._axis_edges[:-1] + self._axis_edges[1:])

    def _density(self, index: int, z: float) -> Array:
        """Of each component, at a point of this bin, before it is normalised."""
        heights_at_centres = np.eye(self.count)  # a component is 1 at its own bin's centre, and 0 at the others
        if self.hats:
            position = math.log(z) if self.log else z
            heights = np.array([np.interp(position, self._axis_centres, hat) for hat in heights_at_centres])
        else:
            heights = heights_at_centres[index]
        return heights / z if self.log else heights

    def _knots(self, lower: float, upper: float) -> Array:
        """The ends of a bin's pieces. A hat bends at the bin's centre, so that is one of them."""
        if self.log:
            pieces_per_half = math.ceil(math.log(upper / lower) / LOG_STEP / 2)
            return np.geomspace(lower, upper, 2 * pieces_per_half + 1)
        if self.hats:
            return np.linspace(lower, upper, 3)
        return np.array([lower, upper])

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = []
        for index, (lower, upper) in enumerate(pairwise(self.edges)):
            for start, end in pairwise(self._knots(lower, upper)):
                pieces.append(Piece(index, start, end, self._density(index, start), self._density(index, end)))
        masses = sum(piece.masses for piece in pieces)
        return [piece._replace(left=piece.left / masses, right=piece.right / masses) for piece in pieces]

    @cached_property
    def shares(self) -> Array:
        """The share of each component (column) that lies in each bin (line)."""
        shares = np.zeros((self.count, self.count))
        for piece in self.pieces:
            shares[piece.bin] += piece.masses
        return shares

    def roughness(self) -> Array:
        """Lines that give the density's second differences from the components' masses.

        For equal flat bins they are rho[k - 1] - 2 rho[k] + rho[k + 1]; a straight density gives zero in any bins.
        """
        widths = np.diff(self._axis_edges)
        densities = self.shares / widths[:, None]
        slopes = np.diff(densities, axis=0) / np.diff(self._axis_centres)[:, None]
        return np.asarray(np.diff(slopes, axis=0) * widths.mean() ** 2)

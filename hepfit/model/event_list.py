"""The events of an unbinned channel."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hepfit.results import Array


@dataclass(frozen=True, eq=False)
class EventList:
    """Events in rising order. An event on an edge lies in the bin above it, but for one on the very last edge."""

    x: Array
    weights: Array | None = None
    """Without them, each event counts once."""

    @classmethod
    def of(cls, x: Array, weights: Array | None = None) -> Self:
        """From events in any order. Those of weight zero are no events."""
        if weights is None or np.all(weights == 1):
            return cls(np.sort(x))
        order = np.argsort(x)
        order = order[weights[order] != 0]
        return cls(x[order], weights[order])

    def __len__(self) -> int:
        return len(self.x)

    def _cuts(self, edges: Array) -> NDArray[np.intp]:
        """How many events lie below each edge."""
        cuts = np.searchsorted(self.x, edges)
        cuts[-1] = np.searchsorted(self.x, edges[-1], side="right")
        return cuts

    def sums(self, edges: Array, power: int = 1) -> Array:
        """For each bin, the sum of this power of the weights."""
        counts = np.diff(self._cuts(edges))
        if self.weights is None:
            return counts.astype(float)
        inside = self.inside(edges, np.ones(len(counts), dtype=bool))
        assert inside.weights is not None
        return np.bincount(np.repeat(np.arange(len(counts)), counts), inside.weights**power, len(counts)).astype(float)

    def inside(self, edges: Array, bins: NDArray[np.bool_]) -> "EventList":
        """The events in these of the bins."""
        counts = np.diff(self._cuts(edges), prepend=0, append=len(self))
        kept = np.repeat(np.pad(bins, 1), counts)
        if kept.all():
            return self
        return EventList(self.x[kept], None if self.weights is None else self.weights[kept])

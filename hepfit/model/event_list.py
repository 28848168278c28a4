"""The events of an unbinned channel."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hepfit.model.edges import grid_of
from hepfit.results import Array

SAME_VALUE = 1e-6
"""Rounded values that differ by less than this share of their range are one, as in single and double precision."""


class EventValues(NamedTuple):
    """Values that events have, each with the events that share it."""

    x: Array
    first: NDArray[np.intp]
    """The index of the first of them."""
    events: NDArray[np.intp]
    """How many they are."""
    gap: Array
    """The distance to the nearest other value. Among well-filled rounded values, it is the step of the rounding."""


@dataclass(frozen=True, eq=False)
class EventList:
    """Events in rising order. An event on an edge lies in the bin above it, but for one on the very last edge."""

    x: Array
    weights: Array | None = None
    """Without them, each event counts once."""
    others: Array | None = None
    """For each event, a line of its further observables."""
    observables: tuple[str, ...] = ()
    """The names of the first and of those."""

    @classmethod
    def of(cls, values: Array, weights: Array | None = None, observables: tuple[str, ...] = ()) -> Self:
        """From events in any order, each a value or a line of them. Those of weight zero are no events."""
        if weights is not None and np.all(weights == 1):
            weights = None
        x, others = values, None
        if values.ndim == 2:
            x, others = values[:, 0], values[:, 1:] if values.shape[1] > 1 else None
        if weights is None and others is None:
            return cls(np.sort(x))
        order = np.argsort(x)
        if weights is not None:
            order = order[weights[order] != 0]
        return cls(x, weights, others, observables)._chosen(order)

    def _chosen(self, which: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        weights, others = (None if each is None else each[which] for each in (self.weights, self.others))
        return replace(self, x=self.x[which], weights=weights, others=others)

    @property
    def coordinates(self) -> Array:
        """A line for each event."""
        return self.x[:, None] if self.others is None else np.column_stack([self.x, self.others])

    def __len__(self) -> int:
        return len(self.x)

    def _cuts(self, edges: Array) -> NDArray[np.intp]:
        """How many events lie below each edge."""
        cuts = np.searchsorted(self.x, edges)
        cuts[-1] = np.searchsorted(self.x, edges[-1], side="right")
        return cuts

    def sums(self, edges: Array, power: int = 1) -> Array:
        """For each bin or cell, the sum of this power of the weights."""
        if grid_of(edges):
            weights = None if self.weights is None else self.weights**power
            return np.histogramdd(self.coordinates, list(grid_of(edges)), weights=weights)[0].ravel()
        return self._sums_between(self._cuts(edges), power)

    def _sums_between(self, cuts: NDArray[np.intp], power: int) -> Array:
        counts = np.diff(cuts)
        if self.weights is None or power == 0:
            return counts.astype(float)
        weights = self.weights[cuts[0] : cuts[-1]]
        return np.bincount(np.repeat(np.arange(len(counts)), counts), weights**power, len(counts)).astype(float)

    def unrounded_sums(self, edges: Array, power: int = 1) -> Array:
        """As `sums`, but with the events of a repeated value spread evenly over the step of its rounding.

        Bins of any width then show no comb of full and empty ones.
        """
        cuts = self._cuts(edges)
        if self.repeats:
            values = self.values_nearest(edges)
            share_below = np.clip(0.5 + (edges - values.x) / values.gap, 0.0, 1.0)
            spread_cuts = values.first + np.rint(share_below * values.events).astype(np.intp)
            cuts = np.maximum.accumulate(np.where(values.events > 1, spread_cuts, cuts))
        return self._sums_between(cuts, power)

    @cached_property
    def repeats(self) -> int:
        """How many events have the value of the one before."""
        return int(np.count_nonzero(self.x[1:] == self.x[:-1]))

    def values_nearest(self, places: Array) -> EventValues:
        """For each place, the value of the event that is nearest to it."""
        above = np.searchsorted(self.x, places)
        lower, upper = self._at(above - 1), self._at(above)
        x = np.where(places - lower < upper - places, lower, upper)
        tolerance = SAME_VALUE * (self.x[-1] - self.x[0]) if self.repeats else 0.0
        first = np.searchsorted(self.x, x - tolerance)
        stop = np.searchsorted(self.x, x + tolerance, side="right")
        gap = np.minimum(x - self._at(first - 1), self._at(stop) - x)
        return EventValues(x, first, stop - first, gap)

    def _at(self, indices: NDArray[np.intp]) -> Array:
        """Minus infinity before the first event, and infinity after the last."""
        x = self.x.take(indices, mode="clip")
        x[indices < 0] = -np.inf
        x[indices >= len(self)] = np.inf
        return x

    def inside(self, edges: Array, bins: NDArray[np.bool_]) -> "EventList":
        """The events in these of the bins. Cells are kept or left out by whole slices of the first observable."""
        counts = np.diff(self._cuts(edges), prepend=0, append=len(self))
        kept = np.repeat(np.pad(bins, 1), counts)
        if kept.all():
            return self
        return self._chosen(kept)

"""The data that a likelihood is evaluated on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hepfit.model.channel import Channel
from hepfit.model.correlations import correlated_groups, whitened
from hepfit.model.event_list import EventList
from hepfit.model.parameter import Parameter
from hepfit.results import Array

Mask = NDArray[np.bool_]

NO_EVENT = 1e-30
"""A count below this, as in the far tail of an Asimov peak, is zero."""


@dataclass(frozen=True, eq=False)
class ChannelEvents:
    """The events of one unbinned channel, and the bins in which they were looked for."""

    channel: str
    first_bin: int
    edges: Array
    seen: Mask
    events: EventList
    are_counts: bool = False
    """Whether they only stand for the counts of bins, at the centres."""

    def only(self, bins: Mask) -> Self:
        """`bins` are those of all channels."""
        seen = self.seen & bins[self.first_bin : self.first_bin + len(self.seen)]
        if np.array_equal(seen, self.seen):
            return self
        return replace(self, seen=seen, events=self.events.inside(self.edges, seen))


@dataclass(frozen=True, eq=False)
class Dataset:
    """One experiment's data, or a batch of them with a line for each.

    `values` holds the bins of all channels and then the auxiliary data. NaN marks a bin that has none. Where a channel
    has `events`, a fit uses those in place of its bins.
    """

    values: Array
    size: int
    """The number of bins."""
    events: tuple[ChannelEvents, ...] = ()

    @classmethod
    def observed(cls, channels: Sequence[Channel], parameters: Collection[Parameter]) -> Self:
        counts = np.concatenate([channel.counts for channel in channels])
        counts[np.abs(counts) < NO_EVENT] = 0.0
        measured = np.array([parameter.constraint.observed for parameter in parameters if parameter.constraint])
        auxiliary = whitened(measured, correlated_groups(parameters))
        events, first_bin = [], 0
        for channel in channels:
            own = _events_of(channel, first_bin)
            if own is not None:
                events.append(own)
            first_bin += channel.bins
        return cls(np.concatenate([counts, auxiliary]), len(counts), tuple(events))

    @property
    def bins(self) -> Array:
        return self.values[..., : self.size]

    @property
    def auxiliary(self) -> Array:
        return self.values[..., self.size :]

    def only(self, bins: Mask) -> Self:
        """Without the data of any other bin. This is how channels are masked, and side-bands are taken."""
        values = self.values.copy()
        values[..., : self.size][..., ~bins] = np.nan
        events = (channel.only(bins) for channel in self.events)
        return replace(self, values=values, events=tuple(channel for channel in events if channel.seen.any()))

    def repeated(self, count: int) -> Self:
        """A batch of copies."""
        return replace(self, values=np.tile(self.values, (count, 1)))

    def __getitem__(self, lines: int | np.integer | Mask | NDArray[np.intp]) -> Self:
        """Of a batch."""
        return replace(self, values=self.values[lines])

    def __len__(self) -> int:
        """Of a batch."""
        return len(self.values)

    def arrays(self) -> list[Array]:
        """All of its numbers, to compare or to hash."""
        arrays = [self.values]
        for channel in self.events:
            arrays.append(channel.events.x)
            if channel.events.weights is not None:
                arrays.append(channel.events.weights)
            if channel.events.others is not None:
                arrays.append(channel.events.others)
        return arrays

    def equals(self, other: "Dataset") -> bool:
        ours, theirs = self.arrays(), other.arrays()
        if len(ours) != len(theirs):
            return False
        return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(ours, theirs, strict=True))


def _events_of(channel: Channel, first_bin: int) -> ChannelEvents | None:
    data, counts, edges = channel.data, channel.counts, channel.edges
    if data is None:
        return None
    seen = ~np.isnan(counts)
    if data.events is not None:
        return ChannelEvents(channel.name, first_bin, edges, seen, data.events)
    if channel.at_centres and seen.any() and all(sample.shape for sample in channel.samples):
        centres = (edges[:-1] + edges[1:]) / 2
        events = EventList.of(centres[seen], counts[seen])
        return ChannelEvents(channel.name, first_bin, edges, seen, events, are_counts=True)
    return None

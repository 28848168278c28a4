"""The rows of the events of a channel with several observables."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hepfit.formula.tree import Node, call
from hepfit.likelihood.compression import WeightedPoints
from hepfit.likelihood.layout import Cost
from hepfit.likelihood.rows import EventRows, in_effective_events
from hepfit.model.channel import Channel
from hepfit.model.dataset import ChannelEvents
from hepfit.model.landmarks import X
from hepfit.model.quadrature import Grid
from hepfit.results import Array

MOST_NODES = 1_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class JointEventRows(EventRows):
    """The first row is the expected events. The density may not be negative at the node of any cell."""

    volumes: Array
    """Of the first row's nodes. Where all cells are seen, one without coordinates stands for the whole density."""

    @classmethod
    def of_events(cls, channel: Channel, seen: ChannelEvents, level: int) -> Self:
        cells, listed = channel.cells, seen.events
        weights = np.ones(len(listed)) if listed.weights is None else listed.weights
        nodes, volumes = _seen_nodes(channel, seen, level)
        total = sum(abs(shape.amount) for shape in channel.shapes) or 1.0
        mean_density = total / cells.volumes.sum()
        counts = [1, len(cells), len(listed)]
        return cls(
            channel=channel,
            lower=np.empty(0),
            upper=np.empty(0),
            points=np.concatenate([[np.nan], cells.nodes[:, 0], listed.x]),
            coordinates=np.concatenate([nodes, cells.nodes, listed.coordinates]),
            costs=np.repeat([Cost.POISSON, Cost.POISSON, Cost.EVENT], counts),
            scales=np.repeat([channel.weights[0], np.inf, mean_density], counts),
            factors=np.concatenate([[1.0], cells.volumes, np.ones(len(listed))]),
            sizes=np.repeat([total, total / len(cells), mean_density], counts),
            seen=seen,
            level=level,
            events=in_effective_events(WeightedPoints(listed.x, weights, weights**2), channel),
            finer_events=None,
            volumes=volumes,
        )

    @property
    def grid(self) -> Grid:
        assert self.coordinates is not None
        weights = np.append(self.volumes, np.ones(len(self) - 1))
        return Grid(self.coordinates[:, 0], weights, np.pad(np.arange(1, len(self)), (len(self.volumes), 0)))

    def summand(self, density: Node) -> Node:
        return call("where", call("less", X, np.inf), density, 1.0) if self.seen.seen.all() else density

    def finer(self) -> Self:
        return self.at_level(self.level + 1)

    def at_level(self, level: int) -> Self:
        if self.seen.seen.all() or level <= self.level:
            return self
        return self.of_events(self.channel, self.seen, level)

    def describe(self, row: int) -> str:
        assert self.coordinates is not None
        if row == 0:
            return f"channel {self.channel.name!r}"
        values = self.coordinates[len(self.volumes) + row - 1]
        place = ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.channel.observables, values, strict=True))
        return f"channel {self.channel.name!r} at {place}"


def _seen_nodes(channel: Channel, seen: ChannelEvents, level: int) -> tuple[Array, Array]:
    """With their volumes. The panels are halved once, and again at each level."""
    cells = channel.cells
    if seen.seen.all():
        return np.full((1, len(cells.panels)), np.nan), np.ones(1)
    for _ in range(level + 1):
        for axis in range(len(cells.panels)):
            if 2 * len(cells) <= MOST_NODES:
                cells = cells.halved(axis)
    is_seen = seen.seen[np.searchsorted(seen.edges[1:-1], cells.nodes[:, 0])]
    return cells.nodes[is_seen], cells.volumes[is_seen]

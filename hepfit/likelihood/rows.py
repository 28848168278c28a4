"""A channel's rows: the terms that it adds to the likelihood.

A row is a prediction, a datum, and a cost that compares the two. It belongs to an interval of the axis or to a point.
"""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hepfit.formula.tree import Node
from hepfit.likelihood.compression import SPARSE, WeightedPoints, compressed
from hepfit.likelihood.layout import Cost
from hepfit.model.cells import Cells
from hepfit.model.channel import Channel
from hepfit.model.dataset import ChannelEvents
from hepfit.model.event_list import EventList
from hepfit.model.measurements import MeasuredChannel, Measurements, Points, Trials
from hepfit.model.quadrature import Grid
from hepfit.model.sample import Sample
from hepfit.results import Array

FIRST_PANELS = 256
"""Many events are compressed to four nodes in each of so many panels."""
FINER = 4
"""The factor on the panels from one level of compression to the next."""
WIDEST_PANEL = 8
"""In units of the channel's narrowest bin, which is under a tenth of the width of its narrowest peak."""
FULLEST_PANEL = 0.25
"""As a share of the events."""
PLAUSIBLE_EVENTS = (1.0, 1e4)
END_MARGIN = 1e-9
"""A density is kept from being negative up to this share of the axis from its ends, where it may be infinite."""


def _nothing() -> Array:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class Rows:
    """Those of the intervals, and then those of the points."""

    channel: Channel
    lower: Array
    upper: Array
    costs: Array | Cost
    scales: Array
    sizes: Array
    """Roughly how large each prediction is."""
    points: Array = field(default_factory=_nothing)
    factors: Array | None = None
    """What multiplies a shape's integral over each interval, and its density at each point."""
    are_bins: bool = False
    are_coarse: bool = False
    """Whether the points are a quadrature of the whole axis, which is only for toys."""
    coordinates: Array | None = None
    """With several observables, a line for each node of the points' `grid`."""

    def __len__(self) -> int:
        return len(self.lower) + len(self.points)

    @classmethod
    def of(cls, channel: Channel, free: Set[str], coarse: Cells | None = None) -> "Rows":
        """A row for each of its bins or measurements.

        `free` names the parameters without a constraint. `coarse` are the cells that its bins are, if they are any.
        """
        if isinstance(channel, MeasuredChannel):
            return _measured_rows(channel, channel.measurements)
        sizes = sum((_sizes(sample, free) for sample in channel.samples), np.zeros(channel.bins))
        sizes = np.where(sizes > 0, np.maximum(sizes, 1e-15), 1.0)
        lower, upper = channel.edges[:-1], channel.edges[1:]
        sampled = cls(channel, _nothing(), _nothing(), Cost.POISSON, channel.weights, sizes, are_bins=True)
        if coarse:
            return replace(sampled, points=coarse.nodes[:, 0], factors=coarse.volumes, are_coarse=True)
        if channel.observables:
            cells = channel.cells
            return replace(sampled, points=cells.nodes[:, 0], factors=cells.volumes, coordinates=cells.nodes)
        if channel.at_centres and channel.shapes:
            return replace(sampled, points=(lower + upper) / 2, factors=upper - lower)
        return replace(sampled, lower=lower, upper=upper)

    @property
    def grid(self) -> Grid:
        """Of the rows that are points."""
        return Grid.of_points(self.points)

    def summand(self, density: Node) -> Node:
        """What is added up on the grid."""
        return density

    def data(self, bins: Array) -> Array:
        """Its data, given those of its channel's bins."""
        return bins

    def finer(self) -> Self:
        """The same likelihood, less compressed if it is, to check this one with."""
        return self

    def at_level(self, level: int) -> Self:
        """The same likelihood, compressed no more than at this level."""
        return self

    def squares(self) -> Array:
        """For each row, the summed squares of its events' weights, in units of the mean weight."""
        data = self.channel.data
        assert data is not None
        return np.nan_to_num(data.values if data.variances is None else data.variances) / self.scales**2

    def describe(self, row: int) -> str:
        return self.channel.describe_bin(row) if self.are_bins else f"point {row}"


def _sizes(sample: Sample, free: Set[str]) -> Array:
    """Of its bins. Under a free factor the nominal total may be in any unit, so a plausible one stands in."""
    sizes = np.abs(sample.histogram.values)
    total = sizes.sum()
    if total == 0 or free.isdisjoint(sample.size_formula.names()):
        return sizes
    return np.asarray(sizes * np.clip(total, *PLAUSIBLE_EVENTS) / total)


def _measured_rows(channel: Channel, measured: Measurements) -> Rows:
    if isinstance(measured, Trials):
        cost, scales = Cost.BINOMIAL, measured.totals
    else:
        assert isinstance(measured, Points)
        cost, scales = Cost.GAUSSIAN, measured.errors
    sizes, widths = np.ones(len(scales)), measured.upper - measured.lower
    if widths.any():
        return Rows(channel, measured.lower, measured.upper, cost, scales, sizes, factors=1 / widths)
    return Rows(channel, _nothing(), _nothing(), cost, scales, sizes, points=measured.lower)


@dataclass(frozen=True, eq=False, kw_only=True)
class EventRows(Rows):
    """-ln L = (the expected events) - sum of w ln(density at an event), all over the weight of one event there.

    Each unbroken stretch of the axis with one such weight has a row for the first term, and each event one for the
    second. Between them lie rows that cost nothing, but may not be negative: the density at each edge of the bins.
    """

    seen: ChannelEvents
    level: int
    """A higher one compresses less."""
    events: WeightedPoints
    """In units of the weight of one event at each place."""
    finer_events: WeightedPoints | None
    """Where `events` are compressed, the same at the next level."""

    @classmethod
    def of_events(cls, channel: Channel, seen: ChannelEvents, level: int) -> Self:
        events = in_effective_events(_weighted_points(seen.events), channel)
        span, panels = (channel.edges[0], channel.edges[-1]), FIRST_PANELS * FINER**level
        if len(events.x) <= 2 * SPARSE * panels:
            return cls._of_points(channel, seen, level, events, None)
        if _hide_structure(panels, channel, seen):
            return cls.of_events(channel, seen, level + 1)
        finer = compressed(events, span, FINER * panels)
        return cls._of_points(channel, seen, level, compressed(finer, span, panels), finer)

    @classmethod
    def _of_points(
        cls, channel: Channel, seen: ChannelEvents, level: int, events: WeightedPoints, finer: WeightedPoints | None
    ) -> Self:
        stretches, weights = _stretches(channel, seen)
        first, last = channel.edges[0], channel.edges[-1]
        margin = END_MARGIN * (last - first)
        guards = np.clip(channel.edges, first + margin, last - margin)
        total = sum(abs(sample.shape.amount) for sample in channel.samples if sample.shape) or 1.0
        counts = [len(stretches), len(guards), len(events.x)]
        mean_density = total / (last - first)
        return cls(
            channel=channel,
            lower=stretches[:, 0],
            upper=stretches[:, 1],
            points=np.concatenate([guards, events.x]),
            costs=np.repeat([Cost.POISSON, Cost.POISSON, Cost.EVENT], counts),
            scales=np.append(weights, np.repeat([np.inf, mean_density], counts[1:])),
            factors=np.repeat([1.0, (last - first) / len(guards), 1.0], counts),
            sizes=np.repeat([total, total / len(guards), mean_density], counts),
            seen=seen,
            level=level,
            events=events,
            finer_events=finer,
        )

    def _of_events(self, values: Array) -> Array:
        """With zeros for the other rows."""
        return np.pad(values, (len(self) - len(values), 0))

    def data(self, bins: Array) -> Array:
        return np.broadcast_to(self._of_events(self.events.weights), (*bins.shape[:-1], len(self)))

    def finer(self) -> Self:
        if self.finer_events is None:
            return self
        return self._of_points(self.channel, self.seen, self.level + 1, self.finer_events, None)

    def at_level(self, level: int) -> Self:
        if self.finer_events is None or level <= self.level:
            return self
        return self.of_events(self.channel, self.seen, level)

    def squares(self) -> Array:
        return self._of_events(self.events.squares)

    def describe(self, row: int) -> str:
        if row < len(self.lower):
            return f"channel {self.channel.name!r}"
        return f"channel {self.channel.name!r} at x = {self.points[row - len(self.lower)]:.6g}"


def _stretches(channel: Channel, seen: ChannelEvents) -> tuple[Array, Array]:
    """A line with the two ends of each run of seen bins that have one weight, and those weights."""
    weights = np.where(seen.seen, channel.weights, 0.0)
    is_like_last = np.isclose(weights[1:], weights[:-1], rtol=1e-9, atol=0)
    firsts = np.flatnonzero(np.append(True, ~is_like_last))
    ends = np.column_stack([seen.edges[firsts], seen.edges[np.append(firsts[1:], len(weights))]])
    return ends[seen.seen[firsts]], weights[firsts][seen.seen[firsts]]


def in_effective_events(points: WeightedPoints, channel: Channel) -> WeightedPoints:
    if channel.event_weights is None:
        return points
    units = channel.event_weights[np.searchsorted(channel.edges[1:-1], points.x, side="right")]
    return WeightedPoints(points.x, points.weights / units, points.squares / units**2)


def _weighted_points(events: EventList) -> WeightedPoints:
    """One for each event or, if most events repeat another's value, one for each value."""
    if events.weights is None:
        weights = squares = np.ones(len(events))
    else:
        weights, squares = events.weights, events.weights**2
    if events.repeats <= len(events) / 2:
        return WeightedPoints(events.x, weights, squares)
    firsts = np.flatnonzero(np.diff(events.x, prepend=-np.inf))
    return WeightedPoints(events.x[firsts], np.add.reduceat(weights, firsts), np.add.reduceat(squares, firsts))


def _hide_structure(panels: int, channel: Channel, seen: ChannelEvents) -> bool:
    """Whether a shape or the events change within one panel. The finer panels of the check might miss that too."""
    edges = np.linspace(channel.edges[0], channel.edges[-1], panels + 1)
    fullest = np.diff(np.searchsorted(seen.events.x, edges)).max()
    narrowest = np.diff(channel.edges).min()
    return bool(edges[1] - edges[0] > WIDEST_PANEL * narrowest or fullest > FULLEST_PANEL * len(seen.events))

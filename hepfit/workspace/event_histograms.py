"""Histograms that are booked, and what they become once the events are read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inputs.bookings import Booked, Fill, Place, Role, Within, blaming
from hepfit.inputs.filling import Filling
from hepfit.model.event_list import EventList
from hepfit.model.fine_cells import first_cells
from hepfit.model.histogram import Histogram
from hepfit.model.origins import BorrowedEvents, DataFile, Origin, SharedEvents
from hepfit.model.region import Region
from hepfit.results import Array
from hepfit.workspace.event_values import Written, positive


class GeneratedSum(NamedTuple):
    """The sum over all generated events, which a sample is divided by."""

    parts: Sequence[Booked | float]
    """That of each file."""
    place: Place
    is_kept_apart: bool = False
    """Whether the files keep it in a tree or a histogram beside their events."""


@dataclass(frozen=True)
class BookedEvents:
    """One `Events` of the form, still to be filled."""

    parts: list[Booked]
    fill: Fill
    scale: float
    generated: GeneratedSum | None

    def scaled(self, factor: float) -> "BookedEvents":
        return replace(self, scale=self.scale * factor)


@dataclass(frozen=True)
class BookedUnbinned:
    """All the `Events` of one channel's unbinned data, still to be read."""

    events: list[BookedEvents]
    ranges: list[Region]
    """Of each observable."""


class FilledHistograms:
    """The histograms of a filling that has run."""

    def __init__(self, filling: Filling, blind: bool) -> None:
        self._filling = filling
        self._blind = blind
        self._origins = _origins_in(filling)

    def binned(self, booked: BookedEvents) -> Histogram:
        filled = self._filling.filled(booked.parts)
        if self._filling.folds:
            values = _folded(filled.sums)
            variances = _folded(filled.squares)
            flow = (0.0, 0.0)
        else:
            values = filled.sums[1:-1]
            variances = filled.squares[1:-1]
            flow = (float(filled.sums[0]), float(filled.sums[-1]))
        scale = self._scale_of(booked)
        label = booked.fill.variable.text
        return Histogram(values, booked.fill.edges, variances, label, flow, origins=self._origins_of(booked)) * scale

    def unbinned(self, booked: BookedUnbinned) -> Histogram:
        x_parts = []
        weight_parts = []
        origins: list[Origin] = []
        for events in booked.events:
            filled = self._filling.filled(events.parts)
            weights = filled.weights * self._scale_of(events)
            counted = weights != 0  # so that events with the weights 0 and 1 are unweighted
            x_parts.append(filled.x.reshape(-1, len(booked.ranges))[counted])
            weight_parts.append(weights[counted])
            origins += self._origins_of(events)
        fill = booked.events[0].fill
        names: tuple[str, ...] = ()
        edges = np.array(booked.ranges[0])
        if fill.others:
            names, edges = tuple(term.text for term in (fill.variable, *fill.others)), first_cells(booked.ranges).edges
        event_list = EventList.of(np.concatenate(x_parts), np.concatenate(weight_parts), names)
        return Histogram.of_events(event_list, edges, fill.variable.text, tuple(origins))

    def _scale_of(self, booked: BookedEvents) -> float:
        if booked.generated is None:
            return booked.scale
        sums = [self._sum_of(part) for part in booked.generated.parts]
        if booked.generated.is_kept_apart:
            self._refuse_uncounted_files(booked.parts, sums, booked.generated.place)
        return booked.scale / positive(Written(sum(sums), booked.generated.place))

    def _sum_of(self, part: Booked | float) -> float:
        if not isinstance(part, Booked):
            return part
        if self._blind and part.source.holds_data:
            raise HepfitError("`generated` would sum over the blinded events of this file too; give a number")
        return float(self._filling.filled([part]).sums.sum())

    def _refuse_uncounted_files(self, parts: Sequence[Booked], sums: Sequence[float], place: Place) -> None:
        for part, total in zip(parts, sums, strict=True):
            if total == 0 and self._filling.count_events(part.source):
                with blaming(place):
                    raise HepfitError(
                        f"{part.source.title} has events, but its sum of generated weights is 0, "
                        "which would make the sample too large; mend that file, or leave it out"
                    )

    def _origins_of(self, booked: BookedEvents) -> tuple[Origin, ...]:
        origins: list[Origin] = []
        for part in booked.parts:
            origins += self._origins.get(part, [])
        return tuple(origins)


def _origins_in(filling: Filling) -> dict[Booked, list[Origin]]:
    """What each histogram shares with some data, so that blinding can follow them there."""
    origins: dict[Booked, list[Origin]] = {}
    for source in filling.sources.values():
        if source.holds_data:
            for fill in source.fills:
                if fill.role is Role.SAMPLE:
                    origins[Booked(source, fill)] = [DataFile()]
    for source, (data, other) in filling.overlaps():
        if other.within is Within.OPEN_BINS:
            shared = SharedEvents(in_window=data.within is Within.WINDOW)
            origins.setdefault(Booked(source, data.fill), []).append(shared)
            origins.setdefault(Booked(source, other.fill), []).append(BorrowedEvents(shared))
    return origins


def _folded(with_flow: Array) -> Array:
    """The bins, with the under- and overflow added to the outer ones."""
    bins = with_flow[1:-1].copy()
    bins[0] += with_flow[0]
    bins[-1] += with_flow[-1]
    return bins

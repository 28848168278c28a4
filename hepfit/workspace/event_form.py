"""A short form that names events, as one that holds histograms."""

import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hepfit.errors import HepfitError, suggestion, warn
from hepfit.execution.run import Run
from hepfit.inputs.bookings import Place, PlacedError, Role, blaming
from hepfit.inputs.events import Events, is_change, is_events
from hepfit.inputs.filling import Filling
from hepfit.model.channel import MAIN
from hepfit.model.histogram import finite
from hepfit.workspace.effects import SIDES, Varied, names_samples
from hepfit.workspace.event_booking import Booking, ChannelSettings, fit_range_of, ranges_of_observables
from hepfit.workspace.event_histograms import BookedEvents, BookedUnbinned, FilledHistograms
from hepfit.workspace.event_notes import notes_of
from hepfit.workspace.event_values import Given, Written, count_events, given_keys, replaced
from hepfit.workspace.expansion import refuse
from hepfit.workspace.short_form import EVENT_KEYS, samples_by_name

if TYPE_CHECKING:
    from distributed import Client

ROLES = {"data": Role.DATA, "signal": Role.SAMPLE, "background": Role.SAMPLE}
TOP_LEVEL: Place = ()


class _Unfilled:
    """Stands for events that could not be booked."""


class EventForm:
    """Replaces the events in a short form, or in a config, by histograms.

    `report(place, message)` is told each fault. If it returns, `None` stands for what could not be filled.
    No event is read after a fault, or if the form is known not to be `sound`. With `files_only`, as for a config,
    whose text is shown in reports, tables in memory are refused. `written` tells where a value came from.
    """

    def __init__(
        self,
        form: Mapping[str, Any],
        folder: Path = Path(),
        report: Callable[[Place, str], None] = refuse,
        sound: bool = True,
        files_only: bool = False,
        written: Callable[[Place], Place] = tuple,
    ) -> None:
        self._form = dict(form)
        self._report = report
        self._written = written
        self._sound = sound
        self._blind = bool(form.get("blind"))
        self._filling = Filling(folds=form.get("flow") == "fold")
        self._booking = Booking(self._filling, folder, files_only, written)
        self._channels: dict[str, Place] = {MAIN: TOP_LEVEL}
        """Where each channel is written."""
        channels = form.get("channels")
        if isinstance(channels, Mapping):
            self._form["channels"] = dict(channels)
            self._channels = {name: ("channels", name) for name, each in channels.items() if isinstance(each, Mapping)}
        self.notes: list[str] = []
        self.unfilled: list[Place] = []

    @property
    def files(self) -> list[str]:
        found: list[str] = []
        for files in self._booking.files.values():
            found += files
        return found

    def filled(self, executor: "Executor | Client | None" = None, cache: Path | None = None) -> dict[str, Any]:
        form = self._booked_level(TOP_LEVEL)
        if isinstance(form.get("channels"), dict):
            booked = {name: self._booked_level(level) for name, level in self._channels.items()}
            form["channels"] = form["channels"] | booked
        self._check_replaced_columns()
        if self._sound and not self._filling.sources:
            return form
        if self._sound:
            with self._checking(TOP_LEVEL):
                self._read_events(executor, cache)
        for note in self.notes:
            warn(note)
        return self._with_histograms(form)

    @contextmanager
    def _checking(self, place: Place) -> Iterator[None]:
        """Report a fault inside, and go on after the block if `report` returns."""
        try:
            with blaming(place):
                yield
        except PlacedError as error:
            self._sound = False
            self._report(self._written(error.place), str(error))

    # Booking

    def _form_at(self, level: Place) -> Mapping[str, Any]:
        """The top level or one channel."""
        form: Mapping[str, Any] = self._form
        for key in level:
            form = form[cast("str", key)]
        return form

    def _settings_of(self, channel: str) -> ChannelSettings:
        given: Given = {}
        cuts = []
        for level in dict.fromkeys([TOP_LEVEL, self._channels[channel]]):
            here = {}
            for key, value in self._form_at(level).items():
                if value is not None:
                    here[key] = Written(value, (*level, key))
            if "bins" in here or "edges" in here:  # either replaces both
                given.pop("bins", None)
                given.pop("edges", None)
            given |= here
            if "cut" in here:
                cuts.append(here["cut"])
        fit_range = None
        if self._form.get("fit_range") is not None:
            fit_range = Written(self._form["fit_range"], ("fit_range",))
        return ChannelSettings(channel, given, cuts, fit_range)

    def _channels_under(self, level: Place) -> list[str]:
        return [name for name, place in self._channels.items() if level in (TOP_LEVEL, place)]

    def _booked_level(self, level: Place) -> dict[str, Any]:
        """The top level or one channel, with its events booked."""
        form = dict(self._form_at(level))
        for name, place in self._channels.items():
            if place == level:
                form |= self._booked_roles(name)
        if isinstance(form.get("systematics"), Mapping):
            form["systematics"] = self._booked_systematics(level)
        for key in EVENT_KEYS:
            if form.pop(key, None) is None:
                continue
            if not count_events([self._form_at(level), self._form.get("systematics")]):
                with self._checking((*level, key)):
                    raise HepfitError("it applies to events, and there are none here; remove it, or give `files`")
        return form

    def _booked_roles(self, name: str) -> dict[str, object]:
        """A channel's data, signal and background."""
        level = self._channels[name]
        form = self._form_at(level)
        channel = self._settings_of(name)
        booked = {}
        for key, role in ROLES.items():
            if key not in form:
                continue
            if role is Role.DATA and not channel.has_bins and count_events(form[key]):
                booked[key] = self._booked_unbinned(form[key], (*level, key), channel)
            else:
                booked[key] = self._booked(form[key], (*level, key), channel, role, change={})
        return booked

    def _booked(self, source: object, place: Place, channel: ChannelSettings, role: Role, change: Given) -> object:
        """A copy of a source, with each `Events` in it booked."""

        def book(value: object, place: Place) -> object:
            if not is_events(value):
                return value
            with self._checking(place):
                own = given_keys(cast("Events | dict[str, object]", value), place)
                return self._booking.book(own, change, channel, role)
            return _Unfilled()

        return replaced(source, place, book)

    def _booked_unbinned(self, data: object, place: Place, channel: ChannelSettings) -> object:
        booked = self._booked(data, place, channel, Role.DATA, change={})
        with self._checking(place):
            summands = _summands(booked, place)
            if not summands:  # their faults are reported already
                return _Unfilled()
            if self._filling.folds:
                with blaming(("flow",)):
                    raise HepfitError(
                        "unbinned data have no outer bins to fold into; leave `flow` out, or give `bins` or `edges`"
                    )
            others = [ends for _, ends in ranges_of_observables(channel)]
            return BookedUnbinned(summands, [fit_range_of(channel), *others])
        return _Unfilled()

    def _booked_systematics(self, level: Place) -> object:
        def book(value: object, place: Place) -> object:
            if isinstance(value, Varied):  # filled already, by a config
                return replace(value)
            key = place[-1]
            if is_change(value, key) or (key in SIDES and count_events(value)):
                return self._booked_side(value, place, level)
            if is_events(value):
                with self._checking(place):
                    raise HepfitError("give varied events as `hi` and `lo`")
            return value

        return replaced(dict(self._form_at(level)["systematics"]), (*level, "systematics"), book)

    def _booked_side(self, side: object, place: Place, level: Place) -> Varied | _Unfilled:
        """One side of a systematic, for each sample that it acts on."""
        _, systematic, *inner_keys = place[len(level) :]
        only_sample = None
        if inner_keys and names_samples(self._form_at(level)["systematics"][systematic]):
            only_sample = inner_keys[0]

        sources = {}
        with self._checking(place):
            if not side:
                raise HepfitError("it changes nothing; give a `weight`, `columns`, `tree` or `files`")
            for name in self._channels_under(level):
                channel = self._settings_of(name)
                for sample, nominal in self._samples_of(name):
                    if only_sample in (None, sample):
                        sources[name, sample] = self._booked_variation(Written(side, place), sample, nominal, channel)
            return Varied(sources)
        return _Unfilled()

    def _samples_of(self, channel: str) -> Iterator[tuple[str, Written]]:
        level = self._channels[channel]
        for role in ("signal", "background"):
            samples = self._form_at(level).get(role)
            for name, source in samples_by_name(samples, role).items():
                place = (*level, role) if source is samples else (*level, role, name)
                yield name, Written(source, place)

    def _booked_variation(self, side: Written, sample: str, nominal: Written, channel: ChannelSettings) -> object:
        """A side is either events of its own, or a dict of the keys that it changes in the sample's."""
        if isinstance(side.value, dict):
            change = given_keys(side.value, side.place)
            parts = count_events(nominal.value)
            if parts > 1 and "files" in change:
                raise HepfitError(f"sample {sample!r} has several parts; list a varied one for each")
            if parts:
                return self._booked(nominal.value, nominal.place, channel, Role.VARIATION, change)
            if "files" not in change:
                raise HepfitError(f"sample {sample!r} has no events to change; give histograms or `files`")
        return self._booked(side.value, side.place, channel, Role.VARIATION, change={})

    def _check_replaced_columns(self) -> None:
        for place, column in self._booking.replaced_columns.items():
            if self._sound and not column.is_used:
                with self._checking(place):
                    remedy = suggestion(place[-1], column.names_in_use)
                    raise HepfitError(f"no variable, cut or weight uses it; {remedy}")

    # Filling

    def _read_events(self, executor: "Executor | Client | None", cache: Path | None) -> None:
        try:
            self._filling.run(Run(executor), cache)
        except HepfitError as error:
            if self._blind:
                error.args = (_without_rows_and_cells(str(error)),)
            raise
        self.notes = notes_of(self._filling, self._blind)

    def _with_histograms(self, form: dict[str, Any]) -> dict[str, Any]:
        histograms = FilledHistograms(self._filling, self._blind)

        def histogram_of(booked: object, place: Place) -> object:
            if not self._sound and isinstance(booked, BookedEvents | BookedUnbinned | Varied | _Unfilled):
                self.unfilled.append(place)
                return None
            if not isinstance(booked, BookedEvents | BookedUnbinned):
                return booked
            with self._checking(place):
                if isinstance(booked, BookedUnbinned):
                    return histograms.unbinned(booked)
                return histograms.binned(booked)
            return None

        filled: dict[str, Any] = replaced(form, TOP_LEVEL, histogram_of)
        return filled


def _summands(booked: object, place: Place) -> list[BookedEvents]:
    """The events in a sum, which is written like one of histograms: as a list, with `(events, factor)` to scale."""
    if isinstance(booked, BookedEvents):
        return [booked]
    if isinstance(booked, _Unfilled):
        return []
    if not isinstance(booked, list | tuple) or not booked:
        with blaming(place):
            raise HepfitError("unbinned data are events alone; to add a histogram to them, give `bins` or `edges`")
    if len(booked) == 2 and isinstance(booked[1], Real):
        source, factor = booked
        factor = finite(factor, "the factor of events")
        return [events.scaled(factor) for events in _summands(source, (*place, 0))]
    summands = []
    for index, item in enumerate(booked):
        summands += _summands(item, (*place, index))
    return summands


def _without_rows_and_cells(message: str) -> str:
    """A cell may be a blinded event's, and the number of a row counts those before it."""
    message = re.sub(r"(?<!header in )\b(entry|line) \d+", r"one \1", message)
    return re.sub(r" \(it holds .*\);", ";", message)

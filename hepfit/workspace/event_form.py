"""A short form that names events, as one that holds histograms."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, listing, suggestion, warn
from hepfit.execution.run import Run
from hepfit.formula.tree import constant
from hepfit.inputs.bookings import Fill, Part, Place, PlacedError, Role, Term, blaming
from hepfit.inputs.events import Events, is_change, is_events
from hepfit.inputs.filling import Booked, Filling
from hepfit.inputs.tables import expanded
from hepfit.model.channel import MAIN
from hepfit.model.histogram import Histogram
from hepfit.model.origins import BorrowedEvents, DataFile, Origin, SharedEvents
from hepfit.model.region import Region
from hepfit.workspace.event_notes import notes_of
from hepfit.workspace.event_values import Given, count_events, edges_of, given_keys, positive, replaced, term_of
from hepfit.workspace.short_form import EVENT_KEYS, SIDES, Varied, names_samples, samples_by_name

ROLES = {"data": Role.DATA, "signal": Role.SAMPLE, "background": Role.SAMPLE}


def _refuse(place: Place, message: str) -> None:
    raise HepfitError(f"{'.'.join(map(str, place))}: {message}")


@dataclass
class _Booked:
    """A histogram that is still to be filled."""

    parts: list[Booked]
    fill: Fill
    scale: float
    generated: tuple[list[Booked], Term] | None


class EventForm:
    """Replaces the events in a short form, or in a config, by histograms.

    `report(place, message)` is told each fault. If it returns, `None` stands for what could not be filled.
    No event is read after a fault, or if the form is known not to be `sound`.
    """

    def __init__(
        self,
        form: Mapping[str, Any],
        folder: Path = Path(),
        report: Callable[[Place, str], None] = _refuse,
        sound: bool = True,
    ) -> None:
        self._form, self._folder, self._report = dict(form), folder, report
        self._filling, self._sound = Filling(folds=form.get("flow") == "fold"), sound
        self._files: dict[tuple[str, ...], list[str]] = {}
        self._unused: dict[Place, tuple[bool, set[str]]] = {}
        self._channels: dict[str, Place] = {MAIN: ()}
        if isinstance(channels := form.get("channels"), Mapping):
            self._form["channels"] = dict(channels)
            self._channels = {name: ("channels", name) for name, each in channels.items() if isinstance(each, Mapping)}
        self._origins: dict[tuple[int, Fill], list[Origin]] = {}
        """The events that a histogram shares with some data, by the identity of their source and by its fill."""
        self.notes: list[str] = []
        self.unfilled: list[Place] = []

    @property
    def files(self) -> list[str]:
        return [file for files in self._files.values() for file in files]

    def filled(self, executor: Any = None) -> dict[str, Any]:
        form = self._booked(())
        if isinstance(form.get("channels"), dict):
            form["channels"] = form["channels"] | {name: self._booked(at) for name, at in self._channels.items()}
        for place, (used, names) in self._unused.items():
            with self._checking(place):
                if self._sound and not used:
                    raise HepfitError(f"no variable, cut or weight uses it; {suggestion(place[-1], names)}")
        if self._sound and self._filling.sources:
            with self._checking(()):
                self._fill(executor)
        for note in self.notes:
            warn(note)
        filled: dict[str, Any] = replaced(form, (), self._histogram) if self._files or not self._sound else form
        return filled

    @contextmanager
    def _checking(self, place: Place) -> Iterator[None]:
        try:
            with blaming(place):
                yield
        except PlacedError as error:
            self._sound = False
            self._report(error.place, str(error))

    def _fill(self, executor: Any) -> None:
        blind = bool(self._form.get("blind"))
        try:
            self._filling.run(Run(executor))
        except HepfitError as error:
            if blind:  # a cell may be a blinded event's, and the number of a row counts those before it
                message = re.sub(r"(?<!header in )\b(entry|line) \d+", r"one \1", str(error))
                error.args = (re.sub(r" \(it holds .*\);", ";", message),)
            raise
        self.notes = notes_of(self._filling, blind)
        for source in self._filling.sources.values():
            if source.holds_data:
                self._origins |= {(id(source), fill): [DataFile()] for fill in source.fills if fill.role is Role.SAMPLE}
        for source, (data, part, other, other_part) in self._filling.overlaps():
            if other_part is Part.OPEN:
                shared = SharedEvents(in_window=part is Part.WINDOW)
                self._origins.setdefault((id(source), data), []).append(shared)
                self._origins.setdefault((id(source), other), []).append(BorrowedEvents(shared))

    def _at(self, place: Place) -> Mapping[str, Any]:
        form: Mapping[str, Any] = self._form["channels"][place[1]] if place else self._form
        return form

    def _booked(self, at: Place) -> dict[str, Any]:
        """The top level or one channel, with its events booked."""
        form = dict(self._at(at))
        channels = [name for name, place in self._channels.items() if place[: len(at)] == at]
        for role in ROLES:
            if role in form and at in self._channels.values():
                form[role] = self._source(form[role], (*at, role), channels[0], {}, ROLES[role])

        def side(value: Any, place: Place) -> Any:
            if isinstance(value, Varied):  # filled already, by a config
                return replace(value)
            if is_change(value, place[-1]) or (place[-1] in SIDES and count_events(value)):
                return self._varied(value, place, channels, len(at))
            if is_events(value):
                with self._checking(place):
                    raise HepfitError("give varied events as `hi` and `lo`")
            return value

        if isinstance(form.get("systematics"), Mapping):
            form["systematics"] = replaced(dict(form["systematics"]), (*at, "systematics"), side)
        for key in EVENT_KEYS:
            if form.pop(key, None) is not None and not count_events([self._at(at), self._form.get("systematics")]):
                with self._checking((*at, key)):
                    raise HepfitError("it applies to events, and there are none here; remove it, or give `files`")
        return form

    def _varied(self, side: Any, place: Place, channels: list[str], depth: int) -> Varied:
        """One side of a systematic, for each sample that it acts on."""
        name = place[depth + 1]
        effects = self._at(place[:depth])["systematics"][name]
        only = place[depth + 2] if names_samples(effects) and place[depth + 2 :] else None
        sources = {}
        with self._checking(place):
            if not side:
                raise HepfitError("it changes nothing; give a `weight`, `columns`, `tree` or `files`")
            for channel in channels:
                at = self._channels[channel]
                for role in ("signal", "background"):
                    written = self._at(at).get(role)
                    for sample, source in samples_by_name(written, role).items():
                        if only not in (None, sample):
                            continue
                        origin = (*at, role) if source is written else (*at, role, sample)
                        change, source = (given_keys(side, place), source) if isinstance(side, dict) else ({}, side)
                        if not count_events(source):
                            if "files" not in change:
                                raise HepfitError(
                                    f"sample {sample!r} has no events to change; give histograms or `files`"
                                )
                            change, source = {}, side
                        elif "files" in change and count_events(source) > 1:
                            raise HepfitError(f"sample {sample!r} has several parts; list a varied one for each")
                        sources[channel, sample] = self._source(source, origin if change else place, channel, change)
            return Varied(sources)
        return Varied({})

    def _source(self, source: Any, place: Place, channel: str, change: Given, role: Role = Role.VARIATION) -> Any:
        def leaf(value: Any, place: Place) -> Any:
            if not is_events(value):
                return value
            with self._checking(place):
                return self._book(given_keys(value, place), change, channel, place, role)
            return Varied({})  # it becomes None, like all that is left unfilled

        return replaced(source, place, leaf)

    def _book(self, own: Given, change: Given, name: str, place: Place, role: Role) -> _Booked:
        at = self._channels[name]
        channel: Given = {}
        cuts = []
        for level in dict.fromkeys([(), at]):
            here = {key: (value, (*level, key)) for key, value in self._at(level).items() if value is not None}
            if here.keys() & {"bins", "edges"}:
                channel = {key: item for key, item in channel.items() if key not in ("bins", "edges")}
            channel |= here
            cuts += [here["cut"]] if "cut" in here else []
        given = {key: channel[key] for key in ("variable", "luminosity") if key in channel} | own | change
        given = {key: item for key, item in given.items() if item[0] is not None}
        if "variable" not in given:
            raise HepfitError("events need a `variable` to fill; give the channel one")
        cuts += [given["cut"]] if "cut" in given else []
        weights = [given["weight"]] if "weight" in given else []
        weights += [each["reweight"] for each in (own, change) if "reweight" in each]
        fill = Fill(
            role,
            name,
            term_of(*given["variable"]),
            edges_of(channel),
            tuple(term_of(*cut) for cut in cuts),
            tuple(term_of(*weight) for weight in weights),
        )
        files, tree = self._files_of(given)
        for each in (own, change):
            if "columns" in each:
                fill = self._with_columns(fill, *each["columns"], files[0], tree)
        if role is Role.DATA and "window" in channel:
            with blaming(channel["window"][1]):
                hidden = np.flatnonzero(Region.of(channel["window"][0], "the window").touched(np.array(fill.edges)))
            fill = fill._replace(window=range(hidden[0] + 1, hidden[-1] + 2))
        parts = self._book_files(given, fill)
        if "files" in change and "generated" not in change and not isinstance(own.get("generated", ("",))[0], str):
            with blaming(change["files"][1]):
                raise HepfitError("other files have their own number of generated events; give `generated` here too")
        # Another tree of the same files holds the same generated events, though it may keep other ones.
        counted = given if change.keys() & {"files", "generated"} else own
        return _Booked(parts, fill, *self._normalisation(given, counted, "luminosity" in own | change))

    def _with_columns(self, fill: Fill, columns: Any, place: Place, file: str, tree: str | None) -> Fill:
        with blaming(place):
            if not isinstance(columns, Mapping):
                raise HepfitError(f"write {{name: formula}}, as in {{pt: pt_up}}, not {columns!r:.60}")
            fill = self._filling.without_aliases(file, tree, fill, kept=columns)
            names = fill.names()
            for name in columns:
                used, known = self._unused.get((*place, name), (False, set()))
                self._unused[*place, name] = used or name in names, known | names
            return fill.substituted({name: term_of(text, (*place, name)).formula for name, text in columns.items()})

    def _book_files(self, given: Given, fill: Fill) -> list[Booked]:
        _, place = given["tree" if "tree" in given else "files"]
        return self._filling.book(*self._files_of(given), fill, place)

    def _files_of(self, given: Given) -> tuple[list[str], str | None]:
        """The files, and the tree in them."""
        files, place = given["files"]
        with blaming(place):
            patterns = tuple(Events(files).patterns())
            if patterns not in self._files:
                self._files[patterns] = expanded(patterns, self._folder)
        tree, place = given.get("tree", (None, place))
        with blaming(place):
            if not isinstance(tree, str | None):
                raise HepfitError(f"the name of a tree is text, not {tree!r:.60}; quote it")
        return self._files[patterns], tree

    def _normalisation(
        self, given: Given, counted: Given, own_luminosity: bool
    ) -> tuple[float, tuple[list[Booked], Term] | None]:
        """The scale, and the sum that is still to divide it."""
        keys = ("cross_section", "luminosity", "generated")
        if not own_luminosity and not given.keys() & {"cross_section", "generated"}:
            return 1.0, None
        if missing := [key for key in keys if key not in given]:
            raise HepfitError(f"the scale is cross_section * luminosity / generated; give {listing(missing)} too")
        scale = positive(*given["cross_section"]) * positive(*given["luminosity"])
        if not isinstance(given["generated"][0], str):
            return scale / positive(*given["generated"]), None
        term = term_of(*given["generated"])
        counted_only = term.text.strip() == "Entries$"
        if not counted_only and (not term.formula.names() or "Entries$" in term.formula.names()):
            with blaming(term.place):
                raise HepfitError("write a number without quotes, Entries$, or a formula of columns")
        one = replace(term, formula=constant(1))
        role, weight = (Role.ENTRIES, one) if counted_only else (Role.SUM_OF_WEIGHTS, term)
        total = Fill(role, "", one, (0.0, 2.0), (), (weight,))
        return scale, (self._book_files(counted, total), term)

    def _histogram(self, booked: Any, place: Place) -> Any:
        if not self._sound and isinstance(booked, _Booked | Varied):
            self.unfilled.append(place)
            return None
        if not isinstance(booked, _Booked):
            return booked
        with self._checking(place):
            scale, sums = booked.scale, self._filling.sums(booked.parts)
            if booked.generated:
                if self._form.get("blind") and any(source.holds_data for source, _ in booked.generated[0]):
                    raise HepfitError("`generated` would sum over the blinded events of this file too; give a number")
                scale /= positive(self._filling.sums(booked.generated[0])[0].sum(), booked.generated[1].place)
            if self._form.get("flow") == "fold":
                sums = np.pad(np.add.reduceat(sums, [0, *range(2, sums.shape[1] - 1)], axis=1), [(0, 0), (1, 1)])
            (below, *values, above), variances = sums[0], sums[1, 1:-1]
            flow = float(below), float(above)
            origins = tuple(each for source, fill in booked.parts for each in self._origins.get((id(source), fill), ()))
            return (
                Histogram(values, booked.fill.edges, variances, booked.fill.variable.text, flow, origins=origins)
                * scale
            )
        return None

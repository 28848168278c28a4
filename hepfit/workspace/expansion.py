"""What a short form says once, written out for each channel, sample, member of a family and mass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

from hepfit.errors import HepfitError, choose, chosen, listing
from hepfit.inputs.bookings import Place, PlacedError, blaming, spelled
from hepfit.inputs.events import KEYS, Events, is_events
from hepfit.inputs.histograms import is_numbers
from hepfit.inputs.patterns import choices, fields_in, filled
from hepfit.model.channel import MAIN
from hepfit.workspace.effect_spelling import is_effect, is_path, is_spelt_out, spelt_out_effect
from hepfit.workspace.effects import SIDES
from hepfit.workspace.event_values import count_events, replaced
from hepfit.workspace.preparing import decorrelated
from hepfit.workspace.short_form import samples_by_name

PREDICTIONS = ("signal", "background")
MOST_EFFECTS = 1_000_000
"""Of systematics on samples in channels."""


class _Target(NamedTuple):
    """A sample of a channel, at one mass if it has several."""

    channel: str
    written_name: str
    mass: float | None
    has_events: bool
    is_weighted: bool
    """Whether it is a histogram times a weight, or a sum that has such a part."""

    @property
    def name(self) -> str:
        return self.written_name if self.mass is None else name_at(self.written_name, self.mass)

    @property
    def words(self) -> dict[str, str]:
        words = {"channel": self.channel, "sample": self.written_name}
        return words if self.mass is None else words | {"mass": mass_text(self.mass)}


class _Written(NamedTuple):
    """A systematic as it is written, at the top level or in one channel."""

    name: Any
    effects: Any
    level: Place
    targets: list[_Target]
    """All that it could act on."""

    @property
    def place(self) -> Place:
        return (*self.level, "systematics", self.name)

    @property
    def samples(self) -> set[str]:
        return {target.written_name for target in self.targets}


def mass_text(mass: float) -> str:
    return str(int(mass)) if mass == int(mass) else str(mass)


def name_at(sample: str, mass: float) -> str:
    return f"{sample} ({mass_text(mass)})"


def refuse(place: Place, message: str) -> None:
    raise HepfitError(f"{spelled(place)}: {message}")


class Expansion:
    """`form` is the short form written out, and `written` tells where each of its values came from.

    `report(place, message)` is told each fault. If it returns, what is faulty is left out. A signal that depends on
    the mass becomes one sample for each of the `masses`.
    """

    def __init__(
        self, form: Mapping[str, Any], masses: Sequence[float] = (), report: Callable[[Place, str], None] = refuse
    ) -> None:
        self._given, self._masses, self._report = form, masses, report
        self._origins: dict[Place, Place] = {}
        self._effects = 0
        self._parents: dict[str, str] = {}
        """For each parameter, the name of its systematic before decorrelating."""
        self.form = {key: value for key, value in form.items() if key != "simulation"}
        self.by_mass: set[str] = set()
        """The names of the signals that depend on the mass."""

        self._levels: dict[str, Place] = {MAIN: ()}
        channels = form.get("channels")
        if isinstance(channels, Mapping):
            self._levels = {name: ("channels", name) for name, each in channels.items() if isinstance(each, Mapping)}
            self.form["channels"] = dict(channels) | {name: dict(channels[name]) for name in self._levels}
            for role in ("data", *PREDICTIONS):
                self.form.pop(role, None)
        self._simulation = self._checked_simulation()
        self._targets: dict[str, list[_Target]] = {channel: [] for channel in self._levels}
        for channel in self._levels:
            self._expand_data(channel)
            for role in PREDICTIONS:
                self._expand_samples(channel, role)
        self._expand_systematics()
        if self._simulation and not any(target.has_events for each in self._targets.values() for target in each):
            report(("simulation",), "it applies to events, and no sample has any; remove it, or give `files`")

    def written(self, place: Place) -> Place:
        for length in range(len(place), 0, -1):
            if place[:length] in self._origins:
                return (*self._origins[place[:length]], *place[length:])
        return place

    @contextmanager
    def _checking(self, place: Place) -> Iterator[None]:
        try:
            with blaming(place):
                yield
        except PlacedError as error:
            self._report(error.place, str(error))

    def _form_at(self, level: Place) -> dict[str, Any]:
        form: dict[str, Any] = self.form["channels"][level[1]] if level else self.form
        return form

    # Samples

    def _checked_simulation(self) -> dict[str, object]:
        given, sound = self._given.get("simulation") or {}, {}
        if not isinstance(given, Mapping):
            self._report(("simulation",), "write the keys that all simulated events share, as in {tree: t, weight: w}")
            return {}
        for key, value in given.items():
            with self._checking(("simulation", key)):
                choose("key", key, [known for known in KEYS if known != "files"])
                for level in self._levels.values():
                    if level and key in ("variable", "luminosity") and self._form_at(level).get(key) is not None:
                        raise HepfitError(
                            f"it would replace the {key} of channel {level[1]!r}, for all but its data; "
                            "give it at the top level, or in each sample"
                        )
                sound[key] = value
        return sound

    def _expand_data(self, channel: str) -> None:
        level = self._levels[channel]
        form, shared = self._form_at(level), self._given.get("data")
        if level and shared is not None and "data" not in form:
            with self._checking(("data",)):
                if len(self._levels) > 1 and not count_events(shared) and "channel" not in fields_in(shared):
                    raise HepfitError(
                        "every channel would count the same data; give `data` inside each channel, "
                        "or put {channel} in its path"
                    )
                form["data"], self._origins[*level, "data"] = shared, ("data",)
        if form.get("data") is not None:
            form["data"] = filled(form["data"], {"channel": channel})

    def _expand_samples(self, channel: str, role: str) -> None:
        """A channel's own sample replaces a shared one of its name, and `None` takes one or all away."""
        level = self._levels[channel]
        form = self._form_at(level)
        takes_shared = level and (role not in form or form[role] is not None)
        sources = dict(_with_places(self._given.get(role), (role,))) if takes_shared else {}
        for name, (source, place) in _with_places(form.get(role), (*level, role)):
            if source is None and name in sources:
                del sources[name]
            else:
                sources[name] = source, place

        samples = {}
        for name, (source, place) in sources.items():
            masses: Sequence[float | None] = [None]
            if role == "signal" and self._masses and _depends_on_mass(source):
                masses = self._masses
                self.by_mass.add(name)
            for mass in masses:
                target = _Target(channel, name, mass, count_events(source) > 0, _is_weighted(source))
                self._targets[channel].append(target)
                own_place = (*level, role, target.name)
                self._origins[own_place] = place
                with self._checking(place):
                    samples[target.name] = filled(self._simulated(source, own_place, mass), target.words)
        if sources or form.get(role) is not None:
            form[role] = samples

    def _simulated(self, source: object, place: Place, mass: float | None) -> object:
        """With the keys of `simulation` in all its events, and with the cross-section of this mass."""

        def complete(value: Any, place: Place) -> object:
            if not is_events(value):
                return value
            keys = value
            if isinstance(value, Events):
                keys = {key: item for key, item in vars(value).items() if item is not None}
            added = {key: item for key, item in self._simulation.items() if key not in keys}
            if "cross_section" not in keys | added:
                added.pop("generated", None)
            self._origins |= {(*place, key): ("simulation", key) for key in added}
            keys = keys | added
            if mass is not None and isinstance(keys.get("cross_section"), Mapping):
                keys["cross_section"] = _at_mass(keys["cross_section"], mass)
            return Events(**keys) if isinstance(value, Events) else keys

        return replaced(source, place, complete) if count_events(source) else source

    # Systematics

    def _expand_systematics(self) -> None:
        """One that is spelt out already stays where it is, unless its name is also that of one that is not."""
        everything = [target for targets in self._targets.values() for target in targets]
        levels = {(): everything} | {level: self._targets[channel] for channel, level in self._levels.items()}
        plain: list[_Written] = []
        short: list[_Written] = []
        for level, targets in levels.items():
            form = self._form_at(level)
            if isinstance(form.get("systematics"), Mapping):
                form["systematics"] = dict(form["systematics"])
                for name, effects in form["systematics"].items():
                    written = _Written(name, effects, level, targets)
                    (plain if self._is_plain(written) else short).append(written)

        made: dict[tuple[str, str, str], tuple[object, Place]] = {}
        while short:
            for written in short:
                del self._form_at(written.level)["systematics"][written.name]
                with self._checking(written.place):
                    self._expand_systematic(written, made)
            names = {name for _, name, _ in made}
            short = [written for written in plain if written.name in names]
            plain = [written for written in plain if written.name not in names]

        for (channel, name, sample), (effect, place) in made.items():
            level = self._levels[channel]
            form = self._form_at(level)
            if not form.get("systematics"):
                form["systematics"] = {}
            form["systematics"].setdefault(name, {})[sample] = effect
            self._origins[*level, "systematics", name, sample] = place

    def _is_plain(self, written: _Written) -> bool:
        if self.by_mass or self._simulation or fields_in(written.name):
            return False
        if is_effect(written.effects, written.samples):
            return is_spelt_out(written.effects)
        has_pattern = any(key not in written.samples and set("*?[/") & set(str(key)) for key in written.effects)
        return not has_pattern and all(map(is_spelt_out, written.effects.values()))

    def _expand_systematic(self, written: _Written, made: dict[tuple[str, str, str], tuple[object, Place]]) -> None:
        family = choices(written.name)
        for effect, place, targets in _effects_of(written):
            with blaming(place):
                if len(family) > 1:
                    _require_own_inputs(effect, family[0])
                self._effects += len(family) * len(targets)
                if self._effects > MOST_EFFECTS:
                    raise HepfitError(f"the systematics would have over {MOST_EFFECTS:,} effects; give them fewer")
                by = effect.get("decorrelate") if isinstance(effect, Mapping) else None
                for words in family:
                    for target in targets:
                        member = filled(
                            written.name, words | {"channel": target.channel, "sample": target.written_name}
                        )
                        if fields_in(member):
                            choose("field of a name", fields_in(member)[0], ("channel", "sample"))
                        name = decorrelated(member, by, target.channel, target.written_name)
                        if self._parents.setdefault(name, member) != member:
                            raise HepfitError(
                                f"decorrelating makes a parameter {name!r}, and another systematic has that name too; "
                                "rename one"
                            )
                        if (target.channel, name, target.name) in made:
                            raise HepfitError(
                                f"{name!r} acts twice on sample {target.written_name!r}; let one entry name that sample"
                            )
                        _refuse_lost_weight(effect, target)
                        own = spelt_out_effect(effect, words | target.words | {"name": member})
                        made[target.channel, name, target.name] = self._with_simulated_sides(own, target), place

    def _with_simulated_sides(self, effect: object, target: _Target) -> object:
        """A side that changes the sample's events has their keys. One with events of its own needs `simulation`'s."""

        def complete(side: object, place: Place) -> object:
            is_change = target.has_events and isinstance(side, dict)
            if not place or place[-1] not in SIDES or is_change:
                return side
            return filled(self._simulated(side, ("side",), target.mass), target.words)

        return replaced(effect, (), complete) if self._simulation else effect


def _with_places(sources: object, place: Place) -> Iterator[tuple[str, tuple[object, Place]]]:
    """The samples under the key `signal` or `background`, each with where it is written."""
    for name, source in samples_by_name(sources, str(place[-1])).items():
        yield name, (source, place if source is sources else (*place, name))


def _depends_on_mass(source: object) -> bool:
    has_table = isinstance(source, dict) and isinstance(source.get("cross_section"), Mapping)
    return has_table or "mass" in fields_in(source)


def _is_weighted(source: object) -> bool:
    if not isinstance(source, list | tuple) or is_numbers(source):
        return False
    return (len(source) == 2 and isinstance(source[1], Real)) or any(map(_is_weighted, source))


def _refuse_lost_weight(effect: object, target: _Target) -> None:
    """Varied histograms stand as they are read, so one pattern of paths is wrong for a sample that has a weight."""
    path = effect.get("effect") if isinstance(effect, Mapping) else effect
    if target.is_weighted and is_path(path):
        raise HepfitError(
            f"sample {target.written_name!r} is scaled by a weight, and these histograms would not be; "
            "give them theirs, as in [path, 0.25], or [path, 1] if they have it already"
        )


def _at_mass(cross_sections: Mapping[object, object], mass: float) -> object:
    for key, cross_section in cross_sections.items():
        if str(key) in (mass_text(mass), str(float(mass))):
            return cross_section
    raise HepfitError(
        f"`cross_section` has none for the mass {mass_text(mass)}, only {listing(cross_sections)}; add it"
    )


def _effects_of(written: _Written) -> Iterator[tuple[Any, Place, list[_Target]]]:
    """Each effect of a systematic, with where it is written and what it acts on."""
    if is_effect(written.effects, written.samples):
        yield written.effects, written.place, _selected(written.effects, written.targets, written.place)
        return
    if not written.effects:
        raise HepfitError("it names no sample; give its effect, or remove it")
    for pattern, effect in written.effects.items():
        place = (*written.place, pattern)
        with blaming(place):
            targets = _fitting(pattern, written.targets)
        yield effect, place, _selected(effect, targets, place)


def _selected(effect: object, targets: list[_Target], place: Place) -> list[_Target]:
    """Those that its keys `channels` and `samples` leave."""
    if isinstance(effect, Mapping) and effect.get("channels") is not None:
        with blaming((*place, "channels")):
            names = chosen("channel", effect["channels"], dict.fromkeys(target.channel for target in targets))
        targets = [target for target in targets if target.channel in names]
    if isinstance(effect, Mapping) and effect.get("samples") is not None:
        with blaming((*place, "samples")):
            targets = _fitting(effect["samples"], targets)
    return targets


def _fitting(patterns: Any, targets: list[_Target]) -> list[_Target]:
    """Those that fit any of the patterns, each of which is for a sample or for 'channel/sample'."""
    samples = dict.fromkeys(target.written_name for target in targets)
    paths = {target: f"{target.channel}/{target.written_name}" for target in targets}
    found: set[_Target] = set()
    for pattern in patterns if isinstance(patterns, list | tuple) and patterns else [patterns]:
        if isinstance(pattern, str) and "/" in pattern and pattern not in samples:
            names = chosen("channel/sample", pattern, dict.fromkeys(paths.values()))
            found.update(target for target in targets if paths[target] in names)
        else:
            names = chosen("sample", pattern, samples)
            found.update(target for target in targets if target.written_name in names)
    return [target for target in targets if target in found]


def _require_own_inputs(effect: object, words: Mapping[str, str]) -> None:
    """Members of a family may have one size, but one histogram for all of them is a slip."""
    inner = effect.get("effect", effect) if isinstance(effect, Mapping) else effect
    sides = [inner.get(side) for side in SIDES] if isinstance(inner, Mapping) else [inner]
    is_size = inner == "free" or any(isinstance(side, Real) for side in sides)
    fields = fields_in(effect)
    if not is_size and "name" not in fields and not words.keys() <= set(fields):
        raise HepfitError(
            "all members of the family would be the same; put {name}, or the name's braces, in its effect"
        )

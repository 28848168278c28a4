"""The smallest parts of a config, and how they depend on each other."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from hepfit.config.document import Document, split_at_channel
from hepfit.config.sources import MATRICES, ROLES
from hepfit.inputs.bookings import Place
from hepfit.model.families import MASS
from hepfit.model.shape import Shape
from hepfit.workspace.short_form import BACKGROUND_SCALE, COMMON_KEYS, SIGNAL_STRENGTH

IMPLIED_NAMES = {
    "signal": ("signal", SIGNAL_STRENGTH, MASS),
    "background": ("background", BACKGROUND_SCALE, "gamma"),
    "sidebands": (BACKGROUND_SCALE,),
    "window": ("window",),
    "data": ("data",),
    "systematics": (),
}
"""The keys that bring samples and parameters into being, and those that each brings without spelling them."""
EFFECT_KEYS = {"hi", "lo", "formula"}
"""A systematic that has none of these has samples for its keys."""


class Entry(NamedTuple):
    place: Place
    value: object
    needs: list[str]
    """The names that it refers to."""


def entries_of(config: dict[str, Any]) -> Iterator[Entry]:
    """Each comes after those that it needs."""
    if "model" in config:
        yield Entry(("model",), config["model"], needs=[])
    histograms = _in_all_channels(config, ROLES)
    yield from sorted(histograms, key=lambda entry: isinstance(entry.value, Shape))  # shapes need an axis
    yield from _in_all_channels(config, tuple(key for key in COMMON_KEYS if key != "systematics"))
    yield from _in_all_channels(config, ("systematics",))
    for key in MATRICES:
        if key in config:
            yield Entry((key,), config[key], needs=["data", "background"])
    yield from _at_top_level(config, ("scale", "define", "with_poi"))
    if config.get("blind"):
        yield Entry(("blind",), config["blind"], needs=["window", "signal"])
    yield from _in_all_channels(config, ("veto",))
    yield from _at_top_level(config, ("mc_statistics", "fit_range", "poi", "parameters", "correlate"))
    yield from _at_top_level(config, ("mask", "groups", "rebin", "fix"))


def _at_top_level(config: dict[str, Any], keys: tuple[str, ...]) -> Iterator[Entry]:
    for key in keys:
        if isinstance(config.get(key), dict):
            for name, item in config[key].items():
                yield Entry((key, name), item, needs=names_in(item) if key == "groups" else [name])
        elif key in config:
            yield Entry((key,), config[key], needs=names_in(config[key]))


def _in_all_channels(config: dict[str, Any], keys: tuple[str, ...]) -> Iterator[Entry]:
    for name, form in config.get("channels", {}).items():
        yield from _in_channel(form, ("channels", name), keys)
    yield from _in_channel(config, (), keys)


def _in_channel(form: dict[str, Any], channel: Place, keys: tuple[str, ...]) -> Iterator[Entry]:
    for key in keys:
        if key not in form:
            continue
        if key == "data" or not isinstance(form[key], dict):
            yield Entry((*channel, key), form[key], needs=[])
            continue
        for name, item in form[key].items():
            if key == "systematics" and isinstance(item, dict) and EFFECT_KEYS.isdisjoint(item):
                for sample, effect in item.items():
                    yield Entry((*channel, key, name, sample), effect, needs=[sample])
            else:
                yield Entry((*channel, key, name), item, needs=[])


def names_in(value: object) -> list[str]:
    """The text that a value is, or that it has as items or keys."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, list | dict):
        return [name for name in value if isinstance(name, str)]
    return []


def with_entry(config: dict[str, Any], place: Place, value: object) -> dict[str, Any]:
    """A copy of nested dicts with one more entry."""
    key = str(place[0])
    if len(place) > 1:
        value = with_entry(config.get(key, {}), place[1:], value)
    return config | {key: value}


def has_no_axis(config: dict[str, Any], place: Place) -> bool:
    """Whether an entry at this place would be about histograms of which the config has none."""
    channel, (key, *_) = split_at_channel(place)
    if key in (*ROLES, "model"):
        return False
    if channel is not None:
        return channel not in config.get("channels", {})
    return config.keys().isdisjoint([*ROLES, "channels", "model"])


def may_be_lost(document: Document, names: list[str]) -> bool:
    """Whether one of these names may be unknown only because of a problem that is already listed.

    A faulty entry is in no model, so no model can say which parameters it would have made. Their names hold the
    entry's, with more after a punctuation mark: a shape's parameter, or a bin. A channel's name may stand in front.
    A pattern could have been meant for any of them, and a faulty formula could have brought any name.
    """
    if names and any(fault[:1] in (("scale",), ("define",)) for fault in document.faults):
        return True
    for lost in _lost_names(document):
        stem, is_family, _ = lost.partition("{")
        derived = re.compile(f"^{re.escape(stem)}" if is_family else rf"(^|_){re.escape(lost)}[\W_]")
        if any(name == lost or derived.search(name) or {"*", "?"} & set(name) for name in names):
            return True
    return False


def _lost_names(document: Document) -> set[str]:
    """The samples, systematics and parameters that the faulty entries would have brought."""
    lost: set[str] = set()
    for fault in document.faults:
        _, keys = split_at_channel(fault)
        if not keys:
            continue
        key, *inside = keys
        if key in IMPLIED_NAMES:
            lost.update(IMPLIED_NAMES[key])
            if inside:
                lost.add(str(inside[0]))
    return lost

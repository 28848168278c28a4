"""From the arguments of `Workspace` to its model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from hepfit.errors import HepfitError
from hepfit.model.channel import MAIN, Channel, Data, data_of
from hepfit.model.model import Model, Settings
from hepfit.workspace.blinding import Blind, blinded
from hepfit.workspace.channel_edits import cut
from hepfit.workspace.covariances import simplified
from hepfit.workspace.event_form import EventForm
from hepfit.workspace.expansion import Expansion
from hepfit.workspace.notes import flow_notes, signal_statistics_note, weight_notes
from hepfit.workspace.shape_yields import anchored
from hepfit.workspace.short_form import SIGNAL_STRENGTH, McStatistics, SpeltOut, spelt_out


@dataclass(frozen=True)
class Arguments:
    """What describes the channels. `None` is what was left out."""

    channels: object
    single: Mapping[str, object]
    """The data and samples of the only channel, or of all."""
    common: Mapping[str, object]
    """What all channels of the short form share, unless they say otherwise."""
    filling: Mapping[str, object]
    mc_statistics: McStatistics
    flow: str
    fit_range: Sequence[float] | None
    blind: Blind
    background_covariance: ArrayLike | None
    background_third_moments: ArrayLike | None

    @property
    def is_simplified(self) -> bool:
        return self.background_covariance is not None or self.background_third_moments is not None

    @property
    def is_short_form(self) -> bool:
        return self.channels is None or isinstance(self.channels, Mapping)


class Built(NamedTuple):
    model: Model
    data: Data
    settings: Settings
    warnings: list[str]
    notes: list[str]


def build(
    arguments: Arguments,
    poi: str | Sequence[str] | None,
    settings: Settings,
    executor: Any,
    cache: str | os.PathLike[str] | None,
) -> Built:
    if arguments.is_short_form:
        channels, data, notes = _of_short_form(arguments, executor, cache)
    else:
        channels, data, notes = _of_full_form(arguments)
    if not channels:
        raise HepfitError("`channels` must be a list of one or more Channel objects")
    if arguments.is_simplified:
        channels, own = simplified(channels, arguments.background_covariance, arguments.background_third_moments)
        settings = {name: {**own.get(name, {}), **settings.get(name, {})} for name in (*own, *settings)}
    pois = _pois(poi, channels)
    warnings = []
    if arguments.blind or isinstance(arguments.blind, list | tuple):
        done = blinded(Model(channels, pois, settings), data, arguments.blind)
        channels, warnings, notes = done.channels, done.warnings, notes + done.notes
    if any(channel.shapes for channel in channels) and (settings or arguments.fit_range is not None):
        parameters = Model(channels, pois, settings).parameters
        channels = [anchored(channel, parameters) for channel in channels]
    if arguments.fit_range is None:
        warnings += flow_notes(channels)
    else:
        channels = [cut(channel, arguments.fit_range) for channel in channels]
    if arguments.is_short_form:
        notes += weight_notes(channels)
    if arguments.is_short_form and arguments.mc_statistics is not False:
        notes += filter(None, [signal_statistics_note(channels)])
    model = Model(channels, pois, settings)
    return Built(model, data_of(channels), settings, warnings + model.notes, notes)


def _any_given(values: Iterable[object]) -> bool:
    return any(value is not None for value in values)


def _of_short_form(arguments: Arguments, executor: Any, cache: str | os.PathLike[str] | None) -> SpeltOut:
    options = {"flow": arguments.flow, "blind": arguments.blind, "fit_range": arguments.fit_range}
    written = {**arguments.single, **arguments.common, **arguments.filling, "channels": arguments.channels}
    expansion = Expansion(written | options)
    events = EventForm(expansion.form, written=expansion.written)
    form = events.filled(executor, None if cache is None else Path(cache).expanduser())
    forms = {MAIN: {role: form[role] for role in arguments.single}} if arguments.channels is None else form["channels"]
    common = {key: form[key] for key in arguments.common}
    mc_statistics = arguments.mc_statistics
    if mc_statistics is None and arguments.is_simplified:  # a covariance holds them
        mc_statistics = False
    result = spelt_out(forms, common, mc_statistics, arguments.flow, withhold_data=bool(arguments.blind))
    return result._replace(notes=result.notes + events.notes)


def _of_full_form(arguments: Arguments) -> SpeltOut:
    if _any_given(arguments.single.values()):
        raise HepfitError("with Channel objects, give the data and the samples inside each channel")
    of_short_form = [*arguments.common.values(), *arguments.filling.values(), arguments.mc_statistics]
    if _any_given(of_short_form) or arguments.flow != "drop" or arguments.is_simplified:
        raise HepfitError("with Channel objects, regions belong to a Channel and systematics to a Sample")
    given = [arguments.channels] if isinstance(arguments.channels, Channel) else arguments.channels
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise HepfitError(f"`channels` cannot be {given!r:.60}; to read a file, use hepfit.load")
    channels = list(given)
    if not all(isinstance(channel, Channel) for channel in channels):
        raise HepfitError("`channels` must be a list of one or more Channel objects")
    return SpeltOut(channels, data_of(channels), [])


def _pois(poi: str | Sequence[str] | None, channels: Sequence[Channel]) -> list[str]:
    if poi is not None:
        return [poi] if isinstance(poi, str) else list(poi)
    has_strength = any(SIGNAL_STRENGTH in channel.parameter_names() for channel in channels)
    return [SIGNAL_STRENGTH] if has_strength else []

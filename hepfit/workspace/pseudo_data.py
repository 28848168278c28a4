"""Channels whose data come from their own model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.model.channel import Channel
from hepfit.model.event_list import EventList
from hepfit.model.histogram import Histogram
from hepfit.model.model import Settings
from hepfit.model.parameter import Poisson
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

ROUNDING = 1e-9
"""A mean below this is zero."""


def injected(likelihood: "CompiledLikelihood", poi: str, strength: float, rng: Any) -> list[Channel]:
    """With a signal added to their data: its mean or, given `rng`, a draw."""
    with_signal = likelihood.expected({poi: strength})
    without = likelihood.expected({poi: likelihood.model.parameters[poi].background})
    generator, channels = np.random.default_rng(rng), []
    for channel in likelihood.channels:
        signal = with_signal[channel.name] - without[channel.name]
        if rng is not None:
            if (signal < 0).any():
                raise HepfitError(f"channel {channel.name!r}: a negative signal cannot be drawn; leave `rng` out")
            signal = channel.weights * generator.poisson(signal / channel.weights)
        channels.append(_with_added(channel, signal))
    return channels


def _with_added(channel: Channel, events: Array) -> Channel:
    if channel.data is None:
        return channel
    if channel.observables and channel.data.events is not None:
        return _with_events_on_nodes(channel, channel.data, events)
    counts = np.ma.masked_array(np.nan_to_num(channel.counts) + events, channel.masked_bins)
    variances = None
    if channel.event_weights is not None and channel.data.variances is not None:  # blinding estimates weights from them
        variances = np.maximum(channel.data.variances + channel.event_weights * events, 0.0)
    data = Histogram(counts, channel.edges, variances, origins=channel.data.origins)
    return replace(channel, data=data.without(channel.blinded) if channel.blinded.any() else data)


def _with_events_on_nodes(channel: Channel, data: Histogram, added: Array) -> Channel:
    """The real events of several observables stay where they are."""
    real, is_open = data.events, ~np.isnan(channel.counts)
    assert real is not None
    weights = np.append(np.ones(len(real)) if real.weights is None else real.weights, added[is_open])
    events = EventList.of(np.vstack([real.coordinates, channel.cells.nodes[is_open]]), weights, channel.observables)
    return replace(channel, data=replace(data, events=events).refilled(channel.edges))


def mean_channels(likelihood: "CompiledLikelihood", point: Array) -> list[Channel]:
    means, channels = likelihood.by_channel(likelihood.predict(point)), []
    for channel in likelihood.channels:
        counts = np.where(np.abs(means[channel.name]) < ROUNDING, 0.0, means[channel.name])
        data = Histogram(np.ma.masked_array(counts, channel.masked_bins), channel.edges)
        channels.append(replace(channel, data=data))
    return channels


def mean_constraints(likelihood: "CompiledLikelihood", point: Array) -> Settings:
    """The settings that centre each constraint on this point."""
    settings = {}
    for parameter, value in zip(likelihood.parameters, point.tolist(), strict=True):
        constraint = parameter.constraint
        if constraint and abs(value - constraint.centre) > 1e-12:
            observed = value * constraint.scale if isinstance(constraint, Poisson) else value
            settings[parameter.name] = {"constraint": replace(constraint, observed=observed)}
    return settings

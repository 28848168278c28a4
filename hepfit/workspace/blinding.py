"""Which data to blind, and their removal from every place that they have reached."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, listing, located, matching
from hepfit.formula.functions import evaluate
from hepfit.model.channel import Channel
from hepfit.model.event_weights import blinded_weights
from hepfit.model.histogram import BinMap, BlindedHistogram, Histogram
from hepfit.model.model import Model
from hepfit.model.modifiers import BinFormula, Factor, HistoSys, Modifier
from hepfit.model.origins import DataFile, Input, MixedBins, Origin, SharedEvents, in_common
from hepfit.model.parameter import Parameter
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.workspace.variations import Variation

Blind = bool | str | Sequence[bool | str]
"""`True` for the windows and the sensitive channels, the name of a whole channel, or a list of these."""
Bins = NDArray[np.bool_]

LEFT_OPEN = "channels that are not blinded: "
OPEN_SIGNIFICANCE = 1.0
"""A channel without a window stays open only if it expects less than this."""
OPEN_SHARE = 0.05
"""The open channels together hold less than this part of the sum of s^2 / b."""


@dataclass(frozen=True)
class Blinded:
    channels: list[Channel]
    warnings: list[str]
    """What was blinded besides the windows and the channels that were named."""
    notes: list[str]


def blinded(model: Model, data: Mapping[str, Histogram], blind: Blind) -> Blinded:
    """The model's channels with these data, less the blinded ones."""
    channels = {channel.name: channel for channel in model.channels}
    data = {name: each if each.events is None else each.refilled(channels[name].edges) for name, each in data.items()}
    warnings, notes = [], []
    hidden: dict[str, Bins] = {}
    by_default, whole = _asked_for(blind, list(channels))
    if by_default:
        hidden = {name: c.window.touched(c.edges) for name, c in channels.items() if c.window}
        sensitive = [name for name in _sensitive_channels(model, data) if name not in whole]
        if sensitive:
            warnings.append(f"channels with a signal but no window are blinded whole: {listing(sensitive, 100)}")
        whole += sensitive
    hidden |= {name: np.ones(channels[name].bins, dtype=bool) for name in whole}
    if not hidden:
        raise HepfitError(
            "no bin would be blinded, since no channel has a window or a signal; give a `window`, or name the channels"
        )
    warnings += _follow_into_other_data(data, hidden)
    left_open = [name for name in data if name not in hidden and not isinstance(data[name], BlindedHistogram)]
    if left_open:
        notes.append(LEFT_OPEN + listing(left_open, 100))

    secrets = {name: _Secret(data[name], bins) for name, bins in hidden.items() if name in data}
    new_channels = []
    for name, channel in channels.items():
        samples = []
        for sample in channel.samples:
            with located(f"channel {name!r}, sample {sample.name!r}"):
                samples.append(_without_secrets(sample, secrets))
            if samples[-1] is not sample:
                warnings.append(
                    f"channel {name!r}: sample {sample.name!r} is made from the data's own histogram, so its blinded "
                    "bins are interpolated from their neighbours; give a prediction that is independent of the data"
                )
        new_channels.append(_with_data(channel, samples, data.get(name), hidden.get(name)))
    return Blinded(new_channels, warnings, notes)


def _asked_for(blind: Blind, known: list[str]) -> tuple[bool, list[str]]:
    """Whether the default is asked for, and which channels by name."""
    if isinstance(blind, list | tuple) and not blind:
        raise HepfitError("`blind` is an empty list; name the channels, or give true or false")
    by_default, names = False, []
    for part in blind if isinstance(blind, list | tuple) else [blind]:
        if isinstance(part, str):
            with located("blind"):
                names += matching("channel", part, known)
        elif part == 1:
            by_default = True
        else:
            raise HepfitError("`blind` is true, false, or a list of the names of channels")
    return by_default, names


def _with_data(channel: Channel, samples: list[Sample], data: Histogram | None, hidden: Bins | None) -> Channel:
    """All data lose their under- and overflow, which may be another channel's window."""
    samples = [_without_flow_of_data(sample) for sample in samples]
    if data is None:
        return replace(channel, samples=tuple(samples))
    if hidden is None:
        return replace(channel, samples=tuple(samples), data=replace(data, flow=(0.0, 0.0)))
    sidebands = () if hidden.all() else channel.sidebands
    weights = channel.event_weights
    if weights is not None and not channel.observables:  # the events of several observables all have one weight
        weights = blinded_weights(weights, data, hidden)
    remaining = data.without(hidden)
    return replace(channel, samples=tuple(samples), data=remaining, sidebands=sidebands, event_weights=weights)


def _without_flow_of_data(sample: Sample) -> Sample:
    if not any(isinstance(origin, DataFile) for origin in sample.histogram.origins):
        return sample
    return Sample(sample.name, replace(sample.histogram, flow=(0.0, 0.0)), sample.modifiers)


# The choice of channels


def _sensitive_channels(model: Model, data: Mapping[str, Histogram]) -> list[str]:
    """The channels without a window, but for the least sensitive ones."""
    observed = [origin for histogram in data.values() for origin in histogram.origins]
    sensitivities = {channel.name: _sensitivity(model, channel, observed) for channel in model.channels}
    total = sum(filter(math.isfinite, sensitivities.values()))
    candidates = [channel.name for channel in model.channels if not channel.window]
    left_open, open_sum = set(), 0.0
    for name in sorted(candidates, key=lambda name: sensitivities[name]):
        open_sum += sensitivities[name]
        if open_sum > 0 and not (sensitivities[name] < OPEN_SIGNIFICANCE**2 and open_sum < OPEN_SHARE * total):
            break
        left_open.add(name)
    return [name for name in candidates if name not in left_open]


def _sensitivity(model: Model, channel: Channel, observed: Sequence[Origin]) -> float:
    """The sum of s^2 / b over its bins. It is infinite for a signal whose size cannot be told without the data."""
    per_bin = {name for names in model.parameters_by_bin(channel) for name in names}
    if not per_bin.isdisjoint(model.pois):
        return math.inf
    signals = [sample for sample in channel.samples if not sample.parameter_names().isdisjoint(model.pois)]
    if not any(sample.shape or sample.reach.any() for sample in signals):
        return 0.0
    if _has_signal_of_any_size(model, signals):
        return math.inf
    for sample in channel.samples:
        if (sample.shape and sample.shape.guessed) or in_common(sample.histogram.origins, observed):
            return math.inf
    try:
        background = _prediction(model, channel, model.hypothesis(0.0))
        strengths = {poi: _larger_signal(model.parameters[poi]) for poi in model.pois}
        signal = np.abs(_prediction(model, channel, strengths) - background)
    except HepfitError:  # the parameter of interest belongs to a shape, which is undefined there
        return math.inf
    if not signal.any() or not np.isfinite(signal).all():
        return math.inf
    variances = np.where(background > 0, background, signal)[signal > 0]
    return float(np.sum(signal[signal > 0] ** 2 / variances))


def _has_signal_of_any_size(model: Model, signals: Sequence[Sample]) -> bool:
    """As the coefficient of a new interaction has, whose nominal value is the background's."""
    acting = set(model.pois) & set().union(*(sample.parameter_names() for sample in signals))
    if any(model.parameters[poi].signal == model.parameters[poi].background for poi in acting):
        return True
    return any(isinstance(modifier, BinFormula) for sample in signals for modifier in sample.modifiers)


def _larger_signal(poi: Parameter) -> float:
    """Its start or its nominal signal, whichever is further from the background."""
    return max(poi.start, poi.signal, key=lambda value: abs(value - poi.background))


def _prediction(model: Model, channel: Channel, values: Mapping[str, float]) -> Array:
    """The samples with their factors, at these values and the other parameters' starts."""
    values = {name: parameter.start for name, parameter in model.parameters.items()} | dict(values)
    total = np.zeros(channel.bins)
    for sample in channel.samples:
        histogram = sample.shape.starting(values).histogram() if sample.shape else sample.histogram
        factors = [evaluate(modifier.formula, values) for modifier in sample.modifiers if isinstance(modifier, Factor)]
        with np.errstate(all="ignore"):
            total += histogram.values * math.prod(factors)
    return total


# The other places that the data have reached


@dataclass(frozen=True)
class _Secret:
    """A channel's data, and the bins that are to be blinded."""

    data: Histogram
    bins: Bins

    def found_in(self, origins: Sequence[Origin]) -> list[Origin]:
        """The origins of the blinded data that are among these."""
        found: list[Origin] = []
        for origin in in_common(self.data.origins, origins):
            if isinstance(origin, Input) or (
                isinstance(origin, SharedEvents) and (origin.in_window or self.bins.all())
            ):
                found.append(origin)
        return found

    def stands_in_for_data(self, sample: Sample) -> bool:
        """Whether neither the data nor this sample, which share a histogram, hold counts in the open bins."""
        histograms = [each for each in (self.data, sample.histogram) if len(each) == len(self.bins)]
        return all(np.any(each.values[~self.bins] % 1 > 0) for each in histograms)


def refuse_blinded_data(prediction: Histogram, data: Mapping[str, Histogram]) -> None:
    """For a prediction that is given after the data were blinded. Of their origin, those keep only the path."""
    for name, histogram in data.items():
        is_secret = isinstance(histogram, BlindedHistogram) and histogram.source
        if is_secret and in_common([Input(histogram.source)], prediction.origins):
            raise _would_show("it", name)


def _would_show(what: str, channel: str) -> HepfitError:
    return HepfitError(
        f"{what} is made from the blinded data of channel {channel!r}, and would show them; "
        "give a prediction that is independent of those data"
    )


def _follow_into_other_data(data: Mapping[str, Histogram], hidden: dict[str, Bins]) -> list[str]:
    """Blind the channels whose data hold blinded ones too, and say so."""
    warnings = []
    secrets = {name: _Secret(data[name], bins) for name, bins in hidden.items() if name in data}
    for source, secret in secrets.items():
        for name, histogram in data.items():
            found = secret.found_in(histogram.origins) if name != source else []
            if not found:
                continue
            before = hidden.get(name, np.zeros(len(histogram), dtype=bool))
            same_bins = len(histogram) == len(secret.bins) and all(isinstance(origin, Input) for origin in found)
            hidden[name] = before | secret.bins if same_bins else np.ones_like(before)
            if (hidden[name] != before).any():
                warnings.append(f"channel {name!r} holds blinded data of channel {source!r}, and is blinded too")
    return warnings


def _without_secrets(sample: Sample, secrets: Mapping[str, _Secret]) -> Sample:
    """The sample itself, unless it is made from blinded data."""
    varied = [origin for m in sample.modifiers if isinstance(m, HistoSys) for origin in m.origins or ()]
    unknown = np.zeros(len(sample.histogram), dtype=bool)
    for name, secret in secrets.items():
        in_nominal, in_variation = secret.found_in(sample.histogram.origins), secret.found_in(varied)
        has_events = any(isinstance(origin, SharedEvents) for origin in (*in_nominal, *in_variation))
        if not has_events and (secret.stands_in_for_data(sample) or not (in_nominal or in_variation)):
            continue
        if has_events or not in_nominal or len(secret.bins) != len(unknown) or (unknown | secret.bins).all():
            raise _would_show("it" if in_nominal else "a variation of it", name)
        unknown |= secret.bins
    if not unknown.any():
        return sample
    _refuse_mixed_bins(sample)
    interpolation = _Interpolation(np.arange(len(unknown) + 1), edges=sample.histogram.edges, unknown=unknown)
    interpolated = _with_whole_variations(sample).mapped(interpolation)
    nominal = replace(interpolated.histogram, flow=(0.0, 0.0), origins=())
    modifiers = [replace(m, origins=()) if isinstance(m, HistoSys) else m for m in interpolated.modifiers]
    return Sample(sample.name, nominal, modifiers)


def _refuse_mixed_bins(sample: Sample) -> None:
    for modifier in sample.modifiers:
        if isinstance(modifier, HistoSys) and any(isinstance(each, MixedBins) for each in modifier.origins or ()):
            raise HepfitError(
                f"it is made from the blinded data, which systematic {modifier.name!r} would show in its other bins, "
                "since it is smoothed or has lost its shape or its normalisation; "
                "leave `smooth`, `only` and `prune` out for it, or give a prediction that is independent of the data"
            )


def _with_whole_variations(sample: Sample) -> Sample:
    """The factor that was split from a varied histogram is a ratio of totals, which would show the blinded bins."""
    from_histograms = {m.name for m in sample.modifiers if isinstance(m, HistoSys) and m.origins}
    modifiers: list[Modifier] = []
    for modifier in sample.modifiers:
        if modifier.name not in from_histograms:
            modifiers.append(modifier)
        elif isinstance(modifier, HistoSys):
            whole = Variation.of_sample(sample, modifier.name)
            hi, lo = (whole.nominal + side for side in whole.sides)
            modifiers.append(replace(modifier, hi=hi, lo=lo, noise=None))
    return replace(sample, modifiers=modifiers)


@dataclass(frozen=True)
class _Interpolation(BinMap):
    """Keeps the bins, and gives the unknown ones a density that is linear between their known neighbours."""

    edges: Array = field(kw_only=True)
    unknown: Bins = field(kw_only=True)

    def gathered(self, values: Array) -> Array:
        widths, known = np.diff(self.edges), ~self.unknown
        centres = self.edges[:-1] + widths / 2
        estimates = widths * np.interp(centres, centres[known], values[known] / widths[known])
        return np.where(known, values, estimates)

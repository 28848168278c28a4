"""The short form of a workspace, spelled out as channels, samples and modifiers."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.inputs import root
from hepfit.inputs.bookings import Place
from hepfit.inputs.events import is_events
from hepfit.model.channel import MAIN, Channel, Data, sideband_regions
from hepfit.model.edges import grid_of
from hepfit.model.event_weights import weights_of
from hepfit.model.families import MASS, PEAKS
from hepfit.model.fine_bins import first_edges
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import BinErrors, Formula, Modifier, NormFactor, NormSys, ShapeFactor, StatError
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.sample import Sample
from hepfit.model.shape import EVENTS, Shape, shape_of
from hepfit.model.shape_names import FORMULA
from hepfit.workspace.effects import Varied, check_systematics, modifiers_of, names_samples
from hepfit.workspace.event_values import replaced
from hepfit.workspace.variations import Treatment, done_notes

SIGNAL_STRENGTH = "mu"
BACKGROUND_SCALE = "alpha"
SIGNAL_STATISTICS = "gamma_signal"
EVENT_KEYS = ("variable", "observables", "bins", "edges", "cut", "luminosity")
COMMON_KEYS = ("window", "sidebands", "systematics", "label", "symmetrise", "smooth", "prune", "split")
"""They stand in a channel, or at the top level for all."""
CHANNEL_KEYS = ("data", "signal", "background", *COMMON_KEYS)

Form = Mapping[str, Any]
"""The keys of one channel, or those that all share."""
McStatistics = bool | Literal["all"] | None


class SpeltOut(NamedTuple):
    channels: list[Channel]
    data: Data
    """Whole, even where the channel's own are withheld."""
    notes: list[str]


@root.kept_open()
def spelt_out(
    forms: Mapping[str, Form], common: Form, mc_statistics: McStatistics, flow: str, *, withhold_data: bool
) -> SpeltOut:
    """Channels from their short forms. `common` holds what they all share, unless they say otherwise.

    Data that are withheld, to be blinded, lend the channels only their bins.
    """
    if isinstance(mc_statistics, str) and mc_statistics != "all":
        raise HepfitError(f"mc_statistics must be True, False or 'all', not {mc_statistics!r}")
    samples = [_checked_samples(name, form) for name, form in forms.items()]
    check_systematics(common.get("systematics"), list(chain.from_iterable(samples)))
    has_sidebands = any(sideband_regions({**common, **form}.get("sidebands")) for form in forms.values())
    reader = _Reader(common, mc_statistics, flow, has_sidebands, withhold_data)
    channels = [reader.channel(name, form) for name, form in forms.items()]
    channels = _with_constraints_of_pruned(channels, reader.dropped)
    return SpeltOut(channels, reader.data, done_notes(reader.done) + reader.notes)


def has_bin_errors(sample: Sample) -> bool:
    return any(isinstance(modifier, BinErrors) for modifier in sample.modifiers)


def _with_constraints_of_pruned(channels: list[Channel], systematics: set[str]) -> list[Channel]:
    """A shape or a formula may use a systematic that is pruned from every sample. A factor of 1 keeps its term."""
    if not systematics:
        return channels
    lost = set(systematics)
    for channel in channels:
        for sample in channel.samples:
            lost -= {modifier.name for modifier in sample.modifiers}
    kept = []
    for channel in channels:
        if lost.isdisjoint(channel.parameter_names()):
            kept.append(channel)
            continue
        samples = []
        for sample in channel.samples:
            factors = [NormSys(name, 1.0, 1.0) for name in sorted(lost & sample.parameter_names())]
            samples.append(replace(sample, modifiers=(*sample.modifiers, *factors)))
        kept.append(replace(channel, samples=tuple(samples)))
    return kept


def _checked_samples(name: str, form: object) -> list[str]:
    """The names of a channel's samples."""
    with located(f"channel {name!r}"):
        if not isinstance(form, Mapping):
            raise HepfitError("describe it by a dict with `data`, `signal` and `background`")
        for key in form:
            choose("key", key, (*CHANNEL_KEYS, *EVENT_KEYS))
        signals, backgrounds = (samples_by_name(form.get(role), role) for role in ("signal", "background"))
        check_systematics(form.get("systematics"), [*signals, *backgrounds])
    return [*signals, *backgrounds]


class _Reader:
    def __init__(
        self, common: Form, mc_statistics: McStatistics, flow: str, has_sidebands: bool, withhold_data: bool
    ) -> None:
        self.common, self.mc_statistics, self.flow = common, mc_statistics, flow
        self.has_sidebands, self.withhold_data = has_sidebands, withhold_data
        self.data: dict[str, Histogram] = {}
        self.done: dict[str, list[str]] = {}
        """For each thing that was done to variations, those."""
        self.notes: list[str] = []
        self.dropped: set[str] = set()
        """The systematics of which nothing is left on some sample."""

    def channel(self, name: str, own: Form) -> Channel:
        form = {**self.common, **own}
        data, weights = None, None
        with located(f"channel {name!r}"):
            samples = []
            for sample, source in samples_by_name(form.get("signal"), "signal").items():
                samples.append(self._with_signal_statistics(_as_signal(self._sample(name, own, sample, source))))
            for sample, source in samples_by_name(form.get("background"), "background").items():
                samples.append(self._as_background(self._sample(name, own, sample, source)))
            if form.get("data") is not None:
                with located("data"):
                    data = self.data[name] = _ready_for_weights(Histogram.read(form["data"], flow=self.flow))
                weights = weights_of(data)
                if data.events is not None and self.mc_statistics is None:
                    samples = [self._without_statistics(name, sample) for sample in samples]
                if self.withhold_data:
                    data = emptied(data)
        label = form.get("label") or ""
        return Channel(name, samples, data, form.get("window"), form.get("sidebands"), label, event_weights=weights)

    def _sample(self, channel: str, own: Form, name: str, source: Any) -> Sample:
        modifiers: list[Modifier] = []
        if isinstance(source, Sample):
            source, modifiers = source.nominal, list(source.modifiers)
        with located(f"sample {name!r}"):
            if is_shape(source):
                source = shape_of(source)
            nominal = source if isinstance(source, Shape | PlacedShape) else Histogram.read(source, flow=self.flow)
            treatment = Treatment().updated(self.common).updated(own)
            for form in (self.common, own):
                for systematic, effects in (form.get("systematics") or {}).items():
                    if names_samples(effects) and name not in effects:
                        continue
                    with located(f"systematic {systematic!r}"):
                        effect = _effect_on(channel, name, effects)
                        made = modifiers_of(systematic, effect, nominal, treatment, self.flow)
                    modifiers += made.modifiers
                    if not made.modifiers:
                        self.dropped.add(systematic)
                    for what in made.done:
                        place = name if channel == MAIN else f"{channel}/{name}"
                        self.done.setdefault(what, []).append(f"{systematic} on {place}")
        return Sample(name, nominal, modifiers)

    def _without_statistics(self, channel: str, sample: Sample) -> Sample:
        """A template among events has no factor for each bin."""
        kept = [modifier for modifier in sample.modifiers if not isinstance(modifier, StatError)]
        if len(kept) == len(sample.modifiers) or not isinstance(sample.nominal, Histogram):
            return sample
        self.notes.append(
            f"channel {channel!r}: the MC statistics of {sample.name!r} are left out, since the data are unbinned; "
            "give the data `bins` to include them"
        )
        return replace(sample, modifiers=kept)

    def _with_signal_statistics(self, sample: Sample) -> Sample:
        """They have factors of their own. A factor shared with the backgrounds would be right only at mu = 1."""
        is_known = isinstance(sample.nominal, Histogram) and sample.nominal.variances is not None
        if self.mc_statistics != "all" or not is_known or has_bin_errors(sample):
            return sample
        return replace(sample, modifiers=(*sample.modifiers, StatError(SIGNAL_STATISTICS)))

    def _as_background(self, sample: Sample) -> Sample:
        """With the scale that side-bands measure, unless it has a free factor, and with its MC statistics."""
        if not isinstance(sample.nominal, Histogram):
            return sample
        modifiers = list(sample.modifiers)
        if self.has_sidebands and not any(isinstance(m, NormFactor | ShapeFactor | Formula) for m in modifiers):
            modifiers.insert(0, NormFactor(BACKGROUND_SCALE))
        is_wanted = bool(self.mc_statistics)
        if self.mc_statistics in (None, "all"):
            is_wanted = sample.histogram.variances is not None
        if is_wanted and not any(isinstance(modifier, StatError) for modifier in modifiers):
            modifiers.append(StatError())
        return replace(sample, modifiers=tuple(modifiers))


def _effect_on(channel: str, sample: str, effects: Any) -> object:
    """A systematic's effect on one sample."""

    def own(value: object, place: Place) -> object:
        return value.sources[channel, sample] if isinstance(value, Varied) else value

    return replaced(effects[sample] if names_samples(effects) else effects, (), own)


def _as_signal(sample: Sample) -> Sample:
    """Unless told otherwise, a signal shape has one event, so that `mu` counts them, and its peak is at `mass`."""
    shape = sample.nominal
    if isinstance(shape, Shape):
        settings = {EVENTS: shape.parameters.get(EVENTS, {"start": 1.0, "fixed": True})}
        if shape.function in PEAKS and FORMULA not in shape.parameters.get(MASS, {}):
            settings[MASS] = {"name": MASS, **shape.parameters.get(MASS, {})}
        sample = replace(sample, nominal=shape.with_settings(settings))
    return replace(sample, modifiers=(NormFactor(SIGNAL_STRENGTH), *sample.modifiers))


def _ready_for_weights(data: Histogram) -> Histogram:
    """Weighted events in fine bins, from which the weight of an event along the axis is estimated."""
    weights = None if data.events is None else data.events.weights
    if weights is None or not len(weights):
        return data
    if weights.min() < 0:
        raise HepfitError(
            "the events of an unbinned channel cannot have negative weights; give them `bins`, or fit them with "
            "`unbinned_fit`"
        )
    if not grid_of(data.edges):
        return data.refilled(first_edges((data.edges[0], data.edges[-1]), []))
    if weights.min() < weights.max():
        raise HepfitError("events of several observables must all have one weight; fit one observable, or drop them")
    return data


def emptied(data: Histogram) -> Histogram:
    """Data that lend a channel only their axis."""
    events = None if data.events is None else data.events.inside(data.edges, np.zeros(len(data), dtype=bool))
    return Histogram(np.zeros(len(data)), data.edges, label=data.label, source=data.source, origins=(), events=events)


def is_shape(source: Any) -> bool:
    """Whether this is a shape written as `{"shape": function, ...}`, rather than samples by name."""
    return isinstance(source, dict) and isinstance(source.get("shape"), str) and ".root" not in source["shape"]


def samples_by_name(sources: object, role: str) -> dict[str, Any]:
    if sources is None:
        return {}
    is_one_source = hasattr(sources, "classname") or is_shape(sources) or is_events(sources)  # uproot's are mappings
    if isinstance(sources, Mapping) and not is_one_source:
        return dict(sources)
    return {sources.name if isinstance(sources, Sample) else role: sources}

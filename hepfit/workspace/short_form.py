"""The short form of a workspace, spelled out as channels, samples and modifiers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, suggestion, warn
from hepfit.inputs import patterns, root
from hepfit.inputs.events import is_events
from hepfit.model.channel import MAIN, Channel, sideband_regions
from hepfit.model.event_list import EventList
from hepfit.model.event_weights import weights_of
from hepfit.model.families import MASS, PEAKS
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import Formula, HistoSys, Modifier, NormFactor, NormSys, ShapeFactor, StatError
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.sample import Sample
from hepfit.model.shape import EVENTS, FORMULA, Shape
from hepfit.workspace.variations import treated

SIGNAL_STRENGTH = "mu"
BACKGROUND_SCALE = "alpha"
SIDES = ("hi", "lo")
SUSPECT_FACTOR, IMPLAUSIBLE_FACTOR = 5.0, 20.0
TREATMENTS = ("symmetrise", "prune")
EVENT_KEYS = ("variable", "bins", "edges", "cut", "luminosity")
CHANNEL_KEYS = ("data", "signal", "background", "window", "sidebands", "systematics", "label", *TREATMENTS)

Record = dict[tuple[str, str], list[str]]
"""For a systematic and what was done to it, the samples."""


@dataclass(frozen=True)
class Varied:
    """One side of a systematic, filled from events, by channel and sample."""

    sources: dict[tuple[str, str], Any]


@dataclass(frozen=True)
class Built:
    channels: list[Channel]
    data: dict[str, Histogram]
    record: list[str]
    """What was symmetrised and pruned."""


@root.kept_open()
def build_channels(
    forms: Mapping[str, Mapping[str, Any]],
    common: Mapping[str, Any],
    mc_statistics: bool | None,
    flow: str,
    withhold_data: bool,
) -> Built:
    """Channels from their short forms. `common` holds what they all share, unless they say otherwise.

    Data that are withheld, to be blinded, lend the channels only their bins.
    """
    roles: dict[str, dict[str, dict[str, Any]]] = {}
    for name, form in forms.items():
        with located(f"channel {name!r}"):
            if not isinstance(form, Mapping):
                raise HepfitError("describe it by a dict with `data`, `signal` and `background`")
            for key in form:
                choose("key", key, (*CHANNEL_KEYS, *EVENT_KEYS))
            roles[name] = {role: samples_by_name(form.get(role), role) for role in ("signal", "background")}
            _check_systematics(form.get("systematics"), [s for role in roles[name].values() for s in role])
    _check_systematics(
        common.get("systematics"),
        [s for channel in roles.values() for role in channel.values() for s in role],
    )
    scaled = any(sideband_regions((dict(common) | dict(form)).get("sidebands")) for form in forms.values())
    channels, observed = [], {}
    record: Record = {}
    for name, form in forms.items():
        systematics = [*(common.get("systematics") or {}).items(), *(form.get("systematics") or {}).items()]
        form = {**common, **form}
        samples = []
        with located(f"channel {name!r}"):
            for role, sources in roles[name].items():
                for sample_name, source in sources.items():
                    sample = _sample(name, sample_name, source, systematics, form, flow, record)
                    samples.append(
                        _as_signal(sample) if role == "signal" else _as_background(sample, scaled, mc_statistics)
                    )
            data, weights = None, None
            if form.get("data") is not None:
                with located("data"):
                    data = observed[name] = Histogram.read(form["data"], flow=flow)
                    _refuse_unequal_weights(data)
                weights = weights_of(data)
                if withhold_data:
                    data = emptied(data)
        regions = form.get("window"), form.get("sidebands")
        channels.append(Channel(name, samples, data, *regions, form.get("label") or "", event_weights=weights))
    done = [f"systematic {name!r} is {what} for {', '.join(where)}" for (name, what), where in record.items()]
    return Built(channels, observed, done)


def _refuse_unequal_weights(data: Histogram) -> None:
    weights = None if data.events is None else data.events.weights
    if weights is not None and len(weights) and not 0 < weights.min() == weights.max():
        raise HepfitError(
            "the events of an unbinned channel must all have one positive weight; give them `bins`, or fit them with "
            "`unbinned_fit`"
        )


def emptied(data: Histogram) -> Histogram:
    """Data that lend a channel only their axis."""
    events = None if data.events is None else EventList(np.empty(0))
    return Histogram(np.zeros(len(data)), data.edges, label=data.label, source=data.source, origins=(), events=events)


def is_shape(source: Any) -> bool:
    """Whether this is a shape written as `{"shape": function, ...}`, rather than samples by name."""
    return isinstance(source, dict) and isinstance(source.get("shape"), str) and ".root" not in source["shape"]


def shape_of(source: Mapping[str, Any]) -> Shape:
    options = {key: value for key, value in source.items() if key != "shape"}
    for key in options.keys() & {"function", "self"}:
        raise HepfitError(f"a shape has no key {key!r}; give the function as `shape`, and parameters other names")
    return Shape(source["shape"], **options)


def samples_by_name(sources: Any, role: str) -> dict[str, Any]:
    if sources is None:
        return {}
    if (
        isinstance(sources, Mapping)
        and not hasattr(sources, "classname")
        and not (is_shape(sources) or is_events(sources))
    ):
        return dict(sources)
    return {sources.name if isinstance(sources, Sample) else role: sources}


def _check_systematics(systematics: Any, samples: list[str]) -> None:
    if not isinstance(systematics, Mapping | None):
        raise HepfitError("systematics must be like {'lumi': 0.02, 'jes': {'zz': {'hi': ..., 'lo': ...}}}")
    for name, effects in (systematics or {}).items():
        if isinstance(effects, Mapping) and not effects:
            raise HepfitError(f"systematic {name!r} names no sample; give its effect, or remove it")
        for sample in effects if names_samples(effects) else ():
            if sample in samples or sample in (*SIDES, *TREATMENTS):
                continue
            if str(sample).lower() in ("up", "down", "dn", "high", "low"):
                raise HepfitError(f"systematic {name!r} has the key {sample!r}; call its sides `hi` and `lo`")
            if effects.keys() & set(SIDES):
                with located(f"systematic {name!r}"):
                    choose("key", sample, (*SIDES, *TREATMENTS))
            raise HepfitError(
                f"systematic {name!r} names sample {sample!r}, which does not exist; {suggestion(sample, samples)}"
            )
        if names_samples(effects) and (stray := [key for key in effects if key not in samples]):
            raise HepfitError(
                f"systematic {name!r} has {listing(stray)} where a sample's name belongs; "
                "give `hi` and `lo`, with their options, for all samples or under each sample's name"
            )


def names_samples(effects: Any) -> bool:
    """Whether a systematic lists its samples, rather than giving one effect for all."""
    return isinstance(effects, Mapping) and set(effects) != {"formula"} and not _has_sides(effects)


def _has_sides(effect: Mapping[str, Any]) -> bool:
    return bool(effect.keys() & set(SIDES)) and effect.keys() <= {*SIDES, *TREATMENTS}


def _sample(
    channel: str,
    name: str,
    source: Any,
    systematics: list[tuple[str, Any]],
    form: Mapping[str, Any],
    flow: str,
    record: Record,
) -> Sample:
    source, modifiers = (source.nominal, list(source.modifiers)) if isinstance(source, Sample) else (source, [])
    with located(f"sample {name!r}"):
        source = shape_of(source) if is_shape(source) else source
        nominal = source if isinstance(source, Shape | PlacedShape) else Histogram.read(source, flow=flow)
        for systematic, effects in systematics:
            if not names_samples(effects) or name in effects:
                with located(f"systematic {systematic!r}"):
                    effect = effects[name] if names_samples(effects) else effects
                    effect = patterns.expanded(effect, channel=channel, sample=name)
                    if isinstance(effect, Mapping):
                        effect = {
                            k: v.sources[channel, name] if isinstance(v, Varied) else v for k, v in effect.items()
                        }
                    modifier, done = _modifier(systematic, effect, nominal, form, flow)
                    modifiers += [modifier] if modifier else []
                    if done:
                        record.setdefault((systematic, done), []).append(
                            name if channel == MAIN else f"{channel}/{name}"
                        )
    return Sample(name, nominal, modifiers)


def _modifier(name: str, effect: Any, nominal: Any, form: Mapping[str, Any], flow: str) -> tuple[Modifier | None, str]:
    """A relative uncertainty; hi and lo, as factors or as histograms; a formula; or "free". And what was done to it."""
    if isinstance(effect, str) and effect == "free":
        return NormFactor(name), ""
    if isinstance(effect, Mapping) and set(effect) == {"formula"}:
        return Formula(effect["formula"]), ""
    if isinstance(effect, Real):
        if not -1 < float(effect) < 1:
            raise HepfitError(
                f"{effect} is no relative uncertainty below 100%; write 0.05 for 5%, or give the factors hi and lo"
            )
        effect = 1 + float(effect), 1 - float(effect)
    if isinstance(effect, list | tuple) and len(effect) == 2:
        effect = dict(zip(SIDES, effect, strict=True))
    symmetrise, prune = ((effect if isinstance(effect, Mapping) else form).get(k, form.get(k)) for k in TREATMENTS)
    if not isinstance(symmetrise, bool | None):
        raise HepfitError(f"`symmetrise` is true or false, not {symmetrise!r:.60}")
    if not isinstance(effect, Mapping) or not _has_sides(effect) or not (symmetrise or effect.keys() >= set(SIDES)):
        given = f"{effect!r:.60}"
        if isinstance(effect, Mapping) and effect:
            given = f"a mapping of {listing(effect)}"
        elif isinstance(effect, list | tuple):
            given = f"a list of {len(effect)}"
        raise HepfitError(
            "give a relative uncertainty, both `hi` and `lo` (or one, with `symmetrise`), a `formula`, or 'free', "
            f"not {given}"
        )
    sides = {key: effect[key] for key in SIDES if key in effect}
    kind: type[NormSys | HistoSys] = NormSys
    if not all(isinstance(side, Real) for side in sides.values()):
        kind, sides = HistoSys, {k: s if _is_counts(s) else Histogram.read(s, flow=flow) for k, s in sides.items()}
    if kind is NormSys:
        _check_factors(name, sides)
    if not symmetrise and prune is None:
        return kind(name, **sides), ""
    return treated(kind, name, sides, nominal, bool(symmetrise), prune)


def _check_factors(name: str, factors: Mapping[str, float]) -> None:
    """Percentages, yields and relative uncertainties are often written where factors belong."""
    given = " and ".join(f"{side} = {factor:g}" for side, factor in factors.items())
    remedy = "a factor multiplies the sample, so write 1.05 for 5% more, or [105] for a yield of 105 in one bin"
    if max(factors.values()) >= IMPLAUSIBLE_FACTOR:
        raise HepfitError(f"{given} would be far too large; {remedy}. A NormSys takes any factor")
    if max(factors.values()) >= SUSPECT_FACTOR or 0 < max(factors.values()) <= 1 / SUSPECT_FACTOR:
        warn(f"systematic {name!r} has {given}; {remedy}")


def _is_counts(source: Any) -> bool:
    """Bare counts, which take the sample's edges."""
    return hasattr(source, "dtype") or (isinstance(source, list) and all(isinstance(x, Real) for x in source))


def _as_signal(sample: Sample) -> Sample:
    """Unless told otherwise, a signal shape has one event, so that `mu` counts them, and its peak is at `mass`."""
    if isinstance(shape := sample.nominal, Shape):
        settings = {EVENTS: shape.parameters.get(EVENTS, {"start": 1.0, "fixed": True})}
        if shape.function in PEAKS and FORMULA not in shape.parameters.get(MASS, {}):
            settings[MASS] = {"name": MASS, **shape.parameters.get(MASS, {})}
        sample = replace(sample, nominal=shape.with_settings(settings))
    return replace(sample, modifiers=(NormFactor(SIGNAL_STRENGTH), *sample.modifiers))


def _as_background(sample: Sample, scaled: bool, mc_statistics: bool | None) -> Sample:
    if not isinstance(sample.nominal, Histogram):
        return sample
    modifiers = list(sample.modifiers)
    if scaled and not any(isinstance(m, NormFactor | ShapeFactor | Formula) for m in modifiers):
        modifiers.insert(0, NormFactor(BACKGROUND_SCALE))
    wanted = sample.histogram.variances is not None if mc_statistics is None else mc_statistics
    if wanted and not any(isinstance(m, StatError) for m in modifiers):
        modifiers.append(StatError())
    return replace(sample, modifiers=tuple(modifiers))

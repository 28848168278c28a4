"""pyhf's JSON workspaces."""

import math
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, warn
from hepfit.formats.json_text import JsonObject
from hepfit.formats.settings import ParameterSettings, default_bounds
from hepfit.inputs.histograms import numbers
from hepfit.model.channel import Channel, data_of
from hepfit.model.histogram import Histogram
from hepfit.model.model import Model, bin_totals
from hepfit.model.modifiers import (
    HistoSys,
    Lumi,
    Modifier,
    NormFactor,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
)
from hepfit.model.parameter import Gaussian, Parameter, Poisson
from hepfit.model.sample import Sample, refuse_repeats
from hepfit.workspace import Workspace

VERSION = "1.0.0"
KINDS = ("normfactor", "lumi", "normsys", "histosys", "staterror", "shapesys", "shapefactor")
PER_BIN_SETTINGS = ("inits", "bounds", "auxdata", "sigmas", "factors")
OPEN_ENDS = tuple(float(f"1.000001e{power}") for power in range(1, 31))
NEARLY_ZERO = 1.000001e-10
STAND_INS = {
    NEARLY_ZERO: 0.0,
    **dict.fromkeys(OPEN_ENDS, math.inf),
    **{-end: -math.inf for end in OPEN_ENDS},
}
"""What hepfit writes for the bounds that pyhf cannot take, and what they stand for."""

Value = TypeVar("Value")


def read(spec: object, *, measurement: str | None = None) -> Workspace:
    """A workspace from parsed pyhf JSON. The first measurement is the default."""
    workspace = build(spec, measurement=measurement)
    for note in workspace.notes:
        warn(note)
    return workspace


def build(spec: object, *, measurement: str | None = None) -> Workspace:
    """As `read`, without warning of its notes."""
    if isinstance(spec, dict) and spec.get("version", VERSION) != VERSION:
        raise HepfitError(f"this is version {spec['version']!r} of pyhf's format; hepfit reads {VERSION}")
    specs = _by_name(spec, "channels")
    observations = _by_name(spec, "observations")
    measurements = _by_name(spec, "measurements")
    if not specs or not measurements:
        raise HepfitError("a pyhf workspace needs at least one channel and one measurement")
    if measurement is None:
        measurement = next(iter(measurements))
    choose("measurement", measurement, measurements)
    with located(f"measurement {measurement!r}"):
        config = required(measurements[measurement], "config", dict)
        entries = _by_name(config, "parameters")
        poi = required(config, "poi", str)
    lumi = _luminosity(entries.get("lumi", {}))
    channels = [_channel(name, item, observations, lumi, poi) for name, item in specs.items()]
    model = Model(channels, [], {})

    notes = [*model.notes, *_negative_yield_notes(model)]
    stray = [name for name in observations if name not in specs]
    if stray:
        notes.append(f"the observations {listing(stray)} belong to no channel and are ignored")
    members = _members(model)
    stray = [name for name in entries if name not in members]
    if stray:
        notes.append(f"the settings for {listing(stray)} name no parameter of the model and are ignored")
    poi_members = members.get(poi, [])
    if len(poi_members) > 1:
        raise HepfitError(f"the parameter of interest {poi!r} has {len(poi_members)} bins; name a single parameter")
    pois = [name for name in poi_members if name in model.parameters]
    if poi and not pois:
        notes.append(f"the parameter of interest {poi!r} is not in the model and is ignored")

    settings = default_bounds(model, pois)
    for name, entry in entries.items():
        if name not in members:
            continue
        with located(f"settings of parameter {name!r}"):
            for member, changes in _settings(entry, members[name], model).items():
                settings[member] = settings.get(member, {}) | changes
    return Workspace.of(model.configured(pois, settings), data_of(channels), settings, notes)


def _luminosity(entry: JsonObject) -> Lumi:
    """The modifier that every sample with a lumi gets."""
    if entry.get("sigmas") is None:
        return Lumi("lumi", None)
    sigma = float(numbers(entry["sigmas"], "lumi's sigmas")[0])
    if sigma == 0:  # its settings fix it and remove this constraint
        return Lumi("lumi", 1.0)
    return Lumi("lumi", sigma)


def _members(model: Model) -> dict[str, list[str]]:
    """What each name stands for: a parameter for itself, and a per-bin modifier for all its bins, inert ones too."""
    members = {name: [name] for name in model.parameters}
    for name, modifier in model.bin_modifiers.items():
        members.setdefault(modifier, []).append(name)
    return members


def _negative_yield_notes(model: Model) -> Iterator[str]:
    for channel in model.channels:
        for name, (modifier, contents, variances) in bin_totals(channel).items():
            negative = np.flatnonzero((contents < 0) & (variances > 0)).tolist()
            if negative:
                yield (
                    f"channel {channel.name!r}: the {type(modifier).__name__.lower()} {name!r} keeps its error on the "
                    f"negative yield in bin {listing(negative)}; pyhf drops it, so its results would differ"
                )


def required(item: object, key: str, kind: type[Value]) -> Value:
    if not isinstance(item, dict) or key not in item:
        raise HepfitError(f"{key!r} is missing; pyhf's format requires it here")
    value = item[key]
    if not isinstance(value, kind):
        raise HepfitError(f"{key!r} must be a {kind.__name__}, not a {type(value).__name__}")
    return value


def _by_name(parent: object, key: str) -> dict[str, JsonObject]:
    items = required(parent, key, list)
    with located(key):
        names = [required(item, "name", str) for item in items]
        refuse_repeats(names, "the name")
    return dict(zip(names, items, strict=True))


def _channel(name: str, spec: JsonObject, observations: dict[str, JsonObject], lumi: Lumi, poi: str) -> Channel:
    with located(f"channel {name!r}"):
        if name not in observations:
            raise HepfitError("it has no entry in 'observations'; add its data")
        samples = [_sample(sample, lumi, poi) for sample in _by_name(spec, "samples").values()]
        with located("observation"):
            data = Histogram(required(observations[name], "data", list), origins=())
    return Channel(name, samples, data)


def _sample(spec: JsonObject, lumi: Lumi, poi: str) -> Sample:
    with located(f"sample {spec['name']!r}"):
        histogram = Histogram(required(spec, "data", list), origins=())
        modifiers = [_modifier(modifier, lumi) for modifier in required(spec, "modifiers", list)]
    if len(histogram) == 1:  # there a shapefactor is a normfactor, and the parameter of interest keeps its name
        for index, modifier in enumerate(modifiers):
            if isinstance(modifier, ShapeFactor) and modifier.name == poi:
                modifiers[index] = NormFactor(poi)
    return Sample(spec["name"], histogram, modifiers)


def _modifier(spec: JsonObject, lumi: Lumi) -> Modifier:
    try:
        kind, name = spec["type"], spec["name"]
        if kind == "normsys":
            return NormSys(name, spec["data"]["hi"], spec["data"]["lo"])
        if kind == "histosys":
            hi = numbers(spec["data"]["hi_data"], "hi_data")
            lo = numbers(spec["data"]["lo_data"], "lo_data")
            return HistoSys(name, hi, lo, origins=())
    except (KeyError, TypeError):
        raise HepfitError(
            f"the modifier {spec!r:.100} is incomplete; it needs 'name', 'type' and 'data', "
            "with 'hi' and 'lo' for a normsys, 'hi_data' and 'lo_data' for a histosys"
        ) from None
    choose("modifier type", kind, KINDS)
    match kind:
        case "staterror":
            return StatError(name, numbers(spec.get("data"), f"the data of {name!r}"))
        case "shapesys":
            return ShapeSys(name, numbers(spec.get("data"), f"the data of {name!r}"))
        case "normfactor":
            return NormFactor(name)
        case "shapefactor":
            return ShapeFactor(name)
    if lumi.uncertainty is None:
        raise HepfitError("the lumi modifier needs its 'sigmas' among the measurement's parameters")
    return lumi


def _settings(entry: JsonObject, members: list[str], model: Model) -> dict[str, ParameterSettings]:
    """What an entry of the measurement says about each of the parameters that its name stands for."""
    for key in entry:
        choose("setting", key, ("name", "fixed", *PER_BIN_SETTINGS))
        if key in PER_BIN_SETTINGS and len(required(entry, key, list)) != len(members):
            raise HepfitError(f"{key!r} has {len(entry[key])} entries, but there are {len(members)} parameters")
    settings = {}
    for index, name in enumerate(members):
        if name not in model.parameters:
            continue
        stated = {key: entry[key][index] for key in PER_BIN_SETTINGS if key in entry}
        changes = ParameterSettings()
        if "inits" in stated:
            changes["start"] = stated["inits"]
        if "bounds" in stated:
            changes["bounds"] = _without_stand_ins(stated["bounds"])
        if "fixed" in entry:
            changes["fixed"] = required(entry, "fixed", bool)
        settings[name] = changes | _constraint(model.parameters[name], stated)
    first = next(iter(settings.values()), ParameterSettings())
    if all(changes == first for changes in settings.values()):  # by the modifier's name, they survive a rebin
        return {entry["name"]: first}
    return settings


def _without_stand_ins(bounds: Any) -> Any:
    """What is no pair of numbers stays as it is, for the model to refuse."""
    if not isinstance(bounds, list):
        return bounds
    return [STAND_INS.get(end, end) if isinstance(end, float) else end for end in bounds]


def _constraint(parameter: Parameter, stated: JsonObject) -> ParameterSettings:
    if stated.keys().isdisjoint(["auxdata", "sigmas", "factors"]):
        return {}
    old = parameter.constraint
    if old is None:
        raise HepfitError("a free factor has no constraint, so 'auxdata', 'sigmas' and 'factors' do not apply")
    observed = stated.get("auxdata", old.observed)
    if isinstance(old, Poisson):
        return {"constraint": Poisson(observed, stated.get("factors", old.scale))}
    if stated.get("sigmas") == 0:
        return {"start": observed, "fixed": True, "constraint": None}
    return {"constraint": Gaussian(observed, stated.get("sigmas", old.width))}

"""pyhf's JSON workspaces."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, warn
from hepfit.inputs.histograms import numbers
from hepfit.model.channel import Channel
from hepfit.model.histogram import Histogram
from hepfit.model.model import Model, bin_totals
from hepfit.model.modifiers import (
    POSITIVE,
    HistoSys,
    Lumi,
    Modifier,
    NormFactor,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
    Systematic,
)
from hepfit.model.parameter import Gaussian, Parameter, Poisson
from hepfit.model.sample import Sample, refuse_repeats
from hepfit.workspace import Workspace

SYSTEMATIC_BOUNDS = (-5.0, 5.0)
KINDS = ("normfactor", "lumi", "normsys", "histosys", "staterror", "shapesys", "shapefactor")
PER_BIN_SETTINGS = ("inits", "bounds", "auxdata", "sigmas", "factors")
OPEN_ENDS = tuple(float(f"1.000001e{power}") for power in range(1, 31))
NEARLY_ZERO = 1.000001e-10
STAND_INS = {NEARLY_ZERO: 0.0} | {sign * end: sign * math.inf for end in OPEN_ENDS for sign in (1, -1)}
"""What hepfit writes for the bounds that pyhf cannot take, and what they stand for."""


def read(spec: Any, *, measurement: str | None = None) -> Workspace:
    """A workspace from parsed pyhf JSON. The first measurement is the default."""
    workspace = build(spec, measurement=measurement)
    for note in workspace.notes:
        warn(note)
    return workspace


def build(spec: Any, *, measurement: str | None = None) -> Workspace:
    """As `read`, without warning of its notes."""
    if isinstance(spec, dict) and spec.get("version", "1.0.0") != "1.0.0":
        raise HepfitError(f"this is version {spec['version']!r} of pyhf's format; hepfit reads 1.0.0")
    specs = _by_name(spec, "channels")
    observations = _by_name(spec, "observations")
    measurements = _by_name(spec, "measurements")
    if not specs or not measurements:
        raise HepfitError("a pyhf workspace needs at least one channel and one measurement")
    measurement = next(iter(measurements)) if measurement is None else measurement
    choose("measurement", measurement, measurements)
    with located(f"measurement {measurement!r}"):
        config = required(measurements[measurement], "config", dict)
        entries = _by_name(config, "parameters")
        poi = required(config, "poi", str)
    sigmas = entries.get("lumi", {}).get("sigmas")
    lumi = Lumi("lumi", None if sigmas is None else float(numbers(sigmas, "lumi's sigmas")[0]) or 1.0)
    channels = [_channel(name, item, observations, lumi, poi) for name, item in specs.items()]
    model = Model(channels, [], {})

    notes = [*model.notes, *_negative_yield_notes(model)]
    if stray := [name for name in observations if name not in specs]:
        notes.append(f"the observations {listing(stray)} belong to no channel and are ignored")
    names = {name: [name] for name in model.parameters}
    for (_, modifier), members in model.bin_parameters.items():
        names[modifier] = list(dict.fromkeys(names.get(modifier, []) + members))
    if stray := [name for name in entries if name not in names]:
        notes.append(f"the settings for {listing(stray)} name no parameter of the model and are ignored")
    if len(names.get(poi, ())) > 1:
        raise HepfitError(f"the parameter of interest {poi!r} has {len(names[poi])} bins; name a single parameter")
    pois = [name for name in names.get(poi, ()) if name in model.parameters]
    if poi and not pois:
        notes.append(f"the parameter of interest {poi!r} is not in the model and is ignored")

    settings = default_bounds(model, pois)
    for name in entries:
        if name in names:
            with located(f"settings of parameter {name!r}"):
                for member, changes in _settings(entries[name], names[name], model).items():
                    settings[member] = settings.get(member, {}) | changes
    return Workspace.of(model.configured(pois, settings), settings, notes)


def _negative_yield_notes(model: Model) -> Iterator[str]:
    for channel in model.channels:
        for name, (modifier, contents, variances) in bin_totals(channel).items():
            negative = np.flatnonzero((contents < 0) & (variances > 0)).tolist()
            if negative:
                yield (
                    f"channel {channel.name!r}: the {type(modifier).__name__.lower()} {name!r} keeps its error on the "
                    f"negative yield in bin {listing(negative)}; pyhf drops it, so its results would differ"
                )


def default_bounds(model: Model, pois: list[str]) -> dict[str, dict[str, Any]]:
    """HistFactory's bounds where a file states none."""
    modifiers = (m for channel in model.channels for sample in channel.samples for m in sample.modifiers)
    systematics = {m.name: {"bounds": SYSTEMATIC_BOUNDS} for m in modifiers if isinstance(m, Systematic)}
    return {**{poi: {"bounds": POSITIVE} for poi in pois}, **systematics}


def required(item: Any, key: str, kind: type[Any]) -> Any:
    if not isinstance(item, dict) or key not in item:
        raise HepfitError(f"{key!r} is missing; pyhf's format requires it here")
    if not isinstance(item[key], kind):
        raise HepfitError(f"{key!r} must be a {kind.__name__}, not a {type(item[key]).__name__}")
    return item[key]


def _by_name(parent: Any, key: str) -> dict[str, Any]:
    items = required(parent, key, list)
    with located(key):
        names = [required(item, "name", str) for item in items]
        refuse_repeats(names, "the name")
    return dict(zip(names, items, strict=True))


def _channel(name: str, spec: Any, observations: dict[str, Any], lumi: Lumi, poi: str) -> Channel:
    with located(f"channel {name!r}"):
        if name not in observations:
            raise HepfitError("it has no entry in 'observations'; add its data")
        samples = []
        for sample_name, sample in _by_name(spec, "samples").items():
            with located(f"sample {sample_name!r}"):
                histogram = Histogram(required(sample, "data", list), origins=())
                modifiers = [_modifier(modifier, lumi) for modifier in required(sample, "modifiers", list)]
            if len(histogram) == 1:  # there a shapefactor is a normfactor, and the parameter of interest keeps its name
                modifiers = [NormFactor(poi) if type(m) is ShapeFactor and m.name == poi else m for m in modifiers]
            samples.append(Sample(sample_name, histogram, modifiers))
        with located("observation"):
            data = Histogram(required(observations[name], "data", list), origins=())
    return Channel(name, samples, data)


def _modifier(spec: Any, lumi: Lumi) -> Modifier:
    try:
        kind, name, data = spec["type"], spec["name"], spec.get("data")
        if kind == "normsys":
            return NormSys(name, data["hi"], data["lo"])
        if kind == "histosys":
            return HistoSys(name, numbers(data["hi_data"], "hi_data"), numbers(data["lo_data"], "lo_data"), origins=())
    except (KeyError, TypeError):
        raise HepfitError(
            f"the modifier {spec!r:.100} is incomplete; it needs 'name', 'type' and 'data', "
            "with 'hi' and 'lo' for a normsys, 'hi_data' and 'lo_data' for a histosys"
        ) from None
    choose("modifier type", kind, KINDS)
    if kind in ("staterror", "shapesys"):
        return (StatError if kind == "staterror" else ShapeSys)(name, numbers(data, f"the data of {name!r}"))
    if kind == "lumi" and lumi.uncertainty is None:
        raise HepfitError("the lumi modifier needs its 'sigmas' among the measurement's parameters")
    return lumi if kind == "lumi" else (NormFactor if kind == "normfactor" else ShapeFactor)(name)


def _settings(entry: dict[str, Any], names: list[str], model: Model) -> dict[str, dict[str, Any]]:
    for key in entry:
        choose("setting", key, ("name", "fixed", *PER_BIN_SETTINGS))
        if key in PER_BIN_SETTINGS and len(required(entry, key, list)) != len(names):
            raise HepfitError(f"{key!r} has {len(entry[key])} entries, but there are {len(names)} parameters")
    settings = {}
    for index, name in enumerate(names):
        if name not in model.parameters:
            continue
        stated = {key: entry[key][index] for key in PER_BIN_SETTINGS if key in entry}
        changes = {ours: stated[key] for key, ours in (("inits", "start"), ("bounds", "bounds")) if key in stated}
        if isinstance(ends := changes.get("bounds"), list):
            changes["bounds"] = [STAND_INS.get(end, end) if isinstance(end, float) else end for end in ends]
        if "fixed" in entry:
            changes["fixed"] = required(entry, "fixed", bool)
        settings[name] = changes | _constraint(model.parameters[name], stated)
    first = next(iter(settings.values()), {})
    if all(changes == first for changes in settings.values()):  # by the modifier's name, they survive a rebin
        return {entry["name"]: first}
    return settings


def _constraint(parameter: Parameter, stated: dict[str, Any]) -> dict[str, Any]:
    old = parameter.constraint
    if not stated.keys() & {"auxdata", "sigmas", "factors"}:
        return {}
    if old is None:
        raise HepfitError("a free factor has no constraint, so 'auxdata', 'sigmas' and 'factors' do not apply")
    observed = stated.get("auxdata", old.observed)
    if isinstance(old, Poisson):
        return {"constraint": Poisson(observed, stated.get("factors", old.scale))}
    if stated.get("sigmas") == 0:
        return {"start": observed, "fixed": True, "constraint": None}
    return {"constraint": Gaussian(observed, stated.get("sigmas", old.width))}

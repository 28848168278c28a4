"""Writing pyhf's JSON workspaces."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, listing, located
from hepfit.formats import saved
from hepfit.formats.pyhf import reader as pyhf_json
from hepfit.formats.pyhf.reader import NEARLY_ZERO, OPEN_ENDS, SYSTEMATIC_BOUNDS
from hepfit.model.channel import Channel
from hepfit.model.model import Model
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
)
from hepfit.model.parameter import Gaussian, Parameter, Poisson
from hepfit.model.sample import Sample
from hepfit.workspace import Workspace

DEFAULT_UPPER = 10.0
"""Where pyhf ends a factor that has no stated bound."""

OUTSIDE_THE_TESTS = {
    "edges": "bin edges",
    "variances": "histograms' variances",
    "flow": "under- and overflow",
    "label": "labels",
    "labels": "labels",
    "window": "the window",
    "sidebands": "the side-bands",
    "luminosity_scale": "the factor of the projection",
    "notes": "notes",
    "groups": "groups of parameters",
    "name": "the name of a staterror that channels with different samples share (each gets its own)",
    "bounds": "bounds that pyhf's tests cannot take (an unbounded parameter of interest ends at 0)",
    "constraint": "the constraints of fixed parameters",
    "uncertainty": "the luminosity's uncertainty as first given (its constraint is kept)",
}
"""What may be left out, since no CLs depends on it. Any other difference refuses the model."""


def write(workspace: Workspace) -> tuple[dict[str, Any], list[str]]:
    """The pyhf workspace with the same likelihood, and what it has no place for. It is read back to find that out."""
    if len(workspace.pois) > 1:
        raise _cannot(f"a second parameter of interest ({listing(workspace.pois)})")
    names = _staterror_names(workspace.channels)
    model = workspace.model
    channels = [_channel(channel, names) for channel in workspace.channels]
    if workspace.poi in {name for members in model.bin_parameters.values() for name in members}:
        raise _cannot(f"a per-bin parameter of interest ({workspace.poi!r})")
    config = {"poi": workspace.poi or "", "parameters": list(_entries(model, names))}
    spec = {
        "channels": channels,
        "observations": [{"name": channel.name, "data": channel.counts.tolist()} for channel in workspace.channels],
        "measurements": [{"name": "measurement", "config": config}],
        "version": "1.0.0",
    }
    lost = dict.fromkeys(_differences(saved.write(workspace), saved.write(pyhf_json.build(spec)), ""))
    if needed := [key for key in lost if key not in OUTSIDE_THE_TESTS]:
        raise _cannot(f"this model's {listing(needed)}")
    return spec, list(dict.fromkeys(OUTSIDE_THE_TESTS[key] for key in lost))


def _cannot(what: str) -> HepfitError:
    return HepfitError(f"pyhf JSON cannot hold {what}; the format 'hepfit' can")


def _differences(ours: Any, theirs: Any, key: str) -> Iterator[str]:
    """The fields in which two saved workspaces differ. Settings show in the parameters; a source only names a file."""
    if key in ("settings", "source") or ours == theirs:
        return
    if key not in OUTSIDE_THE_TESTS and isinstance(ours, dict) and isinstance(theirs, dict):
        for field in ours:
            yield from _differences(ours[field], theirs.get(field), key if field == "of" else field)
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=True):
            yield from _differences(one, other, key)
    else:
        yield key


def _staterror_names(channels: tuple[Channel, ...]) -> dict[tuple[str, str], str]:
    """New names by channel and modifier: pyhf needs the same samples to carry a staterror in all of its channels."""
    carriers: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for channel in channels:
        for sample in channel.samples:
            for modifier in (m for m in sample.modifiers if isinstance(m, StatError)):
                carriers[modifier.name][channel.name].add(sample.name)
    mixed = [name for name, samples in carriers.items() if len(set(map(frozenset, samples.values()))) > 1]
    names = {(channel, name): f"{name}_{channel}" for name in mixed for channel in carriers[name]}
    taken = {name for channel in channels for sample in channel.samples for name in sample.parameter_names()}
    if len(taken | {*names.values()}) < len(taken) + len(names):
        raise _cannot(f"the staterror {listing(mixed)} on different samples in different channels")
    return names


def _channel(channel: Channel, names: dict[tuple[str, str], str]) -> dict[str, Any]:
    with located(f"channel {channel.name!r}"):
        if channel.masked:
            raise _cannot("a masked channel")
        if channel.masked_bins.any():
            raise _cannot("masked bins")
        if channel.blinded.any():
            raise _cannot("blinded data")
        if not channel.samples:
            raise _cannot("a channel without samples")
        samples = []
        for sample in channel.samples:
            with located(f"sample {sample.name!r}"):
                if sample.shape:
                    raise _cannot(f"the shape {str(sample.shape.source)!r}")
                written = [_modifier(m, names.get((channel.name, m.name), m.name)) for m in sample.modifiers]
            samples.append({"name": sample.name, "data": sample.histogram.values.tolist(), "modifiers": written})
        if channel.data is None:
            raise _cannot("a channel without data")
    return {"name": channel.name, "samples": samples}


def _modifier(modifier: Modifier, name: str) -> dict[str, Any]:
    """Subclasses interpolate in other ways, so only the exact classes will do."""
    kind = type(modifier).__name__
    data: Any
    if type(modifier) is NormSys:
        data = {"hi": float(modifier.hi), "lo": float(modifier.lo)}
    elif type(modifier) is HistoSys:
        data = {"hi_data": modifier.hi.tolist(), "lo_data": modifier.lo.tolist()}
    elif type(modifier) is StatError or type(modifier) is ShapeSys:
        data = modifier.errors.tolist()
    elif type(modifier) in (NormFactor, ShapeFactor) or (type(modifier) is Lumi and name == "lumi"):
        data = None
    else:
        raise _cannot(f"the {kind} modifier {name!r}" + " under any name but 'lumi'" * (kind == "Lumi"))
    return {"name": name, "type": kind.lower(), "data": data}


def _entries(model: Model, names: dict[tuple[str, str], str]) -> Iterator[dict[str, Any]]:
    """The measurement's settings: all in which a parameter differs from what pyhf would make of its modifier."""
    defaults = Model(model.channels, [], {}).parameters
    sets: dict[str, tuple[type, dict[str, None]]] = {}
    counts: dict[str, float] = defaultdict(float)
    yields: dict[str, float] = defaultdict(float)
    for channel in sorted(model.channels, key=lambda channel: channel.name):
        for sample in channel.samples:
            for modifier in sample.modifiers:
                members = model.bin_parameters.get((channel.name, modifier.name), [modifier.name])
                name = names.get((channel.name, modifier.name), modifier.name)
                _, known = sets.setdefault(name, (type(modifier), {}))
                if type(modifier) is ShapeSys and (known or (modifier.errors < 0).any()):
                    raise _cannot(f"the shapesys {name!r} in several channels, or with a negative error")
                known.update(dict.fromkeys(members))
                if not isinstance(modifier, NormSys | HistoSys):
                    for member, count, content in _acted_on(channel, sample, members):
                        counts[member] += count
                        yields[member] += content
    for name, (kind, known) in sets.items():
        with located(f"parameter {name!r}"):
            if kind in (StatError, ShapeSys) and any(yields[m] < 0 for m in known if m in model.parameters):
                raise _cannot(f"a {kind.__name__.lower()} on a negative yield")
            each = [model.parameters.get(member) for member in known]
            entry = _constraints(kind, each, [defaults.get(member) for member in known])
            ends = [p and _bounds(kind, p, counts[p.name], yields[p.name], p.name in model.pois) for p in each]
            if any(ends):
                entry["bounds"] = [pair or _finite(kind, POSITIVE, 0.0) for pair in ends]
            if kind is Lumi or any(p.start != defaults[p.name].start for p in each if p):
                entry["inits"] = [p.start if p else 1.0 for p in each]
            if len(fixed := {p.fixed for p in each if p}) > 1:
                raise _cannot("a per-bin modifier with only some of its bins fixed")
            if True in fixed:
                entry["fixed"] = True
        if entry:
            yield {"name": name, **entry}


def _acted_on(channel: Channel, sample: Sample, members: list[str]) -> Iterator[tuple[str, float, float]]:
    """For each of a modifier's parameters, the events in the bins where it acts, and the sample's share."""
    contents = sample.histogram.values
    events = np.maximum(channel.counts, sum(other.histogram.values for other in channel.samples))
    if len(members) == 1:
        events, contents = events[contents != 0].sum(keepdims=True), contents.sum(keepdims=True)
    return zip(members, events.tolist(), contents.tolist(), strict=True)


def _constraints(kind: type, each: list[Parameter | None], defaults: list[Parameter | None]) -> dict[str, Any]:
    """A bin without a parameter gets pyhf's place-holder, 1."""
    stated: list[Any] = []
    for parameter, default in zip(each, defaults, strict=True):
        ours, usual = (p and p.constraint for p in (parameter, default))
        if parameter and parameter.fixed and ours is None and usual:  # one that adds nothing where it is held
            if isinstance(usual, Gaussian):
                ours = replace(usual, observed=parameter.start)
            elif isinstance(usual, Poisson):
                ours = replace(usual, observed=parameter.start * usual.scale)
        if type(ours) is not type(usual) or (kind in (NormSys, HistoSys) and getattr(ours, "width", 1) != 1):
            raise _cannot(f"a {kind.__name__.lower()} with the constraint {ours}")
        stated.append(ours)
    if kind is not Lumi and stated == [default and default.constraint for default in defaults]:
        return {}
    fields = {"auxdata": "observed"}
    if kind not in (NormSys, HistoSys):
        fields |= {"factors": "scale"} if kind is ShapeSys else {"sigmas": "width"}
    return {key: [float(getattr(constraint, field, 1.0)) for constraint in stated] for key, field in fields.items()}


def _bounds(kind: type, parameter: Parameter, events: float, content: float, is_poi: bool) -> list[float] | None:
    """Its bounds, or `None` where pyhf's default will do."""
    lower, upper = parameter.bounds
    if is_poi and lower == -math.inf:  # pyhf takes q-tilde only with the bound at 0
        lower = 0.0
    if parameter.fixed or is_poi:
        lower, upper = min(lower, parameter.start), max(upper, parameter.start)
    if kind in (NormSys, HistoSys):
        return None if (lower, upper) == SYSTEMATIC_BOUNDS else _finite(kind, (lower, upper), 100.0)
    if constraint := parameter.constraint:  # n events pull a factor up by at most 1 + n width^2
        reach = 1 + constraint.centre + 5 * constraint.width + events * constraint.width**2
    else:  # where its samples alone are far more than all that is seen or expected
        reach = 10 * (events + 10) / abs(content) if content else 1e6
    reach = max(reach, 2 * abs(parameter.start))
    if kind is not Lumi and (lower, upper) == POSITIVE and reach <= DEFAULT_UPPER:
        return None
    return _finite(kind, (lower, upper), reach)


def _finite(kind: type, bounds: tuple[float, float], reach: float) -> list[float]:
    """With stand-ins that the reader knows, since pyhf needs finite bounds and takes the logarithm of a shapesys."""
    reach = max(reach, *(2 * abs(end) for end in bounds if math.isfinite(end)), 0.0)
    far = next((end for end in OPEN_ENDS if end >= reach), OPEN_ENDS[-1])
    lower, upper = (end if math.isfinite(end) else math.copysign(far, end) for end in bounds)
    return [NEARLY_ZERO if lower == 0 and kind in (StatError, ShapeSys) else lower, upper]

"""Writing the settings of parameters as the entries of a pyhf measurement."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formats.json_text import JsonObject
from hepfit.formats.pyhf.reader import NEARLY_ZERO, OPEN_ENDS
from hepfit.formats.settings import SYSTEMATIC_BOUNDS
from hepfit.model.channel import Channel, Data
from hepfit.model.model import Model
from hepfit.model.modifiers import POSITIVE, HistoSys, Lumi, Modifier, NormSys, ShapeSys, StatError
from hepfit.model.parameter import AssumedBounds, Constraint, Gaussian, Parameter, Poisson
from hepfit.model.sample import Sample
from hepfit.results import Array

DEFAULT_UPPER = 10.0
"""Where pyhf ends a factor that has no stated bound."""
PLACEHOLDER = 1.0
"""What pyhf takes for each setting of a bin that has no parameter."""
SYSTEMATIC_REACH = 100.0
IDLE_REACH = 1e6
"""How far an unbounded systematic may go, and a free factor on samples that add up to nothing."""
SYSTEMATICS = (NormSys, HistoSys)
BIN_ERRORS = (StatError, ShapeSys)

NewNames = Mapping[tuple[str, str], str]
"""The names in the file of the modifiers that need another, by channel and modifier."""


@dataclass
class ParameterSet:
    """The parameters that pyhf knows by one name: a single one, or one for each bin."""

    kind: type[Modifier]
    members: dict[str, None] = field(default_factory=dict)
    """Their names, in order."""


@dataclass
class Scaled:
    """What a factor acts on."""

    events: float = 0.0
    """The events that are seen or expected in its bins, whichever are more."""
    content: float = 0.0
    """The yield of its own samples there."""


def cannot_hold(what: str) -> HepfitError:
    return HepfitError(f"pyhf JSON cannot hold {what}; the format 'hepfit' can")


def parameter_entries(model: Model, data: Data, new_names: NewNames) -> list[JsonObject]:
    """All in which a parameter differs from what pyhf would make of its modifier."""
    defaults = Model(model.channels, [], {}).parameters
    channels = sorted(model.channels_with(data), key=lambda channel: channel.name)  # the order of pyhf's bins
    scaled = _scaled_by_factors(model, channels)
    entries = []
    for name, parameter_set in _parameter_sets(model, channels, new_names).items():
        with located(f"parameter {name!r}"):
            entry = _entry(parameter_set, model, defaults, scaled)
        if entry:
            entries.append({"name": name, **entry})
    return entries


def _members(model: Model, channel: Channel, modifier: Modifier) -> list[str]:
    return model.bin_parameters.get((channel.name, modifier.name), [modifier.name])


def _parameter_sets(model: Model, channels: list[Channel], new_names: NewNames) -> dict[str, ParameterSet]:
    sets: dict[str, ParameterSet] = {}
    for channel in channels:
        for sample in channel.samples:
            for modifier in sample.modifiers:
                name = new_names.get((channel.name, modifier.name), modifier.name)
                if type(modifier) is ShapeSys and (name in sets or (modifier.errors < 0).any()):
                    raise cannot_hold(f"the shapesys {name!r} in several channels, or with a negative error")
                if name not in sets:
                    sets[name] = ParameterSet(type(modifier))
                sets[name].members.update(dict.fromkeys(_members(model, channel, modifier)))
    return sets


def _scaled_by_factors(model: Model, channels: list[Channel]) -> dict[str, Scaled]:
    scaled: dict[str, Scaled] = defaultdict(Scaled)
    for channel in channels:
        expected = sum(sample.histogram.values for sample in channel.samples)
        events = np.maximum(channel.counts, expected)
        for sample in channel.samples:
            for modifier in sample.modifiers:
                if not isinstance(modifier, SYSTEMATICS):
                    _add_sample(scaled, _members(model, channel, modifier), sample, events)
    return scaled


def _add_sample(scaled: dict[str, Scaled], members: list[str], sample: Sample, events: Array) -> None:
    contents = sample.histogram.values
    if len(members) == 1:  # one factor on all the bins that the sample fills
        events = events[contents != 0].sum(keepdims=True)
        contents = contents.sum(keepdims=True)
    for member, count, content in zip(members, events.tolist(), contents.tolist(), strict=True):
        scaled[member].events += count
        scaled[member].content += content


def _entry(
    parameter_set: ParameterSet, model: Model, defaults: Mapping[str, Parameter], scaled: Mapping[str, Scaled]
) -> JsonObject:
    """Each setting is a list over the set's members. Those of bins without a parameter are placeholders."""
    kind, members = parameter_set.kind, parameter_set.members
    parameters = {name: model.parameters[name] for name in members if name in model.parameters}
    if kind in BIN_ERRORS and any(scaled[name].content < 0 for name in parameters):
        raise cannot_hold(f"a {kind.__name__.lower()} on a negative yield")

    entry = _constraint_settings(parameter_set, parameters, defaults)

    bounds = {}
    for name, parameter in parameters.items():
        bounds[name] = _bounds(kind, parameter, scaled[name], name in model.pois)
    if any(bounds.values()):
        usual = _finite(kind, POSITIVE, 0.0)
        entry["bounds"] = [bounds.get(name) or list(usual) for name in members]

    starts = {name: parameter.start for name, parameter in parameters.items()}
    if kind is Lumi or any(start != defaults[name].start for name, start in starts.items()):
        entry["inits"] = _listed(members, starts)

    if _is_fixed(parameters):
        entry["fixed"] = True
    return entry


def _listed(members: Iterable[str], values: Mapping[str, float]) -> list[float]:
    return [float(values.get(name, PLACEHOLDER)) for name in members]


def _is_fixed(parameters: Mapping[str, Parameter]) -> bool:
    """pyhf has one flag for a whole set."""
    fixed = [parameter.fixed for parameter in parameters.values()]
    if any(fixed) and not all(fixed):
        raise cannot_hold("a per-bin modifier with only some of its bins fixed")
    return any(fixed)


def _constraint_settings(
    parameter_set: ParameterSet, parameters: Mapping[str, Parameter], defaults: Mapping[str, Parameter]
) -> JsonObject:
    """None, where pyhf's defaults will do. The luminosity has no defaults."""
    kind, members = parameter_set.kind, parameter_set.members
    constraints = {}
    for name, parameter in parameters.items():
        constraint = _constraint(kind, parameter, defaults[name].constraint)
        if constraint is not None:
            constraints[name] = constraint
    are_defaults = all(constraint == defaults[name].constraint for name, constraint in constraints.items())
    if are_defaults and kind is not Lumi:
        return {}

    observed = {name: constraint.observed for name, constraint in constraints.items()}
    settings: JsonObject = {"auxdata": _listed(members, observed)}
    if kind is ShapeSys:
        scales = {name: each.scale for name, each in constraints.items() if isinstance(each, Poisson)}
        settings["factors"] = _listed(members, scales)
    elif kind not in SYSTEMATICS:
        widths = {name: constraint.width for name, constraint in constraints.items()}
        settings["sigmas"] = _listed(members, widths)
    return settings


def _constraint(kind: type[Modifier], parameter: Parameter, usual: Constraint | None) -> Constraint | None:
    """pyhf needs the kind that the modifier usually has. A fixed parameter without one gets one that adds nothing."""
    constraint = parameter.constraint
    if parameter.fixed and constraint is None:
        if isinstance(usual, Gaussian):
            constraint = replace(usual, observed=parameter.start)
        elif isinstance(usual, Poisson):
            constraint = replace(usual, observed=parameter.start * usual.scale)
    has_other_width = kind in SYSTEMATICS and constraint is not None and constraint.width != 1
    if type(constraint) is not type(usual) or has_other_width:
        raise cannot_hold(f"a {kind.__name__.lower()} with the constraint {constraint}")
    return constraint


def _bounds(kind: type[Modifier], parameter: Parameter, scaled: Scaled, is_poi: bool) -> list[float] | None:
    """Its bounds, or `None` where pyhf's default will do."""
    lower, upper = parameter.bounds
    is_assumed = isinstance(parameter.bounds, AssumedBounds)
    if is_poi and is_assumed and upper == math.inf and 0 <= parameter.start <= DEFAULT_UPPER:
        return None
    is_stated_poi = is_poi and lower == 0 and not is_assumed
    if is_poi and lower == -math.inf:  # pyhf takes q-tilde only with the bound at 0
        lower = 0.0
    if parameter.fixed or is_poi:
        lower, upper = min(lower, parameter.start), max(upper, parameter.start)
    if kind in SYSTEMATICS:
        if (lower, upper) == SYSTEMATIC_BOUNDS:
            return None
        return _finite(kind, (lower, upper), SYSTEMATIC_REACH)
    reach = max(_reach(parameter, scaled), 2 * abs(parameter.start))
    if kind is not Lumi and (lower, upper) == POSITIVE and reach <= DEFAULT_UPPER and not is_stated_poi:
        return None
    return _finite(kind, (lower, upper), reach)


def _reach(factor: Parameter, scaled: Scaled) -> float:
    """A value that no fit takes a factor to."""
    constraint = factor.constraint
    if constraint:  # n events pull it up by at most 1 + n width^2; five sigma are added to that
        return 1 + constraint.centre + 5 * constraint.width + scaled.events * constraint.width**2
    if not scaled.content:
        return IDLE_REACH
    return 10 * (scaled.events + 10) / abs(scaled.content)  # its samples alone are ten times the events, and 100 more


def _finite(kind: type[Modifier], bounds: tuple[float, float], reach: float) -> list[float]:
    """With stand-ins that the reader knows, since pyhf needs finite bounds and takes the logarithm of a shapesys."""
    for end in bounds:
        if math.isfinite(end):
            reach = max(reach, 2 * abs(end))
    far = next((end for end in OPEN_ENDS if end >= reach), OPEN_ENDS[-1])
    lower, upper = bounds
    if math.isinf(lower):
        lower = math.copysign(far, lower)
    if math.isinf(upper):
        upper = math.copysign(far, upper)
    if lower == 0 and kind in BIN_ERRORS:
        lower = NEARLY_ZERO
    return [lower, upper]

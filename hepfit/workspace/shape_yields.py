"""What a shape's yield refers to, as its parameter is fixed or freed, and its channel is cut or scaled.

A free yield is the number of events in the channel's bins. One that is fixed or constrained is a prediction: it loses
what is cut off the axis, and grows with the luminosity.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from hepfit.model.channel import Channel
from hepfit.model.model import Model, Settings
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.workspace.editing import Parts


def free_yields(model: Model) -> set[str]:
    return {shape.yield_name for shape in model.shapes if shape.yield_name and shape.has_free_yield(model.parameters)}


def anchored(channel: Channel, parameters: Mapping[str, Parameter]) -> Channel:
    """With an anchor for each shape whose yield these parameters state, and for no other."""
    return channel.with_shapes(lambda shape: shape.anchored_for(parameters))


def with_yields_as_events(parts: Parts, names: Iterable[str]) -> Parts:
    """With the scale of these yields' shapes moved into their starts and bounds. No prediction changes."""
    factors = {}
    for name in names:
        factor = _scale_of_yield(parts.model, name)
        if factor != 1:
            factors[name] = factor
    if not factors:
        return parts

    def without_scale(shape: PlacedShape) -> PlacedShape:
        if shape.yield_name not in factors:
            return shape
        parameters = [
            _scaled(each, shape.scale) if each.name == shape.yield_name else each for each in shape.parameters
        ]
        return replace(shape, parameters=tuple(parameters), scale=1.0)

    settings = dict(parts.settings)
    for name in factors.keys() & settings.keys():
        scaled = _scaled(parts.model.parameters[name], factors[name])
        numbers = {"start": scaled.start, "bounds": scaled.bounds}
        settings[name] = {field: numbers.get(field, value) for field, value in settings[name].items()}
    return _with(parts, [channel.with_shapes(without_scale) for channel in parts.channels], settings)


def with_yields_freed(parts: Parts, changes: Settings) -> Parts:
    """Ready for these changes: the yields that they set free are the events in the bins."""
    if not any(shape.yield_name in changes for shape in parts.model.shapes):
        return parts
    changed = parts.model.configured(parts.model.pois, changes)
    freed = free_yields(changed) - free_yields(parts.model)
    if not freed:
        return parts
    parts = with_yields_as_events(parts, freed)
    return _with(parts, [anchored(channel, changed.parameters) for channel in parts.channels], parts.settings)


def _scale_of_yield(model: Model, name: str) -> float:
    """The factor that its shapes have in common. It is 1 for a parameter that is also a strength, or in a formula."""
    if name in model.pois:
        return 1.0
    scales = set()
    for sample in model.samples:
        if name not in sample.parameter_names():
            continue
        shape = sample.shape
        is_in_modifier = any(name in modifier.names() for modifier in sample.modifiers)
        if is_in_modifier or shape is None or shape.yield_name != name or name in shape.formula.names():
            return 1.0
        scales.add(shape.scale)
    return scales.pop() if len(scales) == 1 else 1.0


def _scaled(parameter: Parameter, factor: float) -> Parameter:
    lower, upper = parameter.bounds
    return replace(parameter, start=factor * parameter.start, bounds=(factor * lower, factor * upper))


def _with(parts: Parts, channels: Iterable[Channel], settings: Settings) -> Parts:
    model = Model(channels, parts.model.pois, settings, parts.model.definitions)
    return parts._replace(model=model, settings=settings)

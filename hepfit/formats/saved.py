"""hepfit's own saved workspace: the fields of the model's classes, as JSON.

An object is `{"type": its class, field: value, ...}`. A field that a file lacks takes its default, so a new field or
modifier needs nothing here. Renaming one, or changing its meaning, needs a new `VERSION` and a reader for the old one.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formula import tree
from hepfit.formula.functions import FUNCTIONS
from hepfit.inputs.histograms import numbers
from hepfit.model import modifiers
from hepfit.model.channel import Channel
from hepfit.model.edges import described, grid_of
from hepfit.model.histogram import BlindedHistogram, Histogram, finite
from hepfit.model.model import Model
from hepfit.model.parameter import Gaussian, Parameter, Poisson, SplitGaussian
from hepfit.model.sample import Sample
from hepfit.model.shape import PlacedShape, Shape
from hepfit.workspace import Workspace

FORMAT, VERSION = "hepfit-workspace", 1
MOST_OPERATIONS = 100_000


def is_saved(document: Any) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def write(workspace: Workspace) -> dict[str, Any]:
    """Everything in a workspace. Its parameters are listed as they stand, whatever later defaults may be."""
    parts = {"channels": workspace.channels, "pois": workspace.pois, "parameters": [*workspace.parameters.values()]}
    parts |= {name: getattr(workspace, name) for name in Workspace.__annotations__ if name != "model"}
    return {"format": FORMAT, "version": VERSION, **{name: _encoded(part) for name, part in parts.items()}}


def read(document: dict[str, Any]) -> Workspace:
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise HepfitError(f"the saved workspace is damaged: its version is {version!r:.60}; save it again")
    if version > VERSION:
        raise HepfitError(f"this saved workspace has version {version}, and hepfit reads {VERSION}; upgrade hepfit")
    try:
        return _workspace(**{key: _decoded(part) for key, part in document.items() if key not in ("format", "version")})
    except (HepfitError, TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise HepfitError(
            f"the saved workspace is damaged, or from a newer hepfit ({error}); save it again, or upgrade hepfit"
        ) from None


def _workspace(channels: Any, pois: Any, parameters: Any, settings: Any, notes: Any, **others: Any) -> Workspace:
    if not channels or not all(isinstance(note, str) for note in notes):
        raise HepfitError("it needs one or more channels, and notes that are text")
    model = Model(channels, pois, {})
    stated = {parameter.name: parameter for parameter in parameters}
    held = _unlisted_shape_factors(model, stated)
    settings = settings | {name: {"fixed": True} for name in held}
    stated |= {name: model.parameters[name].changed({"fixed": True}) for name in held}
    if odd := sorted(stated.keys() ^ model.parameters.keys()):
        raise HepfitError(f"its parameters and its channels disagree about {listing(odd)}")
    for name, changes in settings.items():
        model.members(name)
        for key in changes.keys():  # noqa: SIM118 (it must be a mapping)
            choose("setting", key, [field.name for field in fields(Parameter)])
    model.parameters.update(stated)
    return Workspace.of(model, settings, notes, **others)


def _unlisted_shape_factors(model: Model, stated: Mapping[str, Parameter]) -> list[str]:
    """Version 0.1 gave a shapefactor no parameter in a bin that only a variation fills. Held, it does nothing."""
    names = []
    for channel in model.channels:
        for sample in channel.samples:
            for modifier in sample.modifiers:
                if isinstance(modifier, modifiers.ShapeFactor):
                    members = model.bin_parameters[channel.name, modifier.name]
                    names += [
                        name for name, content in zip(members, sample.histogram.values, strict=True) if not content
                    ]
    return [name for name in names if name in model.parameters and name not in stated]


def _encoded(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "infinity", "sign": 1 if value > 0 else -1}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray):
        array = {"type": "array", "of": [None if math.isnan(x) else x for x in value.tolist()]}
        return array | ({"grid": [axis.tolist() for axis in grid]} if (grid := grid_of(value)) else {})
    if isinstance(value, Mapping):
        return {"type": "mapping", "of": {key: _encoded(item) for key, item in value.items()}}
    if isinstance(value, list | tuple | range):
        return [_encoded(item) for item in value]
    if isinstance(value, tree.Node):
        return {"type": "formula", "postfix": list(_postfix(value))}
    kind = type(value)
    if not is_dataclass(value) or _CLASSES.get(kind.__name__) is not kind:
        raise HepfitError(f"a {kind.__name__} cannot be saved, since a file holds no code; use hepfit's own classes")
    stored = [field.name for field in fields(value) if field.name != "origins"]  # they hold only in this process
    return {"type": kind.__name__, **{name: _encoded(getattr(value, name)) for name in stored}}


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    kind = value.get("type", "")
    if kind == "mapping":
        return {key: _decoded(item) for key, item in value["of"].items()}
    if kind == "array":
        return described(
            numbers(value["of"], "an array"), (), tuple(numbers(x, "edges") for x in value.get("grid", ()))
        )
    choose("type", kind, _BUILDERS)
    with located(f"{kind} {value['name']!r:.60}" if "name" in value else kind):
        given = {key: _decoded(item) for key, item in value.items() if key not in ("type", "origins")}
        for field in fields(_CLASSES[kind]) if kind in _CLASSES else ():
            if field.name not in given:
                continue
            if field.type is float:
                finite(given[field.name], field.name)
            elif field.type in (str, bool) and type(given[field.name]) is not field.type:
                raise HepfitError(f"{field.name} cannot be {given[field.name]!r:.60}")
            elif field.name in _CONTENTS and isinstance(given[field.name], str | tuple):
                raise HepfitError(f"{field.name} must be held in the file")  # a constructor would take it as a path
        return _BUILDERS[kind](**given)


def _postfix(node: tree.Node) -> Iterator[Any]:
    """A formula as a flat list, since it may be deeper than JSON: numbers, `[name]`, and operations on the last few."""
    for argument in node.arguments:
        yield from _postfix(argument)
    yield node.operation if node.arguments else [node.value] if node.operation == "name" else _encoded(node.value)


def _formula(postfix: tuple[Any, ...]) -> tree.Node:
    if len(postfix) > MOST_OPERATIONS:
        raise HepfitError(f"it has more than {MOST_OPERATIONS} terms")
    stack: list[tree.Node] = []
    for word in postfix:
        if isinstance(word, str):
            choose("operation", word, FUNCTIONS)
            stack.append(tree.call(word, *reversed([stack.pop() for _ in range(FUNCTIONS[word][0])])))
        else:
            stack.append(tree.name(*word) if isinstance(word, tuple) else tree.constant(word))
    (formula,) = stack
    return formula


def _channel(samples: tuple[Sample, ...], **others: Any) -> Channel:
    """Its shapes keep their starts, which a new channel would search for again."""
    channel = Channel(samples=[Sample(sample.name, sample.histogram) for sample in samples], **others)
    vars(channel)["samples"] = samples
    return channel


def _shape(function: str, order: int | None, edges: Any, parameters: dict[str, Any]) -> Shape:
    return Shape(function, order=order, edges=edges, **parameters)


def _placed_shape(edges: Any, **others: Any) -> PlacedShape:
    shape = PlacedShape(edges=Histogram(np.zeros(len(edges) - 1), edges).edges, **others)
    for name in (*shape.formula.names(), *shape.defaults, *[shape.events] * (shape.events is not None)):
        choose("parameter", name, [*shape.starts, "x"])
    if not isinstance(shape.source, Shape):
        raise HepfitError("its source must be a Shape")
    return shape


def _parameter(name: str, start: float, bounds: Any, fixed: bool, constraint: Any) -> Parameter:
    return Parameter(name).changed({"start": start, "bounds": bounds, "fixed": fixed, "constraint": constraint})


def _histogram(kind: type[Histogram]) -> Callable[..., Histogram]:
    def build(flow: tuple[float, float], **others: Any) -> Histogram:
        below, above = flow
        return kind(flow=(finite(below, "flow"), finite(above, "flow")), **others)

    return build


_CONTENTS = ("nominal", "data", "hi", "lo", "errors")
_CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Channel, Sample, Histogram, BlindedHistogram, Shape, PlacedShape),
        *(Parameter, Gaussian, SplitGaussian, Poisson),
        *(kind for kind in vars(modifiers).values() if isinstance(kind, type) and issubclass(kind, modifiers.Modifier)),
    )
    if kind.__name__ not in ("Modifier", "Factor", "Systematic", "BinFactor", "BinErrors")
}
"""All that a file can make."""
_BUILDERS: dict[str, Callable[..., Any]] = {
    **_CLASSES,
    "Channel": _channel,
    "Shape": _shape,
    "PlacedShape": _placed_shape,
    "Parameter": _parameter,
    "Histogram": _histogram(Histogram),
    "BlindedHistogram": _histogram(BlindedHistogram),
    "formula": _formula,
    "infinity": lambda sign: math.copysign(math.inf, sign),
}

"""All that a saved workspace holds, field by field.

These tags and fields are the file format, whatever the classes are called. A new field is `optional`, since older files
lack it. Taking one away, or changing its meaning, needs a new `VERSION` and a migration.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.formats.saved.kinds import (
    Bound,
    Flag,
    Integer,
    Kind,
    ListOf,
    MappingOf,
    Number,
    Numbers,
    OneOf,
    OrNull,
    Postfix,
    Record,
    Text,
)
from hepfit.formula import tree
from hepfit.formula.integrals import free_variables
from hepfit.model import modifiers
from hepfit.model.cells import NODES, Cells
from hepfit.model.channel import Channel
from hepfit.model.event_list import EventList
from hepfit.model.given_shape import GivenShape
from hepfit.model.histogram import BlindedHistogram, Histogram
from hepfit.model.joint_shape import MOST_OBSERVABLES, JointShape, observable
from hepfit.model.parameter import (
    AssumedBounds,
    Constraint,
    CorrelatedGaussian,
    Gaussian,
    Parameter,
    Poisson,
    SplitGaussian,
)
from hepfit.model.placed_shape import Anchor, PlacedShape
from hepfit.model.sample import Sample
from hepfit.model.shape import Shape
from hepfit.results import Array

FORMAT, VERSION = "hepfit-workspace", 1

TEXT, FLAG, NUMBER, ARRAY = Text(), Flag(), Number(), Numbers()
RANGE = ListOf(Bound(), 2)

# Parameters

GAUSSIAN_FIELDS: dict[str, Kind] = {"observed": NUMBER, "width": NUMBER}
CONSTRAINT = OneOf(
    Record("Gaussian", Gaussian, GAUSSIAN_FIELDS),
    Record("CorrelatedGaussian", CorrelatedGaussian, GAUSSIAN_FIELDS | {"group": TEXT, "loadings": ListOf(NUMBER)}),
    Record("SplitGaussian", SplitGaussian, {"observed": NUMBER, "below": NUMBER, "above": NUMBER}),
    Record("Poisson", Poisson, {"observed": NUMBER, "scale": NUMBER}),
)


class _ConstraintSetting:
    """A constraint, or a Gaussian's fields as a config has them."""

    as_mapping = MappingOf(GAUSSIAN_FIELDS)

    def write(self, value: Constraint | Mapping[str, float]) -> object:
        if isinstance(value, Mapping):
            return self.as_mapping.write(value)
        return CONSTRAINT.write(value)

    def read(self, stored: object) -> Any:
        if isinstance(stored, dict) and stored.get("type") == "mapping":
            return self.as_mapping.read(stored)
        return CONSTRAINT.read(stored)


class _Bounds:
    """A pair of ends. Those that a model file did not state are tagged."""

    assumed = Record("AssumedBounds", AssumedBounds, {"lower": Bound(), "upper": Bound()})

    def __init__(self, stated: Kind) -> None:
        self.stated = stated

    def write(self, value: object) -> object:
        if isinstance(value, AssumedBounds):
            return self.assumed.write(value)
        return self.stated.write(value)

    def read(self, stored: object) -> Any:
        if isinstance(stored, dict):
            return self.assumed.read(stored)
        return self.stated.read(stored)


def _parameter(name: str, **settings: Any) -> Parameter:
    return Parameter(name).changed(settings)


HYPOTHESES: dict[str, Kind] = {"background": NUMBER, "signal": NUMBER}
PARAMETER = Record(
    "Parameter",
    Parameter,
    {
        "name": TEXT,
        "start": NUMBER,
        "bounds": _Bounds(RANGE),
        "fixed": FLAG,
        "constraint": OrNull(CONSTRAINT),
        **HYPOTHESES,
    },
    build=_parameter,
    optional=list(HYPOTHESES),
)
CHANGES: dict[str, Kind] = {
    "start": NUMBER,
    "bounds": _Bounds(ListOf(OrNull(Bound()), 2)),
    "fixed": OrNull(FLAG),
    "constraint": OrNull(_ConstraintSetting()),
}
SETTINGS = MappingOf(MappingOf(CHANGES | HYPOTHESES))
SHAPE_SETTINGS = MappingOf(MappingOf(CHANGES | {"name": TEXT, "formula": TEXT}))

# Histograms and shapes


def _event_list(
    x: Array, weights: Array | None, others: Array | None = None, observables: tuple[str, ...] = ()
) -> EventList:
    columns = [each for each in (x, weights, others) if each is not None]
    if any(len(each) != len(x) or not np.isfinite(each).all() for each in columns):
        raise HepfitError("its events must be finite, and have a weight each or none")
    return EventList.of(x if others is None else np.column_stack([x, others]), weights, observables)


class _Others:
    """A list of the events' values for each further observable."""

    columns = ListOf(Numbers(may_be_empty=True))

    def write(self, value: Array) -> object:
        return self.columns.write(value.T)

    def read(self, stored: object) -> Array:
        columns = self.columns.read(stored)
        if len(set(map(len, columns))) != 1:
            raise HepfitError("its events must have a value of each observable")
        return np.column_stack(columns)


EVENT_LIST = Record(
    "EventList",
    EventList,
    {"x": Numbers(True), "weights": OrNull(Numbers(True)), "others": OrNull(_Others()), "observables": ListOf(TEXT)},
    build=_event_list,
    optional=["others", "observables"],
)
HISTOGRAM_FIELDS: dict[str, Kind] = {
    "values": ARRAY,
    "edges": ARRAY,
    "variances": OrNull(ARRAY),
    "label": TEXT,
    "flow": ListOf(NUMBER, 2),
    "source": TEXT,
    "labels": ListOf(TEXT),
    "events": OrNull(EVENT_LIST),
    "masked": OrNull(ListOf(FLAG)),
}
LATER_FIELDS = ("events", "masked")
HISTOGRAM = Record("Histogram", Histogram, HISTOGRAM_FIELDS, optional=LATER_FIELDS)
BLINDED_HISTOGRAM = Record("BlindedHistogram", BlindedHistogram, HISTOGRAM_FIELDS, optional=LATER_FIELDS)


class _NameOrFormula:
    def write(self, value: tree.Node) -> object:
        return value.value if value.operation == "name" else Postfix().write(value)

    def read(self, stored: object) -> tree.Node:
        return tree.name(stored) if isinstance(stored, str) else Postfix().read(stored)


def _shape(
    function: str,
    order: int | None,
    edges: Array | None,
    parameters: dict[str, Any],
    parts: Mapping[str, Shape] = {},
    template: Histogram | None = None,
) -> Shape:
    arguments = parameters | dict(parts)
    for name in arguments.keys() & {"self", "function", "order", "edges"}:
        raise HepfitError(f"{name!r} is no parameter of a shape")
    return Shape(template or function, order=order, edges=edges, **arguments)


def _checked_edges(edges: Array) -> Array:
    return Histogram(np.zeros(max(len(edges) - 1, 1)), edges).edges


def _placed_shape(edges: Array, **others: Any) -> PlacedShape:
    return _checked_shape(PlacedShape(edges=_checked_edges(edges), **others), observables=1)


def _joint_shape(edges: Array, axes: tuple[Array, ...], order: int, **others: Any) -> PlacedShape:
    is_grid = order in (1, NODES) and all(len(axis) % order == 1 % order for axis in axes)
    if not is_grid or not 1 < len(axes) <= MOST_OBSERVABLES or math.prod(len(a) - 1 for a in axes) != len(edges) - 1:
        raise HepfitError("its axes do not make its cells")
    cells = Cells(tuple(_checked_edges(axis)[::order] for axis in axes), order)
    return _checked_shape(JointShape(edges=cells.edges, order=order, **others), observables=len(axes))


def _checked_shape(shape: PlacedShape, observables: int) -> PlacedShape:
    known = {observable(number).value for number in range(observables)}
    if not free_variables(shape.formula) <= known:
        raise HepfitError("its formula uses an observable that it lacks")
    used = [*shape.formula.names(), *shape.defaults]
    if shape.events is not None:
        used += shape.events.names()
    if shape.anchor and shape.anchor.position is not None:
        used.append(shape.anchor.position)
    for name in used:
        choose("parameter", name, [*shape.starts, "x"])
    return shape


def _shape_record(depth: int) -> Record:
    """The density of a further observable may have a resolution, and nothing lies deeper."""
    fields: dict[str, Kind] = {"function": TEXT, "order": OrNull(Integer()), "edges": OrNull(ARRAY)}
    fields["parameters"] = SHAPE_SETTINGS
    later: dict[str, Kind] = {"template": OrNull(HISTOGRAM)}
    if depth:
        later["parts"] = MappingOf(_shape_record(depth - 1))
    return Record("Shape", Shape, fields | later, build=_shape, optional=list(later))


SHAPE = _shape_record(depth=2)
ANCHOR = Record("Anchor", Anchor, {"span": ListOf(NUMBER, 2), "position": OrNull(TEXT), "value": NUMBER})
PLACED_SHAPE = Record(
    "PlacedShape",
    PlacedShape,
    {
        "source": OneOf(SHAPE, Record("GivenShape", GivenShape, {"function": TEXT, "has_threshold": FLAG})),
        "formula": Postfix(),
        "parameters": ListOf(PARAMETER),
        "events": OrNull(_NameOrFormula()),
        "scale": NUMBER,
        "edges": ARRAY,
        "defaults": MappingOf(NUMBER),
        "anchor": OrNull(ANCHOR),
        "normalised": FLAG,
    },
    build=_placed_shape,
    optional=["anchor", "normalised"],
    ignored=["grid"],
)
JOINT_FIELDS = {**PLACED_SHAPE.fields, "axes": ListOf(ARRAY), "order": Integer()}
JOINT_SHAPE = Record("JointShape", JointShape, JOINT_FIELDS, build=_joint_shape)

# Modifiers

FACTORS: dict[str, Kind] = {"name": TEXT, "hi": NUMBER, "lo": NUMBER}
VARIATIONS: dict[str, Kind] = {"name": TEXT, "hi": ARRAY, "lo": ARRAY, "noise": OrNull(ARRAY)}
BIN_ERRORS: dict[str, Kind] = {"name": TEXT, "errors": ARRAY, "sigmas": OrNull(NUMBER)}
MODIFIER = OneOf(
    Record("Formula", modifiers.Formula, {"name": TEXT, "whole": OrNull(Postfix())}, optional=["whole"]),
    Record("Choice", modifiers.Choice, {"name": TEXT, "value": Integer(), "penalty": NUMBER}),
    Record("NamedFactors", modifiers.NamedFactors, {"name": TEXT, "bin_names": ListOf(TEXT)}),
    Record("NormFactor", modifiers.NormFactor, {"name": TEXT}),
    Record("Lumi", modifiers.Lumi, {"name": TEXT, "uncertainty": OrNull(NUMBER)}),
    Record("NormSys", modifiers.NormSys, FACTORS),
    Record("LogNormal", modifiers.LogNormal, FACTORS),
    Record("HistoSys", modifiers.HistoSys, VARIATIONS, optional=["noise"]),
    Record("Parabola", modifiers.Parabola, VARIATIONS),
    Record(
        "BinFormula",
        modifiers.BinFormula,
        {"name": TEXT, "terms": ListOf(Postfix()), "coefficients": ListOf(ARRAY), "contents": ARRAY},
    ),
    Record(
        "Morph",
        modifiers.Morph,
        VARIATIONS | {"logarithmic": FLAG, "smooth_range": NUMBER, "normalised": FLAG},
        optional=["noise"],
    ),
    Record("ShapeFactor", modifiers.ShapeFactor, {"name": TEXT}),
    Record("StatError", modifiers.StatError, BIN_ERRORS, optional=["sigmas"]),
    Record("BinShift", modifiers.BinShift, BIN_ERRORS, optional=["sigmas"]),
    Record("ShapeSys", modifiers.ShapeSys, BIN_ERRORS, optional=["sigmas"]),
)

# Channels


def _channel(samples: tuple[Sample, ...], data: Histogram | None, unbinned: bool = False, **others: Any) -> Channel:
    """Its shapes keep their starts, and its events their bins. A new channel would find both again."""
    histograms = [Sample(sample.name, sample.histogram) for sample in samples]
    observables = [len(sample.shape.axes) if isinstance(sample.shape, JointShape) else 0 for sample in samples]
    if set(observables) - {len(others.get("observables", ()))}:
        raise HepfitError("its samples must have its observables")
    if any(observables):
        edges = histograms[0].histogram.edges
        if data and data.events is not None and data.events.coordinates.shape[1] != observables[0]:
            raise HepfitError("its events must have a value of each observable")
        data = data and replace(data, edges=edges)
    channel = Channel(samples=histograms, data=data and replace(data, events=None), **others)
    if unbinned != (data.events is not None if data else unbinned) or (unbinned and not all(s.shape for s in samples)):
        raise HepfitError("an unbinned channel must have shapes for samples, and events for data")
    vars(channel).update(samples=samples, data=data, unbinned=unbinned)
    return channel


SAMPLE = Record(
    "Sample",
    Sample,
    {"name": TEXT, "nominal": OneOf(HISTOGRAM, PLACED_SHAPE, JOINT_SHAPE), "modifiers": ListOf(MODIFIER)},
)
CHANNEL = Record(
    "Channel",
    Channel,
    {
        "name": TEXT,
        "samples": ListOf(SAMPLE),
        "data": OrNull(OneOf(HISTOGRAM, BLINDED_HISTOGRAM)),
        "window": OrNull(RANGE),
        "sidebands": ListOf(RANGE),
        "label": TEXT,
        "masked": FLAG,
        "bin_mask": OrNull(ListOf(FLAG)),
        "luminosity_scale": NUMBER,
        "event_weights": OrNull(ARRAY),
        "unbinned": FLAG,
        "floored": FLAG,
        "at_centres": FLAG,
        "observables": ListOf(TEXT),
    },
    build=_channel,
    optional=["bin_mask", "luminosity_scale", "event_weights", "unbinned", "floored", "at_centres", "observables"],
)

WORKSPACE: dict[str, Kind] = {
    "channels": ListOf(CHANNEL),
    "pois": ListOf(TEXT),
    "parameters": ListOf(PARAMETER),
    "settings": SETTINGS,
    "notes": ListOf(TEXT),
    "groups": MappingOf(ListOf(TEXT)),
    "definitions": MappingOf(Postfix()),
}
"""The top level, beside `format` and `version`."""

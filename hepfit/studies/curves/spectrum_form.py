"""The model of one spectrum, spelled out as a workspace of one channel."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formula import tree
from hepfit.model.channel import data_of
from hepfit.model.function_shape import placed_function
from hepfit.model.model import Model
from hepfit.model.modifiers import Formula
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.sample import Sample
from hepfit.model.shape import EVENTS, SETTINGS, Shape
from hepfit.model.starts import find_starts
from hepfit.results import Array
from hepfit.studies.curves.spectrum_data import SpectrumData
from hepfit.workspace import Workspace

ONLY = "model"
"""The name of a component that is the whole model."""
Changes = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class SpectrumForm:
    """Components that are each normalised over the range. Unless it is extended, their fractions add up to one."""

    data: SpectrumData
    shapes: Mapping[str, PlacedShape]
    """Each has a yield, which only an extended fit uses."""
    extended: bool
    changes: Changes
    """The user's `start`."""

    @classmethod
    def of(cls, data: SpectrumData, model: object, extended: bool, start: object) -> Self:
        if not data.total > 0 and not data.is_subtracted:
            remedy = "check the input"
            if data.is_unbinned:
                remedy = "fill a histogram with these weights and their variances, and use binned_fit"
            raise HepfitError(f"the data add up to {data.total:g} events, so there is nothing to fit; {remedy}")
        changes, edges = _changes(start), data.histogram.edges
        if not isinstance(model, Mapping):
            with located("the model"):
                shapes = {ONLY: _placed(model, edges, "", changes, extended)}
        elif model and all(isinstance(name, str) and name.isidentifier() for name in model):
            shapes = {}
            for name, given in model.items():
                with located(f"component {name!r}"):
                    shapes[name] = _placed(given, edges, f"{name}_", changes, extended)
        else:
            raise HepfitError("a mixture is like {'signal': 'gaussian', 'background': 'exponential'}: one word a name")
        form = cls(data, _with_shared_settings(shapes), extended, changes)
        known = [name for shape in shapes.values() for name in shape.formula.names() if name != "x"] + form.sizes
        for name in changes:
            choose("parameter in `start`", name, known)
        return form

    @property
    def sizes(self) -> list[str]:
        """The names of the yields, or of all fractions but the last."""
        if self.extended:
            return [name for shape in self.shapes.values() if shape.events for name in shape.events.names()]
        return [f"{name}_fraction" for name in list(self.shapes)[:-1]]

    def size_of(self, component: str) -> tree.Node:
        """Its yield or its fraction."""
        if self.extended:
            return self.shapes[component].events or tree.constant(1)
        fractions = dict(zip(self.shapes, map(tree.name, self.sizes), strict=False))
        if component in fractions:
            return fractions[component]
        rest = tree.constant(1)
        for fraction in fractions.values():
            rest -= fraction
        return rest

    def own_parameters(self, component: str) -> list[Parameter]:
        """The free parameters that shape this component and no other."""
        others = {name for key, shape in self.shapes.items() if key != component for name in shape.starts}
        shape = self.shapes[component]
        own = set(shape.formula.names()) - others
        return [parameter for parameter in shape.parameters if parameter.name in own and not parameter.fixed]

    def without(self, component: str) -> Self:
        return replace(self, shapes={name: shape for name, shape in self.shapes.items() if name != component})

    @property
    def has_free_total(self) -> bool:
        """A plain fit holds the total at that of the data, unless those leave it uncertain."""
        return not self.extended and (self.data.is_subtracted or not self.data.seen.all())

    # Starts

    def suggested_starts(self) -> dict[str, float]:
        """For every free parameter, from a search on the data's bins."""
        searched = []
        for name, shape in self.shapes.items():
            own = [p for p in shape.parameters if p.name in shape.formula.names()]
            free = {p.name: p.start for p in own if not p.fixed and not p.constraint}
            amount = Parameter(f"({name})")
            free[amount.name] = amount.start
            searched.append(replace(shape, parameters=(*own, amount), events=tree.name(amount.name), defaults=free))
        starts = find_starts(searched, self.data.histogram, weight=self.data.mean_weight)
        one_event = self.data.mean_weight  # where no bin is positive, the search finds nothing
        yields = np.array([starts.pop(f"({name})", one_event) for name in self.shapes])
        if self.extended:
            names = [shape.yield_name for shape in self.shapes.values()]
            return starts | {name: float(amount) for name, amount in zip(names, yields, strict=True) if name}
        fractions = 0.999 * yields / yields.sum()
        return starts | {EVENTS: float(yields.sum())} | dict(zip(self.sizes, fractions.tolist(), strict=False))

    def left_open(self, starts: Mapping[str, float]) -> dict[str, float]:
        """Those of these starts that the user has not given."""
        given = {name for shape in self.shapes.values() for name in shape.starts.keys() - shape.guessed}
        given |= {name for name, settings in self.changes.items() if "start" in settings}
        return {name: value for name, value in starts.items() if name not in given}

    # The workspace

    def workspace(self, starts: Mapping[str, float], *, free_total: bool = False) -> Workspace:
        """With these starts for its free parameters, moved within their bounds."""
        samples, settings = [], {}
        for name, shape in self.shapes.items():
            shape = replace(shape, parameters=tuple(_starting(p, starts) for p in shape.parameters), defaults={})
            if self.extended:
                samples.append(Sample(name, shape))
            else:
                shape = self._with_the_total(shape, starts.get(EVENTS, self.data.total), free_total)
                samples.append(Sample(name, shape, [Formula.of(self.size_of(name))]))
        for name in [] if self.extended else self.sizes:
            with located(f"the start of {name!r}"):
                default = Parameter(name, 1 / len(self.shapes), (0.0, 1.0))
                fraction = _starting(default.changed(dict(self.changes.get(name, {}))), starts)
            settings[name] = {field: getattr(fraction, field) for field in SETTINGS if field != "name"}
        channels = [self.data.channel(samples)]
        model = Model(channels, [], settings)
        pois = [name for name in self.sizes[:1] if not model.parameters[name].fixed]
        return Workspace.of(model.with_pois(pois), data_of(channels), settings)

    def _with_the_total(self, shape: PlacedShape, start: float, free_total: bool) -> PlacedShape:
        """In place of its own yield."""
        own = tuple(parameter for parameter in shape.parameters if parameter.name in shape.formula.names())
        if free_total or self.has_free_total:
            total = Parameter(EVENTS, start, (0.0, math.inf))
            return replace(shape, parameters=(*own, total), events=tree.name(EVENTS))
        return replace(shape, parameters=own, events=None, scale=self.data.total)


def _starting(parameter: Parameter, starts: Mapping[str, float]) -> Parameter:
    if parameter.fixed or parameter.name not in starts:
        return parameter
    return replace(parameter, start=float(np.clip(starts[parameter.name], *parameter.bounds)))


def _changes(start: object) -> Changes:
    if start is None:
        return {}
    if not isinstance(start, Mapping):
        raise HepfitError(f"start must give values by name, as in {{'sigma': 2.0}}, not {start!r:.60}")
    changes = {name: given if isinstance(given, Mapping) else {"start": given} for name, given in start.items()}
    for name, settings in changes.items():
        with located(f"the start of {name!r}"):
            for setting in settings:
                choose("setting", setting, [each for each in SETTINGS if each != "name"])
    return changes


def _placed(given: object, edges: Array, prefix: str, changes: Changes, extended: bool) -> PlacedShape:
    """Normalised over the range, wherever its peak is, and with a parameter for its yield."""
    if callable(given):
        shape = placed_function(given, edges, prefix, changes, is_density=True)
        shape.integrand(shape.starts, shape.span).over(edges[:1], edges[-1:])  # refuses one that takes no array
        return shape
    if not isinstance(given, str | Shape):
        raise HepfitError(f"it must be a shape's name, a formula, a Shape or a function f(x, ...), not {given!r:.60}")
    source = given if isinstance(given, Shape) else Shape(given)
    events = source.parameters.get(EVENTS, {})
    if events and not extended:
        raise HepfitError("only an extended fit has yields; leave `events` out, or pass extended=True")
    if events.get("fixed"):
        source = source.with_settings({EVENTS: {"name": prefix + EVENTS, **events}})
    return replace(source.placed(edges, prefix, changes), anchor=None)


def _with_shared_settings(shapes: Mapping[str, PlacedShape]) -> dict[str, PlacedShape]:
    """A parameter that several shapes have is as that one sets it up which states its start."""
    stated: dict[str, Parameter] = {}
    for shape in shapes.values():
        for parameter in shape.parameters:
            if parameter.name not in shape.guessed and stated.setdefault(parameter.name, parameter) != parameter:
                raise HepfitError(f"parameter {parameter.name!r} is set up in two ways; set it up once")
    shared, known = {}, dict(stated)
    for name, shape in shapes.items():
        parameters = tuple(known.setdefault(parameter.name, parameter) for parameter in shape.parameters)
        defaults = {key: start for key, start in shape.defaults.items() if key not in stated}
        shared[name] = replace(shape, parameters=parameters, defaults=defaults)
    return shared

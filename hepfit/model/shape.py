"""Samples that are a function with parameters, in place of a histogram."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, located, suggestion
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.formula.parser import parse
from hepfit.model.families import FAMILIES, MASS, split_order
from hepfit.model.histogram import BinMap, Histogram, finite
from hepfit.model.parameter import Parameter
from hepfit.model.quadrature import Grid
from hepfit.model.region import Region
from hepfit.options import methods_check_options
from hepfit.results import Array

EVENTS = "events"
SETTINGS = ("name", "start", "bounds", "fixed", "constraint")


@methods_check_options
@dataclass(frozen=True, eq=False, init=False)
class Shape:
    """A function of the axis, to use wherever a sample takes a histogram.

    It is integrated over each bin. A fixed yield is that over the axis as first given, at the position written.

    Args:
        function: a built-in family such as "exponential", "bernstein4" or "gaussian", or a formula in `x`.
        order: of a family that has orders, if it is not part of the name.
        edges: needed only where the channel has no histogram.
        parameters: the function's, and `events`, the yield. A number fixes one, text gives it that name (and so
            shares it), and a dict sets its `name`, `start`, `bounds`, `fixed` or `constraint`. The rest are free,
            and start where the data suggest.
    """

    function: str
    order: int | None
    edges: Any
    parameters: Mapping[str, Mapping[str, Any]]

    def __init__(self, function: str, *, order: int | None = None, edges: Any = None, **parameters: Any) -> None:
        if not isinstance(function, str):
            raise HepfitError(f"a shape's function must be a family's name or a formula, not {function!r:.60}")
        function, named = split_order(function)
        family = FAMILIES.get(function)
        if family is None and (
            (function.strip().isidentifier() and function.strip() != "x") or "x" not in parse(function).names()
        ):
            raise HepfitError(
                f"{function!r} is no built-in shape, and no formula in x; {suggestion(function, FAMILIES)}"
            )
        order = named if order is None else order
        if family and family.orders:
            order = family.default_order if order is None else order
            if order not in family.orders or named not in (None, order):
                raise HepfitError(f"give {function!r} one order, from {family.orders[0]} to {family.orders[-1]}")
        elif order is not None:
            raise HepfitError(f"{function!r} has no order; leave it out")
        settings = {key: _settings(key, given) for key, given in parameters.items() if given is not None}
        vars(self).update(
            function=function, order=None if order is None else int(order), edges=edges, parameters=settings
        )

    def __str__(self) -> str:
        return self.function + ("" if self.order is None else str(self.order))

    def with_settings(self, settings: Mapping[str, Mapping[str, Any]]) -> "Shape":
        return Shape(self.function, order=self.order, edges=self.edges, **{**self.parameters, **settings})

    def _built(self, edges: Array) -> tuple[tree.Node, Sequence[Parameter]]:
        """Its formula on this axis, and the parameters in it."""
        family = FAMILIES.get(self.function)
        if family:
            return family.build(self.order or 0, Region(float(edges[0]), float(edges[-1])))
        formula = parse(self.function)
        if EVENTS in formula.names():
            raise HepfitError(f"{EVENTS!r} is the shape's yield, which multiplies the formula already; leave it out")
        return formula, [Parameter(name) for name in formula.names() if name != "x"]

    def lacks_position(self, edges: Array) -> bool:
        """Whether it has a `mass` for which no value is written."""
        _, parameters = self._built(edges)
        settings = self.parameters.get(MASS, {})
        is_written = "start" in settings or settings.get("fixed") or settings.get("constraint")
        return any(parameter.name == MASS for parameter in parameters) and not is_written

    def placed(self, edges: Array, prefix: str) -> "PlacedShape":
        """On an axis. The prefix goes before the names that the user has not written."""
        family = FAMILIES.get(self.function)
        formula, defaults = self._built(edges)
        defaults = [*defaults, Parameter(EVENTS, 1.0, (0.0, math.inf))]
        for key in self.parameters:
            choose(f"parameter of {self}", key, [default.name for default in defaults])
        own, guessed = {}, set()
        for default in defaults:
            settings = dict(self.parameters.get(default.name, {}))
            name = settings.pop("name", prefix * bool(family or default.name == EVENTS) + default.name)
            with located(f"parameter {default.name!r}"):
                own[default.name] = replace(default.changed(settings), name=name)
            if "start" not in settings and not own[default.name].fixed and not own[default.name].constraint:
                guessed.add(name)
            elif "start" not in settings and (constraint := own[default.name].constraint):
                own[default.name] = own[default.name].changed({"start": constraint.centre})
        events = own.pop(EVENTS)
        known = self.parameters.get(EVENTS, {}).keys() == {"start", "fixed"} and events.fixed
        shape = PlacedShape(
            source=self,
            formula=formula.substituted({key: tree.name(parameter.name) for key, parameter in own.items()}),
            parameters=(*own.values(), *[events] * (not known)),
            events=None if known else events.name,
            scale=events.start if known else 1.0,
            edges=edges,
            defaults={p.name: p.start for p in (*own.values(), events) if p.name in guessed},
        )
        return shape.anchored(own.get(MASS))


def _number_or_name(key: str, text: str) -> float | dict[str, str]:
    with suppress(ValueError):
        return float(text)
    if not text.strip().isidentifier():
        raise HepfitError(
            f"{key} is {text!r:.60}, which is neither a number nor a name; write a number like 2.5, in the units of "
            "the axis, or a name of letters, digits and _"
        )
    return {"name": text.strip()}


def _settings(key: str, given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        given = _number_or_name(key, given)
    if isinstance(given, Real):
        given = {"start": finite(given, key), "fixed": True}
    elif not isinstance(given, Mapping):
        raise HepfitError(f"{key} must be a number, a parameter's name, or like {{'start': 1}}, not {given!r:.60}")
    with located(key):
        for setting in given:
            choose("setting", setting, SETTINGS)
        if "name" in given and (not isinstance(given["name"], str) or given["name"] in ("", "x")):
            raise HepfitError(f"a parameter cannot be named {given['name']!r}; choose other text")
    return dict(given)


@dataclass(frozen=True)
class Anchor:
    """Where a shape has exactly its stated yield: over the axis as first given, and at the position first written.

    The range of normalisation moves along with a peak. So the peak keeps its height, and loses what leaves the bins.
    """

    span: tuple[float, float]
    position: str | None = None
    """The parameter that moves a peak."""
    value: float = 0.0

    @property
    def peak(self) -> float | None:
        return None if self.position is None else self.value

    def following(self, formula: tree.Node, share: tree.Node | float = 1.0) -> tree.Node:
        """The formula on an axis that has moved with the peak, where `share` is 1, and has not, where it is 0."""
        if self.position is None:
            return formula
        return formula.substituted({"x": tree.name("x") + (tree.name(self.position) - self.value) * share})


@dataclass(frozen=True, eq=False)
class PlacedShape:
    """A shape on its channel's axis, with its parameters named. Its yield is `scale` times the parameter `events`."""

    source: Shape
    formula: tree.Node
    parameters: tuple[Parameter, ...]
    events: str | None
    scale: float
    edges: Array
    defaults: Mapping[str, float]
    """The parameters whose starts come from the data, and where the search for them begins."""

    grid: Grid | None = None
    """Points to evaluate it at, in place of its bins; see `at`."""
    anchor: Anchor | None = None
    """Without one, it is normalised over its own bins, whatever its parameters are."""

    @property
    def has_stated_yield(self) -> bool:
        """Whether its yield is a prediction for the axis that it was given on, and not one for whatever is fitted."""
        is_free = any(p.name == self.events and not p.fixed and not p.constraint for p in self.parameters)
        return not is_free and not self.source.lacks_position(self.edges)

    def anchored(self, mass: Parameter | None) -> "PlacedShape":
        """With an anchor on its present axis, if it has a stated yield."""
        if not self.has_stated_yield:
            return self
        span = float(self.edges[0]), float(self.edges[-1])
        if mass is not None and self._only_shifts(mass):
            return replace(self, anchor=Anchor(span, mass.name, mass.start))
        return replace(self, anchor=Anchor(span))

    def _only_shifts(self, mass: Parameter) -> bool:
        """Whether f(x + d, mass + d) = f(x, mass). A mass that sets a width or a height too is no mere position."""
        length = self.edges[-1] - self.edges[0]
        distances = length * np.geomspace(1e-6, 1, 40)
        x = mass.start + np.concatenate([-distances, distances])
        here, there = (
            evaluate(self.formula, {**self.starts, "x": x + shift, mass.name: mass.start + shift})
            for shift in (0.0, 0.37 * length)
        )
        return bool(np.allclose(here, there, rtol=1e-6, atol=0.0, equal_nan=True))

    @property
    def is_density(self) -> bool:
        return self.grid is not None and bool(self.grid.bins[-1] == len(self.edges) - 1)

    def at(self, grid: Grid, rows: int) -> "PlacedShape":
        """With `rows` rows, each the weighted sum over its points of the grid, which lists them in order.

        They are divided by the sum over the points whose row is `rows`, and left as they are if there are none.
        """
        return replace(self, grid=grid, edges=np.arange(rows + 1.0), defaults={}, anchor=None)

    @property
    def guessed(self) -> set[str]:
        return set(self.defaults)

    @property
    def starts(self) -> dict[str, float]:
        return {parameter.name: parameter.start for parameter in self.parameters}

    def peak(self, values: Mapping[str, float]) -> float | None:
        """Where its peak lies at these values, if that is known."""
        if self.anchor is None or self.anchor.position is None:
            return None
        return values[self.anchor.position]

    def fractions(self) -> Array:
        """Each bin's share, at the starts."""
        integrals = (self.grid or Grid.finest(self.edges, self.peak(self.starts))).integrals(self.formula, self.starts)
        total = self._total(integrals)
        if not np.isfinite(integrals).all() or not 0 < total < math.inf:
            starts = ", ".join(f"{name} = {value:.4g}" for name, value in self.starts.items())
            raise HepfitError(
                f"the shape {str(self.source)!r} is undefined or not positive on its range at "
                f"its start ({starts}); give its parameters other starts, in the units of the axis "
                f"({self.edges[0]:g} to {self.edges[-1]:g})"
            )
        return np.asarray(integrals[: len(self.edges) - 1] / total)

    def _total(self, integrals: Array) -> float:
        """What the integrals over its bins are divided by."""
        if self.is_density:
            return float(integrals[-1])
        if self.grid:
            return 1.0
        if self.anchor:
            whole = Grid.finest(np.array(self.anchor.span), self.anchor.peak)
            return float(whole.integrals(self.anchor.following(self.formula), self.starts)[0])
        return float(integrals.sum())

    def histogram(self) -> Histogram:
        return Histogram(self.scale * self.starts.get(self.events or "", 1.0) * self.fractions(), self.edges)

    def starting(self, starts: Mapping[str, float]) -> "PlacedShape":
        return replace(self, parameters=tuple(replace(p, start=starts.get(p.name, p.start)) for p in self.parameters))

    def mapped(self, bins: BinMap) -> "PlacedShape":
        """What is cut off takes a stated yield's events with it. Any other yield is that of the new range."""
        moved = replace(self, edges=self.edges[bins.cuts], scale=self.scale * bins.scale)
        if self.anchor or bins.cuts[-1] - bins.cuts[0] == len(self.edges) - 1:
            return moved
        kept = float(self.fractions()[bins.cuts[0] : bins.cuts[-1]].sum())
        if self.events in self.guessed and self.events:
            return moved.starting({self.events: self.starts[self.events] * kept})
        if self.has_stated_yield:  # and yet no anchor, as in a workspace that version 0.1 saved
            return replace(moved, scale=moved.scale * kept)
        return moved

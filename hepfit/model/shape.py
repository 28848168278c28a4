"""Samples that are a function with parameters, in place of a histogram."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from hepfit.errors import HepfitError, choose, located, suggestion
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.formula.parser import parse
from hepfit.model.densities import as_density
from hepfit.model.families import FAMILIES, MASS, TAIL_SIDE, split_order
from hepfit.model.formula_starts import with_start_for
from hepfit.model.histogram import finite
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.region import Region
from hepfit.options import methods_check_options
from hepfit.results import Array

EVENTS = "events"
SETTINGS = ("name", "start", "bounds", "fixed", "constraint")
FORMULA = "formula"
"""The one setting of a parameter that is derived from others."""


@methods_check_options
@dataclass(frozen=True, eq=False, init=False)
class Shape:
    """A function of the axis, to use wherever a sample takes a histogram.

    It is integrated over each bin. A fixed yield is that over the axis as first given, at the position written.

    Args:
        function: a built-in family such as "exponential", "bernstein4" or "gaussian", or a formula in `x`.
        order: of a family that has orders, if it is not part of the name.
        edges: needed only where the channel has no histogram.
        parameters: the function's, and `events`, the yield. A number fixes one, a name shares it, a formula derives
            it from others, and a dict sets its `name`, `start`, `bounds`, `fixed` or `constraint`. The rest are
            free, and start where the data suggest. The names in such a formula may be given here too.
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

    @property
    def is_built_in(self) -> bool:
        return self.function in FAMILIES

    @property
    def is_smooth(self) -> bool:
        """Whether it is known to have no threshold."""
        return self.is_built_in and not FAMILIES[self.function].has_threshold

    def with_settings(self, settings: Mapping[str, Mapping[str, Any]]) -> "Shape":
        return Shape(self.function, order=self.order, edges=self.edges, **{**self.parameters, **settings})

    def _built(self, edges: Array) -> tuple[tree.Node, Sequence[Parameter]]:
        """Its formula on this axis, and the parameters in it."""
        if self.is_built_in:
            return FAMILIES[self.function].build(self.order or 0, Region(float(edges[0]), float(edges[-1])))
        formula = parse(self.function)
        if EVENTS in formula.names():
            raise HepfitError(f"{EVENTS!r} is the shape's yield, which multiplies the formula already; leave it out")
        return formula, [Parameter(name) for name in formula.names() if name != "x"]

    def lacks_position(self, edges: Array) -> bool:
        """Whether it has a `mass` for which no value is written."""
        _, parameters = self._built(edges)
        settings = self.parameters.get(MASS, {})
        is_written = "start" in settings or any(settings.get(key) for key in ("fixed", "constraint", FORMULA))
        return any(parameter.name == MASS for parameter in parameters) and not is_written

    def placed(
        self, edges: Array, prefix: str, changes: Mapping[str, Mapping[str, Any]] = {}, *, is_density: bool = True
    ) -> PlacedShape:
        """On an axis.

        Args:
            prefix: goes before the names that the user has not written.
            changes: further settings, by the names that the parameters then have.
            is_density: if not, a formula stands as it is written: unnormalised, and undefined where it is.
        """
        formula, defaults = self._built(edges)
        naming = _Naming(self.parameters, changes, edges)
        parts = {default.name: naming.add(default, prefix if self.is_built_in else "") for default in defaults}
        events = self.parameters.get(EVENTS, {})
        is_known = events.keys() == {"start", "fixed"} and events["fixed"]
        default_events = Parameter(EVENTS, 1.0, (0.0, math.inf))
        amount = None if is_known else naming.add(default_events, prefix)
        for key in self.parameters:
            choose(f"parameter of {self}", key, [*parts, EVENTS, *naming.inputs])

        formula = formula.substituted(parts)
        if is_density and not self.is_built_in:
            fixed = {name: parameter.start for name, parameter in naming.parameters.items() if parameter.fixed}
            formula = as_density(formula, fixed, float(edges[0]))
        with located(f"parameter {EVENTS!r}"):
            scale = default_events.changed(dict(events)).start if is_known else 1.0
        shape = PlacedShape(
            source=self,
            formula=formula,
            parameters=tuple(naming.parameters.values()),
            events=amount,
            scale=scale,
            edges=edges,
            defaults={name: naming.parameters[name].start for name in naming.guessed},
            normalised=is_density or self.is_built_in,
        )
        mass = parts.get(MASS)
        return shape.anchored(mass.value if mass is not None and mass.operation == "name" else None)


class _Naming:
    """The parameters of one shape, with their names and settings."""

    def __init__(
        self, written: Mapping[str, Mapping[str, Any]], changes: Mapping[str, Mapping[str, Any]], edges: Array
    ) -> None:
        self.written, self.changes, self.edges = written, changes, edges
        self.parameters: dict[str, Parameter] = {}
        self.guessed: list[str] = []
        """Those whose start is left to the data."""
        self.inputs: list[str] = []
        """The names in the formulas of derived parameters."""

    def add(self, default: Parameter, prefix: str) -> tree.Node:
        """What stands for this parameter of the function: a name, or a formula of names."""
        settings = self.written.get(default.name, {})
        with located(f"parameter {default.name!r}"):
            if FORMULA in settings:
                return self._add_derived(default, parse(settings[FORMULA]))
            return self._add_plain(default, settings, prefix)

    def _add_plain(self, default: Parameter, written: Mapping[str, Any], prefix: str) -> tree.Node:
        name = written.get("name", prefix + default.name)
        settings = {**written, **self.changes.get(name, {})}
        if default.name == TAIL_SIDE and default.bounds[0] > 0 > finite(settings.get("start", 1), "the start"):
            default = replace(default, bounds=(-default.bounds[1], -default.bounds[0]))
        parameter = replace(default.changed(settings), name=name)
        if "start" not in settings and parameter.constraint:
            parameter = parameter.changed({"start": parameter.constraint.centre})
        is_guessed = "start" not in settings and not parameter.fixed and not parameter.constraint
        if is_guessed and name not in self.parameters:
            self.parameters[name] = parameter
            self.guessed.append(name)
        elif not is_guessed:
            self.parameters[name] = parameter
            self.guessed = [other for other in self.guessed if other != name]
        return tree.name(name)

    def _add_derived(self, default: Parameter, formula: tree.Node) -> tree.Node:
        inputs = {}
        for name in formula.names():
            written = self.written.get(name, {})
            self.inputs.append(name)
            inputs[name] = self._add_plain(Parameter(name), {} if FORMULA in written else written, "")
        formula = formula.substituted(inputs)
        self.parameters = with_start_for(formula, default, self.parameters, self.guessed, self.edges)
        return formula


def _of_text(key: str, text: str) -> float | dict[str, str]:
    """A number, a name or a formula."""
    with suppress(ValueError):
        return float(text)
    if text.strip().isidentifier():
        return {"name": text.strip()}
    try:
        formula = parse(text)
    except HepfitError as error:
        raise HepfitError(
            f"{key} is {text!r:.60}, which is neither a number, a name nor a formula; write a number like 2.5, in the "
            f"units of the axis ({error})"
        ) from None
    return {FORMULA: text} if formula.names() else float(evaluate(formula, {}))


def _settings(key: str, given: object) -> dict[str, Any]:
    if isinstance(given, str):
        given = _of_text(key, given)
    if isinstance(given, Real):
        return {"start": finite(given, key), "fixed": True}
    if not isinstance(given, Mapping):
        raise HepfitError(f"{key} must be a number, a name, a formula, or like {{'start': 1}}, not {given!r:.60}")
    with located(key):
        if given.keys() == {FORMULA}:
            if "x" in parse(given[FORMULA]).names():
                raise HepfitError("a parameter's formula cannot hold x; write the whole shape as a formula")
            return dict(given)
        for setting in given:
            choose("setting", setting, SETTINGS)
        if "name" in given and (not isinstance(given["name"], str) or given["name"] in ("", "x")):
            raise HepfitError(f"a parameter cannot be named {given['name']!r}; choose other text")
    return dict(given)

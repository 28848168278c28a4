"""Samples that are a function with parameters, in place of a histogram."""

import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, suggestion
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.formula.integrals import integral
from hepfit.formula.parser import parse
from hepfit.formula.pieces import steps
from hepfit.model.convolution import MOST_FEATURES, convolution, gaussian_shifts
from hepfit.model.densities import as_density
from hepfit.model.edges import grid_of
from hepfit.model.families import FAMILIES, MASS, PEAKS, split_order
from hepfit.model.fine_bins import regrouped
from hepfit.model.histogram import Histogram, finite
from hepfit.model.landmarks import X, written_features
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.region import Region
from hepfit.model.shape_names import FORMULA, ShapeNames
from hepfit.options import methods_check_options
from hepfit.results import Array

EVENTS = "events"
SETTINGS = ("name", "start", "bounds", "fixed", "constraint")
RESOLUTION = "resolution"
HISTOGRAM = "histogram"
"""What the function of a shape is called if it is one."""


class Density(NamedTuple):
    """A shape's function, up to a factor, with the names that its parameters have in a model."""

    formula: tree.Node
    features: list[tree.Node]
    """The places at which it has a peak, a kink or a step."""
    area: tree.Node
    """Its integral over the axis."""
    nodes: Mapping[str, tree.Node]
    """What stands for each parameter of the function."""


@methods_check_options
@dataclass(frozen=True, eq=False, init=False)
class Shape:
    """A function with parameters, which a sample can use in place of a histogram.

    The function is integrated over each bin, and normalised to the yield `events`. A parameter that you leave out is
    free, and starts at a value that the data suggest. The manual's page "Shapes and formulas" lists the built-in
    families, and says over which range `events` is counted.

    Args:
        function: a built-in family such as "exponential", "bernstein4" or "gaussian", a formula in `x`, or a histogram.
        order: the order of a family such as "bernstein", if it is not part of the name.
        edges: the bin edges. They are needed only if the channel has no histogram to take them from.
        parameters: the function's parameters and `events`, by name. A number fixes the parameter, a name shares it
            with other shapes, and a formula derives it from other parameters, which may be set up here too. A dict
            sets its `name`, `start`, `bounds`, `fixed` or `constraint`. A `Shape` given as `resolution` smears this
            one, and a `Shape` under any other name is the density of the further observable of that name.

    Example:
        >>> peak = hepfit.Shape("gaussian", mass=3, sigma=0.5, events=20)
        >>> data = [52, 48, 63, 61, 47, 53], [0, 1, 2, 3, 4, 5, 6]
        >>> ws = hepfit.Workspace(data=data, signal=peak, background=hepfit.Shape("constant"))
        >>> round(hepfit.fit(ws)["mu"].value, 1)
        1.3
    """

    function: str
    """The name of the family without its order, the formula, or "histogram"."""
    order: int | None
    """The order, or `None` if the function has none."""
    edges: Any
    """The bin edges, if any were given."""
    parameters: Mapping[str, Mapping[str, Any]]
    """The settings that were given for each parameter."""
    parts: Mapping[str, "Shape"]
    """The shapes inside this one: its resolution, and the densities of further observables."""
    template: Histogram | None
    """The histogram, if the shape was made from one."""

    def __init__(self, function: Any, *, order: int | None = None, edges: Any = None, **parameters: Any) -> None:
        template = _template_of(function)
        function, named = (HISTOGRAM, None) if template else split_order(function)
        family = FAMILIES.get(function)
        if family is None and template is None:
            _refuse_unknown(function)
        order = named if order is None else order
        if family and family.orders:
            order = family.default_order if order is None else order
            if order not in family.orders or named not in (None, order):
                raise HepfitError(f"give {function!r} one order, from {family.orders[0]} to {family.orders[-1]}")
        elif order is not None:
            raise HepfitError(f"{function!r} has no order; leave it out")
        given = {key: value for key, value in parameters.items() if value is not None}
        parts = {key: _part(key, value) for key, value in given.items() if isinstance(value, Shape) or has_shape(value)}
        settings = {key: _settings(key, value) for key, value in given.items() if key not in parts}
        order = None if order is None else int(order)
        vars(self).update(function=function, order=order, edges=edges, template=template)
        vars(self).update(parameters=settings, parts=parts)

    def __str__(self) -> str:
        return self.function + ("" if self.order is None else str(self.order))

    @property
    def is_built_in(self) -> bool:
        """Whether the function is one of the built-in families."""
        return self.function in FAMILIES

    @property
    def is_smooth(self) -> bool:
        """Whether the function is known to have no threshold."""
        return self.is_built_in and not FAMILIES[self.function].has_threshold

    @property
    def further_observables(self) -> list[str]:
        """The names of the other observables in which the shape has a density."""
        return [name for name in self.parts if name != RESOLUTION]

    def with_settings(self, settings: Mapping[str, "Mapping[str, Any] | Shape"]) -> "Shape":
        """A copy in which these parameters or parts have new settings."""
        arguments = {**self.parameters, **self.parts, **settings}
        return Shape(self.template or self.function, order=self.order, edges=self.edges, **arguments)

    def _built(self, edges: Array) -> tuple[tree.Node, Sequence[Parameter]]:
        """Its formula on this axis, and the parameters in it."""
        if self.template:
            return heights_of(self.template.values, self.template.edges), []
        if self.is_built_in:
            return FAMILIES[self.function].build(self.order or 0, Region(float(edges[0]), float(edges[-1])))
        formula = parse(self.function)
        if EVENTS in formula.names():
            raise HepfitError(f"{EVENTS!r} is the shape's yield, which multiplies the formula already; leave it out")
        return formula, [Parameter(name) for name in formula.names() if name != "x"]

    def lacks_position(self, edges: Array) -> bool:
        """Whether the function has a parameter `mass` for which no value was given."""
        _, parameters = self._built(edges)
        settings = self.parameters.get(MASS, {})
        is_written = "start" in settings or any(settings.get(key) for key in ("fixed", "constraint", FORMULA))
        return any(parameter.name == MASS for parameter in parameters) and not is_written

    def placed(
        self, edges: Array, prefix: str, changes: Mapping[str, Mapping[str, Any]] = {}, *, is_density: bool = True
    ) -> PlacedShape:
        """The shape on an axis, as a sample holds it.

        Args:
            edges: the bin edges of the axis.
            prefix: goes before the parameter names that the user has not written.
            changes: further settings, by the names that the parameters then have.
            is_density: if false, a formula stands as it is written. It is not normalised, and not set to zero where
                it is undefined.
        """
        if self.further_observables:
            raise HepfitError(
                f"it has a density of {listing(self.further_observables)}, but the data have one observable; "
                "give the workspace `observables`, with the range of each"
            )
        names = ShapeNames(changes, {})
        density = self.density(names, edges, prefix, is_density=is_density)
        scale, events = self.size(names, edges, prefix)
        shape = PlacedShape(
            source=self,
            formula=density.formula,
            parameters=tuple(names.parameters.values()),
            events=events,
            scale=scale,
            edges=edges,
            defaults=names.defaults,
            normalised=is_density or self.is_built_in,
        )
        mass = density.nodes.get(MASS)
        return shape.anchored(mass.value if mass is not None and mass.operation == "name" else None)

    def size(self, names: ShapeNames, edges: Array, prefix: str) -> tuple[float, tree.Node | None]:
        """The yield, as a number and a formula that multiplies it. A fixed yield has no formula."""
        default, written = Parameter(EVENTS, 1.0, (0.0, math.inf)), self.parameters.get(EVENTS, {})
        scale, events = 1.0, None
        if written.keys() == {"start", "fixed"} and written["fixed"]:
            with located(f"parameter {EVENTS!r}"):
                scale = default.changed(dict(written)).start
        else:
            events = names.add(default, self.parameters, prefix, edges)
        self.refuse_unused(names, edges)
        return scale, events

    def refuse_unused(self, names: ShapeNames, edges: Array) -> None:
        """Refuse settings for a parameter that the shape lacks. Call it once `names` holds all its parameters."""
        _, own = self._built(edges)
        for key in self.parameters:
            choose(f"parameter of {self}", key, [*(parameter.name for parameter in own), EVENTS, *names.inputs])

    def density(self, names: ShapeNames, edges: Array, prefix: str, *, is_density: bool = True) -> Density:
        """The function on an axis, up to a factor. Its parameters are added to `names`."""
        formula, defaults = self._built(edges)
        own_prefix = prefix if self.is_built_in else ""
        nodes = {default.name: names.add(default, self.parameters, own_prefix, edges) for default in defaults}
        family, ends = FAMILIES.get(self.function), [tree.constant(edges[0]), tree.constant(edges[-1])]
        formula = formula.substituted(nodes)
        features = written_features(formula)
        if family:
            features = [parse(text).substituted(nodes) for text in family.features]
        if (is_density and not family and not self.template) or RESOLUTION in self.parts:
            fixed = {name: parameter.start for name, parameter in names.parameters.items() if parameter.fixed}
            formula = as_density(formula, fixed, float(edges[0]))
        if RESOLUTION in self.parts:
            formula = self._smeared(formula, features, names, edges, prefix)
        if self.template:
            area = tree.constant(regrouped(self.template.values, self.template.edges, edges[[0, -1]]).item())
        elif family and family.area and RESOLUTION not in self.parts:
            area = family.area(*ends).substituted(nodes)
        else:
            area = integral(formula, "x", ends, features[:MOST_FEATURES])
        return Density(formula, features, area, nodes)

    def _smeared(
        self, true: tree.Node, features: list[tree.Node], names: ShapeNames, edges: Array, prefix: str
    ) -> tree.Node:
        """A resolution is a shape of the measured value less the true one. It may shift by the length of the axis."""
        if self.template:
            raise HepfitError("a histogram cannot be smeared; fill it with smeared events")
        source, length = self.parts[RESOLUTION], float(edges[-1] - edges[0])
        axis = np.array([-length, length]) / 2
        with located(RESOLUTION):
            if source.template or source.parts:
                raise HepfitError("it must be a family or a formula, with no other shape in it")
            if source.function in PEAKS and MASS not in source.parameters:
                source = source.with_settings({MASS: {"start": 0.0, "fixed": True}})
            resolution = source.density(names, axis, f"{prefix}{RESOLUTION}_")
            source.refuse_unused(names, axis)
            centre = resolution.features if source.is_built_in else [tree.constant(0)]
            shifts = [tree.constant(-length), *centre, tree.constant(length)]
            if source.function == "gaussian":
                shifts = gaussian_shifts(resolution.nodes[MASS], resolution.nodes["sigma"])
        return convolution("x", true, resolution.formula, features, shifts)


def heights_of(contents: Array, edges: Array) -> tree.Node:
    """The contents of some bins for each unit of x, and zero outside them."""
    return steps(X, np.asarray(edges).tolist(), contents / np.diff(edges))


def has_shape(value: object) -> bool:
    """Whether this is a shape as a config writes one: `{"shape": function, ...}`."""
    return isinstance(value, Mapping) and "shape" in value


def shape_of(written: Mapping[str, Any]) -> Shape:
    options = {key: value for key, value in written.items() if key != "shape"}
    for key in options.keys() & {"function", "self"}:
        raise HepfitError(f"a shape has no key {key!r}; give the function as `shape`, and parameters other names")
    return Shape(written["shape"], **options)


def _part(key: str, given: Shape | Mapping[str, Any]) -> Shape:
    with located(key):
        part = given if isinstance(given, Shape) else shape_of(given)
        if EVENTS in part.parameters or part.further_observables:
            raise HepfitError("the yield and the further observables belong to the outer shape; give them there")
    return part


def _template_of(function: object) -> Histogram | None:
    if isinstance(function, str) and ".root:" not in function:
        return None
    if function is None or isinstance(function, Real | Mapping) or inspect.isroutine(function):
        raise HepfitError(f"a shape's function must be a family's name, a formula or a histogram, not {function!r:.60}")
    template = Histogram.read(function)
    if not template.values.sum() > 0 or grid_of(template.edges):
        raise HepfitError("the histogram of a shape needs one axis, and a positive total")
    return template


def _refuse_unknown(function: str) -> None:
    is_one_name = function.strip().isidentifier() and function.strip() != "x"
    if is_one_name or "x" not in parse(function).names():
        raise HepfitError(f"{function!r} is no built-in shape, and no formula in x; {suggestion(function, FAMILIES)}")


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

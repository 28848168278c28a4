"""The model of one spectrum: a sum of densities, each with a yield or a fraction."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formula.functions import evaluate
from hepfit.model.modifiers import Formula
from hepfit.model.parameter import Parameter
from hepfit.model.quadrature import Grid
from hepfit.model.region import Region
from hepfit.model.sample import Sample
from hepfit.model.shape import EVENTS, SETTINGS, PlacedShape, Shape
from hepfit.results import Array

ONLY = "model"
"""The name of a component that is the whole model."""
Values = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Component:
    """A shape or a Python function, up to a factor."""

    name: str
    prefix: str
    source: PlacedShape | Callable[..., Any]
    arguments: tuple[str, ...]
    events: str
    """The name of its yield, in an extended fit."""

    @property
    def fraction(self) -> str:
        return f"{self.prefix}fraction"

    def __call__(self, x: Array, values: Values) -> Array:
        with np.errstate(all="ignore"):
            if isinstance(self.source, PlacedShape):
                heights = evaluate(self.source.formula, {**values, "x": x})
            else:
                heights = self.source(x, *(values[name] for name in self.arguments))
        return np.broadcast_to(heights, x.shape)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components that are each normalised over `span`. Unless it is extended, their fractions add up to one."""

    components: tuple[Component, ...]
    span: Region
    extended: bool
    known: Mapping[str, Parameter]
    """The parameters of all components, with both yields and fractions."""
    guessed: frozenset[str]
    """Those whose start the user has left open."""

    @classmethod
    def of(cls, model: Any, span: Region, extended: bool, start: Any) -> "Mixture":
        named = isinstance(model, Mapping)
        if named and (not model or not all(isinstance(key, str) and key.isidentifier() for key in model)):
            raise HepfitError("a mixture is like {'signal': 'gaussian', 'background': 'exponential'}: one word a name")
        components, known, stated = [], dict[str, Parameter](), set[str]()
        for name, given in (model if named else {ONLY: model}).items():
            with located(f"component {name!r}" if named else "the model"):
                component, own, guessed = _component(name, f"{name}_" * named, given, span, extended)
            components.append(component)
            for parameter in (p for p in own if p.name not in guessed):
                if parameter.name in stated and known[parameter.name] != parameter:
                    raise HepfitError(f"parameter {parameter.name!r} is set up in two ways; set it up once")
                known[parameter.name] = parameter
                stated.add(parameter.name)
            share = Parameter(component.fraction, 1 / len(model) if named else 1.0, (0.0, 1.0))
            known |= {p.name: p for p in (*own, share) if p.name not in known}
        mixture = cls(tuple(components), span, extended, known, frozenset(known.keys() - stated))._set(start)
        mixture._require_densities()
        return mixture

    def _set(self, start: Any) -> "Mixture":
        if not isinstance(start, Mapping | None):
            raise HepfitError(f"start must give values by name, as in {{'sigma': 2.0}}, not {start!r:.60}")
        known, guessed = dict(self.known), set(self.guessed)
        for name, given in (start or {}).items():
            choose("parameter in `start`", name, self.parameters)
            settings = dict(given) if isinstance(given, Mapping) else {"start": given}
            with located(f"the start of {name!r}"):
                for setting in settings:
                    choose("setting", setting, SETTINGS[1:])
                known[name] = known[name].changed(settings)
            if "start" in settings or known[name].fixed:
                guessed.discard(name)
        return replace(self, known=known, guessed=frozenset(guessed))

    def _require_densities(self) -> None:
        for component in self.components:
            try:
                component(np.linspace(*self.span, 7), self.starts).astype(float)
            except (TypeError, ValueError) as error:
                raise HepfitError(
                    f"the density {component.name!r} fails on an array of x ({error}); write it with numpy's "
                    "functions, so that it returns one number for each x"
                ) from error

    @property
    def sizes(self) -> list[str]:
        """The names of the yields, or of all fractions but the last."""
        return [c.events for c in self.components] if self.extended else [c.fraction for c in self.components[:-1]]

    @property
    def parameters(self) -> dict[str, Parameter]:
        names = [*(name for component in self.components for name in component.arguments), *self.sizes]
        return {name: self.known[name] for name in names}

    @property
    def starts(self) -> dict[str, float]:
        return {name: parameter.start for name, parameter in self.parameters.items()}

    @property
    def shapes(self) -> list[PlacedShape]:
        """All components as shapes; none if one is a Python function."""
        shapes = [c.source for c in self.components if isinstance(c.source, PlacedShape)]
        return shapes if len(shapes) == len(self.components) else []

    def starting(self, values: Values) -> "Mixture":
        """With these starts for its free parameters, moved within their bounds."""
        moved = {
            name: replace(p, start=float(np.clip(values[name], *p.bounds)))
            for name, p in self.known.items()
            if name in values and not p.fixed
        }
        return replace(self, known={**self.known, **moved})

    def without(self, name: str) -> "Mixture":
        return replace(self, components=tuple(c for c in self.components if c.name != name))

    def own_parameters(self, name: str) -> list[str]:
        """The free parameters that shape this component and no other."""
        others = self.without(name).parameters
        arguments = next(c.arguments for c in self.components if c.name == name)
        return [each for each in arguments if each not in others and not self.known[each].fixed]

    def amounts(self, values: Values) -> list[float]:
        """Each component's yield or fraction."""
        sizes = [values[name] for name in self.sizes]
        return sizes if self.extended else [*sizes, 1 - sum(sizes)]

    def parts(self, grid: Grid, values: Values) -> Array:
        """Each component in each row of a grid whose last row is the whole span."""
        sums = np.array([np.bincount(grid.bins, grid.weights * c(grid.points, values)) for c in self.components])
        with np.errstate(all="ignore"):
            shares = sums[:, :-1] / np.where(sums[:, -1:] > 0, sums[:, -1:], np.nan)
            return np.asarray(shares * np.array(self.amounts(values))[:, None])

    def samples(self, grid: Grid, total: float) -> list[Sample]:
        """The same as `parts`, times `total`, for the compiled likelihood."""
        samples = []
        for component, shape in zip(self.components, self.shapes, strict=True):
            own = tuple(self.known[name] for name in (*component.arguments, *[component.events] * self.extended))
            placed = replace(shape, parameters=own, events=component.events if self.extended else None, scale=total)
            share = component.fraction if component.fraction in self.sizes else " - ".join(["1", *self.sizes])
            factors = [Formula(share)] if self.sizes and not self.extended else []
            samples.append(Sample(component.name, placed.at(grid, int(grid.bins[-1])), factors))
        return samples


def _component(
    name: str, prefix: str, given: Any, span: Region, extended: bool
) -> tuple[Component, list[Parameter], set[str]]:
    """A component, its parameters with its yield last, and the names of those without a start."""
    events = Parameter(prefix + EVENTS, 1.0, (0.0, math.inf))
    if callable(given):
        arguments = _positional(given)[1:]
        defaults = {a.name: a.default for a in arguments if isinstance(a.default, Real)}
        own = [Parameter(a.name, float(defaults.get(a.name, 1.0))) for a in arguments]
        component = Component(name, prefix, given, tuple(p.name for p in own), events.name)
        if events.name in component.arguments:
            raise HepfitError(f"{events.name!r} is its yield, which multiplies the density already; leave it out")
        return component, [*own, events], {p.name for p in (*own, events)} - defaults.keys()
    if not isinstance(given, str | Shape):
        raise HepfitError(f"it must be a shape's name, a formula, a Shape or a function f(x, ...), not {given!r:.60}")
    shape = (given if isinstance(given, Shape) else Shape(given)).placed(np.array(span), prefix)
    shape = replace(shape, anchor=None)  # a density is normalised over its range, wherever its peak is
    if EVENTS in shape.source.parameters and not extended:
        raise HepfitError("only an extended fit has yields; leave `events` out, or pass extended=True")
    own = [p for p in shape.parameters if p.name != shape.events]
    events = next((p for p in shape.parameters if p not in own), replace(events, start=shape.scale, fixed=True))
    return Component(name, prefix, shape, tuple(p.name for p in own), events.name), [*own, events], shape.guessed


def _positional(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except ValueError:
        arguments = []
    if not arguments or any(a.kind is a.VAR_POSITIONAL for a in arguments):
        raise HepfitError("a density must name its arguments, as in `def density(x, mean, width)`")
    return [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]

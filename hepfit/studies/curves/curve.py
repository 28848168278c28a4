"""A model of y against x, and its likelihood at given points."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formula.functions import evaluate
from hepfit.likelihood.base import Likelihood
from hepfit.likelihood.function import FunctionLikelihood
from hepfit.likelihood.layout import Cost
from hepfit.model.channel import Channel
from hepfit.model.families import FAMILIES
from hepfit.model.model import Model
from hepfit.model.parameter import Parameter
from hepfit.model.quadrature import Grid
from hepfit.model.sample import Sample
from hepfit.model.shape import EVENTS, PlacedShape, Shape
from hepfit.model.starts import find_starts
from hepfit.results import Array

PANELS = 256
"""Of the integral that normalises a built-in shape."""


def binomial_deviance(passed: Any, total: Any, efficiency: Any) -> Any:
    """-2 ln (L / L saturated), summed over the last axis. Infinite for an efficiency outside [0, 1]."""
    from scipy.special import rel_entr

    terms = rel_entr(passed, total * efficiency) + rel_entr(total - passed, total * (1 - efficiency))
    return 2 * np.sum(terms, axis=-1)


@dataclass(frozen=True, eq=False)
class Observations:
    """Values with Gaussian errors as their `scales`, or passed events with the totals as theirs."""

    x: Array
    data: Array
    scales: Array
    cost: Cost = Cost.GAUSSIAN

    def deviance(self, predicted: Array) -> float:
        if self.cost == Cost.BINOMIAL:
            return float(binomial_deviance(self.data, self.scales, predicted))
        return float(np.sum(((self.data - predicted) / self.scales) ** 2))

    def spread(self, predicted: Array) -> Array:
        """The standard deviation that is expected of each y."""
        if self.cost == Cost.BINOMIAL:
            return np.asarray(np.sqrt(np.maximum(predicted * (1 - predicted), 1e-12) / self.scales))
        return self.scales


@dataclass(frozen=True, eq=False)
class Curve(ABC):
    parameters: tuple[Parameter, ...]

    @property
    def starts(self) -> dict[str, float]:
        return {parameter.name: parameter.start for parameter in self.parameters}

    @abstractmethod
    def at(self, x: Array, values: Mapping[str, float]) -> Array: ...

    @abstractmethod
    def likelihood(self, observed: Observations, pois: Sequence[str]) -> Likelihood: ...

    def slopes(self, x: Array, values: Mapping[str, float], steps: Mapping[str, float]) -> Array:
        """A line of derivatives for each of the values; zeros where its step is zero."""
        lines = np.zeros((len(values), len(x)))
        bounds = {parameter.name: parameter.bounds for parameter in self.parameters}
        for line, (name, value) in zip(lines, values.items(), strict=True):
            low, high = max(value - steps[name], bounds[name][0]), min(value + steps[name], bounds[name][1])
            if high > low:
                line += (self.at(x, {**values, name: high}) - self.at(x, {**values, name: low})) / (high - low)
        return lines

    def starting(self, starts: Mapping[str, float]) -> "Curve":
        """With other starts for its free parameters, moved within their bounds."""
        moved = (
            p if p.fixed else replace(p, start=float(np.clip(starts.get(p.name, p.start), *p.bounds)))
            for p in self.parameters
        )
        return replace(self, parameters=tuple(moved))

    def with_settings(self, start: Any, bounds: Any, fixed: Any) -> "Curve":
        """`fixed` is {name: value}, or the names to hold at their starts."""
        fixed = [fixed] if isinstance(fixed, str) else fixed
        held = dict.fromkeys(fixed) if isinstance(fixed, list | tuple | set) else fixed
        settings: dict[str, dict[str, Any]] = {name: {} for name in self.starts}
        for option, given in (("start", start), ("bounds", bounds), ("fixed", held)):
            if not isinstance(given, Mapping | None):
                raise HepfitError(f"{option} is given by name, as in {{'a': ...}}, not as {given!r:.60}")
            for name, value in (given or {}).items():
                with located(option):
                    choose("parameter", name, settings)
                if option != "fixed":
                    settings[name][option] = value
                elif value is not False:
                    settings[name] |= {"fixed": True} | ({} if value is None or value is True else {"start": value})
        parameters = []
        for parameter in self.parameters:
            with located(f"parameter {parameter.name!r}"):
                parameters.append(parameter.changed(settings[parameter.name]))
        return replace(self, parameters=tuple(parameters))


@dataclass(frozen=True, eq=False)
class ShapeCurve(Curve):
    """A formula as it stands, or a built-in shape whose area over the points' range is `events`."""

    shape: PlacedShape

    @property
    def _norm(self) -> Grid | None:
        return Grid.over(self.shape.edges, PANELS) if self.shape.source.function in FAMILIES else None

    def at(self, x: Array, values: Mapping[str, float]) -> Array:
        shape, norm = self.shape, self._norm
        size = shape.scale * values.get(shape.events or "", 1.0)
        with np.errstate(all="ignore"):
            size /= norm.integrals(shape.formula, values)[0] if norm else 1.0
            return np.broadcast_to(size * evaluate(shape.formula, {**values, "x": x}), x.shape)

    def likelihood(self, observed: Observations, pois: Sequence[str]) -> Likelihood:
        from hepfit.likelihood.compiled import CompiledLikelihood, Rows

        rows = len(observed.x)
        grid = Grid(np.array(observed.x), np.ones(rows), np.arange(rows))
        if norm := self._norm:
            grid = Grid._make(map(np.concatenate, zip(grid, norm._replace(bins=norm.bins + rows), strict=True)))
        placed = replace(self.shape, parameters=self.parameters).at(grid, rows)
        model = Model([Channel("points", [Sample("curve", placed)])], list(pois), {})
        return CompiledLikelihood(model, Rows(observed.data, observed.cost, observed.scales))

    def guessed(self, x: Array, y: Array, given: set[str]) -> Curve:
        """A built-in shape starts where it would for a histogram that follows the points."""
        if self._norm is None:
            return self
        edges, order = np.linspace(x.min(), x.max(), 101), np.argsort(x)
        areas = np.interp((edges[1:] + edges[:-1]) / 2, x[order], y[order]) * np.diff(edges)
        left = {name: start for name, start in self.shape.defaults.items() if name not in given}
        shape = replace(self.shape, parameters=self.parameters, edges=edges, defaults=left)
        counts = np.maximum(areas * np.sign(areas.sum()), 0.0)
        starts = find_starts([shape], [], np.zeros(100), 1e4 * counts / counts.sum()) if counts.any() else {}
        return self.starting(starts | ({shape.events: areas.sum()} if shape.events in left else {}))


@dataclass(frozen=True, eq=False)
class FunctionCurve(Curve):
    function: Callable[..., Any]
    keywords: frozenset[str]
    """The parameters that it takes only by keyword."""

    def at(self, x: Array, values: Mapping[str, float]) -> Array:
        named = {name: np.float64(values[name]) for name in self.starts}
        leading = [named.pop(name) for name in self.starts if name not in self.keywords]
        with np.errstate(all="ignore"):
            try:
                y = self.function(x, *leading, **named)
            except (TypeError, ValueError):  # it may be written for one number, with `math` or an `if`
                y = [self._at_one(each, leading, named) for each in x]
        try:
            return np.broadcast_to(np.asarray(y, dtype=float), x.shape)
        except (TypeError, ValueError):
            raise HepfitError(f"the model must give one number for each of {len(x)} x, not {y!r:.60}") from None

    def _at_one(self, x: float, leading: Sequence[float], named: Mapping[str, float]) -> Any:
        try:
            return self.function(x, *leading, **named)
        except (ValueError, ArithmeticError) as error:
            if "math" in str(error) or isinstance(error, ArithmeticError):
                return math.nan
            raise

    def likelihood(self, observed: Observations, pois: Sequence[str]) -> Likelihood:
        return FunctionLikelihood(
            partial(self._deviance, observed), self.parameters, pois, partial(self._information, observed)
        )

    def _deviance(self, observed: Observations, point: Array) -> float:
        return observed.deviance(self.at(observed.x, dict(zip(self.starts, point, strict=True))))

    def _information(self, observed: Observations, point: Array) -> Array:
        values = dict(zip(self.starts, point, strict=True))
        spread = observed.spread(self.at(observed.x, values))
        steps = {p.name: 0.0 if p.fixed else 1e-6 * max(abs(values[p.name]), 1e-3) for p in self.parameters}
        sizes = np.linalg.norm(self.slopes(observed.x, values, steps) / spread, axis=1)
        steps |= {name: 1e-3 / size for name, size in zip(values, sizes, strict=True) if size > 0}
        slopes = self.slopes(observed.x, values, steps) / spread
        return np.asarray(slopes @ slopes.T)


def _from_function(function: Callable[..., Any], start: Any) -> FunctionCurve:
    """Its parameters are its arguments after the first; `start` names those of `*args`."""
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise HepfitError(f"the arguments of {function!r:.60} are unknown; wrap it as lambda x, a, b: ...") from None
    starts = {
        each.name: float(each.default) if isinstance(each.default, int | float) else 1.0
        for each in arguments[1:]
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and (each.default is each.empty or (isinstance(each.default, int | float) and type(each.default) is not bool))
    }
    kinds = {each.kind for each in arguments}
    if kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD} and isinstance(start, Mapping):
        starts |= {name: 1.0 for name in start if name not in starts}
    positional = {each.name for each in arguments if each.kind is each.POSITIONAL_ONLY}
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        positional = starts.keys() - {each.name for each in arguments if each.kind is each.KEYWORD_ONLY}
    parameters = tuple(Parameter(name, value) for name, value in starts.items())
    return FunctionCurve(parameters, function, frozenset(starts.keys() - positional))


def _from_shape(shape: Shape, x: Array) -> ShapeCurve:
    if shape.function in FAMILIES:
        area = shape.parameters.get(EVENTS, {"bounds": (None, None)})
    else:
        area = shape.parameters.get(EVENTS, {"start": 1.0, "fixed": True})
    placed = replace(shape.with_settings({EVENTS: area}).placed(np.array([x.min(), x.max()]), ""), anchor=None)
    return ShapeCurve(placed.parameters, placed)


def curve_of(model: Any, x: Array, y: Array, start: Any, bounds: Any, fixed: Any) -> Curve:
    """A built-in shape, a formula or a function, with the user's settings."""
    if x.min() == x.max():
        raise HepfitError(f"every point lies at x = {x[0]:g}; a curve needs points at two or more places")
    curve: Curve
    if isinstance(model, str | Shape):
        curve = _from_shape(Shape(model) if isinstance(model, str) else model, x)
    elif callable(model):
        curve = _from_function(model, start)
    else:
        raise HepfitError(f"the model is a shape's name, a formula in x or a function f(x, a, b), not {model!r:.60}")
    if not curve.parameters:
        raise HepfitError("the model has no parameter to fit; write it like 'a + b * x' or f(x, a, b)")
    curve = curve.with_settings(start, bounds, fixed)
    if isinstance(curve, ShapeCurve):
        curve = curve.guessed(x, y, {*(start or ()), *(p.name for p in curve.parameters if p.fixed)})
    if (undefined := ~np.isfinite(curve.at(x, curve.starts))).any():
        starts = ", ".join(f"{name} = {value:.4g}" for name, value in curve.starts.items())
        raise HepfitError(f"the model is undefined at x = {x[undefined][0]:g} for {starts}; give other starts")
    return curve

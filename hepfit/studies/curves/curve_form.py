"""The model of y against x, as the shape of a workspace of one channel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.model.function_shape import placed_function
from hepfit.model.histogram import Histogram
from hepfit.model.measurements import Measurements
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.shape import EVENTS, Shape
from hepfit.model.starts import find_starts

STARTING_BINS, STARTING_EVENTS = 100, 1e4
"""A built-in shape starts where it would for a histogram of so many bins and events that follows the points."""


def curve_of(model: object, measured: Measurements, start: object, bounds: object, fixed: object) -> PlacedShape:
    """A formula or a function as it stands, or a built-in shape whose area over the points' range is `events`."""
    span = measured.span
    if span[0] == span[1]:
        raise HepfitError(f"every point lies at x = {span[0]:g}; a curve needs points at two or more places")
    options = {"start": _by_name("start", start), "bounds": _by_name("bounds", bounds), "fixed": _held(fixed)}
    changes = _changes(**options)
    if isinstance(model, str | Shape):
        shape = Shape(model) if isinstance(model, str) else model
        area = {"bounds": (None, None)} if shape.is_built_in else {"start": 1.0, "fixed": True}
        shape = shape.with_settings({EVENTS: shape.parameters.get(EVENTS, area)})
        curve = replace(shape.placed(span, "", changes, is_density=False), anchor=None)
    elif callable(model):
        curve = placed_function(model, span, "", changes, is_density=False)
    else:
        raise HepfitError(f"the model is a shape's name, a formula in x or a function f(x, a, b), not {model!r:.60}")
    if not curve.parameters:
        raise HepfitError("the model has no parameter to fit; write it like 'a + b * x' or f(x, a, b)")
    for option, given in options.items():
        with located(option):
            for name in given:
                choose("parameter", name, curve.starts)
    if curve.source.is_built_in:
        curve = _started_from(curve, measured)
    undefined = ~np.isfinite(curve.heights(measured.x))
    if undefined.any():
        starts = ", ".join(f"{name} = {value:.4g}" for name, value in curve.starts.items())
        raise HepfitError(f"the model is undefined at x = {measured.x[undefined][0]:g} for {starts}; give other starts")
    return curve


def _by_name(option: str, given: object) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise HepfitError(f"{option} is given by name, as in {{'a': ...}}, not as {given!r:.60}")
    return given or {}


def _held(fixed: object) -> Mapping[str, Any]:
    """`fixed` is {name: value}, or the names to hold at their starts."""
    if isinstance(fixed, str):
        return {fixed: True}
    return _by_name("fixed", dict.fromkeys(fixed, True) if isinstance(fixed, list | tuple | set) else fixed)


def _changes(start: Mapping[str, Any], bounds: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
    changes: dict[str, dict[str, Any]] = {name: {"start": value} for name, value in start.items()}
    for name, ends in bounds.items():
        changes.setdefault(name, {})["bounds"] = ends
    for name, value in fixed.items():
        changes.setdefault(name, {})["fixed"] = value is not False
        if value is not None and not isinstance(value, bool):
            changes[name]["start"] = value
    return changes


def _started_from(curve: PlacedShape, measured: Measurements) -> PlacedShape:
    edges, order = np.linspace(*curve.span, STARTING_BINS + 1), np.argsort(measured.x)
    areas = np.interp((edges[1:] + edges[:-1]) / 2, measured.x[order], measured.y[order]) * np.diff(edges)
    counts = np.maximum(areas * np.sign(areas.sum()), 0.0)
    starts = {}
    if counts.any():
        counts *= STARTING_EVENTS / counts.sum()
        starts = find_starts([curve], Histogram(counts, edges))
    for parameter in curve.parameters:
        if parameter.name == curve.yield_name and parameter.name in curve.guessed:
            starts[parameter.name] = float(np.clip(areas.sum(), *parameter.bounds))
    return curve.starting(starts)

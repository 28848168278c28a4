"""Starts for the names in a formula, at which it has a wanted value."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepfit.formula.functions import evaluate
from hepfit.formula.tree import Node
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.results import Array


def plausible_values(parameter: Parameter, edges: Array, places: Sequence[float] | Array = ()) -> Array:
    """Values of every size that a parameter may plausibly have: places on the axis, its lengths, their inverses."""
    length, (lower, upper) = edges[-1] - edges[0], parameter.bounds
    sizes = np.outer([1.0, length, 1 / length, 1 / length**2], 10.0 ** np.arange(-3.0, 1.8, 0.25)).ravel()
    values = np.concatenate([np.linspace(edges[0], edges[-1], 81), places, sizes, -sizes, [0.0]])
    if np.isfinite(upper - lower):
        values = np.append(values, np.linspace(lower, upper, 81))
    return np.asarray(values[(values > lower) & (values < upper)])


def with_start_for(
    formula: Node, derived: Parameter, parameters: Mapping[str, Parameter], movable: Sequence[str], edges: Array
) -> dict[str, Parameter]:
    """Parameters at whose starts the formula of a derived one is within its bounds.

    With all new names at 1, a peak's position may lie off the axis. Then the one that helps most starts elsewhere.
    """
    starts = {name: parameter.start for name, parameter in parameters.items()}
    tries = []
    if not derived.bounds[0] <= evaluate(formula, starts) <= derived.bounds[1]:
        for name in set(movable).intersection(formula.names()):
            values = plausible_values(parameters[name], edges, [derived.start])
            misses = np.nan_to_num(np.abs(evaluate(formula, starts | {name: values}) - derived.start), nan=np.inf)
            tries.append((misses.min(), formula.names().index(name), name, float(values[misses.argmin()])))
    if not tries:
        return dict(parameters)
    _, _, name, start = min(tries)
    return {**parameters, name: replace(parameters[name], start=start)}


def starts_for_yields(
    wanted: Mapping[PlacedShape, float], values: dict[str, float], taken: set[str]
) -> dict[str, float]:
    """Starts at which yields that are formulas have these values. Each moves the name that it depends on most."""
    from scipy.optimize import least_squares

    formulas: dict[Node, float] = {}
    moved: dict[str, Parameter] = {}
    for shape, events in wanted.items():
        if shape.events is None:
            continue
        movable = (shape.guessed - taken - moved.keys()).intersection(shape.events.names())
        effects = {p: _effect(p, shape.events, values) for p in shape.parameters if p.name in movable}
        is_zero = evaluate(shape.events, values) == 0  # then a factor shows no effect
        if any(effects.values()) or (effects and is_zero):
            strongest = max(effects, key=effects.__getitem__)
            moved[strongest.name], formulas[shape.events] = strongest, events
    if not moved:
        return {}

    targets = np.array(list(formulas.values()))

    def yields(point: Array) -> Array:
        at = values | dict(zip(moved, point.tolist(), strict=True))
        found = np.nan_to_num([float(evaluate(formula, at)) for formula in formulas])
        return np.asarray(np.clip(found, -1e100, 1e100))

    def far_misses(point: Array) -> Array:
        """Nearly logarithms, which cross orders of magnitude quickly."""
        return np.asarray(np.arcsinh(yields(point)) - np.arcsinh(targets))

    def near_misses(point: Array) -> Array:
        """These settle yields that share a name."""
        return np.asarray(yields(point) / targets - 1)

    lower, upper = np.array([parameter.bounds for parameter in moved.values()]).T
    point = np.clip([values[name] for name in moved], lower, upper)
    with np.errstate(all="ignore"):
        for misses in (far_misses, near_misses):
            point = least_squares(misses, point, bounds=(lower, upper), gtol=1e-15).x
    return dict(zip(moved, point.tolist(), strict=True))


def _effect(parameter: Parameter, formula: Node, values: Mapping[str, float]) -> float:
    """How much the formula changes if the parameter grows by 1%."""
    value = values[parameter.name]
    moved = {**values, parameter.name: value + 0.01 * (abs(value) or 1.0)}
    return float(np.nan_to_num(abs(evaluate(formula, moved) - evaluate(formula, values))))

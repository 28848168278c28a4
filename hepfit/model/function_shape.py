"""A Python function as a shape. It is evaluated by numpy and minimised by iminuit, and cannot be saved."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formula import tree
from hepfit.formula.functions import PYTHON
from hepfit.model.landmarks import X
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.shape import EVENTS, Shape
from hepfit.results import Array

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class _Call:
    """A function of x and of parameters by position, as a formula's node calls it."""

    function: Function
    names: tuple[str, ...]
    keywords: Collection[str]
    """The parameters that the function takes by name."""
    is_density: bool

    def __call__(self, x: Array, *values: Any) -> Array:
        """Values that are columns give a line for each of their entries."""
        if any(np.ndim(value) for value in values):
            return np.array([self._tried(x, line) for line in np.hstack(np.broadcast_arrays(*values))])
        return self._at(x, values)

    def _tried(self, x: Array, values: Array) -> Array:
        """A search for starts tries values that the user never meant."""
        try:
            return self._at(x, values)
        except (ArithmeticError, ValueError):
            return np.full(x.shape, np.nan)

    def _at(self, x: Array, values: Any) -> Array:
        named = dict(zip(self.names, map(np.float64, values), strict=True))
        leading = [named.pop(name) for name in self.names if name not in self.keywords]
        try:
            heights = self.function(x, *leading, **named)
        except ArithmeticError:
            heights = math.nan
        except (TypeError, ValueError) as error:  # it may be written for one number, with `math` or an `if`
            if "math" in str(error):
                heights = math.nan
            elif self.is_density:
                raise HepfitError(
                    f"the density fails on an array of x ({error}); write it with numpy's functions, so that it "
                    "returns one number for each x"
                ) from error
            else:
                heights = [self._at_one(each, leading, named) for each in x]
        try:
            array = np.broadcast_to(np.asarray(heights, dtype=float), x.shape)
        except (TypeError, ValueError):
            raise HepfitError(f"the model must give one number for each of {len(x)} x, not {heights!r:.60}") from None
        return np.where(np.isnan(array), 0.0, array) if self.is_density else array

    def _at_one(self, x: float, leading: list[np.float64], named: Mapping[str, np.float64]) -> Any:
        try:
            return self.function(x, *leading, **named)
        except (ValueError, ArithmeticError) as error:
            if "math" in str(error) or isinstance(error, ArithmeticError):
                return math.nan
            raise


def _arguments(function: Function, further: Collection[str]) -> tuple[dict[str, float | None], set[str]]:
    """The arguments after the first that are numbers, with their defaults, and those that go by name.

    `further` names what goes into *args or **kwargs.
    """
    try:
        _, *arguments = inspect.signature(function).parameters.values()
    except ValueError:
        raise HepfitError(f"the arguments of {function!r:.60} are unknown; wrap it as lambda x, a, b: ...") from None
    defaults: dict[str, float | None] = {}
    for argument in arguments:
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            defaults |= {name: None for name in further if name not in defaults}
        elif argument.default is argument.empty:
            defaults[argument.name] = None
        elif isinstance(argument.default, Real) and not isinstance(argument.default, bool):
            defaults[argument.name] = float(argument.default)
    if "x" in defaults:
        raise HepfitError("x is the axis, which must be the function's first argument; rename its parameter x")
    if any(argument.kind is argument.VAR_POSITIONAL for argument in arguments):
        return defaults, {argument.name for argument in arguments if argument.kind is argument.KEYWORD_ONLY}
    return defaults, defaults.keys() - {each.name for each in arguments if each.kind is each.POSITIONAL_ONLY}


def placed_function(
    function: Function, edges: Array, prefix: str, changes: Mapping[str, Mapping[str, Any]], *, is_density: bool
) -> PlacedShape:
    """As `Shape.placed`. A function's default values are its starts, and only a density has a yield."""
    defaults, keywords = _arguments(function, () if is_density else changes)
    call = _Call(function, tuple(defaults), keywords, is_density)
    parameters = [Parameter(name, 1.0 if default is None else default) for name, default in defaults.items()]
    events = prefix + EVENTS
    if is_density:
        if events in defaults:
            raise HepfitError(f"{events!r} is its yield, which multiplies the density already; leave it out")
        parameters.append(Parameter(events, 1.0, (0.0, math.inf)))
    guessed = {}
    for index, parameter in enumerate(parameters):
        settings = dict(changes.get(parameter.name, {}))
        with located(f"parameter {parameter.name!r}"):
            parameters[index] = parameter = parameter.changed(settings)
        if defaults.get(parameter.name) is None and "start" not in settings and not parameter.fixed:
            guessed[parameter.name] = parameter.start
    source = object.__new__(Shape)  # for messages; no text describes it
    vars(source).update(function=f"{getattr(function, '__name__', 'function')}(x)", order=None, edges=None)
    vars(source).update(parameters={}, parts={}, template=None)
    return PlacedShape(
        source=source,
        formula=tree.Node(PYTHON, (X, *map(tree.name, defaults)), call),
        parameters=tuple(parameters),
        events=tree.name(events) if is_density else None,
        scale=1.0,
        edges=edges,
        defaults=guessed,
        normalised=is_density,
    )

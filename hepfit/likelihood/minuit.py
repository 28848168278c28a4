"""A likelihood as iminuit sees it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hepfit.likelihood.base import Bounds, Likelihood
from hepfit.model.parameter import Parameter
from hepfit.results import Array

if TYPE_CHECKING:
    from iminuit import Minuit


def to_minuit(
    likelihood: Likelihood,
    evaluate: Callable[[Array], tuple[float, Array]],
    bounds: Bounds,
    start: Array,
    *,
    gradient: bool = True,
) -> "Minuit":
    """A Minuit for a function that gives -2 ln L and its gradient."""
    from iminuit import Minuit

    def value_at(point: Array) -> float:
        value, _ = evaluate(point)
        return value

    def gradient_at(point: Array) -> Array:
        _, slopes = evaluate(point)
        return slopes

    minuit = Minuit(value_at, start, grad=gradient_at if gradient else None, name=likelihood.names)
    minuit.errordef = Minuit.LEAST_SQUARES
    minuit.errors = [_guessed_error(parameter) for parameter in likelihood.parameters]
    # A held parameter may lie outside its bounds.
    lower, upper = np.where(bounds.held, -np.inf, bounds.lower), np.where(bounds.held, np.inf, bounds.upper)
    minuit.limits = np.column_stack([lower, upper]).tolist()
    minuit.fixed = bounds.held.tolist()
    return minuit


def _guessed_error(parameter: Parameter) -> float:
    """The width of its constraint, or else a tenth of its size."""
    if parameter.constraint:
        return parameter.constraint.width
    return 0.1 * (abs(parameter.start) or 1)

"""A likelihood as iminuit sees it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hepfit.likelihood.base import Bounds, Likelihood
from hepfit.results import Array


def to_minuit(
    likelihood: Likelihood,
    evaluate: Callable[[Array], tuple[float, Array]],
    bounds: Bounds,
    start: Array,
    *,
    gradient: bool = True,
) -> Any:
    """A Minuit for a function that gives -2 ln L and its gradient."""
    from iminuit import Minuit

    minuit = Minuit(
        lambda x: evaluate(x)[0], start, grad=(lambda x: evaluate(x)[1]) if gradient else None, name=likelihood.names
    )
    minuit.errordef = Minuit.LEAST_SQUARES
    minuit.errors = [p.constraint.width if p.constraint else 0.1 * (abs(p.start) or 1) for p in likelihood.parameters]
    minuit.limits = np.where(bounds.held, [[-np.inf], [np.inf]], [bounds.lower, bounds.upper]).T.tolist()
    minuit.fixed = bounds.held.tolist()
    return minuit

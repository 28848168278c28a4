"""A problem as iminuit sees it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hepfit.likelihood.problem import Limits, Problem
from hepfit.results import Array


def to_minuit(
    problem: Problem,
    evaluate: Callable[[Array], tuple[float, Array]],
    limits: Limits,
    start: Array,
    *,
    gradient: bool = True,
) -> Any:
    """A Minuit for a function that gives -2 ln L and its gradient."""
    from iminuit import Minuit

    minuit = Minuit(
        lambda x: evaluate(x)[0], start, grad=(lambda x: evaluate(x)[1]) if gradient else None, name=problem.names
    )
    minuit.errordef = Minuit.LEAST_SQUARES
    minuit.errors = [p.constraint.width if p.constraint else 0.1 * (abs(p.start) or 1) for p in problem.parameters]
    minuit.limits = np.where(limits.held, [[-np.inf], [np.inf]], [limits.lower, limits.upper]).T.tolist()
    minuit.fixed = limits.held.tolist()
    return minuit

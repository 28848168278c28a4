"""The nuisance parameters whose bounds matter to a test. The asymptotic formulae know of none."""

import math
from dataclasses import replace

import numpy as np

from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0
from hepfit.likelihood.base import Bounds, Mask, Minimum

REACH = 3.0
"""A bound is near if a signal of this many sigma would move its parameter beyond it."""
MOST_EFFECT = 0.025
"""How much smaller the error on the signal strength may be without the parameters that have a near bound."""
DISCOVERY = 5.0
"""In sigma. With a larger excess, the fit without signal strains its parameters, and no limit lies near it."""


def near_bounds(hypotheses: Hypotheses, fit: Minimum, *, limit: bool) -> list[str]:
    """Their names; none if they hardly matter. The fit is of a signal to the background's Asimov data."""
    held_signal = hypotheses.background.problem.holding(hypotheses.index)
    lower, upper, held = held_signal.bounds
    is_stopped = ~held & ((fit.point == lower) | (fit.point == upper))
    is_near = _is_near(hypotheses, fit, limit) & ~held
    if not (is_stopped | is_near).any():
        return []
    if _has_discovery(hypotheses):
        return []

    if is_stopped.any():  # see where they would go
        lifted = Bounds(np.where(is_stopped, -np.inf, lower), np.where(is_stopped, np.inf, upper), held)
        unbounded = replace(held_signal, bounds=lifted).minimise(fit.point)
        if not unbounded.failure:
            fit = unbounded
            is_near = _is_near(hypotheses, fit, limit) & ~held

    near = np.flatnonzero(is_near).tolist()
    without_them = held_signal.holding(*near).minimise(np.where(is_near, hypotheses.background.best.point, fit.point))
    if not near or _sigmas(hypotheses, without_them) <= (1 + MOST_EFFECT) * _sigmas(hypotheses, fit):
        return []
    return [hypotheses.problem.names[index] for index in near]


def _has_discovery(hypotheses: Hypotheses) -> bool:
    return hypotheses.has_observed and q0(hypotheses.observed) > DISCOVERY**2


def is_strained(hypotheses: Hypotheses) -> bool:
    """Whether an excess is so large that the fit without signal pushes a constrained parameter onto its bound."""
    (lower, upper, held), point = hypotheses.bounds, hypotheses.truth(0.0)
    is_stopped = ~held & ~hypotheses.problem.unconstrained & ((point == lower) | (point == upper))
    return bool(is_stopped.any()) and _has_discovery(hypotheses)


def _sigmas(hypotheses: Hypotheses, fit: Minimum) -> float:
    return math.sqrt(max(fit.twice_nll - hypotheses.background.best.twice_nll, 0.0))


def _is_near(hypotheses: Hypotheses, fit: Minimum, limit: bool) -> Mask:
    """A limit bends the signal to look like the background, as this fit does. A significance does the reverse."""
    origin = hypotheses.background.best.point
    sigmas = max(_sigmas(hypotheses, fit), 1.0)  # with its bounds lifted, a fit may absorb the whole signal
    moves = (fit.point - origin) * REACH / sigmas
    reached = origin + moves if limit else origin - moves
    return (reached < hypotheses.bounds.lower) | (reached > hypotheses.bounds.upper)

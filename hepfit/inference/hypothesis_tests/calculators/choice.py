"""Where the asymptotic formulae hold. The rule reads expected counts alone; docs/methods.md has its study."""

import math
from dataclasses import replace

import numpy as np

from hepfit.errors import listing
from hepfit.inference.hypothesis_tests.calculators.evidence import Evidence, evidence_of, two_sigma_evidence
from hepfit.inference.hypothesis_tests.calculators.lopsided import lopsided_systematics
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.likelihood.base import Bounds, Minimum

ENOUGH_EVENTS = 100.0
MOST_BEND = 0.12
ROUGHLY = 0.5
"""The rule looks at a signal of two sigma, give or take this."""
BOUND_REACH = 3.0
"""A bound is near if a signal of this many sigma would move its parameter beyond it."""
MOST_BOUND_EFFECT = 0.025
"""How much smaller the error on the signal strength may be without the parameters that have a near bound."""


def effective_events(hypotheses: Hypotheses) -> float:
    """The count of a single bin that would be as skewed as this model's evidence for a signal, two sigma away."""
    return _events_behind(hypotheses, evidence_of(hypotheses, hypotheses.background.at(hypotheses.resolution)))


def _events_behind(hypotheses: Hypotheses, evidence: Evidence) -> float:
    noise = hypotheses.problem.likelihood.noise
    third_moments = np.abs(evidence.weights) ** 3 * evidence.variances * noise.widths
    third_moment = float(third_moments[noise.is_count].sum())  # only counts are skewed
    if third_moment == 0:
        return math.inf
    return evidence.variance**3 / third_moment**2


def bend(hypotheses: Hypotheses) -> float:
    """How much the error on the signal strength changes between one and two sigma above the background."""
    halfway = math.sqrt(hypotheses.background.rise(0.5 * hypotheses.resolution))
    all_the_way = math.sqrt(hypotheses.background.rise(hypotheses.resolution))
    return abs(2 * halfway / all_the_way - 1)


def _near_bounds(hypotheses: Hypotheses, fit: Minimum, *, limit: bool) -> list[str]:
    """The nuisance parameters that the fits of a test take to a bound, or nearly; none if they hardly matter."""
    profile, bounds = hypotheses.background, hypotheses.bounds
    held_signal = profile.problem.holding(hypotheses.index)
    is_free = ~held_signal.bounds.held
    is_stopped = is_free & ((fit.point == bounds.lower) | (fit.point == bounds.upper))
    if is_stopped.any():  # see where they would go
        lower, upper = np.where(is_stopped, -np.inf, bounds.lower), np.where(is_stopped, np.inf, bounds.upper)
        unbounded = replace(held_signal, bounds=Bounds(lower, upper, ~is_free)).minimise(fit.point)
        if not unbounded.failure:
            fit = unbounded

    def sigmas(fit: Minimum) -> float:
        return math.sqrt(max(fit.twice_nll - profile.best.twice_nll, 0.0))

    # A limit bends the signal to look like the background. A significance does the reverse.
    moves = (fit.point - profile.best.point) * BOUND_REACH / max(sigmas(fit), ROUGHLY)
    reached = profile.best.point + (moves if limit else -moves)
    near = np.flatnonzero(is_free & ((reached < bounds.lower) | (reached > bounds.upper)))
    if not len(near):
        return []

    start = fit.point.copy()
    start[near] = profile.best.point[near]
    without_them = held_signal.holding(*near).minimise(start)
    if sigmas(without_them) <= (1 + MOST_BOUND_EFFECT) * sigmas(fit):
        return []
    return [hypotheses.problem.names[index] for index in near]


def _lopsided(hypotheses: Hypotheses, evidence: Evidence, limit: bool) -> tuple[str, ...]:
    few_events = _events_behind(hypotheses, evidence) < ENOUGH_EVENTS
    return lopsided_systematics(hypotheses, evidence, limit=limit, few_events=few_events)


def lopsided(hypotheses: Hypotheses, *, limit: bool) -> tuple[str, ...]:
    """The systematics for which neither toys nor the formulae can be trusted alone."""
    return _lopsided(hypotheses, two_sigma_evidence(hypotheses, within=ROUGHLY), limit)


def doubt(hypotheses: Hypotheses, *, limit: bool) -> str | None:
    """Why the asymptotic formulae cannot be trusted here, if so."""
    evidence = two_sigma_evidence(hypotheses, within=ROUGHLY)
    names = _lopsided(hypotheses, evidence, limit)
    if names:
        return f"one-sided or lopsided systematics matter ({listing(names)})"
    events = effective_events(hypotheses)
    if events >= ENOUGH_EVENTS:  # a `resolution` far beyond two sigma has used up thin simulation, and hides it
        events = _events_behind(hypotheses, evidence)
    if events < ENOUGH_EVENTS:
        return f"the result rests on about {events:.2g} effective events, and the formulae need {ENOUGH_EVENTS:g}"
    if limit and bend(hypotheses) > MOST_BEND:
        return "the expected likelihood is too far from a parabola for the formulae"
    bounded = _near_bounds(hypotheses, evidence.fit, limit=limit)
    if bounded:
        return f"the fits come near a bound of {listing(bounded)}, and the formulae know of none"
    return None

"""Where the asymptotic formulae hold. The rule reads expected counts alone; docs/methods.md has its study."""

import math

import numpy as np

from hepfit.errors import listing
from hepfit.inference.hypothesis_tests.calculators.evidence import Evidence, evidence_of, two_sigma_evidence
from hepfit.inference.hypothesis_tests.calculators.lopsided import lopsided_systematics
from hepfit.inference.hypothesis_tests.calculators.near_bounds import near_bounds
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses

ENOUGH_EVENTS = 100.0
MOST_BEND = 0.12
ROUGHLY = 0.5
"""The rule looks at a signal of two sigma, give or take this."""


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
    bounded = near_bounds(hypotheses, evidence.fit, limit=limit)
    if bounded:
        return f"the fits come near a bound of {listing(bounded)}, and the formulae know of none"
    return None

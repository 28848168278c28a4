"""Where the asymptotic formulae hold. The rule reads expected counts alone; the manual has its study."""

import math

from hepfit.errors import listing
from hepfit.inference.hypothesis_tests.calculators.evidence import Evidence, evidence_of
from hepfit.inference.hypothesis_tests.calculators.lopsided import lopsided_systematics
from hepfit.inference.hypothesis_tests.calculators.near_bounds import is_strained, near_bounds
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses

ENOUGH_EVENTS = 100.0
MOST_BEND = 0.12


def bend(hypotheses: Hypotheses) -> float:
    """How much the error on the signal strength changes between one and two sigma above the background."""
    halfway = math.sqrt(hypotheses.background.rise(0.5 * hypotheses.resolution))
    all_the_way = math.sqrt(hypotheses.background.rise(hypotheses.resolution))
    return abs(2 * halfway / all_the_way - 1)


def lopsided(hypotheses: Hypotheses, evidence: Evidence, *, limit: bool) -> tuple[str, ...]:
    """The systematics for which neither toys nor the formulae can be trusted alone."""
    return lopsided_systematics(hypotheses, evidence, limit=limit, few_events=evidence.events < ENOUGH_EVENTS)


def doubt(hypotheses: Hypotheses, *, limit: bool) -> str | None:
    """Why the asymptotic formulae cannot be trusted here, if so."""
    evidence = evidence_of(hypotheses)
    names = lopsided(hypotheses, evidence, limit=limit)
    if names:
        return f"one-sided or lopsided systematics matter ({listing(names)})"
    events = evidence.events
    if events < ENOUGH_EVENTS:
        return f"the result rests on about {events:.2g} effective events, and the formulae need {ENOUGH_EVENTS:g}"
    if limit and bend(hypotheses) > MOST_BEND and not is_strained(hypotheses):
        return "the expected likelihood is too far from a parabola for the formulae"
    bounded = near_bounds(hypotheses, evidence.fit, limit=limit)
    if bounded:
        return f"the fits come near a bound of {listing(bounded)}, and the formulae know of none"
    return None

"""Where the asymptotic formulae hold. The rule reads expected counts alone; docs/methods.md has its study."""

import math

import numpy as np

from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses

ENOUGH_EVENTS = 100.0
MOST_BEND = 0.12


def effective_events(hypotheses: Hypotheses) -> float:
    """The count of a single bin that would be as skewed as this model's evidence for a signal.

    Each datum is weighted by how much it differs between the background and the signal hypothesis that
    fits the background best, two sigma away. So side-bands and auxiliary counts enter as far as they matter.
    """
    problem, profile = hypotheses.problem, hypotheses.background
    noise = problem.likelihood.noise
    background = profile.problem.data.values
    with_signal = problem.mean(profile.at(hypotheses.resolution).point)
    variances = noise.variances(0.5 * (background + with_signal))
    differences = np.abs(np.nan_to_num(with_signal - background))
    weights = differences / np.where(variances > 0, variances, 1.0)

    # The moments of the weighted sum of the data. Only counts are skewed.
    variance = float(weights**2 @ variances)
    third_moments = weights**3 * variances * noise.widths
    third_moment = float(third_moments[noise.is_count].sum())
    if third_moment == 0:
        return math.inf
    return variance**3 / third_moment**2


def bend(hypotheses: Hypotheses) -> float:
    """How much the error on the signal strength changes between one and two sigma above the background."""
    halfway = math.sqrt(hypotheses.background.rise(0.5 * hypotheses.resolution))
    all_the_way = math.sqrt(hypotheses.background.rise(hypotheses.resolution))
    return abs(2 * halfway / all_the_way - 1)


def doubt(hypotheses: Hypotheses, *, limit: bool) -> str | None:
    """Why the asymptotic formulae cannot be trusted here, if so."""
    events = effective_events(hypotheses)
    if events < ENOUGH_EVENTS:
        return f"the result rests on about {events:.2g} effective events, and the formulae need {ENOUGH_EVENTS:g}"
    if limit and bend(hypotheses) > MOST_BEND:
        return "the expected likelihood is too far from a parabola for the formulae"
    return None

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
    null, other = profile.problem.data.values, problem.mean(profile.at(hypotheses.resolution).point)
    variances = problem.likelihood.noise.variances(0.5 * (null + other))
    weights = np.abs(np.nan_to_num(other - null)) / np.where(variances > 0, variances, 1.0)
    noise = problem.likelihood.noise
    third = float(np.sum((weights**3 * variances * noise.widths)[noise.is_count]))
    return float(weights**2 @ variances) ** 3 / third**2 if third else math.inf


def bend(hypotheses: Hypotheses) -> float:
    """How much the error on the signal strength changes between one and two sigma above the background."""
    near, far = (math.sqrt(hypotheses.background.rise(share * hypotheses.resolution)) for share in (0.5, 1.0))
    return abs(2 * near / far - 1)


def doubt(hypotheses: Hypotheses, *, limit: bool) -> str | None:
    """Why the asymptotic formulae cannot be trusted here, if so."""
    if (events := effective_events(hypotheses)) < ENOUGH_EVENTS:
        return f"the result rests on about {events:.2g} effective events, and the formulae need {ENOUGH_EVENTS:g}"
    if limit and bend(hypotheses) > MOST_BEND:
        return "the expected likelihood is too far from a parabola for the formulae"
    return None

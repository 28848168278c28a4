"""Asymptotic distributions of the profile-likelihood statistics.

The formulae are those of Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554.
"""

import math
from typing import NamedTuple

import numpy as np

from hepfit.inference.fits.profile import MOST_PIECES, guess_beyond
from hepfit.inference.hypothesis_tests.calculators.outcomes import TINY
from hepfit.inference.hypothesis_tests.calculators.points import TestPoint
from hepfit.inference.hypothesis_tests.calculators.statistic import Linear
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q_mu
from hepfit.inference.normal import BANDS, excess_sigmas, log_tail, sigmas
from hepfit.inference.roots import crossing
from hepfit.likelihood.sampling import SamplingDistribution


class Levels(NamedTuple):
    """One experiment's CLs, CLs+b and CLb, or a number for each of them, such as its logarithm or its error."""

    cls: float
    cl_sb: float
    cl_b: float


def observed_log_levels(hypotheses: Hypotheses, value: float) -> Levels:
    """Of the data, for q-tilde."""
    q = q_mu(hypotheses.observed, value)
    q_asimov = hypotheses.background.rise(value)
    if q == math.inf or q_asimov == math.inf:
        return Levels(cls=-math.inf, cl_sb=-math.inf, cl_b=0.0)
    root_asimov = math.sqrt(q_asimov)
    if q <= q_asimov or q_asimov < 1e-12 or hypotheses.fits_a_deficit:
        log_cl_sb = log_tail(math.sqrt(q))
        log_cl_b = log_tail(math.sqrt(q) - root_asimov)
    else:
        log_cl_sb = log_tail((q + q_asimov) / (2 * root_asimov))
        log_cl_b = log_tail((q - q_asimov) / (2 * root_asimov))
    return Levels(log_cl_sb - log_cl_b, log_cl_sb, log_cl_b)


def expected_log_cls(hypotheses: Hypotheses, value: float) -> list[float]:
    """ln CLs of background-only experiments, from -2 to +2 sigma."""
    root = math.sqrt(hypotheses.background.rise(value))
    return [log_tail(root - band) - log_tail(-band) for band in BANDS]


class _Milestone(NamedTuple):
    """A signal strength, and sqrt(q) there on the background's Asimov data."""

    value: float
    root: float


def expected_limits(hypotheses: Hypotheses, cl: float) -> list[float]:
    """Where sqrt(q) on the background's Asimov data last reaches band + Phi^-1(1 - (1 - cl) Phi(band))."""

    # Each search starts at the limit before it, and takes its guess from a line through two known points.
    start = _Milestone(0.0, 0.0)
    earlier, later = start, _Milestone(hypotheses.resolution, 2.0)
    limits = []
    for band in BANDS:
        target = band + sigmas(math.log(1 - cl) + log_tail(-band))
        if later.value == math.inf:  # a lower band has no limit
            limits.append(math.inf)
            continue
        guess = later.value + (target - later.root) * (later.value - earlier.value) / (later.root - earlier.root)
        limit = hypotheses.background.last_crossing(target, start.value, guess, start.root).position
        if limit == hypotheses.highest:
            limit = math.inf
        limits.append(limit)
        earlier, later = start, _Milestone(limit, target)
        start = later
    return limits


def observed_limit(hypotheses: Hypotheses, cl: float, median: float) -> float:
    """Where the data's CLs last falls to 1 - cl. `median` is the expected limit, which sets the scale."""

    def height(value: float) -> float:
        log_cls = observed_log_levels(hypotheses, value).cls if value else 0.0
        return excess_sigmas(log_cls, cl)

    origin, step = hypotheses.observed.estimate, median if median < math.inf else hypotheses.resolution
    if height(origin) >= 0:
        origin = 0.0
    for _ in range(MOST_PIECES):
        limit = crossing(height, origin, height(origin), guess_beyond(origin, step), hypotheses.highest).position
        if limit == hypotheses.highest:
            return math.inf
        # CLs rises again where the signal once more looks like the data, or like the background.
        valleys = [profile.lowest_beyond(limit, +1) for profile in (hypotheses.observed, hypotheses.background)]
        allowed = [valley for valley in valleys if valley is not None and height(valley) < 0]
        if not allowed:
            break
        origin = max(allowed)
    return limit


class Gaussians:
    """The `Tails` of the simple ratio at high counts, where it is normal under each hypothesis."""

    def __init__(self, point: TestPoint, statistic: Linear, noise: SamplingDistribution) -> None:
        means = np.nan_to_num(point.hypothesis_means)
        self.centres = statistic.offset + means @ statistic.slopes
        self.widths = np.sqrt(noise.variances(means) @ statistic.slopes**2) + TINY

    def log_tail(self, hypothesis: int, value: float, *, above: bool) -> float:
        z = (value - self.centres[hypothesis]) / self.widths[hypothesis]
        return log_tail(z if above else -z)

    def quantile(self, hypothesis: int, probability: float, *, above: bool) -> float:
        distance = self.widths[hypothesis] * sigmas(math.log(probability))
        if above:
            return float(self.centres[hypothesis] + distance)
        return float(self.centres[hypothesis] - distance)

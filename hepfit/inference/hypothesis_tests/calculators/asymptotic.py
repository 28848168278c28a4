"""Asymptotic distributions of the profile-likelihood statistics.

The formulae are those of Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554.
"""

import math

import numpy as np

from hepfit.inference.hypothesis_tests.calculators.trials import Linear, Trial
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q_mu
from hepfit.inference.normal import BANDS, excess_sigmas, log_tail, sigmas
from hepfit.inference.roots import crossing


def observed_tails(hypotheses: Hypotheses, value: float) -> tuple[float, float]:
    """ln CLs+b and ln CLb of the data, for q-tilde."""
    q, q_asimov = q_mu(hypotheses.observed, value), hypotheses.background.rise(value)
    root, root_asimov = math.sqrt(q), math.sqrt(q_asimov)
    if math.inf in (q, q_asimov):
        return -math.inf, 0.0
    if q <= q_asimov or q_asimov < 1e-12:
        return log_tail(root), log_tail(root - root_asimov)
    return log_tail((q + q_asimov) / (2 * root_asimov)), log_tail((q - q_asimov) / (2 * root_asimov))


def expected_log_cls(hypotheses: Hypotheses, value: float) -> list[float]:
    """ln CLs of background-only experiments, from -2 to +2 sigma."""
    root = math.sqrt(hypotheses.background.rise(value))
    return [log_tail(root - band) - log_tail(-band) for band in BANDS]


def expected_limits(hypotheses: Hypotheses, cl: float) -> list[float]:
    """Where sqrt(q) on the background's Asimov data reaches band + Phi^-1(1 - (1 - cl) Phi(band))."""
    limits: list[float] = []
    known = [(0.0, 0.0), (2.0, hypotheses.resolution)]
    for band in BANDS:
        target = band + sigmas(math.log(1 - cl) + log_tail(-band))
        (x0, y0), (x1, y1) = known[-2:] if len(limits) > 1 else (known[0], known[-1])

        def height(value: float, target: float = target) -> float:
            return math.sqrt(hypotheses.background.rise(value)) - target

        origin, start = (y1, x1 - target) if limits else (0.0, -target)
        guess = y1 + (target - x1) * (y1 - y0) / (x1 - x0)
        limits.append(hypotheses.finite_limit(crossing(height, origin, start, guess, math.inf).position))
        known = [*known[: 1 if len(limits) == 1 else None], (target, limits[-1])]
    return limits


def observed_limit(hypotheses: Hypotheses, cl: float, median: float) -> float:
    """Where the data's CLs falls to 1 - cl. `median` is the expected limit, which sets the scale."""

    def height(value: float) -> float:
        log_cl_sb, log_cl_b = observed_tails(hypotheses, value) if value else (0.0, 0.0)
        return excess_sigmas(log_cl_sb - log_cl_b, cl)

    origin = hypotheses.observed.estimate
    origin = origin if height(origin) < 0 else 0.0
    return hypotheses.finite_limit(crossing(height, origin, height(origin), origin + median, math.inf).position)


class Gaussians:
    """The simple ratio at high counts: normal under each hypothesis. It reads like `Outcomes`."""

    def __init__(self, trial: Trial, statistic: Linear) -> None:
        means = np.nan_to_num(trial.means[:2])
        self.centres = statistic.offset + means @ statistic.slopes
        self.widths = np.sqrt(means @ statistic.slopes**2) + 1e-300

    def log_tail(self, hypothesis: int, value: float, *, above: bool) -> float:
        return log_tail((value - self.centres[hypothesis]) / self.widths[hypothesis] * (1 if above else -1))

    def quantile(self, hypothesis: int, probability: float, *, above: bool) -> float:
        return float(
            self.centres[hypothesis] + self.widths[hypothesis] * sigmas(math.log(probability)) * (1 if above else -1)
        )

"""Asymptotic distributions of the profile-likelihood statistics.

The formulae are those of Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554.
"""

import math

from hepfit.errors import HepfitError
from hepfit.inference.hypotheses import Hypotheses, q_mu
from hepfit.inference.normal import BANDS, log_tail, sigmas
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
        limits.append(_limit(hypotheses, crossing(height, origin, start, guess, math.inf).position))
        known = [*known[: 1 if len(limits) == 1 else None], (target, limits[-1])]
    return limits


def observed_limit(hypotheses: Hypotheses, cl: float, median: float) -> float:
    """Where the data's CLs falls to 1 - cl. `median` is the expected limit, which sets the scale."""

    def height(log_cls: float) -> float:
        """CLs as two-sided sigmas, which rise almost in proportion to the signal strength."""
        return sigmas(log_cls - math.log(2)) - sigmas(math.log((1 - cl) / 2))

    def at(value: float) -> float:
        log_cl_sb, log_cl_b = observed_tails(hypotheses, value)
        return height(min(log_cl_sb - log_cl_b, 0.0))

    estimate = hypotheses.observed.estimate
    start = at(estimate) if estimate > 0 else height(0.0)
    origin, start = (estimate, start) if start < 0 else (0.0, height(0.0))
    return _limit(hypotheses, crossing(at, origin, start, origin + median, math.inf).position)


def _limit(hypotheses: Hypotheses, position: float) -> float:
    if position == math.inf:
        raise HepfitError(
            f"no value of {hypotheses.poi!r} is excluded, however large: other parameters can absorb the signal; "
            "constrain or fix them"
        )
    return position

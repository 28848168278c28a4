"""Tails of the normal distribution, in log space so that nothing underflows."""

import math

from hepfit.errors import HepfitError
from hepfit.model.histogram import finite

ONE_SIGMA = math.erf(math.sqrt(0.5))
BANDS = (-2, -1, 0, 1, 2)
"""The background-only experiments that expected results are given for, in sigmas from the median one."""
MEDIAN = BANDS.index(0)


def log_tail(z: float) -> float:
    """ln P(Z >= z)."""
    from scipy.special import log_ndtr

    return float(log_ndtr(-z))


def sigmas(log_p: float) -> float:
    """The z whose upper tail has this logarithm."""
    from scipy.special import ndtri_exp

    return float(-ndtri_exp(log_p)) + 0.0  # adding zero turns -0.0 into 0.0


def checked_cl(cl: float) -> float:
    if not 0 < finite(cl, "cl") < 1:
        raise HepfitError(f"cl = {cl:g} is no probability; write 0.95 for 95%")
    return float(cl)


def central_sigmas(cl: float, ndof: int | None = None) -> float:
    """The half-width of the central interval of this probability; given degrees of freedom, Student's."""
    if ndof:
        from scipy.special import stdtrit

        return float(stdtrit(ndof, (1 + checked_cl(cl)) / 2))
    return sigmas(math.log((1 - checked_cl(cl)) / 2))


def excess_sigmas(log_p: float, cl: float) -> float:
    """How far a CLs or a two-sided p-value lies beyond 1 - cl, in sigmas, which follow a parameter almost linearly."""
    log_one_side = min(log_p, 0.0) - math.log(2)
    return sigmas(log_one_side) - central_sigmas(cl)

"""Intervals for the mean of a Poisson count, over a known background."""

import math
from collections.abc import Callable

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.fits.interval import Interval
from hepfit.inference.normal import ONE_SIGMA, central_sigmas, checked_cl
from hepfit.inference.roots import crossing
from hepfit.options import checks_options
from hepfit.results import Array
from hepfit.studies.counting.background import deviance
from hepfit.studies.counting.experiment import not_negative
from hepfit.studies.counting.tails import Floats, poisson_tail
from hepfit.studies.counting.unified import unified_ends
from hepfit.studies.counting.yields import window_count
from hepfit.workspace import Workspace

Ends = tuple[float, float]
"""Of the whole mean, background included."""

TOLERANCE = 1e-7


def garwood(counts: Floats, cl: float = ONE_SIGMA) -> tuple[Array, Array]:
    """The ends of the classical central interval, for any array of counts."""
    from scipy.special import gammainccinv, gammaincinv

    tail = (1 - cl) / 2
    lower = np.where(counts > 0, gammaincinv(counts, tail), 0.0)
    return lower, np.asarray(gammainccinv(counts + 1, tail))


def _garwood(n: float, b: float, cl: float) -> Ends:
    lower, upper = garwood(n, cl)
    return float(lower), float(upper)


def _level(n: float, b: float, z: float) -> Ends:
    """Where -2 ln L has risen by z^2 from its least value at or above the background."""
    best = max(n, b)

    def height(mean: float) -> float:
        return math.sqrt(max(float(deviance(n, mean) - deviance(n, best)), 0.0)) - z

    step = z * math.sqrt(n + 1)
    lower = b
    if best > b:
        lower = crossing(height, best, -z, best - step, b, TOLERANCE).position
    upper = crossing(height, best, -z, best + step, math.inf, TOLERANCE).position
    return lower, upper


def _likelihood_ratio(n: float, b: float, cl: float) -> Ends:
    return _level(n, b, central_sigmas(cl))


def _posterior_above(n: float, b: float, mean: float) -> float:
    """The posterior probability above a mean, for a flat prior on a signal that is not negative."""
    return math.exp(poisson_tail(n + 1, mean, below=True) - poisson_tail(n + 1, b, below=True))


def _bayes_central(n: float, b: float, cl: float) -> Ends:
    def end(above: float) -> float:
        def height(mean: float) -> float:
            return above - _posterior_above(n, b, mean)

        guess = max(n, b) + math.sqrt(n + 1)
        return crossing(height, b, above - 1, guess, math.inf, tolerance=1e-9).position

    return end((1 + cl) / 2), end((1 - cl) / 2)


def _bayes_shortest(n: float, b: float, cl: float) -> Ends:
    def height(z: float) -> float:
        lower, upper = _level(n, b, z)
        return _posterior_above(n, b, lower) - _posterior_above(n, b, upper) - cl

    z = crossing(height, 0.0, -cl, central_sigmas(cl), math.inf, TOLERANCE).position
    return _level(n, b, z)


CONSTRUCTIONS: dict[str, Callable[[float, float, float], Ends]] = {
    "garwood": _garwood,
    "likelihood_ratio": _likelihood_ratio,
    "bayes_central": _bayes_central,
    "bayes_shortest": _bayes_shortest,
    "feldman_cousins": unified_ends,
}


@checks_options
def poisson_interval(
    n: float | Workspace, *, cl: float = ONE_SIGMA, method: str = "garwood", background: float | None = None
) -> Interval:
    """Find the interval for the mean number of signal events, from a count and a known background.

    The methods `"garwood"` and `"feldman_cousins"` cover: whatever the true mean is, their intervals contain it in at
    least the share `cl` of experiments. The others need not. The interval is in events, not in signal strength.

    Args:
        n: The count, or a workspace, whose window then gives the count and the background.
        cl: The confidence level; by default one sigma (68.3%).
        method: `"garwood"` is the classical central interval. Far below the background it is empty, with a warning.
            `"likelihood_ratio"` follows the rise of -2 ln L. `"bayes_central"` and `"bayes_shortest"` are credible
            intervals for a flat prior. `"feldman_cousins"` is the unified interval.
        background: The expected number of background events; by default 0, or the workspace's. The uncertainty of a
            workspace's background is left out, with a warning.

    Example:
        >>> print(hepfit.poisson_interval(3))
        3.0 +2.9 -1.6
        >>> round(hepfit.poisson_interval(0, background=3, cl=0.9, method="feldman_cousins").upper, 2)
        1.08
    """
    choose("method", method, CONSTRUCTIONS)
    cl = checked_cl(cl)
    warnings = []
    if isinstance(n, Workspace):
        count = window_count(n)
        if count.events is None:
            raise HepfitError("a Poisson interval needs the window's count, and the workspace is blinded or has none")
        n = count.events
        if background is None:
            background = float(count.background.mean)
            error = count.background.uncertainty
            if error:
                warnings.append(
                    f"the background's uncertainty of {error:.2g} events is left out; `interval` includes it"
                )
    n = not_negative(n, "the count")
    b = 0.0 if background is None else not_negative(background, "`background`")
    lower, upper = (max(end - b, 0.0) for end in CONSTRUCTIONS[method](n, b, cl))
    if not upper:
        warnings.append(f"the interval is empty, as {n:g} events lie far below the background; use 'feldman_cousins'")
    return Interval(
        name="signal events" if b else "mean",
        value=max(n - b, 0.0),
        lower=lower,
        upper=upper,
        cl=cl,
        lower_at_bound=not lower,
        upper_at_bound=not upper,
        method=method,
        warnings=tuple(warnings),
    ).announced()

"""Intervals for the mean of a Poisson count, over a known background."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.fits.interval import Interval
from hepfit.inference.normal import ONE_SIGMA, central_sigmas, checked_cl
from hepfit.inference.roots import crossing
from hepfit.options import checks_options
from hepfit.results import Array
from hepfit.studies.counting.background import deviance
from hepfit.studies.counting.experiment import not_negative
from hepfit.studies.counting.tails import first, poisson_tail
from hepfit.studies.counting.yields import window_count
from hepfit.workspace import Workspace

Ends = tuple[float, float]
"""Of the whole mean, background included."""

TOLERANCE = 1e-7
TOOTH = 3.0
"""Feldman and Cousins's upper end is a sawtooth in the background, with teeth narrower than this."""


def garwood(counts: Any, cl: float = ONE_SIGMA) -> tuple[Array, Array]:
    """The ends of the classical central interval, for any array of counts."""
    from scipy.special import gammainccinv, gammaincinv

    tail = (1 - cl) / 2
    return np.where(counts > 0, gammaincinv(counts, tail), 0.0), gammainccinv(counts + 1, tail)


def _garwood(n: float, b: float, cl: float) -> Ends:
    lower, upper = garwood(n, cl)
    return float(lower), float(upper)


def _level(n: float, b: float, z: float) -> Ends:
    """Where -2 ln L has risen by z^2 from its least value at or above the background."""
    best = max(n, b)

    def height(mean: float) -> float:
        return math.sqrt(max(float(deviance(n, mean) - deviance(n, best)), 0.0)) - z

    step = z * math.sqrt(n + 1)
    lower = crossing(height, best, -z, best - step, b, TOLERANCE).position if best > b else b
    return lower, crossing(height, best, -z, best + step, math.inf, TOLERANCE).position


def _likelihood_ratio(n: float, b: float, cl: float) -> Ends:
    return _level(n, b, central_sigmas(cl))


def _log_above(n: float, b: float, mean: float) -> float:
    """ln of the posterior probability above a mean, for a flat prior on a signal that is not negative."""
    return float(poisson_tail(n + 1, mean, below=True) - poisson_tail(n + 1, b, below=True))


def _bayes_central(n: float, b: float, cl: float) -> Ends:
    def end(above: float) -> float:
        guess = max(n, b) + math.sqrt(n + 1)
        return crossing(lambda m: above - math.exp(_log_above(n, b, m)), b, above - 1, guess, math.inf, 1e-9).position

    return end((1 + cl) / 2), end((1 - cl) / 2)


def _bayes_shortest(n: float, b: float, cl: float) -> Ends:
    def height(z: float) -> float:
        lower, upper = (math.exp(_log_above(n, b, end)) for end in _level(n, b, z))
        return lower - upper - cl

    return _level(n, b, crossing(height, 0.0, -cl, central_sigmas(cl), math.inf, TOLERANCE).position)


def _outermost(n: float, b: Array, cl: float, side: int) -> Array:
    """The farthest mean on one side whose acceptance region holds n, for each of a column of backgrounds.

    Counts are ranked by P(k | mean) / P(k | max(k, b)). As the mean moves away from n, they overtake it one by
    one, at means known in closed form, and n is accepted while those ahead of it hold less than `cl`.
    """
    from scipy.special import gammainc, xlogy

    def log_best(k: Any) -> Array:
        return np.asarray(xlogy(k, np.maximum(k, b)) - np.maximum(k, b))

    def ahead(k: Array, mean: Array) -> Array:
        low, high = (n + 1, k + 1) if side > 0 else (k, n)
        return np.asarray(np.where(low > 0, gammainc(low, mean), 1.0) - gammainc(high, mean))

    z, start = central_sigmas(cl) + 1, max(n, math.floor(b.min()))
    k = start + side * np.arange(1.0, 3 * z * math.sqrt(start + TOOTH) + 3 * z**2 + TOOTH)
    k = k[k >= 0]
    overtakes = np.maximum(np.exp((log_best(k) - log_best(n)) / (k - n)), b)
    # Between these two means, the counts from next to n up to k are ahead.
    k, near, far = np.append(k[0] - side, k), np.hstack([np.maximum(n, b), overtakes]), np.hstack([overtakes, b])
    if side > 0:
        k, near, far = k[:-1], near[:, :-1], far[:, :-1]
    at_near, at_far = ahead(k, near) < cl, ahead(k, far) < cl
    last = len(k) - 1 - np.argmax((at_near | at_far)[:, ::-1], axis=1)
    near, far, whole = (values[np.arange(len(b)), last] for values in (near, far, at_far))
    share = first(lambda t: ahead(k[last], near + t * (far - near)) >= cl, np.zeros(len(b)), 1.0, whole=False)
    return np.asarray(np.where(whole, far, near + share * (far - near)))


def _feldman_cousins(n: float, b: float, cl: float) -> Ends:
    """As in the published tables, the signal's upper end is raised where more background would raise it."""
    if n != round(n):
        raise HepfitError(f"Feldman and Cousins's interval ranks whole counts, and {n:g} is none; use 'garwood'")
    lower = float(_outermost(n, np.array([[b]]), cl, -1)[0]) if n > b else b
    start, span, upper = b, TOOTH, 0.0
    for _ in range(3 if n < b + TOOTH else 1):  # each pass closes in on the highest tooth
        backgrounds = start + np.linspace(0, span, 61 if n < b + TOOTH else 1)
        ends = _outermost(n, backgrounds[:, None], cl, 1) - backgrounds
        jumps = np.flatnonzero(np.diff(ends) > 0)
        upper = max(upper, float(ends.max()))
        if not len(jumps):
            break
        start, span = backgrounds[jumps[np.argmax(ends[jumps + 1])]], span / 60
    return lower, b + upper


CONSTRUCTIONS: dict[str, Callable[[float, float, float], Ends]] = {
    "garwood": _garwood,
    "likelihood_ratio": _likelihood_ratio,
    "bayes_central": _bayes_central,
    "bayes_shortest": _bayes_shortest,
    "feldman_cousins": _feldman_cousins,
}


@checks_options
def poisson_interval(
    n: float | Workspace, *, cl: float = ONE_SIGMA, method: str = "garwood", background: float | None = None
) -> Interval:
    """The interval for the mean number of signal events, given a count and a known background.

    A workspace gives its window's count and, unless `background` is given, its background. `"garwood"` and
    `"feldman_cousins"` cover at least `cl`; the others need not.

    >>> str(poisson_interval(3))
    '3.0 -1.6 +2.9'
    """
    choose("method", method, CONSTRUCTIONS)
    cl, warnings = checked_cl(cl), []
    if isinstance(n, Workspace):
        count = window_count(n)
        if count.events is None:
            raise HepfitError("a Poisson interval needs the window's count, and the workspace is blinded or has none")
        if background is None and (error := count.background.uncertainty):
            warnings.append(f"the background's uncertainty of {error:.2g} events is left out; `interval` includes it")
        n, background = count.events, count.background.mean if background is None else background
    n, b = not_negative(n, "the count"), not_negative(0.0 if background is None else background, "`background`")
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

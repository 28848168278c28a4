"""Tail probabilities of a count, in log space and for whole arrays at once.

A Poisson count of mean m reaches n when a gamma variable of shape n stays below m, which also serves for
counts that are not whole.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hepfit.results import Array

UNDERFLOW = 1e-280
REACH = 9.0
"""Integrals run over this many widths to either side of their peak."""


def first(reached: Callable[[Array], Any], low: Any, high: Any, *, whole: bool = True) -> Array:
    """The least values above `low` at which a condition holds, by bisection. It must hold at `high`."""
    low, high = np.broadcast_arrays(np.asarray(low, dtype=float), np.asarray(high, dtype=float))
    for _ in range(int(np.max(high - low, initial=1)).bit_length() if whole else 40):
        middle = np.ceil((low + high) / 2) if whole else (low + high) / 2
        done = reached(middle)
        low, high = np.where(done, low, middle), np.where(done, middle, high)
    return np.asarray(high)


def log_complement(log_p: Array) -> Array:
    """ln(1 - p)."""
    with np.errstate(divide="ignore"):
        log_p = np.minimum(log_p, 0.0)
        return np.where(log_p < -1, np.log1p(-np.exp(log_p)), np.log(-np.expm1(log_p)))


@cache
def _rule(name: str, nodes: int) -> tuple[Array, Array]:
    """A Gaussian quadrature's nodes and the logarithms of its weights, as columns."""
    from scipy import special

    x, weights = getattr(special, f"roots_{name}")(nodes)
    return x[:, None], np.log(weights)[:, None]


def _log_sum(terms: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(terms, axis=0))


def _far_tail(log_density: Callable[[Array], Array], start: Array, slope: Array) -> Array:
    """ln of the integral, from `start` downhill, of a density that falls there almost exponentially."""
    nodes, log_weights = _rule("laguerre", 16)
    return np.asarray(_log_sum(log_density(start - nodes / slope) + nodes + log_weights) - np.log(np.abs(slope)))


def _logarithm(p: Array, rest: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.where(p < 0.5, np.log(p), np.log1p(-rest))


def poisson_tail(n: Any, mean: Any, *, below: bool = False) -> Array:
    """ln P(N >= n), or with `below` ln P(N < n)."""
    from scipy.special import gammainc, gammaincc, gammaln

    n, mean = np.broadcast_arrays(n, mean)
    sides = np.where(n > 0, gammainc(n, mean), 1.0), np.where(n > 0, gammaincc(n, mean), 0.0)
    log_p = _logarithm(sides[below], sides[not below])
    if (far := (sides[below] < UNDERFLOW) & (n > 0) & (mean > 0)).any():
        a, x = n[far], mean[far]
        log_p[far] = _far_tail(lambda y: a * y - np.exp(y) - gammaln(a), np.log(x), a - x)
    return log_p


def on_off_tail(n: Any, count: Any, ratio: Any, *, below: bool = False) -> Array:
    """ln P(N >= n) for the window's binomial share of n + count events, or with `below` ln P(N < n)."""
    from scipy.special import betainc, betaln

    n, rest, ratio = np.broadcast_arrays(n, count + 1.0, ratio)
    sides = (
        np.where(n > 0, betainc(n, rest, 1 / (1 + ratio)), 1.0),
        np.where(n > 0, betainc(rest, n, ratio / (1 + ratio)), 0.0),
    )
    log_p = _logarithm(sides[below], sides[not below])
    if (far := (sides[below] < UNDERFLOW) & (n > 0)).any():
        a, b, tau = n[far], rest[far], ratio[far]
        log_p[far] = _far_tail(
            lambda y: a * y - (a + b) * np.logaddexp(0, y) - betaln(a, b), -np.log(tau), a - (a + b) / (1 + tau)
        )
    return log_p


def most_likely_mean(n: Any, mean: Any, sigma: Any) -> Array:
    """The m that maximises Poisson(n | m) Gauss(m | mean, sigma)."""
    half = (mean - sigma**2) / 2
    larger = np.abs(half) + np.sqrt(half**2 + n * sigma**2)
    return np.asarray(np.where(half >= 0, larger, n * sigma**2 / np.maximum(larger, UNDERFLOW)))


def smeared_tail(n: Any, background: Any, sigma: Any, signal: float = 0.0, *, below: bool = False) -> Array:
    """As `poisson_tail`, for the mean signal + B, where B is Gaussian and cut off at zero.

    The smaller of the two tails is integrated, over whichever of B and the gamma variable is the narrower.
    """
    from scipy.special import log_ndtr

    n, b, sigma = np.broadcast_arrays(n, background, sigma)
    log_p = np.full(n.shape, -np.inf if below else 0.0)
    peak = np.maximum(most_likely_mean(n, b + signal, sigma), signal)
    deficit, narrow = n < signal + b + 0.8 * sigma, sigma * np.sqrt(n) < peak
    for lower in (False, True):
        for integral, chosen in ((_over_background, narrow), (_over_gamma, ~narrow)):
            if (part := chosen & (deficit == lower) & (n > 0)).any():
                tail = integral(n[part], b[part], sigma[part], signal, peak[part], lower)
                tail = np.minimum(tail - log_ndtr(b[part] / sigma[part]), 0.0)
                log_p[part] = tail if lower == below else log_complement(tail)
    return log_p


def _integral(log_integrand: Callable[[Array], Array], start: Array, stop: Array) -> Array:
    nodes, log_weights = _rule("legendre", 64)
    half = (stop - start) / 2
    return np.asarray(_log_sum(log_integrand(start + half * (nodes + 1)) + log_weights) + np.log(half))


def _over_background(n: Array, b: Array, sigma: Array, signal: float, peak: Array, below: bool) -> Array:
    centre = (peak - signal - b) / sigma
    return _integral(
        lambda z: poisson_tail(n, signal + b + sigma * z, below=below) - (z**2 + np.log(2 * np.pi)) / 2,
        np.maximum(centre - REACH, -b / sigma),
        centre + REACH,
    )


def _over_gamma(n: Array, b: Array, sigma: Array, signal: float, peak: Array, below: bool) -> Array:
    """The variable is the cube root of the gamma variable, which is close to Gaussian."""
    from scipy.special import gammaln, log_ndtr

    def log_integrand(root: Array) -> Array:
        z = (root**3 - signal - b) / sigma
        side = log_ndtr(z) + log_complement(log_ndtr(-b / sigma) - log_ndtr(z)) if below else log_ndtr(-z)
        return np.asarray(side + np.log(3) + (3 * n - 1) * np.log(root) - root**3 - gammaln(n))

    centre, reach = np.cbrt(peak), REACH / (3 * np.sqrt(n))
    tail = _integral(log_integrand, np.maximum(centre * (1 - reach), np.cbrt(signal)), centre * (1 + reach))
    return tail if below else np.logaddexp(tail, poisson_tail(n, signal) + log_ndtr(b / sigma))

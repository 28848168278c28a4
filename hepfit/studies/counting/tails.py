"""Tail probabilities of a count, in log space and for whole arrays at once.

A Poisson count of mean m reaches n when a gamma variable of shape n stays below m, which also serves for
counts that are not whole.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from hepfit.results import Array

Floats = float | Array
"""One number, or one for each of many counts."""

UNDERFLOW = 1e-280
REACH = 9.0
"""Integrals run over this many widths to either side of their peak."""


class _Quadrature(NamedTuple):
    """A Gaussian rule. Its fields are columns, so that each serves a whole line of integrals."""

    nodes: Array
    log_weights: Array


def log_complement(log_p: Array) -> Array:
    """ln(1 - p)."""
    with np.errstate(divide="ignore"):
        log_p = np.minimum(log_p, 0.0)
        return np.where(log_p < -1, np.log1p(-np.exp(log_p)), np.log(-np.expm1(log_p)))


@cache
def _laguerre() -> _Quadrature:
    from scipy.special import roots_laguerre

    nodes, weights = roots_laguerre(16)
    return _Quadrature(nodes[:, None], np.log(weights)[:, None])


@cache
def _legendre() -> _Quadrature:
    from scipy.special import roots_legendre

    nodes, weights = roots_legendre(64)
    return _Quadrature(nodes[:, None], np.log(weights)[:, None])


def _log_integral(log_integrand: Callable[[Array], Array], start: Array, stop: Array) -> Array:
    nodes, log_weights = _legendre()
    half = (stop - start) / 2
    terms = log_integrand(start + half * (nodes + 1)) + log_weights
    return np.asarray(np.logaddexp.reduce(terms, axis=0) + np.log(half))


def _far_tail(log_density: Callable[[Array], Array], start: Array, slope: Array) -> Array:
    """ln of the integral, from `start` downhill, of a density that falls there almost exponentially."""
    nodes, log_weights = _laguerre()
    terms = log_density(start - nodes / slope) + nodes + log_weights
    return np.asarray(np.logaddexp.reduce(terms, axis=0) - np.log(np.abs(slope)))


def _logarithm(p: Array, complement: Array) -> Array:
    """ln p, which near p = 1 is known better from 1 - p."""
    with np.errstate(divide="ignore"):
        return np.where(p < 0.5, np.log(p), np.log1p(-complement))


def poisson_tail(n: Floats, mean: Floats, *, below: bool = False) -> Array:
    """ln P(N >= n), or with `below` ln P(N < n)."""
    from scipy.special import gammainc, gammaincc, gammaln

    n, mean = np.broadcast_arrays(n, mean)
    p = np.where(n > 0, gammainc(n, mean), 1.0)
    complement = np.where(n > 0, gammaincc(n, mean), 0.0)
    if below:
        p, complement = complement, p
    log_p = _logarithm(p, complement)

    far = (p < UNDERFLOW) & (n > 0) & (mean > 0)
    if far.any():
        shape = n[far]

        def log_density(y: Array) -> Array:
            """Of the logarithm of the gamma variable."""
            return np.asarray(shape * y - np.exp(y) - gammaln(shape))

        log_p[far] = _far_tail(log_density, start=np.log(mean[far]), slope=shape - mean[far])
    return log_p


def on_off_tail(n: Floats, count: Floats, ratio: Floats, *, below: bool = False) -> Array:
    """ln P(N >= n) for the window's binomial share of n + count events, or with `below` ln P(N < n)."""
    from scipy.special import betainc, betaln

    n, rest, ratio = np.broadcast_arrays(n, count + 1.0, ratio)
    p = np.where(n > 0, betainc(n, rest, 1 / (1 + ratio)), 1.0)
    complement = np.where(n > 0, betainc(rest, n, ratio / (1 + ratio)), 0.0)
    if below:
        p, complement = complement, p
    log_p = _logarithm(p, complement)

    far = (p < UNDERFLOW) & (n > 0)
    if far.any():
        a, b = n[far], rest[far]

        def log_density(y: Array) -> Array:
            """Of the log-odds of a beta variable of shapes a and b."""
            return np.asarray(a * y - (a + b) * np.logaddexp(0, y) - betaln(a, b))

        log_p[far] = _far_tail(log_density, start=-np.log(ratio[far]), slope=a - (a + b) / (1 + ratio[far]))
    return log_p


def most_likely_mean(n: Floats, mean: Floats, sigma: Floats) -> Array:
    """The m that maximises Poisson(n | m) Gauss(m | mean, sigma).

    It is the positive root of m^2 - (mean - sigma^2) m - n sigma^2, in a form that subtracts no two large numbers.
    """
    half = (mean - sigma**2) / 2
    larger_root = np.abs(half) + np.sqrt(half**2 + n * sigma**2)
    smaller_root = n * sigma**2 / np.maximum(larger_root, UNDERFLOW)
    return np.where(half >= 0, larger_root, smaller_root)


def smeared_tail(n: Floats, background: Floats, sigma: Floats, signal: float = 0.0, *, below: bool = False) -> Array:
    """As `poisson_tail`, for the mean signal + B, where B is Gaussian and cut off at zero.

    The smaller of the two tails is integrated, over whichever of B and the gamma variable is the narrower.
    """
    from scipy.special import log_ndtr

    n, b, sigma = np.broadcast_arrays(n, background, sigma)
    log_p = np.full(n.shape, -np.inf if below else 0.0)  # as it stays for n = 0
    peak = np.maximum(most_likely_mean(n, b + signal, sigma), signal)
    lower_is_smaller = n < signal + b + 0.8 * sigma  # the cut at zero raises B's mean by up to 0.8 sigma
    background_is_narrower = sigma * np.sqrt(n) < peak
    for lower, narrower in product((False, True), repeat=2):
        part = (lower_is_smaller == lower) & (background_is_narrower == narrower) & (n > 0)
        if not part.any():
            continue
        integral = _over_background if narrower else _over_gamma
        log_tail = integral(n[part], b[part], sigma[part], signal, peak[part], lower)
        log_share_above_zero = log_ndtr(b[part] / sigma[part])
        log_tail = np.minimum(log_tail - log_share_above_zero, 0.0)
        log_p[part] = log_tail if lower == below else log_complement(log_tail)
    return log_p


def _over_background(n: Array, b: Array, sigma: Array, signal: float, peak: Array, below: bool) -> Array:
    """The variable is B's distance from its mean, in sigmas."""

    def log_integrand(z: Array) -> Array:
        log_gaussian = -(z**2 + np.log(2 * np.pi)) / 2
        return np.asarray(poisson_tail(n, signal + b + sigma * z, below=below) + log_gaussian)

    centre = (peak - signal - b) / sigma
    return _log_integral(log_integrand, np.maximum(centre - REACH, -b / sigma), centre + REACH)


def _over_gamma(n: Array, b: Array, sigma: Array, signal: float, peak: Array, below: bool) -> Array:
    """The variable is the cube root of the gamma variable, which is close to Gaussian."""
    from scipy.special import gammaln, log_ndtr

    def log_integrand(root: Array) -> Array:
        log_density = np.log(3) + (3 * n - 1) * np.log(root) - root**3 - gammaln(n)
        z = (root**3 - signal - b) / sigma
        if below:  # B lies between zero and what would bring the mean up to the gamma variable
            return np.asarray(log_density + log_ndtr(z) + log_complement(log_ndtr(-b / sigma) - log_ndtr(z)))
        return np.asarray(log_density + log_ndtr(-z))

    centre = np.cbrt(peak)
    relative_reach = REACH / (3 * np.sqrt(n))
    start = np.maximum(centre * (1 - relative_reach), np.cbrt(signal))
    log_tail = _log_integral(log_integrand, start, centre * (1 + relative_reach))
    if below:
        return log_tail
    log_by_signal_alone = poisson_tail(n, signal) + log_ndtr(b / sigma)
    return np.asarray(np.logaddexp(log_tail, log_by_signal_alone))

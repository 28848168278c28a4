"""What is known of the background of a count: its value, a Gaussian estimate, or a side-band count.

Fields may be arrays, one entry for each of many windows.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from hepfit.errors import choose
from hepfit.inference.roots import least_count
from hepfit.results import Array
from hepfit.studies.counting.tails import Floats, most_likely_mean, on_off_tail, poisson_tail, smeared_tail

RULES = ("median", "floor", "asimov")
"""The ways to choose the count of the expected experiment."""


class Expectation(NamedTuple):
    """The count of the expected experiment, and its ln p."""

    events: Array
    log_p: Array


def deviance(n: Floats, mean: Floats) -> Array:
    """-2 ln Poisson(n | mean) / Poisson(n | n)."""
    from scipy.special import kl_div

    return np.asarray(2 * np.maximum(kl_div(n, mean), 0.0))


def expected_count(mean: Floats, rule: str) -> Array:
    """The count that stands for a Poisson distribution."""
    choose("kind of expectation", rule, RULES)
    if rule == "median":  # it lies between mean - ln 2 and mean + 1/3
        highest = np.floor(mean + 1 / 3)
        is_too_high = poisson_tail(highest, mean) < math.log(0.5)
        return np.where(is_too_high, highest - 1, highest)
    if rule == "floor":
        return np.asarray(np.floor(mean * (1 + 1e-12)))  # rounding must not take a whole mean below itself
    return np.asarray(mean)


@dataclass(frozen=True)
class Background:
    """A background that is known exactly."""

    mean: Floats
    method: ClassVar[str] = "Poisson"

    @property
    def uncertainty(self) -> Floats:
        return 0.0 * self.mean

    def scaled(self, factor: Floats) -> Self:
        """At another luminosity."""
        return replace(self, mean=self.mean * factor)

    def at_least(self, n: Floats) -> Array:
        """ln P(N >= n) without a signal."""
        return poisson_tail(n, self.mean)

    def at_most(self, n: Floats, signal: float = 0.0) -> Array:
        """ln P(N <= n) with this many signal events. With a signal, for one window only."""
        return poisson_tail(n + 1, self.mean + signal, below=True)

    def q0(self, n: Floats) -> Array:
        """The profile-likelihood ratio of an excess."""
        return deviance(n, self.mean)

    def expected(self, signal: Floats, rule: str) -> Expectation:
        from scipy.special import log_ndtr

        n = expected_count(self.mean + signal, rule)
        if rule == "asimov":
            z = np.sign(signal) * np.sqrt(self.q0(n))
            return Expectation(n, log_ndtr(-z))
        return Expectation(n, self.at_least(n))

    def threshold(self, log_p: Floats) -> Array:
        """The least whole count whose p-value is no more than this."""
        guess = np.ceil(self.mean + 1.0) + np.zeros_like(log_p)
        return least_count(lambda n: self.at_least(n) <= log_p, guess)


@dataclass(frozen=True)
class GaussianBackground(Background):
    """Probabilities are averaged over a Gaussian cut off at zero (Cousins and Highland's method)."""

    relative: Floats
    method: ClassVar[str] = "Poisson, Gaussian background"

    @property
    def uncertainty(self) -> Floats:
        return self.relative * self.mean

    def at_least(self, n: Floats) -> Array:
        return smeared_tail(n, self.mean, self.uncertainty)

    def at_most(self, n: Floats, signal: float = 0.0) -> Array:
        return smeared_tail(n + 1, self.mean, self.uncertainty, signal, below=True)

    def q0(self, n: Floats) -> Array:
        fitted = most_likely_mean(n, self.mean, self.uncertainty)
        return np.asarray(deviance(n, fitted) + ((fitted - self.mean) / self.uncertainty) ** 2)


@dataclass(frozen=True)
class OnOffBackground(Background):
    """A side-band that expects `ratio` times the window's background has counted `ratio * mean` events.

    The p-value is that of the exact binomial test. It equals the Poisson one averaged over the side-band's
    likelihood, and that average also serves where there is a signal.
    """

    ratio: Floats
    method: ClassVar[str] = "on/off"

    @property
    def count(self) -> Floats:
        return self.mean * self.ratio

    @property
    def uncertainty(self) -> Floats:
        return np.sqrt(self.count) / self.ratio

    def at_least(self, n: Floats) -> Array:
        return on_off_tail(n, self.count, self.ratio)

    def at_most(self, n: Floats, signal: float = 0.0) -> Array:
        from scipy.special import gammaln, xlogy

        # Sum over the signal's count k, from around its likeliest share of n events up to well above its mean.
        likeliest = signal * min(1, float((n + 1) / (signal + self.mean + 1 / self.ratio)))
        reach = 10 * math.sqrt(signal) + 30
        k = np.arange(max(math.floor(likeliest - reach), 0), min(float(n + 1), signal + reach), dtype=float)
        log_signal = xlogy(k, signal) - signal - gammaln(k + 1)
        log_background = on_off_tail(n - k + 1, self.count, self.ratio, below=True)
        return np.asarray(np.logaddexp.reduce(log_signal + log_background))

    def q0(self, n: Floats) -> Array:
        fitted = (n + self.count) / (1 + self.ratio)
        return np.asarray(deviance(n, fitted) + deviance(self.count, self.ratio * fitted))

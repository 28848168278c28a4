"""What is known of the background of a count: its value, a Gaussian estimate, or a side-band count.

Fields may be arrays, one entry for each of many windows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from hepfit.errors import choose
from hepfit.results import Array
from hepfit.studies.counting.tails import first, most_likely_mean, on_off_tail, poisson_tail, smeared_tail

RULES = ("median", "floor", "asimov")
"""The ways to choose the count of the expected experiment."""


def deviance(n: Any, mean: Any) -> Array:
    """-2 ln Poisson(n | mean) / Poisson(n | n)."""
    from scipy.special import kl_div

    return np.asarray(2 * np.maximum(kl_div(n, mean), 0.0))


def expected_count(mean: Any, rule: str) -> Array:
    """The count that stands for a Poisson distribution."""
    choose("kind of expectation", rule, RULES)
    if rule == "median":  # it lies between mean - ln 2 and mean + 1/3
        highest = np.floor(mean + 1 / 3)
        return np.asarray(highest - (poisson_tail(highest, mean) < -math.log(2)))
    return np.asarray(np.floor(mean * (1 + 1e-12)) if rule == "floor" else mean)


@dataclass(frozen=True)
class Background:
    """A background that is known exactly."""

    mean: Any
    method: ClassVar[str] = "Poisson"

    @property
    def uncertainty(self) -> Any:
        return 0.0 * self.mean

    def scaled(self, factor: Any) -> Self:
        """At another luminosity."""
        return replace(self, mean=self.mean * factor)

    def at_least(self, n: Any) -> Array:
        """ln P(N >= n) without a signal."""
        return poisson_tail(n, self.mean)

    def at_most(self, n: Any, signal: float = 0.0) -> Array:
        """ln P(N <= n) with this many signal events. With a signal, for one window only."""
        return poisson_tail(n + 1, self.mean + signal, below=True)

    def q0(self, n: Any) -> Array:
        """The profile-likelihood ratio of an excess."""
        return deviance(n, self.mean)

    def expected(self, signal: Any, rule: str) -> tuple[Array, Array]:
        """The count of the expected experiment, and its ln p."""
        from scipy.special import log_ndtr

        n = expected_count(self.mean + signal, rule)
        return n, log_ndtr(-np.sign(signal) * np.sqrt(self.q0(n))) if rule == "asimov" else self.at_least(n)

    def threshold(self, log_p: Any) -> Array:
        """The least whole count whose p-value is no more than this."""
        high = np.ceil(self.mean + 1.0) + np.zeros_like(log_p)
        while (short := self.at_least(high) > log_p).any():
            high = np.where(short, 2 * high, high)
        return first(lambda n: self.at_least(n) <= log_p, -1.0, high)


@dataclass(frozen=True)
class GaussianBackground(Background):
    """Probabilities are averaged over a Gaussian cut off at zero (Cousins and Highland's method)."""

    relative: Any
    method: ClassVar[str] = "Poisson, Gaussian background"

    @property
    def uncertainty(self) -> Any:
        return self.relative * self.mean

    def at_least(self, n: Any) -> Array:
        return smeared_tail(n, self.mean, self.uncertainty)

    def at_most(self, n: Any, signal: float = 0.0) -> Array:
        return smeared_tail(n + 1, self.mean, self.uncertainty, signal, below=True)

    def q0(self, n: Any) -> Array:
        fitted = most_likely_mean(n, self.mean, self.uncertainty)
        return np.asarray(deviance(n, fitted) + ((fitted - self.mean) / self.uncertainty) ** 2)


@dataclass(frozen=True)
class OnOffBackground(Background):
    """A side-band that expects `ratio` times the window's background has counted `ratio * mean` events.

    The p-value is that of the exact binomial test. It equals the Poisson one averaged over the side-band's
    likelihood, and that average also serves where there is a signal.
    """

    ratio: Any
    method: ClassVar[str] = "on/off"

    @property
    def count(self) -> Any:
        return self.mean * self.ratio

    @property
    def uncertainty(self) -> Any:
        return np.sqrt(self.count) / self.ratio

    def at_least(self, n: Any) -> Array:
        return on_off_tail(n, self.count, self.ratio)

    def at_most(self, n: Any, signal: float = 0.0) -> Array:
        from scipy.special import gammaln, xlogy

        least, reach = signal * min(1, (n + 1) / (signal + self.mean + 1 / self.ratio)), 10 * math.sqrt(signal) + 30
        k = np.arange(max(math.floor(least - reach), 0), min(n + 1, signal + reach))
        rest = on_off_tail(n - k + 1, self.count, self.ratio, below=True)
        return np.asarray(np.logaddexp.reduce(xlogy(k, signal) - signal - gammaln(k + 1) + rest))

    def q0(self, n: Any) -> Array:
        fitted = (n + self.count) / (1 + self.ratio)
        return np.asarray(deviance(n, fitted) + deviance(self.count, self.ratio * fitted))

"""The LHC's recipe for toys in plain numpy, for two kinds of model. It shares no code with hepfit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

TIE = 1e-6


class Data(NamedTuple):
    """A line for each experiment, and a column for each bin."""

    counts: np.ndarray
    auxiliary: np.ndarray


def deviance(counts, means):
    means = np.maximum(means, 1e-12)
    return 2 * (means - counts + special.xlogy(counts, counts / means))


def interpolated(theta, up, down):
    """HistFactory's code 4p: a shift of `up` at +1 and of `down` at -1."""
    inside = theta**2 * (15 - 10 * theta**2 + 3 * theta**4) / 8
    return theta * (up - down) / 2 + np.where(np.abs(theta) < 1, inside, np.abs(theta)) * (up + down) / 2


@dataclass
class OneSystematic:
    """One count, whose signal and background are given on a grid in a parameter with a unit Gaussian constraint."""

    grid: np.ndarray
    signal: np.ndarray
    background: np.ndarray
    toys = 100_000

    def nominal(self, strength):
        count = np.interp(0.0, self.grid, strength * self.signal + self.background)
        return Data(np.array([[round(count)]]), np.zeros((1, 1)))

    def _on_grid(self, counts, lowest, highest):
        best = np.clip((counts - self.background) / self.signal, lowest, highest)
        return deviance(counts, best * self.signal + self.background)

    def least(self, data, lowest, highest):
        """-2 ln L of the best fit with a signal strength in this range."""
        least = np.empty(len(data.counts))
        for count in np.unique(data.counts):
            lines = data.counts[:, 0] == count
            least[lines] = (self._on_grid(count, lowest, highest) + (data.auxiliary[lines] - self.grid) ** 2).min(
                axis=1
            )
        return least

    def draw(self, data, strength, rng):
        """Toys at the fit to these data with this signal strength."""
        fit = np.argmin(self._on_grid(data.counts[0], strength, strength) + (data.auxiliary[0] - self.grid) ** 2)
        counts = rng.poisson(strength * self.signal[fit] + self.background[fit], (self.toys, 1))
        return Data(counts, rng.normal(self.grid[fit], 1.0, (self.toys, 1)))


@dataclass
class ThinSimulation:
    """Bins whose backgrounds each rest on so many simulated events, with a Poisson or a Gaussian constraint."""

    signal: np.ndarray
    background: np.ndarray
    simulated: float
    is_poisson: bool
    toys = 30_000

    def nominal(self, strength):
        counts = np.round(strength * self.signal + self.background)
        return Data(counts[None], np.full((1, len(counts)), float(self.simulated)))

    def _factors(self, data, strength):
        """The best factor on each background is the root of a quadratic, and not negative."""
        s, b, m, (n, a) = strength * self.signal, self.background, self.simulated, data
        if self.is_poisson:
            square, linear, constant = b * (b + m), s * (b + m) - b * (n + a), -a * s
        else:
            square, linear, constant = b * m, s * m + b * (b - a), s * (b - a) - n * b
        return np.maximum((np.sqrt(linear**2 - 4 * square * constant) - linear) / (2 * square), 0.0)

    def least(self, data, lowest, highest):
        """By bisection on the slope in the signal strength."""
        low = np.full((len(data.counts), 1), float(lowest))
        high = np.minimum(highest, (data.counts / self.signal).max(axis=1, keepdims=True) + low)
        for _ in range(16 if highest > lowest else 0):
            middle = (low + high) / 2
            means = middle * self.signal + self._factors(data, middle) * self.background
            rises = np.sum(self.signal * (1 - data.counts / means), axis=1, keepdims=True) > 0
            low, high = np.where(rises, low, middle), np.where(rises, middle, high)
        return np.minimum(self._twice_nll(data, low), self._twice_nll(data, high))

    def _twice_nll(self, data, strength):
        factors = self._factors(data, strength)
        if self.is_poisson:
            constraints = deviance(data.auxiliary, factors * self.simulated)
        else:
            constraints = (data.auxiliary - factors * self.simulated) ** 2 / self.simulated
        return np.sum(deviance(data.counts, strength * self.signal + factors * self.background) + constraints, axis=1)

    def draw(self, data, strength, rng):
        factors = np.repeat(self._factors(data, strength), self.toys, axis=0)
        counts = rng.poisson(strength * self.signal + factors * self.background)
        if self.is_poisson:
            return Data(counts, rng.poisson(factors * self.simulated))
        return Data(counts, rng.normal(factors * self.simulated, np.sqrt(self.simulated)))


def significance(model, data):
    def q0(data):
        return model.least(data, 0, 0) - model.least(data, 0, np.inf)

    toys = model.draw(data, 0.0, np.random.default_rng(1))
    return max(stats.norm.isf(np.mean(q0(toys) >= q0(data) - TIE)), 0.0)


def cls(model, data, strength):
    def tail(truth):
        toys = model.draw(data, truth, np.random.default_rng(1))
        return np.mean(q_tilde(toys) >= q_tilde(data) - TIE)

    def q_tilde(data):
        return model.least(data, strength, strength) - model.least(data, 0, strength)

    return tail(strength) / tail(0.0)


def upper_limit(model, data, guess):
    """At 95%, by secant steps on the logarithm of CLs, or by bisection where that is too steep."""

    def height(strength):
        return np.log(max(cls(model, data, strength), 1e-4) / 0.05)

    limit = optimize.newton(height, guess, x1=0.9 * guess, tol=0.02 * guess, maxiter=6, disp=False)
    if abs(limit / guess - 1) < 0.3 and abs(height(limit)) < 0.08:
        return limit
    return optimize.bisect(height, 0.7 * guess, 1.4 * guess, xtol=0.005 * guess)

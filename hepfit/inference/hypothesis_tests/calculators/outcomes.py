"""A statistic's distribution under two hypotheses, as a list of weighted outcomes."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from hepfit.likelihood.base import Mask
from hepfit.results import Array

BACKGROUND, SIGNAL = 0, 1
TIE = 1e-6
"""Statistics this close, relative to 1 + their size, are equal: fits leave noise of about 1e-7."""
HALVES = 48
"""Monte Carlo errors are the spread over this many random halves of the toys, each with one of every pair."""
UNDERFLOW = 1e-250
"""A smaller sum of weights is worked out from their logarithms."""
TINY = 1e-300
"""Added to what may be zero and is then divided by."""


class Tails(Protocol):
    """The distributions of a statistic under `BACKGROUND` and `SIGNAL`."""

    def log_tail(self, hypothesis: int, value: float, *, above: bool) -> float: ...

    def quantile(self, hypothesis: int, probability: float, *, above: bool) -> float: ...


Quantities = Callable[[Tails, float | None], Sequence[float]]
"""Numbers read off the distributions and the observed statistic."""


class Measured(NamedTuple):
    """Numbers with their Monte Carlo errors."""

    values: Array
    errors: Array


class Outcomes:
    """Values of a statistic, which is large for background-like data, with their probabilities.

    Toys and exact calculations both end here. `log_weights` has a line for each hypothesis, and `observed` is the
    data's statistic.
    """

    def __init__(
        self, values: Array, log_weights: Array, observed: float | None, *, random: bool, tie: float = TIE
    ) -> None:
        order = np.argsort(values, kind="stable")
        self.values, self._order = values[order], order
        self.observed = observed
        self.random = random
        self.tie = tie
        self.log_weights = log_weights[:, order] - log_weights.max(axis=1, keepdims=True)
        self.weights = np.exp(self.log_weights)
        self._cumulative = np.cumsum(self.weights, axis=1)

    def log_tail(self, hypothesis: int, value: float, *, above: bool) -> float:
        """ln P(statistic >= value) or ln P(statistic <= value). Ties count."""
        slack = self.tie * (1 + abs(value)) if math.isfinite(value) else 0.0
        if above:
            tail = slice(np.searchsorted(self.values, value - slack, "left"), None)
        else:
            tail = slice(None, np.searchsorted(self.values, value + slack, "right"))
        mass = float(self.weights[hypothesis, tail].sum())
        if mass > UNDERFLOW:
            log_mass = math.log(mass)
        else:
            log_mass = float(np.logaddexp.reduce(self.log_weights[hypothesis, tail]))
        total = self._cumulative[hypothesis, -1]
        return min(log_mass - math.log(total), 0.0)

    def quantile(self, hypothesis: int, probability: float, *, above: bool) -> float:
        """The most extreme outcome whose tail, above or below, holds at least this probability."""
        cumulative = self._cumulative[hypothesis]
        total = cumulative[-1]
        if above:
            index = np.searchsorted(cumulative, (1 - probability) * total, "right")
        else:
            index = np.searchsorted(cumulative, probability * total, "left")
        return float(self.values[min(int(index), len(self.values) - 1)])

    def estimate(self, quantities: Quantities) -> Measured:
        """Quantities of these outcomes, and their Monte Carlo errors."""
        values = np.array(quantities(self, self.observed), dtype=float)
        if not self.random:
            return Measured(values, np.zeros(len(values)))
        rng = np.random.default_rng(0)
        pairs, is_second = self._order // 2, self._order % 2 == 1
        halves = np.empty((HALVES, len(values)))
        for half in range(HALVES):
            firsts = rng.integers(2, size=len(self.values) // 2 + 1, dtype=bool)
            kept = firsts[pairs] ^ is_second
            halves[half] = quantities(self._part(kept), self.observed)
        with np.errstate(invalid="ignore"):
            deviations = np.where(halves == values, 0.0, halves - values)  # equal infinities do not deviate
            errors = np.sqrt(np.mean(deviations**2, axis=0))
        return Measured(values, np.nan_to_num(errors, nan=math.inf, posinf=math.inf))

    def _part(self, kept: Mask) -> Self:
        """Some of the outcomes, without sorting them again."""
        if not kept.any():
            kept = ~kept
        indices = np.flatnonzero(kept)
        part = copy.copy(self)
        part.values = self.values.take(indices)
        part.log_weights = self.log_weights.take(indices, axis=1)
        part.weights = self.weights.take(indices, axis=1) + TINY
        part._cumulative = np.cumsum(part.weights, axis=1)
        return part

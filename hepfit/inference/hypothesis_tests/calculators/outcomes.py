"""A statistic's distribution under two hypotheses, as a list of weighted outcomes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hepfit.results import Array

BACKGROUND, SIGNAL = 0, 1
TIE = 1e-6
"""Statistics this close, relative to 1 + their size, are equal: fits leave noise of about 1e-7."""
HALVES = 48
"""Monte Carlo errors are the spread over this many random halves of the toys."""


class Outcomes:
    """Values of a statistic, which is large for background-like data, with their probabilities.

    Toys and exact calculations both end here. `log_weights` has a line for each hypothesis.
    """

    def __init__(self, values: Array, log_weights: Array, *, random: bool, tie: float = TIE) -> None:
        order = np.argsort(values, kind="stable")
        self.values, self.random, self.tie = values[order], random, tie
        self.log_weights = log_weights[:, order] - log_weights.max(axis=1, keepdims=True)
        self.weights = np.exp(self.log_weights)
        self._cumulative = np.cumsum(self.weights, axis=1)

    def log_tail(self, hypothesis: int, value: float, *, above: bool) -> float:
        """ln P(statistic >= value) or ln P(statistic <= value). Ties count."""
        slack = self.tie * (1 + abs(value)) if math.isfinite(value) else 0.0
        if above:
            tail = slice(int(np.searchsorted(self.values, value - slack, "left")), None)
        else:
            tail = slice(int(np.searchsorted(self.values, value + slack, "right")))
        mass = float(self.weights[hypothesis, tail].sum())
        log_mass = math.log(mass) if mass > 1e-250 else np.logaddexp.reduce(self.log_weights[hypothesis, tail])
        return min(float(log_mass) - math.log(self._cumulative[hypothesis, -1]), 0.0)

    def quantile(self, hypothesis: int, probability: float, *, above: bool) -> float:
        """The most extreme outcome whose tail, above or below, holds at least this probability."""
        cumulative = self._cumulative[hypothesis]
        below = (1 - probability if above else probability) * cumulative[-1]
        return float(
            self.values[min(np.searchsorted(cumulative, below, "right" if above else "left"), len(cumulative) - 1)]
        )

    def estimate(self, quantities: Callable[["Outcomes"], Sequence[float]]) -> tuple[Array, Array]:
        """Quantities of these outcomes, and their Monte Carlo errors."""
        values = np.array(quantities(self), dtype=float)
        if not self.random:
            return values, np.zeros(len(values))
        rng = np.random.default_rng(0)
        halves = np.array(
            [quantities(self._part(rng.integers(2, size=len(self.values), dtype=bool))) for _ in range(HALVES)]
        )
        with np.errstate(invalid="ignore"):
            errors = np.sqrt(np.mean(np.where(halves == values, 0.0, halves - values) ** 2, axis=0))
        return values, np.nan_to_num(errors, nan=math.inf, posinf=math.inf)

    def _part(self, kept: Any) -> "Outcomes":
        part = object.__new__(Outcomes)
        kept = np.flatnonzero(kept) if kept.any() else np.arange(len(kept))
        weights = self.weights.take(kept, axis=1) + 1e-300
        vars(part).update(
            vars(self),
            values=self.values.take(kept),
            log_weights=self.log_weights.take(kept, axis=1),
            weights=weights,
            _cumulative=np.cumsum(weights, axis=1),
        )
        return part

"""The cost of a row and of a constraint."""

import math

from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.layout import Cost

EMPTY_FLOOR = 0.1
"""The Fisher weight 1 / v of a row without events stops rising below this prediction."""


@kernel
def _binomial(v: float, passed: float, trials: float) -> tuple[float, float]:
    total, slope = 0.0, 0.0
    for count, probability, sign in ((passed, v, 1.0), (trials - passed, 1.0 - v, -1.0)):
        if not probability > (0.0 if count else -1e-12):
            return math.inf, 0.0
        if count:
            total += count * math.log(count / (trials * probability))
            slope -= sign * count / probability
    return total, slope


@step_of_kernel
def _poisson(v: float, n: float, floor: float) -> tuple[float, float]:
    """v - n - n ln(v / n), and its derivative by v."""
    if n == 0.0:
        return v, 1.0
    if n < 0.0:  # a sum of weights
        return (v - n - n * math.log(-v / n), (v - n) / v) if v > 0.0 else (math.inf, 0.0)
    ratio = v / n
    if abs(ratio - 1.0) < 0.01:
        excess = (v - n) / n
        return n * (excess - math.log1p(excess)), (v - n) / v
    if ratio > floor:
        return v - n - n * math.log(ratio), (v - n) / v
    if floor == 0.0:
        return math.inf, 0.0
    below = ratio / floor - 1.0
    return v - n - n * (math.log(floor) + below - 0.5 * below * below), 1.0 - (1.0 - below) / floor


@step_of_kernel
def _event(v: float, n: float, least: float) -> tuple[float, float]:
    """-n ln v, and its derivative by v. Below a `least` that is not zero, it goes on as a parabola."""
    if v > least:
        return -n * math.log(v), -n / v
    if least == 0.0:
        return math.inf if n else 0.0, 0.0
    below = v / least - 1.0
    return -n * (math.log(least) + below - 0.5 * below * below), -n * (1.0 - below) / least


@step_of_kernel
def cost(kind: int, v: float, n: float, scale: float, floor: float) -> tuple[float, float]:
    """The cost of the prediction v for the datum n, and its derivative by v.

    A count n > 0 forbids v <= 0. With a `floor`, the cost goes on below floor * n as a parabola
    instead, which leads a forbidden start back to where the likelihood exists.
    """
    if math.isnan(n):
        return 0.0, 0.0
    inverse = 1.0 / scale
    if kind == Cost.GAUSSIAN:
        pull = (v - n) * inverse
        return 0.5 * pull * pull, pull * inverse
    if kind == Cost.LINEAR:
        return n * v, n
    if kind == Cost.EVENT:
        return _event(v, n, floor * scale if n > 0.0 else 0.0)
    if kind == Cost.BINOMIAL:
        return _binomial(v, n, scale)
    value, slope = _poisson(v, n, floor)
    return value * inverse, slope * inverse


@step_of_kernel
def weight(kind: int, v: float, n: float, scale: float, floor: float, exact: bool) -> float:
    """The cost's second derivative by v: exact, or its mean over data (Fisher's information)."""
    if math.isnan(n) or kind == Cost.LINEAR:
        return 0.0
    if kind == Cost.GAUSSIAN:
        return 1.0 / (scale * scale)
    if kind == Cost.EVENT:
        density = max(v, floor * scale)
        return n / density / density if n else 0.0
    if kind == Cost.BINOMIAL:
        low, high = max(v, 1e-100), max(1.0 - v, 1e-16)
        return n / low**2 + (scale - n) / high**2 if exact else scale / max(low * high, 1e-6)
    if n == 0.0:
        return 0.0 if exact else 1.0 / (scale * max(v, EMPTY_FLOOR))
    if v <= floor * n:
        return 1.0 / (scale * floor * floor * n)
    return n / v / (scale * v) if exact else 1.0 / (scale * v)

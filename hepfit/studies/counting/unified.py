"""Feldman and Cousins's unified interval for a Poisson count over a known background, as in their tables.

Counts k are ranked by P(k | mean) / P(k | max(k, b)). As the mean moves away from the observed count n, they overtake
it one by one, at means known in closed form, and n is accepted while those ahead of it hold less than `cl`.
"""

import math

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.normal import central_sigmas
from hepfit.inference.roots import bisect
from hepfit.likelihood.base import Mask
from hepfit.results import Array
from hepfit.studies.counting.tails import Floats

DOWN, UP = -1, 1
HALVINGS = 40
TOOTH = 3.0
"""The upper end is a sawtooth in the background, with teeth narrower than this."""
PASSES = 3
STEPS_A_PASS = 60
"""Each pass over a grid of backgrounds closes in on the highest tooth."""


def _log_best(k: Floats, b: Array) -> Array:
    """ln P(k | max(k, b)), but for its k!."""
    from scipy.special import xlogy

    best_mean = np.maximum(k, b)
    return np.asarray(xlogy(k, best_mean) - best_mean)


def _probability_ahead(n: float, k: Array, mean: Array, side: int) -> Array:
    """Of the counts from next to n up to k."""
    from scipy.special import gammainc

    if side == UP:
        return np.asarray(gammainc(n + 1, mean) - gammainc(k + 1, mean))
    return np.asarray(np.where(k > 0, gammainc(k, mean), 1.0) - gammainc(n, mean))


def _rivals(n: float, lowest_background: float, cl: float, side: int) -> Array:
    """The counts that overtake n on one side, in order, and well beyond those that matter."""
    z = central_sigmas(cl) + 1
    start = max(n, math.floor(lowest_background))
    reach = 3 * z * math.sqrt(start + TOOTH) + 3 * z**2 + TOOTH
    rivals = start + side * np.arange(1.0, reach)
    return np.asarray(rivals[rivals >= 0])


def _outermost(n: float, backgrounds: Array, cl: float, side: int) -> Array:
    """The farthest mean on one side whose acceptance region holds n, for each of the backgrounds."""
    b = backgrounds[:, None]
    rivals = _rivals(n, backgrounds.min(), cl, side)
    overtaking_means = np.maximum(np.exp((_log_best(rivals, b) - _log_best(n, b)) / (rivals - n)), b)

    # Those means cut the axis into stretches, from `near` to `far`, in each of which the counts up to k are ahead.
    k = np.append(rivals[0] - side, rivals)
    near = np.hstack([np.maximum(n, b), overtaking_means])
    far = np.hstack([overtaking_means, b])
    if side == UP:  # the last stretch has no end
        k, near, far = k[:-1], near[:, :-1], far[:, :-1]
    accepted_near = _probability_ahead(n, k, near, side) < cl
    accepted_far = _probability_ahead(n, k, far, side) < cl

    # The end lies in the last stretch that accepts n anywhere.
    last = np.where(accepted_near | accepted_far, np.arange(len(k)), 0).max(axis=1)
    each = np.arange(len(backgrounds))
    near, far = near[each, last], far[each, last]

    def is_rejected(mean: Array) -> Mask:
        return _probability_ahead(n, k[last], mean, side) >= cl

    return np.where(accepted_far[each, last], far, bisect(is_rejected, near, far, HALVINGS))


def _highest_upper_end(n: float, b: float, cl: float) -> float:
    """For the signal, at this background or any higher one."""
    highest = 0.0
    start, span = b, TOOTH
    for _ in range(PASSES):
        backgrounds = start + np.linspace(0, span, STEPS_A_PASS + 1)
        ends = _outermost(n, backgrounds, cl, UP) - backgrounds
        highest = max(highest, float(ends.max()))
        before_jumps = np.flatnonzero(np.diff(ends) > 0)
        if not len(before_jumps):
            break
        before_highest_tooth = before_jumps[np.argmax(ends[before_jumps + 1])]
        start, span = backgrounds[before_highest_tooth], span / STEPS_A_PASS
    return highest


def unified_ends(n: float, b: float, cl: float) -> tuple[float, float]:
    """Of the whole mean. As in the tables, the signal's upper end is raised where more background would raise it."""
    if n != round(n):
        raise HepfitError(f"Feldman and Cousins's interval ranks whole counts, and {n:g} is none; use 'garwood'")
    lower = _outermost(n, np.array([b]), cl, DOWN).item() if n > b else b
    if n < b + TOOTH:
        return lower, b + _highest_upper_end(n, b, cl)
    return lower, _outermost(n, np.array([b]), cl, UP).item()

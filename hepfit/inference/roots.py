"""Finding where a rising function crosses zero, and where a condition on an array starts to hold."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hepfit.errors import FitError
from hepfit.results import Array

TOLERANCE = 1e-4
MOST_STEPS = 200
SECANT_STEPS = 5
"""After this many steps, every other one halves the bracket, since secants make no headway at a jump."""
STEEPEST = 30
"""At a root, the function is within this many tolerances of zero. Otherwise it has jumped across."""
FARTHEST = 1e15
"""The search gives up this many times further from the origin than the guess."""
NEAREST = 1e-7
"""A function that has not come down to zero at this share of the guess jumps at the origin."""

LAST_LEAP = 1e4
"""Where a function has levelled off, it is tried once more, this many times further out."""

Condition = Callable[[Array], ArrayLike]
"""Whether something holds, for each element of an array."""


class Crossing(NamedTuple):
    position: float
    at_bound: bool
    """The function stayed negative up to a bound, or up to where it becomes infinite or jumps at once."""


class _Probe(NamedTuple):
    """The function's height at a distance from the origin."""

    distance: float
    height: float


def crossing(
    function: Callable[[float], float],
    origin: float,
    height: float,
    guess: float,
    bound: float,
    tolerance: float = TOLERANCE,
    jump: float = 1e-6,
) -> Crossing:
    """Go from `origin`, where the function is `height` < 0, towards `bound` until it is zero.

    Secant steps, kept inside the bracket once there is one. The result is much better than the
    relative `tolerance` where the function is smooth, and within `jump` at one. A function that
    never gets to zero, or levels off well below it, gives the bound, which may be infinite.
    """
    side = math.copysign(1.0, bound - origin)
    reach = abs(bound - origin)
    scale = min(abs(guess - origin), reach)
    start = _Probe(0.0, height)
    below = start
    above = _Probe(math.inf, 0.0)  # at infinity until the crossing is bracketed
    previous = start
    distance = scale or 1.0

    for step in range(MOST_STEPS):
        if distance >= reach:
            probe = _Probe(reach, function(bound))
        else:
            probe = _Probe(distance, function(origin + side * distance))

        if probe.height < 0:
            if probe.distance == reach or probe.distance > FARTHEST * (scale or 1.0):
                return Crossing(bound, at_bound=True)
            unbounded = reach == math.inf and above.distance == math.inf
            if unbounded and _has_levelled_off(start, previous, probe, scale):
                above = _far_beyond(function, origin, side, probe)
                if above.height < 0:
                    return Crossing(bound, at_bound=True)
            below = probe
        else:
            above = probe

        aim = _secant_root(previous, probe)
        is_short_step = abs(aim - probe.distance) <= tolerance * probe.distance
        if is_short_step and abs(probe.height) < STEEPEST * tolerance:
            return Crossing(origin + side * min(aim, reach), at_bound=False)

        if above.distance == math.inf:
            distance = _further(probe.distance, aim)
        elif above.distance < NEAREST * scale and below.distance == 0:
            return Crossing(origin, at_bound=True)
        elif above.distance - below.distance <= jump * above.distance:
            return Crossing(origin + side * below.distance, at_bound=above.height == math.inf)
        else:
            must_halve = step > SECANT_STEPS and step % 2 == 1
            distance = _within(below.distance, above.distance, aim, must_halve)
        if math.isfinite(probe.height):
            previous = probe
    return Crossing(origin + side * below.distance, at_bound=False)


def _has_levelled_off(start: _Probe, previous: _Probe, probe: _Probe, scale: float) -> bool:
    """Whether a long step, far beyond the guess, gained under 5% both of the way behind and of the way ahead."""
    if previous.distance <= 10 * scale or probe.distance <= 3 * previous.distance:
        return False
    behind = probe.height - start.height
    ahead = -probe.height
    return probe.height - previous.height < max(0.05 * min(behind, ahead), TOLERANCE)


def _far_beyond(function: Callable[[float], float], origin: float, side: float, probe: _Probe) -> _Probe:
    """A function that has levelled off may rise again, as when a background has nothing left to give way with."""
    distance = LAST_LEAP * probe.distance
    try:
        return _Probe(distance, function(origin + side * distance))
    except FitError:
        return probe


def _secant_root(previous: _Probe, probe: _Probe) -> float:
    """Where the line through both is zero; infinite unless it rises."""
    if probe.distance == previous.distance:
        return math.inf
    slope = (probe.height - previous.height) / (probe.distance - previous.distance)
    if not 0 < slope < math.inf:
        return math.inf
    return probe.distance - probe.height / slope


def _further(distance: float, aim: float) -> float:
    """The next distance while there is no bracket."""
    if aim < math.inf:
        return min(aim, 100 * distance)
    return 4 * distance


def _within(near: float, far: float, aim: float, must_halve: bool) -> float:
    """The next distance inside a bracket."""
    if near < aim < far and not must_halve:
        return aim
    if near == 0:  # the guess may be too large by orders of magnitude
        return 0.25 * far
    if far > 10 * near:
        return math.sqrt(near * far)
    return 0.5 * (near + far)


def bisect(holds: Condition, fails_at: ArrayLike, holds_at: ArrayLike, steps: int, *, whole: bool = False) -> Array:
    """Halve brackets `steps` times, all at once, and return the ends at which the condition holds.

    This is for a yes or no, which has no slope for `crossing` to follow. With `whole`, only whole numbers are tried.
    """
    failing, holding = np.broadcast_arrays(np.asarray(fails_at, dtype=float), np.asarray(holds_at, dtype=float))
    for _ in range(steps):
        middle = (failing + holding) / 2
        if whole:
            middle = np.ceil(middle)
        does_hold = holds(middle)
        failing = np.where(does_hold, failing, middle)
        holding = np.where(does_hold, middle, holding)
    return holding


def least_count(holds: Condition, guess: Array) -> Array:
    """The least whole numbers, from 0 up, at which a condition holds. The guesses are whole and positive."""
    enough = guess
    does_hold = holds(enough)
    while not np.all(does_hold):
        enough = np.where(does_hold, enough, 2 * enough)
        does_hold = holds(enough)
    steps = int(np.max(enough + 1, initial=1)).bit_length()
    return bisect(holds, -1.0, enough, steps, whole=True)

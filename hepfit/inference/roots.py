"""Finding where a rising function crosses zero, with no range given."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Crossing(NamedTuple):
    position: float
    at_bound: bool
    """The function stayed negative up to a bound, or up to where it becomes infinite."""


def crossing(
    function: Callable[[float], float],
    origin: float,
    height: float,
    guess: float,
    bound: float,
    tolerance: float = 1e-4,
    jump: float = 1e-6,
) -> Crossing:
    """Go from `origin`, where the function is `height` < 0, towards `bound` until it is zero.

    Secant steps, kept inside the bracket once there is one. The result is much better than the
    relative `tolerance` where the function is smooth, and within `jump` at one. A function that
    never gets to zero, or levels off well below it, gives the bound, which may be infinite.
    """
    side, reach = math.copysign(1.0, bound - origin), abs(bound - origin)
    inner, outer, outer_height = 0.0, math.inf, 0.0
    depth = height
    last, last_height, distance = 0.0, height, abs(guess - origin) or 1.0
    for step in range(200):
        distance = min(distance, reach)
        height = function(bound if distance == reach else origin + side * distance)
        gained, far = height - last_height, reach == outer == math.inf and last > 10 * abs(guess - origin)
        level = far and distance > 3 * last and 0.05 * min(height - depth, -height) > gained
        if height < 0 and (level or distance == reach or distance > 1e12 * max(abs(guess - origin), 1.0)):
            return Crossing(bound, True)
        if height < 0:
            inner = distance
        else:
            outer, outer_height = distance, height
        slope = (height - last_height) / (distance - last) if distance != last else 0.0
        aim = distance - height / slope if 0 < slope < math.inf else math.inf
        if abs(aim - distance) <= tolerance * distance and abs(height) < 30 * tolerance:
            return Crossing(origin + side * min(aim, reach), False)
        if outer - inner <= jump * outer < math.inf or outer < 1e-12 * abs(guess - origin):
            return Crossing(origin + side * inner, outer_height == math.inf)
        if outer == math.inf:
            aim = min(aim, 100 * distance) if aim < math.inf else 4 * distance
        elif not inner < aim < outer or (step > 5 and step % 2):
            aim = 0.5 * (inner + outer) if inner else 0.25 * outer
        if math.isfinite(height):
            last, last_height = distance, height
        distance = aim
    return Crossing(origin + side * inner, False)

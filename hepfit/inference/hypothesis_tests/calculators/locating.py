"""Finding, with toys, where p-values cross a level: the points and their toys go where they are needed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepfit.inference.hypothesis_tests.calculators.calculator import (
    FIRST_TOYS,
    Calculator,
    Measured,
    Quantities,
    more_toys,
)
from hepfit.results import Array

ROUNDS = 25
NEAR = 0.15
"""A point this many sigma from a crossing is worth more toys; from further off, a new point is better."""


class Target(NamedTuple):
    """One crossing. Its height is in sigmas, and is about `depth` at `origin`."""

    guess: float
    origin: float
    depth: float
    goal: float
    """What twice its error should come down to, as a fraction of `guess - origin`, or for a limit of itself."""


def _line(target: Target, positions: Array, heights: Array, errors: Array) -> tuple[float, float, float]:
    """The crossing, its error and the slope, from a line through the points near it.

    A point's variance grows with its height, to allow for the curve not being straight.
    """
    side = math.copysign(1.0, target.guess - target.origin)
    kept = side * (positions - target.origin) > 0
    x = np.append(positions[kept], target.origin)
    y = np.append(np.nan_to_num(heights[kept], posinf=3.0), target.depth)
    variances = np.append(np.minimum(errors[kept], 1.0), 0.1) ** 2 + (0.12 * y**2) ** 2 + (0.05 * y) ** 2 + 1e-6
    weights = 1 / variances / np.sum(1 / variances)
    centre, level = weights @ x, weights @ y
    spread = np.sum((x - centre) ** 2 / variances)
    slope = np.sum((x - centre) * y / variances) / spread if spread else 0.0
    reach = np.abs(x - target.origin)
    if not side * slope > 0:
        return target.origin + side * (2 * reach.max() or abs(target.guess - target.origin)), math.inf, 0.0
    root = centre - level / slope
    distance = float(np.clip((root - target.origin) * side, 0.3 * reach[:-1].min(), 3 * reach.max()))
    misfit = np.sum((y - level - slope * (x - centre)) ** 2 / variances) / max(np.sum(np.abs(y) < 1) - 1, 1)
    variance = (1 / np.sum(1 / variances) + (root - centre) ** 2 / spread) * max(1.0, misfit / 3)
    return target.origin + side * distance, math.sqrt(variance) / abs(slope), float(slope)


def locate(
    calculator: Calculator,
    kind: str,
    heights: Quantities,
    targets: Sequence[Target],
    *,
    relative: bool,
    bounds: tuple[float, float] = (0.0, math.inf),
) -> tuple[Measured, bool]:
    """Where each of the heights is zero, and whether every goal was met."""
    first = calculator.toys or FIRST_TOYS
    wanted = {key: calculator.count(key) for key in calculator.counts if key[0] == kind}
    measured: dict[float, tuple[int, Measured]] = {}

    # Where a curve is nearly flat no number of toys will do. This is about four times what others need.
    budget = max(16 / min(target.goal for target in targets) ** 2, 2.5 / calculator.hypotheses.problem.effort)

    def place(position: float, within: float) -> bool:
        """Add a point, unless there is one within this distance."""
        position = float(np.clip(float(f"{position:.7g}"), *bounds))
        if any(abs(key[1] - position) <= within for key in wanted):
            return False
        wanted[kind, position] = first
        return True

    for target in () if wanted else sorted(targets, key=lambda target: target.goal):
        place(target.guess, 0.25 * abs(target.guess - target.origin))
    for _ in range(ROUNDS):
        calculator.draw(wanted)
        for key, toys in wanted.items():
            if measured.get(key[1], (0,))[0] != toys:
                measured[key[1]] = toys, calculator.measure(key, heights)
        positions = np.array(list(measured))
        values, errors = np.array([point for _, point in measured.values()]).transpose(1, 2, 0)
        lines = [_line(target, positions, *point) for target, *point in zip(targets, values, errors, strict=True)]
        before, met = dict(wanted), True
        for target, (root, error, slope) in zip(targets, lines, strict=True):
            goal = 0.5 * target.goal * abs(root if relative else root - target.origin)
            stopped = slope and not bounds[0] <= root <= bounds[1] and np.clip(root, *bounds) in positions
            if stopped or (error <= goal and not calculator.toys):
                continue
            met &= bool(calculator.toys)
            if not place(root, max(NEAR / abs(slope), goal) if slope else 0.0) and not calculator.toys:
                key = min((abs(key[1] - root), key) for key in wanted)[1]
                if key in before and before[key] < 100 * FIRST_TOYS:
                    if error > 1.5 * goal and before[key] > 4 * FIRST_TOYS and place(root, 0.5 * goal):
                        continue  # toys alone have not helped, as at a jump in a discrete distribution
                    wanted[key] = max(wanted[key], more_toys(before[key], error / goal))
        if wanted == before or (not calculator.toys and sum(before.values()) > budget):
            break
    roots, errors, _ = np.array(lines).T
    return Measured(np.clip(roots, *bounds), errors), met

"""The derivatives of -2 ln L by finite differences, within the bounds."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from hepfit.likelihood.base import Bounds, Mask
from hepfit.results import Array

STEP_RISE = 1e-3
"""How far -2 ln L rises over a finite-difference step, which is then 0.03 sigma."""
ROUNDING = 1e-15
"""The relative error of a value."""
CLEARANCE = 1e6
"""The rise over a step is at least this many times the rounding error."""
FIRST_STEP, LONGEST_STEP = 1e-4, 1e6
"""Relative to the parameter's size."""
MOST_GROWTH = 100.0
"""The largest factor between one step that is tried and the next."""
MOST_TRIES = 12

TwiceNll = Callable[[Array], float]


def step_sizes(twice_nll: TwiceNll, bounds: Bounds, point: Array, free: Mask) -> Array:
    """For each free parameter, a step over which the curvature stands clear of rounding."""
    wanted = max(STEP_RISE, CLEARANCE * ROUNDING * abs(twice_nll(point)))
    steps = np.zeros(len(point))
    for i in np.flatnonzero(free).tolist():
        steps[i] = _step_size(twice_nll, bounds, point, i, wanted)
    return steps


def _step_size(twice_nll: TwiceNll, bounds: Bounds, point: Array, i: int, wanted: float) -> float:
    """A step of parameter i that is within a factor 2 of the one with the wanted rise."""
    lower, upper = bounds.lower[i], bounds.upper[i]
    longest = min((upper - lower) / 4, LONGEST_STEP * (1 + abs(point[i])))
    proposed = FIRST_STEP * (abs(point[i]) or 1.0)
    three_points = np.tile(point, (3, 1))
    for _ in range(MOST_TRIES):
        step = min(proposed, longest)
        three_points[:, i] = np.clip(point[i], lower + step, upper - step) + np.array([-step, 0, step])
        below, middle, above = map(twice_nll, bounds.inside(three_points))
        rise = abs(below + above - 2 * middle) / 2
        if not math.isfinite(rise):  # a point is forbidden
            longest, proposed = step / 2, 0.1 * step
            continue
        if rise > 4 * wanted:
            longest = step / 2
        elif rise > wanted / 4 or step == longest:
            break
        growth = math.sqrt(wanted / rise) if rise else math.inf
        proposed = step * float(np.clip(growth, 1 / MOST_GROWTH, MOST_GROWTH))
    return float(step)


def derivatives(twice_nll: TwiceNll, bounds: Bounds, point: Array, moves: Array) -> tuple[Array, Array]:
    """The gradient and Hessian in units of the moves, by Richardson's extrapolation of central differences.

    They are taken at a centre far enough from the bounds, and the gradient is carried from there to the point.
    """
    reach = np.abs(moves).sum(axis=0)
    centre = np.where(reach > 0, np.clip(point, bounds.lower + reach, bounds.upper - reach), point)
    middle = twice_nll(centre)

    def slope_and_curvature(move: Array) -> tuple[float, float]:
        far_below, below, above, far_above = (twice_nll(centre + t * move) - middle for t in (-1, -0.5, 0.5, 1))
        slope = (8 * (above - below) - far_above + far_below) / 6
        curvature = (16 * (above + below) - far_above - far_below) / 3
        return slope, curvature

    gradient, diagonal = np.array([slope_and_curvature(move) for move in moves]).T
    hessian = np.diag(diagonal)
    for i, j in combinations(range(len(moves)), 2):
        _, along_both = slope_and_curvature(moves[i] + moves[j])
        hessian[i, j] = hessian[j, i] = (along_both - diagonal[i] - diagonal[j]) / 2
    offset = moves @ (point - centre) / (moves**2).sum(axis=1)
    return gradient + hessian @ offset, hessian

"""Least squares in the natural axes of a problem, for parameters that are too correlated for a Hessian.

A line through x = 2,460,000 +- 1 has an intercept and a slope that are correlated to 14 digits. The Jacobian loses only
half as many, and along axes that each change the residuals by one, nothing is lost.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import Bounds, DenseInverse, Mask, Minimum
from hepfit.results import Array

STEP = 0.01
"""Of a central difference, in sigma."""
CLEARANCE = 300.0
"""A step is at least this many times the rounding error of the residuals."""
MOST_ROUNDING = 0.01
"""In sigma. Residuals that are rounded by more have no minimum that can be trusted."""
NUDGE = 1e-9
"""A relative change of a parameter that is small, but well above its last digit."""
MOST_GROWTH = 100.0
MOST_TURNS = 20
MOST_STEPS = 50
CONVERGED = 1e-6
"""The most that -2 ln L may still be expected to fall."""

Residuals = Callable[[Array], Array]


class _Axes(NamedTuple):
    axes: Array
    """A line for each: the move of the parameters that changes the residuals by a vector of length 1."""
    slopes: Array
    """Those vectors, which are orthogonal."""


def _rounding(residuals: Residuals, point: Array, free: Mask) -> float:
    """The length by which the last digits of the parameters change the residuals. Large terms may cancel in them."""
    centre = residuals(point)
    changes = [np.linalg.norm(residuals(point + move) - centre) for move in np.diag(NUDGE * point)[free]]
    return float(np.nansum(changes) / NUDGE * np.finfo(float).eps)


def _natural_axes(residuals: Residuals, point: Array, axes: Array, step: float) -> _Axes | None:
    """Turn and stretch these axes until they are natural. `None` if some move changes the residuals only by bending."""
    centre = residuals(point)
    for _ in range(MOST_TURNS):
        above, below = (np.array([residuals(point + side * step * axis) for axis in axes]) for side in (1, -1))
        rises, bends = np.linalg.norm(above - below, axis=1), np.linalg.norm(above + below - 2 * centre, axis=1)
        only_bends = (bends > 0.3 * rises) & (bends > 0.01 * step) & (rises < 100 * step)
        if not np.isfinite(bends).all() or only_bends.any():
            return None
        turn, lengths, slopes = np.linalg.svd((above - below) / (2 * step), full_matrices=False)
        if len(lengths) < len(axes):
            return None
        axes = turn.T @ axes / np.maximum(lengths, 1 / MOST_GROWTH)[:, None]
        if np.all((lengths > 0.5) & (lengths < 2)):
            return _Axes(axes, slopes)
    return None


def gauss_newton(
    residuals_near: Callable[[Array], Residuals], twice_nll: Callable[[Array], float], bounds: Bounds, point: Array
) -> Minimum | None:
    """The minimum, with the covariance that the Jacobian gives; or `None` if the data do not determine it.

    `residuals_near(point)` gives the function of residuals in units of their errors at that point.
    """
    free = ~bounds.held & (point > bounds.lower) & (point < bounds.upper)
    axes = np.diag(1e-6 * np.maximum(np.abs(point), 1e-3))[free]
    for _ in range(MOST_STEPS if free.any() else 0):
        residuals = residuals_near(point)
        rounding = _rounding(residuals, point, free)
        natural = _natural_axes(residuals, point, axes, max(STEP, CLEARANCE * rounding))
        if natural is None:
            return None
        axes, pulls = natural.axes, natural.slopes @ residuals(point)
        tries = [bounds.inside(point - length * pulls @ axes) for length in (1.0, 0.3, 0.1, 0.01)]
        lowest = min([point, *tries], key=twice_nll)
        if pulls @ pulls < max(CONVERGED, rounding) and rounding < MOST_ROUNDING:
            return Minimum(lowest, twice_nll(lowest), inverse=DenseInverse(axes.T @ axes, axes))
        if lowest is point:
            return None
        point = lowest
    return None

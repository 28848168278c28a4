"""A likelihood that is any Python function: MIGRAD finds its minimum, and Newton's method makes that precise."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from hepfit.errors import listing
from hepfit.likelihood.base import Bounds, DenseInverse, Likelihood, Mask, Minimum
from hepfit.likelihood.differences import ROUNDING, STEP_RISE, derivatives, step_sizes
from hepfit.likelihood.directions import FALLING, Directions, directions
from hepfit.likelihood.minuit import to_minuit
from hepfit.model.dataset import Dataset
from hepfit.model.parameter import Parameter
from hepfit.results import Array

CONVERGED = 1e-5
"""The most that -2 ln L may still be expected to fall at a minimum."""
LEAST_GAIN = 1e-9
"""A Newton step that lowers -2 ln L by less has gained nothing."""
RUNAWAY = 1e100
"""A parameter beyond this is on its way to infinity."""
PLATEAU_FALL = 1e-2
"""A change of -2 ln L by less leaves a point on the same plateau."""
MOST_DECADES, MOST_RESCALINGS = 40, 6
"""How many powers of ten a plateau is followed for, and how often a fit goes on from beyond one."""

# Eigenvalues of the Hessian, scaled to a unit diagonal
FLAT = 1e-7
"""Below this, the data do not determine a direction."""
NEARLY_FLAT = 1e-6
"""The least that is assumed, to tell how far -2 ln L may still fall."""
CORRELATED = 1e-4
"""Below this, differences along single parameters measure a direction badly."""
WELL_CURVED = 1e-2

MOVING_SHARE, DEGENERATE_SHARE = 0.1, 1e-2
"""A parameter is named if it has more than this share in a falling direction, or in a flat one."""
MOST_NEWTON_STEPS = 8
NEWTON_FRACTIONS = (1, 0.3, 0.1, 0.01)
KICK = 0.3
"""How far a direction of negative curvature is followed, in units of its axis."""

QUICK, THOROUGH = 1, 2
"""Minuit's strategies."""
MIGRAD_TOLERANCE = 1e-3
CALLS_PER_PARAMETER = 2000
CEILING = 1e3
"""MIGRAD sees no value that exceeds the start's by more than this many times its size."""


class _Parabola(NamedTuple):
    """-2 ln L near a point, along the principal axes of its Hessian."""

    directions: Directions
    axes: Array
    """A line for each direction: the move of the parameters that is its unit."""
    slopes: Array
    flat: Mask

    @classmethod
    def of(cls, moves: Array, gradient: Array, found: Directions, flat: Mask) -> "_Parabola":
        """From derivatives in units of these moves."""
        turn = found.vectors * found.scales
        return cls(found, turn @ moves, turn @ gradient, flat)

    @property
    def curvatures(self) -> Array:
        return self.directions.curvatures

    @property
    def inverse_curvatures(self) -> Array:
        """Zero in flat directions."""
        return np.where(self.flat, 0.0, 1 / np.maximum(np.abs(self.curvatures), 1e-300))

    def points_to_try(self, point: Array) -> list[Array]:
        """Along Newton's step, and both ways along each direction of negative curvature."""
        newton = self.inverse_curvatures * self.slopes
        points = [point - fraction * newton @ self.axes for fraction in NEWTON_FRACTIONS]
        for axis in self.axes[self.curvatures < FALLING]:
            points += [point - KICK * axis, point + KICK * axis]
        return points

    def falling(self) -> Mask:
        """The directions in which the minimum is not reached."""
        expected_falls = 0.5 * self.slopes**2 / np.maximum(np.abs(self.curvatures), NEARLY_FLAT)
        return (expected_falls > CONVERGED) | (self.curvatures < FALLING)

    def covariance(self) -> DenseInverse:
        variances = 2 * self.inverse_curvatures
        return DenseInverse((self.axes.T * variances) @ self.axes, np.sqrt(variances)[:, None] * self.axes)


class FunctionLikelihood(Likelihood):
    """`function(point)` gives -2 ln L, constraints included. Where that is not finite, the point is forbidden.

    The data are the function's own affair.
    """

    EFFORT = 1e-2

    def __init__(self, function: Callable[[Array], float], parameters: Iterable[Parameter]) -> None:
        super().__init__(parameters, (), Dataset(np.empty(0), 0))
        self.function = function

    @property
    def effort(self) -> float:
        return self.EFFORT

    def value(self, point: Array) -> float:
        """-2 ln L, which is infinite at a forbidden point."""
        try:
            with np.errstate(all="ignore"):
                value = float(self.function(point))
        except ArithmeticError:
            return math.inf
        return value if math.isfinite(value) else math.inf

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        given_start = bounds.inside(start)
        own_start = bounds.inside(np.where(bounds.held, start, self.start))
        best = Minimum(given_start, math.inf, "the model is undefined at its start; give its parameters other starts")
        for point in (given_start, own_start):
            if self.value(point) == math.inf:
                continue
            for strategy in (QUICK, THOROUGH):
                with np.errstate(all="ignore"):
                    found = self._descend(bounds, point, strategy)
                if not found.failure:
                    return found if errors else replace(found, degenerate=())
                if found.twice_nll < best.twice_nll:
                    best = found
                point = found.point
        return best

    def _descend(self, bounds: Bounds, point: Array, strategy: int) -> Minimum:
        """A start that is wrong by many powers of ten lies on a plateau, which derivatives take for a minimum."""
        for _ in range(MOST_RESCALINGS):
            found = self._polish(bounds, self._migrad(bounds, point, strategy))
            point = self._rescaled(bounds, found.point)
            if not self.value(point) < found.twice_nll - PLATEAU_FALL:
                return found
        return self._unsettled(point, np.flatnonzero(point != found.point))

    def _rescaled(self, bounds: Bounds, point: Array) -> Array:
        """The lowest point that powers of ten on one parameter reach without going uphill."""
        height = self.value(point)
        lowest, least = point, height
        for i, factor in product(np.flatnonzero(~bounds.held & (point != 0)), (0.1, 10.0)):
            moved = point.copy()
            for _ in range(MOST_DECADES):
                moved[i] *= factor
                if not bounds.lower[i] <= moved[i] <= bounds.upper[i]:
                    break
                value = self.value(moved)
                if value > height + PLATEAU_FALL:
                    break
                if value < least:
                    lowest, least = moved.copy(), value
        return lowest

    def _migrad(self, bounds: Bounds, start: Array, strategy: int) -> Array:
        if bounds.held.all():
            return start
        # Minuit's mapping has no slope on a bound, and its line search cannot use an infinite value.
        steps = step_sizes(self.value, bounds, start, ~bounds.held)
        inner = np.where(bounds.held, start, np.clip(start, bounds.lower + steps, bounds.upper - steps))
        height = self.value(start)
        ceiling = height + CEILING * (1 + abs(height))
        first = inner if self.value(inner) < ceiling else start
        minuit = to_minuit(self, lambda x: (min(self.value(x), ceiling), x), bounds, first, gradient=False)
        minuit.errors = np.where(bounds.held, 1.0, 10 * steps)  # 0.3 sigma
        minuit.strategy = strategy
        minuit.tol = MIGRAD_TOLERANCE
        if strategy == THOROUGH:
            minuit.simplex()
        minuit.migrad(ncall=CALLS_PER_PARAMETER * len(start))
        return min(np.array(minuit.values), start, key=self.value)

    def _onto_bounds(self, bounds: Bounds, point: Array) -> tuple[Array, Mask]:
        """Minuit only approaches a bound. This gives the point put on it, and the parameters that stay free."""
        free = ~bounds.held
        steps = step_sizes(self.value, bounds, point, free)
        for i in np.flatnonzero(free):
            for bound, inwards in ((bounds.lower[i], steps[i]), (bounds.upper[i], -steps[i])):
                if abs(point[i] - bound) <= steps[i]:
                    on_bound, just_inside = point.copy(), point.copy()
                    on_bound[i] = bound
                    just_inside[i] = bound + 0.01 * inwards
                    if self.value(on_bound) < self.value(just_inside):
                        point = on_bound
                        free[i] = False
        return point, free

    def _polish(self, bounds: Bounds, point: Array) -> Minimum:
        """Newton's method from where MIGRAD has ended, with the covariance or the reason for a failure."""
        runaways = ~bounds.held & ~(np.abs(point) < RUNAWAY)
        if runaways.any():
            return self._unsettled(point, np.flatnonzero(runaways))
        was_still = False
        for _ in range(MOST_NEWTON_STEPS):
            point, is_free = self._onto_bounds(bounds, point)
            free, value = np.flatnonzero(is_free), self.value(point)
            if not len(free):
                return Minimum(point, value, inverse=DenseInverse(np.zeros((len(point), len(point)))))

            moves = np.diag(step_sizes(self.value, bounds, point, is_free))[free]
            gradient, hessian = derivatives(self.value, bounds, point, moves)
            undefined = free[~np.isfinite(hessian).all(axis=0)]
            if len(undefined):
                edge = listing(self.names[i] for i in undefined)
                return Minimum(point, value, f"the model is undefined next to the best {edge}; give these bounds")
            noise = 10 * ROUNDING * max(abs(value), 1.0)  # of a difference, which sums several values
            parabola = self._parabola(bounds, point, moves, gradient, hessian, noise)

            lowest = min([point, *map(bounds.inside, parabola.points_to_try(point))], key=self.value)
            is_still = value - self.value(lowest) < max(LEAST_GAIN, noise)
            # A bent valley looks flat only on its very floor, so a weak curvature is measured once more.
            if is_still and (was_still or parabola.curvatures.min() > WELL_CURVED):
                break
            point, was_still = lowest, is_still

        falling = parabola.falling()
        if falling.any():
            return self._unsettled(point, free[parabola.directions.involved(falling, MOVING_SHARE)])
        degenerate = free[parabola.directions.involved(parabola.flat, DEGENERATE_SHARE)]
        return Minimum(lowest, self.value(lowest), inverse=parabola.covariance(), degenerate=tuple(degenerate.tolist()))

    def _parabola(
        self, bounds: Bounds, point: Array, moves: Array, gradient: Array, hessian: Array, noise: float
    ) -> _Parabola:
        """From these derivatives. With strong correlations they are measured again, along the principal axes."""
        found = directions(hessian)
        flat = np.abs(found.curvatures) < max(FLAT, noise / STEP_RISE)
        parabola = _Parabola.of(moves, gradient, found, flat)
        if flat.any() or not found.curvatures.min() < CORRELATED:
            return parabola

        lengths = np.sqrt(hessian.diagonal().max() / np.abs(found.curvatures))  # for the same rise along each
        wide_moves = lengths[:, None] * (found.vectors * found.scales) @ moves
        reach = np.abs(wide_moves).sum(axis=0)
        corners = np.array([point - reach, point + reach])
        if (bounds.inside(corners) != corners).any():
            return parabola
        gradient, hessian = derivatives(self.value, bounds, point, wide_moves)
        if not np.isfinite(hessian).all():
            return parabola
        return _Parabola.of(wide_moves, gradient, directions(hessian), flat)

    def _unsettled(self, point: Array, moving: Iterable[int]) -> Minimum:
        return Minimum(point, self.value(point), still_falling(self, point, moving))


def still_falling(likelihood: Likelihood, point: Array, moving: Iterable[int]) -> str:
    """The reason for a fit that has not come to rest in these parameters."""
    values = listing(f"{likelihood.names[i]} = {point[i]:.4g}" for i in moving)
    return (
        f"no minimum was found; the likelihood still falls along {values}; "
        "give these bounds or other starts, or fix them"
    )

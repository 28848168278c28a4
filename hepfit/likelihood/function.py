"""A likelihood that is any Python function: MIGRAD finds its minimum, and Newton's method makes that precise."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import combinations

import numpy as np

from hepfit.errors import listing
from hepfit.likelihood.base import Bounds, DenseInverse, Likelihood, Mask, Minimum
from hepfit.likelihood.minuit import to_minuit
from hepfit.model.dataset import Dataset
from hepfit.model.parameter import Parameter
from hepfit.results import Array

STEP_RISE = 1e-3
"""How far -2 ln L rises over a finite-difference step, which is then 0.03 sigma."""
CONVERGED = 1e-5
"""The most that -2 ln L may still be expected to fall at a minimum."""
ROUNDING = 1e-15
RUNAWAY = 1e100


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
        starts = bounds.inside(start), bounds.inside(np.where(bounds.held, start, self.start))
        best = Minimum(starts[0], math.inf, "the model is undefined at its start; give its parameters other starts")
        for point in starts:
            for strategy in (1, 2) if self.value(point) < math.inf else ():
                with np.errstate(all="ignore"):
                    found = self._polish(bounds, self._migrad(bounds, point, strategy))
                if not found.failure:
                    return found if errors else replace(found, degenerate=())
                point, best = found.point, min(best, found, key=lambda minimum: minimum.twice_nll)
        return best

    def _migrad(self, bounds: Bounds, start: Array, strategy: int) -> Array:
        if bounds.held.all():
            return start
        # Minuit's mapping has no slope on a bound, and its line search cannot use an infinite value.
        steps = self._steps(bounds, start, ~bounds.held)
        inner = np.where(bounds.held, start, np.clip(start, bounds.lower + steps, bounds.upper - steps))
        ceiling = self.value(start) + 1e3 * (1 + abs(self.value(start)))
        first = inner if self.value(inner) < ceiling else start
        minuit = to_minuit(self, lambda x: (min(self.value(x), ceiling), x), bounds, first, gradient=False)
        minuit.errors = np.where(bounds.held, 1.0, 10 * steps)
        minuit.strategy, minuit.tol = strategy, 1e-3
        if strategy == 2:
            minuit.simplex()
        return min(np.array(minuit.migrad(ncall=2000 * len(start)).values), start, key=self.value)

    def _steps(self, bounds: Bounds, point: Array, free: Mask) -> Array:
        """For each free parameter, a step over which the curvature stands clear of rounding."""
        steps, wanted = np.zeros(len(point)), max(STEP_RISE, 1e6 * ROUNDING * abs(self.value(point)))
        for i in np.flatnonzero(free):
            lower, upper, line = bounds.lower[i], bounds.upper[i], np.tile(point, (3, 1))
            step, longest = 1e-4 * (abs(point[i]) or 1.0), min((upper - lower) / 4, 1e6 * (1 + abs(point[i])))
            for _ in range(12):
                steps[i] = step = min(step, longest)
                line[:, i] = np.clip(point[i], lower + step, upper - step) + np.array([-step, 0, step])
                below, middle, above = map(self.value, bounds.inside(line))
                rise = abs(below + above - 2 * middle) / 2
                if not rise < math.inf or rise > 4 * wanted:
                    longest = step / 2
                elif rise > wanted / 4 or step == longest:
                    break
                step *= float(np.clip(math.sqrt(wanted / (rise + 1e-300)), 0.01, 100)) if rise < math.inf else 0.1
        return steps

    def _derivatives(self, bounds: Bounds, point: Array, moves: Array) -> tuple[Array, Array]:
        """The gradient and Hessian in units of the moves, by Richardson's extrapolation of central differences."""
        reach = np.abs(moves).sum(axis=0)
        centre = np.where(reach > 0, np.clip(point, bounds.lower + reach, bounds.upper - reach), point)
        middle = self.value(centre)

        def along(move: Array) -> tuple[float, float]:
            far_below, below, above, far_above = (self.value(centre + t * move) - middle for t in (-1, -0.5, 0.5, 1))
            slope = (8 * (above - below) - far_above + far_below) / 6
            return slope, (16 * (above + below) - far_above - far_below) / 3

        gradient, diagonal = np.array([along(move) for move in moves]).T
        hessian = np.diag(diagonal)
        for i, j in combinations(range(len(moves)), 2):
            hessian[i, j] = hessian[j, i] = (along(moves[i] + moves[j])[1] - diagonal[i] - diagonal[j]) / 2
        return gradient + hessian @ (moves @ (point - centre) / (moves**2).sum(axis=1)), hessian

    def _onto_bounds(self, bounds: Bounds, point: Array) -> tuple[Array, Mask]:
        """Minuit only approaches a bound. This gives the point put on it, and the parameters that stay free."""
        free, steps = ~bounds.held, self._steps(bounds, point, ~bounds.held)
        for i in np.flatnonzero(free):
            for bound, inwards in ((bounds.lower[i], steps[i]), (bounds.upper[i], -steps[i])):
                if abs(point[i] - bound) <= steps[i]:
                    on, near = point.copy(), point.copy()
                    on[i], near[i] = bound, bound + 0.01 * inwards
                    if self.value(on) < self.value(near):
                        point, free[i] = on, False
        return point, free

    def _polish(self, bounds: Bounds, point: Array) -> Minimum:
        from hepfit.likelihood.hessian import directions

        if (far := ~bounds.held & ~(np.abs(point) < RUNAWAY)).any():
            return self._unsettled(point, np.flatnonzero(far))
        settled = False
        for _ in range(8):
            point, free = self._onto_bounds(bounds, point)
            value, matrix = self.value(point), np.zeros((len(point),) * 2)
            if not free.any():
                return Minimum(point, value, inverse=DenseInverse(matrix))
            moves = np.diag(self._steps(bounds, point, free))[free]
            gradient, hessian = self._derivatives(bounds, point, moves)
            if not np.isfinite(hessian).all():
                edge = listing(self.names[i] for i in np.flatnonzero(free)[~np.isfinite(hessian).all(axis=0)])
                return Minimum(point, value, f"the model is undefined next to the best {edge}; give these bounds")
            curvatures, vectors, scales = directions(hessian)
            noise = 10 * ROUNDING * max(abs(value), 1.0) / STEP_RISE
            flat = np.abs(curvatures) < max(1e-7, noise)
            if not flat.any() and curvatures[0] < 1e-4:  # strong correlations: measure again along their own axes
                wide = np.sqrt(hessian.diagonal().max() / np.abs(curvatures))[:, None] * (vectors * scales) @ moves
                corners = point + np.outer([-1, 1], np.abs(wide).sum(axis=0))
                if (bounds.inside(corners) == corners).all():
                    again = self._derivatives(bounds, point, wide)
                    if np.isfinite(again[1]).all():
                        moves, gradient, (curvatures, vectors, scales) = wide, again[0], directions(again[1])
            axes = (vectors * scales) @ moves
            inverses = np.where(flat, 0.0, 1 / np.maximum(np.abs(curvatures), 1e-300))
            slopes = (vectors * scales) @ gradient
            falling = axes[curvatures < -1e-4]
            tries = [point - t * (inverses * slopes) @ axes for t in (1, 0.3, 0.1, 0.01)]
            tries += [point + t * axis for axis in falling for t in (-0.3, 0.3)]
            lowest = min((point, *map(bounds.inside, tries)), key=self.value)
            still = value - self.value(lowest) < max(1e-9, noise * STEP_RISE)
            if still and (settled or curvatures[0] > 1e-2):  # a bent valley looks flat only on its very floor
                break
            point, settled = lowest, still
        unsettled = (slopes**2 / np.maximum(np.abs(curvatures), 1e-6) > 2 * CONVERGED) | (curvatures < -1e-4)
        if unsettled.any():
            return self._unsettled(point, np.flatnonzero(free)[(np.abs(vectors[unsettled]) > 0.1).any(axis=0)])
        degenerate = np.flatnonzero(free)[(np.abs(vectors[flat]) > 1e-2).any(axis=0)]
        inverse = DenseInverse(2 * (axes.T * inverses) @ axes, np.sqrt(2 * inverses)[:, None] * axes)
        return Minimum(lowest, self.value(lowest), inverse=inverse, degenerate=tuple(degenerate.tolist()))

    def _unsettled(self, point: Array, moving: Iterable[int]) -> Minimum:
        worst = listing(f"{self.names[i]} = {point[i]:.4g}" for i in moving)
        remedy = "give these bounds or other starts, or fix them"
        reason = f"no minimum was found; the likelihood still falls along {worst}; {remedy}"
        return Minimum(point, self.value(point), reason)

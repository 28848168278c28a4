"""The posterior density, and the coordinates in which a chain sees it as round and without ends."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.bayes.peaks import peaks_of
from hepfit.inference.bayes.priors import Prior
from hepfit.inference.propagation import Indices
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

MOST_DENSE = 400
"""With more free parameters, the coordinates follow their errors and not their correlations."""
HIGHEST_START = 20.0
"""Chains start at other minima too, up to this rise of -2 ln of the density. The checks show if they stay apart."""
STEP = 1e-5
"""Of the central difference of a prior, relative to the parameter's error or its distance from an end."""


class Density:
    """Of the parameters that are free. A `position` holds those, and a point holds all."""

    def __init__(self, problem: Problem, priors: Mapping[str, Prior]) -> None:
        self.likelihood = likelihood = problem.of_channels()
        for name, prior in priors.items():
            problem = problem.bounding(problem.index[name], prior.lower, prior.upper)
        if likelihood.discrete or not likelihood.binned.has_derivatives:
            raise HepfitError(
                "a chain needs a gradient, which a choice of functions and a shape in Python lack; `fix` the choice, "
                "or write the shape as a formula"
            )
        self.problem, self.best = problem, problem.minimise(errors=True).required("the fit")
        self.peaks = peaks_of(problem, self.best, priors)
        self.free = np.flatnonzero(~problem.bounds.held)
        self.names = [problem.names[index] for index in self.free]
        self.lower, self.upper = problem.bounds.lower[self.free], problem.bounds.upper[self.free]
        self.rows = likelihood.rows_at(self.best.point, problem.data)
        self.data = self.rows.vector(problem.data)
        self.shaped = [(self.names.index(name), each.log_density) for name, each in priors.items() if each.log_density]
        self.errors, self.axes = _errors_and_axes(self.best, self.free, self.upper - self.lower)

    @property
    def starts(self) -> Array:
        """Positions for chains: the likeliest that is known, and those of the other minima that come near it."""
        minima = [self.best, *self.best.others, *(each.highest for each in self.peaks)]
        positions = np.array([minimum.point[self.free] for minimum in minima])
        logs = np.nan_to_num(self.log_at(positions), posinf=-np.inf, neginf=-np.inf)
        order = np.argsort(-logs, kind="stable")
        return np.asarray(positions[order[logs[order] >= logs.max() - HIGHEST_START / 2]])

    def points(self, positions: Array) -> Array:
        points = np.tile(self.best.point, (len(positions), 1))
        points[:, self.free] = positions
        return points

    def log_at(self, positions: Array) -> Array:
        """For each line."""
        is_inside = np.all((positions >= self.lower) & (positions <= self.upper), axis=1)
        logs, inside = np.full(len(positions), -np.inf), positions[is_inside]
        logs[is_inside] = -self.rows.allowed_values(self.points(inside), self.data) / 2
        with np.errstate(all="ignore"):
            for place, log_density in self.shaped:
                logs[is_inside] += log_density(inside[:, place])
        return np.where(np.isnan(logs), -np.inf, logs)

    def with_gradient(self) -> Callable[[Array], tuple[float, Array]]:
        """Its logarithm and that one's gradient at one position, for the use of one thread."""
        evaluate, point = self.rows.evaluator(self.data), self.best.point.copy()

        def at(position: Array) -> tuple[float, Array]:
            point[self.free] = position
            height, slopes = evaluate(point)
            log, gradient = -height, -slopes[self.free]
            for place, log_density in self.shaped:
                value = position[place]
                step = STEP * min(self.errors[place], value - self.lower[place], self.upper[place] - value)
                below, here, above = log_density(value + step * np.array([-1.0, 0.0, 1.0]))
                log += here
                gradient[place] += (above - below) / (2 * step)
            return log, gradient

        return at


def _errors_and_axes(best: Minimum, free: Indices, ranges: Array) -> tuple[Array, Array]:
    """Moves of one sigma: of each parameter alone, and a column for each independent direction, or one factor each."""
    assert best.inverse is not None
    assert best.reaches is not None
    variances = best.inverse.variances[free]
    is_measured = (variances > 0) & (variances < ranges**2) & (not best.degenerate)
    errors = np.fmin(np.where(is_measured, np.sqrt(np.abs(variances)), best.reaches[free]), ranges / 4)
    errors = np.where((errors > 0) & (errors < np.inf), errors, 1.0)
    if len(free) > MOST_DENSE:
        return errors, errors
    covariance = np.where(np.outer(is_measured, is_measured), best.inverse.matrix[np.ix_(free, free)], 0.0)
    np.fill_diagonal(covariance, errors**2)
    with suppress(np.linalg.LinAlgError):
        return errors, np.linalg.cholesky(covariance)
    return errors, errors


class Coordinates:
    """Coordinates y give x = best fit + axes y. The position is x, bent so that it stays within the bounds:

    position = x + softness (softplus((lower - x) / softness) - softplus((x - upper) / softness))
    """

    def __init__(self, density: Density) -> None:
        self.density, self.centre, self.softness = density, density.best.point[density.free], density.errors / 2
        self._sides = np.array([[-1.0], [1.0]]) / self.softness
        self._ends = np.array([density.lower, density.upper])
        self._times = np.dot if density.axes.ndim == 2 else np.multiply

    def of(self, position: Array) -> Array:
        """Those of a position that is far from the bounds, and of one that is a little inside if it is not."""
        axes, move = self.density.axes, position - self.centre
        return np.asarray(np.linalg.solve(axes, move) if axes.ndim == 2 else move / axes)

    def positions(self, lines: Array) -> Array:
        x = self.centre + self._times(lines, self.density.axes.T)
        below, above = np.logaddexp(0.0, self._sides[:, None] * (x - self._ends[:, None]))
        return np.asarray(np.clip(x + self.softness * (below - above), *self._ends))

    def log_density(self) -> Callable[[Array], tuple[float, Array]]:
        """With its gradient. The Jacobian of the bend is exp(-softplus - softplus), up to a constant."""
        at, axes = self.density.with_gradient(), self.density.axes

        def evaluate(y: Array) -> tuple[float, Array]:
            x = self.centre + self._times(axes, y)
            below, above = bends = np.logaddexp(0.0, self._sides * (x - self._ends))
            log, gradient = at(x + self.softness * (below - above))
            inside_lower, inside_upper = np.exp(-bends)
            by_x = gradient * (inside_lower + inside_upper - 1) + (inside_upper - inside_lower) / self.softness
            return log - bends.sum(), self._times(by_x, axes)

        return evaluate

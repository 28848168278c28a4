"""Errors for weighted events: the sandwich H^-1 D H^-1, and likelihood ratios scaled to match it."""

from dataclasses import replace

import numpy as np

from hepfit.likelihood.base import Bounds, Likelihood, Minimum
from hepfit.likelihood.function import DenseInverse
from hepfit.results import Array
from hepfit.studies.curves.mixture import Mixture
from hepfit.studies.curves.observations import Observations

STEP = 1e-3
"""Of the scores' finite differences, in sigma."""


def score_variance(observations: Observations, mixture: Mixture, likelihood: Likelihood, best: Minimum) -> Array:
    """D = sum w^2 g g^T, with g the gradient of an event's log-density, plus the constraints' information."""
    assert best.inverse
    grid, used = observations.grid(mixture.span), np.nan_to_num(observations.squares) != 0

    def log_densities(point: Array) -> Array:
        rows = mixture.parts(grid, dict(zip(likelihood.names, point, strict=True))).sum(axis=0)
        return np.asarray(np.log(rows[:-1][used] / (1.0 if mixture.extended else rows[-1])))

    scores = np.zeros((len(best.point), used.sum()))
    for i, move in enumerate(np.diag(STEP * np.sqrt(best.inverse.variances))):
        below, above = (likelihood.bounds.inside(best.point + side * move) for side in (-1, 1))
        if above[i] > below[i]:
            scores[i] = (log_densities(above) - log_densities(below)) / (above[i] - below[i])
    constraints = [p.constraint.width**-2 if p.constraint else 0.0 for p in likelihood.parameters]
    return np.asarray((scores * observations.squares[used]) @ scores.T / observations.unit**2 + np.diag(constraints))


class WeightedLikelihood(Likelihood):
    """A weighted likelihood whose rise, with parameters held, is divided by their sandwich over their plain variance.

    For one parameter the rise is then chi-squared again; for several, it has that mean.
    """

    def __init__(self, plain: Likelihood, best: Minimum, variance: Array) -> None:
        assert best.inverse
        super().__init__(plain.parameters, plain.pois, plain.observed, plain.bins)
        self.plain, self.least, self.variance, self.inverse = plain, best.twice_nll, variance, best.inverse.matrix
        self.start = best.point

    @property
    def effort(self) -> float:
        return self.plain.effort

    def inflation(self, directions: Array) -> float:
        """The factor on the variance of these combinations of parameters, one a line."""
        lines = directions @ self.inverse
        lines, directions = (each[np.abs(lines).sum(axis=1) > 0] for each in (lines, directions))
        if not len(lines):
            return 1.0
        return float(np.trace(np.linalg.solve(lines @ directions.T, lines @ self.variance @ lines.T))) / len(lines)

    def minimise(self, bounds: Bounds, start: Array, data: Array, *, errors: bool = False) -> Minimum:
        found = self.plain.minimise(bounds, start, data, errors=errors)
        rise = (found.twice_nll - self.least) / self.inflation(np.eye(len(start))[bounds.held & ~self.bounds.held])
        sandwich = found.inverse and DenseInverse(found.inverse.matrix @ self.variance @ found.inverse.matrix)
        return replace(found, twice_nll=self.least + rise, inverse=sandwich)

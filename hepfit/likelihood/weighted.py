"""Errors for events of unequal weights: the sandwich H^-1 D H^-1, and likelihood ratios scaled to match it."""

from dataclasses import replace

import numpy as np

from hepfit.likelihood.base import Bounds, DenseInverse, Likelihood, Minimum
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.model.dataset import Dataset
from hepfit.results import Array

STEP = 1e-3
"""Of the scores' finite differences, in sigma."""


def _score_variance(likelihood: CompiledLikelihood, data: Dataset, best: Minimum) -> Array:
    """D = sum w^2 g g^T, with g the gradient of an event's log-density, plus the constraints' information."""
    assert best.inverse
    rows = likelihood.rows_at(best.point, data)
    squares = np.concatenate([each.squares() for each in rows.rows])
    used = squares != 0
    scores = np.zeros((len(best.point), used.sum()))
    for i, move in enumerate(np.diag(STEP * np.sqrt(best.inverse.variances))):
        below, above = (likelihood.bounds.inside(best.point + side * move) for side in (-1, 1))
        if above[i] > below[i]:
            scores[i] = np.log(rows.predict(above)[used] / rows.predict(below)[used]) / (above[i] - below[i])
    constraints = [p.constraint.width**-2 if p.constraint else 0.0 for p in likelihood.parameters]
    return np.asarray((scores * squares[used]) @ scores.T + np.diag(constraints))


class WeightedLikelihood(Likelihood):
    """A weighted likelihood whose rise, with parameters held, is divided by their sandwich over their plain variance.

    For one parameter the rise is then chi-squared again; for several, it has that mean.
    """

    def __init__(self, plain: CompiledLikelihood, data: Dataset, bounds: Bounds, best: Minimum) -> None:
        assert best.inverse
        super().__init__(plain.parameters, plain.pois, data)
        self.plain, self.least, self.inverse = plain, best.twice_nll, best.inverse.matrix
        self.variance = _score_variance(plain, data, best)
        self.start, self.bounds = best.point, bounds

    def of_channels(self) -> CompiledLikelihood:
        return self.plain

    @property
    def effort(self) -> float:
        return self.plain.effort

    def inflation(self, directions: Array) -> float:
        """The factor on the variance of these combinations of parameters, one a line."""
        lines = directions @ self.inverse
        is_free = np.abs(lines).sum(axis=1) > 0
        if not is_free.any():
            return 1.0
        lines, directions = lines[is_free], directions[is_free]
        return float(np.trace(np.linalg.solve(lines @ directions.T, lines @ self.variance @ lines.T))) / len(lines)

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        found = self.plain.minimise(bounds, start, data, errors=errors)
        rise = (found.twice_nll - self.least) / self.inflation(np.eye(len(start))[bounds.held & ~self.bounds.held])
        sandwich = found.inverse and DenseInverse(found.inverse.matrix @ self.variance @ found.inverse.matrix)
        return replace(found, twice_nll=self.least + rise, inverse=sandwich)

"""The costs of rows that are no Poisson counts, against their formulae."""

import numpy as np
import pytest
from scipy import stats

from hepfit import Channel, Sample, Shape
from hepfit.likelihood.compiled import CompiledLikelihood, Rows
from hepfit.likelihood.layout import Cost
from hepfit.model.model import Model
from hepfit.model.quadrature import Grid
from likelihood.test_likelihood import assert_derivatives

X = np.array([0.1, 0.4, 0.5, 1.2, 1.9])
POINTS = Grid(X, np.ones(5), np.arange(5))


def likelihood(shape, grid, rows):
    placed = shape.placed(np.array([0.0, 2.0]), "").at(grid, len(rows.data))
    return CompiledLikelihood(Model([Channel("c", [Sample("s", placed)])], [], {}), rows)


def test_gaussian_points():
    y = np.array([0.0, -1.0, 0.5, 2.0, 3.0])
    problem = likelihood(Shape("a + b * x^2", events=1), POINTS, Rows(y, Cost.GAUSSIAN, 0.1 + X))
    assert problem.twice_nll({"a": -1, "b": 2}) == pytest.approx(np.sum(((2 * X**2 - 1 - y) / (0.1 + X)) ** 2))
    assert_derivatives(problem, problem.start)


def test_binomial_points():
    passed, trials = np.array([0.0, 2, 3, 7, 9]), np.array([4, 6, 5, 8, 9])
    problem = likelihood(Shape("1 / (1 + exp(b - a * x))", events=1), POINTS, Rows(passed, Cost.BINOMIAL, trials))
    fitted, saturated = (
        stats.binom.logpmf(passed, trials, p).sum() for p in (1 / (1 + np.exp(1 - X)), passed / trials)
    )
    assert problem.twice_nll() == pytest.approx(2 * (saturated - fitted))
    assert_derivatives(problem, problem.start)


def test_weighted_events_with_a_row_for_their_total():
    weights, whole = np.array([1.0, 2, -0.5, 1, 1]), Grid.over(np.array([0.0, 2.0]), 16)
    grid = Grid(
        *map(
            np.concatenate,
            zip(POINTS, whole._replace(bins=whole.bins + 5), whole._replace(bins=whole.bins + 6), strict=True),
        )
    )
    problem = likelihood(Shape("exponential"), grid, Rows(np.append(weights, 1), [Cost.EVENT] * 5 + [Cost.LINEAR]))
    density = stats.truncexpon.pdf(X, 3, scale=1 / 1.5)
    assert problem.twice_nll({"slope": 1.5, "events": 4}) == pytest.approx(2 * (4 - weights @ np.log(4 * density)))
    assert_derivatives(problem, problem.start)

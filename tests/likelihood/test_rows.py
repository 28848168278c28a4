"""The costs of rows that are no Poisson counts, against their formulae."""

import numpy as np
import pytest
from scipy import stats

from hepfit import Channel, Histogram, Sample, Shape, Workspace
from hepfit.model.event_list import EventList
from hepfit.model.measurements import MeasuredChannel, Points, Trials
from likelihood.test_likelihood import assert_derivatives

X = np.array([0.1, 0.4, 0.5, 1.2, 1.9])
SPAN = np.array([0.0, 2.0])


def of_curve(formula, measurements):
    curve = Shape(formula, events=1).placed(SPAN, "", is_density=False)
    return Workspace([MeasuredChannel(Sample("curve", curve), measurements)]).likelihood


def of_events(shape, weights=None):
    data = Histogram.of_events(EventList.of(X, weights), SPAN)
    return Workspace([Channel("main", [Sample("s", shape)], data)]).likelihood


def test_gaussian_points():
    y = np.array([0.0, -1.0, 0.5, 2.0, 3.0])
    likelihood = of_curve("a + b * x^2", Points(X, X, y, 0.1 + X))
    assert likelihood.twice_nll({"a": -1, "b": 2}) == pytest.approx(np.sum(((2 * X**2 - 1 - y) / (0.1 + X)) ** 2))
    assert_derivatives(likelihood, likelihood.start)


@pytest.mark.parametrize("width", [0, 0.1])
def test_binomial_points_and_bins(width):
    passed, trials = np.array([0.0, 2, 3, 7, 9]), np.array([4.0, 6, 5, 8, 9])
    likelihood = of_curve("1 / (1 + exp(b - a * x))", Trials(X, X + width, passed / trials, trials))
    efficiencies = (1 / (1 + np.exp(1 - X[:, None] - width * (np.arange(1000) + 0.5) / 1000))).mean(axis=1)
    fitted, saturated = (stats.binom.logpmf(passed, trials, p).sum() for p in (efficiencies, passed / trials))
    assert likelihood.twice_nll() == pytest.approx(2 * (saturated - fitted))
    assert_derivatives(likelihood, likelihood.start)


def test_weighted_events():
    weights = np.array([1.0, 2, -0.5, 1, 1])
    likelihood = of_events(Shape("exponential"), weights)
    density = stats.truncexpon.pdf(X, 3, scale=1 / 1.5)
    wanted = 2 * (4 - weights @ np.log(4 * density))
    assert likelihood.twice_nll({"s_slope": 1.5, "s_events": 4}) == pytest.approx(wanted)
    assert_derivatives(likelihood, likelihood.start)


@pytest.mark.parametrize("formula", ["x < t ? 1 : h", "(t + 1 - x)^h", "max(t + 1 - x, 0)^(h - 1.5)"])
def test_the_derivatives_by_a_threshold_are_those_of_the_true_integral(formula):
    """On nodes that stay where they are, a step has no slope and a root an infinite curvature."""
    likelihood = of_events(Shape(formula, t={"start": 0.97}, h={"start": 1.8}, events={"start": 5}))
    assert_derivatives(likelihood, likelihood.start)

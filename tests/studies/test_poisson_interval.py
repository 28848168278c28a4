"""Poisson intervals against their definitions and the published tables."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepfit

# Feldman and Cousins, Phys. Rev. D 57 (1998) 3873: (cl, background, n, lower, upper).
PUBLISHED = [
    *((0.6827, 0, n, *ends) for n, ends in enumerate([(0, 1.29), (0.37, 2.75), (0.74, 4.25), (1.10, 5.30)])),
    *((0.9, 0, n, *ends) for n, ends in enumerate([(0, 2.44), (0.11, 4.36), (0.53, 5.91), (1.10, 7.42), (1.47, 8.60)])),
    *((0.95, 0, n, *ends) for n, ends in enumerate([(0, 3.09), (0.05, 5.14), (0.36, 6.72), (0.82, 8.25)])),
    *((0.9, 3, n, 0, upper) for n, upper in enumerate([1.08, 1.88, 3.04, 4.42, 5.60, 6.99])),
    *((0.9, b, 0, 0, upper) for b, upper in [(0.5, 1.94), (1, 1.61), (1.5, 1.33), (2, 1.26), (4, 1.01), (5, 0.98)]),
    (0.9, 0, 10, 5.50, 16.50),
    (0.9, 3, 6, 0.15, 8.47),
    (0.9, 3, 10, 2.63, 13.50),
]


def ends(n, **options):
    interval = hepfit.poisson_interval(n, **options)
    return interval.lower, interval.upper


@pytest.mark.parametrize(("cl", "b", "n", "lower", "upper"), PUBLISHED)
def test_feldman_cousins_tables(cl, b, n, lower, upper):
    assert ends(n, cl=cl, method="feldman_cousins", background=b) == approx((lower, upper), abs=0.011)


@pytest.mark.parametrize(("b", "cl"), [(0.0, 0.6827), (2.3, 0.9), (11.0, 0.95)])
def test_feldman_cousins_holds_the_belt_built_by_ranking(b, cl):
    signals, k = np.arange(0.001, 40, 0.005)[:, None], np.arange(130)
    p = stats.poisson.pmf(k, signals + b)
    ratio = p / stats.poisson.pmf(k, np.maximum(k, b))
    for n in range(20):
        accepted = signals[(p * (ratio > ratio[:, [n]])).sum(axis=1) < cl]
        lower, upper = ends(n, cl=cl, method="feldman_cousins", background=b)
        assert lower == approx(accepted.min(), abs=0.006)
        assert upper == approx(accepted.max(), abs=0.006) if n >= b else 0 <= upper - accepted.max() < 0.4


@pytest.mark.parametrize("n", [0, 1, 2.5, 40, 1e6])
@pytest.mark.parametrize("b", [0, 0.8])
def test_each_method_meets_its_definition(n, b):
    def means(method):
        return np.add(ends(n, cl=0.9, method=method, background=b), b)

    lower = stats.chi2.ppf(0.05, 2 * n) / 2 if n else 0
    assert means("garwood") == approx([max(lower, b), stats.chi2.ppf(0.95, 2 * n + 2) / 2])
    posterior = stats.gamma(n + 1)
    assert posterior.sf(means("bayes_central")) / posterior.sf(b) == approx([0.95, 0.05], rel=1e-5)
    shortest = means("bayes_shortest")
    assert np.diff(posterior.cdf(shortest)) / posterior.sf(b) == approx(0.9, rel=1e-5)
    assert shortest[0] == b or posterior.pdf(shortest[0]) == approx(posterior.pdf(shortest[1]), rel=1e-4)
    rises = 2 * (posterior.logpdf(max(n, b)) - posterior.logpdf(means("likelihood_ratio")))
    assert rises[1] == approx(stats.chi2.ppf(0.9, 1), rel=1e-5)
    assert rises[0] == approx(rises[1], rel=1e-5) or means("likelihood_ratio")[0] == b


def test_a_deep_deficit():
    assert ends(0, cl=0.9, method="bayes_shortest", background=2000) == approx((0, math.log(10)), rel=1e-5)
    with pytest.warns(hepfit.HepfitWarning, match="empty"):
        assert ends(0, background=5) == (0, 0)


@pytest.mark.parametrize(
    ("n", "options", "message"),
    [(-1, {}, "negative"), (3, {"cl": 95}, "0.95"), (2.5, {"method": "feldman_cousins"}, "whole"), ("3", {}, "number")],
)
def test_bad_input(n, options, message):
    with pytest.raises(hepfit.HepfitError, match=message):
        hepfit.poisson_interval(n, **options)

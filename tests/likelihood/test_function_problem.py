"""Likelihoods that are Python functions, against closed forms."""

import math

import numpy as np
import pytest

import hepfit
from hepfit import Parameter
from hepfit.inference.fits.fit import fit_of
from hepfit.likelihood.function import FunctionLikelihood
from hepfit.likelihood.problem import Problem

EVENTS = np.random.default_rng(1).normal(3e4, 2e-2, 400)


def fitted(function, *parameters):
    problem = FunctionLikelihood(function, parameters)
    return fit_of(Problem.of(problem))


def normal(p):
    return np.sum(((EVENTS - p[0]) / p[1]) ** 2) + 2 * len(EVENTS) * np.log(p[1])


def test_mean_and_width_of_a_gaussian():
    fit = fitted(normal, Parameter("mean", 3e4 + 0.1), Parameter("sigma", 1.0, (0, math.inf)))
    error = EVENTS.std() / 20
    assert fit.valid
    assert list(fit.point) == pytest.approx([EVENTS.mean(), EVENTS.std()], abs=1e-4 * error)
    assert [fit["mean"].error, fit["sigma"].error] == pytest.approx([error, error / 2**0.5], rel=1e-4)
    assert hepfit.interval(fit, "mean").error == pytest.approx(EVENTS.std() * math.expm1(1 / 400) ** 0.5, rel=1e-3)


@pytest.mark.parametrize("start", [0.0, 2.0])
def test_a_minimum_on_a_bound_and_one_off_it(start):
    bounded = [Parameter(name, start, (0, math.inf)) for name in "ab"]
    fit = fitted(lambda p: (p[0] + 1) ** 2 + (p[1] - 1) ** 2, *bounded)
    assert (fit.valid, fit["a"].value, fit["a"].at_bound, fit["b"].at_bound) == (True, 0, True, False)
    assert [fit["a"].error, fit["b"].value, fit["b"].error] == pytest.approx([2**0.5 - 1, 1, 1], rel=1e-3)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda p: (p[0] + p[1] - 3) ** 2, "do not determine 'a', 'b'"),
        (lambda p: 100 * (p[0] * p[1] - 3) ** 2, "do not determine 'a', 'b'"),
        (lambda p: (p[0] - 3) ** 2, "do not determine 'b'"),
        (lambda p: p[0] ** 2 - p[1], "no minimum was found"),
        (lambda p: np.log(-p[0]), "undefined at its start"),
    ],
)
def test_failures_have_reasons(function, reason):
    fit = fitted(function, Parameter("a"), Parameter("b"))
    assert not fit.valid
    assert reason in fit.reason

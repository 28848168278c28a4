"""Combine's kinds of modifier, against their formulae."""

import numpy as np
import pytest
from likelihood.test_likelihood import assert_derivatives

import hepfit
from hepfit import BinShift, Channel, LogNormal, Morph, NormFactor, Sample, ShapeSys, Workspace
from hepfit.likelihood.problem import Problem

NOMINAL, HI, LO = np.array([10.0, 6, 4]), np.array([12.0, 7, 1]), np.array([9.0, 6, 5])


def step(x):
    return np.sign(x) if abs(x) >= 1 else x * (15 - 10 * x**2 + 3 * x**4) / 8


def model(*modifiers, others=()):
    samples = [Sample("b", NOMINAL, modifiers), Sample("s", [1, 2, 3], [NormFactor("mu"), *others])]
    return Workspace([Channel("c", samples, [13, 7, 9])]).likelihood


def background(likelihood, a):
    assert_derivatives(likelihood, likelihood.point({"a": a}))
    return likelihood.expected({"a": a, "mu": 0})["c"]


@pytest.mark.parametrize("a", [-1.7, -0.3, 0.1, 0.7, 2.5])
class TestAt:
    def test_log_normal(self, a):
        up, down = np.log(1.3), -np.log(0.9)
        log_kappa = (up + down) / 2 + step(2 * a) * (up - down) / 2
        assert background(model(LogNormal("a", 1.3, 0.9)), a) == pytest.approx(NOMINAL * np.exp(a * log_kappa))

    @pytest.mark.parametrize("size", [0.1, 1.0])
    def test_linear_morph(self, a, size):
        up, down = size * (HI - NOMINAL), size * (LO - NOMINAL)
        morphed = np.maximum(NOMINAL + a / 2 * (up - down + (up + down) * step(a / 0.5)), 0)
        likelihood = model(Morph("a", NOMINAL + up, NOMINAL + down, smooth_range=0.5))
        assert background(likelihood, a) == pytest.approx(20 * morphed / morphed.sum())

    def test_logarithmic_morph(self, a):
        up, down = np.log(HI / NOMINAL), np.log(LO / NOMINAL)
        morphed = NOMINAL * np.exp(a / 2 * (up - down + (up + down) * step(a)))
        assert background(model(Morph("a", HI, LO, logarithmic=True)), a) == pytest.approx(20 * morphed / morphed.sum())


def test_bin_shifts():
    likelihood = model(
        LogNormal("a", 1.3, 1 / 1.3),
        BinShift("x", [1, 2, 0]),
        ShapeSys("g", [0, 1, 2]),
        others=[BinShift("x", [0.5, 0, 0.3])],
    )
    values = {"mu": 2, "a": 1, "x[0]": 0.7, "x[1]": -1, "x[2]": 0.4}
    expected = 1.3 * NOMINAL + [2, 4, 6] + np.array([0.7 * np.hypot(1.3, 1.0), -2.6, 0.4 * 0.6])
    assert likelihood.expected(values)["c"] == pytest.approx(expected)
    assert sum(likelihood.expected_by_sample(values)["c"].values()) == pytest.approx(expected)
    for mu in (2, 0):
        assert_derivatives(likelihood, likelihood.point(values | {"mu": mu}))
    assert hepfit.fit(Problem.of(likelihood)).twice_nll < likelihood.to_minuit().migrad().fval + 1e-6


@pytest.mark.parametrize("logarithmic", [False, True])
def test_a_thousand_morphs_on_one_sample(logarithmic):
    """The data are the prediction at mu = 1.5, so the error is that of generalised least squares."""
    signal, nominal = np.linspace(5, 200, 20), np.full(20, 1000.0)
    shifts = np.random.default_rng(1).normal(scale=10, size=(1000, 20))
    shifts -= shifts.mean(axis=1, keepdims=True)
    morphs = []
    for index, shift in enumerate(shifts):
        sides = (nominal * np.exp(s / nominal) if logarithmic else nominal + s for s in (shift, -shift))
        morphs.append(hepfit.Morph(f"u{index}", *sides, logarithmic=logarithmic))
    data = nominal + 1.5 * signal
    fit = hepfit.fit(hepfit.Workspace(data=data, signal=signal, background=hepfit.Sample("top", nominal, morphs)))
    error = (signal @ np.linalg.solve(np.diag(data) + shifts.T @ shifts, signal)) ** -0.5
    assert (fit["mu"].value, fit["mu"].error) == pytest.approx((1.5, error), rel=1e-4)


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("logarithmic", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_morphs_have_exact_derivatives_beside_other_modifiers(seed, logarithmic, normalised):
    rng = np.random.default_rng(seed)
    nominal = rng.uniform(1, 9, 4)
    kind = {"logarithmic": logarithmic, "normalised": normalised}
    morphs = [hepfit.Morph(name, *rng.uniform(0.1, 12, (2, 4)), **kind) for name in "cab"]
    others = [hepfit.LogNormal("a", 1.2, 0.9), hepfit.Formula("k * (2 + sin(b))"), hepfit.ShapeSys("s", nominal / 5)]
    samples = [
        hepfit.Sample("flat", [9] * 4, [hepfit.NormSys("b", 1.1, 0.9)]),
        hepfit.Sample("x", nominal, morphs + others),
    ]
    likelihood = hepfit.Workspace([hepfit.Channel("c", samples, rng.poisson(20, 4))]).likelihood
    assert_derivatives(likelihood, likelihood.point(dict(zip("abc", rng.normal(size=3), strict=True))))

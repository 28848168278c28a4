"""A range that is vetoed among events, against a plain likelihood and against bins."""

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import optimize, stats

import hepfit

pytestmark = pytest.mark.usefixtures("quiet")
LOWER, UPPER = 108.37, 113.91
RNG = np.random.default_rng(1)
SMOOTH = np.append(RNG.normal(125, 2, 80), 100 + RNG.exponential(30, 3000))
RESONANCE = RNG.uniform(LOWER, UPPER, 2000)


def vetoed(masses):
    return hepfit.Workspace(
        data=hepfit.Events({"m": masses}),
        variable="m",
        fit_range=(100, 160),
        window=(120, 130),
        sidebands=[(100, 120), (130, 160)],
        signal=hepfit.Shape("gaussian", mass=125, sigma=2, events=50),
        background=hepfit.Shape("exponential"),
    ).veto((LOWER, UPPER))


def test_the_fit_is_that_of_the_other_events():
    x = SMOOTH[(SMOOTH < 160) & ((SMOOTH < LOWER) | (SMOOTH > UPPER))]

    def nll(values):
        mu, events, slope = values * [1, 1000, 0.01]
        falling = stats.truncexpon(60 * slope, 100, 1 / slope)
        expected = 50 * mu + events * (1 - falling.cdf(UPPER) + falling.cdf(LOWER))
        return expected - np.log(50 * mu * stats.norm.pdf(x, 125, 2) + events * falling.pdf(x)).sum()

    best = optimize.minimize(nll, [1, 2.6, 3.3], method="Nelder-Mead", options={"fatol": 1e-9, "xatol": 1e-7}).x
    assert hepfit.fit(vetoed(np.append(SMOOTH, RESONANCE)))["mu"].value == pytest.approx(best[0], abs=1e-3)


def test_a_projection_starts_from_a_fit_without_the_range():
    ws = vetoed(SMOOTH)
    fitted = hepfit.fit(ws).values["background_events"]
    assert ws.parameters["background_events"].start == pytest.approx(fitted, rel=0.04)


def saved(ws, folder):
    hepfit.save(ws, folder / "ws.hepfit")
    return hepfit.load(folder / "ws.hepfit")


CALLS = {
    "limit": lambda ws, _: hepfit.upper_limit(ws, method="asymptotic").expected[2],
    "toys": lambda ws, _: hepfit.exclusion(ws, 2, method="toys", toys=200, rng=1).cls,
    "narrower": lambda ws, _: hepfit.fit(ws.fix(signal_sigma=0.3))["mu"].value,
    "cut": lambda ws, _: hepfit.fit(ws.fit_range(104, 160).fix(mass=126))["mu"].value,
    "bins": lambda ws, _: hepfit.fit(ws.rebin(np.linspace(100, 160, 61)))["mu"].value,
    "asimov": lambda ws, _: hepfit.fit(ws.asimov({"mu": 2}))["mu"].error,
    "injected": lambda ws, _: hepfit.fit(ws.inject(1))["mu"].value,
    "blinded": lambda ws, _: hepfit.upper_limit(ws.blind(), method="asymptotic").expected[2],
    "projected": lambda ws, _: hepfit.significance(ws.scale_luminosity(2), method="asymptotic").expected,
    "saved": lambda ws, folder: hepfit.fit(saved(ws, folder))["mu"].value,
    "function": lambda ws, _: hepfit.fit(ws.with_background("bernstein2"))["mu"].value,
    "drawn": lambda ws, _: hepfit.fit(ws).plot().get_ylim()[1],
    "text": lambda ws, _: len(str(ws) + str(hepfit.yields(ws))),
}


@pytest.mark.parametrize("name", CALLS)
def test_nothing_depends_on_the_vetoed_events(name, tmp_path):
    with_resonance = CALLS[name](vetoed(np.append(SMOOTH, RESONANCE)), tmp_path)
    assert with_resonance == pytest.approx(CALLS[name](vetoed(SMOOTH), tmp_path), rel=1e-4)
    pyplot.close("all")

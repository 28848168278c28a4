"""Events with rounded values, against iminuit started at the truth."""

import numpy as np
import pytest
from iminuit import Minuit
from scipy import stats

import hepfit
from hepfit import Events, FitError, Shape, Workspace, unbinned_fit

pytestmark = pytest.mark.usefixtures("quiet")

MASS, RANGE = 125.03, (100, 160)
FORMULA = "exp(-0.5 * ((x - mass) / sigma)^2)"


def masses(background, signal, sigma, step=None, seed=1):
    rng = np.random.default_rng(seed)
    x = np.append(stats.truncexpon.rvs(2, 100, 30, background, random_state=rng), rng.normal(MASS, sigma, signal))
    return x if step is None else np.round(x / step) * step


def regular_fit(x, signal, sigma, weights=None):
    values, owners = np.unique(x.astype(float), return_inverse=True)
    counts = np.bincount(owners, weights)

    def nll(signal, mass, sigma, background, slope):
        falling = slope * np.exp(-slope * (values - 100)) / -np.expm1(-60 * slope)
        return (
            signal + background - counts @ np.log(signal * stats.norm.pdf(values, mass, sigma) + background * falling)
        )

    minuit = Minuit(nll, signal, MASS, sigma, counts.sum() - signal, 1 / 30)
    minuit.errordef, minuit.tol = Minuit.LIKELIHOOD, 1e-3
    minuit.errors = [signal**0.5, sigma / 20, sigma / 20, len(x) ** 0.5, 1e-4]
    assert minuit.migrad().hesse().valid
    return minuit


def spectrum_fit(x, peak, starts, weights=None):
    model = {"signal": Shape(peak, **starts), "background": "exponential"}
    return unbinned_fit(x, model, range=RANGE, extended=True, weights=weights)


def workspace(x, peak, starts):
    signal = Shape(peak, events=100, **starts)
    return Workspace(
        data=Events({"m": x}), variable="m", fit_range=RANGE, signal=signal, background=Shape("exponential")
    )


def workspace_fit(x, peak, starts):
    return hepfit.fit(workspace(x, peak, starts))


def assert_agrees(fit, expected, errors=True):
    assert fit.valid
    assert not fit.at_bound
    for name in ("mass", "sigma"):
        (index,) = [i for i, each in enumerate(fit) if each.endswith(name)]
        value = abs(list(fit.values.values())[index])
        assert value == pytest.approx(expected.values[name], abs=0.02 * expected.errors[name])
        if errors:
            assert fit.inverse.variances[index] ** 0.5 == pytest.approx(expected.errors[name], rel=0.02)


@pytest.mark.parametrize("fit_with", [spectrum_fit, workspace_fit])
@pytest.mark.parametrize("peak", ["gaussian", FORMULA])
@pytest.mark.parametrize("has_starts", [True, False])
@pytest.mark.parametrize(
    ("background", "signal", "sigma", "step", "stored_as"),
    [(100_000, 1000, 0.15, 0.1, np.float32), (100_000, 3000, 1.5, 1, int), (40, 15, 1, 0.5, float)],
)
def test_a_free_peak_has_its_regular_fit(fit_with, peak, has_starts, background, signal, sigma, step, stored_as):
    x = masses(background, signal, sigma, step).astype(stored_as)
    starts = {"mass": {"start": 125}, "sigma": {"start": sigma}} if has_starts else {"mass": {}, "sigma": {}}
    assert_agrees(fit_with(x, peak, starts), regular_fit(x, signal, sigma))


def test_values_of_single_and_double_precision_are_the_same():
    x = masses(100_000, 1500, 0.5, 0.2)
    x[::2] = x[::2].astype(np.float32)
    assert_agrees(spectrum_fit(x, "gaussian", {}), regular_fit(x, 1500, 0.5))


def test_the_step_of_the_rounding_may_vary():
    x = np.exp(np.round(np.log(masses(50_000, 1500, 0.5)) / 0.002) * 0.002)
    x = x[(x > 100) & (x < 160)]
    assert_agrees(spectrum_fit(x, "gaussian", {}), regular_fit(x, 1500, 0.5))


def test_weighted_rounded_events():
    x = masses(50_000, 1000, 0.3, 0.2)
    weights = np.random.default_rng(2).uniform(0.5, 1.5, len(x))
    assert_agrees(spectrum_fit(x, "gaussian", {}, weights), regular_fit(x, 1000, 0.3, weights), errors=False)


def test_a_start_that_collapses_loses_to_the_true_peak():
    x = masses(20_000, 1000, 1.5, 1)
    fit = spectrum_fit(x, "gaussian", {"mass": {"start": 110}, "sigma": {"start": 0.05}})
    assert_agrees(fit, regular_fit(x, 1000, 1.5))


@pytest.mark.parametrize("peak", ["gaussian", FORMULA])
@pytest.mark.parametrize("step", [None, 0.01])
def test_a_narrow_peak_is_found_without_starts(peak, step):
    x = masses(30_000, 400, 0.02, step, seed=2)
    assert_agrees(spectrum_fit(x, peak, {}), regular_fit(x, 400, 0.02))


@pytest.mark.parametrize("fit_with", [spectrum_fit, workspace_fit])
@pytest.mark.parametrize(
    ("peak", "width"),
    [
        ("gaussian", {"sigma": {"start": 0.2}}),
        ("gaussian", {"sigma": {"start": 0.2, "bounds": (0.1, 5)}}),
        ("breit_wigner", {"width": {"start": 0.2}}),
        (FORMULA, {"sigma": {"start": 0.2}}),
    ],
)
def test_a_peak_within_one_rounded_value_is_not_valid(fit_with, peak, width):
    x = masses(1000, 100, 0.05, 1)
    fit = fit_with(x, peak, {"mass": {"start": 125}, **width})
    assert not fit.valid
    assert "the peak of 'signal' in channel 'main' has collapsed" in fit.reason
    assert "bin the events" in fit.reason


def test_a_collapsed_peak_has_no_significance():
    x = masses(1000, 100, 0.05, 1)
    fit = spectrum_fit(x, "gaussian", {})
    with pytest.raises(FitError, match=f"onto the {np.sum(x == 125)} events that share the rounded value 125,"):
        fit.significance("signal")


LONE_EVENT = np.array([101, 102.2, 104.1, 107, 109.3, 125.2, 141, 152.5])


def test_a_peak_on_one_event_is_not_valid():
    fit = spectrum_fit(LONE_EVENT, "gaussian", {"mass": 125.2, "sigma": {"start": 0.3, "bounds": (0.01, 2)}})
    assert not fit.valid
    assert "collapsed onto the one event at 125.2," in fit.reason


def test_a_peak_of_an_ordinary_width_may_hold_one_event():
    fit = spectrum_fit(LONE_EVENT, "gaussian", {"mass": 125.2, "sigma": {"start": 1.5, "bounds": (1, 2)}})
    assert fit.valid
    assert fit.values["signal_sigma"] == 1

"""Spectra and curves whose shape, range or weights are awkward but ordinary, against closed forms and scipy."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import hepfit
from hepfit import HepfitError, Histogram, Shape, binned_fit, efficiency_fit, least_squares, unbinned_fit

pytestmark = pytest.mark.usefixtures("quiet")


def quantiles(size):
    return (np.arange(size) + 0.5) / size


def minimum(twice_nll, start):
    return optimize.minimize(twice_nll, start, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-8}).x


@pytest.mark.parametrize("position", [661.7, 1332.5])
def test_a_narrow_line_on_a_wide_axis(position):
    edges = np.linspace(0, 3000, 3001)
    counts = 5000 * np.diff(stats.norm.cdf(edges, position, 0.6)) + 20
    fit = binned_fit((counts, edges), {"line": "gaussian", "flat": "constant"}, extended=True)
    assert fit.valid
    assert [fit["line_events"].value, fit["line_sigma"].value] == pytest.approx([5000, 0.6], rel=1e-4)


@pytest.mark.parametrize("sigma", [5e-3, 1e-4])
@pytest.mark.parametrize("model", ["gaussian", "exp(-(x - m) * (x - m) / (2 * s * s))", "python"])
def test_a_narrow_peak_among_events(model, sigma):
    x = np.append(stats.norm.ppf(quantiles(200), 3.097, sigma), 20 * quantiles(3000))
    start = None if model == "gaussian" else {"m": 3.097, "s": 2 * sigma}
    peak = (lambda x, m, s: np.exp(-0.5 * ((x - m) / s) ** 2)) if model == "python" else model
    fit = unbinned_fit(x, {"peak": peak, "flat": "constant"}, range=(0, 20), extended=True, start=start)

    def twice_nll(p):
        density = p[0] * stats.norm.pdf(x, 3.097 + sigma * p[2], sigma * p[3]) + p[1] / 20
        return 2 * (p[0] + p[1] - np.log(density).sum())

    assert fit.valid
    assert fit["peak_events"].value == pytest.approx(minimum(twice_nll, [200, 3000, 0.1, 1])[0], abs=0.02)


@pytest.mark.parametrize("model", ["power_law", "x^(-index)"])
def test_a_power_law_over_many_decades(model):
    edges = np.logspace(-3, 6, 40)
    assert binned_fit((-1e6 * np.diff(edges**-0.4), edges), model)["index"].value == pytest.approx(1.4, abs=1e-6)
    x = quantiles(2000) ** (-1 / 1.7)
    assert unbinned_fit(x, model, range=(1, 1e6))["index"].value == pytest.approx(1 + 1 / np.log(x).mean(), abs=1e-5)


def test_a_density_that_diverges_at_its_ends():
    x = quantiles(1000) ** 5
    assert unbinned_fit(x, "x^(a - 1)", range=(0, 1))["a"].value == pytest.approx(-1 / np.log(x).mean(), abs=1e-5)
    x = stats.beta.ppf(quantiles(1000), 0.5, 0.6)
    fit = unbinned_fit(x, "x^(a - 1) * (1 - x)^(b - 1)", range=(0, 1))
    assert list(fit.point) == pytest.approx(stats.beta.fit(x, floc=0, fscale=1)[:2], abs=1e-4)


@pytest.mark.parametrize("extended", [False, True])
def test_a_density_stays_non_negative_where_there_are_no_events(extended):
    """The steepest line that is a density ends at zero at 160; the window is then 350 / 1450 of the side-bands."""
    x = [102, 104, 105, 107, 108, 111, 113, 116, 118, 133, 141]
    fit = unbinned_fit(x, "linear", sidebands=[(100, 120), (130, 160)], extended=extended)
    assert fit.expected([120, 130, 160])["model"] == pytest.approx([11 * 350 / 1450, 11 * 450 / 1450], rel=1e-4)
    assert fit.valid and fit.at_bound


@pytest.mark.parametrize(
    "formula", ["(x - t)^a * exp(-b * x)", "exp(a * log(x - t) - b * x)", "max(x - t, 0)^a / exp(b * x)"]
)
def test_a_free_threshold_has_the_value_and_the_error_of_the_true_integral(formula):
    truth = stats.gamma(2.5, loc=139.57, scale=4)
    edges = np.linspace(139, 155, 33)
    counts = 20_000 * np.diff(truth.cdf(edges))
    fit = binned_fit((counts, edges), formula, start={"t": 139.2})

    def shares(p):
        integrals = np.diff(stats.gamma.cdf(edges, p[1] + 1, p[0], 1 / p[2]))
        return integrals[1:] / integrals.sum()

    point = np.array([139.57, 1.5, 0.25])
    slopes = np.array([shares(point + step) - shares(point - step) for step in 1e-6 * np.eye(3)]) / 2e-6
    errors = np.sqrt(np.linalg.inv(counts.sum() * slopes / shares(point) @ slopes.T).diagonal())
    assert [fit[name].value for name in "tab"] == pytest.approx(point, abs=1e-4)
    assert [fit[name].error for name in "tab"] == pytest.approx(errors, rel=1e-3)


@pytest.mark.parametrize("start", [None, {"m0": 5.3, "c": -15}])
def test_the_free_endpoint_of_an_argus_shape(start):
    x = stats.argus.ppf(np.random.default_rng(1).random(2000), np.sqrt(40), scale=5.289)
    x = x[x > 5.2]
    fit = unbinned_fit(x, "x * sqrt(1 - (x / m0)^2) * exp(c * (1 - (x / m0)^2))", range=(5.2, 5.3), start=start)

    def twice_nll(p):
        def density(x):
            return x * np.sqrt(1 - (x / p[0]) ** 2) * np.exp(p[1] * (1 - (x / p[0]) ** 2))

        return -2 * np.log(density(x) / integrate.quad(density, 5.2, p[0])[0]).sum() if p[0] > x.max() else 1e9

    assert fit.valid
    assert fit.twice_nll == pytest.approx(twice_nll(fit.point), abs=1e-3)
    assert fit.twice_nll == pytest.approx(twice_nll(minimum(twice_nll, fit.point)), abs=1e-3)


def test_a_step_is_measured_within_its_bin():
    edges = np.linspace(0, 10, 21)
    counts = 300 * np.diff(edges + 2 * np.maximum(edges - 4.33, 0))
    assert binned_fit((counts, edges), "x > t ? h : 1", start={"t": 5}).values == pytest.approx(
        {"t": 4.33, "h": 3}, 1e-5
    )


@pytest.mark.parametrize(
    "shape", [Shape("crystal_ball", alpha=-1.2, n=4), Shape("crystal_ball", alpha={"start": -1}, n=4)]
)
def test_a_negative_alpha_puts_the_tail_on_the_right(shape):
    edges = np.linspace(80, 120, 41)
    counts = -3000 * np.diff(stats.crystalball.cdf((90 - edges) / 2, 1.2, 4))
    assert binned_fit((counts, edges), shape).values == pytest.approx(
        {"mass": 90, "sigma": 2, "alpha": -1.2, "n": 4}, 1e-4
    )


@pytest.mark.parametrize("background", [40, 4000])
@pytest.mark.parametrize("extended", [False, True])
def test_a_subtracted_spectrum_is_fitted_by_least_squares(background, extended):
    rng, edges = np.random.default_rng(2), np.linspace(-6, 6, 25)
    signal = 1500 * np.diff(stats.norm.cdf(edges))
    on, off = rng.poisson(signal + background), rng.poisson(background, 24)
    fit = binned_fit(Histogram(on - off, edges, on + off), "gaussian", extended=extended)

    def pulls(p, variances):
        shares = np.diff(stats.norm.cdf(edges, p[0], p[1]))
        return (p[2] * shares / shares.sum() - (on - off)) / np.sqrt(variances)

    # With the true variances, which the fit has to estimate. The observed ones would bias it.
    best = optimize.least_squares(pulls, [0, 1, 1500], args=[signal + 2 * background])
    errors = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal())
    assert (fit.point - best.x) / errors == pytest.approx(0, abs=0.1)
    assert fit["events"].error == pytest.approx(errors[2], rel=0.05)
    chi2 = np.sum(pulls(fit.point, on + off) ** 2)
    assert fit.goodness_of_fit.p_value == pytest.approx(stats.chi2.sf(chi2, 21), abs=0.005)


@pytest.mark.parametrize("background", [0.3, 3])
def test_a_subtracted_spectrum_of_few_events_has_pulls_of_unit_width(background):
    rng, edges, pulls = np.random.default_rng(5), np.linspace(-6, 6, 25), []
    for _ in range(60):
        on, off = rng.poisson(300 * np.diff(stats.norm.cdf(edges)) + background), rng.poisson(background, 24)
        fit = binned_fit(Histogram(on - off, edges, on + off), Shape("gaussian", mass=0), extended=True)
        pulls.append([(fit[name].value - truth) / fit[name].error for name, truth in (("sigma", 1), ("events", 300))])
    assert np.mean(pulls, axis=0) == pytest.approx(0, abs=0.45)
    assert np.std(pulls, axis=0) == pytest.approx(1, abs=0.25)


def test_a_few_negative_weights_in_a_tail_bias_nothing():
    rng, edges, pulls = np.random.default_rng(3), np.linspace(0, 10, 41), []
    while len(pulls) < 60:
        x = rng.exponential(1, rng.poisson(600))
        weights = 0.1 * rng.choice([1, -1], len(x), p=[0.85, 0.15])
        contents, variances = (np.histogram(x, edges, weights=w)[0] for w in (weights, weights**2))
        if (contents < 0).any():
            fit = binned_fit(Histogram(contents, edges, variances), "exponential", extended=True)
            pulls.append(
                [(fit["slope"].value - 1) / fit["slope"].error, (fit["events"].value - 42) / fit["events"].error]
            )
    assert np.mean(pulls, axis=0) == pytest.approx(0, abs=0.45)
    assert np.std(pulls, axis=0) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(("origin", "unit"), [(2.46e6, 1), (0, 1e-12), (0, 1e9)])
@pytest.mark.parametrize("model", [("gaussian", "exponential"), ("exp(-0.5 * ((x - m) / w)^2)", "exp(-k * x)")])
def test_a_spectrum_does_not_depend_on_the_origin_or_the_unit(model, origin, unit):
    x = np.append(stats.truncexpon.ppf(quantiles(1500), 10 / 3, scale=3), stats.norm.ppf(quantiles(300), 5, 0.3))
    plain, moved = (
        unbinned_fit(o + u * x, dict(zip("sb", model, strict=True)), range=(o, o + 10 * u))["s_fraction"]
        for o, u in ((0, 1), (origin, unit))
    )
    assert (moved.value, moved.error) == pytest.approx((plain.value, plain.error), rel=1e-3)


@pytest.mark.parametrize(("origin", "step"), [(2.46e6, 0.05), (1.7e9, 1), (0, 1e-12)])
@pytest.mark.parametrize("model", ["a + b * x", lambda x, a, b: a + b * x])
def test_a_line_does_not_depend_on_the_origin_or_the_unit(model, origin, step):
    k = np.arange(20) - 9.5
    y = 3 + 0.12 * k + 0.1 * np.sin(3 * k)
    fit, error = least_squares(origin + step * k, y, 0.1, model), 0.1 / np.linalg.norm(k) / step
    assert fit["b"].value == pytest.approx(k @ y / (k @ k) / step, abs=0.01 * error)
    assert [fit["b"].error, hepfit.interval(fit, "b").error] == pytest.approx([error, error], rel=2e-3)
    band = fit.band([origin])
    assert band.upper - band.value == pytest.approx([0.1 / 20**0.5], rel=2e-3)


def test_a_parabola_over_years():
    k = np.arange(20.0)
    y = 3 + 0.01 * k * k + 0.1 * np.sin(3 * k)
    values, covariance = np.polyfit(k, y, 2, w=np.full(20, 10), cov="unscaled")
    fit = least_squares(2000 + k, y, 0.1, "a + b * x + c * x^2")
    assert [fit["c"].value, fit["c"].error] == pytest.approx([values[0], covariance[0, 0] ** 0.5], rel=1e-4)
    assert hepfit.interval(fit, "c").error == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-3)


@pytest.mark.parametrize("model", ["erf", lambda x, midpoint=30, width=2: stats.norm.cdf(x, midpoint, width)])
def test_a_turn_on_is_averaged_over_bins_wider_than_itself(model):
    edges, total = np.linspace(10, 60, 11), np.full(10, 1e7)
    passed = np.round(total * stats.norm.cdf(10 + 50 * quantiles(100_000), 31, 1.5).reshape(10, -1).mean(axis=1))
    fit = efficiency_fit((passed, edges), (total, edges), model=model)
    assert [fit["midpoint"].value, fit["width"].value] == pytest.approx([31, 1.5], abs=1e-3)
    assert fit.pulls == pytest.approx(0, abs=0.5)


def test_weighted_efficiencies_have_pulls_of_unit_width():
    """The weights are larger for events that fail."""
    rng, edges, pulls = np.random.default_rng(4), np.linspace(0, 10, 11), []
    for _ in range(100):
        x = rng.uniform(0, 10, 4000)
        odds = np.exp((x - 5) / 2)
        passed = rng.random(4000) < 3 * odds / (1 + 3 * odds)
        weights = rng.exponential(1, 4000) * np.where(passed, 1, 3) * (1 + 3 * odds) / (1 + odds) / 3
        histograms = [
            Histogram(np.histogram(x, edges, weights=w)[0], edges, np.histogram(x, edges, weights=w**2)[0])
            for w in (weights * passed, weights)
        ]
        midpoint = efficiency_fit(*histograms)["midpoint"]
        pulls.append((midpoint.value - 5) / midpoint.error)
    assert abs(np.mean(pulls)) < 0.35 and np.std(pulls) == pytest.approx(1, abs=0.18)


def test_weighted_efficiencies_need_both_variances():
    with pytest.raises(HepfitError, match="both histograms need their variances"):
        efficiency_fit(Histogram([1, 5], variances=[2, 9]), Histogram([10, 10]))


@pytest.mark.parametrize(("signal", "background", "bins"), [(100, 50, 40), (10_000, 8000, 400)])
def test_a_side_band_subtraction_leaves_the_yield_unbiased(signal, background, bins):
    """Least squares with each bin's own variance is two errors low for both."""
    rng, edges, pulls = np.random.default_rng(0), np.linspace(0, 10, bins + 1), []
    short, long = (np.diff(stats.truncexpon.cdf(edges, 10 / tau, scale=tau)) for tau in (1.5, 3))
    for _ in range(60):
        on, off = rng.poisson(signal * short + background * long), rng.poisson(5 * background * long)
        events = binned_fit(Histogram(on - off / 5, edges, on + off / 25), "exponential", extended=True)["events"]
        pulls.append((events.value - signal) / events.error)
    assert abs(np.mean(pulls)) < 0.4 and np.std(pulls) == pytest.approx(1, abs=0.25)


def test_a_subtracted_spectrum_may_have_a_negative_sum():
    """With equal variances, the yield is the projection of the contents on the shape."""
    edges, peak = np.linspace(0, 10, 41), Shape("gaussian", mass=5, sigma=0.7)
    on, off = np.random.default_rng(0).poisson(50, (2, 40))
    shares, histogram = np.diff(stats.norm.cdf(edges, 5, 0.7)), Histogram(on - off, edges, on + off)
    error = 10 / np.linalg.norm(shares)

    free = binned_fit(histogram, peak, extended=True, start={"events": {"bounds": (None, None)}})
    assert free["events"].value == pytest.approx(shares @ (on - off) / (shares @ shares), abs=0.1 * error)
    assert free["events"].error == pytest.approx(error, rel=0.05)
    for contents in (on - off, -np.abs(on - off)):
        bounded = binned_fit(Histogram(contents, edges, on + off), peak, extended=True)
        assert bounded.valid and bounded["events"].value == 0


@pytest.mark.parametrize(("spread", "heavier"), [(1.2, 1), (0.5, 5)])
def test_widely_varying_weights_leave_a_plateau_unbiased(spread, heavier):
    """One in `heavier` of the failing events is kept, with that factor on its weight."""
    rng, edges, pulls = np.random.default_rng(0), np.linspace(0, 60, 21), []
    for _ in range(60):
        x = rng.uniform(0, 60, 5000)
        passed = rng.random(5000) < 0.95 * stats.logistic.cdf(x, 25, 3)
        weights = rng.lognormal(0, spread, 5000) * np.where(passed, 1, heavier * (rng.random(5000) < 1 / heavier))
        histograms = [
            Histogram(np.histogram(x, edges, weights=w)[0], edges, np.histogram(x, edges, weights=w**2)[0])
            for w in (weights * passed, weights)
        ]
        plateau = efficiency_fit(*histograms, plateau=True)["plateau"]
        pulls.append((plateau.value - 0.95) / plateau.error)
    assert abs(np.mean(pulls)) < 0.45 and np.std(pulls) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("unit", [1e-15, 1e-9, 1e9])
def test_a_function_finds_a_lifetime_far_from_its_start(unit):
    def decay(x, a, b):
        return a * np.exp(-x / b)

    times = np.linspace(0, 5, 30)
    y = decay(times, 3, 1.5) + np.random.default_rng(0).normal(0, 0.1, 30)
    best, covariance = optimize.curve_fit(decay, times, y, sigma=np.full(30, 0.1), absolute_sigma=True)
    fit = least_squares(unit * times, y, 0.1, decay)
    assert fit.valid and fit["b"].value / unit == pytest.approx(best[1], rel=1e-4)
    assert fit["b"].error / unit == pytest.approx(covariance[1, 1] ** 0.5, rel=0.05)


@pytest.mark.parametrize("model", ["a + b * x + c * x^2", lambda x, a, b, c: a + b * x + c * x**2])
def test_a_parabola_in_julian_dates(model):
    days = np.arange(50.0)
    y = 3 + (days / 49) ** 2 + np.random.default_rng(0).normal(0, 0.1, 50)
    best, covariance = np.polyfit(days, y, 2, w=np.full(50, 10), cov="unscaled")
    fit = least_squares(2_460_000 + days, y, 0.1, model)
    assert fit.valid and (fit["c"].value, fit["c"].error) == pytest.approx((best[0], covariance[0, 0] ** 0.5), rel=0.01)

    within_an_hour = least_squares(2_460_000 + days / 1200, y, 0.1, model)
    assert not within_an_hour.valid and "subtract an origin, such as 2460000" in within_an_hour.reason

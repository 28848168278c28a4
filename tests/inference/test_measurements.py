"""Formulas of parameters and yields, `measure` and `compatibility`, against closed forms and searches by hand."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepfit
from hepfit import HepfitError, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

DATA, BACKGROUND = np.array([260, 95]), np.array([100.0, 40])
FIRST, SECOND = np.array([100.0, 5]), np.array([20.0, 50])


def two_signals(data=DATA, size=1.0, **options):
    signals = {"first": size * FIRST, "second": size * SECOND}
    ws = Workspace(data=data, signal=signals, background={"other": size * BACKGROUND}, **options)
    return ws.scale({"first": "a", "second": "b"}).with_poi("a", "b")


def height(a, b, lumi=0.0, size=0.0):
    return -2 * stats.poisson.logpmf(DATA, (1 + size) ** lumi * (a * FIRST + b * SECOND + BACKGROUND)).sum() + lumi**2


def ends_by_hand(profile, best, reach):
    lowest = profile(best)
    return [optimize.brentq(lambda x: profile(x) - lowest - 1, best, best + side * reach) for side in (-1, 1)]


def test_a_ratio():
    a, b = np.linalg.solve(np.transpose([FIRST, SECOND]), DATA - BACKGROUND)

    def profile(ratio):
        return optimize.minimize_scalar(lambda b: height(ratio * b, b), bounds=(0.1, 3), method="bounded").fun

    found = hepfit.measure(two_signals(), {"ratio": "a / b"})["ratio"]
    assert found.value == pytest.approx(a / b, rel=1e-4)
    assert [found.interval.lower, found.interval.upper] == pytest.approx(ends_by_hand(profile, a / b, 0.9), rel=1e-3)
    assert (found.systematic.down, found.systematic.up, found.nominal) == (0, 0, 1)


@pytest.mark.parametrize("formula", ["abs(mu - 1)", "max(mu - 1, 0)"])
def test_an_interval_stops_at_a_kink(formula):
    ws = Workspace(data=[210], signal=[100], background=[100])
    found = hepfit.interval(ws, formula)
    assert (found.lower, found.upper) == pytest.approx((0, hepfit.interval(ws).upper - 1), abs=1e-3)


def test_the_error_of_a_formula_is_propagated():
    fit = hepfit.fit(two_signals(systematics={"lumi": 0.05}))
    a, b = fit["a"].value, fit["b"].value
    slopes, covariance = np.array([1 / b, -a / b**2]), [[fit.covariance[x, y] for x in "ab"] for y in "ab"]
    assert fit["a / b"].error == pytest.approx(np.sqrt(slopes @ covariance @ slopes), rel=1e-5)


def test_the_total_yield_of_a_saturated_model_is_a_poisson_mean():
    total = DATA.sum()
    found = hepfit.interval(two_signals(), 'yield("*")')
    wanted = ends_by_hand(lambda mean: -2 * stats.poisson.logpmf(total, mean), total, 50)
    assert [found.lower, found.upper] == pytest.approx(wanted, rel=1e-4)


def test_a_share_of_yields_is_binomial():
    found = hepfit.interval(two_signals(), 'yield("*", 0) / yield("*")')
    wanted = ends_by_hand(lambda share: -2 * stats.binom.logpmf(DATA[0], DATA.sum(), share), DATA[0] / DATA.sum(), 0.1)
    assert [found.lower, found.upper] == pytest.approx(wanted, rel=1e-4)


def test_a_yield_is_the_same_as_its_formula():
    ws = two_signals(systematics={"other": {"other": 0.2}})
    found, wanted = (hepfit.scan(ws, name, [110, 150, 190]) for name in ('yield("first")', "105 * a"))
    assert found.twice_delta_nll == pytest.approx(wanted.twice_delta_nll, abs=2e-3)


@pytest.mark.parametrize("formula", ["a / b", 'yield("first") / yield("second")'])
def test_the_impact_on_a_formula_is_its_change_in_a_refit(formula):
    ws = two_signals(systematics={"other": {"other": 0.2}})
    fit = hepfit.fit(ws)
    up = hepfit.fit(ws.fix(other=fit["other"].value + fit["other"].error))[formula].value - fit[formula].value
    assert hepfit.impacts(ws, poi=formula)["other"].postfit_up == pytest.approx(up, rel=1e-3)


def test_the_parts_of_a_measurement():
    ws = two_signals(systematics={"lumi": 0.1})
    found = hepfit.measure(ws)
    for name in "ab":
        statistical = hepfit.interval(ws.fix(lumi=hepfit.fit(ws)["lumi"].value), name).errors
        assert (found[name].statistical.down, found[name].statistical.up) == pytest.approx(statistical, rel=1e-3)
        assert np.hypot(found[name].statistical.up, found[name].systematic.up) == pytest.approx(found[name].total.up)
    assert found.covariance["a", "b"] == pytest.approx(hepfit.fit(ws).covariance["a", "b"], rel=1e-4)


def test_a_blinded_measurement_does_not_see_the_data():
    found, wanted = (hepfit.measure(two_signals(data, window=(0, 1)).blind()) for data in ([260, 95], [500, 95]))
    assert found.to_dict() == wanted.to_dict()
    assert (found["a"].value, found["b"].value) == pytest.approx((1, 1), abs=1e-4)


def test_the_test_of_a_point_at_high_counts():
    found = hepfit.compatibility(two_signals(10 * DATA - [350, 0], size=10))
    data, mean = 10 * DATA - [350, 0], 10 * (FIRST + SECOND + BACKGROUND)
    statistic = 2 * np.sum(data * np.log(data / mean) - data + mean)
    assert (found.method, found.ndof) == ("asymptotic", 2)
    assert (found.statistic, found.p_value) == pytest.approx((statistic, np.exp(-statistic / 2)), rel=1e-4)


def test_the_test_of_a_point_at_low_counts_sums_the_poisson_terms():
    ws = Workspace(data=[4, 0], signal={"first": [1, 0], "second": [0, 1.5]}, background=[0.2, 0.3])
    found = hepfit.compatibility(ws.scale({"first": "a", "second": "b"}).with_poi("a", "b"), toys=20_000, rng=1)
    counts, means = np.stack(np.meshgrid(np.arange(25), np.arange(25)), axis=-1), np.array([1.2, 1.8])
    logs = stats.poisson.logpmf(counts, means).sum(axis=-1)
    statistics = 2 * (stats.poisson.logpmf(counts, counts).sum(axis=-1) - logs)
    wanted = np.exp(logs)[statistics >= statistics[0, 4] - 1e-9].sum()
    assert found.method == "toys"
    assert found.p_value == pytest.approx(wanted, abs=4 * found.p_value_error)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a / c", "unknown parameter 'c'"),
        ("yield(first)", "with quotes"),
        ('yield("frist")', "did you mean 'first'"),
        ('yield("first", 2)', "has no bin 2"),
        ("mu + 1", "depends on no free parameter"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(HepfitError, match=message):
        hepfit.measure(two_signals(), formula)

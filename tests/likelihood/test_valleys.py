"""Likelihoods with more than one minimum: every result rests on the lowest."""

import numpy as np
import pytest
from oracles.many_starts import random_model
from scipy import special, stats

import hepfit
from hepfit import Channel, Formula, HistoSys, NormFactor, NormSys, Sample, Shape, StatError, Workspace

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")

LEVEL = 3.841458820694124


def disagreements(model, significance, interval, **effort):
    """With the minima from many starts: by over 0.05 sigma, or at an end by over 2% of the interval's length."""
    lower, upper, lowest = interval.lower, interval.upper, model.lowest
    slack = 0.02 * (upper - lower)
    ranges = [(lowest, np.inf), (0, np.inf), (0, 0), (lower, lower + slack), (upper - slack, upper)]
    ranges.append((upper + slack, np.inf))
    if lower - slack > lowest:
        ranges.append((lowest, lower - slack))
    best, positive, at_zero, *others = model.minima(ranges, **effort)
    inside, outside = np.array(others[:2]) - best, np.array(others[2:]) - best
    found = []
    if abs(significance - np.sqrt(max(at_zero - positive, 0))) > 0.05:
        found.append(f"{significance:.3f} sigma for {np.sqrt(max(at_zero - positive, 0)):.3f}")
    if np.any(inside > LEVEL) or np.any(outside < LEVEL):
        found.append(f"[{lower:.4g}, {upper:.4g}] has the rises {inside} just inside and {outside} outside")
    return found


def assert_agree_with_many_starts(seeds):
    wrong = []
    for seed in seeds:
        model = random_model(seed)
        significance = hepfit.significance(model.workspace, method="asymptotic").observed
        interval = hepfit.interval(model.workspace, cl=0.95, method="profile")
        if disagreements(model, significance, interval):  # the reference may itself have missed a minimum
            found = disagreements(model, significance, interval, starts=600, steps=200)
            wrong += [f"model {seed}: {text}" for text in found]
    assert not wrong, "\n".join(wrong)


def test_random_models_agree_with_many_starts():
    assert_agree_with_many_starts(range(40))


@pytest.mark.validation
@pytest.mark.parametrize("first", range(0, 2000, 250))
def test_two_thousand_random_models_agree_with_many_starts(first):
    assert_agree_with_many_starts(range(first, first + 250))


def with_histosys(data, signal, background, *variations):
    modifiers = [HistoSys(f"shape{index}", hi, lo) for index, (hi, lo) in enumerate(variations)]
    samples = [Sample("signal", signal, [NormFactor("mu")]), Sample("background", background, modifiers)]
    return Workspace([Channel("region", samples, data=data)], poi="mu")


def quadratic(*regions):
    """A bin for each (count, nominal yield, factor as a formula in c)."""
    channels = [
        Channel(f"region{index}", [Sample("top", [nominal], [Formula(factor)])], data=[count])
        for index, (count, nominal, factor) in enumerate(regions)
    ]
    return Workspace(channels, poi="c")


def test_the_better_side_of_a_one_sided_systematic_counts():
    """Many-start minima of the likelihood, written out."""
    excess = with_histosys([618, 299], [15, 60], [500, 250], ([551, 221], [512, 267]))
    assert hepfit.significance(excess, method="asymptotic").observed == pytest.approx(4.179, abs=0.02)
    interval = hepfit.interval(with_histosys([535, 317], [15, 60], [500, 250], ([542, 244], [492, 192])), cl=0.95)
    assert (interval.lower, interval.upper) == pytest.approx((0.541, 3.144), abs=0.02)


@pytest.mark.parametrize("others", [2.0, 4.0, 5.0, 10.0])
def test_an_empty_bin_can_be_fitted_at_its_wall(others):
    """On a grid of the two systematics. The wall lies beyond one sigma, where the size is 3^b."""
    wild = Sample("wild", [0.5], [HistoSys("a", [1.0], [0.0]), NormSys("b", 3.0, 1 / 3)])
    fit = hepfit.fit(Workspace([Channel("region", [wild, Sample("others", [others])], data=[0])]))
    a, b = np.meshgrid(np.linspace(-5, 1, 1500), np.linspace(-2, 4, 1500))
    events = others + 3**b * (0.5 + 0.5 * a)
    assert fit.twice_nll == pytest.approx(np.min((a**2 + b**2 + 2 * events)[events >= 0]), abs=0.02)


def test_a_convex_model_has_no_guide():
    samples = [Sample("a", [5], [Formula("B * C / D")]), Sample("b", [5], [NormFactor("mu"), StatError(errors=[1])])]
    assert Workspace([Channel("region", samples, [9])]).likelihood.guides == []


@pytest.mark.parametrize("start", [-30, -1, 0, 1, 30])
def test_a_fit_leaves_the_valley_of_its_start(start):
    """The data are exactly the prediction at c = -0.5."""
    ws = quadratic((1350, 1000, "1 + 0.3 * c + 2 * c^2"), (950, 1000, "1 + 0.6 * c + c^2"))
    fit = hepfit.fit(ws.configure({"c": {"start": start}}))
    assert (fit["c"].value, fit.valid, fit.other_minima) == (pytest.approx(-0.5, abs=1e-3), True, ())


def test_a_fit_names_its_other_minima_and_an_interval_has_pieces():
    """The Poisson deviance on a fine grid; c = 0 and c = 3 predict the same yield."""
    ws = quadratic((1000, 1000, "1 - 0.3 * c + 0.1 * c^2"))
    fit, interval = hepfit.fit(ws), hepfit.interval(ws, cl=0.95)
    (other,) = fit.other_minima
    assert sorted([fit["c"].value, other.values["c"]]) == pytest.approx([0, 3], abs=1e-4)
    assert "other minimum" in str(fit)
    assert np.array(interval.pieces) == pytest.approx(np.array([(-0.198, 0.218), (2.782, 3.198)]), abs=0.003)
    assert (interval.lower, interval.upper) == (interval.pieces[0][0], interval.pieces[1][1])
    assert interval.to_dict()["pieces"] == [list(piece) for piece in interval.pieces]
    doubled = hepfit.interval(ws, "2 * c", cl=0.95)
    assert np.array(doubled.pieces) == pytest.approx(2 * np.array(interval.pieces), abs=0.003)


def test_a_scan_of_two_parameters_holds_every_valley():
    """Both signs of both couplings fit alike, and the deviance is in closed form."""
    channels = [Channel(name, [Sample("top", [100], [Formula(f"{name}^2")])], [100]) for name in "ab"]
    scan = hepfit.scan(Workspace(channels, poi=["a", "b"]), ["a", "b"])
    a, b = (2 * special.kl_div(100, 100 * values**2) for values in scan.values)
    assert [values[0] for values in scan.values] == pytest.approx([-values[-1] for values in scan.values], rel=1e-3)
    near = a[:, None] + b < 50
    assert scan.twice_delta_nll[near] == pytest.approx((a[:, None] + b)[near], abs=1e-4)


def test_a_limit_is_the_last_crossing():
    """c = 3.30 predicts the count exactly, and c = 3 the background. Asymptotic CLs from the Poisson deviances."""
    ws = quadratic((1100, 1000, "1 - 0.3 * c + 0.1 * c^2"))
    limit = hepfit.upper_limit(ws, method="asymptotic")
    assert (limit.observed, limit.expected[2]) == pytest.approx((3.451, 3.198), abs=0.02)
    assert hepfit.significance(ws, method="asymptotic").observed == pytest.approx(3.112, abs=0.01)


@pytest.mark.parametrize(("count", "sigmas"), [(24, 0.48), (30, 2.02)])
def test_outcomes_are_searched_as_the_data_are(count, sigmas):
    """The Poisson sum over the counts whose q0, from a grid in mu, reaches that of the data."""
    samples = [
        Sample("signal", [10], [NormFactor("mu")]),
        Sample("interference", [-8], [Formula("sqrt(mu)")]),
        Sample("background", [20]),
    ]
    ws = Workspace([Channel("region", samples, data=[count])], poi="mu")
    assert hepfit.significance(ws).observed == pytest.approx(sigmas, abs=0.02)


@pytest.mark.parametrize("is_unbinned", [False, True])
def test_a_peak_is_found_far_from_the_centre_of_its_constraint(is_unbinned):
    """200 events lie at 137, and the mass is constrained to 125 +- 8."""
    x = np.concatenate([np.linspace(100, 160, 24000), stats.norm.ppf(np.linspace(0, 1, 202)[1:-1], 137, 1)])
    signal = Shape("gaussian", mass={"constraint": {"observed": 125, "width": 8}}, sigma=1, events=100)
    axis = {"fit_range": (100, 160)} if is_unbinned else {"bins": (60, 100, 160)}
    ws = Workspace(data=hepfit.Events({"m": x}), variable="m", signal=signal, background=Shape("exponential"), **axis)
    fit = hepfit.fit(ws)
    assert (fit["mass"].value, fit["mu"].value) == pytest.approx((136.98, 2.0), abs=0.03)


def test_an_infinite_band_leaves_the_finite_limits():
    """Asymptotic CLs on a grid in the systematic, which removes the signal at 3.3 sigma and so caps q at 11.1."""
    samples = [Sample("signal", [20], [NormFactor("mu"), HistoSys("jes", [26], [14])]), Sample("other", [100])]
    limit = hepfit.upper_limit(Workspace([Channel("region", samples, [100])], poi="mu"), method="asymptotic")
    assert (limit.observed, *limit.expected) == pytest.approx((1.277, 0.573, 0.813, 1.277, 2.499, np.inf), rel=0.01)
    assert np.isfinite(limit.curve.values).all()
    assert limit.to_dict()["expected"][4] is None


def test_a_limit_is_found_beyond_a_plateau():
    """A free background absorbs the signal until it is gone. Then the count of 300 alone sets the limit."""
    samples = [Sample("signal", [1], [NormFactor("mu")]), Sample("other", [300], [NormFactor("k")])]
    limit = hepfit.upper_limit(Workspace([Channel("region", samples, [300])], poi="mu"), method="asymptotic")
    assert 2 * special.kl_div(300, limit.expected[2]) == pytest.approx(LEVEL, rel=1e-3)

"""Calls that report the same quantity agree, and those that report different ones say so."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepfit
from hepfit import Workspace
from hepfit.examples import four_leptons

pytestmark = pytest.mark.usefixtures("quiet")

EDGES = [110, 115, 120, 125, 130, 135, 200]
DATA = ([3, 5, 9, 7, 2, 65], EDGES)
SIGNAL = ([0.1, 0.5, 3.2, 2.8, 0.1, 0], EDGES)
SIDEBANDS = {"sidebands": [(135, 200)]}
SYSTEMATICS = {"systematics": {"rate": {"background": 0.2}, "efficiency": {"signal": 0.1}}}


def small(**options):
    return Workspace(signal=SIGNAL, background=([3, 3, 3, 3, 3, 50], EDGES), window=(120, 130), **options)


def example():
    histograms = four_leptons()
    return Workspace(
        data=histograms["data"],
        signal=histograms["higgs"],
        background=histograms["zz"],
        window=(120, 130),
        sidebands=[(150, 260)],
    ).rebin(5)


SEARCHES = {
    "known background": lambda: small(data=DATA),
    "side-bands": lambda: small(data=DATA, **SIDEBANDS),
    "systematics": lambda: small(data=DATA, **SYSTEMATICS),
    "both": lambda: small(data=DATA, **SIDEBANDS, **SYSTEMATICS),
    "blinded": lambda: small(data=DATA, **SIDEBANDS).blind(),
    "no data": lambda: small(**SIDEBANDS, **SYSTEMATICS),
    "example": example,
}


@pytest.fixture(scope="module", params=SEARCHES)
def search(request):
    return SEARCHES[request.param]()


def one_count(n, s, b, **options):
    return Workspace(data=[n], signal=[s], background=[b], **options)


def row(result, label):
    return next(text for name, text in result.table().rows if name == label)


def test_pre_fit_asimov_significances_agree(search):
    expected = hepfit.significance(search.scale_luminosity(1), method="asymptotic").expected
    assert hepfit.discovery_luminosity(search, target=2).present_significance == approx(expected, rel=1e-6)
    assert hepfit.binning(search).significance == approx(expected, rel=1e-6)


def test_the_luminosity_for_a_discovery_gives_one(search):
    factor = hepfit.discovery_luminosity(search, target=3).factor
    assert hepfit.significance(search.scale_luminosity(factor), method="asymptotic").expected == approx(3, rel=1e-3)


@pytest.mark.parametrize("rule", ["asimov", "median", "floor"])
def test_counts_in_one_window_agree(search, rule):
    best = hepfit.best_window(search, by=rule, centre=125, widths=[10])
    assert best.significance == approx(hepfit.counting(search, expected=rule).expected, rel=1e-6)
    projection = hepfit.discovery_luminosity(search, target=2, statistic="count", expected=rule)
    pre_fit = hepfit.counting(search.scale_luminosity(1), expected=rule)
    assert projection.present_significance == approx(pre_fit.expected, rel=1e-6)


@pytest.mark.parametrize("options", [{}, SIDEBANDS, SYSTEMATICS])
@pytest.mark.parametrize("seed", range(4))
def test_a_single_window_costs_nothing_for_looking_elsewhere(options, seed):
    ws = small(data=DATA, **options)
    best = hepfit.best_window(ws, by="observed", centre=125, widths=[10], toys=5000, rng=seed)
    assert best.significance == approx(hepfit.counting(ws).observed, rel=1e-6)


def test_a_distribution_has_the_numbers_of_the_tests(search):
    options = {"method": "toys", "toys": 300}
    significance, discovery = hepfit.significance(search, **options), hepfit.distribution(search, **options)
    assert discovery.median_signal.significance == approx(significance.expected)
    exclusion = hepfit.exclusion(search, 3, **options)
    distribution = hepfit.distribution(search, 3, test="exclusion", **options)
    assert distribution.median_background.cls == approx(exclusion.expected[2], rel=1e-4)
    if significance.has():
        assert discovery.data.significance == approx(significance.observed)
        assert distribution.data.cls == approx(exclusion.cls, rel=1e-4)


def test_cls_is_five_percent_at_the_limits(search):
    limit = hepfit.upper_limit(search, method="asymptotic")
    for band, value in enumerate(limit.expected):
        assert hepfit.exclusion(search, value, method="asymptotic").expected[band] == approx(0.05, rel=1e-3)
    if limit.has():
        assert hepfit.exclusion(search, limit.observed, method="asymptotic").cls == approx(0.05, rel=1e-3)


@pytest.mark.parametrize("options", [{"method": "asymptotic"}, {"method": "toys", "toys": 200}])
def test_a_mass_scan_has_the_numbers_of_the_tests(options):
    ws = small(data=DATA, **SIDEBANDS, **SYSTEMATICS)
    signals = {120: ([0.5, 3.2, 2.8, 0.1, 0.1, 0], EDGES), 125: SIGNAL}
    scan = hepfit.mass_scan(ws, signals, global_toys=0, **options)
    significance, limit = hepfit.significance(ws, **options), hepfit.upper_limit(ws, **options)
    assert scan.significances[1] == approx(significance.observed)
    assert scan.expected_significances[1] == approx(significance.expected)
    assert [scan.limits[1], *scan.expected_limits[1]] == approx([limit.observed, *limit.expected])


@pytest.mark.parametrize(("n", "s", "b"), [(9, 4, 3), (0, 1.6, 0.7), (4, 5, 9.3)])
def test_one_count_over_a_known_background_is_the_same_to_all(n, s, b):
    ws = one_count(n, s, b)
    count, significance, limit = hepfit.counting(ws), hepfit.significance(ws), hepfit.upper_limit(ws)
    assert significance.expected == approx(count.expected)
    assert significance.asymptotic.expected == approx(hepfit.counting(ws, expected="asimov").expected)
    assert [limit.observed, *limit.expected] == approx([count.upper_limit, *count.expected_limits], rel=1e-3)
    assert hepfit.significance(ws, statistic="simple").p_value == approx(count.p_value)
    assert hepfit.exclusion(ws, statistic="simple").cls == approx(count.cls)
    strength = hepfit.feldman_cousins(ws, cl=0.9)
    events = hepfit.poisson_interval(ws, cl=0.9, method="feldman_cousins")
    assert [s * strength.lower, s * strength.upper] == approx([events.lower, events.upper], abs=1e-3)


def test_a_blinded_side_band_is_the_same_to_the_count_and_the_fit():
    edges = [0, 1, 2]
    ws = Workspace(
        data=([16, 55], edges), signal=([6, 0], edges), background=([6, 50], edges), window=(0, 1), sidebands=[(1, 2)]
    ).blind()
    by_fit = hepfit.significance(ws, method="asymptotic")
    assert hepfit.counting(ws, expected="asimov").expected == approx(by_fit.expected, rel=1e-6)


def test_post_fit_and_pre_fit_are_named():
    ws = example()
    post_fit, pre_fit = hepfit.significance(ws, method="asymptotic"), hepfit.discovery_luminosity(ws)
    assert post_fit.expected < pre_fit.present_significance - 0.1  # the data hold more background than predicted
    assert row(post_fit, "expected").endswith("(Asimov, post-fit)")
    assert row(pre_fit, "now").endswith("(pre-fit)")
    for workspace, basis in ((ws, "post-fit)"), (ws.scale_luminosity(1), "pre-fit)")):
        assert row(hepfit.significance(workspace, method="asymptotic"), "expected").endswith(basis)
        assert row(hepfit.upper_limit(workspace, method="asymptotic"), "expected").endswith(basis)
        assert row(hepfit.exclusion(workspace, method="asymptotic"), "expected CLs").endswith(basis)


def test_the_median_and_the_asimov_experiment_are_named():
    median = hepfit.significance(one_count(0, 1.6, 0.7))
    assert median.expected == approx(stats.norm.isf(stats.poisson.sf(1, 0.7)))
    assert median.asymptotic.expected == approx(np.sqrt(2 * (2.3 * np.log(2.3 / 0.7) - 1.6)))
    assert row(median, "expected").endswith("(median)")
    assert row(median.asymptotic, "expected").endswith("(Asimov)")
    beyond_toys = hepfit.significance(one_count(7, 30, 5, **SYSTEMATICS), toys=100)
    assert beyond_toys.method == "toys"
    assert row(beyond_toys, "expected").endswith("(Asimov, post-fit)")


def test_a_deficit_is_named():
    ws = one_count(4, 5, 9.3)
    assert hepfit.counting(ws).observed == approx(stats.norm.isf(stats.poisson.sf(3, 9.3)))
    assert row(hepfit.significance(ws), "observed") == "0 sigma (p = 0.5, the most that q0 gives)"


def test_a_best_fit_above_the_tested_strength_is_named():
    ws = one_count(9, 4, 3)
    assert hepfit.counting(ws).cls == approx(stats.poisson.cdf(9, 7) / stats.poisson.cdf(9, 3))
    above, below = hepfit.exclusion(ws, 1), hepfit.exclusion(ws, 2)
    assert above.cls == approx(1)
    assert "q-tilde is 0" in row(above, "CLs")
    assert below.cls == approx(hepfit.counting(one_count(9, 8, 3)).cls)
    assert "q-tilde" not in row(below, "CLs")


def test_only_the_tables_raise_the_upper_end_far_below_the_background():
    ws = one_count(0, 1, 3)
    assert hepfit.poisson_interval(ws, cl=0.9, method="feldman_cousins").upper == approx(1.08, abs=0.005)
    assert hepfit.feldman_cousins(ws, cl=0.9).upper == approx(0.95, abs=0.005)

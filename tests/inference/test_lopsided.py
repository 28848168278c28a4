"""Default tests and limits on models that mislead toys or the formulae."""

import json

import numpy as np
import plain_toys
import pytest
from hard_models import thin_simulation, varied_background
from pytest import approx
from scipy import stats

import hepfit
from hepfit import Channel, Formula, Gaussian, HepfitError, HistoSys, NormFactor, NormSys, Sample, ShapeSys, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

JER = ("jer0", "jer1", "jer2")


def one_bin(count, signal, background, on_signal=(), on_background=(), **options):
    samples = [
        Sample("signal", [signal], [NormFactor("mu"), *on_signal]),
        Sample("background", [background], list(on_background)),
    ]
    return Workspace([Channel("region", samples, data=[count])], poi="mu", **options)


def only_more_background(count, signal=10):
    """20 background events, which three systematics raise by 10% on either side."""
    return one_bin(count, signal, 20, on_background=[HistoSys(name, [22], [22]) for name in JER])


def with_sidebands(data, signal=3, **options):
    """Side-bands that predict twice the window's background."""
    regions = {"window": (1, 2), "sidebands": [(0, 1), (2, 3)]}
    return Workspace(data=data, signal=[0, signal, 0], background=[1, 1, 1], **regions, **options)


def test_one_sided_systematics_make_no_evidence_out_of_nothing():
    """The formulae give 0.22 sigma for 21 on 20, and these systematics can only add background."""
    result = hepfit.significance(only_more_background(21))

    assert result.observed == approx(0.222, abs=0.001)
    assert result.lopsided == JER
    assert "'jer0', 'jer1', 'jer2'), so this is the weaker of toys and formulae" in repr(result)


def test_toys_that_are_asked_for_stay_the_plain_recipe():
    model = varied_background("lopsided", 1, 1)
    data = model.plain.nominal(0.5)

    result = hepfit.significance(model.workspace(data.counts[0]), method="toys")

    assert result.observed == approx(plain_toys.significance(model.plain, data), abs=0.06)
    assert result.observed > result.asymptotic.observed + 0.15
    assert result.lopsided == ()


def test_expected_significance_is_that_of_the_median_count():
    """The median count with signal is 30, for which the formulae give 1.69 sigma."""
    expected = hepfit.significance(only_more_background(21)).expected

    assert expected == approx(hepfit.significance(only_more_background(30)).observed, abs=0.05)
    assert expected == approx(1.69, abs=0.05)


def test_systematics_that_only_lower_the_signal_do_not_tighten_a_limit():
    """The formulae give 1.34 on these median data; without the systematics, Poisson CLs gives 1.26."""
    ws = one_bin(30, 10, 30, on_signal=[NormSys(f"jer{index}", 0.85, 0.85) for index in range(6)])

    limit = hepfit.upper_limit(ws)

    assert (limit.observed, limit.expected[2]) == approx((1.34, 1.34), rel=0.01)
    assert hepfit.significance(ws).lopsided == ()  # the background alone does not know of them


def test_bands_are_the_limits_of_the_counts_at_their_quantiles():
    counts = stats.poisson.ppf(stats.norm.cdf([-2, -1, 0, 1, 2]), 20)
    limits = [hepfit.upper_limit(only_more_background(count), toys=10_000).observed for count in counts]

    assert hepfit.upper_limit(only_more_background(20)).expected == approx(limits, rel=0.12)


def test_exclusion_and_curve_agree_with_the_limit():
    ws = only_more_background(24)
    limit = hepfit.upper_limit(ws)
    curve = limit.curve

    assert limit.observed > 1.05 * limit.asymptotic.observed
    assert hepfit.exclusion(ws, limit.observed).cls == approx(0.05, rel=0.12)
    assert np.interp(limit.observed, curve.values, curve.observed) == approx(0.05, rel=0.12)
    assert np.interp(limit.expected[2], curve.values, curve.expected[:, 2]) == approx(0.05, rel=0.12)
    assert np.all(np.diff(curve.expected, axis=1) >= 0)

    test = hepfit.exclusion(ws, limit.expected[2])
    assert test.expected[2] == approx(0.05, rel=0.12)
    assert list(test.expected) == sorted(test.expected)
    assert np.all(np.array(test.expected) >= test.asymptotic.expected)
    assert test.cls == approx(test.cl_sb / test.cl_b)


def test_lopsided_systematic_at_high_counts_claims_no_more_than_toys():
    """30,000 toys in numpy give 2.30 +- 0.02 sigma, where the formulae give 2.59."""
    result = hepfit.significance(one_bin(1090, 100, 1000, on_background=[NormSys("model", 1.0, 0.9)]))

    assert (result.observed, result.lopsided) == (approx(2.30, abs=0.08), ("model",))


def test_a_formula_or_a_bound_can_make_a_systematic_one_sided():
    constrained = {"start": 0, "constraint": Gaussian()}
    squared = one_bin(1050, 100, 1000, on_background=[Formula("1 + 0.02 * a^2")], parameters={"a": constrained})
    bounded = one_bin(1050, 100, 1000, on_background=[NormSys("a", 1.02, 0.98)], parameters={"a": {"bounds": (0, 5)}})

    assert hepfit.significance(squared, toys=200).lopsided == ("a",)
    assert hepfit.significance(bounded, toys=200).lopsided == ("a",)


@pytest.mark.parametrize(
    "modifier",
    [NormSys("a", 1.3, 1 / 1.3), NormSys("a", 2, 0.5), HistoSys("a", [1100], [900]), HistoSys("a", [1001], [1001])],
)
def test_ordinary_or_small_systematics_are_left_to_the_formulae(modifier):
    result = hepfit.significance(one_bin(1050, 100, 1000, on_background=[modifier]))

    assert (result.method, result.lopsided) == ("asymptotic", ())


def test_with_few_events_a_small_one_sided_systematic_does_not_drop_the_observed_count_from_the_tail():
    ws = one_bin(2, 3, 0.3, on_background=[HistoSys("a", [0.31], [0.31])])

    assert hepfit.significance(ws, method="toys").observed == approx(stats.norm.isf(stats.poisson.sf(2, 0.3)), abs=0.1)
    assert hepfit.significance(ws).observed == approx(np.sqrt(2 * (2 * np.log(2 / 0.3) - 1.7)), abs=0.05)


@pytest.mark.parametrize("factor", [1e-3, 30.0])
def test_the_weaker_limit_does_not_depend_on_the_normalisation_of_the_signal(factor):
    plain, scaled = (hepfit.upper_limit(only_more_background(20, 10 * each), toys=1000) for each in (1, factor))

    assert scaled.lopsided == plain.lopsided
    assert factor * scaled.observed == approx(plain.observed, rel=0.06)


def test_blinded_data_do_not_enter():
    def expected(count):
        samples = [
            Sample("signal", [0, 10], [NormFactor("mu")]),
            Sample("background", [20, 20], [HistoSys("jer", [20, 24], [20, 24])]),
        ]
        ws = Workspace([Channel("region", samples, data=[22, count])], poi="mu").blind()
        return [test(ws, toys=300).to_dict() for test in (hepfit.significance, hepfit.exclusion, hepfit.upper_limit)]

    results = expected(20)

    assert results == expected(45)
    assert [result["lopsided"] for result in results] == [["jer"]] * 3


@pytest.mark.parametrize("test", [hepfit.significance, hepfit.exclusion, hepfit.upper_limit])
def test_toys_are_added_and_merged_for_the_expected_experiments_too(test):
    ws = one_bin(1060, 100, 1000, on_background=[NormSys("model", 1.0, 0.9)])
    first, second = (test(ws, toys=400, rng=seed) for seed in (1, 2))

    more, merged = first.add_toys(400), first.merge(second)

    assert more.toys >= 2 * first.toys
    assert merged.toys >= first.toys + second.toys
    for result in (more, merged):
        assert result.lopsided == ("model",)
        assert result.observed == approx(first.observed, rel=0.2)
        json.dumps(result.to_dict(), allow_nan=False)
    assert first.toys == test(ws, toys=400, rng=1).toys
    with pytest.raises(HepfitError, match="share the toys"):
        merged.merge(first)
    with pytest.raises(HepfitError, match="give both the same `method`"):
        first.merge(test(ws, method="toys", toys=400, rng=3))


def test_an_infinite_band_leaves_the_others_and_the_figure():
    """The systematic removes the signal at 3.3 sigma."""
    limit = hepfit.upper_limit(one_bin(100, 20, 100, on_signal=[HistoSys("jes", [20], [14])]), toys=500)

    assert limit.lopsided == ("jes",)
    assert np.isfinite(limit.expected[:3]).all()
    assert limit.expected[4] == np.inf
    assert np.isfinite(limit.plot().get_xlim()).all()


def test_a_mass_scan_names_them_and_claims_no_more_globally_than_locally():
    background = [HistoSys(name, [22, 22], [22, 22]) for name in JER]

    def model(signal):
        samples = [Sample("signal", signal, [NormFactor("mu")]), Sample("background", [20, 20], background)]
        return Workspace([Channel("region", samples, data=[23, 21])], poi="mu")

    scan = hepfit.mass_scan({1: model([10, 8]), 2: model([8, 10])}, limits=False, toys=500)

    assert scan.lopsided == JER
    assert "'jer0'" in repr(scan)
    assert scan.significances[0] <= hepfit.significance(model([10, 8]), method="asymptotic").observed
    assert scan.look_elsewhere.by_toys.significance <= scan.significances.max()


def test_published_likelihood_claims_no_more_than_the_formulae(reference):
    """The formulae give 0.36 sigma in region C of ATLAS's sbottom search."""
    result = hepfit.significance(hepfit.load(reference / "pyhf/atlas_sbottom_C_1600_850_60.json"), toys=300)

    assert result.observed == approx(0.36, abs=0.01)


def test_published_likelihood_expects_what_its_nearly_median_data_give(reference):
    """In region B, toys alone expect a limit of 420 and observe 93. The formulae give 115 and 107."""
    limit = hepfit.upper_limit(hepfit.load(reference / "pyhf/atlas_sbottom_B_1400_550_60.json"), toys=300)

    assert (limit.expected[2], limit.observed) == approx((115, 107), rel=0.1)


@pytest.mark.parametrize("name", ["atlas_ttZ_3l", "atlas_fcnc_tHu"])
def test_published_likelihoods_at_high_counts_keep_the_formulae(reference, name):
    ws = hepfit.load(reference / f"pyhf/{name}.json")

    assert [test(ws).reason for test in (hepfit.significance, hepfit.exclusion)] == [None, None]


@pytest.mark.parametrize("model", [varied_background("bound", 3, -3, (-1.5, 6)), thin_simulation(1, 4, False)])
def test_a_limit_near_a_bound_is_that_of_plain_toys(model):
    data = model.plain.nominal(0.0)

    limit = hepfit.upper_limit(model.workspace(data.counts[0]), toys=2000)

    assert "near a bound" in limit.reason
    assert limit.observed == approx(plain_toys.upper_limit(model.plain, data, limit.asymptotic.observed), rel=0.035)


def test_a_significance_near_a_bound_is_that_of_plain_toys():
    model = varied_background("bound", 3, -3, (-6, 2))
    data = model.plain.nominal(1.0)

    result = hepfit.significance(model.workspace(data.counts[0]))

    assert result.observed == approx(plain_toys.significance(model.plain, data), abs=0.08)
    assert result.observed < result.asymptotic.observed - 0.2


def test_thin_simulation_is_doubted_whatever_the_size_of_the_signal():
    for signal in (300, 1000, 1770):
        ws = one_bin(1000, signal, 1000, on_background=[ShapeSys("mc", [1000 / np.sqrt(2)])])
        assert "effective events" in hepfit.significance(ws, toys=100).reason


@pytest.mark.parametrize("method", ["auto", "exact", "toys"])
def test_empty_sidebands_expect_the_significance_of_the_median_data(method):
    """3 events on and none off are 1.79 sigma by the binomial tail, and 2.57 by the likelihood ratio."""
    on, off = np.meshgrid(np.arange(20), np.arange(20))
    mean = (on + off) / 3
    q0 = np.where(on > mean, plain_toys.deviance(on, mean) + plain_toys.deviance(off, 2 * mean), 0)
    p_value = np.sum(stats.poisson.pmf(on, 1) * stats.poisson.pmf(off, 2) * (q0 >= q0[0, 3] - 1e-9))

    blinded = hepfit.significance(with_sidebands([0, 5, 0], blind=True), method=method)
    empty = hepfit.significance(with_sidebands([0, 0, 0]), method=method)
    median = hepfit.significance(with_sidebands([0, 3, 0]), method=method)

    assert [blinded.expected, empty.expected, median.observed] == approx([stats.norm.isf(p_value)] * 3, abs=0.06)
    assert empty.observed == 0


def test_an_empty_control_region_beside_a_small_fixed_background_expects_no_discovery():
    free = [NormFactor("k")]
    signal_region = [Sample("signal", [3], [NormFactor("mu")]), Sample("top", [1], free), Sample("rare", [1e-4])]
    channels = [Channel("signal", signal_region, [0]), Channel("control", [Sample("top", [2], free)], [0])]

    assert 1.79 < hepfit.significance(Workspace(channels, poi="mu")).expected < 2.58

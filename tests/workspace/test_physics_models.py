"""`scale` and `with_poi`, against Combine and against likelihoods written out by hand."""

import json
from pathlib import Path

import numpy as np
import pytest
from oracles import physics_models
from scipy import optimize, stats

import hepfit
from hepfit import HepfitError, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

COMBINE = json.loads((Path(__file__).parents[1] / "data/combine_physics_models.json").read_text())
SIGNAL, BACKGROUND, DATA = np.array([30.0, 20, 10, 4]), np.array([300.0, 120, 50, 20]), np.array([335, 150, 71, 30])
LINEAR, SQUARE = np.array([0.1, 0.3, 0.6, 1.0]), np.array([0.01, 0.05, 0.2, 0.6])


def plain(**options):
    return Workspace(data=DATA, signal={"top": SIGNAL}, background={"other": BACKGROUND}, **options)


def eft(**options):
    return plain(**options).scale({"top": {"c": LINEAR, "c^2": SQUARE}}).with_poi("c")


def assert_is_combines(workspace, answers):
    for name, wanted in answers.items():
        found = hepfit.interval(workspace, name, cl=0.68)
        assert [found.lower, found.value, found.upper] == pytest.approx(wanted, abs=3e-4)


def test_couplings_are_combines(tmp_path):
    formulas = {name: text.format(F="kappa_F", V="kappa_V") for name, text in physics_models.COUPLINGS.items()}
    ws = hepfit.load(physics_models.write(tmp_path)).scale(formulas).with_poi("kappa_F", "kappa_V")
    assert_is_combines(ws.configure({name: {"bounds": (0, 3)} for name in ws.pois}), COMBINE["couplings"])


def test_an_eft_is_combines(tmp_path):
    ws = hepfit.load(physics_models.write(tmp_path)).scale({"ggH": physics_models.EFT}).with_poi("c1", "c2").fix(r=1)
    assert_is_combines(ws.configure({"c1": {"bounds": (-1, 2)}, "c2": {"bounds": (-3, 2)}}), COMBINE["eft"])


@pytest.mark.parametrize("pattern", ["combined*.txt", "vhbb*.txt"])
def test_the_unfolding_tutorial_is_combines(reference, pattern):
    cards = sorted((reference / physics_models.UNFOLDING_CARD).parent.glob(pattern))
    strengths = {f"*ZH_lep_PTV_{each}_hbb": f"r_{each}" for each in physics_models.RANGES}
    ws = hepfit.load(cards if len(cards) > 1 else cards[0]).scale(strengths).with_poi(*strengths.values())
    ws = ws.configure({name: {"bounds": (-5, 5)} for name in ws.pois})
    for name, (lower, best, upper) in COMBINE["unfolding"].items():
        found = hepfit.interval(ws, name, cl=0.68, method="profile")
        assert [found.lower, found.upper] == pytest.approx([lower, upper], abs=3e-4)
        assert found.value == pytest.approx(best, abs=0.001 * max(found.errors))


@pytest.mark.parametrize(("other", "is_held"), [(0.01, True), (0.1, True), (0.2, False), (3, False)])
def test_a_small_unscaled_signal_does_not_keep_the_strength_free(other, is_held):
    ws = Workspace(data=DATA, signal={"top": SIGNAL, "outside": other * SIGNAL[::-1]}, background=BACKGROUND)
    assert ws.scale({"top": "k"}).with_poi("k").parameters["mu"].fixed == is_held
    assert not ws.scale({"top": "k"}).with_poi("k", "mu").parameters["mu"].fixed


def test_two_signals_of_the_combine_paper(reference):
    ws = hepfit.load(reference / "combine/paper/datacard-5-multi-signal.txt")
    ws = ws.scale({"ggH*": "r_ggH", "qqH*": "r_qqH"}).with_poi("r_ggH", "r_qqH")
    published = {"r_ggH": (0.882, 0.749, 0.795), "r_qqH": (4.683, 2.746, 3.464)}
    for name, wanted in published.items():
        found = hepfit.interval(ws, name, method="profile")
        assert (found.value, *found.errors) == pytest.approx(wanted, abs=2e-3)


def test_a_strength_whose_job_is_taken_over_is_held():
    ws = plain().scale({"top": "kappa^2"}).with_poi("kappa")
    assert (ws.parameters["mu"].fixed, ws.parameters["mu"].start) == (True, 1)
    assert hepfit.fit(ws)["kappa"].value ** 2 == pytest.approx(hepfit.fit(plain())["mu"].value, rel=1e-4)


def test_a_pattern_may_name_the_channel():
    form = {"data": [10], "signal": {"h": [2]}, "background": [8]}
    ws = Workspace({"sr_1": form, "sr_2": form, "cr": form}).scale({"sr_*/h": "k"}).scale({"sr_2/h": "k"})
    assert {name: each.item() for name, each in ws.likelihood.expected({"k": 3}).items()} == pytest.approx(
        {"sr_1": 14, "sr_2": 26, "cr": 10}
    )


@pytest.mark.parametrize("seed", range(10))
def test_terms_in_each_bin_give_the_prediction_and_its_derivatives(seed):
    rng = np.random.default_rng(seed)
    terms = {term: rng.uniform(-0.2, 0.4, 4) for term in ("a", "b", "a * b", "a^2")}
    shifted = {"hi": BACKGROUND * rng.uniform(1, 1.2, 4), "lo": BACKGROUND * rng.uniform(0.8, 1, 4)}
    ws = plain(systematics={"lumi": 0.1, "shape": {"other": shifted}}).scale({"top": terms, "other": {"b": LINEAR}})
    a, b, mu = rng.uniform(-0.5, 0.9, 3)
    factor = 1 + a * terms["a"] + b * terms["b"] + a * b * terms["a * b"] + a**2 * terms["a^2"]
    (found,) = ws.likelihood.expected({"a": a, "b": b, "mu": mu}).values()
    assert found == pytest.approx(mu * SIGNAL * factor + BACKGROUND * (1 + b * LINEAR))

    minuit, point = ws.to_minuit(), ws.likelihood.point({"a": a, "b": b, "mu": mu, "lumi": 0.3, "shape": -0.4})
    steps = 1e-5 * np.eye(len(point))
    slopes = [(minuit.fcn(point + step) - minuit.fcn(point - step)) / 2e-5 for step in steps]
    assert minuit.grad(point) == pytest.approx(slopes, rel=1e-5, abs=1e-5)
    bends = np.array([(np.array(minuit.grad(point + step)) - minuit.grad(point - step)) / 2e-5 for step in steps])
    assert ws.likelihood.hessian(point, ws.problem.data) == pytest.approx(bends, rel=1e-4, abs=1e-4)


def test_a_formula_for_each_bin_is_the_same():
    formulas = [f"1 + {linear} * c + {square} * c^2" for linear, square in zip(LINEAR, SQUARE, strict=True)]
    found, wanted = (hepfit.interval(ws) for ws in (plain().scale({"top": formulas}).with_poi("c"), eft()))
    assert np.array(found.pieces) == pytest.approx(np.array(wanted.pieces), abs=1e-3)


def test_an_eft_has_the_pieces_of_a_grid():
    c = np.linspace(-8, 4, 12_001)
    means = SIGNAL * (1 + np.outer(c, LINEAR) + np.outer(c**2, SQUARE)) + BACKGROUND
    heights = -2 * stats.poisson.logpmf(DATA, means).sum(axis=1)
    inside = heights - heights.min() < stats.chi2.ppf(0.9999, 1)
    ends = c[1:][np.diff(inside)]
    assert np.ravel(hepfit.interval(eft(), cl=0.9999).pieces) == pytest.approx(ends, abs=3e-3)


def test_merged_bins_keep_the_prediction():
    (fine,), (merged,) = (ws.likelihood.expected({"c": 1.5}).values() for ws in (eft(), eft().rebin(2)))
    assert merged == pytest.approx(fine.reshape(2, 2).sum(axis=1))


def test_bins_that_cancel_are_not_merged():
    ws = Workspace(data=[120, 80], background={"mixed": [20, -20], "other": [100, 100]})
    with pytest.raises(HepfitError, match="cancel in a merged bin"):
        ws.scale({"mixed": {"c": [0.5, 0.1]}}).rebin(2)


def test_a_coefficient_in_other_units_keeps_its_nominal_value():
    found, wanted = (hepfit.compatibility(ws, method="asymptotic") for ws in (eft().define(c="cw / 4"), eft()))
    assert (found.point, found.statistic) == ({"cw": 0}, pytest.approx(wanted.statistic))


@pytest.mark.parametrize("method", ["asymptotic", "toys"])
@pytest.mark.parametrize(("background", "signal"), [(1.0, 3.0), (2.0, 1.5)])
def test_other_hypotheses_give_the_tests_of_a_signal_strength(background, signal, method):
    unit = signal - background
    usual = plain(systematics={"lumi": 0.05})
    ws = usual.define(mu=f"(k - {background}) / ({unit})").with_poi("k", background=background, signal=signal)
    options = {"method": method, "rng": 1} | ({"toys": 2000} if method == "toys" else {})
    found, wanted = (hepfit.significance(each, **options) for each in (ws, usual))
    assert (found.observed, found.expected) == pytest.approx((wanted.observed, wanted.expected), abs=0.02)
    assert hepfit.exclusion(ws, **options).cls == pytest.approx(hepfit.exclusion(usual, **options).cls, rel=0.02)
    limit = hepfit.upper_limit(ws, **options)
    assert (limit.observed - background) / unit == pytest.approx(hepfit.upper_limit(usual, **options).observed, 0.02)
    assert limit.side == ("upper" if unit > 0 else "lower")


def test_side_bands_are_fitted_with_the_backgrounds_value():
    usual = plain(window=(0, 2), sidebands=[(2, 4)])
    ws = usual.define(mu="k - 1").with_poi("k", background=1, signal=2)
    found, wanted = (hepfit.sideband_estimate(each).background.value for each in (ws, usual))
    assert found == pytest.approx(wanted)
    with pytest.raises(HepfitError, match="0 for the background and 1 for the signal"):
        hepfit.counting(ws)


def test_blinding_takes_every_channel_that_a_coefficient_acts_on():
    forms = {
        "search": {"data": [20], "signal": [15], "background": {"top": [5]}},
        "top": {"data": [100], "background": {"top": [100]}},
        "z": {"data": [100], "background": {"z": [100]}},
    }
    ws = Workspace(forms).scale({"top": {"c": [0.001]}}).with_poi("mu", "c").blind()
    assert [channel.name for channel in ws.channels if channel.blinded.any()] == ["search", "top"]


def test_a_saved_model_is_the_same(tmp_path):
    ws = eft(systematics={"lumi": 0.05}).with_poi("c", background=0.25, signal=2)
    hepfit.save(ws, tmp_path / "eft.hepfit")
    found, wanted = (
        hepfit.upper_limit(each, method="asymptotic") for each in (hepfit.load(tmp_path / "eft.hepfit"), ws)
    )
    assert found.to_dict() == wanted.to_dict()
    for format in ("pyhf", "hs3"):
        with pytest.raises(HepfitError, match=r"cannot (hold|write)"):
            hepfit.save(ws, tmp_path / "eft.json", format=format)


def test_interference_has_the_minimum_of_a_search_by_hand():
    mixed = np.array([-20.0, -8, 2, 3])
    ws = Workspace(data=DATA, background={"square": SIGNAL, "mixed": mixed, "other": BACKGROUND})
    ws = ws.scale({"square": "g^2", "mixed": "g"}).with_poi("g")

    def height(g):
        return -2 * stats.poisson.logpmf(DATA, g**2 * SIGNAL + g * mixed + BACKGROUND).sum()

    (wanted,) = optimize.brute(height, [(-4, 4)], Ns=200)
    assert hepfit.fit(ws)["g"].value == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize(
    ("scalings", "message"),
    [
        ({"tpo": "k"}, "matches no sample; did you mean 'top'"),
        ({"top": "k +"}, "the scaling of 'main/top'"),
        ({"top": ["a", "b"]}, "2 formulas for 4 bins"),
        ({"top": {"c": [1, 2]}}, "2 coefficients for 4 bins"),
        ({"top": {"1": LINEAR}}, "must hold a parameter"),
        ({"top": {"c": [1, 2, 3, np.nan]}}, "finite"),
        ({"top": "__import__('os')"}, "the scaling of"),
        ("top", "samples with formulas"),
    ],
)
def test_bad_scalings(scalings, message):
    with pytest.raises(HepfitError, match=message):
        plain().scale(scalings)

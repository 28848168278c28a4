"""Published models and data, against other programs' answers."""

import json

import numpy as np
import pytest

import hepfit

pytestmark = pytest.mark.usefixtures("quiet")
MODELS = """2L0J_simplified_350_25 2L2J_DRInt 3L_offshell_250_230_composite 4top_sm displaced_leptons fcnc_tHu
    sbottom_A_1300_205_60 sbottom_B_1400_550_60 sbottom_C_1600_850_60 ttZ_3l ttbar_ljets"""
MODELS = [f"atlas_{name}" for name in MODELS.split()] + ["pyhf_2bin_1channel"]


@pytest.mark.parametrize("name", MODELS)
def test_pyhf_model(reference, name):
    known = json.loads((reference / "pyhf/reference.json").read_text())[name]
    workspace = hepfit.load(reference / f"pyhf/{name}.json")
    likelihood = workspace.likelihood
    assert (workspace.poi, len(workspace.parameters)) == (known["poi"], known["parameters"])
    for channel, expected in likelihood.expected(known["point"]).items():
        assert expected == pytest.approx(known["expected_at_point"][channel], rel=1e-8)
    start = likelihood.twice_nll()
    assert likelihood.twice_nll(known["point"]) - start == pytest.approx(known["twice_nll_point_minus_start"], abs=1e-4)

    fit = hepfit.fit(workspace)
    poi = fit[workspace.poi]
    assert fit.valid
    assert fit.twice_nll - start < known["twice_nll_best_minus_start"] + 1e-3
    assert poi.value == pytest.approx(known["poi_value"], abs=0.01 * poi.error)
    limit = hepfit.upper_limit(workspace, method="asymptotic")
    for key, ours, tolerance in (
        ("poi_error", poi.error, {"rel": 0.01}),
        ("significance", hepfit.significance(workspace, method="asymptotic").observed, {"abs": 0.005}),
        ("limit", limit.observed, {"rel": 0.002}),
        ("expected_limits", limit.expected, {"rel": 0.002}),
        ("cls_at_1", hepfit.exclusion(workspace, 1.0, method="asymptotic").cls, {"rel": 1e-3}),
    ):
        if key in known:
            assert ours == pytest.approx(known[key], **tolerance), key


def offsets(interval):
    return [interval.value, interval.lower - interval.value, interval.upper - interval.value]


def test_course_sidebands(course):
    estimate = hepfit.sideband_estimate(course)
    assert offsets(estimate.scale) == pytest.approx([1.10655, -0.0627661, 0.0652332], rel=2e-5)
    assert offsets(estimate.background) == pytest.approx([7.09949, -0.402698, 0.418527], rel=2e-5)
    assert estimate.window == pytest.approx((119.817, 130.094), abs=1e-3)
    assert (estimate.signal, estimate.observed) == (pytest.approx(5.96279, rel=1e-5), 16)
    assert 0 < estimate.leakage < 0.01


def test_course_fit(course):
    workspace = course.rebin(10)
    fit = hepfit.fit(workspace)
    assert offsets(hepfit.interval(workspace, "mu")) == pytest.approx([1.27923, -0.539601, 0.645219], rel=2e-5)
    assert offsets(hepfit.interval(workspace, "alpha")) == pytest.approx([1.10967, -0.0559606, 0.0579007], rel=2e-5)
    errors = [fit["alpha"].error, fit["mu"].error, fit.covariance.correlation()["mu", "alpha"]]
    assert errors == pytest.approx([0.0569266, 0.591548, -0.0935103], rel=2e-5)
    assert hepfit.significance(workspace, method="asymptotic").observed == pytest.approx(2.85085, rel=1e-5)
    assert hepfit.likelihood_ratio(workspace, 0, "q0").observed == pytest.approx(8.12737, rel=1e-5)
    assert hepfit.fit(workspace.fix(alpha=1.1))["mu"].value == pytest.approx(1.28864, rel=1e-5)
    assert hepfit.fit(course)["mu"].value == pytest.approx(1.3716, rel=1e-4)
    assert hepfit.fit(workspace.fit_range(100, 400))["mu"].value == pytest.approx(1.28587, rel=1e-5)


def test_course_goodness_of_fit(course):
    goodness = hepfit.fit(course).goodness_of_fit
    assert goodness.chi2_p_value == pytest.approx(1.0)
    assert goodness.p_value == pytest.approx(0.67, abs=0.04)


CASES = [
    "empty_bin",
    "data_in_empty_bin",
    "staterror_zero_yield",
    "staterror_negative_yield",
    "negative_sample_bin",
    "negative_total_in_range",
    "shapesys_zero_uncertainty",
    "normsys_zero_factor",
    "sideband_default_bound",
    "limit_beyond_poi_bound",
    "q0_poi_at_upper_bound",
    "minimum_at_zero",
    "poi_fixed",
    "p0_underflow",
    "cls_zero_over_zero",
    "huge_counts",
    "observation_length",
]
QUANTITIES = {
    "mu_hat": lambda ws: hepfit.fit(ws)["mu"].value,
    "mu_error": lambda ws: hepfit.fit(ws)["mu"].error,
    "cls": lambda ws, mu: hepfit.exclusion(ws, mu, method="asymptotic").cls,
    "upper_limit": lambda ws, cl: hepfit.upper_limit(ws, cl, method="asymptotic").observed,
    "z0": lambda ws: hepfit.significance(ws, method="asymptotic").observed,
    "log10_p0": lambda ws: hepfit.significance(ws, method="asymptotic").log10_p_value,
}


@pytest.mark.parametrize("name", CASES)
def test_case(reference, name):
    path = reference / f"cases/{name}.json"
    for check in json.loads((reference / "cases/expected.json").read_text())[name]["checks"]:
        if check["quantity"] == "refuse":
            with pytest.raises(hepfit.HepfitError, match=f"'{check['must_mention'][0]}'"):
                hepfit.upper_limit(hepfit.load(path))
        else:
            got = QUANTITIES[check["quantity"]](hepfit.load(path), **check.get("args", {}))
            assert abs(got - check["value"]) <= check["atol"] + check["rtol"] * abs(check["value"]), check


@pytest.mark.parametrize(("name", "culprit"), [("duplicate_modifier", "jes"), ("duplicate_sample", "bkg")])
def test_duplicates_are_refused(reference, name, culprit):
    with pytest.raises(hepfit.HepfitError, match=f"{culprit}' appears twice"):
        hepfit.load(reference / f"cases/{name}.json")


def test_cases_that_warn(reference):
    with pytest.warns(hepfit.HepfitWarning, match="yield of zero"):
        hepfit.load(reference / "cases/staterror_zero_yield.json")
    with pytest.warns(hepfit.HepfitWarning, match="fits badly"):
        hepfit.exclusion(hepfit.load(reference / "cases/cls_zero_over_zero.json"), 1.0)
    assert list(hepfit.load(reference / "cases/shapesys_zero_uncertainty.json").parameters) == [
        "mu",
        "bshape[0]",
    ]


def test_root_cases(reference):
    file = reference / "cases/histograms.root"
    assert hepfit.Histogram.read(f"{file}:counts_no_sumw2").variances.tolist() == [9, 16, 4]
    assert hepfit.Histogram.read(f"{file}:weighted_no_sumw2").variances is None
    with pytest.raises(hepfit.HepfitError, match="weighted_no_sumw2"):
        hepfit.Workspace(background=f"{file}:weighted_no_sumw2", mc_statistics=True)
    folded = hepfit.Histogram.read(f"{file}:with_flow", flow="fold")
    assert (folded.values.tolist(), folded.variances.tolist()) == ([13, 20, 37], [6.5, 10, 18.5])
    with pytest.warns(hepfit.HepfitWarning, match="3 and 7"):
        hepfit.Workspace(background=f"{file}:with_flow")
    unrolled = hepfit.Histogram.read(f"{file}:weighted_2d")
    assert unrolled.variances == pytest.approx(np.arange(1, 7) / 10)
    assert unrolled.values.tolist() == [1, 2, 3, 4, 5, 6]

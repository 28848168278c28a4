"""Side-band fits of functions, their comparison and spurious signal, against reference numbers and closed forms."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import HepfitError, Histogram, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")
PROJECT = Path(__file__).parents[2]
EDGES = np.linspace(100, 160, 61)
FALLING = np.diff(stats.expon(scale=30).cdf(EDGES))
FALLING *= 10_000 / FALLING.sum()
COUNTS = np.random.default_rng(3).poisson(FALLING)
REGIONS = {"window": (120, 130), "sidebands": [(100, 120), (130, 160)]}
WINDOW = (EDGES[:-1] >= 120) & (EDGES[:-1] < 130)
PEAK = Shape("gaussian", mass=125, sigma=2, events=200)


def search(counts=COUNTS, **more):
    return Workspace(data=(counts, EDGES), signal=PEAK, **REGIONS, **more)


def test_two_sidebands_are_fitted_jointly():
    data = [410, 268, 9999, 139, 88], np.linspace(100, 150, 6)
    workspace = Workspace(data=data, window=(120, 130), sidebands=[(100, 120), (130, 150)])
    estimate = hepfit.sideband_estimate(workspace, function="exp(-slope * x)")
    assert estimate.fit["slope"].value == pytest.approx(0.03732879706, rel=1e-5)
    assert estimate.background.value == pytest.approx(191.54574565, rel=1e-5)
    assert (estimate.background.error, estimate.band.errors[2]) == pytest.approx([7.48454877] * 2, rel=1e-3)
    assert (estimate.scale, estimate.goodness_of_fit.ndof, estimate.observed) == (None, 2, 9999)


def test_the_band_of_a_constant_is_its_counting_error():
    band = hepfit.sideband_estimate(search(), "constant").band
    events = COUNTS[~WINDOW].sum()
    assert band.values == pytest.approx(events / 50, rel=1e-5)
    assert band.errors == pytest.approx(np.sqrt(events) / 50, rel=1e-4)


@pytest.mark.parametrize(
    "step",
    [
        lambda ws: hepfit.sideband_estimate(ws, "bernstein3"),
        lambda ws: hepfit.sideband_estimate(ws.with_background("power_law")),
        lambda ws: hepfit.compare_functions(ws, ["exponential", "chebyshev"]),
        lambda ws: hepfit.background_study(ws, ["exponential", "bernstein3"], toys=50),
    ],
)
def test_the_windows_data_change_nothing(step):
    workspaces = search(), search(COUNTS + 5000 * WINDOW), search().blind()
    first, *others = (step(workspace).to_dict() | {"observed": None} for workspace in workspaces)
    assert others == [first, first]


@pytest.mark.parametrize(
    ("function", "value", "error", "deviance"),
    [
        ("exponential", 0, 37.09386, 0),
        ("power_law", 48.4083, 37.26549, 10.55678),
        ("linear", -176.25, 36.79779, 199.777),
    ],
)
def test_spurious_signal_matches_the_reference(function, value, error, deviance):
    found = hepfit.spurious_signal(Workspace(signal=PEAK, background=(FALLING, EDGES)), function)
    assert (found.value, found.error) == pytest.approx((value, error), abs=0.02)
    assert found.deviance <= deviance + 1e-2
    assert (found.passes, found.mc_error, found.mass) == (function == "exponential", None, None)


def test_a_template_of_four_times_the_data_has_half_their_noise():
    workspace = Workspace(signal=PEAK, background=Histogram(FALLING, EDGES, FALLING / 4))
    found = hepfit.spurious_signal(workspace, "exponential")
    assert found.mc_error == pytest.approx(found.error / 2, rel=1e-3)
    assert "simulate more" in found.warnings[0]


def test_the_worst_mass_is_the_headline_for_shapes_and_templates():
    workspace, masses = search(background=(FALLING, EDGES)), [110, 125, 140]
    signals = {mass: (50 * np.diff(stats.norm(mass, 2).cdf(EDGES)), EDGES) for mass in masses}
    moved, given = (
        hepfit.spurious_signal(workspace, "power_law", **how) for how in ({"masses": masses}, {"signals": signals})
    )
    assert moved.values == pytest.approx(given.values, abs=0.02)
    scale = COUNTS[~WINDOW].sum() / FALLING[~WINDOW].sum()
    assert (moved.mass, moved.value) == (125, pytest.approx(48.41 * scale, abs=0.02))


def test_the_tests_of_an_order_are_the_textbooks():
    comparison = hepfit.compare_functions(search(), ["exponential_polynomial", "bernstein", "exponential_sum3"])
    low, high = comparison["bernstein1"], comparison["bernstein2"]
    gain = low.deviance - high.deviance
    assert high.likelihood_ratio_p_value == pytest.approx(stats.chi2.sf(gain, 1), rel=1e-6, abs=0)
    assert high.f_test_p_value == pytest.approx(stats.f.sf(gain / (high.deviance / 47), 1, 47), rel=1e-6, abs=0)
    assert (high.aic, high.bic) == pytest.approx(high.deviance + 3 * np.array([2, np.log(COUNTS[~WINDOW].sum())]))
    assert (comparison.orders["exponential_polynomial"], comparison.best) == (1, "exponential_polynomial1")
    assert comparison.orders["bernstein"] > 1


def test_a_degenerate_or_failed_function_does_not_stop_the_rest():
    comparison = hepfit.compare_functions(search(), ["exp(-(a + b) * x)", "log(-x * x - a * a)", "exponential"])
    assert [fit.status for fit in comparison.functions.values()] == ["degenerate", "failed", "ok"]
    assert comparison.best == "exponential"
    assert "degenerate" in repr(comparison)


def test_all_bins_are_fitted_with_the_signal_free():
    fit = hepfit.compare_functions(search(), ["exponential"], region="all")["exponential"]
    assert (fit.ndof, fit.deviance) == (
        57,
        pytest.approx(hepfit.fit(search().with_background("exponential")).twice_nll),
    )


def test_the_study_recommends_a_function_an_envelope_or_nothing():
    exact = search(FALLING, background=(FALLING, EDGES))
    study = hepfit.background_study(exact, ["exponential", "exponential_polynomial2", "linear"], toys=400)
    assert study.recommended == ("exponential",)
    assert study.candidates["linear"].faults == ("poor fit", "spurious signal")
    assert hepfit.fit(study.model)["background_slope"].value == pytest.approx(1 / 30, rel=1e-4)

    study = hepfit.background_study(search(FALLING), ["exponential", "power_law"], toys=400, tolerance=0.4)
    assert study.recommended == tuple(study.model.workspaces) == ("exponential", "power_law")
    assert study.candidates["power_law"].bias == pytest.approx(1.3, abs=0.25)

    study = hepfit.background_study(exact, ["linear", "constant"], toys=400)
    assert (study.recommendation, study.recommended) == ("none is adequate", ())
    with pytest.raises(HepfitError, match="recommends no model"):
        study.model  # noqa: B018


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hepfit.sideband_estimate(search()), "no background to fit"),
        (lambda: hepfit.spurious_signal(search(), "exponential"), "no background template"),
        (lambda: hepfit.compare_functions(search(), ["bernstien"]), "did you mean 'bernstein'"),
        (lambda: hepfit.compare_functions(search(), ["linear", "linear"]), "listed twice"),
        (lambda: hepfit.compare_functions(Workspace(data=(COUNTS, EDGES)), ["linear"]), "region='all'"),
        (lambda: hepfit.background_study(Workspace(data=(COUNTS, EDGES), **REGIONS)), "give `signal=`"),
    ],
)
def test_bad_input_names_its_remedy(call, message):
    with pytest.raises(HepfitError, match=message):
        call()


def run(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True).stdout


def test_the_diphoton_config_follows_its_study_and_finds_the_peak(tmp_path):
    config = tmp_path / "search.yaml"
    config.write_text((PROJECT / "configs/diphoton_search.yaml").read_text().replace("toys: 2000", "toys: 200"))
    assert "(simulated data)" in run("-m", "hepfit", "run", config, "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert results["background_study"]["recommended"] == [results["sideband_estimate"]["function"]]
    assert set(results["fit_2"]["twice_delta_nll"]) == set(results["background_study"]["recovery"]["models"])
    scan = results["mass_scan"]
    assert scan["masses"][np.argmax(scan["significances"])] == pytest.approx(125, abs=1)
    assert list(tmp_path.rglob("background_study_bias.png"))


def test_the_diphoton_script_runs_the_study_and_the_scan(tmp_path):
    shown = run(PROJECT / "analyses/diphoton_search.py", "--out", tmp_path, "--toys", "200")
    assert "Background study: use" in shown
    assert {"study_spurious_signal.png", "mass_scan_limit.png"} <= {path.name for path in tmp_path.iterdir()}

"""analyses/higgs_exercise.py against an independent recomputation of the whole exercise."""

import json
import math
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "analyses" / "higgs_exercise.py"
CONVOLVED = ("ex5", "ex6", "ex7", "extra.higgs200.limit")
"""Their reference values have about four digits."""


def offsets(interval):
    return [interval.value, interval.lower - interval.value, interval.upper - interval.value]


def windows_and_counts(a):
    def summary(best, luminosity=1):
        channel = a["spectrum, 125 GeV"].channels[0]
        events = channel.counts[best.window.bins(channel.edges)].sum()
        return [best.width, best.local_significance, best.signal / luminosity, best.background / luminosity, events]

    light, heavy = (a[f"spectrum, {mass} GeV"].to_dict()["channels"]["main"] for mass in (125, 200))
    yield "totals", [light["yields"]["Higgs"], heavy["yields"]["Higgs"], light["yields"]["ZZ"], light["data"]]
    yield "ch1.cl_sb", a["12 events on 10, signal 5"].cl_sb
    yield "ch1.cl_sb_double_signal", a["12 events on 10, signal 10"].cl_sb
    for rule in ("floor", "median", "asimov"):
        yield f"ex1a.best_expected.{rule}", summary(a[f"best window, {rule}"])
        yield f"ex1c.best_expected_lumi5.{rule}", summary(a[f"best window at 5 times, {rule}"], 5)
        for step in (0.1, 0.05, 0.01):
            yield f"ex1d.lumi_5sigma.{rule}.step{step}", [*a[f"luminosity in steps of {step}, {rule}"].values()]
    yield "ex1b.best_observed", summary(a["best window on the data"])
    yield "ex1d.lumi_5sigma.floor.exact", [a["luminosity, floor"].factor, a["luminosity, floor"].width]
    yield "ex1.window_edges_7.15", [*a["best window, floor"].window]
    yield "ex1.window_edges_2.85", [*a["best window on the data"].window]

    estimate = a["side-band"]
    channel = estimate.workspace.channels[0]
    zz = next(sample for sample in channel.samples if sample.name == "ZZ")
    yield "ex2a.sideband_counts", [estimate.sideband_events, zz.histogram.values @ channel.in_sidebands]
    yield "ex2a.alpha", offsets(estimate.scale)
    yield "ex2a.alpha_rebin10", a["side-band, bins merged by 10"].scale.value
    yield "ex2b.window_edges", [*estimate.window]
    yield "ex2b.b_scaled", offsets(estimate.background)
    for key, title in (("window_counts", "simulated background"), ("window_counts_by_centre", "nearest edges")):
        count = a[f"count, {title}"]
        yield f"ex2b.{key}", [count.signal, count.background, count.events]
    for key, title in {
        "ch1.expected": "12 events on 10, signal 5",
        "ch1.observed": "12 events on 10, signal 5",
        "ex2c.expected_unscaled": "count, simulated background",
        "ex2c.expected_unscaled_rounded_input": "count, simulated background, rounded",
        "ex2c.expected_scaled": "count, Gaussian background, rounded",
        "ex2c.expected_scaled_unrounded": "count, Gaussian background",
        "ex2c.expected_scaled_no_uncertainty": "count, scaled background, rounded",
        "ex2c.observed_unscaled": "count, simulated background",
        "ex2c.observed_scaled": "count, Gaussian background, rounded",
    }.items():
        count = a[title]
        yield key, [count.p_value, count.observed] if "observed" in key else [count.expected_p_value, count.expected]
    for n in (3, 4):
        for method in ("garwood", "likelihood_ratio", "bayes_central", "bayes_shortest"):
            interval = a[f"{n} events, {method}"]
            yield f"poisson.n{n}.{method.replace('garwood', 'classical_central')}", [interval.lower, interval.upper]


def fits_and_tests(a):
    for key, bins in (("rebin10", "merged"), ("rebin10_100to400", "100 to 400 GeV"), ("rebin1", "fine")):
        fit, q0 = a[f"fit, {bins}"], a[f"q0, {bins}"].observed
        yield f"ex3a.{key}.best", [fit["alpha"].value, fit["mu"].value]
        yield f"ex3b.{key}.mu_profiled", offsets(a[f"mu, {bins}"])
        yield f"ex3b.{key}.mu_slice", offsets(a[f"mu with alpha held, {bins}"])
        yield f"ex3.{key}.alpha_profiled", offsets(a[f"alpha, {bins}"])
        yield f"ex3.{key}.min_m2lnL", a[f"least -2 ln L, {bins}"]
        yield f"ex3.{key}.q0", [q0, math.sqrt(q0)]
    fit = a["fit, merged"]
    yield "ex3.rebin10.hesse", [fit["alpha"].error, fit["mu"].error, fit.covariance.correlation()["alpha", "mu"]]
    yield "ex3.rebin10.mu_at_alpha_1.10", a["mu at alpha 1.10"].value

    yield "ex4.X_data", a["X"]
    yield "ex4.X_data_100to400", a["X, 100 to 400 GeV"]
    yield "ex4.X_data_rebin10", a["X, merged"]
    yield "ex4.X_asimov", [a["mean X at mu = 0"], a["mean X at mu = 1"]]
    x = a["distribution of X"]
    yield "ex5.median_b", x.median_background.statistic
    yield "ex5.median_sb", x.median_signal.statistic
    yield "ex5.bands_b", [*x.bands[:2], *x.bands[3:]]
    for key, experiment in (("median_b", x.median_background), ("median_sb", x.median_signal), ("data", x.data)):
        yield f"ex6.{key}", [experiment.p_value, experiment.significance]
        yield f"ex7.{key}", [experiment.cl_sb, experiment.cls]
    yield "ex6.lumi_5sigma", a["luminosity with X"].factor
    yield "ex7.limit_observed", [a["CLs+b limit, data"], a["limit, 125 GeV"].observed]
    yield "ex7.limit_expected", [a["CLs+b limit, median_background"], a["limit, 125 GeV"].expected[2]]
    yield "extra.higgs200.X_data", a["X, 200 GeV"]
    yield "extra.higgs200.limit", [a["limit, 200 GeV"].observed, a["limit, 200 GeV"].expected[2]]


def test_the_script_gives_every_reference_number(reference, quiet, tmp_path):
    script, folder = runpy.run_path(str(SCRIPT)), reference / "higgs_tutorial"
    answers = script["work_through"](folder / "Histograms_fake.root")
    ours = dict([*windows_and_counts(answers), *fits_and_tests(answers)])
    right = {}
    for key, entry in json.loads((folder / "reference.json").read_text()).items():
        tolerance = {"rel": 1.5e-3} if key.startswith(CONVOLVED) else {"rel": 2e-4 if key < "ex4" else 1e-5}
        if key == "ex6.median_b":
            tolerance["abs"] = 1e-3
        right[key] = pytest.approx(entry["recomputed"], **tolerance)
    assert ours == right
    assert str(answers["scan of mu"].intervals[0]) == "1.28 +0.65 -0.54"

    script["save_figure"](answers["best window, floor"], tmp_path / "figures" / "window.png")
    assert (tmp_path / "figures" / "window.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_file_gets_a_message(tmp_path):
    done = subprocess.run([sys.executable, SCRIPT, tmp_path / "none.root"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "where to get it" in done.stderr

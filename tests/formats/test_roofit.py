"""RooWorkspaces and HS3, against RooFit's numbers, SciPy and brute force."""

import copy
import json
import math
import time
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import integrate, stats

import hepfit
from hepfit import HepfitError

pytestmark = pytest.mark.usefixtures("quiet")

CLASSES = Path(__file__).parents[1] / "data/roofit_classes.root"
STORES = CLASSES.with_name("roofit_stores.root")
RISES = json.loads(CLASSES.with_suffix(".json").read_text())
OWN = ["gauss_exp", "low_count", "two_categories", "product_2d", "conditional", "convolution", "decay", "histfactory"]
PUBLIC = ["public/atlas_4top", "public/pyhs3_10ch"]
MENDED = {("own/two_categories", "B"): 4.7164358693}
"""By SciPy's `quad`. The reference takes one Gauss-Legendre rule across the joints of a Crystal Ball, 3e-6 off."""


def of_class(name):
    return hepfit.load(CLASSES, pdf=RISES[name]["pdf"], data=f"d_{name}")


@pytest.mark.parametrize("name", RISES)
def test_each_class_has_roofits_likelihood_and_keeps_it_when_saved(name, tmp_path):
    ws = of_class(name)
    hepfit.save(ws, tmp_path / "saved.hepfit")
    heights, again = (
        np.array([each.likelihood.twice_nll({"p": value}) for value in RISES[name]["values"]])
        for each in (ws, hepfit.load(tmp_path / "saved.hepfit"))
    )
    # ROOT's Landau density is a rational approximation.
    assert heights - heights[0] == pytest.approx(RISES[name]["rises"], abs=1e-5 if name == "landau" else 1e-6)
    assert again == pytest.approx(heights, abs=1e-9)


def test_conditional_and_global_observables_are_roofits():
    path = CLASSES.with_name("roofit_conditional.root")
    ws = hepfit.load(path)
    fit = hepfit.fit(ws)
    for name, (value, error) in json.loads(path.with_suffix(".json").read_text()).items():
        assert fit[name].value == pytest.approx(value, abs=0.02 * error)
        assert fit[name].error == pytest.approx(error, rel=0.01)
    assert hepfit.fit(ws.define(s="50 * mu"))["mu"].value == pytest.approx(fit["s"].value / 50, rel=1e-3)
    expected = hepfit.fit(ws.asimov(fit.values))["s"]
    assert (expected.value, expected.error) == pytest.approx((fit["s"].value, fit["s"].error), rel=0.05)


def test_events_in_a_tree_are_those_in_vectors():
    vectors, tree = (hepfit.load(STORES, pdf="both", data=name) for name in ("vectors", "tree"))
    assert {channel.name: len(channel.data.events) for channel in tree.channels} == {"low": 800, "high": 400}
    assert tree.likelihood.twice_nll({"p": 4.4}) == vectors.likelihood.twice_nll({"p": 4.4})


@pytest.mark.parametrize("pdf", ["in_window", "of_window", "shares_in_window", "over_window"])
def test_what_is_stated_for_a_named_range_is_refused(pdf):
    with pytest.raises(HepfitError, match=rf"'{pdf}': .* range"):
        hepfit.load(STORES, pdf=pdf, data="vectors")


def test_poisson_pdfs_of_observables_are_counts():
    ws = hepfit.load(STORES, pdf="counting", data="counts")

    def by_hand(mu, b, efficiency):
        counts = stats.poisson.logpmf([9, 11], [3 * mu * efficiency + b, 2.5 * b]).sum()
        return -2 * (counts + stats.norm.logpdf(efficiency, 1, 0.1))

    points = [{"mu": 1, "b": 4, "efficiency": 1}, {"mu": 2.5, "b": 3, "efficiency": 0.8}]
    first, second = map(ws.likelihood.twice_nll, points)
    assert second - first == pytest.approx(by_hand(**points[1]) - by_hand(**points[0]))
    assert hepfit.fit(ws)["mu"].value == pytest.approx((9 - 11 / 2.5) / 3, rel=1e-4)


def test_an_unknown_class_is_refused_with_the_object_that_uses_it():
    with pytest.raises(HepfitError, match=r"Roo\w+ '\w+', which 'uses_unknown' uses: hepfit does not know"):
        hepfit.load(CLASSES, pdf="uses_unknown", data="d_landau")


def test_a_workspace_without_a_model_config_asks_what_to_fit():
    with pytest.raises(HepfitError, match="`pdf`"):
        hepfit.load(CLASSES)


@pytest.mark.parametrize("suffix", [".root", ".json"])
@pytest.mark.parametrize("name", [f"own/{name}" for name in OWN] + PUBLIC)
def test_reference_models(reference, name, suffix):
    right = json.loads((reference / "models/reference.json").read_text())["hs3"][name]
    ws = hepfit.load(reference / f"models/hs3/{name}{suffix}")
    start = ws.likelihood.twice_nll(right["points"]["start"])
    rises = right.get("numpy_twice_nll_minus_start") or right["twice_nll_minus_start"]
    for point in "AB":
        rise = ws.likelihood.twice_nll(right["points"][point]) - start
        assert rise == pytest.approx(MENDED.get((name, point), rises[point]), abs=1e-6)

    fit = hepfit.fit(ws)
    for parameter, value in right["best_fit"].items():
        assert fit[parameter].value == pytest.approx(value, abs=0.01 * right["errors"][parameter])
    if "significance" in right:
        assert hepfit.significance(ws, method="asymptotic").observed == pytest.approx(right["significance"], abs=0.005)
    if right.get("limit"):
        assert hepfit.upper_limit(ws, method="asymptotic").observed == pytest.approx(right["limit"], rel=0.005)


def test_the_low_count_model_in_the_short_form(reference):
    stored = json.loads((reference / "models/hs3/own/low_count.json").read_text())
    masses = np.ravel(next(data for data in stored["data"] if data["type"] == "unbinned")["entries"])
    ws = hepfit.Workspace(
        data=hepfit.Events({"m": masses}),
        variable="m",
        fit_range=(100, 160),
        signal=hepfit.Shape("gaussian", mass=125, sigma=2, events=1),
        background=hepfit.Shape("exponential"),
    )
    assert hepfit.upper_limit(ws, method="asymptotic").observed == pytest.approx(6.764, rel=0.005)
    toys = hepfit.upper_limit(ws, rng=1)
    assert toys.observed == pytest.approx(6.81, abs=3 * math.hypot(0.03, toys.observed_error))


@pytest.mark.parametrize("name", ["atlas_hww_root5.root", "untyped_distribution.json"])
def test_files_that_root_cannot_read_either_are_refused(reference, name):
    with pytest.raises(HepfitError):
        hepfit.load(reference / "models/hs3/refuse" / name)


# Files of our own


def two_observables():
    """A mass whose width is each event's own error, on a flat background."""
    rng = np.random.default_rng(1)
    errors = rng.uniform(0.5, 1.5, 200)
    masses = np.append(rng.normal(5, errors[:80]), rng.uniform(0, 10, 120))
    axes = [{"name": "m", "min": 0, "max": 10}, {"name": "dm", "min": 0.5, "max": 1.5}]
    starts = {"mu": 1, "mean": 5, "b": 120}
    return {
        "metadata": {"hs3_version": "0.2"},
        "functions": [{"name": "s", "type": "product", "factors": ["mu", 80]}],
        "distributions": [
            {"name": "peak", "type": "gaussian_dist", "x": "m", "mean": "mean", "sigma": "dm"},
            {"name": "errors", "type": "uniform_dist", "x": ["dm"]},
            {"name": "signal", "type": "product_dist", "factors": ["peak", "errors"]},
            {"name": "flat", "type": "uniform_dist", "x": ["m", "dm"]},
            {"name": "model", "type": "mixture_dist", "summands": ["signal", "flat"], "coefficients": ["s", "b"]},
        ],
        "data": [{"name": "data", "type": "unbinned", "axes": axes, "entries": np.c_[masses, errors].tolist()}],
        "parameter_points": [
            {"name": "default_values", "parameters": [{"name": name, "value": value} for name, value in starts.items()]}
        ],
        "likelihoods": [{"name": "likelihood", "distributions": ["model"], "data": ["data"]}],
        "analyses": [{"name": "analysis", "likelihood": "likelihood", "parameters_of_interest": ["mu"]}],
    }


def loaded(document, folder):
    (folder / "model.json").write_text(json.dumps(document))
    return hepfit.load(folder / "model.json")


def test_a_conditional_density_is_normalised_for_each_event(tmp_path):
    document = two_observables()
    masses, errors = np.array(document["data"][0]["entries"]).T
    masses, errors = masses[(masses > 0) & (masses < 10)], errors[(masses > 0) & (masses < 10)]

    def plain(mu, mean, b):
        peak = stats.truncnorm.pdf(masses, -mean / errors, (10 - mean) / errors, mean, errors)
        return 2 * (80 * mu + b - np.log(80 * mu * peak + b / 10).sum())

    likelihood = loaded(document, tmp_path).likelihood
    first, second = {"mu": 1, "mean": 5, "b": 120}, {"mu": 0.4, "mean": 8.5, "b": 150}
    rise = likelihood.twice_nll(second) - likelihood.twice_nll(first)
    assert rise == pytest.approx(plain(**second) - plain(**first), abs=1e-6)


def test_several_observables_are_drawn_along_the_first(tmp_path):
    ws = loaded(two_observables(), tmp_path)
    ax = hepfit.fit(ws).plot()
    assert ax.get_xlim() == (0, 10)
    assert hepfit.fit(ws.asimov({"mu": 2})).values["mu"] == pytest.approx(2, rel=0.005)
    pyplot.close("all")


def test_a_product_of_two_observables_is_normalised_over_both(tmp_path):
    document = two_observables()
    document["distributions"][2] = {"name": "signal", "type": "generic_dist", "expression": "exp(-m * dm / mean)"}
    masses, errors = np.array(document["data"][0]["entries"]).T
    masses, errors = masses[(masses > 0) & (masses < 10)], errors[(masses > 0) & (masses < 10)]

    def plain(mean):
        total, _ = integrate.dblquad(lambda dm, m: math.exp(-m * dm / mean), 0, 10, 0.5, 1.5)
        return -2 * np.log(80 * np.exp(-masses * errors / mean) / total + 12).sum()

    likelihood = loaded(document, tmp_path).likelihood
    assert likelihood.twice_nll({"mean": 2}) - likelihood.twice_nll() == pytest.approx(plain(2) - plain(5), abs=1e-6)


# Cards


@pytest.fixture
def envelopes(reference):
    return hepfit.load(reference / "cards/corners_workspaces/envelope_two_channels.txt", mass=122)


def test_a_fit_takes_the_best_of_all_indices(envelopes):
    choices = envelopes.model.choices
    assert len(choices) == 2
    first, second = choices
    held = {
        (one, other): hepfit.fit(envelopes.fix({first: one, second: other}))
        for one in choices[first]
        for other in choices[second]
    }
    best, fit = min(held, key=lambda key: held[key].twice_nll), hepfit.fit(envelopes)
    assert (fit.values[first], fit.values[second]) == best
    assert fit.twice_nll == pytest.approx(held[best].twice_nll, abs=1e-4)


def test_a_peak_that_is_narrow_for_its_bins_is_noted_and_can_be_integrated(tmp_path):
    edges = np.linspace(0, 10, 6)
    document = two_observables()
    document["distributions"] = [
        {"name": "signal", "type": "gaussian_dist", "x": "m", "mean": 5, "sigma": 0.5},
        {"name": "flat", "type": "uniform_dist", "x": ["m"]},
        document["distributions"][-1],
    ]
    contents = 24 + 80 * np.diff(stats.norm.cdf(edges, 5, 0.5))
    axes = [{"name": "m", "edges": edges.tolist()}]
    document["data"] = [{"name": "data", "type": "binned", "axes": axes, "contents": contents.tolist()}]
    ws = loaded(document, tmp_path)
    assert any("rebin(1) integrates" in note for note in ws.notes)
    assert hepfit.fit(ws.rebin(1)).values["mu"] == pytest.approx(1, abs=1e-4)


# Mangled files


def survives(path, **options):
    """Whether it loads. Nothing but HepfitError may say that it does not."""
    start = time.process_time()
    try:
        hepfit.load(path, **options)
    except HepfitError:
        return False
    finally:
        assert time.process_time() - start < 30
    return True


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 5)):
            yield value, key
            yield from places_in(value[key])


@pytest.mark.parametrize("name", ["two_categories", "histfactory", "decay", "conditional"])
def test_mangled_hs3_gives_only_our_error(reference, name, tmp_path):
    rng, whole = np.random.default_rng(1), json.loads((reference / f"models/hs3/own/{name}.json").read_text())
    strange = [None, True, -1, 0, 1e300, 10**400, "", "mu", "model", [], [[]], ["mu", 1], {}, {"name": 3}]
    outcomes = set()
    for _ in range(150):
        document = copy.deepcopy(whole)
        places = list(places_in(document))
        holder, key = places[rng.integers(len(places))]
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = strange[rng.integers(len(strange))]
        (tmp_path / "model.json").write_text(json.dumps(document))
        outcomes.add(survives(tmp_path / "model.json"))
    assert outcomes == {True, False}


def test_mangled_workspaces_give_only_our_error(tmp_path):
    """The file is not compressed, so that the changes reach the objects."""
    rng, whole = np.random.default_rng(1), CLASSES.with_name("roofit_plain.root").read_bytes()
    start = whole.index(b"RooWorkspace")
    outcomes = set()
    for _ in range(200):
        content = bytearray(whole)
        for place in rng.integers(start, len(whole) // 2, 3):
            content[place : place + 4] = [b"\xff" * 4, b"\x7f\xff\xff\xff", bytes(4), rng.bytes(4)][rng.integers(4)]
        (tmp_path / "model.root").write_bytes(content)
        outcomes.add(survives(tmp_path / "model.root"))
    assert outcomes == {True, False}

"""Model recovery, against closed forms and the lessons' reference."""

import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import uproot
from matplotlib.figure import Figure
from pytest import approx
from scipy import stats

import hepfit
from hepfit import HepfitError, HepfitWarning, Shape, Workspace
from hepfit.cli import main

EDGES = np.linspace(100, 160, 61)
MEAN = 1e4 * np.diff(stats.truncexpon.cdf(EDGES, 2, 100, 30))
FUNCTIONS = {"exp": "exponential", "power": "power_law", "linear": "linear"}


@pytest.fixture(scope="module")
def lessons(reference):
    entries = json.loads((reference / "lessons/reference.json").read_text())
    return {key.removeprefix("recovery."): entry for key, entry in entries.items()}


def backgrounds(data=MEAN):
    signal = Shape("gaussian", mass=125, sigma=2, events=1)
    search = Workspace(data=(data, EDGES), signal=signal, background=Shape("exponential"), window=(120, 130))
    return {key: search.with_background(function) for key, function in FUNCTIONS.items()}


def counts(*means):
    return {str(mean): Workspace(background=[mean]) for mean in means}


def count(**options):
    return Workspace(signal=[100], background={"b": [10_000]}, **options)


def assert_fractions(found, right, toys):
    right = np.array(right)
    assert (np.abs(found - right) <= 4 * np.sqrt(np.maximum(right * (1 - right), 1 / toys) / toys)).all()


def test_one_bin(lessons):
    result = hepfit.recovery(counts(10, 15, 22), toys=20_000)
    assert_fractions(result.confusion, lessons["one_bin"]["confusion"], 20_000)
    assert (result.poi, result.pulls, result.failed_toys) == (None, {}, 0)


def test_nested_models_by_every_criterion(lessons):
    edges = np.linspace(-1, 1, 21)
    flat = Workspace(background=Shape("constant", edges=edges, events={"start": 1e4}))
    linear = Workspace(background=Shape("linear", edges=edges, events={"start": 1e4}, c1={"start": 0.035}))
    result = hepfit.recovery({"flat": flat, "linear": linear}, toys=5000)
    for criterion, key in {"aic": "aic", "likelihood": "nll", "bic": "bic_events", "bic_bins": "bic_bins"}.items():
        right = [lessons["nested"][source][key]["theory"] for source in result.models]
        assert_fractions(result.by(criterion).confusion[:, 1], right, 5000)


@pytest.mark.parametrize(("pull", "toys"), [("profile", 5000), ("fisher", 300)])
def test_background_functions(lessons, pull, toys):
    right, models = lessons["background_functions"], backgrounds()
    result, both = hepfit.recovery(models, toys=toys, pull=pull), 1 / (1 / toys + 1 / 5000)
    chosen = hepfit.recovery({key: model.fix(mu=0) for key, model in models.items()}, toys=toys).confusion
    assert_fractions(chosen, [right[key]["chosen"] for key in FUNCTIONS], both)
    assert result.truth["power"]["background_index"] == approx(right["power"]["shape"], rel=1e-5)
    for key, pulls in result.pulls.items():
        assert_fractions([p.coverage for p in pulls.values()], right[key]["cover68_single"], both)
        assert_fractions(result.envelope[key].coverage, right[key]["cover68_envelope"], both)
        assert result.envelope[key].mean == approx(right[key]["envelope_pull_mean"], abs=4 / both**0.5)
        if pull == "fisher":
            assert [p.mean for p in pulls.values()] == approx(right[key]["pull_mean"], abs=4 / both**0.5)
            assert [p.width for p in pulls.values()] == approx(right[key]["pull_sd"], abs=3 / both**0.5)
    assert result.pulls["exp"]["power"].bias == approx(48.4, abs=4 * 37.3 / toys**0.5)


@pytest.mark.parametrize("pull", ["profile", "hessian"])
def test_a_shifted_background_biases_the_signal(pull):
    models = {"right": count(), "low": Workspace(signal=[100], background=[9900])}
    found = hepfit.recovery(models, toys=1000, pull=pull).pulls["right"]["low"]
    assert (found.mean, found.width, found.bias) == approx((1, 1, 1), abs=0.13)
    assert found.coverage == approx(stats.norm.cdf(2) - 0.5, abs=4 * found.coverage_error)
    assert (found.mean_error, found.width_error) == approx((1000**-0.5, 2000**-0.5), rel=0.15)


def test_auxiliary_data_are_drawn_and_shared_by_name():
    models = {key: count(systematics={name: {"b": 0.03}}) for key, name in zip("abc", "xxy", strict=True)}
    with pytest.warns(HepfitWarning, match="to compare signals"):
        pulls = hepfit.recovery(models, toys=1000, truth={"a": {"x": 1}, "b": {"x": 1}}).pulls["a"]
    assert pulls["a"].values == approx(pulls["b"].values, abs=1e-4)
    assert (pulls["a"].mean, pulls["a"].width) == approx((0, 1), abs=0.13)
    assert pulls["c"].bias == approx(3, abs=0.4)
    assert np.corrcoef(pulls["a"].values, pulls["c"].values)[0, 1] == approx(0.1, abs=0.13)


@pytest.mark.parametrize(
    ("rule", "variance"), [(2, 0), ((0, 4), 16 / 12), (stats.expon(scale=2), 4), ("covariance", 1)], ids=range(4)
)
def test_truth_is_fixed_or_sampled(rule, variance):
    free = Workspace(data=[10_200], signal=[100], background=[10_000], poi=[])
    truth = rule if rule == "covariance" else {"mu": rule}
    result = hepfit.recovery({"free": free, "fixed": free.fix(mu=2)}, toys=2000, truth={"free": truth}, poi="mu")
    assert -2 * result.landscapes["free"][:, 1].mean() == approx(1 + variance, rel=0.13)
    assert result.truth["free"]["mu"] == approx(2, abs=0.2)
    assert (result.pulls["free"]["free"].mean, result.pulls["free"]["free"].width) == approx((0, 1), abs=0.09)


def test_ties_are_shared_and_counted():
    result = hepfit.recovery({"a": Workspace(background=[5]), "b": Workspace(background=[5])}, toys=100)
    assert (result.confusion.tolist(), result.ties.tolist()) == ([[0.5, 0.5]] * 2, [100, 100])
    assert "200 tied" in repr(result)


def test_impossible_toys_lose_and_do_not_cover():
    models = {"none": Workspace(signal=[1, 0], background=[20, 0]), "some": Workspace(background=[20, 1])}
    with pytest.warns(HepfitWarning, match="have no pull"):
        result = hepfit.recovery(models, toys=1000, criterion="likelihood")
    assert_fractions(result.confusion[1, 1], 1 - np.exp(-1), 1000)
    found = result.pulls["some"]["none"]
    assert found.failed_toys == round(1000 * result.confusion[1, 1])
    assert found.coverage < np.exp(-1)
    json.dumps(result.to_dict(), allow_nan=False)


def test_failures_are_counted():
    model = Workspace(signal=[0, 1], background=[20, 0]).fix(mu=0)
    with pytest.warns(HepfitWarning, match="choose no model"):
        result = hepfit.recovery({"a": model}, toys=1000, truth={"mu": 1})
    assert_fractions(result.failures / 1000, 1 - np.exp(-1), 1000)
    assert result.confusion[0, 0] + result.failed_toys / 1000 == approx(1)
    assert (result.valid, "(failures)" in repr(result)) == (False, True)


def test_blinded_data_change_nothing():
    results = [
        hepfit.recovery({key: model.blind() for key, model in backgrounds(data).items()}, toys=20)
        for data in (MEAN, MEAN + 50 * (np.abs(EDGES[1:] - 125) < 3))
    ]
    assert results[0].truth["exp"]["background_events"] == approx(1e4, rel=1e-4)
    assert results[0].landscapes["power"] == approx(results[1].landscapes["power"], abs=1e-4)


def test_the_same_toys_anywhere(tmp_path):
    models, options = backgrounds(), {"toys": 50, "truth": {"mu": (0, 50)}, "envelope": ["exp", "power"]}
    first = hepfit.recovery(models, **options)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            again = hepfit.recovery(models, executor=pool, checkpoint=tmp_path / "toys", **options)
            assert pickle.loads(pickle.dumps(again)).to_dict() == first.to_dict()
    assert hepfit.recovery(models, rng=1, **options).to_dict()["pulls"] != first.to_dict()["pulls"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": [count()]}, "workspaces by name"),
        ({"models": {"a": count(), "b": Workspace(background=[1, 2])}}, "different bins"),
        ({"criterion": "aicc"}, "did you mean 'aic'"),
        ({"truth": {"muu": 1}}, "did you mean 'mu'"),
        ({"truth": {"b": {"mu": 1}}}, "unknown model"),
        ({"truth": {"mu": (2, 1)}}, "must be a range"),
        ({"truth": {"mu": "big"}}, "truth of 'mu'"),
        ({"truth": {"mu": -200}}, "negative yield"),
        ({"envelope": ["b"]}, "in envelope"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(HepfitError, match=message):
        hepfit.recovery(**{"models": {"a": count()}, **options})


def test_figures_show_the_numbers():
    result = hepfit.recovery(dict(zip(["$a", "_b", "c"], backgrounds().values(), strict=True)), toys=30)
    axes = {show: result.plot(Figure().add_subplot(), show=show) for show in ("confusion", "landscapes", "pulls")}
    assert axes["confusion"].images[0].get_array().tolist() == result.confusion.tolist()
    assert axes["landscapes"].lines[0].get_xydata() == approx(result.landscapes["$a"][:, :2])
    assert list(axes["pulls"].lines[0].get_xdata()) == [pulls["$a"].mean for pulls in result.pulls.values()]
    pulls = result.pulls["c"]["c"]
    points = pulls.plot(Figure().add_subplot()).containers[0][0]
    assert np.average(points.get_xdata(), weights=points.get_ydata()) == approx(pulls.values.mean(), abs=0.1)
    for ax in axes.values():
        ax.figure.draw_without_rendering()


def test_the_manual(tmp_path, capsys):
    page, names = (Path(__file__).parents[2] / "docs/explanation/background-functions.md").read_text("utf-8"), {}
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    exec(blocks["python"].replace("result.plot()", ""), names)
    assert names["result"].envelope["exponential"].coverage == approx(0.68, abs=0.06)
    with uproot.recreate(tmp_path / "diphoton.root") as file:
        file["data"] = names["counts"] * 1.0, EDGES
    config = tmp_path / "config.yaml"
    config.write_text(blocks["yaml"].replace("2000", "20"))
    command = blocks["sh"].removeprefix("hepfit ").replace("config.yaml", str(config))
    for words in (f"run {config} --out {tmp_path}/out", f"{command} --json"):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="0"):
            main(words.split())
    assert json.loads(capsys.readouterr().out)["models"] == ["exponential", "power_law"]
    assert len(list((tmp_path / "out").glob("recovery*.png"))) == 3

"""Unfolding, against the reference, closed forms and a general-purpose optimiser."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import integrate, optimize, stats

import hepfit
from hepfit import HepfitError, HepfitWarning, unfold

pytestmark = pytest.mark.usefixtures("quiet")
EDGES = np.linspace(0, 3, 11)
IDEAL = stats.norm.ppf((np.arange(5000) + 0.5) / 5000, 1.4, np.hypot(0.25, 0.2))
FEW = IDEAL[5::10]


@pytest.fixture(scope="module")
def answers(reference):
    return json.loads((reference / "lessons/reference.json").read_text())


def events(reference, name):
    return np.loadtxt(reference / f"lessons/{name}.csv", delimiter=",", skiprows=1).T[:2]


def test_the_smeared_sample(reference, answers):
    result, known = unfold(*events(reference, "smeared"), EDGES), answers["smeared.fit"]
    assert result.fractions == pytest.approx(known["flat"], abs=2e-4)
    assert result.support == pytest.approx(known["support"], rel=1e-6)
    assert np.sqrt(result.covariance.diagonal()) == pytest.approx(known["sd_zero_bins_fixed"], rel=0.01)
    intervals = [result.interval(k) for k in range(10)]
    assert [i.lower for i in intervals] == pytest.approx(known["profile_lo"], rel=0.01)
    assert [i.upper for i in intervals] == pytest.approx(known["profile_hi"], rel=0.01)
    assert list(result.upper_limits) == [0, 1, 8, 9]
    with pytest.warns(HepfitWarning, match=r"\[1.2, 1.5\)', '\[1.8, 2.1\)"):
        bias = result.binning_bias()
    assert bias.hat == pytest.approx(known["hat"], abs=1e-3)
    assert bias.shift == pytest.approx(known["shift"], abs=1e-3)
    assert {k: round(bias.z[k], 1) for k in bias.flagged} == {4: -2.1, 6: 2.6}
    assert [k for k, z in enumerate(bias.z) if z is None] == [0, 1, 8, 9]
    assert bias.n_crit[4] == pytest.approx(5000 / bias.z[4] ** 2)
    held_out = events(reference, "smeared_held_out")
    assert result.score(*held_out) > unfold(*events(reference, "smeared"), EDGES[::2]).score(*held_out)


def test_errors_of_each_event(reference, answers):
    result = unfold(*events(reference, "smeared_per_event"), EDGES)
    assert result.fractions == pytest.approx(answers["smeared_per_event.fit"]["flat"], abs=2e-4)


def test_unlimited_data(answers):
    known, x = answers["smeared.unlimited_data"], np.linspace(-1, 4, 1001)
    weights = stats.norm.pdf(x, 1.4, np.hypot(0.25, 0.2))
    bias = unfold(x, 0.2, EDGES, weights=weights).binning_bias()
    assert bias.flat == pytest.approx(known["flat"], abs=2e-4)
    assert bias.hat == pytest.approx(known["hat"], abs=1e-3)
    flat, hat = bias.flat[4] - known["truth"][4], bias.hat[4] - known["truth"][4]
    assert 4 < flat / hat < 5
    assert 650 < len(IDEAL) * (unfold(IDEAL, 0.2, EDGES).errors[4] / flat) ** 2 < 800


def test_sure_categories_are_multinomial():
    with pytest.warns(HepfitWarning, match="less than one event supports 'tau'"):
        result = unfold(likelihoods=np.repeat(np.eye(4), [60, 39, 1, 0], axis=0), categories=["e", "mu", "pi", "tau"])
    p = np.array([0.6, 0.39, 0.01, 0])
    assert result.fractions == pytest.approx(p, abs=1e-6)
    assert result.covariance == pytest.approx((np.diag(p) - np.outer(p, p)) / 100, abs=1e-7)
    assert result.upper_limit("tau") == pytest.approx(1 - np.exp(-3.8415 / 200), rel=1e-3)
    rare = result.interval("pi")
    rises = 2 * (stats.binom.logpmf(1, 100, 0.01) - stats.binom.logpmf(1, 100, [rare.lower, rare.upper]))
    assert rises == pytest.approx(1, abs=2e-3)
    assert result.rebin(2).errors == pytest.approx(np.sqrt(0.99 * 0.01 / 100), rel=1e-4)
    assert result.propagate(lambda f: np.log(f[0] / f[1])).errors == pytest.approx(np.sqrt(1 / 60 + 1 / 39), rel=1e-4)
    assert result.score(likelihoods=np.eye(4)[:2], weights=[3, 1]) == pytest.approx(np.log(p[:2]) @ [0.75, 0.25])
    assert json.loads(json.dumps(result.to_dict()))["upper_limits"][:3] == [None] * 3


def test_all_events_in_one_bin():
    result = unfold(np.full(50, 0.5), 0.01, [0, 1, 2])
    assert result.fractions.tolist() == [1, 0]
    assert result.interval(0).lower == pytest.approx(np.exp(-0.01), rel=1e-4)
    assert result.rebin(2).values == [1]


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_weights_have_the_sandwich_covariance(unit):
    first, weights = np.arange(1000) < 200, np.where(np.arange(1000) < 100, 5.0, 1.0)
    result = unfold(likelihoods=np.c_[first, ~first], weights=unit * weights)
    p = weights @ first / weights.sum()
    error = np.linalg.norm(weights * (first - p)) / weights.sum()
    assert (result.fractions[0], result.errors[0]) == pytest.approx((p, error), rel=1e-4)
    assert result.interval(0).error == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize("smoothness", [1e3, 1e6])
@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # from the oracle, in older scipy
def test_the_penalty_acts_on_fractions_that_sum_to_one(smoothness):
    table = np.diff(stats.norm.cdf(EDGES, FEW[:, None], 0.2)) + 1e-300
    best = optimize.minimize(
        lambda f: (smoothness / 2 * np.sum(np.diff(f, 2) ** 2) - np.log(table @ f).sum()) / 500,
        np.full(10, 0.1),
        bounds=[(1e-12, 1)] * 10,
        constraints={"type": "eq", "fun": lambda f: f.sum() - 1},
        tol=1e-13,
    )
    assert unfold(FEW, 0.2, EDGES, smoothness=smoothness).fractions == pytest.approx(best.x, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"components": "hat"}, {"components": "hat", "log": True}])
def test_a_table_on_a_grid_agrees_with_gaussian_errors(options):
    grid, edges = np.linspace(0, 3, 601), [0.3, 0.9, 1.2, 1.6, 2, 3]
    table = unfold(likelihoods=stats.norm.pdf(grid, FEW[:, None], 0.2), grid=grid, edges=edges, **options)
    direct = unfold(FEW, 0.2, edges, **options)
    assert table.fractions == pytest.approx(direct.fractions, abs=1e-4)
    assert table.interval(2).error == pytest.approx(direct.errors[2], rel=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_bins_far_finer_than_the_errors_reach_the_maximum(seed):
    measured, edges = np.random.default_rng(seed).normal(1.4, 1, 30), np.linspace(0, 3, 41)
    table = np.diff(stats.norm.cdf(edges, measured[:, None]))
    slopes = (1 / (table @ unfold(measured, 1, edges).fractions)) @ table
    assert slopes.max() == pytest.approx(30, abs=1e-3)


def test_bins_flat_in_the_logarithm():
    edges = np.geomspace(0.3, 3, 6)
    u = np.linspace(np.log(edges[:-1]), np.log(edges[1:]), 101)
    table = integrate.simpson(stats.norm.pdf(np.exp(u), FEW[:, None, None], 0.2), dx=0.01, axis=1)
    result = unfold(FEW, 0.2, edges, log=True)
    assert result.fractions == pytest.approx(unfold(likelihoods=table, edges=edges).fractions, abs=1e-4)
    assert result.score(FEW, 0.2) == pytest.approx(np.log(table @ result.fractions).mean(), abs=1e-4)


@pytest.mark.parametrize("components", ["flat", "hat"])
def test_an_event_far_outside_counts_in_the_nearest_bin(components):
    with pytest.warns(HepfitWarning, match="1 of 501 events are measured outside 0 to 3"):
        result = unfold(np.append(FEW, 1e4), 0.2, EDGES, components=components)
    assert result.fractions[-1] == pytest.approx(1 / 501, rel=0.15)
    assert -np.inf < result.score([-1e3], 0.2) < -1e7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"measured": [1, np.nan]}, r"measured\[1\] is nan"),
        ({"error": [0.1, 0]}, r"error\[1\] is 0"),
        ({"error": [1, 1, 1]}, "3 entries for 2 events"),
        ({"weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"edges": [0, 2, 1]}, "rising order"),
        ({"edges": None}, "`edges` are missing"),
        ({"log": True}, "no logarithm"),
        ({"components": "hats"}, "did you mean 'hat'"),
        ({"smoothness": -1}, "cannot be negative"),
        ({"likelihoods": [[1, 1]]}, "give either"),
        ({"measured": None, "error": None, "likelihoods": [[1, 0], [0, 0]]}, "event 1 has no likelihood"),
        ({"measured": None, "error": None, "likelihoods": [[1, 1], [2, 2]]}, "cannot tell"),
        ({"measured": None, "error": None, "likelihoods": [[1, 2, 1]], "grid": [0, 1, 1.5]}, "does not cover"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(HepfitError, match=message):
        unfold(**{"measured": [0.5, 1.5], "error": 0.1, "edges": [0, 1, 2]} | changes)


def test_the_manual_and_the_figures():
    code = re.search(
        r"```python\n(.*?)```", (Path(hepfit.__file__).parents[1] / "docs/how-to/unfold.md").read_text(), re.S
    )
    names = {"ax": Figure().add_subplot()}
    exec(code[1].replace(".plot(", ".plot(ax, "), names)
    result = names["spectrum"]
    assert names["ax"].patches[0].get_data().values == pytest.approx(result.fractions)
    bias = result.binning_bias()
    panel = bias.plot(Figure().add_subplot()).figure.axes[1]
    assert [line.get_ydata()[0] for line in panel.lines] == [z for z in bias.z if z is not None]

"""Least squares and turn-on curves, against iminuit's results and closed forms."""

import json
import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import hepfit
from hepfit import HepfitError, HepfitWarning, efficiency_fit, least_squares

X = np.linspace(0, 10, 21)
Y = 1 - 2 * X + np.random.default_rng(0).normal(0, 0.5, 21)
PASSED = np.random.default_rng(1).binomial(400, 0.9 * stats.norm.cdf(X, 4, 1.2))
LINES = ["a + b * x", lambda x, a, b: a + b * x]
LESSON = runpy.run_path(str(Path(__file__).parents[2] / "analyses/turn_on.py"))
COUNTS = LESSON["X"], LESSON["PASSED"], LESSON["TOTAL"]


@pytest.fixture(scope="module")
def answers(reference):
    return json.loads((reference / "lessons/reference.json").read_text())


def assert_reproduces(fit, answer):
    assert (fit.chi2, fit.ndof, fit.p_value) == pytest.approx([answer[k] for k in ("minimum", "ndof", "p")], abs=1e-3)
    for name, error in answer["errors"].items():
        assert fit[name].value == pytest.approx(answer["values"][name], abs=0.02 * error)
        assert fit[name].error == pytest.approx(error, rel=0.01)
        found = hepfit.interval(fit, name)
        offsets = [found.lower - found.value, found.upper - found.value]
        assert offsets == pytest.approx(answer["profile_offsets"][name], rel=0.01)


@pytest.mark.parametrize("model", LINES)
def test_reference_line(reference, answers, model):
    points = np.loadtxt(reference / "lessons/line.csv", delimiter=",", skiprows=1).T
    assert_reproduces(least_squares(*points, model, start=answers["line"]["start"]), answers["line"])


def peak(x, a, b, ng, d, sigma):
    return a * np.exp(-x / b) + ng * np.exp(-((x - d) ** 2) / (2 * sigma**2))


@pytest.mark.parametrize("model", [peak, "a * exp(-x / b) + ng * exp(-(x - d)^2 / (2 * sigma^2))"])
def test_reference_peak(reference, answers, model):
    answer = answers["peak_large.least_squares"]
    counts, edges = np.histogram(np.loadtxt(reference / "lessons/peak_large_events.csv", skiprows=1), 20, (0, 2))
    fit = least_squares(edges[1:] - 0.05, counts, counts**0.5, model, answer["start"], bounds=answer["limits"])
    assert_reproduces(fit, answer)


def test_reference_logit_line(answers):
    fit, answer = LESSON["logit_line"](1e-3), answers["turn_on.logit_line"]
    anova = fit.anova
    found = [fit["a"].value, fit["b"].error, anova.ss_regression, anova.ms_residual, anova.f, anova.p_value]
    assert found == pytest.approx([answer[k] for k in ("a", "b_err", "ss_reg", "ms_res", "F", "p")], rel=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_reference_turn_on_rising_and_falling(answers, sign):
    fit, answer = efficiency_fit(sign * COUNTS[0], *COUNTS[1:]), answers["turn_on.binomial"]
    found = [sign * fit["midpoint"].value, fit["midpoint"].error, -sign / fit["width"].value, fit.twice_nll]
    found += [fit.goodness_of_fit.p_value, fit.constant_test.p_value, np.sum(fit.pulls**2)]
    keys = "x50", "x50_err", "a", "deviance", "p_deviance", "p_lrt", "pearson"
    assert found == pytest.approx([answer[key] for key in keys], rel=1e-3)


@pytest.mark.parametrize("model", ["1 / (1 + exp(a * x + b))", lambda x, a, b: 1 / (1 + math.exp(a * x + b))])
def test_reference_turn_on_of_ones_own(answers, model):
    fit, answer = efficiency_fit(*COUNTS, model), answers["turn_on.binomial"]
    found = [fit["a"].value, fit["a"].error, fit.covariance.correlation()["a", "b"], fit.interval("a").lower]
    expected = [answer["a"], answer["a_err"], answer["corr"], answer["a"] + answer["minos"]["a"][0]]
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("model", LINES)
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (0, 1e-9), (1e4, 1e6)])
def test_scatter_gives_consistent_errors(model, offset, unit):
    fit, known = least_squares(X + offset, unit * Y, None, model), stats.linregress(X + offset, unit * Y)
    t = stats.t.ppf(stats.norm.cdf(1), len(X) - 2)
    found = [fit["b"].value, fit["b"].error, hepfit.interval(fit, "b").error, fit.anova.p_value]
    assert found == pytest.approx([known.slope, known.stderr, t * known.stderr, known.pvalue], rel=2e-3, abs=0)
    assert hepfit.scan(fit, "b", [known.slope + 2 * known.stderr]).twice_delta_nll == pytest.approx([4], rel=5e-3)
    band = fit.band([5 + offset])
    assert band.upper - band.value == pytest.approx([t * fit.scatter / 21**0.5], rel=2e-2, abs=0)
    assert fit.goodness_of_fit is None


def test_a_built_in_shape_finds_its_start():
    fit = least_squares(X, -30 * stats.norm.pdf(X, 6, 0.7), 0.1, "gaussian")
    assert fit.values == pytest.approx({"mass": 6, "sigma": 0.7, "events": -30}, rel=1e-4)
    assert fit.pulls == pytest.approx(0 * X, abs=1e-3)


@pytest.mark.parametrize("model", LINES)
def test_bounds_and_fixed(model):
    with pytest.warns(HepfitWarning, match="ends on a bound"):
        fit = least_squares(X, Y, 0.5, model, bounds={"b": (-1, None)})
    held = least_squares(X, Y, 0.5, model, fixed={"b": -1})
    assert (fit["b"].value, fit["b"].at_bound, held.ndof) == (-1, True, 20)
    assert [fit["a"].value, held["a"].value] == pytest.approx([np.mean(Y + X)] * 2)


@pytest.mark.parametrize("model", ["a * b * x + c", lambda x, a, b, c: a * b * x + c])
def test_degenerate_parameters_are_named(model):
    with pytest.warns(HepfitWarning, match="do not determine 'a', 'b':"):
        assert not least_squares(X, Y, 0.5, model).valid


def test_plateau_points_and_figure():
    edges = np.append(X - 0.25, 10.25)
    fit = efficiency_fit((PASSED, edges), (np.full(21, 400), edges), model="erf", plateau=True)
    for name, truth in {"midpoint": 4, "width": 1.2, "plateau": 0.9}.items():
        assert fit[name].value == pytest.approx(truth, abs=3 * fit[name].error)
    for passed, lower, upper in zip(PASSED, *fit.points[2:], strict=True):
        assert (lower, upper) == pytest.approx(stats.binomtest(passed, 400).proportion_ci(0.682689492), abs=1e-7)
    assert fit.plot(Figure().add_subplot()).lines[0].get_ydata() == pytest.approx(PASSED / 400)
    assert json.loads(json.dumps(fit.to_dict()))["constant_test"]["ndof"] == 2


def test_bare_ratios():
    with pytest.warns(HepfitWarning, match="equal weights"):
        fit = efficiency_fit(X, PASSED / 400, plateau=True)
    same = least_squares(X, PASSED / 400, None, lambda x, p, m=4, w=1: p / (1 + np.exp((m - x) / w)))
    assert [fit["midpoint"].value, fit["midpoint"].error] == pytest.approx([same["m"].value, same["m"].error], rel=1e-4)


def test_tefficiency(reference, quiet):
    fit = efficiency_fit(f"{reference}/root/uproot-issue38c.root:TEfficiencyName", model="p + 0 * x", start={"p": 0.3})
    assert [fit["p"].value, fit["p"].error] == pytest.approx([0.5, 0.5 / 4092**0.5], rel=1e-4)


def test_a_step_or_a_constant_is_not_valid():
    with pytest.warns(HepfitWarning, match="does not change with x"):
        assert not efficiency_fit(X, np.full(21, 5), 10).valid
    with pytest.warns(HepfitWarning, match="fewer than two points lie on the slope"):
        assert not efficiency_fit(X, 10 * (X > 4.2), 10).valid


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: least_squares(X, Y, X, LINES[0]), "error is 0 at point 0.*Poisson"),
        (lambda: least_squares(X, Y[1:], 1, LINES[0]), "y has 20 values"),
        (lambda: least_squares(X, Y, 1, LINES[1], {"c": 1}), "start: unknown parameter 'c'"),
        (lambda: least_squares(X, Y, 1, "a / x"), "undefined at x = 0"),
        (lambda: least_squares(X, 2 * X, None, LINES[0]), "passes through every point"),
        (lambda: efficiency_fit(X, PASSED, 100), "more than the total"),
        (lambda: efficiency_fit(X, PASSED / 7, 400), "unweighted"),
        (lambda: efficiency_fit(X, PASSED), "counts need totals"),
        (lambda: efficiency_fit(X, PASSED, 400, "sigmod"), "did you mean 'sigmoid'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(HepfitError, match=message):
        call()

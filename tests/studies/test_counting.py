"""Counts, windows and luminosities against closed forms and direct sums."""

import itertools
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy import integrate, special, stats

import hepfit
from hepfit.cli import main
from hepfit.studies.counting.tails import on_off_tail, poisson_tail, smeared_tail

EDGES = np.arange(7.0)
SIGNAL = np.array([0.1, 3.0, 5.0, 0.5, 0.0, 0.0])
BACKGROUND = np.array([4.0, 2.0, 3.0, 4.0, 10.0, 10.0])
DATA = np.array([3.0, 6.0, 8.0, 5.0, 13.0, 11.0])


def workspace(data=DATA, **options):
    histograms = {"signal": (SIGNAL, EDGES), "background": {"b": (BACKGROUND, EDGES)}}
    return hepfit.Workspace(data=None if data is None else (data, EDGES), **histograms, **{"window": (1, 3)} | options)


def asimov(s, b):
    return math.sqrt(2 * ((s + b) * math.log1p(s / b) - s))


def asimov_on_off(s, b, variance):
    """Cowan's closed form."""
    first = (s + b) * math.log((s + b) * (b + variance) / (b * b + (s + b) * variance))
    return math.sqrt(2 * (first - b * b / variance * math.log1p(variance * s / (b * (b + variance)))))


@pytest.mark.parametrize(("n", "b"), [(12, 10.0), (1, 1e-9), (500, 2.0), (3, 900.0), (12_000, 8000.0), (5000, 9000.0)])
def test_poisson_tails_do_not_underflow(n, b):
    terms = stats.poisson.logpmf(np.arange(20_000), b)
    assert poisson_tail(n, b) == approx(special.logsumexp(terms[n:]), rel=1e-9, abs=1e-10)
    assert poisson_tail(n, b, below=True) == approx(special.logsumexp(terms[:n]), rel=1e-9, abs=1e-10)


@pytest.mark.parametrize(("n", "m", "ratio"), [(4, 5, 5.0), (3, 0, 2.0), (900, 10, 10.0), (2, 3000, 1.0)])
def test_on_off_is_the_binomial_test(n, m, ratio):
    terms = stats.binom.logpmf(np.arange(n + m + 1), n + m, 1 / (1 + ratio))
    assert on_off_tail(n, m, ratio) == approx(special.logsumexp(terms[n:]), rel=1e-9, abs=1e-10)
    assert on_off_tail(n, m, ratio, below=True) == approx(special.logsumexp(terms[:n]), rel=1e-9, abs=1e-10)


@pytest.mark.parametrize(("b", "relative"), list(itertools.product([0.2, 7.0, 1000.0], [0.01, 0.2, 1.5])))
def test_a_gaussian_background_matches_a_fine_integral(b, relative):
    sigma = relative * b
    width = math.sqrt(b + sigma**2)
    means = np.linspace(max(b - 40 * sigma, 0) ** 0.5, (b + 40 * sigma) ** 0.5, 20_001) ** 2
    weights = stats.norm.pdf(means, b, sigma) / stats.norm.cdf(b / sigma)
    for z, signal in itertools.product([-4, -1, 0, 1, 3, 12], [0.0, 2 * width]):
        n = max(b + z * width, 1.5)
        for below, tail in ((False, special.gammainc), (True, special.gammaincc)):
            right = integrate.simpson(weights * tail(n, means + signal), x=means)
            assert math.exp(smeared_tail(n, b, sigma, signal, below=below)) == approx(right, rel=2e-4, abs=0)


def test_deficits_and_huge_excesses():
    none = hepfit.counting(observed=0, background=3, signal=2)
    assert (none.p_value, none.observed, none.to_dict()["observed"]) == (1, None, None)
    assert none.upper_limit == approx(math.log(20) / 2)
    assert hepfit.counting(observed=5, background=10).observed == approx(stats.norm.isf(stats.poisson.sf(4, 10)))
    huge = hepfit.counting(observed=2000, background=10)
    assert huge.log10_p_value == approx(stats.poisson.logpmf(2000, 10) / math.log(10), abs=0.01)
    assert huge.observed == approx(asimov(1990, 10), rel=1e-3)
    assert hepfit.counting(observed=12.5, background=10).p_value == approx(special.gammainc(12.5, 10))


@pytest.mark.parametrize("mean", [0.3, 0.7, 1.68, 2.67, 2.68, 10.0, 1000.66])
def test_the_expected_count(mean):
    numbers = {"signal": mean / 2, "background": mean / 2}
    assert hepfit.counting(**numbers).expected_events == stats.poisson.median(mean)
    assert hepfit.counting(**numbers, expected="floor").expected_events == math.floor(mean)
    assert hepfit.counting(**numbers, expected="asimov").expected == approx(asimov(mean / 2, mean / 2))


def test_cls_limits():
    result = hepfit.counting(observed=6, background=4.5, signal=2, cl=0.9)
    counts = [6, *stats.poisson.ppf(stats.norm.cdf([-2, -1, 0, 1, 2]), 4.5)]
    limits = np.array([result.upper_limit, *result.expected_limits])
    assert stats.poisson.cdf(counts, 4.5 + 2 * limits) / stats.poisson.cdf(counts, 4.5) == approx(0.1, rel=1e-5)

    result = hepfit.counting(observed=6, sideband_events=9, sideband_ratio=2)
    k = np.arange(7)
    with_signal = stats.poisson.cdf(6 - k, result.upper_limit) @ stats.nbinom.pmf(k, 10, 2 / 3)
    assert with_signal / stats.nbinom.cdf(6, 10, 2 / 3) == approx(0.05, rel=1e-5)
    for background in ({"background": 3, "background_uncertainty": 2}, {"sideband_events": 0, "sideband_ratio": 2}):
        assert hepfit.counting(observed=0, **background).upper_limit == approx(math.log(20), rel=1e-5)


def test_a_workspace_brings_its_side_bands():
    result = hepfit.counting(workspace(sidebands=[(4, 6)]), expected="asimov")
    assert (result.method, result.window, result.events) == ("on/off", (1, 3), 14)
    assert result.p_value == approx(stats.binom.sf(13, 14 + 24, 1 / 5), rel=1e-4)
    assert result.expected == approx(asimov_on_off(8, 6, 1.5), rel=1e-4)
    held = hepfit.counting(workspace(sidebands=[(4, 6)]).fix(alpha=1))
    assert held.p_value == approx(stats.poisson.sf(13, 5))


def test_a_workspace_brings_its_systematics():
    ws = workspace(systematics={"rate": {"b": 0.1}, "efficiency": {"signal": 0.3}})
    assert hepfit.counting(ws).background_uncertainty == approx(0.5, rel=0.01)
    samples = [
        hepfit.Sample("s", (SIGNAL, EDGES), [hepfit.NormFactor("mu")]),
        hepfit.Sample("b", (BACKGROUND, EDGES), [hepfit.StatError(errors=np.array([1, 0.6, 0.8, 1, 1, 1]))]),
    ]
    ws = hepfit.Workspace([hepfit.Channel("c", samples, (DATA, EDGES), window=(1, 3))])
    bare = hepfit.counting(observed=14, signal=8, background=5, background_uncertainty=1)
    assert hepfit.counting(ws).p_value == approx(bare.p_value)
    best = hepfit.best_window(ws)
    assert (best.window, best.background_uncertainty) == ((1, 3), approx(1))
    one_bin = hepfit.significance(ws.fit_range(1, 3).rebin(2).scale_luminosity(1), method="asymptotic")
    assert best.significance == approx(one_bin.expected, rel=1e-4)


def test_without_data_there_are_expected_results_only():
    result = hepfit.counting(workspace(None, sidebands=[(4, 6)]), expected="asimov")
    assert result.expected == approx(asimov_on_off(8, 5, 1.25), rel=1e-4)
    assert [result.to_dict()[key] for key in ("events", "observed", "p_value", "upper_limit")] == [None] * 4
    with pytest.raises(hepfit.HepfitError, match="no observed result"):
        _ = result.observed
    with pytest.raises(hepfit.HepfitError, match="blinded or missing"):
        hepfit.best_window(workspace(None), by="observed")


def test_the_best_window_is_the_best_of_all():
    every = {(i, j): asimov(SIGNAL[i:j].sum(), BACKGROUND[i:j].sum()) for i, j in itertools.combinations(range(7), 2)}
    best = hepfit.best_window(workspace())
    assert (best.window, best.significance) == (max(every, key=every.get), approx(max(every.values())))
    assert hepfit.best_window(workspace(), centre=2, widths=[2.4]).window == (1, 3)
    assert hepfit.best_window(workspace(), centre=2, widths=[2.4], snap="outwards").window == (0, 4)


def test_the_look_elsewhere_cost_of_two_nested_windows():
    options = {"by": "observed", "centre": 2, "widths": [2, 4], "toys": 400_000}
    best = hepfit.best_window(workspace(), **options)
    local = stats.poisson.sf(13, 5)
    wide = next(n for n in itertools.count() if stats.poisson.sf(n - 1, 13) <= local)
    inner = np.arange(14)
    right = local + stats.poisson.pmf(inner, 5) @ stats.poisson.sf(wide - inner - 1, 8)
    assert best.local_significance == approx(stats.norm.isf(local))
    assert best.look_elsewhere.p_value == approx(right, abs=3 * best.look_elsewhere.error)
    assert best.significance == approx(stats.norm.isf(right), abs=0.05)
    assert best.significance == hepfit.best_window(workspace(), **options).significance


@pytest.mark.parametrize("options", [{"sidebands": [(4, 6)]}, {"systematics": {"rate": {"b": 0.2}}}])
def test_toys_carry_the_uncertainty_of_the_background(options):
    ws = workspace(**options)
    local = hepfit.counting(ws).p_value
    cost = hepfit.best_window(ws, by="observed", centre=2, widths=[2], toys=200_000).look_elsewhere
    assert cost.error**2 * cost.toys == approx(local, rel=0.15)
    assert cost.trials_factor == approx(1)


def test_an_excess_beyond_the_toys_gets_a_bound():
    with pytest.warns(hepfit.HepfitWarning, match="lower bound"):
        best = hepfit.best_window(workspace(DATA + 10 * SIGNAL), by="observed", toys=1000)
    assert stats.norm.sf(best.significance) / stats.norm.sf(best.local_significance) == approx(best.windows)


def test_luminosities_by_asimov():
    ws = workspace()
    assert hepfit.discovery_luminosity(ws, statistic="count").factor == approx(25 / asimov(8, 5) ** 2)
    full = sum(asimov(s, b) ** 2 for s, b in zip(SIGNAL, BACKGROUND, strict=True))
    assert hepfit.discovery_luminosity(ws, target=3).factor == approx(9 / full, rel=1e-4)
    ws = workspace(sidebands=[(4, 6)])
    assert hepfit.discovery_luminosity(ws, statistic="simple").factor == approx(25 / full, rel=1e-4)
    on_off = hepfit.discovery_luminosity(ws, statistic="count", optimise=True)
    assert on_off.factor == approx(25 / asimov_on_off(8, 5, 1.25) ** 2, rel=1e-4)


@pytest.mark.parametrize("target", [1.0, 3.0, 5.0, 7.0])
def test_the_luminosity_is_the_first_tooth_that_reaches(target):
    n = np.arange(1, 200)
    factors = special.gammaincinv(n, 0.5) / 13
    right = factors[stats.poisson.sf(n - 1, 5 * factors) <= stats.norm.sf(target)][0]
    result = hepfit.discovery_luminosity(workspace(), statistic="count", expected="median", target=target)
    assert result.factor == approx(right, rel=1e-6)
    assert result.significance >= target


@pytest.mark.parametrize("options", [{}, {"statistic": "count"}, {"statistic": "count", "expected": "median"}])
def test_systematics_can_forbid_a_discovery(options):
    ws = workspace(systematics={"rate": {"b": 0.5}}).fit_range(1, 3).rebin(2)
    with pytest.raises(hepfit.HepfitError, match="systematic uncertainties hold"):
        hepfit.discovery_luminosity(ws, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hepfit.counting(observed=3), "needs a workspace, or `background`"),
        (lambda: hepfit.counting(observed=-1, background=2), "`observed` cannot be negative"),
        (lambda: hepfit.counting(observed=1, background=0), "must be positive"),
        (lambda: hepfit.counting(observed=1, background=math.nan), "finite"),
        (lambda: hepfit.counting(background=1, sideband_events=3, sideband_ratio=2), "or else"),
        (lambda: hepfit.counting(background=1, expected="medain"), "did you mean 'median'"),
        (lambda: hepfit.counting(workspace(), signal=2), "Workspace alone"),
        (lambda: hepfit.counting(workspace(window=None)), "needs a window"),
        (lambda: hepfit.counting(workspace(systematics={"rate": {"b": "free"}})), "no events in side-bands"),
        (lambda: hepfit.best_window(workspace(), widths=[1]), "give `centre`"),
        (lambda: hepfit.best_window(workspace(), centre=9), "outside the axis"),
        (lambda: hepfit.best_window(workspace(), centre=2, widths=[-1]), "positive numbers"),
        (lambda: hepfit.best_window(workspace(), centre=5, widths=[2]), "no window holds"),
        (lambda: hepfit.discovery_luminosity(workspace(), expected="floor"), "statistic='count'"),
        (lambda: hepfit.discovery_luminosity(workspace(window=(4, 6)), statistic="count"), "signal is empty"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(hepfit.HepfitError, match=message):
        call()


def test_the_figures_show_the_results():
    count = hepfit.counting(workspace())
    heights, edges, _ = count.plot(Figure().add_subplot()).patches[0].get_data()
    assert heights == approx(stats.poisson.pmf(edges[1:] - 0.5, 5))
    best = hepfit.best_window(workspace())
    assert best.plot(Figure().add_subplot()).lines[0].get_ydata().max() == approx(best.significance)
    factors, z = hepfit.discovery_luminosity(workspace(), statistic="count").plot(Figure().gca()).lines[0].get_data()
    assert z == approx(asimov(8, 5) * np.sqrt(factors))


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        (["counting", "--expected", "asimov"], "expected", asimov(8, 5)),
        (["best-window", "--centre", "2", "--widths", "2,4"], "width", 2),
        (["discovery-luminosity", "--statistic", "count", "--optimise"], "factor", 25 / asimov(8, 5) ** 2),
        (["poisson-interval", "--method", "feldman_cousins", "--cl", "0.9"], "upper", 16.50),
    ],
)
def test_commands(words, key, value, tmp_path, capsys):
    import uproot

    with uproot.recreate(tmp_path / "h.root") as file:
        file["d"], file["s"], file["b"] = ((values, EDGES) for values in (DATA, SIGNAL, BACKGROUND))
    config = "data: h.root:d\nsignal: h.root:s\nbackground: h.root:b\nwindow: [1, 3]\nmc_statistics: false\n"
    (tmp_path / "c.yaml").write_text(config)
    with pytest.raises(SystemExit, match="0"):
        main([words[0], str(tmp_path / "c.yaml"), *words[1:], "--json"])
    assert json.loads(capsys.readouterr().out)[key] == approx(value, rel=1e-3)


def test_the_manual_s_example_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/how-to/counting.md").read_text()
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(examples) == page.count("```python")
    names = {"ax": Figure().add_subplot()}
    for code, output in examples:
        exec(code.replace(".plot(", ".plot(ax, "), names)
        assert capsys.readouterr().out == output


def test_the_limit_includes_the_signals_uncertainty():
    from scipy import integrate

    systematics = {"efficiency": {"signal": {"hi": 1.3, "lo": 1 / 1.3}}}
    limit = hepfit.counting(hepfit.Workspace(data=[4], signal=[2], background=[3], systematics=systematics)).upper_limit
    cl_sb, _ = integrate.quad(lambda a: stats.norm.pdf(a) * stats.poisson.cdf(4, 3 + 2 * limit * 1.3**a), -8, 8)
    assert cl_sb / stats.poisson.cdf(4, 3) == pytest.approx(0.05, rel=1e-4)

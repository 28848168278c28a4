"""Exact and toy results, against Poisson sums, published tables and toys made without hepfit."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize, special, stats

import hepfit
from hepfit import HepfitError, Workspace

pytestmark = pytest.mark.usefixtures("quiet")


def counting(n, s, b, **options):
    return Workspace(data=[n], signal=[s], background=[b], **options)


def poisson_cls(n, s, b):
    return stats.poisson.cdf(n, s + b) / stats.poisson.cdf(n, b)


def poisson_limit(n, b):
    return optimize.brentq(lambda s: poisson_cls(n, s, b) - 0.05, 0, 200)


@pytest.mark.parametrize(("n", "b"), [(0, 0.1), (0, 6.0), (2, 16.0), (5, 3.2), (25, 20.0), (3, 1e-6)])
def test_the_default_limit_of_one_bin_is_the_poisson_one(n, b):
    limit = hepfit.upper_limit(counting(n, 1.0, b))
    assert (limit.method, limit.asymptotic.method) == ("exact", "asymptotic")
    assert limit.observed == pytest.approx(poisson_limit(n, b), rel=1e-3)
    counts = stats.poisson.ppf(stats.norm.cdf(range(-2, 3)), b)
    assert limit.expected == pytest.approx([poisson_limit(count, b) for count in counts], rel=1e-3)


def test_a_limit_without_any_background():
    assert hepfit.upper_limit(counting(3, 1.0, 0.0)).observed == pytest.approx(7.7537, rel=1e-3)
    assert hepfit.upper_limit(counting(0, 1.0, 0.0)).observed == pytest.approx(2.9957, rel=1e-3)
    with pytest.raises(hepfit.FitError, match="background alone cannot"):
        hepfit.significance(counting(3, 1.0, 0.0))


@pytest.mark.parametrize("statistic", ["profile", "simple"])
@pytest.mark.parametrize(("n", "b"), [(2, 0.1), (9, 3.0), (21, 3.0), (200, 3.0)])
def test_the_default_significance_of_one_bin_is_the_poisson_one(n, b, statistic):
    result = hepfit.significance(counting(n, 4.0, b), statistic=statistic)
    log_p = special.logsumexp(stats.poisson.logpmf(np.arange(n, n + 200), b))
    assert (result.method, result.log10_p_value) == ("exact", pytest.approx(log_p / np.log(10), rel=1e-6))
    assert result.expected == pytest.approx(stats.norm.isf(stats.poisson.sf(stats.poisson.median(4 + b) - 1, b)))


def test_deficits():
    for method in ("asymptotic", "exact", "toys"):
        result = hepfit.significance(counting(1, 4.0, 3.0), method=method)
        assert (result.observed, result.p_value) == (0, 0.5)
    assert hepfit.significance(counting(1, 4.0, 3.0), statistic="simple").p_value == pytest.approx(1 - np.exp(-3))
    none = hepfit.significance(counting(0, 4.0, 3.0), statistic="simple")
    assert (none.observed, none.p_value) == (None, 1)


@pytest.mark.parametrize("n", [15, 21])
def test_importance_sampling_reaches_five_sigma(n):
    result = hepfit.significance(counting(n, 1.0, 3.0), method="toys")
    assert result.observed_error < 0.025
    assert result.observed == pytest.approx(stats.norm.isf(stats.poisson.sf(n - 1, 3)), abs=4 * result.observed_error)


def test_monte_carlo_errors_match_the_spread_over_seeds():
    workspace = Workspace(data=[4, 9], signal=[3, 1], background=[2.2, 8.1], systematics={"b": {"background": 0.2}})
    results = [hepfit.exclusion(workspace, 2.0, method="toys", toys=500, rng=seed) for seed in range(40)]
    for values, errors in (
        ([r.cls for r in results], [r.cls_error for r in results]),
        ([r.expected[2] for r in results], [r.expected_errors[2] for r in results]),
    ):
        assert 0.65 < np.std(values) / np.mean(errors) < 1.4


def test_toys_with_a_constraint_equal_toys_made_by_hand():
    """One bin with a Poisson-constrained background: the on/off problem, whose fits have a closed form."""
    s, b, tau, n, mu = 3.0, 4.0, 2.0, 5, 2.0
    samples = [
        hepfit.Sample("s", [s], [hepfit.NormFactor("mu")]),
        hepfit.Sample("b", [b], [hepfit.ShapeSys("g", [np.sqrt(b / tau)])]),
    ]
    workspace = Workspace([hepfit.Channel("c", samples, [n])])

    def background(n, m, signal):
        a = n + m - (1 + tau) * signal
        return (a + np.sqrt(a**2 + 4 * (1 + tau) * m * signal)) / (2 * (1 + tau))

    def twice_nll(n, m, signal):
        fitted = background(n, m, signal)
        return -2 * (stats.poisson.logpmf(n, signal + fitted) + stats.poisson.logpmf(m, tau * fitted))

    def q(n, m):
        return twice_nll(n, m, mu * s) - twice_nll(n, m, np.clip(n - m / tau, 0, mu * s))

    on, off = np.meshgrid(np.arange(60), np.arange(60))
    extreme = q(on, off) >= q(n, b * tau) - 1e-9
    cl_sb, cl_b = (
        (
            stats.poisson.pmf(on, x + background(n, b * tau, x))
            * stats.poisson.pmf(off, tau * background(n, b * tau, x))
        )[extreme].sum()
        for x in (mu * s, 0)
    )
    exact, toys = (hepfit.exclusion(workspace, mu, method=method) for method in ("exact", "toys"))
    assert (exact.cl_sb, exact.cl_b) == pytest.approx((cl_sb, cl_b), rel=1e-6)
    assert toys.cls == pytest.approx(cl_sb / cl_b, abs=4 * toys.cls_error)


def test_convolution_equals_plain_toys():
    rng = np.random.default_rng(3)
    signal, background = rng.uniform(0, 0.5, 30), rng.uniform(0.1, 4, 30)
    data = rng.poisson(signal + background)
    weights = np.log1p(signal / background)
    result = hepfit.distribution(Workspace(data=data, signal=signal, background=background), statistic="simple")
    assert (result.method, result.data.statistic) == (
        "exact",
        pytest.approx(2 * (signal.sum() - data @ weights), abs=2e-3),
    )
    assert result.data.p_value == pytest.approx(
        np.mean(rng.poisson(background, (200_000, 30)) @ weights >= data @ weights), abs=0.003
    )
    assert result.data.cl_sb == pytest.approx(
        np.mean(rng.poisson(signal + background, (200_000, 30)) @ weights <= data @ weights), abs=0.004
    )


def test_convolution_reaches_far_tails():
    """With one ratio of signal to background in all bins, only the total count matters."""
    background = np.linspace(1, 3, 40)
    result = hepfit.significance(
        Workspace(data=[6] * 40, signal=0.2 * background, background=background), statistic="simple"
    )
    assert result.log10_p_value == pytest.approx(stats.poisson.logsf(239, 80) / np.log(10), rel=1e-6)


def test_toy_limits_reach_their_precision():
    limit = hepfit.upper_limit(counting(5, 1.0, 3.2), method="toys")
    assert 2 * limit.observed_error <= 0.02 * limit.observed
    assert (limit.observed, limit.expected[2]) == pytest.approx(
        (poisson_limit(5, 3.2), poisson_limit(3, 3.2)), rel=0.03
    )
    curve = limit.curve
    assert np.interp(limit.observed, curve.values, curve.observed) == pytest.approx(0.05, rel=0.15)
    assert json.loads(json.dumps(limit.to_dict(), allow_nan=False))["asymptotic"]["observed"] > 0


def test_seeds_streams_and_merging():
    workspace = counting(5, 4.0, 3.0, systematics={"b": {"background": 0.2}})

    def test(**options):
        return hepfit.exclusion(workspace, method="toys", **options)

    first, other = test(toys=700), test(toys=700, rng=1)
    assert (first.cls, first.seed) == (test(toys=700).cls, 0)
    assert first.cls != other.cls
    assert first.add_toys(1800).cls == test(toys=2500).cls
    merged = first.merge(other)
    assert (merged.toys, merged.cls) == (1400, pytest.approx((first.cls + other.cls) / 2, rel=0.02))
    with pytest.raises(HepfitError, match="share the toys"):
        merged.merge(first.add_toys(100))
    with pytest.raises(HepfitError, match="different questions"):
        first.merge(hepfit.exclusion(workspace, 2.0, method="toys", toys=700, rng=2))


def test_auto_chooses_from_the_expected_counts(capsys):
    uncertain = {"systematics": {"b": {"background": 0.1}}}
    assert hepfit.significance(counting(1040, 50.0, 1000.0)).method == "asymptotic"
    assert not capsys.readouterr().err
    assert hepfit.significance(counting(6, 4.0, 3.0, **uncertain)).method == "toys"
    assert "using toys" in capsys.readouterr().err
    far = hepfit.significance(counting(30, 4.0, 3.0, **uncertain))
    assert (far.method, "above 5 sigma" in repr(far)) == ("asymptotic", True)
    with pytest.raises(HepfitError, match="Gaussian constraints"):
        hepfit.significance(counting(6, 4.0, 3.0, **uncertain), method="exact")


@pytest.mark.parametrize(
    ("n", "b", "ends"), [(6, 3, (0.15, 8.47)), (0, 0, (0, 2.44)), (10, 2, (3.50, 14.50)), (3, 3, (0, 4.42))]
)
def test_feldman_cousins_equals_the_published_table(n, b, ends):
    """Table IV of Phys. Rev. D 57 (1998) 3873."""
    interval = hepfit.feldman_cousins(counting(n, 1.0, b), cl=0.9)
    assert (interval.lower, interval.upper) == pytest.approx(ends, abs=0.011)


@pytest.mark.parametrize(("background", "factor", "upper"), [(1.5, 1.3, 1.416), (2.0, 1.5, 1.294)])
def test_feldman_cousins_without_events_is_unbiased(background, factor, upper):
    """The ends are those of a Poisson sum, with a quadrature over the auxiliary measurement."""
    systematics = {"size": {"background": {"hi": factor, "lo": 1 / factor}}}
    ws = hepfit.Workspace(data=[0], signal=[1], background=[background], systematics=systematics)
    ends = [hepfit.feldman_cousins(ws, cl=0.9, rng=seed).upper for seed in range(6)]
    assert np.mean(ends) == pytest.approx(upper, abs=0.025)


def test_feldman_cousins_by_toys_in_the_gaussian_limit():
    """Table X of the same paper: a measurement 1 sigma above the bound, at 90%."""
    interval = hepfit.feldman_cousins(counting(1001000, 1000.0, 1e6), cl=0.9, method="toys")
    assert (interval.lower, interval.upper) == pytest.approx((0, 2.64), abs=0.1)


def test_cases(reference):
    zero, deficit = (
        hepfit.load(reference / f"cases/{name}.json") for name in ("zero_observed_low_count", "toys_clb_zero")
    )
    assert hepfit.upper_limit(zero).observed == pytest.approx(1.8723, abs=5e-4)
    assert hepfit.exclusion(zero, method="toys", toys=2000).cls == pytest.approx(0.201897, abs=0.02)
    assert hepfit.exclusion(deficit, method="toys", toys=2000).cls == pytest.approx(0.0688435, abs=0.005)


def test_toys_move_the_limit_on_sbottom_a(reference):
    limit = hepfit.upper_limit(hepfit.load(reference / "pyhf/atlas_sbottom_A_1300_205_60.json"))
    assert (limit.method, limit.failed_toys) == ("toys", 0)
    assert (limit.observed, limit.asymptotic.observed) == (pytest.approx(2.4, rel=0.04), pytest.approx(2.01, abs=0.005))


def test_seeded_toys_do_not_depend_on_the_hash_seed():
    script = """
import hepfit
ws = hepfit.Workspace(data=[9], signal=[4], background=[3], systematics={"b": {"background": 0.2}})
print(hepfit.upper_limit(ws, method="toys", toys=200).to_dict())
"""
    outputs = set()
    for seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        outputs.add(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert len(outputs) == 1

"""Posteriors against closed forms and quadrature."""

import json

import numpy as np
import pytest
from scipy import special, stats

import hepfit
from hepfit import FitError, HepfitError, Workspace
from hepfit.inference.bayes.chains import libraries

pytestmark = pytest.mark.usefixtures("quiet")


def count(events, background):
    return Workspace(data=[events], signal=[1.0], background=[background] if background else None)


def on_off():
    forms = {"on": {"data": [14], "signal": [1], "background": [5]}, "off": {"data": [20], "background": [20]}}
    return Workspace(forms, systematics={"scale": {"background": "free"}})


def on_off_quantile(probability):
    """The background's posterior from the off region makes its count in the on region negative binomial."""
    signal, events = np.linspace(0, 60, 60_001), np.arange(15)[:, None]
    density = (stats.poisson.pmf(events, signal) * stats.nbinom.pmf(14 - events, 21, 0.8)).sum(axis=0)
    return np.interp(probability, np.cumsum(density) / density.sum(), signal)


@pytest.mark.parametrize(("events", "background"), [(0, 0), (0, 3), (3, 0), (5, 3.2), (10, 3), (2, 8)])
def test_a_known_background(events, background):
    found = hepfit.posterior(count(events, background), rng=1)
    for cl in (0.9, 0.95):
        wanted = special.gammainccinv(events + 1, (1 - cl) * special.gammaincc(events + 1, background)) - background
        assert found.upper_limit(cl) == pytest.approx(wanted, rel=5e-3)


def test_the_monte_carlo_error_is_the_scatter_about_the_truth():
    limits = [hepfit.posterior(on_off(), rng=seed).upper_limit() for seed in range(12)]
    pulls = np.array([(limit - on_off_quantile(0.95)) / limit.error for limit in limits])
    assert 0.5 < np.sqrt(np.mean(pulls**2)) < 1.7
    assert max(limit.error / limit for limit in limits) < 0.005


def test_intervals():
    found = hepfit.posterior(on_off(), rng=1)
    central, shortest = found.interval("mu", cl=0.9), found.interval(kind="shortest")
    assert [central.lower, central.value, central.upper] == pytest.approx(on_off_quantile([0.05, 0.5, 0.95]), rel=0.01)
    assert [shortest.lower, shortest.upper] == pytest.approx([5.223, 13.096], abs=0.1)
    double = found.interval("2 * mu", cl=0.9)
    assert double.upper == pytest.approx(2 * on_off_quantile(0.95), abs=4 * double.upper_error)


@pytest.mark.parametrize("name", ["realistic_counting", "three_bins"])
def test_datacards(name, reference):
    wanted = json.loads((reference / "models/reference.json").read_text())["bayes"][name]
    card = next((reference / "models/bayes").glob(f"{name[:5]}*.txt"))
    found = hepfit.posterior(hepfit.load(card), rng=1)
    assert [found.upper_limit(0.9), found.upper_limit()] == pytest.approx(
        [wanted["limit_90"], wanted["limit_95"]], 0.02
    )


@pytest.mark.parametrize(
    ("prior", "wanted", "words"),
    [
        ("1 / sqrt(mu)", stats.gamma(4.5), "1 / sqrt(mu) on [0, "),
        (stats.gamma(3, scale=2), stats.gamma(7, scale=1 / 1.5), "gamma(3, scale=2) on [0, inf]"),
    ],
)
def test_priors(prior, wanted, words):
    found = hepfit.posterior(count(4, 0), {"mu": prior}, rng=1)
    assert found.priors["mu"].startswith(words)
    assert found.upper_limit() == pytest.approx(wanted.ppf(0.95), rel=0.02)


def test_a_range_cuts_the_posterior():
    found, whole = hepfit.posterior(count(4, 0), {"mu": (1, 5)}, rng=1), stats.gamma(5)
    assert found.upper_limit(0.5) == pytest.approx(whole.ppf(whole.cdf([1, 5]).mean()), rel=5e-3)


def test_chains_that_stay_on_separate_peaks_are_not_valid():
    ws = Workspace(data=[4100], signal=[1000], background=[100]).define(mu="kappa^2")
    found = hepfit.posterior(ws.configure({"kappa": {"bounds": (-5, 5)}}), draws=200, rng=1)
    assert not found.valid
    assert "NOT VALID" in str(found)
    with pytest.raises(FitError, match="'kappa' has peaks near"):
        found.upper_limit()


def test_a_peak_that_the_prior_favours_is_not_missed():
    ws = Workspace(data=[1000, 1000], background={"top": [1000, 1000]})
    ws = ws.scale({"top": {"c": [-0.3, 0.06], "c^2": [0.1, 0]}}).with_poi("c")
    c = np.linspace(-5, 10, 15_001)
    likelihood = stats.poisson.pmf(1000, 1000 - 300 * c + 100 * c**2) * stats.poisson.pmf(1000, 1000 + 60 * c)
    below = np.cumsum(likelihood * stats.norm.pdf(c, 3, 0.3))
    found = hepfit.posterior(ws, {"c": stats.norm(3, 0.3)}, rng=1)
    assert found.upper_limit() == pytest.approx(np.interp(0.95 * below[-1], below, c), abs=0.01)
    with_both = hepfit.posterior(ws, {"c": "exp(-(c - 3)^2 / 0.5)"}, draws=200, rng=1)
    assert "has peaks near 2.9" in with_both.reason


@pytest.mark.parametrize("seed", range(3))
def test_a_second_bump_is_not_missed(seed):
    edges = np.linspace(100, 160, 31)
    counts = np.round(100 + sum(n * np.diff(stats.norm.cdf(edges, m, 1.5)) for n, m in [(70, 115), (58, 145)]))
    signal = hepfit.Shape("gaussian", mass={"bounds": (106, 154)}, sigma=1.5)
    ws = Workspace(data=(counts, edges), background=(np.full(30, 100.0), edges), signal=signal)
    found = hepfit.posterior(ws, draws=500, rng=seed)
    assert not found.valid or np.mean(found.samples["mass"] > 130) == pytest.approx(0.09, abs=0.04)


def test_a_prior_may_reach_beyond_the_wall_of_an_empty_bin():
    found = hepfit.posterior(count(0, 2), {"mu": (-10, 30)}, rng=1)
    assert [found.lower_limit(), found.upper_limit()] == pytest.approx(-2 - np.log([0.95, 0.05]), abs=5e-3)


def test_far_tails_are_right_or_refused():
    found = hepfit.posterior(count(3, 2), rng=1)
    assert found.upper_limit(0.999) == pytest.approx(special.gammainccinv(4, 1e-3 * special.gammaincc(4, 2)) - 2, 5e-3)
    assert found.interval(cl=0.9, kind="shortest").lower == 0
    with pytest.raises(HepfitError, match="ask for more `draws`"):
        found.upper_limit(0.999999)


def test_a_step_in_a_formula_is_an_end():
    found, whole = hepfit.posterior(count(4, 0), {"mu": "mu < 2"}, rng=1), stats.gamma(5)
    assert found.upper_limit(0.5) == pytest.approx(whole.ppf(whole.cdf(2) / 2), rel=5e-3)


def test_a_seed_repeats_it_and_arviz_takes_its_samples():
    first, second = (hepfit.posterior(on_off(), rng=5) for _ in range(2))
    assert first.to_dict() == second.to_dict()
    _, arviz = libraries()
    assert list(arviz.summary(first.samples).index) == list(first.samples) == ["mu", "scale"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"nu": (0, 1)}}, "unknown parameter 'nu'"),
        ({"priors": {"mu": (2, 1)}}, "the prior of 'mu'"),
        ({"priors": {"mu": "scale"}}, "formula of 'mu' alone"),
        ({"priors": {"mu": "1 / mu"}}, "no finite integral near 0"),
        ({"priors": {"mu": "-mu"}}, "nowhere positive"),
        ({"priors": {"mu": 3}}, "must be a range"),
        ({"priors": (0, 1)}, "given by name"),
        ({"draws": 3}, "draws must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(HepfitError, match=message):
        hepfit.posterior(on_off(), **options)

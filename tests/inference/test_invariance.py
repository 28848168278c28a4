"""No answer depends on units or on order, on an empty bin, or on a systematic that does nothing."""

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import Channel, Formula, HistoSys, NormFactor, NormSys, Sample, Shape, StatError, Workspace

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")

FACTORS = [1e-12, 1e-7, 1e-3, 1e4, 1e9, 1e12]


def random_channels(seed, scale=1.0, edit=lambda values: values, idle=()):
    """Two channels with a few events or many, of which some bins may be empty."""
    rng, channels = np.random.default_rng(seed), []
    for name in ("first", "second"):
        background = 10 ** rng.uniform(-1, 3) * rng.uniform(0.05, 1, 3)
        signal = np.sqrt(background + 1) * rng.uniform(0, 2, 3)
        changes = 1 + 0.1 * rng.normal(size=(4, 3))
        of_signal = [NormFactor("mu"), HistoSys("shape", *(edit(scale * signal * each) for each in changes[:2]))]
        of_background = [
            HistoSys("shape", *(edit(background * each) for each in changes[2:])),
            StatError(errors=edit(0.1 * background)),
            *idle,
        ]
        samples = [
            Sample("signal", edit(scale * signal), of_signal),
            Sample("background", edit(background), of_background),
            Sample("other", edit(0.3 * background), [NormSys("norm", 1.2, 0.85)]),
        ]
        channels.append(Channel(name, samples, edit(rng.poisson(1.3 * background + rng.uniform(0, 1) * signal))))
    return channels


def by_formulae(channels, scale=1.0):
    ws = Workspace(channels, poi="mu")
    fit, limit = hepfit.fit(ws), hepfit.upper_limit(ws, method="asymptotic")
    interval, impact = fit.interval("mu"), hepfit.impacts(ws)["norm"]
    strengths = [fit["mu"].value, fit["mu"].error, interval.lower, interval.upper, limit.observed, *limit.expected]
    error = interval.error * scale
    return [
        *(scale * value / error for value in (*strengths, impact.postfit_up)),
        np.log(error),
        fit.twice_nll,
        hepfit.significance(ws, method="asymptotic").observed,
    ]


@pytest.mark.parametrize("seed", range(12))
def test_asymptotic_results_follow_the_unit_of_the_signal(seed):
    plain = by_formulae(random_channels(seed))
    for factor in FACTORS:
        assert by_formulae(random_channels(seed, factor), factor) == pytest.approx(plain, abs=2e-3), factor


REARRANGED = {
    "bins": lambda seed: random_channels(seed, edit=lambda values: values[[2, 0, 1]]),
    "channels": lambda seed: random_channels(seed)[::-1],
    "samples": lambda seed: [Channel(each.name, each.samples[::-1], each.data) for each in random_channels(seed)],
    "an empty bin": lambda seed: random_channels(seed, edit=lambda values: np.insert(values, 1, 0.0)),
    "an idle systematic": lambda seed: random_channels(seed, idle=[NormSys("idle", 1.0, 1.0)]),
}


@pytest.mark.parametrize("change", REARRANGED)
@pytest.mark.parametrize("seed", range(6))
def test_asymptotic_results_do_not_depend_on_the_arrangement(seed, change):
    assert by_formulae(REARRANGED[change](seed)) == pytest.approx(by_formulae(random_channels(seed)), abs=2e-3)


@pytest.mark.parametrize("change", REARRANGED)
def test_toys_do_not_depend_on_the_arrangement(change):
    first, second = (
        hepfit.significance(Workspace(channels, poi="mu"), method="toys", toys=2000, rng=seed)
        for seed, channels in enumerate([random_channels(1), REARRANGED[change](1)])
    )
    assert first.observed == pytest.approx(
        second.observed, abs=4 * np.hypot(first.observed_error, second.observed_error)
    )


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("method", ["auto", "exact"])
def test_exact_results_follow_the_unit_of_the_signal(factor, method):
    def results(scale):
        ws = Workspace(data=[9, 1], signal=[scale, scale], background=[4, 0.5])
        limit, interval = hepfit.upper_limit(ws, method=method), hepfit.interval(ws)
        strengths = limit.observed, *limit.expected, interval.lower, interval.upper
        return *(scale * value for value in strengths), hepfit.significance(ws, method=method).observed

    assert results(factor) == pytest.approx(results(1), rel=3e-3)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
@pytest.mark.parametrize("effect", [0.2, {"hi": 1.2, "lo": 1.2}], ids=["symmetric", "one-sided"])
def test_toys_follow_the_unit_of_the_signal(factor, effect):
    def results(scale):
        ws = Workspace(data=[9], signal=[scale], background=[4], systematics={"norm": {"background": effect}})
        return hepfit.significance(ws), hepfit.upper_limit(ws, precision=0.04)

    (significance, limit), (scaled_significance, scaled_limit) = results(1), results(factor)
    assert significance.method == scaled_significance.method == limit.method == scaled_limit.method == "toys"
    assert scaled_significance.observed == pytest.approx(significance.observed, abs=0.12)
    assert factor * scaled_limit.observed == pytest.approx(limit.observed, rel=0.08)


@pytest.mark.parametrize("factor", FACTORS)
def test_a_coefficient_may_have_any_unit(factor):
    def pieces(unit):
        top = Sample("top", [1000], [Formula(f"1 - 0.3 * c / {unit} + 0.1 * (c / {unit})^2")])
        ws = Workspace([Channel("region", [top], [1010])], poi="c")
        return *np.ravel(hepfit.interval(ws, cl=0.95).pieces) / unit, hepfit.upper_limit(ws).observed / unit

    assert pieces(factor) == pytest.approx(pieces(1.0), abs=1e-3)


@pytest.mark.parametrize("factor", FACTORS)
def test_results_follow_the_unit_of_the_axis(factor):
    edges = np.linspace(100, 160, 61)
    means = -2e4 * np.diff(np.exp(-(edges - 100) / 40)) + 150 * np.diff(stats.norm.cdf(edges, 131, 1.5))
    counts = np.random.default_rng(0).poisson(means)

    def results(unit):
        mass = {"constraint": {"observed": 125 * unit, "width": 4 * unit}}
        signal = Shape("gaussian", mass=mass, sigma=1.5 * unit, events=100)
        ws = Workspace(data=(counts, edges * unit), signal=signal, background=Shape("exponential"))
        fit, limit = hepfit.fit(ws), hepfit.upper_limit(ws, method="asymptotic")
        significance = hepfit.significance(ws, method="asymptotic").observed
        return fit["mass"].value / unit, fit["mass"].error / unit, fit["mu"].value, limit.observed, significance

    assert results(factor) == pytest.approx(results(1.0), rel=1e-3)


@pytest.mark.parametrize("background", [1e-6, 1e-9, 1e-12])
def test_an_event_on_a_floored_background_has_the_poisson_p_value(background):
    result = hepfit.significance(Workspace(data=[1], signal=[3], background=[background]))
    assert result.observed == pytest.approx(stats.norm.isf(background), abs=0.01)


def test_a_floored_bin_beside_an_ordinary_one_is_not_taken_for_empty():
    """The Poisson sum over all pairs of counts whose q0, from a grid in mu, reaches that of the data."""
    result = hepfit.significance(Workspace(data=[4, 1], signal=[3, 1], background=[2, 1e-9]))
    assert result.observed == pytest.approx(6.31, abs=0.03)

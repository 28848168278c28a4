"""Bins without events: they keep a yield from going negative, or floor it, and never make a call raise."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special

import hepfit
from hepfit import BinShift, Channel, HistoSys, NormFactor, NormSys, Sample, StatError, Workspace

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")


def sparse_model(seed, floored):
    """Its last bins have no events, and little background or none. Its systematics can empty them."""
    rng = np.random.default_rng(seed)
    bins, empty = rng.integers(2, 6), rng.integers(1, 3)
    is_filled = np.arange(bins) < bins - empty
    background = np.where(is_filled, 10 ** rng.uniform(0.5, 2.5, bins), rng.choice([0, 1e-4, 0.1, 1], bins))
    signal = np.where(is_filled, rng.uniform(1, 20, bins), rng.choice([0, 3e-4, 0.3, 2], bins)) + (np.arange(bins) == 0)
    spread = np.where(is_filled, 0.1, 1.0)

    def varied(name, nominal, size):
        shift = nominal * size * rng.normal(size=bins)
        return HistoSys(name, nominal + shift, nominal - shift * rng.choice([1, 0.5]))

    of_signal = [varied(f"signal{j}", signal, 0.3) for j in range(rng.integers(0, 3))]
    of_background = [varied(f"shape{j}", background, spread) for j in range(rng.integers(0, 3))]
    of_background += [[], [StatError(errors=background * spread)], [BinShift("mc", background * spread)]][seed % 3]
    samples = [
        Sample("signal", signal, [NormFactor("mu"), *of_signal]),
        Sample("background", background, [NormSys("norm", 1.1, 0.9), *of_background]),
    ]
    counts = rng.poisson(background * rng.uniform(0.7, 1.2)) * is_filled
    return Workspace([Channel("region", samples, counts, floored=floored)], poi="mu")


def assert_no_call_raises(seeds, floored):
    for seed in seeds:
        ws = sparse_model(seed, floored)
        fit = hepfit.fit(ws)
        assert fit.valid, seed
        results = [fit, hepfit.interval(ws, cl=0.95, method="profile"), hepfit.scan(ws, points=7), hepfit.pulls(fit)]
        results += [hepfit.impacts(fit), hepfit.breakdown(fit), hepfit.yields(fit), hepfit.correlations(fit)]
        for result in results:
            assert "nan" not in str(result), seed


@pytest.mark.parametrize("floored", [False, True])
def test_no_call_raises(floored):
    assert_no_call_raises(range(20), floored)


@pytest.mark.validation
@pytest.mark.parametrize("floored", [False, True])
def test_no_call_raises_on_many_models(floored):
    assert_no_call_raises(range(20, 400), floored)


@pytest.mark.parametrize("seed", [219, 277])
def test_rounding_cuts_no_gap_into_an_endless_interval(seed):
    """Systematics can take the whole signal away for a rise of under 3.84, so every strength is allowed."""
    found = hepfit.interval(sparse_model(seed, floored=False), cl=0.95, method="profile")
    assert list(found.pieces) == [(-np.inf, np.inf)]


def deficit(floored):
    samples = [Sample("signal", [30, 20, 3e-4], [NormFactor("mu")]), Sample("background", [500, 200, 0])]
    return Workspace([Channel("region", samples, [490, 190, 0], floored=floored)], poi="mu")


def test_a_trace_of_signal_in_a_floored_bin_does_not_cut_an_interval():
    without = Workspace(data=[490, 190], signal=[30, 20], background=[500, 200])
    found, wanted = hepfit.interval(deficit(floored=True)), hepfit.interval(without)
    assert (found.lower, found.value, found.upper) == pytest.approx(
        (wanted.lower, wanted.value, wanted.upper), abs=1e-4
    )
    assert hepfit.interval(deficit(floored=False)).lower == pytest.approx(0, abs=1e-6)


def test_the_floor_belongs_to_its_channel(tmp_path):
    other = Workspace([Channel("other", [Sample("background", [5])], [5])])
    hepfit.save(deficit(floored=True).combine(other).rebin(1), tmp_path / "both.hepfit")
    both = hepfit.load(tmp_path / "both.hepfit")
    assert [channel.floored for channel in both.channels] == [True, False]
    assert hepfit.fit(both)["mu"].value < -0.3


@pytest.mark.parametrize("pull", [-3.0, -0.7, 0.0, 2.0])
def test_a_floored_fit_ends_above_at_or_below_the_floor(pull):
    """The empty bin is 0.5 + a, and the measurement of a is moved. The minimum is that of a bounded scalar search."""
    samples = [Sample("background", [40, 0.5], [HistoSys("a", [42, 1.5], [38, -0.5])])]
    ws = Workspace([Channel("region", samples, [40, 0], floored=True)])
    ws = ws.configure({"a": {"constraint": hepfit.Gaussian(pull, 1.0)}})

    def twice_nll(a):
        return 2 * special.kl_div(40, 40 + 2 * a) + 2 * max(0.5 + a, 0) + (a - pull) ** 2

    wanted = optimize.minimize_scalar(twice_nll, bounds=(-9, 9), options={"xatol": 1e-9})
    fit = hepfit.fit(ws)
    assert (fit["a"].value, fit.twice_nll) == pytest.approx((wanted.x, wanted.fun), abs=1e-5)
    assert ws.likelihood.twice_nll({"a": -2.0}) == pytest.approx(twice_nll(-2.0))
    walled = ws.with_channels([replace(ws.channels[0], floored=False)])
    assert hepfit.fit(walled)["a"].value == pytest.approx(max(wanted.x, -0.5), abs=1e-5)


def test_a_deficit_beside_an_empty_bin_is_fitted_at_zero():
    """A negative mu would make the last bin negative. The upper end is from scipy's profile."""
    signal, shifts = np.array([30, 20, 8, 2.0]), np.array([[-0.7, 0, 0, 0.7], [0, 0.9, -0.3, -0.6]])
    modifiers = [HistoSys(f"shape{index}", signal + shift, signal - shift) for index, shift in enumerate(shifts)]
    samples = [Sample("signal", signal, [NormFactor("mu"), *modifiers]), Sample("background", [500, 200, 20, 0])]
    fit = hepfit.fit(Workspace([Channel("region", samples, data=[490, 190, 17, 0])], poi="mu"))
    assert fit["mu"].value == pytest.approx(0, abs=0.002)
    assert fit.interval("mu").upper == pytest.approx(0.09863, rel=0.02)
    assert "mu" in str(fit)

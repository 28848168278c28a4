"""Toys of unbinned channels fill cells. They must give what toys of real events give."""

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import Events, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

AXIS = {"variable": "m", "fit_range": (100, 160)}
PEAK = {"mass": 145.7, "sigma": 0.5, "events": 2.5}
FAR_FROM_THE_PEAK = np.array([105.2, 107.4, 110.7, 115.2, 117.3, 121.2, 127.8, 136.4, 140.2, 155.4])


def with_time(masses, background_events, tails):
    """A peak in mass and in a second observable."""
    signal = Shape("gaussian", **PEAK, t=Shape("gaussian", mass=1, sigma=tails))
    background = Shape("constant", events=background_events, t=Shape("constant"))
    data = Events({"m": masses, "t": np.ones(len(masses))})
    return Workspace(data=data, observables={"t": (0, 3)}, signal=signal, background=background, **AXIS)


@pytest.mark.parametrize("family", ["gaussian", "crystal_ball"])
def test_no_event_near_the_peak_ties_with_the_toys_that_have_none(family):
    tail = {"alpha": 6, "n": 30} if family == "crystal_ball" else {}
    shapes = {"signal": Shape(family, **PEAK, **tail), "background": Shape("exponential")}
    ws = Workspace(data=Events({"m": FAR_FROM_THE_PEAK}), **shapes, **AXIS)
    assert hepfit.exclusion(ws, toys=10_000).cls == pytest.approx(np.exp(-2.5), rel=0.05)


@pytest.mark.parametrize("tails", [0.11, 0.3, 0.5])
def test_the_same_with_two_observables(tails):
    ws = with_time(FAR_FROM_THE_PEAK, 10, tails)
    assert hepfit.exclusion(ws, toys=4000).cls == pytest.approx(np.exp(-2.5), rel=0.08)


@pytest.mark.parametrize("tails", [None, 0.11, 0.3, 0.5])
def test_without_a_background_it_is_a_count(tails):
    masses = np.array([145.5])
    if tails is None:
        shapes = {"signal": Shape("gaussian", **PEAK), "background": Shape("constant", events=1e-9)}
        ws = Workspace(data=Events({"m": masses}), **shapes, **AXIS)
    else:
        ws = with_time(masses, 1e-9, tails)
    assert hepfit.exclusion(ws, toys=4000).cl_sb == pytest.approx(stats.poisson.cdf(1, 2.5), rel=0.08)


def q_tilde(ratios, signal, background):
    """For lines of events, given by their ratios of the signal's density to the background's. Both yields are free."""
    is_event = ~np.isnan(ratios)
    ratios = np.nan_to_num(ratios)

    def twice_nll(is_held):
        s, b = np.full((len(ratios), 1), signal), np.full((len(ratios), 1), background)
        for _ in range(150):  # expectation maximisation
            shares = is_event * s * ratios / (s * ratios + b + 1e-300)
            b = (is_event - shares).sum(axis=1, keepdims=True)
            if not is_held:
                s = np.minimum(shares.sum(axis=1, keepdims=True), signal)
        return 2 * ((s + b)[:, 0] - np.log(np.where(is_event, s * ratios + b, 1.0)).sum(axis=1)), b

    (held, fitted), (free, _) = twice_nll(True), twice_nll(False)
    return held - free, fitted


@pytest.mark.parametrize(("count", "sigma", "signal"), [(12, 2.0, 2.0), (60, 3.0, 4.0)])
def test_cls_plus_b_is_that_of_toys_of_real_events(count, sigma, signal):
    rng = np.random.default_rng(count)
    masses = rng.uniform(100, 160, count)
    shapes = {"signal": Shape("gaussian", mass=125, sigma=sigma, events=signal), "background": Shape("constant")}
    found = hepfit.exclusion(Workspace(data=Events({"m": masses}), **shapes, **AXIS), toys=40_000)

    def ratios(events):
        return 60 * stats.norm.pdf(events, 125, sigma)

    def drawn(mean, values):
        return np.where(np.arange(values.shape[1]) < rng.poisson(mean, (len(values), 1)), values, np.nan)

    (observed,), ((background,),) = q_tilde(ratios(masses)[None], signal, float(count))
    toys = 8000
    peak, flat = rng.normal(125, sigma, (toys, 25)), rng.uniform(100, 160, (toys, count + 35))
    of_toys, _ = q_tilde(ratios(np.hstack([drawn(signal, peak), drawn(background, flat)])), signal, background)
    wanted = np.mean(of_toys >= observed)
    assert 0.01 < wanted < 0.5
    assert found.cl_sb == pytest.approx(wanted, abs=3 * np.sqrt(wanted / toys))


@pytest.mark.parametrize(("masses", "background"), [([121.13, 122.27, 140.31], 10), ([121.137], 1)])
def test_a_box_on_a_flat_background_is_a_count(masses, background):
    shapes = {"signal": Shape("(x>120.13)*(x<123.71)", events=3), "background": Shape("constant", events=background)}
    found = hepfit.significance(Workspace(data=Events({"m": np.array(masses)}), **shapes, **AXIS))
    inside = sum(mass < 123 for mass in masses)
    assert found.p_value == pytest.approx(stats.poisson.sf(inside - 1, background * 3.58 / 60), rel=0.12)


@pytest.mark.parametrize("mass", [125.01, 125.3, 126.1])
def test_one_event_is_outdone_by_any_that_is_nearer_the_peak(mass):
    """The background is so low that two events are rarer by far."""
    shapes = {"signal": Shape("gaussian", mass=125, sigma=2, events=3), "background": Shape("constant", events=1e-3)}
    found = hepfit.significance(Workspace(data=Events({"m": np.array([mass])}), **shapes, **AXIS), toys=40_000)
    assert found.p_value == pytest.approx(1e-3 * 2 * (mass - 125) / 60, rel=0.2)


@pytest.mark.parametrize(("count", "background", "cl", "upper"), [(0, 2, 0.6827, 0.151), (4, 1, 0.6827, 5.777)])
def test_a_feldman_cousins_end_at_a_jump(count, background, cl, upper):
    """Signal and background have one shape, so the answer is that of the count."""
    shapes = {"signal": Shape("constant", events=1), "background": Shape("constant", events=background)}
    ws = Workspace(data=Events({"m": FAR_FROM_THE_PEAK[:count]}), **shapes, **AXIS)
    assert hepfit.feldman_cousins(ws, cl=cl).upper == pytest.approx(upper, rel=0.01, abs=0.01)

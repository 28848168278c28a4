"""A signal of kappa^2, against the same signal with a plain strength."""

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import Channel, Formula, HepfitError, Sample, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

EDGES = np.linspace(100, 160, 31)
BACKGROUND = -6000 * np.diff(np.exp(-(EDGES - 100) / 40))
DATA = np.random.default_rng(3).poisson(BACKGROUND + 50 * np.diff(stats.norm.cdf(EDGES, 125, 2.5))), EDGES


def peak(mass):
    return 120 * np.diff(stats.norm.cdf(EDGES, mass, 2.5)), EDGES


def search():
    regions = {"window": (120, 130), "sidebands": [(100, 116), (134, 160)]}
    return Workspace(data=DATA, signal=peak(125), background=(BACKGROUND, EDGES), **regions)


def squared():
    return search().define(mu="kappa^2")


REFUSED = {
    "counting": hepfit.counting,
    "spurious signal": lambda ws: hepfit.spurious_signal(ws, "linear"),
    "background study": lambda ws: hepfit.background_study(ws, ["exponential"], toys=10),
    "recovery": lambda ws: hepfit.recovery({"a": ws}, toys=10),
}
SIGNALS = {mass: peak(mass) for mass in (115, 125, 135, 145)}
ALIKE = {
    "window": lambda ws: hepfit.best_window(ws).significance,
    "interval": lambda ws: hepfit.poisson_interval(ws).upper,
    "side-bands": lambda ws: hepfit.sideband_estimate(ws).signal,
    "luminosity": lambda ws: hepfit.discovery_luminosity(ws).factor,
    "binning": lambda ws: hepfit.binning(ws, 5).significance,
    "toys": lambda ws: hepfit.significance(ws, method="toys", toys=300, rng=1).observed,
    "exclusion by toys": lambda ws: hepfit.exclusion(ws, method="toys", toys=300, rng=1).observed,
    "trials": lambda ws: hepfit.mass_scan(ws, SIGNALS, limits=False, global_toys=100, rng=1).look_elsewhere.upcrossings,
    "recovery": lambda ws: hepfit.recovery({"a": ws}, truth={ws.poi: 1}, toys=50, rng=1).pulls["a"]["a"].coverage,
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_study_that_needs_a_linear_signal_refuses_another(name):
    with pytest.raises(HepfitError, match="not linear in 'kappa'"):
        REFUSED[name](squared())


@pytest.mark.parametrize("name", ALIKE)
def test_other_studies_give_what_a_plain_strength_gives(name):
    assert ALIKE[name](squared()) == pytest.approx(ALIKE[name](search()), rel=1e-3)


def test_an_injection_follows_the_formula():
    assert squared().inject(2).problem.counts == pytest.approx(DATA[0] + 4 * peak(125)[0])


def test_a_count_takes_a_linear_formula_and_no_quadratic_one():
    def top(formula):
        return Workspace([Channel("sr", [Sample("tt", [100.0], [Formula(formula)])], data=[104])], poi="c")

    events = hepfit.counting(observed=104, background=100).upper_limit
    assert hepfit.counting(top("1 + 0.05 * c")).upper_limit == pytest.approx(events / 5)
    with pytest.raises(HepfitError, match="not linear in 'c'; use `significance` and `upper_limit`"):
        hepfit.counting(top("1 + 0.05 * c + 0.02 * c^2"))


def test_a_spurious_signal_is_in_events_whatever_the_unit_of_the_strength():
    wanted = hepfit.spurious_signal(search(), "linear").value
    assert hepfit.spurious_signal(search().define(mu="3 * r"), "linear").value == pytest.approx(wanted, rel=1e-3)
    with pytest.raises(HepfitError, match="has events at r = 0"):
        hepfit.spurious_signal(search().define(mu="1 + r"), "linear")


def test_a_template_cannot_replace_a_shape_that_holds_the_strength():
    signal = Sample("s", Shape("gaussian", mass=125, sigma=2.5, events="120 * kappa^2"))
    ws = Workspace([Channel("sr", [signal, Sample("b", (BACKGROUND, EDGES))], DATA)], poi="kappa")
    with pytest.raises(HepfitError, match="'kappa' is inside the shape"):
        hepfit.mass_scan(ws, SIGNALS)

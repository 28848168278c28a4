"""What a shape's yield refers to after edits, against the integral of an exponential."""

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import Channel, Events, NormFactor, Sample, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

EDGES, TOTAL, YIELD = np.linspace(100, 160, 31), 4000, "background_events"
FALLING = stats.truncexpon(2, 100, 30)
KEPT = FALLING.cdf(150) - FALLING.cdf(110)
CONSTRAINED = {"constraint": {"observed": TOTAL, "width": 20}}
NAMED = {"name": YIELD, "start": TOTAL, "fixed": True}


def search(events=None, unbinned=False, **options):
    """The data are the mean of the background."""
    form = {"data": (TOTAL * np.diff(FALLING.cdf(EDGES)), EDGES)}
    if unbinned:
        masses = FALLING.ppf((np.arange(TOTAL) + 0.5) / TOTAL)
        form = {"data": Events({"m": masses}), "variable": "m", "fit_range": (100, 160)}
    signal = Shape("gaussian", mass=125, sigma=2.5, events=100)
    return Workspace(signal=signal, background=Shape("exponential", events=events), **form | options)


def reloaded(workspace, path):
    hepfit.save(workspace, path / "saved.hepfit")
    return hepfit.load(path / "saved.hepfit")


def nominal_background(workspace):
    return workspace.likelihood.expected({"mu": 0})["main"].sum()


STATED = {
    "fix": lambda unbinned: search(None, unbinned).fix({YIELD: TOTAL}),
    "fix at the start": lambda unbinned: search(None, unbinned).configure({YIELD: {"fixed": True}}),
    "constrain": lambda unbinned: search(None, unbinned).configure({YIELD: CONSTRAINED}),
    "parameters": lambda unbinned: search(None, unbinned, parameters={YIELD: CONSTRAINED}),
    "define": lambda unbinned: search(None, unbinned).define({YIELD: str(TOTAL)}),
}
FREED = {
    "free, then cut": lambda unbinned: search(NAMED, unbinned).free(YIELD).fit_range(110, 150),
    "cut, then free": lambda unbinned: search(NAMED, unbinned).fit_range(110, 150).free(YIELD),
    "there and back": lambda unbinned: search(None, unbinned).fix({YIELD: TOTAL}).fit_range(110, 150).free(YIELD),
    "parameters": lambda unbinned: search(
        CONSTRAINED, unbinned, parameters={YIELD: {"constraint": None}}, fit_range=(110, 150)
    ),
}


@pytest.mark.parametrize("unbinned", [False, True])
@pytest.mark.parametrize("route", STATED)
def test_a_stated_yield_is_that_of_the_axis_before_the_cut(route, unbinned, tmp_path):
    cut = reloaded(STATED[route](unbinned), tmp_path).fit_range(104, 156)
    for workspace in (reloaded(cut, tmp_path).fit_range(110, 150), cut.rebin(EDGES[5:26])):
        fit = hepfit.fit(workspace)
        assert fit["mu"].value == pytest.approx(0, abs=0.02)
        assert hepfit.yields(fit).postfit["main"]["background"].value == pytest.approx(KEPT * TOTAL, rel=1e-3)


def test_a_yield_and_a_range_may_be_given_together():
    workspace = search(parameters={YIELD: {"start": TOTAL, "fixed": True}}, fit_range=(110, 150))
    assert nominal_background(workspace) == pytest.approx(KEPT * TOTAL, rel=1e-3)


def test_a_yield_that_is_fixed_after_a_cut_is_that_of_the_cut_axis():
    assert nominal_background(search().fit_range(110, 150).fix({YIELD: 700})) == pytest.approx(700)


@pytest.mark.parametrize("unbinned", [False, True])
@pytest.mark.parametrize("route", FREED)
def test_a_freed_yield_is_that_of_the_fitted_range(route, unbinned, tmp_path):
    fit = hepfit.fit(reloaded(FREED[route](unbinned), tmp_path))
    assert fit[YIELD].value == pytest.approx(KEPT * TOTAL, rel=1e-3)


PROJECTED = {
    "from the data": lambda: search().scale_luminosity(4),
    "in two steps": lambda: search(unbinned=True).scale_luminosity(8).scale_luminosity(0.5),
    "written": lambda: search({"start": TOTAL, "bounds": (0, 2 * TOTAL)}).scale_luminosity(4),
    "configured": lambda: search().configure({YIELD: {"start": TOTAL, "bounds": (None, 5000)}}).scale_luminosity(4),
    "freed afterwards": lambda: search().fix({YIELD: TOTAL}).scale_luminosity(4).free(YIELD),
}


@pytest.mark.parametrize("route", PROJECTED)
def test_a_free_yield_stays_the_yield_in_a_projection(route, tmp_path):
    workspace = reloaded(PROJECTED[route](), tmp_path)
    assert nominal_background(workspace) == pytest.approx(4 * TOTAL, rel=2e-3)
    assert hepfit.fit(workspace.asimov(mu=0))[YIELD].value == pytest.approx(4 * TOTAL, rel=2e-3)


@pytest.mark.parametrize("events", [TOTAL, NAMED, CONSTRAINED])
def test_a_stated_yield_grows_with_the_luminosity(events):
    assert nominal_background(search(events).scale_luminosity(4)) == pytest.approx(4 * TOTAL)


def test_a_yield_that_is_also_a_factor_or_a_strength_is_scaled_once():
    peak = Sample("peak", Shape("gaussian", mass=1, sigma=1, events="n"))
    shared = Workspace([Channel("main", [peak, Sample("flat", [1, 1], [NormFactor("n")])])])
    shared = shared.configure({"n": {"start": 5}})
    assert shared.scale_luminosity(4).likelihood.expected()["main"].sum() == pytest.approx(4 * 15)
    tested = Workspace([Channel("main", [peak, Sample("flat", [1, 1])])], poi="n")
    assert tested.scale_luminosity(4).likelihood.expected({"n": 1})["main"].sum() == pytest.approx(4 * 3)

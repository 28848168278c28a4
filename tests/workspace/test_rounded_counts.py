"""Counts of rounded events, against the counts of the same events before the rounding."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import hepfit
from hepfit import Events, HepfitError, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

MASSES = 90 + np.random.default_rng(1).exponential(30, 100_000)
ROUNDED = {
    "1": np.round(MASSES),
    "0.1": np.round(MASSES, 1),
    "0.1, single precision": np.round(MASSES, 1).astype(np.float32),
    "0.3, off zero": 0.3 * np.floor(MASSES / 0.3) + 0.15,
    "0.02": 0.02 * np.round(MASSES / 0.02),
}


def search(masses, window=(120, 130.2), **changes):
    form = {"signal": Shape("gaussian", mass=125, sigma=1, events=300), "background": Shape("exponential")}
    form |= {"variable": "m", "fit_range": (100, 160), "sidebands": [(100, window[0]), (window[1], 160)]}
    return Workspace(data=Events({"m": masses}), window=window, **form | changes)


def drawn_points(result):
    (container,) = result.plot(Figure().add_subplot()).containers
    return container.lines[0].get_data()


@pytest.mark.parametrize("step", ROUNDED)
def test_bins_hold_what_they_did_before_the_rounding(step):
    workspace = search(ROUNDED[step])
    (channel,) = workspace.inject(0).channels
    assert channel.counts.tolist() == np.histogram(MASSES, channel.edges)[0].tolist()
    table = hepfit.yields(workspace).postfit["main"]
    assert table.counts == tuple(np.histogram(MASSES, table.total.edges)[0])
    assert np.std((table.counts - table.total.values) / np.sqrt(table.total.values)) < 1.4


@pytest.mark.parametrize("step", ["1", "0.1"])
def test_studies_and_figures_see_no_comb(step):
    workspace = search(ROUNDED[step])
    estimate = hepfit.sideband_estimate(workspace)
    assert estimate.fit.goodness_of_fit.p_value > 0.01
    spectrum_fit = hepfit.unbinned_fit(ROUNDED[step], "exponential", range=(100, 160))
    for result in (workspace, hepfit.fit(workspace), estimate, spectrum_fit):
        x, counts = (np.array(values[:-1], dtype=float) for values in drawn_points(result))  # the last may be narrower
        falling = np.exp(-x / 30)
        expected = falling * counts.sum() / falling.sum()
        assert np.abs((counts - expected) / np.sqrt(expected)).max() < 4


@pytest.mark.parametrize("window", [(120, 130), (120.1, 130.2), (119.5, 130.73)])
@pytest.mark.parametrize("step", ["1", "0.1, single precision"])
def test_a_window_holds_and_hides_the_same_events(step, window):
    masses = ROUNDED[step].astype(float)
    workspace = search(masses, window)
    (counted,) = workspace.inject(0).channels
    assert counted.counts[counted.in_window].sum() == np.sum((masses >= window[0]) & (masses < window[1]))
    for blinded in (workspace.blind().inject(0), workspace.inject(0).blind()):
        (channel,) = blinded.channels
        assert np.nansum(channel.counts) == counted.counts[~counted.in_window].sum()
        assert np.nanmin(channel.counts) > 0


def test_a_window_between_two_values_is_refused():
    with pytest.raises(HepfitError, match=r"rounded to 1, so 125.2 to 125.8 can hold none"):
        hepfit.counting(search(ROUNDED["1"], (125.2, 125.8)))


@pytest.mark.parametrize("masses", [MASSES, MASSES.astype(np.float32), np.repeat(MASSES[:300], 3)])
def test_unrounded_events_keep_their_fine_bins(masses):
    workspace = search(masses)
    assert np.array_equal(workspace.inject(0).channels[0].edges, workspace.channels[0].edges)

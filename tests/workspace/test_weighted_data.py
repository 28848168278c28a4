"""Weighted data, against the same events without their weights."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import hepfit
from hepfit import HepfitError, Histogram, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

CALLS = {
    "fit": lambda ws: hepfit.fit(ws)["mu"].error,
    "goodness of fit": lambda ws: hepfit.fit(ws).goodness_of_fit.p_value,
    "interval": lambda ws: hepfit.interval(ws).upper,
    "significance": lambda ws: hepfit.significance(ws).observed,
    "toys": lambda ws: hepfit.significance(ws, method="toys", toys=500).observed,
    "simple ratio": lambda ws: hepfit.significance(ws, statistic="simple").observed,
    "simple ratio by toys": lambda ws: hepfit.exclusion(ws, statistic="simple", method="toys", toys=500).observed,
    "asymptotic simple ratio": lambda ws: hepfit.significance(ws, statistic="simple", method="asymptotic").observed,
    "its limit": lambda ws: hepfit.upper_limit(ws, statistic="simple", method="asymptotic").observed,
    "exclusion": lambda ws: hepfit.exclusion(ws).observed,
    "injection": lambda ws: hepfit.fit(ws.inject(2, rng=1))["mu"].value,
    "projection": lambda ws: hepfit.significance(ws.scale_luminosity(30)).expected,
}


def search(weights, size=1, **options):
    """Events of these weights, beside predictions on the same scale."""
    counts, signal, background = size * np.array([[7, 12, 3], [1, 5, 0.5], [6, 5, 3]])
    weights = np.broadcast_to(weights, 3)
    data = Histogram(weights * counts, variances=weights**2 * counts)
    return Workspace(data=data, signal=weights * signal, background=weights * background, **options)


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize("name", CALLS)
def test_prescaled_events_say_what_the_events_themselves_do(name, size):
    assert CALLS[name](search([4, 16, 1], size)) == pytest.approx(CALLS[name](search(1, size)), rel=2e-3)


def test_weights_follow_a_rebin_a_cut_and_a_file(tmp_path):
    hepfit.save(search([4, 16, 1]).fit_range(0, 2).rebin(2), tmp_path / "w.json")
    (channel,) = hepfit.load(tmp_path / "w.json").channels
    assert channel.weights * channel.counts == pytest.approx([4**2 * 7 + 16**2 * 12])


def test_empty_and_blinded_bins_take_their_neighbours_weights():
    ws = Workspace(data=Histogram([20, 0, 40], variances=[40, 0, 160]), background=[20, 1, 40])
    assert ws.channels[0].weights.tolist() == [2, 3, 4]
    for ws in (search([4, 16, 2], window=(1, 2), blind=True), search([4, 9, 2], window=(1, 2)).blind()):
        assert ws.channels[0].weights.tolist() == [4, 3, 2]
    assert search([1, 9, 1], window=(1, 2)).blind().notes == search(1, window=(1, 2)).blind().notes


def test_a_note_says_how_the_data_are_taken():
    assert "fitted as weighted events; bare contents are always counts" in search(3).notes[0]
    assert "fitted as counts" in search(0.5).notes[0]
    assert search(0.5).channels[0].event_weights is None
    assert search(1).notes == ()


def test_what_needs_counts_refuses_weights(tmp_path):
    with pytest.raises(HepfitError, match="weighted, so they are no counts"):
        hepfit.counting(search(3, window=(1, 2)))
    with pytest.raises(HepfitError, match=r"cannot hold.*event_weights"):
        hepfit.save(search(3), tmp_path / "w.json", format="pyhf")


def test_error_bars_are_those_of_the_events():
    def bars(weight):
        (container,) = search(weight).plot(Figure().add_subplot()).containers
        return np.array(container.lines[2][0].get_segments())[:, :, 1]

    assert bars(8) == pytest.approx(8 * bars(1))


def test_the_bic_counts_a_weighted_event_as_one():
    def spectrum(weight):
        counts = np.array([30.0, 26, 28, 22, 24, 19, 21, 18])
        return Workspace(data=Histogram(weight * counts, variances=weight**2 * counts))

    fit = hepfit.compare_functions(spectrum(50), ["exponential"], region="all")["exponential"]
    assert fit.bic == pytest.approx(fit.deviance + 2 * np.log(188))

    def confusion(weight):
        models = {name: spectrum(weight).with_background(name) for name in ("1 + 0 * x", "exponential")}
        return hepfit.recovery(models, criterion="bic", toys=100, rng=1).confusion

    assert confusion(50) == pytest.approx(confusion(1))

"""Weighted data, against the same events without their weights."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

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


# Weights that differ within a bin. Each kind has the mean 1.

SPREADS = {
    "equal": lambda rng, size: np.ones(size),
    "exponential": lambda rng, size: rng.exponential(1, size),
    "log-normal": lambda rng, size: rng.lognormal(-0.5, 1, size),
    "a few heavy": lambda rng, size: np.where(rng.random(size) < 0.0125, 20, 1) / 1.2375,
}


def filled(rng, events, scales, spread):
    """Bins that expect so many events, whose weights have these means."""
    bins = np.repeat(np.arange(len(events)), rng.poisson(events))
    weights = scales[bins] * SPREADS[spread](rng, len(bins))
    return Histogram(np.bincount(bins, weights, len(events)), variances=np.bincount(bins, weights**2, len(events)))


@pytest.mark.parametrize(
    ("spread", "events", "scales"),
    [
        ("a few heavy", 3300, np.full(40, 2.0)),
        ("a few heavy", 1500, np.full(3, 2.0)),
        ("log-normal", 4000, np.full(40, 2.0)),
        ("log-normal", 300, np.full(2, 2.0)),
        ("exponential", 800, np.full(40, 2.0)),
        ("exponential", 60, np.full(200, 2.0)),
        ("exponential", 60, np.full(1, 2.0)),
        ("exponential", 2000, np.geomspace(2, 200, 40)),
    ],
)
def test_unequal_weights_leave_a_yield_unbiased(spread, events, scales):
    """With each bin's own weight, the cases of many bins are one to five errors low."""
    rng, expected, found = np.random.default_rng(1), np.full(len(scales), events / len(scales)), []
    for _ in range(100):
        mu = hepfit.fit(Workspace(data=filled(rng, expected, scales, spread), signal=expected * scales))["mu"]
        found.append((mu.value - 1, mu.error))
    shifts, errors = np.transpose(found)
    assert abs(shifts.mean()) < 0.3 * errors.mean()
    assert np.mean(np.abs(shifts) < errors) == pytest.approx(0.68, abs=0.12)


@pytest.mark.parametrize(("bins", "window", "factor"), [(40, [20], 10), (40, range(18, 23), 4), (3, [1], 0.2)])
def test_a_window_with_other_weights_has_the_error_of_its_own_events(bins, window, factor):
    """A sum of N exponential weights has the relative variance 2 / N."""
    rng, events, is_inside = np.random.default_rng(2), np.full(bins, 300.0), np.isin(np.arange(bins), window)
    scales, errors = np.where(is_inside, 5 * factor, 5.0), []
    for _ in range(20):
        data, means = filled(rng, events, scales, "exponential"), events * scales
        ws = Workspace(data=data, signal=means * is_inside, background=means * ~is_inside)
        errors.append(hepfit.fit(ws)["mu"].error)
    assert np.mean(errors) == pytest.approx(np.sqrt(2 / events[is_inside].sum()), rel=0.06)


@pytest.mark.parametrize(("bins", "centre", "width"), [(30, 0.5, 0.04), (30, 0.517, 0.04), (10, 0.5, 0.1)])
def test_weights_that_rise_smoothly_under_a_peak_give_its_error(bins, centre, width):
    """Events are kept with the probability 1 / weight, so a bin's variance is its content times its mean weight."""

    def weight(x):
        return 1 + 9 * np.exp(-0.5 * ((x - centre) / width) ** 2)

    rng, edges, errors = np.random.default_rng(5), np.linspace(0, 1, bins + 1), []
    background, signal = np.full(bins, 60_000 / bins), 1000 * np.diff(stats.norm.cdf(edges, centre, 0.05))
    for _ in range(10):
        x = rng.random(rng.poisson(60_000))
        x = x[rng.random(len(x)) < 1 / weight(x)]
        contents, variances = (np.histogram(x, edges, weights=weight(x) ** power)[0] for power in (1, 2))
        ws = Workspace(data=Histogram(contents, variances=variances), signal=signal, background=background)
        errors.append(hepfit.fit(ws)["mu"].error)
    true_variances = background * weight(np.linspace(0, 1, 1000 * bins)).reshape(bins, -1).mean(axis=1)
    assert np.mean(errors) == pytest.approx(np.sum(signal**2 / true_variances) ** -0.5, rel=0.03)


@pytest.mark.parametrize("counts", [[1, 1, 1, 1, 1], [3, 1, 2, 7, 1], [900, 20, 5000, 1, 70]])
def test_bins_of_one_weight_each_keep_it(counts):
    weights = np.array([1.1, 1.1, 1.3, 7.7, 2.0])
    data = Histogram(np.float32(weights * counts), variances=np.float32(weights**2 * counts))
    assert Workspace(data=data, background=np.ones(5)).channels[0].weights == pytest.approx(weights, rel=1e-6)


@pytest.mark.parametrize("weights", [[2.5], [2.5] * 2, [2.5] * 40, [2.5] * 20 + [7.0] * 20])
def test_expected_contents_keep_their_weight(weights):
    contents = 1000.3 * np.exp(-np.arange(len(weights)) / 7)
    ws = Workspace(data=Histogram(contents, variances=weights * contents), background=contents)
    assert ws.channels[0].weights == pytest.approx(weights, rel=1e-12)


ROUTES = {
    "at once": lambda form, path: Workspace(**form, blind=True),
    "later": lambda form, path: Workspace(**form).blind(),
    "twice": lambda form, path: Workspace(**form).blind().blind(),
    "after a rebin": lambda form, path: Workspace(**form).rebin(4).blind(),
    "before a rebin": lambda form, path: Workspace(**form, blind=True).rebin(4),
    "after a cut": lambda form, path: Workspace(**form).fit_range(4, 16).blind(),
    "after an injection": lambda form, path: Workspace(**form).inject(2).blind(),
    "after a file": lambda form, path: (hepfit.save(Workspace(**form), path), hepfit.load(path).blind())[1],
}


@pytest.mark.parametrize("spread", ["equal", "log-normal"])
@pytest.mark.parametrize("route", ROUTES)
def test_blinded_bins_have_no_part_in_any_weight(route, spread, tmp_path):
    events, is_hidden, found = np.full(20, 30.0), np.isin(np.arange(20), [9, 10]), []
    outside = filled(np.random.default_rng(3), events, np.linspace(2, 3, 20), spread)
    for scale in (0.1, 3, 50):
        inside = filled(np.random.default_rng(4), events, np.full(20, scale), "exponential")
        contents = np.where(is_hidden, inside.values, outside.values)
        data = Histogram(contents, variances=np.where(is_hidden, inside.variances, outside.variances))
        form = {"data": data, "signal": 5.0 * is_hidden, "background": 2.5 * events, "window": (9, 11)}
        ws = ROUTES[route](form, tmp_path / f"{scale}.json")
        found.append((ws.channels[0].weights.tolist(), ws.notes))
    assert found[0] == found[1] == found[2]
    assert min(found[0][0]) > 1.5


@pytest.mark.parametrize("variances", [None, [8, 9, 12]])
def test_blinding_keeps_the_weights_that_were_given_for_bare_contents(variances):
    data, samples = Histogram([8, 9, 12], variances=variances), [hepfit.Sample("background", [8, 9, 12])]
    channel = hepfit.Channel("main", samples, data, window=(1, 2), event_weights=[2, 9, 4])
    assert Workspace(channels=[channel]).blind().channels[0].weights.tolist() == [2, 3, 4]

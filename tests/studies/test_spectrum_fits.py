"""Binned and unbinned fits of one spectrum, against iminuit's answers, closed forms and toys."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import hepfit
from hepfit import HepfitError, HepfitWarning, Shape, binned_fit, unbinned_fit

PEAK = {"signal": "gaussian", "background": "exponential"}
FORMULAE = {"signal": "exp(-0.5 * ((x - mu) / sigma)^2)", "background": "exp(-x / tau)"}


def density(x, z, mu, sigma, tau):
    inside = special.ndtr((2 - mu) / sigma) - special.ndtr(-mu / sigma)
    peak = np.exp(-0.5 * ((x - mu) / sigma) ** 2) / (np.sqrt(2 * np.pi) * sigma * inside)
    return 7 * (z * peak + (1 - z) * np.exp(-x / tau) / (tau * -np.expm1(-2 / tau)))


def draw(rng, signal, background):
    falling = -np.log1p(rng.random(background) * np.expm1(-2))
    return np.concatenate([rng.normal(1, 0.1, signal), falling])


@pytest.mark.parametrize("model", [FORMULAE, density], ids=["formulae", "python"])
@pytest.mark.parametrize("kind", ["unbinned", "binned"])
@pytest.mark.parametrize("size", ["large", "small"])
def test_reference(reference, size, kind, model):
    known = json.loads((reference / "lessons/reference.json").read_text())[f"peak_{size}.{kind}"]
    x = np.loadtxt(reference / f"lessons/peak_{size}_events.csv", skiprows=1)
    names = {name: "signal_fraction" if name == "z" and model is FORMULAE else name for name in known["start"]}
    start = {names[n]: {"start": v, "bounds": known["limits"].get(n, (None, None))} for n, v in known["start"].items()}
    if kind == "binned":
        fit = binned_fit(np.histogram(x, 20, (0, 2)), model, start=start)
        assert fit.goodness_of_fit.ndof == known["ndof"]
        assert fit.goodness_of_fit.chi2_p_value == pytest.approx(known["p"], abs=1e-4)
    else:
        fit = unbinned_fit(x, model, range=(0, 2), start=start)
    assert fit.twice_nll == pytest.approx(known["minimum"], abs=1e-3)
    for key, name in names.items():
        error, ends = known["errors"][key], hepfit.interval(fit, name)
        assert fit[name].value == pytest.approx(known["values"][key], abs=0.02 * error)
        assert fit[name].error == pytest.approx(error, rel=0.01)
        assert [ends.lower - ends.value, ends.upper - ends.value] == pytest.approx(known["profile_offsets"][key], 0.01)


def test_all_forms_of_a_model_agree_without_starts():
    x = draw(np.random.default_rng(1), 300, 900)
    plain, extended = (unbinned_fit(x, PEAK, range=(0, 2), extended=extended) for extended in (False, True))
    mixed = unbinned_fit(x, {"signal": "gaussian", "background": lambda x, tau: np.exp(-x / tau)}, range=(0, 2))
    for other in (mixed, unbinned_fit(x, density, range=(0, 2)), unbinned_fit(x, FORMULAE, range=(0, 2))):
        assert other.twice_nll == pytest.approx(plain.twice_nll, abs=1e-3)
    assert extended["signal_events"].value == pytest.approx(1200 * plain["signal_fraction"].value, rel=1e-4)
    assert np.asarray(extended.covariance)[np.ix_(*[["events" in n for n in extended]] * 2)].sum() == pytest.approx(
        1200, rel=1e-3
    )
    assert json.dumps(extended.to_dict()) and "Extended unbinned fit" in repr(extended)


@pytest.mark.parametrize("extended", [False, True])
def test_sidebands_alone(extended):
    x, bands = draw(np.random.default_rng(2), 300, 2000), [(0, 0.6), (1.4, 2)]
    fit = unbinned_fit(x, "exponential", sidebands=bands, extended=extended)
    seen = x[(x < 0.6) | (x > 1.4)]

    def integral(slope, regions):
        return sum(np.exp(-slope * a) - np.exp(-slope * b) for a, b in regions) / slope

    slope = optimize.minimize_scalar(lambda s: s * seen.mean() + np.log(integral(s, bands)), (0.5, 1.5)).x
    assert fit["slope"].value == pytest.approx(slope, abs=1e-4)
    window = len(seen) * integral(slope, [(0.6, 1.4)]) / integral(slope, bands)
    assert fit.expected([0.6, 1.4])["model"] == pytest.approx([window], rel=1e-4)


def test_significance_is_the_likelihood_ratio_and_says_when_it_is_local():
    x = draw(np.random.default_rng(3), 50, 600)
    model = {"signal": Shape("gaussian", mass=1, sigma=0.1), "background": "exponential"}
    fit, null = (unbinned_fit(x, each, range=(0, 2)) for each in (model, "exponential"))
    found = fit.significance("signal")
    assert not found.local and found.observed == pytest.approx(np.sqrt(null.twice_nll - fit.twice_nll))
    assert found.p_value == pytest.approx(stats.norm.sf(found.observed))
    for options in ({"extended": True}, {"weights": np.full(len(x), 1e-6)}):
        other = unbinned_fit(x, dict(reversed(model.items())), range=(0, 2), **options)
        assert other.significance("signal").observed == pytest.approx(found.observed, rel=0.04)
    with pytest.warns(HepfitWarning, match="local.*signal_mass"):
        assert unbinned_fit(x, PEAK, range=(0, 2)).significance("signal").observed >= found.observed


@pytest.mark.parametrize("kind", ["plain", "extended", "sidebands", "binned"])
def test_weighted_pulls_have_unit_width(kind):
    """Flat events that are weighted to fall; the plain Hessian would give a width of 1.2 or more."""
    rng, pulls = np.random.default_rng(4), []
    for _ in range(100):
        x = rng.uniform(0, 2, rng.poisson(800))
        w = np.exp(-2 * x)
        if kind == "binned":
            sums = [np.histogram(x, 20, (0, 2), weights=each)[0] for each in (w, w**2)]
            fit = binned_fit(hepfit.Histogram(sums[0], np.linspace(0, 2, 21), sums[1]), "exponential")
        else:
            bands = [(0, 0.5), (1, 2)] if kind == "sidebands" else None
            fit = unbinned_fit(x, "exponential", range=(0, 2), weights=w, extended=kind == "extended", sidebands=bands)
        name, truth = ("events", -200 * np.expm1(-4)) if kind == "extended" else ("slope", 2)
        pulls.append((fit[name].value - truth) / fit[name].error)
    assert abs(np.mean(pulls)) < 0.3 and np.std(pulls) == pytest.approx(1, abs=0.18)
    assert hepfit.interval(fit, name).error == pytest.approx(fit[name].error, rel=0.02)


def test_compressed_weighted_events_give_the_weighted_mean_and_its_sandwich_error():
    rng = np.random.default_rng(5)
    x = rng.normal(0, 1, 100_000)
    w = rng.normal(1, 1, len(x)) * (1 + x**2)
    fit = unbinned_fit(x, "gaussian", range=(-15, 15), weights=w)
    mean = np.average(x, weights=w)
    assert fit.problem.of_channels().rows_at(fit.point, fit.problem.data).size < 10_000
    assert fit["mass"].value == pytest.approx(mean, abs=1e-5)
    assert fit["mass"].error == pytest.approx(np.sqrt(np.sum((w * (x - mean)) ** 2)) / w.sum(), rel=1e-3)
    scan = hepfit.scan(fit, "mass", [mean + 2 * fit["mass"].error])
    assert scan.twice_delta_nll == pytest.approx([4], rel=0.01)


def test_a_step_among_many_events():
    rng = np.random.default_rng(6)
    x = np.append(rng.uniform(0, 1, 20_000), rng.uniform(0.3, 1, 20_000))
    fit = unbinned_fit(x, "x > 0.3 ? h : 1", range=(0, 1))
    assert fit["h"].value == pytest.approx(np.sum(x > 0.3) / np.sum(x <= 0.3) * 3 / 7, abs=0.02 * fit["h"].error)


def test_what_is_left_out_or_guessed_is_reported():
    x = np.random.default_rng(7).exponential(1, 200)
    with pytest.warns(HepfitWarning, match=f"{np.sum(x > 2)} events lie outside"):
        assert unbinned_fit(x, "exponential", range=(0, 2)).outside == np.sum(x > 2)
    with pytest.warns(HepfitWarning, match="give `range`"):
        unbinned_fit(x, "exponential")
    with pytest.warns(HepfitWarning, match="do not determine"):
        assert not unbinned_fit(x, "exp(-a * b * x)", range=(0, 20)).valid


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": [1, np.nan]}, r"events\[1\] is nan"),
        ({"weights": [1]}, "one weight for each"),
        ({"weights": [1, -2]}, "nothing to fit"),
        ({"range": (5, 6)}, "no event lies"),
        ({"sidebands": [(0, 1), (0.5, 2)]}, "not overlap"),
        ({"model": 3}, "must be a shape's name"),
        ({"model": lambda x, a: float(x) * a}, "fails on an array"),
        ({"model": Shape("gaussian", events=3)}, "extended=True"),
        ({"start": {"slop": 1}}, "did you mean 'slope'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(HepfitError, match=message):
        unbinned_fit(**{"events": [0.5, 1], "model": "exponential", "range": (0, 2)} | options)


def test_points_have_asymmetric_poisson_errors():
    fit = binned_fit(([9, 3, 1, 0], [0, 1, 2, 3, 4]), "exponential")
    ax = fit.plot(Figure().add_subplot())
    bars = np.array(ax.containers[0][2][0].get_segments())[:, :, 1]
    assert bars[[1, 3]].ravel() == pytest.approx([1.367, 5.918, 0, 1.841], abs=1e-3)


@pytest.mark.parametrize("subtracted", [0.5 + 2000 * (np.arange(40) == 10), 1e4 * np.exp(-np.arange(40) / 2)])
def test_a_subtracted_spike_or_cliff_does_not_spoil_the_rest(subtracted):
    rng, edges = np.random.default_rng(5), np.linspace(0, 10, 41)
    signal = 1000 * np.diff(stats.truncexpon.cdf(edges, 5, scale=2))
    slopes = signal * np.array([np.ones(40), edges[:-1]])  # by the yield's logarithm and by the slope
    least_error = np.linalg.inv(slopes / (signal + 2 * subtracted) @ slopes.T)[1, 1] ** 0.5
    pulls, errors = [], []
    for _ in range(25):
        on, off = rng.poisson(signal + subtracted), rng.poisson(subtracted)
        slope = hepfit.binned_fit(hepfit.Histogram(on - off, edges, on + off), "exponential", extended=True)["slope"]
        errors.append(slope.error)
        pulls.append((slope.value - 0.5) / slope.error)
    assert np.median(errors) < 1.5 * least_error
    assert abs(np.mean(pulls)) < 0.6
    assert 0.6 < np.std(pulls) < 1.5


SUBTRACTED = {
    "a narrow peak": (5 + 5000 * np.diff(stats.norm.cdf(np.arange(41), 10.4, 0.5)), 1),
    "a cliff": (1e5 * np.exp(-np.arange(40) / 2), 1),
    "a few heavy events": (np.full(40, 5.0), 5),
    "a peak in few bins": (5 + 5000 * np.diff(stats.norm.cdf(np.arange(9), 3.2, 0.8)), 1),
}


def subtracted_p_values(name, toys, bump=0):
    """Of an exponential, with a bump of so many events in its tail. Each subtracted event has a weight."""
    (subtracted, weight), rng, p_values = SUBTRACTED[name], np.random.default_rng(6), []
    edges = np.linspace(0, 10, len(subtracted) + 1)
    signal = 1000 * np.diff(stats.truncexpon.cdf(edges, 5, scale=2)) + bump * np.diff(stats.norm.cdf(edges, 8, 0.4))
    for _ in range(toys):
        on, off = rng.poisson(signal + subtracted), rng.poisson(subtracted / weight)
        histogram = hepfit.Histogram(on - weight * off, edges, on + weight**2 * off)
        p_values.append(hepfit.binned_fit(histogram, "exponential", extended=True).goodness_of_fit.p_value)
    return np.array(p_values)


@pytest.mark.parametrize("name", SUBTRACTED)
def test_the_true_model_of_a_subtracted_spectrum_has_uniform_p_values(name):
    p_values = subtracted_p_values(name, 100)
    assert np.mean(p_values < 0.05) < 0.1
    assert np.mean(p_values) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("name", SUBTRACTED)
def test_a_bump_in_a_subtracted_spectrum_spoils_the_goodness_of_fit(name):
    assert np.mean(subtracted_p_values(name, 20, bump=120) < 0.05) >= 0.8


def test_the_goodness_of_a_well_filled_subtracted_spectrum_is_its_least_chi_squared():
    on, off = np.random.default_rng(7).poisson(10_000, (2, 20))
    contents, variances = on - off + 100, on + off
    mean = np.average(contents, weights=1 / variances)
    for extended in (True, False):
        fit = hepfit.binned_fit(hepfit.Histogram(contents, variances=variances), "1 + 0 * x", extended=extended)
        assert fit.goodness_of_fit.deviance == pytest.approx(np.sum((contents - mean) ** 2 / variances), rel=2e-3)
        assert fit.goodness_of_fit.ndof == 19

"""Unbinned channels of several observables, against likelihoods that are written out with scipy."""

from functools import cache

import numpy as np
import pytest
from iminuit import Minuit
from matplotlib.figure import Figure
from scipy import integrate, stats

import hepfit
from hepfit import Events, HepfitError, Shape, Workspace

MASSES, TIMES, ERRORS = (5.0, 5.6), (0.0, 10.0), (0.005, 0.06)
WINDOW = (5.2, 5.36)

pytestmark = pytest.mark.usefixtures("quiet")


def falling(x, slope, ends):
    return slope * np.exp(-slope * (x - ends[0])) / -np.expm1(-slope * (ends[1] - ends[0]))


def peak(x, mass, sigma, ends):
    return stats.norm.pdf(x, mass, sigma) / (
        stats.norm.cdf(ends[1], mass, sigma) - stats.norm.cdf(ends[0], mass, sigma)
    )


def table(signal=60, background=900, seed=1):
    rng = np.random.default_rng(seed)
    errors = np.append(rng.normal(0.025, 0.006, signal), rng.normal(0.035, 0.008, background))
    masses = np.append(rng.normal(5.28, np.abs(errors[:signal])), 5 + rng.exponential(0.8, background))
    times = np.append(rng.exponential(1.5, signal), rng.exponential(0.6, background))
    return {"m": masses, "t": times, "dm": errors}


def inside(columns, **ranges):
    kept = np.all([(columns[name] >= ends[0]) & (columns[name] <= ends[1]) for name, ends in ranges.items()], axis=0)
    return [columns[name][kept] for name in ranges]


def mass_and_time(columns=None, **options):
    options = {
        "signal": Shape("gaussian", mass=5.28, sigma=0.025, events=50, t=Shape("exponential", slope=1 / 1.5)),
        "background": Shape("exponential", t=Shape("exponential")),
    } | options
    data = Events(table() if columns is None else columns)
    return Workspace(data=data, variable="m", fit_range=MASSES, observables={"t": TIMES}, **options)


def density(m, t, mu, events, slope, t_slope, mass=5.28):
    signal = 50 * mu * peak(m, mass, 0.025, MASSES) * falling(t, 1 / 1.5, TIMES)
    return signal + events * falling(m, slope, MASSES) * falling(t, t_slope, TIMES)


def minimum(nll, *starts):
    minuit = Minuit(nll, *starts)
    minuit.errordef, minuit.tol = 0.5, 1e-4
    assert minuit.migrad().hesse().valid
    return minuit


def assert_same(fit, minuit, names):
    for name, value, error in zip(names, minuit.values, minuit.errors, strict=True):
        assert fit[name].value == pytest.approx(value, abs=0.01 * error)
        assert fit[name].error == pytest.approx(error, rel=0.01)


NAMES = ["mu", "background_events", "background_slope", "background_t_slope"]


def test_a_product_is_fitted_where_its_events_lie():
    m, t = inside(table(), m=MASSES, t=TIMES)
    by_hand = minimum(lambda mu, b, k, c: 50 * mu + b - np.log(density(m, t, mu, b, k, c)).sum(), 1, 400, 1, 1.5)
    assert_same(hepfit.fit(mass_and_time()), by_hand, NAMES)


def test_a_vetoed_range_is_left_out_of_the_integral():
    m, t = inside(table(), m=MASSES, t=TIMES)
    kept = (m < 5.1) | (m >= 5.25)

    def nll(mu, b, k, c):
        lost, _ = integrate.quad(
            lambda x: 50 * mu * peak(x, 5.28, 0.025, MASSES) + b * falling(x, k, MASSES), 5.1, 5.25
        )
        return 50 * mu + b - lost - np.log(density(m[kept], t[kept], mu, b, k, c)).sum()

    assert_same(hepfit.fit(mass_and_time().veto((5.1, 5.25))), minimum(nll, 1, 400, 1, 1.5), NAMES)


def asimov_significance(truth, mass=5.28):
    """Against the best background, on a grid of 150 by 150 Gauss-Legendre nodes."""
    nodes, weights = np.polynomial.legendre.leggauss(150)
    m, t = 5.3 + 0.3 * nodes[:, None], 5 + 5 * nodes
    areas, true = 1.5 * np.outer(weights, weights), density(m, t, 1, *truth, mass)

    def deviance(*background):
        fitted = density(m, t, 0, *background)
        return np.sum(areas * (fitted - true + true * np.log(true / fitted)))

    return np.sqrt(2 * minimum(deviance, *truth).fval)


@pytest.mark.parametrize("mass", [5.28, 5.47])
def test_the_expected_significance_is_that_of_the_asimov_integral(mass):
    truth = {"background_events": 480.0, "background_slope": 1.2, "background_t_slope": 1.7}
    asimov = mass_and_time().fix(mass=mass).asimov(truth)
    found = hepfit.significance(asimov, method="asymptotic")
    assert found.observed == pytest.approx(asimov_significance(list(truth.values()), mass), rel=1e-3)


def test_toys_agree_with_the_formulae_for_many_events():
    ws = mass_and_time(table(signal=0))
    formulae = hepfit.exclusion(ws, 0.2, method="asymptotic")
    toys = hepfit.exclusion(ws, 0.2, method="toys", toys=16_000, rng=1)
    assert toys.expected[2] == pytest.approx(formulae.expected[2], rel=0.15)


@pytest.mark.parametrize(
    ("family", "tails", "by_hand"),
    [
        ("gaussian", {}, stats.norm()),
        ("crystal_ball", {"alpha": 1.2, "n": 3}, stats.crystalball(1.2, 3)),
        (
            "double_crystal_ball",
            {"alpha_low": 1.2, "n_low": 3, "alpha_high": 30, "n_high": 1},
            stats.crystalball(1.2, 3),
        ),
        ("voigt", {"width": 1e-9}, stats.norm()),
    ],
)
def test_a_width_that_is_an_observable_is_normalised_for_each_event(family, tails, by_hand):
    ends = (5.2, 5.6)
    m, dm = inside(table(), m=ends, dm=ERRORS)
    of_signal, of_background = Shape("gaussian", mass=0.025, sigma=0.006), Shape("gaussian")
    ws = Workspace(
        data=Events(table()),
        variable="m",
        fit_range=ends,
        observables={"dm": ERRORS},
        signal=Shape(family, mass=5.28, sigma="k * dm", events=50, dm=of_signal, **tails),
        background=Shape("exponential", dm=of_background),
    )

    def nll(mu, k, b, slope, centre, spread):
        area = by_hand.cdf((ends[1] - 5.28) / (k * dm)) - by_hand.cdf((ends[0] - 5.28) / (k * dm))
        signal = by_hand.pdf((m - 5.28) / (k * dm)) / (k * dm * area) * peak(dm, 0.025, 0.006, ERRORS)
        background = falling(m, slope, ends) * peak(dm, centre, spread, ERRORS)
        return 50 * mu + b - np.log(50 * mu * signal + b * background).sum()

    names = ["mu", "k", "background_events", "background_slope", "background_dm_mass", "background_dm_sigma"]
    assert_same(hepfit.fit(ws), minimum(nll, 1, 1, 280, 1, 0.035, 0.008), names)


def test_a_lifetime_with_errors_for_each_event_whose_density_is_a_histogram():
    rng = np.random.default_rng(2)
    errors = rng.uniform(0.2, 0.8, 3000)
    columns = {"t": rng.exponential(1.5, 3000) + rng.normal(0, errors), "dt": errors}
    t, dt = inside(columns, t=(-1, 8), dt=(0.2, 0.8))
    decays = Shape("decay", sigma="dt", dt=Shape(np.histogram(errors, 12, (0.2, 0.8))))
    ws = Workspace(
        data=Events(columns), variable="t", fit_range=(-1, 8), observables={"dt": (0.2, 0.8)}, background=decays
    )

    def nll(lifetime):
        smeared = stats.exponnorm(lifetime / dt, scale=dt)
        return -np.log(smeared.pdf(t) / (smeared.cdf(8) - smeared.cdf(-1))).sum()

    assert_same(hepfit.fit(ws), minimum(nll, 1.5), ["background_lifetime"])


def test_a_free_peak_is_found_wherever_it_starts():
    signal = Shape("gaussian", mass={"start": 5.52}, sigma=0.025, events=50, t=Shape("exponential", slope=1 / 1.5))
    assert hepfit.fit(mass_and_time(signal=signal))["mass"].value == pytest.approx(5.28, abs=0.015)


def test_a_mass_scan_has_the_test_of_each_mass():
    ws = mass_and_time()
    scan = hepfit.mass_scan(ws, masses=[5.1, 5.28], method="asymptotic", global_toys=0).to_dict()
    alone = hepfit.upper_limit(ws.fix(mass=5.1), method="asymptotic")
    assert scan["limits"][0] == pytest.approx(alone.observed, rel=1e-3)


def test_an_envelope_keeps_the_further_densities():
    ws = mass_and_time()
    linear = mass_and_time(background=Shape("linear", t=Shape("exponential")))
    best = min(hepfit.fit(ws), hepfit.fit(linear), key=lambda fit: fit.twice_nll)
    assert hepfit.fit(hepfit.envelope(ws, ["exponential", "linear"]))["mu"].value == pytest.approx(best["mu"].value)


@cache
def blinded(signal, early):
    columns = table(signal=0)
    hidden = {"m": np.full(signal, 5.27), "t": np.full(signal, 3.0)}
    columns = {name: np.append(columns[name], hidden[name]) for name in hidden}
    return mass_and_time(columns, window=WINDOW, blind=True) if early else mass_and_time(columns, window=WINDOW).blind()


@pytest.mark.parametrize("early", [False, True])
def test_nothing_of_a_blinded_window_is_left(early, tmp_path):
    texts = []
    for signal in (0, 300):
        hepfit.save(blinded(signal, early), tmp_path / "blind.json")
        texts.append((tmp_path / "blind.json").read_bytes())
    assert texts[0] == texts[1]
    vetoed = mass_and_time(table(signal=0)).veto(WINDOW).fix(mu=0)
    assert hepfit.fit(blinded(300, early).fix(mu=0)).values == pytest.approx(hepfit.fit(vetoed).values, rel=1e-4)


@pytest.mark.parametrize("change", [lambda ws: ws, lambda ws: ws.blind(), lambda ws: ws.asimov()])
def test_it_is_saved_whole(change, tmp_path):
    ws = change(mass_and_time(window=WINDOW))
    hepfit.save(ws, tmp_path / "saved.json")
    loaded = hepfit.load(tmp_path / "saved.json")
    found, wanted = (hepfit.upper_limit(each, method="asymptotic").to_dict() for each in (loaded, ws))
    assert found == wanted
    assert hepfit.fit(loaded.with_background("linear").fix(mu=1)).valid


def test_an_injected_signal_is_found():
    ws = mass_and_time(table(signal=0, background=40_000))
    found = hepfit.fit(ws.inject(20))["mu"]
    assert found.value == pytest.approx(20, abs=found.error)


@pytest.mark.parametrize("name", ["m", "t"])
def test_a_figure_shows_either_projection(name):
    fit = hepfit.fit(mass_and_time())
    ax = fit.plot(Figure().add_subplot(), observable=name, panel="none")
    counts, _ = np.histogram(inside(table(), m=MASSES, t=TIMES)[name == "t"], 20, MASSES if name == "m" else TIMES)
    drawn = ax.containers[0].lines[0].get_ydata()
    assert drawn[drawn > 0] == pytest.approx(counts[counts > 0])


def test_a_projection_has_the_integrals_of_its_bins():
    (channel,) = mass_and_time().channels
    edges = np.linspace(*MASSES, 31)
    found = channel.cells.projected(channel.samples[0].histogram.values, 0, edges)
    assert found == pytest.approx(50 * np.diff(stats.norm.cdf(edges, 5.28, 0.025)), abs=0.1)


def test_a_config_gives_what_python_gives(tmp_path):
    import uproot

    columns = table()
    with uproot.recreate(tmp_path / "decays.root") as file:
        file["events"] = columns
        file["times"] = np.histogram(np.random.default_rng(3).exponential(1.5, 10_000), 20, TIMES)
    (tmp_path / "decays.yaml").write_text(
        """
        data: {files: decays.root, tree: events}
        variable: m
        fit_range: [5.0, 5.6]
        observables: {t: [0, 10]}
        signal: {shape: gaussian, mass: 5.28, sigma: 0.025, events: 50, t: {shape: "decays.root:times"}}
        background: {shape: exponential, t: {shape: exponential}}
        """
    )
    signal = Shape("gaussian", mass=5.28, sigma=0.025, events=50, t=Shape(f"{tmp_path}/decays.root:times"))
    assert hepfit.fit(hepfit.load(tmp_path / "decays.yaml")).values == hepfit.fit(mass_and_time(signal=signal)).values


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"background": Shape("exponential")}, "no density of 't'"),
        ({"background": Shape("exponential", tt=Shape("constant"))}, "did you mean 't'"),
        ({"background": Shape("exponential", slope="1 + t", t=Shape("exponential", slope="m"))}, "depend on the next"),
        ({"background": Shape("exponential", events="3 * t", t=Shape("constant"))}, "yield cannot depend"),
        ({"background": Shape("exponential", t=Shape("exponential", slop=1))}, "did you mean 'slope'"),
        ({"background": np.histogram([5.1, 5.2], 6, MASSES)}, r"Shape\(histogram"),
        ({"bins": (10, 5, 5.6)}, "need unbinned data"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, message):
    with pytest.raises(HepfitError, match=message):
        mass_and_time(**options)


def test_a_further_density_needs_its_observable():
    with pytest.raises(HepfitError, match="give the workspace `observables`"):
        Workspace(data=Events(table()), variable="m", fit_range=MASSES, background=Shape("linear", t=Shape("linear")))


@pytest.mark.parametrize("call", [lambda ws: ws.rebin([5, 5.3, 5.6]), lambda ws: ws.fit_range(5.1, 5.5)])
def test_its_cells_are_not_merged_or_cut(call):
    with pytest.raises(HepfitError, match="several observables"):
        call(mass_and_time())

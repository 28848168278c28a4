"""Unbinned channels, against scipy's fits of the events and against toys of real events."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import integrate, optimize, stats

import hepfit
from hepfit import Events, HepfitError, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

RNG = np.random.default_rng(1)
MASSES = np.append(RNG.normal(125, 2, 60), stats.truncexpon.rvs(2, 100, 30, 2500, random_state=RNG))
REGIONS = {"window": (119.3, 131), "sidebands": [(100, 119.3), (131, 160)]}


def search(masses=MASSES, weight=None, **changes):
    form = {"signal": Shape("gaussian", mass=125, sigma=2, events=50), "background": Shape("exponential")}
    form |= {"variable": "m", "fit_range": (100, 160)}
    return Workspace(data=Events({"m": masses}, weight=weight), **form | changes)


def density(x, mu, events, slope, mass=125, sigma=2):
    return 50 * mu * stats.norm.pdf(x, mass, sigma) + events * slope * np.exp(-slope * (x - 100)) / -np.expm1(
        -60 * slope
    )


def least(twice_nll, *start):
    options = {"xatol": 1e-7, "fatol": 1e-9}
    return optimize.minimize(
        lambda p: twice_nll(*p * start), np.ones(len(start)), method="Nelder-Mead", options=options
    )


def of_events(mu, events, slope):
    return 2 * (50 * mu + events - np.log(density(MASSES, mu, events, slope)).sum())


def test_the_fit_and_the_significance_are_those_of_the_events():
    fit, best = hepfit.fit(search()), least(of_events, 1, 2500, 0.03)
    null = least(lambda events, slope: of_events(0, events, slope), 2500, 0.03)
    assert (fit["mu"].value, fit.twice_nll) == pytest.approx((best.x[0], best.fun), abs=1e-4)
    assert hepfit.significance(search()).observed == pytest.approx((null.fun - best.fun) ** 0.5, abs=1e-4)
    assert fit.goodness_of_fit is None and json.dumps(fit.to_dict())


@pytest.mark.parametrize(("mass", "sigma"), [(125, 2), (140.01, 0.01)])
def test_the_expected_significance_is_that_of_the_asimov_integral(mass, sigma):
    """The peak is moved and narrowed after the workspace is built."""
    ws = search(background=Shape("exponential", slope=0.03, events=2500)).fix(mass=mass, signal_sigma=sigma)

    def term(x):
        signal, background = density(x, 1, 0, 0.03, mass, sigma), density(x, 0, 2500, 0.03)
        return 2 * ((signal + background) * np.log1p(signal / background) - signal)

    wanted = integrate.quad(term, mass - 8 * sigma, mass + 8 * sigma)[0] ** 0.5
    assert hepfit.significance(ws, method="asymptotic").expected == pytest.approx(wanted, rel=5e-4)


def test_toys_in_fine_bins_give_the_p_value_of_toys_of_real_events():
    observed = np.array([104.0, 123.9, 125.5, 127.2, 150.0])
    ws = search(observed, signal=Shape("gaussian", mass=125, sigma=2, events=2), background=Shape("constant", events=4))
    found = hepfit.significance(ws, toys=20_000)

    rng, strengths = np.random.default_rng(2), np.linspace(0, 5, 101)
    events = np.full((60_001, 16), np.inf)
    events[0, :5] = observed
    present = np.arange(16) < rng.poisson(4, (60_000, 1))
    events[1:][present] = rng.uniform(100, 160, present.sum())
    ratios = 2 * stats.norm.pdf(events, 125, 2) / (4 / 60)
    q0 = np.max([np.log1p(mu * ratios).sum(axis=1) - 2 * mu for mu in strengths], axis=0)
    assert found.method == "toys"
    assert found.p_value == pytest.approx(np.mean(q0[1:] >= q0[0]), rel=0.1)


def test_without_events_the_limit_is_three_events():
    ws = search(np.array([50.0]), signal=Shape("gaussian", mass=125, sigma=2), background=Shape("constant", events=0.5))
    limit = hepfit.upper_limit(ws)
    assert limit.observed == pytest.approx(-np.log(0.05), abs=3 * limit.observed_error)


def test_a_signal_strength_stops_where_the_density_reaches_zero():
    fit = hepfit.fit(search(np.array([101.0, 110, 150]), background=Shape("constant", events=3)))
    assert fit["mu"].value == pytest.approx(-3 / 60 / density(125, 1, 0, 1), rel=1e-6)
    assert "x = 125 reaches zero" in fit.warnings[0]


def test_it_shares_parameters_with_a_binned_channel():
    counted = Workspace({"count": {"data": [130], "signal": [20], "background": [100]}})
    both = search().combine(counted)

    def twice_nll(mu, events, slope):
        return of_events(mu, events, slope) - 2 * stats.poisson.logpmf(130, 20 * mu + 100)

    assert hepfit.fit(both)["mu"].value == pytest.approx(least(twice_nll, 1, 2500, 0.03).x[0], abs=1e-4)
    apart = hepfit.channel_compatibility(both)
    assert [apart["main"].value, apart["count"].value] == pytest.approx([hepfit.fit(search())["mu"].value, 1.5], 1e-3)
    assert hepfit.fit(both.mask("main"))["mu"].value == pytest.approx(1.5, abs=1e-4)


def test_a_range_cuts_the_events_at_its_very_ends_and_rebin_fills_them():
    inside = MASSES[(MASSES > 110.01) & (MASSES < 150.3)]
    cut, direct = search().fit_range(110.01, 150.3), search(inside, fit_range=(110.01, 150.3))
    assert hepfit.fit(cut).values == pytest.approx(hepfit.fit(direct).values, rel=1e-4)
    edges = np.linspace(100, 160, 18)
    assert hepfit.fit(search().rebin(edges)).to_dict()["goodness_of_fit"]["ndof"] == 14
    assert hepfit.fit(search().rebin(edges)).values == pytest.approx(hepfit.fit(search(edges=edges)).values, rel=1e-4)


def test_one_common_weight_scales_the_errors():
    plain, weighted = hepfit.fit(search())["mu"], hepfit.fit(search(weight=4))["mu"]
    assert (weighted.value, weighted.error) == pytest.approx((4 * plain.value, 4 * plain.error), rel=1e-4)


@pytest.mark.parametrize("late", [False, True])
def test_blinded_events_are_gone_from_the_numbers_the_bins_and_the_file(late, tmp_path):
    """The signal's free width would take its start, and so the fine bins, from the window."""
    saved = []
    for extra in ([], RNG.normal(122, 0.05, 300)):
        form = {"signal": Shape("gaussian", mass=122, events=50), **REGIONS}
        ws = (
            search(np.append(MASSES, extra), **form).blind()
            if late
            else search(np.append(MASSES, extra), blind=True, **form)
        )
        hepfit.save(ws, tmp_path / "blinded.hepfit")
        saved.append((tmp_path / "blinded.hepfit").read_text())
    assert saved[0] == saved[1]
    assert ws.to_dict()["channels"]["main"]["blinded"] == [[119.3, 131]]
    sides = hepfit.unbinned_fit(MASSES, "exponential", sidebands=REGIONS["sidebands"])
    found = hepfit.fit(ws.fix(mu=0, signal_sigma=2))
    assert found["background_slope"].value == pytest.approx(sides["slope"].value, rel=1e-4)


@pytest.mark.parametrize("change", [lambda ws: ws, lambda ws: ws.blind(), lambda ws: ws.scale_luminosity(2)])
def test_it_is_saved_whole(change, tmp_path):
    ws = change(search(**REGIONS))
    hepfit.save(ws, tmp_path / "saved.hepfit")
    loaded = hepfit.load(tmp_path / "saved.hepfit")
    assert loaded.channels[0].unbinned and loaded.likelihood.fingerprint == ws.likelihood.fingerprint


def test_a_mass_scan_has_each_mass_s_own_test_and_a_global_one():
    ws = search(signal=Shape("gaussian", mass=125, sigma=0.5, events=20))
    scan = hepfit.mass_scan(ws, masses=[110, 124, 140], limits=False, method="asymptotic", global_toys=50)
    alone = hepfit.significance(ws.fix(mass=124), method="asymptotic")
    assert scan.significances[1] == pytest.approx(alone.observed, abs=1e-4)
    assert scan.expected_significances[1] == pytest.approx(alone.expected, rel=1e-3)
    assert scan.look_elsewhere.toys == 50


def test_a_config_reads_the_events_of_a_file(tmp_path):
    np.savetxt(tmp_path / "events.csv", MASSES, header="m", comments="")
    (tmp_path / "search.yaml").write_text(
        "data: {files: events.csv}\nvariable: m\nfit_range: [100, 160]\n"
        "signal: {shape: gaussian, mass: 125, sigma: 2, events: 50}\nbackground: {shape: exponential}\n"
    )
    assert hepfit.fit(hepfit.load(tmp_path / "search.yaml")).values == pytest.approx(hepfit.fit(search()).values)


def test_its_figure_has_even_bins():
    ax = hepfit.fit(search(**REGIONS)).plot(Figure().add_subplot())
    (points,) = (line for line in ax.lines if line.get_marker() == "o")
    assert points.get_ydata() == pytest.approx(np.histogram(MASSES, 60, (100, 160))[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: search().rebin(2), "give rebin the edges"),
        (lambda: search().rebin([90, 120]), "90 is no edge"),
        (lambda: search(window=(150, 170)), "reaches outside the axis"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(HepfitError, match=message):
        call()


@pytest.mark.parametrize("seed", range(4))
def test_a_line_that_is_narrower_than_the_panels_of_many_events(seed):
    rng = np.random.default_rng(seed)
    mass = rng.uniform(10, 190)
    x = np.append(rng.uniform(0, 200, 20_000), rng.normal(mass, 0.005, 12))
    shapes = {"signal": Shape("gaussian", mass=mass, sigma=0.005), "background": Shape("constant")}
    ws = Workspace(data=Events({"m": x}), variable="m", fit_range=(0, 200), **shapes)
    excess = 200 * stats.norm.pdf(x, mass, 0.005) - 1
    least = optimize.minimize_scalar(lambda s: -2 * np.log1p(s / len(x) * excess).sum(), bounds=(0, 100)).fun
    assert hepfit.likelihood_ratio(ws).observed == pytest.approx(-least, abs=2e-3)


@pytest.mark.parametrize("end", [1e4, 1e6, 1e8])
def test_many_events_of_a_power_law_over_many_decades(end):
    x = np.random.default_rng(1).pareto(1.7, 20_000) + 1
    found = hepfit.unbinned_fit(x, "power_law", range=(1, end))
    assert found["index"].value == pytest.approx(1 + 1 / np.log(x).mean(), abs=1e-3)

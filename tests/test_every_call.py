"""Every public call that takes a model, on every kind of input, against an equivalent that is built another way."""

import inspect
import pickle
from functools import cache, partial

import numpy as np
import pytest
from records import numbers
from scipy import stats

import hepfit
from hepfit import Events, HepfitError, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")


def scan_of_templates(source):
    """They are those of the luminosity before a projection."""
    scale = 1 / source.channels[0].luminosity_scale if isinstance(source, Workspace) else 1
    signals = {mass: dict.fromkeys(SIZES, peak(np.arange(100, 165, 5), scale, mass=mass)) for mass in (120, 125)}
    return hepfit.mass_scan(source, signals, global_toys=0)


FUNCTIONS = ["exponential", "power_law"]
TAKE_A_PROBLEM = {
    "fit": hepfit.fit,
    "interval": hepfit.interval,
    "scan": lambda source: hepfit.scan(source, values=[0.5, 1.5]),
    "likelihood_ratio": hepfit.likelihood_ratio,
    "significance": hepfit.significance,
    "exclusion": hepfit.exclusion,
    "upper_limit": hepfit.upper_limit,
    "distribution": lambda source: hepfit.distribution(source, toys=400, rng=1),
    "feldman_cousins": lambda source: hepfit.feldman_cousins(source, toys=400, rng=1),
    "pulls": hepfit.pulls,
    "correlations": hepfit.correlations,
    "impacts": hepfit.impacts,
    "breakdown": hepfit.breakdown,
    "channel_compatibility": hepfit.channel_compatibility,
    "yields": hepfit.yields,
    "goodness_tests": lambda source: hepfit.goodness_tests(source, toys=200),
    "compare_fits": lambda source: hepfit.compare_fits({"only": source}, parameters="mu"),
    "measure": hepfit.measure,
    "compatibility": hepfit.compatibility,
    "posterior": lambda source: hepfit.posterior(source, rng=1),
}
TAKE_A_WORKSPACE = {
    "check": hepfit.check,
    "sideband_estimate": hepfit.sideband_estimate,
    "counting": hepfit.counting,
    "poisson_interval": hepfit.poisson_interval,
    "best_window": lambda ws: hepfit.best_window(ws, channel="search", widths=[10, 20], centre=125, toys=1000, rng=1),
    "discovery_luminosity": hepfit.discovery_luminosity,
    "binning": lambda ws: hepfit.binning(ws, [100, 120, 130, 155], channel="search"),
    "best_binning": lambda ws: hepfit.best_binning(ws, 2, channel="search"),
    "compare_functions": lambda ws: hepfit.compare_functions(ws, FUNCTIONS, rng=1),
    "spurious_signal": lambda ws: hepfit.spurious_signal(ws, "power_law"),
    "background_study": lambda ws: hepfit.background_study(ws, FUNCTIONS, toys=100, rng=1),
    "envelope": lambda ws: hepfit.interval(hepfit.envelope(ws, FUNCTIONS)),
    "recovery": lambda ws: hepfit.recovery({"only": ws, "too": ws}, toys=100, rng=1),
    "mass_scan": scan_of_templates,
    "differential": lambda ws: hepfit.differential(ws, ([2.0], [0, 10])),
}
CALLS = TAKE_A_PROBLEM | TAKE_A_WORKSPACE
TAKE_NO_MODEL = {"abcd", "binned_fit", "unbinned_fit", "least_squares", "efficiency_fit", "unfold"}
TAKE_EVENTS = {"sweights"}
TAKE_FILES = {"load", "load_results", "patch_scan", "save", "save_hepdata", "save_spectra"}

EDGES = np.linspace(100, 155, 12)
REGIONS = {"window": (120, 130), "sidebands": [(100, 115), (135, 155)]}
SIZES = {"search": 1.0, "second": 0.5}
LUMINOSITY = {"lumi": 0.03}


def falling(edges, size=1.0, scale=1.0):
    return -9000 * scale * size * np.diff(np.exp(-(edges - 100) / 30)), edges


def peak(edges, size=1.0, scale=1.0, mass=125):
    return 150 * scale * size * np.diff(stats.norm.cdf(edges, mass, 3)), edges


def events(size):
    rng = np.random.default_rng(round(10 * size))
    return np.append(rng.normal(125, 3, round(150 * size)), 100 + rng.exponential(30, round(9000 * size)))


def counts(edges, size):
    return np.histogram(events(size), edges)[0], edges


def binned(edges=EDGES, data=counts, signal=peak, background=falling, **options):
    forms = {
        name: {"data": data and data(edges, size), "signal": signal(edges, size), "background": background(edges, size)}
        for name, size in SIZES.items()
    }
    return Workspace(forms, systematics=LUMINOSITY, **REGIONS | options)


def peak_shape(_, size):
    return Shape("exp(-(x - 125)^2 / 18)", events=150 * size)


def free_shape(*_):
    return Shape("exponential")


def with_a_masked_channel():
    """It has a window, side-bands, a signal and far too many events, so any use of it shows."""
    form = {"data": (2 * counts(EDGES, 1)[0][::-1], EDGES), "signal": peak(EDGES), "background": falling(EDGES)}
    other = Workspace({"validation": form}, **REGIONS).fix(alpha=1).rename(parameters={"alpha": "held"})
    return binned().combine(other).mask("validation")


def with_masked_bins():
    def data(edges, size):
        return np.ma.masked_equal(np.append(counts(EDGES, size)[0], 10**6), 10**6), edges

    return binned(np.append(EDGES, 160), data, sidebands=[(100, 115), (135, 160)])


def blinded(excess):
    return binned(data=lambda edges, size: (counts(edges, size)[0] + excess * (edges[:-1] == 125), edges)).blind()


def projected():
    return binned(signal=partial(peak, scale=0.5), background=partial(falling, scale=0.5)).scale_luminosity(2)


def unbinned():
    def data(_, size):
        return Events({"m": events(size)})

    return binned(data=data, signal=peak_shape, background=free_shape, variable="m", fit_range=(100, 155))


def with_an_idle_observable():
    """It is flat in every sample, so it tells nothing."""

    def data(_, size):
        masses = events(size)
        return Events({"m": masses, "t": np.random.default_rng(1).random(len(masses))})

    def signal(_, size):
        return Shape("exp(-(x - 125)^2 / 18)", events=150 * size, t=Shape("constant"))

    def background(*_):
        return Shape("exponential", t=Shape("constant"))

    ranges = {"variable": "m", "fit_range": (100, 155), "observables": {"t": (0, 1)}}
    return binned(data=data, signal=signal, background=background, **ranges)


def finely_binned():
    return binned(unbinned().channels[0].edges, signal=peak_shape, background=free_shape)


KINDS = {
    "plain": lambda: (binned(), binned(np.linspace(90, 165, 31)).fit_range(100, 155).rebin(2)),
    "masked channel": lambda: (with_a_masked_channel(), binned()),
    "masked bins": lambda: (with_masked_bins(), binned()),
    "blinded": lambda: (blinded(500), blinded(0)),
    "without data": lambda: (projected(), binned(data=None)),
    "shapes": lambda: (binned(signal=peak_shape), binned()),
    "defined": lambda: (binned().rename(parameters={"mu": "k"}).define(k="mu"), binned()),
    "unbinned": lambda: (unbinned(), finely_binned()),
    "two observables": lambda: (with_an_idle_observable(), unbinned()),
    "envelope": lambda: (hepfit.envelope(binned(), ["power_law"]), binned().with_background("power_law")),
    "fit": lambda: (hepfit.fit(binned()), binned()),
}


@cache
def pair(kind):
    return KINDS[kind]()


OF_ONE_MODEL = [
    "measure",
    "pulls",
    "correlations",
    "impacts",
    "breakdown",
    "channel_compatibility",
    "goodness_tests",
    "yields",
]
OF_DATA = ["fit", "interval", "scan", "envelope", "compare_fits", "differential", *OF_ONE_MODEL[:-1]]
OF_SIDEBANDS = ["sideband_estimate", "compare_functions", "background_study"]
OF_THE_WINDOW = {
    "likelihood_ratio": "no observed statistic",
    "feldman_cousins": "no observed interval",
    "poisson_interval": "needs the window's count",
    "compatibility": "no observed statistic",
    "posterior": "no observed posterior",
}
NO_WORKSPACE = dict.fromkeys(TAKE_A_WORKSPACE, "Workspace") | {"poisson_interval": "must be a number"}
REFUSED = {
    "blinded": OF_THE_WINDOW,
    "without data": OF_THE_WINDOW | dict.fromkeys(OF_DATA, "no data") | dict.fromkeys(OF_SIDEBANDS, "hold data"),
    "unbinned": {"binning": "blind it first", "best_binning": "blind it first", "mass_scan": "it is unbinned"},
    "envelope": dict.fromkeys(OF_ONE_MODEL, "one of its `workspaces`") | NO_WORKSPACE,
    "fit": NO_WORKSPACE,
}
del REFUSED["envelope"]["mass_scan"]
REFUSED["envelope"]["posterior"] = "one of its `workspaces`"
REFUSED["unbinned"]["goodness_tests"] = "give them `bins`"
REFUSED["two observables"] = REFUSED["unbinned"]

NOT_ALIKE = {
    "masked bins": {"search_background_events", "second_background_events"},  # a shape's yield is of its whole axis
    "defined": {"matrix"},  # the parameters come in another order
    "unbinned": {"twice_nll", "goodness_of_fit"},  # events have other constants, and no saturated model
    "two observables": {"twice_nll"},
}
OF_THE_CHAINS = {"r_hat", "effective_draws", "divergences", "draws"}
BIN_BY_BIN = {"yields", "recovery", *OF_SIDEBANDS}
DRAW_TOYS = {"distribution", "feldman_cousins", "recovery"}


def tolerance(name, kind):
    if name == "posterior":  # a chain goes another way at the least difference
        return {"rel": 0.01, "abs": 0.01}
    if kind not in ("unbinned", "two observables"):
        return {"rel": 2e-3, "abs": 2e-4}
    if name in DRAW_TOYS:  # their means differ a little, so they are other toys
        return {"rel": 0.15, "abs": 0.15}
    return {
        "rel": 0.01,
        "abs": 0.04 if name in ("scan", "compatibility") else 0.005,
    }  # where an event lies within its bin


def test_no_call_is_forgotten():
    public = {name for name in hepfit.__all__ if inspect.isfunction(getattr(hepfit, name))}
    assert public == CALLS.keys() | TAKE_NO_MODEL | TAKE_EVENTS | TAKE_FILES


@pytest.mark.parametrize(
    ("kind", "name"), [(k, name) for k in KINDS for name in CALLS if k != "two observables" or name not in BIN_BY_BIN]
)
def test_a_call_gives_what_it_gives_for_an_equivalent(name, kind):
    source, equivalent = pair(kind)
    if name in REFUSED.get(kind, {}):
        with pytest.raises(HepfitError, match=REFUSED[kind][name]) as refusal:
            CALLS[name](source)
        assert "\n" not in str(refusal.value)
        return
    call = CALLS[name]
    if name == "distribution" and kind in ("unbinned", "two observables"):  # they are other toys
        call = partial(hepfit.distribution, toys=10_000, rng=1)
    found, wanted = (dict(numbers(call(each).to_dict())) for each in (source, equivalent))
    wanted = {path: value for path, value in wanted.items() if NOT_ALIKE.get(kind, set()).isdisjoint(path)}
    wanted = {path: value for path, value in wanted.items() if OF_THE_CHAINS.isdisjoint(path)}
    assert wanted
    assert {path: found.get(path) for path in wanted} == pytest.approx(wanted, **tolerance(name, kind))


def test_an_idle_observable_leaves_a_side_band_estimate_as_it_is():
    found, wanted = (hepfit.sideband_estimate(each).background for each in pair("two observables"))
    assert (found.lower, found.value, found.upper) == pytest.approx(
        (wanted.lower, wanted.value, wanted.upper), rel=1e-3
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_workspace_is_the_same(kind, tmp_path):
    source, _ = pair(kind)
    if not isinstance(source, Workspace):
        with pytest.raises(HepfitError, match="takes a Workspace"):
            hepfit.save(source, tmp_path / "saved.hepfit")
        return
    for workspace in (source, source.scale_luminosity(3)):
        hepfit.save(workspace, tmp_path / "saved.hepfit")
        loaded = hepfit.load(tmp_path / "saved.hepfit")
        assert hepfit.upper_limit(loaded).to_dict() == hepfit.upper_limit(workspace).to_dict()


def turn_on():
    x, totals = np.arange(1.5, 60, 3), np.full(20, 300)
    return x, np.random.default_rng(3).binomial(totals, 0.9 * stats.norm.cdf(x, 25, 8)), totals


def subtracted():
    on, off = counts(EDGES, 1)[0], falling(EDGES)[0]
    return hepfit.Histogram(on - off, EDGES, on + off)


OWN_FITS = {
    "binned": lambda: hepfit.binned_fit(counts(EDGES, 1), "exponential"),
    "weighted": lambda: hepfit.binned_fit(
        hepfit.Histogram(counts(EDGES, 1)[0], EDGES, 2 * counts(EDGES, 1)[0]), "exponential"
    ),
    "subtracted": lambda: hepfit.binned_fit(subtracted(), Shape("gaussian", mass=125, sigma=3), extended=True),
    "unbinned": lambda: hepfit.unbinned_fit(events(0.1), "exponential", range=(100, 155)),
    "least squares": lambda: hepfit.least_squares([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.9], 0.1, "a + b * x"),
    "scatter": lambda: hepfit.least_squares([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.9], None, "a + b * x"),
    "efficiency": lambda: hepfit.efficiency_fit(*turn_on(), plateau=True),
    "ratios": lambda: hepfit.efficiency_fit(turn_on()[0], turn_on()[1] / 300, plateau=True),
}
FITS = OWN_FITS | {
    "workspace": lambda: hepfit.fit(binned()),
    "side-bands": lambda: hepfit.sideband_estimate(binned()).fit,
    "envelope": lambda: hepfit.fit(hepfit.envelope(binned(), FUNCTIONS)),
}


@pytest.mark.parametrize("kind", FITS)
def test_a_refit_prints_and_has_the_same_goodness_of_fit(kind):
    first = FITS[kind]()
    again = hepfit.fit(hepfit.fit(first))
    assert str(again.goodness_of_fit) == str(first.goodness_of_fit)
    assert again.values == pytest.approx(first.values, rel=1e-3)
    assert "NOT VALID" not in str(again)


def unfolded():
    return hepfit.unfold(np.random.default_rng(1).normal(1.4, 0.4, 300), 0.2, np.linspace(0, 3, 5))


def movable_peak(_, size):
    return Shape("gaussian", mass=125, sigma=3, events=150 * size)


RESULTS = FITS | {name: lambda call=call: call(binned()) for name, call in CALLS.items()}
RESULTS |= {
    "abcd": lambda: hepfit.abcd(200, 50, 400, a=45),
    "unfold": unfolded,
    "binning bias": lambda: unfolded().binning_bias(),
    "derived": lambda: unfolded().propagate(lambda fractions: fractions[0]),
    "component": lambda: hepfit.binned_fit(
        counts(EDGES, 1), {"peak": Shape("gaussian", mass=125, sigma=3), "rest": "exponential"}
    ).significance("peak"),
    "optimised luminosity": lambda: hepfit.discovery_luminosity(
        binned(), target=2, statistic="count", channel="search"
    ),
    "look elsewhere": lambda: hepfit.mass_scan(
        binned(signal=movable_peak), masses=[120, 125], global_toys=100, limits=False, rng=1
    ),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_can_be_pickled(name):
    """As it must be to come back from another process: fresh, and with what it has computed on demand."""
    result = RESULTS[name]()
    fresh = pickle.dumps(result)
    wanted = result.to_dict()
    for pickled in (fresh, pickle.dumps(result)):
        assert pickle.loads(pickled).to_dict() == wanted


def test_the_best_bins_keep_masked_ones_apart():
    data = np.ma.masked_equal([0, 9, 9, 0, 0, 9, 9, 0], 0)
    ws = Workspace(data=data, signal=[9, 1, 1, 9, 9, 5, 5, 9], background=[10] * 8)
    found = hepfit.best_binning(ws)
    assert found.edges.tolist() == [1, 3, 5, 7]
    assert found.significance**2 == pytest.approx(2 * sum((20 + s) * np.log1p(s / 20) - s for s in (2, 10)))


def test_the_best_window_leaves_out_a_masked_bin():
    data = np.ma.masked_equal([50, 60, 0, 60, 50], 0)
    found = hepfit.best_window(Workspace(data=data, signal=[0, 10, 30, 10, 0], background=[50] * 5))
    without = hepfit.best_window(Workspace(data=data.compressed(), signal=[0, 10, 10, 0], background=[50] * 4))
    assert found.significance == pytest.approx(without.significance)

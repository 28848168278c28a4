"""Features that are used together, against an equivalent input that is built another way."""

import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure
from records import numbers
from scipy import stats

import hepfit
from hepfit import HepfitError, Histogram, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

EDGES = np.linspace(100, 160, 13)
FALLING = -9000 * np.diff(np.exp(-(EDGES - 100) / 30))
PEAK = 90 * np.diff(stats.norm.cdf(EDGES, 125, 3))
COUNTS = np.random.default_rng(3).poisson(FALLING + PEAK)

OF_A_PROBLEM = {
    "fit": hepfit.fit,
    "interval": hepfit.interval,
    "scan": lambda source: hepfit.scan(source, points=5),
    "likelihood_ratio": hepfit.likelihood_ratio,
    "significance": hepfit.significance,
    "significance by the simple ratio": lambda source: hepfit.significance(source, statistic="simple"),
    "exclusion": hepfit.exclusion,
    "upper_limit": hepfit.upper_limit,
    "pulls": hepfit.pulls,
    "correlations": hepfit.correlations,
    "impacts": hepfit.impacts,
    "breakdown": hepfit.breakdown,
    "channel_compatibility": hepfit.channel_compatibility,
}
OF_A_WORKSPACE = {
    "sideband_estimate": hepfit.sideband_estimate,
    "sideband_estimate with a function": lambda ws: hepfit.sideband_estimate(ws, "exponential"),
    "counting": hepfit.counting,
    "poisson_interval": hepfit.poisson_interval,
    "best_window": lambda ws: hepfit.best_window(ws, channel="search"),
    "discovery_luminosity": hepfit.discovery_luminosity,
    "binning": lambda ws: hepfit.binning(ws, 2, channel="search"),
    "compare_functions": lambda ws: hepfit.compare_functions(ws, ["exponential", "power_law"]),
    "spurious_signal": lambda ws: hepfit.spurious_signal(ws, "power_law"),
    "envelope": lambda ws: hepfit.interval(hepfit.envelope(ws, ["exponential", "power_law"])),
}


def channel(scale=1.0, data=COUNTS, background=None):
    return {
        "data": None if data is None else (np.round(scale * data), EDGES),
        "signal": (scale * PEAK, EDGES),
        "background": background or (scale * FALLING, EDGES),
        "window": (120, 130),
        "sidebands": [(100, 115), (135, 160)],
    }


def search(**changes):
    return Workspace({"search": channel(**changes), "second": channel(0.5, **changes)}, systematics={"lumi": 0.03})


KINDS = {
    "plain": search,
    "blinded": lambda: search().blind(),
    "without data": lambda: search(data=None),
    "shapes": lambda: search(background=Shape("exponential")),
}


def outcome(call, source):
    try:
        return dict(numbers(call(source).to_dict()))
    except HepfitError as error:
        return str(error)


def assert_alike(call, source, equivalent):
    found, wanted = outcome(call, source), outcome(call, equivalent)
    if isinstance(wanted, str):
        assert found == wanted
    else:
        assert isinstance(found, dict), found
        assert {path: found.get(path) for path in wanted} == pytest.approx(wanted, rel=2e-3, abs=2e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", OF_A_PROBLEM | OF_A_WORKSPACE)
def test_a_masked_channel_is_as_good_as_none(name, kind):
    """It has a window, side-bands, a signal and far too many events, so any use of it shows."""
    plain = KINDS[kind]()
    other = Workspace({"validation": channel(data=None if kind == "without data" else 2 * COUNTS[::-1])})
    other = other.configure({"alpha": {"fixed": True}}).rename(parameters={"alpha": "held"})
    assert_alike((OF_A_PROBLEM | OF_A_WORKSPACE)[name], plain.combine(other).mask("validation"), plain)


@pytest.mark.parametrize("kind", ["plain", "blinded", "shapes"])
@pytest.mark.parametrize("name", [*OF_A_PROBLEM, "yields"])
def test_a_fit_stands_for_its_workspace(name, kind):
    workspace = KINDS[kind]()
    assert_alike(OF_A_PROBLEM.get(name, hepfit.yields), hepfit.fit(workspace), workspace)


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("name", OF_A_PROBLEM)
def test_a_fit_stands_for_its_envelope(name, blind):
    workspace = search().blind() if blind else search()
    envelope = hepfit.envelope(workspace, ["exponential", "power_law", "exponential_polynomial2"])
    if name == "channel_compatibility":
        with pytest.raises(HepfitError, match="one of its `workspaces`"):
            hepfit.channel_compatibility(hepfit.fit(envelope))
    else:
        assert_alike(OF_A_PROBLEM[name], hepfit.fit(envelope), envelope)


@pytest.mark.parametrize("name", ["interval", "scan", "likelihood_ratio", "significance", "exclusion", "upper_limit"])
def test_an_envelope_of_one_function_is_that_function(name):
    assert_alike(OF_A_PROBLEM[name], hepfit.envelope(search(), ["power_law"]), search().with_background("power_law"))


def test_an_envelope_refuses_to_test_a_free_mass():
    ws = Workspace(data=(COUNTS, EDGES), signal=Shape("gaussian", sigma=3, events=90), background=Shape("exponential"))
    with pytest.raises(HepfitError, match="has 'mass' free"):
        hepfit.significance(hepfit.envelope(ws, ["exponential", "power_law"]))


def test_a_sideband_fit_stands_for_the_sidebands_alone():
    """The likelihood-ratio interval of 200 events, over the 200 that are predicted."""
    regions = {"window": (1, 2), "sidebands": [(0, 1), (3, 4)]}
    ws = Workspace(data=[100, 60, 300, 100], signal=[0, 10, 0, 0], background=[100, 20, 200, 100], **regions)
    fit = hepfit.sideband_estimate(ws).fit
    found = hepfit.interval(fit, "alpha")
    assert (found.lower, found.upper, found.warnings) == (
        pytest.approx(0.93095, abs=1e-4),
        pytest.approx(1.07239, abs=1e-4),
        (),
    )
    assert hepfit.fit(fit).values == pytest.approx({"mu": 0, "alpha": 1})
    with pytest.raises(HepfitError, match="'mu' is fixed"):
        hepfit.significance(fit)


def blinded_count(leakage):
    control = {"data": [1000 + leakage], "signal": [leakage], "background": {"top": [1000]}}
    search = {"data": [60], "signal": [30], "background": {"top": [50]}, "window": (0, 1)}
    search["systematics"] = {"extrapolation": {"top": 0.2}}
    return Workspace({"control": control, "search": search}, systematics={"jes": {"top": 0.05}}).blind()


def test_pulls_of_a_blinded_workspace_use_the_remaining_bins():
    assert hepfit.pulls(blinded_count(0))["jes"].constraint == pytest.approx((1 + 0.05**2 * 1000) ** -0.5, abs=0.01)


def test_impacts_and_breakdown_of_a_blinded_workspace_are_for_asimov_data_with_signal():
    """20% of 50 events, and the likelihood-ratio interval of 80, over the signal of 30."""
    impacts, statistical = hepfit.impacts(blinded_count(5)), hepfit.breakdown(blinded_count(0)).statistical
    assert impacts["extrapolation"].prefit_up == pytest.approx(-1 / 3, abs=0.01)
    assert "Asimov data with mu = 1" in impacts.warnings[0]
    assert (statistical.down, statistical.up) == pytest.approx((0.2871, 0.3094), abs=0.003)


def test_a_fit_keeps_the_groups_of_its_workspace():
    plain = search()
    grouped = Workspace.of(plain.model, plain.data, plain.settings, groups={"beam": ["lumi"]})
    assert list(hepfit.breakdown(hepfit.fit(grouped)).groups) == ["beam"]


def test_brackets_in_a_name_mean_nothing():
    def upper_errors(name):
        background = Histogram([40, 55], variances=[4, 6])
        ws = Workspace(data=[50, 60], signal=[10, 2], background=background, systematics={name: 0.1})
        return {group: part.up for group, part in hepfit.breakdown(ws).groups.items()}

    assert upper_errors("jes[barrel]") == pytest.approx(upper_errors("jes_barrel"))


FINE = np.linspace(100, 160, 61)
FLAT = np.full(60, 400.0), FINE


def peak(mass, sigma, events, edges=FINE):
    return events * np.diff(stats.norm.cdf(edges, mass, sigma))


def signal_of(ws, **values):
    return ws.likelihood.expected_by_sample(values)["main"]["signal"]


@pytest.mark.parametrize("function", ["gaussian", "exp(-(x - mass)^2 / (2 * sigma^2))"])
def test_a_moved_peak_keeps_its_height_and_loses_what_leaves_the_bins(function, tmp_path):
    ws = Workspace(data=FLAT, signal=Shape(function, mass=130, sigma=3, events=100), background=FLAT)
    hepfit.save(ws.fit_range(130, 160).rename(parameters={"mass": "m"}), tmp_path / "cut.hepfit")
    cut = hepfit.load(tmp_path / "cut.hepfit")
    for mass in (100, 130, 145):
        wanted = peak(mass, 3, 100)
        assert signal_of(ws.fix(mass=mass)) == pytest.approx(wanted, abs=1e-5)
        assert signal_of(cut.fix(m=mass)) == pytest.approx(wanted[30:], abs=1e-5)
        assert cut.fix(m=mass).nominal(cut.channels[0])["signal"] == pytest.approx(wanted[30:], abs=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        "mass^3 / ((x^2 - mass^2)^2 + (0.03 * mass^2)^2)",
        "exp(-0.5 * ((x - mass) / (0.1 * mass))^2)",
        "exp(-0.5 * (log(x / mass) / 0.08)^2) / x",
    ],
)
@pytest.mark.parametrize(("written", "moved"), [(3000, 1000), (300, 3000)])
def test_a_peak_that_changes_its_form_with_its_mass_keeps_its_yield(function, written, moved):
    flat = np.ones(96), np.linspace(200, 5000, 97)
    ws = Workspace(signal=Shape(function, mass=written, events=100), background=flat)
    whole = signal_of(ws.fix(mass=moved))
    assert whole.sum() == pytest.approx(100)
    assert signal_of(ws.fit_range(1000, 3000).fix(mass=moved)) == pytest.approx(whole[16:56], abs=1e-5)


@pytest.mark.parametrize("sigma", [1e-2, 1e-3, 1e-6])
@pytest.mark.parametrize("mass", [130, 141.37])
def test_a_very_narrow_peak_keeps_its_yield(mass, sigma):
    ws = Workspace(signal=Shape("gaussian", mass=130, sigma=sigma, events=100), background=FLAT).fix(mass=mass)
    assert signal_of(ws) == pytest.approx(peak(mass, sigma, 100), abs=1e-4)


def test_without_a_written_mass_or_a_fixed_yield_events_are_those_of_the_range():
    ws = Workspace(data=FLAT, signal=Shape("gaussian", sigma=2, events=100), background=FLAT)
    for ends, mass in [((140, 160), 150), ((100, 125), 110)]:
        assert signal_of(ws.fit_range(*ends).fix(mass=mass)).sum() == pytest.approx(100)
    ws = Workspace(data=FLAT, background=Shape("exponential", events={"start": 6000}), fit_range=(120, 160))
    assert hepfit.fit(ws)["background_events"].value == pytest.approx(40 * 400)


def test_errors_from_the_scatter_give_no_test():
    fit = hepfit.least_squares([0, 1, 2, 3, 4], [0.1, 0.2, 1.3, 0.9, 1.5], None, "a + b * x")
    with pytest.raises(HepfitError, match="come from the scatter"):
        hepfit.significance(fit, poi="b")


def test_recovery_leaves_out_a_masked_channel():
    def confusion(*masked):
        models = {name: search().with_background(name) for name in ("exponential", "exponential_polynomial2")}
        cut = {name: ws.mask(*masked) if masked else ws.prune(channels=["second"]) for name, ws in models.items()}
        return hepfit.recovery(cut, toys=100, criterion="bic_bins").to_dict()["confusion"]

    assert confusion("second") == confusion()


def test_a_free_mass_at_the_end_of_the_range_finds_the_whole_yield():
    signal = Shape("gaussian", mass={"start": 135}, sigma={"start": 2.5}, events=500)
    ws = Workspace(data=(400 + peak(131, 3, 500), FINE), signal=signal, background=FLAT, fit_range=(130, 160))
    assert hepfit.fit(ws).values == pytest.approx({"mu": 1, "mass": 131, "signal_sigma": 3}, abs=1e-3)


def test_a_range_only_cuts_bins_from_a_fixed_yield_and_normalises_a_free_one():
    fixed, free = (Workspace(data=FLAT, background=Shape("exponential", events=events)) for events in (1000, None))
    values = {"background_slope": 0.07}
    whole = fixed.likelihood.expected(values)["main"]
    assert fixed.fit_range(120, 160).likelihood.expected(values)["main"] == pytest.approx(whole[20:])
    cut = free.fit_range(120, 160).likelihood.expected(values | {"background_events": 700})
    assert cut["main"].sum() == pytest.approx(700)


def test_a_mass_without_signal_has_no_limit_and_the_others_keep_theirs():
    templates = {mass: (peak(mass, 2, events), FINE) for mass, events in [(110, 0), (130, 100), (150, 100)]}
    scan = hepfit.mass_scan(Workspace(data=FLAT, background=FLAT), templates, global_toys=100)
    alone = hepfit.upper_limit(Workspace(data=FLAT, background=FLAT, signal=templates[130]))
    assert scan.limits == pytest.approx([np.inf, alone.observed, alone.observed], rel=1e-4)
    assert "mass 110: there is no signal in the fitted bins, so there is no limit" in scan.warnings
    assert scan.to_dict()["limits"][0] is None
    assert "110" in str(scan)
    assert scan.plot(Figure().add_subplot(), show="limit").get_ylim()[1] < 100


def test_the_templates_of_a_mass_scan_follow_a_projection(tmp_path):
    templates = {mass: (peak(mass, 2, 100), FINE) for mass in (125, 135)}
    projected = Workspace(signal=templates[125], background=FLAT).scale_luminosity(5)
    hepfit.save(projected.rebin(1), tmp_path / "projected.hepfit")
    scan = hepfit.mass_scan(hepfit.load(tmp_path / "projected.hepfit"), templates, limits=False)
    assert scan.expected_significances == pytest.approx(hepfit.significance(projected).expected, abs=1e-3)
    assert "multiplied by 5" in scan.warnings[0]


def test_a_spurious_signal_does_not_depend_on_the_size_of_its_template():
    def ratio(scale):
        channels = {"search": channel(background=(scale * FALLING, EDGES)), "second": channel(0.5)}
        return hepfit.spurious_signal(Workspace(channels), "power_law").ratio

    assert ratio(0.01) == pytest.approx(ratio(1), rel=1e-4)


def test_a_quadratic_formula_of_30_coefficients():
    values = np.linspace(0.4, -0.3, 30)
    pairs = list(itertools.combinations_with_replacement(range(30), 2))
    text = "1" + "".join(f" + 0.1 * c{i}" for i in range(30)) + "".join(f" - 0.01 * c{i} * c{j}" for i, j in pairs)
    count = 1000 * (1 + 0.1 * values.sum() - 0.01 * sum(values[i] * values[j] for i, j in pairs))
    ws = Workspace(data=[count], background=[1000], systematics={"eft": {"formula": text}}, poi="c0")
    ws = ws.fix({f"c{i}": values[i] for i in range(1, 30)})
    assert hepfit.fit(ws)["c0"].value == pytest.approx(0.4, abs=1e-4)


def test_a_numpy_mask_is_honoured_or_refused():
    events, shape = np.ma.masked_greater([-1.0, 0.0, 0.5, 2.5, 9.0], 5), Shape("gaussian", sigma=1)
    assert hepfit.unbinned_fit(events, shape, range=(-20, 20))["mass"].value == pytest.approx(0.5, abs=1e-3)
    weighted = hepfit.unbinned_fit(events, shape, range=(-20, 20), weights=np.ma.masked_equal([0, 2, 2, 2, 2], 0))
    assert weighted["mass"].value == pytest.approx(1, abs=1e-3)
    counts = np.ma.masked_greater([65, 9999, 65], 100)
    for data in (counts, (counts, [0, 1, 2, 3]), Histogram(counts, variances=counts)):
        fit = hepfit.fit(Workspace(data=data, signal=[10, 10, 10], background=[50, 50, 50]))
        assert (fit["mu"].value, fit.warnings) == (pytest.approx(1.5, abs=1e-4), ())
    with pytest.raises(HepfitError, match="masked entries"):
        Workspace(signal=counts, background=[50, 50, 50])
    line = hepfit.least_squares([0, 1, 2, 3], np.ma.masked_invalid([1, np.nan, 3, 4]), 0.1, "a + b * x")
    assert (line["b"].value, line.ndof) == (pytest.approx(1), 1)

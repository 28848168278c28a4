"""Every call on every kind of input, against an equivalent input that is built another way."""

import numpy as np
import pytest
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


def numbers(value, path=()):
    """All numbers in a result's record, by their place."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key != "covariance":  # its order changes with a masked channel's parameters
                yield from numbers(item, (*path, key))
    elif isinstance(value, int | float):
        yield path, float(value)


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
    grouped = Workspace.of(plain.model, plain.settings, groups={"beam": ["lumi"]})
    assert list(hepfit.breakdown(hepfit.fit(grouped)).groups) == ["beam"]


def test_brackets_in_a_name_mean_nothing():
    def upper_errors(name):
        background = Histogram([40, 55], variances=[4, 6])
        ws = Workspace(data=[50, 60], signal=[10, 2], background=background, systematics={name: 0.1})
        return {group: part.up for group, part in hepfit.breakdown(ws).groups.items()}

    assert upper_errors("jes[barrel]") == pytest.approx(upper_errors("jes_barrel"))

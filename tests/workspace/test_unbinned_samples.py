"""Resolutions, templates and weights in unbinned channels, against likelihoods that are written out with scipy."""

import numpy as np
import pytest
from iminuit import Minuit
from scipy import integrate, special, stats

import hepfit
from hepfit import Events, HepfitError, Histogram, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")
RANGE = (70, 110)


def unbinned(x, weight=None, ends=RANGE, **options):
    data = Events({"m": x}) if weight is None else Events({"m": x, "w": weight}, weight="w")
    return Workspace(data=data, variable="m", fit_range=ends, **options)


def z_bosons(count=1500, seed=1):
    rng = np.random.default_rng(seed)
    x = np.append(91.2 + 1.25 * rng.standard_cauchy(count) + rng.normal(0, 1.5, count), 70 + rng.exponential(25, 1000))
    return x[(x > 70) & (x < 110)]


def minimum(nll, *starts):
    minuit = Minuit(nll, *starts)
    minuit.errordef, minuit.tol = 0.5, 1e-4
    assert minuit.migrad().hesse().valid
    return minuit


def falling(x, slope):
    return slope * np.exp(-slope * (x - 70)) / -np.expm1(-40 * slope)


# Resolutions


def test_a_breit_wigner_with_a_gaussian_resolution_is_a_voigt_profile():
    smeared = Shape("breit_wigner", width=2.5, resolution=Shape("gaussian"))
    fits = [
        hepfit.fit(unbinned(z_bosons(), signal=signal, background=Shape("exponential")))
        for signal in (smeared, Shape("voigt", width=2.5))
    ]
    for ours, theirs in [("mu", "mu"), ("mass", "mass"), ("signal_resolution_sigma", "signal_sigma")]:
        assert fits[0][ours].value == pytest.approx(fits[1][theirs].value, abs=0.01 * fits[1][theirs].error)
        assert fits[0][ours].error == pytest.approx(fits[1][theirs].error, rel=0.01)


@pytest.mark.parametrize(
    ("true", "true_by_hand", "features"),
    [
        ({"function": "breit_wigner", "mass": 91.2, "width": 0.01}, stats.cauchy(91.2, 0.005).pdf, [91.2]),
        ({"function": "(x > 80) * exp(-x / 6)"}, stats.expon(80, 6).pdf, [80]),
        ({"function": "(x > 80) * (x < 95)"}, stats.uniform(80, 15).pdf, [80, 95]),
        (
            {"function": "argus", "end": 100, "slope": -3},
            lambda y: y * np.sqrt(max(1 - (y / 100) ** 2, 0)) * np.exp(-3 * (1 - (y / 100) ** 2)),
            [100],
        ),
    ],
)
@pytest.mark.parametrize(
    ("resolution", "resolution_by_hand"),
    [
        (Shape("gaussian", mass=0.3, sigma=1.5), stats.norm(0.3, 1.5).pdf),
        (Shape("crystal_ball", sigma=0.8, alpha=1, n=3), stats.crystalball(1, 3, scale=0.8).pdf),
        (Shape("exp(-abs(x) / 2)"), stats.laplace(0, 2).pdf),
    ],
)
def test_a_convolution_is_the_integral(true, true_by_hand, features, resolution, resolution_by_hand):
    (shape,) = unbinned(z_bosons(), background=Shape(**true, resolution=resolution)).model.shapes
    x = np.array([72.0, 80.5, 91.0, 94.0, 99.0])

    def by_hand(x):
        kinks = [0, -0.8, *(x - place + side for place in features for side in (-0.05, 0, 0.05))]
        return integrate.quad(lambda s: true_by_hand(x - s) * resolution_by_hand(s), -40, 40, points=kinks, limit=200)[
            0
        ]

    found, wanted = shape.heights(x), np.array([by_hand(each) for each in x])
    assert found / found.sum() == pytest.approx(wanted / wanted.sum(), rel=1e-5, abs=1e-9)


def test_a_lifetime_is_fitted_through_a_resolution_of_two_gaussians(tmp_path):
    rng = np.random.default_rng(4)
    t = rng.exponential(1.5, 2000) + rng.normal(0, np.where(rng.random(2000) < 0.8, 0.3, 1.0))
    t = t[(t > -2) & (t < 8)]
    resolution = Shape("0.8 / 0.3 * exp(-x^2 / 0.18) + 0.2 * exp(-x^2 / 2)")
    ws = unbinned(t, ends=(-2, 8), background=Shape("(x > 0) * exp(-x / tau)", tau={"start": 1}, resolution=resolution))
    hepfit.save(ws, tmp_path / "saved.json")

    def nll(tau):
        parts = [(0.8, stats.exponnorm(tau / 0.3, scale=0.3)), (0.2, stats.exponnorm(tau))]
        area = sum(share * (part.cdf(8) - part.cdf(-2)) for share, part in parts)
        return -np.log(sum(share * part.pdf(t) for share, part in parts) / area).sum()

    fit, by_hand = hepfit.fit(hepfit.load(tmp_path / "saved.json")), minimum(nll, 1.5)
    assert (fit["tau"].value, fit["tau"].error) == pytest.approx((by_hand.values[0], by_hand.errors[0]), abs=2e-4)


def test_a_smeared_peak_fills_bins():
    edges = np.linspace(*RANGE, 21)
    signal = Shape("breit_wigner", mass=91.2, width=2.5, events=1, edges=edges, resolution=Shape("gaussian", sigma=1.5))
    wanted = np.array([integrate.quad(special.voigt_profile, a - 91.2, a - 89.2, (1.5, 1.25))[0] for a in edges[:-1]])
    assert Workspace(signal=signal).likelihood.expected()["main"] == pytest.approx(wanted / wanted.sum(), rel=1e-6)


# Templates

EDGES = np.linspace(60, 120, 31)
PEAK, HIGH, LOW = (
    1500 * np.diff(stats.norm.cdf(EDGES, mass, 3)) * size for mass, size in [(91, 1), (92, 1.1), (90, 0.9)]
)


@pytest.mark.parametrize("split", [False, True])
def test_a_template_among_events_predicts_what_it_does_in_bins(split):
    options = {
        "signal": (PEAK, EDGES),
        "background": Shape("exponential"),
        "systematics": {"scale": {"signal": {"hi": (HIGH, EDGES), "lo": (LOW, EDGES)}}},
        "split": split,
    }
    ws = unbinned(z_bosons(), **options)
    binned = Workspace(data=np.histogram(z_bosons(), EDGES), fit_range=RANGE, **options)
    for scale in (-1.7, 0.4):
        found, wanted = (
            each.likelihood.expected_by_sample({"scale": scale})["main"]["signal"]
            for each in (ws.rebin(EDGES[5:26]), binned)
        )
        assert found == pytest.approx(wanted, abs=1e-6)
    assert ws.parameters["scale"].constraint == hepfit.Gaussian()
    assert hepfit.fit(ws)["mu"].value == pytest.approx(hepfit.fit(binned)["mu"].value, abs=0.01)


def test_a_template_is_flat_in_each_bin():
    x = z_bosons()
    heights = (PEAK / 2)[np.digitize(x, EDGES) - 1]
    by_hand = minimum(
        lambda mu, b, k: mu * PEAK[5:25].sum() + b - np.log(mu * heights + b * falling(x, k)).sum(), 1, 800, 0.04
    )
    fit = hepfit.fit(unbinned(x, signal=(PEAK, EDGES), background=Shape("exponential")))
    assert (fit["mu"].value, fit["mu"].error) == pytest.approx((by_hand.values[0], by_hand.errors[0]), abs=2e-4)


def test_the_mc_statistics_of_a_template_are_said_to_be_left_out():
    backgrounds = {"z": Histogram(PEAK, EDGES, PEAK), "rest": Shape("exponential")}
    assert any(
        "MC statistics of 'z' are left out" in note for note in unbinned(z_bosons(), background=backgrounds).notes
    )
    with pytest.raises(HepfitError, match="give the data `bins`"):
        unbinned(z_bosons(), background=backgrounds, mc_statistics=True)


def test_a_template_on_another_axis_is_refused():
    with pytest.raises(HepfitError, match="none of its bins lies from 70 to 110"):
        unbinned(z_bosons(), signal=[1, 2, 3], background=Shape("exponential"))


# Weights


def prescaled(seed):
    """Events of the lower half are kept one in four times, and all have a weight of their own too."""
    rng = np.random.default_rng(seed)
    x = np.append(rng.normal(91, 2, rng.poisson(150)), 70 + rng.exponential(25, rng.poisson(3000)))
    prescale = np.where(x < 88, 4.0, 1.0)
    kept = rng.random(len(x)) < 1 / prescale
    return x[kept], (prescale * rng.uniform(1, 3, len(x)))[kept]


def weighted(x, weights, **options):
    samples = {"signal": Shape("gaussian", mass=91, sigma=2, events=300), "background": Shape("exponential")}
    return unbinned(x, weights, **samples, **options)


def test_errors_of_weighted_events_are_their_scatter():
    fits = [hepfit.fit(weighted(*prescaled(seed))) for seed in range(100)]
    for name, truth in [("mu", 1.0), ("background_slope", 0.04)]:
        pulls = np.array([(fit[name].value - truth) / fit[name].error for fit in fits])
        assert pulls.mean() == pytest.approx(0, abs=0.3)
        assert pulls.std() == pytest.approx(1, abs=0.2)


def test_weighted_events_give_what_their_fine_bins_give():
    x, weights = prescaled(1)
    limits = [
        hepfit.upper_limit(weighted(x, weights, **bins), method="asymptotic") for bins in ({}, {"bins": (240, *RANGE)})
    ]
    assert limits[0].observed == pytest.approx(limits[1].observed, rel=0.005)
    assert limits[0].expected == pytest.approx(limits[1].expected, rel=0.005)


@pytest.mark.parametrize("early", [False, True])
def test_the_weights_owe_nothing_to_a_blinded_window(early):
    x, weights = prescaled(1)
    found = []
    for factor in (1, 7):
        ws = weighted(x, np.where((x > 87.01) & (x < 94.99), factor, 1) * weights, window=(87.01, 94.99), blind=early)
        found.append(ws.blind().channels[0].event_weights)
    assert found[0].tolist() == found[1].tolist()


def test_negative_weights_are_refused():
    with pytest.raises(HepfitError, match="negative weights"):
        weighted(np.array([80.0, 90.0]), np.array([1.0, -1.0]))

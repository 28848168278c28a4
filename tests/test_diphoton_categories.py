"""configs/diphoton_categories.yaml, its envelopes and its sWeights, against plain likelihoods."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import uproot
from scipy import optimize, stats

import hepfit

pytestmark = pytest.mark.usefixtures("quiet")
SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "analyses" / "diphoton_categories.py"))
BACKGROUNDS = {
    "exponential": lambda x, k: stats.truncexpon.pdf(x, 60 * k / 100, 100, 100 / k),
    "power_law": lambda x, k: x**-k * (1 - k) / (160 ** (1 - k) - 100 ** (1 - k)),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    SCRIPT["simulate"](folder)
    return folder


@pytest.fixture(scope="module")
def search(folder):
    return hepfit.load(SCRIPT["CONFIG"], data_dir=folder).fix(lumi=0, photon_id=0)


@pytest.fixture(scope="module")
def masses(folder):
    with uproot.open(folder / "diphoton.root") as file:
        mass, eta = (file["events"][name].array(library="np") for name in ("m_yy", "largest_eta"))
    return {"barrel": mass[eta < 1.44], "endcap": mass[eta >= 1.44]}


def profile(x, category, function, mu):
    x = x[x < 160]
    signal = mu * category.signal

    def twice_nll(values):
        events, k = values[0] * len(x), values[1]
        density = signal * stats.norm.pdf(x, 125, category.resolution) + events * BACKGROUNDS[function](x, k)
        return 2 * (signal + events - np.log(density).sum())

    return optimize.minimize(twice_nll, [1, 3], method="Nelder-Mead", options={"fatol": 1e-7, "xatol": 1e-6}).fun


def test_each_category_chooses_its_own_function(search, masses):
    def least(mu):
        pairs = zip(masses.values(), SCRIPT["CATEGORIES"], strict=True)
        return sum(min(profile(x, category, function, mu) for function in BACKGROUNDS) for x, category in pairs)

    envelope = hepfit.envelope(search, list(BACKGROUNDS))
    assert len(envelope.workspaces) == 4
    best = hepfit.fit(envelope)["mu"].value
    found = hepfit.significance(envelope, method="asymptotic").observed
    assert found == pytest.approx(np.sqrt(least(0) - least(best)), abs=1e-3)
    assert least(best) < min(least(best - 0.02), least(best + 0.02))


def test_sweights_give_back_the_yields_and_a_control_variable():
    rng = np.random.default_rng(1)
    mass = np.append(rng.normal(125, 2, 3000), 100 + rng.exponential(30, 12000))
    lifetime = np.append(rng.exponential(1.5, 3000), rng.exponential(0.2, 12000))
    fit = hepfit.unbinned_fit(mass, {"peak": "gaussian", "rest": "exponential"}, range=(100, 160), extended=True)
    weights = hepfit.sweights(fit, mass)
    assert weights["peak"].sum() == pytest.approx(fit.values["peak_events"], rel=1e-5)
    assert weights["peak"] + weights["rest"] == pytest.approx(1.0 * (mass <= 160))
    assert np.average(lifetime, weights=weights["peak"]) == pytest.approx(lifetime[:3000].mean(), abs=0.06)


def test_sweights_need_a_channel_and_all_its_events(search, masses):
    weights = hepfit.sweights(search, masses["barrel"], channel="barrel")
    assert sum(weights.values()).sum() == pytest.approx((masses["barrel"] <= 160).sum())
    with pytest.raises(hepfit.HepfitError, match="channel"):
        hepfit.sweights(search, masses["barrel"])
    with pytest.raises(hepfit.HepfitError, match="blind"):
        hepfit.sweights(search.blind(), masses["barrel"], channel="barrel")

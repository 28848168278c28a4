"""The goodness of fit is uniform for true models, against toys in numpy."""

import json

import numpy as np
import pytest
from generated import random_spec
from scipy import special

import hepfit
from hepfit import Channel, NormFactor, Sample, ShapeSys, Workspace
from hepfit.execution.run import Run
from hepfit.inference.fits.deviances import deviances_of, share_beyond
from hepfit.inference.fits.goodness import toys_of

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")


def toy_exceeded_by(share, means):
    """The one of 2,000 toys that this share of them exceed in deviance, with the total fitted."""
    toys = np.random.default_rng(0).poisson(means, (2000, len(means)))
    fitted = means * toys.sum(axis=1, keepdims=True) / means.sum()
    deviances = 2 * special.kl_div(toys, fitted).sum(axis=1)
    return toys[np.argsort(deviances)[round(2000 * (1 - share))]]


def scaled_freely(means, data):
    return Workspace([Channel("region", [Sample("background", means, [NormFactor("k")])], data=data)])


@pytest.mark.parametrize(
    "means, method",
    [
        (np.full(600, 6.0), "scaled chi2"),
        (np.full(2000, 20.0), "scaled chi2"),
        (np.geomspace(300, 6, 1000), "scaled chi2"),
        (np.geomspace(30, 0.1, 200), "toys"),
    ],
)
def test_many_thin_bins(means, method):
    goodness = hepfit.fit(scaled_freely(means, toy_exceeded_by(0.1, means))).goodness_of_fit

    assert goodness.method == method
    assert goodness.p_value == pytest.approx(0.1, abs=0.025)


def test_auxiliary_counts_are_thin_bins_too():
    """Each bin and its auxiliary count share one mean, whose fit is their average."""
    counts = np.random.default_rng(0).poisson(20, (2000, 2, 1000))
    deviances = 2 * special.kl_div(counts, counts.mean(axis=1, keepdims=True)).sum(axis=(1, 2))
    data, simulated = counts[np.argsort(deviances)[1800]]
    sample = Sample("background", simulated, [ShapeSys("simulation", np.sqrt(simulated))])

    goodness = hepfit.fit(Workspace([Channel("region", [sample], data=data)])).goodness_of_fit

    assert goodness.p_value == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("mean", [2.0, 6.0])
def test_binned_fit_of_a_python_function(mean):
    histogram = (toy_exceeded_by(0.1, np.full(600, mean)), np.linspace(0, 1, 601))

    goodness = hepfit.binned_fit(histogram, lambda x, slope=0.0: 1 + slope * x).goodness_of_fit

    assert goodness.p_value == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("p_value", [0.5, 0.1])
def test_a_large_model_keeps_the_precision_of_all_its_toys(p_value):
    means = np.full(5000, 2.0)

    goodness = hepfit.fit(scaled_freely(means, toy_exceeded_by(p_value, means))).goodness_of_fit

    assert goodness.p_value_error < 1.2 * np.sqrt(p_value * (1 - p_value) / 4000)
    assert goodness.p_value == pytest.approx(p_value, abs=0.05)  # its toys are drawn at its own total


@pytest.mark.parametrize("seed", range(4))
def test_fitting_only_the_toys_in_doubt_gives_the_share_of_all(seed, tmp_path, quiet):
    (tmp_path / "model.json").write_text(json.dumps(random_spec(seed, channels=4, bins=5, systematics=25, events=4)))
    problem = hepfit.load(tmp_path / "model.json").problem
    best = problem.minimise(errors=True)
    toys = toys_of(problem, problem.mean(best.point), seed)
    deviances = toys.map(deviances_of, problem, best.point, 2000, Run(), "toys")
    for observed in np.nanquantile(deviances, [0.5, 0.95]):
        share = share_beyond(problem, best.point, best.inverse, observed, toys, 2000, Run())
        assert share.extreme == pytest.approx(np.sum(~(deviances < observed)), abs=3.5 * share.variance**0.5 + 3)

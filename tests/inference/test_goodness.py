"""The goodness of fit is uniform for true models, against toys in numpy."""

import numpy as np
import pytest
from scipy import special

import hepfit
from hepfit import Channel, NormFactor, Sample, ShapeSys, Workspace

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


def test_large_model_stops_its_toys_early_where_the_data_are_unremarkable():
    means = np.full(5000, 2.0)

    goodness = hepfit.fit(scaled_freely(means, toy_exceeded_by(0.5, means))).goodness_of_fit

    assert goodness.toys == 400
    assert goodness.p_value == pytest.approx(0.5, abs=3 * goodness.p_value_error)

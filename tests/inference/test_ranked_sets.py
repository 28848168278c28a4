"""Toys from ranked sets have the distribution of plain ones, and errors that are true."""

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit.inference.ranked_sets import ranked_sets
from hepfit.likelihood.sampling import SamplingDistribution

NOISE = SamplingDistribution(np.array([True, True, True, False]), np.array([1.0, 1.0, 1.0, 2.0]), np.zeros(4))
MEAN = np.array([0.7, 12.0, np.nan, 1.0])


def sets_of(slopes, focus):
    return ranked_sets(NOISE, MEAN, np.array(slopes), [focus], 1e-3, np.random.default_rng(1))


@pytest.mark.parametrize(("slopes", "focus"), [([1, 0.2, 0, -0.5], 6.0), ([1, 0, 0, 0], 0.0), ([0, -1, 5, 0], 99.0)])
def test_whatever_the_sum_each_datum_keeps_its_distribution(slopes, focus):
    sets, count = sets_of(slopes, focus), 40_000
    toys, weights = sets.draw(MEAN, count, np.random.SeedSequence(1)), np.exp(sets.log_weights(count))
    assert weights.mean() == pytest.approx(1)
    assert np.isnan(toys[:, 2]).all()
    for column, law, cuts in [
        (0, stats.poisson(0.7), [0, 2]),
        (1, stats.poisson(12), [8, 17]),
        (3, stats.norm(1, 2), [0, 4]),
    ]:
        found = [np.average(toys[:, column] <= cut, weights=weights) for cut in cuts]
        assert found == pytest.approx(law.cdf(cuts), abs=0.012)


def test_a_shorter_block_is_the_start_of_the_full_one():
    sets = sets_of([1, 0.2, 0, -0.5], 3.0)
    short, full = (sets.draw(MEAN, count, np.random.SeedSequence(1), first=25) for count in (7, 25))
    assert np.array_equal(short, full[:7], equal_nan=True)


def many_bins():
    rng = np.random.default_rng(1)
    background = np.geomspace(30, 1, 12)
    effects = {}
    for index in range(12):
        shift = rng.normal(0, 0.06, 12) * background
        effects[f"shape{index}"] = {"background": {"hi": background + shift, "lo": background - shift}}
    signal = np.linspace(0.2, 1.5, 12)
    return hepfit.Workspace(
        data=rng.poisson(background + signal), signal=signal, background=background, systematics=effects
    )


def test_errors_are_the_scatter_about_many_plain_toys(quiet):
    ws = many_bins()
    plain = hepfit.exclusion(ws, 1.6, method="toys", toys=60_000, rng=99)
    found = [hepfit.exclusion(ws, 1.6, method="toys", rng=seed) for seed in range(24)]
    pulls = np.array([(each.cls - plain.cls) / np.hypot(each.cls_error, plain.cls_error) for each in found])
    assert abs(pulls.mean()) < 0.8
    assert 0.6 < pulls.std() < 1.5
    variance_a_toy = np.mean([each.cls_error**2 * each.toys for each in found])
    assert variance_a_toy < 0.5 * plain.cls_error**2 * plain.toys

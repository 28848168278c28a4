"""The Kolmogorov-Smirnov and Anderson-Darling tests, against scipy and against toys fitted in closed form."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import Channel, HepfitError, NormFactor, Sample, Workspace

pytestmark = pytest.mark.usefixtures("quiet")


def scaled_freely(name, means, data, **options):
    return Channel(name, [Sample("background", means, [NormFactor(f"k_{name}")])], data=data, **options)


def by_definition(counts, expected):
    """The two statistics of one histogram, written out bin by bin."""
    events, shares = sum(counts), np.asarray(expected) / sum(expected)
    largest, summed = 0.0, 0.0
    for j in range(1, len(counts)):
        below = shares[:j].sum()
        gap = sum(counts[:j]) / events - below
        largest = max(largest, abs(gap))
        summed += gap**2 / (below * (1 - below)) * (shares[j - 1] + shares[j]) / 2
    return np.sqrt(events) * largest, events * summed


def test_fine_bins_give_the_unbinned_tests():
    events = np.random.default_rng(3).random(300) ** 1.12
    counts, _ = np.histogram(events, 2000, (0, 1))
    found = hepfit.goodness_tests(Workspace([scaled_freely("a", np.ones(2000), counts)]), toys=2000)

    ks = stats.kstest(events, "uniform")
    ad = stats.goodness_of_fit(stats.uniform, events, known_params={"loc": 0, "scale": 1}, random_state=1)
    assert found.kolmogorov_smirnov.statistic == pytest.approx(np.sqrt(300) * ks.statistic, rel=0.02)
    assert found.anderson_darling.statistic == pytest.approx(ad.statistic, rel=0.03)
    assert found.kolmogorov_smirnov.p_value == pytest.approx(ks.pvalue, abs=0.03)
    assert found.anderson_darling.p_value == pytest.approx(ad.pvalue, abs=0.03)


def test_a_fitted_shape_and_two_channels():
    """The first channel's halves have a free factor each, which takes away most of what the tests look for."""
    left, right = np.array([30.0, 20, 10, 0, 0, 0]), np.array([0.0, 0, 0, 8, 5, 3])
    other = np.array([4.0, 9, 6, 2])
    first, second = np.array([24, 25, 14, 6, 5, 6]), np.array([7, 8, 4, 1])

    def fitted(counts):
        return left * counts[:3].sum() / left.sum() + right * counts[3:].sum() / right.sum()

    rng = np.random.default_rng(0)
    toys = [(rng.poisson(fitted(first)), rng.poisson(other * second.sum() / other.sum())) for _ in range(6000)]
    values = np.array([[by_definition(a, fitted(a)), by_definition(b, other)] for a, b in [(first, second), *toys]])
    halves = [Sample("left", left, [NormFactor("l")]), Sample("right", right, [NormFactor("r")])]

    found = hepfit.goodness_tests(Workspace([Channel("a", halves, data=first), scaled_freely("b", other, second)]))

    for test, statistics in [
        (found.channels["a"].kolmogorov_smirnov, values[:, 0, 0]),
        (found.channels["a"].anderson_darling, values[:, 0, 1]),
        (found.channels["b"].kolmogorov_smirnov, values[:, 1, 0]),
        (found.channels["b"].anderson_darling, values[:, 1, 1]),
        (found.kolmogorov_smirnov, values[:, :, 0].max(axis=1)),
        (found.anderson_darling, values[:, :, 1].sum(axis=1)),
    ]:
        assert test.statistic == pytest.approx(statistics[0], rel=1e-4)
        assert test.p_value == pytest.approx(np.mean(statistics[1:] >= statistics[0] - 1e-9), abs=0.03)
    shape = found.channels["a"].kolmogorov_smirnov
    assert stats.kstwobign.sf(shape.statistic) > 3 * shape.p_value  # the textbook's p-value would be far too high


def test_the_toys_are_those_of_the_fit_whatever_the_workers():
    ws = Workspace(data=[3, 1, 4, 0], signal=[1, 1, 0, 0], background=[2, 2, 2, 2], systematics={"lumi": 0.1})
    found = hepfit.goodness_tests(ws, rng=5)

    assert found.saturated.p_value == hepfit.fit(ws, rng=5).goodness_of_fit.p_value
    with ThreadPoolExecutor(2) as executor:
        assert hepfit.goodness_tests(hepfit.fit(ws), rng=5, executor=executor).to_dict() == found.to_dict()


def test_a_slope_is_seen_where_the_saturated_test_misses_it():
    means = np.full(100, 100.0)
    counts = np.random.default_rng(1).poisson(means * np.linspace(0.9, 1.1, 100))
    found = hepfit.goodness_tests(Workspace([scaled_freely("a", means, counts)]), toys=500)
    assert max(found.kolmogorov_smirnov.p_value, found.anderson_darling.p_value) < 0.01 < found.saturated.p_value


def test_blinded_bins_and_masked_channels_take_no_part():
    def tested(hidden):
        peak = {"data": [21, hidden, 17, 25], "signal": [0, 9, 0, 0], "background": [20] * 4, "window": (1, 2)}
        ws = Workspace({"peak": peak, "checked": {"data": [hidden, 5], "background": [6, 6]}})
        return hepfit.goodness_tests(ws.mask("checked").blind(), toys=100)

    assert tested(30).to_dict() == tested(777).to_dict()
    assert list(tested(30).channels) == ["peak"]
    assert tested(30).kolmogorov_smirnov.statistic == pytest.approx(by_definition([21, 17, 25], [1, 1, 1])[0])


def test_weighted_data_count_by_their_effective_events():
    counts, means = np.array([12.0, 20, 9]), np.array([15.0, 15, 10])
    plain = hepfit.goodness_tests(Workspace([scaled_freely("a", means, counts)]), toys=500)
    weighted = Workspace([scaled_freely("a", 4 * means, 4 * counts, event_weights=[4, 4, 4])])
    found = hepfit.goodness_tests(weighted, toys=500)
    assert vars(found.anderson_darling) == pytest.approx(vars(plain.anderson_darling))


def test_what_has_no_shape_to_test():
    counts = Workspace({name: {"data": [5], "signal": [1], "background": [4]} for name in "ab"})
    found = hepfit.goodness_tests(counts, toys=100)
    assert (found.kolmogorov_smirnov, found.anderson_darling, found.channels) == (None, None, {})
    with pytest.raises(HepfitError, match="no degree of freedom"):
        hepfit.goodness_tests(counts.prune(channels=["b"]))
    with pytest.raises(HepfitError, match="read its `goodness_of_fit`"):
        hepfit.goodness_tests(hepfit.binned_fit(([9, 5, 4], [0, 1, 2, 3]), "exponential"))

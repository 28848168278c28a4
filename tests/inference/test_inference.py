"""Fits, scans and asymptotic tests, against closed forms."""

import json

import numpy as np
import pytest
from scipy import optimize, stats

import hepfit
from hepfit import Channel, HepfitError, NormFactor, Sample, Workspace


def deviance(n, mean):
    return 2 * (mean - n + (n * np.log(n / mean) if n else 0))


def counting(n, s=10.0, b=100.0):
    return Workspace(data=[n], signal=[s], background=[b])


@pytest.mark.parametrize("n", [80, 104.5, 130])
def test_statistics(n):
    workspace, best = counting(n), (n - 100) / 10
    ratio = {kind: hepfit.likelihood_ratio(workspace, 1.0, kind).observed for kind in ("t_mu", "q_mu", "q_tilde")}
    t = deviance(n, 110)
    q = t if best < 1 else 0
    assert ratio == pytest.approx(
        {"t_mu": t, "q_mu": q, "q_tilde": q - (deviance(n, 100) if best < 0 else 0)}, abs=1e-8
    )
    significance = hepfit.significance(workspace, method="asymptotic")
    assert significance.observed == pytest.approx(np.sqrt(deviance(n, 100)) if best > 0 else 0, abs=1e-6)
    assert significance.expected == pytest.approx(np.sqrt(deviance(110, 100)))
    assert significance.p_value == pytest.approx(stats.norm.sf(significance.observed))


@pytest.mark.parametrize("cl", [0.68, 0.9, 0.999])
@pytest.mark.parametrize("s", [1e-7, 1.0, 1e7])
def test_limits_find_their_own_range(s, cl):
    workspace = counting(112, s)
    limit = hepfit.upper_limit(workspace, cl, method="asymptotic")
    assert hepfit.exclusion(workspace, limit.observed, method="asymptotic").cls == pytest.approx(1 - cl, rel=1e-4)
    for band, ours in zip(range(-2, 3), limit.expected, strict=True):
        root = band + stats.norm.isf((1 - cl) * stats.norm.cdf(band))
        assert ours * s == pytest.approx(
            optimize.brentq(lambda x, r=root: deviance(100, 100 + x) - r**2, 0, 500), rel=1e-5
        )


@pytest.mark.parametrize("cl", [0.3, 0.6827, 0.95])
def test_interval(cl):
    interval = hepfit.interval(counting(90), "mu", cl=cl)
    assert interval.value == pytest.approx(-1, abs=1e-5)
    for end in (interval.lower, interval.upper):
        assert deviance(90, 100 + 10 * end) == pytest.approx(stats.chi2.ppf(cl, 1), rel=1e-5)


def test_a_stated_bound_holds_in_fits_but_not_in_limits():
    bounded = counting(130).configure({"mu": {"bounds": (0, 2)}})
    with pytest.warns(hepfit.HepfitWarning, match="mu = 2"):
        assert hepfit.fit(bounded)["mu"].at_bound
    with pytest.warns(hepfit.HepfitWarning, match="upper end"):
        assert hepfit.interval(bounded).upper_at_bound
    limits = [hepfit.upper_limit(ws, method="asymptotic").observed for ws in (bounded, counting(130))]
    assert limits[0] == pytest.approx(limits[1])


def test_scans_of_two_parameters_of_interest():
    channels = [
        Channel(name, [Sample("s", [10], [NormFactor(name)]), Sample("b", [100])], [n])
        for name, n in (("a", 90), ("b", 130))
    ]
    workspace = Workspace(channels, poi=["a", "b"])
    line = hepfit.scan(workspace, "b")
    assert line.twice_delta_nll == pytest.approx(deviance(130, 100 + 10 * line.values), abs=1e-8)
    assert line.twice_delta_nll[[0, -1]] == pytest.approx(9, abs=1e-3)
    assert hepfit.scan(workspace, "b", [3, -20]).twice_delta_nll == pytest.approx([0, np.inf], abs=1e-8)
    plane = hepfit.scan(workspace, ["a", "b"], points=5)
    a, b = np.meshgrid(*plane.values, indexing="ij")
    assert plane.twice_delta_nll == pytest.approx(deviance(90, 100 + 10 * a) + deviance(130, 100 + 10 * b), abs=1e-8)
    assert hepfit.significance(workspace, poi="b", method="asymptotic").observed == pytest.approx(
        deviance(130, 100) ** 0.5
    )


def test_without_data_only_expected_results_exist():
    projected = counting(100).scale_luminosity(4)
    significance = hepfit.significance(projected, method="asymptotic")
    assert significance.expected == pytest.approx(np.sqrt(deviance(440, 400)))
    for result in (significance, hepfit.upper_limit(projected, method="asymptotic")):
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["observed"] is None
        assert "observed" not in repr(result)
        with pytest.raises(HepfitError, match="no data"):
            _ = result.observed
    with pytest.raises(HepfitError, match="no data"):
        hepfit.fit(projected)


def test_a_limit_without_sensitivity_is_an_error():
    with pytest.raises(HepfitError, match="say nothing about 'mu'"):
        hepfit.upper_limit(counting(100, s=0))


def test_goodness_of_fit_by_chi_squared_leaves_out_empty_bins():
    fit = hepfit.fit(Workspace(data=[20, 0, 31, 18], signal=[5, 0, 0, 0], background=[10, 0, 25, 22]))
    assert (fit.goodness_of_fit.method, fit.goodness_of_fit.ndof) == ("chi2", 2)
    assert fit.goodness_of_fit.p_value == pytest.approx(stats.chi2.sf(deviance(31, 25) + deviance(18, 22), 2))


def test_goodness_of_fit_by_toys_equals_enumeration():
    means, data = (0.7, 1.9), (3, 1)
    outcomes = [(i, j) for i in range(20) for j in range(20)]
    total = {n: sum(map(deviance, n, means)) for n in outcomes}
    exact = sum(stats.poisson.pmf(n, means).prod() for n in outcomes if total[n] >= total[data])
    goodness = hepfit.fit(Workspace(data=list(data), background=list(means))).goodness_of_fit
    assert goodness.method == "toys"
    assert goodness.p_value == pytest.approx(exact, abs=4 * goodness.p_value_error)


@pytest.mark.usefixtures("quiet")
def test_the_windows_background_carries_its_own_mc_statistics():
    template = hepfit.Histogram([100, 10], variances=[0, 4])
    estimate = hepfit.sideband_estimate(
        Workspace(data=[144, 20], signal=[9, 5], background=template, sidebands=[(0, 1)], window=(1, 2))
    )
    assert (estimate.background.value, estimate.signal, estimate.leakage) == pytest.approx((14.4, 5, 9))
    assert "9 events among" in estimate.warnings[0]
    for end in (estimate.background.lower, estimate.background.upper):
        least = optimize.minimize_scalar(
            lambda a, end=end: deviance(144, 100 * a) + ((end / (10 * a) - 1) / 0.2) ** 2, bounds=(1, 2)
        )
        assert least.fun == pytest.approx(1, abs=1e-4)


def test_an_interval_that_the_data_do_not_close():
    """Far down, a free background cancels the negative signal in one bin and MC statistics absorb the other."""
    background = hepfit.Histogram([10, 10], variances=[25, 25])
    workspace = Workspace(data=[12, 9], signal=[1, 1.2], background=background, sidebands=[(1, 2)])
    with pytest.warns(hepfit.HepfitWarning, match="has no lower end"):
        assert hepfit.interval(workspace).lower == -np.inf

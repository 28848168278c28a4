"""Discrete profiling, against its members fitted one by one."""

import numpy as np
import pytest

import hepfit
from hepfit import Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")
FUNCTIONS = ["exponential", "power_law", "exponential_polynomial2"]
PENALTIES = np.array([0, 0, 1])


@pytest.fixture(scope="module")
def workspace():
    edges = np.linspace(100, 160, 61)
    parts = -np.diff(np.exp(-edges / 30)), -np.diff(edges**-3.14)
    mean = sum(5000 * part / part.sum() for part in parts)
    signal = Shape("gaussian", mass=125, sigma=2, events=100)
    return Workspace(data=(np.random.default_rng(8).poisson(mean), edges), signal=signal, window=(120, 130))


def by_hand(workspace, values):
    members = [workspace.with_background(function) for function in FUNCTIONS]
    curves = np.array([[hepfit.fit(member.fix(mu=value)).twice_nll for value in values] for member in members])
    least = min(np.array([hepfit.fit(member).twice_nll for member in members]) + PENALTIES)
    return (curves + PENALTIES[:, None]).min(axis=0) - least


def test_a_scan_is_the_least_of_the_members(workspace):
    values = np.linspace(-1.5, 1.5, 13)
    assert hepfit.scan(hepfit.envelope(workspace, FUNCTIONS), "mu", values).twice_delta_nll == pytest.approx(
        by_hand(workspace, values), abs=1e-6
    )


@pytest.mark.parametrize("cl", [0.3, 0.68, 0.95])
def test_an_interval_spans_every_member_within_reach(workspace, cl):
    from scipy import stats

    interval, level = hepfit.interval(hepfit.envelope(workspace, FUNCTIONS), cl=cl), stats.chi2.ppf(cl, 1)
    assert by_hand(workspace, [interval.lower, interval.upper]) == pytest.approx(level, abs=1e-3)
    outside = np.concatenate([interval.lower - np.linspace(0.01, 1, 12), interval.upper + np.linspace(0.01, 1, 12)])
    assert by_hand(workspace, outside).min() > level


def test_the_fit_is_the_best_members_with_the_envelopes_error(workspace):
    envelope = hepfit.envelope(workspace, FUNCTIONS)
    fit = hepfit.fit(envelope)
    single = hepfit.fit(workspace.with_background(fit.function))
    assert fit.values == pytest.approx(single.values, rel=1e-4)
    assert fit["mu"].error == pytest.approx(hepfit.interval(envelope).error)
    assert fit["mu"].error > 1.05 * single["mu"].error
    assert fit.to_dict()["function"] in repr(fit)


def test_limits_and_toys(workspace):
    one = hepfit.upper_limit(hepfit.envelope(workspace, FUNCTIONS[:1]))
    assert one.expected == pytest.approx(hepfit.upper_limit(workspace.with_background(FUNCTIONS[0])).expected, rel=1e-4)
    envelope = hepfit.envelope(workspace, FUNCTIONS)
    limit = hepfit.upper_limit(envelope)
    toys = hepfit.exclusion(envelope, limit.observed, method="toys", toys=1500)
    assert (toys.failed_toys, toys.cls) == (0, pytest.approx(0.05, abs=0.02))


def test_a_mass_scan(workspace):
    envelope = hepfit.envelope(workspace, FUNCTIONS[:2])
    scan = hepfit.mass_scan(envelope, masses=[115, 140], parameter="mass", global_toys=50)
    assert scan.limits[1] == pytest.approx(hepfit.upper_limit(envelope.fix(mass=140)).observed)


def test_members_must_share_their_data(workspace):
    members = {"a": workspace.with_background("linear"), "b": workspace.rebin(2).with_background("linear")}
    with pytest.raises(hepfit.HepfitError, match="must share"):
        hepfit.fit(hepfit.envelope(members))

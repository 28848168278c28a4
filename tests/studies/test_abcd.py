"""The ABCD estimate, against closed forms."""

import numpy as np
import pytest
from scipy import optimize, special

import hepfit
from hepfit import HepfitError

pytestmark = pytest.mark.usefixtures("quiet")


def deviance(counts, means):
    return 2 * special.kl_div(counts, means).sum()


def profile(a, counts):
    """At the constrained minimum, B and C are raised by what D is lowered by."""
    b, c, d = counts
    shift = optimize.brentq(lambda t: (b + t) * (c + t) - a * (d - t), -min(b, c), d)
    return deviance(counts, [b + shift, c + shift, d - shift])


@pytest.mark.parametrize("counts", [(200, 50, 400), (3, 5, 2), (0, 20, 30), (20, 0, 30)])
def test_the_interval_is_that_of_the_profile_likelihood(counts):
    found = hepfit.abcd(*counts).background
    assert found.value == pytest.approx(counts[0] * counts[1] / counts[2], rel=1e-4, abs=1e-6)
    assert profile(found.upper, counts) == pytest.approx(1, abs=2e-3)
    assert profile(found.lower, counts) == pytest.approx(1, abs=2e-3) if all(counts) else found.lower_at_bound


def test_non_closure_adds_in_quadrature():
    found = hepfit.abcd(2e4, 1e4, 4e4, non_closure=0.02).background
    assert found.error / 5000 == pytest.approx(np.sqrt(1 / 2e4 + 1 / 1e4 + 1 / 4e4 + np.log(1.02) ** 2), rel=2e-3)


def test_known_yields_are_taken_off_and_the_workspace_finds_the_signal():
    given = {"other_backgrounds": {"A": 4, "B": 30, "D": 100}, "signal": {"A": 10, "B": 5, "C": 2}}
    result = hepfit.abcd(240, 54, 500, a=49, mu=2, **given)
    assert result.background.value == pytest.approx(25, rel=1e-4)
    assert hepfit.fit(result.workspace)["mu"].value == pytest.approx(2, rel=1e-3)


def test_the_significance_is_that_of_independence_in_a_table():
    table = np.array([[45, 200], [50, 400]])
    q0 = deviance(table, np.outer(table.sum(1), table.sum(0)) / table.sum())
    workspace = hepfit.abcd(200, 50, 400, a=45, signal={"A": 10}).workspace
    assert hepfit.significance(workspace, method="asymptotic").observed == pytest.approx(q0**0.5, rel=1e-4)


def test_a_histogram_in_b_gives_the_shape():
    result = hepfit.abcd([120, 80, 0], [20, 30], 400, non_closure=0.1)
    assert [each.value for each in result.bins] == pytest.approx([15, 10, 0], abs=1e-3)
    assert result.workspace.likelihood.expected(hepfit.fit(result.workspace).values)["A"] == pytest.approx(
        [15, 10, 0], abs=1e-2
    )
    assert result.to_dict()["observed"] is None


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ((5, 5, 0), {}, "region D has no events"),
        ((5, -1, 3), {}, "region C: .*negative"),
        ((5, 5, 5), {"signal": {"E": 1}}, "unknown region 'E'"),
        (([5, 5], 5, 5), {"a": 3}, "region A: .*same bins"),
    ],
)
def test_bad_input(counts, options, message):
    with pytest.raises(HepfitError, match=message):
        hepfit.abcd(*counts, **options)

"""Pulls, impacts and the breakdown of errors, against a Gaussian model's closed forms and plain refits."""

import pytest
from generated import random_spec

import hepfit
from hepfit import Channel, HistoSys, NormFactor, Sample, Workspace
from hepfit.formats.pyhf import reader as pyhf_json

pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture(scope="module")
def linear():
    """mu = (n - b - 2000 a - 3000 c) / 1000, with a statistical error of 1."""
    shifts = [HistoSys(name, [1e6 + size], [1e6 - size]) for name, size in (("a", 2000), ("c", 3000))]
    return Workspace([Channel("x", [Sample("s", [1000], [NormFactor("mu")]), Sample("b", [1e6], shifts)], [1e6])])


@pytest.mark.parametrize("method", ["refit", "covariance", "global"])
def test_impacts_of_a_linear_model(linear, method):
    impacts = hepfit.impacts(linear, method=method)
    assert list(impacts) == ["c", "a"]
    assert [impacts["c"].postfit_up, impacts["a"].postfit_down] == pytest.approx([-3, 2], abs=1e-3)
    assert (impacts["a"].pull, impacts["a"].constraint) == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize("method", ["freeze", "global"])
def test_breakdown_of_a_linear_model(linear, method):
    parts = hepfit.breakdown(linear, {"first": "a", "both": ["[ac]"]}, method=method)
    errors = [
        parts.total.up,
        parts.statistical.down,
        parts.systematic.up,
        parts.groups["first"].up,
        parts.groups["both"].down,
    ]
    assert errors == pytest.approx([14**0.5, 1, 13**0.5, 2, 13**0.5], rel=1e-3)
    with pytest.raises(hepfit.HepfitError, match="matches no parameter"):
        hepfit.breakdown(linear, {"jets": ["jes*"]})


def test_correlations_of_a_linear_model(linear):
    found = hepfit.correlations(linear)
    assert found.names == ("mu", "a", "c")
    assert found.matrix[0] == pytest.approx([1, -2 / 14**0.5, -3 / 14**0.5])


def test_a_pull_and_its_significance():
    workspace = Workspace(
        data=[1e6 + 3000], background=[1e6], systematics={"a": {"hi": [1e6 + 1000], "lo": [1e6 - 1000]}}
    )
    pull = hepfit.pulls(workspace)["a"]
    assert (pull.pull, pull.constraint, pull.significance) == pytest.approx((1.5, 0.5**0.5, 3 / 2**0.5), rel=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_impacts_equal_plain_refits(seed):
    workspace = pyhf_json.read(random_spec(seed, events=100, bins=4, systematics=3, free_shapes=False))
    workspace = workspace.configure({"mu": {"bounds": (None, None)}})
    impacts = hepfit.impacts(workspace)
    for name in list(impacts)[:4]:
        impact, prior = impacts[name], workspace.parameters[name].constraint
        for shift, ours in ((impact.error, impact.postfit_up), (prior and prior.width, impact.prefit_up)):
            if shift:
                refitted = hepfit.fit(workspace.fix({name: impact.value + shift}))["mu"].value
                assert ours == pytest.approx(refitted - impacts.value, abs=1e-3 * impacts.error)

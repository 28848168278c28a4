"""Differential cross-sections, against the inverse of the response and a penalised fit by hand."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepfit
from hepfit import HepfitError, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

EDGES = np.array([0.0, 10, 20, 40, 80])
TRUTH = np.array([8.0, 6, 4, 2])
MIGRATION = np.array([[0.6, 0.25, 0, 0], [0.2, 0.45, 0.3, 0], [0, 0.15, 0.4, 0.3], [0, 0, 0.15, 0.55]])
RESPONSE = 100 * MIGRATION * TRUTH
OUTSIDE, BACKGROUND = np.array([20.0, 0, 0, 5]), np.array([200.0, 150, 100, 40])
DATA = np.array([905, 690, 455, 190])


def workspace(data=DATA, **options):
    signal = RESPONSE.sum(axis=1) + OUTSIDE
    return Workspace(data=(data, EDGES), signal=(signal, EDGES), background=(BACKGROUND, EDGES), **options)


def measured(ws=None, **options):
    return hepfit.differential(ws or workspace(), (TRUTH, EDGES), RESPONSE, **options)


def values_of(result):
    return np.array([result[label].value for label in result])


def test_a_square_response_is_inverted():
    found, inverse = measured(), np.diag(TRUTH / np.diff(EDGES)) @ np.linalg.inv(RESPONSE)
    assert values_of(found) == pytest.approx(inverse @ (DATA - BACKGROUND - OUTSIDE), rel=1e-4)
    assert found.covariance.matrix == pytest.approx(inverse @ np.diag(DATA) @ inverse.T, rel=1e-3)
    assert [found[label].nominal for label in found] == pytest.approx(TRUTH / np.diff(EDGES))


def test_a_normalised_spectrum_loses_the_signals_common_error():
    ws = workspace(systematics={"efficiency": {"signal": 0.1}})
    absolute, shares = measured(ws), measured(ws, normalise=True)
    assert values_of(shares) @ np.diff(EDGES) == pytest.approx(1)
    assert shares.covariance.matrix @ np.diff(EDGES) == pytest.approx(np.zeros(4), abs=1e-9)
    for result, without, relative in ((absolute, measured(), 0.1), (shares, measured(normalise=True), 0.0)):
        added = np.abs(result.covariance.matrix - without.covariance.matrix).diagonal() ** 0.5
        assert added / values_of(result) == pytest.approx([relative] * 4, abs=0.025)


def test_regularisation_is_a_penalty_on_second_differences():
    def height(strengths):
        means = RESPONSE @ strengths + OUTSIDE + BACKGROUND
        return -2 * stats.poisson.logpmf(DATA, means).sum() + 5**2 * np.sum(np.diff(strengths, 2) ** 2)

    wanted = optimize.minimize(height, np.ones(4)).x * TRUTH / np.diff(EDGES)
    assert values_of(measured(regularisation=5)) == pytest.approx(wanted, rel=1e-3)


def test_the_rule_leaves_the_least_correlation_and_reads_no_data():
    def correlation(strength):
        covariance = measured(workspace().asimov(), regularisation=strength).covariance.matrix
        return np.mean(np.sqrt(1 - 1 / (covariance.diagonal() * np.linalg.inv(covariance).diagonal())))

    strength = measured(regularisation="auto").regularisation
    assert correlation(strength) < min(correlation(0.8 * strength), correlation(1.25 * strength))
    assert measured(workspace(2 * DATA), regularisation="auto").regularisation == strength


def test_regularisation_is_no_systematic():
    found = measured(regularisation="auto")
    for label in found:
        assert found[label].systematic.up == 0
        assert found[label].statistical.up == pytest.approx(found[label].total.up)


def test_samples_may_be_the_true_bins():
    signals = {f"bin{index}": (column, EDGES) for index, column in enumerate(RESPONSE.T)}
    ws = Workspace(data=(DATA, EDGES), signal=signals, background=(BACKGROUND + OUTSIDE, EDGES))
    ws = ws.scale({name: f"r_{name}" for name in signals}).with_poi([f"r_{name}" for name in signals])
    assert values_of(hepfit.differential(ws, (TRUTH, EDGES))) == pytest.approx(values_of(measured()), rel=1e-4)


def test_a_strength_that_is_no_plain_factor_is_refused():
    with pytest.raises(HepfitError, match="not linear in 'k'"):
        hepfit.differential(workspace().define(mu="k^2"), [1.0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TRUTH, RESPONSE[:3]), "a line for each of the 4 measured bins"),
        ((TRUTH, MIGRATION), "in expected events"),
        ((TRUTH, RESPONSE.T), "a line for each measured bin"),
        ((TRUTH,), "need a strength each"),
        ((0 * TRUTH, RESPONSE), "positive prediction"),
    ],
)
def test_bad_inputs(arguments, message):
    with pytest.raises(HepfitError, match=message):
        hepfit.differential(workspace(), *arguments)

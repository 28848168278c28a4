"""Correlated constraints and simplified likelihoods, against likelihoods written out in numpy."""

import json

import hist
import numpy as np
import pytest
from scipy import linalg, optimize, stats

import hepfit
from hepfit import HepfitError, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

SIGNAL, BACKGROUND, DATA = np.array([10.0, 14, 6]), np.array([200.0, 90, 40]), np.array([221, 118, 41])
ERRORS = np.array([20.0, 12, 6])
COVARIANCE = np.outer(ERRORS, ERRORS) * np.array([[1, 0.7, -0.2], [0.7, 1, 0.3], [-0.2, 0.3, 1]])


def simplified(covariance=COVARIANCE, **options):
    return Workspace(data=DATA, signal=SIGNAL, background=BACKGROUND, background_covariance=covariance, **options)


def profile_by_hand(mu, root):
    """The background is b + root t, with independent unit Gaussians t."""

    def height(t):
        return -2 * stats.poisson.logpmf(DATA, mu * SIGNAL + BACKGROUND + root @ t).sum() + t @ t

    return optimize.minimize(height, np.zeros(root.shape[1]), method="Nelder-Mead", options={"fatol": 1e-10}).fun


@pytest.mark.parametrize("seed", range(12))
def test_the_profile_of_any_covariance_singular_ones_too(seed):
    root = np.random.default_rng(seed).normal(size=(3, 1 + seed % 3)) * ERRORS[:, None] / 2
    found = hepfit.scan(simplified(root @ root.T), values=[0, 1, 3]).twice_delta_nll
    wanted = np.array([profile_by_hand(mu, root) for mu in (0, 1, 3)])
    assert found - found[0] == pytest.approx(wanted - wanted[0], abs=1e-4)


@pytest.mark.parametrize(
    "name", ["cms_note_2017_001", "cms_sus_16_048", "cms_sus_20_004", "cms_sus_20_004:third_moment", "cms_exo_20_004"]
)
def test_published_likelihoods(name, reference):
    file, sign, skew = name.partition(":")
    given = json.loads((reference / f"models/simplified/{file}.json").read_text())
    wanted = json.loads((reference / "models/reference.json").read_text())["simplified"][f"{file}.json{sign}{skew}"]
    ws = Workspace(
        **{key: given[key] for key in ("data", "signal", "background")},
        background_covariance=given["covariance"],
        background_third_moments=given.get(skew),
    )
    limit, wanted = hepfit.upper_limit(ws, method="asymptotic"), wanted["scipy"]
    assert [limit.observed, *limit.expected] == pytest.approx([wanted["limit"], *wanted["expected_limits"]], rel=2e-3)
    assert hepfit.significance(ws, method="asymptotic").observed == pytest.approx(wanted["significance"], rel=2e-3)
    assert hepfit.exclusion(ws, method="asymptotic").cls == pytest.approx(wanted["cls_at_1"], rel=2e-3, abs=0)


def test_the_background_has_the_three_moments():
    third_moments = np.array([0.8, -0.5, 1.0]) * ERRORS**3
    ws = simplified(background_third_moments=third_moments)
    names = [f"background_{index}" for index in range(3)]
    loadings = np.array([ws.parameters[name].constraint.loadings for name in names])
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)  # exact for these moments
    grid = np.stack(np.meshgrid(nodes, nodes, nodes), axis=-1).reshape(-1, 3)
    weights = np.einsum("i,j,k", weights, weights, weights).ravel() / weights.sum() ** 3
    points = [dict(zip(names, loadings @ unit, strict=True)) | {"mu": 0} for unit in grid]
    shifts = np.array([ws.likelihood.expected(point)["main"] for point in points]) - BACKGROUND
    assert weights @ shifts == pytest.approx(np.zeros(3), abs=1e-9)
    assert shifts.T @ (weights[:, None] * shifts) == pytest.approx(COVARIANCE)
    assert weights @ shifts**3 == pytest.approx(third_moments)


def test_toys_agree_with_the_formulae_at_high_counts():
    toys, formulae = (hepfit.upper_limit(simplified(), method=method, rng=1) for method in ("toys", "asymptotic"))
    assert toys.observed == pytest.approx(formulae.observed, rel=0.05)
    assert toys.expected[2] == pytest.approx(formulae.expected[2], rel=0.05)


def test_the_error_and_its_parts_are_those_of_least_squares():
    ws = simplified().asimov(mu=1)

    def error(covariance):
        return (SIGNAL @ np.linalg.solve(covariance, SIGNAL)) ** -0.5

    counting = np.diag(SIGNAL + BACKGROUND)
    total, weights = error(counting + COVARIANCE), np.linalg.solve(counting + COVARIANCE, SIGNAL)
    assert hepfit.fit(ws)["mu"].error == pytest.approx(total, rel=1e-4)
    assert hepfit.breakdown(ws).statistical.up == pytest.approx(error(counting), rel=0.03)
    systematic = total**2 * np.sqrt(weights @ COVARIANCE @ weights)
    assert hepfit.breakdown(ws, method="global").systematic.up == pytest.approx(systematic, rel=1e-4)
    prefit = hepfit.yields(ws).covariance("prefit", of="background")
    assert prefit.matrix == pytest.approx(COVARIANCE, rel=1e-6)


def two_systematics():
    effects = {
        "a": {"background": 0.1},
        "b": {"background": {"hi": BACKGROUND * [1.1, 1, 0.9], "lo": BACKGROUND * [0.9, 1, 1.1]}},
    }
    return Workspace(data=DATA, signal=SIGNAL, background=BACKGROUND, systematics=effects)


@pytest.mark.parametrize("correlation", [-0.6, 0.3])
def test_a_correlation_is_a_formula_of_independent_parameters(correlation):
    ws = two_systematics().correlate(["a", "b"], correlation)
    minuit, plain = ws.to_minuit(), two_systematics().to_minuit()
    point = ws.likelihood.point({"a": 0.7, "b": -1.2})
    pulls = np.array([0.7, -1.2])
    penalty = pulls @ np.linalg.solve([[1, correlation], [correlation, 1]], pulls) - pulls @ pulls
    start = ws.likelihood.point({})
    assert minuit.fcn(point) - minuit.fcn(start) == pytest.approx(plain.fcn(point) - plain.fcn(start) + penalty)


def test_a_full_correlation_is_one_parameter():
    effects = {"a": {"background": 0.1}, "b": {"signal": 0.3}}
    ws = Workspace(data=DATA, signal=SIGNAL, background=BACKGROUND, systematics=effects)
    found, wanted = hepfit.interval(ws.correlate(["a", "b"], 1.0)), hepfit.interval(ws.rename(parameters={"b": "a"}))
    assert (found.lower, found.value, found.upper) == pytest.approx((wanted.lower, wanted.value, wanted.upper), 1e-3)


def test_a_saved_one_is_the_same_and_other_formats_refuse_it(tmp_path):
    for ws in (simplified(background_third_moments=ERRORS**3), two_systematics().correlate(["a", "b"], 0.5)):
        hepfit.save(ws, tmp_path / "saved.hepfit")
        assert hepfit.fit(hepfit.load(tmp_path / "saved.hepfit")).values == hepfit.fit(ws).values
        for format in ("pyhf", "hs3"):
            with pytest.raises(HepfitError, match=r"cannot (hold|write)"):
                hepfit.save(ws, tmp_path / "model.json", format=format)


def test_edits_keep_the_covariance():
    def fitted(ws):
        found = hepfit.interval(ws)
        return found.lower, found.value, found.upper

    merging = np.array([[1, 1, 0], [0, 0, 1]])
    by_hand = {"data": merging @ DATA, "signal": merging @ SIGNAL, "background": merging @ BACKGROUND}
    merged = Workspace(**by_hand, background_covariance=merging @ COVARIANCE @ merging.T)
    assert fitted(simplified().rebin(2)) == pytest.approx(fitted(merged), rel=1e-3)
    cut = Workspace(
        data=DATA[1:], signal=SIGNAL[1:], background=BACKGROUND[1:], background_covariance=COVARIANCE[1:, 1:]
    )
    assert fitted(simplified().fit_range(1, 3)) == pytest.approx(fitted(cut), rel=1e-3)
    forms = {f"bin {i}": {"data": [DATA[i]], "signal": [SIGNAL[i]], "background": [BACKGROUND[i]]} for i in range(3)}
    apart = Workspace(forms, background_covariance=COVARIANCE)
    assert fitted(apart) == pytest.approx(fitted(simplified()), rel=1e-3)
    for without in (apart.prune(channels=["bin 0"]), apart.mask("bin 0")):
        assert fitted(without) == pytest.approx(fitted(cut), rel=1e-3)


@pytest.mark.parametrize("second", [COVARIANCE, np.diag(ERRORS**2)])
def test_combined_likelihoods_keep_their_own_covariances(second):
    forms = {
        name: {"data": DATA + more, "signal": SIGNAL, "background": BACKGROUND} for name, more in [("a", 0), ("b", -9)]
    }
    first, other = (
        Workspace({name: forms[name]}, background_covariance=matrix)
        for name, matrix in [("a", COVARIANCE), ("b", second)]
    )
    whole = Workspace(forms, background_covariance=linalg.block_diag(COVARIANCE, second))
    found, wanted = (hepfit.interval(ws) for ws in (first.combine(other), whole))
    assert (found.lower, found.upper) == pytest.approx((wanted.lower, wanted.upper), abs=1e-3)


def test_another_width_keeps_the_correlation():
    wider = {"a": {"constraint": {"observed": 0.2, "width": 2}}}
    found = two_systematics().correlate(["a", "b"], 0.8).configure(wider).rebin(1)
    wanted = two_systematics().configure(wider).correlate(["a", "b"], 0.8)
    assert hepfit.fit(found).values == pytest.approx(hepfit.fit(wanted).values)


def test_a_histogram_may_hold_the_covariance():
    matrix = hist.Hist.new.Regular(3, 0, 3).Regular(3, 0, 3).Double()
    matrix[...] = COVARIANCE
    assert hepfit.fit(simplified(matrix)).values == hepfit.fit(simplified()).values


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": COVARIANCE[:2, :2]}, "3 lines of 3 finite numbers"),
        ({"covariance": np.triu(COVARIANCE)}, "give the whole matrix"),
        ({"covariance": np.where(np.eye(3), 1, -0.9)}, "is impossible"),
        ({"covariance": -COVARIANCE}, "positive variance"),
        ({"covariance": None, "background_third_moments": [1, 1, 1]}, "give both"),
        ({"background_third_moments": 10 * ERRORS**3}, "must be below"),
    ],
)
def test_bad_moments(options, message):
    with pytest.raises(HepfitError, match=message):
        simplified(**options)

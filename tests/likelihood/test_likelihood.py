"""The likelihood against pyhf, its derivatives against differences, and the minimiser against iminuit."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from generated import random_spec

import hepfit
from hepfit import Channel, HistoSys, NormFactor, Sample, ShapeFactor, Workspace
from hepfit.formats.pyhf import reader as pyhf_json

pytestmark = pytest.mark.usefixtures("quiet")
SEEDS = range(30)


def random_point(likelihood, seed):
    rng = np.random.default_rng(seed)
    return np.where(
        likelihood.start == 0,
        rng.normal(0, 0.9, len(likelihood.start)),
        rng.uniform(0.7, 1.3, len(likelihood.start)),
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_equals_pyhf(seed):
    import pyhf

    spec = random_spec(seed)
    ours, theirs = pyhf_json.read(spec).likelihood, pyhf.Workspace(spec)
    model = theirs.model()
    assert sorted(ours.names) == sorted(model.config.par_names)
    values = dict(zip(ours.names, random_point(ours, seed), strict=True))
    point = [values[name] for name in model.config.par_names]
    expected = ours.expected(values)
    assert np.concatenate([expected[c] for c in model.config.channels]) == pytest.approx(
        model.expected_actualdata(point), rel=1e-12
    )
    data = theirs.data(model)
    rise = -2 * (model.logpdf(point, data) - model.logpdf(model.config.suggested_init(), data))[0]
    assert ours.twice_nll(values) - ours.twice_nll() == pytest.approx(rise, abs=1e-8)


def assert_derivatives(likelihood, point, free=slice(None)):
    data = likelihood.observed
    steps = 1e-5 * np.eye(len(point))[free]
    around = [{j: likelihood.value_and_gradient(point + j * step, data) for j in (-2, -1, 1, 2)} for step in steps]
    gradient, hessian = (
        np.array([8 * (at[1][k] - at[-1][k]) - (at[2][k] - at[-2][k]) for at in around]) / 12e-5 for k in (0, 1)
    )
    ours = likelihood.value_and_gradient(point, data)[1][free], likelihood.hessian(point, data)[free][:, free]
    assert ours[0] == pytest.approx(gradient, abs=1e-6 * np.abs(gradient).max())
    assert ours[1] == pytest.approx(hessian[:, free], abs=1e-7 * np.abs(hessian).max())


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_equal_differences(seed):
    likelihood = pyhf_json.read(random_spec(seed)).likelihood
    point = random_point(likelihood, seed)
    assert_derivatives(likelihood, point)
    point[likelihood.index["mu"]] = 0.0
    assert_derivatives(likelihood, point)


@pytest.mark.parametrize("seed", SEEDS)
def test_iminuit_finds_no_lower_minimum(seed):
    workspace = pyhf_json.read(random_spec(seed))
    fit = hepfit.fit(workspace)
    assert fit.twice_nll == pytest.approx(workspace.likelihood.twice_nll(fit.values), abs=1e-9)
    assert fit.twice_nll < workspace.to_minuit().migrad().fval + 1e-6


@pytest.mark.parametrize("seed", SEEDS)
def test_covariance_inverts_the_hessian(seed):
    workspace = pyhf_json.read(random_spec(seed, events=200, bins=5, free_shapes=False))
    fit, likelihood = hepfit.fit(workspace), workspace.likelihood
    free = np.asarray(fit.covariance).diagonal() > 0
    assert all(fit[name].at_bound for name in np.array(likelihood.names)[~free])
    inverse = np.linalg.inv(likelihood.hessian(fit.point, likelihood.observed)[np.ix_(free, free)] / 2)
    assert np.asarray(fit.covariance)[np.ix_(free, free)] == pytest.approx(inverse, abs=1e-9)
    vector = np.random.default_rng(seed).normal(size=len(free))
    assert fit.inverse.times(vector) == pytest.approx(np.asarray(fit.covariance) @ vector, abs=1e-9)
    assert fit.inverse.variances[free] == pytest.approx(inverse.diagonal())


def test_to_minuit_has_the_same_errors():
    workspace = pyhf_json.read(random_spec(4, events=300, bins=5, channels=2)).configure(
        {"mu": {"bounds": (None, None)}}
    )
    fit, minuit = hepfit.fit(workspace), workspace.to_minuit().migrad().hesse()
    assert minuit.values["mu"] == pytest.approx(fit["mu"].value, abs=0.02 * fit["mu"].error)
    assert minuit.errors["mu"] == pytest.approx(fit["mu"].error, rel=0.01)


def test_minimum_where_a_yield_reaches_zero():
    workspace = Workspace(data=[0, 3], signal=[4, 1], background=[2, 10])
    with pytest.warns(hepfit.HepfitWarning, match="bin 0"):
        fit = hepfit.fit(workspace)
    assert fit.valid
    assert fit.at_bound
    assert fit["mu"].at_bound
    assert fit["mu"].value == pytest.approx(-0.5, abs=1e-8)
    interval = hepfit.interval(workspace, method="profile")
    assert (interval.lower, interval.lower_at_bound) == (pytest.approx(-0.5, abs=1e-6), True)
    assert workspace.likelihood.twice_nll({"mu": interval.upper}) - fit.twice_nll == pytest.approx(1, abs=1e-4)
    assert workspace.likelihood.twice_nll({"mu": -0.6}) == np.inf


@pytest.mark.parametrize("seed", range(20))
def test_curved_walls_against_slsqp(seed):
    from scipy.optimize import minimize

    spec = random_spec(seed, events=0.6, bins=4, systematics=3, free_shapes=False)
    workspace = pyhf_json.read(spec).configure({"mu": {"bounds": (None, None)}})
    likelihood = workspace.likelihood
    fit = hepfit.fit(workspace)
    assert likelihood.predict(fit.point).min() > -1e-8
    other = minimize(
        lambda x: likelihood.value_and_gradient(x, likelihood.observed),
        fit.point,
        jac=True,
        method="SLSQP",
        bounds=list(zip(*likelihood.bounds[:2], strict=True)),
        constraints={"type": "ineq", "fun": likelihood.predict},
        tol=1e-10,
    )
    assert fit.twice_nll < other.fun + 1e-5 or likelihood.predict(other.x).min() < -1e-7


def test_a_forbidden_start_is_left():
    workspace = Workspace(data=[12, 30], signal=[10, 0], background=[2, 30], parameters={"mu": {"start": -3}})
    assert hepfit.fit(workspace)["mu"].value == pytest.approx(1.0, abs=1e-5)


def test_a_saddle_at_the_start_is_left():
    background = Sample("b", [100], [HistoSys("one_sided", [130], [130])])
    workspace = Workspace([Channel("c", [background], [150])])
    fit = hepfit.fit(workspace)
    grid = [workspace.likelihood.twice_nll({"one_sided": a}) for a in np.linspace(0, 3, 3001)]
    assert fit.valid
    assert fit.twice_nll == pytest.approx(min(grid), abs=1e-5)


@pytest.mark.parametrize("modifiers", [[NormFactor("a"), NormFactor("b")], [NormFactor("a"), ShapeFactor("b")]])
def test_a_degenerate_fit_names_its_parameters(modifiers):
    workspace = Workspace([Channel("c", [Sample("s", [10, 20], modifiers)], [14, 31])])
    with pytest.warns(hepfit.HepfitWarning, match="do not determine 'a', 'b"):
        fit = hepfit.fit(workspace)
    assert not fit.valid
    assert fit.to_dict()["parameters"]["a"]["error"] is None
    with pytest.raises(hepfit.FitError):
        _ = fit.covariance


def test_an_impossible_fit_names_its_bin():
    workspace = Workspace(data=[3, 5], signal=[2, 2], background=[0, 5])
    with pytest.warns(hepfit.HepfitWarning, match="channel 'main', bin 0"):
        assert not hepfit.fit(workspace.fix(mu=0)).valid


def test_threads_and_pickles_give_the_same_fit():
    workspace = pyhf_json.read(random_spec(7))
    value = hepfit.fit(workspace).twice_nll
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: hepfit.fit(workspace).twice_nll, range(200))) == {value}
    assert hepfit.fit(pickle.loads(pickle.dumps(workspace))).twice_nll == value


def test_a_yield_of_zero_that_a_per_bin_parameter_takes_up_leaves_the_others_alone():
    background = Sample("b", [100, 0.1], [hepfit.BinShift("x", [0, 2])])
    signal = Sample("s", [10, 0.001], [NormFactor("mu")])
    fit = hepfit.fit(Workspace([Channel("c", [signal, background], [110, 0])]))
    assert (fit.at_bound, fit["x[1]"].at_bound, fit["mu"].at_bound) == (True, True, False)
    assert fit["mu"].error == pytest.approx(110**0.5 / 10, rel=0.04)

"""Long statistical validation: `make validate`."""

import json

import numpy as np
import pytest
from hard_models import HARD_MODELS
from method_study import GRID, compare, hard_limit, hard_significance

import hepfit
from hepfit.inference.hypothesis_tests.calculators import points
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.likelihood.minuit import to_minuit
from hepfit.model.dataset import Dataset
from inference.test_reference import MODELS

pytestmark = [pytest.mark.validation, pytest.mark.usefixtures("quiet")]


@pytest.mark.parametrize("seed", range(len(GRID)), ids=["-".join(map(str, point)) for point in GRID])
def test_defaults_agree_with_many_toys(seed):
    line = compare(*GRID[seed], seed)
    assert np.abs(line["limit"]["default"]).max() < 0.05
    assert line["significance"]["beyond"] or np.abs(line["significance"]["default"]).max() < 0.1


@pytest.mark.parametrize("model", HARD_MODELS, ids=[model.name for model in HARD_MODELS])
def test_defaults_claim_no_more_than_plain_toys_on_hard_models(model):
    for deviation, tolerance in ((hard_limit(model), 0.05), (hard_significance(model), 0.1)):
        if deviation:
            assert deviation.default < tolerance
            assert deviation.default > -tolerance or not deviation.is_asymptotic


@pytest.mark.parametrize("name", MODELS)
def test_no_toy_fit_fails_and_iminuit_finds_no_lower_minimum(reference, name):
    workspace = hepfit.load(reference / f"pyhf/{name}.json")
    limit = json.loads((reference / "pyhf/reference.json").read_text())[name]["limit"]
    result = hepfit.exclusion(workspace, limit, method="toys", toys=5000)
    assert (result.toys, result.failed_toys) == (5000, 0)

    likelihood, trial = workspace.likelihood, points.exclusion(Hypotheses(workspace, None), limit)
    limits = trial.statistic.bounds.holding(trial.statistic.parameter)
    toys = likelihood.noise.draw(likelihood.mean(trial.parameters[1]), 20, 1)
    _, values = likelihood.minimise_many(
        limits, trial.parameters[1], Dataset(toys, likelihood.bins), trial.parameters[1]
    )
    for toy, ours in zip(toys, values, strict=True):
        minuit = to_minuit(
            likelihood,
            lambda x, toy=toy: likelihood.value_and_gradient(x, Dataset(toy, likelihood.bins)),
            limits,
            trial.parameters[1],
        )
        minuit.strategy = 0
        minuit.migrad()
        assert ours < minuit.fval + 1e-3 or likelihood.predict(np.array(minuit.values)).min() < 0


def test_feldman_cousins_covers_with_a_nuisance_parameter():
    def workspace(n, auxiliary):
        model = hepfit.Workspace(data=[n], signal=[1], background=[3], systematics={"b": {"background": 0.25}})
        return model.configure({"b": {"constraint": hepfit.Gaussian(auxiliary)}})

    rng = np.random.default_rng(1)
    intervals = [
        hepfit.feldman_cousins(workspace(rng.poisson(5), rng.normal()), cl=0.9, toys=1000, progress=False)
        for _ in range(300)
    ]
    assert np.mean([i.lower <= 2 <= i.upper for i in intervals]) == pytest.approx(0.9, abs=0.055)

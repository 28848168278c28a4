"""The worked analyses of couplings and of a recast, against their likelihoods written out by hand."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from ruamel.yaml import YAML
from scipy import optimize, stats

import hepfit

pytestmark = pytest.mark.usefixtures("quiet")
ANALYSES = Path(__file__).parents[1] / "analyses"
COUPLINGS, RECAST = (runpy.run_path(str(ANALYSES / f"{name}.py")) for name in ("higgs_couplings", "recast"))


@pytest.mark.parametrize(("script", "figures"), [(COUPLINGS, 4), (RECAST, 2)], ids=["couplings", "recast"])
def test_a_script_runs(script, figures, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script", "--out", str(tmp_path)])
    script["main"]()
    pyplot.close("all")
    assert len(list(tmp_path.glob("*.png"))) == figures


def test_the_couplings_without_systematics():
    channels = YAML(typ="safe").load(COUPLINGS["CONFIG"])["channels"].values()

    def height(couplings):
        v, f = np.square(couplings)
        factors, total = {"ggH_VV": f * v, "VBF_VV": v * v, "ggH_ff": f * f, "VBF_ff": v * f}, 0.0
        for channel in channels:
            signal = sum(factors[name] * np.array(events) for name, events in channel["signal"].items())
            (background,) = channel["background"].values()
            total -= 2 * stats.poisson.logpmf(channel["data"], signal / (0.75 * f + 0.25 * v) + background).sum()
        return total

    v, f = optimize.minimize(height, [1, 1]).x
    ws = hepfit.load(COUPLINGS["CONFIG"])
    ws = ws.fix([name for name, parameter in ws.parameters.items() if parameter.constraint])
    found = hepfit.measure(ws, ["kappa_V", "kappa_F", "lambda_FV"])
    assert [found[name].value for name in found] == pytest.approx([v, f, f / v], rel=1e-3)


def test_the_recasts_expected_limit_is_near_that_of_least_squares():
    signal, covariance = RECAST["signal"](600), RECAST["COVARIANCE"] + np.diag(RECAST["BACKGROUND"])
    error = (signal @ np.linalg.solve(covariance, signal)) ** -0.5
    found = hepfit.upper_limit(RECAST["search"](600).fix(signal_efficiency=0).asimov(mu=0), method="asymptotic")
    assert found.expected[2] == pytest.approx(1.96 * error, rel=0.06)

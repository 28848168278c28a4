"""Against cabinetry's numbers, as `benchmarks/cabinetry_numbers.py` prints them."""

import json
from pathlib import Path

import numpy as np
import pytest

import hepfit

PINNED = json.loads((Path(__file__).parents[1] / "data" / "cabinetry.json").read_text())
pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture(params=PINNED)
def case(request, reference, quiet):
    return hepfit.fit(hepfit.load(reference / "pyhf" / request.param)), PINNED[request.param]


def test_goodness_of_fit(case):
    fit, pinned = case
    assert fit.goodness_of_fit.chi2_p_value == (pinned["p_value"] and pytest.approx(pinned["p_value"], rel=0.01))


@pytest.mark.parametrize(
    ("model", "name"),
    [(model, name) for model, pinned in PINNED.items() for name in pinned["impacts"]],
)
def test_impacts(reference, model, name):
    workspace = hepfit.load(reference / "pyhf" / model)
    stated = {workspace.poi: {"bounds": tuple(workspace.parameters[workspace.poi].bounds)}}  # cabinetry keeps them
    impact, shifts = hepfit.impacts(workspace.configure(stated))[name], PINNED[model]["impacts"][name]
    found = [impact.postfit_up, impact.postfit_down, impact.prefit_up, impact.prefit_down]
    assert found == pytest.approx(shifts, abs=0.01 * np.abs(shifts).max())


@pytest.mark.parametrize("stage", ["prefit", "postfit"])
def test_yields(case, stage):
    fit, pinned = case
    channels = getattr(hepfit.yields(fit), stage)
    for channel, samples in pinned[stage].items():
        for sample, theirs in samples.items():
            ours = channels[channel].total if sample == "total" else channels[channel][sample]
            assert ours.values == pytest.approx(theirs["values"], abs=0.01 * ours.error + 1e-9)
            assert [ours.error, *ours.errors] == pytest.approx([theirs["tangent"], *theirs["bins"]], rel=0.01, abs=1e-9)

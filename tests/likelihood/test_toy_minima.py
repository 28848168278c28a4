"""On published models, no toy's fit fails, and random starts find no lower minimum than the search."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import hepfit
from hepfit.inference.hypothesis_tests.calculators import points
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.likelihood.descents import Descents

pytestmark = [pytest.mark.validation, pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")]

TOYS, STARTS = 200, 3
FOLDER = Path(os.environ.get("HEPFIT_REFERENCE_DATA", "missing"))


def published_models():
    if not FOLDER.is_dir():
        return {}
    models = {path.stem: (path, {}) for path in sorted(FOLDER.glob("pyhf/*.json")) if "reference" not in path.name}
    for name, card in json.loads((FOLDER / "cards/reference.json").read_text())["cards"].items():
        if card["kind"] == "template" and "quirk" not in card:
            models[name] = FOLDER / "cards" / name, card
    return models


MODELS = published_models()


def hypotheses_of(name):
    path, card = MODELS[name]
    workspace = hepfit.load(path, mass=card.get("mass")).fix(card.get("fix", {}))
    return Hypotheses(workspace, card.get("poi"))


def toy_faults(hypotheses, count, starts_a_toy):
    """The fits that fail, and by how much random starts beat the others, for the toys of a limit's test point."""
    problem, index, rng = hypotheses.problem, hypotheses.index, np.random.default_rng(0)
    likelihood, point = problem.likelihood, points.exclusion(hypotheses, hypotheses.resolution)
    is_systematic = np.array(
        [p.constraint is not None and p.name not in likelihood.bin_modifiers for p in problem.parameters]
    )
    widths = np.array([p.constraint.width if p.constraint else 0.0 for p in problem.parameters]) * is_systematic
    failures, gains = 0, []
    for mean, truth in zip(point.hypothesis_means, point.parameters, strict=False):
        data = problem.pseudo_data(likelihood.noise.draw(mean, count // 2, rng))
        held_start, free_start = point.statistic.fitted(problem, mean, truth)
        for bounds, start in (
            (point.statistic.bounds.holding(index), held_start),
            (point.statistic.bounds, free_start),
        ):
            fitted, heights = likelihood.minimise_many(bounds, start, data, start)
            failures += int(np.isnan(heights).sum())
            for _ in range(starts_a_toy):
                starts = np.where(bounds.held, fitted, fitted + 1.5 * widths * rng.normal(size=fitted.shape))
                ends = Descents.of_batch(likelihood.binned.engine.minimise(bounds, starts, data.values))
                gains.append(np.nan_to_num(heights - ends.heights))
    return failures, np.concatenate(gains)


@pytest.mark.parametrize("name", MODELS)
def test_toys_are_fitted_at_their_lowest_minimum(name):
    failures, gains = toy_faults(hypotheses_of(name), TOYS, STARTS)
    assert failures == 0
    assert gains.max() < 0.01

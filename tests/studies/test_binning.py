"""The choice of bins, against reference numbers and a search of every choice."""

import itertools
import json

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import Histogram, Workspace


def lesson(width, **options):
    edges = np.linspace(100, 160, round(60 / width) + 1)
    signal, background = np.diff(stats.norm.cdf(edges, 125, 2)), -np.diff(np.exp(-edges / 30))
    return Workspace(signal=(200 * signal, edges), background=(1e4 * background / background.sum(), edges), **options)


def test_reference(reference):
    known = json.loads((reference / "lessons/reference.json").read_text())
    fine = lesson(0.01)
    for width, answer in known["binning.by_width"].items():
        result = hepfit.binning(fine, round(float(width) / 0.01))
        assert (result.significance, result.error) == pytest.approx((answer["Z"], answer["sigma_mu"]), rel=1e-6)
        assert result.significance_lost == pytest.approx(1 - answer["Z"] / 5.632429, abs=1e-6)
    for bins, answer in known["binning.best_edges"].items():
        result = hepfit.best_binning(lesson(0.5), int(bins))
        assert result.edges[1:-1].tolist() == answer["inner_edges"]
        assert result.significance == pytest.approx(answer["Z"], rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_best_edges_under_a_floor(seed):
    rng = np.random.default_rng(seed)
    simulated = rng.integers(1, 12, 9)
    background = Histogram(0.5 * simulated, variances=0.25 * simulated)
    workspace = Workspace(signal=rng.uniform(0, 3, 9), background=background, mc_statistics=False)
    every = [hepfit.binning(workspace, [0, *inner, 9]) for inner in itertools.combinations(range(1, 9), 2)]
    winner = max((b for b in every if b.effective_events.min() >= 9), key=lambda b: b.significance)
    best = hepfit.best_binning(workspace, 3, floor=9)
    assert best.edges.tolist() == winner.edges.tolist()
    assert best.effective_events == pytest.approx(np.add.reduceat(simulated, best.edges[:-1].astype(int)))
    with pytest.raises(hepfit.HepfitError, match="lower `floor`"):
        hepfit.best_binning(workspace, 3, floor=50)


def test_it_never_looks_at_data():
    edges = np.linspace(100, 160, 61)
    results = [
        hepfit.best_binning(lesson(1, data=(np.full(60, n), edges), sidebands=[(140, 160)])).to_dict() for n in (1, 500)
    ]
    assert results[0] == results[1]
    with pytest.raises(hepfit.HepfitError, match="must not see"):
        hepfit.binning(lesson(1, data=(np.full(60, 9), edges)).with_background("exponential"))

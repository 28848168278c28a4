"""`BinMap` beside boost-histogram: the same where that does the job, and why it cannot stand in."""

import boost_histogram as bh
import numpy as np
import pytest

from hepfit import HepfitError, Histogram
from hepfit.model.histogram import BinMap

EDGES = np.array([0, 0.1, 0.2, 0.3, 0.7, 0.8, 1.0])


@pytest.fixture
def theirs():
    rng = np.random.default_rng(0)
    histogram = bh.Histogram(bh.axis.Variable(EDGES), storage=bh.storage.Weight())
    return histogram.fill(rng.uniform(0, 1, 200), weight=rng.uniform(0.5, 2, 200))


def rebinned(histogram, by):
    return Histogram.read(histogram).mapped(BinMap.rebinning(EDGES, by))


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_a_factor_that_divides_the_bins_merges_them_alike(theirs, factor):
    ours, expected = rebinned(theirs, factor), theirs[:: bh.rebin(factor)]
    np.testing.assert_array_equal(ours.edges, expected.axes[0].edges)
    np.testing.assert_allclose(ours.values, expected.values())
    np.testing.assert_allclose(ours.variances, expected.variances())


def test_a_remainder_is_a_narrower_bin_and_not_overflow(theirs):
    merged = theirs[:: bh.rebin(4)]
    _, inside, overflow = merged.values(flow=True)
    assert overflow > 0
    assert rebinned(theirs, 4).values == pytest.approx([inside, overflow])


def test_a_value_that_is_no_edge_is_refused_and_not_snapped(theirs):
    assert theirs[bh.loc(0.69) :].axes[0].edges[0] == 0.3
    with pytest.raises(HepfitError, match=r"0\.69 is no edge .* the nearest is 0\.7"):
        rebinned(theirs, [0.69, 1])


def test_an_edge_that_was_stored_as_float32_is_found_and_not_the_one_below(theirs):
    edge = float(np.float32(0.7))
    assert EDGES[theirs.axes[0].index(edge)] == 0.3
    assert rebinned(theirs, [edge, 1]).edges.tolist() == [0.7, 1]

"""`to_hist`, against histograms that hist fills itself."""

import subprocess
import sys

import hist
import numpy as np
import pytest

import hepfit
from hepfit import Channel, Histogram, NormFactor, NormSys, Sample, ShapeSys, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

AXES = {
    "regular": hist.axis.Regular(7, 0.1, 0.8, label="m [GeV]"),
    "variable": hist.axis.Variable([0.1, 0.2, 0.5, 0.8], label="score"),
    "categories": hist.axis.StrCategory(["ee", "mu, mu", "tau"], label="final state"),
}


def filled(*axes, outside=False):
    rng = np.random.default_rng(1)
    columns = []
    for axis in axes:
        if axis.traits.ordered:
            columns.append(rng.uniform(0, 1, 500) if outside else rng.uniform(0.1, 0.8, 500))
        else:
            columns.append(rng.choice([*axis, "other"] if outside else list(axis), 500))
    return hist.Hist(*axes, storage="weight").fill(*columns, weight=rng.uniform(0.5, 2, 500))


def bins_of(histogram):
    return [(type(axis), list(axis)) for axis in histogram.axes]


@pytest.mark.parametrize("kind", AXES)
def test_one_axis_comes_back_equal(kind):
    original = filled(AXES[kind])
    returned = Histogram.read(original).to_hist()
    assert isinstance(returned, hist.Hist)
    assert returned == original
    assert returned.axes[0].label == AXES[kind].label


@pytest.mark.parametrize("first", AXES)
@pytest.mark.parametrize("second", AXES)
def test_two_axes_come_back_as_two(first, second):
    original = filled(AXES[first], AXES[second])
    returned = Histogram.read(original).to_hist()
    assert bins_of(returned) == bins_of(original)
    np.testing.assert_array_equal(returned.view(), original.view())


@pytest.mark.parametrize("kind", AXES)
def test_flow_comes_back_without_a_variance(kind):
    original = filled(AXES[kind], outside=True)
    returned = Histogram.read(original).to_hist()
    np.testing.assert_array_equal(returned.values(flow=True), original.values(flow=True))
    np.testing.assert_array_equal(returned.variances(), original.variances())
    assert np.isnan(returned.variances(flow=True)[-1])
    assert Histogram.read(returned).flow == Histogram.read(original).flow


@pytest.mark.parametrize("first", AXES)
@pytest.mark.parametrize("second", AXES)
def test_the_flow_of_two_axes_keeps_its_sum(first, second):
    original = filled(AXES[first], AXES[second], outside=True)
    returned = Histogram.read(original).to_hist()
    np.testing.assert_array_equal(returned.view(), original.view())
    assert returned.sum(flow=True).value == pytest.approx(original.sum(flow=True).value)


def test_flow_follows_the_luminosity():
    original = filled(AXES["regular"], outside=True)
    projected = Workspace([Channel("c", [Sample("b", original)])]).scale_luminosity(3)
    returned = projected.channels[0].samples[0].histogram.to_hist()
    np.testing.assert_allclose(returned.values(flow=True), (3 * original).values(flow=True))


def test_unknown_variances_stay_unknown():
    returned = Histogram([1.5, 2.5], [0, 1, 3], flow=(4.0, 5.0)).to_hist()
    assert returned.variances() is None
    assert returned.values(flow=True).tolist() == [4, 1.5, 2.5, 5]
    assert Histogram.read(returned).variances is None


def test_the_hist_is_the_users_own():
    histogram = Histogram([1, 2], variances=[1, 2])
    histogram.to_hist().fill([0.5])
    assert histogram.to_hist().values().tolist() == [1, 2]


def test_blinded_bins_are_nan():
    data = hist.Hist.new.Regular(3, 0, 3).Weight().fill(np.repeat([-1, 0, 1, 2, 3], [9, 50, 77, 40, 8]))
    blinded = Workspace(data=data, signal=[0, 9, 0], background=[48, 45, 41], window=(1, 2)).blind()
    returned = blinded.channels[0].data.to_hist()
    np.testing.assert_array_equal(returned.values(flow=True), [0, 50, np.nan, 40, 0])
    assert returned.variances() is None


@pytest.mark.parametrize(
    "histogram",
    [
        Histogram(np.ma.array([5, 77, 6], mask=[0, 1, 0]), variances=[5, 77, 6]),
        Histogram([5, 77, 6], variances=[5, 77, 6], masked=[False, True, False]),
    ],
)
def test_masked_bins_are_nan(histogram):
    returned = histogram.to_hist()
    np.testing.assert_array_equal(returned.values(), [5, np.nan, 6])
    np.testing.assert_array_equal(returned.variances(), [5, np.nan, 6])


@pytest.mark.parametrize("kinds", [["regular"], ["categories"], ["variable", "regular"], ["categories", "regular"]])
def test_yields_lie_on_their_channels_axes(kinds):
    original = filled(*(AXES[kind] for kind in kinds))
    errors = np.sqrt(original.variances()).ravel()
    samples = [Sample("zz", original, [ShapeSys("mc", errors)]), Sample("top", 2 * original, [NormSys("x", 1.1, 0.9)])]
    channel = hepfit.yields(Workspace([Channel("c", samples)])).prefit["c"]

    zz = channel["zz"].to_hist()
    assert bins_of(zz) == bins_of(original)
    np.testing.assert_allclose(zz.values(), original.values())
    np.testing.assert_allclose(zz.variances(), original.variances(), rtol=1e-6)
    total_variances = original.variances() + (0.2 * original.values()) ** 2
    np.testing.assert_allclose(channel.total.to_hist().variances(), total_variances, rtol=0.01)

    by_sample = channel.to_hist()
    assert list(by_sample.axes["process"]) == ["zz", "top"]
    assert by_sample[{"process": "zz"}] == zz
    np.testing.assert_allclose(by_sample[{"process": sum}].values(), 3 * original.values())


def test_postfit_yields_take_the_labels_that_only_the_data_have():
    data = hist.Hist(AXES["categories"]).fill(np.repeat(list(AXES["categories"]), [30, 60, 10]))
    workspace = Workspace([Channel("c", [Sample("b", [3, 6, 1], [NormFactor("k")])], data)])
    returned = hepfit.yields(workspace).postfit["c"].total.to_hist()
    assert returned.axes[0] == data.axes[0]
    assert returned.values() == pytest.approx([30, 60, 10], rel=1e-4)
    assert returned.variances() == pytest.approx([9, 36, 1], rel=1e-3)  # 100 events measure the scale to 10%


def test_the_side_band_estimates_band():
    data = hist.Hist.new.Regular(3, 0, 3, label="m [GeV]").Double().fill(np.repeat([0, 1, 2], [60, 77, 40]))
    workspace = Workspace(data=data, background=[6, 5, 4], window=(1, 2), sidebands=[(0, 1), (2, 3)])
    estimate = hepfit.sideband_estimate(workspace)
    returned = estimate.band.to_hist()
    assert returned.axes[0] == data.axes[0]
    assert returned.values() == pytest.approx([60, 50, 40], rel=1e-4)
    assert returned.variances() == pytest.approx([36, 25, 16], rel=1e-3)
    assert estimate.band_in("main", [0, 1, 3]).to_hist().values() == pytest.approx([60, 90], rel=1e-4)


def test_hist_is_imported_only_when_it_is_needed():
    code = "import sys, hepfit; hepfit.Histogram([1, 2]); assert not {'hist', 'boost_histogram'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

"""A TH1 or TH2 as ROOT itself reads it: from a file through uproot, or from PyROOT."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula.columns import Indices
from hepfit.results import Array

if TYPE_CHECKING:
    from uproot.behaviors.TAxis import TAxis
    from uproot.behaviors.TH1 import Histogram as UprootHistogram

PyROOTObject = Any
"""PyROOT makes its classes as it runs, so they have no types."""
CAN_EXTEND = 2
"""The bit of a TAxis's fBits2 that lets its range grow."""


class Axis(NamedTuple):
    edges: Array
    title: str
    labels: list[str]
    """The name of each bin, or nothing."""


class Bins(NamedTuple):
    """`values` and `variances` have a flow bin at each end of each axis."""

    values: Array
    variances: Array | None
    axes: list[Axis]


def from_uproot(histogram: "UprootHistogram") -> Bins:
    axes = [Axis(np.asarray(axis.edges()), axis.member("fTitle"), _labels(axis)) for axis in histogram.axes]
    values = np.array(histogram.values(flow=True), dtype=np.float64)
    variances = np.array(histogram.variances(flow=True), dtype=np.float64)
    weighted = bool(histogram.weighted)

    entries = _buffered_entries(histogram)
    if len(entries):
        weights, *coordinates = entries.T
        cells = tuple(_bins_of(axis, x) for axis, x in zip(histogram.axes, coordinates, strict=True))
        np.add.at(values, cells, weights)
        np.add.at(variances, cells, weights**2)
        weighted = weighted or bool(np.any(weights != 1))
    if weighted or _are_counts(values):
        return Bins(values, variances, axes)
    return Bins(values, None, axes)


def _buffered_entries(histogram: "UprootHistogram") -> Array:
    """The entries that ROOT has yet to put into the bins, each as a row of its weight and its coordinates."""
    width = 1 + len(histogram.axes)
    buffer = histogram.member("fBuffer", none_if_missing=True)
    if buffer is None or not len(buffer):
        return np.empty((0, width))
    count = max(int(buffer[0]), 0)  # it is negative once they are in the bins
    return np.asarray(buffer, dtype=np.float64)[1 : 1 + count * width].reshape(-1, width)


def _bins_of(axis: "TAxis", x: Array) -> Indices:
    """The bins of buffered entries, from 0 for the underflow. The edges may be unset, which boost-histogram refuses."""
    edges = np.asarray(axis.edges())
    bins = np.searchsorted(edges, x, side="right")
    has_no_range = edges[0] >= edges[-1]
    can_extend = (axis.member("fBits2", none_if_missing=True) or 0) & CAN_EXTEND
    is_outside = (bins == 0) | (bins == len(edges))
    if has_no_range or (can_extend and is_outside.any()):
        raise HepfitError(
            "its entries are still in its buffer, and ROOT has yet to choose the range of its axis; "
            "call BufferEmpty() before writing it"
        )
    return bins


def _labels(axis: "TAxis") -> list[str]:
    """ROOT lists labels in the order in which they were set, each with the number of its bin."""
    listed = axis.member("fLabels", none_if_missing=True)
    if not listed:
        return []
    by_bin = {}
    for position, label in enumerate(listed, start=1):
        number = label.member("@fUniqueID", none_if_missing=True)  # uproot's own name for TObject's fUniqueID
        by_bin[number or position] = str(label)
    return [by_bin.get(number, "") for number in range(1, len(axis) + 1)]


def from_pyroot(histogram: PyROOTObject) -> Bins:
    histogram.GetBinContent(0)  # which empties its buffer, and so settles its axes
    axes = [_pyroot_axis(histogram.GetXaxis())]
    if histogram.GetDimension() == 2:
        axes.append(_pyroot_axis(histogram.GetYaxis()))
    shape = [len(axis.edges) + 1 for axis in axes]
    cells = range(int(np.prod(shape)))
    values = np.reshape([histogram.GetBinContent(cell) for cell in cells], shape, order="F")
    if histogram.GetSumw2N():
        variances = np.reshape([histogram.GetBinError(cell) ** 2 for cell in cells], shape, order="F")
        return Bins(values, variances, axes)
    if _are_counts(values):
        return Bins(values, values, axes)
    return Bins(values, None, axes)


def _pyroot_axis(axis: PyROOTObject) -> Axis:
    bins = range(1, axis.GetNbins() + 1)
    edges = [axis.GetBinLowEdge(number) for number in bins]
    edges.append(axis.GetBinUpEdge(bins[-1]))
    labels = [str(axis.GetBinLabel(number)) for number in bins]
    if not any(labels):
        labels = []
    return Axis(np.array(edges), str(axis.GetTitle()), labels)


def _are_counts(values: Array) -> bool:
    return bool(np.all((values >= 0) & (values == np.round(values))))

"""A TH1 or TH2 as ROOT itself reads it: from a file through uproot, or from PyROOT."""

from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.results import Array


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


def from_uproot(histogram: Any) -> Bins:
    axes = [Axis(np.asarray(axis.edges()), axis.member("fTitle"), _labels(axis)) for axis in histogram.axes]
    values = np.array(histogram.values(flow=True), dtype=np.float64)
    variances = np.array(histogram.variances(flow=True), dtype=np.float64)
    weighted = bool(histogram.weighted)
    buffer = histogram.member("fBuffer", none_if_missing=True)
    if buffer is not None and len(buffer) and buffer[0] > 0:  # entries that ROOT has yet to put into the bins
        weights, cells = _buffered(histogram, np.asarray(buffer, dtype=np.float64), axes)
        np.add.at(values, cells, weights)
        np.add.at(variances, cells, weights**2)
        weighted = weighted or bool(np.any(weights != 1))
    return Bins(values, variances if weighted or _are_counts(values) else None, axes)


def _buffered(histogram: Any, buffer: Array, axes: list[Axis]) -> tuple[Array, tuple[Any, ...]]:
    """The weights and bins of a buffer's entries. It holds their number, then a weight and the coordinates of each."""
    weights, *coordinates = buffer[1:][: int(buffer[0]) * (len(axes) + 1)].reshape(-1, len(axes) + 1).T
    cells = []
    for stored, axis, positions in zip(histogram.axes, axes, coordinates, strict=True):
        bins = np.searchsorted(axis.edges, positions, side="right")
        can_extend = stored.member("fBits2", none_if_missing=True) or 0
        if axis.edges[0] >= axis.edges[-1] or (can_extend & 2 and np.isin(bins, (0, len(axis.edges))).any()):
            raise HepfitError(
                "its entries are still in its buffer, and ROOT has yet to choose the range of its axis; "
                "call BufferEmpty() before writing it"
            )
        cells.append(bins)
    return weights, tuple(cells)


def _labels(axis: Any) -> list[str]:
    """ROOT lists labels in the order in which they were set, each with the number of its bin."""
    listed = enumerate(axis.member("fLabels", none_if_missing=True) or (), 1)
    by_bin = {label.member("@fUniqueID", none_if_missing=True) or place: str(label) for place, label in listed}
    return [by_bin.get(index + 1, "") for index in range(len(axis))] if by_bin else []


def from_pyroot(histogram: Any) -> Bins:
    histogram.GetBinContent(0)  # which empties its buffer, and so settles its axes
    axes = []
    for axis in (histogram.GetXaxis(), histogram.GetYaxis())[: histogram.GetDimension()]:
        bins = range(1, axis.GetNbins() + 1)
        edges = np.array([*map(axis.GetBinLowEdge, bins), axis.GetBinUpEdge(bins[-1])])
        labels = [str(axis.GetBinLabel(index)) for index in bins]
        axes.append(Axis(edges, str(axis.GetTitle()), labels if any(labels) else []))
    shape = [len(axis.edges) + 1 for axis in axes]
    cells = range(int(np.prod(shape)))
    values = np.reshape([histogram.GetBinContent(cell) for cell in cells], shape, order="F")
    if histogram.GetSumw2N():
        return Bins(values, np.reshape([histogram.GetBinError(cell) ** 2 for cell in cells], shape, order="F"), axes)
    return Bins(values, values if _are_counts(values) else None, axes)


def _are_counts(values: Array) -> bool:
    return bool(np.all((values >= 0) & (values == np.round(values))))

"""Bins as a `hist.Hist`. Every `to_hist` ends here. hist is imported late, since it is slow to load."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hepfit.model.edges import grid_of, labels_of
from hepfit.results import Array

if TYPE_CHECKING:
    import hist

Hist: TypeAlias = "hist.Hist[Any]"
HistAxis: TypeAlias = "hist.axis.Regular | hist.axis.Variable | hist.axis.StrCategory"

ROUNDING = 1e-12
"""Edges within this fraction of their range of evenly spaced ones make a regular axis."""


def hist_of(
    edges: Array,
    values: Array,
    variances: Array | None,
    label: str,
    *,
    flow: tuple[float, float] = (0.0, 0.0),
    samples: Sequence[str] = (),
) -> Hist:
    """A new histogram, with several axes if the edges are unrolled from those.

    With `samples`, the values and variances have a column for each, and the last axis is their categories.
    """
    import hist

    axes = _axes(edges, label)
    if samples:
        axes.append(hist.axis.StrCategory(list(samples), name="process", overflow=False))  # hist reserves "sample"
    shape = [len(axis) for axis in axes]

    result: Hist
    if variances is None:
        result = hist.Hist(*axes, storage=hist.storage.Double())
        result *= 1.0  # hist takes contents for counts, which are their own variances, until they are scaled
        result[...] = values.reshape(shape)
    else:
        result = hist.Hist(*axes, storage=hist.storage.Weight())
        variances = np.where(np.isnan(values), np.nan, variances)
        result[...] = np.stack([values, variances], axis=-1).reshape(*shape, 2)

    underflow, overflow = flow
    # An axis of categories has no underflow bin: its last one holds all that is in no category.
    underflow_bin = tuple(0 if axis.traits.underflow else -1 for axis in axes)
    overflow_bin = (-1,) * len(axes)
    _add_flow(result, underflow_bin, underflow)
    _add_flow(result, overflow_bin, overflow)
    return result


def square_hist_of(edges: Array, matrix: Array, label: str) -> Hist:
    """A matrix between bins, with their axis twice."""
    import hist

    axes = [_axis(edges, labels_of(edges), label) for _ in range(2)]
    result: Hist = hist.Hist(*axes, storage=hist.storage.Weight())
    result[...] = np.stack([matrix, np.zeros_like(matrix)], axis=-1)
    return result


def _add_flow(result: Hist, flow_bin: tuple[int, ...], content: float) -> None:
    """The variance of what lay outside the axes is not known, and so is NaN."""
    if content == 0:
        return
    bins: Any = result.view(flow=True)
    if result.variances() is None:
        bins[flow_bin] += content
    else:
        bins.value[flow_bin] += content
        bins.variance[flow_bin] = np.nan


def _axes(edges: Array, label: str) -> list[HistAxis]:
    grid = grid_of(edges)
    if not grid:
        return [_axis(edges, labels_of(edges), label)]
    if len(grid) > 2:
        return [_axis(axis_edges, [], "") for axis_edges in grid]
    x_edges, y_edges = grid
    x_names, y_names = _names_by_axis(labels_of(edges), len(y_edges) - 1)
    axes = []
    for axis_edges, names in ((x_edges, x_names), (y_edges, y_names)):
        is_numeric = names == [f"{lower:g}" for lower in axis_edges[:-1]]
        axes.append(_axis(axis_edges, [] if is_numeric else names, ""))
    return axes


def _names_by_axis(labels: Sequence[str], y_bins: int) -> tuple[list[str], list[str]]:
    """Of unrolled bins, whose labels are "x name, y name". A numeric axis has its lower edges for names."""
    if not labels:
        return [], []
    # A name may hold a comma itself, so try each one until the names give all the labels back.
    words = labels[0].split(", ")
    for cut in range(1, len(words)):
        first_x, first_y = ", ".join(words[:cut]), ", ".join(words[cut:])
        x_names = [label.removesuffix(f", {first_y}") for label in labels[::y_bins]]
        y_names = [label.removeprefix(f"{first_x}, ") for label in labels[:y_bins]]
        if [f"{x}, {y}" for x, y in product(x_names, y_names)] == list(labels):
            return x_names, y_names
    return [], []


def _axis(edges: Array, names: Sequence[str], label: str) -> HistAxis:
    import hist

    if names:
        return hist.axis.StrCategory(list(names), label=label)
    lower, upper = float(edges[0]), float(edges[-1])
    evenly_spaced = np.linspace(lower, upper, len(edges))
    tolerance = ROUNDING * (upper - lower)
    if np.allclose(edges, evenly_spaced, rtol=0, atol=tolerance):
        return hist.axis.Regular(len(edges) - 1, lower, upper, label=label)
    return hist.axis.Variable(edges.tolist(), label=label)

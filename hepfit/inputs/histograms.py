"""The contents of a histogram, from a ROOT file or any histogram object."""

import os
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, listing, located
from hepfit.inputs import root
from hepfit.results import Array


class Contents(NamedTuple):
    """`values` and `variances` have a flow bin at each end of each axis. One axis has `edges`, two a `grid`."""

    values: Array
    variances: Array | None
    edges: Array | None
    label: str = ""
    source: str = ""
    labels: tuple[str, ...] = ()
    grid: tuple[Array, ...] = ()


def numbers(values: Any, what: str) -> Array:
    """A private, read-only copy of a list of numbers."""
    try:
        if isinstance(values, bool | None):
            raise TypeError
        array = np.array(values, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise HepfitError(f"{what} must be a list of numbers, not {values!r:.60}") from None
    if array.ndim != 1 or not array.size:
        raise HepfitError(f"{what} must be a flat list of one or more numbers, not of shape {array.shape}")
    array.flags.writeable = False
    return array


def read(source: Any) -> Contents:
    """Read 'file.root:name', a hist, boost-histogram or uproot histogram, (counts, edges) or counts."""
    if isinstance(source, str | os.PathLike):
        file, key = root.split_source(os.fspath(source))
        with root.opened(file) as directory:
            found = root.find(directory, key)
            with located(f"{file}:{key}"):
                return _from_object(found)._replace(source=f"{file}:{key}")
    if hasattr(source, "axes") and callable(getattr(source, "values", None)):
        return _from_object(source)
    if is_pair(source):
        return Contents(np.pad(numbers(source[0], "counts"), 1), None, numbers(source[1], "edges"))
    if hasattr(source, "classname"):
        return _from_object(source)
    return Contents(np.pad(numbers(source, "a histogram"), 1), None, None)


def is_pair(source: Any) -> bool:
    """Whether this is numpy's (counts, edges). A list of two equally long lists is not."""

    def is_numbers(part: Any) -> bool:
        return isinstance(part, np.ndarray) or (
            isinstance(part, list | tuple | range) and all(isinstance(x, int | float | np.number) for x in part)
        )

    return isinstance(source, tuple | list) and len(source) == 2 and all(map(is_numbers, source))


def _from_object(histogram: Any) -> Contents:
    kind = getattr(histogram, "classname", type(histogram).__name__)
    if kind == "TH2Poly":
        raise HepfitError("this is a TH2Poly, whose bins are polygons; give a TH1 or TH2")
    if getattr(histogram, "kind", None) == "MEAN":
        raise HepfitError(f"this {kind} is a profile, which holds means; give a histogram of event counts")
    if hasattr(histogram, "classnames"):
        inside = listing(histogram.keys(cycle=False)) or "nothing"
        raise HepfitError(f"this is a folder, which holds {inside}; name a histogram, as in 'file.root:folder/name'")
    if kind == "TEfficiency":
        raise HepfitError("this TEfficiency holds ratios; give a histogram of event counts, or use efficiency_fit")
    if not hasattr(histogram, "axes"):
        raise HepfitError(f"this is a {kind}, not a histogram; name a TH1 or TH2")
    if len(histogram.axes) > 2:
        raise HepfitError(f"this {kind} has {len(histogram.axes)} axes; project it on one or two")
    values = np.asarray(histogram.values(flow=True), dtype=np.float64)
    axes = histogram.axes
    if hasattr(histogram, "member"):
        counted = bool(np.all((values >= 0) & (values == np.round(values))))
        variances = histogram.variances(flow=True) if histogram.weighted or counted else None
        edges, label, missing = [axis.edges() for axis in axes], axes[0].member("fTitle"), [(0, 0)]
        names = [_root_labels(axis) for axis in axes]
    else:
        variances, label = histogram.variances(flow=True), getattr(axes[0], "label", "")
        edges = [axis.edges for axis in axes]
        missing = [(int(not axis.traits.underflow), int(not axis.traits.overflow)) for axis in axes]
        names = [[] if axis.traits.ordered else list(map(str, axis)) for axis in axes]
    grid = tuple(numbers(each, "edges") for each in edges)
    cells = product(*(own or [f"{low:g}" for low in each[:-1]] for own, each in zip(names, grid, strict=True)))
    return Contents(
        np.pad(values, missing),
        None if variances is None else np.pad(np.asarray(variances, dtype=np.float64), missing),
        grid[0] if values.ndim == 1 else None,
        "" if label == "Axis 0" or values.ndim > 1 else str(label),
        labels=tuple(map(", ".join, cells)) if any(names) else (),
        grid=grid if values.ndim > 1 else (),
    )


def _root_labels(axis: Any) -> list[str]:
    """ROOT lists labels in the order in which they were set, each with the number of its bin."""
    listed = enumerate(axis.member("fLabels", none_if_missing=True) or (), 1)
    by_bin = {label.member("@fUniqueID", none_if_missing=True) or place: str(label) for place, label in listed}
    return [by_bin.get(index + 1, "") for index in range(len(axis))] if by_bin else []

"""The contents of a histogram, from a ROOT file or any histogram object."""

import os
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, listing, located
from hepfit.inputs import root, root_histograms
from hepfit.inputs.root_histograms import Axis, Bins
from hepfit.results import Array

LONGEST_RANGE = 100_000_000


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
    if isinstance(values, range) and len(values) > LONGEST_RANGE:  # any other list is in memory already
        raise HepfitError(f"{what} would be {len(values):,} numbers, and the most is {LONGEST_RANGE:,}; give fewer")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise HepfitError(f"{what} has masked entries, which would count as numbers; leave them out, or fill them in")
    try:
        if isinstance(values, bool | None):
            raise TypeError
        array = np.array(values, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise HepfitError(f"{what} must be a list of numbers, not {_kind_of(values)}") from None
    if array.ndim != 1 or not array.size:
        raise HepfitError(f"{what} must be a flat list of one or more numbers, not of shape {array.shape}")
    array.flags.writeable = False
    return array


def _kind_of(values: Any) -> str:
    """What was given in place of numbers. It is not quoted, since it may hold blinded data."""
    if not isinstance(values, list | tuple):
        return "text" if isinstance(values, str) else f"a {type(values).__name__}"
    odd = [position for position, value in enumerate(values) if not isinstance(value, Real)]
    return f"a list with {_kind_of(values[odd[0]])} at position {odd[0]}" if odd else "numbers this large"


def read(source: Any) -> Contents:
    """Read 'file.root:name', a hist, boost-histogram, uproot or PyROOT histogram, (counts, edges) or counts."""
    if isinstance(source, str | os.PathLike):
        file, key = root.split_source(os.fspath(source))
        with root.opened(file) as directory:
            found = root.find(directory, key)
            with located(f"{file}:{key}"):
                return _from_object(found)._replace(source=f"{file}:{key}")
    is_histogram = hasattr(source, "axes") and callable(getattr(source, "values", None))
    if is_histogram or hasattr(source, "classname") or hasattr(source, "InheritsFrom"):
        return _from_object(source)
    if is_pair(source):
        return Contents(np.pad(numbers(source[0], "counts"), 1), None, numbers(source[1], "edges"))
    return Contents(np.pad(numbers(source, "a histogram"), 1), None, None)


def is_numbers(source: Any) -> bool:
    """Whether this is an array, or a flat list of numbers."""
    if isinstance(source, list | tuple):
        return all(isinstance(item, int | float | np.number) for item in source)
    return isinstance(source, np.ndarray | range)


def is_pair(source: Any) -> bool:
    """Whether this is numpy's (counts, edges), or at least two lists of numbers."""
    return isinstance(source, tuple | list) and len(source) == 2 and all(map(is_numbers, source))


def _from_object(histogram: Any) -> Contents:
    if hasattr(histogram, "InheritsFrom"):
        _require_counts(_pyroot_kind(histogram))
        return _contents(root_histograms.from_pyroot(histogram))
    if hasattr(histogram, "classnames"):
        inside = listing(histogram.keys(cycle=False)) or "nothing"
        raise HepfitError(f"this is a folder, which holds {inside}; name a histogram, as in 'file.root:folder/name'")
    name = getattr(histogram, "classname", type(histogram).__name__)
    axes = len(histogram.axes) if name != "TH2Poly" and hasattr(histogram, "axes") else 0
    _require_counts(_Kind(name, axes, is_profile=getattr(histogram, "kind", None) == "MEAN"))
    return _contents(root_histograms.from_uproot(histogram) if hasattr(histogram, "member") else _from_boost(histogram))


class _Kind(NamedTuple):
    name: str
    axes: int
    """0 for what is no histogram."""
    is_profile: bool


def _pyroot_kind(histogram: Any) -> _Kind:
    if not histogram:
        raise HepfitError("this is a null pointer of ROOT's; check the histogram's name, and keep its file open")
    name = str(histogram.ClassName())
    return _Kind(name, histogram.GetDimension() if histogram.InheritsFrom("TH1") else 0, name.startswith("TProfile"))


def _require_counts(kind: _Kind) -> None:
    if kind.name == "TH2Poly":
        raise HepfitError("this is a TH2Poly, whose bins are polygons; give a TH1 or TH2")
    if kind.is_profile:
        raise HepfitError(f"this {kind.name} is a profile, which holds means; give a histogram of event counts")
    if kind.name == "TEfficiency":
        raise HepfitError("this TEfficiency holds ratios; give a histogram of event counts, or use efficiency_fit")
    if not kind.axes:
        raise HepfitError(f"this is a {kind.name}, not a histogram; name a TH1 or TH2")
    if kind.axes > 2:
        raise HepfitError(f"this {kind.name} has {kind.axes} axes; project it on one or two")


def _from_boost(histogram: Any) -> Bins:
    axes, missing = [], []
    for axis in histogram.axes:
        title = getattr(axis, "label", "")
        axes.append(
            Axis(axis.edges, "" if title == "Axis 0" else title, [] if axis.traits.ordered else [*map(str, axis)])
        )
        missing.append((int(not axis.traits.underflow), int(not axis.traits.overflow)))
    values, variances = histogram.values(flow=True), histogram.variances(flow=True)
    if variances is not None:
        variances = np.pad(np.asarray(variances, dtype=np.float64), missing)
    return Bins(np.pad(np.asarray(values, dtype=np.float64), missing), variances, axes)


def _contents(bins: Bins) -> Contents:
    grid = tuple(numbers(axis.edges, "edges") for axis in bins.axes)
    labels: tuple[str, ...] = ()
    if any(axis.labels for axis in bins.axes):
        names = [axis.labels or [f"{low:g}" for low in axis.edges[:-1]] for axis in bins.axes]
        labels = tuple(map(", ".join, product(*names)))
    if len(grid) > 1:
        return Contents(bins.values, bins.variances, None, labels=labels, grid=grid)
    return Contents(bins.values, bins.variances, grid[0], str(bins.axes[0].title), labels=labels)

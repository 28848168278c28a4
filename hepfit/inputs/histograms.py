"""The contents of a histogram, from a ROOT file or any histogram object."""

import os
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, listing, located
from hepfit.inputs import root, root_histograms
from hepfit.inputs.root_histograms import Axis, Bins, PyROOTObject
from hepfit.results import Array

if TYPE_CHECKING:
    import boost_histogram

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


def _kind_of(values: object) -> str:
    """What was given in place of numbers. It is not quoted, since it may hold blinded data."""
    if isinstance(values, str):
        return "text"
    if not isinstance(values, list | tuple):
        return f"a {type(values).__name__}"
    for position, value in enumerate(values):
        if not isinstance(value, Real):
            return f"a list with {_kind_of(value)} at position {position}"
    return "numbers this large"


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


def is_numbers(source: object) -> bool:
    """Whether this is an array, or a flat list of numbers."""
    if isinstance(source, list | tuple):
        return all(isinstance(item, int | float | np.number) for item in source)
    return isinstance(source, np.ndarray | range)


def is_pair(source: object) -> bool:
    """Whether this is numpy's (counts, edges), or at least two lists of numbers."""
    return isinstance(source, tuple | list) and len(source) == 2 and all(map(is_numbers, source))


def _from_object(histogram: Any) -> Contents:
    """From an object of PyROOT, uproot or boost-histogram. Its methods tell which, so that none need be imported."""
    if hasattr(histogram, "InheritsFrom"):
        _require_counts(_pyroot_kind(histogram))
        return _contents(root_histograms.from_pyroot(histogram))
    if hasattr(histogram, "classnames"):
        inside = listing(histogram.keys(cycle=False)) or "nothing"
        raise HepfitError(f"this is a folder, which holds {inside}; name a histogram, as in 'file.root:folder/name'")
    name = getattr(histogram, "classname", type(histogram).__name__)
    axes = 0
    if name != "TH2Poly" and hasattr(histogram, "axes"):
        axes = len(histogram.axes)
    _require_counts(_ObjectKind(name, axes, is_profile=getattr(histogram, "kind", None) == "MEAN"))
    if hasattr(histogram, "member"):
        return _contents(root_histograms.from_uproot(histogram))
    return _contents(_from_boost(histogram))


class _ObjectKind(NamedTuple):
    name: str
    axes: int
    """0 for what is no histogram."""
    is_profile: bool


def _pyroot_kind(histogram: PyROOTObject) -> _ObjectKind:
    if not histogram:
        raise HepfitError("this is a null pointer of ROOT's; check the histogram's name, and keep its file open")
    name = str(histogram.ClassName())
    axes = histogram.GetDimension() if histogram.InheritsFrom("TH1") else 0
    return _ObjectKind(name, axes, is_profile=name.startswith("TProfile"))


def _require_counts(kind: _ObjectKind) -> None:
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


def _from_boost(histogram: "boost_histogram.Histogram[Any]") -> Bins:
    axes = []
    missing_flow = []
    for axis in histogram.axes:
        title = getattr(axis, "label", "")
        if title == "Axis 0":  # what hist calls an axis without a name
            title = ""
        labels = [] if axis.traits.ordered else [str(category) for category in axis]
        axes.append(Axis(axis.edges, title, labels))
        missing_flow.append((int(not axis.traits.underflow), int(not axis.traits.overflow)))
    values = np.pad(np.asarray(histogram.values(flow=True), dtype=np.float64), missing_flow)
    variances = histogram.variances(flow=True)
    if variances is None:
        return Bins(values, None, axes)
    return Bins(values, np.pad(np.asarray(variances, dtype=np.float64), missing_flow), axes)


def _contents(bins: Bins) -> Contents:
    grid = tuple(numbers(axis.edges, "edges") for axis in bins.axes)
    labels: tuple[str, ...] = ()
    if any(axis.labels for axis in bins.axes):
        cells = product(*map(_bin_names, bins.axes))
        labels = tuple(", ".join(names) for names in cells)
    if len(grid) > 1:
        return Contents(bins.values, bins.variances, None, labels=labels, grid=grid)
    return Contents(bins.values, bins.variances, grid[0], str(bins.axes[0].title), labels=labels)


def _bin_names(axis: Axis) -> list[str]:
    """Its labels, or else the lower edges."""
    return axis.labels or [f"{lower:g}" for lower in axis.edges[:-1]]

"""The data and the axes of an HS3 file."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, shown
from hepfit.formats.roofit.graph import FileData
from hepfit.results import Array

MOST_BINS = 10**6


def record(value: object, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise HepfitError(f"{what} must be an object with fields, not {shown(value)}")
    return value


def by_name(parent: Mapping[str, Any], key: str) -> dict[str, Mapping[str, Any]]:
    """The entries of a list in which each has a name. It may be left out."""
    entries = parent.get(key) or []
    if not isinstance(entries, list):
        raise HepfitError(f"{key!r} must be a list, not {shown(entries)}")
    named: dict[str, Mapping[str, Any]] = {}
    for entry in entries:
        name = record(entry, f"an entry of {key!r}").get("name")
        if not isinstance(name, str) or not name:
            raise HepfitError(f"an entry of {key!r} has no name; give it one")
        if named.setdefault(name, entry) != entry:
            raise HepfitError(f"{key!r} has two different entries named {name!r}; rename one")
    return named


def names(parent: Mapping[str, Any], key: str) -> list[str]:
    value = parent.get(key) or []
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
        raise HepfitError(f"{key!r} must be a list of names, not {shown(value)}")
    return listed


def number(parent: Mapping[str, Any], key: str, default: float | None = None) -> float:
    value = parent.get(key, default)
    if not isinstance(value, Real) or (isinstance(value, int) and abs(value) > 1e300):
        raise HepfitError(f"{key!r} must be a number, not {shown(value)}")
    return float(value)


def numbers(value: object, what: str, dimensions: int = 1) -> Array:
    try:
        array = np.array(value)
    except ValueError:  # its lines differ in length
        array = np.array(None)
    if array.dtype.kind not in "iuf" or (array.size and array.ndim != dimensions) or not np.isfinite(array).all():
        raise HepfitError(
            f"{what} must be {'a list' if dimensions == 1 else 'lists, of one length,'} of finite numbers"
        )
    return array.astype(float)


def edges_of(axis: Mapping[str, Any]) -> Array:
    if "edges" in axis:
        edges = numbers(axis["edges"], "an axis's edges")
    else:
        bins, lower, upper = number(axis, "nbins"), number(axis, "min"), number(axis, "max")
        if not 0 < bins <= MOST_BINS or not math.isfinite(upper - lower):
            raise HepfitError(f"an axis has 1 to {MOST_BINS:,} bins on a finite range")
        edges = np.linspace(lower, upper, int(bins) + 1)
    if len(edges) < 2 or np.any(np.diff(edges) <= 0):
        raise HepfitError("an axis needs two or more rising edges")
    return edges


def binned_data(stored: object) -> FileData:
    entry = record(stored, "binned data")
    axes = by_name(entry, "axes")
    edges, contents = [edges_of(axis) for axis in axes.values()], numbers(entry.get("contents"), "'contents'")
    if not axes or math.prod(len(each) - 1 for each in edges) != len(contents):
        raise HepfitError(f"its {len(contents)} contents do not fill the bins of its axes")
    return FileData(list(axes), None, contents, edges)


def data_of(entry: Mapping[str, Any]) -> FileData:
    choose("type of data", entry.get("type"), ("binned", "unbinned"))
    if entry["type"] == "binned":
        return binned_data(entry)
    axes = by_name(entry, "axes")
    coordinates = numbers(entry.get("entries"), "'entries'", dimensions=2)
    if not axes or (coordinates.size and coordinates.shape[1] != len(axes)):
        raise HepfitError("each of its entries needs a value for each of its axes")
    weights = numbers(entry["weights"], "'weights'") if "weights" in entry else None
    if weights is not None and len(weights) != len(coordinates):
        raise HepfitError("it needs a weight for each entry")
    ranges = {
        name: (number(axis, "min"), number(axis, "max")) for name, axis in axes.items() if {"min", "max"} <= axis.keys()
    }
    return FileData(list(axes), coordinates.reshape(-1, len(axes)), weights, ranges=ranges)

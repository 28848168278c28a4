"""Histograms, and the merging, cutting and scaling of their bins."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, choose, located
from hepfit.inputs import histograms, root
from hepfit.model.edges import EDGE_TOLERANCE as EDGE_TOLERANCE
from hepfit.model.edges import described, grid_of, labels_of, require_same
from hepfit.model.event_list import EventList
from hepfit.model.origins import Origin, inputs_of
from hepfit.options import methods_check_options
from hepfit.results import Array


def finite(value: Any, what: str) -> float:
    """A finite number, or an error that says what it was meant to be."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise HepfitError(f"{what} must be a number, not {value!r:.60}")
    if not math.isfinite(value):
        raise HepfitError(f"{what} must be a finite number, not {value}")
    return float(value)


def require(good: NDArray[np.bool_], values: Array, problem: str) -> None:
    """Refuse the first bin that is not good."""
    if not good.all():
        first = int(np.argmin(good))
        raise HepfitError(f"bin {first} holds {values[first]:g}, but {problem}")


def _unmasked(values: Any, variances: Any) -> tuple[Array, Array | None, NDArray[np.bool_]]:
    """The contents with NaN where numpy masks them or their variances, the variances, and that mask."""
    masked = np.ma.getmaskarray(values)
    if variances is not None and np.shape(variances) == masked.shape:
        masked = masked | np.ma.getmaskarray(variances)
        variances = np.where(masked, 0.0, np.ma.getdata(variances))
    return np.where(masked, np.nan, np.ma.getdata(values)), variances, masked


@dataclass(frozen=True)
class BinMap:
    """New bins as runs of old ones, `cuts[i]` to `cuts[i + 1]`, times a scale."""

    cuts: NDArray[np.intp]
    scale: float = 1.0

    @property
    def merges(self) -> bool:
        return bool(np.any(np.diff(self.cuts) > 1))

    def gathered(self, values: Array) -> Array:
        return np.add.reduceat(values[: self.cuts[-1]], self.cuts[:-1])

    def values(self, values: Array) -> Array:
        return self.scale * self.gathered(values)

    def variances(self, variances: Array) -> Array:
        return self.scale**2 * self.gathered(variances)

    @classmethod
    def rebinning(cls, edges: Array, by: int | Sequence[float] | Array) -> "BinMap":
        """Merge `by` bins into one, or keep the edges `by`."""
        bins = len(edges) - 1
        if not isinstance(by, range) and np.ndim(by) == 0:
            if not isinstance(by, Integral) or isinstance(by, bool) or int(by) < 1:
                raise HepfitError(f"rebin takes a whole number of bins to merge, or edges, not {by!r}")
            return cls(np.append(np.arange(0, bins, min(int(by), bins)), bins))
        wanted = histograms.numbers(by, "the new edges")
        if len(wanted) < 2 or not np.all(np.diff(wanted) > 0):
            raise HepfitError(f"the new edges {wanted.tolist()} must be two or more, in rising order")
        cuts = np.rint(np.interp(wanted, edges, np.arange(bins + 1))).astype(np.intp)
        off = np.abs(edges[cuts] - wanted) > EDGE_TOLERANCE * np.diff(edges)[np.minimum(cuts, bins - 1)]
        if off.any():
            raise HepfitError(
                f"the new edge {wanted[off][0]:g} is no edge of the histogram, and a bin cannot be split; "
                f"the nearest is {edges[cuts][off][0]:.10g}"
            )
        return cls(cuts)


@methods_check_options
@dataclass(frozen=True, eq=False, init=False)
class Histogram:
    """Bin contents with their edges and, where known, their variances.

    `Histogram.read` makes one from a file or from another library's histogram.
    Histograms add, and multiply by a number.
    """

    values: Array
    edges: Array
    variances: Array | None
    label: str
    """The axis title, with its unit."""
    flow: tuple[float, float]
    """What lay below and above the axis in the input, and is left out."""
    source: str
    labels: tuple[str, ...]
    """The name of each bin, if they have names."""
    origins: tuple[Origin, ...] = field(repr=False)
    """What it was made from. By default that is its `source`, or else the object that holds its values."""
    events: EventList | None = field(repr=False)
    """Of unbinned data: the events in its bins."""
    masked: NDArray[np.bool_] | None = field(repr=False)
    """The bins that numpy masks. Their contents are NaN."""

    def __init__(
        self,
        values: Any,
        edges: Any = None,
        variances: Any = None,
        label: str = "",
        flow: tuple[float, float] = (0.0, 0.0),
        source: str = "",
        labels: Sequence[str] | None = None,
        origins: tuple[Origin, ...] | None = None,
        events: EventList | None = None,
        masked: NDArray[np.bool_] | None = None,
    ) -> None:
        origins = inputs_of(source or values) if origins is None else origins
        labels, grid = tuple(map(str, labels_of(edges) if labels is None else labels)), grid_of(edges)
        if np.ma.is_masked(values) or np.ma.is_masked(variances):
            values, variances, masked = _unmasked(values, variances)
        values = histograms.numbers(values, "a histogram")
        if masked is not None:
            masked = np.array(masked, dtype=bool)
            if masked.shape != values.shape:
                raise HepfitError(f"{len(values)} bins need a mask of as many")
        may_be_missing = isinstance(self, BlindedHistogram) | (False if masked is None else masked)
        present = np.isfinite(values) | (may_be_missing & np.isnan(values))
        require(present, values, "contents must be finite; mend the input histogram")
        if edges is None:
            edges = np.arange(len(values) + 1.0)
            edges.flags.writeable = False
        else:
            edges = histograms.numbers(edges, "edges")
            if len(edges) != len(values) + 1 or not np.all(np.diff(edges) > 0) or np.isinf(edges).any():
                raise HepfitError(f"{len(values)} bins need {len(values) + 1} finite, rising edges, not {edges}")
        if variances is not None:
            variances = histograms.numbers(variances, "variances")
            if len(variances) != len(values):
                raise HepfitError(f"{len(values)} bins need as many variances, not {len(variances)}")
            require(np.isfinite(variances) & (variances >= 0), variances, "a variance is finite and not negative")
        if labels and len(labels) != len(values):
            raise HepfitError(f"{len(values)} bins need as many labels, not {len(labels)}")
        vars(self).update(values=values, edges=described(edges, labels, grid), variances=variances)
        vars(self).update(label=label, flow=flow, source=source, labels=labels, origins=origins)
        vars(self).update(events=events, masked=masked)

    @classmethod
    def of_events(
        cls, events: EventList, edges: Array, label: str = "", origins: tuple[Origin, ...] = ()
    ) -> "Histogram":
        """Unbinned data: a histogram that keeps the events in its bins."""
        events = events.inside(edges, np.ones(len(edges) - 1, dtype=bool))
        return cls(events.sums(edges), edges, events.sums(edges, 2), label, origins=origins, events=events)

    @classmethod
    def read(cls, source: Any, *, flow: str = "drop") -> "Histogram":
        """A histogram from whatever the user has.

        `source` is 'file.root:name'; a hist, boost-histogram or uproot histogram; numpy's
        (counts, edges); bare counts; (source, weight); or a list of these, which are added.
        `flow="fold"` adds under- and overflow to the outer bins. Two axes are unrolled into one,
        with the second running fastest.
        """
        if isinstance(source, Histogram):
            return source
        choose("flow", flow, ("drop", "fold"))
        counts, edges = source if histograms.is_pair(source) else (source, None)
        if isinstance(counts, np.ma.MaskedArray):
            return cls(counts, edges)
        if isinstance(source, list | tuple) and not histograms.is_pair(source):
            numeric = [isinstance(part, Real) for part in source]
            if numeric == [False, True]:
                return cls.read(source[0], flow=flow) * float(source[1])
            if numeric and not any(numeric):
                with root.kept_open():
                    first, *rest = (cls.read(part, flow=flow) for part in source)
                return sum(rest, first)
        contents = histograms.read(source)

        def inner(array: Array) -> Array:
            for axis, length in enumerate(array.shape if flow == "fold" else ()):
                array = np.add.reduceat(array, [0, *range(2, length - 1)], axis)
            return (array if flow == "fold" else array[(slice(1, -1),) * array.ndim]).ravel()

        whole = contents.values
        below = whole[0].sum() + (whole[1:-1, 0].sum() if whole.ndim > 1 else 0)
        above = whole[-1].sum() + (whole[1:-1, -1].sum() if whole.ndim > 1 else 0)
        variances = None if contents.variances is None else inner(contents.variances)
        outside = (0.0, 0.0) if flow == "fold" else (float(below), float(above))
        values = inner(whole)
        edges = described(np.arange(len(values) + 1.0), (), contents.grid) if contents.grid else contents.edges
        origins = inputs_of(contents.source or (source[0] if histograms.is_pair(source) else source))
        with located(contents.source) if contents.source else nullcontext():
            return cls(values, edges, variances, contents.label, outside, contents.source, contents.labels, origins)

    def __len__(self) -> int:
        return len(self.values)

    def __mul__(self, weight: float) -> "Histogram":
        weight = finite(weight, "a histogram's weight")
        scaled = self.mapped(BinMap(np.arange(len(self) + 1), weight))
        return replace(scaled, flow=(self.flow[0] * weight, self.flow[1] * weight))

    __rmul__ = __mul__

    def __add__(self, other: "Histogram") -> "Histogram":
        """The sum. A part whose variances are unknown adds none."""
        other.require_edges(self.edges)
        known = [part.variances for part in (self, other) if part.variances is not None]
        flow = (self.flow[0] + other.flow[0], self.flow[1] + other.flow[1])
        variances = sum(known) if known else None
        label, origins = self.label or other.label, self.origins + other.origins
        values = self.values + other.values
        if self.masked is not None or other.masked is not None:
            values = np.ma.masked_invalid(values)
        return Histogram(values, self.edges, variances, label, flow, origins=origins)

    def mapped(self, bins: BinMap) -> "Histogram":
        variances = None if self.variances is None else bins.variances(self.variances)
        edges = self.edges if len(bins.cuts) == len(self.edges) else self.edges[bins.cuts]
        labels = self.labels and tuple(" + ".join(self.labels[start:stop]) for start, stop in pairwise(bins.cuts))
        masked = None if self.masked is None else bins.gathered(self.masked.astype(float)) > 0
        events = None
        if self.events is not None and not bins.merges and bins.scale == 1:
            events = self.events.inside(edges, np.ones(len(edges) - 1, dtype=bool))
        values = bins.values(self.values)
        return replace(
            self, values=values, edges=edges, variances=variances, labels=labels, events=events, masked=masked
        )

    def refilled(self, edges: Array) -> "Histogram":
        """Unbinned data in other bins. A bin that overlaps a blinded one is blinded."""
        assert self.events is not None
        filled = Histogram.of_events(self.events, edges, self.label, self.origins)
        missing = np.concatenate([[0], np.cumsum(np.isnan(self.values))])
        slack = 1e-9 * np.diff(edges)
        first = np.searchsorted(self.edges, edges[:-1] + slack, side="right") - 1
        stop = np.searchsorted(self.edges, edges[1:] - slack)
        return filled.without(missing[stop] > missing[first]) if isinstance(self, BlindedHistogram) else filled

    def without(self, bins: NDArray[np.bool_]) -> "BlindedHistogram":
        """With these bins blinded, and without its under- and overflow."""
        values = np.where(bins, np.nan, self.values)
        events = None if self.events is None else self.events.inside(self.edges, ~bins)
        return BlindedHistogram(
            values, self.edges, label=self.label, source=self.source, origins=(), events=events, masked=self.masked
        )

    def require_edges(self, edges: Array) -> None:
        """Refuse to be used beside a histogram with other edges or labels."""
        require_same(self.source or "the histogram", self.edges, edges)


class BlindedHistogram(Histogram):
    """Data with NaN in place of some bins' contents, and so of every sum that holds one.

    It has no variances: whether a file's are known depends on the contents of every bin.
    """


class SignedHistogram(Histogram):
    """Sums of weights that may be negative. Only a fit with the errors for such weights may take them as data."""

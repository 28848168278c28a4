"""Histograms, and the merging, cutting and scaling of their bins."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepfit.errors import HepfitError, choose, located, shown
from hepfit.inputs import histograms, root
from hepfit.model.edges import EDGE_TOLERANCE as EDGE_TOLERANCE
from hepfit.model.edges import described, grid_of, labels_of, require_same
from hepfit.model.event_list import EventList
from hepfit.model.hist_objects import Hist, hist_of
from hepfit.model.origins import Origin, inputs_of
from hepfit.options import methods_check_options
from hepfit.results import Array


def finite(value: object, what: str) -> float:
    """A finite number, or an error that says what it was meant to be."""
    if isinstance(value, bool) or not isinstance(value, (float, Real)):  # the test for `Real` alone is slow
        raise HepfitError(f"{what} must be a number, not {shown(value)}")
    if not math.isfinite(value):
        raise HepfitError(f"{what} must be a finite number, not {value}")
    return float(value)


def require(good: NDArray[np.bool_], values: Array, problem: str) -> None:
    """Refuse the first bin that is not good."""
    if not good.all():
        first = int(np.argmin(good))
        raise HepfitError(f"bin {first} holds {values[first]:g}, but {problem}")


@dataclass(frozen=True)
class BinMap:
    """New bins as runs of old ones, `cuts[i]` to `cuts[i + 1]`, times a scale.

    boost-histogram cannot stand in: it moves a remainder into the overflow, takes a value that is no edge down to
    the edge below, and is over ten times slower on the thousands of arrays of a channel.
    """

    cuts: NDArray[np.intp]
    scale: float = 1.0

    @property
    def merges(self) -> bool:
        return bool(np.any(np.diff(self.cuts) > 1))

    def gathered(self, values: Array) -> Array:
        """The sum of each run, without the scale."""
        return np.add.reduceat(values[: self.cuts[-1]], self.cuts[:-1])

    def values(self, values: Array) -> Array:
        return self.scale * self.gathered(values)

    def any(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The new bins that hold a flagged one."""
        return self.gathered(flags.astype(float)) > 0

    def variances(self, variances: Array) -> Array:
        return self.scale**2 * self.gathered(variances)

    @classmethod
    def rebinning(cls, edges: Array, by: int | Sequence[float] | Array) -> "BinMap":
        """Merge `by` bins into one, or keep the edges `by`."""
        if isinstance(by, range) or np.ndim(by) > 0:  # `ndim` would put all of a long range in memory
            return cls(_cuts_at(edges, histograms.numbers(by, "the new edges")))
        if not isinstance(by, Integral) or isinstance(by, bool) or int(by) < 1:
            raise HepfitError(f"rebin takes a whole number of bins to merge, or edges, not {by!r}")
        bins = len(edges) - 1
        starts = np.arange(0, bins, min(int(by), bins))
        return cls(np.append(starts, bins))


def _cuts_at(edges: Array, wanted: Array) -> NDArray[np.intp]:
    """The position among the edges of each wanted one."""
    if len(wanted) < 2 or not np.all(np.diff(wanted) > 0):
        raise HepfitError(f"the new edges {wanted.tolist()} must be two or more, in rising order")
    bins = len(edges) - 1
    nearest: NDArray[np.intp] = np.rint(np.interp(wanted, edges, np.arange(bins + 1))).astype(np.intp)
    widths = np.diff(edges)[np.minimum(nearest, bins - 1)]
    is_no_edge = np.abs(edges[nearest] - wanted) > EDGE_TOLERANCE * widths
    if is_no_edge.any():
        first = np.argmax(is_no_edge)
        raise HepfitError(
            f"the new edge {wanted[first]:g} is no edge of the histogram, and a bin cannot be split; "
            f"the nearest is {edges[nearest[first]]:.10g}"
        )
    return nearest


@methods_check_options
@dataclass(frozen=True, eq=False, init=False)
class Histogram:
    """Bin contents with their edges and, where known, their variances.

    Make one yourself to state the variances or the labels of plain arrays. `Histogram.read` makes one from a file or
    from another library's histogram, and `to_hist` converts it to a `hist.Hist`. You can add histograms, and multiply
    one by a number.

    Args:
        values: the content of each bin. In data, a numpy masked array leaves the masked bins out.
        edges: the bin edges, in rising order. By default the bins have a width of 1 and start at 0.
        variances: the variance of each content, which is the sum of the squared weights. By default they are unknown.
        label: the axis title, with its unit.
        flow: the underflow and the overflow, which are recorded but not fitted.
        source: where it was read from, for messages.
        labels: a name for each bin. Figures draw them as ticks.
        origins: the inputs that it was made from. hepfit sets this itself.
        events: the events of unbinned data. hepfit sets this itself.
        masked: a flag for each bin that is left out. hepfit sets this itself from a masked array.

    Example:
        >>> doubled = 2 * hepfit.Histogram([4, 9], [100, 110, 130], variances=[2, 5])
        >>> doubled.values.tolist(), doubled.variances.tolist()
        ([8.0, 18.0], [8.0, 20.0])
    """

    values: Array
    """The content of each bin."""
    edges: Array
    """The bin edges, of which there is one more than there are bins."""
    variances: Array | None
    """The variance of each content, or `None` if they are unknown."""
    label: str
    """The axis title, with its unit."""
    flow: tuple[float, float]
    """The underflow and the overflow of the input, which are left out of the bins."""
    source: str
    """Where it was read from, such as `file.root:name`. It is empty for a histogram from memory."""
    labels: tuple[str, ...]
    """The name of each bin, if they have names."""
    origins: tuple[Origin, ...] = field(repr=False)
    """The inputs that it was made from, by which blinding recognises a copy of the data."""
    events: EventList | None = field(repr=False)
    """For unbinned data, the events in its bins. Otherwise it is `None`."""
    masked: NDArray[np.bool_] | None = field(repr=False)
    """A flag for each bin that numpy masks, or `None`. The contents of those bins are NaN."""

    def __init__(
        self,
        values: ArrayLike,
        edges: ArrayLike | None = None,
        variances: ArrayLike | None = None,
        label: str = "",
        flow: tuple[float, float] = (0.0, 0.0),
        source: str = "",
        labels: Sequence[str] | None = None,
        origins: tuple[Origin, ...] | None = None,
        events: EventList | None = None,
        masked: NDArray[np.bool_] | None = None,
    ) -> None:
        if origins is None:
            origins = inputs_of(source or values)
        if labels is None:
            labels = labels_of(edges)
        labels = tuple(str(name) for name in labels)
        grid = grid_of(edges)
        if np.ma.is_masked(values) or np.ma.is_masked(variances):
            values, variances, masked = _unmasked(values, variances)

        values = histograms.numbers(values, "a histogram")
        bins = len(values)
        if masked is not None:
            masked = np.array(masked, dtype=bool)
            if masked.shape != values.shape:
                raise HepfitError(f"{bins} bins need a mask of as many")
        self._require_finite(values, masked)
        edges = _checked_edges(edges, bins)
        if variances is not None:
            variances = _checked_variances(variances, bins)
        if labels and len(labels) != bins:
            raise HepfitError(f"{bins} bins need as many labels, not {len(labels)}")
        vars(self).update(
            values=values,
            edges=described(edges, labels, grid),
            variances=variances,
            label=label,
            flow=flow,
            source=source,
            labels=labels,
            origins=origins,
            events=events,
            masked=masked,
        )

    def _require_finite(self, values: Array, masked: NDArray[np.bool_] | None) -> None:
        """NaN stands for a bin that is blinded or masked, and for nothing else."""
        allowed = np.isfinite(values)
        if isinstance(self, BlindedHistogram):
            allowed |= np.isnan(values)
        elif masked is not None:
            allowed |= masked & np.isnan(values)
        require(allowed, values, "contents must be finite; mend the input histogram")

    @classmethod
    def of_events(
        cls, events: EventList, edges: Array, label: str = "", origins: tuple[Origin, ...] = ()
    ) -> "Histogram":
        """Make unbinned data: a histogram that also keeps the events in its bins.

        Args:
            events: the events. Those outside the edges are dropped.
            edges: the bin edges.
            label: the axis title, with its unit.
            origins: the inputs that the events came from.
        """
        events = _on_axis(events, edges)
        return cls(events.sums(edges), edges, events.sums(edges, power=2), label, origins=origins, events=events)

    @classmethod
    def read(cls, source: object, *, flow: str = "drop") -> "Histogram":
        """Make a histogram from a file, from another library's histogram, or from arrays.

        A histogram with two axes is unrolled into one row of bins, in which the second axis runs fastest.

        Args:
            source: `"file.root:folder/name"`; a hist, boost-histogram, uproot or PyROOT histogram; numpy's
                `(counts, edges)`; bare counts; `(source, weight)`; or a list of these, which are added.
            flow: `"drop"` leaves under- and overflow out, and `"fold"` adds them to the outer bins.

        Example:
            >>> hepfit.Histogram.read([([4, 9], 0.5), [1, 1]]).values
            array([3. , 5.5])
        """
        if isinstance(source, Histogram):
            return source
        choose("flow", flow, ("drop", "fold"))
        if isinstance(source, np.ma.MaskedArray):
            return cls(source)
        if not isinstance(source, list | tuple):
            return cls._of_contents(histograms.read(source), source, flow)

        if histograms.is_pair(source):
            counts, edges = source
            if isinstance(counts, np.ma.MaskedArray):
                return cls(counts, edges)
            return cls._of_contents(histograms.read(source), counts, flow)
        is_number = [isinstance(part, Real) for part in source]
        if is_number == [False, True]:
            histogram, weight = source
            return cls.read(histogram, flow=flow) * float(weight)
        if source and not any(is_number):
            with root.kept_open():
                first, *rest = [cls.read(part, flow=flow) for part in source]
            return sum(rest, first)
        return cls._of_contents(histograms.read(source), source, flow)

    @classmethod
    def _of_contents(cls, contents: histograms.Contents, given: object, flow: str) -> "Histogram":
        """`given` is the user's object that holds the values."""
        values = _unrolled(contents.values, flow)
        variances = None if contents.variances is None else _unrolled(contents.variances, flow)
        left_out = (0.0, 0.0) if flow == "fold" else _flow_of(contents.values)
        edges = contents.edges
        if contents.grid:
            edges = described(np.arange(len(values) + 1.0), (), contents.grid)
        origins = inputs_of(contents.source or given)
        place = located(contents.source) if contents.source else nullcontext()
        with place:
            return cls(values, edges, variances, contents.label, left_out, contents.source, contents.labels, origins)

    def to_hist(self) -> Hist:
        """Return a new `hist.Hist`, with Weight storage if the variances are known. A blinded or masked bin is NaN.

        Example:
            >>> hepfit.Histogram([3, 5], [0, 1, 4], variances=[1, 2]).to_hist().variances()
            array([1., 2.])
        """
        values = self.values
        if self.masked is not None:
            values = np.where(self.masked, np.nan, values)
        return hist_of(self.edges, values, self.variances, self.label, flow=self.flow)

    def __len__(self) -> int:
        return len(self.values)

    def __mul__(self, weight: float) -> "Histogram":
        same_bins = np.arange(len(self) + 1)
        return self.mapped(BinMap(same_bins, scale=finite(weight, "a histogram's weight")))

    __rmul__ = __mul__

    def __add__(self, other: "Histogram") -> "Histogram":
        """The sum. A part whose variances are unknown adds none."""
        other.require_edges(self.edges)
        values = self.values + other.values
        if self.masked is not None or other.masked is not None:
            values = np.ma.masked_invalid(values)
        known = [part.variances for part in (self, other) if part.variances is not None]
        variances = sum(known) if known else None
        underflow, overflow = self.flow
        other_underflow, other_overflow = other.flow
        return Histogram(
            values,
            self.edges,
            variances,
            label=self.label or other.label,
            flow=(underflow + other_underflow, overflow + other_overflow),
            origins=self.origins + other.origins,
        )

    def mapped(self, bins: BinMap) -> "Histogram":
        """Return it with bins merged, cut or scaled as `bins` says. Unbinned data keep their events only in a cut."""
        edges = self.edges  # whole, they keep their grid
        if len(bins.cuts) != len(self.edges):
            edges = self.edges[bins.cuts]
        labels: tuple[str, ...] = ()
        if self.labels:
            labels = tuple(" + ".join(self.labels[start:stop]) for start, stop in pairwise(bins.cuts))
        masked = None if self.masked is None else bins.any(self.masked)
        events = None
        if self.events is not None and not bins.merges and bins.scale == 1:
            events = _on_axis(self.events, edges)
        underflow, overflow = self.flow
        return replace(
            self,
            values=bins.values(self.values),
            edges=edges,
            variances=None if self.variances is None else bins.variances(self.variances),
            flow=(underflow * bins.scale, overflow * bins.scale),
            labels=labels,
            events=events,
            masked=masked,
        )

    def refilled(self, edges: Array) -> "Histogram":
        """Return unbinned data in the bins of other `edges`. A bin that overlaps a blinded one is blinded."""
        assert self.events is not None
        filled = Histogram.of_events(self.events, edges, self.label, self.origins)
        if not isinstance(self, BlindedHistogram):
            return filled
        rounding = 1e-9 * np.diff(edges)
        first_old_bin = np.searchsorted(self.edges, edges[:-1] + rounding, side="right") - 1
        after_last_old_bin = np.searchsorted(self.edges, edges[1:] - rounding)
        blinded_before = np.concatenate([[0], np.cumsum(np.isnan(self.values))])
        return filled.without(blinded_before[after_last_old_bin] > blinded_before[first_old_bin])

    def without(self, bins: NDArray[np.bool_]) -> "BlindedHistogram":
        """Return it with the flagged `bins` blinded, and without its variances, underflow and overflow."""
        values = np.where(bins, np.nan, self.values)
        events = None if self.events is None else self.events.inside(self.edges, ~bins)
        return BlindedHistogram(
            values, self.edges, label=self.label, source=self.source, origins=(), events=events, masked=self.masked
        )

    def require_edges(self, edges: Array) -> None:
        """Raise an error unless its edges, and the labels of its bins, are the same as those of `edges`."""
        require_same(self.source or "the histogram", self.edges, edges)


class BlindedHistogram(Histogram):
    """Data with NaN in place of some bins' contents, and so of every sum that holds one.

    It has no variances: whether a file's are known depends on the contents of every bin.
    """


class SignedHistogram(Histogram):
    """Sums of weights that may be negative. Only a fit with the errors for such weights may take them as data."""


def _unmasked(values: ArrayLike, variances: ArrayLike | None) -> tuple[Array, ArrayLike | None, NDArray[np.bool_]]:
    """The contents with NaN where numpy masks them or their variances, the variances, and that mask."""
    masked = np.ma.getmaskarray(np.asanyarray(values))
    if variances is not None and np.shape(variances) == masked.shape:
        masked = masked | np.ma.getmaskarray(np.asanyarray(variances))
        variances = np.where(masked, 0.0, np.ma.getdata(variances))
    return np.where(masked, np.nan, np.ma.getdata(values)), variances, masked


def _checked_edges(given: object, bins: int) -> Array:
    """Without any, the bins have a width of 1, from 0."""
    if given is None:
        edges = np.arange(bins + 1.0)
        edges.flags.writeable = False
        return edges
    edges = histograms.numbers(given, "edges")
    if len(edges) != bins + 1 or not np.all(np.diff(edges) > 0) or np.isinf(edges).any():
        raise HepfitError(f"{bins} bins need {bins + 1} finite, rising edges, not {edges}")
    return edges


def _checked_variances(given: object, bins: int) -> Array:
    variances = histograms.numbers(given, "variances")
    if len(variances) != bins:
        raise HepfitError(f"{bins} bins need as many variances, not {len(variances)}")
    require(np.isfinite(variances) & (variances >= 0), variances, "a variance is finite and not negative")
    return variances


def _on_axis(events: EventList, edges: Array) -> EventList:
    every_bin = np.ones(len(edges) - 1, dtype=bool)
    return events.inside(edges, every_bin)


def _unrolled(with_flow: Array, flow: str) -> Array:
    """The bins of one or two axes in a row, with the flow bins folded into the outer ones or dropped."""
    if flow == "drop":
        inner_bins = (slice(1, -1),) * with_flow.ndim
        return with_flow[inner_bins].ravel()
    folded = with_flow
    for axis, length in enumerate(with_flow.shape):
        starts = [0, *range(2, length - 1)]  # the first sum and the last take two bins each
        folded = np.add.reduceat(folded, starts, axis)
    return folded.ravel()


def _flow_of(with_flow: Array) -> tuple[float, float]:
    """The underflow and the overflow. What lies outside two axes counts with the first."""
    underflow, overflow = with_flow[0].sum(), with_flow[-1].sum()
    if with_flow.ndim == 2:
        underflow += with_flow[1:-1, 0].sum()
        overflow += with_flow[1:-1, -1].sum()
    return float(underflow), float(overflow)

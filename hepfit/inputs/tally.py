"""Selecting, weighting and binning one chunk of events, for all the histograms that are wanted of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.formula.columns import Indices, Loop, Value, looped
from hepfit.inputs.bookings import Fill, Source, Subset, Term, Within, blaming
from hepfit.results import Array

_UNDEFINED = (
    "a value is NaN or blank, or an operation is undefined, as are x / 0, sqrt(-1), -1 % 2 and a computed index "
    "beyond its array; leave such events out with a cut, such as '!isnan(x) && x > 2'"
)
_MISSING_WEIGHT = (
    "its array is too short there, so the variation would lose an event of the sample; "
    "count the elements from 0, or give a weight for such events, as in Alt$(w[30], 1)"
)
_CUT_AS_WEIGHT = "TTree::Draw would take it as a weight; compare it, as in (...) != 0, or move it to `weight`"


class Filled(NamedTuple):
    """What some events put into one histogram."""

    sums: Array
    """Of the weights in each bin, from the underflow to the overflow."""
    squares: Array
    """The same, of the squared weights."""
    x: Array
    """The value of each event in its bins, if it keeps them, each followed by those of its further observables."""
    weights: Array
    """Their weights."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The parts are added in their order, so the sums do not depend on who filled them."""
        sums = np.zeros_like(parts[0].sums)
        squares = np.zeros_like(sums)
        for part in parts:
            sums += part.sums
            squares += part.squares
        x = np.concatenate([part.x for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return cls(sums, squares, x, weights)


@dataclass(frozen=True)
class Tally:
    """What some events of a table put into all its histograms."""

    entries: int
    overlaps: NDArray[np.bool_]
    """For each of the source's overlaps, whether it holds an event."""
    histograms: list[Filled]
    """In the order of the source's fills."""

    @classmethod
    def joined(cls, source: Source, tallies: Sequence[Self]) -> Self:
        overlaps = np.zeros(len(source.overlaps), dtype=bool)
        for tally in tallies:
            overlaps |= tally.overlaps
        histograms = []
        for fill, position in source.fills.items():
            zeros = np.zeros(len(fill.edges) + 1)
            empty = Filled(zeros, zeros, np.empty(0), np.empty(0))
            parts = [tally.histograms[position] for tally in tallies]
            histograms.append(Filled.joined([empty, *parts]))
        return cls(sum(tally.entries for tally in tallies), overlaps, histograms)

    def packed(self) -> Array:
        """As the one array that a task returns: the number of pieces, their lengths, and the pieces."""
        pieces: list[NDArray[np.generic]] = [np.array([self.entries]), self.overlaps]
        for histogram in self.histograms:
            pieces.extend(histogram)
        lengths = [len(piece) for piece in pieces]
        return np.concatenate([[len(pieces)], lengths, *pieces], dtype=np.float64)

    @classmethod
    def unpacked(cls, packed: Array) -> Self:
        start = 1 + int(packed[0])
        lengths = packed[1:start].astype(np.intp)
        entries, overlaps, *pieces = np.split(packed[start:], np.cumsum(lengths)[:-1])
        step = len(Filled._fields)
        histograms = [Filled(*pieces[first : first + step]) for first in range(0, len(pieces), step)]
        return cls(int(entries.item()), overlaps.astype(bool), histograms)


class _Selection(NamedTuple):
    """What histograms share if they differ only in their weights."""

    variable: Term
    edges: tuple[float, ...]
    cuts: tuple[Term, ...]
    arrays: frozenset[str]
    """The columns whose elements are looped over."""
    masked: frozenset[str]
    """The columns whose masks leave rows out."""


class _Selected(NamedTuple):
    """The rows of a loop that pass a selection."""

    loop: Loop
    rows: Indices
    x: Array
    bins: Indices
    """The underflow is -1, and the overflow is the number of bins."""


class ChunkBinning:
    """Fills a source's histograms with the events that begin at the entry `start`."""

    def __init__(self, source: Source, events: Loop, start: int, folds: bool) -> None:
        self._source = source
        self._events = events
        self._start = start
        self._folds = folds
        self._compared: dict[Fill, set[Within]] = {}
        for overlap in source.overlaps:
            for subset in overlap:
                self._compared.setdefault(subset.fill, set()).add(subset.within)
        self._members: dict[Subset, NDArray[np.uint8]] = {}
        """A bit for each event: whether it is in the subset."""

    def tally(self) -> Tally:
        groups: dict[_Selection, list[Fill]] = {}
        for fill in self._source.fills:
            groups.setdefault(self._selection_of(fill), []).append(fill)

        filled = {}
        for selection, fills in groups.items():
            selected = self._selected(selection)
            first_factors: dict[Term, Array] = {}
            for fill in fills:
                weights = self._weights(fill, selected, first_factors)
                filled[fill] = _filled(fill, selected, weights)
                if fill in self._compared:
                    self._note_members(fill, selected, weights)

        overlaps = [np.any(self._members[first] & self._members[second]) for first, second in self._source.overlaps]
        histograms = [filled[fill] for fill in self._source.fills]
        return Tally(self._events.size, np.array(overlaps, dtype=bool), histograms)

    def _selection_of(self, fill: Fill) -> _Selection:
        columns = self._events.columns
        arrays = frozenset(looped([term.formula for term in fill.terms()], columns))
        masked = set()
        for name in fill.names().intersection(columns):
            has_one_value_a_row = columns[name].offsets is None or name in arrays
            if columns[name].masked is not None and has_one_value_a_row:
                masked.add(name)
        return _Selection(fill.variable, fill.edges, fill.cuts, arrays, frozenset(masked))

    def _selected(self, selection: _Selection) -> _Selected:
        loop = self._events.over(selection.arrays)
        variable = _evaluate(loop, selection.variable)
        passed = ~np.broadcast_to(variable.absent, len(variable.values))
        for name in selection.masked:
            passed &= ~loop.evaluate(tree.name(name)).absent
        decisions = [_evaluate(loop, cut) for cut in selection.cuts]
        for decision in decisions:
            passed &= (decision.values != 0) & np.logical_not(decision.absent)
        rows = np.flatnonzero(passed)

        for cut, decision in zip(selection.cuts, decisions, strict=True):
            odd = rows[decision.values[rows] != 1]
            self._refuse(loop, cut, odd[np.isnan(decision.values[odd])], "undefined")
            self._refuse(loop, cut, odd, "neither 0 nor 1", _CUT_AS_WEIGHT)
        x = variable.values[rows]
        self._refuse(loop, selection.variable, rows[np.isnan(x)], "NaN")
        return _Selected(loop, rows, x, _bins_of(x, selection.edges))

    def _weights(self, fill: Fill, selected: _Selected, first_factors: dict[Term, Array]) -> Array:
        """The product of the terms. The first is kept where others follow, since many variations begin with it."""
        if not fill.weights:
            return np.ones(len(selected.rows))
        first, *others = fill.weights
        weights = first_factors.get(first)
        if weights is None:
            weights = self._factor(first, selected, fill.nominal_weights)
        if others:
            first_factors[first] = weights
        for term in others:
            weights = weights * self._factor(term, selected, fill.nominal_weights)
        return weights

    def _factor(self, term: Term, selected: _Selected, nominal: Sequence[Term] | None = None) -> Array:
        """It is 0 for a row that lacks it, which only a row that the nominal weights do not count may."""
        values, absent = _evaluate(selected.loop, term)
        if np.any(absent):
            values = np.where(absent, 0.0, values)
        if np.any(absent) and nominal is not None:
            is_lost = np.broadcast_to(absent, len(values))[selected.rows]
            for weight in nominal:
                is_lost = is_lost & (self._factor(weight, selected) != 0)
            self._refuse(selected.loop, term, selected.rows[is_lost], "missing", _MISSING_WEIGHT)
        weights: Array = values[selected.rows]
        self._refuse(selected.loop, term, selected.rows[~np.isfinite(weights)], "NaN or infinite")
        return weights

    def _note_members(self, fill: Fill, selected: _Selected, weights: Array) -> None:
        counted = weights != 0
        events = selected.loop.event_of_rows()[selected.rows[counted]]
        bins = selected.bins[counted]
        last_bin = len(fill.edges) - 2
        if self._folds:
            bins = np.clip(bins, 0, last_bin)
        in_bins = (bins >= 0) & (bins <= last_bin)
        in_window = (bins >= fill.window.start) & (bins < fill.window.stop)
        lies = {Within.BINS: in_bins, Within.WINDOW: in_window, Within.OPEN_BINS: in_bins & ~in_window}
        for within in self._compared[fill]:
            members = np.zeros(self._events.size, dtype=bool)
            members[events[lies[within]]] = True
            self._members[Subset(fill, within)] = np.packbits(members)

    def _refuse(self, loop: Loop, term: Term, rows: Indices, fault: str, remedy: str = _UNDEFINED) -> None:
        """Refuse the first of these rows, if there is one."""
        if len(rows):
            entry = self._start + loop.event_of_rows()[rows[0]]
            with blaming(term.place):
                raise HepfitError(f"{term.text!r:.200} is {fault} in entry {entry} of {self._source.title}: {remedy}")


def _evaluate(loop: Loop, term: Term) -> Value:
    with blaming(term.place, f"{term.text!r:.200}: "):
        return loop.evaluate(term.formula)


def _bins_of(x: Array, edges: tuple[float, ...]) -> Indices:
    """Even bins take a Variable axis too, since a Regular one rounds some values on an edge into the bin below."""
    import boost_histogram as bh

    if not len(x):  # boost-histogram 1.5 takes an empty array for text
        return np.empty(0, dtype=np.intp)
    return np.asarray(bh.axis.Variable(edges).index(x))  # type: ignore[arg-type]


def _filled(fill: Fill, selected: _Selected, weights: Array) -> Filled:
    """The axis is one of bin numbers, so that each event's bin is searched for once for all weight variations."""
    import boost_histogram as bh

    bins = len(fill.edges) - 1
    histogram = bh.Histogram(bh.axis.Integer(0, bins), storage=bh.storage.Weight())
    histogram.fill(selected.bins, weight=weights)
    sums = np.asarray(histogram.values(flow=True))
    squares = np.asarray(histogram.variances(flow=True))
    if not fill.keeps_events:
        return Filled(sums, squares, np.empty(0), np.empty(0))
    inside = (selected.bins >= 0) & (selected.bins < bins)
    others = [_evaluate(selected.loop, other).values[selected.rows] for other in fill.others]
    return Filled(sums, squares, np.column_stack([selected.x, *others])[inside].ravel(), weights[inside])

"""Filling many histograms in one pass over each file."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.execution.run import Run
from hepfit.formula.columns import ITERATION, Column, Indices, Loop, looped
from hepfit.formula.tree import Node, constant, name
from hepfit.inputs import tables
from hepfit.results import Array

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

LOCAL_ENTRY = "LocalEntry$"
_UNDEFINED = (
    "a value is NaN or blank, or an operation is undefined, as are x / 0, sqrt(-1), -1 % 2 and a computed index "
    "beyond its array; leave such events out with a cut, such as '!isnan(x) && x > 2'"
)


class PlacedError(HepfitError):
    """A fault that can be traced to one value of a short form or a config."""

    place: Place = ()


@contextmanager
def blaming(place: Place, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except PlacedError:
        raise
    except HepfitError as error:
        placed = PlacedError(f"{prefix}{error}")
        placed.place = place
        raise placed from None


@dataclass(frozen=True)
class Term:
    """A formula, and where it was written."""

    formula: Node
    text: str = field(compare=False)
    place: Place = field(compare=False)

    def substituted(self, nodes: dict[str, Node]) -> "Term":
        return replace(self, formula=self.formula.substituted(nodes))


class Fill(NamedTuple):
    """One histogram: the cuts are joined by 'and', and the weights multiplied."""

    variable: Term
    edges: tuple[float, ...]
    cuts: tuple[Term, ...]
    weights: tuple[Term, ...]
    channel: str | None = None
    """Given for nominal histograms, whose events are compared between channels."""
    blinded: tuple[int, ...] = ()
    """The bins whose events that comparison must not see."""

    def terms(self) -> tuple[Term, ...]:
        return self.variable, *self.cuts, *self.weights

    def substituted(self, nodes: dict[str, Node]) -> "Fill":
        cuts, weights = (tuple(term.substituted(nodes) for term in terms) for terms in (self.cuts, self.weights))
        return self._replace(variable=self.variable.substituted(nodes), cuts=cuts, weights=weights)


@dataclass
class _Source:
    """A file's tree, and all that is wanted of it."""

    file: str
    tree: str | None
    fills: dict[Fill, int] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    place: Place = ()

    def pairs(self) -> list[tuple[str, str]]:
        return list(combinations(dict.fromkeys(fill.channel for fill in self.fills if fill.channel), 2))

    def stops(self) -> Indices:
        """Where each histogram ends in a task's result, in which the counts of shared events follow, then of all."""
        return np.cumsum([2 * (len(fill.edges) + 1) for fill in self.fills])

    def zeros(self) -> Array:
        return np.zeros(self.stops()[-1] + len(self.pairs()) + 1)


class _Header(NamedTuple):
    source: _Source
    names: Sequence[str]
    entries: int | None


Booking = list[tuple[_Source, int]]


class Filling:
    """Histograms are booked, then all filled by `run`, then collected."""

    def __init__(self) -> None:
        self.sources: dict[tuple[str, str | None], _Source] = {}
        self._headers: dict[tuple[str, str | None], _Header] = {}
        self._sums: dict[int, list[Array]] = {}

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self.sources).encode()).hexdigest()

    def _header(self, file: str, tree: str | None, counted: bool) -> _Header:
        known = self._headers.get((file, tree))
        if known is None or (counted and known.entries is None):
            with tables.opened(file, tree) as table:
                source = self.sources.setdefault((file, table.tree), _Source(file, table.tree))
                known = self._headers[file, tree] = _Header(source, table.names, table.entries() if counted else None)
        return known

    def book(self, files: Sequence[str], tree: str | None, fill: Fill, place: Place) -> Booking:
        counted = any({"Entry$", "Entries$"} & set(term.formula.names()) for term in fill.terms())
        with blaming(place):
            headers = [self._header(file, tree, counted) for file in files]
        booking, first, total = [], 0, sum(header.entries or 0 for header in headers)
        for source, names, entries in headers:
            local = (
                fill.substituted({"Entry$": name(LOCAL_ENTRY) + first, "Entries$": constant(total)})
                if counted
                else fill
            )
            first += entries or 0
            for term in local.terms():
                for column in (n for n in term.formula.names() if n not in (LOCAL_ENTRY, ITERATION)):
                    with blaming(term.place):
                        tables.require_column(names, column, source.file)
                    source.names.add(column)
                for node in term.formula.walk():
                    if any(argument.operation == "text" for argument in node.arguments):
                        source.texts.update(node.names())
            source.place = source.place or place
            booking.append((source, source.fills.setdefault(local, len(source.fills))))
        return booking

    def run(self, run: Run) -> None:
        """Chunks are added in the order of the file, so the sums do not depend on who filled them."""
        tasks = []
        for key, source in self.sources.items():
            with blaming(source.place), tables.opened(*key) as table:
                tasks += [(*key, *span) for span in table.spans(sorted(source.names))]
        totals = {key: source.zeros() for key, source in self.sources.items()}
        for task, sums in zip(tasks, run.map(_fill_span, self, tasks, "Reading events"), strict=True):
            totals[task[:2]] += sums
        self._sums = {id(source): np.split(totals[key], source.stops()) for key, source in self.sources.items()}

    def sums(self, booking: Booking) -> Array:
        """The sums of weights and of their squares, with under- and overflow."""
        total: Array = np.sum([self._sums[id(source)][index] for source, index in booking], axis=0)
        return total.reshape(2, -1)

    def empty_files(self) -> list[str]:
        return list(dict.fromkeys(s.file for s in self.sources.values() if not self._sums[id(s)][-1][-1]))

    def empty_channels(self) -> list[str]:
        """Those with no event in any bin. Of a blinded one nothing is told."""
        filled: dict[str, bool] = {}
        for source in self.sources.values():
            for fill, index in source.fills.items():
                if fill.channel:
                    found = bool(fill.blinded or self.sums([(source, index)])[1, 1:-1].any())
                    filled[fill.channel] = found or filled.get(fill.channel, False)
        return [name for name, has_events in filled.items() if not has_events]

    def shared(self) -> dict[tuple[str, str], list[str]]:
        """For channels that have events in common, the files in which those are."""
        found: dict[tuple[str, str], list[str]] = {}
        for source in self.sources.values():
            for pair, count in zip(source.pairs(), self._sums[id(source)][-1][:-1], strict=True):
                if count:
                    found.setdefault(pair, []).append(source.file)
        return found


def _fill_span(filling: Filling, task: tuple[str, str | None, int, int]) -> Array:
    file, tree, start, stop = task
    source = filling.sources[file, tree]
    total = source.zeros()
    with blaming(source.place), tables.opened(file, tree) as table:
        for size, columns in table.chunks(sorted(source.names), source.texts, start, stop):
            columns[LOCAL_ENTRY] = Column(np.arange(start, start + size))
            total += _Chunk(source, Loop(columns, size), start).sums()
            start += size
    return total


class _Chunk:
    """Some events of one file. Histograms that differ only in their weights share their selection and bins."""

    def __init__(self, source: _Source, events: Loop, start: int) -> None:
        self.source, self.events, self.start = source, events, start

    def sums(self) -> Array:
        groups: dict[tuple[Any, ...], list[Fill]] = {}
        for fill in self.source.fills:
            arrays = frozenset(looped((term.formula for term in fill.terms()), self.events.columns))
            groups.setdefault((fill.variable, fill.edges, fill.cuts, arrays), []).append(fill)
        sums: dict[Fill, Array] = {}
        seen = {fill.channel: np.zeros(self.events.size, bool) for fill in self.source.fills if fill.channel}
        for (variable, edges, cuts, arrays), fills in groups.items():
            loop = self.events.over(arrays)
            rows, bins = self._selected(loop, variable, edges, cuts)
            factors: dict[Term, Array] = {}
            for fill in fills:
                weights = np.ones(len(rows))
                for position, term in enumerate(fill.weights):
                    factor = factors[term] if term in factors else self._weights(loop, term, rows)
                    weights = weights * factor if position else factor
                    if not position and len(fill.weights) > 1:
                        factors[term] = factor
                sums[fill] = np.concatenate([np.bincount(bins, w, len(edges) + 1) for w in (weights, weights**2)])
                if fill.channel and len(seen) > 1:
                    counted = (weights != 0) & ~np.isin(bins, (0, len(edges), *fill.blinded))
                    seen[fill.channel][loop.event_of_rows()[rows[counted]]] = True
        shared = [np.count_nonzero(seen[a] & seen[b]) for a, b in self.source.pairs()]
        return np.concatenate([*(sums[fill] for fill in self.source.fills), shared, [self.events.size]])

    def _evaluate(self, loop: Loop, term: Term) -> tuple[Array, Any]:
        with blaming(term.place, f"{term.text!r:.200}: "):
            return loop.evaluate(term.formula)

    def _refuse(self, loop: Loop, term: Term, rows: Indices, fault: str, remedy: str = _UNDEFINED) -> None:
        if len(rows):
            entry = self.start + loop.event_of_rows()[rows[0]]
            with blaming(term.place):
                raise HepfitError(f"{term.text!r:.200} is {fault} in entry {entry} of {self.source.file!r}: {remedy}")

    def _selected(self, loop: Loop, variable: Term, edges: Any, cuts: Sequence[Term]) -> tuple[Indices, Indices]:
        """The rows that pass, and their bins. As in ROOT, the last edge belongs to the overflow."""
        values, absent = self._evaluate(loop, variable)
        passed = ~np.broadcast_to(absent, len(values))
        decisions = [self._evaluate(loop, cut) for cut in cuts]
        for decision, absent in decisions:
            passed &= (decision != 0) & np.logical_not(absent)
        rows = np.flatnonzero(passed)
        for cut, (decision, _) in zip(cuts, decisions, strict=True):
            odd = rows[decision[rows] != 1]
            self._refuse(loop, cut, odd[np.isnan(decision[odd])], "undefined")
            remedy = "TTree::Draw would take it as a weight; compare it, as in (...) != 0, or move it to `weight`"
            self._refuse(loop, cut, odd, "neither 0 nor 1", remedy)
        values = values[rows]
        self._refuse(loop, variable, rows[np.isnan(values)], "NaN")
        return rows, np.searchsorted(edges, values, side="right")

    def _weights(self, loop: Loop, term: Term, rows: Indices) -> Array:
        values, absent = self._evaluate(loop, term)
        weights = (np.where(absent, 0.0, values) if np.any(absent) else values)[rows]
        self._refuse(loop, term, rows[~np.isfinite(weights)], "NaN or infinite")
        return weights

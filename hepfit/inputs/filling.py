"""Filling many histograms in one pass over each file."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, located
from hepfit.execution.run import Run
from hepfit.formula.columns import ITERATION, Column, Indices, Loop, looped
from hepfit.formula.parser import parse_columns
from hepfit.formula.tree import constant, name
from hepfit.inputs import tables
from hepfit.inputs.bookings import Fill, Overlap, Part, Place, Role, Term, blaming
from hepfit.results import Array

LOCAL_ENTRY = "LocalEntry$"
COUNTERS = {"Entry$", "Entries$"}
SPECIAL_NAMES = {LOCAL_ENTRY, ITERATION, *COUNTERS}
MOST_ALIASES = 10
"""How deep one alias may lie within others."""
MOST_OPERATIONS = 100_000
_UNDEFINED = (
    "a value is NaN or blank, or an operation is undefined, as are x / 0, sqrt(-1), -1 % 2 and a computed index "
    "beyond its array; leave such events out with a cut, such as '!isnan(x) && x > 2'"
)


@dataclass
class Source:
    """A file's tree, and all that is wanted of it."""

    file: str
    tree: str | None
    fills: dict[Fill, int] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    place: Place = ()

    @property
    def holds_data(self) -> bool:
        return any(fill.role is Role.DATA for fill in self.fills)

    @cached_property
    def overlaps(self) -> list[Overlap]:
        """Those to count, once all is booked: between channels, and between data and whatever could show them."""
        nominal = [fill for fill in self.fills if fill.role in (Role.DATA, Role.SAMPLE)]
        overlaps = [Overlap(a, Part.ALL, b, Part.ALL) for a, b in combinations(nominal, 2) if a.channel != b.channel]
        if self.holds_data:
            for data, other in permutations(self.fills, 2):
                is_same = (data.role, data.channel) == (other.role, other.channel)
                if data.role is Role.DATA and not is_same and other.role in (Role.DATA, Role.SAMPLE, Role.VARIATION):
                    overlaps += [Overlap(data, part, other, Part.OPEN) for part in (Part.ALL, Part.WINDOW)]
        return overlaps

    def stops(self) -> Indices:
        """Where each histogram ends in a task's result. The overlaps follow, and last the number of events."""
        return np.cumsum([2 * (len(fill.edges) + 1) for fill in self.fills])

    def zeros(self) -> Array:
        return np.zeros(self.stops()[-1] + len(self.overlaps) + 1)


class Booked(NamedTuple):
    """A histogram's part in one file."""

    source: Source
    fill: Fill


class Filling:
    """Histograms are booked, then all filled by `run`, then collected. With `folds`, flow counts as the outer bins."""

    def __init__(self, folds: bool) -> None:
        self.folds = folds
        self.sources: dict[tuple[str, str | None], Source] = {}
        self._contents: dict[tuple[Any, ...], tables.Contents] = {}
        self._entries: dict[tuple[str, str | None], int] = {}
        self._results: dict[tuple[str, str | None], list[Array]] = {}

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self.sources).encode()).hexdigest()

    def _contents_of(self, file: str, tree: str | None, fill: Fill) -> tables.Contents:
        names = frozenset(fill.names() - SPECIAL_NAMES if tables.is_text(file) else ())
        if (file, tree, names) not in self._contents:
            with tables.opened(file, tree, names) as table:
                self._contents[file, tree, names] = table.contents
        return self._contents[file, tree, names]

    def _entries_of(self, file: str, tree: str | None, fill: Fill) -> int:
        if (file, tree) not in self._entries:
            with tables.opened(file, tree, fill.names() - SPECIAL_NAMES) as table:
                self._entries[file, tree] = table.entries()
        return self._entries[file, tree]

    def without_aliases(self, file: str, tree: str | None, fill: Fill, kept: Collection[str] = ()) -> Fill:
        """With the formulas of a tree's aliases in their place, but for those that are kept."""
        if tables.is_text(file):
            return fill
        aliases = self._contents_of(file, tree, fill).aliases
        for _ in range(MOST_ALIASES):
            formulas = {}
            for alias in fill.names().intersection(aliases).difference(kept):
                with located(f"the alias {alias!r} of {file!r}"):
                    formulas[alias] = parse_columns(aliases[alias])
            if not formulas:
                return fill
            fill = fill.substituted(formulas)
            if sum(1 for term in fill.terms() for _ in term.formula.walk()) > MOST_OPERATIONS:
                break
        raise HepfitError(f"the aliases of {file!r} hold themselves, or too many others; write the formula out")

    def book(self, files: Sequence[str], tree: str | None, fill: Fill, place: Place) -> list[Booked]:
        with blaming(place):
            fills = [self.without_aliases(file, tree, fill) for file in files]
            if any(each.names() & COUNTERS for each in fills):
                entries = [self._entries_of(file, tree, fill) for file in files]
                total, firsts = constant(sum(entries)), np.cumsum([0, *entries[:-1]]).tolist()
                fills = [
                    each.substituted({"Entry$": name(LOCAL_ENTRY) + first, "Entries$": total})
                    for each, first in zip(fills, firsts, strict=True)
                ]
            return [self._book_file(file, tree, each, place) for file, each in zip(files, fills, strict=True)]

    def _book_file(self, file: str, tree: str | None, fill: Fill, place: Place) -> Booked:
        contents = self._contents_of(file, tree, fill)
        source = self.sources.setdefault((file, contents.tree), Source(file, contents.tree, place=place))
        for term in fill.terms():
            for column in term.formula.names():
                if column not in SPECIAL_NAMES:
                    with blaming(term.place):
                        contents.require(column, file)
                    source.names.add(column)
            for node in term.formula.walk():
                if any(argument.operation == "text" for argument in node.arguments):
                    source.texts.update(node.names())
        if contents.weight != 1 and fill.role is not Role.ENTRIES:
            fill = fill._replace(weights=(*fill.weights, Term(constant(contents.weight), "the tree's weight", place)))
        source.fills.setdefault(fill, len(source.fills))
        return Booked(source, fill)

    def run(self, run: Run) -> None:
        """Chunks are added in the order of the file, so the sums do not depend on who filled them."""
        tasks = []
        for key, source in self.sources.items():
            with blaming(source.place), tables.opened(*key, source.names) as table:
                tasks += [(*key, *span) for span in table.spans(sorted(source.names))]
        totals = {key: source.zeros() for key, source in self.sources.items()}
        for task, sums in zip(tasks, run.map(_fill_span, self, tasks, "Reading events"), strict=True):
            totals[task[:2]] += sums
        self._results = {key: np.split(totals[key], source.stops()) for key, source in self.sources.items()}

    def sums(self, parts: Sequence[Booked]) -> Array:
        """The sums of weights and of their squares, with under- and overflow."""
        each = [self._results[source.file, source.tree][source.fills[fill]] for source, fill in parts]
        total: Array = np.sum(each, axis=0)
        return total.reshape(2, -1)

    def count_events(self, source: Source) -> int:
        return int(self._results[source.file, source.tree][-1][-1])

    def overlaps(self) -> Iterator[tuple[Source, Overlap]]:
        """Those that hold an event."""
        for key, source in self.sources.items():
            for overlap, count in zip(source.overlaps, self._results[key][-1][:-1], strict=True):
                if count:
                    yield source, overlap


def _fill_span(filling: Filling, task: tuple[str, str | None, int, int]) -> Array:
    file, tree, start, stop = task
    source = filling.sources[file, tree]
    total = source.zeros()
    with blaming(source.place), tables.opened(file, tree, source.names) as table:
        for size, columns in table.chunks(sorted(source.names), source.texts, start, stop):
            columns[LOCAL_ENTRY] = Column(np.arange(start, start + size))
            total += _Chunk(source, Loop(columns, size), start, filling.folds).sums()
            start += size
    return total


class _Chunk:
    """Some events of one file. Histograms that differ only in their weights share their selection and bins."""

    def __init__(self, source: Source, events: Loop, start: int, folds: bool) -> None:
        self.source, self.events, self.start, self.folds = source, events, start, folds
        self._compared: dict[Fill, set[Part]] = {}
        for first, first_part, second, second_part in source.overlaps:
            self._compared.setdefault(first, set()).add(first_part)
            self._compared.setdefault(second, set()).add(second_part)
        self._members: dict[tuple[Fill, Part], NDArray[np.uint8]] = {}
        """A bit for each event: whether it is in this part of this histogram."""

    def sums(self) -> Array:
        groups: dict[tuple[Any, ...], list[Fill]] = {}
        for fill in self.source.fills:
            arrays = frozenset(looped((term.formula for term in fill.terms()), self.events.columns))
            groups.setdefault((fill.variable, fill.edges, fill.cuts, arrays), []).append(fill)
        sums: dict[Fill, Array] = {}
        for (variable, edges, cuts, arrays), fills in groups.items():
            loop = self.events.over(arrays)
            rows, bins = self._selected(loop, variable, edges, cuts)
            first_factors: dict[Term, Array] = {}
            for fill in fills:
                weights = self._weights(loop, fill.weights, rows, first_factors)
                sums[fill] = np.concatenate([np.bincount(bins, w, len(edges) + 1) for w in (weights, weights**2)])
                if fill in self._compared:
                    self._note_members(fill, loop.event_of_rows()[rows[weights != 0]], bins[weights != 0])
        overlaps = [np.any(self._members[each[:2]] & self._members[each[2:]]) for each in self.source.overlaps]
        return np.concatenate([*(sums[fill] for fill in self.source.fills), overlaps, [self.events.size]])

    def _note_members(self, fill: Fill, events: Indices, bins: Indices) -> None:
        last = len(fill.edges) - 1
        if self.folds:
            bins = np.clip(bins, 1, last)
        inside = (bins >= 1) & (bins <= last)
        in_window = (bins >= fill.window.start) & (bins < fill.window.stop)
        parts = {Part.ALL: inside, Part.WINDOW: in_window, Part.OPEN: inside & ~in_window}
        for part in self._compared[fill]:
            members = np.zeros(self.events.size, dtype=bool)
            members[events[parts[part]]] = True
            self._members[fill, part] = np.packbits(members)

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

    def _weights(self, loop: Loop, terms: Sequence[Term], rows: Indices, first_factors: dict[Term, Array]) -> Array:
        """The product of the terms. The first is kept where others follow, since many variations begin with it."""
        if not terms:
            return np.ones(len(rows))
        first, *others = terms
        weights = first_factors[first] if first in first_factors else self._factor(loop, first, rows)
        if others:
            first_factors[first] = weights
        for term in others:
            weights = weights * self._factor(loop, term, rows)
        return weights

    def _factor(self, loop: Loop, term: Term, rows: Indices) -> Array:
        values, absent = self._evaluate(loop, term)
        weights = (np.where(absent, 0.0, values) if np.any(absent) else values)[rows]
        self._refuse(loop, term, rows[~np.isfinite(weights)], "NaN or infinite")
        return weights

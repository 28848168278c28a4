"""Filling many histograms in one pass over each table of events."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.execution.run import Run
from hepfit.formula.columns import ITERATION, Column, Loop
from hepfit.formula.parser import parse_columns
from hepfit.formula.tree import constant, name
from hepfit.inputs.bookings import Booked, Fill, Overlap, Place, Role, Source, Term, blaming
from hepfit.inputs.event_files import EventFile
from hepfit.inputs.histogram_cache import cache_file, cached, keep
from hepfit.inputs.memory_tables import MemoryTable
from hepfit.inputs.tables import Span, TableContents
from hepfit.inputs.tally import ChunkBinning, Filled, Tally
from hepfit.results import Array

LOCAL_ENTRY = "LocalEntry$"
COUNTERS = {"Entry$", "Entries$"}
SPECIAL_NAMES = {LOCAL_ENTRY, ITERATION, *COUNTERS}
MOST_ALIASES = 10
"""How deep one alias may lie within others."""
MOST_OPERATIONS = 100_000

Store = EventFile | MemoryTable
"""Where events are kept."""


class Filling:
    """Histograms are booked, then all filled by `run`, then collected. With `folds`, flow counts as the outer bins."""

    def __init__(self, folds: bool) -> None:
        self.folds = folds
        self.sources: dict[Store, Source] = {}
        self._contents: dict[tuple[Store, frozenset[str]], TableContents] = {}
        self._entries: dict[Store, int] = {}
        self._tallies: dict[Source, Tally] = {}

    # Booking

    def book(self, stores: Sequence[Store], fill: Fill, place: Place) -> list[Booked]:
        with blaming(place):
            fills = [self.without_aliases(store, fill) for store in stores]
            if any(each.names() & COUNTERS for each in fills):
                entries = [self._entries_of(store, fill) for store in stores]
                fills = _with_entry_numbers(fills, entries)
            return [self._book_one(store, each, place) for store, each in zip(stores, fills, strict=True)]

    def without_aliases(self, store: Store, fill: Fill, kept: Collection[str] = ()) -> Fill:
        """With the formulas of a tree's aliases in their place, but for those that are kept."""
        if store.is_text:
            return fill
        aliases = self._contents_of(store, fill).aliases
        for _ in range(MOST_ALIASES):
            formulas = {}
            for alias in fill.names().intersection(aliases).difference(kept):
                with located(f"the alias {alias!r} of {store.title}"):
                    formulas[alias] = parse_columns(aliases[alias])
            if not formulas:
                return fill
            fill = fill.substituted(formulas)
            if _count_operations(fill) > MOST_OPERATIONS:
                break
        raise HepfitError(f"the aliases of {store.title} hold themselves, or too many others; write the formula out")

    def _contents_of(self, store: Store, fill: Fill) -> TableContents:
        names: frozenset[str] = frozenset()
        if store.is_text:  # the names that are wanted tell which line is its header
            names = frozenset(fill.names() - SPECIAL_NAMES)
        if (store, names) not in self._contents:
            with store.opened(names) as table:
                self._contents[store, names] = table.contents
        return self._contents[store, names]

    def _entries_of(self, store: Store, fill: Fill) -> int:
        if store not in self._entries:
            with store.opened(fill.names() - SPECIAL_NAMES) as table:
                self._entries[store] = table.entries()
        return self._entries[store]

    def _book_one(self, store: Store, fill: Fill, place: Place) -> Booked:
        contents = self._contents_of(store, fill)
        if isinstance(store, EventFile):
            store = replace(store, tree=contents.tree)  # one tree is one source, however it was spelt
        source = self.sources.setdefault(store, Source(store.title, store.short_name, place))
        for term in fill.terms():
            for column in term.formula.names():
                if column not in SPECIAL_NAMES:
                    with blaming(term.place):
                        contents.require(column, store.title)
                    source.names.add(column)
            for node in term.formula.walk():
                if any(argument.operation == "text" for argument in node.arguments):
                    source.texts.update(node.names())
        if contents.weight != 1 and fill.role is not Role.ENTRIES:
            weight_of_tree = Term(constant(contents.weight), "the tree's weight", place)
            fill = fill._replace(weights=(*fill.weights, weight_of_tree))
        source.fills.setdefault(fill, len(source.fills))
        return Booked(source, fill)

    # Filling

    def run(self, run: Run, cache: Path | None = None) -> None:
        """The histograms of each file that holds no data are kept in the `cache` folder, and taken from there."""
        paths = self._cache_files(cache) if cache else {}
        known = {source: cached(path) for source, path in paths.items()}
        read = self._read(run, {store: each for store, each in self.sources.items() if not known.get(each)})
        for source in read.keys() & paths.keys():
            keep(paths[source], read[source])
        self._tallies = {source: known.get(source) or read[source] for source in self.sources.values()}

    def _cache_files(self, folder: Path) -> dict[Source, Path]:
        files = {store: source for store, source in self.sources.items() if isinstance(store, EventFile)}
        of_data = {file.path for file, source in files.items() if source.holds_data}
        paths = {}
        for file, source in files.items():
            path = None if file.path in of_data else cache_file(folder, file, source, self.folds)
            if path:
                paths[source] = path
        return paths

    def _read(self, run: Run, sources: Mapping[Store, Source]) -> dict[Source, Tally]:
        job = _FillingJob(list(sources.values()), self.folds)
        tasks: list[_SpanTask] = []
        for position, (store, source) in enumerate(sources.items()):
            names = sorted(source.names)
            with blaming(source.place), store.opened(names) as table:
                for span in table.spans(names):
                    needed = store.only(names, span) if isinstance(store, MemoryTable) else store
                    tasks.append(_SpanTask(position, needed, span))

        results = run.map(_fill_span, job, tasks, "Reading events")
        tallies: dict[Source, list[Tally]] = {source: [] for source in job.sources}
        for task, result in zip(tasks, results, strict=True):
            tallies[job.sources[task.source]].append(Tally.unpacked(result))
        return {source: Tally.joined(source, tallies[source]) for source in job.sources}

    # Collecting

    def filled(self, parts: Sequence[Booked]) -> Filled:
        """One histogram, from its parts."""
        return Filled.joined([self._tallies[source].histograms[source.fills[fill]] for source, fill in parts])

    def count_events(self, source: Source) -> int:
        return self._tallies[source].entries

    def overlaps(self) -> Iterator[tuple[Source, Overlap]]:
        """Those that hold an event."""
        for source, tally in self._tallies.items():
            for overlap, has_events in zip(source.overlaps, tally.overlaps, strict=True):
                if has_events:
                    yield source, overlap


def _count_operations(fill: Fill) -> int:
    return sum(len(list(term.formula.walk())) for term in fill.terms())


def _with_entry_numbers(fills: Sequence[Fill], entries: Sequence[int]) -> list[Fill]:
    """With Entry$ and Entries$ as in a TChain of tables that have so many entries."""
    total = constant(sum(entries))
    numbered = []
    first_entry = 0
    for fill, count in zip(fills, entries, strict=True):
        numbered.append(fill.substituted({"Entry$": name(LOCAL_ENTRY) + first_entry, "Entries$": total}))
        first_entry += count
    return numbered


@dataclass(frozen=True)
class _FillingJob:
    """What all tasks share. It holds no events."""

    sources: list[Source]
    folds: bool

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


class _SpanTask(NamedTuple):
    source: int
    """Its position in the job."""
    store: Store
    span: Span


def _fill_span(job: _FillingJob, task: _SpanTask) -> Array:
    source = job.sources[task.source]
    names = sorted(source.names)
    start = task.span.start
    tallies = []
    with blaming(source.place), task.store.opened(names) as table:
        for chunk in table.chunks(names, source.texts, task.span):
            columns = chunk.columns | {LOCAL_ENTRY: Column(np.arange(start, start + chunk.size))}
            tallies.append(ChunkBinning(source, Loop(columns, chunk.size), start, job.folds).tally())
            start += chunk.size
    return Tally.joined(source, tallies).packed()

"""From the keys of one `Events`, with those of its channel and of a variation, to a booked histogram."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose, listing
from hepfit.formula.tree import constant
from hepfit.inputs.bookings import Booked, Fill, Place, Role, blaming, spelled
from hepfit.inputs.event_files import EventFile, matching_files
from hepfit.inputs.events import patterns_and_tables, without_values
from hepfit.inputs.filling import Filling, Store
from hepfit.inputs.memory_tables import MemoryTable, identity_of
from hepfit.model.histogram import Histogram
from hepfit.model.joint_shape import MOST_OBSERVABLES
from hepfit.model.region import Region
from hepfit.model.shape import EVENTS, RESOLUTION
from hepfit.workspace.event_histograms import BookedEvents, GeneratedSum
from hepfit.workspace.event_values import Given, Written, edges_of, positive, region_of, term_of

SCALE_KEYS = ("cross_section", "luminosity", "generated")
WEIGHT_KEYS = ("weight", "reweight")
RESERVED_NAMES = ("x", "self", "function", "shape", "order", "edges", EVENTS, RESOLUTION)
"""They mean something else in a shape."""


@dataclass(frozen=True)
class ChannelSettings:
    """What a channel and the top level say about filling."""

    name: str
    given: Given
    """A channel's keys replace the top level's."""
    cuts: list[Written]
    """Those of both levels apply."""
    fit_range: Written | None

    @property
    def has_bins(self) -> bool:
        return "bins" in self.given or "edges" in self.given


@dataclass
class ReplacedColumn:
    """A name in `columns`. It is a slip unless some formula uses it."""

    is_used: bool = False
    names_in_use: set[str] = field(default_factory=set)


class _FilledAxis(NamedTuple):
    edges: tuple[float, ...]
    window: range
    """The bins that blinding would remove."""


class Booking:
    """Finds the tables that events name, and books their histograms in a filling."""

    def __init__(self, filling: Filling, folder: Path, files_only: bool, written: Callable[[Place], Place]) -> None:
        self._written = written
        self._filling = filling
        self._folder = folder
        self._files_only = files_only
        self._tables: dict[Hashable, MemoryTable] = {}
        self._sums: dict[Hashable, GeneratedSum] = {}
        self._histograms: dict[str, Histogram] = {}
        self.files: dict[str, list[str]] = {}
        """Those that each path, glob or URL names."""
        self.replaced_columns: dict[Place, ReplacedColumn] = {}

    def book(self, own: Given, change: Given, channel: ChannelSettings, role: Role) -> BookedEvents:
        """`own` are the keys of the events, and `change` those that a variation puts in their place."""
        inherited = {key: channel.given[key] for key in ("variable", "luminosity") if key in channel.given}
        merged = inherited | own | change
        given = {key: written for key, written in merged.items() if written.value is not None}

        reweights = [keys["reweight"] for keys in (own, change) if "reweight" in keys]
        fill = _fill_of(given, reweights, channel, role)
        if change and change.keys() <= set(WEIGHT_KEYS):
            nominal = [own[key] for key in WEIGHT_KEYS if key in own and own[key].value is not None]
            fill = fill._replace(nominal_weights=tuple(map(term_of, nominal)))
        stores = self._stores_of(given)
        for keys in (own, change):
            if "columns" in keys:
                fill = self._with_columns(fill, keys["columns"], stores[0])
        parts = self._book_in_stores(given, fill)

        has_fixed_number = "generated" in own and isinstance(own["generated"].value, Real)
        if has_fixed_number and "files" in change and "generated" not in change:
            with blaming(change["files"].place):
                raise HepfitError("other files have their own number of generated events; give `generated` here too")
        has_own_luminosity = "luminosity" in own or "luminosity" in change
        if not (has_own_luminosity or "cross_section" in given or "generated" in given):
            return BookedEvents(parts, fill, 1.0, None)

        scale = _expected_events(given)
        generated = given["generated"]
        if isinstance(generated.value, Mapping) and "histogram" in generated.value:
            return BookedEvents(parts, fill, scale, self._stored_sums(generated, stores))
        if isinstance(generated.value, Mapping):
            tree, formula = _keys_of_generated(generated, "tree", "sum")
            summed = self._book_generated(formula, given | {"tree": tree})
            return BookedEvents(parts, fill, scale, summed._replace(is_kept_apart=True))
        if not isinstance(generated.value, str):
            return BookedEvents(parts, fill, scale / positive(generated), None)
        # Another tree of the same files holds the same generated events, though it may keep other ones.
        counted = given if "files" in change or "generated" in change else own
        return BookedEvents(parts, fill, scale, self._book_generated(generated, counted))

    def _with_columns(self, fill: Fill, written: Written, store: Store) -> Fill:
        columns, place = written
        with blaming(place):
            if not isinstance(columns, Mapping):
                raise HepfitError(f"write {{name: formula}}, as in {{pt: pt_up}}, not {without_values(columns):.60}")
            fill = self._filling.without_aliases(store, fill, kept=columns)
            names = fill.names()
            formulas = {}
            for name, text in columns.items():
                column = self.replaced_columns.setdefault(self._written((*place, name)), ReplacedColumn())
                column.is_used |= name in names
                column.names_in_use |= names
                formulas[name] = term_of(Written(text, (*place, name))).formula
            return fill.substituted(formulas)

    def _book_generated(self, generated: Written, counted: Given) -> GeneratedSum:
        """Once for all the histograms of a sample."""
        key = str(generated.value), *self._stores_of(counted)
        if key not in self._sums:
            self._sums[key] = self._book_sum(generated, counted)
        return self._sums[key]

    def _book_sum(self, generated: Written, counted: Given) -> GeneratedSum:
        """As a histogram of the constant 1, in one bin around it."""
        term = term_of(generated)
        one = replace(term, formula=constant(1))
        names = term.formula.names()
        if term.text.strip() == "Entries$":
            role, weight = Role.ENTRIES, one
        elif names and "Entries$" not in names:
            role, weight = Role.SUM_OF_WEIGHTS, term
        else:
            with blaming(term.place):
                raise HepfitError("write a number without quotes, Entries$, or a formula of columns")
        fill = Fill(role, channel="", variable=one, edges=(0.0, 2.0), cuts=(), weights=(weight,))
        return GeneratedSum(self._book_in_stores(counted, fill), term.place)

    def _stored_sums(self, generated: Written, stores: Sequence[Store]) -> GeneratedSum:
        """From one bin of a histogram that each file has."""
        name, which_bin = _keys_of_generated(generated, "histogram", "bin")
        sums = []
        for store in stores:
            with blaming(name.place):
                if not isinstance(store, EventFile):
                    raise HepfitError(f"{store.title} holds no histogram; give `generated` as a number")
                path = f"{store.path}:{name.value}"
                if path not in self._histograms:
                    self._histograms[path] = Histogram.read(path)
            with blaming(which_bin.place):
                sums.append(_content(self._histograms[path], which_bin.value))
        return GeneratedSum(sums, generated.place, is_kept_apart=True)

    def _book_in_stores(self, given: Given, fill: Fill) -> list[Booked]:
        blamed = given.get("tree", given["files"])
        return self._filling.book(self._stores_of(given), fill, blamed.place)

    def _stores_of(self, given: Given) -> list[Store]:
        if "files" not in given:
            raise HepfitError("`files` is empty; give a path")
        files = given["files"]
        tree, place_of_tree = given.get("tree", Written(None, files.place))
        with blaming(place_of_tree):
            if not isinstance(tree, str | None):
                raise HepfitError(f"the name of a tree is text, not {without_values(tree):.60}; quote it")

        stores: list[Store] = []
        with blaming(files.place):
            for item in patterns_and_tables(files.value):
                if isinstance(item, str):
                    stores += [EventFile(path, tree) for path in self._files_of(item)]
                    continue
                stores.append(self._table_of(item, files.place))
                if tree is not None:
                    with blaming(place_of_tree):
                        raise HepfitError(f"{MemoryTable.title} has no tree {tree!r}; leave `tree` out")
            _refuse_repeats(stores)
        return stores

    def _files_of(self, pattern: str) -> list[str]:
        if pattern not in self.files:
            self.files[pattern] = matching_files(pattern, self._folder)
        return self.files[pattern]

    def _table_of(self, table: object, place: Place) -> MemoryTable:
        if self._files_only:
            raise HepfitError("`files` must be a path or a list of paths, not a mapping; name a tree with `tree`")
        identity = identity_of(table)
        if identity not in self._tables:
            self._tables[identity] = MemoryTable.of(table, f"the table at {spelled(self._written(place)[:-1])}")
        return self._tables[identity]


def _refuse_repeats(stores: Sequence[Store]) -> None:
    for store, count in Counter(stores).items():
        if count > 1:
            what = f"the file {store.title}" if isinstance(store, EventFile) else store.title
            raise HepfitError(f"{what} is named twice, which would count its events twice; name it once")


def _keys_of_generated(generated: Written, first: str, second: str) -> tuple[Written, Written]:
    keys, place = generated
    if not isinstance(keys, Mapping) or set(keys) != {first, second}:
        with blaming(place):
            raise HepfitError("write it as {tree: Runs, sum: genEventSumw}, or as {histogram: cutflow, bin: 1}")
    return Written(keys[first], (*place, first)), Written(keys[second], (*place, second))


def _content(histogram: Histogram, which: object) -> float:
    """Of the bin with this label, or with this number as ROOT counts, from 1."""
    if isinstance(which, str):
        choose("label of a bin", which, histogram.labels)
        return float(histogram.values[histogram.labels.index(which)])
    if type(which) is not int or not 1 <= which <= len(histogram):
        raise HepfitError(f"give a bin's label, or its number from 1 to {len(histogram)}, not {which!r:.60}")
    return float(histogram.values[which - 1])


def _expected_events(given: Given) -> float:
    missing = [key for key in SCALE_KEYS if key not in given]
    if missing:
        raise HepfitError(f"the scale is cross_section * luminosity / generated; give {listing(missing)} too")
    return positive(given["cross_section"]) * positive(given["luminosity"])


def _fill_of(given: Given, reweights: Sequence[Written], channel: ChannelSettings, role: Role) -> Fill:
    if "variable" not in given:
        raise HepfitError("events need a `variable` to fill; give the channel one")
    variable = term_of(given["variable"])

    window = channel.given.get("window") if role is Role.DATA else None
    if channel.has_bins:
        axis = _binned_axis(channel, window)
    elif role is Role.DATA:
        axis = _unbinned_axis(fit_range_of(channel), window)
    else:
        raise HepfitError(
            "the events of a sample need `bins`, as [number, lower, upper], or `edges`; give the channel one, "
            "or make the sample a Shape, as all samples of an unbinned channel are"
        )

    cuts = list(channel.cuts)
    if "cut" in given:
        cuts.append(given["cut"])
    weights = list(reweights)
    if "weight" in given:
        weights.insert(0, given["weight"])
    others = ranges_of_observables(channel)
    for (name, place), (lower, upper) in others:
        cuts.append(Written(f"{name} >= {lower!r} && {name} <= {upper!r}", place))
    return Fill(
        role,
        channel.name,
        variable,
        axis.edges,
        cuts=tuple(map(term_of, cuts)),
        weights=tuple(map(term_of, weights)),
        window=axis.window,
        keeps_events=not channel.has_bins,
        others=tuple(term_of(name) for name, _ in others),
    )


def ranges_of_observables(channel: ChannelSettings) -> list[tuple[Written, Region]]:
    """The name and the range of each further observable."""
    if "observables" not in channel.given:
        return []
    written, place = channel.given["observables"]
    with blaming(place):
        if not isinstance(written, Mapping) or not len(written) < MOST_OBSERVABLES:
            raise HepfitError(f"give up to {MOST_OBSERVABLES - 1} columns with their ranges, as in {{t: [0, 10]}}")
        if written and channel.has_bins:
            raise HepfitError("further observables need unbinned data; leave `bins` and `edges` out")
    first = channel.given.get("variable")
    ranges = []
    for name, ends in written.items():
        with blaming((*place, name)):
            if not isinstance(name, str) or not name.isidentifier() or name in RESERVED_NAMES:
                raise HepfitError("an observable cannot have this name; give it another in the events' `columns`")
            if first and name == first.value:
                raise HepfitError("it is the `variable`, whose range is the `fit_range`; list only the further ones")
            ranges.append((Written(name, (*place, name)), Region.of(ends, "its range")))
    return ranges


def fit_range_of(channel: ChannelSettings) -> Region:
    """The range of a channel's unbinned data."""
    if channel.fit_range is None:
        raise HepfitError(
            "events need a range or bins; give `fit_range` at the top level for an unbinned channel, "
            "or else `bins`, as [number, lower, upper], or `edges`"
        )
    return region_of(channel.fit_range, "the fit range")


def _binned_axis(channel: ChannelSettings, window: Written | None) -> _FilledAxis:
    edges = edges_of(channel.given)
    hidden = range(0)
    if window is not None:
        with blaming(window.place):
            touched = np.flatnonzero(region_of(window, "the window").touched(edges))
        hidden = range(touched[0], touched[-1] + 1)
    return _FilledAxis(tuple(edges.tolist()), hidden)


def _unbinned_axis(fit_range: Region, window: Written | None) -> _FilledAxis:
    """The fit range, cut at the exact ends of the window."""
    lower = fit_range.lower
    upper = float(np.nextafter(fit_range.upper, np.inf))  # the range holds its upper end, which a bin does not
    if window is None:
        return _FilledAxis((lower, upper), range(0))
    ends = region_of(window, "the window")
    start = min(max(ends.lower, lower), upper)
    stop = upper if ends.upper >= fit_range.upper else max(ends.upper, lower)
    edges = sorted({lower, start, stop, upper})
    return _FilledAxis(tuple(edges), range(edges.index(start), edges.index(stop)))

"""The values that describe events in a short form, each checked at the place where it was written."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.formula.parser import parse_columns
from hepfit.formula.tree import constant
from hepfit.inputs.bookings import Place, Term, blaming
from hepfit.inputs.events import KEYS, Events, is_events, without_values
from hepfit.inputs.histograms import is_numbers, numbers
from hepfit.model.histogram import finite
from hepfit.model.region import Region
from hepfit.results import Array
from hepfit.workspace.effects import Varied

MAX_BINS = 100_000


class Written(NamedTuple):
    """A value that is yet to be checked, and where it was written."""

    value: object
    place: Place


Given = dict[str, Written]
"""Settings by key."""


def given_keys(source: Events | Mapping[str, object], place: Place) -> Given:
    if isinstance(source, Events):
        source = {key: value for key, value in vars(source).items() if value is not None}
    given = {}
    for key, value in source.items():
        with blaming((*place, key)):
            choose("key", key, KEYS)
        given[key] = Written(value, (*place, key))
    return given


def term_of(formula: Written) -> Term:
    value, place = formula
    with blaming(place):
        if isinstance(value, str):
            return Term(parse_columns(value), value, place)
        if hasattr(value, "__len__"):  # it is not quoted, since it may hold blinded events
            raise HepfitError(
                f"a formula is text or a number, not a {type(value).__name__}; "
                "to use an array, make it a column of the events and give its name"
            )
        return Term(constant(finite(value, "a formula, if not text,")), str(value), place)


def positive(written: Written) -> float:
    key = str(written.place[-1])
    with blaming(written.place):
        if not isinstance(written.value, Real):
            raise HepfitError(f"{key} must be a number, not {without_values(written.value):.60}")
        number = finite(written.value, key)
        if number <= 0:
            raise HepfitError(f"it must be positive, not {number:g}")
    return number


def region_of(written: Written, what: str) -> Region:
    with blaming(written.place):
        return Region.of(written.value, what)


def edges_of(channel: Given) -> Array:
    """The edges of a channel that has `bins` or `edges`."""
    if "bins" in channel and "edges" in channel:
        raise HepfitError("events need either `bins`, as [number, lower, upper], or `edges`; give the channel one")
    key = "bins" if "bins" in channel else "edges"
    with blaming(channel[key].place):
        edges = numbers(channel[key].value, key)
        if key == "bins":
            edges = _even_edges(edges)
        if len(edges) < 2 or not np.isfinite(edges).all() or not np.all(np.diff(edges) > 0):
            raise HepfitError("the edges must be two or more finite numbers, in rising order")
    return edges


def _even_edges(bins: Array) -> Array:
    if len(bins) == 3 and np.isfinite(bins).all():
        number, lower, upper = bins
        if number == int(number) and 0 < number <= MAX_BINS:
            return np.linspace(lower, upper, int(number) + 1)
    raise HepfitError(f"write [number, lower, upper], with up to {MAX_BINS:,} bins, or else give `edges`")


def replaced(value: object, place: Place, leaf: Callable[[object, Place], object]) -> Any:
    """A copy of nested dicts and lists. `leaf` returns what it is given, to have that searched."""
    replacement = leaf(value, place)
    if replacement is not value:
        return replacement
    if isinstance(value, dict):
        return {key: replaced(item, (*place, key), leaf) for key, item in value.items()}
    if isinstance(value, Varied):
        return Varied(replaced(value.sources, place, leaf))
    if is_numbers(value):  # counts keep their identity, for blinding
        return value
    if type(value) is list or type(value) is tuple:
        items = [replaced(item, (*place, index), leaf) for index, item in enumerate(value)]
        return type(value)(items)
    return value


def count_events(source: object) -> int:
    """How many `Events` it holds."""
    if is_events(source):
        return 1
    if isinstance(source, dict):
        return sum(map(count_events, source.values()))
    if isinstance(source, list | tuple):
        return sum(map(count_events, source))
    return 0

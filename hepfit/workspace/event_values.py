"""The values that describe events in a short form, each checked at the place where it was written."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.formula.parser import parse_columns
from hepfit.formula.tree import constant
from hepfit.inputs.bookings import Place, Term, blaming
from hepfit.inputs.events import KEYS, Events, is_events
from hepfit.inputs.histograms import is_numbers, numbers
from hepfit.model.histogram import finite
from hepfit.workspace.short_form import Varied

MAX_BINS = 100_000

Given = dict[str, tuple[Any, Place]]
"""Settings by key, each with the place where it was written."""


def given_keys(source: Any, place: Place) -> Given:
    written = (
        {key: value for key, value in vars(source).items() if value is not None}
        if isinstance(source, Events)
        else source
    )
    for key in written:
        with blaming((*place, key)):
            choose("key", key, KEYS)
    return {key: (value, (*place, key)) for key, value in written.items()}


def term_of(text: Any, place: Place) -> Term:
    with blaming(place):
        return Term(
            parse_columns(text) if isinstance(text, str) else constant(finite(text, "a formula, if not text,")),
            str(text),
            place,
        )


def positive(value: Any, place: Place) -> float:
    with blaming(place):
        if finite(value, str(place[-1])) <= 0:
            raise HepfitError(f"it must be positive, not {value:g}")
    return float(value)


def edges_of(channel: Given) -> tuple[float, ...]:
    if ("bins" in channel) == ("edges" in channel):
        raise HepfitError("events need either `bins`, as [number, lower, upper], or `edges`; give the channel one")
    key = "bins" if "bins" in channel else "edges"
    with blaming(channel[key][1]):
        edges = numbers(channel[key][0], key)
        if key == "bins":
            if len(edges) != 3 or not np.isfinite(edges).all() or edges[0] % 1 or not 0 < edges[0] <= MAX_BINS:
                raise HepfitError(f"write [number, lower, upper], with up to {MAX_BINS:,} bins, or else give `edges`")
            edges = np.linspace(edges[1], edges[2], int(edges[0]) + 1)
        if len(edges) < 2 or not np.isfinite(edges).all() or not np.all(np.diff(edges) > 0):
            raise HepfitError("the edges must be two or more finite numbers, in rising order")
    return tuple(edges.tolist())


def replaced(value: Any, place: Place, leaf: Callable[[Any, Place], Any]) -> Any:
    """A copy of nested dicts and lists. `leaf` returns what it is given, to have that searched."""
    if (new := leaf(value, place)) is not value:
        return new
    if isinstance(value, dict):
        return {key: replaced(item, (*place, key), leaf) for key, item in value.items()}
    if type(value) in (list, tuple) and not is_numbers(value):  # counts keep their identity, for blinding
        return type(value)(replaced(item, (*place, i), leaf) for i, item in enumerate(value))
    return Varied(replaced(value.sources, place, leaf)) if isinstance(value, Varied) else value


def count_events(source: Any) -> int:
    """How many `Events` it holds."""
    if is_events(source):
        return 1
    inside = source.values() if isinstance(source, dict) else source if isinstance(source, list | tuple) else ()
    return sum(map(count_events, inside))

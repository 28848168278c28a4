"""The counts that a config writes out as its data, which a blinded run must never show."""

import difflib
import re
from collections.abc import Iterator
from numbers import Real
from typing import Any

from hepfit.config.document import Document, split_at_channel
from hepfit.inputs.bookings import Place
from hepfit.inputs.histograms import is_pair

HISTOGRAM_KEYS = ("data", "signal", "background", "systematics")
HIDDEN = "blinded"
LEAST_LIKENESS = 0.7
"""Of a misspelt key to the right one, as difflib measures it."""
DATA_IN_TEXT = re.compile(r"\bdata\s*:\s*(\[|\d+\n)", re.IGNORECASE)


def may_be_blinded(config: dict[str, Any]) -> bool:
    """Whether it asks for blinding, if only with a slip."""
    return any(value is not False for key, value in config.items() if _is_like("blind", key))


def refuse_strays(document: Document) -> None:
    """Stop at data that stand, or that an alias repeats, where a message or a result would quote them."""
    if document.data.get("blind", True) in (None, []):
        document.report(("blind",), "it is empty; write true, false, or a list of the names of channels")
    for place, value in _entries(document.data, ()):
        if place[-1] in ("data", "Data") and not _is_own_place(place) and _is_histogram(value):
            document.report(place, "data belong at the top level or directly in a channel; mend the indentation")
        if isinstance(value, str) and DATA_IN_TEXT.search(value):
            document.report(place, "a line of data has become part of this text; mend the indentation")
    for place, counts in _counts(document.data):
        for other in _stray_copies(document, place, counts):
            document.report(other, "an alias repeats blinded data here, which would show them; write another value")
    document.raise_problems()


def _stray_copies(document: Document, place: Place, counts: object) -> list[Place]:
    """Blinding follows a whole list of counts into a histogram, but not into other keys, and no single count."""
    copies = document.places_of(place)
    if not isinstance(counts, list):
        return [copy for copy in copies if not _is_own_place(copy)]
    strays = [copy for copy in copies if copy != place and _key_of(copy) not in HISTOGRAM_KEYS]
    for index in range(len(counts)):
        strays += [copy for copy in document.places_of((*place, index)) if copy[:-1] not in copies]
    return strays


def without_counts(config: dict[str, Any]) -> dict[str, Any]:
    """The config for an echo: without its data, wherever aliases have put them."""
    secret = {id(counts) for _, counts in _counts(config) if isinstance(counts, list)}

    def cleaned(value: object, place: Place) -> object:
        is_written_data = _is_own_place(place) and isinstance(value, list | Real)
        if is_written_data or id(value) in secret:
            return HIDDEN
        if isinstance(value, dict):
            return {key: cleaned(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item, (*place, index)) for index, item in enumerate(value)]
        return value

    return {key: cleaned(value, (key,)) for key, value in config.items()}


def _is_own_place(place: Place) -> bool:
    """Whether this is the key `data`, even misspelt, at the top level or in a channel."""
    _, keys = split_at_channel(place)
    return len(keys) == 1 and _is_like("data", keys[0])


def _is_like(word: str, key: object) -> bool:
    return bool(difflib.get_close_matches(word, [str(key).lower()], cutoff=LEAST_LIKENESS))


def _is_histogram(value: object) -> bool:
    """Whether a value under the key `data` may be counts, and is not a channel or a parameter of that name."""
    return not isinstance(value, dict) or "files" in value


def _key_of(place: Place) -> str | int:
    """The key of the top level, or of a channel, that a place lies under."""
    _, keys = split_at_channel(place)
    return keys[0] if keys else "channels"


def _entries(value: object, place: Place) -> Iterator[tuple[Place, object]]:
    """Everything inside a value, with its place."""
    children: dict[str | int, object] = {}
    if isinstance(value, dict):
        children = value
    elif isinstance(value, list):
        children = dict(enumerate(value))
    for key, item in children.items():
        yield (*place, key), item
        yield from _entries(item, (*place, key))


def _is_count(value: object) -> bool:
    """Whether it is a number, or text that names no histogram and so is a number with a slip."""
    return isinstance(value, Real) or (isinstance(value, str) and ":" not in value)


def _counts(config: dict[str, Any]) -> Iterator[tuple[Place, object]]:
    """Each list of counts in the data, and each lone count."""
    for place, value in _entries(config, ()):
        if not _is_own_place(place):
            continue
        if _is_count(value):
            yield place, value
        else:
            yield from _lists_of_counts(value, place)


def _lists_of_counts(value: object, place: Place) -> Iterator[tuple[Place, object]]:
    if not isinstance(value, list) or not value:
        return
    if is_pair(value):
        counts, edges = value
        if len(edges) == len(counts) + 1:  # the edges are no secret
            yield (*place, 0), counts
            return
    may_be_histogram_and_weight = len(value) == 2 and not _is_count(value[0])
    if any(_is_count(item) for item in value) and not may_be_histogram_and_weight:
        yield place, value
        return
    for index, part in enumerate(value):
        yield from _lists_of_counts(part, (*place, index))

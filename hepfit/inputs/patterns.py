"""Fields in braces, as in 'file.root:{sample}_jes_{side}' or 'btag_B{0..5}', and what they stand for."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from hepfit.errors import HepfitError
from hepfit.inputs.events import Events
from hepfit.inputs.histograms import is_numbers

FIELD = re.compile(r"\{([^{}]*)\}")
RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")
SIDES = {"hi": "up", "lo": "down"}
OTHER_SIDES = ("up", "down", "dn", "high", "low")
MOST_MEMBERS = 2000


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """With every text in it changed. What has not changed stays the same object, so that blinding still knows it."""
    if isinstance(value, str | os.PathLike):
        text = change(os.fspath(value))
        return value if text == os.fspath(value) else text
    if isinstance(value, Events):
        keys = with_texts(vars(value), change)
        return value if keys is vars(value) else replace(value, **keys)
    if type(value) is dict:
        items = {key: item if _is_table(key, item) else with_texts(item, change) for key, item in value.items()}
        return value if all(items[key] is value[key] for key in value) else items
    if type(value) in (list, tuple) and not is_numbers(value):
        parts = [with_texts(item, change) for item in value]
        return value if all(new is old for new, old in zip(parts, value, strict=True)) else type(value)(parts)
    return value


def _is_table(key: object, item: object) -> bool:
    """Whether it holds events in memory, whose texts are data."""
    items = item if isinstance(item, list | tuple) else [item]
    return key == "files" and any(isinstance(each, Mapping) for each in items)


def fields_in(value: object) -> list[str]:
    """What stands in braces anywhere in it, each once."""
    found: list[str] = []

    def note(text: str) -> str:
        found.extend(FIELD.findall(text))
        return text

    with_texts(value, note)
    return list(dict.fromkeys(found))


def filled(value: Any, words: Mapping[str, str]) -> Any:
    """With these fields replaced by their words. Any others stay."""
    return with_texts(value, lambda text: FIELD.sub(lambda field: words.get(field[1], field[0]), text))


def side_words(value: object, side: str) -> dict[str, str]:
    """What its fields stand for on the side "hi" or "lo": `{side}` for up and down, `{side=Up,Down}` for those."""
    words = {}
    for field in fields_in(value):
        name, has_words, given = field.partition("=")
        if not has_words:
            if name == "side":
                words[field] = SIDES[side]
            continue
        pair = [word.strip() for word in given.split(",")]
        if name != "side" or len(pair) != 2 or len(set(pair)) != 2:
            raise HepfitError(f"{{{field}}} does not name two sides; write it as {{side=Up,Down}}, hi first")
        words[field] = dict(zip(SIDES, pair, strict=True))[side]
    return words


def choices(value: object) -> list[dict[str, str]]:
    """Each way to fill in its ranges, such as `{0..5}` or `{01..12}`, and its lists, such as `{JES,JER}`.

    Ways that differ only in a list of sides, such as `{up,down}`, follow each other.
    """
    with_texts(value, _with_distinct_choices)
    ways: list[dict[str, str]] = [{}]
    for field in sorted(fields_in(value), key=_lists_sides):
        words = _words_of(field)
        if len(ways) * len(words) > MOST_MEMBERS:
            raise _too_many()
        if words:
            ways = [way | {field: word} for way in ways for word in words]
    return ways


def _with_distinct_choices(text: str) -> str:
    fields = FIELD.findall(text)
    for field in dict.fromkeys(fields):
        if fields.count(field) > 1 and _words_of(field):
            raise HepfitError(
                f"{text!r:.80} has {{{field}}} twice, which may mean in step or in every combination; for every "
                "combination spell one differently, as {0,1,2} for {0..2} or {down,up} for {up,down}, "
                "and otherwise list the members"
            )
    return text


def _lists_sides(field: str) -> bool:
    return any(word.lower().strip("_") in OTHER_SIDES for word in _words_of(field))


def _words_of(field: str) -> list[str]:
    if "," in field and "=" not in field:
        return [word.strip() for word in field.split(",")]
    ends = RANGE.fullmatch(field)
    if not ends:
        return []
    first, last = int(ends[1]), int(ends[2])
    if last < first:
        raise HepfitError(f"{{{field}}} is empty; put the lower end first")
    if last - first >= MOST_MEMBERS:
        raise _too_many()
    return [str(number).zfill(len(ends[1])) for number in range(first, last + 1)]


def _too_many() -> HepfitError:
    return HepfitError(f"its braces make over {MOST_MEMBERS:,} members; make the ranges shorter")

"""From a datacard's file to a `Card`: its lines, and the table that ends with `rate`."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hepfit.disk import reading
from hepfit.errors import HepfitError, choose, located
from hepfit.formats.datacard.card import COUNTED, FROM_HISTOGRAM, Card, CardColumn, Rate, Shapes
from hepfit.formats.datacard.statements import read_statement
from hepfit.formats.datacard.words import checked, number, require_words
from hepfit.model.sample import refuse_repeats

MAX_BYTES = 50_000_000
KEYWORDS = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")


class Line(NamedTuple):
    place: str
    words: list[str]


Header = dict[str, list[Line]]
"""The lines up to `rate` by their first word, which they are without."""


def parse(path: Path, folder: Path, prefix: str = "") -> Card:
    """The card in a file. Its histograms are in `folder`, and `prefix` goes before the number of each line."""
    card = Card(folder=folder)
    lines = _lines(_text(path, prefix), prefix)
    header = _header(card, lines, prefix)
    _read_table(card, header)
    _read_observation(card, header)
    _read_shapes(card, header)
    kinds = []
    for place, words in lines:
        with located(place):
            read_statement(card, place, words)
        _name, kind, *_ = words
        kinds.append(kind)
    _check_count(header, "imax", len(card.channels), "channels")
    _check_count(header, "jmax", len(card.is_signal) - 1, "processes less one")
    if "edit" not in kinds:
        _check_count(header, "kmax", len(card.nuisances) + kinds.count("param"), "nuisances")
    return card


def _text(path: Path, prefix: str) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path):
        try:
            with opener(path, "rb") as file:
                content = file.read(MAX_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise HepfitError(f"{prefix}it cannot be unpacked ({error}); copy it again, or take off .gz") from None
    if len(content) > MAX_BYTES:
        raise HepfitError(f"{prefix}it has more than {MAX_BYTES:,} bytes, the most for a datacard; split it")
    return content.decode(json.detect_encoding(content), "replace")


def _lines(text: str, prefix: str) -> Iterator[Line]:
    """The lines that are neither empty, a comment nor a rule."""
    for line_number, content in enumerate(re.split(r"\r\n?|\n", text), start=1):
        before_comment, _, _ = content.partition("#")
        words = before_comment.split()
        if not words:
            continue
        is_rule = words[0].startswith("--") or words == ["-"]
        if not is_rule:
            yield Line(f"{prefix}line {line_number}", words)


def _header(card: Card, lines: Iterator[Line], prefix: str) -> Header:
    """Text above the first keyword is a title."""
    header: Header = {key: [] for key in KEYWORDS}
    for place, (first, *words) in lines:
        key = first.lower()
        if key not in header and not any(header.values()):
            if first != "Combination":
                card.notes.append(f"{place}, which starts with {first!r:.40}, is taken as a title")
            continue
        with located(place):
            if not first[0].isalpha():  # it may go on with blinded observations
                raise HepfitError("it starts with no keyword; keep each of the table's rows in one line")
            choose("keyword before the 'rate' line:", key, KEYWORDS)
            if not words:
                raise HepfitError(f"nothing follows {first!r}; give its values")
        header[key].append(Line(place, words))
        if key == "rate":
            return header
    raise HepfitError(
        f"{prefix}it has no 'rate' line; a datacard needs 'bin', two 'process' lines and 'rate', split by spaces"
    )


def _read_table(card: Card, header: Header) -> None:
    (rates,) = header["rate"]
    if len(header["process"]) != 2 or len(header["bin"]) not in (1, 2) or len(header["observation"]) > 1:
        raise HepfitError(
            f"{rates.place}: 'rate' must follow one 'bin' and two 'process' lines (names and numbers), "
            "with at most one more 'bin' and one 'observation' above them"
        )
    names, indices = header["process"]
    if all(re.fullmatch(r"[-+]?\d+", word) for word in names.words):
        names, indices = indices, names
    declared = header["bin"][0]  # the line that lists the channels
    channels = header["bin"][-1]  # the line that gives each column's; a card may have only this one
    for place, words in (names, indices, rates):
        if len(words) != len(channels.words):
            raise HepfitError(
                f"{place}: it has {len(words)} entries, but 'bin' in {channels.place} has {len(channels.words)}; "
                "give one for each column"
            )
    with located(declared.place):
        card.channels = [checked(word) for word in declared.words]
        if declared is channels:
            card.channels = list(dict.fromkeys(card.channels))
        refuse_repeats(card.channels, "channel")
    known = dict.fromkeys(card.channels)
    for channel, process, index, rate in zip(channels.words, names.words, indices.words, rates.words, strict=True):
        with located(channels.place):
            choose("channel", channel, known)
        with located(names.place):
            column = CardColumn(channel, checked(process))
            if column in card.rates:
                raise HepfitError(f"process {process!r} appears twice in channel {channel!r}; merge or rename them")
        with located(indices.place):
            signal = number(index, "a process's number") <= 0
            if card.is_signal.setdefault(process, signal) != signal:
                raise HepfitError(f"{process!r} is both signal (0 or less) and background; number it as one of them")
        with located(rates.place):
            card.rates[column] = Rate(rates.place, number(rate, "a rate"))


def _read_observation(card: Card, header: Header) -> None:
    for place, words in header["observation"]:
        with located(place):
            if len(words) != len(card.channels):
                raise HepfitError(f"it has {len(words)} entries for {len(card.channels)} channels; give one for each")
            for channel, word in zip(card.channels, words, strict=True):
                card.observed[channel] = _count(channel, word)


def _count(channel: str, word: str) -> float:
    """An observation. It may be blinded, so no message quotes it."""
    with suppress(HepfitError):
        count = number(word, "an observation")
        if count >= 0 or count == FROM_HISTOGRAM:
            return count
    raise HepfitError(f"the observation of {channel!r} is no count; write it like 12, or -1 for the histogram's total")


def _read_shapes(card: Card, header: Header) -> None:
    for place, words in header["shapes"]:
        with located(place):
            only_counted = words[2:3] == [COUNTED.file]
            fewest = 3 if only_counted else 4
            require_words(words, fewest, 5, "shapes process channel file name [variation]")
            process, channel, *source = words
            column = CardColumn(channel, process)
            if column in card.shapes:
                raise HepfitError(f"process {process!r} in channel {channel!r} has shapes already; keep one line")
            card.shapes[column] = Shapes(place, card.folder, *source)


def _check_count(header: Header, key: str, count: int, what: str) -> None:
    for place, (stated, *_) in header[key]:
        with located(place):
            if stated != "*" and number(stated, key) != count:
                raise HepfitError(f"{key} is {stated}, but the number of {what} is {count}; mend it, or write *")

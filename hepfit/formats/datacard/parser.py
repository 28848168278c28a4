"""From a datacard's bytes to a `Card`: its lines, and the table that ends with `rate`."""

import json
import re
from collections.abc import Iterator

from hepfit.errors import HepfitError, choose, located
from hepfit.formats.datacard.card import Card, Shapes, checked, number, require_words
from hepfit.formats.datacard.statements import read_statement
from hepfit.model.sample import refuse_repeats

MAX_BYTES = 50_000_000
KEYWORDS = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")

Line = tuple[int, list[str]]
"""A line's number and its words."""


def parse(content: bytes) -> Card:
    if len(content) > MAX_BYTES:
        raise HepfitError(f"it has more than {MAX_BYTES:,} bytes, the most for a datacard; split it")
    card, lines = Card(), _lines(content.decode(json.detect_encoding(content), "replace"))
    header = _header(card, lines)
    _table(card, header)
    nuisances, edited = 0, False
    for line, words in lines:
        with located(f"line {line}"):
            read_statement(card, line, words)
        nuisances += words[1] == "param"
        edited |= words[1] == "edit"
    counts = {
        "imax": (len(card.channels), "channels"),
        "jmax": (len(card.is_signal) - 1, "processes less one"),
        **({} if edited else {"kmax": (nuisances + len(card.nuisances), "nuisances")}),
    }
    for key, (count, what) in counts.items():
        for line, words in header[key]:
            with located(f"line {line}"):
                if words[0] != "*" and number(words[0], key) != count:
                    raise HepfitError(f"{key} is {words[0]}, but the number of {what} is {count}; mend it, or write *")
    return card


def _lines(text: str) -> Iterator[Line]:
    """The lines that are neither empty, a comment nor a rule."""
    for line, content in enumerate(re.split(r"\r\n?|\n", text), start=1):
        words = content.partition("#")[0].split()
        if words and not words[0].startswith("--") and words != ["-"]:
            yield line, words


def _header(card: Card, lines: Iterator[Line]) -> dict[str, list[Line]]:
    """The lines up to `rate`, by their first word. Text above the first of them is a title."""
    header: dict[str, list[Line]] = {key: [] for key in KEYWORDS}
    for line, (first, *words) in lines:
        key = first.lower()
        if key not in header and not any(header.values()):
            if first != "Combination":
                card.notes.append(f"line {line}, which starts with {first!r:.40}, is taken as a title")
            continue
        with located(f"line {line}"):
            choose("keyword before the 'rate' line:", key, KEYWORDS)
            if not words:
                raise HepfitError(f"nothing follows {first!r}; give its values")
        header[key].append((line, words))
        if key == "rate":
            return header
    raise HepfitError("it has no 'rate' line; a datacard needs 'bin', two 'process' lines and 'rate', split by spaces")


def _table(card: Card, header: dict[str, list[Line]]) -> None:
    card.rate_line, rates = header["rate"][0]
    if len(header["process"]) != 2 or len(header["bin"]) not in (1, 2) or len(header["observation"]) > 1:
        raise HepfitError(
            f"line {card.rate_line}: 'rate' must follow one 'bin' and two 'process' lines (names and numbers), "
            "with at most one more 'bin' and one 'observation' above them"
        )
    names, indices = header["process"]
    if all(re.fullmatch(r"[-+]?\d+", word) for word in names[1]):
        names, indices = indices, names
    line, channels = header["bin"][-1]
    for other, words in (names, indices, header["rate"][0]):
        if len(words) != len(channels):
            raise HepfitError(
                f"line {other}: it has {len(words)} entries, but 'bin' in line {line} has {len(channels)}; "
                "give one for each column"
            )
    with located(f"line {header['bin'][0][0]}"):
        card.channels = list(map(checked, header["bin"][0][1] if header["bin"][1:] else dict.fromkeys(channels)))
        refuse_repeats(card.channels, "channel")
    for channel, process, index, rate in zip(channels, names[1], indices[1], rates, strict=True):
        with located(f"line {line}"):
            choose("channel", channel, card.channels)
        with located(f"line {names[0]}"):
            if (channel, checked(process)) in card.rates:
                raise HepfitError(f"process {process!r} appears twice in channel {channel!r}; merge or rename them")
        with located(f"line {indices[0]}"):
            signal = number(index, "a process's number") <= 0
            if card.is_signal.setdefault(process, signal) != signal:
                raise HepfitError(f"{process!r} is both signal (0 or less) and background; number it as one of them")
        with located(f"line {card.rate_line}"):
            card.rates[channel, process] = _total(rate, "a rate")
    for line, words in header["observation"]:
        with located(f"line {line}"):
            if len(words) != len(card.channels):
                raise HepfitError(f"it has {len(words)} entries for {len(card.channels)} channels; give one for each")
            card.observed = {c: _total(word, "an observation") for c, word in zip(card.channels, words, strict=True)}
    for line, words in header["shapes"]:
        with located(f"line {line}"):
            require_words(words, 3 if words[2:3] == ["FAKE"] else 4, 5, "shapes process channel file name [variation]")
            if (words[1], words[0]) in card.shapes:
                raise HepfitError(f"process {words[0]!r} in channel {words[1]!r} has shapes already; keep one line")
            card.shapes[words[1], words[0]] = Shapes(line, *words[2:])


def _total(word: str, what: str) -> float:
    if (value := number(word, what)) < 0 and value != -1:
        raise HepfitError(f"{what} cannot be {word}; give zero or more, or -1 for the histogram's total")
    return value

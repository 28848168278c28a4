"""Finding the header of a text table.

The columns that the analysis names tell which line is the header, and the header tells the separator. Nothing is
guessed from the rows.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TextIO

from hepfit.errors import HepfitError

SEPARATORS = (",", ";", "\t", "|", ":")
SPACES = " "
"""Stands for any run of spaces and tabs."""
MOST_LINES_ABOVE = 1000
MOST_CHARACTERS = 10_000_000
"""In one line."""

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
ROOT_TYPE = re.compile(r"/[BbSsIiLlGgFfDdOC]$")
"""As in `mass/F`, the header of TTree::ReadFile."""
SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)")
COMMENT_AFTER_NUMBER = re.compile(r'(?<=\d)[ \t]+#[^"\n]*$', re.MULTILINE)


def is_comment_line(line: str) -> bool:
    return line.lstrip().startswith("#") and not SPREADSHEET_ERROR.match(line.lstrip())


def cells_of(line: str, separator: str) -> list[str]:
    text = " ".join(line.split()) if separator == SPACES else line.rstrip("\n")
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _are_mostly_numbers(cells: Sequence[str]) -> bool:
    return count_numbers(cells) > len(cells) / 2


@dataclass(frozen=True)
class Header:
    line: int
    """Counted from 1."""
    cells: tuple[str, ...]
    separator: str
    is_comment: bool = False

    def positions(self, name: str) -> list[int]:
        """The columns of this name: as it is written, or else without ROOT's type, or else in any letter case."""
        if name in self.cells:
            return _positions_of(name, self.cells)
        plain = [ROOT_TYPE.sub("", cell) for cell in self.cells]
        if name in plain:
            return _positions_of(name, plain)
        return _positions_of(name.casefold(), [cell.casefold() for cell in plain])

    def count(self, names: Collection[str]) -> int:
        """How many of these names it has."""
        return sum(bool(self.positions(name)) for name in names)

    def above(self, row: str) -> "Header":
        """With the separator of the rows. ROOT has colons in the header, and commas or spaces below it."""
        if self.separator != ":" or ":" in row:
            return self
        return replace(self, separator="," if "," in row else SPACES)

    def fits(self, row: str) -> bool:
        cells = cells_of(COMMENT_AFTER_NUMBER.sub("", row), self.above(row).separator)
        return len(cells) == len(self.cells)


def _positions_of(name: str, cells: Sequence[str]) -> list[int]:
    return [position for position, cell in enumerate(cells) if cell == name]


def as_header(number: int, line: str, names: Collection[str]) -> Header:
    """The reading of a line in which most of the names are cells."""
    text = line.lstrip(" ").lstrip("#")
    separators = [separator for separator in SEPARATORS if separator in text]
    separators.sort(key=text.count, reverse=True)
    separators.append(SPACES)
    if re.search(r"[ \t]\t|\t ", text):  # tabs that only align the columns
        separators.insert(separators.index("\t"), SPACES)
    readings = [Header(number, tuple(cells_of(text, each)), each, is_comment_line(line)) for each in separators]
    return max(readings, key=lambda header: header.count(names))


def find_header(stream: TextIO, names: Collection[str]) -> Header:
    """The line that has all these names, or else the one that has most. A title or a comment may have them too."""
    lines: list[str] = []
    candidates: list[Header] = []
    nearest = None
    first_row = None
    for line in _first_lines(stream):
        lines.append(line)
        reading = as_header(len(lines), line, names)
        if not any(reading.cells):
            continue
        may_be_row = bool(candidates) and not reading.is_comment
        if reading.count(names) == len(names) and not _are_mostly_numbers(reading.cells):
            if may_be_row and not names:  # with no name to look for, the first line that could be the header is
                break
            candidates.append(reading)
        elif may_be_row and (count_numbers(reading.cells) or candidates[-1].fits(line)):
            if _are_mostly_numbers(reading.cells) or any(candidate.fits(line) for candidate in candidates):
                first_row = line
                break
        elif nearest is None or _is_nearer(reading, nearest, names):
            nearest = reading
    if not candidates:
        return nearest or Header(1, (), SPACES)

    header = candidates[-1]
    if first_row is not None:
        fitting = [candidate for candidate in candidates if candidate.fits(first_row)]
        if fitting:
            _refuse_rivals(fitting, names)
            header = fitting[-1]
        header = header.above(first_row)
    _refuse_rows_above(header, lines)
    return header


def _first_lines(stream: TextIO) -> Iterator[str]:
    """The lines among which the header may be. They end with one that is too long."""
    for _ in range(MOST_LINES_ABOVE):
        line = stream.readline(MOST_CHARACTERS)
        if not line:
            return
        yield line
        if len(line) == MOST_CHARACTERS:
            return


def _refuse_rivals(headers: Sequence[Header], names: Collection[str]) -> None:
    """Of several lines that could head the rows, the last is taken, so the others must not say otherwise."""
    *others, last = headers
    for other in others:
        if other.is_comment and not last.is_comment:
            continue
        if any(other.positions(name) != last.positions(name) for name in names):
            raise HepfitError(
                f"lines {other.line} and {last.line} could each be the header; remove or reword the one that is not"
            )


def _is_nearer(header: Header, best: Header, names: Collection[str]) -> bool:
    """For a message's sake: whether a line is more like the header than the best one so far."""
    if header.count(names) != best.count(names):
        return header.count(names) > best.count(names)
    if count_numbers(header.cells):
        return False
    follows_a_title = header.line == best.line + 1 and not header.count(names)
    return follows_a_title or count_numbers(best.cells) > 0


def _refuse_rows_above(header: Header, lines: Sequence[str]) -> None:
    for number, line in enumerate(lines[: header.line - 1], start=1):
        cells = [cell for cell in as_header(number, line, ()).cells if cell]
        is_wide = len(cells) >= min(2, len(header.cells))
        if is_wide and not is_comment_line(line) and _are_mostly_numbers(cells):
            raise HepfitError(
                f"line {number} is a row of numbers above the header in line {header.line}; if two files were joined, "
                "list them apart, and otherwise start the line with #"
            )

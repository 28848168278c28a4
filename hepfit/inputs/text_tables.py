"""Events in a text file, one in each row.

The columns that the analysis names tell which line is the header, and the header tells the separator. Nothing is
guessed from the rows, so none can be lost: a line below the header is a row, a comment, empty, or an error.
"""

import csv
import gzip
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TextIO

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formula.columns import LARGEST_EXACT, Column
from hepfit.inputs.tables import Chunk, EventTable, Span, TableContents
from hepfit.results import Array

SEPARATORS = (",", ";", "\t", "|", ":")
SPACES = " "
"""Stands for any run of spaces and tabs."""
MOST_LINES_ABOVE = 1000
MOST_CHARACTERS = 10_000_000
"""In one line."""
BLOCK = 4_000_000
"""The characters that are read at a time."""

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
ROOT_TYPE = re.compile(r"/[BbSsIiLlGgFfDdOC]$")
"""As in `mass/F`, the header of TTree::ReadFile."""
SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)")
COMMENT_AFTER_NUMBER = re.compile(r'(?<=\d)[ \t]+#[^"\n]*$', re.MULTILINE)
PLAIN_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
WORDS = {"": "nan", "true": "1", "false": "0"}


def open_text(file: str) -> TextIO:
    if file.lower().endswith(".gz"):
        return gzip.open(file, "rt", encoding="utf-8-sig")
    return open(file, encoding="utf-8-sig")  # noqa: PTH123


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and not SPREADSHEET_ERROR.match(line.lstrip())


def _cells(line: str, separator: str) -> list[str]:
    text = " ".join(line.split()) if separator == SPACES else line.rstrip("\n")
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


@dataclass(frozen=True)
class Header:
    line: int
    """Counted from 1."""
    cells: tuple[str, ...]
    separator: str
    is_comment: bool = False

    def positions(self, name: str) -> list[int]:
        """The columns of this name: as it is written, or else without ROOT's type, or else in any letter case."""
        plain = [ROOT_TYPE.sub("", cell) for cell in self.cells]
        for cells, wanted in ((self.cells, name), (plain, name), ([c.casefold() for c in plain], name.casefold())):
            if wanted in cells:
                return [position for position, cell in enumerate(cells) if cell == wanted]
        return []

    def count(self, names: Collection[str]) -> int:
        """How many of these names it has."""
        return sum(bool(self.positions(name)) for name in names)

    def above(self, row: str) -> "Header":
        """With the separator of the rows. ROOT has colons in the header, and commas or spaces below it."""
        if self.separator != ":" or ":" in row:
            return self
        return replace(self, separator="," if "," in row else SPACES)

    def fits(self, row: str) -> bool:
        return len(_cells(COMMENT_AFTER_NUMBER.sub("", row), self.above(row).separator)) == len(self.cells)


def _as_header(number: int, line: str, names: Collection[str]) -> Header:
    """The reading of a line in which most of the names are cells."""
    text = line.lstrip(" ").lstrip("#")
    separators = [*sorted((each for each in SEPARATORS if each in text), key=text.count, reverse=True), SPACES]
    if re.search(r"[ \t]\t|\t ", text):  # tabs that only align the columns
        separators.insert(separators.index("\t"), SPACES)
    readings = [Header(number, tuple(_cells(text, each)), each, _is_comment(line)) for each in separators]
    return max(readings, key=lambda header: header.count(names))


def find_header(stream: TextIO, names: Collection[str]) -> Header:
    """The line that has all these names, or else the one that has most. A title or a comment may have them too."""
    lines: list[str] = []
    complete: list[Header] = []
    nearest = None
    for line in islice(iter(lambda: stream.readline(MOST_CHARACTERS), ""), MOST_LINES_ABOVE):
        lines.append(line)
        header = _as_header(len(lines), line, names)
        if not any(header.cells):
            continue
        if header.count(names) == len(names) and not _count_numbers(header.cells) > len(header.cells) / 2:
            if complete and not names and not _is_comment(line):
                break
            complete.append(header)
        elif complete and not _is_comment(line) and (_count_numbers(header.cells) or complete[-1].fits(line)):
            fitting = [each for each in complete if each.fits(line)]
            if fitting or _count_numbers(header.cells) > len(header.cells) / 2:  # the first row
                _refuse_rivals(fitting, names)
                complete = [(fitting or complete)[-1].above(line)]
                break
        elif nearest is None or _is_nearer(header, nearest, names):
            nearest = header
        if len(line) == MOST_CHARACTERS:
            break
    if not complete:
        return nearest or Header(1, (), SPACES)
    _refuse_rows_above(complete[-1], lines)
    return complete[-1]


def _refuse_rivals(headers: Sequence[Header], names: Collection[str]) -> None:
    """Of several lines that could head the rows, the last is taken, so the others must not say otherwise."""
    for other in headers[:-1]:
        last = headers[-1]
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
    follows = header.line == best.line + 1 and not header.count(names)
    return not _count_numbers(header.cells) and (follows or _count_numbers(best.cells) > 0)


def _refuse_rows_above(header: Header, lines: Sequence[str]) -> None:
    for number, line in enumerate(lines[: header.line - 1], start=1):
        cells = [cell for cell in _as_header(number, line, ()).cells if cell]
        is_wide = len(cells) >= min(2, len(header.cells))
        if is_wide and not _is_comment(line) and _count_numbers(cells) > len(cells) / 2:
            raise HepfitError(
                f"line {number} is a row of numbers above the header in line {header.line}; if two files were joined, "
                "list them apart, and otherwise start the line with #"
            )


def blocks(stream: TextIO, header: Header, names: Collection[str]) -> Iterator["Block"]:
    """The lines below the header, some at a time."""
    for _ in range(header.line):
        stream.readline(MOST_CHARACTERS)
    first = header.line + 1
    while text := stream.read(BLOCK):
        rest = stream.readline(MOST_CHARACTERS)
        if len(rest) == MOST_CHARACTERS:
            raise HepfitError(f"it has a line of over {MOST_CHARACTERS:,} characters; write one event in each line")
        text += rest
        yield Block(header, names, first, text)
        first += text.count("\n")


class Block:
    """Some lines of a table. Those that are no rows are emptied, so that each row keeps its line's number."""

    def __init__(self, header: Header, names: Collection[str], first: int, text: str) -> None:
        self.header, self.names, self.first = header, names, first
        self.text = self._rows_only(text if text.endswith("\n") else text + "\n")
        self.cells = self._parsed()
        self.rows = int(self.cells.num_rows)

    def _rows_only(self, text: str) -> str:
        text = text.replace("\ufeff", "")  # the byte-order mark of a second file
        if "#" in text:
            text = self._without_lines(text, re.compile("#"))
            text = COMMENT_AFTER_NUMBER.sub("", text)
        if self.names:  # a header that stands again has all the names, and so the longest
            longest = re.escape(self.header.cells[self.header.positions(max(self.names, key=len))[0]])
            text = self._without_lines(text, re.compile(rf"{longest}(?![-+\w])"))
        separator = self.header.separator
        if separator == SPACES and any(run in "\n" + text for run in ("  ", "\t", "\n ", " \n")):
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        return re.sub(rf"\n[ \t{separator}]+(?=\n)", "\n", "\n" + text)[1:]

    def _without_lines(self, text: str, sign: re.Pattern[str]) -> str:
        """Look at each line in which the sign occurs, and empty it unless it is a row."""
        kept, done, number, counted = [], 0, self.first, 0
        found = sign.search(text)
        while found:
            start, stop = text.rfind("\n", 0, found.start()) + 1, text.index("\n", found.start())
            number, counted = number + text.count("\n", counted, start), start
            if not self._is_row(number, text[start:stop]):
                kept.append(text[done:start])
                done = stop
            found = sign.search(text, stop)
        return "".join([*kept, text[done:]])

    def _is_row(self, number: int, line: str) -> bool:
        reading = _as_header(number, line, self.names)
        if reading.cells == self.header.cells:
            return False
        if self._is_another_header(reading):
            raise HepfitError(
                f"line {number} is a second header, unlike that in line {self.header.line}; "
                "if two files were joined, list them apart"
            )
        if not _is_comment(line):
            return True
        cells = _cells(line, self.header.separator)
        if re.match(r"\s*#+[^ #]", line) and len(cells) == len(self.header.cells) and _count_numbers(cells[1:]):
            raise HepfitError(
                f"line {number} starts with #, but is like a row; put a space after # for a comment, "
                "or else quotes around the cell"
            )
        return False

    def _is_another_header(self, reading: Header) -> bool:
        """A comment is one only if it is laid out like the first, and has some of its names."""
        if not self.names or _count_numbers(reading.cells):
            return False
        has_names = reading.count(self.names) == len(self.names)
        if not reading.is_comment:
            return has_names
        if len(reading.cells) != len(self.header.cells) or reading.separator != self.header.separator:
            return False
        shares_a_column = any(a == b for a, b in zip(reading.cells, self.header.cells, strict=True))
        return has_names or (self.header.is_comment and shares_a_column)

    def _line_of(self, row: int) -> int:
        numbers = (number for number, line in enumerate(self.text.split("\n"), start=self.first) if line)
        return next(islice(numbers, row, None))

    def _parsed(self) -> Any:
        """The wanted columns as text, under their positions."""
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        wanted = sorted({str(self.header.positions(name)[0]) for name in self.names}) or ["0"]
        content = self.text.encode()
        try:
            cells = arrow_csv.read_csv(
                io.BytesIO(content),
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=len(content) + 1,
                    column_names=[*map(str, range(len(self.header.cells) or 1))],
                ),
                arrow_csv.ParseOptions(delimiter=self.header.separator),
                arrow_csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
            )
        except pa.ArrowInvalid:
            raise self._faulty_line() from None
        if '"' in self.text and cells.num_rows != sum(map(bool, self.text.split("\n"))):
            raise self._faulty_line()
        return cells

    def _faulty_line(self) -> HepfitError:
        width, separator = len(self.header.cells), self.header.separator
        for number, line in enumerate(self.text.split("\n"), start=self.first):
            cells = next(csv.reader([line + "\n", "\n"], delimiter=separator)) if len(line) < 100_000 else []
            if any("\n" in cell for cell in cells):
                return HepfitError(f"line {number} opens a quote that it does not close; keep each row in one line")
            if cells and len(cells) != width:
                return HepfitError(
                    f"line {number} has {len(cells)} cells, and the header in line {self.header.line} has {width}; "
                    "give every row one cell for each column, and start other lines with #"
                )
        return HepfitError(f"a row after line {self.first - 1} does not fit the header; give each one cell a column")

    def column(self, name: str, is_text: bool) -> Column:
        from pyarrow import compute

        cells = compute.utf8_trim(self.cells[str(self.header.positions(name)[0])].combine_chunks(), ' \t"\xa0')
        if is_text:
            return Column(cells.to_numpy(zero_copy_only=False).astype(str))
        if self.header.separator == ";" and "," in self.text:
            cells = self._with_decimal_points(name, cells)
        values = self._numbers(name, cells)
        if np.any(np.abs(values) >= LARGEST_EXACT):
            return Column(self._large_numbers(name, cells, values))
        return Column(values)

    def _with_decimal_points(self, name: str, cells: Any) -> Any:
        from pyarrow import compute

        if re.search(r"\d,\d", self.text):
            row = compute.index(compute.match_substring_regex(cells, r"^[-+]?[1-9]\d{0,2}\.\d{3}$"), True).as_py()
            if row >= 0:
                raise HepfitError(
                    f"column {name!r} in line {self._line_of(row)} has a point that may group thousands, since other "
                    "numbers have a decimal comma; write all numbers alike, and without grouping"
                )
        return compute.replace_substring(cells, ",", ".")

    def _numbers(self, name: str, cells: Any) -> Array:
        """A blank cell is NaN, and true and false are 1 and 0."""
        import pyarrow as pa
        from pyarrow import compute

        with suppress(pa.ArrowInvalid):
            return np.asarray(cells.cast(pa.float64()))
        plain = compute.utf8_lower(cells)
        for word, number in WORDS.items():
            plain = compute.if_else(compute.equal(plain, word), number, plain)
        row = compute.index(compute.match_substring_regex(plain, PLAIN_NUMBER), False).as_py()
        if row >= 0:
            raise HepfitError(
                f"column {name!r} in line {self._line_of(row)} is no number (it holds {cells[row].as_py()!r:.40}); "
                "write numbers like 1234.5, or 1234,5 if ; separates the cells, leave missing ones blank, and start "
                "other lines with #"
            )
        return np.asarray(plain.cast(pa.float64()))

    def _large_numbers(self, name: str, cells: Any, values: Array) -> Any:
        """Whole numbers that a float would round, such as those of events, are kept as integers."""
        import pyarrow as pa
        from pyarrow import compute

        whole = np.asarray(compute.match_substring_regex(cells, r"^-?\d+$"))
        rounded = np.flatnonzero(whole & (np.abs(values) >= LARGEST_EXACT))
        if not len(rounded):
            return values
        try:
            return np.asarray(cells.cast(pa.int64() if np.any(values < 0) else pa.uint64()))
        except pa.ArrowInvalid:
            raise HepfitError(
                f"column {name!r} in line {self._line_of(rounded[0])} is too large to be kept exactly; give every row "
                "a whole number of 64 bits, or write it with a decimal point to have it rounded"
            ) from None


class TextTable(EventTable):
    WHOLE_FILE = Span(0, -1)
    """Where a row begins is not known without reading those above it, so a file is one task."""

    def __init__(self, file: str, names: Collection[str]) -> None:
        self._file = file
        with open_text(file) as stream:
            self._header = find_header(stream, names)
        found = set(self._header.cells)
        for name in names:
            positions = self._header.positions(name)
            if len(positions) > 1:
                raise HepfitError(f"the header has the column {name!r} more than once; rename the others")
            if positions:
                found.add(name)
        self.contents = TableContents(found, lacks_header=not any(found))

    def entries(self) -> int:
        return sum(chunk.size for chunk in self.chunks((), (), self.WHOLE_FILE))

    def spans(self, names: Collection[str]) -> list[Span]:
        return [self.WHOLE_FILE]

    def chunks(self, names: Collection[str], texts: Collection[str], span: Span) -> Iterator[Chunk]:
        with open_text(self._file) as stream, located(repr(self._file)):
            for block in blocks(stream, self._header, names):
                columns = {name: block.column(name, is_text=name in texts) for name in names}
                yield Chunk(block.rows, columns)

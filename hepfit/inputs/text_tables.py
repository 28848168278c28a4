"""Events in a text file, one in each row.

No row can be lost: a line below the header is a row, a comment, empty, or an error.
"""

import csv
import gzip
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formula.columns import LARGEST_EXACT, Column, Values
from hepfit.inputs.tables import Chunk, EventTable, Span, TableContents
from hepfit.inputs.text_headers import (
    COMMENT_AFTER_NUMBER,
    MOST_CHARACTERS,
    SPACES,
    Header,
    as_header,
    cells_of,
    count_numbers,
    find_header,
    is_comment_line,
)
from hepfit.results import Array

if TYPE_CHECKING:
    import pyarrow

BLOCK = 4_000_000
"""The characters that are read at a time."""
LONGEST_EXAMINED = 100_000
"""A longer line is not split in the search for a fault, since Python's csv module limits the size of a cell."""

THOUSANDS_WITH_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
PLAIN_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
WORDS = {"": "nan", "true": "1", "false": "0"}


def _open_text(file: str) -> TextIO:
    if file.lower().endswith(".gz"):
        return gzip.open(file, "rt", encoding="utf-8-sig")
    return open(file, encoding="utf-8-sig")  # noqa: PTH123


def _blocks(stream: TextIO, header: Header, names: Collection[str]) -> Iterator["_Lines"]:
    """The lines below the header, some at a time."""
    for _ in range(header.line):
        stream.readline(MOST_CHARACTERS)
    first = header.line + 1
    while True:
        text = stream.read(BLOCK)
        if not text:
            return
        rest = stream.readline(MOST_CHARACTERS)
        if len(rest) == MOST_CHARACTERS:
            raise HepfitError(f"it has a line of over {MOST_CHARACTERS:,} characters; write one event in each line")
        text += rest
        yield _Lines(header, names, first, text)
        first += text.count("\n")


def _has_spare_spaces(text: str) -> bool:
    """Whether it has white space other than single spaces between cells."""
    return text.startswith(" ") or any(run in text for run in ("  ", "\t", "\n ", " \n"))


class _Lines:
    """Some lines of a table. Those that are no rows are emptied, so that each row keeps its line's number."""

    def __init__(self, header: Header, names: Collection[str], first: int, text: str) -> None:
        self.header = header
        self.names = names
        self.first = first
        """The number of the first line."""
        if not text.endswith("\n"):
            text += "\n"
        self.text = self._rows_only(text)
        self.cells = self._parsed()
        self.rows = int(self.cells.num_rows)

    def _rows_only(self, text: str) -> str:
        text = text.replace("\ufeff", "")  # the byte-order mark of a second file
        if "#" in text:
            text = self._without_lines(text, re.compile("#"))
            text = COMMENT_AFTER_NUMBER.sub("", text)
        if self.names:  # a header that stands again has all the names, and so the longest
            longest = self.header.cells[self._position_of(max(self.names, key=len))]
            text = self._without_lines(text, re.compile(rf"{re.escape(longest)}(?![-+\w])"))
        separator = self.header.separator
        if separator == SPACES and _has_spare_spaces(text):
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        line_of_empty_cells = rf"\n[ \t{separator}]+(?=\n)"
        return re.sub(line_of_empty_cells, "\n", "\n" + text).removeprefix("\n")

    def _position_of(self, name: str) -> int:
        return self.header.positions(name)[0]

    def _without_lines(self, text: str, sign: re.Pattern[str]) -> str:
        """Look at each line in which the sign occurs, and empty it unless it is a row."""
        kept = []
        kept_until = 0
        number = self.first
        counted_until = 0
        found = sign.search(text)
        while found:
            start = text.rfind("\n", 0, found.start()) + 1
            stop = text.index("\n", found.start())
            number += text.count("\n", counted_until, start)
            counted_until = start
            if not self._is_row(number, text[start:stop]):
                kept.append(text[kept_until:start])
                kept_until = stop
            found = sign.search(text, stop)
        kept.append(text[kept_until:])
        return "".join(kept)

    def _is_row(self, number: int, line: str) -> bool:
        reading = as_header(number, line, self.names)
        if reading.cells == self.header.cells:
            return False
        if self._is_another_header(reading):
            raise HepfitError(
                f"line {number} is a second header, unlike that in line {self.header.line}; "
                "if two files were joined, list them apart"
            )
        if not is_comment_line(line):
            return True
        cells = cells_of(line, self.header.separator)
        is_like_a_row = len(cells) == len(self.header.cells) and count_numbers(cells[1:]) > 0
        if is_like_a_row and re.match(r"\s*#+[^ #]", line):
            raise HepfitError(
                f"line {number} starts with #, but is like a row; put a space after # for a comment, "
                "or else quotes around the cell"
            )
        return False

    def _is_another_header(self, reading: Header) -> bool:
        """A comment is one only if it is laid out like the first, and has some of its names."""
        if not self.names or count_numbers(reading.cells):
            return False
        has_names = reading.count(self.names) == len(self.names)
        if not reading.is_comment:
            return has_names
        if len(reading.cells) != len(self.header.cells) or reading.separator != self.header.separator:
            return False
        shares_a_column = any(a == b for a, b in zip(reading.cells, self.header.cells, strict=True))
        return has_names or (self.header.is_comment and shares_a_column)

    def _line_of(self, row: int) -> int:
        numbers = [number for number, line in enumerate(self.text.split("\n"), start=self.first) if line]
        return numbers[row]

    def _parsed(self) -> "pyarrow.Table":
        """The wanted columns as text, under their positions."""
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        positions = [str(position) for position in range(max(len(self.header.cells), 1))]
        wanted = sorted({str(self._position_of(name)) for name in self.names})
        if not wanted:  # one column is read even so, to count the rows
            wanted = ["0"]
        content = self.text.encode()
        try:
            cells = arrow_csv.read_csv(
                io.BytesIO(content),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=positions),
                arrow_csv.ParseOptions(delimiter=self.header.separator),
                arrow_csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
            )
        except pa.ArrowInvalid:
            raise self._faulty_line() from None
        if '"' in self.text:  # an open quote joins lines
            rows = [line for line in self.text.split("\n") if line]
            if cells.num_rows != len(rows):
                raise self._faulty_line()
        return cells

    def _faulty_line(self) -> HepfitError:
        width = len(self.header.cells)
        for number, line in enumerate(self.text.split("\n"), start=self.first):
            if len(line) >= LONGEST_EXAMINED:
                continue
            cells = next(csv.reader([line + "\n", "\n"], delimiter=self.header.separator))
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

        cells = self.cells[str(self._position_of(name))].combine_chunks()
        cells = compute.utf8_trim(cells, ' \t"\xa0')
        if is_text:
            return Column(cells.to_numpy(zero_copy_only=False).astype(str))
        if self.header.separator == ";" and "," in self.text:
            cells = self._with_decimal_points(name, cells)
        values = self._numbers(name, cells)
        if np.any(np.abs(values) >= LARGEST_EXACT):
            return Column(self._large_numbers(name, cells, values))
        return Column(values)

    def _with_decimal_points(self, name: str, cells: "pyarrow.Array") -> "pyarrow.Array":
        from pyarrow import compute

        if re.search(r"\d,\d", self.text):
            row = compute.index(compute.match_substring_regex(cells, THOUSANDS_WITH_POINT), True).as_py()
            if row >= 0:
                raise HepfitError(
                    f"column {name!r} in line {self._line_of(row)} has a point that may group thousands, since other "
                    "numbers have a decimal comma; write all numbers alike, and without grouping"
                )
        return compute.replace_substring(cells, ",", ".")

    def _numbers(self, name: str, cells: "pyarrow.Array") -> Array:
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

    def _large_numbers(self, name: str, cells: "pyarrow.Array", values: Array) -> Values:
        """Whole numbers that a float would round, such as those of events, are kept as integers."""
        import pyarrow as pa
        from pyarrow import compute

        whole = np.asarray(compute.match_substring_regex(cells, r"^-?\d+$"))
        rounded = np.flatnonzero(whole & (np.abs(values) >= LARGEST_EXACT))
        if not len(rounded):
            return values
        integer_type = pa.int64() if np.any(values < 0) else pa.uint64()
        try:
            return np.asarray(cells.cast(integer_type))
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
        with _open_text(file) as stream:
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
        with _open_text(self._file) as stream, located(repr(self._file)):
            for block in _blocks(stream, self._header, names):
                columns = {name: block.column(name, is_text=name in texts) for name in names}
                yield Chunk(block.rows, columns)

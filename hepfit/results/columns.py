"""A table as columns of labels and of unrounded numbers, for files that programs read."""

import csv
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

from hepfit.results.cell import Number, as_cell, joined_name
from hepfit.results.escaping import for_spreadsheet

Rows = Sequence[Sequence[str]]


class TextColumn(NamedTuple):
    name: str
    texts: Sequence[str]


class NumberColumn(NamedTuple):
    name: str
    numbers: Sequence[Number]

    @property
    def has_errors(self) -> bool:
        return any(number.up is not None for number in self.numbers)

    @property
    def is_symmetric(self) -> bool:
        return all(number.up == number.down for number in self.numbers)


Column = TextColumn | NumberColumn


def has_numbers(cells: Sequence[str]) -> bool:
    return any(as_cell(cell).numbers for cell in cells)


def columns_of(header: Sequence[str], rows: Rows) -> list[Column]:
    """Without a header, rows that name a quantity and give its numbers become a list of quantities."""
    if not header and any(has_numbers(row) for row in rows):
        return _quantities(rows)
    width = max(len(row) for row in (header, *rows))
    columns: list[Column] = []
    for index in range(width):
        heading = header[index] if header else ""
        cells = [row[index] for row in rows]
        if has_numbers(cells):
            columns += _number_columns(heading, cells)
        elif index == 0:
            columns.append(TextColumn(heading, _repeated_downwards(cells)))
        else:
            columns.append(TextColumn(heading, cells))
    return columns


def _quantities(rows: Rows) -> list[Column]:
    """A row for each number. Rows of words alone are left out."""
    names, numbers = [], []
    for label, *cells in rows:
        for name, number in as_cell(label).numbers.items():
            names.append(name)
            numbers.append(number)
        for cell in cells:
            for name, number in as_cell(cell).numbers.items():
                names.append(joined_name(label, name))
                numbers.append(number)
    return [TextColumn("quantity", names), NumberColumn("value", numbers)]


def _number_columns(heading: str, cells: Sequence[str]) -> list[NumberColumn]:
    """One for each number that the cells hold. Words among them, such as "blinded", leave a gap."""
    by_cell = [as_cell(cell).numbers for cell in cells]
    names = dict.fromkeys(name for numbers in by_cell for name in numbers)
    columns = []
    for name in names:
        columns.append(NumberColumn(joined_name(heading, name), [each.get(name, Number()) for each in by_cell]))
    return columns


def _repeated_downwards(labels: Sequence[str]) -> list[str]:
    """On the screen, only the first row of a group has its label."""
    filled: list[str] = []
    for label in labels:
        if filled and not label:
            filled.append(filled[-1])
        else:
            filled.append(label.strip())
    return filled


def csv_of(columns: Sequence[Column]) -> str:
    fields: list[TextColumn] = []
    for column in columns:
        if isinstance(column, TextColumn):
            fields.append(TextColumn(column.name, [for_spreadsheet(text) for text in column.texts]))
        else:
            fields += _number_fields(column)
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    if any(field.name for field in fields):
        writer.writerow([for_spreadsheet(field.name) for field in fields])
    writer.writerows(zip(*(field.texts for field in fields), strict=True))
    return file.getvalue()


def _number_fields(column: NumberColumn) -> list[TextColumn]:
    """The values, and then their one or two errors."""
    values = TextColumn(column.name, [_in_full(number.value) for number in column.numbers])
    if not column.has_errors:
        return [values]
    name = "error" if column.name == "value" else joined_name(column.name, "error")
    ups = [_in_full(number.up) for number in column.numbers]
    downs = [_in_full(number.down) for number in column.numbers]
    if column.is_symmetric:
        return [values, TextColumn(name, ups)]
    return [values, TextColumn(f"{name} up", ups), TextColumn(f"{name} down", downs)]


def _in_full(value: float | None) -> str:
    if value is None or math.isnan(value):
        return ""
    return repr(float(value)).removesuffix(".0")

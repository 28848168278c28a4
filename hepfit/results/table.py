"""A table of text, for terminals, notebooks, papers and spreadsheets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Self

from hepfit.errors import HepfitError, shown
from hepfit.results.cell import labelled
from hepfit.results.columns import Column, columns_of, csv_of
from hepfit.results.latex import PAGE_WIDTH, grid_in_latex, note_in_latex, title_in_latex

SCREEN_WIDTH = 118
GAP = 2
"""Between columns, in characters."""


@dataclass(frozen=True)
class Table:
    """Rows of text under a title, with notes below. A `Cell` gives files its numbers, and other text stays text."""

    title: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    notes: Sequence[str] = ()
    shown: Collection[int] | None = None
    """The rows that `text` and `html` show, where a screen has no room for all."""
    label_columns: int = 0
    """If it has any, a table too wide for a screen or a page is cut into parts, which each repeat these columns."""
    rules: Sequence[int] = ()
    """The rows that have a line above them in LaTeX."""
    subtitles: Sequence[str] = ()

    def full(self) -> Self:
        """The table that shows every row."""
        return replace(self, shown=None)

    def abridged(self) -> tuple[list[Sequence[str]], str]:
        """The rows for a screen, and a line about the others, if there are any."""
        rows = [row for index, row in enumerate(self.rows) if self.shown is None or index in self.shown]
        if len(rows) == len(self.rows):
            return rows, ""
        return rows, f"... {len(rows)} of {len(self.rows)} rows are shown"

    def _widths(self) -> list[int]:
        """Of each column, with the gap after it."""
        rows = [row for row in (self.header, *self.rows) if row]
        return [max(len(cell) for cell in column) + GAP for column in zip(*rows, strict=True)]

    def _parts(self, most_width: int) -> list[Self]:
        """Tables of some of the columns each, which are no wider than this if they can help it."""
        if not self.label_columns:
            return [self]
        widths = self._widths()
        labels = list(range(self.label_columns))
        groups = [labels.copy()]
        for column in range(self.label_columns, len(widths)):
            width = sum(widths[index] for index in (*groups[-1], column))
            if width > most_width and groups[-1] != labels:
                groups.append(labels.copy())
            groups[-1].append(column)
        parts = []
        for group in groups:
            rows = [[row[index] for index in group] for row in self.rows]
            parts.append(replace(self, header=[self.header[index] for index in group], rows=rows))
        return parts

    def text(self) -> str:
        body, omitted = self.abridged()
        lines = [self.title, *(f"  {subtitle}" for subtitle in self.subtitles)]
        for index, part in enumerate(replace(self, rows=body)._parts(SCREEN_WIDTH)):
            if index:
                lines.append("")
            widths = part._widths()
            for row in (part.header, *part.rows):
                if row:
                    cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
                    lines.append("  " + "".join(cells).rstrip())
        if omitted:
            lines.append(f"  {omitted}")
        for note in self.notes:
            lines.append(f"  ! {note}")
        return "\n".join(lines)

    def html(self) -> str:
        rows, omitted = self.abridged()
        head = f"<thead>{_html_row('th', self.header)}</thead>" if self.header else ""
        body = "".join(_html_row("td", row) for row in rows)
        notes = ""
        if omitted:
            notes += f"<p><small>{omitted}</small></p>"
        for note in self.notes:
            notes += f"<p><small>&#9888; {escape(note)}</small></p>"
        titles = "<br>".join(map(escape, [self.title, *self.subtitles]))
        return f"<div><b>{titles}</b><table>{head}<tbody>{body}</tbody></table>{notes}</div>"

    def columns(self) -> list[Column]:
        """Every row, as labels and unrounded numbers."""
        return columns_of(self.header, self.rows)

    def csv(self) -> str:
        """Labels and unrounded numbers. An apostrophe leads any label that a spreadsheet would take for a formula."""
        return csv_of(self.columns())

    def latex(self, labels: Mapping[str, str] | None = None) -> str:
        """The title, every row and the notes: a `tabular`, or a `longtable` if it would overrun a page.

        `labels` replace names, and may hold mathematics between dollar signs.
        """
        labels = _checked_labels(labels)
        lines = [title_in_latex(self.title), *map(note_in_latex, self.subtitles)]
        for part in self._parts(PAGE_WIDTH):
            header, *rows = ([labelled(cell, labels) for cell in row] for row in (part.header, *part.rows))
            lines += grid_in_latex(header, rows, part._widths(), self.rules)
        lines += [note_in_latex(note) for note in self.notes]
        return "\n".join(lines) + "\n"


def _checked_labels(labels: object) -> Mapping[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or not all(isinstance(label, str) for label in labels.values()):
        raise HepfitError(f"`labels` maps names to text, as in {{'zz': '$ZZ$'}}, and cannot be {shown(labels)}")
    return labels


def _html_row(tag: str, row: Sequence[str]) -> str:
    cells = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)
    return f"<tr>{cells}</tr>"

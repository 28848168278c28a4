"""A table of text, for terminals, notebooks, papers and spreadsheets."""

import csv
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Self

from hepfit.results.escaping import for_latex, for_spreadsheet

ROWS_ON_A_PAGE = 45


@dataclass(frozen=True)
class Table:
    """Rows of text under a title, with notes below. Every cell stays text in every rendering."""

    title: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    notes: Sequence[str] = ()
    shown: Collection[int] | None = None
    """The rows that `text` and `html` show, where a screen has no room for all."""

    def full(self) -> Self:
        """The table that shows every row."""
        return replace(self, shown=None)

    def abridged(self) -> tuple[list[Sequence[str]], str]:
        """The rows for a screen, and a line about the others, if there are any."""
        rows = [row for index, row in enumerate(self.rows) if self.shown is None or index in self.shown]
        if len(rows) == len(self.rows):
            return rows, ""
        return rows, f"... {len(rows)} of {len(self.rows)} rows are shown"

    def text(self) -> str:
        body, omitted = self.abridged()
        rows = [row for row in (self.header, *body) if row]
        widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
        lines = [self.title]
        for row in rows:
            cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
            lines.append("  " + "  ".join(cells).rstrip())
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
        return f"<div><b>{escape(self.title)}</b><table>{head}<tbody>{body}</tbody></table>{notes}</div>"

    def csv(self) -> str:
        """The header and every row. An apostrophe leads any cell that a spreadsheet would take for a formula."""
        file = io.StringIO()
        writer = csv.writer(file, lineterminator="\n")
        for row in (self.header, *self.rows):
            if row:
                writer.writerow([for_spreadsheet(cell) for cell in row])
        return file.getvalue()

    def latex(self) -> str:
        """The title, every row and the notes: a `tabular`, or a `longtable` if it would overrun a page."""
        is_long = len(self.rows) > ROWS_ON_A_PAGE
        environment = "longtable" if is_long else "tabular"
        columns = max(len(row) for row in (self.header, *self.rows)) or 1
        lines = []
        if is_long:
            lines.append(r"% Needs \usepackage{longtable}")
        lines.append(r"\noindent\textbf{" + for_latex(self.title) + r"}\par\nopagebreak\smallskip\noindent")
        lines.append(r"\begin{" + environment + "}{" + "l" * columns + "}")
        lines.append(r"\hline")
        if self.header:
            lines += [_latex_row(self.header), r"\hline"]
        if is_long:
            lines.append(r"\endhead")
        lines += [_latex_row(row) for row in self.rows]
        lines.append(r"\hline")
        lines.append(r"\end{" + environment + r"}\par")
        for note in self.notes:
            lines.append(r"\noindent{\small " + for_latex(note) + r"}\par")
        return "\n".join(lines) + "\n"


def _html_row(tag: str, row: Sequence[str]) -> str:
    cells = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)
    return f"<tr>{cells}</tr>"


def _latex_row(row: Sequence[str]) -> str:
    return " & ".join(for_latex(cell) for cell in row) + r" \\"

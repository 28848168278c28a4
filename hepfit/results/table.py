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
        return rows, f"... {len(rows)} of {len(self.rows)} rows are shown" * (len(rows) < len(self.rows))

    def text(self) -> str:
        body, rest = self.abridged()
        rows = [row for row in (self.header, *body) if row]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self.title, *lines, *[f"  {rest}"] * bool(rest), *(f"  ! {note}" for note in self.notes)])

    def html(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            cells = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)
            return f"<tr>{cells}</tr>"

        rows, rest = self.abridged()
        head = f"<thead>{line('th', self.header)}</thead>" if self.header else ""
        body = "".join(line("td", row) for row in rows)
        notes = f"<p><small>{rest}</small></p>" * bool(rest)
        notes += "".join(f"<p><small>&#9888; {escape(note)}</small></p>" for note in self.notes)
        return f"<div><b>{escape(self.title)}</b><table>{head}<tbody>{body}</tbody></table>{notes}</div>"

    def csv(self) -> str:
        """The header and every row. An apostrophe leads any cell that a spreadsheet would take for a formula."""
        file = io.StringIO()
        rows = (map(for_spreadsheet, row) for row in (self.header, *self.rows) if row)
        csv.writer(file, lineterminator="\n").writerows(rows)
        return file.getvalue()

    def latex(self) -> str:
        """The title, every row and the notes: a `tabular`, or a `longtable` if it would overrun a page."""

        def line(row: Sequence[str]) -> str:
            return " & ".join(map(for_latex, row)) + r" \\"

        long = len(self.rows) > ROWS_ON_A_PAGE
        kind, columns = "longtable" if long else "tabular", max(1, *map(len, (self.header, *self.rows, ())))
        lines = [
            *[r"% Needs \usepackage{longtable}"] * long,
            rf"\noindent\textbf{{{for_latex(self.title)}}}\par\nopagebreak\smallskip\noindent",
            rf"\begin{{{kind}}}{{{'l' * columns}}}",
            r"\hline",
            *[line(self.header), r"\hline"] * bool(self.header),
            *[r"\endhead"] * long,
            *map(line, self.rows),
            r"\hline",
            rf"\end{{{kind}}}\par",
            *(rf"\noindent{{\small {for_latex(note)}}}\par" for note in self.notes),
        ]
        return "\n".join(lines) + "\n"

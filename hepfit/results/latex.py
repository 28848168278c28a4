"""Tables in LaTeX that needs no package, unless it is longer than a page."""

from collections.abc import Sequence

from hepfit.results.cell import as_cell
from hepfit.results.columns import Rows, has_numbers

ROWS_ON_A_PAGE = 45
ROW_STRETCH = 1.25
"""It makes room for errors above and below the line, where the page has some to spare."""
PAGE_WIDTH = 96
"""In characters: about 16 cm of 10-point type."""
EMS_A_CHARACTER = 0.42
NARROWEST_PARAGRAPH = 24


def title_in_latex(title: str) -> str:
    return r"\noindent\textbf{\boldmath" + "{" + as_cell(title).latex + r"}}\par\nopagebreak\smallskip"


def note_in_latex(note: str) -> str:
    return r"\noindent{\small " + as_cell(note).latex + r"}\par"


def grid_in_latex(header: Sequence[str], rows: Rows, widths: Sequence[int], rules: Sequence[int]) -> list[str]:
    """The lines of a `tabular`, or of a `longtable` if it would overrun a page. `rules` are rows with a line above."""
    is_long = len(rows) > ROWS_ON_A_PAGE
    environment = "longtable" if is_long else "tabular"
    lines = []
    if is_long:
        lines.append(r"% Needs \usepackage{longtable}, and two runs of LaTeX")
    opening = r"\begin{" + environment + "}{" + _alignments(header, rows, widths) + "}"
    if is_long or len(rows) * ROW_STRETCH <= ROWS_ON_A_PAGE:
        opening = r"\renewcommand{\arraystretch}{" + str(ROW_STRETCH) + "}" + opening
    lines.append(r"\noindent{" + opening)
    lines.append(r"\hline")
    if header:
        lines += [_row(header), r"\hline"]
    if is_long:
        lines.append(r"\endhead")
    for index, row in enumerate(rows):
        if index in rules:
            lines.append(r"\hline")
        lines.append(_row(row))
    lines.append(r"\hline")
    lines.append(r"\end{" + environment + r"}}\par\smallskip")
    return lines


def _alignments(header: Sequence[str], rows: Rows, widths: Sequence[int]) -> str:
    """Numbers under a heading go to the right. If the page is too narrow, the widest column is broken into lines."""
    alignments = []
    for index in range(len(widths)):
        is_numeric = bool(header) and has_numbers([row[index] for row in rows])
        alignments.append("r" if is_numeric else "l")
    excess = sum(widths) - PAGE_WIDTH
    if excess > 0 and max(widths) > NARROWEST_PARAGRAPH:
        characters = max(max(widths) - excess, NARROWEST_PARAGRAPH)
        alignments[widths.index(max(widths))] = "p{" + str(int(characters * EMS_A_CHARACTER)) + "em}"
    return "".join(alignments) or "l"


def _row(row: Sequence[str]) -> str:
    cells = []
    for cell in row:
        indent = r"\quad " if cell.startswith("  ") else ""
        cells.append(indent + as_cell(cell).latex)
    return " & ".join(cells) + r" \\"

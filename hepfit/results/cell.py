"""Text for people that remembers the numbers it was rounded from."""

import string
from collections.abc import Mapping
from typing import NamedTuple, Self

from hepfit.results.escaping import for_latex, label_for_latex

OWN = ""
"""The name of a cell's own number. Others, such as a p-value beside a significance, have names of their own."""
SYMBOLS = {" sigma": r"\,$\sigma$", "chi2": r"$\chi^2$", "p = ": "$p$ = "}


class Number(NamedTuple):
    """An unrounded number and its errors, which are positive. What is missing is `None`."""

    value: float | None = None
    up: float | None = None
    down: float | None = None


class Cell(str):
    """The text of a table's cell on the screen, with its form in LaTeX and its numbers for files.

    An f-string keeps only the text. `phrase` puts words around cells and keeps all three.
    """

    latex: str
    numbers: Mapping[str, Number]

    def __new__(cls, text: str, latex: str = "", numbers: Mapping[str, Number] | None = None) -> Self:
        cell = super().__new__(cls, text)
        cell.latex = latex or for_latex(text)
        cell.numbers = numbers or {}
        return cell


def as_cell(text: str) -> Cell:
    """Plain text becomes a cell without numbers."""
    return text if isinstance(text, Cell) else Cell(text)


def label_cell(label: str) -> Cell:
    """A label, unlike a name, may hold mathematics."""
    return Cell(label, label_for_latex(label))


def labelled(text: str, labels: Mapping[str, str]) -> str:
    """With its label in LaTeX, if it is a name that has one. A remark in brackets may follow the name."""
    name, remark = text.strip(), ""
    if name not in labels and name.endswith(")"):
        name, bracket, rest = name.rpartition(" (")
        remark = bracket + rest
    if name not in labels or as_cell(text).numbers:
        return text
    return Cell(text, label_for_latex(labels[name]) + for_latex(remark))


def joined_name(first: str, second: str) -> str:
    return f"{first} {second}".strip()


def phrase(template: str, own: str = "", /, **others: str) -> Cell:
    """Words around cells. `{}` stands for the phrase's own number, and `{name}` for one of the others.

    The numbers of all reach the files, also of those that the template leaves out. A user's text must be
    one of the parts, and never in the template.

    >>> from hepfit.results import number
    >>> phrase("{} sigma (p = {p_value})", number(3.0), p_value=number(0.00135, 2))
    '3 sigma (p = 0.0014)'
    """
    parts = {name: as_cell(part) for name, part in {OWN: own, **others}.items()}
    text, latex = "", ""
    for words, name, _, _ in string.Formatter().parse(template):
        text += words
        latex += _with_symbols(for_latex(words))
        if name is not None:
            text += parts[name]
            latex += parts[name].latex

    numbers = {}
    for name, part in parts.items():
        for inner_name, number in part.numbers.items():
            numbers[joined_name(name.replace("_", " "), inner_name)] = number
    return Cell(text, latex, numbers)


def from_to(lower: str, upper: str) -> Cell:
    return phrase("{lower} to {upper}", lower=lower, upper=upper)


def _with_symbols(latex: str) -> str:
    for words, symbol in SYMBOLS.items():
        latex = latex.replace(words, symbol)
    return latex

"""What all results share: validity, tables and JSON."""

from hepfit.results.base import NO_DATA, Array, Displayed, Observed, Result, plain
from hepfit.results.cell import Cell, phrase
from hepfit.results.rounding import formatted, number, with_error
from hepfit.results.table import Table

__all__ = [
    "NO_DATA",
    "Array",
    "Cell",
    "Displayed",
    "Observed",
    "Result",
    "Table",
    "formatted",
    "number",
    "phrase",
    "plain",
    "with_error",
]

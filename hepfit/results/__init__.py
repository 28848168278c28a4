"""What all results share: validity, tables and JSON."""

from hepfit.results.base import NO_DATA, Array, Displayed, Observed, Result, plain
from hepfit.results.rounding import number, with_error
from hepfit.results.table import Table

__all__ = ["NO_DATA", "Array", "Displayed", "Observed", "Result", "Table", "number", "plain", "with_error"]

"""Formulas on columns of events, with the loops of `TTree::Draw`.

What ROOT and numpy would compute differently, such as x / 0 or sqrt(-1), is NaN here. NaN passes through
comparisons too, and only `&&`, `||` and `?:` can set it aside, so that it never decides a cut unnoticed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.formula.functions import COLUMN_FUNCTIONS, DRAW_FUNCTIONS, FUNCTIONS, TRUTHS
from hepfit.formula.parser import LOGICAL
from hepfit.formula.tree import Node

ITERATION = "Iteration$"
LARGEST_EXACT = 2**53
"""From here on, a float does not hold every integer."""
_BEYOND_ANY_ARRAY = 2**31
_BEYOND_64_BITS = 2.0**64
_OPERATIONS = FUNCTIONS | COLUMN_FUNCTIONS
_BITWISE = ("bitwise_and", "bitwise_or", "left_shift", "right_shift")
_KEEPING_INTEGERS = (*_BITWISE, "add", "subtract", "multiply", "remainder", "negative", "abs")
_FINITE_ONLY = ("divide", "log", "log10", "log2", "arctanh")

Indices = NDArray[np.intp]
Values = NDArray[Any]
"""Numbers of any type, or text: one for each row, or a single one that stands for all rows."""
Flags = NDArray[np.bool_] | np.bool_
"""One for each row, or a single one for all."""


class Column(NamedTuple):
    """One value an event, or with `offsets` an array an event, end to end."""

    values: Values
    offsets: Indices | None = None
    masked: NDArray[np.bool_] | None = None
    """For each value, whether it is to be left out."""

    def sliced(self, start: int, stop: int) -> "Column":
        """The events from `start` up to `stop`."""
        kept = slice(start, stop)
        offsets = None
        if self.offsets is not None:
            kept = slice(self.offsets[start], self.offsets[stop])
            offsets = self.offsets[start : stop + 1] - self.offsets[start]
        masked = None if self.masked is None else self.masked[kept]
        return Column(self.values[kept], offsets, masked)


class Value(NamedTuple):
    """A formula's values in a loop. They are `absent` where it asks for what an event lacks, or what is masked."""

    values: Values
    absent: Flags = np.False_


class _NumberKind(Enum):
    TRUTH = "true or false"
    INTEGER = "a whole number"
    REAL = "any other number"


def looped(formulas: Iterable[Node], columns: Mapping[str, Column]) -> Iterator[str]:
    """The arrays that these formulas run over."""
    for node in formulas:
        if node.operation == "name":
            if node.value != ITERATION and columns[node.value].offsets is not None:
                yield node.value
        elif node.operation in ("index", "alt$"):
            yield from looped(node.arguments[1:], columns)
        elif node.operation not in DRAW_FUNCTIONS:
            yield from looped(node.arguments, columns)


@dataclass(frozen=True)
class Loop:
    """The rows on which formulas are evaluated: the events, or the elements of their arrays."""

    columns: Mapping[str, Column]
    size: int
    """The number of events."""
    events: Indices | None = None
    """If the rows are elements, the event of each."""
    elements: Indices | int = 0
    """The position of each row in its event's arrays."""
    optional: bool = False
    """Whether a computed index may miss, as within Alt$."""

    def over(self, arrays: Iterable[str]) -> "Loop":
        """Arrays run in step, as far as the shortest."""
        lengths = []
        for name in arrays:
            offsets = self.columns[name].offsets
            if offsets is not None:
                lengths.append(np.diff(offsets))
        if not lengths:
            return Loop(self.columns, self.size)
        counts = reduce(np.minimum, lengths)
        events = np.repeat(np.arange(self.size), counts)
        first_rows = np.cumsum(counts) - counts
        elements = np.arange(len(events)) - first_rows[events]
        return Loop(self.columns, self.size, events, elements)

    def event_of_rows(self) -> Indices:
        return np.arange(self.size) if self.events is None else self.events

    def evaluate(self, formula: Node) -> Value:
        """A number for each row."""
        with np.errstate(all="ignore"):
            values, absent = self._value(formula)
        rows = self.size if self.events is None else len(self.events)
        return Value(np.broadcast_to(_real(values), rows), absent)

    def _spread(self, per_event: Values) -> Values:
        """Each event's value, in each of its rows."""
        return per_event if self.events is None else per_event[self.events]

    def _value(self, node: Node) -> Value:
        match node.operation:
            case "number" | "text":
                return Value(np.asarray(node.value))
            case "name" if node.value == ITERATION:
                return Value(np.asarray(self.elements))
            case "name":
                return self._column(node.value)
            case "index":
                return self._indexed(*node.arguments)
            case "alt$":
                return self._alternative(*node.arguments)
            case operation if operation in DRAW_FUNCTIONS:
                return Value(self._spread(self._reduced(node)))
        operands = [self._value(argument) for argument in node.arguments]
        values = _apply(self._meaning(node), [operand.values for operand in operands])
        absent = reduce(np.logical_or, [operand.absent for operand in operands])
        return Value(values, absent)

    def _column(self, name: str) -> Value:
        column = self.columns[name]
        if column.offsets is not None:
            return self._element(name, self.elements)
        if column.masked is None:
            return Value(self._spread(column.values))
        return Value(self._spread(column.values), self._spread(column.masked))

    def _element(self, name: str, index: Indices | int) -> Value:
        values, offsets, masked = self.columns[name]
        if offsets is None:
            raise HepfitError(f"{name!r} has one value an event, not an array; leave out the index")
        positions: Values = self._spread(offsets[:-1]) + index
        absent = (positions >= self._spread(offsets[1:])) | (index < 0)
        if not len(values):
            return Value(np.zeros(len(positions), values.dtype), absent)
        if masked is not None:
            absent |= masked.take(positions, mode="clip")
        return Value(values.take(positions, mode="clip"), absent)

    def _indexed(self, array: Node, index: Node) -> Value:
        if array.operation != "name" or array.value == ITERATION:
            raise HepfitError("only a column can have an index; leave it out")
        if index.operation == "negative" and not index.names():
            raise HepfitError("ROOT has no negative indices; the last element of x is x[Length$(x) - 1]")
        wanted = self._value(index)
        positions = np.minimum(_real(wanted.values), _BEYOND_ANY_ARRAY)
        positions = np.where(_is_natural(wanted.values), positions, -1).astype(np.intp)
        element = self._element(array.value, positions)
        if self.optional or index.operation == "number":
            return Value(element.values, element.absent | wanted.absent)

        # A computed index beyond its array is undefined, but a masked element is only left out.
        values = np.where(element.absent, np.nan, _real(element.values))
        column = self.columns[array.value]
        if column.masked is None or column.offsets is None:
            return Value(values, wanted.absent)
        is_within = (positions >= 0) & (positions < self._spread(np.diff(column.offsets)))
        return Value(values, wanted.absent | (element.absent & is_within))

    def _alternative(self, first: Node, second: Node) -> Value:
        """Alt$: the second formula, where the first is absent."""
        preferred = replace(self, optional=True)._value(first)
        fallback = self._value(second)
        values = np.where(preferred.absent, _real(fallback.values), _real(preferred.values))
        return Value(values, preferred.absent & fallback.absent)

    def _reduced(self, node: Node) -> Values:
        """Sum$ and its kin, for each event. They give 0 for no elements."""
        inner = self.over(looped(node.arguments, self.columns))
        values, absent = inner.evaluate(node.arguments[0])
        if node.operation in ("maxif$", "minif$"):
            condition = inner.evaluate(node.arguments[1])
            values = np.where(np.isnan(condition.values), np.nan, values)
            absent = absent | condition.absent | (condition.values == 0)
        kept = ~np.broadcast_to(absent, len(values))
        events = inner.event_of_rows()[kept]
        values = values[kept]

        if node.operation == "length$":
            return np.bincount(events, minlength=self.size)
        if node.operation == "sum$":
            return np.bincount(events, values, minlength=self.size)
        extremes = np.zeros(self.size)
        extremes[events] = values  # each event starts from one of its own values
        if node.operation in ("max$", "maxif$"):
            np.maximum.at(extremes, events, values)
        else:
            np.minimum.at(extremes, events, values)
        return extremes

    def _meaning(self, node: Node) -> str:
        """What a sign does to operands of these kinds."""
        if node.operation not in (*LOGICAL, "caret"):
            return node.operation
        kinds = set(map(self._kind, node.arguments))
        if node.operation == "caret":
            _, exponent = node.arguments
            if _NumberKind.REAL not in kinds or exponent.operation == "caret":
                raise HepfitError("ROOT and numpy disagree on ^ between integers, and on a^b^c; write ** or pow()")
            return "power"
        if kinds == {_NumberKind.TRUTH}:
            return LOGICAL[node.operation]
        if node.operation == "invert":
            raise HepfitError("~ flips the bits of a number in numpy; for 'not', write ! or == 0")
        return node.operation

    def _kind(self, node: Node) -> _NumberKind:
        """What numpy would make of it."""
        if node.operation == "name":
            return self._kind_of_column(node.value)
        if node.operation == "number":
            return _NumberKind.INTEGER if node.value % 1 == 0 else _NumberKind.REAL
        if node.operation in TRUTHS:
            return _NumberKind.TRUTH
        if node.operation == "index":
            array, _ = node.arguments
            return self._kind(array)
        kinds = set(map(self._kind, node.arguments))
        if node.operation in LOGICAL and kinds == {_NumberKind.TRUTH}:
            return _NumberKind.TRUTH
        if node.operation in _KEEPING_INTEGERS and _NumberKind.REAL not in kinds:
            return _NumberKind.INTEGER
        return _NumberKind.REAL

    def _kind_of_column(self, name: str) -> _NumberKind:
        if name == ITERATION or _are_integers(self.columns[name].values):
            return _NumberKind.INTEGER
        if self.columns[name].values.dtype.kind == "b":
            return _NumberKind.TRUTH
        return _NumberKind.REAL


def _is_text(values: Values) -> bool:
    return values.dtype.kind == "U"


def _are_integers(values: Values) -> bool:
    return values.dtype.kind in "iu"


def _real(values: Values) -> NDArray[np.float64]:
    if _is_text(values):
        raise HepfitError('text is no number; it can only be compared with text, as in name == "value"')
    return np.asarray(values, dtype=np.float64)


def _is_natural(values: Values) -> Flags:
    """Whether each is a whole number from 0 up, that 64 bits hold."""
    reals = _real(values)
    is_natural: Flags = (reals >= 0) & (reals == np.floor(reals)) & (reals < _BEYOND_64_BITS)
    return is_natural


def _computed(operation: str, operands: Sequence[Values]) -> Values:
    _, function = _OPERATIONS[operation]
    return np.asarray(function(*operands))


def _apply(operation: str, operands: Sequence[Values]) -> Values:
    compares_exactly = all(map(_are_integers, operands)) or all(map(_is_text, operands))
    if operation in ("equal", "not_equal") and compares_exactly:
        return _computed(operation, operands)
    if operation in (*_BITWISE, "remainder"):
        return _apply_to_integers(operation, *operands)

    reals = [_real(operand) for operand in operands]
    result = _computed(operation, reals)
    if operation in _FINITE_ONLY:
        return np.where(np.isinf(result), np.nan, result)
    if operation == "where":
        condition, _, _ = reals
        return np.where(np.isnan(condition), np.nan, result)
    if operation in TRUTHS and operation not in ("isnan", "isfinite"):
        return _with_unknowns(operation, reals, result)
    return result


def _apply_to_integers(operation: str, left: Values, right: Values) -> Values:
    """In 64-bit integers, which hold event numbers and trigger words that a float cannot."""
    defined = _is_natural(left) & _is_natural(right)
    if operation == "remainder":
        defined = defined & (right != 0)
    result = np.asarray(getattr(np, operation)(left.astype(np.uint64), right.astype(np.uint64)))
    if defined.all():
        return result
    return np.where(defined, result, np.nan)


def _with_unknowns(operation: str, operands: Sequence[Values], truths: Values) -> Values:
    """The truths, with NaN where an operand is NaN and the other does not decide alone."""
    unknown = reduce(np.logical_or, map(np.isnan, operands))
    if not unknown.any():
        return truths
    if operation == "logical_and":  # numpy takes NaN as true, so the result is false only if the other operand is
        unknown = unknown & truths
    elif operation == "logical_or":
        left, right = operands
        one_is_true = (np.abs(left) > 0) | (np.abs(right) > 0)
        unknown = unknown & ~one_is_true
    return np.where(unknown, np.nan, truths)

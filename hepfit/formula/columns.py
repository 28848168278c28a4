"""Formulas on columns of events, with the loops of `TTree::Draw`.

What ROOT and numpy would compute differently, such as x / 0 or sqrt(-1), is NaN here. NaN passes through
comparisons too, and only `&&`, `||` and `?:` can set it aside, so that it never decides a cut unnoticed.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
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
_OPERATIONS = FUNCTIONS | COLUMN_FUNCTIONS
_BITWISE = ("bitwise_and", "bitwise_or", "left_shift", "right_shift")
_FINITE_ONLY = ("divide", "log", "log10", "log2", "arctanh")

Indices = NDArray[np.intp]


class Column(NamedTuple):
    """One value an event, or with `offsets` an array an event, end to end."""

    values: NDArray[Any]
    offsets: Indices | None = None


class Value(NamedTuple):
    """A formula's values in a loop. They are `absent` where it asks for an element that an event lacks."""

    values: Any
    absent: Any = False


def looped(formulas: Iterable[Node], columns: Mapping[str, Column]) -> Iterator[str]:
    """The arrays that these formulas run over."""
    for node in formulas:
        if node.operation == "name" and node.value != ITERATION and columns[node.value].offsets is not None:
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
    elements: Any = 0
    optional: bool = False
    """Whether a computed index may miss, as within Alt$."""

    def over(self, arrays: Iterable[str]) -> "Loop":
        """Arrays run in step, as far as the shortest."""
        lengths = [np.diff(offsets) for name in arrays if (offsets := self.columns[name].offsets) is not None]
        if not lengths:
            return Loop(self.columns, self.size)
        counts = reduce(np.minimum, lengths)
        events = np.repeat(np.arange(self.size), counts)
        return Loop(self.columns, self.size, events, np.arange(len(events)) - (np.cumsum(counts) - counts)[events])

    def event_of_rows(self) -> Indices:
        return np.arange(self.size) if self.events is None else self.events

    def evaluate(self, formula: Node) -> Value:
        """A number for each row."""
        with np.errstate(all="ignore"):
            values, absent = self._value(formula)
        rows = self.size if self.events is None else len(self.events)
        return Value(np.broadcast_to(_real(values), rows), absent)

    def _spread(self, per_event: Any) -> Any:
        return per_event if self.events is None else per_event[self.events]

    def _value(self, node: Node) -> Value:
        match node.operation:
            case "number" | "text":
                return Value(node.value)
            case "name" if node.value == ITERATION:
                return Value(self.elements)
            case "name":
                values, offsets = self.columns[node.value]
                return Value(self._spread(values)) if offsets is None else self._element(node.value, self.elements)
            case "index":
                return self._indexed(*node.arguments)
            case "alt$":
                first, second = replace(self, optional=True)._value(node.arguments[0]), self._value(node.arguments[1])
                return Value(np.where(first.absent, _real(second[0]), _real(first[0])), first.absent & second.absent)
            case operation if operation in DRAW_FUNCTIONS:
                return Value(self._spread(self._reduced(node)))
        operands, lacking = zip(*map(self._value, node.arguments), strict=True)
        return Value(_apply(self._meaning(node), *operands), reduce(np.logical_or, lacking))

    def _element(self, name: str, index: Any) -> Value:
        values, offsets = self.columns[name]
        if offsets is None:
            raise HepfitError(f"{name!r} has one value an event, not an array; leave out the index")
        at = self._spread(offsets[:-1]) + index
        absent = (at >= self._spread(offsets[1:])) | (index < 0)
        return Value(values.take(at, mode="clip") if len(values) else np.zeros(len(at), values.dtype), absent)

    def _indexed(self, array: Node, index: Node) -> Value:
        if array.operation != "name" or array.value == ITERATION:
            raise HepfitError("only a column can have an index; leave it out")
        if index.operation == "negative" and not index.names():
            raise HepfitError("ROOT has no negative indices; the last element of x is x[Length$(x) - 1]")
        position, lacking = self._value(index)
        position = np.where(_natural(position), np.minimum(_real(position), 2**31), -1).astype(np.intp)
        values, absent = self._element(array.value, position)
        if self.optional or index.operation == "number":
            return Value(values, absent | lacking)
        return Value(np.where(absent, np.nan, _real(values)), lacking)

    def _reduced(self, node: Node) -> Any:
        """Sum$ and its kin, which give 0 for no elements."""
        inner = self.over(looped(node.arguments, self.columns))
        values, absent = inner.evaluate(node.arguments[0])
        if node.arguments[1:]:
            wanted, lacking = inner.evaluate(node.arguments[1])
            values, absent = np.where(np.isnan(wanted), np.nan, values), absent | lacking | (wanted == 0)
        kept = ~np.broadcast_to(absent, len(values))
        events, values = inner.event_of_rows()[kept], values[kept]
        if node.operation in ("sum$", "length$"):
            return np.bincount(events, values if node.operation == "sum$" else None, self.size)
        extremes = np.zeros(self.size)
        extremes[events] = values
        (np.maximum if node.operation.startswith("max") else np.minimum).at(extremes, events, values)
        return extremes

    def _meaning(self, node: Node) -> str:
        """What a sign does to operands of these kinds."""
        if node.operation not in (*LOGICAL, "caret"):
            return node.operation
        kinds = set(map(self._kind, node.arguments))
        if node.operation == "caret":
            if "f" not in kinds or node.arguments[1].operation == "caret":
                raise HepfitError("ROOT and numpy disagree on ^ between integers, and on a^b^c; write ** or pow()")
            return "power"
        if kinds != {"b"} and node.operation == "invert":
            raise HepfitError("~ flips the bits of a number in numpy; for 'not', write ! or == 0")
        return LOGICAL[node.operation] if kinds == {"b"} else node.operation

    def _kind(self, node: Node) -> str:
        """What numpy would make of it: "b" for truths, "i" for integers, "f" for the rest."""
        if node.operation == "name":
            kind = "i" if node.value == ITERATION else self.columns[node.value].values.dtype.kind
            return {"b": "b", "i": "i", "u": "i"}.get(kind, "f")
        if node.operation == "number":
            return "f" if node.value % 1 else "i"
        if node.operation in TRUTHS:
            return "b"
        if node.operation == "index":
            return self._kind(node.arguments[0])
        kinds = set(map(self._kind, node.arguments))
        if node.operation in LOGICAL and kinds == {"b"}:
            return "b"
        whole = node.operation in (*_BITWISE, "add", "subtract", "multiply", "remainder", "negative", "abs")
        return "i" if whole and "f" not in kinds else "f"


def _is_text(values: Any) -> bool:
    return np.asarray(values).dtype.kind == "U"


def _real(values: Any) -> Any:
    if _is_text(values):
        raise HepfitError('text is no number; it can only be compared with text, as in name == "value"')
    return np.asarray(values, dtype=np.float64)


def _natural(values: Any) -> Any:
    values = _real(values)
    return (values >= 0) & (values == np.floor(values)) & (values < 2.0**64)


def _apply(operation: str, *operands: Any) -> Any:
    exact = all(np.asarray(operand).dtype.kind in "iu" for operand in operands)
    if operation in ("equal", "not_equal") and (exact or all(map(_is_text, operands))):
        return _OPERATIONS[operation][1](*operands)
    if operation in (*_BITWISE, "remainder"):
        # In 64-bit integers, which hold event numbers and trigger words that a float cannot.
        defined = _natural(operands[0]) & _natural(operands[1])
        if operation == "remainder":
            defined = defined & (operands[1] != 0)
        result = getattr(np, operation)(*(np.asarray(operand).astype(np.uint64) for operand in operands))
        return result if defined.all() else np.where(defined, result, np.nan)
    reals = [_real(operand) for operand in operands]
    result = _OPERATIONS[operation][1](*reals)
    if operation in _FINITE_ONLY:
        return np.where(np.isinf(result), np.nan, result)
    if operation == "where":
        return np.where(np.isnan(reals[0]), np.nan, result)
    if operation not in TRUTHS or operation in ("isnan", "isfinite"):
        return result
    unknown = reduce(np.logical_or, map(np.isnan, reals))
    if not unknown.any():
        return result
    if operation == "logical_and":
        unknown = unknown & result
    elif operation == "logical_or":
        unknown = unknown & ~((np.abs(reals[0]) > 0) | (np.abs(reals[1]) > 0))
    return np.where(unknown, np.nan, result)

"""The kinds of value in a saved workspace. Each says how it is written as JSON, and how it is read and checked."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formula import tree
from hepfit.formula.functions import FUNCTIONS
from hepfit.formula.integrals import INTEGRAL, VARIABLE, Rule, Variable, free_variables, variable
from hepfit.formula.pieces import PIECES, pieces
from hepfit.inputs.histograms import numbers
from hepfit.model.edges import described, grid_of
from hepfit.model.histogram import finite
from hepfit.results import Array

MOST_OPERATIONS = 100_000


class Kind(Protocol):
    def write(self, value: Any) -> object: ...

    def read(self, stored: object) -> Any: ...


def _not_a(what: str, stored: object) -> HepfitError:
    return HepfitError(f"{stored!r:.60} is not {what}")


def _tagged(stored: object, tag: str) -> dict[str, Any]:
    """A JSON object whose `type` is this tag."""
    if not isinstance(stored, dict) or stored.get("type") != tag:
        raise _not_a(f"of the type {tag!r}", stored)
    return stored


def _listed(stored: object) -> list[Any]:
    if not isinstance(stored, list):
        raise _not_a("a list", stored)
    return stored


class Text:
    def write(self, value: str) -> str:
        return str(value)

    def read(self, stored: object) -> str:
        if not isinstance(stored, str):
            raise _not_a("text", stored)
        return stored


class Flag:
    def write(self, value: bool) -> bool:
        return bool(value)

    def read(self, stored: object) -> bool:
        if stored not in (True, False):
            raise _not_a("true or false", stored)
        return bool(stored)


class Integer:
    def write(self, value: int) -> int:
        return int(value)

    def read(self, stored: object) -> int:
        if not isinstance(stored, int):
            raise _not_a("a whole number", stored)
        return stored


class Number:
    def write(self, value: float) -> object:
        return float(value)

    def read(self, stored: object) -> float:
        return finite(stored, "it")


class Bound(Number):
    """A number, or `{"type": "infinity", "sign": 1}`, since JSON has no infinity."""

    def write(self, value: float) -> object:
        if math.isinf(value):
            return {"type": "infinity", "sign": 1 if value > 0 else -1}
        return float(value)

    def read(self, stored: object) -> float:
        if isinstance(stored, dict):
            return math.copysign(math.inf, finite(_tagged(stored, "infinity").get("sign"), "its sign"))
        return super().read(stored)


@dataclass(frozen=True)
class Numbers:
    """`{"type": "array", "of": [...]}`, with null for a blinded bin. Unrolled edges have both axes' as `grid`."""

    may_be_empty: bool = False

    def write(self, value: Array) -> object:
        listed = np.asarray(value, dtype=float).tolist()
        stored = {"type": "array", "of": [None if math.isnan(number) else number for number in listed]}
        if grid_of(value):
            stored["grid"] = [axis.tolist() for axis in grid_of(value)]
        return stored

    def read(self, stored: object) -> Array:
        if isinstance(stored, list):  # a shape's edges, as its user wrote them
            return numbers(stored, "an array")
        array = _tagged(stored, "array")
        if self.may_be_empty and array.get("of") == []:
            return np.empty(0)
        grid = tuple(numbers(axis, "edges") for axis in _listed(array.get("grid", [])))
        return described(numbers(_listed(array.get("of")), "an array"), (), grid)


class Postfix:
    """A formula as a flat list, since it may be deeper than JSON: numbers, `[name]`, and operations on the last few."""

    def write(self, value: tree.Node) -> object:
        return {"type": "formula", "postfix": list(self._words(value))}

    def _words(self, node: tree.Node) -> Iterator[object]:
        for argument in node.arguments:
            yield from self._words(argument)
        if node.operation == PIECES:
            yield {PIECES: [list(node.value.knots), list(map(list, node.value.coefficients))]}
        elif node.operation == INTEGRAL:
            yield {INTEGRAL: [node.value.variable.number, len(node.arguments)]}
        elif node.operation == VARIABLE:
            yield {VARIABLE: list(node.value)}
        elif node.arguments:
            yield node.operation
        elif node.operation == "name":
            yield [node.value]
        else:
            yield Bound().write(node.value)

    def read(self, stored: object) -> tree.Node:
        words = _listed(_tagged(stored, "formula").get("postfix"))
        if len(words) > MOST_OPERATIONS:
            raise HepfitError(f"it has more than {MOST_OPERATIONS} terms")
        stack: list[tree.Node] = []
        for word in words:
            if isinstance(word, str):
                choose("operation", word, FUNCTIONS)
                count, _ = FUNCTIONS[word]
                if len(stack) < count:
                    raise HepfitError(f"{word!r} lacks an argument")
                stack[-count:] = [tree.call(word, *stack[-count:])]
            elif isinstance(word, dict) and len(word) == 1:
                self._read_with_value(word, stack)
            elif isinstance(word, list) and len(word) == 1:
                stack.append(tree.name(Text().read(word[0])))
            else:
                stack.append(tree.constant(Bound().read(word)))
        if len(stack) != 1:
            raise HepfitError("its terms do not make one formula")
        if any(free.kind == INTEGRAL for free in free_variables(stack[0])):
            raise HepfitError("it uses the variable of an integral outside that")
        return stack[0]

    def _read_with_value(self, word: dict[str, object], stack: list[tree.Node]) -> None:
        """An operation that holds a pair of values beside its argument."""
        ((operation, stored),) = word.items()
        choose("operation", operation, (PIECES, INTEGRAL, VARIABLE))
        pair = _listed(stored)
        if len(pair) != 2 or (operation != VARIABLE and not stack):
            raise HepfitError(f"{operation!r} lacks an argument")
        if operation == PIECES:
            knots = Numbers().read(pair[0])
            stack[-1] = pieces(stack[-1], knots, ListOf(ListOf(Number(), len(knots))).read(pair[1]))
            return
        if operation == VARIABLE:
            stack.append(variable(Text().read(pair[0]), Integer().read(pair[1])))
            return
        number, count = map(Integer().read, pair)
        if not 3 <= count <= len(stack):
            raise HepfitError(f"{operation!r} lacks an argument")
        own = Variable(INTEGRAL, number)
        if any(own in free_variables(place) for place in stack[1 - count :]):
            raise HepfitError("it uses the variable of an integral outside that")
        stack[-count:] = [tree.Node(INTEGRAL, tuple(stack[-count:]), Rule(own))]


@dataclass(frozen=True)
class OrNull:
    kind: Kind

    def write(self, value: object) -> object:
        return None if value is None else self.kind.write(value)

    def read(self, stored: object) -> Any:
        return None if stored is None else self.kind.read(stored)


@dataclass(frozen=True)
class ListOf:
    kind: Kind
    length: int | None = None

    def write(self, value: Collection[object]) -> object:
        return [self.kind.write(item) for item in value]

    def read(self, stored: object) -> tuple[Any, ...]:
        items = _listed(stored)
        if self.length not in (None, len(items)):
            raise _not_a(f"a list of {self.length}", stored)
        return tuple(self.kind.read(item) for item in items)


@dataclass(frozen=True)
class MappingOf:
    """`{"type": "mapping", "of": {...}}`, with one kind for any key, or with a kind for each key that may occur."""

    kinds: Kind | Mapping[str, Kind]

    def _kind_of(self, key: str) -> Kind:
        if isinstance(self.kinds, Mapping):
            choose("key", key, self.kinds)
            return self.kinds[key]
        return self.kinds

    def write(self, value: Mapping[str, object]) -> object:
        return {"type": "mapping", "of": {key: self._kind_of(key).write(item) for key, item in value.items()}}

    def read(self, stored: object) -> dict[str, Any]:
        items = _tagged(stored, "mapping").get("of")
        if not isinstance(items, dict):
            raise _not_a("a mapping", items)
        return {key: self._kind_of(key).read(item) for key, item in items.items()}


def read_fields(
    stored: Mapping[str, object], kinds: Mapping[str, Kind], optional: Collection[str] = ()
) -> dict[str, Any]:
    """The values of a JSON object that must have these fields and no others."""
    missing = [name for name in kinds if name not in stored and name not in optional]
    if missing:
        raise HepfitError(f"it lacks {listing(missing)}")
    values = {}
    for name, item in stored.items():
        choose("field", name, kinds)
        with located(name):
            values[name] = kinds[name].read(item)
    return values


@dataclass(frozen=True)
class Record:
    """`{"type": tag, field: value, ...}`, for objects of exactly this class. Its fields are their attributes."""

    tag: str
    of: type
    fields: Mapping[str, Kind]
    build: Callable[..., object] | None = None
    """Makes the object from the fields, where its class does not."""
    optional: Collection[str] = ()
    """The fields that older files lack."""
    ignored: Collection[str] = ()
    """The fields of older files that hold nothing."""

    def write(self, value: object) -> object:
        return {"type": self.tag} | {name: kind.write(getattr(value, name)) for name, kind in self.fields.items()}

    def read(self, stored: object) -> Any:
        fields = {name: item for name, item in _tagged(stored, self.tag).items() if name not in ("type", *self.ignored)}
        with located(f"{self.tag} {fields['name']!r:.60}" if "name" in fields else self.tag):
            build = self.build or self.of
            return build(**read_fields(fields, self.fields, self.optional))


class OneOf:
    """One of these records. They are all that a file can make, so it runs no code."""

    def __init__(self, *records: Record) -> None:
        self.by_tag = {record.tag: record for record in records}
        self.by_class = {record.of: record for record in records}

    def write(self, value: object) -> object:
        if type(value) not in self.by_class:
            raise HepfitError(
                f"a {type(value).__name__} cannot be saved, since a file holds no code; use hepfit's own classes"
            )
        return self.by_class[type(value)].write(value)

    def read(self, stored: object) -> Any:
        if not isinstance(stored, dict):
            raise _not_a("an object with a type", stored)
        choose("type", stored.get("type"), self.by_tag)
        return self.by_tag[stored["type"]].read(stored)

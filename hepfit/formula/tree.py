"""The tree that every formula becomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Node:
    """An operation on other nodes. The leaves are "number" and "name", which hold a `value`."""

    operation: str
    arguments: tuple["Node", ...] = ()
    value: Any = None

    def walk(self) -> Iterator["Node"]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    def names(self) -> tuple[str, ...]:
        """The names that it uses, in order of appearance."""
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.operation == "name"))

    def __add__(self, other: "Node | float") -> "Node":
        return call("add", self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return call("multiply", self, other)


def name(text: str) -> Node:
    return Node("name", value=text)


def constant(value: "Node | float") -> Node:
    return value if isinstance(value, Node) else Node("number", value=float(value))


def call(operation: str, *arguments: Node | float) -> Node:
    return Node(operation, tuple(map(constant, arguments)))

"""The tree that every formula becomes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hepfit.errors import HepfitError

MAX_DEPTH = 150


@dataclass(frozen=True, slots=True)
class Node:
    """An operation on other nodes. The leaves are "number" and "name", which hold a `value`."""

    operation: str
    arguments: tuple["Node", ...] = ()
    value: Any = None
    depth: int = field(init=False, compare=False, repr=False)
    _names: tuple[str, ...] | None = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((argument.depth for argument in self.arguments), default=0))
        if self.depth > MAX_DEPTH:
            raise HepfitError(
                f"it has more than {MAX_DEPTH} levels of operations; group its terms in brackets, or simplify it"
            )

    def walk(self) -> Iterator["Node"]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    def names(self) -> tuple[str, ...]:
        """The names that it uses, in order of appearance."""
        names = self._names
        if names is None:
            inner = (name for argument in self.arguments for name in argument.names())
            names = (self.value,) if self.operation == "name" else tuple(dict.fromkeys(inner))
            object.__setattr__(self, "_names", names)
        return names

    def rewritten(self, rule: Callable[["Node"], "Node | None"]) -> "Node":
        """With the outermost nodes for which the rule has a replacement replaced."""
        replacement = rule(self)
        if replacement or not self.arguments:
            return replacement or self
        return Node(self.operation, tuple(argument.rewritten(rule) for argument in self.arguments), self.value)

    def substituted(self, nodes: Mapping[str, "Node"]) -> "Node":
        if nodes.keys().isdisjoint(self.names()):
            return self
        if self.operation == "name":
            return nodes[self.value]
        return Node(self.operation, tuple(argument.substituted(nodes) for argument in self.arguments), self.value)

    def renamed(self, names: Mapping[str, str]) -> "Node":
        return self.substituted({old: name(new) for old, new in names.items()})

    def __add__(self, other: "Node | float") -> "Node":
        return call("add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return call("subtract", self, other)

    def __rsub__(self, other: float) -> "Node":
        return call("subtract", other, self)

    def __mul__(self, other: "Node | float") -> "Node":
        return call("multiply", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return call("divide", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return call("divide", other, self)

    def __neg__(self) -> "Node":
        return call("negative", self)

    __radd__, __rmul__ = __add__, __mul__


def name(text: str) -> Node:
    return Node("name", value=text)


def constant(value: "Node | float") -> Node:
    return value if isinstance(value, Node) else Node("number", value=float(value))


def call(operation: str, *arguments: Node | float) -> Node:
    return Node(operation, tuple(map(constant, arguments)))


def paired(operation: str, nodes: Sequence[Node]) -> Node:
    """The sum or the product of any number of nodes, as a balanced tree."""
    if len(nodes) == 1:
        return nodes[0]
    half = len(nodes) // 2
    return call(operation, paired(operation, nodes[:half]), paired(operation, nodes[half:]))

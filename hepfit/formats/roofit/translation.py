"""Walking the graph. `KINDS` says what each class means; this finds its inputs, and bounds the work."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from hepfit.errors import HepfitError, shown
from hepfit.formats.roofit.distributions import Density, Distribution, Ranges, Term
from hepfit.formats.roofit.graph import FileObject, FileVariable, Graph
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.formula.roofit import MAX_NODES
from hepfit.formula.tree import Node
from hepfit.results import Array

MOST_DEPTH = 60
"""Of objects that use each other."""
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")

Meaning = Node | Density | Distribution
Entry = TypeVar("Entry", bound=Callable[["Part"], Meaning])
KINDS: dict[str, Callable[["Part"], Meaning]] = {}
"""By ROOT's classes and HS3's types. The modules `functions`, `densities`, `combinations` and `templates` fill it."""


def kind(*names: str) -> Callable[[Entry], Entry]:
    def listed(entry: Entry) -> Entry:
        KINDS.update(dict.fromkeys(names, entry))
        return entry

    return listed


def _is_finite(number: Real) -> bool:
    """A whole number of JSON may be too large for a float."""
    return bool(abs(number) <= sys.float_info.max)  # type: ignore[operator]


class _PlacedError(HepfitError):
    """It names its object already."""


class Translation:
    """Of a graph, for one channel's observables. `variables` collects those that it meets, for all channels."""

    def __init__(
        self, graph: Graph, ranges: Ranges, variables: dict[str, FileVariable], new_names: Mapping[str, str] = {}
    ) -> None:
        self.graph, self.ranges, self.variables, self.new_names = graph, ranges, variables, new_names
        self._meanings: dict[str, Meaning] = {}
        self._path: list[str] = []
        self._sizes: dict[int, tuple[Node, int]] = {}

    def meaning(self, reference: object) -> Meaning:
        if isinstance(reference, Real) and _is_finite(reference):
            return tree.constant(float(reference))
        if not isinstance(reference, str):
            raise HepfitError(f"an input must be a name or a finite number, not {shown(reference)}")
        if reference not in self._meanings:
            self._meanings[reference] = self._found(reference)
        return self._meanings[reference]

    def _found(self, name: str) -> Meaning:
        if name in self.ranges:
            return tree.name(name)
        variable = self.graph.variable(name)
        if variable is None and self.graph.object(name) is None:
            variable = self.variables.get(name)
        if variable is not None:
            name = self.new_names.get(name, name)
            self.variables.setdefault(name, variable)
            return tree.name(name)
        if self.graph.object(name) is None and NUMBER.fullmatch(name):  # ROOT names a constant by its value
            return self.meaning(float(name))
        part = self.part(name)
        with self.inside(part):
            entry = KINDS.get(part.kind) or KINDS.get(part.kind.partition("<")[0])
            if entry is None:
                raise HepfitError(
                    "hepfit does not know this kind; the manual's page on RooFit models lists those it does"
                )
            if part.get("_normRange"):
                raise HepfitError(
                    "it is normalised over a part of the range; call setNormRange(0), and use `fit_range`"
                )
            meaning = entry(part)
            self._require_small(meaning)
            return meaning

    def part(self, name: object) -> "Part":
        found = self.graph.object(name) if isinstance(name, str) else None
        if found is None:
            raise HepfitError(f"the file does not define {shown(name)}; add it, or give it a value")
        return Part(str(name), found, self)

    @contextmanager
    def inside(self, part: "Part") -> Iterator[None]:
        """An error names the innermost object, and the one that uses it."""
        if part.name in self._path or len(self._path) >= MOST_DEPTH:
            raise HepfitError(f"{part.name!r} uses itself, or lies over {MOST_DEPTH} objects deep; simplify the model")
        used_by = f", which {self._path[-1]!r} uses" if self._path else ""
        self._path.append(part.name)
        try:
            yield
        except _PlacedError:
            raise
        except HepfitError as error:
            raise _PlacedError(f"{part.kind:.60} {part.name!r:.100}{used_by}: {error}") from None
        finally:
            self._path.pop()

    def formula(self, reference: object) -> Node:
        """A density counts as its formula, without its normalisation."""
        meaning = self.meaning(reference)
        if isinstance(meaning, Distribution):
            meaning = meaning.as_one_density(self.ranges)
        return meaning.formula if isinstance(meaning, Density) else meaning

    def distribution(self, reference: object) -> Distribution:
        meaning = self.meaning(reference)
        if isinstance(meaning, Distribution):
            return meaning
        density = meaning if isinstance(meaning, Density) else Density(meaning, has_threshold=True)
        if density.own_observables(self.ranges):
            return Distribution([Term(str(reference), densities=(density,))])
        if self.free_names(density.formula):
            raise HepfitError(
                f"{shown(reference)} depends on no observable, so it would be a constraint; "
                "those that hepfit takes are Gaussian or Poisson, and linear in one parameter"
            )
        return Distribution([])

    def free_names(self, formula: Node) -> list[str]:
        return [name for name in formula.names() if name in self.ranges or not self.variables[name].is_constant]

    def value(self, formula: Node, **values: float) -> float:
        """With the other variables as the file has them."""
        return float(evaluate(formula, {name: self.variables[name].value for name in formula.names()} | values))

    def _require_small(self, meaning: Meaning) -> None:
        """Each use of one object in another can double the size of a formula."""
        if isinstance(meaning, Distribution):
            formulas = [term.weight for term in meaning.terms]
            formulas += [density.formula for term in meaning.terms for density in term.densities]
        else:
            formulas = [meaning.formula if isinstance(meaning, Density) else meaning]
        if any(self._size(formula) > MAX_NODES for formula in formulas):
            raise HepfitError(f"written out, it has over {MAX_NODES:,} numbers, names and operations; simplify it")

    def _size(self, node: Node) -> int:
        if id(node) not in self._sizes:  # the node is kept, so that its id stays its own
            self._sizes[id(node)] = node, 1 + sum(map(self._size, node.arguments))
        return self._sizes[id(node)][1]


@dataclass(frozen=True)
class Part:
    """An object of the graph. Each accessor takes the field's names in HS3 and in ROOT, and uses the one it has."""

    name: str
    stored: FileObject
    translation: Translation

    @property
    def kind(self) -> str:
        return self.stored.kind

    @property
    def ranges(self) -> Ranges:
        return self.translation.ranges

    def inner(self, fields: object) -> "Part":
        """One of its fields that has fields of its own."""
        if not isinstance(fields, Mapping):
            raise HepfitError(f"{shown(fields)} stands where an object with fields belongs")
        return Part(self.name, FileObject(self.kind, fields), self.translation)

    def get(self, *keys: str) -> Any:
        """`None` if it has none of them."""
        return next((self.stored.fields[key] for key in keys if self.stored.fields.get(key) is not None), None)

    def field(self, *keys: str) -> Any:
        value = self.get(*keys)
        if value is None:
            raise HepfitError(f"it lacks its field {keys[0]!r}; add it")
        return value

    def text(self, *keys: str) -> str:
        value = self.field(*keys)
        if not isinstance(value, str):
            raise HepfitError(f"its field {keys[0]!r} must be text, not {shown(value)}")
        return value

    def items(self, *keys: str) -> Sequence[Any]:
        value = self.field(*keys)
        if not isinstance(value, list | np.ndarray):
            raise HepfitError(f"its field {keys[0]!r} must be a list, not {shown(value)}")
        return list(value)

    def numbers(self, *keys: str) -> Array:
        items = self.items(*keys)
        if not all(isinstance(item, Real) and _is_finite(item) for item in items):
            raise HepfitError(f"its field {keys[0]!r} must be a list of finite numbers")
        return np.array(items, dtype=float)

    def formula(self, *keys: str, default: float | None = None) -> Node:
        if default is not None and self.get(*keys) is None:
            return tree.constant(default)
        return self.translation.formula(self.field(*keys))

    def formulas(self, *keys: str) -> list[Node]:
        return [self.translation.formula(item) for item in self.items(*keys)]

    def number(self, *keys: str, default: float | None = None) -> float:
        formula = self.formula(*keys, default=default)
        if self.translation.free_names(formula):
            raise HepfitError(f"its field {keys[0]!r} must be constant")
        return self.translation.value(formula)

    def distribution(self, *keys: str) -> Distribution:
        return self.translation.distribution(self.field(*keys))

    def distributions(self, *keys: str) -> list[Distribution]:
        return [self.translation.distribution(item) for item in self.items(*keys)]

    def range_of(self, x: Node) -> tuple[float, float]:
        """Of the variable that is its argument."""
        if x.operation == "name" and x.value in self.ranges:
            return self.ranges[x.value]
        variable = self.translation.variables.get(x.value) if x.operation == "name" else None
        if variable is None or not 0 < variable.upper - variable.lower < math.inf:
            raise HepfitError("its argument must be a variable with a finite range")
        return variable.lower, variable.upper

"""What is to be filled: formulas with the places where they were written, and the histograms that they make."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from hepfit.errors import HepfitError
from hepfit.formula.tree import Node

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


class PlacedError(HepfitError):
    """A fault that can be traced to one value of a short form or a config."""

    place: Place = ()


@contextmanager
def blaming(place: Place, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except PlacedError:
        raise
    except HepfitError as error:
        placed = PlacedError(f"{prefix}{error}")
        placed.place = place
        raise placed from None


@dataclass(frozen=True)
class Term:
    """A formula, and where it was written."""

    formula: Node
    text: str = field(compare=False)
    place: Place = field(compare=False)

    def substituted(self, nodes: Mapping[str, Node]) -> "Term":
        return replace(self, formula=self.formula.substituted(nodes))


class Role(Enum):
    DATA = "data"
    SAMPLE = "a sample's nominal histogram"
    VARIATION = "a sample's varied histogram"
    SUM_OF_WEIGHTS = "the sum over all events that a sample is divided by"
    ENTRIES = "their number, which no weight of the tree changes"


class Fill(NamedTuple):
    """One histogram: the cuts are joined by 'and', and the weights multiplied."""

    role: Role
    channel: str
    variable: Term
    edges: tuple[float, ...]
    cuts: tuple[Term, ...]
    weights: tuple[Term, ...]
    window: range = range(0)
    """Of data, the bins that blinding would remove. The first bin is 1, since 0 is the underflow."""

    def terms(self) -> tuple[Term, ...]:
        return self.variable, *self.cuts, *self.weights

    def names(self) -> set[str]:
        return {name for term in self.terms() for name in term.formula.names()}

    def substituted(self, nodes: Mapping[str, Node]) -> "Fill":
        cuts, weights = (tuple(term.substituted(nodes) for term in terms) for terms in (self.cuts, self.weights))
        return self._replace(variable=self.variable.substituted(nodes), cuts=cuts, weights=weights)


class Part(Enum):
    """Some of the events in a histogram."""

    ALL = "all"
    WINDOW = "those in its window"
    OPEN = "those outside its window"


class Overlap(NamedTuple):
    """The events that two histograms have in common."""

    first: Fill
    first_part: Part
    second: Fill
    second_part: Part

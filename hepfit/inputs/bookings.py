"""What is to be filled: formulas with the places where they were written, and the histograms that they make."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from hepfit.errors import HepfitError
from hepfit.formula.tree import Node

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


def spelled(place: Place) -> str:
    return ".".join(map(str, place))


class PlacedError(HepfitError):
    """A fault that can be traced to one value of a short form or a config."""

    place: Place = ()


@contextmanager
def blaming(place: Place, prefix: str = "") -> Iterator[None]:
    """Give this place to any error inside that has none yet."""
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
    """Of data, the bins that blinding would remove."""
    keeps_events: bool = False
    """Whether the value and the weight of each event in its bins are kept, as unbinned data need."""
    nominal_weights: tuple[Term, ...] | None = None
    """Of a variation that changes only the weights. It must have a weight for every event that these count."""
    others: tuple[Term, ...] = ()
    """The further observables of the events that it keeps."""

    def terms(self) -> tuple[Term, ...]:
        return self.variable, *self.others, *self.cuts, *self.weights, *(self.nominal_weights or ())

    def names(self) -> set[str]:
        names: set[str] = set()
        for term in self.terms():
            names.update(term.formula.names())
        return names

    def substituted(self, nodes: Mapping[str, Node]) -> "Fill":
        nominal = self.nominal_weights
        return self._replace(
            nominal_weights=nominal and tuple(weight.substituted(nodes) for weight in nominal),
            variable=self.variable.substituted(nodes),
            others=tuple(other.substituted(nodes) for other in self.others),
            cuts=tuple(cut.substituted(nodes) for cut in self.cuts),
            weights=tuple(weight.substituted(nodes) for weight in self.weights),
        )


class Within(Enum):
    """Where in a histogram events lie."""

    BINS = "any of its bins"
    WINDOW = "its window"
    OPEN_BINS = "its bins outside the window"


class Subset(NamedTuple):
    """Some of the events in a histogram."""

    fill: Fill
    within: Within


class Overlap(NamedTuple):
    """The events that two histograms have in common."""

    first: Subset
    second: Subset


@dataclass(eq=False)
class Source:
    """All that is wanted of one table of events."""

    title: str
    """What an error calls the table."""
    short_name: str
    """What a note calls it."""
    place: Place
    fills: dict[Fill, int] = field(default_factory=dict)
    """Each histogram, with its position among the results."""
    names: set[str] = field(default_factory=set)
    """The columns to read."""
    texts: set[str] = field(default_factory=set)
    """Those that a formula compares with text."""

    @property
    def holds_data(self) -> bool:
        return any(fill.role is Role.DATA for fill in self.fills)

    @cached_property
    def overlaps(self) -> list[Overlap]:
        """Those to look for, once all is booked."""
        return [*self._overlaps_of_channels(), *self._overlaps_with_data()]

    def _overlaps_of_channels(self) -> Iterator[Overlap]:
        nominal = [fill for fill in self.fills if fill.role in (Role.DATA, Role.SAMPLE)]
        for first, second in combinations(nominal, 2):
            if first.channel != second.channel:
                yield Overlap(Subset(first, Within.BINS), Subset(second, Within.BINS))

    def _overlaps_with_data(self) -> Iterator[Overlap]:
        """Between data and whatever could show them."""
        for data in self.fills:
            if data.role is not Role.DATA:
                continue
            for other in self.fills:
                is_prediction = other.role in (Role.SAMPLE, Role.VARIATION)
                is_other_data = other.role is Role.DATA and other.channel != data.channel
                if is_prediction or is_other_data:
                    shown = Subset(other, Within.OPEN_BINS)
                    yield Overlap(Subset(data, Within.BINS), shown)
                    yield Overlap(Subset(data, Within.WINDOW), shown)


class Booked(NamedTuple):
    """A histogram's part in one table."""

    source: Source
    fill: Fill

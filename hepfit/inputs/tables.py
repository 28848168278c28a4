"""What every table of events offers, whatever its format: named columns, to be read a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from hepfit.errors import HepfitError, listing, suggestion
from hepfit.formula.columns import Column

CHUNK = 200_000
"""The events that a worker reads at a time, unless the file stores them in larger blocks."""


class Span(NamedTuple):
    """The entries from `start` up to, but without, `stop`."""

    start: int
    stop: int


class Chunk(NamedTuple):
    size: int
    """The number of events."""
    columns: dict[str, Column]


@dataclass(frozen=True)
class TableContents:
    """What a table offers to formulas."""

    names: Collection[str]
    tree: str | None = None
    ambiguous: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Short names that several columns have, with their full ones."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    weight: float = 1.0
    """Of every event."""
    lacks_header: bool = False

    def require(self, name: str, title: str) -> None:
        """Refuse a column that the table lacks. `title` names the table."""
        if name in self.names:
            return
        if name in self.ambiguous:
            raise HepfitError(f"{title} has several columns {name!r}; name one of {listing(self.ambiguous[name])}")
        if self.lacks_header:
            raise HepfitError(f"{title} has no header with {name!r}; write the columns' names above the rows")
        raise HepfitError(f"{title} has no column {name!r}; {suggestion(name, [*self.names, *self.aliases])}")


class EventTable(ABC):
    """The events of one open file, or of arrays in memory."""

    contents: TableContents

    @abstractmethod
    def entries(self) -> int: ...

    @abstractmethod
    def spans(self, names: Collection[str]) -> list[Span]:
        """The ranges of entries that make one task each. They depend on the table and the columns alone."""

    @abstractmethod
    def chunks(self, names: Collection[str], texts: Collection[str], span: Span) -> Iterator[Chunk]:
        """These columns in one span. `texts` are those that a formula compares with text."""


def spans_of_blocks(boundaries: Sequence[int]) -> list[Span]:
    """Spans made of the whole blocks that a file is stored in, so that none is read twice."""
    cuts = [0]
    for entry in boundaries[1:]:
        is_full = entry - cuts[-1] >= CHUNK
        is_remainder = entry == boundaries[-1] and entry != cuts[-1]
        if is_full or is_remainder:
            cuts.append(int(entry))
    return [Span(start, stop) for start, stop in pairwise(cuts)]


def even_spans(entries: int) -> list[Span]:
    """Spans of a table that has no blocks of its own."""
    return [Span(start, min(start + CHUNK, entries)) for start in range(0, entries, CHUNK)]

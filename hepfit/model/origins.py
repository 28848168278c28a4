"""What a histogram was made from, so that blinding can follow the data wherever else they went."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Input:
    """One input histogram: 'file.root:name', or the very object that the user gave. Equal contents do not count."""

    source: Any

    def identity(self) -> str | int:
        if not isinstance(self.source, str):
            return id(self.source)
        file, _, key = self.source.rpartition(":")
        return f"{os.path.realpath(file)}:{key.partition(';')[0].strip('/')}"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves the user's object behind."""
        return Input, (self.source if isinstance(self.source, str) else [],)


@dataclass(frozen=True, eq=False)
class SharedEvents:
    """Events of these data that were filled into another histogram too."""

    in_window: bool
    """Whether some of them lie in the window of those data."""

    def identity(self) -> int:
        return id(self)


@dataclass(frozen=True, eq=False)
class BorrowedEvents:
    """The same events, as that other histogram has them."""

    of: SharedEvents

    def identity(self) -> int:
        return id(self.of)


@dataclass(frozen=True, eq=False)
class DataFile:
    """Marks a sample that is filled from a file of data. Its under- and overflow may hold blinded events."""

    def identity(self) -> int:
        return id(self)


@dataclass(frozen=True, eq=False)
class MixedBins:
    """Marks a variation in which each bin was computed from the others too, as by smoothing."""

    def identity(self) -> int:
        return id(self)


Origin = Input | SharedEvents | BorrowedEvents | DataFile | MixedBins


def inputs_of(source: Any) -> tuple[Origin, ...]:
    """Python makes one object of equal tuples and of equal small numbers, so these have no identity."""
    return () if isinstance(source, tuple | range | int | float) else (Input(source),)


def in_common(first: Iterable[Origin], second: Iterable[Origin]) -> list[Origin]:
    identities = {origin.identity() for origin in second}
    return [origin for origin in first if origin.identity() in identities]

"""What a RooWorkspace and an HS3 file have in common: variables, objects that refer to them by name, and data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from hepfit.results import Array


class FileVariable(NamedTuple):
    value: float
    lower: float = -math.inf
    upper: float = math.inf
    is_constant: bool = False
    edges: Array | None = None
    """Of its bins, if it has any."""
    label: str = ""


class FileObject(NamedTuple):
    """A function or a density."""

    kind: str
    """Its class in ROOT, or its type in HS3."""
    fields: Mapping[str, object]
    """In the form of JSON. Text may be the name of another object or of a variable."""


@dataclass(frozen=True)
class FileData:
    """Events, or the contents of bins."""

    observables: Sequence[str]
    coordinates: Array | None = None
    """A line for each event."""
    weights: Array | None = None
    """Of the events; or the contents, with the last observable running fastest."""
    axes: Sequence[Array] = ()
    """The edges of the bins."""
    variances: Array | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Of those observables for which the data state one."""


class Graph(Protocol):
    def variable(self, name: str) -> FileVariable | None: ...

    def object(self, name: str) -> FileObject | None: ...


class FileChannel(NamedTuple):
    name: str
    pdf: str
    data: FileData | None
    floored: bool = False
    conditional: Sequence[str] = ()
    """The observables that the pdf takes as given, and does not predict."""


class FileLikelihood(NamedTuple):
    """What is to be fitted."""

    channels: Sequence[FileChannel]
    pois: Sequence[str] = ()
    constraints: Sequence[str] = ()
    """The densities of auxiliary measurements that are not factors of a channel's."""
    new_names: Mapping[str, str] = {}
    """Of channels, samples and parameters whose names the file could not hold."""

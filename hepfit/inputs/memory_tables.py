"""Events in memory: a mapping of arrays, a data frame, a structured array or an awkward array of records.

No message shows a value or the number of events, since the table may hold blinded data.
"""

import sys
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula.columns import Column
from hepfit.inputs import arrays
from hepfit.inputs.tables import Chunk, EventTable, Span, TableContents, even_spans

Foreign = Any
"""A table or an array of whichever library the user works with. It is known only by what it can do."""


def is_table(source: object) -> bool:
    return _names_in(source) is not None


def identity_of(table: object) -> Hashable:
    """What is equal for the same table given twice, and for two dicts of the very same arrays."""
    if isinstance(table, dict):
        return frozenset((name, id(array)) for name, array in table.items())
    return id(table)


class MemoryTable(EventTable):
    """It reads the user's arrays in place where it can, and never writes to them."""

    title = "the table in memory"
    is_text = False

    def __init__(self, columns: Mapping[str, Foreign], span: Span, short_name: str) -> None:
        """The columns hold the entries in `span`. Each is converted when it is first wanted."""
        self._columns = dict(columns)
        self._span = span
        self.short_name = short_name
        self.contents = TableContents(list(columns))

    @classmethod
    def of(cls, table: Foreign, short_name: str) -> Self:
        columns = dict(_columns_in(table))
        if not columns:
            raise HepfitError(f'{cls.title} has no columns; give each array a name, as in {{"m": masses}}')
        return cls(columns, Span(0, _common_length(columns)), short_name)

    def opened(self, names: Collection[str]) -> AbstractContextManager[EventTable]:
        return nullcontext(self)

    def entries(self) -> int:
        return self._span.stop - self._span.start

    def spans(self, names: Collection[str]) -> list[Span]:
        return even_spans(self.entries())

    def chunks(self, names: Collection[str], texts: Collection[str], span: Span) -> Iterator[Chunk]:
        yield Chunk(span.stop - span.start, self._sliced(names, span))

    def only(self, names: Collection[str], span: Span) -> "MemoryTable":
        """What one task needs of it, so that no more is sent to another process."""
        return MemoryTable(self._sliced(names, span), span, self.short_name)

    def _sliced(self, names: Collection[str], span: Span) -> dict[str, Column]:
        first = self._span.start
        sliced = {}
        for name in names:
            if not isinstance(self._columns[name], Column):
                self._columns[name] = _converted(name, self._columns[name])
            sliced[name] = self._columns[name].sliced(span.start - first, span.stop - first)
        return sliced


def _is_awkward(source: object) -> bool:
    awkward = sys.modules.get("awkward")  # whoever has such an array has imported it
    return awkward is not None and isinstance(source, awkward.Array)


def _names_in(source: Foreign) -> list[Hashable] | None:
    """The names of a table's columns, or None for what is no table."""
    if _is_awkward(source):
        return source.fields or None
    if isinstance(source, np.ndarray):
        return list(source.dtype.names) if source.dtype.names else None
    if isinstance(source, Mapping):
        is_uproots = hasattr(source, "num_entries") or hasattr(source, "classnames")
        return None if is_uproots else list(source)
    if hasattr(type(source), "column_names"):  # an Arrow table, whose `columns` are the arrays
        return list(source.column_names)
    if hasattr(type(source), "columns") and hasattr(type(source), "__len__"):
        return list(source.columns)
    return None


def _columns_in(table: Foreign, prefix: str = "") -> Iterator[tuple[str, Foreign]]:
    """Each column with its name. The fields of records have names like `Jet.pt`."""
    names = _names_in(table) or []
    for name in names:
        if names.count(name) > 1:
            raise HepfitError(f"{MemoryTable.title} has the column {name!r} more than once; rename the others")
        full_name = prefix + (".".join(map(str, name)) if isinstance(name, tuple) else str(name))
        column = table[name]
        if is_table(column):
            yield from _columns_in(column, f"{full_name}.")
        else:
            yield full_name, column


def _common_length(columns: Mapping[str, Foreign]) -> int:
    lengths = {name: _length_of(name, column) for name, column in columns.items()}
    shortest = min(lengths, key=lambda name: lengths[name])
    longest = max(lengths, key=lambda name: lengths[name])
    if lengths[shortest] != lengths[longest]:
        raise HepfitError(
            f"column {shortest!r} is shorter than column {longest!r}; give every column one entry for each event"
        )
    return lengths[longest]


def _length_of(name: str, column: Foreign) -> int:
    refusal = HepfitError(
        f"column {name!r} is a {type(column).__name__} and has no entries; give an array with one for each event"
    )
    if isinstance(column, str | bytes | set | frozenset):
        raise refusal
    try:
        return len(column)
    except TypeError:
        raise refusal from None


def _converted(name: str, column: Foreign) -> Column:
    try:
        if _is_awkward(column):
            return arrays.from_awkward(name, column)
        has_numpy_type = isinstance(getattr(column, "dtype", None), np.dtype)
        if not has_numpy_type and hasattr(column, "__arrow_c_stream__"):
            return _from_arrow_stream(name, column)
        return _from_numpy(name, column)
    except (ValueError, TypeError, OverflowError, NotImplementedError):  # the libraries' messages quote values
        raise HepfitError(
            f"column {name!r} holds entries of several kinds, or of an unknown one; "
            "use numbers, text, or one array of numbers an event"
        ) from None


def _from_arrow_stream(name: str, column: Foreign) -> Column:
    """Through Arrow, a data frame's column keeps its gaps and its integers apart, which numpy cannot."""
    import pyarrow as pa

    return arrays.from_arrow(name, pa.chunked_array(column).combine_chunks())


def _from_numpy(name: str, column: Foreign) -> Column:
    try:
        values = np.asarray(column)
    except ValueError:  # lists of unequal lengths
        values = np.fromiter(column, dtype=object)
    if values.ndim > 2:
        raise HepfitError(f"column {name!r} has {values.ndim} dimensions; use numbers, or one array an event")
    masked = np.ma.getmaskarray(column).ravel() if isinstance(column, np.ma.MaskedArray) else None

    offsets = None
    if values.ndim == 2:
        events, width = values.shape
        offsets = width * np.arange(events + 1)
        values = values.ravel()
    if values.dtype.kind in "US" and offsets is None:
        return Column(values.astype(str, copy=False), masked=masked)
    if values.dtype.kind in "OT" and offsets is None:  # Python's objects, or text of any length
        return _from_objects(name, values.astype(object, copy=False), masked)
    return arrays.from_numbers(name, values, offsets)._replace(masked=masked)


def _from_objects(name: str, objects: Foreign, masked: Foreign) -> Column:
    import pyarrow as pa

    array = pa.array(objects, mask=masked, from_pandas=True)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    column = arrays.from_arrow(name, array)
    if masked is not None and column.offsets is not None:
        raise HepfitError(f"column {name!r} is a masked array of arrays; leave its masked events out with a cut")
    return column._replace(masked=masked)

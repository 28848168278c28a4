"""Events in a Parquet file."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, BinaryIO

from hepfit.inputs import arrays
from hepfit.inputs.tables import CHUNK, Chunk, EventTable, Span, TableContents, spans_of_blocks

if TYPE_CHECKING:
    import pyarrow

FieldPath = tuple[str, ...]
"""A column of the file, and then the fields that lead into its records."""


def _paths_in(kind: "pyarrow.DataType", path: FieldPath) -> Iterator[FieldPath]:
    """The path to each field of an Arrow type, through records and lists of records."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        for field in kind:
            yield from _paths_in(field.type, (*path, field.name))
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _paths_in(kind.storage_type, path)
    elif pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        yield from _paths_in(kind.value_type, path)
    else:
        yield path


class ParquetTable(EventTable):
    def __init__(self, stream: BinaryIO) -> None:
        from pyarrow import parquet

        self._file = parquet.ParquetFile(stream)
        paths: list[FieldPath] = []
        for field in self._file.schema_arrow:
            paths += _paths_in(field.type, (field.name,))
        self._paths: dict[str, FieldPath] = {}
        for path in sorted(paths, key=len, reverse=True):  # a column "a.b" replaces the field b of a column "a"
            name = ".".join(part for part in path if part)
            self._paths[name] = path
        self.contents = TableContents(set(self._paths))

        self._boundaries = [0]
        for group in range(self._file.num_row_groups):
            self._boundaries.append(self._boundaries[-1] + self._file.metadata.row_group(group).num_rows)

    def entries(self) -> int:
        return int(self._file.metadata.num_rows)

    def spans(self, names: Collection[str]) -> list[Span]:
        return spans_of_blocks(self._boundaries)

    def chunks(self, names: Collection[str], texts: Collection[str], span: Span) -> Iterator[Chunk]:
        starts = self._boundaries[:-1]
        groups = [group for group, start in enumerate(starts) if span.start <= start < span.stop]
        outermost = list(dict.fromkeys(self._paths[name][0] for name in names))
        for batch in self._file.iter_batches(CHUNK, groups, outermost, use_threads=False):
            columns = {}
            for name in names:
                outer, *inner = self._paths[name]
                columns[name] = arrays.from_arrow(name, batch[outer], inner)
            yield Chunk(batch.num_rows, columns)

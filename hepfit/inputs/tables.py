"""Columns of events, a chunk at a time, from TTrees, RNTuples, Parquet and CSV."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, listing, suggestion
from hepfit.formula.columns import Column
from hepfit.inputs import root

CHUNK = 200_000
"""The events that a worker reads at a time, unless the file stores them in larger blocks."""

TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".dat")

Chunks = Iterator[tuple[int, dict[str, Column]]]
"""The number of events, and their columns."""


def expanded(patterns: Sequence[str], folder: Path) -> list[str]:
    """The files that these paths, globs and URLs name."""
    files = []
    for pattern in patterns:
        if "://" in pattern:
            files.append(pattern)
            continue
        path = Path(pattern).expanduser()
        wanted = glob.escape(str(path)) if (folder / path).is_file() else str(path)
        found = sorted(glob.glob(wanted, root_dir=folder, recursive=True))  # noqa: PTH207
        if not found:
            raise HepfitError(f"no file matches {str(folder / path)!r}; check the path, and name a tree with `tree`")
        files += [str((folder / file).resolve()) for file in found]
    if len(set(files)) < len(files):
        twice = next(file for file in files if files.count(file) > 1)
        raise HepfitError(f"the file {twice!r} is named twice, which would count its events twice; name it once")
    return files


def _column(name: str, array: Any) -> Column:
    import awkward as ak

    if array.ndim == 1 and "string" in str(array.type.content):
        return Column(ak.to_numpy(ak.fill_none(array, "")).astype(str))
    if array.ndim > 2 or array.fields:
        raise HepfitError(f"column {name!r} holds {array.type.content!s:.80}; use numbers, or one array an event")
    offsets = None
    if array.ndim == 2:
        offsets = np.append(0, np.cumsum(ak.to_numpy(ak.fill_none(ak.num(array), 0))))
        array = ak.flatten(array)
    values = ak.to_numpy(array)
    if values.dtype.kind not in "biuf":
        raise HepfitError(f"column {name!r} holds {values.dtype}; use a column of numbers")
    return Column(values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values), offsets)


class Table(ABC):
    """The events of one open file."""

    names: Sequence[str]
    tree: str | None = None

    @abstractmethod
    def entries(self) -> int: ...

    @abstractmethod
    def spans(self, names: Collection[str]) -> list[tuple[int, int]]:
        """The ranges of entries that make one task each. They depend on the file and the columns alone."""

    @abstractmethod
    def chunks(self, names: Collection[str], texts: Collection[str], start: int, stop: int) -> Chunks:
        """These columns in one span. `texts` are those that a formula compares with text."""


def _spans(blocks: Sequence[int]) -> list[tuple[int, int]]:
    """Chunks made of the whole blocks that a file is stored in, so that none is read twice."""
    cuts = [0]
    for entry in blocks[1:]:
        if entry - cuts[-1] >= CHUNK or entry == blocks[-1] != cuts[-1]:
            cuts.append(int(entry))
    return list(pairwise(cuts))


class _Tree(Table):
    def __init__(self, directory: Any, tree: str | None) -> None:
        if tree is None:
            kinds = directory.classnames(cycle=False)
            trees = [key for key, kind in kinds.items() if kind.endswith(("TTree", "RNTuple", "TNtuple", "TNtupleD"))]
            if len(trees) != 1:
                raise HepfitError(f"{directory.file_path!r} has the trees {listing(trees) or 'none'}; give `tree`")
            tree = trees[0]
        self.tree, self._tree = tree, root.find(directory, tree)
        if not hasattr(self._tree, "num_entries"):
            raise HepfitError(f"{tree!r} in {directory.file_path!r} holds no events; name a TTree or an RNTuple")
        self._is_rntuple = hasattr(self._tree, "cluster_summaries")
        self.names = self._tree.keys(full_paths=self._is_rntuple)

    def entries(self) -> int:
        return int(self._tree.num_entries)

    def spans(self, names: Collection[str]) -> list[tuple[int, int]]:
        if self._is_rntuple:
            return _spans([*(cluster.num_first_entry for cluster in self._tree.cluster_summaries), self.entries()])
        offsets = [self._tree[name].entry_offsets for name in names]
        return _spans(min(offsets, key=len, default=[*range(0, self.entries(), CHUNK), self.entries()]))

    def chunks(self, names: Collection[str], texts: Collection[str], start: int, stop: int) -> Chunks:
        span = {"entry_start": start, "entry_stop": stop, "array_cache": None}
        yield stop - start, {name: _column(name, self._tree[name].array(**span)) for name in names}


class _Parquet(Table):
    def __init__(self, stream: Any) -> None:
        from pyarrow import parquet

        self._file = parquet.ParquetFile(stream)
        self.names = self._file.schema_arrow.names
        sizes = [self._file.metadata.row_group(i).num_rows for i in range(self._file.num_row_groups)]
        self._blocks = np.cumsum([0, *sizes]).tolist()

    def entries(self) -> int:
        return int(self._file.metadata.num_rows)

    def spans(self, names: Collection[str]) -> list[tuple[int, int]]:
        return _spans(self._blocks)

    def chunks(self, names: Collection[str], texts: Collection[str], start: int, stop: int) -> Chunks:
        groups = [i for i, entry in enumerate(self._blocks[:-1]) if start <= entry < stop]
        return _batches(self._file.iter_batches(CHUNK, groups, list(names), use_threads=False), names)


class _Text(Table):
    """DuckDB finds the dialect. Cells are read as text, since a type guessed from the first rows can round others."""

    def __init__(self, connection: Any, file: str) -> None:
        rows = connection.read_csv(glob.escape(file), header=True, all_varchar=True, comment="")  # '#N/A' is a cell
        self.names = rows.columns
        self._rows = rows.filter(f"coalesce({', '.join(map(_quoted, self.names))}) IS NOT NULL")

    def entries(self) -> int:
        return int(self._rows.count("*").fetchone()[0])

    def spans(self, names: Collection[str]) -> list[tuple[int, int]]:
        return [(0, -1)]

    def chunks(self, names: Collection[str], texts: Collection[str], start: int, stop: int) -> Chunks:
        number = "CASE lower({0}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE CAST({0} AS DOUBLE) END AS {0}"
        cells = [("{0}" if name in texts else number).format(_quoted(name)) for name in names]
        return _batches(self._rows.project(", ".join(cells) or "1").to_arrow_reader(CHUNK), names)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _batches(batches: Any, names: Collection[str]) -> Chunks:
    import awkward as ak

    for batch in batches:
        yield batch.num_rows, {name: _column(name, ak.from_arrow(batch[name])) for name in names}


def _ending(file: str) -> str:
    return Path(file.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(file: str, tree: str | None) -> Iterator[Table]:
    """A file's events. The ending of its name gives its format, which is ROOT's unless it says otherwise."""
    ending = _ending(file)
    is_parquet = ending in (".parquet", ".pq")
    if not is_parquet and ending not in TEXT_ENDINGS:
        with root.opened(file) as directory:
            yield _Tree(directory, tree)
        return
    if tree is not None:
        raise HepfitError(f"{file!r} is a table, which has no tree {tree!r}; leave `tree` out")
    if "://" in file and not is_parquet:
        raise HepfitError(f"a CSV file is read from disk, not from {file!r}; download it")
    try:
        if is_parquet:
            import fsspec

            filesystem, path = fsspec.url_to_fs(file)
            with filesystem.open(path) as stream:
                yield _Parquet(stream)
        else:
            import duckdb

            with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
                yield _Text(connection, file)
    except HepfitError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in its reader
        lines = str(error).partition("Possible")[0].partition("The search space")[0].partition("LINE ")[0].splitlines()
        # A quoted row could be a blinded event.
        cause = " ".join(line.strip() for line in lines if line and not line.startswith("Original Line"))
        remedy = (
            "copy it again"
            if is_parquet
            else "save it in UTF-8, with one header, one kind of line end, equal rows and plain numbers like 1234.5"
        )
        raise HepfitError(f"cannot read {file!r} ({cause:.300}); {remedy}") from error


def require_column(names: Sequence[str], name: str, file: str) -> None:
    if name not in names:
        header = " (is the header its first full row, and are all rows as long?)" * (_ending(file) in TEXT_ENDINGS)
        raise HepfitError(f"{file!r} has no column {name!r}{header}; {suggestion(name, names)}")

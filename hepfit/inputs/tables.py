"""Columns of events, a chunk at a time, from TTrees, RNTuples, Parquet and text files."""

import glob
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hepfit.disk import decoding
from hepfit.errors import HepfitError, listing, located, suggestion
from hepfit.formula.columns import LARGEST_EXACT, Column
from hepfit.inputs import root, text_tables

CHUNK = 200_000
"""The events that a worker reads at a time, unless the file stores them in larger blocks."""

TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".dat")
PARQUET_ENDINGS = (".parquet", ".pq")

Chunks = Iterator[tuple[int, dict[str, Column]]]
"""The number of events, and their columns."""


def expanded(patterns: Sequence[str], folder: Path) -> list[str]:
    """The files that these paths, globs and URLs name."""
    files = []
    for pattern in patterns:
        if pattern.startswith("file://"):
            pattern = pattern.removeprefix("file://")
        elif "://" in pattern:
            files.append(pattern)
            continue
        path = Path(pattern).expanduser()
        wanted = glob.escape(str(path)) if (folder / path).is_file() else str(path)
        found = sorted(glob.glob(wanted, root_dir=folder, recursive=True))  # noqa: PTH207
        if not found:
            raise HepfitError(f"no file matches {str(folder / path)!r}; check the path, and name a tree with `tree`")
        files += [str((folder / file).resolve()) for file in found]
    file, count = Counter(files).most_common(1)[0]
    if count > 1:
        raise HepfitError(f"the file {file!r} is named twice, which would count its events twice; name it once")
    return files


class Contents(NamedTuple):
    """What a file offers to formulas."""

    names: Collection[str]
    tree: str | None = None
    ambiguous: Mapping[str, Sequence[str]] = {}
    """Short names that several columns have, with their full ones."""
    aliases: Mapping[str, str] = {}
    weight: float = 1.0
    """Of every event."""

    def require(self, name: str, file: str) -> None:
        if name in self.names:
            return
        if name in self.ambiguous:
            raise HepfitError(f"{file!r} has several columns {name!r}; name one of {listing(self.ambiguous[name])}")
        if is_text(file) and not any(self.names):
            raise HepfitError(f"{file!r} has no header with {name!r}; write the columns' names above the rows")
        raise HepfitError(f"{file!r} has no column {name!r}; {suggestion(name, [*self.names, *self.aliases])}")


class Table(ABC):
    """The events of one open file."""

    contents: Contents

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


def _column(name: str, array: Any) -> Column:
    """From an awkward array."""
    import awkward as ak

    if array.ndim > 2 or array.fields:
        raise HepfitError(f"column {name!r} holds {array.type.content!s:.80}; use numbers, or one array an event")
    if array.ndim == 1 and "string" in str(array.type.content):
        return Column(ak.to_numpy(ak.fill_none(array, "")).astype(str))
    offsets = None
    if array.ndim == 2:
        offsets = np.append(0, np.cumsum(ak.to_numpy(ak.fill_none(ak.num(array), 0))))
        array = ak.flatten(array)
    return _column_of_numbers(name, ak.to_numpy(array), offsets)


def _column_of_numbers(name: str, values: Any, offsets: Any) -> Column:
    """Values that are masked become NaN."""
    if values.dtype.kind not in "biuf":
        raise HepfitError(f"column {name!r} holds {values.dtype}; use a column of numbers")
    if not np.ma.is_masked(values):
        return Column(np.asarray(values), offsets)
    filled = values.astype(float).filled(np.nan)
    if values.dtype.kind in "iu" and np.any(np.abs(filled) >= LARGEST_EXACT):
        raise HepfitError(
            f"column {name!r} has gaps, and integers too large for a float to keep exactly; fill the gaps"
        )
    return Column(filled, offsets)


class _Leaf(NamedTuple):
    """Where a column is: in a branch, or in one field of a branch that is a list of leaves."""

    branch: Any
    field: str | None = None

    def array(self, start: int, stop: int) -> Any:
        array = self.branch.array(entry_start=start, entry_stop=stop, array_cache=None)
        return array[self.field] if self.field else array


def _leaves(parent: Any, path: str = "") -> Iterator[tuple[list[str], _Leaf]]:
    """Each column of a TTree, with its full name as TTree::Draw has it, and then its shorter names."""
    for branch in parent.branches:
        name = branch.name
        outer = path.rstrip(".")
        if name.startswith(f"{parent.name.rstrip('.')}.") and outer:  # the name begins with its parent's already
            outer = outer.removesuffix(parent.name.rstrip(".")).rstrip(".")
        full = f"{outer}.{name}" if outer else name
        yield [full, name], _Leaf(branch)
        leaves = [leaf.member("fName") for leaf in branch.member("fLeaves")]
        if branch.classname == "TBranch" and leaves != [name]:
            for leaf in leaves:
                yield [f"{full}.{leaf}", leaf], _Leaf(branch, leaf if len(leaves) > 1 else None)
        yield from _leaves(branch, full)


class _Tree(Table):
    def __init__(self, tree: Any, name: str) -> None:
        self._tree = tree
        self._columns: dict[str, _Leaf] = {}
        by_short_name: dict[str, list[str]] = {}
        for (full, short), leaf in _leaves(tree):
            self._columns.setdefault(full, leaf)
            by_short_name.setdefault(short, []).append(full)
        for short, (full, *others) in by_short_name.items():
            if not others:
                self._columns.setdefault(short, self._columns[full])
        ambiguous = {short: names for short, names in by_short_name.items() if len(names) > 1}
        aliases = {alias: formula for alias, formula in tree.aliases.items() if alias not in self._columns}
        self.contents = Contents(set(self._columns), name, ambiguous, aliases, float(tree.member("fWeight")))

    def entries(self) -> int:
        return int(self._tree.num_entries)

    def spans(self, names: Collection[str]) -> list[tuple[int, int]]:
        offsets = [self._columns[name].branch.entry_offsets for name in names]
        return _spans(min(offsets, key=len, default=[*range(0, self.entries(), CHUNK), self.entries()]))

    def chunks(self, names: Collection[str], texts: Collection[str], start: int, stop: int) -> Chunks:
        yield stop - start, {name: _column(name, self._columns[name].array(start, stop)) for name in names}


class _RNTuple(Table):
    def __init__(self, tree: Any, name: str) -> None:
        self._tree = tree
        self.contents = Contents(set(tree.keys(full_paths=True)), name)

    def entries(self) -> int:
        return int(self._tree.num_entries)

    def spans(self, names: Collection[str]) -> list[tuple[int, int]]:
        return _spans([*(cluster.num_first_entry for cluster in self._tree.cluster_summaries), self.entries()])

    def chunks(self, names: Collection[str], texts: Collection[str], start: int, stop: int) -> Chunks:
        yield stop - start, {name: _column(name, _Leaf(self._tree[name]).array(start, stop)) for name in names}


def _plain_name(directory: Any, name: str) -> str:
    """One spelling for one tree, so that events which are filled twice are recognised."""
    path, _, cycle = name.strip("/").partition(";")
    return path if not cycle or int(cycle) == directory.key(path).fCycle else f"{path};{cycle}"


def _root_table(directory: Any, name: str | None) -> Table:
    if name is None:
        kinds = directory.classnames(cycle=False)
        trees = [key for key, kind in kinds.items() if kind.endswith(("TTree", "RNTuple", "TNtuple", "TNtupleD"))]
        if len(trees) != 1:
            raise HepfitError(f"{directory.file_path!r} has the trees {listing(trees) or 'none'}; give `tree`")
        (name,) = trees
    tree = root.find(directory, name)
    if not hasattr(tree, "num_entries") or hasattr(tree, "interpretation"):
        raise HepfitError(f"{name!r} in {directory.file_path!r} holds no events; name a TTree or an RNTuple")
    name = _plain_name(directory, name)
    return _RNTuple(tree, name) if hasattr(tree, "cluster_summaries") else _Tree(tree, name)


def _fields(kind: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The path to each field of an Arrow type, through records and lists of records."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        for field in kind:
            yield from _fields(field.type, (*path, field.name))
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _fields(kind.storage_type, path)
    elif pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        yield from _fields(kind.value_type, path)
    else:
        yield path


def _arrow_column(name: str, array: Any, fields: Sequence[str]) -> Column:
    """From an Arrow array, or from a field of its records. Awkward's conversion needs pandas with older pyarrows."""
    import pyarrow as pa
    from pyarrow import compute

    offsets, remaining = None, list(fields)
    while True:
        if isinstance(array.type, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        elif pa.types.is_struct(array.type):
            array = compute.struct_field(array, [remaining.pop(0)])
        elif hasattr(array.type, "value_type") and offsets is None:
            offsets = np.append(0, np.cumsum(compute.list_value_length(array).fill_null(0)))
            array = array.flatten()
        else:
            break
    if "string" in str(array.type) and not pa.types.is_nested(array.type) and offsets is None:
        return Column(array.fill_null("").to_numpy(zero_copy_only=False).astype(str))
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # the direct cast does not give the nearest float
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type)):
        raise HepfitError(f"column {name!r} holds {array.type!s:.80}; use numbers, or one array of them an event")
    if not array.null_count:
        return Column(array.to_numpy(zero_copy_only=False), offsets)
    values = array.fill_null(pa.scalar(0).cast(array.type)).to_numpy(zero_copy_only=False)
    gaps = array.is_null().to_numpy(zero_copy_only=False)
    return _column_of_numbers(name, np.ma.masked_array(values, gaps), offsets)


class _Parquet(Table):
    def __init__(self, stream: Any) -> None:
        from pyarrow import parquet

        self._file = parquet.ParquetFile(stream)
        paths = [path for field in self._file.schema_arrow for path in _fields(field.type, (field.name,))]
        self._paths = {".".join(filter(None, path)): path for path in sorted(paths, key=len, reverse=True)}
        self.contents = Contents(set(self._paths))
        sizes = [self._file.metadata.row_group(i).num_rows for i in range(self._file.num_row_groups)]
        self._blocks = np.cumsum([0, *sizes]).tolist()

    def entries(self) -> int:
        return int(self._file.metadata.num_rows)

    def spans(self, names: Collection[str]) -> list[tuple[int, int]]:
        return _spans(self._blocks)

    def chunks(self, names: Collection[str], texts: Collection[str], start: int, stop: int) -> Chunks:
        groups = [i for i, entry in enumerate(self._blocks[:-1]) if start <= entry < stop]
        outermost = list(dict.fromkeys(self._paths[name][0] for name in names))
        for batch in self._file.iter_batches(CHUNK, groups, outermost, use_threads=False):
            columns = {}
            for name in names:
                outer, *inner = self._paths[name]
                columns[name] = _arrow_column(name, batch[outer], inner)
            yield batch.num_rows, columns


class _Text(Table):
    def __init__(self, file: str, names: Collection[str]) -> None:
        self._file = file
        with text_tables.open_text(file) as stream:
            self._header = text_tables.find_header(stream, names)
        for name in names:
            if len(self._header.positions(name)) > 1:
                raise HepfitError(f"the header has the column {name!r} more than once; rename the others")
        self.contents = Contents({*self._header.cells, *filter(self._header.positions, names)})

    def entries(self) -> int:
        return sum(size for size, _ in self.chunks((), (), 0, -1))

    def spans(self, names: Collection[str]) -> list[tuple[int, int]]:
        return [(0, -1)]

    def chunks(self, names: Collection[str], texts: Collection[str], start: int, stop: int) -> Chunks:
        with text_tables.open_text(self._file) as stream, located(repr(self._file)):
            for block in text_tables.blocks(stream, self._header, names):
                yield block.rows, {name: block.column(name, is_text=name in texts) for name in names}


def _ending(file: str) -> str:
    return Path(file.lower().partition("?")[0] if "://" in file else file.lower().removesuffix(".gz")).suffix


def is_text(file: str) -> bool:
    return _ending(file) in TEXT_ENDINGS


@contextmanager
def opened(file: str, tree: str | None, names: Collection[str]) -> Iterator[Table]:
    """A file's events. The ending of its name gives its format, which is ROOT's unless it says otherwise.

    `names` are the columns that are wanted, by which a text file's header is found.
    """
    if _ending(file) not in (*TEXT_ENDINGS, *PARQUET_ENDINGS):
        with root.opened(file) as directory:
            yield _root_table(directory, tree)
    elif tree is not None:
        raise HepfitError(f"{file!r} is a table, which has no tree {tree!r}; leave `tree` out")
    elif not is_text(file):
        import fsspec

        with decoding(file, "Parquet"):
            filesystem, path = fsspec.url_to_fs(file)
            with filesystem.open(path) as stream:
                yield _Parquet(stream)
    elif "://" in file:
        raise HepfitError(f"a text file is read from disk, not from {file!r}; download it")
    else:
        with decoding(file, "text"):
            with located(repr(file)):
                table = _Text(file, names)
            yield table

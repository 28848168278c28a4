"""Finding files of events, and opening each in its format."""

import glob
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hepfit.disk import decoding
from hepfit.errors import HepfitError, located
from hepfit.inputs import root, root_tables
from hepfit.inputs.parquet_tables import ParquetTable
from hepfit.inputs.tables import EventTable
from hepfit.inputs.text_tables import TextTable

TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".dat")
PARQUET_ENDINGS = (".parquet", ".pq")


def matching_files(pattern: str, folder: Path) -> list[str]:
    """The files that a path, glob or URL names."""
    if pattern.startswith("file://"):
        pattern = pattern.removeprefix("file://")
    elif "://" in pattern:
        return [pattern]
    path = Path(pattern).expanduser()
    wanted = str(path)
    if (folder / path).is_file():  # its name may hold the signs of a glob
        wanted = glob.escape(wanted)
    found = sorted(glob.glob(wanted, root_dir=folder, recursive=True))  # noqa: PTH207
    if not found:
        raise HepfitError(f"no file matches {str(folder / path)!r}; check the path, and name a tree with `tree`")
    return [str((folder / file).resolve()) for file in found]


@dataclass(frozen=True)
class EventFile:
    """The ending of its name gives its format, which is ROOT's unless it says otherwise."""

    path: str
    tree: str | None = None

    @property
    def title(self) -> str:
        return repr(self.path)

    @property
    def short_name(self) -> str:
        return Path(self.path).name

    @property
    def is_text(self) -> bool:
        return self._ending() in TEXT_ENDINGS

    def _ending(self) -> str:
        path = self.path.lower()
        if "://" in path:
            without_query, _, _ = path.partition("?")
            return Path(without_query).suffix
        return Path(path.removesuffix(".gz")).suffix

    @contextmanager
    def opened(self, names: Collection[str]) -> Iterator[EventTable]:
        """`names` are the columns that are wanted, by which a text file's header is found."""
        if self._ending() not in (*TEXT_ENDINGS, *PARQUET_ENDINGS):
            with root.opened(self.path) as directory:
                yield root_tables.table_in(directory, self.tree)
        elif self.tree is not None:
            raise HepfitError(f"{self.title} is a table, which has no tree {self.tree!r}; leave `tree` out")
        elif not self.is_text:
            import fsspec

            with decoding(self.path, "Parquet"):
                filesystem, path = fsspec.url_to_fs(self.path)
                with filesystem.open(path) as stream:
                    yield ParquetTable(stream)
        elif "://" in self.path:
            raise HepfitError(f"a text file is read from disk, not from {self.title}; download it")
        else:
            with decoding(self.path, "text"):
                with located(self.title):
                    table = TextTable(self.path, names)
                yield table

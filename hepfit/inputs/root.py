"""Objects in ROOT files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hepfit.errors import HepfitError, suggestion


def split_source(source: str) -> tuple[str, str]:
    """'file.root:folder/name' as the file and the key. A URL or a drive may have colons of its own."""
    file, found, key = source.rpartition(".root:")
    if found:
        return f"{file}.root", key.strip()
    file, _, key = source.rpartition(":")
    if not file or key.startswith(("//", "\\")):
        raise HepfitError(f"{source!r} names no object in a file; write 'file.root:name'")
    return file, key.strip()


@contextmanager
def opened(file: str) -> Iterator[Any]:
    """A ROOT file. Whatever goes wrong in reading it becomes an error that names it."""
    import uproot

    remote = "://" in file
    if not remote and not Path(file).is_file():
        near = [path.name for path in Path(file).parent.glob("*.root")]
        hint = suggestion(Path(file).name, near) if near else "check the path, or give --data-dir"
        raise HepfitError(f"there is no file {file!r}; {hint}")
    try:
        with uproot.open({file: None}, **({} if remote else {"handler": uproot.MemmapSource})) as directory:
            yield directory
    except HepfitError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in uproot or in a decompressor
        cause = str(error).strip().partition("\n")[0]
        raise HepfitError(
            f"cannot read {file!r} as a ROOT file ({cause}); if it is truncated or damaged, copy it again"
        ) from error


def find(directory: Any, key: str) -> Any:
    """The object under a key of an open file."""
    try:
        return directory[key]
    except KeyError:
        hint = suggestion(key, directory.keys(cycle=False))
        raise HepfitError(f"{directory.file_path!r} has no object {key!r}; {hint}") from None

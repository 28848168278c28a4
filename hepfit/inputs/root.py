"""Objects in ROOT files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hepfit.errors import HepfitError, suggestion

_kept: ContextVar[tuple[ExitStack, dict[str, Any]] | None] = ContextVar("kept", default=None)


def split_source(source: str) -> tuple[str, str]:
    """'file.root:folder/name' as the file and the key. A URL or a drive may have colons of its own."""
    file, found, key = source.rpartition(".root:")
    if found:
        return f"{file}.root", key.strip()
    file, _, key = source.rpartition(":")
    if not file or key.startswith(("//", "\\")):
        raise HepfitError(f"{source!r} names no object in a file; write 'file.root:name', or `files` for events")
    return file, key.strip()


@contextmanager
def kept_open() -> Iterator[None]:
    """Within this block each file is opened once. None stays open after it, so none goes stale."""
    with ExitStack() as stack:
        stack.callback(_kept.reset, _kept.set(_kept.get() or (stack, {})))
        yield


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
        with ExitStack() as own:
            stack, files = _kept.get() or (own, {})
            if file not in files:
                options = {} if remote else {"handler": uproot.MemmapSource}
                directory = stack.enter_context(uproot.open({file: None}, **options))
                if not remote and (size := Path(file).stat().st_size) < directory.file.fEND:
                    raise OSError(f"it has {size:,} of its {directory.file.fEND:,} bytes")
                files[file] = directory
            yield files[file]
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

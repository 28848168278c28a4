"""Objects in ROOT files."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hepfit.disk import decoding, reading
from hepfit.errors import HepfitError, suggestion

if TYPE_CHECKING:
    from uproot import ReadOnlyDirectory

HOST_OR_DRIVE = re.compile(r"[^/]*://[^/]*|[A-Za-z]:(?=[\\/])")


class _OpenFiles(NamedTuple):
    closer: ExitStack
    by_name: "dict[str, ReadOnlyDirectory]"


_kept: ContextVar[_OpenFiles | None] = ContextVar("kept", default=None)


def split_source(source: str) -> tuple[str, str]:
    """'file.root:folder/name' as the file and the key. A URL's scheme and port, and a drive, have colons too."""
    host_or_drive = HOST_OR_DRIVE.match(source)
    front = host_or_drive.group() if host_or_drive else ""
    path = source.removeprefix(front)
    file, found, key = path.rpartition(".root:")
    if found:
        return f"{front}{file}.root", key.strip()
    file, _, key = path.rpartition(":")
    if file and any(character.isalpha() for character in source):
        return front + file, key.strip()
    is_like_a_path = re.search(r"\.[a-z]{2}|://", source)
    if re.search(r"\d", source) and not is_like_a_path:  # counts, which may be blinded
        raise HepfitError("this text is neither 'file.root:name' nor a count; write counts like [12, 15, 9]")
    raise HepfitError(f"{source!r} names no object in a file; write 'file.root:name', or `files` for events")


@contextmanager
def kept_open() -> Iterator[None]:
    """Within this block each file is opened once. None stays open after it, so none goes stale."""
    with ExitStack() as closer:
        token = _kept.set(_kept.get() or _OpenFiles(closer, {}))
        closer.callback(_kept.reset, token)
        yield


@contextmanager
def opened(file: str) -> "Iterator[ReadOnlyDirectory]":
    """A ROOT file. Whatever goes wrong in reading it becomes an error that names it."""
    if "://" not in file:
        _require_file(file)
    with decoding(file, "ROOT"), ExitStack() as closer:
        files = _kept.get() or _OpenFiles(closer, {})
        if file not in files.by_name:
            files.by_name[file] = _open(file, files.closer)
        yield files.by_name[file]


def _require_file(file: str) -> None:
    path = Path(file)
    with reading(file):
        if path.is_file():
            return
    near = [other.name for other in path.parent.glob("*.root")]
    hint = suggestion(path.name, near) if near else "check the path, or give --data-dir"
    raise HepfitError(f"there is no file {file!r}; {hint}")


def _open(file: str, closer: ExitStack) -> "ReadOnlyDirectory":
    import uproot

    whole_path = {file: None}  # in this form, uproot does not split the path at a colon
    if "://" in file:
        return closer.enter_context(uproot.open(whole_path))
    directory = closer.enter_context(uproot.open(whole_path, handler=uproot.MemmapSource))
    size = Path(file).stat().st_size
    if size < directory.file.fEND:
        raise EOFError(f"it has {size:,} of its {directory.file.fEND:,} bytes")
    return directory


def cycle_notes(directory: "ReadOnlyDirectory", key: str) -> list[str]:
    """A note, if ROOT would take another cycle of this key: it takes the first that is listed, and we the last."""
    folder, _, name = key.rpartition("/")
    parent = directory[folder] if folder.strip("/") else directory
    if ";" in name:
        return []
    newest = parent.key(name).fCycle
    if newest == 1:
        return []
    first_listed = next(each for each in parent.iterkeys(recursive=False) if each.startswith(f"{name};"))
    if first_listed == f"{name};{newest}":
        return []
    return [
        f"{Path(directory.file_path).name!r} holds several cycles of some histograms, the oldest first. hepfit reads "
        "the newest; ROOT and Combine read the first, so their results would differ"
    ]


def find(directory: "ReadOnlyDirectory", key: str) -> Any:
    """The object under a key of an open file."""
    try:
        return directory[key]
    except KeyError:
        hint = suggestion(key, directory.keys(cycle=False))
        raise HepfitError(f"{directory.file_path!r} has no object {key!r}; {hint}") from None

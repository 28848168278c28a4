"""Objects in ROOT files."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hepfit.disk import decoding, reading
from hepfit.errors import HepfitError, suggestion

_kept: ContextVar[tuple[ExitStack, dict[str, Any]] | None] = ContextVar("kept", default=None)


def split_source(source: str) -> tuple[str, str]:
    """'file.root:folder/name' as the file and the key. A URL's scheme and port, and a drive, have colons too."""
    start = re.match(r"[^/]*://[^/]*|[A-Za-z]:(?=[\\/])|", source)
    front = start[0] if start else ""
    path = source.removeprefix(front)
    file, found, key = path.rpartition(".root:")
    if found:
        return f"{front}{file}.root", key.strip()
    file, _, key = path.rpartition(":")
    if file and any(character.isalpha() for character in source):
        return front + file, key.strip()
    if re.search(r"\d", source) and not re.search(r"\.[a-z]{2}|://", source):  # counts, which may be blinded
        raise HepfitError("this text is neither 'file.root:name' nor a count; write counts like [12, 15, 9]")
    raise HepfitError(f"{source!r} names no object in a file; write 'file.root:name', or `files` for events")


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
    with reading(file):
        is_missing = not remote and not Path(file).is_file()
    if is_missing:
        near = [path.name for path in Path(file).parent.glob("*.root")]
        hint = suggestion(Path(file).name, near) if near else "check the path, or give --data-dir"
        raise HepfitError(f"there is no file {file!r}; {hint}")
    with decoding(file, "ROOT"), ExitStack() as own:
        stack, files = _kept.get() or (own, {})
        if file not in files:
            options = {} if remote else {"handler": uproot.MemmapSource}
            directory = stack.enter_context(uproot.open({file: None}, **options))
            if not remote and Path(file).stat().st_size < directory.file.fEND:
                raise EOFError(f"it has {Path(file).stat().st_size:,} of its {directory.file.fEND:,} bytes")
            files[file] = directory
        yield files[file]


def cycle_notes(directory: Any, key: str) -> list[str]:
    """A note, if ROOT would take another cycle of this key: it takes the first that is listed, and we the last."""
    folder, _, name = key.rpartition("/")
    parent = directory[folder] if folder.strip("/") else directory
    if ";" in name or parent.key(name).fCycle == 1:
        return []
    first = next(each for each in parent.iterkeys(recursive=False) if each.rpartition(";")[0] == name)
    if first == f"{name};{parent.key(name).fCycle}":
        return []
    return [
        f"{Path(directory.file_path).name!r} holds several cycles of some histograms, the oldest first. hepfit reads "
        "the newest; ROOT and Combine read the first, so their results would differ"
    ]


def find(directory: Any, key: str) -> Any:
    """The object under a key of an open file."""
    try:
        return directory[key]
    except KeyError:
        hint = suggestion(key, directory.keys(cycle=False))
        raise HepfitError(f"{directory.file_path!r} has no object {key!r}; {hint}") from None

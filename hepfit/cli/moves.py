"""Files at any depth of a folder, named by their paths from it, and moving many of them as one."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class FileMove(NamedTuple):
    source: Path
    target: Path


def files_in(folder: Path) -> list[str]:
    """The names of all its files, with / between folders."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def is_file_in(folder: Path, name: str) -> bool:
    """Whether `files_in` would give this name. So one that leads out of the folder, even by a link, is none."""
    path = Path(name)
    if path.anchor or ".." in path.parts or path.as_posix() != name:
        return False
    return obstacle_to(folder, name) is None and (folder / name).is_file()


def obstacle_to(folder: Path, name: str) -> str | None:
    """The file or link, if any, that stands where this name needs a subfolder."""
    for subfolder in Path(name).parents[:-1]:
        path = folder / subfolder
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            return subfolder.as_posix()
    return None


def moves_of(names: Iterable[str], *, source: Path, target: Path) -> list[FileMove]:
    return [FileMove(source / name, target / name) for name in names]


def move_all_or_none(moves: Iterable[FileMove]) -> None:
    """A failure or an interruption puts every file back. Each target must be free by the time of its move."""
    begun = []
    try:
        for move in moves:
            begun.append(move)
            move.target.parent.mkdir(parents=True, exist_ok=True)
            move.source.replace(move.target)
    except BaseException:
        for move in reversed(begun):
            if move.target.exists() and not move.source.exists():
                move.target.replace(move.source)
        raise


def remove_empty_subfolders(folder: Path, files: Iterable[Path]) -> None:
    """Those that these files were in. Any other stays, even if it is empty."""
    for file in files:
        for parent in file.parents:
            if folder in parent.parents:
                with suppress(OSError):
                    parent.rmdir()

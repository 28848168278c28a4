"""The output folder, in which a run replaces its predecessor's files and no others."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from hepfit.cli.moves import (
    FileMove,
    files_in,
    is_file_in,
    move_all_or_none,
    moves_of,
    obstacle_to,
    remove_empty_subfolders,
)
from hepfit.disk import writing
from hepfit.errors import HepfitError, listing
from hepfit.execution.checkpoint import Checkpoint
from hepfit.formats.results import NAME as RESULTS
from hepfit.formats.results import load_results

REPORT = "report.html"
LAST_VALID = "last-valid"
OVERLAPPED = "overlapped"
CHECKPOINT = "unfinished.checkpoint"
BLINDED_CHECKPOINT = "unfinished-blinded.checkpoint"
WORTH_KEEPING_SECONDS = 1.0
MOVING_SECONDS = 10.0
"""The longest that another run can take to move its files into place."""


@contextmanager
def scratch(out: Path) -> Iterator[Path]:
    """A temporary folder inside `out`, from which files move into place in one step."""
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".hepfit-") as folder:
            yield Path(folder)


class Output:
    """One run's use of a folder. Making it refuses a folder that will not take the results, before the work starts."""

    def __init__(self, folder: Path, blinded: bool) -> None:
        self.folder = folder
        self.blinded = blinded
        with scratch(folder), _alone(folder):
            _refuse_to_overwrite(folder, [RESULTS, REPORT])
            if blinded:
                _move_unblinded_runs_out(folder)
            self._stamp_at_start = _stamp(folder)

    @contextmanager
    def own_checkpoint(self) -> Iterator[Path]:
        """That of a run that names none. Unless the run deletes it, it stays if it holds work worth keeping."""
        checkpoint = Checkpoint(self.folder / (BLINDED_CHECKPOINT if self.blinded else CHECKPOINT))
        try:
            yield checkpoint.path
        finally:
            if checkpoint.path.exists() and checkpoint.seconds < WORTH_KEEPING_SECONDS:
                checkpoint.path.unlink(missing_ok=True)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A folder for the run's files, at any depth. They reach `self.folder` only if the block ends well.

        If another run has ended there since this one began, that one stays, and `self.folder` becomes a new one.
        """
        with scratch(self.folder) as stage, scratch(self.folder) as trash:
            yield stage
            with _alone(self.folder):
                if _stamp(self.folder) != self._stamp_at_start:
                    shared = self.folder
                    self.folder = _new_folder(shared / OVERLAPPED)
                    _tell(
                        f"another run has written to '{shared}' meanwhile, so this one's files are in '{self.folder}'"
                    )
                moves = _moves_into(self.folder, stage, trash)
                try:
                    move_all_or_none(moves)
                finally:
                    remove_empty_subfolders(self.folder, chain.from_iterable(moves))


class _StoredRun(NamedTuple):
    """The run whose results are in a folder."""

    files: list[str]
    """results.json, and then those that it lists and that are in the folder."""
    valid: bool = False
    shows_data: bool = False
    """Whether it had data, and did not blind them."""
    model: str = ""


def _run_in(folder: Path) -> _StoredRun:
    try:
        record = load_results(folder / RESULTS)
        listed = dict.fromkeys([RESULTS, *record["figures"], *record.get("documents", ())])
        has_data = any(channel["data"] is not None for channel in record["workspace"]["channels"].values())
        return _StoredRun(
            files=[name for name in listed if is_file_in(folder, name)],
            valid=bool(record["valid"]),
            shows_data=has_data and not record["blinded"],
            model=next(iter(record["inputs"]), ""),
        )
    except (HepfitError, OSError, KeyError, TypeError, AttributeError):
        return _StoredRun(files=[])


def _stamp(folder: Path) -> tuple[int, int] | None:
    """What tells one run's results.json from the next one's, even if they hold the same."""
    with suppress(FileNotFoundError):
        status = (folder / RESULTS).stat()
        return status.st_ino, status.st_mtime_ns
    return None


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Runs take turns to move files. Making a folder is a lock on every file system; a killed run's is taken over."""
    lock = folder / ".hepfit-lock"
    deadline = time.monotonic() + MOVING_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        time.sleep(0.05)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            lock.rmdir()


def _new_folder(path: Path) -> Path:
    """Make a folder of this name, with a number after it if that is taken."""
    for number in count(1):
        folder = path if number == 1 else path.with_name(f"{path.name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _move_unblinded_runs_out(folder: Path) -> None:
    """Whoever is handed a blinded run's folder must find no unblinded one in it. They go beside it, so none is lost."""
    files = []
    if (folder / CHECKPOINT).exists():
        files.append(folder / CHECKPOINT)
    inner = []
    for pattern in (LAST_VALID, f"{OVERLAPPED}*"):
        inner += [results.parent for results in folder.glob(f"{pattern}/{RESULTS}")]
    for place in (folder, *inner):
        run = _run_in(place)
        if run.shows_data:
            files += [place / name for name in reversed(run.files)]  # results.json lists the others to the last
    if not files:
        return
    beside = Path(f"{folder.resolve()}-unblinded")
    try:
        beside = _new_folder(beside)
        for file in files:
            target = beside / file.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, target)
    except OSError as error:
        raise HepfitError(
            f"'{folder}' holds an unblinded run, which cannot be moved to '{beside}' ({error.strerror}); "
            "give the blinded run another --out"
        ) from None
    remove_empty_subfolders(folder, files)
    _tell(f"the files of an unblinded run were in the output folder, and are now in '{beside}'")


def _tell(message: str) -> None:
    """On the screen alone: the report does not depend on what the folder held."""
    print(f"warning: {message}", file=sys.stderr)


def _moves_into(folder: Path, stage: Path, trash: Path) -> list[FileMove]:
    """A run that is not valid moves a valid predecessor into `last-valid` rather than replace it.

    results.json is the first to arrive and the last to be thrown away, so that it lists what a killed run leaves.
    """
    new = _run_in(stage)
    old = _run_in(folder)
    staged = sorted(files_in(stage), key=lambda name: name != RESULTS)
    _refuse_to_overwrite(folder, staged)
    arriving = moves_of(staged, source=stage, target=folder)
    if old.valid and not new.valid:
        kept = folder / LAST_VALID
        _refuse_to_overwrite(kept, old.files)
        leaving = moves_of(reversed(_run_in(kept).files), source=kept, target=trash)
        return leaving + moves_of(old.files, source=folder, target=kept) + arriving
    if old.files and old.model != new.model:
        _tell(f"this run has replaced that of {old.model!r} in '{folder}'; give each its own --out to keep both")
    return moves_of(reversed(old.files), source=folder, target=trash) + arriving


def _refuse_to_overwrite(folder: Path, names: list[str]) -> None:
    ours = set(_run_in(folder).files)
    foreign = []
    for name in names:
        obstacle = obstacle_to(folder, name)
        if obstacle:
            foreign.append(obstacle)
        elif name not in ours and (folder / name).exists():
            foreign.append(name)
    if foreign:
        raise HepfitError(
            f"'{folder}' holds {listing(dict.fromkeys(foreign))}, which no earlier run wrote; move it, or change --out"
        )

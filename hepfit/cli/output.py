"""The output folder, in which a run replaces its predecessor's files and no others."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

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


class FileMove(NamedTuple):
    source: Path
    target: Path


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
        """A folder for the run's files. They reach `self.folder` only if the block ends without an exception.

        If another run has ended there since this one began, that one stays, and `self.folder` becomes a new one.
        """
        with scratch(self.folder) as stage:
            yield stage
            with _alone(self.folder):
                if _stamp(self.folder) != self._stamp_at_start:
                    shared = self.folder
                    self.folder = _new_folder(shared / OVERLAPPED)
                    _tell(
                        f"another run has written to '{shared}' meanwhile, so this one's files are in '{self.folder}'"
                    )
                moves = _moves_into(self.folder, stage)
                try:
                    _move(moves)
                except KeyboardInterrupt:  # too late to stop: half of each run would be left
                    _move(moves)
                    raise


class _StoredRun(NamedTuple):
    """The run whose results are in a folder."""

    files: list[str]
    valid: bool = False
    shows_data: bool = False
    """Whether it had data, and did not blind them."""
    model: str = ""


def _run_in(folder: Path) -> _StoredRun:
    try:
        record = load_results(folder / RESULTS)
        present = {path.name for path in folder.iterdir() if path.is_file()}
        listed = [*record["figures"], *record.get("documents", ())]
        has_data = any(channel["data"] is not None for channel in record["workspace"]["channels"].values())
        return _StoredRun(
            files=[RESULTS, *(name for name in listed if name in present)],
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
            target.parent.mkdir(exist_ok=True)
            shutil.move(file, target)
    except OSError as error:
        raise HepfitError(
            f"'{folder}' holds an unblinded run, which cannot be moved to '{beside}' ({error.strerror}); "
            "give the blinded run another --out"
        ) from None
    for place in inner:
        with suppress(OSError):
            place.rmdir()
    _tell(f"the files of an unblinded run were in the output folder, and are now in '{beside}'")


def _tell(message: str) -> None:
    """On the screen alone: the report does not depend on what the folder held."""
    print(f"warning: {message}", file=sys.stderr)


def _moves_into(folder: Path, stage: Path) -> list[FileMove]:
    """A run that is not valid moves a valid predecessor into `last-valid` rather than replace it."""
    new = _run_in(stage)
    old = _run_in(folder)
    _refuse_to_overwrite(folder, new.files)
    if old.valid and not new.valid:
        kept = folder / LAST_VALID
        _refuse_to_overwrite(kept, old.files)
        kept.mkdir(exist_ok=True)
        keeping = _replacing(kept, _run_in(kept).files, source=folder, new=old.files, trash=stage)
        return keeping + _replacing(folder, [], source=stage, new=new.files, trash=stage)
    if old.files and old.model != new.model:
        _tell(f"this run has replaced that of {old.model!r} in '{folder}'; give each its own --out to keep both")
    return _replacing(folder, old.files, source=stage, new=new.files, trash=stage)


def _refuse_to_overwrite(folder: Path, names: list[str]) -> None:
    ours = _run_in(folder).files
    foreign = [name for name in names if name not in ours and (folder / name).exists()]
    if foreign:
        raise HepfitError(f"'{folder}' holds {listing(foreign)}, which no earlier run wrote; move it, or change --out")


def _replacing(target: Path, old: list[str], *, source: Path, new: list[str], trash: Path) -> list[FileMove]:
    """The moves that replace one run by another. After each, results.json lists every file of the run."""
    stale = [FileMove(target / name, trash / f"stale-{name}") for name in old if name not in new]
    return stale + [FileMove(source / name, target / name) for name in new]


def _move(moves: list[FileMove]) -> None:
    """Each is taken off the list once it is done, so that an interrupted call can be repeated."""
    while moves:
        move = moves[0]
        if move.source.exists():
            move.source.replace(move.target)
        moves.pop(0)

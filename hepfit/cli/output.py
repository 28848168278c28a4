"""The output folder, in which a run replaces its predecessor's files and no others."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from hepfit.disk import writing
from hepfit.errors import HepfitError, listing
from hepfit.execution.checkpoint import Checkpoint
from hepfit.formats.results import NAME as RESULTS
from hepfit.formats.results import load_results

REPORT = "report.html"
LAST_VALID = "last-valid"
OVERLAPPED = "overlapped"
CHECKPOINT, BLINDED_CHECKPOINT = "unfinished.checkpoint", "unfinished-blinded.checkpoint"
WORTH_KEEPING_SECONDS = 1.0
MOVING_SECONDS = 10.0
"""The longest that another run can take to move its files into place."""

Move = tuple[Path, Path]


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
        self.folder, self.blinded = folder, blinded
        with scratch(folder), _alone(folder):
            _refuse_to_overwrite(folder, [RESULTS, REPORT])
            if blinded:
                _move_unblinded_runs_out(folder)
            self._found = _stamp(folder)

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
                if _stamp(self.folder) != self._found:
                    shared, self.folder = self.folder, _new_folder(self.folder / OVERLAPPED)
                    _tell(
                        f"another run has written to '{shared}' meanwhile, so this one's files are in '{self.folder}'"
                    )
                moves = _moves_into(self.folder, stage)
                try:
                    _move(moves)
                except KeyboardInterrupt:  # too late to stop: half of each run would be left
                    _move(moves)
                    raise


class _Run(NamedTuple):
    """The run whose results are in a folder."""

    files: list[str]
    valid: bool = False
    shows_data: bool = False
    """Whether it had data, and did not blind them."""
    model: str = ""


def _run_in(folder: Path) -> _Run:
    try:
        record: dict[str, Any] = load_results(folder / RESULTS)
        present = {path.name for path in folder.iterdir() if path.is_file()}
        listed = [*record["figures"], *record.get("documents", ())]
        has_data = any(channel["data"] is not None for channel in record["workspace"]["channels"].values())
        return _Run(
            files=[RESULTS, *(name for name in listed if name in present)],
            valid=bool(record["valid"]),
            shows_data=has_data and not record["blinded"],
            model=next(iter(record["inputs"]), ""),
        )
    except (HepfitError, OSError, KeyError, TypeError, AttributeError):
        return _Run([])


def _stamp(folder: Path) -> tuple[int, int] | None:
    """What tells one run's results.json from the next one's, even if they hold the same."""
    with suppress(FileNotFoundError):
        status = (folder / RESULTS).stat()
        return status.st_ino, status.st_mtime_ns
    return None


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Runs take turns to move files. Making a folder is a lock on every file system; a killed run's is taken over."""
    lock, deadline = folder / ".hepfit-lock", time.monotonic() + MOVING_SECONDS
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
    files = [folder / CHECKPOINT] if (folder / CHECKPOINT).exists() else []
    inner = [path.parent for pattern in (LAST_VALID, f"{OVERLAPPED}*") for path in folder.glob(f"{pattern}/{RESULTS}")]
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


def _moves_into(folder: Path, stage: Path) -> list[Move]:
    """A run that is not valid moves a valid predecessor into `last-valid` rather than replace it."""
    new, old = _run_in(stage), _run_in(folder)
    _refuse_to_overwrite(folder, new.files)
    if old.valid and not new.valid:
        kept = folder / LAST_VALID
        _refuse_to_overwrite(kept, old.files)
        kept.mkdir(exist_ok=True)
        moves = _replacing(kept, _run_in(kept).files, folder, old.files, stage)
        return moves + _replacing(folder, [], stage, new.files, stage)
    if old.files and old.model != new.model:
        _tell(f"this run has replaced that of {old.model!r} in '{folder}'; give each its own --out to keep both")
    return _replacing(folder, old.files, stage, new.files, stage)


def _refuse_to_overwrite(folder: Path, names: list[str]) -> None:
    ours = _run_in(folder).files
    foreign = [name for name in names if name not in ours and (folder / name).exists()]
    if foreign:
        raise HepfitError(f"'{folder}' holds {listing(foreign)}, which no earlier run wrote; move it, or change --out")


def _replacing(target: Path, old: list[str], source: Path, new: list[str], trash: Path) -> list[Move]:
    """The moves that replace one run by another. After each, results.json lists every file of the run."""
    stale = [(target / name, trash / f"stale-{name}") for name in old if name not in new]
    return stale + [(source / name, target / name) for name in new]


def _move(moves: list[Move]) -> None:
    while moves:
        source, target = moves[0]
        if source.exists():
            source.replace(target)
        del moves[0]

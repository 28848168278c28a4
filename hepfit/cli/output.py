"""The output folder, in which a run replaces its predecessor's files and no others."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hepfit.errors import HepfitError, listing
from hepfit.execution.checkpoint import Checkpoint
from hepfit.formats.results import NAME as RESULTS
from hepfit.formats.results import load_results

REPORT = "report.html"
LAST_VALID = "last-valid"
CHECKPOINT = "unfinished.checkpoint"
WORTH_KEEPING_SECONDS = 1.0


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into an error that names the place."""
    try:
        yield
    except OSError as error:
        raise HepfitError(f"cannot write to '{path}' ({error.strerror}); choose another place") from None


@contextmanager
def scratch(out: Path) -> Iterator[Path]:
    """A temporary folder inside `out`, from which files move into place in one step."""
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".hepfit-") as folder:
            yield Path(folder)


def prepare(out: Path) -> None:
    """Make the folder, and refuse one that will not take the results, before the work starts."""
    with scratch(out):
        _refuse_to_overwrite(out, [RESULTS, REPORT])


@contextmanager
def own_checkpoint(out: Path) -> Iterator[Path]:
    """The checkpoint of a run that names none. Unless the run deletes it, it stays if it holds work worth keeping."""
    checkpoint = Checkpoint(out / CHECKPOINT)
    try:
        yield checkpoint.path
    finally:
        if checkpoint.path.exists() and checkpoint.seconds < WORTH_KEEPING_SECONDS:
            checkpoint.path.unlink()


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder for a run's files. They reach `out` only if the block ends without an exception.

    A run that is not valid moves a valid predecessor into `last-valid` rather than replace it.
    """
    with scratch(out) as stage:
        yield stage
        moves: list[tuple[Path, Path]] = []
        (files, valid), (old_files, old_valid) = _run_in(stage), _run_in(out)
        _refuse_to_overwrite(out, files)
        if old_valid and not valid:
            _refuse_to_overwrite(out / LAST_VALID, old_files)
            (out / LAST_VALID).mkdir(exist_ok=True)
            moves += _replacing(out / LAST_VALID, _run_in(out / LAST_VALID)[0], out, old_files, stage)
            old_files = []
        moves += _replacing(out, old_files, stage, files, stage)
        try:
            _move(moves)
        except KeyboardInterrupt:  # too late to stop: half of each run would be left
            _move(moves)
            raise


def _run_in(folder: Path) -> tuple[list[str], bool]:
    """The files of the run whose results are in a folder, and whether it was valid."""
    try:
        record = load_results(folder / RESULTS)
        present = {path.name for path in folder.iterdir() if path.is_file()}
        listed = [*record["figures"], *record.get("documents", ())]
        return [RESULTS, *(name for name in listed if name in present)], bool(record["valid"])
    except (HepfitError, OSError, KeyError, TypeError):
        return [], False


def _refuse_to_overwrite(folder: Path, names: list[str]) -> None:
    ours, _ = _run_in(folder)
    if foreign := [name for name in names if name not in ours and (folder / name).exists()]:
        raise HepfitError(f"'{folder}' holds {listing(foreign)}, which no earlier run wrote; move it, or change --out")


def _replacing(target: Path, old: list[str], source: Path, new: list[str], trash: Path) -> list[tuple[Path, Path]]:
    """The moves that replace one run by another. After each, results.json lists every file of the run."""
    stale = [(target / name, trash / f"stale-{name}") for name in old if name not in new]
    return stale + [(source / name, target / name) for name in new]


def _move(moves: list[tuple[Path, Path]]) -> None:
    while moves:
        source, target = moves[0]
        if source.exists():
            source.replace(target)
        del moves[0]

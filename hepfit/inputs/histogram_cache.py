"""Keeping what was filled from a file, for as long as the file and the recipes stay the same."""

import hashlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from hepfit.disk import replacing
from hepfit.errors import HepfitError
from hepfit.inputs.bookings import Source
from hepfit.inputs.event_files import EventFile
from hepfit.inputs.tally import Tally


def cache_file(folder: Path, file: EventFile, source: Source, folds: bool) -> Path | None:
    """Where all the histograms that are wanted of one file are kept. A file that is not on disk has no place."""
    try:
        status = Path(file.path).stat()
    except OSError:
        return None
    digest = hashlib.sha256(repr((version("hepfit"), file, status.st_size, status.st_mtime_ns, folds)).encode())
    for fill in source.fills:
        formulas = [term.formula for term in fill.terms()]
        digest.update(repr((fill.role, fill.channel, fill.edges, len(fill.cuts), len(fill.weights), formulas)).encode())
    return folder / f"{digest.hexdigest()}.npz"


def cached(path: Path) -> Tally | None:
    """`None` if it is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), path.open("rb") as file:
        return Tally.unpacked(np.load(file)["tally"])
    return None


def keep(path: Path, tally: Tally) -> None:
    """Where nothing can be written, the events are just read again."""
    with suppress(OSError, HepfitError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, tally=tally.packed())

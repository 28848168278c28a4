"""Writing models to files."""

import json
import os
from pathlib import Path
from typing import Any

from hepfit.disk import replacing
from hepfit.errors import HepfitError, choose, listing, located, warn
from hepfit.formats import json_text, saved
from hepfit.formats.pyhf import writer as pyhf_writer
from hepfit.options import checks_options
from hepfit.workspace import Workspace

FORMATS = ("hepfit", "pyhf")
SUFFIXES = (".json", ".hepfit")


@checks_options
def save(workspace: Workspace, path: str | os.PathLike[str], *, format: str | None = None) -> str:
    """Write a workspace, so that `load` gives it back, and return the format used. A file there is replaced.

    A `.json` file is pyhf JSON if that loses nothing at all, and otherwise hepfit's saved workspace, as a `.hepfit`
    file always is. `format` may insist on "hepfit" or "pyhf". pyhf JSON refuses a likelihood that it cannot hold, and
    leaves out edges, regions and labels with a warning.
    """
    if not isinstance(workspace, Workspace) or not isinstance(path, str | os.PathLike):
        raise HepfitError(f"save takes a Workspace and a path, not {type(workspace).__name__} and {path!r:.60}")
    return write(workspace, Path(path).expanduser(), format, prefer_pyhf=False)


def write(workspace: Workspace, path: Path, format: str | None, *, prefer_pyhf: bool) -> str:
    """As `save`. With `prefer_pyhf`, a `.json` file is pyhf JSON whenever that can hold the likelihood."""
    if path.suffix.lower() not in SUFFIXES:
        raise HepfitError(f"cannot save a model as '{path}'; give a name that ends in one of {listing(SUFFIXES)}")
    if format is not None:
        choose("format", format, FORMATS)
    document, note = None, ""
    if format == "pyhf" or (format is None and path.suffix.lower() == ".json"):
        try:
            with located(str(path)):
                spec, lost = pyhf_writer.write(workspace)
        except HepfitError as error:
            if format:
                raise
            note = f"{error}, so this is a saved workspace, which pyhf cannot read" * prefer_pyhf
        else:
            if format or prefer_pyhf or not lost:
                document = spec
                note = f"{path}: pyhf JSON leaves out {'; '.join(lost)}. The format 'hepfit' keeps all" * bool(lost)
    _replace(path, document or saved.write(workspace))
    if note:
        warn(note)
    return "pyhf" if document else "hepfit"


def _replace(path: Path, document: dict[str, Any]) -> None:
    content = (json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n").encode()
    if len(content) > json_text.MOST_BYTES:
        raise HepfitError(f"'{path}' would have more than {json_text.MOST_BYTES:,} bytes, the most for JSON; prune it")
    with replacing(path) as draft:
        draft.write_bytes(content)

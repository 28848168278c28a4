"""Writing models to files."""

import json
import os
from pathlib import Path

from hepfit.disk import replacing
from hepfit.errors import HepfitError, choose, listing, located, warn
from hepfit.formats import json_text, saved
from hepfit.formats.pyhf import writer as pyhf_writer
from hepfit.options import checks_options
from hepfit.workspace import Workspace

FORMATS = ("hepfit", "pyhf", "hs3")
SUFFIXES = (".json", ".hepfit")


@checks_options
def save(workspace: Workspace, path: str | os.PathLike[str], *, format: str | None = None) -> str:
    """Write a workspace to a file that `load` can read, and return the name of the format used.

    By default nothing is lost. A `.hepfit` file is a saved workspace, which is hepfit's own format. A `.json` file is
    pyhf JSON if that can hold the whole workspace, and a saved workspace otherwise.

    Args:
        workspace: the workspace to write.
        path: a name that ends in `.json` or `.hepfit`. A file that is already there is replaced.
        format: "hepfit", "pyhf" or "hs3", to insist on that format. The last two leave out regions and labels, and
            refuse a likelihood that they cannot hold.

    Example:
        >>> ws = hepfit.Workspace(data=[52, 61], signal=[1, 16], background=[50, 41])
        >>> hepfit.save(ws, "search.hepfit")
        'hepfit'
        >>> hepfit.load("search.hepfit").poi
        'mu'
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
    if format == "hepfit" or (format is None and path.suffix.lower() == ".hepfit"):
        return _write_saved(workspace, path)
    if format == "hs3":
        from hepfit.formats.roofit import hs3_writer

        with located(str(path)):
            document = hs3_writer.write(workspace)
        _replace(path, document)
        return "hs3"

    try:
        with located(str(path)):
            spec, lost = pyhf_writer.write(workspace)
    except HepfitError as refusal:
        if format == "pyhf":
            raise
        written = _write_saved(workspace, path)
        if prefer_pyhf:
            warn(f"{refusal}, so this is a saved workspace, which pyhf cannot read")
        return written

    if lost and format is None and not prefer_pyhf:
        return _write_saved(workspace, path)
    _replace(path, spec)
    if lost:
        warn(f"{path}: pyhf JSON leaves out {'; '.join(lost)}. The format 'hepfit' keeps all")
    return "pyhf"


def _write_saved(workspace: Workspace, path: Path) -> str:
    _replace(path, saved.write(workspace))
    return "hepfit"


def _replace(path: Path, document: json_text.JsonObject) -> None:
    content = (json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n").encode()
    if len(content) > json_text.MOST_BYTES:
        raise HepfitError(f"'{path}' would have more than {json_text.MOST_BYTES:,} bytes, the most for JSON; prune it")
    with replacing(path) as draft:
        draft.write_bytes(content)

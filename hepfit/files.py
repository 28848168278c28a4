"""Reading models from files: picks the format."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepfit import json_files
from hepfit.config.analysis import Analysis
from hepfit.errors import HepfitError, listing, located, suggestion
from hepfit.formats.json_text import require_size
from hepfit.workspace import Workspace

PathLike = str | os.PathLike[str]


def load(
    path: PathLike,
    *,
    data_dir: PathLike | None = None,
    measurement: str | None = None,
    mass: float | None = None,
    mask: str | Sequence[str] | None = None,
    per_process: bool = False,
    keywords: Mapping[str, object] | None = None,
    patch: Any = None,
    patchset: PathLike | None = None,
    blind: bool = False,
) -> Workspace:
    """The workspace in a config (`.yaml`, `.yml`) or in pyhf JSON or a saved workspace (`.json`, `.hepfit`).

    Args:
        data_dir: the folder that a config's or a datacard's paths are relative to, in place of the file's own.
        measurement: which measurement of pyhf JSON or HistFactory XML (`.xml`) to take; the first by default.
        mass: what $MASS stands for in a Combine datacard (`.txt`, `.dat`, `.card`).
        mask: a datacard's channels to leave out of fits; wildcards are allowed.
        per_process: give each signal of a datacard its own strength, `r_<process>`, in place of `r`.
        keywords: what a datacard's other $WORDs stand for, as in `{"ERA": "2018"}`.
        patch: a JSON patch file to apply to pyhf JSON, or a list of them; with `patchset`, a patch's name or values.
        patchset: a pyhf patch set that was made for this workspace.
        blind: blind a config's workspace, as its key `blind` does.

    An option that the file's format has no use for is an error.
    """
    return load_analysis(
        path,
        data_dir=data_dir,
        measurement=measurement,
        mass=mass,
        mask=mask,
        per_process=per_process or None,
        keywords=keywords,
        patch=patch,
        patchset=patchset,
        blind=blind or None,
    ).workspace()


def load_analysis(path: PathLike, **options: Any) -> Analysis:
    """A file's workspace together with its steps. The options are those of `load`."""
    if not isinstance(path, str | os.PathLike):
        raise HepfitError(f"load takes the path of a file, not {path!r:.60}")
    path = Path(path).expanduser()
    try:
        if not path.exists():
            near = [file.name for file in path.parent.glob("*") if file.suffix.lower() in FORMATS]
            raise HepfitError(f"there is no file '{path}'; {suggestion(path.name, near) if near else 'check the path'}")
        if path.suffix.lower() not in FORMATS:
            raise HepfitError(f"'{path}' is no config or model; give a file that ends in one of {listing(FORMATS)}")
        if FORMATS.get(path.suffix.lower()) is JSON:
            with located(str(path)):
                require_size(path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise HepfitError(f"cannot read '{path}' ({error.strerror}); give a file that you may read") from None
    found = FORMATS[path.suffix.lower()]
    given = {name: value for name, value in options.items() if value is not None}
    if unused := [name for name in given if name not in found.options]:
        raise HepfitError(f"{path}: {found.name} has no use for {listing(unused)}; leave it out")
    return found.read(path, content, **given)


def _folder(data_dir: PathLike | None) -> Path | None:
    folder = None if data_dir is None else Path(data_dir).expanduser()
    if folder and not folder.is_dir():
        raise HepfitError(f"the data directory '{folder}' is no folder; give the one that holds the input files")
    return folder


def _config(path: Path, content: bytes, data_dir: PathLike | None = None, blind: bool = False) -> Analysis:
    from hepfit.config import building

    return building.read(path, content, _folder(data_dir), blind)


def _xml(path: Path, content: bytes, data_dir: PathLike | None = None, measurement: str | None = None) -> Analysis:
    from hepfit.formats.histfactory import combination

    with located(str(path)):
        workspace, files, others = combination.read(path, content, measurement=measurement, data_dir=_folder(data_dir))
    return Analysis(workspace, files, other_measurements=others)


def _datacard(path: Path, content: bytes, data_dir: PathLike | None = None, **options: Any) -> Analysis:
    from hepfit.formats import datacard

    with located(str(path)):
        workspace, files = datacard.read(content, Path(data_dir or path.parent).expanduser(), **options)
    return Analysis(workspace, {path.name: path} | {file: None if "://" in file else Path(file) for file in files})


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[..., Analysis]
    options: tuple[str, ...]


JSON = Format("a JSON model", json_files.read, ("measurement", "patch", "patchset"))
CONFIG = Format("a config", _config, ("data_dir", "blind"))
DATACARD = Format("a datacard", _datacard, ("data_dir", "mass", "mask", "per_process", "keywords"))
FORMATS = {
    ".yaml": CONFIG,
    ".yml": CONFIG,
    ".json": JSON,
    ".hepfit": JSON,
    ".txt": DATACARD,
    ".dat": DATACARD,
    ".card": DATACARD,
}
FORMATS[".xml"] = Format("HistFactory XML", _xml, ("data_dir", "measurement"))

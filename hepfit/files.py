"""Reading models from files: picks the format."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepfit.config.analysis import Analysis
from hepfit.errors import HepfitError, listing, located, suggestion
from hepfit.formats import pyhf_json
from hepfit.workspace import Workspace

PathLike = str | os.PathLike[str]


def load(
    path: PathLike,
    *,
    data_dir: PathLike | None = None,
    measurement: str | None = None,
    mass: float | None = None,
    blind: bool = False,
) -> Workspace:
    """The workspace in a config (`.yaml`, `.yml`) or in pyhf JSON (`.json`).

    Args:
        data_dir: the folder that a config's paths are relative to, in place of the config's own.
        measurement: which measurement of pyhf JSON to take; the first by default.
        mass: the mass hypothesis, for formats that depend on one.
        blind: blind a config's workspace, as its key `blind` does.

    An option that the file's format has no use for is an error.
    """
    return load_analysis(path, data_dir=data_dir, measurement=measurement, mass=mass, blind=blind or None).workspace()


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
        content = path.read_bytes()
    except OSError as error:
        raise HepfitError(f"cannot read '{path}' ({error.strerror}); give a file that you may read") from None
    found = FORMATS[path.suffix.lower()]
    given = {name: value for name, value in options.items() if value is not None}
    if unused := [name for name in given if name not in found.options]:
        raise HepfitError(f"{path}: {found.name} has no use for {listing(unused)}; leave it out")
    return found.read(path, content, **given)


def _config(path: Path, content: bytes, data_dir: PathLike | None = None, blind: bool = False) -> Analysis:
    from hepfit.config import building

    folder = None if data_dir is None else Path(data_dir).expanduser()
    if folder and not folder.is_dir():
        raise HepfitError(f"the data directory '{folder}' is no folder; give the one that holds the input files")
    return building.read(path, content, folder, blind)


def _pyhf(path: Path, content: bytes, measurement: str | None = None) -> Analysis:
    with located(str(path)):
        try:
            spec = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise HepfitError(f"it is not valid JSON ({error}); mend it there, or export it again") from None
        return Analysis(pyhf_json.read(spec, measurement=measurement), {path.name: path})


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[..., Analysis]
    options: tuple[str, ...]


CONFIG = Format("a config", _config, ("data_dir", "blind"))
FORMATS = {".yaml": CONFIG, ".yml": CONFIG, ".json": Format("pyhf JSON", _pyhf, ("measurement",))}

"""Reading models from files: picks the format."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepfit.config.analysis import Analysis
from hepfit.config.physics import with_physics
from hepfit.disk import reading
from hepfit.errors import HepfitError, listing, located, suggestion
from hepfit.formats import json_models
from hepfit.formats.model_file import ModelFile
from hepfit.options import checks_options
from hepfit.workspace import Workspace
from hepfit.workspace.blinding import Blind

PathLike = str | os.PathLike[str]
Cards = Sequence[PathLike] | Mapping[str, PathLike]


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[..., Analysis]
    options: tuple[str, ...]
    """Those of `load` that it has a use for."""


@checks_options
def load(
    path: PathLike | Cards,
    *,
    data_dir: PathLike | None = None,
    measurement: str | None = None,
    mass: float | None = None,
    mask: str | Sequence[str] | None = None,
    per_process: bool = False,
    keywords: Mapping[str, object] | None = None,
    patch: json_models.PatchChoice | None = None,
    patchset: PathLike | None = None,
    pdf: str | None = None,
    data: str | None = None,
    blind: Blind = False,
) -> Workspace:
    """Read a model from a file, and return it as a `Workspace`.

    The end of the name gives the format: a config (`.yaml`, `.yml`), pyhf JSON or HS3 (`.json`), a saved workspace
    (`.hepfit`, `.json`), a RooWorkspace (`.root`), HistFactory XML (`.xml`), or a Combine datacard (`.txt`, `.dat` or
    `.card`, each also with `.gz`). The formats that end in `.json` are told apart by their content. An option that the
    file's format has no use for is an error.

    Args:
        path: the file. `"file.root:name"` chooses one of several RooWorkspaces. A list of datacards, or
            `{label: datacard}`, is joined as by Combine's `combineCards.py`.
        data_dir: the folder that the paths in a config, a datacard or HistFactory XML are relative to, in place of the
            file's own.
        measurement: which measurement of pyhf JSON or HistFactory XML to take; the first by default. In a RooWorkspace
            it names a ModelConfig, and in HS3 an analysis or a likelihood.
        mass: what `$MASS` and `MH` stand for in a datacard, or which of a config's `masses` to take.
        mask: the channels of a datacard that are predicted but left out of fits. Wildcards are allowed.
        per_process: give each signal of a datacard its own strength, `r_<process>`, in place of `r`.
        keywords: what a datacard's other `$WORD`s stand for, as in `{"ERA": "2018"}`.
        patch: a JSON Patch file to apply to pyhf JSON, or a list of them to apply in order. With `patchset`, it is the
            name or the values of one of its patches.
        patchset: the file of a pyhf patch set that was made for this workspace.
        pdf: the name of the pdf to fit, in a RooWorkspace or in HS3.
        data: the name of the data set to fit it to.
        blind: `True` blinds the workspace, and the names of channels blind those channels; see `Workspace.blind`.

    Example:
        >>> from pathlib import Path
        >>> card = ["bin sr", "observation 26", "bin sr sr", "process higgs zz", "process 0 1", "rate 4 20"]
        >>> _ = Path("card.txt").write_text("\\n".join(card))
        >>> ws = hepfit.load("card.txt")
        >>> round(hepfit.fit(ws)["r"].value, 2)
        1.5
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
        pdf=pdf,
        data=data,
        blind=blind,
    ).workspace()


def load_analysis(
    path: PathLike | Cards, *, blind: Blind | None = None, physics: Mapping[str, Any] | None = None, **options: Any
) -> Analysis:
    """A file's workspace together with its steps. The options are those of `load`, and `physics` has a config's."""
    source: Path | dict[str, Path]
    if isinstance(path, str | os.PathLike):
        source = Path(path).expanduser()
        place = str(source)
        file, has_key, key = place.rpartition(".root:")
        if has_key:
            source, options["key"] = Path(f"{file}.root"), key
        format = _format_of(source)
    else:
        source = _card_paths(path)
        format = DATACARD
        place = "the cards"
    given = {name: value for name, value in options.items() if value is not None}
    unused = [name for name in given if name not in format.options]
    if unused:
        raise HepfitError(f"{place}: {format.name} has no use for {listing(unused)}; leave it out")
    if "data_dir" in given:
        given["data_dir"] = _folder(given["data_dir"])
    if format is CONFIG:  # its data are blinded as they are read
        analysis = format.read(source, blind=blind or False, **given)
        blind = analysis.config.get("blind") if physics else False
    else:
        analysis = format.read(source, **given)
    with located(place):
        if physics:
            analysis = analysis.edited(lambda workspace: with_physics(workspace, physics))
        return analysis.edited(lambda workspace: workspace.blind(blind)) if blind else analysis


def _ending(path: Path) -> str:
    """Such as ".yaml" or ".txt.gz"."""
    endings = [suffix.lower() for suffix in path.suffixes]
    if not endings:
        return ""
    if endings[-1] == ".gz":
        return "".join(endings[-2:])
    return endings[-1]


def _format_of(path: Path) -> Format:
    with reading(path):
        if not path.exists():
            near = [file.name for file in path.parent.glob("*") if _ending(file) in FORMATS]
            remedy = suggestion(path.name, near) if near else "check the path"
            raise HepfitError(f"there is no file '{path}'; {remedy}")
    if _ending(path) not in FORMATS:
        raise HepfitError(f"'{path}' is no config or model; give a file that ends in one of {listing(FORMATS, 12)}")
    return FORMATS[_ending(path)]


def _cards_with_labels(cards: Cards) -> list[tuple[str, PathLike]]:
    """In a list, a card is `label=path`, or else a path, which gets the label ch1, ch2 and so on."""
    entries: list[PathLike] = []
    if isinstance(cards, Mapping):
        entries = list(cards.values())
    elif isinstance(cards, Sequence):
        entries = list(cards)
    if not entries or not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise HepfitError(f"load takes the path of a file, or a list of datacards, not {cards!r:.60}")
    if isinstance(cards, Mapping):
        return list(cards.items())

    labelled: list[tuple[str, PathLike]] = []
    for number, entry in enumerate(entries, start=1):
        text = os.fspath(entry)
        if "=" in text and not os.path.lexists(text):
            label, path = text.split("=", 1)
            labelled.append((label, path))
        else:
            labelled.append((f"ch{number}", text))
    return labelled


def _card_paths(cards: Cards) -> dict[str, Path]:
    """The cards' files, by their labels."""
    paths: dict[str, Path] = {}
    for label, entry in _cards_with_labels(cards):
        path = Path(entry).expanduser()
        if _format_of(path) is not DATACARD:
            raise HepfitError(f"'{path}' is no datacard, and only those are joined; load each, and `combine` them")
        if label in paths or any(path.samefile(other) for other in paths.values()):
            raise HepfitError(f"the card '{path}', or its label {label!r}, appears twice; give each once")
        paths[str(label)] = path
    return paths


def _folder(data_dir: PathLike) -> Path:
    folder = Path(data_dir).expanduser()
    if not folder.is_dir():
        raise HepfitError(f"the data directory '{folder}' is no folder; give the one that holds the input files")
    return folder


def _config(path: Path, data_dir: Path | None = None, blind: Blind = False, mass: float | None = None) -> Analysis:
    from hepfit.config import building

    return building.read(path, data_dir, _other_model, blind, mass)


def _other_model(path: str | list[str], **options: Any) -> Analysis:
    """The `model` of a config."""
    if isinstance(path, str) and FORMATS.get(_ending(Path(path))) is CONFIG:
        raise HepfitError("it is a config itself; name a datacard, a JSON, XML or ROOT model, or a saved workspace")
    return load_analysis(path, **options)


def _xml(path: Path, data_dir: Path | None = None, measurement: str | None = None) -> Analysis:
    from hepfit.formats.histfactory import combination

    with located(str(path)):
        return _with_default_steps(combination.read(path, measurement=measurement, data_dir=data_dir))


def _json(path: Path, **options: Any) -> Analysis:
    return _with_default_steps(json_models.read(path, **options))


def _root(
    path: Path, key: str | None = None, measurement: str | None = None, pdf: str | None = None, data: str | None = None
) -> Analysis:
    from hepfit.formats.roofit.building import workspace_of
    from hepfit.formats.roofit.root_workspace import RootWorkspace

    with located(str(path)):
        file = RootWorkspace(str(path), key)
        return Analysis(workspace_of(file, file.likelihood(measurement, pdf, data)), {path.name: path})


def _with_default_steps(found: ModelFile) -> Analysis:
    return Analysis(found.workspace, found.files, other_measurements=found.other_measurements)


def _datacard(source: Path | dict[str, Path], **options: Any) -> Analysis:
    from hepfit.formats import datacard

    files: dict[str, Path | None]
    if isinstance(source, Path):
        files = {source.name: source}
        with located(str(source)):
            workspace, templates = datacard.read(source, **options)
    else:
        files = {f"{label}={path.name}": path for label, path in source.items()}
        workspace, templates = datacard.read(source, **options)
    for file in templates:
        is_url = "://" in file
        files[file] = None if is_url else Path(file)
    return Analysis(workspace, files)


CONFIG = Format("a config", _config, ("data_dir", "mass"))
JSON = Format("a JSON model", _json, ("measurement", "patch", "patchset", "pdf", "data"))
ROOT = Format("a RooWorkspace", _root, ("key", "measurement", "pdf", "data"))
XML = Format("HistFactory XML", _xml, ("data_dir", "measurement"))
DATACARD = Format("a datacard", _datacard, ("data_dir", "mass", "mask", "per_process", "keywords"))
FORMATS = {
    ".yaml": CONFIG,
    ".yml": CONFIG,
    ".json": JSON,
    ".hepfit": JSON,
    ".xml": XML,
    ".root": ROOT,
    **dict.fromkeys((".txt", ".dat", ".card", ".txt.gz", ".dat.gz", ".card.gz"), DATACARD),
}

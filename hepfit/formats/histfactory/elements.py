"""HistFactory's XML files: what they may hold, and where the files that they name are."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from hepfit.disk import read_at_most
from hepfit.errors import HepfitError, choose, listing, located, suggestion

MAX_BYTES = 50_000_000
MAX_INPUTS = 10_000

PLACE = "InputFile HistoPath HistoName"
SCHEMA = {
    "Combination": ("", "OutputFilePrefix Mode", "Function Input Measurement"),
    "Function": ("Name Expression Dependents", "", ""),
    "Input": ("", "", "text"),
    "Measurement": ("Name Lumi LumiRelErr", "BinLow BinHigh Mode ExportOnly", "POI ParamSetting ConstraintTerm"),
    "POI": ("", "", "text"),
    "ParamSetting": ("", "Val Const", "text"),
    "ConstraintTerm": ("Type", "RelativeUncertainty", "text"),
    "Channel": ("Name", PLACE, "Data StatErrorConfig Sample"),
    "Data": ("HistoName", PLACE, ""),
    "StatErrorConfig": ("", "RelErrorThreshold ConstraintType", ""),
    "Sample": (
        "Name HistoName",
        f"{PLACE} NormalizeByTheory",
        "StatError HistoSys OverallSys ShapeSys NormFactor ShapeFactor",
    ),
    "StatError": ("Activate", PLACE, ""),
    "HistoSys": (
        "Name HistoNameHigh HistoNameLow",
        "InputFile HistoFileHigh HistoPathHigh HistoFileLow HistoPathLow",
        "",
    ),
    "OverallSys": ("Name High Low", "", ""),
    "ShapeSys": ("Name HistoName", f"{PLACE} ConstraintType", ""),
    "NormFactor": ("Name", "Val High Low Const", ""),
    "ShapeFactor": ("Name", "", ""),
}
"""For each element: the attributes that it needs, those that it may have, and what it may hold."""


def parsed(path: Path, tag: str) -> Element:
    """The checked top element of a file. The DTD that it names is never read."""
    content = read_at_most(path, MAX_BYTES, "split the channel into several")
    try:
        top: Element = ElementTree.fromstring(content)
    except DefusedXmlException:
        raise HepfitError("it declares an XML entity, which hepfit does not expand; write its text in place") from None
    except (ParseError, LookupError, ValueError) as error:
        raise HepfitError(f"it is not valid XML ({error}); mend it there, and save it as UTF-8") from None
    if top.tag != tag:
        remedy = "load the top file, which lists it as an <Input>" if top.tag == "Channel" else "give HistFactory XML"
        raise HepfitError(f"it holds a <{top.tag}>, not a <{tag}>; {remedy}")
    _check(top)
    return top


def _check(element: Element) -> None:
    needed, optional, inside = (words.split() for words in SCHEMA[element.tag])
    with located(title(element)):
        for name in element.attrib:
            if name not in (known := needed + optional):
                raise HepfitError(f"hepfit cannot read the attribute {name!r}; remove it, or {suggestion(name, known)}")
        if missing := [name for name in needed if not element.get(name, "").strip()]:
            raise HepfitError(f"it lacks {listing(missing)}; add what is missing")
        text = "".join([element.text or "", *(child.tail or "" for child in element)]).strip()
        if inside == ["text"] and not text:
            raise HepfitError("it is empty; write a name between its tags, or remove it")
        if inside != ["text"] and text:
            raise HepfitError(f"it holds the stray text {text!r:.60}; remove it, or make it a comment")
        for child in element:
            if child.tag not in (known := [tag for tag in inside if tag in SCHEMA]):
                hint = f", or {suggestion(child.tag, known)}" if known else ""
                raise HepfitError(f"hepfit cannot read the element <{child.tag}> here; remove it{hint}")
            _check(child)


def title(element: Element) -> str:
    return f"{element.tag} {element.get('Name')!r}" if element.get("Name") else element.tag


def only(parent: Element, tag: str) -> Element | None:
    """The child of this kind, if there is one."""
    if len(found := parent.findall(tag)) > 1:
        raise HepfitError(f"it has {len(found)} <{tag}> elements, and hepfit takes one; remove the others")
    return next(iter(found), None)


def words(elements: Iterable[Element]) -> list[str]:
    return [word for element in elements for word in (element.text or "").split()]


def as_number(text: str, what: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise HepfitError(f"{what} must be a finite number, such as 1.05, not {text!r:.60}")


def number(element: Element, name: str, default: str = "") -> float:
    return as_number(element.get(name, default), name)


def flag(element: Element, name: str, default: bool) -> bool:
    text = element.get(name, str(default))
    choose(f"value of {name}", text, ("True", "False", "true", "false"))
    return text.lower() == "true"


class Files:
    """Finds the files that a model names, and keeps a list of them."""

    def __init__(self, top: Path, data_dir: Path | None) -> None:
        self._folders = list(top.absolute().parent.resolve().joinpath(top.name).parents)
        self._data_dir = [data_dir] if data_dir else []
        self.found: dict[str, Path | None] = {top.name: top}
        """Each file as the model spells it, and where it is. A URL has no path."""

    def xml(self, name: str) -> Path:
        return self._find(name, self._data_dir + self._folders)

    def root(self, name: str) -> str:
        if "://" in name:
            self.found[name] = None
            return name
        return str(self.found.get(name) or self._find(name, self._data_dir or self._folders))

    def _find(self, name: str, folders: list[Path]) -> Path:
        for folder in folders:
            with suppress(OSError):
                if (path := folder / name).is_file():
                    self.found[name] = path
                    return path
        above = " or above it" if len(folders) > 1 else ""
        raise HepfitError(f"there is no file {name!r} in '{folders[0]}'{above}; check the path, or give --data-dir")

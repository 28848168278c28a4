"""HistFactory's XML files: what they may hold, and where the files that they name are."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from hepfit.disk import read_at_most
from hepfit.errors import HepfitError, choose, listing, located, suggestion

MAX_BYTES = 50_000_000
MAX_INPUTS = 10_000


class Allowed(NamedTuple):
    """What an element may hold."""

    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Its attributes: those that it must have, and those that it may have."""
    children: tuple[str, ...] = ()
    has_text: bool = False


PLACE = ("InputFile", "HistoPath", "HistoName")
SCHEMA = {
    "Combination": Allowed(optional=("OutputFilePrefix", "Mode"), children=("Function", "Input", "Measurement")),
    "Function": Allowed(needed=("Name", "Expression", "Dependents")),
    "Input": Allowed(has_text=True),
    "Measurement": Allowed(
        needed=("Name", "Lumi", "LumiRelErr"),
        optional=("BinLow", "BinHigh", "Mode", "ExportOnly"),
        children=("POI", "ParamSetting", "ConstraintTerm"),
    ),
    "POI": Allowed(has_text=True),
    "ParamSetting": Allowed(optional=("Val", "Const"), has_text=True),
    "ConstraintTerm": Allowed(needed=("Type",), optional=("RelativeUncertainty",), has_text=True),
    "Channel": Allowed(needed=("Name",), optional=PLACE, children=("Data", "StatErrorConfig", "Sample")),
    "Data": Allowed(needed=("HistoName",), optional=PLACE),
    "StatErrorConfig": Allowed(optional=("RelErrorThreshold", "ConstraintType")),
    "Sample": Allowed(
        needed=("Name", "HistoName"),
        optional=(*PLACE, "NormalizeByTheory"),
        children=("StatError", "HistoSys", "OverallSys", "ShapeSys", "NormFactor", "ShapeFactor"),
    ),
    "StatError": Allowed(needed=("Activate",), optional=PLACE),
    "HistoSys": Allowed(
        needed=("Name", "HistoNameHigh", "HistoNameLow"),
        optional=("InputFile", "HistoFileHigh", "HistoPathHigh", "HistoFileLow", "HistoPathLow"),
    ),
    "OverallSys": Allowed(needed=("Name", "High", "Low")),
    "ShapeSys": Allowed(needed=("Name", "HistoName"), optional=(*PLACE, "ConstraintType")),
    "NormFactor": Allowed(needed=("Name",), optional=("Val", "High", "Low", "Const")),
    "ShapeFactor": Allowed(needed=("Name",)),
}


def parsed(path: Path, tag: str) -> Element:
    """The checked top element of a file. The DTD that it names is never read."""
    xml = read_at_most(path, MAX_BYTES, "split the channel into several")
    try:
        top: Element = ElementTree.fromstring(xml)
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
    allowed = SCHEMA[element.tag]
    with located(title(element)):
        _check_attributes(element, allowed)
        _check_text(element, allowed)
        for child in element:
            if child.tag not in allowed.children:
                remedy = "remove it"
                if allowed.children:
                    remedy += f", or {suggestion(child.tag, allowed.children)}"
                raise HepfitError(f"hepfit cannot read the element <{child.tag}> here; {remedy}")
            _check(child)


def _check_attributes(element: Element, allowed: Allowed) -> None:
    known = allowed.needed + allowed.optional
    for name in element.attrib:
        if name not in known:
            raise HepfitError(f"hepfit cannot read the attribute {name!r}; remove it, or {suggestion(name, known)}")
    missing = [name for name in allowed.needed if not element.get(name, "").strip()]
    if missing:
        raise HepfitError(f"it lacks {listing(missing)}; add what is missing")


def _check_text(element: Element, allowed: Allowed) -> None:
    after_children = "".join(child.tail or "" for child in element)
    text = f"{element.text or ''}{after_children}".strip()
    if allowed.has_text and not text:
        raise HepfitError("it is empty; write a name between its tags, or remove it")
    if text and not allowed.has_text:
        raise HepfitError(f"it holds the stray text {text!r:.60}; remove it, or make it a comment")


def title(element: Element) -> str:
    """What messages call an element."""
    name = element.get("Name")
    if name:
        return f"{element.tag} {name!r}"
    return element.tag


def only(parent: Element, tag: str) -> Element | None:
    """The child of this kind, if there is one."""
    found = parent.findall(tag)
    if len(found) > 1:
        raise HepfitError(f"it has {len(found)} <{tag}> elements, and hepfit takes one; remove the others")
    return found[0] if found else None


def content(element: Element) -> str:
    return (element.text or "").strip()


def words(*elements: Element) -> list[str]:
    return " ".join(map(content, elements)).split()


def as_number(text: str, what: str) -> float:
    with suppress(ValueError):
        value = float(text)
        if math.isfinite(value):
            return value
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
        folder = top.absolute().parent.resolve()
        self._xml_folders = [folder, *folder.parents]
        self._root_folders = self._xml_folders
        if data_dir:
            self._xml_folders = [data_dir, *self._xml_folders]
            self._root_folders = [data_dir]
        self.found: dict[str, Path | None] = {top.name: top}
        """Each file as the model spells it, and where it is. A URL has no path."""

    def xml(self, name: str) -> Path:
        return self._find(name, self._xml_folders)

    def root(self, name: str) -> str:
        if "://" in name:
            self.found[name] = None
            return name
        return str(self.found.get(name) or self._find(name, self._root_folders))

    def _find(self, name: str, folders: list[Path]) -> Path:
        for folder in folders:
            path = folder / name
            with suppress(OSError):
                if path.is_file():
                    self.found[name] = path
                    return path
        above = " or above it" if len(folders) > 1 else ""
        raise HepfitError(f"there is no file {name!r} in '{folders[0]}'{above}; check the path, or give --data-dir")

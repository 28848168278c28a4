"""The channels of a HistFactory model, with what they say about parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats.histfactory.elements import Files, flag, number, only, title
from hepfit.formats.histfactory.formulas import shifted
from hepfit.formats.pyhf_json import SYSTEMATIC_BOUNDS
from hepfit.model.channel import Channel
from hepfit.model.edges import grid_of
from hepfit.model.histogram import Histogram, require
from hepfit.model.modifiers import (
    Formula,
    HistoSys,
    Lumi,
    Modifier,
    Morph,
    NormFactor,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
)
from hepfit.model.parameter import Poisson
from hepfit.model.sample import Sample
from hepfit.results import Array

STAT_THRESHOLD = "0.05"
CONSTRAINTS = ("Gaussian", "Gauss", "Poisson", "Pois")


@dataclass
class ChannelReader:
    """Reads channels one by one, and gathers their settings."""

    files: Files
    luminosity: float
    functions: dict[str, str]
    settings: dict[str, dict[str, Any]]
    shifts: dict[str, str]
    notes: list[str] = field(default_factory=list)
    root_names: dict[str, str] = field(default_factory=dict)
    """hepfit's name of each parameter that ROOT names otherwise."""
    _shape_systematics: set[str] = field(default_factory=set)

    def channel(self, element: Element) -> Channel:
        name = element.attrib["Name"]
        with located(title(element)):
            samples = [self._sample(child, element) for child in element.findall("Sample")]
            if not samples:
                raise HepfitError("it has no <Sample>; add one")
            with located("Data"):
                found = only(element, "Data")
                data = None if found is None else self._histogram(found, element)
            config = only(element, "StatErrorConfig")
            with located("StatErrorConfig"):
                self._configure_statistics(Element("") if config is None else config, f"staterror_{name}", samples)
        if lost := [h.source.rpartition(":")[2] for h in (data, *(s.histogram for s in samples)) if h and any(h.flow)]:
            self.notes.append(f"channel {name!r}: underflow and overflow of {listing(lost)} are left out, as in ROOT")
        return Channel(name, samples, data)

    def _histogram(self, element: Element, *parents: Element, side: str = "") -> Histogram:
        """The histogram that an element names. Its file and folder default to those of the elements around it."""
        files = [element.get(f"HistoFile{side}"), *(each.get("InputFile") for each in (element, *parents))]
        folders = [element.get(f"HistoPath{side}"), *(each.get("HistoPath") for each in parents)]
        if not any(files):
            raise HepfitError("it names no ROOT file; give InputFile here or on the channel")
        file, folder = next(filter(None, files)), next((each for each in folders if each is not None), "")
        key = f"{folder.strip('/')}/{element.attrib[f'HistoName{side}']}".lstrip("/")
        return Histogram.read(f"{self.files.root(file)}:{key}")

    def _sample(self, element: Element, channel: Element) -> Sample:
        with located(title(element)):
            nominal = self._histogram(element, channel)
            only(element, "StatError")
            modifiers: list[Modifier] = []
            if flag(element, "NormalizeByTheory", True):
                modifiers.append(Lumi(uncertainty=1.0))  # the measurement's settings replace this constraint
            elif self.luminosity != 1:
                modifiers.append(Formula(repr(self.luminosity)))
            for child in element:
                with located(title(child)):
                    modifiers += self._modifiers(child, (element, channel), nominal)
        if formulas := [f"({m.name})" for m in modifiers if isinstance(m, Formula)]:
            modifiers = [*(m for m in modifiers if not isinstance(m, Formula)), Formula(" * ".join(formulas))]
        varied = any(
            np.any((nominal.values == 0) & ((m.hi > 0) | (m.lo > 0))) for m in modifiers if type(m) is HistoSys
        )
        if varied and any(child.tag in ("ShapeSys", "ShapeFactor") for child in element):
            self.notes.append(
                f"{nominal.source} has an empty bin that a HistoSys fills; unlike in ROOT, the sample's ShapeSys "
                "or ShapeFactor has no parameter there"
            )
        return Sample(element.attrib["Name"], nominal, _kept_positive(modifiers, nominal.values))

    def _modifiers(self, element: Element, parents: tuple[Element, Element], nominal: Histogram) -> Iterator[Modifier]:
        def contents(side: str = "") -> Array:
            histogram = self._histogram(element, *parents, side=side)
            histogram.require_edges(nominal.edges)
            return histogram.values

        def errors() -> Array:
            relative = contents()
            require(relative >= 0, relative, "a relative error cannot be negative; mend the histogram")
            return relative * np.abs(nominal.values)

        name = element.get("Name", "")
        if name == "lumi":
            raise HepfitError("'lumi' is the name of the measurement's luminosity; rename this one")
        match element.tag:
            case "NormFactor":
                yield Formula(self.functions[name]) if name in self.functions else self._norm_factor(element)
            case "OverallSys":
                systematic = NormSys(name, number(element, "High"), number(element, "Low")).attached(nominal)
                self.root_names[f"alpha_{name}"] = name
                yield Formula(shifted(systematic, self.shifts[name])) if name in self.shifts else systematic
            case "HistoSys":
                if name in self.shifts:
                    raise HepfitError("a Gamma or LogNormal ConstraintTerm can act on an OverallSys only; remove it")
                self.root_names[f"alpha_{name}"] = name
                yield HistoSys(name, contents("High"), contents("Low"))
            case "ShapeFactor":
                self._name_bins(f"gamma_{name}", name, nominal)
                yield ShapeFactor(name)
            case "ShapeSys":
                if name in self._shape_systematics:
                    raise HepfitError("another ShapeSys has this name, and hepfit cannot share one; rename it")
                self._shape_systematics.add(name)
                self._name_bins(f"gamma_{name}", name, nominal)
                yield (ShapeSys if _is_poisson(element, "Gaussian") else StatError)(name, errors())
            case "StatError" if flag(element, "Activate", False):
                channel = parents[1].attrib["Name"]
                self._name_bins(f"gamma_stat_{channel}", f"staterror_{channel}", nominal)
                absolute = errors() if element.get("HistoName") else self._own_errors(nominal)
                yield StatError(f"staterror_{channel}", absolute)

    def _norm_factor(self, element: Element) -> NormFactor:
        name = element.attrib["Name"]
        low, high = number(element, "Low", "0"), number(element, "High") if "High" in element.attrib else None
        stated = {"start": number(element, "Val", "1"), "bounds": (low, high)}
        if self.settings.setdefault(name, stated) != stated:
            self.notes.append(f"NormFactor {name!r} is set up in several ways; the first holds, as in ROOT")
        if flag(element, "Const", False):
            self.notes.append(f"Const of NormFactor {name!r} is ignored, as in ROOT; a ParamSetting would fix it")
        return NormFactor(name)

    def _own_errors(self, nominal: Histogram) -> Array:
        if nominal.variances is None:
            self.notes.append(f"{nominal.source} is scaled and has no Sumw2; its errors are sqrt(content), as in ROOT")
        return np.sqrt(np.abs(nominal.values) if nominal.variances is None else nominal.variances)

    def _name_bins(self, theirs: str, ours: str, nominal: Histogram) -> None:
        shape = [len(edges) - 1 for edges in grid_of(nominal.edges)] or [len(nominal)]
        for index, cell in enumerate(np.ndindex(*shape)):
            self.root_names[f"{theirs}_bin_{'_'.join(map(str, cell))}"] = f"{ours}[{index}]"

    def _configure_statistics(self, config: Element, name: str, samples: list[Sample]) -> None:
        """A bin whose relative error is below the threshold is fixed, as is one whose total is negative."""
        threshold, poisson = number(config, "RelErrorThreshold", STAT_THRESHOLD), _is_poisson(config, "Poisson")
        parts = [(s.histogram, m) for s in samples for m in s.modifiers if isinstance(m, StatError) and m.name == name]
        for histogram, _ in parts:
            histogram.require_edges(parts[0][0].edges)
        totals = np.atleast_1d(sum(histogram.values for histogram, _ in parts))
        errors = np.atleast_1d(np.sqrt(sum(modifier.errors**2 for _, modifier in parts)))
        for index in np.flatnonzero(totals * errors):
            relative = float(errors[index] / totals[index])
            changes: dict[str, Any] = {"fixed": True} if relative < max(threshold, 0.0) else {}
            if changes := changes | ({"constraint": Poisson(relative**-2, relative**-2)} if poisson else {}):
                self.settings[f"{name}[{index}]"] = changes


def _is_poisson(element: Element, default: str) -> bool:
    choose("ConstraintType", kind := element.get("ConstraintType") or default, CONSTRAINTS)
    return kind.startswith("Pois")


def _kept_positive(modifiers: list[Modifier], nominal: Array) -> list[Modifier]:
    """ROOT stops a morphed bin at zero. That takes a `Morph`, where a bin can get there."""
    falls = [np.minimum(np.minimum(m.hi, m.lo) - nominal, 0.0) for m in modifiers if isinstance(m, HistoSys)]
    if np.all(nominal >= SYSTEMATIC_BOUNDS[1] * np.sqrt(sum(fall**2 for fall in falls))):
        return modifiers
    return [Morph(m.name, m.hi, m.lo, normalised=False) if isinstance(m, HistoSys) else m for m in modifiers]

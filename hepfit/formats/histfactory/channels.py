"""The channels of a HistFactory model, with what they say about parameters."""

from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats.histfactory.elements import Files, flag, number, only, title
from hepfit.formats.histfactory.formulas import ConstraintTerm, shifted
from hepfit.formats.histfactory.names import LUMINOSITY, Names, bin_factor, statistics, systematic
from hepfit.formula.roofit import identifier
from hepfit.inputs import root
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
    can_go_negative,
)
from hepfit.model.parameter import Gaussian, Poisson
from hepfit.model.sample import Sample
from hepfit.results import Array

STAT_THRESHOLD = "0.05"
CONSTRAINTS = ("Gaussian", "Gauss", "Poisson", "Pois")

Parents = tuple[Element, Element]
"""A sample and its channel."""


@dataclass
class ChannelReader:
    """Reads channels one by one, and gathers their settings."""

    files: Files
    names: Names
    luminosity: float
    functions: dict[str, str]
    terms: dict[str, ConstraintTerm]
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By hepfit's names."""
    notes: list[str] = field(default_factory=list)
    _bin_factors: dict[str, str] = field(default_factory=dict)
    """For each name, whether it is a ShapeSys or a ShapeFactor."""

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
                config = Element("StatErrorConfig") if config is None else config
                self._configure_statistics(config, self.names[statistics(name)], samples)
        if lost := [h.source.rpartition(":")[2] for h in (data, *(s.histogram for s in samples)) if h and any(h.flow)]:
            self.notes.append(f"channel {name!r}: underflow and overflow of {listing(lost)} are left out, as in ROOT")
        return Channel(name, samples, data)

    def _histogram(self, element: Element, *parents: Element, side: str = "") -> Histogram:
        """The histogram that an element names. Its file and folder default to those of the elements around it."""
        files = [element.get(f"HistoFile{side}"), *(each.get("InputFile") for each in (element, *parents))]
        folders = [element.get(f"HistoPath{side}"), *(each.get("HistoPath") for each in parents)]
        if element.tag == "StatError" and not folders[0]:  # only here does ROOT take an empty path as none
            folders[0] = None
        if not any(files):
            raise HepfitError("it names no ROOT file; give InputFile here or on the channel")
        file, folder = next(filter(None, files)), next((each for each in folders if each is not None), "")
        key = f"{folder.strip('/')}/{element.attrib[f'HistoName{side}']}".lstrip("/")
        path = self.files.root(file)
        histogram = Histogram.read(f"{path}:{key}")
        with root.opened(path) as directory:
            self.notes += root.cycle_notes(directory, key)
        return histogram

    def _sample(self, element: Element, channel: Element) -> Sample:
        with located(title(element)):
            nominal = self._histogram(element, channel)
            only(element, "StatError")
            modifiers: list[Modifier] = []
            if flag(element, "NormalizeByTheory", True):
                modifiers.append(Lumi(self.names[LUMINOSITY], 1.0))  # the measurement replaces this constraint
            elif self.luminosity != 1:
                modifiers.append(Formula(repr(self.luminosity)))
            for child in element:
                with located(title(child)):
                    if child.tag != "StatError" or flag(child, "Activate", False):
                        modifiers.append(self._modifier(child, (element, channel), nominal))
        return Sample(element.attrib["Name"], nominal, _kept_positive(_one_formula(modifiers), nominal.values))

    def _modifier(self, element: Element, parents: Parents, nominal: Histogram) -> Modifier:
        match element.tag:
            case "NormFactor":
                return self._norm_factor(element)
            case "OverallSys":
                return self._overall_sys(element, nominal)
            case "HistoSys":
                return self._histo_sys(element, parents, nominal)
            case "ShapeFactor":
                return ShapeFactor(self._bin_factor(element, nominal))
            case "ShapeSys":
                return self._shape_sys(element, parents, nominal)
        name = self._name_bins(statistics(parents[1].attrib["Name"]), nominal)
        if not element.get("HistoName"):
            return StatError(name, self._own_errors(nominal))
        return StatError(name, self._relative_errors(element, parents, nominal) * np.abs(nominal.values))

    def _norm_factor(self, element: Element) -> Modifier:
        """It may name a function, or a parameter that ROOT has made for the luminosity or a systematic."""
        theirs = element.attrib["Name"]
        if theirs in self.functions:
            return Formula(self.functions[theirs])
        name = self.names[theirs]
        if theirs in self.names.constrained:
            if theirs != LUMINOSITY:
                self.notes.append(
                    f"NormFactor {theirs!r} is the parameter of a systematic, and has its start and range; ROOT takes "
                    "Val, Low and High if the NormFactor comes first, so its results may differ"
                )
            return Formula(name)
        low, high = number(element, "Low", "0"), number(element, "High") if "High" in element.attrib else None
        stated = {"start": number(element, "Val", "1"), "bounds": (low, high)}
        if self.settings.setdefault(name, stated) != stated:
            self.notes.append(f"NormFactor {theirs!r} is set up in several ways; the first holds, as in ROOT")
        if flag(element, "Const", False):
            self.notes.append(f"Const of NormFactor {theirs!r} is ignored, as in ROOT; a ParamSetting would fix it")
        return NormFactor(name)

    def _overall_sys(self, element: Element, nominal: Histogram) -> Modifier:
        name = self.names[systematic(element.attrib["Name"])]
        plain = NormSys(name, number(element, "High"), number(element, "Low")).attached(nominal)
        term = self.terms.get(element.attrib["Name"])
        return Formula(shifted(plain, term.shift(name))) if term and term.is_shifted else plain

    def _histo_sys(self, element: Element, parents: Parents, nominal: Histogram) -> HistoSys:
        term = self.terms.get(element.attrib["Name"])
        if term and term.is_shifted:
            raise HepfitError("a Gamma or LogNormal ConstraintTerm can act on an OverallSys only; remove it")
        hi, lo = (self._histogram(element, *parents, side=side) for side in ("High", "Low"))
        return HistoSys(self.names[systematic(element.attrib["Name"])], hi, lo).attached(nominal)

    def _shape_sys(self, element: Element, parents: Parents, nominal: Histogram) -> Modifier:
        name, poisson = self._bin_factor(element, nominal), _is_poisson(element, "Gaussian")
        relative = self._relative_errors(element, parents, nominal)
        if parents[0].find("HistoSys") is None or not relative[nominal.values == 0].any():
            return (ShapeSys if poisson else StatError)(name, relative * np.abs(nominal.values))
        # A HistoSys may fill an empty bin, whose relative error no absolute one can stand for.
        for index, error in enumerate(relative.tolist()):
            self.settings[f"{name}[{index}]"] = (
                {"constraint": _constraint(error, poisson)} if error else {"fixed": True}
            )
        return ShapeFactor(name)

    def _bin_factor(self, element: Element, nominal: Histogram) -> str:
        """The name of a ShapeSys or a ShapeFactor. Only the second can stand on several samples."""
        theirs = element.attrib["Name"]
        earlier = self._bin_factors.get(theirs)
        if earlier and "ShapeSys" in (earlier, element.tag):
            raise HepfitError(f"another {earlier} has this name, and hepfit cannot share a ShapeSys; rename one")
        self._bin_factors[theirs] = element.tag
        return self._name_bins(bin_factor(theirs), nominal)

    def _relative_errors(self, element: Element, parents: Parents, nominal: Histogram) -> Array:
        """ROOT takes them by the number of the bin, whatever their edges."""
        errors = self._histogram(element, *parents)
        if _shape(errors) != _shape(nominal):
            raise HepfitError(
                f"{errors.source} has {len(errors)} bins, laid out otherwise than the sample's; match them"
            )
        require(errors.values >= 0, errors.values, "a relative error cannot be negative; mend the histogram")
        return errors.values

    def _own_errors(self, nominal: Histogram) -> Array:
        if nominal.variances is None:
            self.notes.append(f"{nominal.source} is scaled and has no Sumw2; its errors are sqrt(content), as in ROOT")
        return np.sqrt(np.abs(nominal.values) if nominal.variances is None else nominal.variances)

    def _name_bins(self, theirs: str, nominal: Histogram) -> str:
        self.names.add_bins(theirs, _shape(nominal))
        return self.names[theirs]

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
            if poisson:
                changes["constraint"] = _constraint(relative, poisson)
            if changes:
                self.settings[f"{name}[{index}]"] = changes


def _shape(histogram: Histogram) -> list[int]:
    """The number of bins on each axis."""
    return [len(edges) - 1 for edges in grid_of(histogram.edges)] or [len(histogram)]


def _constraint(relative_error: float, poisson: bool) -> Gaussian | Poisson:
    return Poisson(relative_error**-2, relative_error**-2) if poisson else Gaussian(1.0, relative_error)


def _one_formula(modifiers: list[Modifier]) -> list[Modifier]:
    """With all formulas, and each repetition of a factor, multiplied into one formula."""
    kept: list[Modifier] = []
    factors = []
    for modifier in modifiers:
        repeated = type(modifier) is NormFactor and any(type(m) is NormFactor and m.name == modifier.name for m in kept)
        if repeated and identifier(modifier.name) != modifier.name:
            raise HepfitError(
                f"NormFactor {modifier.name!r} stands twice; to square it, use only letters, digits and _"
            )
        if repeated or isinstance(modifier, Formula):
            factors.append(f"({modifier.name})")
        else:
            kept.append(modifier)
    return [*kept, Formula(" * ".join(factors))] if factors else kept


def _is_poisson(element: Element, default: str) -> bool:
    choose("ConstraintType", kind := element.get("ConstraintType") or default, CONSTRAINTS)
    return kind.startswith("Pois")


def _kept_positive(modifiers: list[Modifier], nominal: Array) -> list[Modifier]:
    """ROOT stops a morphed bin at zero. That takes a `Morph`, where a bin can get there."""
    morphs = [modifier for modifier in modifiers if isinstance(modifier, HistoSys)]
    if not morphs or not can_go_negative(nominal, morphs):
        return modifiers
    floored = {m: Morph(m.name, m.hi, m.lo, normalised=False, origins=m.origins) for m in morphs}
    return [floored[modifier] if isinstance(modifier, HistoSys) else modifier for modifier in modifiers]

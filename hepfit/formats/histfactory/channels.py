"""The channels of a HistFactory model, with what they say about parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats.histfactory.elements import Files, flag, number, only, title
from hepfit.formats.histfactory.formulas import ConstraintTerm, shifted
from hepfit.formats.histfactory.names import LUMINOSITY, Names, bin_factor, statistics, systematic
from hepfit.formats.settings import ParameterSettings
from hepfit.formula import tree
from hepfit.formula.roofit import identifier
from hepfit.inputs import root
from hepfit.model.channel import Channel
from hepfit.model.edges import grid_of
from hepfit.model.histogram import Histogram, require
from hepfit.model.model import Model
from hepfit.model.modifiers import (
    Formula,
    HistoSys,
    Lumi,
    Modifier,
    NormFactor,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
    floored_like_root,
)
from hepfit.model.parameter import AssumedBounds, Gaussian, Poisson
from hepfit.model.sample import Sample
from hepfit.results import Array

STAT_THRESHOLD = "0.05"
CONSTRAINTS = ("Gaussian", "Gauss", "Poisson", "Pois")


class Parents(NamedTuple):
    """The elements around a modifier's."""

    sample: Element
    channel: Element


@dataclass
class PerBinFactor:
    """A StatError, a ShapeSys or a ShapeFactor in one channel."""

    shape: list[int]
    """The number of bins on each axis."""
    settings: dict[int, ParameterSettings] = field(default_factory=dict)
    """By the index of the bin."""


@dataclass
class ChannelReader:
    """Reads channels one by one, and gathers their settings."""

    files: Files
    names: Names
    luminosity: float
    functions: dict[str, tree.Node]
    terms: dict[str, ConstraintTerm]
    settings: dict[str, ParameterSettings]
    """By hepfit's names."""
    notes: list[str] = field(default_factory=list)
    _per_bin: dict[tuple[str, str], PerBinFactor] = field(default_factory=dict)
    """By the channel's name, and ROOT's for the factor."""
    _tags: dict[str, str] = field(default_factory=dict)
    """For each name, whether it is a ShapeSys or a ShapeFactor."""

    def channel(self, element: Element) -> Channel:
        name = element.attrib["Name"]
        with located(title(element)):
            samples = [self._sample(child, element) for child in element.findall("Sample")]
            if not samples:
                raise HepfitError("it has no <Sample>; add one")
            with located("Data"):
                data = self._data(element)
            config = only(element, "StatErrorConfig")
            if config is None:
                config = Element("StatErrorConfig")
            with located("StatErrorConfig"):
                self._configure_statistics(config, name, samples)
        self._note_flow(name, data, samples)
        return Channel(name, samples, data)

    def add_bin_parameters(self, model: Model) -> None:
        """Add the names and the settings of single bins, which are known once the channels are a model."""
        for (channel, theirs), factor in self._per_bin.items():
            parameters = model.bin_parameters[channel, self.names[theirs]]
            self.names.add_bins(theirs, factor.shape, parameters)
            for index, changes in factor.settings.items():
                self.settings[parameters[index]] = changes

    def _data(self, channel: Element) -> Histogram | None:
        element = only(channel, "Data")
        if element is None:
            return None
        return self._histogram(element, channel)

    def _note_flow(self, channel: str, data: Histogram | None, samples: list[Sample]) -> None:
        histograms = [sample.histogram for sample in samples]
        if data is not None:
            histograms.insert(0, data)
        keys = []
        for histogram in histograms:
            if any(histogram.flow):
                _file, _, key = histogram.source.rpartition(":")
                keys.append(key)
        if keys:
            self.notes.append(
                f"channel {channel!r}: underflow and overflow of {listing(keys)} are left out, as in ROOT"
            )

    def _histogram(self, element: Element, *parents: Element, side: str = "") -> Histogram:
        """The histogram that an element names. `side` is "High" or "Low" for a HistoSys."""
        path = self.files.root(_file_of(element, parents, side))
        folder = _folder_of(element, parents, side).strip("/")
        name = element.attrib[f"HistoName{side}"]
        key = f"{folder}/{name}".lstrip("/")
        histogram = Histogram.read(f"{path}:{key}")
        with root.opened(path) as directory:
            self.notes += root.cycle_notes(directory, key)
        return histogram

    def _sample(self, element: Element, channel: Element) -> Sample:
        parents = Parents(element, channel)
        with located(title(element)):
            nominal = self._histogram(element, channel)
            only(element, "StatError")
            effects: list[Modifier | tree.Node] = []
            if flag(element, "NormalizeByTheory", True):
                effects.append(Lumi(self.names[LUMINOSITY], 1.0))  # the measurement replaces this constraint
            elif self.luminosity != 1:
                effects.append(tree.constant(self.luminosity))
            for child in element:
                with located(title(child)):
                    if child.tag != "StatError" or flag(child, "Activate", False):
                        effects.append(self._effect(child, parents, nominal))
        modifiers = floored_like_root(_with_one_formula(effects), nominal.values)
        return Sample(element.attrib["Name"], nominal, modifiers)

    def _effect(self, element: Element, parents: Parents, nominal: Histogram) -> Modifier | tree.Node:
        """What an element does to its sample: a modifier, or a formula that multiplies it."""
        match element.tag:
            case "NormFactor":
                return self._norm_factor(element)
            case "OverallSys":
                return self._overall_sys(element, nominal)
            case "HistoSys":
                return self._histo_sys(element, parents, nominal)
            case "ShapeFactor":
                return self._shape_factor(element, parents, nominal)
            case "ShapeSys":
                return self._shape_sys(element, parents, nominal)
        return self._stat_error(element, parents, nominal)

    def _norm_factor(self, element: Element) -> NormFactor | tree.Node:
        """It may name a function, or a parameter that ROOT has made for the luminosity or a systematic."""
        theirs = element.attrib["Name"]
        if theirs in self.functions:
            return self.functions[theirs]
        name = self.names[theirs]
        if theirs in self.names.constrained:
            if theirs != LUMINOSITY:
                self.notes.append(
                    f"NormFactor {theirs!r} is the parameter of a systematic, and has its start and range; ROOT takes "
                    "Val, Low and High if the NormFactor comes first, so its results may differ"
                )
            return tree.name(name)
        low = number(element, "Low", "0")
        high = number(element, "High") if "High" in element.attrib else None
        stated = ParameterSettings(start=number(element, "Val", "1"), bounds=(low, high))
        if "Low" not in element.attrib:
            stated["bounds"] = AssumedBounds(low, math.inf if high is None else high)
        first = self.settings.setdefault(name, stated)
        if first != stated:
            self.notes.append(f"NormFactor {theirs!r} is set up in several ways; the first holds, as in ROOT")
        if flag(element, "Const", False):
            self.notes.append(f"Const of NormFactor {theirs!r} is ignored, as in ROOT; a ParamSetting would fix it")
        return NormFactor(name)

    def _overall_sys(self, element: Element, nominal: Histogram) -> NormSys | tree.Node:
        name = self.names[systematic(element.attrib["Name"])]
        plain = NormSys(name, number(element, "High"), number(element, "Low")).attached(nominal)
        term = self.terms.get(element.attrib["Name"])
        if term and term.is_shifted:
            return shifted(plain, term.shift(tree.name(name)))
        return plain

    def _histo_sys(self, element: Element, parents: Parents, nominal: Histogram) -> HistoSys:
        term = self.terms.get(element.attrib["Name"])
        if term and term.is_shifted:
            raise HepfitError("a Gamma or LogNormal ConstraintTerm can act on an OverallSys only; remove it")
        hi = self._histogram(element, *parents, side="High")
        lo = self._histogram(element, *parents, side="Low")
        return HistoSys(self.names[systematic(element.attrib["Name"])], hi, lo).attached(nominal)

    def _stat_error(self, element: Element, parents: Parents, nominal: Histogram) -> StatError:
        theirs = statistics(parents.channel.attrib["Name"])
        self._add_per_bin(theirs, parents, nominal)
        if element.get("HistoName"):
            errors = self._relative_errors(element, parents, nominal) * np.abs(nominal.values)
        else:
            errors = self._own_errors(nominal)
        return StatError(self.names[theirs], errors)

    def _shape_factor(self, element: Element, parents: Parents, nominal: Histogram) -> ShapeFactor:
        self._refuse_shared_shape_sys(element)
        theirs = bin_factor(element.attrib["Name"])
        self._add_per_bin(theirs, parents, nominal)
        return ShapeFactor(self.names[theirs])

    def _shape_sys(self, element: Element, parents: Parents, nominal: Histogram) -> Modifier:
        self._refuse_shared_shape_sys(element)
        theirs = bin_factor(element.attrib["Name"])
        factor = self._add_per_bin(theirs, parents, nominal)
        name = self.names[theirs]
        poisson = _is_poisson(element, "Gaussian")
        relative = self._relative_errors(element, parents, nominal)

        # A HistoSys may fill an empty bin, whose relative error no absolute one can stand for.
        is_morphed = parents.sample.find("HistoSys") is not None
        if is_morphed and relative[nominal.values == 0].any():
            for index, error in enumerate(relative.tolist()):
                if error:
                    factor.settings[index] = {"constraint": _constraint(error, poisson)}
                else:
                    factor.settings[index] = {"fixed": True}
            return ShapeFactor(name)
        errors = relative * np.abs(nominal.values)
        if poisson:
            return ShapeSys(name, errors)
        return StatError(name, errors)

    def _refuse_shared_shape_sys(self, element: Element) -> None:
        """Of a ShapeSys and a ShapeFactor, only the second can stand on several samples."""
        name = element.attrib["Name"]
        earlier = self._tags.get(name)
        if earlier and "ShapeSys" in (earlier, element.tag):
            raise HepfitError(f"another {earlier} has this name, and hepfit cannot share a ShapeSys; rename one")
        self._tags[name] = element.tag

    def _add_per_bin(self, theirs: str, parents: Parents, nominal: Histogram) -> PerBinFactor:
        factor = PerBinFactor(_shape(nominal))
        self._per_bin[parents.channel.attrib["Name"], theirs] = factor
        return factor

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
            return np.sqrt(np.abs(nominal.values))
        return np.sqrt(nominal.variances)

    def _configure_statistics(self, config: Element, channel: str, samples: list[Sample]) -> None:
        """A bin whose relative error is below the threshold is fixed, as is one whose total is negative."""
        threshold = max(number(config, "RelErrorThreshold", STAT_THRESHOLD), 0.0)
        poisson = _is_poisson(config, "Poisson")
        theirs = statistics(channel)
        factor = self._per_bin.get((channel, theirs))
        if factor is None:
            return
        totals, errors = _summed_with_errors(samples, self.names[theirs])
        for index in np.flatnonzero(totals * errors).tolist():
            relative = float(errors[index] / totals[index])
            changes = ParameterSettings()
            if relative < threshold:
                changes["fixed"] = True
            if poisson:
                changes["constraint"] = _constraint(relative, poisson)
            if changes:
                factor.settings[index] = changes


def _file_of(element: Element, parents: Sequence[Element], side: str) -> str:
    """The ROOT file that an element names, or else the nearest element around it."""
    candidates = [element.get(f"HistoFile{side}"), element.get("InputFile")]
    candidates += [parent.get("InputFile") for parent in parents]
    for file in candidates:
        if file:
            return file
    raise HepfitError("it names no ROOT file; give InputFile here or on the channel")


def _folder_of(element: Element, parents: Sequence[Element], side: str) -> str:
    """Likewise the folder in that file. An empty one is the top folder, but ROOT takes a StatError's as none."""
    own = element.get(f"HistoPath{side}")
    if own:
        return own
    if own == "" and element.tag != "StatError":
        return ""
    for parent in parents:
        if "HistoPath" in parent.attrib:
            return parent.attrib["HistoPath"]
    return ""


def _summed_with_errors(samples: list[Sample], name: str) -> tuple[Array, Array]:
    """The total of the samples that carry this StatError, and its error."""
    histograms, variances = [], []
    for sample in samples:
        for modifier in sample.modifiers:
            if isinstance(modifier, StatError) and modifier.name == name:
                histograms.append(sample.histogram)
                variances.append(modifier.errors**2)
    for histogram in histograms:
        histogram.require_edges(histograms[0].edges)
    totals = sum(histogram.values for histogram in histograms)
    return np.asarray(totals), np.sqrt(sum(variances))


def _shape(histogram: Histogram) -> list[int]:
    """The number of bins on each axis."""
    return [len(edges) - 1 for edges in grid_of(histogram.edges)] or [len(histogram)]


def _constraint(relative_error: float, poisson: bool) -> Gaussian | Poisson:
    if poisson:
        count = relative_error**-2
        return Poisson(count, count)
    return Gaussian(1.0, relative_error)


def _with_one_formula(effects: list[Modifier | tree.Node]) -> list[Modifier]:
    """With all formulas, and each repetition of a NormFactor, multiplied into one `Formula`."""
    modifiers: list[Modifier] = []
    factors = []
    norm_factors = set()
    for effect in effects:
        if isinstance(effect, tree.Node):
            factors.append(effect)
        elif not isinstance(effect, NormFactor):
            modifiers.append(effect)
        elif effect.name not in norm_factors:
            modifiers.append(effect)
            norm_factors.add(effect.name)
        elif identifier(effect.name) == effect.name:
            factors.append(effect.formula)
        else:
            raise HepfitError(f"NormFactor {effect.name!r} stands twice; to square it, use only letters, digits and _")
    if factors:
        modifiers.append(Formula.of(tree.paired("multiply", factors)))
    return modifiers


def _is_poisson(element: Element, default: str) -> bool:
    kind = element.get("ConstraintType") or default
    choose("ConstraintType", kind, CONSTRAINTS)
    return kind in ("Poisson", "Pois")

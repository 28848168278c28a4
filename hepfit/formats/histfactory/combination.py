"""The top file of a HistFactory model: its channels under one of its measurements."""

from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from hepfit.errors import HepfitError, choose, listing, located, warn
from hepfit.formats.histfactory.channels import ChannelReader
from hepfit.formats.histfactory.elements import MAX_INPUTS, Files, content, flag, number, parsed, title, words
from hepfit.formats.histfactory.formulas import ConstraintTerm, Functions, constraint_terms
from hepfit.formats.histfactory.names import LUMINOSITY, Names, systematic
from hepfit.formats.model_file import ModelFile
from hepfit.formats.settings import ParameterSettings, default_bounds
from hepfit.inputs import root
from hepfit.model.channel import data_of
from hepfit.model.model import Model
from hepfit.model.modifiers import Lumi
from hepfit.model.parameter import Gaussian
from hepfit.model.sample import refuse_repeats
from hepfit.workspace import Workspace

Changes = tuple[str, ParameterSettings]
"""A parameter, by hepfit's name, and settings for it."""


def read(path: Path, *, measurement: str | None = None, data_dir: Path | None = None) -> ModelFile:
    """The first measurement is the default."""
    top = parsed(path, "Combination")
    files = Files(path, data_dir)
    chosen = _Measurement(_chosen(top, measurement))
    functions = Functions(top.findall("Function"))
    inputs = _inputs(top, files)
    shifted = [systematic(name) for name, term in chosen.terms.items() if term.is_shifted]
    names = Names(list(inputs.values()), functions.elements, list(functions.declared), shifted)
    chosen.refuse_gammas_among(names.factors)

    declared = {names[name]: settings for name, settings in functions.declared.items()}
    reader = ChannelReader(files, names, chosen.luminosity, functions.formulas(names), chosen.terms, declared)
    channels = []
    with root.kept_open():
        for name, element in inputs.items():
            with located(name):
                channels.append(reader.channel(element))
    model = Model(channels, [], {})
    reader.add_bin_parameters(model)

    with located(title(chosen.element)):
        pois = chosen.pois(names)
        settings = default_bounds(model, [poi for poi in pois if poi not in reader.settings])
        for name, changes in (*chosen.constraints(names), *reader.settings.items(), *chosen.settings(names)):
            if name in model.parameters:
                settings[name] = settings.get(name, {}) | changes
        model = model.configured(pois, settings)

    notes = list(dict.fromkeys([*reader.notes, *model.notes, *chosen.notes(names), *_luminosity_notes(model, names)]))
    for note in notes:
        warn(note)
    others = [element.attrib["Name"] for element in top.findall("Measurement") if element is not chosen.element]
    return ModelFile(Workspace.of(model, data_of(channels), settings, notes), files.found, others)


def _inputs(top: Element, files: Files) -> dict[str, Element]:
    """The channels, by the names of their files."""
    inputs = [content(element) for element in top.findall("Input")]
    if not 0 < len(inputs) <= MAX_INPUTS:
        raise HepfitError(f"it has {len(inputs):,} <Input> elements; give between 1 and {MAX_INPUTS:,}")
    refuse_repeats(inputs, "the Input")
    channels = {}
    for name in inputs:
        with located(name):
            channels[name] = parsed(files.xml(name), "Channel")
    return channels


def _chosen(top: Element, name: str | None) -> Element:
    elements = top.findall("Measurement")
    if not elements:
        raise HepfitError("it has no <Measurement>; add one, with the luminosity and the POI")
    names = [element.attrib["Name"] for element in elements]
    refuse_repeats(names, "the Measurement")
    if name is None:
        return elements[0]
    choose("measurement", name, names)
    return elements[names.index(name)]


class _Measurement:
    """What a <Measurement> says about parameters, which it calls by ROOT's names."""

    def __init__(self, element: Element) -> None:
        self.element = element
        with located(title(element)):
            self.luminosity = number(element, "Lumi")
            self.error = number(element, "LumiRelErr")
            if self.luminosity <= 0 or self.error < 0:
                raise HepfitError(
                    f"Lumi must be positive and LumiRelErr not negative; they are {self.luminosity:g} and "
                    f"{self.error:g}"
                )
            self.terms: dict[str, ConstraintTerm] = constraint_terms(element.findall("ConstraintTerm"))
        self._gammas = [name for name, term in self.terms.items() if term.kind == "Gamma"]

    def parameter(self, name: str, names: Names) -> str | None:
        """hepfit's name for a parameter. Under a Gamma constraint, ROOT's begins with beta in place of alpha."""
        for gamma in self._gammas:
            if name == f"beta_{gamma}":
                return names.parameter(systematic(gamma))
            if name == systematic(gamma):
                return None
        return names.parameter(name)

    def pois(self, names: Names) -> list[str]:
        """By hepfit's names. An unknown one stays as it is, for the model to refuse."""
        stated = words(*self.element.findall("POI"))
        return list(dict.fromkeys(self.parameter(name, names) or name for name in stated))

    def refuse_gammas_among(self, factors: Collection[str]) -> None:
        for gamma in self._gammas:
            for name in {systematic(gamma), f"beta_{gamma}"}.intersection(factors):
                raise HepfitError(
                    f"{name!r} is a NormFactor or in a Function, and {gamma!r} has a Gamma constraint, whose parameter "
                    "hepfit cannot share; rename one"
                )

    def constraints(self, names: Names) -> Iterator[Changes]:
        """Those of the luminosity, and of the systematics that have a ConstraintTerm."""
        constraint = None
        if self.error:
            constraint = Gaussian(self.luminosity, self.luminosity * self.error)
        yield names[LUMINOSITY], {"start": self.luminosity, "fixed": constraint is None, "constraint": constraint}
        for name, term in self.terms.items():
            if systematic(name) in names.constrained:
                yield names[systematic(name)], term.settings()

    def settings(self, names: Names) -> Iterator[Changes]:
        for element in self.element.findall("ParamSetting"):
            changes = ParameterSettings()
            if "Val" in element.attrib:
                changes["start"] = number(element, "Val")
            if flag(element, "Const", False):
                changes["fixed"] = True
            for name in words(element):
                ours = self.parameter(name, names)
                if ours:
                    yield ours, changes

    def notes(self, names: Names) -> Iterator[str]:
        settings = self.element.findall("ParamSetting")
        stray = [name for name in self.terms if systematic(name) not in names.constrained]
        stray += [name for name in words(*settings) if not self.parameter(name, names)]
        if stray:
            yield (
                f"the settings for {listing(stray)} name no parameter of the model and are ignored, as in ROOT, "
                "whose names are like 'Lumi', 'alpha_jes' and 'gamma_stat_sr_bin_0'"
            )
        lower_case, unspaced = [], []
        for element in settings:
            if element.get("Const") == "true":
                lower_case += words(element)
            parted_by_spaces = content(element).split(" ")
            unspaced += [name for name in words(element) if name not in parted_by_spaces]
        if lower_case:
            yield (
                f'Const="true" fixes {listing(lower_case)}; ROOT ignores it unless it is spelt "True", '
                "so its results would differ"
            )
        if unspaced:
            yield (
                f"the ParamSetting holds for {listing(unspaced)}; ROOT misses names that tabs or line ends part, "
                "so its results would differ"
            )
        if any(systematic(name) in names.constrained for name in self._gammas):
            yield (
                "a Gamma constraint has the count 1 / RelativeUncertainty^2; ROOT 6.40 cuts it off at 10, "
                "so its results differ"
            )
        if self.element.attrib.keys() & {"BinLow", "BinHigh"}:
            yield "BinLow and BinHigh are ignored, as in ROOT: every bin is used"


def _luminosity_notes(model: Model, names: Names) -> Iterator[str]:
    luminosity = model.parameters.get(names[LUMINOSITY])
    if luminosity is None or luminosity.fixed:
        return
    apart = []
    for channel in model.channels:
        for sample in channel.samples:
            if not any(isinstance(modifier, Lumi) for modifier in sample.modifiers):
                apart.append(sample.name)
    if apart:
        yield (
            f"{listing(dict.fromkeys(apart))}: NormalizeByTheory='False' leaves out the luminosity's uncertainty, "
            "as documented; ROOT 6.40 applies it all the same, so its results differ"
        )

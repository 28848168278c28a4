"""The top file of a HistFactory model: its channels under one of its measurements."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from hepfit.errors import HepfitError, choose, listing, located, warn
from hepfit.formats.histfactory import formulas
from hepfit.formats.histfactory.channels import ChannelReader
from hepfit.formats.histfactory.elements import MAX_INPUTS, Files, flag, number, parsed, title, words
from hepfit.formats.pyhf_json import default_bounds
from hepfit.inputs import root
from hepfit.model.model import Model
from hepfit.model.parameter import Gaussian
from hepfit.model.sample import refuse_repeats
from hepfit.workspace import Workspace


def read(
    path: Path, content: bytes, *, measurement: str | None = None, data_dir: Path | None = None
) -> tuple[Workspace, dict[str, Path | None], list[str]]:
    """A workspace, the files that went into it, and the other measurements. The first measurement is the default."""
    top = parsed(content, "Combination")
    inputs = [(element.text or "").strip() for element in top.findall("Input")]
    if not 0 < len(inputs) <= MAX_INPUTS:
        raise HepfitError(f"it has {len(inputs):,} <Input> elements; give between 1 and {MAX_INPUTS:,}")
    refuse_repeats(inputs, "the Input")
    chosen = _measurement(top, measurement)
    with located(title(chosen)):
        luminosity = _luminosity(chosen)
        shifts, constraints = formulas.constraint_terms(chosen.findall("ConstraintTerm"))
    functions, declared = formulas.functions(top.findall("Function"))
    reader = ChannelReader(Files(path, data_dir), luminosity["start"], functions, declared, shifts)
    channels = []
    with root.kept_open():
        for name in inputs:
            with located(name):
                channels.append(reader.channel(parsed(reader.files.xml(name), "Channel")))
    model = Model(channels, [], {})

    names = reader.root_names | {"Lumi": "lumi"}
    stray = [name for name in constraints if f"alpha_{name}" not in names]
    for name in constraints.keys() - stray:
        reader.settings[name] = constraints[name]
        if name in shifts and constraints[name]["start"]:  # ROOT's name for a parameter with a Gamma constraint
            names[f"beta_{name}"] = names.pop(f"alpha_{name}")
    names |= {name: name for name in model.parameters}
    pois = list(dict.fromkeys(names.get(name, name) for name in words(chosen.findall("POI"))))
    settings = default_bounds(model, [poi for poi in pois if poi not in reader.settings])
    with located(title(chosen)):
        stated = [*reader.settings.items(), ("lumi", luminosity)]
        for element in chosen.findall("ParamSetting"):
            stray += [name for name in words([element]) if name not in names]
            stated += [(names[name], _setting(element)) for name in words([element]) if name in names]
        for name, changes in stated:
            if name in model.parameters:
                settings[name] = settings.get(name, {}) | changes
        model = model.configured(pois, settings)

    notes = [*dict.fromkeys(reader.notes), *model.notes]
    if stray:
        notes.append(f"the settings for {listing(stray)} name no parameter of the model and are ignored")
    apart = [s.name for channel in channels for s in channel.samples if "lumi" not in s.parameter_names()]
    if apart and "lumi" in model.parameters and not model.parameters["lumi"].fixed:
        notes.append(
            f"{listing(dict.fromkeys(apart))}: NormalizeByTheory='False' leaves out the luminosity's uncertainty, "
            "as documented; ROOT 6.40 applies it all the same, so its results differ"
        )
    if any(f"beta_{name}" in names for name in shifts):
        notes.append(
            "a Gamma constraint has the count 1 / RelativeUncertainty^2; ROOT 6.40 cuts it off at 10, "
            "so its results differ"
        )
    if chosen.attrib.keys() & {"BinLow", "BinHigh"}:
        notes.append("BinLow and BinHigh are ignored, as in ROOT: every bin is used")
    for note in notes:
        warn(note)
    others = [each.attrib["Name"] for each in top.findall("Measurement") if each is not chosen]
    return Workspace.of(model, settings, notes), reader.files.found, others


def _measurement(top: Element, name: str | None) -> Element:
    names = [element.attrib["Name"] for element in top.findall("Measurement")]
    if not names:
        raise HepfitError("it has no <Measurement>; add one, with the luminosity and the POI")
    refuse_repeats(names, "the Measurement")
    choose("measurement", name := names[0] if name is None else name, names)
    return top.findall("Measurement")[names.index(name)]


def _luminosity(measurement: Element) -> dict[str, Any]:
    """The settings of the parameter `lumi`, which is the luminosity itself."""
    value, error = number(measurement, "Lumi"), number(measurement, "LumiRelErr")
    if value <= 0 or error < 0:
        raise HepfitError(f"Lumi must be positive and LumiRelErr not negative; they are {value:g} and {error:g}")
    return {"start": value, "fixed": not error, "constraint": Gaussian(value, value * error) if error else None}


def _setting(element: Element) -> dict[str, Any]:
    start = {"start": number(element, "Val")} if "Val" in element.attrib else {}
    return start | ({"fixed": True} if flag(element, "Const", False) else {})

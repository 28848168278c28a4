"""From a config to an analysis, or to the list of everything that is wrong with it.

The workspace is the judge of what a value means, and it stops at the first fault. So a config that it
refuses is built up again entry by entry, which finds every faulty entry and with it the line.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hepfit.config.analysis import Analysis, PlannedStep
from hepfit.config.document import Document, split_at_channel
from hepfit.config.entries import Entry, entries_of, has_no_axis, may_be_lost, names_in, with_entry
from hepfit.config.schema import ChannelKeys, validate
from hepfit.config.secrets import may_be_blinded, refuse_strays, without_counts
from hepfit.config.sources import Sources
from hepfit.config.steps import STEPS
from hepfit.errors import HepfitError, HepfitWarning
from hepfit.inputs.bookings import Place
from hepfit.model.histogram import Histogram
from hepfit.model.region import Region
from hepfit.model.shape import Shape
from hepfit.studies.signal_scans.signals import models_by_mass
from hepfit.workspace import Workspace
from hepfit.workspace.blinding import Blind
from hepfit.workspace.short_form import emptied

WORKSPACE_KEYS = (
    *ChannelKeys.model_fields,
    "channels",
    "mc_statistics",
    "flow",
    "fit_range",
    "blind",
    "poi",
    "parameters",
)
ONLY_OBSERVED = ("feldman_cousins", "poisson_interval")
_UNREADABLE = "it is no histogram of finite counts; give 'file.root:name', counts, or [counts, edges]"


def read(path: Path, data_dir: Path | None, blind: Blind = False) -> Analysis:
    """The analysis that a config describes. `blind` blinds it, whatever it says."""
    document = Document(path)
    if blind:
        document.data["blind"] = _both(document.data.get("blind"), blind)
    if may_be_blinded(document.data):
        refuse_strays(document)
    config = validate(document)
    sources = Sources(document, data_dir or path.parent, config.get("flow", "drop"))
    config = sources.channel(config, ())
    for name, form in config.get("channels", {}).items():
        config["channels"][name] = sources.channel(form, ("channels", name))
    config = sources.filled(config)
    analysis = _build(document, config)

    steps: dict[Place, PlannedStep] = config.get("steps", {})
    for place, step in steps.items():
        if "signals" in step.options:
            step.options["signals"] = sources.resolved(step.options["signals"], (*place, "signals"))
        if analysis:
            _check_step(document, analysis, place, step)
    _check_figures(document, config["figures"])
    document.raise_problems()

    assert analysis is not None
    base = analysis.base
    return Analysis(
        base=Workspace.of(base.model, base.data, base.settings, (*base.notes, *config["notes"])),
        files={path.name: path, **sources.files},
        config=without_counts(document.data) if config.get("blind") else document.data,
        listed=list(steps.values()) if "steps" in config else None,
    )


def _both(written: object, asked: Blind) -> bool | list[object]:
    """Blinding that is asked for from outside adds to the config's own, and never opens what that hides."""
    parts: list[object] = []
    for blind in (written or [], asked):
        if isinstance(blind, list | tuple):
            parts.extend(blind)
        else:
            parts.append(blind)
    if all(part is True for part in parts):
        return True
    return parts


def _analysis(config: dict[str, Any]) -> Analysis:
    workspace = Workspace(**{key: config[key] for key in WORKSPACE_KEYS if key in config})
    if config.get("mask"):
        workspace = workspace.mask(config["mask"])
    analysis = Analysis(workspace, {}, config)
    analysis.workspace()  # which refuses a bad `rebin` or `fix`
    return analysis


def _build(document: Document, config: dict[str, Any]) -> Analysis | None:
    """The analysis or, with the problems reported, as much of it as is sound."""
    refusal = None
    if not document.faults:
        try:
            return _analysis(config)
        except HepfitError as error:
            refusal = _message(error)
    analysis = _build_entry_by_entry(document, config)
    if not document.faults:  # no single entry is to blame
        document.report((), refusal)
    return analysis


def _build_entry_by_entry(document: Document, config: dict[str, Any]) -> Analysis | None:
    entries = entries_of(config)
    if may_be_blinded(document.data):
        entries = _with_data_withheld(document, entries)
    analysis = None
    sound = {"flow": config.get("flow", "drop")}
    for entry in entries:
        if not _can_be_tried(document, sound, entry):
            if document.faults:
                document.report(entry.place, None)
            continue
        trial = with_entry(sound, entry.place, entry.value)
        try:
            with warnings.catch_warnings(action="ignore", category=HepfitWarning):
                analysis = _analysis(trial)
        except HepfitError as error:
            document.report(entry.place, _message(error))
        else:
            sound = trial
    return analysis


def _can_be_tried(document: Document, sound: dict[str, Any], entry: Entry) -> bool:
    """Whether a refusal of this entry would be news, rather than follow from a problem that is listed."""
    if not document.sound(entry.place) or may_be_lost(document, entry.needs):
        return False
    if isinstance(entry.value, Shape) and may_be_lost(document, ["data"]):  # whose axis it would take
        return False
    return not has_no_axis(sound, entry.place)


def _message(error: HepfitError) -> str:
    return str(error).removeprefix("channel 'main': ").removeprefix("data: ")


def _with_data_withheld(document: Document, entries: Iterator[Entry]) -> Iterator[Entry]:
    """Until all else is known to be sound, and so the windows are in place, the data lend only their bins."""
    withheld = []
    for entry in entries:
        _, keys = split_at_channel(entry.place)
        if keys != ("data",):
            yield entry
            continue
        withheld.append(entry)
        try:
            data = Histogram.read(entry.value)
        except HepfitError:
            document.report(entry.place, _UNREADABLE if document.sound(entry.place) else None)
            continue
        stand_in = Histogram(np.ones(len(data)), data.edges) if data.events is None else emptied(data)
        yield Entry(entry.place, stand_in, entry.needs)
    if not document.faults:
        yield from withheld


def _check_step(document: Document, analysis: Analysis, place: Place, step: PlannedStep) -> None:
    """Find what is wrong with a step's options, short of running it."""
    workspace = analysis.workspace()
    if workspace.blinded and (step.name in ONLY_OBSERVED or step.options.get("by") == "observed"):
        document.report(
            place, "it gives only an observed result, and the data are blinded; remove the step, or unblind"
        )
    if "rebin" in step.options:  # the other options apply to the new bins
        try:
            workspace = analysis.workspace(step.options["rebin"])
        except HepfitError as error:
            document.report((*place, "rebin"), _message(error))
    known = STEPS[step.name].all_options
    for name, value in step.options.items():
        if may_be_lost(document, names_in(value)):
            continue
        try:
            known[name].refuse_if_bad(workspace, value)
        except HepfitError as error:
            document.report((*place, name), _message(error))
    if step.name == "mass_scan":
        _check_mass_scan(document, workspace, place, step.options)


def _check_mass_scan(document: Document, workspace: Workspace, place: Place, options: dict[str, Any]) -> None:
    if not document.sound(place) or may_be_lost(document, names_in(options.get("parameter"))):
        return
    given = {key: options.get(key) for key in ("signals", "masses", "points", "parameter", "poi")}
    try:
        models_by_mass(workspace, **given)
    except HepfitError as error:
        document.report(place, _message(error).replace("channel 'main': ", ""))


def _check_figures(document: Document, figures: dict[str, Any]) -> None:
    if "x_range" in figures:
        try:
            Region.of(figures["x_range"], "the range")
        except HepfitError as error:
            document.report(("figures", "x_range"), str(error))

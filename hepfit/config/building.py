"""From a config to an analysis, or to the list of everything that is wrong with it.

The workspace is the judge of what a value means, and it stops at the first fault. So a config that it
refuses is built up again from its entries, which finds every faulty entry and with it the line.
"""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hepfit.config.analysis import Analysis, PlannedStep
from hepfit.config.document import Document, split_at_channel
from hepfit.config.entries import Entry, entries_of, has_no_axis, may_be_lost, names_in, with_entry
from hepfit.config.masses import Masses, masses_of
from hepfit.config.physics import PHYSICS_KEYS, with_physics
from hepfit.config.schema import validate
from hepfit.config.secrets import may_be_blinded, refuse_strays, without_counts
from hepfit.config.sources import MATRICES, Loader, Sources
from hepfit.config.steps import STEPS
from hepfit.errors import HepfitError, HepfitWarning
from hepfit.inputs.bookings import Place
from hepfit.model.histogram import Histogram
from hepfit.model.region import Region
from hepfit.model.shape import Shape
from hepfit.studies.signal_scans.signals import Signals, models_by_mass
from hepfit.workspace import Workspace
from hepfit.workspace.blinding import Blind
from hepfit.workspace.expansion import Expansion
from hepfit.workspace.short_form import CHANNEL_KEYS, emptied

WORKSPACE_KEYS = (*CHANNEL_KEYS, *MATRICES, "channels", "mc_statistics", "flow", "fit_range", "blind")
ONLY_OBSERVED = ("feldman_cousins", "poisson_interval", "compatibility", "posterior")

_UNREADABLE = "it is no histogram of finite counts; give 'file.root:name', counts, or [counts, edges]"


def read(path: Path, data_dir: Path | None, load: Loader, blind: Blind = False, mass: float | None = None) -> Analysis:
    """The analysis that a config describes. `blind` blinds it, whatever it says."""
    document = Document(path)
    if blind:
        document.data["blind"] = _both(document.data.get("blind"), blind)
    if may_be_blinded(document.data):
        refuse_strays(document)
    config, masses = _written_out(document, validate(document), mass)
    sources = Sources(document, data_dir or path.parent, config.get("flow", "drop"))
    config = sources.matrices(sources.channel(config, ()))
    for name, form in config.get("channels", {}).items():
        config["channels"][name] = sources.channel(form, ("channels", name))
    if "model" in config:
        config["model"] = sources.model(config["model"], load)
    config = sources.filled(config, _cache_folder(config.get("cache", True), path.parent))
    analysis = _build(document, config, masses)

    steps: dict[Place, PlannedStep] = config.get("steps", {})
    for place, step in steps.items():
        for name, value in step.options.items():
            if STEPS[step.name].all_options[name].has_histograms:
                step.options[name] = sources.resolved(value, (*place, name))
        if analysis:
            _check_step(document, analysis, place, step)
    _check_figures(document, config["figures"])
    document.raise_problems()

    assert analysis is not None
    return replace(
        analysis,
        files={path.name: path, **sources.files},
        config=without_counts(document.data) if config.get("blind") else document.data,
        listed=list(steps.values()) if "steps" in config else None,
    )


def _written_out(document: Document, config: dict[str, Any], mass: float | None) -> tuple[dict[str, Any], Masses]:
    masses = masses_of(document, config, mass)
    expansion = Expansion(config, masses.all, document.report)
    document.written = expansion.written
    if masses.all and not expansion.by_mass and not document.faults:
        document.report(
            ("masses",) if "masses" in config else (),
            "it has no use for 'mass', since no signal has {mass} in its files; put that in, or leave it out",
        )
    return expansion.form, masses._replace(signals=expansion.by_mass)


def _cache_folder(cache: bool | str, beside: Path) -> Path | None:
    if isinstance(cache, str):
        return beside / Path(cache).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hepfit", "histograms").expanduser() if cache else None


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


def _workspace(config: dict[str, Any]) -> Workspace:
    """A physics model may make other channels sensitive, so blinding follows it too."""
    arguments = {key: config[key] for key in WORKSPACE_KEYS if key in config}
    if "channels" in config:
        arguments["channels"] = {
            name: {key: value for key, value in form.items() if key != "veto"}
            for name, form in config["channels"].items()
        }
    if config.keys().isdisjoint(["model", *PHYSICS_KEYS]):
        return Workspace(**arguments, poi=config.get("poi"), parameters=config.get("parameters"))
    workspace = with_physics(config.get("model") or Workspace(**arguments), config)
    if config.get("blind"):
        workspace = workspace.blind(config["blind"])
    return workspace.fit_range(*config["fit_range"]) if "model" in config and "fit_range" in config else workspace


def _analysis(config: dict[str, Any], masses: Masses) -> Analysis:
    workspace = _workspace(config)
    vetoes = {"*": config.get("veto")} | {name: form.get("veto") for name, form in config.get("channels", {}).items()}
    for channels, ranges in vetoes.items():
        if ranges:
            workspace = workspace.veto(*(ranges if isinstance(ranges[0], list) else [ranges]), channels=channels)
    if config.get("mask"):
        workspace = workspace.mask(config["mask"])
    groups: dict[str, Sequence[str]] = dict(workspace.groups)
    for group, patterns in config.get("groups", {}).items():
        if group in workspace.parameters and names_in(patterns) != [group]:
            raise HepfitError(f"{group!r} is the name of a parameter too; give the group another")
        names = [name for pattern in names_in(patterns) for name in workspace.named(pattern)]
        groups[group] = [member for name in names for member in workspace.model.members(name)]
    notes = (*workspace.notes, *config.get("notes", ()))
    workspace = Workspace.of(workspace.model, workspace.data, workspace.settings, notes, groups)

    by_mass = {mass: masses.at(mass, workspace) for mass in masses.all}
    analysis = Analysis(workspace if masses.chosen is None else by_mass[masses.chosen], {}, config, by_mass=by_mass)
    analysis.workspace()  # which refuses a bad `rebin` or `fix`
    return analysis


def _build(document: Document, config: dict[str, Any], masses: Masses) -> Analysis | None:
    """The analysis or, with the problems reported, as much of it as is sound."""
    refusal = None
    if not document.faults:
        try:
            return _analysis(config, masses)
        except HepfitError as error:
            refusal = _message(error)

    rebuilding = _Rebuilding(document, masses, sound={"flow": config.get("flow", "drop")})
    entries = list(entries_of(config))
    withheld = [entry for entry in entries if _is_data(entry)] if may_be_blinded(document.data) else []
    rebuilding.add(list(_with_data_withheld(document, entries)) if withheld else entries)
    if not document.faults:  # and so the windows are in place
        rebuilding.add(withheld)
    if not document.faults:  # no single entry is to blame
        document.report((), refusal)
    return rebuilding.analysis


@dataclass
class _Rebuilding:
    document: Document
    masses: Masses
    sound: dict[str, Any]
    """The config so far."""
    analysis: Analysis | None = None

    def add(self, entries: list[Entry]) -> None:
        """Those that are sound. Entries that fail together are tried in halves."""
        trial, left_out = self.sound, []
        for entry in entries:
            if _can_be_tried(self.document, trial, entry):
                trial = with_entry(trial, entry.place, entry.value)
            else:
                left_out.append(entry)
        if left_out and len(entries) == 1 and self.document.faults:
            self.document.report(entries[0].place, None)
        refusal = None if left_out or not entries else self._refusal(trial)
        if len(entries) > 1 and (left_out or refusal):
            self.add(entries[: len(entries) // 2])
            self.add(entries[len(entries) // 2 :])
        elif refusal:
            self.document.report(entries[0].place, refusal)

    def _refusal(self, trial: dict[str, Any]) -> str | None:
        """If there is none, the trial is the config so far."""
        try:
            with warnings.catch_warnings(action="ignore", category=HepfitWarning):
                self.analysis = _analysis(trial, self.masses)
        except HepfitError as error:
            return _message(error)
        self.sound = trial
        return None


def _can_be_tried(document: Document, sound: dict[str, Any], entry: Entry) -> bool:
    """Whether a refusal of this entry would be news, rather than follow from a problem that is listed."""
    if not document.sound(entry.place) or may_be_lost(document, entry.needs):
        return False
    if isinstance(entry.value, Shape) and may_be_lost(document, ["data"]):  # whose axis it would take
        return False
    return not has_no_axis(sound, entry.place)


def _message(error: HepfitError) -> str:
    return str(error).removeprefix("channel 'main': ").removeprefix("data: ")


def _is_data(entry: Entry) -> bool:
    _, keys = split_at_channel(entry.place)
    return keys == ("data",)


def _with_data_withheld(document: Document, entries: list[Entry]) -> Iterator[Entry]:
    """Until all else is known to be sound, the data lend only their bins."""
    for entry in entries:
        if not _is_data(entry):
            yield entry
            continue
        try:
            data = Histogram.read(entry.value)
        except HepfitError:
            document.report(entry.place, _UNREADABLE if document.sound(entry.place) else None)
            continue
        stand_in = Histogram(np.ones(len(data)), data.edges) if data.events is None else emptied(data)
        yield Entry(entry.place, stand_in, entry.needs)


def _check_step(document: Document, analysis: Analysis, place: Place, step: PlannedStep) -> None:
    """Find what is wrong with a step's options, short of running it."""
    workspace = analysis.workspace()
    has_no_data = workspace.blinded and "asimov" not in step.options
    if has_no_data and (step.name in ONLY_OBSERVED or step.options.get("by") == "observed"):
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
    if "strength" in step.options and "asimov" not in step.options:
        document.report((*place, "strength"), "it is that of Asimov data; give `asimov` too, as prefit or postfit")
    if step.name == "mass_scan":
        own = analysis.by_mass if analysis.scans_own_masses(step.name, step.options) else workspace
        _check_mass_scan(document, own, place, step.options)


def _check_mass_scan(document: Document, workspace: Workspace | Signals, place: Place, options: dict[str, Any]) -> None:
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

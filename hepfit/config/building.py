"""From a config to an analysis, or to the list of everything that is wrong with it.

The workspace is the judge of what a value means, and it stops at the first fault. So a config that it
refuses is built up again entry by entry, which finds every faulty entry and with it the line.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hepfit.config.analysis import Analysis
from hepfit.config.document import Document
from hepfit.config.schema import ChannelKeys, validate
from hepfit.config.secrets import may_be_blinded, refuse_strays, without_counts
from hepfit.config.sources import ROLES, Sources
from hepfit.config.steps import COMMON_OPTIONS, STEPS
from hepfit.errors import HepfitError, HepfitWarning
from hepfit.inputs.bookings import Place
from hepfit.model.families import MASS
from hepfit.model.histogram import Histogram
from hepfit.model.region import Region
from hepfit.model.shape import Shape
from hepfit.studies.signal_scans.signals import models_by_mass
from hepfit.workspace import Workspace
from hepfit.workspace.blinding import Blind
from hepfit.workspace.short_form import BACKGROUND_SCALE, SIGNAL_STRENGTH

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
IMPLIED_NAMES = {
    "signal": ("signal", SIGNAL_STRENGTH, MASS),
    "background": ("background", BACKGROUND_SCALE, "gamma"),
    "sidebands": (BACKGROUND_SCALE,),
    "window": ("window",),
    "data": ("data",),
}
"""The samples and parameters that a key brings into being without spelling them."""
ONLY_OBSERVED = ("feldman_cousins", "poisson_interval")
_UNREADABLE = "it is no histogram of finite counts; give 'file.root:name', counts, or [counts, edges]"

Entry = tuple[Place, Any, list[Any]]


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
    if "channels" in config:
        config["channels"] = {n: sources.channel(form, ("channels", n)) for n, form in config["channels"].items()}
    config = sources.filled(config)
    analysis = _build(document, config)
    steps = config.get("steps")
    for place, (name, options) in (steps or {}).items():
        if "signals" in options:
            options["signals"] = sources.resolved(options["signals"], (*place, "signals"))
        if analysis:
            _check_step(document, analysis, place, name, options)
    if x_range := config["figures"].get("x_range"):
        try:
            Region.of(x_range, "the range")
        except HepfitError as error:
            document.report(("figures", "x_range"), str(error))
    document.raise_problems()
    assert analysis is not None
    files = {path.name: path, **sources.files}
    written = without_counts(document.data) if config.get("blind") else document.data
    base = Workspace.of(analysis.base.model, analysis.base.settings, (*analysis.base.notes, *config["notes"]))
    return Analysis(base, files, written, None if steps is None else list(steps.values()))


def _both(written: Any, asked: Blind) -> Any:
    """Blinding that is asked for from outside adds to the config's own, and never opens what that hides."""
    parts: list[Any] = []
    for each in (written or [], asked):
        parts += each if isinstance(each, list | tuple) else [each]
    return True if all(part is True for part in parts) else parts


def _analysis(config: dict[str, Any]) -> Analysis:
    workspace = Workspace(**{key: config[key] for key in WORKSPACE_KEYS if key in config})
    analysis = Analysis(workspace.mask(config["mask"]) if config.get("mask") else workspace, {}, config)
    analysis.workspace()
    return analysis


def _build(document: Document, config: dict[str, Any]) -> Analysis | None:
    """The analysis or, with the problems reported, as much of it as is sound."""
    refusal = None
    if not document.faults:
        try:
            return _analysis(config)
        except HepfitError as error:
            refusal = _message(error)
    analysis, kept = None, {"flow": config.get("flow", "drop")}
    for place, value, names in _blind_entries(document, config) if may_be_blinded(document.data) else _entries(config):
        axis_lost = _has_no_axis(kept, place) or (isinstance(value, Shape) and _lost(document, ["data"]))
        if not document.sound(place) or _lost(document, names) or axis_lost:
            if document.faults:
                document.report(place, None)
            continue
        try:
            with warnings.catch_warnings(action="ignore", category=HepfitWarning):
                analysis = _analysis(_with(kept, place, value))
            kept = _with(kept, place, value)
        except HepfitError as error:
            document.report(place, _message(error))
    if not document.faults:
        document.report((), refusal)
    return analysis


def _message(error: HepfitError) -> str:
    return str(error).removeprefix("channel 'main': ").removeprefix("data: ")


def _blind_entries(document: Document, config: dict[str, Any]) -> Iterator[Entry]:
    """Until all else is known to be sound, and so the windows are in place, the data lend only their bins."""
    withheld = []
    for place, value, names in _entries(config):
        if place[-1] == "data" and len(place) in (1, 3) and place[0] in ("data", "channels"):
            withheld.append((place, value, names))
            try:
                edges = Histogram.read(value).edges
            except HepfitError:
                document.report(place, _UNREADABLE if document.sound(place) else None)
                continue
            value = Histogram(np.ones(len(edges) - 1), edges)
        yield place, value, names
    if not document.faults:
        yield from withheld


def _entries(config: dict[str, Any]) -> Iterator[Entry]:
    """The smallest parts of a config, each after those that it needs, with the names that it refers to."""
    forms: dict[Place, dict[str, Any]] = {("channels", n): form for n, form in config.get("channels", {}).items()}
    forms[()] = config
    yield from sorted(_parts(forms, ROLES), key=lambda entry: isinstance(entry[1], Shape))  # shapes need an axis
    yield from _parts(forms, ("window", "sidebands", "label", "symmetrise", "prune"))
    yield from _parts(forms, ("systematics",))
    if config.get("blind"):
        yield ("blind",), config["blind"], ["window", "signal"]
    for key in ("mc_statistics", "fit_range", "poi", "parameters", "mask", "rebin", "fix"):
        if isinstance(config.get(key), dict):
            yield from (((key, name), item, [name]) for name, item in config[key].items())
        elif key in config:
            yield (key,), config[key], _names(config[key])


def _parts(forms: dict[Place, dict[str, Any]], keys: tuple[str, ...]) -> Iterator[Entry]:
    for channel, form in forms.items():
        for key in (key for key in keys if key in form):
            if key == "data" or not isinstance(form[key], dict):
                yield (*channel, key), form[key], []
                continue
            for name, item in form[key].items():
                if key == "systematics" and isinstance(item, dict) and not item.keys() & {"hi", "lo", "formula"}:
                    yield from (((*channel, key, name, s), effect, [s]) for s, effect in item.items())
                else:
                    yield (*channel, key, name), item, []


def _names(value: Any) -> list[str]:
    return [name for name in (value if isinstance(value, list | dict) else [value]) if isinstance(name, str)]


def _with(config: Any, place: Place, value: Any) -> Any:
    """A copy of nested dicts with one more entry."""
    return config | {place[0]: _with(config.get(place[0], {}), place[1:], value)} if place else value


def _has_no_axis(kept: dict[str, Any], place: Place) -> bool:
    """Whether this entry is about histograms of which not one is sound."""
    if place[0] == "channels":
        return place[2] not in ROLES and place[1] not in kept.get("channels", {})
    return place[0] not in ROLES and not kept.keys() & {*ROLES, "channels"}


def _lost(document: Document, names: list[str]) -> bool:
    """Whether one of these names may be unknown only because of a problem that is already listed."""
    lost: set[str | int] = set()
    for fault in document.faults:
        key, *inside = (fault[2:] if fault[:1] == ("channels",) else fault) or [""]
        if key in (*IMPLIED_NAMES, "systematics"):
            lost.update(IMPLIED_NAMES.get(str(key), ()), inside[:1])
    # A shape's parameters have their sample's name in front, and before that their channel's.
    return any(name.partition("[")[0] in lost or any(f"_{each}_" in f"_{name}" for each in lost) for name in names)


def _check_step(document: Document, analysis: Analysis, place: Place, name: str, options: dict[str, Any]) -> None:
    """Find what is wrong with a step's options, short of running it."""
    workspace = analysis.workspace()
    if workspace.blinded and (name in ONLY_OBSERVED or options.get("by") == "observed"):
        document.report(
            place, "it gives only an observed result, and the data are blinded; remove the step, or unblind"
        )
    checks = {option.name: option.check for option in (*STEPS[name].options, *COMMON_OPTIONS)}
    for key in sorted(options, key=lambda key: key != "rebin"):
        try:
            if _lost(document, _names(options[key])):
                continue
            if key == "rebin":
                workspace = analysis.workspace(options[key])
            elif check := checks[key]:
                check(workspace, options[key])
        except HepfitError as error:
            document.report((*place, key), _message(error))
    if name == "mass_scan" and document.sound(place) and not _lost(document, _names(options.get("parameter"))):
        given = {key: options.get(key) for key in ("signals", "masses", "points", "parameter", "poi")}
        try:
            models_by_mass(workspace, **given)
        except HepfitError as error:
            document.report(place, _message(error).replace("channel 'main': ", ""))

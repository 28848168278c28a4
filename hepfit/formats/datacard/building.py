"""From a datacard to a workspace."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, matching, warn
from hepfit.formats.datacard.card import Card
from hepfit.formats.datacard.joining import joined
from hepfit.formats.datacard.mc_statistics import with_statistics
from hepfit.formats.datacard.parameters import formulas_of, settings_of
from hepfit.formats.datacard.parser import parse
from hepfit.formats.datacard.samples import sample_of
from hepfit.formats.datacard.templates import DATA, Templates
from hepfit.formula.roofit import identifier
from hepfit.inputs import root
from hepfit.model.channel import Channel
from hepfit.model.histogram import Histogram, finite
from hepfit.model.model import Model
from hepfit.workspace import Workspace

STRENGTH = "r"


def read(
    paths: Path | Mapping[str, Path],
    *,
    data_dir: Path | None = None,
    mass: float | None = None,
    mask: str | Sequence[str] = (),
    per_process: bool = False,
    keywords: Mapping[str, object] | None = None,
) -> tuple[Workspace, list[str]]:
    """The workspace of a datacard, or of several by their labels, and the files that its histograms came from.

    The options are those of `hepfit.load`.
    """
    if isinstance(paths, Path):
        card = parse(paths, data_dir or paths.parent)
    else:
        card = joined({label: parse(path, data_dir or path.parent, f"{path}, ") for label, path in paths.items()})
    masked = _masked(card, mask)
    mass = None if mass is None else finite(mass, "the mass")
    strengths = _strengths(card, per_process)
    pois = list(dict.fromkeys(strengths.values()))
    formulas = formulas_of(card, pois, mass)
    settings = settings_of(card, pois)
    starts = dict.fromkeys(pois, 1.0) | {name: s["start"] for name, s in settings.items() if "start" in s}
    templates = Templates(card, _keywords(keywords, mass))
    with root.kept_open(), np.errstate(all="ignore"):  # what overflows is refused as not finite
        channels = [_channel(card, name, templates, formulas, strengths, starts) for name in card.channels]

    model = Model(channels, [], {})
    pois = [poi for poi in pois if poi in model.parameters]
    idle = [name for name in (*card.constrained, *card.free, *card.flat) if name not in model.parameters]
    if idle:
        card.notes.append(f"{listing(dict.fromkeys(idle))} act on no process, and so are no parameters")
    settings = {name: changes for name, changes in settings.items() if name in model.parameters}
    notes = list(dict.fromkeys([*card.notes, *model.notes]))
    workspace = Workspace.of(Model(channels, pois, settings), settings, notes, _groups(card, model))
    for note in notes:
        warn(note)
    return workspace.mask(*masked) if masked else workspace, list(templates.files)


def _strengths(card: Card, per_process: bool) -> dict[str, str]:
    """The name of the parameter that scales each signal."""
    signals = [process for process, signal in card.is_signal.items() if signal]
    if not per_process:
        return dict.fromkeys(signals, STRENGTH)
    strengths = {process: identifier(f"{STRENGTH}_{process}") for process in signals}
    if len(set(strengths.values())) < len(strengths):
        raise HepfitError(f"two of the signals {listing(strengths)} differ only in punctuation; rename one")
    return strengths


def _channel(
    card: Card,
    name: str,
    templates: Templates,
    formulas: Mapping[str, str],
    strengths: Mapping[str, str],
    starts: Mapping[str, float],
) -> Channel:
    samples = []
    for channel, process in card.rates:
        if channel == name:
            with located(f"channel {name!r}, process {process!r}"):
                sample = sample_of(card, (name, process), templates, formulas, strengths.get(process))
            if sample:
                samples.append(sample)
    with located(f"channel {name!r}"):
        if not samples:
            raise HepfitError("the 'rate' line gives it no events; give a rate, or remove the channel")
        statistics = card.statistics.get(name)
        if statistics and statistics.threshold >= 0:
            if all(card.shapes_of((name, sample.name)) for sample in samples):
                with located(f"{statistics.place}: autoMCStats"):
                    samples = with_statistics(card, name, samples, starts)
            else:
                card.notes.append(f"{statistics.place}: autoMCStats needs histograms, which {name!r} lacks")
        data = _data(card, name, templates)
    return Channel(name, samples, data)


def _keywords(keywords: Mapping[str, object] | None, mass: float | None) -> dict[str, str]:
    if not isinstance(keywords, Mapping | None):
        raise HepfitError(f"keywords must be like {{'ERA': '2018'}}, not {keywords!r:.60}")
    words = {str(word).removeprefix("$"): str(value) for word, value in (keywords or {}).items()}
    if taken := words.keys() & {"PROCESS", "CHANNEL", "SYSTEMATIC", "MASS", ""}:
        raise HepfitError(f"{listing(sorted(taken))} cannot be a keyword of your own; choose another, or give mass")
    return words if mass is None else words | {"MASS": repr(mass).removesuffix(".0")}


def _masked(card: Card, mask: str | Sequence[str]) -> list[str]:
    with located("mask"):
        patterns = mask if isinstance(mask, list | tuple | set) else [mask]
        return [name for pattern in patterns for name in matching("channel", str(pattern), card.channels)]


def _data(card: Card, channel: str, templates: Templates) -> Histogram | None:
    stated = card.observed.get(channel)
    if stated is None:
        return None
    if not card.shapes_of((channel, DATA)):
        if stated < 0:
            raise HepfitError("an observation of -1 needs a histogram; give the count, or leave the line out")
        return Histogram([stated])
    data = templates.histogram((channel, DATA))
    if stated >= 0 and abs(data.values.sum() - stated) > (0.005 * stated or 0.01):
        raise HepfitError(f"its observation is not the total of {data.source}; mend it, or write -1")
    return data


def _groups(card: Card, model: Model) -> dict[str, list[str]]:
    """The card's groups, and Combine's own one of the autoMCStats parameters."""
    known = {*card.parameter_names(), *card.flat}
    for group, names in card.groups.items():
        with located(f"group {group!r}"):
            for name in names:
                choose("nuisance", name, known)
    per_bin = [modifier for _, modifier in model.bin_parameters]
    return ({"autoMCStats": per_bin} if per_bin else {}) | card.groups

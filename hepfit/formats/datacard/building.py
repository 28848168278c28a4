"""From a datacard to a workspace."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, matching, warn
from hepfit.formats.datacard.card import DATA, FROM_HISTOGRAM, Card, CardColumn
from hepfit.formats.datacard.joining import joined
from hepfit.formats.datacard.mc_statistics import with_statistics
from hepfit.formats.datacard.parameters import formulas_of, rename_for_formulas, settings_of
from hepfit.formats.datacard.parser import parse
from hepfit.formats.datacard.samples import sample_of
from hepfit.formats.datacard.templates import CardTemplates
from hepfit.formats.settings import ParameterSettings
from hepfit.formula import tree
from hepfit.formula.roofit import identifier
from hepfit.formula.tree import Node
from hepfit.inputs import root
from hepfit.model.channel import Channel, data_of
from hepfit.model.histogram import Histogram, finite
from hepfit.model.model import Model
from hepfit.model.sample import Sample
from hepfit.workspace import Workspace

if TYPE_CHECKING:
    from hepfit.formats.datacard.parametric import CardWorkspaces

STRENGTH = "r"
OBSERVATION_TOLERANCE = 0.005
"""By what fraction a histogram's total may differ from the observation, as in Combine."""
EMPTY_TOLERANCE = 0.01
"""How many events it may hold where the observation is 0."""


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
    card = _card(paths, data_dir)
    masked = _masked(card, mask)
    if mass is not None:
        mass = finite(mass, "the mass")
    strengths = _strengths(card, per_process)
    pois = list(dict.fromkeys(strengths.values()))
    rename_for_formulas(card, pois)
    settings = settings_of(card, pois)
    starts = dict.fromkeys(pois, 1.0)
    for name, changes in settings.items():
        if "start" in changes:
            starts[name] = changes["start"]
    templates = CardTemplates(card, _keywords(keywords, mass))
    with root.kept_open(), np.errstate(all="ignore"):  # what overflows is refused as not finite
        workspaces = _workspaces(card, templates, settings | {poi: {"start": 1.0} for poi in pois}, mass)
        imported = {}
        if workspaces:
            imported = {name: tree.name(name) for name in workspaces.variables} | workspaces.imported()
        formulas = formulas_of(card, pois, mass, imported)
        channels = []
        for name in card.channels:
            samples = _samples(card, name, templates, formulas, strengths)
            with located(f"channel {name!r}"):
                if workspaces and workspaces.needs_pdfs(name, samples):
                    channels.append(_observed(card, workspaces.channel(name, samples)))
                else:
                    samples = _with_any_statistics(card, name, samples, starts)
                    channels.append(Channel(name, samples, _data(card, name, templates), floored=True))

    model = Model(channels, [], {})
    pois = [poi for poi in pois if poi in model.parameters]
    if workspaces:
        settings = workspaces.settings(model, settings)
    idle = [name for name in (*card.constrained, *card.free, *card.flat) if name not in model.parameters]
    if idle:
        card.notes.append(f"{listing(dict.fromkeys(idle))} act on no process, and so are no parameters")
    settings = {name: changes for name, changes in settings.items() if name in model.parameters}
    notes = list(dict.fromkeys([*card.notes, *model.notes]))
    workspace = Workspace.of(Model(channels, pois, settings), data_of(channels), settings, notes, _groups(card, model))
    for note in notes:
        warn(note)
    if masked:
        workspace = workspace.mask(*masked)
    return workspace, list(templates.files)


def _card(paths: Path | Mapping[str, Path], data_dir: Path | None) -> Card:
    if isinstance(paths, Path):
        return parse(paths, data_dir or paths.parent)
    cards = {label: parse(path, data_dir or path.parent, prefix=f"{path}, ") for label, path in paths.items()}
    return joined(cards)


def _strengths(card: Card, per_process: bool) -> dict[str, str]:
    """The name of the parameter that scales each signal."""
    signals = [process for process, signal in card.is_signal.items() if signal]
    if not per_process:
        return dict.fromkeys(signals, STRENGTH)
    strengths = {process: identifier(f"{STRENGTH}_{process}") for process in signals}
    if len(set(strengths.values())) < len(strengths):
        raise HepfitError(f"two of the signals {listing(strengths)} differ only in punctuation; rename one")
    return strengths


def _workspaces(
    card: Card, templates: CardTemplates, settings: Mapping[str, ParameterSettings], mass: float | None
) -> "CardWorkspaces | None":
    """Most cards name none, and are spared the import of their reader."""
    if not card.imported and not card.discrete and not any(":" in each.nominal for each in card.shapes.values()):
        return None
    from hepfit.formats.datacard.parametric import CardWorkspaces

    return CardWorkspaces(card, templates, settings, mass)


def _samples(
    card: Card, channel: str, templates: CardTemplates, formulas: Mapping[str, Node], strengths: Mapping[str, str]
) -> list[Sample]:
    samples = []
    for column in card.rates:
        if column.channel != channel:
            continue
        with located(f"channel {channel!r}, process {column.process!r}"):
            sample = sample_of(card, column, templates, formulas, strengths.get(column.process))
        if sample:
            samples.append(sample)
    if not samples:
        raise HepfitError(
            f"channel {channel!r}: the 'rate' line gives it no events; give a rate, or remove the channel"
        )
    return samples


def _observed(card: Card, channel: Channel) -> Channel:
    """A channel of pdfs, with its data if the card has an observation."""
    statistics = card.statistics.get(channel.name)
    if statistics is not None:
        card.notes.append(f"{statistics.place}: autoMCStats needs histograms, which {channel.name!r} lacks")
    if channel.name not in card.observed:
        return channel.with_data(None)
    _require_total(card.observed[channel.name], float(channel.counts.sum()), "its data")
    return channel


def _with_any_statistics(card: Card, channel: str, samples: list[Sample], starts: Mapping[str, float]) -> list[Sample]:
    """With the parameters of the channel's autoMCStats, if it has that line and histograms."""
    statistics = card.statistics.get(channel)
    if statistics is None or statistics.threshold < 0:
        return samples
    if not all(card.shapes_of(CardColumn(channel, sample.name)) for sample in samples):
        card.notes.append(f"{statistics.place}: autoMCStats needs histograms, which {channel!r} lacks")
        return samples
    with located(f"{statistics.place}: autoMCStats"):
        return with_statistics(card, channel, samples, starts)


def _keywords(keywords: Mapping[str, object] | None, mass: float | None) -> dict[str, str]:
    """What each $WORD stands for."""
    if keywords is None:
        keywords = {}
    if not isinstance(keywords, Mapping):
        raise HepfitError(f"keywords must be like {{'ERA': '2018'}}, not {keywords!r:.60}")
    words = {str(word).removeprefix("$"): str(value) for word, value in keywords.items()}
    taken = words.keys() & {"PROCESS", "CHANNEL", "SYSTEMATIC", "MASS", ""}
    if taken:
        raise HepfitError(f"{listing(sorted(taken))} cannot be a keyword of your own; choose another, or give mass")
    if mass is not None:
        words["MASS"] = repr(mass).removesuffix(".0")
    return words


def _masked(card: Card, mask: str | Sequence[str]) -> list[str]:
    patterns = mask if isinstance(mask, list | tuple | set) else [mask]
    channels = []
    with located("mask"):
        for pattern in patterns:
            channels += matching("channel", str(pattern), card.channels)
    return channels


def _data(card: Card, channel: str, templates: CardTemplates) -> Histogram | None:
    stated = card.observed.get(channel)
    if stated is None:
        return None
    column = CardColumn(channel, DATA)
    if not card.shapes_of(column):
        if stated == FROM_HISTOGRAM:
            raise HepfitError("an observation of -1 needs a histogram; give the count, or leave the line out")
        return Histogram([stated])
    data = templates.histogram(column)
    _require_total(stated, float(data.values.sum()), data.source)
    return data


def _require_total(stated: float, total: float, source: str) -> None:
    tolerance = OBSERVATION_TOLERANCE * stated if stated else EMPTY_TOLERANCE
    if stated != FROM_HISTOGRAM and abs(total - stated) > tolerance:
        raise HepfitError(f"its observation is not the total of {source}; mend it, or write -1")


def _groups(card: Card, model: Model) -> dict[str, list[str]]:
    """The card's groups, and Combine's own one of the autoMCStats parameters."""
    known = {*card.parameter_names(), *card.flat, *card.discrete, *model.parameters}
    for group, names in card.groups.items():
        with located(f"group {group!r}"):
            for name in names:
                choose("nuisance", name, known)
    per_bin = [modifier for _, modifier in model.bin_parameters]
    if not per_bin:
        return card.groups
    return {"autoMCStats": per_bin, **card.groups}

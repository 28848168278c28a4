"""Which systematic acts on which sample, and whether on its normalisation, its shape or both."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Flag
from itertools import groupby
from typing import NamedTuple

import numpy as np

from hepfit.model.channel import Channel
from hepfit.model.model import Model
from hepfit.model.modifiers import BinFormula, Factor, HistoSys, Morph, NormSys
from hepfit.model.sample import Sample

ROUNDING = 1e-5
"""A change by less than this fraction of a sample comes from the digits that a file keeps."""
MOST_LETTERS = 100_000
"""A map that would have more gives each channel one letter, for all its samples."""


class Effect(Flag):
    NONE = 0
    NORMALISATION = 1
    SHAPE = 2
    BOTH = 3


LETTERS = {Effect.NONE: ".", Effect.NORMALISATION: "N", Effect.SHAPE: "S", Effect.BOTH: "B"}


class Column(NamedTuple):
    """A sample or a whole channel, and what each parameter does to it."""

    name: str
    effects: dict[str, Effect]


class Block(NamedTuple):
    """Columns under one title. They share a cell of the table, which keeps the page of a large model small."""

    title: str
    columns: list[Column]

    def letters(self, systematic: str) -> list[str]:
        """One for each column, in runs of the same letter, as in ["NN", ".", "BBB"]."""
        letters = [LETTERS[column.effects.get(systematic, Effect.NONE)] for column in self.columns]
        return ["".join(run) for _, run in groupby(letters)]


class SystematicsMap(NamedTuple):
    systematics: list[str]
    blocks: list[Block]
    by_sample: bool


def systematics_map(model: Model) -> SystematicsMap:
    """A systematic is a constrained parameter that is not the factor of one bin."""
    systematics = []
    for name, parameter in model.parameters.items():
        if parameter.constraint is not None and name not in model.bin_modifiers:
            systematics.append(name)
    systematics.sort(key=_in_reading_order)
    channels = [channel for channel in model.channels if channel.samples]
    if len(systematics) * len(model.samples) > MOST_LETTERS:
        columns = [Column(channel.name, _effects_on(*channel.samples)) for channel in channels]
        return SystematicsMap(systematics, [Block("Channels", columns)], by_sample=False)
    return SystematicsMap(systematics, [_block_of(channel) for channel in channels], by_sample=True)


def _in_reading_order(name: str) -> str:
    """So that JES_2 comes before JES_10."""
    pieces = []
    for is_number, characters in groupby(name.casefold(), key=str.isdigit):
        piece = "".join(characters)
        pieces.append(piece.zfill(10) if is_number else piece)
    return "".join(pieces)


def _block_of(channel: Channel) -> Block:
    return Block(channel.name, [Column(sample.name, _effects_on(sample)) for sample in channel.samples])


def _effects_on(*samples: Sample) -> dict[str, Effect]:
    """All that each parameter does to any of these."""
    effects: dict[str, Effect] = defaultdict(lambda: Effect.NONE)
    for sample in samples:
        for name, effect in _single_effects(sample):
            effects[name] |= effect
    return dict(effects)


def _single_effects(sample: Sample) -> Iterator[tuple[str, Effect]]:
    """A parameter may come several times, as when it has both a factor and varied histograms."""
    if sample.shape:
        for name in sample.shape.formula.names():
            yield name, Effect.SHAPE
        if sample.shape.events:
            for name in sample.shape.events.names():
                yield name, Effect.NORMALISATION
    elif not sample.reach.any():
        return
    for modifier in sample.modifiers:
        if isinstance(modifier, Factor):
            for name in modifier.names():
                yield name, Effect.NORMALISATION
        elif isinstance(modifier, BinFormula):
            for name in modifier.names():
                yield name, Effect.BOTH
        elif isinstance(modifier, NormSys) and max(abs(modifier.hi - 1), abs(modifier.lo - 1)) > ROUNDING:
            yield modifier.name, Effect.NORMALISATION
        elif isinstance(modifier, HistoSys):
            yield modifier.name, _effect_of_variation(modifier, sample)


def _effect_of_variation(modifier: HistoSys, sample: Sample) -> Effect:
    """It changes the shape if it is no multiple of the nominal histogram, and the normalisation if the total moves."""
    nominal = sample.histogram.values
    keeps_total = isinstance(modifier, Morph) and modifier.normalised
    effect = Effect.NONE
    for varied in modifier.arrays():
        least_change = ROUNDING * np.abs(nominal).sum()
        if not keeps_total and abs(varied.sum() - nominal.sum()) > least_change:
            effect |= Effect.NORMALISATION
        scale = varied.sum() / nominal.sum() if nominal.sum() else 1.0
        if len(nominal) > 1 and np.abs(varied - scale * nominal).sum() > least_change:
            effect |= Effect.SHAPE
    return effect

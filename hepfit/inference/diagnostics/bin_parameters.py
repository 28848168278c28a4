"""Per-bin parameters in words: 'MC statistics, SR, 400-500 GeV' for `gamma[28]`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import Likelihood
from hepfit.model.channel import Channel
from hepfit.model.edges import labels_of
from hepfit.model.model import bin_totals
from hepfit.model.modifiers import BinShift, StatError
from hepfit.results.units import unit_of

MC_STATISTICS = "MC statistics"


class BinParameter(NamedTuple):
    """What a per-bin parameter stands for, and where it acts. What would go without saying is empty."""

    kind: str
    channel: str
    bin: str
    unit: str

    def __str__(self) -> str:
        where = f"{self.bin} {self.unit}".strip()
        return ", ".join(part for part in (self.kind, self.channel, where) if part)


BinParameters = Mapping[str, BinParameter]
"""By the parameter's name."""


def bin_parameters_of(likelihood: Likelihood) -> BinParameters:
    """One that several channels share is described by the first."""
    from hepfit.likelihood.compiled import CompiledLikelihood  # it imports numba, which is slow

    if not isinstance(likelihood, CompiledLikelihood) or not likelihood.bin_modifiers:
        return {}
    model = likelihood.model
    described: dict[str, BinParameter] = {}
    for channel in model.channels:
        channel_name = channel.name if len(model.channels) > 1 else ""
        bins, unit = _bins_and_unit(channel)
        for modifier, kind in _kinds(channel).items():
            for name, where in zip(model.bin_parameters[channel.name, modifier], bins, strict=True):
                described.setdefault(name, BinParameter(kind, channel_name, where, unit))
    return described


def in_words(name: str, described: BinParameters) -> str:
    """For a table, which keeps the name since calls such as `fix` need it."""
    if name in described:
        return f"{described[name]} ({name})"
    return name


def _kinds(channel: Channel) -> dict[str, str]:
    """What to call each per-bin modifier. Only MC statistics are known for what they are."""
    totals = bin_totals(channel)
    kinds = {name: name for name in totals}
    statistical = [name for name, total in totals.items() if isinstance(total.modifier, StatError | BinShift)]
    for name in statistical:
        kinds[name] = MC_STATISTICS if len(statistical) == 1 else f"{MC_STATISTICS} ({name})"
    return kinds


def _bins_and_unit(channel: Channel) -> tuple[list[str], str]:
    edges = channel.edges
    if channel.bins == 1:
        return [""], ""
    if labels_of(edges):
        return list(labels_of(edges)), ""
    if not channel.label and np.array_equal(edges, np.arange(channel.bins + 1)):
        return [f"bin {index}" for index in range(channel.bins)], ""
    dash = " to " if edges[0] < 0 else "-"
    ranges = [f"{edges[index]:g}{dash}{edges[index + 1]:g}" for index in range(channel.bins)]
    return ranges, unit_of(channel.label)

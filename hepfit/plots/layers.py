"""The layers of a spectrum: which samples are drawn as one, in what order, and with which label and colour."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from hepfit.model.channel import Channel
from hepfit.model.model import Model
from hepfit.plots import style
from hepfit.plots.labels import Labels
from hepfit.plots.text import typeset
from hepfit.results import Array

SIGNAL_COLOURS = (style.SIGNAL, "#7a0c17", "#f59aa3")
FURTHER_COLOURS = ("#94a4a2", "#e76300", "#1845fb", "#c849a9", "#656364", "#c6e377", "#ffd9a8", "#00555a")
"""For more backgrounds than usual, where the user's labels keep them apart."""


class Layer(NamedTuple):
    label: str
    colour: str
    samples: tuple[str, ...]

    def sum_of(self, yields: Mapping[str, Array]) -> Array:
        return np.asarray(np.sum([yields[name] for name in self.samples if name in yields], axis=0))

    def size_in(self, channels: Sequence[Channel]) -> float:
        """Its nominal yield. Layers are ranked by this, so that a fit changes no colour."""
        samples = [sample for channel in channels for sample in channel.samples if sample.name in self.samples]
        return float(sum(sample.histogram.values.sum() for sample in samples))


class Layers(NamedTuple):
    """Each from the bottom of the stack."""

    backgrounds: list[Layer]
    signals: list[Layer]


def among(layers: Sequence[Layer], names: Collection[str]) -> list[Layer]:
    """Those that have any of these samples."""
    return [layer for layer in layers if any(name in names for name in layer.samples)]


def signal_names(model: Model) -> set[str]:
    """A signal is a sample that a parameter of interest acts on."""
    return {sample.name for sample in model.samples if not sample.parameter_names().isdisjoint(model.pois)}


def layers_of(model: Model, shown: Sequence[Channel], labels: Labels, *, by_size: bool) -> Layers:
    """In the model's order or, `by_size`, with the smallest background lowest, where a logarithmic axis shows it.

    A sample has one colour in all channels, unless the model has more backgrounds than usual colours.
    """
    is_signal = signal_names(model)
    names = list(dict.fromkeys(sample.name for sample in model.samples))
    signals = _grouped([name for name in names if name in is_signal], labels)
    backgrounds = _grouped([name for name in names if name not in is_signal], labels)
    if len(backgrounds) > len(style.BACKGROUNDS):
        backgrounds = _with_smallest_merged(backgrounds, shown, labels)
    largest_first = sorted(backgrounds, key=lambda layer: -layer.size_in(model.channels))
    coloured = {layer.samples: layer for layer in _coloured(largest_first, style.BACKGROUNDS + FURTHER_COLOURS)}
    if by_size:
        backgrounds = largest_first[::-1]
    return Layers([coloured[layer.samples] for layer in backgrounds], _coloured(signals, SIGNAL_COLOURS))


def _grouped(names: Sequence[str], labels: Labels) -> list[Layer]:
    """A group stands where its first sample would, and has the first colour that any of them is given."""
    layers = []
    groups = set()
    for name in names:
        look = labels.look(name)
        if not look.group:
            layers.append(Layer(labels.sample(name), look.colour, (name,)))
        elif look.group not in groups:
            groups.add(look.group)
            members = tuple(other for other in names if labels.look(other).group == look.group)
            colours = [labels.look(member).colour for member in members]
            layers.append(Layer(typeset(look.group), next(filter(None, colours), ""), members))
    return layers


def _with_smallest_merged(layers: Sequence[Layer], shown: Sequence[Channel], labels: Labels) -> list[Layer]:
    """The layers of these channels, where the smallest become one if there are too many. Any with a look stay."""
    layers = among(layers, {sample.name for channel in shown for sample in channel.samples})
    ordered = sorted(layers, key=lambda layer: layer.size_in(shown))
    plain = [layer for layer in ordered if not any(labels.look(layer.samples[0]))]
    excess = len(layers) - len(style.BACKGROUNDS)
    if excess <= 0 or len(plain) < 2:
        return layers
    merged = plain[: excess + 1]
    others = Layer(f"{len(merged)} others", "", tuple(layer.samples[0] for layer in merged))
    return [others, *(layer for layer in ordered if layer not in merged)]


def _coloured(layers: Sequence[Layer], palette: Sequence[str]) -> list[Layer]:
    """Those without a colour get the next of the palette that the user has not taken."""
    taken = {layer.colour for layer in layers}
    spare = cycle([colour for colour in palette if colour not in taken] or palette)
    return [layer._replace(colour=layer.colour or next(spare)) for layer in layers]

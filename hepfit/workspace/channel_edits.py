"""Changes of one channel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formula.parser import parse
from hepfit.model.channel import Channel
from hepfit.model.histogram import BinMap
from hepfit.model.region import Region
from hepfit.model.sample import Sample
from hepfit.model.shape import Shape
from hepfit.results import Array


def rebinned(channel: Channel, by: int | Sequence[float] | Array) -> Channel:
    with located(f"channel {channel.name!r}"):
        if channel.unbinned and not isinstance(by, range) and np.ndim(by) == 0:
            raise HepfitError("it is unbinned, so it has no bins to merge; give rebin the edges")
        channel = channel.cut_at(by).binned()
        bins = BinMap.rebinning(channel.edges, by)
    return channel.mapped(bins)


def cut(channel: Channel, ends: Sequence[float]) -> Channel:
    with located(f"channel {channel.name!r}"):
        region = Region.of(ends, "the fit range")
        channel = channel.cut_at(region)
        bins = region.bins(channel.edges, "the fit range")
    return channel.mapped(BinMap(np.arange(bins.start, bins.stop + 1)))


def projected(channel: Channel, factor: float) -> Channel:
    """Without data, and with every prediction scaled."""
    channel = replace(channel, data=None)
    return channel.mapped(BinMap(np.arange(channel.bins + 1), factor))


def with_background(channel: Channel, signals: Sequence[Sample], shape: Shape, is_only_channel: bool) -> Channel:
    """With this shape in place of all other samples. Without data, it starts from a fit to their sum."""
    if not is_only_channel and not shape.is_built_in:  # each channel has its own parameters
        names = [name for name in parse(shape.function).names() if name != "x"]
        own = {name: {"name": f"{channel.name}_{name}", **shape.parameters.get(name, {})} for name in names}
        shape = shape.with_settings(own)
    background = Sample("background", shape)
    others = [sample.histogram for sample in channel.samples if sample not in signals]
    if channel.data is None and others:
        (background,) = Channel(channel.name, [background], sum(others[1:], others[0])).samples
    return replace(channel, samples=(*signals, background))

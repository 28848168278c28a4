"""Changes of one channel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formula.parser import parse
from hepfit.model.channel import Channel
from hepfit.model.histogram import BinMap
from hepfit.model.region import Region
from hepfit.model.rounding import Rounding
from hepfit.model.sample import Sample
from hepfit.model.shape import Shape
from hepfit.results import Array


def rebinned(channel: Channel, by: int | Sequence[float] | Array) -> Channel:
    channel.require_one_observable("it cannot be rebinned")
    with located(f"channel {channel.name!r}"):
        if channel.unbinned and not isinstance(by, range) and np.ndim(by) == 0:
            raise HepfitError("it is unbinned, so it has no bins to merge; give rebin the edges")
        channel = channel.cut_at(by).binned()
        bins = BinMap.rebinning(channel.edges, by)
    if channel.at_centres:
        channel = replace(channel, at_centres=False)
    return channel.mapped(bins)


def cut(channel: Channel, ends: Sequence[float]) -> Channel:
    with located(f"channel {channel.name!r}"):
        region = Region.of(ends, "the fit range")
        if channel.unbinned and region == channel.span:
            return channel
        channel = channel.cut_at(region)
        bins = region.bins(channel.edges, "the fit range")
    return channel.mapped(BinMap(np.arange(bins.start, bins.stop + 1)))


def vetoed(channel: Channel, ranges: Sequence[Sequence[float]]) -> Channel:
    with located(f"channel {channel.name!r}"):
        if channel.rounding:
            raise HepfitError("its events are rounded; give them `bins`, and veto those")
        if channel.observables and not channel.unbinned:
            raise HepfitError("its data are counts in the cells of several observables; veto its events instead")
        regions = [Region.of(ends, "a vetoed range") for ends in ranges]
        channel = channel.cut_at([end for region in regions for end in region])
        mask = channel.masked_bins.copy()
        for region in regions:
            mask[region.bins(channel.edges, "the vetoed range")] = True
        if mask.all():
            raise HepfitError("that would veto all of its bins; mask or prune the channel instead")
    data = channel.data
    if data is not None and data.events is not None:
        data = replace(data, events=data.events.inside(channel.edges, ~mask)).refilled(channel.edges)
    elif data is not None:
        data = replace(data, values=np.where(mask, np.nan, data.values), masked=mask)
    return replace(channel, data=data, bin_mask=mask)


def counted(channel: Channel) -> Channel:
    """With counts in place of events: in its fine bins or, if they are rounded, in bins between their values."""
    rounding = channel.rounding
    if rounding is None:  # a cell's prediction suits only events on its node
        return channel if channel.observables else channel.binned()
    data = channel.counted_between_values(rounding)
    with located(f"channel {channel.name!r}"):
        window = channel.window and _between_values(channel.window, rounding, data.edges)
        sidebands = tuple(_between_values(band, rounding, data.edges) for band in channel.sidebands)
    moved = channel.with_edges(data.edges).with_data(data).binned()
    return replace(moved, window=window, sidebands=sidebands)


def _between_values(region: Region, rounding: Rounding, edges: Array) -> Region:
    """The region that held the same events before they were rounded."""
    lower, upper = np.clip(rounding.moved(np.array(region)), edges[0], edges[-1]).tolist()
    if lower == upper:
        raise HepfitError(f"the events are rounded to {rounding.step:.3g}, so {region} can hold none; widen it")
    return Region(lower, upper)


def projected(channel: Channel, factor: float) -> Channel:
    """Without data, and with every prediction scaled."""
    channel = replace(channel, data=None)
    return channel.mapped(BinMap(np.arange(channel.bins + 1), factor))


def with_background(channel: Channel, signals: Sequence[Sample], shape: Shape, is_only_channel: bool) -> Channel:
    """With this shape in place of all other samples. Without data, it starts from a fit to their sum.

    In place of one shape, it takes over that one's densities of further observables.
    """
    replaced = [sample for sample in channel.samples if sample not in signals]
    if len(replaced) == 1 and replaced[0].shape:
        source = replaced[0].shape.source
        shape = shape.with_settings({name: source.parts[name] for name in source.further_observables} | {**shape.parts})
    if not is_only_channel and not shape.is_built_in and not shape.template:  # each channel has its own parameters
        names = [name for name in parse(shape.function).names() if name not in ("x", *channel.observables)]
        own = {name: {"name": f"{channel.name}_{name}", **shape.parameters.get(name, {})} for name in names}
        shape = shape.with_settings(own)
    background = Sample("background", shape)
    if channel.data is None and replaced:
        first, *others = (sample.histogram for sample in replaced)
        kind: dict[str, Any] = {"observables": channel.observables, "at_centres": channel.at_centres}
        (background,) = Channel(channel.name, [background], sum(others, first), **kind).samples
    return replace(channel, samples=(*signals, background))

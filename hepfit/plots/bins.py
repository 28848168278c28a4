"""The bins that a spectrum shows: their contents, their uncertainty and their labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypedDict

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from hepfit.errors import choose
from hepfit.inference.quantities import propagate
from hepfit.inference.yields import BinSums
from hepfit.likelihood.base import Inverse
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.model.channel import Channel, any_blinded, runs
from hepfit.model.edges import labels_of
from hepfit.model.event_weights import merged
from hepfit.model.fine_bins import even_edges_among, regrouped
from hepfit.model.histogram import BinMap, Histogram
from hepfit.model.region import Region
from hepfit.plots import histograms, style
from hepfit.results import Array, number

MOST_BINS = 100
"""Finer bins are merged for the eye, unless `rebin` says otherwise."""
BINS_OF_FEW, BINS_OF_MANY, FEW_EVENTS = 20, 60, 600
"""The bins that the events of an unbinned channel are shown in."""
LETTERS_ALONG_AXIS = 50
"""Bins' names that have more than this together are set upright."""

SampleYields = Mapping[str, Mapping[str, Array]]
"""Each sample's bins, by channel and sample."""


@dataclass(frozen=True)
class Spectrum:
    """What is drawn."""

    edges: Array
    samples: Mapping[str, Array]
    counts: Array
    weights: Array
    """Of one event in each bin."""
    cuts: NDArray[np.intp]
    """Like `edges`, but as indices into the bins of all the model's channels."""
    label: str = ""
    window: Region | None = None
    sidebands: Sequence[Region] = ()
    blinded: bool = False
    """Whether the counts that are NaN were removed."""
    validation: Sequence[Region] = ()
    """What is predicted but not fitted."""
    channel: str = ""
    """Its name, where there are others."""
    channels: Sequence[str] = ()
    """The bins' names, where each is a channel."""
    left_out: NDArray[np.bool_] | None = None
    """Those of the bins of all the model's channels that have no part in what is drawn."""

    @property
    def total(self) -> Array:
        return sum(self.samples.values(), np.zeros(len(self.counts)))

    def mapped(self, bins: BinMap) -> "Spectrum":
        edges = self.edges
        if len(bins.cuts) != len(edges):  # edges that all stay keep their labels
            edges = edges[bins.cuts]
        return replace(
            self,
            edges=edges,
            samples={name: bins.values(values) for name, values in self.samples.items()},
            counts=bins.values(self.counts),
            weights=merged(self.weights, self.counts, bins),
            cuts=self.cuts[bins.cuts],
        )


class SpectrumOptions(TypedDict, total=False):
    """The options of every spectrum."""

    channel: str
    x_range: Sequence[float]
    rebin: int | Sequence[float]
    log: bool


def spectrum_of(channels: Sequence[Channel], yields: SampleYields, options: SpectrumOptions) -> Spectrum:
    """One channel or, where there are several and none is chosen, one bin for each."""
    name = options.get("channel")
    if name is None and len(channels) > 1:
        return _totals(channels, yields)
    channel, place = find_channel(channels, name or channels[0].name)
    spectrum = _of_channel(channel, place, yields)
    if len(channels) > 1:
        spectrum = replace(spectrum, channel=channel.name)
    rebin = options.get("rebin")
    rounding = channel.rounding
    if rounding and isinstance(rebin, int | None):
        spectrum = _in_bins_of(channel.counted_between_values(rounding), spectrum)
    even = even_edges_among(spectrum.edges)
    if even is not None and isinstance(rebin, int | None):  # the fine bins of an unbinned channel
        spectrum = spectrum.mapped(BinMap.rebinning(spectrum.edges, even))

    x_range = options.get("x_range")
    if x_range is not None:
        spectrum = _zoomed(spectrum, x_range)
    if rebin is None and (rounding or even is not None):
        rebin = math.ceil(len(spectrum.counts) / (BINS_OF_FEW if spectrum.total.sum() < FEW_EVENTS else BINS_OF_MANY))
    elif rebin is None:
        rebin = math.ceil(len(spectrum.counts) / MOST_BINS)
    return spectrum.mapped(BinMap.rebinning(spectrum.edges, rebin))


def relative_errors(spectrum: Spectrum, likelihood: CompiledLikelihood, point: Array, inverse: Inverse) -> Array:
    """Of the total prediction in each bin shown, with all correlations, those between merged bins too."""
    indices = np.arange(likelihood.bins)
    if spectrum.left_out is not None:
        indices[spectrum.left_out] = -1
    ranges = [(lower, max(upper, lower + 1)) for lower, upper in pairwise(spectrum.cuts)]  # it may lie within one bin
    prediction = likelihood.predict(point)
    errors, totals = [], []
    for first in range(0, len(ranges), MOST_BINS):  # in blocks, since only the diagonal is wanted
        block = ranges[first : first + MOST_BINS]
        groups = [(indices >= lower) & (indices < upper) for lower, upper in block]
        errors.append(propagate(BinSums(likelihood, groups), point, inverse).errors)
        totals += [prediction[group].sum() for group in groups]
    return np.asarray(np.concatenate(errors) / np.where(np.array(totals) != 0, totals, np.inf))


def find_channel(channels: Sequence[Channel], name: str) -> tuple[Channel, slice]:
    """A channel, and its place among the bins of all."""
    names = [channel.name for channel in channels]
    choose("channel", name, names)
    index = names.index(name)
    first = sum(channel.bins for channel in channels[:index])
    return channels[index], slice(first, first + channels[index].bins)


def _of_channel(channel: Channel, place: slice, yields: SampleYields) -> Spectrum:
    label = channel.label
    if not label and np.array_equal(channel.edges, np.arange(channel.bins + 1)):
        label = "Bin"
    window = None
    if channel.window:
        window = channel.window.snapped(channel.edges)
    validation = []
    if channel.masked:
        validation.append(Region(channel.edges[0], channel.edges[-1]))
    return Spectrum(
        edges=channel.edges,
        samples=yields[channel.name],
        counts=channel.counts,
        weights=channel.weights,
        cuts=np.arange(place.start, place.stop + 1),
        label=label,
        window=window,
        sidebands=channel.used_sidebands,
        blinded=bool(channel.blinded.any()),
        validation=validation,
    )


def _in_bins_of(data: Histogram, fine: Spectrum) -> Spectrum:
    """The spectrum of an unbinned channel, with its events in these other bins."""
    fine_cuts = np.searchsorted(fine.edges[1:], data.edges, side="right")
    return replace(
        fine,
        edges=data.edges,
        samples={name: regrouped(values, fine.edges, data.edges) for name, values in fine.samples.items()},
        counts=data.values,
        weights=np.full(len(data), fine.weights.mean()),
        cuts=fine.cuts[fine_cuts],
    )


def _totals(channels: Sequence[Channel], yields: SampleYields) -> Spectrum:
    """One bin for each channel."""
    samples: dict[str, Array] = {}
    weights = []
    for index, channel in enumerate(channels):
        for name, values in yields[channel.name].items():
            if name not in samples:
                samples[name] = np.zeros(len(channels))
            samples[name][index] = np.sum(values[~channel.masked_bins])
        into_one = BinMap(np.array([0, channel.bins]))
        weights.append(merged(channel.weights, channel.counts, into_one))
    edges = np.arange(len(channels) + 1.0)
    return Spectrum(
        edges=edges,
        samples=samples,
        counts=np.array([channel.counts[~channel.masked_bins].sum() for channel in channels]),
        weights=np.concatenate(weights),
        cuts=np.cumsum([0] + [channel.bins for channel in channels]),
        blinded=any_blinded(channels),
        validation=runs(np.array([channel.masked for channel in channels]), edges),
        channels=[channel.name for channel in channels],
        left_out=np.concatenate([channel.masked_bins for channel in channels]),
    )


def _zoomed(spectrum: Spectrum, x_range: Sequence[float]) -> Spectrum:
    lower, upper = np.clip(Region.of(x_range, "x_range"), spectrum.edges[0], spectrum.edges[-1])
    kept = Region(lower, upper).bins(spectrum.edges, f"x_range {Region(*x_range)}, which on the axis is")
    return spectrum.mapped(BinMap(np.arange(kept.start, kept.stop + 1)))


def label_bins(ax: Axes, bottom: Axes, spectrum: Spectrum, title: str, bottom_label: str) -> None:
    """Frame the main axes and the lowest, which may be the same."""
    style.frame(bottom, "", "")
    if bottom is not ax:
        bottom.set_ylabel(bottom_label, loc="center", fontsize="medium")
    if spectrum.channel:
        title += f"\nChannel {style.short(spectrum.channel)}"
    style.frame(ax, "", _events_label(spectrum), title)
    bottom.set_xlabel(style.literal(spectrum.label), loc="right")
    names = spectrum.channels or labels_of(spectrum.edges)
    if names:
        _name_bins(bottom, spectrum.edges, names)
    ax.set_xlim(spectrum.edges[0], spectrum.edges[-1])


def _name_bins(ax: Axes, edges: Array, names: Sequence[str]) -> None:
    """Put names in place of numbers on the x axis, and let the figure grow to hold them."""
    labels = [style.short(name) for name in names]
    longest = max(len(label) for label in labels)
    rotation = 0
    height = style.HEIGHT
    if len(labels) * longest > LETTERS_ALONG_AXIS:
        rotation = 90
        height += 0.5 * longest
    ax.set_xticks(histograms.centres(edges), labels, rotation=rotation, fontsize="small")
    ax.set_xticks([], minor=True)
    style.resize(ax, max(style.WIDTH, 22 + 1.1 * len(labels)), height)


def _events_label(spectrum: Spectrum) -> str:
    """'Events / 2 GeV' where the bins are equal and the axis title ends in a unit."""
    widths = np.diff(spectrum.edges)
    unit = style.unit_of(spectrum.label)
    if unit is not None and np.allclose(widths, widths[0], rtol=1e-3):
        return f"Events / {number(widths[0], 3)} {unit}"
    return "Events / bin"

"""The bins that a spectrum shows: their contents, their uncertainty and their labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypedDict

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from hepfit.errors import HepfitError, choose, matching, shown
from hepfit.inference.quantities import propagate
from hepfit.inference.yields import BinSums
from hepfit.likelihood.base import Inverse
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.model.channel import Channel, any_blinded, runs
from hepfit.model.edges import labels_of
from hepfit.model.event_list import EventList
from hepfit.model.event_weights import merged
from hepfit.model.fine_bins import even_edges_among, first_edges, regrouped
from hepfit.model.histogram import BinMap, Histogram, finite
from hepfit.model.region import Region
from hepfit.plots import histograms, style
from hepfit.plots.labels import Labels
from hepfit.plots.text import letters, short, typeset, with_unit
from hepfit.results import Array, number
from hepfit.results.figure_choices import LowerPanel
from hepfit.results.units import unit_of

MOST_BINS = 100
"""Finer bins are merged for the eye, unless `rebin` says otherwise."""
BINS_OF_FEW, BINS_OF_MANY, FEW_EVENTS = 20, 60, 600
"""The bins that the events of an unbinned channel are shown in."""
NUMBERED = "Bin"
"""The title of an axis that only counts its bins."""
MOST_SLANTED = 12
"""Where bins' names do not fit side by side, so many are slanted. More are set upright."""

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
    places: NDArray[np.intp] | None = None
    """Where `cuts` count something else: what each bin of the model's channels counts as, or -1 if it is left out."""
    per_width: float | None = None
    """The width that all contents are scaled to, if they are."""

    @property
    def total(self) -> Array:
        return sum(self.samples.values(), np.zeros(len(self.counts)))

    @property
    def has_data(self) -> bool:
        return bool(np.isfinite(self.counts).any())

    @property
    def errors(self) -> Array:
        """Of the data: a row down and a row up."""
        return histograms.poisson_errors(self.counts, self.weights)

    @property
    def widths(self) -> Array:
        return np.diff(self.edges)

    @property
    def has_even_bins(self) -> bool:
        return np.allclose(self.widths, self.widths[0], rtol=1e-3, atol=0)

    @property
    def scale(self) -> Array:
        """What each bin's events have been multiplied by."""
        return self.per_width / self.widths if self.per_width else np.ones(len(self.counts))

    def divided_to(self, width: float | None) -> "Spectrum":
        """With the events for this width of the axis in each bin or, with none, the plain events."""
        factors = replace(self, per_width=width).scale / self.scale
        samples = {name: values * factors for name, values in self.samples.items()}
        counts, weights = self.counts * factors, self.weights * factors
        return replace(self, samples=samples, counts=counts, weights=weights, per_width=width)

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

    channel: str | Sequence[str]
    observable: str
    x_range: Sequence[float]
    rebin: int | Sequence[float]
    log: bool
    per_width: bool | float
    overlay: bool | float
    curves: bool
    panel: LowerPanel
    regions: bool


def factor_of(given: object, option: str) -> float | None:
    """The value of an option that is off, on for a factor of 1, or a factor."""
    if given is None or given is False:
        return None
    if given is True:
        return 1.0
    factor = finite(given, f"`{option}`")
    if factor <= 0:
        raise HepfitError(f"`{option}` is true, false or a number above 0, not {factor:g}")
    return factor


def chosen_channels(channels: Sequence[Channel], options: SpectrumOptions) -> list[Channel]:
    """Those that `channel` names or matches. With no choice among several, none: each is then one bin."""
    by_name = {channel.name: channel for channel in channels}
    wanted = options.get("channel")
    if not wanted:
        return [] if len(channels) > 1 else list(channels)
    patterns = [wanted] if isinstance(wanted, str) else wanted
    if not isinstance(patterns, list | tuple) or not all(isinstance(pattern, str) for pattern in patterns):
        raise HepfitError(f"`channel` is a name, a pattern such as '*' or a list of those, not {shown(wanted)}")
    names: list[str] = []
    for pattern in patterns:
        names += [pattern] if pattern in by_name else matching("channel", pattern, by_name)
    return [by_name[name] for name in dict.fromkeys(names)]


def spectrum_of(
    channels: Sequence[Channel], channel: Channel | None, yields: SampleYields, options: SpectrumOptions
) -> Spectrum:
    """One of the channels or, with none, one bin for each."""
    if channel is None:
        return _totals(channels, yields)
    _, place = find_channel(channels, channel.name)
    spectrum = _of_channel(channel, place, yields)
    if len(channels) > 1:
        spectrum = replace(spectrum, channel=channel.name)
    if channel.observables:
        places = np.full(sum(each.bins for each in channels), -1)
        spectrum = _projected(spectrum, channel, options.get("observable", channel.observables[0]), places)
    elif "observable" in options:
        raise HepfitError(f"channel {channel.name!r} has only one observable; leave `observable` out")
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
    if rebin is None and (rounding or even is not None or (channel.observables and not channel.at_centres)):
        events = np.nansum(spectrum.counts) or sum(sample.histogram.values.sum() for sample in channel.samples)
        rebin = math.ceil(len(spectrum.counts) / (BINS_OF_FEW if events < FEW_EVENTS else BINS_OF_MANY))
    elif rebin is None:
        rebin = math.ceil(len(spectrum.counts) / MOST_BINS)
    spectrum = spectrum.mapped(BinMap.rebinning(spectrum.edges, rebin))
    return spectrum.divided_to(factor_of(options.get("per_width"), "per_width"))


def relative_errors(spectrum: Spectrum, likelihood: CompiledLikelihood, point: Array, inverse: Inverse) -> Array:
    """Of the total prediction in each bin shown, with all correlations, those between merged bins too."""
    indices = np.arange(likelihood.bins) if spectrum.places is None else spectrum.places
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
        label = NUMBERED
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


def _projected(spectrum: Spectrum, channel: Channel, name: str, places: NDArray[np.intp]) -> Spectrum:
    """From its cells onto one observable. The others show only the cells that have data, if any has."""
    choose("observable", name, channel.observables)
    axis, cells, data = channel.observables.index(name), channel.cells, channel.data
    slices, is_hidden = cells.axes[axis], np.isnan(channel.counts)
    is_shown = ~is_hidden if axis and not is_hidden.all() else np.ones(len(cells), dtype=bool)
    edges = slices
    if not channel.at_centres:
        ends = [end for region in runs(is_hidden, channel.edges) for end in region] if axis == 0 else []
        edges = first_edges((slices[0], slices[-1]), ends)

    if data is not None and data.events is not None:
        counts = EventList.of(data.events.coordinates[:, axis], data.events.weights).sums(edges)
    else:
        counts = cells.projected(np.nan_to_num(channel.counts), axis, edges).clip(0)
    slice_of_bin = np.searchsorted(slices[1:-1], histograms.centres(edges))
    counts[cells.by_panel(is_hidden & is_shown, axis).ravel()[slice_of_bin] > 0] = np.nan

    slice_of_cell = np.unravel_index(np.arange(len(cells)), cells.shape)[axis]
    places[spectrum.cuts[:-1]] = np.where(is_shown, slice_of_cell, -1)
    if axis:
        spectrum = replace(spectrum, label=name, window=None, sidebands=(), blinded=bool(channel.blinded.all()))
    return replace(
        spectrum,
        edges=edges,
        samples={key: cells.projected(values * is_shown, axis, edges) for key, values in spectrum.samples.items()},
        counts=counts,
        weights=np.full(len(counts), spectrum.weights.mean()),
        cuts=np.append(slice_of_bin, len(slices) - 1),
        places=places,
        validation=[Region(edges[0], edges[-1])] if channel.masked else [],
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
    is_masked = np.concatenate([channel.masked_bins for channel in channels])
    return Spectrum(
        edges=edges,
        samples=samples,
        counts=np.array([channel.counts[~channel.masked_bins].sum() for channel in channels]),
        weights=np.concatenate(weights),
        cuts=np.cumsum([0] + [channel.bins for channel in channels]),
        blinded=any_blinded(channels),
        validation=runs(np.array([channel.masked for channel in channels]), edges),
        channels=[channel.name for channel in channels],
        places=np.where(is_masked, -1, np.arange(len(is_masked))),
    )


def _zoomed(spectrum: Spectrum, x_range: Sequence[float]) -> Spectrum:
    lower, upper = np.clip(Region.of(x_range, "x_range"), spectrum.edges[0], spectrum.edges[-1])
    kept = Region(lower, upper).bins(spectrum.edges, f"x_range {Region(*x_range)}, which on the axis is")
    return spectrum.mapped(BinMap(np.arange(kept.start, kept.stop + 1)))


def label_bins(ax: Axes, bottom: Axes, spectrum: Spectrum, labels: Labels) -> None:
    """Frame the main axes and the lowest, which may be the same."""
    if bottom is not ax:
        style.frame_panel(bottom, "", bottom.get_ylabel())
    style.frame(ax, "", _events_label(spectrum))
    bottom.set_xlabel(typeset(spectrum.label), loc="right")
    if spectrum.channel:
        style.add_notes(ax, [labels.channel(spectrum.channel)])
    if spectrum.channels:
        _name_bins(bottom, spectrum.edges, [labels.channel(name) for name in spectrum.channels])
    elif labels_of(spectrum.edges):
        _name_bins(bottom, spectrum.edges, [short(name) for name in labels_of(spectrum.edges)])
    elif spectrum.label == NUMBERED:
        bottom.locator_params(axis="x", integer=True)
        bottom.set_xticks([], minor=True)
    ax.set_xlim(spectrum.edges[0], spectrum.edges[-1])


def _name_bins(ax: Axes, edges: Array, names: Sequence[str]) -> None:
    """Put names in place of numbers on the x axis, and let the figure grow to hold them."""
    longest = style.LETTER * max(letters(name) for name in names)
    width, height = style.spectrum_size()
    look: style.Look = {}
    if len(names) > MOST_SLANTED:
        look = {"rotation": 90}
        height += longest
    elif len(names) * longest > 0.8 * width:
        look = {"rotation": 40, "horizontalalignment": "right", "rotation_mode": "anchor"}
        height += 0.6 * longest
    ax.set_xticks(histograms.centres(edges), names, fontsize="medium", **look)
    ax.set_xticks([], minor=True)
    style.resize(ax, max(width, 10 + 1.3 * len(names)), height)


def _events_label(spectrum: Spectrum) -> str:
    """'Events / 2 GeV' where the bins are equal, or scaled to one width, and the axis title ends in a unit."""
    unit = unit_of(spectrum.label)
    if spectrum.per_width == 1:
        return f"Events / {typeset(unit) or 'unit'}"
    if spectrum.per_width or (unit and spectrum.has_even_bins):
        return f"Events / {with_unit(number(spectrum.per_width or spectrum.widths[0], 3), spectrum.label)}"
    return "Events / bin"

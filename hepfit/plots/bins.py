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
from hepfit.inference.yields import yield_covariance
from hepfit.likelihood.base import Inverse
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.model.channel import runs
from hepfit.model.edges import labels_of
from hepfit.model.event_weights import merged
from hepfit.model.histogram import BinMap
from hepfit.model.model import Model
from hepfit.model.region import Region
from hepfit.plots import style
from hepfit.results import Array, number

MOST_BINS = 100
"""Finer bins are merged for the eye, unless `rebin` says otherwise."""

Yields = Mapping[str, Mapping[str, Array]]
"""Each sample's bins, by channel and sample."""


@dataclass(frozen=True)
class Spectrum:
    """What is drawn."""

    edges: Array
    samples: Mapping[str, Array]
    counts: Array
    weights: Array
    """Of one event in each bin."""
    rows: NDArray[np.intp]
    """Like `edges`, in rows of the likelihood."""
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

    def mapped(self, bins: BinMap) -> "Spectrum":
        samples = {name: bins.values(values) for name, values in self.samples.items()}
        edges = self.edges if len(bins.cuts) == len(self.edges) else self.edges[bins.cuts]
        counts, weights = bins.values(self.counts), merged(self.weights, self.counts, bins)
        return replace(self, edges=edges, samples=samples, counts=counts, weights=weights, rows=self.rows[bins.cuts])


class View(TypedDict, total=False):
    """The options of every spectrum."""

    channel: str
    x_range: Sequence[float]
    rebin: int | Sequence[float]
    log: bool


def spectrum_of(model: Model, yields: Yields, view: View) -> Spectrum:
    """One channel or, where there are several and none is chosen, one bin for each."""
    channel = view.get("channel")
    if channel is None and len(model.channels) > 1:
        return _totals(model, yields)
    return _zoomed(
        _of_channel(model, yields, channel or model.channels[0].name), view.get("x_range"), view.get("rebin")
    )


def relative_errors(spectrum: Spectrum, likelihood: CompiledLikelihood, point: Array, inverse: Inverse) -> Array:
    """Of the total prediction in each bin shown, with all correlations, those between merged bins too."""
    rows, ends = np.arange(likelihood.bins), list(pairwise(spectrum.rows))
    variances = []
    for first in range(0, len(ends), MOST_BINS):  # in blocks, since only the diagonal is wanted
        groups = [(rows >= lower) & (rows < upper) for lower, upper in ends[first : first + MOST_BINS]]
        variances.append(yield_covariance(likelihood, point, inverse, groups).diagonal())
    totals = BinMap(spectrum.rows).values(likelihood.predict(point))
    return np.asarray(np.sqrt(np.maximum(np.concatenate(variances), 0.0)) / np.where(totals, totals, np.inf))


def _of_channel(model: Model, yields: Yields, name: str) -> Spectrum:
    channels = {channel.name: channel for channel in model.channels}
    choose("channel", name, channels)
    channel = channels[name]
    first = sum(each.bins for each in model.channels[: list(channels).index(name)])
    numbered = np.array_equal(channel.edges, np.arange(channel.bins + 1))
    return Spectrum(
        channel.edges,
        yields[name],
        channel.counts,
        channel.weights,
        first + np.arange(channel.bins + 1),
        channel.label or ("Bin" if numbered else ""),
        channel.window and channel.window.snapped(channel.edges),
        channel.used_sidebands,
        bool(channel.blinded.any()),
        [Region(*channel.edges[[0, -1]])] * channel.masked,
        name * (len(channels) > 1),
    )


def _totals(model: Model, yields: Yields) -> Spectrum:
    channels = model.channels
    names = dict.fromkeys(name for samples in yields.values() for name in samples)
    samples = {name: np.array([np.sum(yields[c.name].get(name, 0.0)) for c in channels]) for name in names}
    counts, blinded = np.array([c.counts.sum() for c in channels]), any(c.blinded.any() for c in channels)
    edges, rows = np.arange(len(channels) + 1.0), np.cumsum([0, *(c.bins for c in channels)])
    weights = np.concatenate([merged(c.weights, c.counts, BinMap(np.array([0, c.bins]))) for c in channels])
    validation = runs(np.array([c.masked for c in channels]), edges)
    return Spectrum(
        edges,
        samples,
        counts,
        weights,
        rows,
        blinded=blinded,
        validation=validation,
        channels=[c.name for c in channels],
    )


def _zoomed(spectrum: Spectrum, x_range: Sequence[float] | None, rebin: int | Sequence[float] | None) -> Spectrum:
    if x_range is not None:
        ends = np.clip(Region.of(x_range, "x_range"), spectrum.edges[0], spectrum.edges[-1])
        kept = Region(*ends).bins(spectrum.edges, f"x_range {Region(*x_range)}, which on the axis is")
        spectrum = spectrum.mapped(BinMap(np.arange(kept.start, kept.stop + 1)))
    by = math.ceil(len(spectrum.counts) / MOST_BINS) if rebin is None else rebin
    return spectrum.mapped(BinMap.rebinning(spectrum.edges, by))


def label_bins(ax: Axes, bottom: Axes, spectrum: Spectrum, title: str, bottom_label: str) -> None:
    """Frame the main axes and the lowest, which may be the same."""
    style.frame(bottom, "", "")
    if bottom is not ax:
        bottom.set_ylabel(bottom_label, loc="center", fontsize="medium")
    title += f"\nChannel {style.short(spectrum.channel)}" * bool(spectrum.channel)
    style.frame(ax, "", _events_label(spectrum), title)
    bottom.set_xlabel(style.literal(spectrum.label), loc="right")
    if names := [style.short(name) for name in spectrum.channels or labels_of(spectrum.edges) or ()]:
        centres, longest = (spectrum.edges[1:] + spectrum.edges[:-1]) / 2, max(map(len, names))
        upright = len(names) * longest > 50
        bottom.set_xticks(centres, names, rotation=90 * upright, fontsize="small")
        bottom.set_xticks([], minor=True)
        style.resize(ax, max(style.WIDTH, 22 + 1.1 * len(names)), style.HEIGHT + 0.5 * longest * upright)
    ax.set_xlim(spectrum.edges[0], spectrum.edges[-1])


def _events_label(spectrum: Spectrum) -> str:
    """'Events / 2 GeV' where the bins are equal and the axis title ends in a unit."""
    widths = np.diff(spectrum.edges)
    _, bracket, unit = spectrum.label.rpartition("[")
    if bracket and unit.endswith("]") and np.allclose(widths, widths[0], rtol=1e-3):
        return f"Events / {number(widths[0], 3)} {style.literal(unit[:-1])}"
    return "Events / bin"

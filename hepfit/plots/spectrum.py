"""The spectrum: data over stacked predictions, with the regions shaded and a ratio panel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, TypedDict, Unpack

import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hepfit.errors import HepfitError, choose
from hepfit.inference.fit import Fit
from hepfit.likelihood.binned import Likelihood
from hepfit.model.channel import runs
from hepfit.model.edges import labels_of
from hepfit.model.histogram import BinMap
from hepfit.model.model import Model
from hepfit.model.region import Region
from hepfit.plots import style
from hepfit.results import Array, number
from hepfit.studies.poisson_interval import garwood
from hepfit.studies.sidebands import SidebandEstimate
from hepfit.workspace import Workspace

MOST_BINS = 100
"""Finer bins are merged for the eye, unless `rebin` says otherwise."""
RATIO_TOPS = (3.0, 7.0)
"""The ratio panel ends at the first, or goes on towards the second to hold the signal."""
POINTS: dict[str, Any] = {
    "color": style.INK,
    "marker": "o",
    "markersize": 3.5,
    "linestyle": "none",
    "elinewidth": 1,
}
BAND: dict[str, Any] = {"color": style.INK, "alpha": 0.3, "linewidth": 0, "zorder": 1.6}
WINDOW: dict[str, Any] = {"color": style.SIGNAL, "alpha": 0.12, "linewidth": 0, "zorder": 0}
SIDEBAND: dict[str, Any] = {"color": "grey", "alpha": 0.14, "linewidth": 0, "zorder": 0}
BLINDED: dict[str, Any] = {"facecolor": "none", "edgecolor": "#555555", "hatch": "//", "linewidth": 0, "zorder": 1.2}

Yields = Mapping[str, Mapping[str, Array]]
"""Each sample's bins, by channel and sample."""


@dataclass(frozen=True)
class Spectrum:
    """What is drawn."""

    edges: Array
    samples: Mapping[str, Array]
    counts: Array
    label: str = ""
    window: Region | None = None
    sidebands: Sequence[Region] = ()
    blinded: bool = False
    """Whether the counts that are NaN were removed."""

    def mapped(self, bins: BinMap) -> "Spectrum":
        samples = {name: bins.values(values) for name, values in self.samples.items()}
        edges = self.edges if len(bins.cuts) == len(self.edges) else self.edges[bins.cuts]
        return replace(self, edges=edges, samples=samples, counts=bins.values(self.counts))


class View(TypedDict, total=False):
    """The options of every spectrum."""

    channel: str
    x_range: Sequence[float]
    rebin: int | Sequence[float]
    log: bool


def draw_workspace(workspace: Workspace, ax: Axes, **view: Unpack[View]) -> None:
    nominal = {c.name: workspace.nominal(c) for c in workspace.channels}
    _draw(ax, workspace.model, nominal, "Nominal prediction", view)


def draw_fit(fit: Fit, ax: Axes, **view: Unpack[View]) -> None:
    likelihood = fit.likelihood
    if not isinstance(likelihood, Likelihood):
        raise HepfitError("only the fit of a workspace has a spectrum to draw")
    title = "Fit: NOT VALID"
    if fit.valid:
        title = "Fit" + "".join(f": {style.short(poi)} = {_measured(fit, poi)}" for poi in likelihood.pois[:1])
    if any(channel.blinded.any() for channel in likelihood.model.channels):
        title += " (without the blinded bins)"
    _draw(ax, likelihood.model, likelihood.expected_by_sample(fit.values), title, view)


def _measured(fit: Fit, name: str) -> object:
    return fit[name] if fit[name].fixed or fit[name].at_bound else fit.interval(name)


def draw_sideband_estimate(estimate: SidebandEstimate, ax: Axes, **view: Unpack[View]) -> None:
    """The background as fitted to the side-bands, with the signal at a strength of 1."""
    workspace = estimate.workspace
    yields = workspace.likelihood.expected_by_sample(estimate.fit.values | dict.fromkeys(workspace.pois, 1.0))
    title = f"Side-band fit: {estimate.background} background events in the window"
    _draw(ax, workspace.model, yields, title, view, estimate)


def _draw(
    ax: Axes, model: Model, yields: Yields, title: str, view: View, estimate: SidebandEstimate | None = None
) -> None:
    """One channel or, where there are several and none is chosen, one bin for each."""
    channel = view.get("channel")
    overview = channel is None and len(model.channels) > 1
    if overview:
        spectrum = _totals(model, yields)
    else:
        spectrum = _of_channel(model, yields, channel or model.channels[0].name)
        spectrum = _zoomed(spectrum, view.get("x_range"), view.get("rebin"))
    signals = {
        sample.name
        for each in model.channels
        for sample in each.samples
        if not sample.parameter_names().isdisjoint(model.pois)
    }
    backgrounds = _few({name: values for name, values in spectrum.samples.items() if name not in signals})
    signal = {name: values for name, values in spectrum.samples.items() if name in signals}
    background = sum(backgrounds.values(), np.zeros(len(spectrum.counts)))
    total = sum(signal.values(), background)

    entries = _stack(ax, spectrum.edges, backgrounds, signal)
    if any((values < 0).any() for values in spectrum.samples.values()):  # a stack cannot show what is taken off
        entries.insert(
            0, (ax.stairs(total, spectrum.edges, baseline=None, color=style.SIGNAL, linewidth=2, zorder=1.5), "Total")
        )
    seen = np.isfinite(spectrum.counts)
    centres, errors = (spectrum.edges[1:] + spectrum.edges[:-1]) / 2, poisson_errors(spectrum.counts)
    if seen.any():
        entries.insert(0, (ax.errorbar(centres, spectrum.counts, errors, **POINTS), "Data"))
    bottom = ax
    if seen.any() and background.any():
        bottom = style.panel_below(ax)
        _ratio(bottom, spectrum.edges, spectrum.counts, errors, background, total)
        style.frame(bottom, "", "")
        bottom.set_ylabel("Data / bkg.", loc="center")
    if estimate and not overview:
        band = estimate.band_in(channel or model.channels[0].name, spectrum.edges)
        divisor = np.where(background > 0, background, np.nan)
        for panel, unit in {bottom: divisor, ax: np.ones_like(divisor)}.items():
            shade = panel.fill_between(
                np.repeat(band.edges, 2)[1:-1], *np.repeat([band.lower, band.upper] / unit, 2, 1), **BAND
            )
        entries.append((shade, "Fit uncertainty"))
    for panel in {ax, bottom}:
        shaded = _shade(panel, spectrum)
    style.legend(ax, entries + shaded)
    style.frame(ax, "", _events_label(spectrum), title + (f"\nChannel {style.short(channel)}" if channel else ""))
    bottom.set_xlabel(style.literal(spectrum.label), loc="right")
    if labels := labels_of(spectrum.edges):
        bottom.set_xticks(centres, list(map(style.literal, labels)), rotation=30, ha="right")
    ax.set_xlim(spectrum.edges[0], spectrum.edges[-1])
    _scale(
        ax,
        np.fmax(np.fmax(total, background), spectrum.counts + errors[1]),
        background,
        view.get("log", False),
    )
    if overview:
        names = [style.short(each.name) for each in model.channels]
        bottom.set_xticks(
            centres,
            names,
            rotation=90 if len(names) > 12 else 30,
            ha="right",
            va="center_baseline",
            rotation_mode="anchor",
            fontsize="x-small" if len(names) > 12 else "small",
        )
        bottom.set_xticks([], minor=True)


def poisson_errors(counts: Array) -> Array:
    """The distances down and up to the ends of Garwood's 68% interval."""
    lower, upper = garwood(counts)
    return np.array([counts - lower, upper - counts])


def _of_channel(model: Model, yields: Yields, name: str) -> Spectrum:
    channels = {channel.name: channel for channel in model.channels}
    choose("channel", name, channels)
    channel = channels[name]
    numbered = np.array_equal(channel.edges, np.arange(channel.bins + 1))
    return Spectrum(
        channel.edges,
        yields[name],
        channel.counts,
        channel.label or ("Bin" if numbered else ""),
        channel.window and channel.window.snapped(channel.edges),
        channel.used_sidebands,
        bool(channel.blinded.any()),
    )


def _totals(model: Model, yields: Yields) -> Spectrum:
    channels = model.channels
    names = dict.fromkeys(name for samples in yields.values() for name in samples)
    samples = {name: np.array([np.sum(yields[c.name].get(name, 0.0)) for c in channels]) for name in names}
    counts, blinded = np.array([c.counts.sum() for c in channels]), any(c.blinded.any() for c in channels)
    return Spectrum(np.arange(len(channels) + 1.0), samples, counts, blinded=blinded)


def _zoomed(spectrum: Spectrum, x_range: Sequence[float] | None, rebin: int | Sequence[float] | None) -> Spectrum:
    if x_range is not None:
        ends = np.clip(Region.of(x_range, "x_range"), spectrum.edges[0], spectrum.edges[-1])
        kept = Region(*ends).bins(spectrum.edges, f"x_range {Region(*x_range)}, which on the axis is")
        spectrum = spectrum.mapped(BinMap(np.arange(kept.start, kept.stop + 1)))
    by = math.ceil(len(spectrum.counts) / MOST_BINS) if rebin is None else rebin
    return spectrum.mapped(BinMap.rebinning(spectrum.edges, by))


def _few(samples: dict[str, Array]) -> dict[str, Array]:
    """No more samples than there are colours: the smallest become one."""
    if len(samples) <= len(style.BACKGROUNDS):
        return samples
    ordered = sorted(samples, key=lambda name: samples[name].sum())
    rest, kept = ordered[: 1 - len(style.BACKGROUNDS)], ordered[1 - len(style.BACKGROUNDS) :]
    return {f"{len(rest)} others": np.sum([samples[n] for n in rest], axis=0)} | {n: samples[n] for n in kept}


def _stack(ax: Axes, edges: Array, backgrounds: dict[str, Array], signals: dict[str, Array]) -> list[tuple[Any, str]]:
    """The backgrounds in their order from the bottom, and the signal on top. Returns the legend's entries."""
    colours = [*style.BACKGROUNDS[: len(backgrounds)][::-1]]
    colours += [colour for colour, _ in zip(cycle((style.SIGNAL, "#7a0c17", "#f59aa3")), signals)]
    samples = backgrounds | signals
    if samples:
        mplhep.histplot(
            list(samples.values()),
            edges,
            stack=True,
            histtype="fill",
            color=colours,
            flow="none",
            yerr=False,
            ax=ax,
        )
    return [(Patch(color=colour), style.short(name)) for name, colour in zip(samples, colours, strict=True)][::-1]


def _ratio(ax: Axes, edges: Array, counts: Array, errors: Array, background: Array, total: Array) -> None:
    """Data and prediction over the background. An arrow marks a point that lies off the scale."""
    divisor = np.where(background > 0, background, np.nan)
    centres, ratio = (edges[1:] + edges[:-1]) / 2, counts / divisor
    reach = np.abs([ratio - 1 - errors[0] / divisor, ratio - 1 + errors[1] / divisor])
    spread = 1.15 * np.max(reach, where=np.isfinite(reach), initial=1e-3)
    peak = np.max(total / divisor, where=background > 0, initial=1.0)
    lower, upper = max(1 - spread, 0.0), min(max(1 + spread, peak), np.clip(1.4 * peak, *RATIO_TOPS))
    ax.stairs(total / divisor, edges, baseline=1, fill=True, color=style.SIGNAL)
    ax.axhline(1, color="grey", linewidth=1)
    above = (ratio > upper) | ((background <= 0) & (counts > 0))
    ax.errorbar(centres[~above], ratio[~above], (errors / divisor)[:, ~above], **POINTS)
    ax.plot(
        centres[above],
        np.full(above.sum(), upper - 0.06 * (upper - lower)),
        "^",
        color=style.INK,
        markersize=5,
    )
    ax.set_ylim(lower, upper)
    ax.locator_params(axis="y", nbins=4, prune="upper")


def _shade(ax: Axes, spectrum: Spectrum) -> list[tuple[Any, str]]:
    entries = {}
    regions = [("Window", WINDOW, spectrum.window)] + [("Side-bands", SIDEBAND, b) for b in spectrum.sidebands]
    regions += [("Blinded", BLINDED, run) for run in runs(np.isnan(spectrum.counts) & spectrum.blinded, spectrum.edges)]
    for name, look, region in regions:
        if region:
            entries[name] = ax.axvspan(*region, **look)
    return [(handle, name) for name, handle in entries.items()]


def _events_label(spectrum: Spectrum) -> str:
    """'Events / 2 GeV' where the bins are equal and the axis title ends in a unit."""
    widths = np.diff(spectrum.edges)
    _, bracket, unit = spectrum.label.rpartition("[")
    if bracket and unit.endswith("]") and np.allclose(widths, widths[0], rtol=1e-3):
        return f"Events / {number(widths[0], 3)} {style.literal(unit[:-1])}"
    return "Events / bin"


def _scale(ax: Axes, highest: Array, background: Array, log: bool) -> None:
    top = float(highest.max()) if highest.max() > 0 else 1.0
    if log:
        ax.set_yscale("log")
        ax.set_ylim(max(0.5 * np.min(background, where=background > 0, initial=1.0), 1e-6 * min(top, 1e4)), 2 * top)
    else:
        ax.set_ylim(0, 1.08 * top)

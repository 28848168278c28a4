"""The prediction in a spectrum: a stack of histograms, or the curves of shapes, and a signal laid over either."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hepfit.model.channel import Channel
from hepfit.model.modifiers import BinFactor
from hepfit.plots import histograms, style
from hepfit.plots.bins import Spectrum
from hepfit.plots.layers import Layer, Layers, among
from hepfit.plots.lower_panels import UncertaintyBand
from hepfit.plots.style import LegendEntry, Look
from hepfit.results import Array

CURVE_POINTS = 1000
VISIBLE = 0.005
"""The least share of a bin that can be seen."""
UNCERTAINTY = "Uncertainty"
ALONG_CURVE: Look = {"color": "grey", "alpha": 0.45, "linewidth": 0, "zorder": 1.6}
"""The band of a curve is too thin for hatching."""


def draw_stack(ax: Axes, spectrum: Spectrum, layers: Layers, band: UncertaintyBand | None) -> list[LegendEntry]:
    """The backgrounds in their order from the bottom, and the signal on top. Returns the legend's entries."""
    stacked = among(layers.backgrounds + layers.signals, spectrum.samples)
    contents = [layer.sum_of(spectrum.samples) for layer in stacked]
    if stacked:
        histograms.stack(ax, spectrum.edges, contents, [layer.colour for layer in stacked])
    entries: list[LegendEntry] = []
    if any((values < -VISIBLE * spectrum.total).any() for values in contents):  # a stack cannot show what is taken off
        outline = histograms.steps(ax, spectrum.edges, spectrum.total, color=style.SIGNAL, linewidth=2, zorder=1.5)
        entries.append((outline, "Total"))
    for layer in reversed(stacked):
        entries.append((Patch(facecolor=layer.colour, **histograms.OUTLINED), layer.label))
    if band:
        entries.append((histograms.band(ax, spectrum.edges, band.lower, band.upper, **style.HATCHED), UNCERTAINTY))
    return entries


def draw_overlay(ax: Axes, nominal: Spectrum, signals: Sequence[Layer], factor: float) -> list[LegendEntry]:
    """Each signal as a line of its own, from zero."""
    entries: list[LegendEntry] = []
    for layer in among(signals, nominal.samples):
        look: Look = {"color": layer.colour, "linestyle": "--", "linewidth": 1.8}
        histograms.steps(ax, nominal.edges, factor * layer.sum_of(nominal.samples), zorder=1.8, **look)
        label = layer.label if factor == 1 else f"{layer.label} \N{MULTIPLICATION SIGN} {factor:g}"
        entries.append((Line2D([], [], **look), label))
    return entries


def is_smooth(channel: Channel) -> bool:
    """Whether it is all shapes, with no factor that differs from bin to bin."""
    for sample in channel.samples:
        if not sample.shape or any(isinstance(modifier, BinFactor) for modifier in sample.modifiers):
            return False
    return bool(channel.samples) and not channel.observables


def sample_curves(
    channel: Channel, yields: Mapping[str, Array], values: Mapping[str, float], spectrum: Spectrum
) -> tuple[Array, dict[str, Array]]:
    """Points along the axis and, at those, the height of each sample that has a yield."""
    x = histograms.centres(np.linspace(spectrum.edges[0], spectrum.edges[-1], CURVE_POINTS + 1))
    width = spectrum.per_width or spectrum.widths[0]
    curves = {}
    for sample in channel.samples:
        if sample.shape and sample.name in yields:
            shape = sample.shape.starting(values)
            own_yield = shape.histogram().values.sum()
            factor = yields[sample.name].sum() / own_yield if own_yield else 0.0  # that of its modifiers
            curves[sample.name] = factor * width * shape.heights(x)
    return x, curves


def draw_curves(
    ax: Axes, x: Array, curves: Mapping[str, Array], spectrum: Spectrum, layers: Layers, band: UncertaintyBand | None
) -> list[LegendEntry]:
    """The total, and each of its parts from zero."""
    backgrounds, signals = among(layers.backgrounds, curves), among(layers.signals, curves)
    total = sum(curves.values(), np.zeros(len(x)))
    entries: list[LegendEntry] = []
    parts = [(layer, ":") for layer in signals] + [(layer, "--") for layer in reversed(backgrounds)]
    if len(parts) == 1:
        parts = [(layer, "-") for layer, _ in parts]
    else:
        (line,) = ax.plot(x, total, color=style.SIGNAL, linewidth=1.8, zorder=1.8)
        entries.append((line, "Total"))
    for layer, dashes in parts:
        (line,) = ax.plot(x, layer.sum_of(curves), linestyle=dashes, color=layer.colour, linewidth=1.8, zorder=1.7)
        entries.append((line, layer.label))
    if band:
        middle = total
        if not band.has_signal:
            middle = sum((layer.sum_of(curves) for layer in backgrounds), np.zeros(len(x)))
        error = np.interp(x, histograms.centres(spectrum.edges), (band.upper - band.lower) / 2)
        area = ax.fill_between(x, middle - error, middle + error, **ALONG_CURVE)
        entries.append((area, UNCERTAINTY))
    return entries

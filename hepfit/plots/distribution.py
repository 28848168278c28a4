"""A test statistic's distributions under the background and under a signal."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from hepfit.inference.hypothesis_tests.distribution import Distribution
from hepfit.plots import histograms, style
from hepfit.plots.labels import Labels
from hepfit.plots.style import LegendEntry
from hepfit.results import Array, number

BINS = 60
FAINTEST = 1e-4
"""Tails of less than this probability are left off the axis, unless a marked experiment lies there."""
LOWEST_PROBABILITY = 1e-15
BLUE, RED = style.BACKGROUNDS[0], style.SIGNAL
STATISTICS = {"q0": "$q_0$", "q_tilde": r"$\tilde{q}_\mu$", "simple": r"$-2\,\ln Q$"}


class MarkedExperiment(NamedTuple):
    statistic: float
    colour: str
    dashes: str
    label: str


def draw_distribution(result: Distribution, ax: Axes, labels: Labels) -> None:
    """The probability in each bin, with the data and the two median experiments."""
    marks = [
        MarkedExperiment(result.median_background.statistic, BLUE, "--", "Median background"),
        MarkedExperiment(result.median_signal.statistic, RED, "--", "Median signal"),
    ]
    if result.has("data"):
        marks.append(MarkedExperiment(result.data.statistic, style.INK, "-", "Data"))
    positions = [mark.statistic for mark in marks]
    edges = _edges(result, positions)

    without_signal, with_signal = result.probabilities
    background, _ = np.histogram(result.values, edges, weights=without_signal)
    signal, _ = np.histogram(result.values, edges, weights=with_signal)
    entries = [
        _hypothesis(ax, edges, background, BLUE, "Background"),
        _hypothesis(ax, edges, signal, RED, f"Signal, {labels.parameter(result.poi)} = {result.value:g}"),
    ]
    for mark in marks:
        x = float(np.clip(mark.statistic, edges[0], edges[-1]))
        label = mark.label if x == mark.statistic else f"{mark.label} (off scale)"
        entries.append((ax.axvline(x, color=mark.colour, linestyle=mark.dashes), label))

    # The axis goes well below both distributions at each marked experiment.
    marked_bins = np.clip(np.searchsorted(edges, positions) - 1, 0, BINS - 1)
    heights = np.concatenate([background[marked_bins], signal[marked_bins]])
    least = heights[heights > 0].min(initial=FAINTEST)
    pad = 0.015 * (edges[-1] - edges[0])
    ax.set(yscale="log", xlim=(edges[0] - pad, edges[-1]), ylim=(max(least / 30, LOWEST_PROBABILITY), 1.5))

    title = f"{result.toys:,} toys a hypothesis" if result.toys else result.method
    if result.has("data"):
        title = f"1-CLb = {number(result.data.p_value, 2)}, CLs = {number(result.data.cls, 2)} ({title})"
    style.legend(ax, entries)
    style.frame(ax, STATISTICS[result.name], "Probability per bin", title)


def _edges(result: Distribution, marks: list[float]) -> Array:
    """Bins that span the marks, and both distributions but for their faintest tails."""
    order = np.argsort(result.values)
    values = result.values[order]
    ends = list(marks)
    for probabilities in result.probabilities:
        cumulative = np.cumsum(probabilities[order])
        ends.extend(values[np.searchsorted(cumulative, [FAINTEST, 1 - FAINTEST])])
    finite = [x for x in ends if np.isfinite(x)]
    lower, upper = min(finite, default=0.0), max(finite, default=0.0)
    margin = 0.04 * (upper - lower) or 0.5
    can_be_negative = result.name == "simple"
    start = lower - margin if can_be_negative else 0.0
    return np.linspace(start, upper + margin, BINS + 1)


def _hypothesis(ax: Axes, edges: Array, heights: Array, colour: str, label: str) -> LegendEntry:
    area = histograms.filled(ax, edges, heights, colour, alpha=0.15)
    outline = histograms.steps(ax, edges, heights, closed=True, color=colour, linewidth=1.2)
    return (area, outline), label

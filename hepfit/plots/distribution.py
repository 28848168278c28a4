"""A test statistic's distributions under the background and under a signal."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepfit.inference.hypothesis_tests.distribution import Distribution
from hepfit.plots import style
from hepfit.results import Array, number

BINS = 60
FAINTEST = 1e-4
"""Tails of less than this probability are left off the axis, unless a marked experiment lies there."""
STATISTICS = {"q0": "$q_0$", "q_tilde": r"$\tilde{q}_\mu$", "simple": r"$-2\,\ln Q$"}


def _edges(result: Distribution, marks: list[float]) -> Array:
    order = np.argsort(result.values)
    values, running = result.values[order], np.cumsum(result.probabilities[:, order], axis=1)
    ends = [values[np.searchsorted(line, [FAINTEST, 1 - FAINTEST])] for line in running]
    shown = [x for x in (*np.concatenate(ends), *marks) if np.isfinite(x)] or [0.0]
    lower, upper = min(shown), max(shown)
    margin = 0.04 * (upper - lower) or 0.5
    return np.linspace(lower - margin if result.name == "simple" else 0.0, upper + margin, BINS + 1)


def draw_distribution(result: Distribution, ax: Axes) -> None:
    """The probability in each bin, with the data and the two median experiments."""
    blue, red, poi = style.BACKGROUNDS[0], style.SIGNAL, style.short(result.poi)
    marks = [
        (result.median_background.statistic, blue, "--", "Median background"),
        (result.median_signal.statistic, red, "--", "Median signal"),
        *([(result.data.statistic, style.INK, "-", "Data")] if result.has("data") else []),
    ]
    positions = [mark[0] for mark in marks]
    edges = _edges(result, positions)
    heights = np.array([np.histogram(result.values, edges, weights=line)[0] for line in result.probabilities])
    entries: list[tuple[Any, str]] = []
    for line, colour, label in zip(
        heights, (blue, red), ("Background", f"Signal, {poi} = {result.value:g}"), strict=True
    ):
        faint = ax.stairs(line, edges, fill=True, color=colour, alpha=0.15)
        entries.append(((faint, ax.stairs(line, edges, color=colour, linewidth=1.2)), label))
    for x, colour, dashes, label in marks:
        at = float(np.clip(x, edges[0], edges[-1]))
        entries.append((ax.axvline(at, color=colour, linestyle=dashes), label + " (off scale)" * (at != x)))
    marked = heights[:, np.clip(np.searchsorted(edges, positions) - 1, 0, BINS - 1)]
    floor = max(marked[marked > 0].min(initial=FAINTEST) / 30, 1e-15)
    pad = 0.015 * (edges[-1] - edges[0])
    ax.set(yscale="log", xlim=(edges[0] - pad, edges[-1]), ylim=(floor, 1.5))
    how = f"{result.toys:,} toys a hypothesis" if result.toys else result.method
    if result.has("data"):
        how = f"1-CLb = {number(result.data.p_value, 2)}, CLs = {number(result.data.cls, 2)} ({how})"
    style.legend(ax, entries)
    style.frame(ax, STATISTICS[result.name], "Probability per bin", how)

"""The signal strength of each channel beside the combined one."""

import math

from matplotlib.axes import Axes

from hepfit.plots import style
from hepfit.plots.labels import Labels
from hepfit.plots.text import stacked
from hepfit.results import number
from hepfit.studies.compatibility import ChannelCompatibility

MOST_ROWS = 15
"""More than these get smaller text."""


def draw_channel_compatibility(result: ChannelCompatibility, ax: Axes, labels: Labels) -> None:
    """An interval without an end runs to the edge of the axes."""
    combined = result.combined
    names = [*(labels.channel(name) for name in result.channels), "Combined"]
    intervals = [*result.channels.values(), combined]
    ends = []
    for interval in intervals:
        ends += [x for x in (interval.lower, interval.value, interval.upper) if math.isfinite(x)]
    margin = 0.08 * (max(ends) - min(ends)) or 1.0
    left, right = min(ends) - margin, max(ends) + margin

    ax.axvspan(max(combined.lower, left), min(combined.upper, right), color=style.SIGNAL, alpha=0.15, linewidth=0)
    for row, interval in enumerate(intervals):
        colour = style.SIGNAL if interval is combined else style.INK
        ax.plot([max(interval.lower, left), min(interval.upper, right)], [row, row], color=colour)
        ax.plot(interval.value, row, "o", color=colour)

    style.frame(ax, labels.parameter(result.poi), "")
    style.add_notes(ax, [f"Compatibility: $p$ = {number(result.p_value, 2)}"])
    rows = len(names)
    size: str | float = "medium"
    if rows > MOST_ROWS:
        size = max(220 / rows, 3)  # the axes are about 220 points high
    ax.set(xlim=(left, right), ylim=(rows - 0.5, -0.5))
    ax.set_yticks(range(rows), names, fontsize=size)
    values = ax.secondary_yaxis("right")
    values.set_yticks(range(rows), [stacked(interval) for interval in intervals], fontsize=size)
    for axes in (ax, values):
        axes.tick_params(axis="y", which="both", length=0)

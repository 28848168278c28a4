"""The signal strength of each channel beside the combined one."""

from matplotlib.axes import Axes

from hepfit.plots import style
from hepfit.results import number
from hepfit.studies.compatibility import ChannelCompatibility


def draw_channel_compatibility(result: ChannelCompatibility, ax: Axes) -> None:
    """An interval without an end runs to the edge of the axes."""
    rows = [*result.channels.items(), ("combined", result.combined)]
    ends = [x for _, found in rows for x in (found.lower, found.value, found.upper) if abs(x) < float("inf")]
    margin = 0.08 * (max(ends) - min(ends)) or 1.0
    left, right = min(ends) - margin, max(ends) + margin
    ax.axvspan(
        max(result.combined.lower, left), min(result.combined.upper, right), color=style.SIGNAL, alpha=0.15, lw=0
    )
    for y, (_, found) in enumerate(rows):
        colour = style.SIGNAL if found is result.combined else style.INK
        ax.plot([max(found.lower, left), min(found.upper, right)], [y, y], color=colour)
        ax.plot(found.value, y, "o", color=colour)
    style.frame(ax, style.short(result.poi), "", f"Compatibility: p = {number(result.p_value, 2)}")
    size = "medium" if len(rows) <= 15 else max(220 / len(rows), 3)
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))
    ax.set_yticks(range(len(rows)), [style.short(name) for name, _ in rows], fontsize=size)
    values = ax.secondary_yaxis("right")
    values.set_yticks(range(len(rows)), [str(found) for _, found in rows], fontsize=size)
    for axes in (ax, values):
        axes.tick_params(axis="y", which="both", length=0)

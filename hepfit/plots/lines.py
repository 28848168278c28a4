"""Axes with a named line for each parameter."""

from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes

from hepfit.plots import style
from hepfit.plots.text import letters

LINE = 1.35
"""The height of a line, in font sizes."""
LONGEST_NAME = 48


def width_of(names: Iterable[str]) -> float:
    """The room that these take, in font sizes."""
    return style.LETTER * max((letters(name) for name in names), default=0)


def name_lines(ax: Axes, names: Sequence[str], x_label: str, title: str = "", *, least_lines: int = 1) -> None:
    """A named line for each, from the top."""
    style.frame(ax, x_label, "", title)
    ax.set_yticks(range(len(names)), names, fontsize="small")
    ax.set_ylim(max(len(names), least_lines) - 0.4, -0.6)
    ax.yaxis.minorticks_off()
    ax.tick_params(axis="y", length=0)
    ax.tick_params(axis="x", labelsize="small")
    ax.xaxis.label.set_fontsize("medium")
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="y", color="black", alpha=0.08, linestyle="-", linewidth=0.8)


def add_line_notes(ax: Axes, notes: Sequence[str]) -> None:
    """A text to the right of each line."""
    for line, note in enumerate(notes):
        ax.annotate(
            note,
            xy=(1, line),
            xycoords=ax.get_yaxis_transform(),
            xytext=(0.5, 0),
            textcoords="offset fontsize",
            va="center",
            fontsize="small",
        )

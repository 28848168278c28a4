"""The look that all figures share. It follows the current matplotlib style and never changes it."""

from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes

INK = "black"
SIGNAL = "#e42536"
BACKGROUNDS = ("#5790fc", "#f89c20", "#964a8b", "#9c9ca1", "#92dadd", "#a96b59", "#b9ac70", "#7a21dd")
ONE_SIGMA, TWO_SIGMA = "#607641", "#f5bb54"
LONGEST_NAME = 28


def literal(text: str) -> str:
    """A user's text, which matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


def short(name: str) -> str:
    """A user's name as text that fits a legend or a tick."""
    half = LONGEST_NAME // 2
    return literal(name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}")


def figure_options() -> dict[str, Any]:
    """The arguments of a new figure, sized for the current style's text."""
    points = matplotlib.rcParams["font.size"]
    return {"figsize": (0.8 * points, 0.54 * points), "layout": "constrained"}


def frame(ax: Axes, x_label: str, y_label: str, title: str = "") -> None:
    """Ticks and titles as particle physics draws them. The texts must be `literal` already."""
    ax.minorticks_on()
    ax.tick_params(which="both", direction="in", top=True, right=True)
    ax.set_axisbelow(False)
    ax.set_xlabel(x_label, loc="right")
    ax.set_ylabel(y_label, loc="top")
    if title:
        ax.set_title(title, loc="left", fontsize="medium")


def legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """A legend beside the axes, where it can hide nothing."""
    handles = [handle for handle, _ in entries]
    # The texts are set afterwards, since matplotlib leaves out labels that start with an underscore.
    box = ax.legend(handles, ["-"] * len(entries), loc="upper left", bbox_to_anchor=(1.0, 1.0), frameon=False)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(label)


def panel_below(ax: Axes) -> Axes:
    """A low panel with the same x axis, in space that `ax` gives up."""
    cell = ax.get_subplotspec()
    if cell is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + 0.28 * height, width, 0.72 * height))
        panel = ax.figure.add_axes((left, bottom, width, 0.25 * height), sharex=ax)
    else:
        grid = cell.subgridspec(2, 1, height_ratios=(3, 1), hspace=0.04)
        ax.set_subplotspec(grid[0])
        panel = ax.figure.add_subplot(grid[1], sharex=ax)
    ax.tick_params(labelbottom=False)
    return panel

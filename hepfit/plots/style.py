"""The look that all figures share. It follows the current matplotlib style and never changes it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import matplotlib
import mplhep
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from hepfit.errors import choose
from hepfit.results import Array
from hepfit.results.figure_choices import ExperimentStyle

Look = dict[str, Any]
"""Keyword arguments of matplotlib's, such as a colour and a line width."""
LegendEntry = tuple[Artist | tuple[Artist, ...], str]
"""What was drawn, and its label."""

INK = "black"
SIGNAL = "#e42536"
BACKGROUNDS = ("#5790fc", "#f89c20", "#964a8b", "#3f9b6e", "#92dadd", "#a96b59", "#b9ac70", "#7a21dd")
ONE_SIGMA, TWO_SIGMA = "#607641", "#f5bb54"
DARK_CELL = 0.6
"""Beyond this share of a colour scale, text on it is white."""
LONGEST_NAME = 28
POINTS: Look = {
    "color": INK,
    "marker": "o",
    "markersize": 3.5,
    "linestyle": "none",
    "elinewidth": 1,
}
WIDTH, HEIGHT = 57.6, 38.9
"""Of a new figure, in font sizes."""
LARGE_TEXT = 12
"""In points. Larger text gets thicker lines."""
POINTS_PER_INCH = 72
RESIZABLE = "hepfit"
"""The id of a figure that was made for one plot, and may take the size of its content."""


@contextmanager
def experiment(name: str | None, ax: Axes | None = None) -> Iterator[None]:
    """Draw in one of mplhep's styles, and put the settings back. Axes that exist already take only its typeface."""
    if name is None:
        yield
        return
    choose("style", name, get_args(ExperimentStyle))
    if name == "LHCb":
        name = "LHCb2"
    with matplotlib.rc_context(getattr(mplhep.style, name)):
        # A family such as "sans-serif" would be looked up only on saving, when the style is gone.
        typeface = [get_font(findfont(FontProperties())).family_name, "DejaVu Sans"]
        settings = matplotlib.rcParams.copy()
    fonts: dict[Any, Any] = {"font.family": typeface, "mathtext.fontset": "stixsans"}

    if ax is None:
        label_size = settings["axes.labelsize"]
        if not isinstance(label_size, str):  # it is in points, and may dwarf the other text
            settings["font.size"] = max(settings["font.size"], 0.8 * label_size)
        with matplotlib.rc_context(settings), matplotlib.rc_context(fonts):
            yield
        return

    other_axes = set(ax.figure.axes) - {ax}
    with matplotlib.rc_context(fonts):
        yield
    for drawn in set(ax.figure.axes) - other_axes:
        for text in drawn.findobj(Text):
            text.set_fontfamily(typeface)


@contextmanager
def in_proportion(ax: Axes) -> Iterator[None]:
    """Thicken the lines and markers drawn meanwhile, where the style's text is large."""
    factor = matplotlib.rcParams["font.size"] / LARGE_TEXT
    if factor <= 1:
        yield
        return
    before = _marks_in_figure(ax)
    yield
    for mark in _marks_in_figure(ax) - before:
        width: Any = np.multiply(mark.get_linewidth(), factor)  # a collection has several
        mark.set_linewidth(width)
        if isinstance(mark, Line2D):
            mark.set_markersize(mark.get_markersize() * factor)


def _marks_in_figure(ax: Axes) -> set[Line2D | Collection | Patch]:
    """All that has a line width in the figure of these axes, and the lines in its legends."""
    marks: set[Line2D | Collection | Patch] = set()
    for axes in ax.figure.axes:
        marks.update(axes.lines, axes.collections, axes.patches)
        box = axes.get_legend()
        if box is not None:
            marks.update(box.findobj(Line2D), box.findobj(LineCollection))
    return marks


def literal(text: str) -> str:
    """A user's text, which matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


def short(name: str, longest: int = LONGEST_NAME) -> str:
    """A user's name as text that fits a legend or a tick."""
    if len(name) > longest:
        half = longest // 2
        name = f"{name[:half]}…{name[-(half - 1) :]}"
    return literal(name)


def unit_of(label: str) -> str | None:
    """'GeV', for an axis title such as 'Mass [GeV]'."""
    _, bracket, rest = label.rpartition("[")
    if bracket and rest.endswith("]"):
        return literal(rest.removesuffix("]"))
    return None


def largest_finite(values: Array, at_least: float) -> float:
    return float(np.max(values, where=np.isfinite(values), initial=at_least))


def figure_options() -> dict[str, Any]:
    """The arguments of a new figure, sized for the current style's text."""
    w_pad, h_pad = _inches(0.4, 0.4)
    return {
        "figsize": _inches(WIDTH, HEIGHT),
        "layout": ConstrainedLayoutEngine(w_pad=w_pad, h_pad=h_pad),
        "gid": RESIZABLE,
    }


def _inches(width: float, height: float) -> tuple[float, float]:
    unit = matplotlib.rcParams["font.size"] / POINTS_PER_INCH
    return width * unit, height * unit


def resize(ax: Axes, width: float, height: float) -> None:
    """Give the figure a size, in font sizes, unless it is the user's."""
    if isinstance(ax.figure, Figure) and ax.figure.get_gid() == RESIZABLE:
        ax.figure.set_size_inches(_inches(width, height))


def divided(ax: Axes, heights: Sequence[float], columns: int) -> list[Axes]:
    """Axes in the space of `ax`, which is the first: a row of `columns`, then one wide one for each further height."""
    cell = ax.get_subplotspec()
    if cell is None:
        left, bottom, right, top = ax.get_position().extents
        cell = ax.figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
    grid = cell.subgridspec(len(heights), columns, height_ratios=heights)
    ax.set_subplotspec(grid[0, 0])
    panels = [ax]
    for column in range(1, columns):
        panels.append(ax.figure.add_subplot(grid[0, column]))
    for row in range(1, len(heights)):
        panels.append(ax.figure.add_subplot(grid[row, :]))
    return panels


def frame(ax: Axes, x_label: str, y_label: str, title: str = "") -> None:
    """Ticks and titles as particle physics draws them. The texts must be `literal` already."""
    ax.minorticks_on()
    ax.tick_params(which="both", direction="in", top=True, right=True)
    ax.tick_params(axis="x", pad=0.8 * matplotlib.rcParams["font.size"])  # clear of the lowest label on y
    for axis in (ax.xaxis, ax.yaxis):
        formatter = axis.get_major_formatter()
        if isinstance(formatter, ScalarFormatter):
            formatter.set_powerlimits((-7, 9))  # a power of ten would stand where the titles are
    ax.set_axisbelow(False)
    ax.set_xlabel(x_label, loc="right")
    ax.set_ylabel(y_label, loc="top")
    if title:
        ax.set_title(title, loc="left", fontsize="medium")


def scale_events(ax: Axes, highest: Array, background: Array, log: bool) -> None:
    """Make room for the highest point. A logarithmic axis goes down to half an event, or half the least background."""
    top = float(highest.max())
    if not top > 0:
        top = 1.0
    if log:
        least = np.min(background, where=background > 0, initial=1.0)
        floor = min(1e-6 * top, 0.01)  # or a nearly empty bin would stretch the axis
        ax.set_yscale("log")
        ax.set_ylim(max(0.5 * least, floor), 2 * top)
    else:
        ax.set_ylim(0, 1.08 * top)


def legend(ax: Axes, entries: Sequence[LegendEntry]) -> Legend:
    """A legend beside the axes, where it can hide nothing."""
    handles = [handle for handle, _ in entries]
    # The texts are set afterwards, since matplotlib leaves out labels that start with an underscore.
    box = ax.legend(handles, ["-"] * len(entries), loc="upper left", bbox_to_anchor=(1.0, 1.0), frameon=False)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(label)
    return box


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

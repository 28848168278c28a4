"""The look that all figures share. It follows the current matplotlib style and never changes it."""

import math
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
from matplotlib.gridspec import SubplotSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import LogFormatterMathtext, NullLocator, ScalarFormatter

from hepfit.errors import choose
from hepfit.plots.text import letters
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
POINTS: Look = {
    "color": INK,
    "marker": "o",
    "markersize": 3.5,
    "linestyle": "none",
    "elinewidth": 1,
}
HATCHED: Look = {"facecolor": "none", "edgecolor": "#333333", "hatch": "/////", "linewidth": 0, "zorder": 1.6}
"""An uncertainty band."""
LEAST_WIDTH, LEAST_HEIGHT = 34, 30
"""Of a new figure, in font sizes."""
LEGEND: Look = {
    "frameon": False,
    "borderpad": 0,
    "borderaxespad": 1.5,
    "columnspacing": 1,
    "handlelength": 1.6,
    "handletextpad": 0.5,
    "labelspacing": 0.35,
}
MOST_IN_COLUMN = 6
LONGEST_IN_COLUMNS = 24
"""A legend with more entries has two columns, unless one has more letters than this."""
LETTER = 0.55
"""The width of a letter, in font sizes."""
LARGE_TEXT = 12
"""In points. Larger text gets thicker lines."""
POINTS_PER_INCH = 72
RESIZABLE = "hepfit"
"""The id of a figure that was made for one plot, and may take the size of its content."""
MOVABLE = "hepfit legend"
"""The id of a legend that is yet to be placed."""
NOTE = "hepfit note"
"""The id of a line of text that belongs in the upper left corner."""


@contextmanager
def in_style(name: str | None, ax: Axes | None = None) -> Iterator[None]:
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
    fonts["mathtext.default"] = matplotlib.rcParams["mathtext.default"]  # this too is read on saving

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


def largest_finite(values: Array, at_least: float) -> float:
    return float(np.max(values, where=np.isfinite(values), initial=at_least))


def figure_options() -> dict[str, Any]:
    """The arguments of a new figure, sized for the current style's text."""
    w_pad, h_pad = _inches(0.4, 0.4)
    return {
        "figsize": _inches(*usual_size()),
        "layout": ConstrainedLayoutEngine(w_pad=w_pad, h_pad=h_pad),
        "gid": RESIZABLE,
    }


def usual_size() -> tuple[float, float]:
    """The style's own size of a figure, in font sizes, unless that is too small for its text."""
    width, height = np.divide(matplotlib.rcParams["figure.figsize"], _inches(1, 1))
    return max(width, LEAST_WIDTH), max(height, LEAST_HEIGHT)


def em(ax: Axes) -> float:
    """The font size in pixels."""
    return float(matplotlib.rcParams["font.size"] * ax.figure.dpi / POINTS_PER_INCH)


def _inches(width: float, height: float) -> tuple[float, float]:
    unit = matplotlib.rcParams["font.size"] / POINTS_PER_INCH
    return width * unit, height * unit


def resize(ax: Axes, width: float, height: float) -> None:
    """Give the figure a size, in font sizes, unless it is the user's."""
    if isinstance(ax.figure, Figure) and ax.figure.get_gid() == RESIZABLE:
        ax.figure.set_size_inches(_inches(width, height))


def widen(ax: Axes, extra: float) -> None:
    """Add so many font sizes to the figure's width, unless it is the user's."""
    resize(ax, ax.figure.bbox.width / em(ax) + extra, ax.figure.bbox.height / em(ax))


def lay_out(ax: Axes) -> None:
    """Give the axes the size that they will have when drawn."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    engine = figure.get_layout_engine()
    if engine is None:
        return
    # Minor ticks point inwards and have no labels on a linear axis, so they take no room, but most of the time.
    axes = [axis for each in figure.axes for axis in (each.xaxis, each.yaxis) if axis.get_scale() == "linear"]
    locators = [axis.get_minor_locator() for axis in axes]
    for axis in axes:
        axis.set_minor_locator(NullLocator())
    try:
        engine.execute(figure)
    finally:
        for axis, locator in zip(axes, locators, strict=True):
            axis.set_minor_locator(locator)


def spectrum_size() -> tuple[float, float]:
    """With its lower panel, a spectrum is about square."""
    width, height = usual_size()
    return width, max(height, 0.95 * width)


def _cell(ax: Axes) -> SubplotSpec:
    """The space of these axes, as one that can be divided."""
    cell = ax.get_subplotspec()
    if cell is None:
        left, bottom, right, top = ax.get_position().extents
        cell = ax.figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
    return cell


def grid(ax: Axes, count: int, columns: int) -> list[Axes]:
    """So many equal axes in the space of `ax`, which is the first."""
    cells = _cell(ax).subgridspec(math.ceil(count / columns), columns)
    ax.set_subplotspec(cells[0])
    return [ax, *(ax.figure.add_subplot(cells[index]) for index in range(1, count))]


def divided(ax: Axes, heights: Sequence[float], columns: int) -> list[Axes]:
    """Axes in the space of `ax`, which is the first: a row of `columns`, then one wide one for each further height."""
    grid = _cell(ax).subgridspec(len(heights), columns, height_ratios=heights)
    ax.set_subplotspec(grid[0, 0])
    panels = [ax]
    for column in range(1, columns):
        panels.append(ax.figure.add_subplot(grid[0, column]))
    for row in range(1, len(heights)):
        panels.append(ax.figure.add_subplot(grid[row, :]))
    return panels


def frame(ax: Axes, x_label: str, y_label: str, title: str = "") -> None:
    """Ticks and titles as particle physics draws them. The texts must be ready to draw."""
    ax.minorticks_on()
    ax.tick_params(which="both", direction="in", top=True, right=True)
    ax.tick_params(axis="x", pad=0.8 * matplotlib.rcParams["font.size"])  # clear of the lowest label on y
    for axis in (ax.xaxis, ax.yaxis):
        formatter = axis.get_major_formatter()
        if isinstance(formatter, ScalarFormatter):
            formatter.set_powerlimits((-7, 9))  # a power of ten would stand where the titles are
            formatter.set_useOffset(False)  # and so would an offset
    ax.set_axisbelow(False)
    ax.set_xlabel(x_label, loc="right")
    ax.set_ylabel(y_label, loc="top")
    if title:
        ax.set_title(title, loc="left", fontsize="medium")


def frame_panel(panel: Axes, x_label: str, y_label: str) -> None:
    """The same for a lower panel, whose y title must be small to fit."""
    frame(panel, x_label, "")
    panel.set_ylabel(y_label, loc="center", fontsize="medium", labelpad=0.5 * matplotlib.rcParams["font.size"])


def scale_events(ax: Axes, top: float, background: Array, log: bool) -> None:
    """Make room for the highest point. A logarithmic axis goes down to half an event, or half the least background."""
    if not top > 0:
        top = 1.0
    if log:
        least = np.min(background, where=background > 0, initial=1.0)
        floor = min(1e-6 * top, 0.01)  # or a nearly empty bin would stretch the axis
        ax.set_yscale("log")
        ax.set_ylim(max(0.5 * least, floor), 2 * top)
    else:
        ax.set_ylim(0, 1.08 * top)


def scale_probabilities(ax: Axes, least: float) -> None:
    """A logarithmic axis up to 1. Where it grows beyond that to hold the legend, it has no numbers."""
    ax.set(yscale="log", ylim=(least, 1.0))
    powers = LogFormatterMathtext()
    ax.yaxis.set_major_formatter(lambda value, _: powers(value) if value <= 1 else "")


def sigma_line(ax: Axes, height: float, sigmas: int, colour: str) -> None:
    """A dotted level, named to the right of the frame."""
    ax.axhline(height, color=colour, linestyle=":", linewidth=1, zorder=1)
    ax.text(1.01, height, rf"${sigmas}\sigma$", transform=ax.get_yaxis_transform(), va="center", color=colour)


def has_rows(ax: Axes) -> bool:
    """Whether the axes hold named rows, which are counted from the top."""
    return bool(ax.yaxis_inverted())


def notes_of(ax: Axes) -> list[Text]:
    return [text for text in ax.texts if text.get_gid() == NOTE]


def add_notes(ax: Axes, lines: Sequence[str], *, first: bool = False) -> None:
    """Lines for the upper left corner, after those that it has, or before them. `finish` puts them in place."""
    known = notes_of(ax)
    earlier = [note.get_text() for note in known]
    for note in known:
        note.remove()
    ordered = [*lines, *earlier] if first else [*earlier, *lines]
    size = matplotlib.rcParams["legend.fontsize"]
    for line in dict.fromkeys(ordered):
        ax.text(0, 1, line, transform=ax.transAxes, va="top", fontsize=size, gid=NOTE, in_layout=False)


def legend(ax: Axes, entries: Sequence[LegendEntry], columns: int | None = None) -> Legend:
    """A legend inside the axes, which `finish` moves clear of the data."""
    handles = [handle for handle, _ in entries]
    if columns is None:
        longest = max((letters(line) for _, label in entries for line in label.split("\n")), default=0)
        columns = 2 if len(entries) > MOST_IN_COLUMN and longest <= LONGEST_IN_COLUMNS else 1
    # The texts are set afterwards, since matplotlib leaves out labels that start with an underscore.
    box = ax.legend(handles, ["-"] * len(entries), loc="upper right", ncols=columns, **LEGEND)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(label)
    box.set(gid=MOVABLE, in_layout=False)
    return box


def put_beside(box: Legend) -> Legend:
    """Move a legend out of its axes, for good."""
    box.set_loc("upper left")
    box.set_bbox_to_anchor((1.0, 1.0))
    box.set(gid=None, in_layout=True)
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
    resize(ax, *spectrum_size())
    return panel

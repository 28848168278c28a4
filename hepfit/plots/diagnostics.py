"""Figures with a line for each parameter: pulls, the ranking, correlations and the breakdown of the error."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.patches import Patch
from matplotlib.ticker import SymmetricalLogLocator

from hepfit.errors import HepfitError
from hepfit.inference.diagnostics.bin_parameters import BinParameters
from hepfit.inference.diagnostics.breakdown import Breakdown
from hepfit.inference.diagnostics.impacts import Impact, Impacts
from hepfit.inference.diagnostics.pulls import Correlations, Pull, Pulls
from hepfit.plots import style
from hepfit.plots.labels import Labels
from hepfit.plots.lines import LINE, LONGEST_NAME, add_line_notes, name_lines, width_of
from hepfit.plots.style import LegendEntry, Look
from hepfit.plots.text import stacked
from hepfit.results import number, with_error

PULL = r"$(\hat\theta - \theta_0)\,/\,\Delta\theta$"
UP, DOWN = "#3f6fd8", "#5cc8d0"
BEHIND_TEXT = {"facecolor": "white", "linewidth": 0, "pad": 1}
MOST_LINES = 64
MOST_COLUMNS = 5
MOST_FREE = 20
LARGEST_FACTOR = 30
"""A free parameter beyond this is a yield, which needs a logarithmic axis to stand beside factors."""
LEAST_RANKING_LINES = 5
MOST_NUMBERED = 20
"""Larger correlation matrices have colours alone."""


def _names(parameters: Iterable[str], per_bin: BinParameters, labels: Labels) -> dict[str, str]:
    """What to draw for each parameter: its label, or else what a per-bin one stands for, or else its name."""
    names = {}
    for name in parameters:
        if name in per_bin and name not in labels.parameters:
            names[name] = labels.bin_parameter(per_bin[name])
        else:
            names[name] = labels.parameter(name, LONGEST_NAME)
    return names


def _reach(pulls: Sequence[Pull]) -> float:
    """How far the axis goes to either side: past the band of 2 sigma, and up to 2 sigma of each error bar."""
    farthest = 2.3
    for pull in pulls:
        farthest = max(farthest, abs(pull.pull or 0.0) + min(pull.constraint or 0.0, 2.0))
    return 1.08 * farthest


def _points(ax: Axes, pulls: Sequence[Pull]) -> ErrorbarContainer:
    """Free factors have no pull, and get no point."""
    values = np.array([pull.pull for pull in pulls], dtype=float)
    errors = np.array([pull.constraint for pull in pulls], dtype=float)
    return ax.errorbar(values, range(len(pulls)), xerr=errors, **style.POINTS)


def _note_on_omitted(shown: int, total: int) -> str:
    if shown < total:
        return f": the first {shown} of {total}"
    return ""


def _alphabetical(name: str) -> str:
    """A key that sorts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits.group().zfill(9), name.lower())


def _distance_from_prior(pull: Pull) -> float:
    """Zero for a parameter that the fit has neither moved nor constrained."""
    return abs(pull.pull or 0.0) + abs(1 - (pull.constraint or 0.0))


def _in_columns(pulls: Sequence[Pull]) -> list[Sequence[Pull]]:
    """The fewest columns that hold them, of equal length but for the last."""
    if not pulls:
        return []
    count = math.ceil(len(pulls) / MOST_LINES)
    lines = math.ceil(len(pulls) / count)
    return [pulls[first : first + lines] for first in range(0, len(pulls), lines)]


def draw_pulls(pulls: Pulls, ax: Axes, labels: Labels) -> None:
    """Constrained parameters in columns, each in units of its own constraint; free factors below, as they are.

    In both, per-bin parameters come last.
    """
    per_bin = pulls._per_bin
    constrained = [pull for pull in pulls.parameters.values() if pull.pull is not None]
    shown = sorted(constrained, key=_distance_from_prior, reverse=True)[: MOST_LINES * MOST_COLUMNS]
    shown.sort(key=lambda pull: (pull.name in per_bin, _alphabetical(pull.name)))
    columns = _in_columns(shown)
    free = [pull for pull in pulls.parameters.values() if pull.pull is None]
    factors = sorted(free, key=lambda pull: pull.name in per_bin)[:MOST_FREE]

    names = _names([pull.name for pull in shown + factors], per_bin, labels)
    panels = _panels_for_pulls(ax, columns, factors, names)
    if len(shown) < len(constrained):
        style.add_notes(ax, [f"The {len(shown)} largest of {len(constrained)}"])
    reach = _reach(shown)
    for panel, column in zip(panels, columns, strict=False):
        panel.axvspan(-2, 2, color=style.TWO_SIGMA, alpha=0.5, linewidth=0)
        panel.axvspan(-1, 1, color="#a9c47f", linewidth=0)
        panel.axvline(0, color="grey", linewidth=1)
        _points(panel, column)
        panel.set_xlim(-reach, reach)
        name_lines(panel, [names[pull.name] for pull in column], PULL, least_lines=len(columns[0]))
    if columns:
        ax.set_title("Pulls", loc="left")
    if factors:
        _free_factors(panels[-1], factors, names, "Free factors" + _note_on_omitted(len(factors), len(free)))


def _panels_for_pulls(
    ax: Axes, columns: Sequence[Sequence[Pull]], factors: Sequence[Pull], names: Mapping[str, str]
) -> list[Axes]:
    """One for each column and, if there are free factors, a last one below them. The figure is sized to fit."""
    heights = []
    if columns:
        heights.append(LINE * (len(columns[0]) + 1))
    if factors:
        heights.append(LINE * (len(factors) + 1))
    if not heights:
        heights.append(LINE)
    panels = style.divided(ax, heights, max(len(columns), 1))

    plot_width, labels_height = 16, 7  # of each panel, in font sizes
    width = 0.0
    for column in columns:
        width += width_of(names[pull.name] for pull in column) + plot_width
    style.resize(ax, max(width + 10, width_of(names.values()) + 42), sum(heights) + labels_height * len(heights) + 3)
    return panels


def _free_factors(ax: Axes, factors: Sequence[Pull], names: Mapping[str, str], title: str) -> None:
    values = np.array([factor.value for factor in factors])
    errors = np.array([factor.error for factor in factors])
    ax.errorbar(values, range(len(factors)), xerr=errors, **style.POINTS)
    ax.axvline(1, color="grey", linewidth=1, linestyle=":")
    ax.margins(x=0.08)
    name_lines(ax, [names[factor.name] for factor in factors], "Fitted value", title)
    add_line_notes(ax, [str(factor) for factor in factors])
    if np.abs(values).max() > LARGEST_FACTOR:
        ax.set_xscale("symlog", linthresh=1)
        ticks = SymmetricalLogLocator(linthresh=1, base=10)
        ticks.set_params(numticks=6)
        ax.xaxis.set_major_locator(ticks)


def draw_impacts(impacts: Impacts, ax: Axes, labels: Labels, *, top: int = 20) -> None:
    """The `top` parameters that move the result most, with their pulls beside them."""
    if not isinstance(top, int) or top < 1:
        raise HepfitError(f"`top` is the number of parameters to show, at least 1, not {top!r:.60}")
    shown = list(impacts.parameters.values())[:top]
    entries = _impact_bars(ax, shown)

    _, panel = style.divided(ax, heights=[1], columns=2)
    panel.axvspan(-1, 1, color="grey", alpha=0.14, linewidth=0)
    panel.axvline(0, color="grey", linewidth=1)
    _points(panel, shown)
    for line, impact in enumerate(shown):
        if impact.pull is None:
            panel.text(0, line, str(impact), ha="center", va="center", fontsize="small", bbox=BEHIND_TEXT)
    reach = _reach(shown)
    panel.set_xlim(-reach, reach)

    names = list(_names([impact.name for impact in shown], impacts._per_bin, labels).values())
    poi = labels.parameter(impacts.poi)
    title = f"Impacts ({impacts.method})" + _note_on_omitted(len(shown), len(impacts.parameters))
    panel.sharey(ax)
    name_lines(panel, names, PULL, least_lines=LEAST_RANKING_LINES)
    panel.tick_params(labelleft=False)
    name_lines(ax, names, f"Impact on {poi}", title, least_lines=LEAST_RANKING_LINES)
    style.add_notes(ax, [f"{poi} = {with_error(impacts.value, impacts.error)}"])
    style.legend(ax, entries, columns=2)
    style.resize(ax, width_of(names) + 50, 1.25 * LINE * max(len(shown), LEAST_RANKING_LINES) + 14)


def _impact_bars(ax: Axes, impacts: Sequence[Impact]) -> list[LegendEntry]:
    """Open bars before the fit and filled ones after it, with the shifts up above those down."""
    lines = np.arange(len(impacts))
    above, below = lines - 0.2, lines + 0.2
    kinds = [
        (r"Pre-fit $+1\sigma$", [impact.prefit_up for impact in impacts], above, UP, "none"),
        (r"Pre-fit $-1\sigma$", [impact.prefit_down for impact in impacts], below, DOWN, "none"),
        (r"Post-fit $+1\sigma$", [impact.postfit_up for impact in impacts], above, UP, UP),
        (r"Post-fit $-1\sigma$", [impact.postfit_down for impact in impacts], below, DOWN, DOWN),
    ]
    entries: list[LegendEntry] = []
    for label, values, places, edge, face in kinds:
        shifts = np.array(values, dtype=float)
        if np.isfinite(shifts).any():
            look: Look = {"edgecolor": edge, "facecolor": face}
            ax.barh(places, np.nan_to_num(shifts), height=0.38, linewidth=1, **look)
            entries.append((Patch(**look), label))
    ax.axvline(0, color="grey", linewidth=1)
    reach = 1.1 * np.abs(ax.dataLim.intervalx).max() or 1.0
    ax.set_xlim(-reach, reach)
    return entries


def draw_correlations(correlations: Correlations, ax: Axes, labels: Labels) -> None:
    names = list(_names(correlations.names, correlations._per_bin, labels).values())
    count = len(names)
    if not count:
        raise HepfitError("no correlation is above the threshold, so there is nothing to draw; lower `threshold`")
    cells = ax.pcolormesh(range(count), range(count), correlations.matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    name_lines(ax, names, "", "Correlations")
    ax.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
    ax.set_xticks(range(count), names, rotation=90, fontsize="small")
    ax.minorticks_off()
    ax.tick_params(length=0)
    ax.grid(False)
    colour_bar = ax.figure.colorbar(cells, ax=ax, aspect=30, pad=0.02)
    colour_bar.set_label("Correlation", fontsize="medium")
    colour_bar.ax.tick_params(labelsize="small")

    cell_size = LINE
    if count <= MOST_NUMBERED:
        cell_size = 2.6
        for (row, column), value in np.ndenumerate(correlations.matrix):
            colour = "white" if abs(value) > style.DARK_CELL else style.INK
            ax.text(column, row, f"{value:z.2f}", ha="center", va="center", fontsize="x-small", color=colour)
    side = max(count * cell_size, 30) + width_of(names)
    style.resize(ax, side + 12, side + 6)


def draw_breakdown(breakdown: Breakdown, ax: Axes, labels: Labels) -> None:
    """The error downwards and upwards, and its parts."""
    groups = breakdown.groups
    largest_first = sorted(groups, key=lambda name: groups[name].down + groups[name].up, reverse=True)
    names = ["Total", "Statistical", "Systematic", *(labels.parameter(name, LONGEST_NAME) for name in largest_first)]
    parts = [breakdown.total, breakdown.statistical, breakdown.systematic] + [groups[name] for name in largest_first]
    colours = ["#555555", style.TWO_SIGMA, UP] + [DOWN] * len(groups)

    errors = np.array([(part.down, part.up) for part in parts])
    reach = 1.1 * style.largest_finite(errors, at_least=0.0) or 1.0
    down, up = np.minimum(errors, reach).T
    ax.barh(range(len(parts)), down + up, height=0.6, left=-down, color=colours)
    ax.axvline(0, color=style.INK, linewidth=1)
    ax.set_xlim(-reach, reach)

    poi = labels.parameter(breakdown.poi)
    name_lines(ax, names, f"Uncertainty on {poi}", f"Breakdown ({breakdown.method})")
    measured = with_error(breakdown.value, breakdown.total.down, breakdown.total.up)
    style.add_notes(ax, [f"{poi} = {stacked(measured)}"])
    add_line_notes(ax, [f"+{number(part.up, 2)} -{number(part.down, 2)}" for part in parts])
    style.resize(ax, width_of(names) + 46, 1.6 * LINE * len(parts) + 10)

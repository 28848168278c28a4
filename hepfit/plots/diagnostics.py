"""Figures with a line for each parameter: pulls, the ranking, correlations and the breakdown of the error."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hepfit.errors import HepfitError
from hepfit.inference.diagnostics.breakdown import Breakdown
from hepfit.inference.diagnostics.impacts import Impacts
from hepfit.inference.diagnostics.pulls import Correlations, Pull, Pulls
from hepfit.plots import style
from hepfit.results import number, with_error

PULL = r"$(\hat\theta - \theta_0)\,/\,\Delta\theta$"
UP, DOWN = "#5790fc", "#92dadd"
LINE = 1.35
"""The height of a line, in font sizes."""
LONGEST_NAME = 48
MOST_LINES, MOST_COLUMNS, MOST_FREE = 64, 5, 20
MOST_NUMBERED = 20
"""Larger correlation matrices have colours alone."""


def _label(name: str) -> str:
    return style.short(name, LONGEST_NAME)


def _width(names: Sequence[str]) -> float:
    """The room that these labels take, in font sizes."""
    return 0.55 * max((len(_label(name)) for name in names), default=0)


def _lines(ax: Axes, names: Sequence[str], x_label: str, title: str = "", lines: int = 1) -> None:
    """A named line for each, from the top."""
    style.frame(ax, x_label, "", title)
    ax.set_yticks(range(len(names)), [_label(name) for name in names], fontsize="small")
    ax.set_ylim(max(len(names), lines) - 0.4, -0.6)
    ax.yaxis.minorticks_off()
    ax.tick_params(axis="y", length=0)
    ax.tick_params(axis="x", labelsize="small")
    ax.xaxis.label.set_fontsize("medium")
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="y", color="black", alpha=0.08, linestyle="-", linewidth=0.8)


def _notes(ax: Axes, notes: Sequence[str]) -> None:
    """A text to the right of each line."""
    for line, note in enumerate(notes):
        place: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset fontsize"}
        ax.annotate(note, (1, line), (0.5, 0), va="center", fontsize="small", **place)


def _reach(pulls: Sequence[Pull]) -> float:
    return 1.08 * max([2.3, *(abs(p.pull or 0.0) + min(p.constraint or 0.0, 2.0) for p in pulls)])


def _points(ax: Axes, pulls: Sequence[Pull]) -> Any:
    """Free factors have no pull, and get no point."""
    values, errors = np.array([[p.pull for p in pulls], [p.constraint for p in pulls]], dtype=float)
    return ax.errorbar(values, range(len(pulls)), xerr=errors, **style.POINTS)


def _first(shown: int, of: int) -> str:
    return f": the first {shown} of {of}" * (shown < of)


def _alphabetical(pull: Pull) -> tuple[bool, str]:
    """Per-bin parameters last, and 2 before 10."""
    return pull.name.endswith("]"), re.sub(r"\d+", lambda digits: digits[0].zfill(9), pull.name.lower())


def draw_pulls(pulls: Pulls, ax: Axes) -> None:
    """Constrained parameters in columns, each in units of its own constraint; free factors below, as they are."""
    constrained = [p for p in pulls.parameters.values() if p.pull is not None]
    free = [p for p in pulls.parameters.values() if p.pull is None]
    telling = sorted(constrained, key=lambda p: -abs(p.pull or 0.0) - abs(1 - (p.constraint or 0.0)))
    kept = {p.name for p in telling[: MOST_LINES * MOST_COLUMNS]}
    shown = sorted((p for p in constrained if p.name in kept), key=_alphabetical)
    factors = sorted(free, key=lambda p: p.name.endswith("]"))[:MOST_FREE]
    count = math.ceil(len(shown) / MOST_LINES)
    lines = math.ceil(len(shown) / max(count, 1))
    columns = [shown[i * lines :][:lines] for i in range(count)]
    heights = [LINE * (n + 1) for n in (lines, len(factors)) if n] or [LINE]
    axes = style.divided(ax, heights, max(count, 1), count + bool(factors))
    width = sum(_width([p.name for p in column]) + 16 for column in columns)
    style.resize(ax, max(width + 10, 50), sum(heights) + 7 * len(heights) + 3)
    title = "Pulls" + f": the {len(shown)} largest of {len(constrained)}" * (len(shown) < len(constrained))
    for panel, column in zip(axes, columns, strict=False):
        panel.axvspan(-2, 2, color=style.TWO_SIGMA, alpha=0.5, linewidth=0)
        panel.axvspan(-1, 1, color="#a9c47f", linewidth=0)
        panel.axvline(0, color="grey", linewidth=1)
        _points(panel, column)
        panel.set_xlim(-_reach(shown), _reach(shown))
        _lines(panel, [p.name for p in column], PULL, title * (panel is ax), lines)
    if factors:
        _free_factors(axes[count], factors, "Free factors" + _first(len(factors), len(free)))


def _free_factors(ax: Axes, factors: Sequence[Pull], title: str) -> None:
    values, errors = np.array([[p.value for p in factors], [p.error for p in factors]])
    ax.errorbar(values, range(len(factors)), xerr=errors, **style.POINTS)
    ax.axvline(1, color="grey", linewidth=1, linestyle=":")
    ax.margins(x=0.08)
    _lines(ax, [p.name for p in factors], "Fitted value", title)
    _notes(ax, [str(p) for p in factors])
    if np.abs(values).max() > 30:  # yields beside factors
        ax.set_xscale("symlog", linthresh=1)
        ax.xaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]


def draw_impacts(impacts: Impacts, ax: Axes, *, top: int = 20) -> None:
    """The `top` parameters that move the result most, with their pulls beside them."""
    if not isinstance(top, int) or top < 1:
        raise HepfitError(f"`top` is the number of parameters to show, at least 1, not {top!r:.60}")
    shown = list(impacts.parameters.values())[:top]
    names, entries = [p.name for p in shown], []
    for stage in ("pre", "post"):
        for side, colour, offset in (("up", UP, -0.2), ("down", DOWN, 0.2)):
            shifts = np.array([getattr(p, f"{stage}fit_{side}") for p in shown], dtype=float)
            look: dict[str, Any] = {"edgecolor": colour, "facecolor": colour if stage == "post" else "none"}
            if np.isfinite(shifts).any():
                ax.barh(np.arange(len(shown)) + offset, np.nan_to_num(shifts), 0.38, linewidth=1, **look)
                entries.append((Patch(**look), f"{stage.capitalize()}-fit, {side}"))
    ax.axvline(0, color="grey", linewidth=1)
    reach = 1.1 * np.abs(ax.dataLim.intervalx).max() or 1.0
    ax.set_xlim(-reach, reach)
    _, panel = style.divided(ax, [1], 2, 2)
    panel.axvspan(-1, 1, color="grey", alpha=0.14, linewidth=0)
    entries.append((_points(panel, shown), "Pull"))
    for line, impact in enumerate(shown):
        if impact.pull is None:
            panel.text(0, line, impact.describe(), ha="center", va="center", fontsize="small")
    panel.set_xlim(-_reach(shown), _reach(shown))
    poi = style.short(impacts.poi)
    title = f"{poi} = {with_error(impacts.value, impacts.error)}{_first(len(shown), len(impacts.parameters))}"
    _lines(ax, names, f"Shift of {poi} ({impacts.method})", title, 5)
    _lines(panel, [""] * len(shown), PULL, lines=5)
    style.legend(panel, entries)
    style.resize(ax, _width(names) + 58, 1.4 * LINE * max(len(shown), 5) + 10)


def draw_correlations(correlations: Correlations, ax: Axes) -> None:
    names, count = correlations.names, len(correlations.names)
    if not count:
        raise HepfitError("no correlation is above the threshold, so there is nothing to draw; lower `threshold`")
    cells = ax.pcolormesh(range(count), range(count), correlations.matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    _lines(ax, names, "", "Correlations")
    ax.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
    ax.set_xticks(range(count), [_label(name) for name in names], rotation=90, fontsize="small")
    ax.minorticks_off()
    ax.tick_params(length=0)
    ax.grid(False)
    ax.figure.colorbar(cells, ax=ax, aspect=30, pad=0.02).ax.tick_params(labelsize="small")
    for (row, column), value in np.ndenumerate(correlations.matrix) if count <= MOST_NUMBERED else ():
        colour, text = "white" if abs(value) > 0.6 else style.INK, number(round(value, 2))
        ax.text(column, row, text, ha="center", va="center", fontsize="x-small", color=colour)
    side = max(count * (2.6 if count <= MOST_NUMBERED else LINE), 22) + _width(names)
    style.resize(ax, side + 12, side + 6)


def draw_breakdown(breakdown: Breakdown, ax: Axes) -> None:
    """The error downwards and upwards, and its parts."""
    parts = [("Total", breakdown.total), ("Statistical", breakdown.statistical), ("Systematic", breakdown.systematic)]
    parts += sorted(breakdown.groups.items(), key=lambda item: -item[1].down - item[1].up)
    errors = np.array([(part.down, part.up) for _, part in parts])
    reach = 1.1 * np.max(errors, where=np.isfinite(errors), initial=0.0) or 1.0
    down, up = np.minimum(errors, reach).T
    colours = ["#555555", style.TWO_SIGMA, UP] + [DOWN] * len(breakdown.groups)
    ax.barh(range(len(parts)), down + up, 0.6, -down, color=colours)
    ax.axvline(0, color=style.INK, linewidth=1)
    ax.set_xlim(-reach, reach)
    poi, names = style.short(breakdown.poi), [name for name, _ in parts]
    title = f"{poi} = {with_error(breakdown.value, breakdown.total.down, breakdown.total.up)}"
    _lines(ax, names, f"Error on {poi} ({breakdown.method})", title)
    _notes(ax, [f"-{number(part.down, 2)} +{number(part.up, 2)}" for _, part in parts])
    style.resize(ax, _width(names) + 46, 1.6 * LINE * len(parts) + 10)

"""An unfolded spectrum and its binning bias."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepfit.plots import style
from hepfit.studies.unfolding.bias import FLAG, BinningBias
from hepfit.studies.unfolding.result import Unfolding


def draw_unfolding(result: Unfolding, ax: Axes, *, label: str = "True value") -> None:
    """The fractions with their errors, and limits for those at zero."""
    edges, fitted = result.components.edges, result.fractions > 0
    centres = np.sqrt(edges[:-1] * edges[1:]) if result.components.log else 0.5 * (edges[:-1] + edges[1:])
    area = ax.stairs(result.fractions, edges, fill=True, color=style.BACKGROUNDS[0], alpha=0.5)
    points = ax.errorbar(centres[fitted], result.fractions[fitted], result.errors[fitted], fmt=".", color=style.INK)
    entries: list[tuple[Any, str]] = [((area, points[0]), "Unfolded")]
    if limits := result.upper_limits:
        marks = ax.plot(centres[list(limits)], list(limits.values()), "v", color=style.SIGNAL, clip_on=False)
        entries.append((marks[0], "95% upper limit"))
    if low := list(result.unsupported):
        marks = ax.plot(centres[low], result.fractions[low], "o", color=style.INK, mfc="none", ms=13, clip_on=False)
        entries.append((marks[0], "Support below 1"))
    if result.components.log:
        ax.set_xscale("log")
    style.frame(ax, "" if result.edges is None else style.literal(label), "Fraction in bin")
    if result.edges is None:
        ax.set_xticks(centres, map(style.short, result.bins), rotation=30, ha="right")
        ax.set_xticks([], minor=True)
    ax.set_xlim(edges[0], edges[-1])
    ax.set_ylim(bottom=0)
    style.legend(ax, entries)


def draw_binning_bias(result: BinningBias, ax: Axes, *, label: str = "True value") -> None:
    """Both fits, and below them each bin's shift in errors."""
    edges, centres = result.edges, 0.5 * (result.edges[:-1] + result.edges[1:])
    flat = ax.errorbar(centres, result.flat, result.error, 0.5 * np.diff(edges), fmt=".", color=style.INK)
    hats = ax.stairs(result.hat, edges, color=style.BACKGROUNDS[0], linewidth=1.5)
    panel = style.panel_below(ax)
    band = panel.axhspan(-FLAG, FLAG, color=style.BACKGROUNDS[3], alpha=0.3, linewidth=0)
    for k, z in enumerate(result.z):
        if z is not None:
            panel.plot(centres[k], z, "o", color=style.SIGNAL if k in result.flagged else style.INK)
    reach = 1.4 * max(FLAG, *(abs(z or 0.0) for z in result.z))
    panel.set_ylim(-reach, reach)
    ax.set_xlim(edges[0], edges[-1])
    ax.set_ylim(bottom=0)
    style.frame(ax, "", "Fraction in bin")
    style.frame(panel, style.literal(label), "z")
    style.legend(ax, [(flat, "Flat bins"), (hats, "Hats"), (band, f"|z| < {FLAG:g}")])

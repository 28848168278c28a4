"""An unfolded spectrum and its binning bias."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from hepfit.plots import style
from hepfit.results import Array
from hepfit.studies.unfolding.bias import FLAG, BinningBias
from hepfit.studies.unfolding.result import Unfolding


def _axis(ax: Axes, edges: Array, log: bool) -> Array:
    """Span the bins, and return their centres."""
    if log:
        ax.set_xscale("log")
        decades = np.log10(edges[-1] / edges[0])
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlim(edges[0], edges[-1])
    return np.sqrt(edges[:-1] * edges[1:]) if log else 0.5 * (edges[:-1] + edges[1:])


def draw_unfolding(result: Unfolding, ax: Axes, *, label: str = "True value") -> None:
    """The fractions with their errors, and limits for those at zero."""
    edges, fitted = result.components.edges, result.fractions > 0
    centres = _axis(ax, edges, result.components.log)
    area = ax.stairs(result.fractions, edges, fill=True, color=style.BACKGROUNDS[0], alpha=0.5)
    points = ax.errorbar(centres[fitted], result.fractions[fitted], result.errors[fitted], fmt=".", color=style.INK)
    entries: list[tuple[Any, str]] = [((area, points[0]), "Unfolded")]
    if limits := result.upper_limits:
        marks = ax.plot(centres[list(limits)], list(limits.values()), "v", color=style.SIGNAL, clip_on=False)
        entries.append((marks[0], "95% upper limit"))
    if low := list(result.unsupported):
        marks = ax.plot(centres[low], result.fractions[low], "o", color=style.INK, mfc="none", ms=13, clip_on=False)
        entries.append((marks[0], "Support below 1"))
    style.frame(ax, "" if result.edges is None else style.literal(label), "Fraction in bin")
    if result.edges is None:
        ax.set_xticks(centres, map(style.short, result.bins), rotation=30, ha="right")
        ax.tick_params(axis="x", pad=9)
        ax.set_xticks([], minor=True)
    ax.set_ylim(bottom=0)
    style.legend(ax, entries)


def draw_binning_bias(result: BinningBias, ax: Axes, *, label: str = "True value") -> None:
    """Both fits, and below them each bin's shift in errors."""
    edges, centres = result.edges, _axis(ax, result.edges, result.log)
    flat = ax.errorbar(
        centres, result.flat, result.error, [centres - edges[:-1], edges[1:] - centres], fmt=".", color=style.INK
    )
    hats = ax.stairs(result.hat, edges, color=style.BACKGROUNDS[0], linewidth=1.5)
    panel = style.panel_below(ax)
    band = panel.axhspan(-FLAG, FLAG, color=style.BACKGROUNDS[3], alpha=0.3, linewidth=0)
    for k, z in enumerate(result.z):
        if z is not None:
            panel.plot(centres[k], z, "o", color=style.SIGNAL if k in result.flagged else style.INK)
    reach = 1.4 * max(FLAG, *(abs(z or 0.0) for z in result.z))
    panel.set_ylim(-reach, reach)
    ax.set_ylim(bottom=0)
    style.frame(ax, "", "Fraction in bin")
    style.frame(panel, style.literal(label), "z")
    style.legend(ax, [(flat, "Flat bins"), (hats, "Hats"), (band, f"|z| < {FLAG:g}")])

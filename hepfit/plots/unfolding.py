"""An unfolded spectrum and its binning bias."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from hepfit.plots import histograms, style
from hepfit.plots.style import LegendEntry
from hepfit.plots.text import short, typeset
from hepfit.results import Array
from hepfit.studies.unfolding.bias import FLAG, BinningBias
from hepfit.studies.unfolding.result import Unfolding


def _axis(ax: Axes, edges: Array, log: bool) -> Array:
    """Span the bins, and return their centres. mplhep would put points off centre on a logarithmic axis."""
    if not log:
        ax.set_xlim(edges[0], edges[-1])
        return histograms.centres(edges)
    ax.set_xscale("log")
    decades = np.log10(edges[-1] / edges[0])
    ticks_in_decade = (1, 2, 5) if decades < 3 else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=ticks_in_decade))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlim(edges[0], edges[-1])
    return np.sqrt(edges[:-1] * edges[1:])


def draw_unfolding(result: Unfolding, ax: Axes, *, label: str = "True value") -> None:
    """The fractions with their errors, and limits for those at zero."""
    edges = result.components.edges
    fractions = result.fractions
    centres = _axis(ax, edges, result.components.log)
    area = histograms.filled(ax, edges, fractions, style.BACKGROUNDS[0], alpha=0.5)
    positive = fractions > 0
    points = ax.errorbar(centres[positive], fractions[positive], result.errors[positive], fmt=".", color=style.INK)
    dots, _caps, _bars = points
    entries: list[LegendEntry] = [((area, dots), "Unfolded")]
    limits = result.upper_limits
    if limits:
        (arrows,) = ax.plot(centres[list(limits)], list(limits.values()), "v", color=style.SIGNAL, clip_on=False)
        entries.append((arrows, "95% upper limit"))
    weak = list(result.unsupported)
    if weak:
        (rings,) = ax.plot(
            centres[weak], fractions[weak], "o", color=style.INK, markerfacecolor="none", markersize=13, clip_on=False
        )
        entries.append((rings, "Support below 1"))
    style.frame(ax, "" if result.edges is None else typeset(label), "Fraction in bin")
    if result.edges is None:
        ax.set_xticks(centres, [short(name) for name in result.bins], rotation=30, ha="right")
        ax.tick_params(axis="x", pad=9)
        ax.set_xticks([], minor=True)
    ax.set_ylim(bottom=0)
    style.legend(ax, entries)


def draw_binning_bias(result: BinningBias, ax: Axes, *, label: str = "True value") -> None:
    """Both fits, and below them each bin's shift in errors."""
    edges = result.edges
    centres = _axis(ax, edges, result.log)
    to_edges = [centres - edges[:-1], edges[1:] - centres]
    flat = ax.errorbar(centres, result.flat, yerr=result.error, xerr=to_edges, fmt=".", color=style.INK)
    hats = histograms.steps(ax, edges, result.hat, closed=True, color=style.BACKGROUNDS[0], linewidth=1.5)
    panel = style.panel_below(ax)
    band = panel.axhspan(-FLAG, FLAG, color=style.BACKGROUNDS[3], alpha=0.3, linewidth=0)
    largest = FLAG
    for index, z in enumerate(result.z):
        if z is not None:
            colour = style.SIGNAL if index in result.flagged else style.INK
            panel.plot(centres[index], z, "o", color=colour)
            largest = max(largest, abs(z))
    reach = 1.4 * largest
    panel.set_ylim(-reach, reach)
    ax.set_ylim(bottom=0)
    style.frame(ax, "", "Fraction in bin")
    style.frame_panel(panel, typeset(label), "z")
    style.legend(ax, [(flat, "Flat bins"), (hats, "Hats"), (band, f"|z| < {FLAG:g}")])

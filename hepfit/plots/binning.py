"""A choice of bins."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter

from hepfit.plots import histograms, style
from hepfit.plots.text import typeset
from hepfit.results import number
from hepfit.studies.binning import Binning

MOST_MARKED_BINS = 40
"""The edges of more bins than this get no lines."""


def draw_binning(binning: Binning, ax: Axes) -> None:
    """The predictions as densities and, below, the simulated events in each bin, where they are known."""
    edges = binning.edges
    widths = np.diff(edges)
    blue, red = style.BACKGROUNDS[0], style.SIGNAL
    histograms.stack(ax, edges, [binning.background / widths, binning.signal / widths], [blue, red])
    if len(widths) <= MOST_MARKED_BINS:
        for edge in edges[1:-1]:
            ax.axvline(edge, color="grey", linewidth=0.5)
    ax.set_xlim(edges[0], edges[-1])
    style.legend(ax, [(Patch(color=red), "Signal"), (Patch(color=blue), "Background")])

    x_label = typeset(binning.label)
    significance = number(binning.significance, 3)
    title = f"{len(widths)} bins: {significance} sigma expected, {binning.significance_lost:.1%} lost"
    is_known = np.isfinite(binning.effective_events)
    if not is_known.any():
        style.frame(ax, x_label, "Events per unit", title)
        return
    style.frame(ax, "", "Events per unit", title)
    panel = style.panel_below(ax)
    histograms.steps(panel, edges, np.where(is_known, binning.effective_events, np.nan), color=style.INK, linewidth=1)
    panel.set_yscale("log")
    # The panel is too low for labels between the powers of ten, so it spans at least one of those.
    positive = binning.effective_events[is_known & (binning.effective_events > 0)]
    if len(positive):
        panel.set_ylim(positive.min() / 4, positive.max() * 4)
    panel.yaxis.set_minor_formatter(NullFormatter())
    style.frame_panel(panel, x_label, "Simulated")

"""A choice of bins."""

import numpy as np
from matplotlib.axes import Axes

from hepfit.plots import style
from hepfit.results import number
from hepfit.studies.binning import Binning


def draw_binning(binning: Binning, ax: Axes) -> None:
    """The predictions as densities and, below, the simulated events in each bin, where they are known."""
    edges, widths = binning.edges, np.diff(binning.edges)
    background = binning.background / widths
    below = ax.stairs(background, edges, fill=True, color=style.BACKGROUNDS[0])
    above = ax.stairs(background + binning.signal / widths, edges, baseline=background, fill=True, color=style.SIGNAL)
    if len(widths) <= 40:
        ax.vlines(edges[1:-1], 0, 1, transform=ax.get_xaxis_transform(), color="grey", linewidth=0.5)
    ax.set_xlim(edges[0], edges[-1])
    style.legend(ax, [(above, "Signal"), (below, "Background")])
    known, label = np.isfinite(binning.effective_events), style.literal(binning.label)
    title = (
        f"{len(widths)} bins: {number(binning.significance, 3)} sigma expected, {binning.significance_lost:.1%} lost"
    )
    style.frame(ax, "" if known.any() else label, "Events per unit", title)
    if known.any():
        panel = style.panel_below(ax)
        panel.stairs(np.where(known, binning.effective_events, np.nan), edges, baseline=None, color=style.INK)
        panel.set_yscale("log")
        style.frame(panel, label, "Simulated")

"""The panel below a spectrum, which compares the data with the prediction."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from hepfit.plots import histograms, style
from hepfit.plots.bins import Spectrum
from hepfit.results import Array

RATIO_TOPS = (3.0, 7.0)
"""The ratio panel ends at the first, or goes on towards the second to hold the signal."""


class UncertaintyBand(NamedTuple):
    lower: Array
    upper: Array
    has_signal: bool = True
    """Whether it lies around the total. If not, it is the background's."""


def draw_ratio(ax: Axes, spectrum: Spectrum, reference: Array, band: UncertaintyBand | None, colour: str) -> None:
    """Data and prediction over a reference, with the signal in this colour. An arrow marks a point off the scale."""
    edges = spectrum.edges
    divisor = histograms.nan_unless_positive(reference)
    data = spectrum.counts / divisor
    prediction = spectrum.total / divisor
    errors = spectrum.errors / divisor
    errors_down, errors_up = errors

    histograms.band(ax, edges, np.ones(len(divisor)), prediction, facecolor=colour, linewidth=0, alpha=1)
    ax.axhline(1, color="grey", linewidth=1)
    ends = [data - errors_down, data + errors_up]
    if band:
        histograms.band(ax, edges, band.lower / divisor, band.upper / divisor, **style.HATCHED)
        ends += [band.lower / divisor, band.upper / divisor]
    lower, upper = _ratio_range(np.array(ends), prediction)

    is_above = (data > upper) | ((reference <= 0) & (spectrum.counts > 0))
    histograms.points(ax, edges, np.where(is_above, np.nan, data), errors, widths=not spectrum.has_even_bins)
    arrows = histograms.centres(edges)[is_above]
    near_the_top = upper - 0.06 * (upper - lower)
    ax.plot(arrows, np.full(len(arrows), near_the_top), "^", color=style.INK, markersize=5)
    ax.set_ylim(lower, upper)
    ax.locator_params(axis="y", nbins=4, prune="upper")


def _ratio_range(ends: Array, prediction: Array) -> tuple[float, float]:
    """A range about 1 that holds these ends of errors and the prediction, as far as `RATIO_TOPS` allows."""
    spread = 1.15 * style.largest_finite(np.abs(ends - 1), at_least=1e-3)
    peak = style.largest_finite(prediction, at_least=1.0)
    ceiling = np.clip(1.4 * peak, *RATIO_TOPS)
    return max(1 - spread, 0.0), min(max(1 + spread, peak), ceiling)


def pulls_of(excess: Array, errors: Array) -> Array:
    """Each point's distance from the prediction, in units of the error bar that points towards it."""
    errors_down, errors_up = errors
    return excess / histograms.nan_unless_positive(np.where(excess > 0, errors_down, errors_up))


def draw_point_pulls(ax: Axes, x: Array, pulls: Array) -> None:
    ax.axhspan(-1, 1, color="0.9", linewidth=0, zorder=0)
    ax.axhline(0, color="grey", linewidth=1)
    ax.plot(x, pulls, "o", color=style.INK, markersize=style.POINTS["markersize"])
    reach = 1.25 * style.largest_finite(np.abs(pulls), at_least=2.4)
    ax.set_ylim(-reach, reach)
    ax.locator_params(axis="y", nbins=4, symmetric=True, integer=True)

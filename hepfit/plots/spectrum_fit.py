"""The fit of one spectrum: points with Poisson errors, the fitted curves, and the pulls."""

import math
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepfit.errors import HepfitError
from hepfit.model.rounding import Rounding
from hepfit.plots import style
from hepfit.plots.histograms import poisson_errors
from hepfit.plots.labels import Labels
from hepfit.plots.lower_panels import draw_point_pulls, pulls_of
from hepfit.plots.predictions import CURVE_POINTS
from hepfit.plots.spectrum import SIDEBAND
from hepfit.plots.style import POINTS
from hepfit.plots.text import typeset, with_unit
from hepfit.results import number
from hepfit.studies.curves.spectrum_data import SpectrumData
from hepfit.studies.curves.spectrum_fit import SpectrumFit


def draw_spectrum_fit(
    fit: SpectrumFit, ax: Axes, labels: Labels, *, bins: int | None = None, log: bool = False, label: str = ""
) -> None:
    """`bins` is the number of bins that an unbinned fit's events are shown in; `label` is the axis title."""
    data = fit._form.data
    if bins is not None and not (data.is_unbinned and isinstance(bins, int | np.integer) and bins > 0):
        raise HepfitError(f"bins = {bins!r}: only an unbinned fit takes `bins`, as a positive whole number")
    regions = data.regions
    if data.histogram.events is not None:
        bins = bins or 10 * int(np.clip(math.sqrt(len(data.histogram.events)) / 10, 2, 10))
        rounding = Rounding.of(data.histogram.events)
        even = np.linspace(*fit.range, bins + 1)
        if rounding:
            even = rounding.even_edges(fit.range, bins)
        data = SpectrumData(data.histogram.refilled(even), data.outside)
    edges, counts = data.histogram.edges, data.histogram.values
    centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    errors = np.sqrt([data.variances] * 2) if fit.weighted else poisson_errors(counts)
    width = float(widths[0] if data.is_unbinned else widths.min())
    points = ax.errorbar(centres, counts * width / widths, errors * width / widths, **POINTS)

    fine = np.linspace(*fit.range, CURVE_POINTS + 1)
    x = (fine[1:] + fine[:-1]) / 2
    curves = {name: events * width / np.diff(fine) for name, events in fit.expected(fine).items()}
    total = np.sum(list(curves.values()), axis=0)
    entries: list[tuple[Any, str]] = [(points, "Data"), (ax.plot(x, total, color=style.SIGNAL, zorder=1.8)[0], "Fit")]
    for (name, curve), colour in zip(curves.items() if len(curves) > 1 else (), cycle(style.BACKGROUNDS)):
        (line,) = ax.plot(x, curve, "--", color=labels.look(name).colour or colour, zorder=1.7)
        entries.append((line, labels.sample(name)))
    if data.is_unbinned and regions != [fit.range]:
        shades = [ax.axvspan(*region, **SIDEBAND) for region in regions]
        entries.append((shades[0], "Side-bands"))

    excess = counts - np.sum(list(fit.expected(edges).values()), axis=0)
    panel = style.panel_below(ax)
    draw_point_pulls(panel, centres, pulls_of(excess, errors))
    label = label or data.histogram.label or "x"
    style.frame_panel(panel, typeset(label), "Pull")
    style.frame(ax, "", f"Events / {with_unit(number(width, 3), label)}", fit._title)
    style.legend(ax, entries)
    ax.set_xlim(*fit.range)
    if log:
        ax.set_yscale("log")
        ax.set_ylim(0.3 * np.min(counts * width / widths, where=counts > 0, initial=np.inf), 2 * ax.dataLim.y1)
    else:
        ax.set_ylim(bottom=np.min(counts * width / widths, where=counts < 0, initial=0.0) * 1.5)

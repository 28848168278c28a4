"""Likelihood scans and CLs curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hepfit.inference.fits.scan import Scan
from hepfit.inference.hypothesis_tests.limits import UpperLimit
from hepfit.plots import style
from hepfit.plots.labels import Labels
from hepfit.plots.style import LegendEntry
from hepfit.plots.text import stacked
from hepfit.results import Array, number

RISE = r"$-2\,\Delta\ln L$"
ONE_SIGMA_BAND, TWO_SIGMA_BAND = r"Expected $\pm 1\sigma$", r"Expected $\pm 2\sigma$"
CLS = r"CL$_\mathrm{s}$"
CONTOURS = {0.683: "#2c5fc4", 0.954: "#8fb4fd", 0.997: "#d9e6fe"}
"""The colour for each confidence level."""
HIGHEST_RISE = 100.0
"""Contours take this in place of more, or of infinity."""


def draw_scan(scan: Scan, ax: Axes, labels: Labels) -> None:
    """The profile likelihood of one parameter with its interval, or the contours of two."""
    if len(scan.names) == 1:
        _profile(scan, ax)
        (interval,) = scan.intervals
        style.add_notes(ax, [f"{labels.parameter(interval.name)} = {stacked(interval)}"])
        y_label = RISE
    else:
        _contours(scan, ax)
        y_label = labels.parameter(scan.names[1])
    title = ",  ".join(f"{labels.parameter(interval.name)} = {interval}" for interval in scan.intervals)
    style.frame(ax, labels.parameter(scan.names[0]), y_label, title)


def _profile(scan: Scan, ax: Axes) -> None:
    (interval,) = scan.intervals
    order = np.argsort(scan.values)
    (curve,) = ax.plot(scan.values[order], scan.twice_delta_nll[order], color=style.INK)
    ax.margins(x=0)
    left, right = ax.get_xlim()
    for piece in interval.pieces:
        band = ax.fill_between(np.clip(piece, left, right), 0, 1, color=CONTOURS[0.997], linewidth=0, zorder=0)
    ax.set_xlim(left, right)
    _, top = ax.get_ylim()
    top = max(top, 1.2)  # above the line of 1 sigma
    ax.set_ylim(0, top)
    entries: list[LegendEntry] = [(curve, "Profile likelihood"), (band, "68% CL")]
    for sigmas in (1, 2):
        if sigmas**2 < top:
            style.sigma_line(ax, sigmas**2, sigmas, "grey")
    style.legend(ax, entries)


def _contours(scan: Scan, ax: Axes) -> None:
    x, y = scan.values
    if len(x) > 1 and len(y) > 1:
        levels = -2 * np.log1p(-np.array(list(CONTOURS)))  # quantiles of chi-squared with two degrees of freedom
        heights = np.minimum(scan.twice_delta_nll, HIGHEST_RISE)
        heights = heights[np.ix_(np.argsort(x), np.argsort(y))]
        # The root of the height is nearly linear between grid points, which keeps contours smooth.
        ax.contourf(np.sort(x), np.sort(y), np.sqrt(heights.T), [0, *np.sqrt(levels)], colors=list(CONTOURS.values()))
    (best,) = ax.plot(*scan.best, "+", color=style.INK, markersize=12, markeredgewidth=2)
    entries: list[LegendEntry] = [(best, "Best fit")]
    if scan.nominal and min(x) <= scan.nominal[0] <= max(x) and min(y) <= scan.nominal[1] <= max(y):
        (nominal,) = ax.plot(*scan.nominal, "*", color=style.SIGNAL, markersize=12)
        entries.append((nominal, "Prediction"))
    for cl, colour in CONTOURS.items():
        entries.append((Patch(color=colour), f"{cl:.1%} CL"))
    style.legend(ax, entries)


def draw_expected_bands(ax: Axes, x: Array, expected: Array) -> list[LegendEntry]:
    """The median and bands of background-only experiments. `expected` has five values, -2 to +2 sigma, at each x."""
    minus_two, minus_one, median, plus_one, plus_two = expected.T
    outer = ax.fill_between(x, minus_two, plus_two, color=style.TWO_SIGMA, linewidth=0)
    inner = ax.fill_between(x, minus_one, plus_one, color=style.ONE_SIGMA, linewidth=0)
    (line,) = ax.plot(x, median, "--", color=style.INK)
    return [(line, "Expected"), (inner, ONE_SIGMA_BAND), (outer, TWO_SIGMA_BAND)]


def draw_upper_limit(limit: UpperLimit, ax: Axes, labels: Labels, *, log: bool = False) -> None:
    """CLs against the signal strength, with the bands of background-only experiments."""
    curve = limit.curve
    size = 1 - limit.cl
    entries = draw_expected_bands(ax, curve.values, curve.expected)
    entries.append((ax.axhline(size, color=style.SIGNAL, linewidth=1), f"{CLS} = {size:.3g}"))

    poi = labels.parameter(limit.poi)
    _, _, median, _, _ = limit.expected
    sign = "<" if limit.side == "upper" else ">"
    notes = [f"Expected: {poi} {sign} {number(median, 3)}"]
    if curve.observed is not None:
        (observed,) = ax.plot(curve.values, curve.observed, color=style.INK)
        entries.insert(0, (observed, "Observed"))
        ax.plot(limit.observed, size, "o", color=style.SIGNAL)
        notes.insert(0, f"Observed: {poi} {sign} {number(limit.observed, 3)}")
    notes[0] += f" at {100 * limit.cl:g}% CL"
    style.add_notes(ax, notes)

    ax.set_xlim(curve.values.min(), curve.values.max())
    if log:
        ax.set(yscale="log", ylim=(size / 50, 1.05))
    else:
        ax.set(yscale="linear", ylim=(0, 1.05))
    style.legend(ax, entries)
    style.frame(ax, poi, CLS, f"{limit.side.capitalize()} limit ({limit.method})")

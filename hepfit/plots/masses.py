"""The local p-value and the limit against mass."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hepfit.errors import HepfitError, choose
from hepfit.inference.normal import log_tail, sigmas
from hepfit.plots import style
from hepfit.plots.curves import draw_expected_bands
from hepfit.results import Array, number
from hepfit.studies.signal_scans.mass_scan import MassScan

SMALLEST = -300.0
"""log10 of the least p-value that an axis can show."""
BELOW_THREE_SIGMA = -3.2
"""log10 of a p-value that the axis always reaches."""
MOST_DOTS = 60
WIDE_RANGE = 20
"""Limits that differ by more than this factor get a logarithmic axis."""


def draw_mass_scan(scan: MassScan, ax: Axes, *, show: str = "p_value", log: bool | None = None) -> None:
    """`show` is "p_value" or "limit". `log` sets the limits' scale, which by default follows their range."""
    choose("figure of a mass scan", show, ("p_value", "limit"))
    if show == "p_value":
        _p_values(scan, ax)
        y_label = "Local $p_0$"
        title = _title_of_p_values(scan)
    else:
        _limits(scan, ax, log)
        y_label = f"Upper limit on {style.short(scan.poi)}"
        title = f"{number(100 * scan.cl)}% CLs upper limits, {scan.describe(scan.limit_methods)}"
    ax.margins(x=0)
    style.frame(ax, style.literal(scan.label), y_label, title)


def _observed_line(ax: Axes, masses: Array, values: Array) -> Line2D:
    marker = "o" if len(masses) <= MOST_DOTS else ""
    (line,) = ax.plot(masses, values, marker=marker, markersize=3, color=style.INK)
    return line


def _log10_p_value(significance: float) -> float:
    return float(log_tail(significance) / np.log(10))


def _p_values(scan: MassScan, ax: Axes) -> None:
    expected = np.maximum([_log10_p_value(z) for z in scan.expected_significances], SMALLEST)
    (line,) = ax.plot(scan.masses, 10**expected, "--", color=style.BACKGROUNDS[0])
    entries = [(line, f"Expected for\n{style.short(scan.poi)} = 1")]
    least = expected.min()
    if scan.has("p_values"):
        observed = np.maximum(scan.log10_p_values, SMALLEST)
        entries.insert(0, (_observed_line(ax, scan.masses, 10**observed), "Observed"))
        least = min(least, observed.min())
    bottom = min(1.08 * least, BELOW_THREE_SIGMA)
    ax.set(yscale="log", ylim=(10 ** max(bottom, SMALLEST - 5), 1.0))
    _sigma_lines(ax, bottom)
    style.legend(ax, entries).set_bbox_to_anchor((1.05, 1.0))  # beyond the lines' labels


def _sigma_lines(ax: Axes, bottom: float) -> None:
    """A line at each whole significance that has room for its label, down to a p-value of 10^bottom."""
    label_height = 0.05 * abs(bottom)
    previous = 0.0
    for z in range(1, int(sigmas(bottom * np.log(10))) + 1):
        height = _log10_p_value(z)
        if previous - height > label_height and height - bottom > label_height / 2:
            previous = height
            ax.axhline(10**height, color=style.SIGNAL, linestyle=":", linewidth=0.8, zorder=1)
            beside = ax.get_yaxis_transform()
            label = rf"${z}\sigma$"
            ax.text(1.01, 10**height, label, transform=beside, va="center", color=style.SIGNAL, fontsize="small")


def _title_of_p_values(scan: MassScan) -> str:
    if not scan.has("p_values"):
        return "Expected local p-value"
    excess = scan.look_elsewhere
    if not excess:
        peak = int(np.argmin(scan.log10_p_values))
        return f"Local {scan.significances[peak]:.2f} sigma at {scan.masses[peak]:g}"
    best = excess.by_toys or excess.gross_vitells
    local = f"Local {excess.local_significance:.2f} sigma at {excess.mass:g}"
    return f"{local}, global {best.significance:.2f} ({best.method})"


def _limits(scan: MassScan, ax: Axes, log: bool | None) -> None:
    expected = scan.expected_limits
    if expected is None:
        raise HepfitError("this scan has no limits to draw; run it without limits=False")
    masses = scan.masses
    if len(masses) == 1:  # a band needs a width
        masses = masses + np.array([-0.5, 0.5])
        expected = np.repeat(expected, 2, axis=0)
    entries = draw_expected_bands(ax, masses, expected)
    if scan.has("limits") and scan.limits is not None:
        entries.insert(0, (_observed_line(ax, scan.masses, scan.limits), "Observed"))

    if log is None:
        log = expected.max() > WIDE_RANGE * expected.min()
    if log:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)
    lower, upper = ax.get_ylim()
    if lower < 1 < upper:
        entries.append((ax.axhline(1, color=style.SIGNAL, linewidth=1), f"{style.short(scan.poi)} = 1"))
    style.legend(ax, entries)

"""The local p-value and the limit against mass."""

from typing import Unpack

import numpy as np
from matplotlib.axes import Axes

from hepfit.errors import choose
from hepfit.inference.normal import log_tail, sigmas
from hepfit.plots import style
from hepfit.plots.labels import Labels
from hepfit.plots.mass_limits import MassOptions, draw_limits, observed_line
from hepfit.plots.text import checked_text, typeset
from hepfit.results import number
from hepfit.studies.signal_scans.mass_scan import MassScan

SMALLEST = -300.0
"""log10 of the least p-value that an axis can show."""
BELOW_THREE_SIGMA = -3.2
"""log10 of a p-value that the axis always reaches."""


def draw_mass_scan(
    scan: MassScan, ax: Axes, labels: Labels, *, show: str = "p_value", **options: Unpack[MassOptions]
) -> None:
    """`show` is "p_value" or "limit"."""
    choose("figure of a mass scan", show, ("p_value", "limit"))
    x_label = checked_text(options.get("mass_label", labels.parameters.get(scan.label, scan.label)), "`mass_label`")
    if show == "p_value":
        _p_values(scan, ax, labels)
        y_label = "Local $p_0$"
        title = _title_of_p_values(scan)
    else:
        y_label = draw_limits(scan, ax, labels, options | {"mass_label": x_label})
        title = f"{number(100 * scan.cl)}% CLs upper limits, {scan.describe(scan.limit_methods)}"
    ax.margins(x=0)
    if len(scan.masses) > 1:
        ax.set_xlim(scan.masses.min(), scan.masses.max())
    style.frame(ax, typeset(x_label), y_label, title)


def _log10_p_value(significance: float) -> float:
    return float(log_tail(significance) / np.log(10))


def _p_values(scan: MassScan, ax: Axes, labels: Labels) -> None:
    expected = np.maximum([_log10_p_value(z) for z in scan.expected_significances], SMALLEST)
    (line,) = ax.plot(scan.masses, 10**expected, "--", color=style.BACKGROUNDS[0])
    entries = [(line, f"Expected, {labels.parameter(scan.poi)} = 1")]
    least = expected.min()
    if scan.has("p_values"):
        observed = np.maximum(scan.log10_p_values, SMALLEST)
        entries.insert(0, (observed_line(ax, scan.masses, 10**observed), "Observed"))
        least = min(least, observed.min())
    bottom = min(1.08 * least, BELOW_THREE_SIGMA)
    style.scale_probabilities(ax, 10 ** max(bottom, SMALLEST - 5))
    _sigma_lines(ax, bottom)
    style.legend(ax, entries)


def _sigma_lines(ax: Axes, bottom: float) -> None:
    """A line at each whole significance that has room for its label, down to a p-value of 10^bottom."""
    label_height = 0.06 * abs(bottom)
    previous = 0.0
    for z in range(1, int(sigmas(bottom * np.log(10))) + 1):
        height = _log10_p_value(z)
        if previous - height > label_height and height - bottom > label_height / 2:
            previous = height
            style.sigma_line(ax, 10**height, z, style.SIGNAL)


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

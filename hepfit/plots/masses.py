"""The local p-value and the limit against mass."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepfit.errors import HepfitError, choose
from hepfit.inference.normal import log_tail, sigmas
from hepfit.plots import style
from hepfit.results import number
from hepfit.studies.signal_scans.mass_scan import MassScan

SMALLEST = -300.0
"""log10 of the least p-value that an axis can show."""


def draw_mass_scan(scan: MassScan, ax: Axes, *, show: str = "p_value", log: bool | None = None) -> None:
    """`show` is "p_value" or "limit". `log` sets the limits' scale, which by default follows their range."""
    choose("figure of a mass scan", show, ("p_value", "limit"))
    y_label, title = _p_values(scan, ax) if show == "p_value" else _limits(scan, ax, log)
    ax.margins(x=0)
    style.frame(ax, style.literal(scan.label), y_label, title)


def _dots(scan: MassScan) -> dict[str, Any]:
    return {"marker": "o" if len(scan.masses) <= 60 else "", "markersize": 3, "color": style.INK}


def _p_values(scan: MassScan, ax: Axes) -> tuple[str, str]:
    expected = np.maximum([log_tail(z) / np.log(10) for z in scan.expected_significances], SMALLEST)
    (line,) = ax.plot(scan.masses, 10**expected, "--", color=style.BACKGROUNDS[0])
    entries, least = [(line, f"Expected for\n{style.short(scan.poi)} = 1")], expected.min()
    title = "Expected local p-value"
    if scan.has("p_values"):
        observed = np.maximum(scan.log10_p_values, SMALLEST)
        entries.insert(0, (ax.plot(scan.masses, 10**observed, **_dots(scan))[0], "Observed"))
        least, peak = min(least, observed.min()), int(np.argmin(observed))
        title = f"Local {scan.significances[peak]:.2f} sigma at {scan.masses[peak]:g}"
        if found := scan.look_elsewhere:
            best = found.by_toys or found.gross_vitells
            title = f"Local {found.local_significance:.2f} sigma at {found.mass:g}"
            title += f", global {best.significance:.2f} ({best.method})"
    bottom = min(1.08 * least, -3.2)
    ax.set(yscale="log", ylim=(10 ** max(bottom, SMALLEST - 5), 1.0))
    reach = int(sigmas(bottom * np.log(10)))
    last = 0.0
    for z in range(1, reach + 1):
        height = log_tail(z) / np.log(10)
        if last - height > -0.05 * bottom and height > 0.975 * bottom:  # room for its label
            last = height
            ax.axhline(10**height, color=style.SIGNAL, linestyle=":", linewidth=0.8, zorder=1)
            label, beside = rf"${z}\sigma$", ax.get_yaxis_transform()
            ax.text(1.01, 10**height, label, transform=beside, va="center", color=style.SIGNAL, fontsize="small")
    style.legend(ax, entries)
    if box := ax.get_legend():
        box.set_bbox_to_anchor((1.05, 1.0))
    return "Local $p_0$", title


def _limits(scan: MassScan, ax: Axes, log: bool | None) -> tuple[str, str]:
    if (expected := scan.expected_limits) is None:
        raise HepfitError("this scan has no limits to draw; run it without limits=False")
    masses = scan.masses
    if len(masses) == 1:  # a band needs a width
        masses, expected = masses + np.array([-0.5, 0.5]), expected[[0, 0]]
    two = ax.fill_between(masses, expected[:, 0], expected[:, 4], color=style.TWO_SIGMA, linewidth=0)
    one = ax.fill_between(masses, expected[:, 1], expected[:, 3], color=style.ONE_SIGMA, linewidth=0)
    (median,) = ax.plot(masses, expected[:, 2], "--", color=style.INK)
    entries = [(median, "Expected"), (one, "68% expected"), (two, "95% expected")]
    if scan.has("limits") and scan.limits is not None:
        entries.insert(0, (ax.plot(scan.masses, scan.limits, **_dots(scan))[0], "Observed"))
    if expected.max() > 20 * expected.min() if log is None else log:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)
    poi, (lower, upper) = style.short(scan.poi), ax.get_ylim()
    if lower < 1 < upper:
        entries.append((ax.axhline(1, color=style.SIGNAL, linewidth=1), f"{poi} = 1"))
    style.legend(ax, entries)
    return f"Upper limit on {poi}", f"{number(100 * scan.cl)}% CLs upper limits, {scan.describe(scan.limit_methods)}"

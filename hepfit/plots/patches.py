"""The exclusion contour of a patch set."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hepfit.plots import style
from hepfit.results import number
from hepfit.studies.signal_scans.patch_scan import PatchScan


def draw_patch_scan(scan: PatchScan, ax: Axes) -> None:
    """The contours where the patches cover a plane, and otherwise each one's CLs."""
    x_label, y_label = _contours(scan, ax) if scan.spans_plane else _each(scan, ax)
    title = f"{number(100 * scan.cl)}% CLs exclusion, {', '.join(sorted(set(scan.methods)))}"
    style.frame(ax, style.literal(x_label), style.literal(y_label), title)


def _contours(scan: PatchScan, ax: Axes) -> tuple[str, str]:
    entries: list[tuple[Any, str]] = []
    for width, colour, label in ((2, style.TWO_SIGMA, "95% expected"), (1, style.ONE_SIGMA, "68% expected")):
        (x, y, lucky), (_, _, unlucky) = scan.margin(f"expected-{width}"), scan.margin(f"expected+{width}")
        ax.contourf(x, y, np.ma.masked_invalid(np.minimum(lucky, -unlucky)), [0, 100], colors=[colour])
        entries.insert(0, (Patch(color=colour), label))
    dashes: Any
    for curve, colour, dashes in (("expected", style.INK, "--"), ("observed", style.SIGNAL, "-")):
        if curve == "expected" or scan.has("cls"):
            for line in scan.contour(curve):
                ax.plot(*line.T, color=colour, linestyle=dashes)
            entries.insert(0, (Line2D([], [], color=colour, linestyle=dashes), curve.capitalize()))
    (x_label, x), (y_label, y) = scan.axes.items()
    cls, excluded = (scan.cls, "Excluded") if scan.has("cls") else (scan.expected_cls[:, 2], "Expected excluded")
    for chosen, marker, face, label in (
        (cls < 1 - scan.cl, "o", style.INK, excluded),
        (cls >= 1 - scan.cl, "o", "white", "Not excluded"),
        (np.isnan(cls), "x", style.INK, "Fit failed"),
    ):
        if chosen.any():
            dots = ax.plot(x[chosen], y[chosen], marker, color=style.INK, markerfacecolor=face, markersize=3.5)
            entries.append((dots[0], label))
    ax.use_sticky_edges = False
    ax.margins(0.04)
    style.legend(ax, entries)
    return x_label, y_label


def _each(scan: PatchScan, ax: Axes) -> tuple[str, str]:
    x_label, x = next(iter(scan.axes.items())) if len(scan.axes) == 1 else ("patch", np.arange(len(scan.names)))
    if len(scan.axes) != 1 and len(x) <= 30:
        ax.set_xticks(x, [style.short(name) for name in scan.names], rotation=90)
    expected = scan.expected_cls.T
    two = ax.vlines(x, expected[0], expected[4], color=style.TWO_SIGMA, linewidth=6)
    one = ax.vlines(x, expected[1], expected[3], color=style.ONE_SIGMA, linewidth=6)
    (median,) = ax.plot(x, expected[2], "_", color=style.INK, markersize=10)
    level = ax.axhline(1 - scan.cl, color=style.SIGNAL, linewidth=1)
    entries = [(median, "Expected"), (one, "68% expected"), (two, "95% expected"), (level, f"CLs = {1 - scan.cl:g}")]
    if scan.has("cls"):
        entries.insert(0, (ax.plot(x, scan.cls, "o", color=style.INK, markersize=3)[0], "Observed"))
    ax.set_yscale("log")
    style.legend(ax, entries)
    return x_label, "CLs"

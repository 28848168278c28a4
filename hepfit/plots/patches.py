"""The exclusion contour of a patch set."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hepfit.plots import style
from hepfit.plots.curves import ONE_SIGMA_BAND, TWO_SIGMA_BAND
from hepfit.plots.labels import Labels
from hepfit.plots.style import LegendEntry, Look
from hepfit.plots.text import short
from hepfit.results import number
from hepfit.studies.signal_scans.patch_scan import PatchScan

MOST_NAMED_PATCHES = 30
FAR = 100
"""More sigmas than any margin has."""


def draw_patch_scan(scan: PatchScan, ax: Axes, labels: Labels) -> None:
    """The contours where the patches cover a plane, and otherwise each one's CLs."""
    if scan.spans_plane:
        _contours(scan, ax)
        x_label, y_label = scan.axes
    else:
        _each_patch(scan, ax)
        x_label = next(iter(scan.axes)) if len(scan.axes) == 1 else "patch"
        y_label = "CLs"
    title = f"{number(100 * scan.cl)}% CLs exclusion, {', '.join(sorted(set(scan.methods)))}"
    style.frame(ax, labels.parameter(x_label), labels.parameter(y_label), title)
    style.add_notes(ax, [f"Limits at {number(100 * scan.cl)}% CL"])


def _contours(scan: PatchScan, ax: Axes) -> None:
    outer = _expected_band(scan, ax, 2, style.TWO_SIGMA)
    inner = _expected_band(scan, ax, 1, style.ONE_SIGMA)
    median = _contour(scan, ax, "expected", {"color": style.INK, "linestyle": "--"})
    entries: list[LegendEntry] = [(median, "Expected"), (inner, ONE_SIGMA_BAND), (outer, TWO_SIGMA_BAND)]
    if scan.has("cls"):
        observed = _contour(scan, ax, "observed", {"color": style.SIGNAL, "linestyle": "-"})
        entries.insert(0, (observed, "Observed"))
    entries += _mark_patches(scan, ax)
    ax.use_sticky_edges = False
    ax.margins(0.04)
    style.legend(ax, entries)


def _expected_band(scan: PatchScan, ax: Axes, sigmas: int, colour: str) -> Patch:
    """Fill what a lucky experiment excludes and an unlucky one does not. Returns its key for the legend."""
    x, y, lucky = scan.margin(f"expected-{sigmas}")
    _, _, unlucky = scan.margin(f"expected+{sigmas}")
    depth_in_band = np.ma.masked_invalid(np.minimum(lucky, -unlucky))
    ax.contourf(x, y, depth_in_band, [0, FAR], colors=[colour])
    return Patch(color=colour)


def _contour(scan: PatchScan, ax: Axes, curve: str, look: Look) -> Line2D:
    """Returns its key for the legend."""
    for piece in scan.contour(curve):
        x, y = piece.T
        ax.plot(x, y, **look)
    return Line2D([], [], **look)


def _mark_patches(scan: PatchScan, ax: Axes) -> list[LegendEntry]:
    x, y = scan.axes.values()
    if scan.has("cls"):
        cls = scan.cls
        excluded = "Excluded"
    else:
        _, _, cls, _, _ = scan.expected_cls.T
        excluded = "Expected excluded"
    kinds = [
        (excluded, cls < 1 - scan.cl, "o", style.INK),
        ("Not excluded", cls >= 1 - scan.cl, "o", "white"),
        ("Fit failed", np.isnan(cls), "x", style.INK),
    ]
    entries: list[LegendEntry] = []
    for label, chosen, marker, face in kinds:
        if chosen.any():
            (dots,) = ax.plot(x[chosen], y[chosen], marker, color=style.INK, markerfacecolor=face, markersize=3.5)
            entries.append((dots, label))
    return entries


def _each_patch(scan: PatchScan, ax: Axes) -> None:
    if len(scan.axes) == 1:
        (x,) = scan.axes.values()
    else:
        x = np.arange(len(scan.names), dtype=float)
        if len(x) <= MOST_NAMED_PATCHES:
            ax.set_xticks(x, [short(name) for name in scan.names], rotation=90)
    minus_two, minus_one, median, plus_one, plus_two = scan.expected_cls.T
    outer = ax.vlines(x, minus_two, plus_two, color=style.TWO_SIGMA, linewidth=6)
    inner = ax.vlines(x, minus_one, plus_one, color=style.ONE_SIGMA, linewidth=6)
    (dashes,) = ax.plot(x, median, "_", color=style.INK, markersize=10)
    level = ax.axhline(1 - scan.cl, color=style.SIGNAL, linewidth=1)
    entries: list[LegendEntry] = [
        (dashes, "Expected"),
        (inner, ONE_SIGMA_BAND),
        (outer, TWO_SIGMA_BAND),
        (level, f"CLs = {1 - scan.cl:g}"),
    ]
    if scan.has("cls"):
        (dots,) = ax.plot(x, scan.cls, "o", color=style.INK, markersize=3)
        entries.insert(0, (dots, "Observed"))
    ax.set_yscale("log")
    style.legend(ax, entries)

"""Likelihood scans and CLs curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hepfit.inference.fits.scan import Scan
from hepfit.inference.hypothesis_tests.limits import UpperLimit
from hepfit.plots import style
from hepfit.results import number

RISE = r"$-2\,\Delta\ln L$"
CONTOURS = {0.683: "#2c5fc4", 0.954: "#8fb4fd", 0.997: "#d9e6fe"}


def draw_scan(scan: Scan, ax: Axes) -> None:
    """The profile likelihood of one parameter with its interval, or the contours of two."""
    title = ",  ".join(f"{style.short(interval.name)} = {interval}" for interval in scan.intervals)
    if len(scan.names) == 1:
        _profile(scan, ax)
    else:
        _contours(scan, ax)
    y_label = RISE if len(scan.names) == 1 else style.short(scan.names[1])
    style.frame(ax, style.short(scan.names[0]), y_label, title)


def _profile(scan: Scan, ax: Axes) -> None:
    order, (interval,) = np.argsort(scan.values), scan.intervals
    (curve,) = ax.plot(scan.values[order], scan.twice_delta_nll[order], color=style.INK)
    ax.margins(x=0)
    left, right = ax.get_xlim()
    band = ax.axvspan(*np.clip([interval.lower, interval.upper], left, right), color=CONTOURS[0.997], zorder=0)
    ax.set_xlim(left, right)
    ax.set_ylim(0, max(ax.get_ylim()[1], 1.2))
    entries = [(curve, "Profile likelihood"), (band, "68% interval")]
    for sigmas, dashes in ((2, ":"), (1, "--")):
        if sigmas**2 < ax.get_ylim()[1]:
            entries.append((ax.axhline(sigmas**2, color="grey", linestyle=dashes), f"{sigmas} sigma"))
    style.legend(ax, entries)


def _contours(scan: Scan, ax: Axes) -> None:
    x, y = scan.values
    levels = -2 * np.log1p(-np.array(list(CONTOURS)))
    heights = np.minimum(scan.twice_delta_nll, 100.0)[np.ix_(np.argsort(x), np.argsort(y))]
    if min(heights.shape) > 1:
        # The root of the height is nearly linear between grid points, which keeps contours smooth.
        ax.contourf(np.sort(x), np.sort(y), np.sqrt(heights.T), [0, *np.sqrt(levels)], colors=[*CONTOURS.values()])
    (best,) = ax.plot(*scan.best, "+", color=style.INK, markersize=12, markeredgewidth=2)
    style.legend(ax, [(best, "Best fit"), *((Patch(color=c), f"{cl:.1%} CL") for cl, c in CONTOURS.items())])


def draw_upper_limit(limit: UpperLimit, ax: Axes, *, log: bool = False) -> None:
    """CLs against the signal strength, with the bands of background-only experiments."""
    values, observed, expected = limit.curve
    size = 1 - limit.cl
    two = ax.fill_between(values, expected[:, 0], expected[:, 4], color=style.TWO_SIGMA, linewidth=0)
    one = ax.fill_between(values, expected[:, 1], expected[:, 3], color=style.ONE_SIGMA, linewidth=0)
    (median,) = ax.plot(values, expected[:, 2], "--", color=style.INK)
    line = ax.axhline(size, color=style.SIGNAL, linewidth=1)
    entries = [
        (median, "Expected"),
        (one, "68% expected"),
        (two, "95% expected"),
        (line, f"CLs = {size:.3g}"),
    ]
    poi, expectation = style.short(limit.poi), number(limit.expected[2], 3)
    title = f"Expected: {poi} < {expectation} at {100 * limit.cl:g}% CL"
    if observed is not None:
        entries.insert(0, (ax.plot(values, observed, color=style.INK)[0], "Observed"))
        ax.plot(limit.observed, size, "o", color=style.SIGNAL)
        title = f"{poi} < {number(limit.observed, 3)} at {100 * limit.cl:g}% CL (expected {expectation})"
    ax.set(xlim=(values[0], values[-1]), yscale="log" if log else "linear", ylim=(size / 50 * log, 1.05))
    style.legend(ax, entries)
    style.frame(ax, poi, "CLs", f"{title}, {limit.method}")

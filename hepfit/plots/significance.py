"""A significance as the tail of a normal distribution."""

import math

import numpy as np
from matplotlib.axes import Axes

from hepfit.inference.hypothesis_tests.significance import Significance
from hepfit.plots import style
from hepfit.plots.labels import Labels
from hepfit.plots.style import LegendEntry
from hepfit.results import Array, number

BLUE, RED = style.BACKGROUNDS[0], style.SIGNAL
LOWEST_DENSITY = 1e-30
POINTS = 600


def unit_gaussian(z: Array | float) -> Array:
    return np.asarray(np.exp(-np.square(z) / 2) / np.sqrt(2 * np.pi))


def _p_value(result: Significance) -> str:
    """From its logarithm, which a large excess does not take out of range."""
    if not -math.inf < result.log10_p_value < -3:
        return f"$p_0$ = {number(result.p_value, 2)}"
    power = math.floor(result.log10_p_value)
    return rf"$p_0$ = {10 ** (result.log10_p_value - power):.1f} $\times\,10^{{{power}}}$"


def draw_significance(result: Significance, ax: Axes, labels: Labels) -> None:
    """By any method, the background's tail beyond the observed significance is the p-value.

    The distribution with a signal is known only where the asymptotic formulae hold: the same, about the median.
    """
    observed = result.observed if result.has() else None
    marks = [z for z in (observed, result.expected) if z is not None and np.isfinite(z)]
    highest = max([3.0, *marks])
    z = np.linspace(min([-1.0, *marks]) - 1, highest + 2, POINTS)

    (background,) = ax.plot(z, unit_gaussian(z), color=BLUE, linewidth=1.8)
    entries: list[LegendEntry] = [(background, "Background only")]
    if result.expected in marks:
        if result.method == "asymptotic" and result.statistic == "profile":
            (signal,) = ax.plot(z, unit_gaussian(z - result.expected), color=RED, linewidth=1.8)
            entries.append((signal, f"Signal, {labels.parameter(result.poi)} = 1"))
        median = ax.axvline(result.expected, color=RED, linestyle="--", linewidth=1.5)
        entries.append((median, rf"Expected: {result.expected:.2f}$\sigma$"))
    if observed in marks:
        beyond = np.linspace(observed, z[-1], POINTS)
        tail = ax.fill_between(beyond, unit_gaussian(beyond), color=BLUE, alpha=0.35, linewidth=0)
        data = ax.axvline(observed, color=style.INK, linewidth=1.5)
        entries += [(data, rf"Observed: {observed:.2f}$\sigma$"), (tail, _p_value(result))]
    elif result.has():
        style.add_notes(ax, [_p_value(result)])

    ax.set_xlim(z[0], z[-1])
    style.scale_probabilities(ax, max(float(unit_gaussian(highest + 1)), LOWEST_DENSITY))
    style.legend(ax, entries)
    style.frame(ax, r"Significance [$\sigma$]", "Probability density", f"Significance ({result.method})")

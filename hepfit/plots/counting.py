"""Counts, windows and luminosities."""

import math

import numpy as np
from matplotlib.axes import Axes

from hepfit.plots import histograms, style
from hepfit.plots.style import LegendEntry
from hepfit.plots.text import typeset
from hepfit.results import Array, number
from hepfit.results.units import unit_of
from hepfit.studies.counting.best_window import BestWindow
from hepfit.studies.counting.experiment import Counting, in_sigma
from hepfit.studies.counting.luminosity import DiscoveryLuminosity

MOST_STEPS = 120
SIGMAS_SHOWN = 4.5
"""How far the axis of counts reaches to either side."""


def draw_counting(result: Counting, ax: Axes, *, log: bool = False) -> None:
    """The distributions of the count, without and with the signal."""
    counts = _counts_shown(result)
    edges = counts + 0.5
    widths = np.diff(counts)
    alone = histograms.filled(ax, edges, result.probabilities(counts) / widths, style.BACKGROUNDS[0])
    entries: list[LegendEntry] = [(alone, "Background")]
    titles = []
    if result.signal:
        heights = result.probabilities(counts, result.signal) / widths
        outline = histograms.steps(ax, edges, heights, closed=True, color=style.SIGNAL, linewidth=2)
        expected = ax.axvline(result.expected_events or 0.0, color=style.SIGNAL, linestyle="--")
        entries += [(outline, "With signal"), (expected, f"Expected ({result.rule})")]
        titles.append(f"expected: {in_sigma(result.expected)}")
    if result.has():
        entries.append((ax.axvline(result.events, color=style.INK), "Observed"))
        titles.insert(0, f"observed: {in_sigma(result.observed, result.p_value)}")
    ax.set(xlim=(edges[0], edges[-1]), yscale="log" if log else "linear")
    style.legend(ax, entries)
    x_label = f"Events in {result.window}" if result.window else "Events"
    style.frame(ax, x_label, "Probability", ", ".join(titles).capitalize())


def _counts_shown(result: Counting) -> Array:
    """Evenly spaced counts that span both distributions and the observed count."""
    with_signal = result.background + (result.signal or 0.0)
    reach = SIGMAS_SHOWN * math.sqrt(with_signal + result.background_uncertainty**2) + 2
    lowest = result.background - reach
    highest = with_signal + reach
    if result.has():
        lowest = min(lowest, result.events)
        highest = max(highest, result.events)
    first = max(math.floor(lowest), 0)
    last = highest + 2
    step = math.ceil((last - first) / MOST_STEPS)
    return np.arange(first - 1, last + step, step)


def draw_best_window(result: BestWindow, ax: Axes) -> None:
    """The significance of the best window of each width."""
    look_elsewhere = result.look_elsewhere
    widths, significances = result.curve
    (curve,) = ax.plot(widths, significances, color=style.INK)
    label = "Observed, local" if look_elsewhere else f"Expected ({result.by})"
    entries = [(curve, label)]
    if result.local_significance is not None:
        (best,) = ax.plot(result.width, result.local_significance, "o", color=style.SIGNAL)
        entries.append((best, "Best"))
    title = f"Best window {result.window}: {in_sigma(result.significance)}"
    if look_elsewhere:
        title += " global"
        if look_elsewhere.significance is not None:
            level = ax.axhline(look_elsewhere.significance, color=style.SIGNAL, linestyle="--")
            entries.append((level, "Best, global"))
    ax.set_xlim(left=0)
    style.legend(ax, entries)
    unit = typeset(unit_of(result.label))
    x_label = f"Window width [{unit}]" if unit else "Window width"
    style.frame(ax, x_label, "Significance [sigma]", title)


def draw_discovery_luminosity(result: DiscoveryLuminosity, ax: Axes) -> None:
    """The expected significance against the luminosity."""
    factors, significances = result.curve
    (curve,) = ax.plot(factors, significances, color=style.INK)
    target = ax.axhline(result.target, color="grey", linestyle="--")
    (now,) = ax.plot(1, result.present_significance, "s", color=style.BACKGROUNDS[0])
    (needed,) = ax.plot(result.factor, result.significance, "o", color=style.SIGNAL)
    ax.set(xlim=(0, factors[-1]), ylim=(0, None))
    entries = [
        (curve, f"Expected ({result.rule})"),
        (target, f"{result.target:g} sigma"),
        (now, "Now"),
        (needed, "Needed"),
    ]
    style.legend(ax, entries)
    title = f"{result.target:g} sigma at {number(result.factor, 3)} times the luminosity ({result.statistic})"
    style.frame(ax, "Luminosity / present luminosity", "Significance [sigma]", title)

"""Counts, windows and luminosities."""

import math

import numpy as np
from matplotlib.axes import Axes

from hepfit.plots import style
from hepfit.results import number
from hepfit.studies.counting.best_window import BestWindow
from hepfit.studies.counting.experiment import Counting, in_sigma
from hepfit.studies.counting.luminosity import DiscoveryLuminosity

MOST_STEPS = 120


def draw_counting(result: Counting, ax: Axes, *, log: bool = False) -> None:
    """The distributions of the count, without and with the signal."""
    b, total = result.background, result.background + (result.signal or 0.0)
    seen = [result.events] if result.has() else []
    reach = 4.5 * math.sqrt(total + result.background_uncertainty**2) + 2
    low, high = max(math.floor(min([b - reach, *seen])), 0), max([total + reach, *seen]) + 2
    step = math.ceil((high - low) / MOST_STEPS)
    counts = np.arange(low - 1, high + step, step)
    alone = ax.stairs(result.probabilities(counts) / step, counts + 0.5, fill=True, color=style.BACKGROUNDS[0])
    entries: list[tuple[object, str]] = [(alone, "Background")]
    titles = []
    if result.signal:
        heights = result.probabilities(counts, result.signal) / step
        entries.append((ax.stairs(heights, counts + 0.5, color=style.SIGNAL, linewidth=2), "With signal"))
        line = ax.axvline(result.expected_events or 0.0, color=style.SIGNAL, linestyle="--")
        entries.append((line, f"Expected ({result.rule})"))
        titles.append(f"expected: {in_sigma(result.expected)}")
    if seen:
        entries.append((ax.axvline(result.events, color=style.INK), "Observed"))
        titles.insert(0, f"observed: {in_sigma(result.observed, result.p_value)}")
    ax.set(xlim=(counts[0] + 0.5, counts[-1] + 0.5), yscale="log" if log else "linear")
    style.legend(ax, entries)
    events = f"Events in {result.window}" if result.window else "Events"
    style.frame(ax, events, "Probability", ", ".join(titles).capitalize())


def draw_best_window(result: BestWindow, ax: Axes) -> None:
    """The significance of the best window of each width."""
    cost = result.look_elsewhere
    (curve,) = ax.plot(*result.curve, color=style.INK)
    entries = [(curve, "Observed, local" if cost else f"Expected ({result.by})")]
    if result.local_significance is not None:
        entries.append((ax.plot(result.width, result.local_significance, "o", color=style.SIGNAL)[0], "Best"))
    if cost and cost.significance is not None:
        entries.append((ax.axhline(cost.significance, color=style.SIGNAL, linestyle="--"), "Best, global"))
    _, bracket, unit = result.label.rpartition("[")
    title = f"Best window {result.window}: {in_sigma(result.significance)}" + " global" * bool(cost)
    ax.set_xlim(left=0)
    style.legend(ax, entries)
    style.frame(ax, "Window width" + style.literal(f" [{unit}") * bool(bracket), "Significance [sigma]", title)


def draw_discovery_luminosity(result: DiscoveryLuminosity, ax: Axes) -> None:
    """The expected significance against the luminosity."""
    factors, significances = result.curve
    entries = [
        (ax.plot(factors, significances, color=style.INK)[0], f"Expected ({result.rule})"),
        (ax.axhline(result.target, color="grey", linestyle="--"), f"{result.target:g} sigma"),
        (ax.plot(1, result.present_significance, "s", color=style.BACKGROUNDS[0])[0], "Now"),
        (ax.plot(result.factor, result.significance, "o", color=style.SIGNAL)[0], "Needed"),
    ]
    ax.set(xlim=(0, factors[-1]), ylim=(0, None))
    style.legend(ax, entries)
    title = f"{result.target:g} sigma at {number(result.factor, 3)} times the luminosity ({result.statistic})"
    style.frame(ax, "Luminosity / present luminosity", "Significance [sigma]", title)

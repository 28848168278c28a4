"""Several measured values, and a differential cross-section."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import BarContainer

from hepfit.inference.diagnostics.breakdown import Part
from hepfit.inference.measurement import MeasuredValue, Measurement
from hepfit.plots import histograms, style
from hepfit.plots.labels import Labels
from hepfit.plots.lines import LINE, LONGEST_NAME, add_line_notes, name_lines, width_of
from hepfit.plots.style import LegendEntry
from hepfit.plots.text import stacked, typeset
from hepfit.results import Array
from hepfit.results.units import unit_of
from hepfit.studies.differential.spectrum import Differential

STATISTICAL, SYSTEMATIC = style.TWO_SIGMA, "#8fb4fd"


def _errors(parts: list[Part], longest: float) -> Array:
    """A row down and a row up."""
    return np.minimum([[part.down for part in parts], [part.up for part in parts]], longest)


def _ends(measured: list[MeasuredValue]) -> tuple[float, float]:
    """Of an axis that holds all finite ends, and the predictions."""
    marks = np.array([(each.interval.lower, each.value, each.interval.upper, each.nominal) for each in measured])
    lowest, highest = marks[np.isfinite(marks)].min(), marks[np.isfinite(marks)].max()
    margin = 0.08 * (highest - lowest) or 1.0
    return lowest - margin, highest + margin


def _in_words(measured: MeasuredValue) -> str:
    total, statistical, systematic, _ = measured.cells()
    return stacked(f"{total}  ( {statistical} stat., {systematic} syst.)")


def draw_measurement(measurement: Measurement, ax: Axes, labels: Labels) -> None:
    """A line for each quantity. An interval without an end runs to the edge of the axes."""
    measured = list(measurement.values.values())
    names = [labels.parameter(name, LONGEST_NAME) for name in measurement]
    lines, values = np.arange(len(measured)), np.array([each.value for each in measured])
    left, right = _ends(measured)

    def box(parts: list[Part], height: float, colour: str) -> BarContainer:
        down, up = _errors(parts, right - left)
        return ax.barh(lines, down + up, height=height, left=values - down, color=colour)

    statistical = box([each.statistical for each in measured], 0.5, STATISTICAL)
    systematic = box([each.systematic for each in measured], 0.25, SYSTEMATIC)
    for line, each in enumerate(measured):
        for piece in each.interval.pieces:
            (bar,) = ax.plot(np.clip(piece, left - 1, right + 1), [line, line], "|-", color=style.INK, markersize=8)
    (best,) = ax.plot(values, lines, "o", color=style.INK)
    predicted = ax.vlines([each.nominal for each in measured], lines - 0.5, lines + 0.5, color=style.SIGNAL)

    name_lines(ax, names, "Value", "Measurement")
    ax.set_xlim(left, right)
    add_line_notes(ax, list(map(_in_words, measured)))
    entries = [((bar, best), "Total"), (statistical, "Statistical"), (systematic, "Systematic")]
    legend = style.legend(ax, [*entries, (predicted, "Prediction")], columns=4)
    legend.set(gid=None, loc="upper center")
    ax.set_ylim(len(names) - 0.4, -1.6)
    style.resize(ax, width_of(names) + 56, 2.2 * LINE * len(names) + 11)


def _y_label(result: Differential) -> str:
    variable = typeset(result.label.rpartition("[")[0].strip() if unit_of(result.label) else result.label) or "$x$"
    label = rf"$\mathrm{{d}}\sigma\,/\,\mathrm{{d}}${variable}"
    return rf"$(1/\sigma)$ {label}" if result.normalised else label


def draw_differential(result: Differential, ax: Axes, *, log: bool = False) -> None:
    """The measured spectrum and the predicted one, and below them their ratio."""
    measured, edges = list(result.values.values()), result.edges
    values, nominal = np.array([each.value for each in measured]), np.array([each.nominal for each in measured])
    longest = 100 * max(np.abs(values).max(), nominal.max())
    total = _errors([each.total for each in measured], longest)
    down, up = _errors([each.statistical for each in measured], longest)

    def draw(axes: Axes, unit: Array | float) -> list[LegendEntry]:
        band = histograms.band(
            axes, edges, (values - down) / unit, (values + up) / unit, facecolor=STATISTICAL, linewidth=0, alpha=1.0
        )
        predicted = histograms.steps(axes, edges, nominal / unit, color=style.SIGNAL, linewidth=1.5)
        points = histograms.points(axes, edges, values / unit, total / unit, widths=True)
        return [(points, "Data"), (band, "Statistical error"), (predicted, "Prediction")]

    style.legend(ax, draw(ax, 1.0))
    ax.set_xlim(edges[0], edges[-1])
    if log:
        ax.set_yscale("log")
    elif np.all(values >= total[0]):
        ax.set_ylim(bottom=0)
    if result.regularisation:
        style.add_notes(ax, ["Regularised"])
    style.frame(ax, "", _y_label(result), "Differential cross-section")
    panel = style.panel_below(ax)
    draw(panel, nominal)
    panel.margins(y=0.15)
    style.frame_panel(panel, typeset(result.label) or "True value", "Data / pred.")

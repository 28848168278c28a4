"""The figures of background functions: their fits, their spurious signal and their bias."""

import textwrap
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from hepfit.errors import HepfitError, choose
from hepfit.plots import histograms, style
from hepfit.plots.bins import find_channel
from hepfit.plots.histograms import poisson_errors
from hepfit.plots.labels import Labels
from hepfit.plots.spectrum import WINDOW
from hepfit.plots.style import POINTS, LegendEntry, Look
from hepfit.plots.text import literal, short, typeset
from hepfit.results import with_error
from hepfit.studies.backgrounds.compare_functions import FunctionComparison
from hepfit.studies.backgrounds.spurious_signal import SpuriousSignal
from hepfit.studies.backgrounds.study import ENVELOPE, BackgroundStudy

TOLERATED: Look = {"color": style.ONE_SIGMA, "alpha": 0.2, "linewidth": 0}
TITLE_WIDTH = 64


def study_views(study: BackgroundStudy) -> list[str]:
    """The values of `show` that give figures beside the default one."""
    views = []
    if study.recovery:
        views.append("bias")
    if study.spurious_signals:
        views.append("spurious_signal")
    return views


def _looks(names: Sequence[str]) -> dict[str, Look]:
    lines = zip(names, cycle(style.BACKGROUNDS), cycle(("-", "--", "-.")))
    return {name: {"color": colour, "linestyle": dashes} for name, colour, dashes in lines}


def _fits(
    comparison: FunctionComparison, ax: Axes, labels: Labels, channel_name: str | None, log: bool, title: str
) -> None:
    """The chosen functions over the data that they were fitted to, and below, over the best of them."""
    if comparison.best is None:
        raise HepfitError("no function could be fitted, so there is nothing to draw")
    channels = comparison.workspace.channels
    channel, bins = find_channel(channels, channel_name or channels[0].name)
    edges = channel.edges
    centres = histograms.centres(edges)
    curves = {}
    for name in comparison.chosen:
        prediction = comparison[name]._prediction
        if prediction is not None:
            curves[name] = prediction[bins]
    best = histograms.nan_unless_positive(curves[comparison.best])
    counts = channel.counts
    if comparison.region != "all":
        counts = np.where(channel.in_sidebands, counts, np.nan)
    errors = poisson_errors(counts, channel.weights)

    bottom = style.panel_below(ax)
    entries: list[LegendEntry] = [(histograms.points(ax, edges, counts, errors), "Data")]
    histograms.points(bottom, edges, counts / best, errors / best)
    looks = _looks(comparison.chosen)
    for name, curve in curves.items():
        (line,) = ax.plot(centres, curve, zorder=3, **looks[name])
        bottom.plot(centres, curve / best, zorder=3, **looks[name])
        entries.append((line, short(name)))
    if channel.window:
        window = channel.window.snapped(edges)
        entries.append((ax.axvspan(*window, **WINDOW), "Window"))
        bottom.axvspan(*window, **WINDOW)

    style.legend(ax, entries)
    if channel_name:
        style.add_notes(ax, [labels.channel(channel.name)])
    style.frame(ax, "", "Events / bin", title)
    style.frame_panel(bottom, typeset(channel.label), "Over best")
    ax.set_xlim(edges[0], edges[-1])
    if log:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)


def draw_comparison(
    comparison: FunctionComparison, ax: Axes, labels: Labels, *, channel: str | None = None, log: bool = False
) -> None:
    title = f"Background functions: {short(comparison.best or '')} has the best AIC"
    _fits(comparison, ax, labels, channel, log, title)


def draw_spurious_signal(result: SpuriousSignal, ax: Axes, *, channel: str | None = None) -> None:
    """Against mass or, at a single mass, what the fit leaves of the template."""
    shown, bins = find_channel(result._channels, channel or result._channels[0].name)
    title = f"Spurious signal of {short(result.function)}: {with_error(result.value, result.error)} events"
    entries: list[LegendEntry]
    masses = result.masses
    if masses is not None and len(masses) > 1:
        allowed = result.tolerance * result.errors
        found = ax.errorbar(masses, result.values, result.mc_errors, **POINTS)
        error = ax.fill_between(masses, -result.errors, result.errors, color="grey", alpha=0.15, linewidth=0)
        tolerated = ax.fill_between(masses, -allowed, allowed, **TOLERATED)
        entries = [(found, "Signal found"), (error, "Its error"), (tolerated, "Tolerated")]
        title += f" at {result.mass:g}"
    else:
        fit = result._worst
        noise = None
        if shown.data and shown.data.variances is not None:
            noise = np.sqrt(shown.data.variances)
        residuals = histograms.points(ax, shown.edges, fit.template[bins] - fit.background[bins], noise)
        signal = histograms.filled(ax, shown.edges, fit.signal[bins], style.SIGNAL)
        entries = [(residuals, "Template \N{MINUS SIGN} function"), (signal, "Signal found")]
    ax.axhline(0, color="grey", linewidth=1)
    style.legend(ax, entries)
    style.frame(ax, typeset(shown.label), "Events", title)


def _bias(study: BackgroundStudy, ax: Axes) -> list[LegendEntry]:
    """For each function that is fitted, the mean pull in the toys of each function."""
    recovery = study.recovery
    assert recovery
    looks = _looks(study.comparison.chosen)
    fitted = list(recovery.models)
    if recovery.envelope:
        fitted.append(ENVELOPE)
    shifts = np.linspace(-0.3, 0.3, len(recovery.models) + 2)[1:-1]  # side by side within a column

    entries: list[LegendEntry] = []
    for shift, source in zip(shifts, recovery.models, strict=True):
        by_function = {**recovery.pulls.get(source, {}), ENVELOPE: recovery.envelope.get(source)}
        places, means, errors = [], [], []
        for column, name in enumerate(fitted):
            pulls = by_function.get(name)
            if pulls is not None:
                places.append(column + shift)
                means.append(pulls.mean)
                errors.append(pulls.mean_error)
        points = ax.errorbar(places, means, errors, fmt="o", color=looks[source]["color"])
        entries.append((points, f"Toys of {short(source)}"))

    style.frame(ax, "Fitted with", "Mean pull of the signal strength", f"Bias in {recovery.toys:,} toys without signal")
    ax.set_xticks(range(len(fitted)), [short(name) for name in fitted], rotation=20, ha="right")
    ax.set_xticks([], minor=True)
    ax.set_xlim(-0.5, len(fitted) - 0.5)
    return entries


def _spurious_signals(study: BackgroundStudy, ax: Axes) -> list[LegendEntry]:
    """Each function's against mass or, where there are no masses, side by side."""
    looks = _looks(study.comparison.chosen)
    entries: list[LegendEntry] = []
    for index, (name, found) in enumerate(study.spurious_signals.items()):
        noise = None if found.mc_errors is None else found.mc_errors / found.errors
        places = [index] if found.masses is None else found.masses
        points = ax.errorbar(places, found.values / found.errors, noise, marker="o", **looks[name])
        entries.append((points, short(name)))

    first = next(iter(study.spurious_signals.values()))
    x_label = "" if first.masses is None else typeset(first._channels[0].label)
    style.frame(ax, x_label, "Spurious signal / its error", "Signal found in the background template")
    if first.masses is None:
        ax.set_xticks([])
    return entries


def draw_background_study(
    study: BackgroundStudy,
    ax: Axes,
    labels: Labels,
    *,
    show: str = "fits",
    channel: str | None = None,
    log: bool = False,
) -> None:
    """`show` is "fits", "bias" or, with a background template, "spurious_signal"."""
    choose("figure of this study", show, ["fits", *study_views(study)])
    if show == "fits":
        title = textwrap.fill(literal(f"Background study: {study.recommendation}"), TITLE_WIDTH)
        _fits(study.comparison, ax, labels, channel, log, title)
        return
    entries = _bias(study, ax) if show == "bias" else _spurious_signals(study, ax)
    ax.axhline(0, color="grey", linewidth=1)
    entries.append((ax.axhspan(-study.tolerance, study.tolerance, **TOLERATED), "Tolerated"))
    style.legend(ax, entries)

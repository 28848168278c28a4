"""The figures of background functions: their fits, their spurious signal and their bias."""

import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepfit.errors import HepfitError, choose
from hepfit.model.channel import Channel
from hepfit.plots import style
from hepfit.plots.spectrum import WINDOW, poisson_errors
from hepfit.plots.style import POINTS
from hepfit.results import Array, with_error
from hepfit.studies.backgrounds.compare_functions import FunctionComparison
from hepfit.studies.backgrounds.spurious_signal import SpuriousSignal
from hepfit.studies.backgrounds.study import ENVELOPE, BackgroundStudy

TOLERATED: dict[str, Any] = {"color": style.ONE_SIGMA, "alpha": 0.2, "linewidth": 0}
TITLE_WIDTH = 64


def study_views(study: BackgroundStudy) -> list[str]:
    """The values of `show` that give figures beside the default one."""
    return ["bias"] * bool(study.recovery) + ["spurious_signal"] * bool(study.spurious_signals)


def _rows(channels: Sequence[Channel], name: str | None) -> tuple[Channel, slice]:
    """A channel, by default the first, and its place among the bins of all."""
    names = [channel.name for channel in channels]
    choose("channel", name or names[0], names)
    index = names.index(name or names[0])
    first = sum(channel.bins for channel in channels[:index])
    return channels[index], slice(first, first + channels[index].bins)


def _centres(channel: Channel) -> Array:
    return (channel.edges[1:] + channel.edges[:-1]) / 2


def _looks(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    lines = zip(names, cycle(style.BACKGROUNDS), cycle(("-", "--", "-.")))
    return {name: {"color": colour, "linestyle": line} for name, colour, line in lines}


def _fits(comparison: FunctionComparison, ax: Axes, name: str | None, log: bool, title: str) -> None:
    """The chosen functions over the data that they were fitted to, and below, over the best of them."""
    if comparison.best is None:
        raise HepfitError("no function could be fitted, so there is nothing to draw")
    channel, rows = _rows(comparison.workspace.channels, name)
    curves = {key: fit[rows] for key in comparison.chosen if (fit := comparison[key]._prediction) is not None}
    counts = np.where(channel.in_sidebands | (comparison.region == "all"), channel.counts, np.nan)
    centres, looks = _centres(channel), _looks(comparison.chosen)
    errors = channel.weights * poisson_errors(counts / channel.weights)
    bottom, best = style.panel_below(ax), np.where(curves[comparison.best] > 0, curves[comparison.best], np.nan)
    for panel, divisor in ((bottom, best), (ax, np.ones(channel.bins))):
        entries: list[tuple[Any, str]] = [
            (panel.errorbar(centres, counts / divisor, errors / divisor, **POINTS), "Data")
        ]
        for key, curve in curves.items():
            entries.append((panel.plot(centres, curve / divisor, zorder=3, **looks[key])[0], style.short(key)))
        if channel.window:
            entries.append((panel.axvspan(*channel.window.snapped(channel.edges), **WINDOW), "Window"))
    style.legend(ax, entries)
    style.frame(ax, "", "Events / bin", title + f"\nChannel {style.short(channel.name)}" * bool(name))
    style.frame(bottom, style.literal(channel.label), "")
    bottom.set_ylabel("Over best", loc="center")
    ax.set_xlim(channel.edges[0], channel.edges[-1])
    if log:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)


def draw_comparison(comparison: FunctionComparison, ax: Axes, *, channel: str | None = None, log: bool = False) -> None:
    _fits(comparison, ax, channel, log, f"Background functions: {style.short(comparison.best or '')} has the best AIC")


def draw_spurious_signal(result: SpuriousSignal, ax: Axes, *, channel: str | None = None) -> None:
    """Against mass or, at a single mass, what the fit leaves of the template."""
    shown, rows = _rows(result._channels, channel)
    title = f"Spurious signal of {style.short(result.function)}: {with_error(result.value, result.error)} events"
    entries: list[tuple[Any, str]]
    if result.masses is not None and len(result.masses) > 1:
        masses, allowed = result.masses, result.tolerance * result.errors
        entries = [
            (ax.errorbar(masses, result.values, result.mc_errors, **POINTS), "Signal found"),
            (ax.fill_between(masses, -result.errors, result.errors, color="grey", alpha=0.15, lw=0), "Its error"),
            (ax.fill_between(masses, -allowed, allowed, **TOLERATED), "Tolerated"),
        ]
        title += f" at {result.mass:g}"
    else:
        fit, variances = result._worst, shown.data.variances if shown.data else None
        left = (fit.template - fit.background)[rows]
        noise = None if variances is None else np.sqrt(variances)
        entries = [
            (ax.errorbar(_centres(shown), left, noise, **POINTS), "Template \N{MINUS SIGN} function"),
            (ax.stairs(fit.signal[rows], shown.edges, fill=True, color=style.SIGNAL), "Signal found"),
        ]
    ax.axhline(0, color="grey", linewidth=1)
    style.legend(ax, entries)
    style.frame(ax, style.literal(shown.label), "Events", title)


def _bias(study: BackgroundStudy, ax: Axes) -> list[tuple[Any, str]]:
    assert study.recovery
    toys, looks, entries = study.recovery, _looks(study.comparison.chosen), []
    fitted = [*toys.models, *[ENVELOPE] * bool(toys.envelope)]
    for shift, source in zip(np.linspace(-0.3, 0.3, len(toys.models) + 2)[1:], toys.models, strict=False):
        pulls = {**toys.pulls.get(source, {}), ENVELOPE: toys.envelope.get(source)}
        found = [(i + shift, each.mean, each.mean_error) for i, name in enumerate(fitted) if (each := pulls.get(name))]
        places, means, errors = np.array(found).reshape(-1, 3).T
        points = ax.errorbar(places, means, errors, fmt="o", color=looks[source]["color"])
        entries.append((points, f"Toys of\n{style.short(source)}"))
    style.frame(ax, "Fitted with", "Mean pull of the signal strength", f"Bias in {toys.toys:,} toys without signal")
    ax.set_xticks(range(len(fitted)), [style.short(name) for name in fitted], rotation=20, ha="right")
    ax.set_xticks([], minor=True)
    ax.set_xlim(-0.5, len(fitted) - 0.5)
    return entries


def _spurious_signals(study: BackgroundStudy, ax: Axes) -> list[tuple[Any, str]]:
    looks, entries = _looks(study.comparison.chosen), []
    for index, (name, found) in enumerate(study.spurious_signals.items()):
        noise = None if found.mc_errors is None else found.mc_errors / found.errors
        places = [index] if found.masses is None else found.masses
        entries.append(
            (ax.errorbar(places, found.values / found.errors, noise, marker="o", **looks[name]), style.short(name))
        )
    label = "" if found.masses is None else style.literal(found._channels[0].label)
    style.frame(ax, label, "Spurious signal / its error", "Signal found in the background template")
    if found.masses is None:
        ax.set_xticks([])
    return entries


def draw_background_study(
    study: BackgroundStudy, ax: Axes, *, show: str = "fits", channel: str | None = None, log: bool = False
) -> None:
    """`show` is "fits", "bias" or, with a background template, "spurious_signal"."""
    choose("figure of this study", show, ["fits", *study_views(study)])
    if show == "fits":
        title = textwrap.fill(style.literal(f"Background study: {study.recommendation}"), TITLE_WIDTH)
        _fits(study.comparison, ax, channel, log, title)
    else:
        entries = _bias(study, ax) if show == "bias" else _spurious_signals(study, ax)
        ax.axhline(0, color="grey", linewidth=1)
        style.legend(ax, [*entries, (ax.axhspan(-study.tolerance, study.tolerance, **TOLERATED), "Tolerated")])

"""The spectrum: data over stacked predictions, with the regions shaded and a ratio panel."""

from contextlib import suppress
from itertools import cycle
from typing import Any, NamedTuple, Unpack

import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hepfit.errors import HepfitError
from hepfit.inference.fits.fit import Fit
from hepfit.inference.propagation import prefit_covariance
from hepfit.likelihood.base import Inverse
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.model.channel import runs
from hepfit.model.model import Model
from hepfit.plots import style
from hepfit.plots.bins import Spectrum, View, label_bins, relative_errors, spectrum_of
from hepfit.plots.style import POINTS
from hepfit.plots.templates import draw_templates
from hepfit.results import Array
from hepfit.studies.counting.poisson_interval import garwood
from hepfit.studies.sidebands.estimate import SidebandEstimate
from hepfit.workspace import Workspace

RATIO_TOPS = (3.0, 7.0)
"""The ratio panel ends at the first, or goes on towards the second to hold the signal."""
BAND: dict[str, Any] = {"color": style.INK, "alpha": 0.3, "linewidth": 0, "zorder": 1.6}
WINDOW: dict[str, Any] = {"color": style.SIGNAL, "alpha": 0.12, "linewidth": 0, "zorder": 0}
SIDEBAND: dict[str, Any] = {"color": "grey", "alpha": 0.14, "linewidth": 0, "zorder": 0}
VALIDATION: dict[str, Any] = {"color": "#2a9d5c", "alpha": 0.14, "linewidth": 0, "zorder": 0}
BLINDED: dict[str, Any] = {"facecolor": "none", "edgecolor": "#555555", "hatch": "//", "linewidth": 0, "zorder": 1.2}


class Band(NamedTuple):
    lower: Array
    upper: Array
    label: str


def draw_workspace(
    workspace: Workspace, ax: Axes, *, systematic: str | None = None, sample: str | None = None, **view: Unpack[View]
) -> None:
    """The prediction before any fit; or the templates of a `systematic`, perhaps of one `sample`."""
    if systematic is not None:
        return draw_templates(workspace, ax, systematic, sample, view)
    if sample is not None:
        raise HepfitError(f"sample={sample!r} chooses among a systematic's templates; give `systematic` too")
    spectrum = spectrum_of(workspace.model, {c.name: workspace.nominal(c) for c in workspace.channels}, view)
    band = None
    if any(parameter.constraint for parameter in workspace.parameters.values()):
        with suppress(HepfitError):  # a model that cannot be fitted is still worth a look
            likelihood = workspace.likelihood
            point = likelihood.point(dict.fromkeys(workspace.pois, 1.0))
            band = _band(spectrum, likelihood, point, prefit_covariance(likelihood), "Pre-fit uncertainty")
    return _draw(ax, workspace.model, spectrum, "Nominal prediction", view, band)


def _band(spectrum: Spectrum, likelihood: CompiledLikelihood, point: Array, inverse: Inverse, label: str) -> Band:
    total, errors = np.sum([*spectrum.samples.values()], axis=0), relative_errors(spectrum, likelihood, point, inverse)
    return Band(total * (1 - errors), total * (1 + errors), label)


def draw_fit(fit: Fit, ax: Axes, **view: Unpack[View]) -> None:
    likelihood = fit.likelihood
    if not isinstance(likelihood, CompiledLikelihood):
        raise HepfitError("only the fit of a workspace has a spectrum to draw")
    title = "Fit: NOT VALID"
    if fit.valid:
        title = "Fit" + "".join(f": {style.short(poi)} = {_measured(fit, poi)}" for poi in likelihood.pois[:1])
    if any(channel.blinded.any() for channel in likelihood.model.channels):
        title += " (without the blinded bins)"
    spectrum = spectrum_of(likelihood.model, likelihood.expected_by_sample(fit.values), view)
    band = _band(spectrum, likelihood, fit.point, fit.inverse, "Fit uncertainty") if fit.valid else None
    _draw(ax, likelihood.model, spectrum, title, view, band)


def _measured(fit: Fit, name: str) -> object:
    return fit[name] if fit[name].fixed or fit[name].at_bound else fit.interval(name)


def draw_sideband_estimate(estimate: SidebandEstimate, ax: Axes, **view: Unpack[View]) -> None:
    """The background as fitted to the side-bands, with the signal at a strength of 1."""
    workspace = estimate.workspace
    yields = workspace.likelihood.expected_by_sample(estimate.fit.values | dict.fromkeys(workspace.pois, 1.0))
    title = f"Side-band fit: {estimate.background} background events in the window"
    spectrum, band = spectrum_of(workspace.model, yields, view), None
    if not spectrum.channels:
        ends = estimate.band_in(view.get("channel") or workspace.channels[0].name, spectrum.edges)
        band = Band(ends.lower, ends.upper, "Fit uncertainty")
    _draw(ax, workspace.model, spectrum, title, view, band)


def _draw(ax: Axes, model: Model, spectrum: Spectrum, title: str, view: View, band: Band | None) -> None:
    signals = {
        sample.name
        for each in model.channels
        for sample in each.samples
        if not sample.parameter_names().isdisjoint(model.pois)
    }
    backgrounds = _few(
        {name: values for name, values in spectrum.samples.items() if name not in signals}, model, spectrum.channel
    )
    signal = {name: values for name, values in spectrum.samples.items() if name in signals}
    background = sum(backgrounds.values(), np.zeros(len(spectrum.counts)))
    total = sum(signal.values(), background)

    entries = _stack(ax, spectrum.edges, backgrounds, signal)
    if any((values < 0).any() for values in spectrum.samples.values()):  # a stack cannot show what is taken off
        entries.insert(
            0, (ax.stairs(total, spectrum.edges, baseline=None, color=style.SIGNAL, linewidth=2, zorder=1.5), "Total")
        )
    seen = np.isfinite(spectrum.counts)
    centres = (spectrum.edges[1:] + spectrum.edges[:-1]) / 2
    errors = spectrum.weights * poisson_errors(spectrum.counts / spectrum.weights)
    if seen.any():
        entries.insert(0, (ax.errorbar(centres, spectrum.counts, errors, **POINTS), "Data"))
    bottom = ax
    if seen.any() and background.any():
        bottom = style.panel_below(ax)
        _ratio(bottom, spectrum.edges, spectrum.counts, errors, background, total, band)
    highest = np.fmax(np.fmax(total, background), spectrum.counts + errors[1])
    if band and (band.upper > band.lower).any():
        divisor, ends = np.where(background > 0, background, np.nan), np.array([band.lower, band.upper])
        for panel, unit in {bottom: divisor, ax: np.ones_like(divisor)}.items():
            shade = panel.fill_between(np.repeat(spectrum.edges, 2)[1:-1], *np.repeat(ends / unit, 2, 1), **BAND)
        entries.append((shade, band.label))
        highest = np.fmax(highest, np.minimum(band.upper, 2 * highest.max()))
    for panel in {ax, bottom}:
        shaded = _shade(panel, spectrum)
    style.legend(ax, entries + shaded)
    label_bins(ax, bottom, spectrum, title, "Data / bkg.")
    style.scale_events(ax, highest, background, view.get("log", False))


def poisson_errors(counts: Array) -> Array:
    """The distances down and up to the ends of Garwood's 68% interval."""
    lower, upper = garwood(counts)
    return np.array([counts - lower, upper - counts])


def _few(samples: dict[str, Array], model: Model, channel: str) -> dict[str, Array]:
    """No more samples than there are colours: the smallest become one. Nominal sizes keep colours through a fit."""
    if len(samples) <= len(style.BACKGROUNDS):
        return samples
    shown = [sample for each in model.channels if channel in ("", each.name) for sample in each.samples]
    ordered = sorted(samples, key=lambda name: sum(s.histogram.values.sum() for s in shown if s.name == name))
    rest, kept = ordered[: 1 - len(style.BACKGROUNDS)], ordered[1 - len(style.BACKGROUNDS) :]
    return {f"{len(rest)} others": np.sum([samples[n] for n in rest], axis=0)} | {n: samples[n] for n in kept}


def _stack(ax: Axes, edges: Array, backgrounds: dict[str, Array], signals: dict[str, Array]) -> list[tuple[Any, str]]:
    """The backgrounds in their order from the bottom, and the signal on top. Returns the legend's entries."""
    colours = [*style.BACKGROUNDS[: len(backgrounds)][::-1]]
    colours += [colour for colour, _ in zip(cycle((style.SIGNAL, "#7a0c17", "#f59aa3")), signals)]
    samples = backgrounds | signals
    if samples:
        mplhep.histplot(
            list(samples.values()),
            edges,
            stack=True,
            histtype="fill",
            color=colours,
            flow="none",
            yerr=False,
            ax=ax,
        )
    return [(Patch(color=colour), style.short(name)) for name, colour in zip(samples, colours, strict=True)][::-1]


def _ratio(
    ax: Axes, edges: Array, counts: Array, errors: Array, background: Array, total: Array, band: Band | None
) -> None:
    """Data and prediction over the background. An arrow marks a point that lies off the scale."""
    divisor = np.where(background > 0, background, np.nan)
    centres, ratio = (edges[1:] + edges[:-1]) / 2, counts / divisor
    ends = [counts - errors[0], counts + errors[1], *([band.lower, band.upper] if band else [])]
    reach = np.abs(ends / divisor - 1)
    spread = 1.15 * np.max(reach, where=np.isfinite(reach), initial=1e-3)
    peak = np.max(total / divisor, where=background > 0, initial=1.0)
    lower, upper = max(1 - spread, 0.0), min(max(1 + spread, peak), np.clip(1.4 * peak, *RATIO_TOPS))
    ax.stairs(total / divisor, edges, baseline=1, fill=True, color=style.SIGNAL)
    ax.axhline(1, color="grey", linewidth=1)
    above = (ratio > upper) | ((background <= 0) & (counts > 0))
    ax.errorbar(centres[~above], ratio[~above], (errors / divisor)[:, ~above], **POINTS)
    ax.plot(
        centres[above],
        np.full(above.sum(), upper - 0.06 * (upper - lower)),
        "^",
        color=style.INK,
        markersize=5,
    )
    ax.set_ylim(lower, upper)
    ax.locator_params(axis="y", nbins=4, prune="upper")


def _shade(ax: Axes, spectrum: Spectrum) -> list[tuple[Any, str]]:
    entries = {}
    regions = [("Window", WINDOW, spectrum.window)] + [("Side-bands", SIDEBAND, b) for b in spectrum.sidebands]
    regions += [("Blinded", BLINDED, run) for run in runs(np.isnan(spectrum.counts) & spectrum.blinded, spectrum.edges)]
    regions += [("Validation (not fitted)", VALIDATION, region) for region in spectrum.validation]
    for name, look, region in regions:
        if region:
            entries[name] = ax.axvspan(*region, **look)
    return [(handle, name) for name, handle in entries.items()]

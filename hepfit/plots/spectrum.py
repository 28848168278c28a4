"""The spectrum: data over stacked predictions, with the regions shaded and a ratio panel."""

from collections import defaultdict
from contextlib import suppress
from itertools import cycle, islice
from typing import NamedTuple, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hepfit.errors import HepfitError
from hepfit.inference.fits.fit import Fit
from hepfit.inference.propagation import prefit_covariance
from hepfit.likelihood.base import Inverse
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.model.channel import any_blinded, runs
from hepfit.model.model import Model
from hepfit.plots import histograms, style
from hepfit.plots.bins import Spectrum, SpectrumOptions, label_bins, relative_errors, spectrum_of
from hepfit.plots.style import LegendEntry, Look
from hepfit.plots.templates import draw_templates
from hepfit.results import Array
from hepfit.studies.counting.poisson_interval import garwood
from hepfit.studies.sidebands.estimate import SidebandEstimate
from hepfit.workspace import Workspace

RATIO_TOPS = (3.0, 7.0)
"""The ratio panel ends at the first, or goes on towards the second to hold the signal."""
SIGNAL_COLOURS = (style.SIGNAL, "#7a0c17", "#f59aa3")
BAND: Look = {"facecolor": style.INK, "alpha": 0.3, "linewidth": 0, "zorder": 1.6}
WINDOW: Look = {"color": style.SIGNAL, "alpha": 0.12, "linewidth": 0, "zorder": 0}
SIDEBAND: Look = {"color": "grey", "alpha": 0.14, "linewidth": 0, "zorder": 0}
VALIDATION: Look = {"color": "#2a9d5c", "alpha": 0.14, "linewidth": 0, "zorder": 0}
BLINDED: Look = {"facecolor": "none", "edgecolor": "#555555", "hatch": "//", "linewidth": 0, "zorder": 1.2}


class UncertaintyBand(NamedTuple):
    lower: Array
    upper: Array
    label: str


def draw_workspace(
    workspace: Workspace,
    ax: Axes,
    *,
    systematic: str | None = None,
    sample: str | None = None,
    **options: Unpack[SpectrumOptions],
) -> None:
    """The prediction before any fit; or the templates of a `systematic`, perhaps of one `sample`."""
    if systematic is not None:
        draw_templates(workspace, ax, systematic, sample, options)
        return
    if sample is not None:
        raise HepfitError(f"sample={sample!r} chooses among a systematic's templates; give `systematic` too")
    yields = {channel.name: workspace.nominal(channel) for channel in workspace.channels}
    spectrum = spectrum_of(workspace.channels, yields, options)
    band = None
    if any(parameter.constraint for parameter in workspace.parameters.values()):
        with suppress(HepfitError):  # a model that cannot be fitted is still worth a look
            likelihood = workspace.likelihood
            point = likelihood.point(dict.fromkeys(workspace.pois, 1.0))
            band = _band(spectrum, likelihood, point, prefit_covariance(likelihood), "Pre-fit uncertainty")
    _draw(ax, workspace.model, spectrum, "Nominal prediction", options, band)


def draw_fit(fit: Fit, ax: Axes, **options: Unpack[SpectrumOptions]) -> None:
    likelihood = fit.likelihood
    if not isinstance(likelihood, CompiledLikelihood):
        raise HepfitError("only the fit of a workspace has a spectrum to draw")
    title = _title_of_fit(fit)
    if any_blinded(likelihood.channels):
        title += " (without the blinded bins)"
    spectrum = spectrum_of(likelihood.channels, likelihood.expected_by_sample(fit.values), options)
    band = None
    if fit.valid:
        band = _band(spectrum, likelihood, fit.point, fit.inverse, "Fit uncertainty")
    _draw(ax, likelihood.model, spectrum, title, options, band)


def _title_of_fit(fit: Fit) -> str:
    if not fit.valid:
        return "Fit: NOT VALID"
    if not fit.likelihood.pois:
        return "Fit"
    poi = fit.likelihood.pois[0]
    if fit[poi].fixed or fit[poi].at_bound:
        return f"Fit: {style.short(poi)} = {fit[poi]}"
    return f"Fit: {style.short(poi)} = {fit.interval(poi)}"


def draw_sideband_estimate(estimate: SidebandEstimate, ax: Axes, **options: Unpack[SpectrumOptions]) -> None:
    """The background as fitted to the side-bands, with the signal at a strength of 1."""
    workspace = estimate.workspace
    yields = workspace.likelihood.expected_by_sample(estimate.fit.values | dict.fromkeys(workspace.pois, 1.0))
    spectrum = spectrum_of(workspace.channels, yields, options)
    band = None
    if not spectrum.channels:
        ends = estimate.band_in(options.get("channel") or workspace.channels[0].name, spectrum.edges)
        band = UncertaintyBand(ends.lower, ends.upper, "Fit uncertainty")
    title = f"Side-band fit: {estimate.background} background events in the window"
    _draw(ax, workspace.model, spectrum, title, options, band)


def _band(
    spectrum: Spectrum, likelihood: CompiledLikelihood, point: Array, inverse: Inverse, label: str
) -> UncertaintyBand:
    errors = relative_errors(spectrum, likelihood, point, inverse)
    return UncertaintyBand(spectrum.total * (1 - errors), spectrum.total * (1 + errors), label)


def poisson_errors(counts: Array, weights: Array | float = 1.0) -> Array:
    """The distances down and up to the ends of Garwood's 68% interval. `weights` is that of one event in each bin."""
    events = counts / weights
    lower, upper = garwood(events)
    return weights * np.array([events - lower, upper - events])


def _draw(
    ax: Axes, model: Model, spectrum: Spectrum, title: str, options: SpectrumOptions, band: UncertaintyBand | None
) -> None:
    edges = spectrum.edges
    total = spectrum.total
    backgrounds, signals = _backgrounds_and_signals(model, spectrum)
    background = sum(backgrounds.values(), np.zeros(len(total)))
    errors = poisson_errors(spectrum.counts, spectrum.weights)
    has_data = np.isfinite(spectrum.counts).any()

    entries = _stack(ax, edges, backgrounds, signals)
    if any((values < 0).any() for values in spectrum.samples.values()):  # a stack cannot show what is taken off
        outline = histograms.steps(ax, edges, total, color=style.SIGNAL, linewidth=2, zorder=1.5)
        entries.insert(0, (outline, "Total"))
    if has_data:
        entries.insert(0, (histograms.points(ax, edges, spectrum.counts, errors), "Data"))

    _, errors_up = errors
    highest = np.fmax(np.fmax(total, background), spectrum.counts + errors_up)
    if band and not (band.upper > band.lower).any():
        band = None
    if band:
        entries.append((histograms.band(ax, edges, band.lower, band.upper, **BAND), band.label))
        highest = np.fmax(highest, np.minimum(band.upper, 2 * highest.max()))
    entries += _shade_regions(ax, spectrum)

    bottom = ax
    if has_data and background.any():
        bottom = style.panel_below(ax)
        _ratio(bottom, spectrum, errors, background, band)
        _shade_regions(bottom, spectrum)
    style.legend(ax, entries)
    label_bins(ax, bottom, spectrum, title, "Data / bkg.")
    style.scale_events(ax, highest, background, options.get("log", False))


def _backgrounds_and_signals(model: Model, spectrum: Spectrum) -> tuple[dict[str, Array], dict[str, Array]]:
    """A signal is a sample that a parameter of interest acts on."""
    signal_names = set()
    for channel in model.channels:
        for sample in channel.samples:
            if not sample.parameter_names().isdisjoint(model.pois):
                signal_names.add(sample.name)
    signals = {name: values for name, values in spectrum.samples.items() if name in signal_names}
    backgrounds = {name: values for name, values in spectrum.samples.items() if name not in signal_names}
    if len(backgrounds) > len(style.BACKGROUNDS):
        backgrounds = _with_smallest_merged(backgrounds, model, spectrum.channel)
    return backgrounds, signals


def _with_smallest_merged(samples: dict[str, Array], model: Model, shown_channel: str) -> dict[str, Array]:
    """As many samples as there are colours. They are ranked by nominal size, so that a fit changes no colour."""
    sizes: dict[str, float] = defaultdict(float)
    for channel in model.channels:
        if not shown_channel or channel.name == shown_channel:
            for sample in channel.samples:
                sizes[sample.name] += sample.histogram.values.sum()
    ordered = sorted(samples, key=lambda name: sizes[name])
    others = len(samples) - (len(style.BACKGROUNDS) - 1)
    few = {f"{others} others": np.sum([samples[name] for name in ordered[:others]], axis=0)}
    for name in ordered[others:]:
        few[name] = samples[name]
    return few


def _stack(ax: Axes, edges: Array, backgrounds: dict[str, Array], signals: dict[str, Array]) -> list[LegendEntry]:
    """The backgrounds in their order from the bottom, and the signal on top. Returns the legend's entries."""
    colours = list(reversed(style.BACKGROUNDS[: len(backgrounds)]))
    colours.extend(islice(cycle(SIGNAL_COLOURS), len(signals)))
    samples = backgrounds | signals
    if samples:
        histograms.stack(ax, edges, list(samples.values()), colours)
    entries: list[LegendEntry] = []
    for name, colour in zip(samples, colours, strict=True):
        entries.insert(0, (Patch(color=colour), style.short(name)))
    return entries


def _ratio(ax: Axes, spectrum: Spectrum, errors: Array, background: Array, band: UncertaintyBand | None) -> None:
    """Data and prediction over the background. An arrow marks a point that lies off the scale."""
    edges = spectrum.edges
    divisor = histograms.nan_unless_positive(background)
    data = spectrum.counts / divisor
    prediction = spectrum.total / divisor
    errors_down, errors_up = errors / divisor

    histograms.band(ax, edges, np.ones(len(divisor)), prediction, facecolor=style.SIGNAL, linewidth=0, alpha=1)
    ax.axhline(1, color="grey", linewidth=1)
    ends = [data - errors_down, data + errors_up]
    if band:
        histograms.band(ax, edges, band.lower / divisor, band.upper / divisor, **BAND)
        ends += [band.lower / divisor, band.upper / divisor]
    lower, upper = _ratio_range(np.array(ends), prediction)

    is_above = (data > upper) | ((background <= 0) & (spectrum.counts > 0))
    histograms.points(ax, edges, np.where(is_above, np.nan, data), errors / divisor)
    arrows = histograms.centres(edges)[is_above]
    near_the_top = upper - 0.06 * (upper - lower)
    ax.plot(arrows, np.full(len(arrows), near_the_top), "^", color=style.INK, markersize=5)
    ax.set_ylim(lower, upper)
    ax.locator_params(axis="y", nbins=4, prune="upper")


def _ratio_range(ends: Array, prediction: Array) -> tuple[float, float]:
    """A range about 1 that holds these ends of errors and the prediction, as far as `RATIO_TOPS` allows."""
    spread = 1.15 * style.largest_finite(np.abs(ends - 1), at_least=1e-3)
    peak = style.largest_finite(prediction, at_least=1.0)
    ceiling = np.clip(1.4 * peak, *RATIO_TOPS)
    return max(1 - spread, 0.0), min(max(1 + spread, peak), ceiling)


def _shade_regions(ax: Axes, spectrum: Spectrum) -> list[LegendEntry]:
    """Returns one entry of the legend for each kind of region."""
    shades = {}
    if spectrum.window:
        shades["Window"] = ax.axvspan(*spectrum.window, **WINDOW)
    for region in spectrum.sidebands:
        shades["Side-bands"] = ax.axvspan(*region, **SIDEBAND)
    if spectrum.blinded:
        for region in runs(np.isnan(spectrum.counts), spectrum.edges):
            shades["Blinded"] = ax.axvspan(*region, **BLINDED)
    for region in spectrum.validation:
        shades["Validation (not fitted)"] = ax.axvspan(*region, **VALIDATION)
    return [(shade, name) for name, shade in shades.items()]

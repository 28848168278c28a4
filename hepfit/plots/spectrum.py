"""The spectrum: data over a prediction, with the regions shaded and a panel that compares the two."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Unpack, get_args

import numpy as np
from matplotlib.axes import Axes

from hepfit.errors import HepfitError, choose
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.scan import scan
from hepfit.inference.propagation import prefit_covariance
from hepfit.likelihood.base import Inverse
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.model.channel import Channel, any_blinded, runs
from hepfit.model.model import Model
from hepfit.plots import histograms, style
from hepfit.plots.bins import (
    SampleYields,
    Spectrum,
    SpectrumOptions,
    chosen_channels,
    factor_of,
    label_bins,
    relative_errors,
    spectrum_of,
)
from hepfit.plots.curves import draw_scan
from hepfit.plots.labels import Labels
from hepfit.plots.layers import Layers, among, layers_of, signal_names
from hepfit.plots.lower_panels import UncertaintyBand, draw_point_pulls, draw_ratio, pulls_of
from hepfit.plots.predictions import UNCERTAINTY, draw_curves, draw_overlay, draw_stack, is_smooth, sample_curves
from hepfit.plots.style import LegendEntry, Look
from hepfit.plots.templates import draw_templates
from hepfit.plots.text import short
from hepfit.results import Array
from hepfit.results.figure_choices import LowerPanel
from hepfit.studies.sidebands.estimate import SidebandEstimate
from hepfit.workspace import Workspace
from hepfit.workspace.short_form import BACKGROUND_SCALE

WINDOW: Look = {"color": style.SIGNAL, "alpha": 0.12, "linewidth": 0, "zorder": 0}
SIDEBAND: Look = {"color": "grey", "alpha": 0.14, "linewidth": 0, "zorder": 0}
VALIDATION: Look = {"color": "#2a9d5c", "alpha": 0.14, "linewidth": 0, "zorder": 0}
BLINDED: Look = {"facecolor": "none", "edgecolor": "#777777", "hatch": "..", "linewidth": 0, "zorder": 1.2}
DATA = "Data"


@dataclass(frozen=True)
class Prediction:
    """What a workspace, a fit or a side-band estimate expects in all channels."""

    model: Model
    channels: Sequence[Channel]
    """With their data."""
    values: Mapping[str, float]
    """Of the parameters."""
    yields: SampleYields
    band: Callable[[Spectrum], UncertaintyBand | None]
    stage: str
    """Such as "Post-fit"."""
    title: str


def draw_workspace(
    workspace: Workspace,
    ax: Axes,
    labels: Labels,
    *,
    systematic: str | None = None,
    sample: str | None = None,
    **options: Unpack[SpectrumOptions],
) -> None:
    """The prediction before any fit; or the templates of a `systematic`, perhaps of one `sample`."""
    if systematic is not None:
        draw_templates(workspace, ax, labels, systematic, sample, options)
        return
    if sample is not None:
        raise HepfitError(f"sample={sample!r} chooses among a systematic's templates; give `systematic` too")
    model = workspace.model
    yields = _nominal_yields(model)
    strength = 1.0
    if options.get("overlay"):
        yields = _without(yields, signal_names(model))
        strength = 0.0
    band = partial(_prefit_band, workspace, strength)
    prediction = Prediction(model, workspace.channels, model.starts, yields, band, "Pre-fit", "Nominal prediction")
    _draw(ax, prediction, labels, options)


def _nominal_yields(model: Model) -> SampleYields:
    return {channel.name: model.nominal(channel) for channel in model.channels}


def _without(yields: SampleYields, names: set[str]) -> SampleYields:
    kept = {}
    for channel, samples in yields.items():
        kept[channel] = {name: values for name, values in samples.items() if name not in names}
    return kept


def _prefit_band(workspace: Workspace, strength: float, spectrum: Spectrum) -> UncertaintyBand | None:
    if any(parameter.constraint for parameter in workspace.parameters.values()):
        with suppress(HepfitError):  # a model that cannot be fitted is still worth a look
            likelihood = workspace.likelihood
            point = likelihood.point(workspace.model.hypothesis(strength))
            return _band(spectrum, likelihood, point, prefit_covariance(likelihood))
    return None


def _band(spectrum: Spectrum, likelihood: CompiledLikelihood, point: Array, inverse: Inverse) -> UncertaintyBand:
    errors = relative_errors(spectrum, likelihood, point, inverse)
    return UncertaintyBand(spectrum.total * (1 - errors), spectrum.total * (1 + errors))


def draw_fit(fit: Fit, ax: Axes, labels: Labels, **options: Unpack[SpectrumOptions]) -> None:
    likelihood = fit.likelihood
    if not isinstance(likelihood, CompiledLikelihood):
        raise HepfitError("only the fit of a workspace has a spectrum to draw")

    def band(spectrum: Spectrum) -> UncertaintyBand | None:
        return _band(spectrum, likelihood, fit.point, fit.inverse) if fit.valid else None

    model = likelihood.model
    yields: SampleYields = likelihood.expected_by_sample(fit.values)
    stage = "Post-fit"
    if model.pois and all(fit[poi].fixed and fit[poi].value == value for poi, value in model.hypothesis(0.0).items()):
        stage = "Background-only fit"
        yields = _without(yields, {name for name in signal_names(model) if _is_empty(yields, name)})
    title = _title_of_fit(fit)
    if any_blinded(likelihood.channels):
        title += " (without the blinded bins)"
    _draw(ax, Prediction(model, likelihood.channels, fit.values, yields, band, stage, title), labels, options)


def _is_empty(yields: SampleYields, sample: str) -> bool:
    return not any(samples[sample].any() for samples in yields.values() if sample in samples)


def _title_of_fit(fit: Fit) -> str:
    if not fit.valid or not fit.likelihood.pois:
        return "Fit"
    poi = fit.likelihood.pois[0]
    if fit[poi].fixed or fit[poi].at_bound:
        return f"Fit: {short(poi)} = {fit[poi]}"
    return f"Fit: {short(poi)} = {fit.interval(poi)}"


def has_free_scale(estimate: SidebandEstimate) -> bool:
    return BACKGROUND_SCALE in estimate.fit.values and not estimate.fit[BACKGROUND_SCALE].fixed


def draw_sideband_estimate(
    estimate: SidebandEstimate, ax: Axes, labels: Labels, *, show: str = "spectrum", **options: Unpack[SpectrumOptions]
) -> None:
    """The background as fitted to the side-bands, with the signal at a strength of 1; or the "scan" of its scale."""
    choose("figure of a side-band estimate", show, ("spectrum", "scan"))
    if show == "scan":
        if not has_free_scale(estimate):
            raise HepfitError(
                f"this side-band fit has no free scale {BACKGROUND_SCALE!r} to scan; "
                "for another of its parameters, use hepfit.scan(estimate.fit, name).plot()"
            )
        draw_scan(scan(estimate.fit, BACKGROUND_SCALE), ax, labels)
        style.add_notes(ax, ["Side-band fit"])
        return
    workspace = estimate.workspace

    def band(spectrum: Spectrum) -> UncertaintyBand | None:
        if spectrum.channels:
            return None
        ends = estimate.band_in(spectrum.channel or workspace.channels[0].name, spectrum.edges)
        return UncertaintyBand(ends.lower * spectrum.scale, ends.upper * spectrum.scale, has_signal=False)

    values = estimate.fit.values | workspace.model.hypothesis(1.0)
    yields: SampleYields = workspace.likelihood.expected_by_sample(values)
    if options.get("overlay"):
        yields = _without(yields, signal_names(workspace.model))
    title = f"Side-band fit: {estimate.background} background events in the window"
    prediction = Prediction(workspace.model, workspace.channels, values, yields, band, "Side-band fit", title)
    _draw(ax, prediction, labels, options)


def _draw(ax: Axes, prediction: Prediction, labels: Labels, options: SpectrumOptions) -> None:
    """A panel for each chosen channel, and one legend for all."""
    chosen = chosen_channels(prediction.channels, options)
    labels.warn_of_misspelt(prediction.model)
    layers = layers_of(prediction.model, chosen or prediction.channels, labels, by_size=options.get("log", False))
    if len(chosen) > 1:
        entries = _draw_grid(ax, prediction, chosen, layers, labels, options)
    else:
        entries = _draw_panel(ax, prediction, next(iter(chosen), None), layers, labels, options)
    entries.sort(key=lambda entry: (entry[1] != DATA, entry[1] == UNCERTAINTY))  # the one first, the other last
    style.legend(ax, entries)
    style.add_notes(ax, [prediction.stage])
    ax.set_title(prediction.title, loc="left")


def _draw_grid(
    ax: Axes, prediction: Prediction, chosen: list[Channel], layers: Layers, labels: Labels, options: SpectrumOptions
) -> list[LegendEntry]:
    """Up to three channels stand in a row, and more in a square. Returns each of their legends' entries once."""
    columns = len(chosen)
    if columns > 3:
        columns = math.ceil(math.sqrt(len(chosen)))
    entries: list[LegendEntry] = []
    for panel, channel in zip(style.grid(ax, len(chosen), columns), chosen, strict=True):
        known = {label for _, label in entries}
        drawn = _draw_panel(panel, prediction, channel, layers, labels, options)
        entries += [(handle, label) for handle, label in drawn if label not in known]
    width, height = style.spectrum_size()
    style.resize(ax, columns * width, math.ceil(len(chosen) / columns) * height)
    return entries


def _draw_panel(
    ax: Axes, prediction: Prediction, channel: Channel | None, layers: Layers, labels: Labels, options: SpectrumOptions
) -> list[LegendEntry]:
    """One channel or, with none, a bin for each. Returns the legend's entries."""
    spectrum = spectrum_of(prediction.channels, channel, prediction.yields, options)
    as_curves = channel is not None and is_smooth(channel) and options.get("curves", True)
    if as_curves and not spectrum.has_even_bins and not spectrum.per_width:  # a curve would jump at the edges
        spectrum = spectrum.divided_to(float(np.median(spectrum.widths)))
    band = prediction.band(spectrum)
    if band and not (band.upper > band.lower).any():
        band = None

    if as_curves and channel is not None:
        x, curves = sample_curves(channel, prediction.yields[channel.name], prediction.values, spectrum)
        entries = draw_curves(ax, x, curves, spectrum, layers, band)
        heights = [sum(curves.values(), np.zeros(len(x)))]
    else:
        entries = draw_stack(ax, spectrum, layers, band)
        heights = [spectrum.total]
    factor = factor_of(options.get("overlay"), "overlay")
    if factor:
        nominal = spectrum_of(prediction.channels, channel, _nominal_yields(prediction.model), options)
        nominal = nominal.divided_to(spectrum.per_width)
        entries += draw_overlay(ax, nominal, layers.signals, factor)
        heights += [factor * layer.sum_of(nominal.samples) for layer in among(layers.signals, nominal.samples)]
    if spectrum.has_data:
        is_uneven = not spectrum.has_even_bins
        points = histograms.points(ax, spectrum.edges, spectrum.counts, spectrum.errors, widths=is_uneven)
        entries.insert(0, (points, DATA))
    entries += _shade_regions(ax, spectrum, options)

    background = np.zeros(len(spectrum.counts))
    for layer in among(layers.backgrounds, spectrum.samples):
        background += layer.sum_of(spectrum.samples)
    kind = options.get("panel", "pulls" if as_curves else "ratio")
    bottom = _compare(ax, kind, spectrum, background, band, layers)
    if bottom is not ax:
        _shade_regions(bottom, spectrum, options)
    label_bins(ax, bottom, spectrum, labels)

    _, errors_up = spectrum.errors
    highest = style.largest_finite(np.concatenate([*heights, background, spectrum.counts + errors_up]), at_least=0.0)
    if band:
        highest = min(style.largest_finite(band.upper, at_least=highest), 2 * highest)
    style.scale_events(ax, highest, background, options.get("log", False))
    return entries


def _compare(
    ax: Axes, kind: str, spectrum: Spectrum, background: Array, band: UncertaintyBand | None, layers: Layers
) -> Axes:
    """Add the lower panel, if there is anything to compare, and return the lowest axes."""
    choose("panel", kind, get_args(LowerPanel))
    reference = background if kind == "ratio" else spectrum.total
    if kind == "none" or not spectrum.has_data or not reference.any():
        return ax
    panel = style.panel_below(ax)
    if kind == "pulls":
        pulls = pulls_of(spectrum.counts - reference, spectrum.errors)
        draw_point_pulls(panel, histograms.centres(spectrum.edges), pulls)
        panel.set_ylabel("Pull")
    else:
        draw_ratio(panel, spectrum, reference, band, layers.signals[0].colour if layers.signals else style.SIGNAL)
        panel.set_ylabel("Data / Bkg." if kind == "ratio" else "Data / Pred.")
    return panel


def _shade_regions(ax: Axes, spectrum: Spectrum, options: SpectrumOptions) -> list[LegendEntry]:
    """Returns one entry of the legend for each kind of region. What was not fitted is always marked."""
    shades = {}
    if options.get("regions", True):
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

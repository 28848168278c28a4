"""The signal that a background function finds where there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import FitError, HepfitError, listing, located
from hepfit.inference.fits.fit import fit_of
from hepfit.model.channel import Channel
from hepfit.model.families import MASS
from hepfit.model.histogram import Histogram, finite
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, with_error
from hepfit.studies.sidebands.background_fit import checked_workspace, with_blind_starts
from hepfit.studies.signal_scans.signals import models_by_mass
from hepfit.workspace import Workspace

TOLERANCE = 0.2
"""The usual criterion: a spurious signal below this fraction of the signal's statistical error."""
NOISE_SIGMAS = 2.0


class TemplateFit(NamedTuple):
    """Signal and function, fitted to the template. The arrays hold the bins of all channels."""

    value: float
    error: float
    mc_error: float
    deviance: float
    template: Array
    background: Array
    signal: Array


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SpuriousSignal(Result):
    """In events. Over several masses, the single numbers are those where `ratio` is furthest from 0."""

    function: str
    value: float
    error: float
    """The statistical error that data of the template's size would give."""
    ratio: float
    mc_error: float | None
    """How far the template's own statistics move `value`; `None` if its variances are unknown."""
    deviance: float
    mass: float | None
    tolerance: float
    passes: bool
    """Whether |value| is within `tolerance` times the error, at every mass."""
    passes_within_noise: bool
    """The same, once twice `mc_error` is taken off |value|."""
    masses: Array | None
    values: Array
    errors: Array
    mc_errors: Array | None
    _channels: tuple[Channel, ...]
    _worst: TemplateFit

    @property
    def verdict(self) -> str:
        return "passes" if self.passes else "within the template's noise" if self.passes_within_noise else "fails"

    def _table(self) -> Table:
        noise = "unknown: it has no variances" if self.mc_error is None else f"± {number(self.mc_error, 2)} events"
        rows = [
            ["signal found", f"{with_error(self.value, self.error)} events"],
            ["over its error", f"{self.ratio:+z.2f} (tolerance {self.tolerance:g}): {self.verdict}"],
            ["template's noise", noise],
        ]
        if self.masses is not None:
            rows.insert(
                0,
                ["worst mass", f"{self.mass:g}, of {len(self.masses)} from {self.masses[0]:g} to {self.masses[-1]:g}"],
            )
        return Table(f"Spurious signal of {self.function}", rows)


def checked_tolerance(tolerance: float) -> float:
    if finite(tolerance, "the tolerance") <= 0:
        raise HepfitError(f"the tolerance is a positive fraction of the signal's error, such as 0.2, not {tolerance}")
    return tolerance


def _on_template(workspace: Workspace, function: str | Shape) -> Workspace:
    """With the summed backgrounds as its data, scaled to the side-bands, and the function as its background."""
    workspace = with_blind_starts(workspace)
    templates = [_template(workspace, channel) for channel in workspace.channels]
    common = _scale_to_sidebands(workspace.channels, templates) or 1.0
    channels = []
    for channel, template in zip(workspace.channels, templates, strict=True):
        data = template * (_scale_to_sidebands([channel], [template]) or common)
        channels.append(
            Channel(channel.name, channel.samples, data, label=channel.label, event_weights=channel.event_weights)
        )
    return workspace.with_channels(channels).with_background(function)


def _template(workspace: Workspace, channel: Channel) -> Histogram:
    nominal = workspace.nominal(channel)
    parts = [
        Histogram(nominal[sample.name], channel.edges) if sample.shape else sample.histogram
        for sample in channel.samples
        if not workspace.is_signal(sample)
    ]
    if not parts:
        raise HepfitError(
            f"channel {channel.name!r} has no background template to fit; give it one, or use "
            "`background_study`, which measures the bias without"
        )
    total = sum(parts[1:], parts[0])
    if (total.values < 0).any():
        raise HepfitError(
            f"the background template is negative in {channel.describe_bin(int(total.values.argmin()))}; "
            "merge bins with rebin"
        )
    return Histogram(total.values, total.edges, total.variances)


def _scale_to_sidebands(channels: Sequence[Channel], templates: Sequence[Histogram]) -> float | None:
    """The data over the templates in these side-bands, if they hold events."""
    observed = predicted = 0.0
    for channel, template in zip(channels, templates, strict=True):
        bins = channel.in_sidebands & ~np.isnan(channel.counts)
        observed += channel.counts[bins].sum()
        predicted += template.values[bins].sum()
    return observed / predicted if observed and predicted else None


def require_known_signal(workspace: Workspace) -> None:
    signals = [sample for channel in workspace.channels for sample in channel.samples if workspace.is_signal(sample)]
    guessed = {name for sample in signals if sample.shape for name in sample.shape.guessed}
    if unknown := sorted(name for name in guessed - {*workspace.pois} if not workspace.parameters[name].fixed):
        raise HepfitError(
            f"the signal's {listing(unknown)} cannot be fitted where there is no signal; give the shape their "
            "values, or scan the mass with `masses`"
        )


def _fit(workspace: Workspace) -> TemplateFit:
    require_known_signal(workspace)
    likelihood = workspace.likelihood
    poi = workspace.problem.free_index(None)
    signals = [sample for channel in workspace.channels for sample in channel.samples if workspace.is_signal(sample)]
    held = {likelihood.index.get(name, poi) for sample in signals for name in sample.parameter_names()}
    held |= set(np.flatnonzero(~likelihood.unconstrained).tolist())
    problem = workspace.problem.holding(*held - {poi}).bounding(poi, -np.inf, np.inf)
    fit = fit_of(problem.starting(likelihood.point(dict.fromkeys(workspace.pois, 0.0))))
    if not fit.valid:
        raise FitError(f"the fit to the background template failed: {fit.reason}")
    strength, unit = fit[likelihood.names[poi]], np.eye(1, len(fit.point), poi)[0]
    total, background = likelihood.predict(fit.point), likelihood.predict(fit.point * (1 - unit))
    events = float((likelihood.predict(fit.point * (1 - unit) + unit) - background).sum())
    if not np.isfinite(strength.error):
        raise FitError("the background template does not limit the signal; use a function of fewer parameters")
    # A change dn in the template moves the fit by C sum(dn grad(nu) / nu), so each bin weighs d ln(nu) along C's line.
    step = 1e-4 / strength.error
    slopes = (likelihood.predict(fit.point + step * fit.inverse.times(unit)) - total) / step
    weights = np.divide(slopes, total, out=np.zeros_like(total), where=total > 0)
    variances = [
        np.zeros(c.bins) if c.data is None or c.data.variances is None else c.data.variances for c in workspace.channels
    ]
    noise = float(np.sqrt(weights**2 @ np.concatenate(variances)))
    found = (events * strength.value, abs(events) * strength.error, abs(events) * noise)
    return TemplateFit(*found, fit.twice_nll, problem.counts, background, total - background)


def spurious_signal_of(
    workspace: Workspace, function: str | Shape, masses: Any, signals: Any, points: int | None, tolerance: float
) -> SpuriousSignal:
    """The result, without issuing its warnings."""
    model = _on_template(checked_workspace(workspace), function)
    scanned = masses is not None or signals is not None
    if scanned and signals is None and MASS not in model.parameters:
        raise HepfitError(
            "`masses` needs a signal shape with a `mass`; for templates, give `signals`, as {mass: histogram}"
        )
    if points is not None and not scanned:
        raise HepfitError("`points` needs the range to fill; give `masses`, as [first, last]")
    if isinstance(signals, Mapping):
        signals = {
            mass: _on_template(checked_workspace(each), function) if isinstance(each, Workspace) else each
            for mass, each in signals.items()
        }
    models = (
        models_by_mass(model, signals, masses, points, MASS if signals is None else None) if scanned else {0.0: model}
    )
    fits = []
    for mass, each in models.items():
        with located(f"{function}" + f" at mass {mass:g}" * scanned):
            fits.append(_fit(each))
    values, errors, noise = np.array([fit[:3] for fit in fits]).T
    worst = int(np.argmax(np.abs(values / errors)))
    known, warnings = bool(noise.any()), []
    if (share := (noise / errors).max()) > tolerance:
        warnings.append(
            f"the template's own noise is {share:.2f} of the signal's error, above the tolerance of {tolerance:g}, "
            "so it cannot show that a function passes; simulate more events"
        )
    return SpuriousSignal(
        function=str(function),
        value=fits[worst].value,
        error=fits[worst].error,
        ratio=fits[worst].value / fits[worst].error,
        mc_error=fits[worst].mc_error if known else None,
        deviance=fits[worst].deviance,
        mass=list(models)[worst] if scanned else None,
        tolerance=tolerance,
        passes=bool((np.abs(values) <= tolerance * errors).all()),
        passes_within_noise=bool((np.abs(values) - NOISE_SIGMAS * noise <= tolerance * errors).all()),
        masses=np.array(list(models)) if scanned else None,
        values=values,
        errors=errors,
        mc_errors=noise if known else None,
        warnings=tuple(warnings),
        _channels=model.channels,
        _worst=fits[worst],
    )


@checks_options
def spurious_signal(
    workspace: Workspace,
    function: str | Shape | None = None,
    *,
    masses: Sequence[float] | Array | None = None,
    signals: Mapping[Any, Any] | None = None,
    points: int | None = None,
    tolerance: float = TOLERANCE,
) -> SpuriousSignal:
    """Fit the signal and `function` to the summed background template, which holds no signal.

    The template is scaled to the data in the side-bands, if there are any. The signal's own uncertainties are held.

    Args:
        masses, signals, points: repeat the fit across a range, as in `mass_scan`: at these `masses` of a signal
            shape, or with `{mass: histogram}` as the signal.
        tolerance: the fraction of its error within which the spurious signal passes.
    """
    if function is None:
        raise HepfitError("a spurious signal is that of a background function; give `function`, such as 'exponential'")
    return spurious_signal_of(workspace, function, masses, signals, points, checked_tolerance(tolerance)).announced()

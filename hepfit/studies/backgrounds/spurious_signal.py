"""The signal that a background function finds where there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hepfit.errors import FitError, HepfitError, listing, located
from hepfit.inference.fits.fit import Fit, fit_of
from hepfit.model.channel import Channel
from hepfit.model.families import MASS
from hepfit.model.histogram import Histogram, finite
from hepfit.model.sample import Sample
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, formatted, number, phrase, with_error
from hepfit.studies.linearity import require_linear_signal
from hepfit.studies.sidebands.background_fit import checked_workspace, with_blind_starts
from hepfit.studies.signal_scans.signals import Masses, Signals, workspaces_by_mass
from hepfit.workspace import Workspace

TOLERANCE = 0.2
"""The usual criterion: a spurious signal below this fraction of the signal's statistical error."""
NOISE_SIGMAS = 2.0
"""How many times its MC error a spurious signal may lie beyond the tolerance, and still be noise."""
STEP = 1e-4
"""Of a numerical derivative, in standard deviations."""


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
    """The result of `spurious_signal`: the signal that a background function finds where there is none.

    If several masses were tested, the single numbers are those at `mass`, where `ratio` is furthest from 0.
    """

    function: str
    """The name of the background function."""
    value: float
    """The signal that the fit finds, in events."""
    error: float
    """The statistical error on `value` that data of the template's size would give."""
    ratio: float
    """`value` divided by `error`."""
    mc_error: float | None
    """The noise in `value` from the template's own statistics, or `None` if the template has no variances."""
    deviance: float
    """The -2 ln L of the fit to the template, relative to a model that matches every bin exactly."""
    mass: float | None
    """The mass at which `ratio` is furthest from 0, or `None` if no masses were scanned."""
    tolerance: float
    """The largest size of `ratio` that passes."""
    passes: bool
    """Whether the size of `ratio` is within `tolerance` at every mass."""
    passes_within_noise: bool
    """Whether the function passes once twice `mc_error` is taken off the size of `value`."""
    masses: Array | None
    """The masses that were tested, or `None` if none were scanned."""
    values: Array
    """The signal found at each mass, in events."""
    errors: Array
    """The statistical error at each mass."""
    mc_errors: Array | None
    """The template's noise at each mass, or `None` if the template has no variances."""
    _channels: tuple[Channel, ...]
    _worst: TemplateFit

    @property
    def verdict(self) -> str:
        """The outcome in words: "passes", "within the template's noise" or "fails"."""
        if self.passes:
            return "passes"
        if self.passes_within_noise:
            return "within the template's noise"
        return "fails"

    def _table(self) -> Table:
        rows = []
        if self.masses is not None:
            scanned = f"{len(self.masses)} from {self.masses[0]:g} to {self.masses[-1]:g}"
            rows.append(["worst mass", phrase("{}, of {scanned}", formatted(self.mass, "g"), scanned=scanned)])
        rows.append(["signal found", phrase("{} events", with_error(self.value, self.error))])
        ratio = phrase(
            "{} (tolerance {tolerance}): {verdict}",
            formatted(self.ratio, "+z.2f"),
            tolerance=formatted(self.tolerance, "g"),
            verdict=self.verdict,
        )
        rows.append(["over its error", ratio])
        if self.mc_error is None:
            rows.append(["template's noise", "unknown: it has no variances"])
        else:
            rows.append(["template's noise", phrase("± {} events", number(self.mc_error, 2))])
        return Table(f"Spurious signal of {self.function}", rows)


def checked_tolerance(tolerance: float) -> float:
    if finite(tolerance, "the tolerance") <= 0:
        raise HepfitError(f"the tolerance is a positive fraction of the signal's error, such as 0.2, not {tolerance}")
    return tolerance


def _on_template(workspace: Workspace, function: str | Shape) -> Workspace:
    """With the summed backgrounds as its data, scaled to the side-bands, and the function as its background."""
    workspace = with_blind_starts(workspace)
    templates = [_template(workspace, channel) for channel in workspace.channels]
    common_scale = _scale_to_sidebands(workspace.channels, templates) or 1.0
    channels = []
    for channel, template in zip(workspace.channels, templates, strict=True):
        scale = _scale_to_sidebands([channel], [template]) or common_scale
        channels.append(replace(channel, data=template * scale, window=None, sidebands=()))
    return workspace.with_channels(channels).with_background(function)


def _template(workspace: Workspace, channel: Channel) -> Histogram:
    nominal = workspace.nominal(channel)
    parts = []
    for sample in channel.samples:
        if workspace.is_signal(sample):
            continue
        if sample.shape:
            parts.append(Histogram(nominal[sample.name], channel.edges))
        else:
            parts.append(sample.histogram)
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
    if observed == 0 or predicted == 0:
        return None
    return observed / predicted


def _signal_samples(workspace: Workspace) -> list[Sample]:
    signals = []
    for channel in workspace.channels:
        signals += [sample for sample in channel.samples if workspace.is_signal(sample)]
    return signals


def require_known_signal(workspace: Workspace) -> None:
    """Refuse a signal shape whose parameters would have to come from the data."""
    guessed: set[str] = set()
    for sample in _signal_samples(workspace):
        if sample.shape:
            guessed.update(sample.shape.guessed)
    unknown = [name for name in sorted(guessed) if name not in workspace.pois and not workspace.parameters[name].fixed]
    if unknown:
        raise HepfitError(
            f"the signal's {listing(unknown)} cannot be fitted where there is no signal; give the shape their "
            "values, or scan the mass with `masses`"
        )


def require_plain_signal(workspace: Workspace) -> None:
    """Refuse a signal that is not its strength times a fixed spectrum, which a test for bias fits with either sign."""
    require_linear_signal(workspace.problem, "test the background on a model with a plain factor, such as `mu`")
    without_signal = workspace.likelihood.expected_by_sample(workspace.model.hypothesis(0.0))
    for channel in workspace.channels:
        for sample in channel.samples:
            if workspace.is_signal(sample) and without_signal[channel.name][sample.name].any():
                raise HepfitError(
                    f"channel {channel.name!r}: sample {sample.name!r} has events at {workspace.poi} = 0, so it is "
                    "both signal and background; split it into two samples"
                )


def _free_fit(workspace: Workspace, poi: int) -> Fit:
    """With the signal strength unbounded. The signal's other parameters, and all constrained ones, are held."""
    likelihood = workspace.likelihood
    held = set(np.flatnonzero(~likelihood.unconstrained).tolist())
    for sample in _signal_samples(workspace):
        held.update(likelihood.index[name] for name in sample.parameter_names() if name in likelihood.index)
    held.discard(poi)
    problem = workspace.problem.holding(*held).bounding(poi, -np.inf, np.inf)
    without_signal = likelihood.point(workspace.model.hypothesis(0.0))
    fit = fit_of(problem.starting(without_signal))
    if not fit.valid:
        raise FitError(f"the fit to the background template failed: {fit.reason}")
    return fit


def _mc_error(workspace: Workspace, fit: Fit, poi: int) -> float:
    """The error on the signal strength from the variances of the template, which is the workspace's data.

    A change dn in the template moves the fit by C sum(dn grad(nu) / nu), for the covariance C and the prediction nu.
    So a bin weighs as the slope of its ln(nu) along the strength's row of C.
    """
    likelihood = workspace.likelihood
    unit = np.zeros(len(fit.point))
    unit[poi] = 1.0
    step = STEP / fit[likelihood.names[poi]].error
    total = likelihood.predict(fit.point)
    slopes = (likelihood.predict(fit.point + step * fit.inverse.times(unit)) - total) / step
    weights = np.divide(slopes, total, out=np.zeros_like(total), where=total > 0)

    variances = []
    for channel in workspace.channels:
        if channel.data is None or channel.data.variances is None:
            variances.append(np.zeros(channel.bins))
        else:
            variances.append(channel.data.variances)
    return float(np.sqrt(weights**2 @ np.concatenate(variances)))


def _template_fit(workspace: Workspace) -> TemplateFit:
    require_known_signal(workspace)
    likelihood = workspace.likelihood
    poi = workspace.problem.free_index(None)
    require_plain_signal(workspace)
    fit = _free_fit(workspace, poi)
    strength = fit[likelihood.names[poi]]
    if not np.isfinite(strength.error):
        raise FitError("the background template does not limit the signal; use a function of fewer parameters")

    def prediction_at(value: float) -> Array:
        point = fit.point.copy()
        point[poi] = value
        return likelihood.predict(point)

    background = prediction_at(0.0)
    events = float((prediction_at(1.0) - background).sum())
    return TemplateFit(
        value=events * strength.value,
        error=abs(events) * strength.error,
        mc_error=abs(events) * _mc_error(workspace, fit, poi),
        deviance=fit.twice_nll,
        template=workspace.problem.counts,
        background=background,
        signal=likelihood.predict(fit.point) - background,
    )


def _fits_by_mass(
    model: Workspace, function: str | Shape, masses: Masses | None, signals: Signals | None, points: int | None
) -> dict[float, TemplateFit]:
    """`model` has the template for its data already."""
    if signals is None and MASS not in model.parameters:
        raise HepfitError(
            "`masses` needs a signal shape with a `mass`; for templates, give `signals`, as {mass: histogram}"
        )
    if isinstance(signals, Mapping):
        signals = dict(signals)
        for mass, signal in signals.items():
            if isinstance(signal, Workspace):
                signals[mass] = _on_template(checked_workspace(signal), function)
    fits = {}
    for mass, at_mass in workspaces_by_mass(model, signals, masses, points).items():
        with located(f"{function} at mass {mass:g}"):
            fits[mass] = _template_fit(at_mass)
    return fits


def spurious_signal_of(
    workspace: Workspace,
    function: str | Shape,
    masses: Masses | None,
    signals: Signals | None,
    points: int | None,
    tolerance: float,
) -> SpuriousSignal:
    """The result, without issuing its warnings."""
    model = _on_template(checked_workspace(workspace), function)
    scanned: Array | None = None
    if masses is not None or signals is not None:
        by_mass = _fits_by_mass(model, function, masses, signals, points)
        scanned = np.array(list(by_mass))
        fits = list(by_mass.values())
    elif points is not None:
        raise HepfitError("`points` needs the range to fill; give `masses`, as [first, last]")
    else:
        with located(str(function)):
            fits = [_template_fit(model)]

    values = np.array([fit.value for fit in fits])
    errors = np.array([fit.error for fit in fits])
    noise = np.array([fit.mc_error for fit in fits])
    worst = int(np.argmax(np.abs(values / errors)))
    has_variances = bool(noise.any())
    share = (noise / errors).max()
    warnings = []
    if share > tolerance:
        warnings.append(
            f"the template's own noise is {share:.2f} of the signal's error, above the tolerance of {tolerance:g}, "
            "so it cannot show that a function passes; simulate more events"
        )
    return SpuriousSignal(
        function=str(function),
        value=fits[worst].value,
        error=fits[worst].error,
        ratio=fits[worst].value / fits[worst].error,
        mc_error=fits[worst].mc_error if has_variances else None,
        deviance=fits[worst].deviance,
        mass=None if scanned is None else float(scanned[worst]),
        tolerance=tolerance,
        passes=bool((np.abs(values) <= tolerance * errors).all()),
        passes_within_noise=bool((np.abs(values) - NOISE_SIGMAS * noise <= tolerance * errors).all()),
        masses=scanned,
        values=values,
        errors=errors,
        mc_errors=noise if has_variances else None,
        warnings=tuple(warnings),
        _channels=model.channels,
        _worst=fits[worst],
    )


@checks_options
def spurious_signal(
    workspace: Workspace,
    function: str | Shape | None = None,
    *,
    masses: Masses | None = None,
    signals: Signals | None = None,
    points: int | None = None,
    tolerance: float = TOLERANCE,
) -> SpuriousSignal:
    """Measure the bias of a background function, as the signal that it finds in a simulated background.

    The signal and `function` are fitted to the sum of the background templates. These hold no signal, so whatever the
    fit finds is a bias. A warning says if the template's own statistical noise is above the tolerance.

    The signal must be proportional to the parameter of interest. A model with `mu = kappa^2` is refused, and so is a
    signal sample that has events at a strength of 0.

    Args:
        workspace: a model with a signal and background templates. They are scaled to any data in the side-bands.
        function: a built-in name, a formula in `x`, or a `Shape`.
        masses: the masses at which to repeat the test. A signal shape is moved to each.
        signals: signal templates as `{mass: histogram}`, as in `mass_scan`.
        points: test this many evenly spaced masses, from the lowest to the highest.
        tolerance: the function passes if the signal found is within this fraction of its statistical error.

    Example:
        >>> template = [1000, 607, 368, 223, 135, 82], [1, 2, 3, 4, 5, 6, 7]
        >>> peak = hepfit.Shape("gaussian", mass=4, sigma=0.5, events=50)
        >>> ws = hepfit.Workspace(signal=peak, background=template)
        >>> hepfit.spurious_signal(ws, "exponential").passes, hepfit.spurious_signal(ws, "power_law").passes
        (True, False)
    """
    if function is None:
        raise HepfitError("a spurious signal is that of a background function; give `function`, such as 'exponential'")
    return spurious_signal_of(workspace, function, masses, signals, points, checked_tolerance(tolerance)).announced()

"""A workspace reduced to counts: the signal, background and data of groups of bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.propagation import prefit_covariance
from hepfit.inference.quantities import propagate
from hepfit.inference.yields import BinSums, YieldProfile
from hepfit.likelihood.base import Mask
from hepfit.model.channel import Channel
from hepfit.model.region import Region
from hepfit.results import Array
from hepfit.studies.counting.background import Background, GaussianBackground, OnOffBackground
from hepfit.studies.counting.tails import Floats
from hepfit.studies.sidebands.background_fit import SidebandFit, checked_workspace, counts_of
from hepfit.workspace import Workspace

NEGLIGIBLE = 1e-9
"""A relative uncertainty below this is none."""
SIGNAL_NODES = 24
"""Of the Gauss-Hermite rule that averages over the signal's uncertainty."""


@dataclass(frozen=True)
class GroupYields:
    """One entry for each group of bins."""

    signal: Array
    background: Array
    covariance: Array
    """Of the background."""
    counts: Array
    """NaN where data are missing."""
    sideband_events: float
    """The events that set the background's scale; 0 where it has no free scale."""
    warnings: tuple[str, ...]

    def knowledge(self, mean: Floats, variance: Floats) -> Background:
        """Sums of the background. Side-bands act as the one count that would be as precise as their fit."""
        relative = np.sqrt(np.maximum(variance, 0.0)) / mean
        if np.all(relative < NEGLIGIBLE):
            return Background(mean)
        relative = np.maximum(relative, NEGLIGIBLE)
        if self.sideband_events:
            return OnOffBackground(mean, ratio=1 / (mean * relative**2))
        return GaussianBackground(mean, relative)


def _fitted_bins(channel: Channel, counted: Sequence[Channel]) -> Mask:
    """Its side-bands, or all bins of a control channel."""
    is_control = not (channel.window or channel.sidebands or channel in counted)
    if is_control:
        return np.ones(channel.bins, dtype=bool)
    return channel.in_sidebands


def sideband_fit(workspace: Workspace, groups: Sequence[Mask], counted: Sequence[Channel]) -> SidebandFit:
    """The side-bands and the control channels, without signal, as they predict these groups of bins.

    A control channel has neither window nor side-bands, and is not `counted`. Without data, the prediction
    stands in for them.
    """
    channels = workspace.channels
    if any(channel.event_weights is not None for channel in channels):
        raise HepfitError("the data are weighted, so they are no counts; use `significance` and `upper_limit`")
    fitted = np.concatenate([_fitted_bins(channel, counted) for channel in channels])
    return SidebandFit.of(workspace, fitted, np.any(groups, axis=0))


def yields_of(workspace: Workspace, groups: Sequence[Mask], bands: SidebandFit) -> GroupYields:
    """Carry the fit into these groups of bins. Uncertainties are propagated linearly."""
    has_free_scale = bands.problem.free_count > 0
    if has_free_scale and not bands.events:
        raise HepfitError(
            "the background has a free parameter, but no events in side-bands measure it; give or widen "
            "`sidebands`, fix the parameter, or use `significance` and `upper_limit`"
        )
    covariance = np.zeros((len(groups), len(groups)))
    warnings = []
    if not bands.is_fixed:
        covariance = propagate(BinSums(bands.likelihood, groups), bands.point, bands.fit.inverse).covariance
        warnings = [*bands.fit.warnings, *bands.leakage_warnings("significance")]

    def sums(values: Array) -> Array:
        return np.array([values[group].sum() for group in groups])

    return GroupYields(
        signal=sums(bands.signal),
        background=sums(bands.background),
        covariance=covariance,
        counts=sums(counts_of(workspace)),
        sideband_events=bands.events if has_free_scale else 0.0,
        warnings=tuple(warnings),
    )


@dataclass(frozen=True)
class Count:
    """One counting experiment."""

    signal: float | None
    background: Background
    events: float | None
    window: Region | None = None
    warnings: tuple[str, ...] = ()
    signal_uncertainty: float = 0.0
    """Relative and log-normal."""

    def at_most(self, n: float, signal: float) -> float:
        """ln P(N <= n) with this many signal events, averaged over their uncertainty."""
        if not self.signal_uncertainty:
            return float(self.background.at_most(n, signal))
        nodes, weights = np.polynomial.hermite_e.hermegauss(SIGNAL_NODES)
        tails = [self.background.at_most(n, signal * factor) for factor in np.exp(self.signal_uncertainty * nodes)]
        return float(np.logaddexp.reduce(np.log(weights / weights.sum()) + tails))


def _signal_parameters(workspace: Workspace) -> set[str]:
    """The names of the parameters and per-bin modifiers that act on a signal."""
    names: set[str] = set()
    for channel in workspace.channels:
        for sample in channel.samples:
            if workspace.is_signal(sample):
                names.update(sample.parameter_names())
    return names


def _signal_uncertainty(workspace: Workspace, bins: Mask) -> float:
    """Half the change in the logarithm of these bins' signal over each constraint's two sigma, propagated."""
    likelihood = workspace.likelihood

    def signal_at(name: str, value: float) -> float:
        """Kept positive, for its logarithm."""
        with_signal = likelihood.predict(likelihood.point({name: value} | workspace.model.hypothesis(1.0)))
        without = likelihood.predict(likelihood.point({name: value} | workspace.model.hypothesis(0.0)))
        return max(float((with_signal - without)[bins].sum()), 1e-300)

    of_signal = _signal_parameters(workspace)
    slopes = np.zeros(len(likelihood.names))
    for name, parameter in workspace.parameters.items():
        if parameter.constraint and not parameter.fixed and likelihood.bin_modifiers.get(name, name) in of_signal:
            below, above = parameter.constraint.widths
            ratio = signal_at(name, parameter.start + above) / signal_at(name, parameter.start - below)
            shift = np.clip(np.log(ratio) / 2, -1.0, 1.0)  # capped, for a variation that removes the signal
            slopes[likelihood.index[name]] = shift / parameter.constraint.width
    return float(np.sqrt(abs(slopes @ prefit_covariance(likelihood).times(slopes))))


def _from_empty_sidebands(bands: SidebandFit, bins: Mask) -> OnOffBackground | None:
    """A background of zero, where side-bands without events set the scale of all of it."""
    if bands.events or not bands.problem.free_count or not bands.fitted_bins.any() or not bands.fit.valid:
        return None
    estimate = YieldProfile(bands.likelihood, bands.problem, bands.point, bins).interval("background")
    if estimate.value != 0 or not 0 < estimate.upper < np.inf:
        return None
    return OnOffBackground(0.0, ratio=0.5 / estimate.upper)  # at that end, the side-bands expect half an event


def window_count(workspace: Workspace) -> Count:
    """The windows of all channels, summed. A workspace of one bin needs no window."""
    workspace = checked_workspace(workspace)
    counted = [channel for channel in workspace.channels if channel.window]
    bins = np.concatenate([channel.in_window for channel in workspace.channels])
    if not counted:
        if len(bins) > 1:
            raise HepfitError("a count needs a window; give the workspace `window=`, which `best_window` can choose")
        counted = list(workspace.channels)
        bins = np.array([True])
    first = counted[0]
    window = (first.window or Region(*first.edges)).snapped(first.edges)

    bands = sideband_fit(workspace, [bins], counted)
    background: Background | None = _from_empty_sidebands(bands, bins)
    warnings: tuple[str, ...] = ("the side-bands hold no events, so the background is estimated as zero",)
    if background is None:
        yields = yields_of(workspace, [bins], bands)
        warnings = yields.warnings
        if yields.background.item() > 0:
            background = yields.knowledge(yields.background.item(), yields.covariance.item())
    signal = float(bands.signal[bins].sum())
    events = float(counts_of(workspace)[bins].sum())
    if background is None or signal < 0:
        mean = bands.background[bins].sum()
        raise HepfitError(
            f"the window {window} expects {mean:.4g} background and {signal:.4g} signal events; a count needs a "
            "positive background and no negative signal, so move or widen the window"
        )
    return Count(
        signal=signal or None,
        background=background,
        events=None if np.isnan(events) else events,
        window=window,
        warnings=warnings,
        signal_uncertainty=_signal_uncertainty(workspace, bins),
    )

"""A workspace reduced to counts: the signal, background and data of groups of bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.yields import yield_covariance
from hepfit.likelihood.base import Mask
from hepfit.model.channel import Channel
from hepfit.model.region import Region
from hepfit.results import Array
from hepfit.studies.counting.background import Background, GaussianBackground, OnOffBackground
from hepfit.studies.sidebands.background_fit import SidebandFit, checked_workspace
from hepfit.workspace import Workspace

NEGLIGIBLE = 1e-9
"""A relative uncertainty below this is none."""


@dataclass(frozen=True)
class Yields:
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

    def knowledge(self, mean: Any, variance: Any) -> Background:
        """Sums of the background. Side-bands act as the one count that would be as precise as their fit."""
        relative = np.sqrt(np.maximum(variance, 0.0)) / mean
        if np.all(relative < NEGLIGIBLE):
            return Background(mean)
        relative = np.maximum(relative, NEGLIGIBLE)
        if self.sideband_events:
            return OnOffBackground(mean, 1 / (mean * relative**2))
        return GaussianBackground(mean, relative)


def yields_of(workspace: Workspace, groups: Sequence[Mask], counted: Sequence[Channel]) -> Yields:
    """Fit the side-bands and the control channels without signal, and carry the fit into these groups of bins.

    A control channel has neither window nor side-bands, and is not `counted`. Without data, the prediction
    stands in for them. Uncertainties are propagated linearly.
    """
    channels = workspace.channels
    if any(channel.event_weights is not None for channel in channels):
        raise HepfitError("the data are weighted, so they are no counts; use `significance` and `upper_limit`")
    rows = np.concatenate([c.in_sidebands | (not (c.window or c.sidebands or c in counted)) for c in channels])
    bands = SidebandFit.of(workspace, rows, np.any(groups, axis=0))
    measured = bands.problem.free_count > 0
    if measured and not bands.events:
        raise HepfitError(
            "the background has a free parameter, but no events in side-bands measure it; give or widen "
            "`sidebands`, or fix the parameter"
        )
    covariance, warnings = np.zeros((len(groups), len(groups))), []
    if not bands.is_fixed:
        covariance = yield_covariance(bands.likelihood, bands.point, bands.fit.inverse, groups)
        warnings = [*bands.fit.warnings, *bands.leakage_warnings("significance")]
    signal, background, counts = (
        np.array([values[group].sum() for group in groups])
        for values in (bands.signal, bands.background, np.concatenate([c.counts for c in channels]))
    )
    return Yields(signal, background, covariance, counts, bands.events if measured else 0.0, tuple(warnings))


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
        nodes, weights = np.polynomial.hermite_e.hermegauss(24 if self.signal_uncertainty else 1)
        tails = [self.background.at_most(n, signal * factor) for factor in np.exp(self.signal_uncertainty * nodes)]
        return float(np.logaddexp.reduce(np.log(weights / weights.sum()) + tails))


def _signal_uncertainty(workspace: Workspace, rows: Mask) -> float:
    """Half the change in the logarithm of these rows' signal over each constraint's two sigma, in quadrature."""
    likelihood, shifts = workspace.likelihood, []
    signals = {n for c in workspace.channels for s in c.samples if workspace.is_signal(s) for n in s.parameter_names()}

    def signal(values: dict[str, float]) -> float:
        on, off = (likelihood.predict(likelihood.point(values | dict.fromkeys(workspace.pois, mu))) for mu in (1, 0))
        return max(float((on - off)[rows].sum()), 1e-300)

    for p in workspace.parameters.values():
        if p.constraint and not p.fixed and likelihood.bin_modifiers.get(p.name, p.name) in signals:
            below, above = p.constraint.widths
            up, down = signal({p.name: p.start + above}), signal({p.name: p.start - below})
            shifts.append(min(abs(np.log(up / down)) / 2, 1.0))
    return float(np.linalg.norm(shifts))


def window_count(workspace: Workspace) -> Count:
    """The windows of all channels, summed. A workspace of one bin needs no window."""
    workspace = checked_workspace(workspace)
    channels = workspace.channels
    counted, rows = [c for c in channels if c.window], np.concatenate([c.in_window for c in channels])
    if not counted and len(rows) > 1:
        raise HepfitError("a count needs a window; give the workspace `window=`, which `best_window` can choose")
    channel = (counted or channels)[0]
    window = (channel.window or Region(*channel.edges)).snapped(channel.edges)
    yields = yields_of(workspace, [rows | (not counted)], counted or channels)
    signal, mean, events = float(yields.signal[0]), float(yields.background[0]), float(yields.counts[0])
    if mean <= 0 or signal < 0:
        raise HepfitError(
            f"the window {window} expects {mean:.4g} background and {signal:.4g} signal events; a count needs a "
            "positive background and no negative signal, so move or widen the window"
        )
    background = yields.knowledge(mean, yields.covariance[0, 0])
    spread = _signal_uncertainty(workspace, rows | (not counted))
    return Count(signal or None, background, None if np.isnan(events) else events, window, yields.warnings, spread)

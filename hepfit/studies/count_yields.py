"""A workspace reduced to counts: the signal, background and data of groups of bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.fit import fit_of
from hepfit.likelihood.problem import Mask
from hepfit.model.channel import Channel
from hepfit.model.region import Region
from hepfit.results import Array
from hepfit.studies.count_background import Background, GaussianBackground, OnOffBackground
from hepfit.studies.sidebands import NOTABLE_LEAKAGE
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


def checked_workspace(workspace: Any) -> Workspace:
    if not isinstance(workspace, Workspace):
        raise HepfitError(f"this takes a Workspace, not {workspace!r:.60}; hepfit.load reads one from a file")
    return workspace


def yields_of(workspace: Workspace, groups: Sequence[Mask], counted: Sequence[Channel]) -> Yields:
    """Fit the side-bands and the control channels without signal, and carry the fit into these groups of bins.

    A control channel has neither window nor side-bands, and is not `counted`. Without data, the prediction
    stands in for them. Uncertainties are propagated linearly.
    """
    likelihood = workspace.likelihood
    rows, inside = likelihood.rows, np.any(groups, axis=0)
    bands = np.concatenate(
        [c.in_sidebands | (not (c.window or c.sidebands or c in counted)) for c in workspace.channels]
    )
    point = likelihood.point(dict.fromkeys(workspace.pois, 0.0))
    data = likelihood.data.copy() if likelihood.has_data else likelihood.asimov(point)
    data[:rows][~bands] = np.nan
    bands &= ~np.isnan(data[:rows])
    pois = [likelihood.index[poi] for poi in workspace.pois]
    limits = likelihood.limits.holding(*pois, *likelihood.idle(point, bands | inside))
    events, measured = float(data[:rows][bands].sum()), (likelihood.unconstrained & ~limits.held).any()
    if measured and not events:
        raise HepfitError(
            "the background has a free parameter, but no events in side-bands measure it; give or widen "
            "`sidebands`, or fix the parameter"
        )
    covariance, warnings = np.zeros((len(groups), len(groups))), []
    if not limits.held.all():
        fit = fit_of(likelihood, limits, data, point)
        inverse, point, warnings = fit.inverse, fit.point, [*fit.warnings]
        linear = likelihood.with_linear_rows(np.ones(rows, dtype=bool))
        constraints, *sums = (
            linear.value_and_gradient(point, np.concatenate([np.where(group, 1.0, np.nan), data[rows:]]))[1] / 2
            for group in (np.zeros(rows, dtype=bool), *groups)
        )
        gradients = np.where(limits.held, 0.0, np.array(sums) - constraints)
        covariance = gradients @ np.transpose([inverse.times(gradient) for gradient in gradients])
    with_signal = point.copy()
    with_signal[pois] = 1.0
    background = likelihood.predict(point)
    signal = likelihood.predict(with_signal) - background
    if not limits.held.all() and (leakage := signal[bands].sum()) > NOTABLE_LEAKAGE * np.sqrt(events):
        warnings.append(
            f"a signal would put {leakage:.3g} events among the {events:.4g} that measure the background; "
            "move the side-bands, or use `significance`, which accounts for it"
        )
    signal, background, counts = (
        np.array([values[group].sum() for group in groups]) for values in (signal, background, likelihood.data[:rows])
    )
    return Yields(signal, background, covariance, counts, events if measured else 0.0, tuple(warnings))


@dataclass(frozen=True)
class Count:
    """One counting experiment."""

    signal: float | None
    background: Background
    events: float | None
    window: Region | None = None
    warnings: tuple[str, ...] = ()


def window_count(workspace: Workspace) -> Count:
    """The windows of all channels, summed. A workspace of one bin needs no window."""
    channels = checked_workspace(workspace).channels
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
    return Count(signal or None, background, None if np.isnan(events) else events, window, yields.warnings)

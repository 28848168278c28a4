"""The fit of a background to some of its bins, without signal."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.fits.fit import Fit, fit_of
from hepfit.likelihood.base import Mask
from hepfit.likelihood.problem import Problem
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.workspace import Workspace
from hepfit.workspace.workspace import as_workspace, with_events_counted

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

NOTABLE_LEAKAGE = 0.3
"""Signal in the side-bands is warned of once it is this many times their counting error."""


def checked_workspace(workspace: object) -> Workspace:
    """The workspace as studies take it: without its masked channels, and with events counted in bins."""
    workspace = as_workspace(workspace)
    if any(channel.unbinned for channel in workspace.channels):
        workspace = with_events_counted(workspace)
    masked = [channel.name for channel in workspace.channels if channel.masked]
    if not masked:
        return workspace
    return workspace.prune(channels=masked)


def backgrounds_of(workspace: Workspace) -> list[Sample]:
    backgrounds = []
    for channel in workspace.channels:
        backgrounds += [sample for sample in channel.samples if not workspace.is_signal(sample)]
    return backgrounds


def has_guessed_starts(samples: Iterable[Sample]) -> bool:
    """Whether any is a shape that takes its starts from the data, if there are some."""
    return any(sample.shape and sample.shape.guessed for sample in samples)


def with_blind_starts(workspace: Workspace) -> Workspace:
    """Blinded, if shapes would otherwise take their starts from the window's data."""
    for channel in workspace.channels:
        if channel.window and channel.data is not None and has_guessed_starts(channel.samples):
            return workspace.blind()
    return workspace


def counts_of(workspace: Workspace) -> Array:
    """The data in the bins of all channels, NaN where there are none."""
    return np.concatenate([channel.counts for channel in workspace.channels])


def window_bins(workspace: Workspace) -> Mask:
    return np.concatenate([channel.in_window for channel in workspace.channels])


def sideband_bins(workspace: Workspace) -> Mask:
    """The bins of the side-bands that have data."""
    counts = counts_of(workspace)
    in_sidebands = np.concatenate([channel.in_sidebands for channel in workspace.channels])
    bins: Mask = in_sidebands & ~np.isnan(counts)
    if not bins.any():
        raise HepfitError("this needs side-bands that hold data; give the workspace `data=` and `sidebands=`")
    return bins


@dataclass(frozen=True, eq=False)
class SidebandFit:
    """A likelihood with the data of the side-bands alone, and its parameters of interest held at 0."""

    likelihood: "CompiledLikelihood"
    problem: Problem
    seed: int = 0

    @classmethod
    def of(cls, workspace: Workspace, fitted: Mask, predicted: Mask, seed: int = 0) -> "SidebandFit":
        """Fit some bins to predict others; what acts on neither is held. Without data, the prediction stands in."""
        blinded = with_blind_starts(workspace)
        likelihood = blinded.likelihood
        start = likelihood.point(workspace.model.hypothesis(0.0))
        counts = counts_of(workspace)
        if np.isnan(counts).all():
            data = blinded.problem.asimov(start)
        else:
            data = blinded.problem.pseudo_data(np.concatenate([counts, likelihood.observed.auxiliary]))
        fitted = fitted & ~np.isnan(data.bins)
        problem = blinded.problem.only(fitted).with_data(data).starting(start)
        pois = [likelihood.index[poi] for poi in workspace.pois]
        problem = problem.holding(*pois, *likelihood.idle(start, fitted | predicted))
        if fitted.any() and not problem.counts[fitted].any():  # a background of zero has no shape to fit
            for shape in likelihood.model.shapes:
                own = [likelihood.index[name] for name in shape.formula.names() if name in likelihood.index]
                problem = problem.holding(*(index for index in own if problem.unconstrained[index]))
        return cls(likelihood, problem, seed)

    @cached_property
    def fit(self) -> Fit:
        return fit_of(self.problem, self.seed)

    @property
    def fitted_bins(self) -> Mask:
        return ~self.problem.left_out

    @property
    def is_fixed(self) -> bool:
        """Whether there is nothing to fit."""
        return bool(self.problem.bounds.held.all())

    @property
    def point(self) -> Array:
        return self.problem.start if self.is_fixed else self.fit.point

    @property
    def events(self) -> float:
        return float(self.problem.counts[self.fitted_bins].sum())

    @cached_property
    def background(self) -> Array:
        return self.likelihood.predict(self.point)

    @cached_property
    def signal(self) -> Array:
        """At a strength of 1."""
        point = self.point.copy()
        for poi, value in self.likelihood.model.hypothesis(1.0).items():
            point[self.likelihood.index[poi]] = value
        return self.likelihood.predict(point) - self.background

    @property
    def leakage(self) -> float:
        """The signal events in the fitted bins."""
        return float(self.signal[self.fitted_bins].sum())

    def leakage_warnings(self, remedy: str) -> list[str]:
        variances = self.likelihood.noise.variances(self.problem.data.values)
        counting_error = np.sqrt(variances[: self.likelihood.bins].sum())
        is_notable = counting_error > 0 and abs(self.leakage) > NOTABLE_LEAKAGE * counting_error
        if self.is_fixed or not self.events or not is_notable:
            return []
        return [
            f"a signal would put {self.leakage:.3g} events among the side-bands' {self.events:g}, and raise the "
            f"estimate by about {self.leakage / self.events:.1%}; move the side-bands, or use `{remedy}`, which "
            "accounts for it"
        ]

"""The fit of a background to some of its bins, without signal."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.fits.fit import Fit, fit_of
from hepfit.likelihood.problem import Limits, Mask
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.workspace import Workspace

if TYPE_CHECKING:
    from hepfit.likelihood.binned import Likelihood

NOTABLE_LEAKAGE = 0.3
"""Signal in the side-bands is warned of once it is this many times their counting error."""


def checked_workspace(workspace: Any) -> Workspace:
    if not isinstance(workspace, Workspace):
        raise HepfitError(f"this takes a Workspace, not {workspace!r:.60}; hepfit.load reads one from a file")
    return workspace


def backgrounds_of(workspace: Workspace) -> list[Sample]:
    return [sample for channel in workspace.channels for sample in channel.samples if not workspace.is_signal(sample)]


def with_blind_starts(workspace: Workspace) -> Workspace:
    """Blinded, if shapes would otherwise take their starts from the window's data."""
    channels = workspace.channels
    exposed = any(c.window and c.data is not None and s.shape and s.shape.guessed for c in channels for s in c.samples)
    return workspace.blind() if exposed else workspace


def window_rows(workspace: Workspace) -> Mask:
    return np.concatenate([channel.in_window for channel in workspace.channels])


def sideband_rows(workspace: Workspace) -> Mask:
    """The bins of the side-bands that have data. There must be events in them."""
    counts = np.concatenate([channel.counts for channel in checked_workspace(workspace).channels])
    rows: Mask = np.concatenate([channel.in_sidebands for channel in workspace.channels]) & ~np.isnan(counts)
    if not rows.any():
        raise HepfitError("this needs side-bands that hold data; give the workspace `data=` and `sidebands=`")
    if not counts[rows].any():
        raise HepfitError("the side-bands hold no events, so they give no estimate; widen them")
    return rows


@dataclass(frozen=True, eq=False)
class SidebandFit:
    """A likelihood with the data of the side-bands alone, and its parameters of interest held at 0."""

    likelihood: "Likelihood"
    limits: Limits
    data: Array
    start: Array
    rows: Mask
    """The bins that are fitted."""
    seed: int = 0

    @classmethod
    def of(cls, workspace: Workspace, rows: Mask, reach: Mask, seed: int = 0) -> "SidebandFit":
        """Fit `rows`, to predict `reach`; what acts on neither is held. Without data, the prediction stands in."""
        likelihood = with_blind_starts(workspace).likelihood
        start = likelihood.point(dict.fromkeys(workspace.pois, 0.0))
        counts = np.concatenate([channel.counts for channel in workspace.channels])
        data = np.concatenate([counts, likelihood.data[len(rows) :]])
        if np.isnan(counts).all():
            data = likelihood.asimov(start)
        data[: len(rows)][~rows] = np.nan
        rows = ~np.isnan(data[: len(rows)])
        pois = [likelihood.index[poi] for poi in workspace.pois]
        limits = likelihood.limits.holding(*pois, *likelihood.idle(start, rows | reach))
        return cls(likelihood, limits, data, start, rows, seed)

    @cached_property
    def fit(self) -> Fit:
        return fit_of(self.likelihood, self.limits, self.data, self.start, self.seed)

    @property
    def point(self) -> Array:
        return self.start if self.limits.held.all() else self.fit.point

    @property
    def events(self) -> float:
        return float(self.data[: len(self.rows)][self.rows].sum())

    @cached_property
    def background(self) -> Array:
        return self.likelihood.predict(self.point)

    @cached_property
    def signal(self) -> Array:
        """At a strength of 1."""
        point = self.point.copy()
        point[[self.likelihood.index[poi] for poi in self.likelihood.pois]] = 1.0
        return self.likelihood.predict(point) - self.background

    @property
    def leakage(self) -> float:
        return float(self.signal[self.rows].sum())

    def leakage_warnings(self, remedy: str) -> list[str]:
        if self.limits.held.all() or not abs(self.leakage) > NOTABLE_LEAKAGE * np.sqrt(self.events) > 0:
            return []
        return [
            f"a signal would put {self.leakage:.3g} events among the side-bands' {self.events:g}, and raise the "
            f"estimate by about {self.leakage / self.events:.1%}; move the side-bands, or use `{remedy}`, which "
            "accounts for it"
        ]

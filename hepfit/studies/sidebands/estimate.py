"""The background in the signal window, estimated from the side-bands."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.errors import FitError, HepfitError, choose
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.goodness import GoodnessOfFit
from hepfit.inference.fits.interval import Interval
from hepfit.inference.yields import yield_covariance, yield_interval
from hepfit.model.histogram import BinMap
from hepfit.model.region import Region
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Array, Observed, Result, Table, number, plain
from hepfit.studies.sidebands.background_fit import (
    SidebandFit,
    backgrounds_of,
    checked_workspace,
    sideband_rows,
    window_rows,
)
from hepfit.workspace import Workspace
from hepfit.workspace.short_form import BACKGROUND_SCALE


@dataclass(frozen=True, eq=False)
class Band:
    """The fitted background in each bin, with its one-sigma error from the fit's covariance."""

    edges: Array
    values: Array
    errors: Array

    @property
    def lower(self) -> Array:
        return self.values - self.errors

    @property
    def upper(self) -> Array:
        return self.values + self.errors


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SidebandEstimate(Result):
    """The side-bands alone, fitted without signal, and carried into the window.

    Yields are summed over channels. The edges are those used, in the first channel that has the region.
    """

    function: str | None
    """The background's shapes, if it has any."""
    scale: Interval | None
    """The templates' scale: `alpha`, or else the fitted over the nominal background in the window. A shape has none."""
    background: Interval
    signal: float
    observed: Observed[float] = Observed()
    window: Region
    sidebands: tuple[Region, ...]
    sideband_events: float
    leakage: float
    """The signal events, at a strength of 1, that fall in the side-bands and are fitted as background."""
    _workspace: Workspace
    _bands: SidebandFit

    @property
    def workspace(self) -> Workspace:
        return self._workspace

    @property
    def fit(self) -> Fit:
        """The fit to the side-bands."""
        return self._bands.fit

    @property
    def goodness_of_fit(self) -> GoodnessOfFit:
        result: GoodnessOfFit = self.fit.goodness_of_fit
        return result

    @cached_property
    def band(self) -> Band:
        """Over the whole axis of the first channel that has a window."""
        return self.band_in(next(channel.name for channel in self._workspace.channels if channel.window))

    def band_in(self, channel: str, edges: Array | None = None) -> Band:
        """The band of a channel, on its own bins or between some of its edges."""
        bands, channels = self._bands, {each.name: each for each in self._workspace.channels}
        choose("channel", channel, channels)
        edges = channels[channel].edges if edges is None else np.asarray(edges)
        rows = np.arange(bands.likelihood.bins, dtype=float)
        cuts = bands.likelihood.by_channel(rows)[channel][0] + BinMap.rebinning(channels[channel].edges, edges).cuts
        groups = (rows >= cuts[:-1, None]) & (rows < cuts[1:, None])
        variances = yield_covariance(bands.likelihood, bands.point, self.fit.inverse, groups).diagonal()
        return Band(edges, np.array([bands.background[g].sum() for g in groups]), np.sqrt(np.maximum(variances, 0.0)))

    def to_dict(self) -> dict[str, Any]:
        band = {"band": plain(asdict(self.band))} if self.function else {}
        return super().to_dict() | {"goodness_of_fit": plain(self.goodness_of_fit), **band}

    def _table(self) -> Table:
        counts = f"background {self.background}" + f", signal {number(self.signal, 3)}" * bool(self._workspace.pois)
        rows = [
            ["side-bands", f"{', '.join(map(str, self.sidebands))}: {number(self.sideband_events)} events"],
            *([["signal in them", f"{number(self.leakage, 2)} events"]] if self._workspace.pois else []),
            *([["function", self.function]] if self.function else []),
            *([[self.scale.name, str(self.scale)]] if self.scale else []),
            ["goodness of fit", str(self.goodness_of_fit)],
            [f"window {self.window}", counts + (f", observed {number(self.observed)}" if self.has() else "")],
        ]
        return Table("Side-band estimate", rows)


def _scale(bands: SidebandFit, background: Interval, window_nominal: float) -> Interval | None:
    if BACKGROUND_SCALE in bands.likelihood.index:
        alpha = bands.fit[BACKGROUND_SCALE]
        held = Interval(name=alpha.name, value=alpha.value, lower=alpha.value, upper=alpha.value)
        return held if alpha.fixed else bands.fit.interval(BACKGROUND_SCALE)
    if not window_nominal:
        return None
    ends = {end: getattr(background, end) / window_nominal for end in ("value", "lower", "upper")}
    return replace(background, name="scale", **ends)


@checks_options
def sideband_estimate(workspace: Workspace, function: str | Shape | None = None) -> SidebandEstimate:
    """Fit the side-bands at a signal strength of 0, and give the window's background with its profile interval.

    `function`, such as "exponential" or a formula in `x`, takes the place of the workspace's backgrounds, if it
    has any. But for `observed`, nothing in the result depends on the window's data.
    """
    workspace = checked_workspace(workspace)
    rows, window = sideband_rows(workspace), window_rows(workspace)
    if not window.any():
        raise HepfitError("a side-band estimate needs a window; give the workspace `window=`")
    if function is not None:
        workspace = workspace.with_background(function)
    if not (backgrounds := backgrounds_of(workspace)):
        raise HepfitError("the workspace has no background to fit; give it one, or a `function` such as 'exponential'")
    bands, channels = SidebandFit.of(workspace, rows, window), workspace.channels
    if not bands.fit.valid:
        raise FitError(f"the fit to the side-bands failed: {bands.fit.reason}")
    background = yield_interval(
        "background", bands.likelihood, bands.problem.bounds, bands.problem.data, bands.point, window
    )
    shapes = ", ".join(dict.fromkeys(str(sample.shape.source) for sample in backgrounds if sample.shape))
    if shapes and (bands.background[window] < 0).any():
        raise FitError(f"{shapes}, as fitted to the side-bands, is negative in the window; use another function")
    scale = _scale(bands, background, 0.0 if shapes else bands.likelihood.predict(bands.problem.start)[window].sum())
    observed = float(np.concatenate([channel.counts for channel in channels])[window].sum())
    return SidebandEstimate(
        function=shapes or None,
        scale=scale,
        background=background,
        signal=float(bands.signal[window].sum()),
        observed=NO_DATA if np.isnan(observed) else observed,
        window=next(c.window.snapped(c.edges) for c in channels if c.window),
        sidebands=next(c.used_sidebands for c in channels if c.sidebands),
        sideband_events=bands.events,
        leakage=bands.leakage,
        warnings=(*bands.fit.warnings, *(scale.warnings if scale else ()), *bands.leakage_warnings("fit")),
        _workspace=workspace,
        _bands=bands,
    ).announced()

"""The background in the signal window, estimated from the side-bands."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.errors import FitError, HepfitError, choose
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.goodness import GoodnessOfFit
from hepfit.inference.fits.interval import Interval
from hepfit.inference.quantities import propagate
from hepfit.inference.yields import BinSums, YieldProfile
from hepfit.likelihood.base import Mask
from hepfit.model.hist_objects import Hist, hist_of
from hepfit.model.histogram import BinMap
from hepfit.model.region import Region
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Array, Observed, Result, Table, number, phrase, plain
from hepfit.studies.sidebands.background_fit import (
    SidebandFit,
    backgrounds_of,
    checked_workspace,
    counts_of,
    sideband_bins,
    window_bins,
)
from hepfit.workspace import Workspace
from hepfit.workspace.short_form import BACKGROUND_SCALE


@dataclass(frozen=True, eq=False)
class Band:
    """The fitted background in each bin, with its one-sigma error from the fit's covariance."""

    edges: Array
    values: Array
    errors: Array
    label: str = field(default="", repr=False)
    """The axis title."""

    @property
    def lower(self) -> Array:
        return self.values - self.errors

    @property
    def upper(self) -> Array:
        return self.values + self.errors

    def to_hist(self) -> Hist:
        """A `hist.Hist`, whose variances are the squared errors."""
        return hist_of(self.edges, self.values, self.errors**2, self.label)

    def to_dict(self) -> dict[str, object]:
        return {"edges": plain(self.edges), "values": plain(self.values), "errors": plain(self.errors)}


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
        channels = {each.name: each for each in self._workspace.channels}
        choose("channel", channel, channels)
        chosen = channels[channel]
        edges = chosen.edges if edges is None else np.asarray(edges)

        # Each of the band's bins is a group among the bins of all channels.
        likelihood = self._bands.likelihood
        all_bins = np.arange(likelihood.bins, dtype=float)
        first_bin = likelihood.by_channel(all_bins)[channel][0]
        cuts = first_bin + BinMap.rebinning(chosen.edges, edges).cuts
        groups = (all_bins >= cuts[:-1, None]) & (all_bins < cuts[1:, None])

        sums = propagate(BinSums(likelihood, groups), self._bands.point, self.fit.inverse)
        return Band(edges, sums.values, sums.errors, chosen.label)

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        fields["goodness_of_fit"] = plain(self.goodness_of_fit)
        if self.function:
            fields["band"] = self.band.to_dict()
        return fields

    def _table(self) -> Table:
        regions = ", ".join(str(region) for region in self.sidebands)
        rows = [
            ["side-bands", phrase("{regions}: {events} events", regions=regions, events=number(self.sideband_events))]
        ]
        in_window = phrase("background {background}", background=self.background.cell())
        if self._workspace.pois:
            rows.append(["signal in them", phrase("{} events", number(self.leakage, 2))])
            in_window = phrase("{}, signal {signal}", in_window, signal=number(self.signal, 3))
        if self.has("observed"):
            in_window = phrase("{}, observed {observed}", in_window, observed=number(self.observed))
        if self.function:
            rows.append(["function", self.function])
        if self.scale:
            rows.append([self.scale.name, self.scale.cell()])
        rows.append(["goodness of fit", self.goodness_of_fit.cell()])
        rows.append([f"window {self.window}", in_window])
        return Table("Side-band estimate", rows)


def _scale(bands: SidebandFit, background: Interval, window: Mask, has_shapes: bool) -> Interval | None:
    if BACKGROUND_SCALE in bands.likelihood.index:
        alpha = bands.fit[BACKGROUND_SCALE]
        if alpha.fixed:
            return Interval(name=alpha.name, value=alpha.value, lower=alpha.value, upper=alpha.value)
        return bands.fit.interval(BACKGROUND_SCALE)
    if has_shapes:
        return None
    nominal = bands.likelihood.predict(bands.problem.start)[window].sum()
    if nominal == 0:
        return None
    return replace(
        background,
        name="scale",
        value=background.value / nominal,
        lower=background.lower / nominal,
        upper=background.upper / nominal,
    )


@checks_options
def sideband_estimate(workspace: Workspace, function: str | Shape | None = None) -> SidebandEstimate:
    """Fit the side-bands at a signal strength of 0, and give the window's background with its profile interval.

    `function`, such as "exponential" or a formula in `x`, takes the place of the workspace's backgrounds, if it
    has any. Only `observed` uses the data in the window.
    """
    workspace = checked_workspace(workspace)
    sidebands = sideband_bins(workspace)
    window = window_bins(workspace)
    if not window.any():
        raise HepfitError("a side-band estimate needs a window; give the workspace `window=`")
    if function is not None:
        workspace = workspace.with_background(function)
    backgrounds = backgrounds_of(workspace)
    if not backgrounds:
        raise HepfitError("the workspace has no background to fit; give it one, or a `function` such as 'exponential'")

    bands = SidebandFit.of(workspace, sidebands, window)
    if not bands.fit.valid:
        raise FitError(f"the fit to the side-bands failed: {bands.fit.reason}")
    background = YieldProfile(bands.likelihood, bands.problem, bands.point, window).interval("background")
    shape_names = [str(sample.shape.source) for sample in backgrounds if sample.shape]
    shapes = ", ".join(dict.fromkeys(shape_names))
    if shapes and (bands.background[window] < 0).any():
        raise FitError(f"{shapes}, as fitted to the side-bands, is negative in the window; use another function")
    scale = _scale(bands, background, window, has_shapes=bool(shapes))
    observed = float(counts_of(workspace)[window].sum())

    warnings = list(bands.fit.warnings)
    if shapes and not bands.events:
        warnings.append(f"the side-bands hold no events, so the upper end takes {shapes} with its starting shape")
    if scale:
        warnings += scale.warnings
    warnings += bands.leakage_warnings("fit")
    return SidebandEstimate(
        function=shapes or None,
        scale=scale,
        background=background,
        signal=float(bands.signal[window].sum()),
        observed=NO_DATA if np.isnan(observed) else observed,
        window=next(channel.window.snapped(channel.edges) for channel in workspace.channels if channel.window),
        sidebands=next(channel.used_sidebands for channel in workspace.channels if channel.sidebands),
        sideband_events=bands.events,
        leakage=bands.leakage,
        warnings=tuple(warnings),
        _workspace=workspace,
        _bands=bands,
    ).announced()

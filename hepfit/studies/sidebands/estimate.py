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
    """The result of `sideband_estimate`: the background in the window, as the side-bands predict it.

    Yields are summed over the channels. `window` and `sidebands` have the bin edges that were really used, in the first
    channel that has such a region.
    """

    function: str | None
    """The background's functions, or `None` if it consists of histograms alone."""
    scale: Interval | None
    """The factor on the simulated background: `alpha`, or else the fitted over the nominal yield in the window.

    It is `None` for a background function, which has no nominal size.
    """
    background: Interval
    """The background in the window, with its one-sigma profile interval."""
    signal: float
    """The signal events in the window, at a strength of 1."""
    observed: Observed[float] = Observed()
    """The events observed in the window."""
    window: Region
    """The signal window."""
    sidebands: tuple[Region, ...]
    """The side-bands that were fitted."""
    sideband_events: float
    """The events observed in the side-bands."""
    leakage: float
    """The signal events, at a strength of 1, that fall in the side-bands and are fitted as background."""
    _workspace: Workspace
    _bands: SidebandFit

    @property
    def workspace(self) -> Workspace:
        """The workspace that was fitted, with `function` as its background if you gave one."""
        return self._workspace

    @property
    def fit(self) -> Fit:
        """The fit to the side-bands, with the signal strength held at 0."""
        return self._bands.fit

    @property
    def goodness_of_fit(self) -> GoodnessOfFit:
        """How well the fitted background describes the side-bands."""
        result: GoodnessOfFit = self.fit.goodness_of_fit
        return result

    @cached_property
    def band(self) -> Band:
        """The fitted background in every bin of the first channel that has a window.

        It has the arrays `edges`, `values`, `errors`, `lower` and `upper`, and `to_hist()` makes a `hist.Hist` of it.
        The errors are one sigma, and come from the fit's covariance.
        """
        return self.band_in(next(channel.name for channel in self._workspace.channels if channel.window))

    def band_in(self, channel: str, edges: Array | None = None) -> Band:
        """The same as `band` for the named channel, on its own bins or on `edges`, a subset of its bin edges."""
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
        """The estimate as plain values, ready for JSON, with its goodness of fit and the band of a function."""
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
    """Estimate the background in the signal window from the data in the side-bands.

    The side-bands are fitted alone, with the signal strength held at 0, and the fitted background is summed over the
    window. Only the result's `observed` uses the data in the window, so the call works on a blinded workspace too.

    Args:
        workspace: a workspace that has a `window` and `sidebands`, with data in the side-bands.
        function: a background function, such as `"exponential"`, a formula in `x` or a `Shape`. It takes the place of
            any backgrounds that the workspace has. By default the workspace's own are fitted.

    Example:
        >>> regions = {"window": (1, 2), "sidebands": [(0, 1), (2, 3)]}
        >>> ws = hepfit.Workspace(data=[60, 70, 60], signal=[0, 10, 0], background=[50, 50, 50], **regions)
        >>> background = hepfit.sideband_estimate(ws).background
        >>> round(background.value, 1), round(background.error, 1)
        (60.0, 5.5)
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

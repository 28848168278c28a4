"""The background in the signal window, estimated from the side-bands."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepfit.errors import FitError, HepfitError
from hepfit.inference.fit import Fit, fit_of
from hepfit.inference.goodness import GoodnessOfFit
from hepfit.inference.interval import Interval
from hepfit.inference.profile import problem_of
from hepfit.inference.yields import yield_interval
from hepfit.model.region import Region
from hepfit.model.short_form import BACKGROUND_SCALE
from hepfit.results import NO_DATA, Observed, Result, Table, number, plain
from hepfit.workspace import Workspace

NOTABLE_LEAKAGE = 0.3
"""Signal in the side-bands is warned of once it is this many times their counting error."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SidebandEstimate(Result):
    """The side-bands alone, fitted without signal, and carried into the window.

    Yields are summed over channels. The edges are those used, in the first channel that has the region.
    """

    scale: Interval
    """The background's scale: `alpha`, or else the fitted over the nominal background in the window."""
    background: Interval
    signal: float
    observed: Observed[float] = Observed()
    window: Region
    sidebands: tuple[Region, ...]
    sideband_events: float
    leakage: float
    """The signal events, at a strength of 1, that fall in the side-bands and are fitted as background."""
    _workspace: Workspace
    _fit: Fit

    @property
    def workspace(self) -> Workspace:
        return self._workspace

    @property
    def fit(self) -> Fit:
        """The fit to the side-bands."""
        return self._fit

    @property
    def goodness_of_fit(self) -> GoodnessOfFit:
        result: GoodnessOfFit = self._fit.goodness_of_fit
        return result

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"goodness_of_fit": plain(self.goodness_of_fit)}

    def _table(self) -> Table:
        counts = f"background {self.background}, signal {number(self.signal, 3)}"
        rows = [
            ["side-bands", f"{', '.join(map(str, self.sidebands))}: {number(self.sideband_events)} events"],
            ["signal in them", f"{number(self.leakage, 2)} events"],
            [self.scale.name, str(self.scale)],
            ["goodness of fit", str(self.goodness_of_fit)],
            [f"window {self.window}", counts + (f", observed {number(self.observed)}" if self.has() else "")],
        ]
        return Table("Side-band estimate", rows)


def sideband_estimate(workspace: Workspace) -> SidebandEstimate:
    """Fit the side-bands at a signal strength of 0, and give the window's background with its profile interval."""
    problem_of(workspace).require_data()
    likelihood, channels = workspace.likelihood, workspace.channels
    window = np.concatenate([channel.in_window for channel in channels])
    counts = likelihood.data[: likelihood.rows]
    bands = np.concatenate([channel.in_sidebands for channel in channels]) & ~np.isnan(counts)
    if not window.any() or not bands.any():
        raise HepfitError(
            "a side-band estimate needs a window, and side-bands that hold data; give `window=` and `sidebands=`"
        )
    if not counts[bands].any():
        raise HepfitError("the side-bands hold no events, so they give no estimate; widen them")
    data = likelihood.data.copy()
    data[: likelihood.rows][~bands] = np.nan
    pois = [likelihood.index[poi] for poi in workspace.pois]
    start = likelihood.point(dict.fromkeys(workspace.pois, 0.0))
    limits = likelihood.limits.holding(*pois, *likelihood.idle(start, bands | window))
    fit = fit_of(likelihood, limits, data, start)
    if not fit.valid:
        raise FitError(f"the fit to the side-bands failed: {fit.reason}")

    background = yield_interval("background", likelihood, limits, data, fit.point, window)
    if BACKGROUND_SCALE not in likelihood.index:
        nominal = likelihood.predict(start)[window].sum() or 1.0
        ends = {end: getattr(background, end) / nominal for end in ("value", "lower", "upper")}
        scale = replace(background, name="scale", **ends)
    elif (alpha := fit[BACKGROUND_SCALE]).fixed:
        scale = Interval(name=alpha.name, value=alpha.value, lower=alpha.value, upper=alpha.value)
    else:
        scale = fit.interval(BACKGROUND_SCALE)
    with_signal = fit.point.copy()
    with_signal[pois] = 1.0
    signal = likelihood.predict(with_signal) - likelihood.predict(fit.point)
    events, leakage = float(counts[bands].sum()), float(signal[bands].sum())
    warnings = [*fit.warnings, *scale.warnings]
    if abs(leakage) > NOTABLE_LEAKAGE * np.sqrt(events):
        warnings.append(
            f"a signal would put {leakage:.3g} events among the side-bands' {events:g}, and raise the estimate by "
            f"about {leakage / events:.1%}; move the side-bands, or use `fit`, which accounts for it"
        )
    return SidebandEstimate(
        scale=scale,
        background=background,
        signal=float(signal[window].sum()),
        observed=NO_DATA if np.isnan(counts[window]).any() else float(counts[window].sum()),
        window=next(c.window.snapped(c.edges) for c in channels if c.window),
        sidebands=next(tuple(band.snapped(c.edges) for band in c.sidebands) for c in channels if c.sidebands),
        sideband_events=events,
        leakage=leakage,
        warnings=tuple(warnings),
        _workspace=workspace,
        _fit=fit,
    ).announced()

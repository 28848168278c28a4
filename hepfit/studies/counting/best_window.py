"""The window in which a count is most significant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.toys import blocks, checked_toys, seed_of
from hepfit.model.region import Region
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, with_error
from hepfit.studies.counting.background import RULES
from hepfit.studies.counting.experiment import in_sigma, significance_of
from hepfit.studies.counting.window_scan import Windows, windows_of
from hepfit.workspace import Workspace

CRITERIA = (*RULES, "observed")
TIE = 1e-9
FEW_TOYS = 10


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WindowLookElsewhere(Result):
    """How often the background alone gives, in any of the windows, an excess like the data's best."""

    p_value: float
    error: float
    significance: float | None
    trials_factor: float
    """The global over the local p-value."""
    toys: int
    seed: int

    def _table(self) -> Table:
        rows = [
            ["global", f"{in_sigma(self.significance)} (p = {with_error(self.p_value, self.error)})"],
            ["trials factor", f"{number(self.trials_factor, 2)}, from {self.toys} toys"],
        ]
        return Table("Look-elsewhere effect", rows)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BestWindow(Result):
    """The best of the windows tried. One chosen on the expectation shows nothing of its data."""

    by: str
    window: Region
    """The edges used."""
    width: float
    """As asked for, before the ends were taken to bin edges."""
    signal: float
    background: float
    background_uncertainty: float
    events: float
    """The count that was judged: the expected one, or with `by="observed"` the data's."""
    significance: float | None
    """With `by="observed"` the global one, which has paid for the choice."""
    local_significance: float | None
    look_elsewhere: WindowLookElsewhere | None
    windows: int
    """How many different ones were tried."""
    _widths: Array
    _log_p: Array
    _label: str

    @property
    def label(self) -> str:
        """The axis title."""
        return self._label

    @property
    def curve(self) -> tuple[Array, Array]:
        """The widths, and the best local significance at each. Those without a significance are left out."""
        from scipy.special import ndtri_exp

        widths, index = np.unique((self._widths / self._widths.max()).round(6), return_inverse=True)
        log_p = np.zeros(len(widths))
        np.minimum.at(log_p, index, self._log_p)
        return widths[log_p < 0] * self._widths.max(), -ndtri_exp(log_p[log_p < 0])

    def _table(self) -> Table:
        error = self.background_uncertainty
        used, asked = number(self.window.upper - self.window.lower), number(self.width)
        rows: list[Sequence[str]] = [
            ["window", f"{self.window} (width {used}{f'; {asked} taken to bin edges' * (asked != used)})"],
            ["signal", number(self.signal)],
            ["background", with_error(self.background, error) if error else number(self.background)],
            ["local" if self.look_elsewhere else "expected", in_sigma(self.local_significance)],
        ]
        if self.look_elsewhere:
            rows.insert(3, ["observed", f"{number(self.events)} events"])
            rows += self.look_elsewhere.table().rows
        return Table(f"Best of {self.windows} windows ({self.by})", rows)


@checks_options
def best_window(
    workspace: Workspace,
    *,
    by: str = "asimov",
    centre: float | None = None,
    widths: Sequence[float] | Array | None = None,
    snap: str = "nearest",
    channel: str | None = None,
    toys: int = 100_000,
    rng: Any = None,
) -> BestWindow:
    """Find the window with the most significant count, the background being known as in `counting`.

    Args:
        by: `"asimov"`, `"median"` or `"floor"` choose on the expectation. `"observed"` chooses on the data, and
            finds the global significance from `toys` background-only experiments.
        centre, widths: try windows about this centre; left out, both ends are free. Of equals, the first wins.
        snap: ends about a centre go to the `"nearest"` bin edge, or `"outwards"`.
    """
    choose("criterion", by, CRITERIA)
    toys, seed = checked_toys(toys), seed_of(rng)
    windows = windows_of(workspace, channel, centre, widths, snap)
    background = windows.background()
    if by != "observed":
        events, log_p = background.expected(windows.signal, by)
    elif np.isnan(events := windows.total(windows.pieces.counts)).any():
        raise HepfitError("by='observed' needs the data of every window, and some are blinded or missing; leave it out")
    else:
        log_p = background.at_least(events)
    best = int(np.argmin(log_p))
    local = significance_of(log_p[best])
    cost = _look_elsewhere(windows, float(log_p[best]), toys, seed) if by == "observed" else None
    return BestWindow(
        by=by,
        window=windows.region(best),
        width=float(windows.widths[best]),
        signal=float(windows.signal[best]),
        background=float(background.mean[best]),
        background_uncertainty=float(background.uncertainty[best]),
        events=float(events[best]),
        significance=cost.significance if cost else local,
        local_significance=local,
        look_elsewhere=cost,
        windows=_different(windows),
        warnings=(*windows.pieces.warnings, *(cost.warnings if cost else ())),
        _widths=windows.widths,
        _log_p=log_p,
        _label=windows.label,
    ).announced()


def _different(windows: Windows) -> int:
    return len(np.unique(windows.starts * len(windows.edges) + windows.stops))


def _look_elsewhere(windows: Windows, log_p: float, toys: int, seed: int) -> WindowLookElsewhere:
    """A toy is as extreme as the data if any window reaches the count at which its p-value is as low."""
    hits = _hits(windows, windows.background().threshold(log_p * (1 - TIE)), toys, seed)
    log_global, warnings = max(math.log((hits or 3) / toys), log_p), []
    if not hits:  # the sum of the windows' p-values is a strict bound, and 3 / toys one at 95% CL
        log_global = min(log_global, log_p + math.log(_different(windows)))
    if hits < FEW_TOYS:
        quality = "rough" if hits else "a lower bound"
        warnings.append(f"{hits} of {toys} toys match the data, so the global significance is {quality}; add toys")
    p = math.exp(log_global)
    return WindowLookElsewhere(
        p_value=p,
        error=math.sqrt(hits * (1 - hits / toys)) / toys if hits else p,
        significance=significance_of(log_global),
        trials_factor=math.exp(min(log_global - log_p, math.log(_different(windows)))),
        toys=toys,
        seed=seed,
        warnings=tuple(warnings),
    )


def _hits(windows: Windows, needed: Array, toys: int, seed: int) -> int:
    """Toys draw their background as the p-values average it: a gamma-distributed scale, and a Gaussian rest."""
    # Of windows that share an end and need the same count, the widest passes whenever another does.
    tests = np.column_stack([needed.astype(np.int64), windows.starts, windows.stops])
    for shared, other, outwards in ((1, 2, -1), (2, 1, 1)):
        tests = tests[np.argsort(outwards * tests[:, other])]
        tests = tests[np.unique(tests[:, [0, shared]], axis=0, return_index=True)[1]]
    counts, starts, stops = tests.T
    mean, events = windows.pieces.background, windows.pieces.sideband_events
    variances, axes = np.linalg.eigh(windows.pieces.covariance - (np.outer(mean, mean) / events if events else 0.0))
    notable = variances > 1e-9 * np.abs(mean).max()
    shifts = axes[:, notable] * np.sqrt(variances[notable])
    hits = 0
    for block in blocks(seed, (), toys, 2e-9 * len(tests)):
        rng = np.random.default_rng(block.rng)
        scale = rng.gamma(events + 1, 1 / events, block.size) if events else np.ones(block.size)
        means = np.outer(mean, scale) + shifts @ rng.standard_normal((notable.sum(), block.size))
        sums = np.pad(rng.poisson(means.clip(0)).cumsum(axis=0), ((1, 0), (0, 0)))
        hits += int((sums[stops] - sums[starts] >= counts[:, None]).any(axis=0).sum())
    return hits

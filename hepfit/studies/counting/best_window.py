"""The window in which a count is most significant."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.toys import Seed, checked_toys, seed_of
from hepfit.model.region import Region
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, phrase
from hepfit.studies.counting.background import RULES
from hepfit.studies.counting.experiment import describe_background, in_sigma, significance_of
from hepfit.studies.counting.window_scan import Widths, windows_of
from hepfit.studies.counting.window_toys import WindowLookElsewhere, look_elsewhere
from hepfit.workspace import Workspace

CRITERIA = (*RULES, "observed")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BestWindow(Result):
    """The best of the windows that `best_window` tried.

    A window that was chosen on the expectation shows nothing of its data. `plot()` draws the best significance at
    each width.
    """

    by: str
    """What the choice was based on: "asimov", "median", "floor" or "observed"."""
    window: Region
    """The best window. Its ends are bin edges."""
    width: float
    """The window's width as it was asked for, before its ends were moved to bin edges."""
    signal: float
    """The number of signal events in the window, at a strength of 1."""
    background: float
    """The number of background events in the window."""
    background_uncertainty: float
    """The background's uncertainty, in events."""
    events: float
    """The count that was judged: the expected one or, with `by="observed"`, that of the data."""
    significance: float | None
    """The significance, in sigma. With `by="observed"` it is the global one, which allows for the choice."""
    local_significance: float | None
    """The significance of this window alone, as if no other had been tried."""
    look_elsewhere: WindowLookElsewhere | None
    """With `by="observed"`, the global `p_value`, its `error` and the `trials_factor`. Otherwise it is `None`."""
    windows: int
    """How many different windows were tried."""
    _widths: Array
    _log_p: Array
    _label: str

    @property
    def label(self) -> str:
        """The title of the axis on which the windows lie."""
        return self._label

    @property
    def curve(self) -> tuple[Array, Array]:
        """The widths and the best local significance at each, without the widths that have no significance."""
        from scipy.special import ndtri_exp

        widest = self._widths.max()
        shares, index = np.unique((self._widths / widest).round(6), return_inverse=True)  # equal but for rounding
        best_log_p = np.zeros(len(shares))
        np.minimum.at(best_log_p, index, self._log_p)
        kept = best_log_p < 0
        return shares[kept] * widest, -ndtri_exp(best_log_p[kept])

    def _table(self) -> Table:
        used = number(self.window.upper - self.window.lower)
        asked = number(self.width)
        width = used if asked == used else phrase("{}; {asked} taken to bin edges", used, asked=asked)
        rows: list[Sequence[str]] = [
            ["window", phrase("{} (width {width})", self.window.cell(), width=width)],
            ["signal", number(self.signal)],
            ["background", describe_background(self.background, self.background_uncertainty)],
        ]
        if self.look_elsewhere:
            rows.append(["observed", phrase("{} events", number(self.events))])
            rows.append(["local", in_sigma(self.local_significance)])
            rows += self.look_elsewhere.table().rows
        else:
            rows.append(["expected", in_sigma(self.local_significance)])
        return Table(f"Best of {self.windows} windows ({self.by})", rows)


@checks_options
def best_window(
    workspace: Workspace,
    *,
    by: str = "asimov",
    centre: float | None = None,
    widths: Widths | None = None,
    snap: str = "nearest",
    channel: str | None = None,
    toys: int = 100_000,
    rng: Seed = None,
) -> BestWindow:
    """Find the window in which a count is most significant.

    The windows keep out of the side-bands, and each holds both signal and background. The background is treated as in
    `counting`, but side-bands must hold events. The signal is taken at a strength of 1, and need not be linear in the
    parameter of interest.

    Args:
        workspace: The model, which must have a signal.
        by: `"asimov"`, `"median"` and `"floor"` choose by the expected significance, as `expected` in `counting`
            defines it. `"observed"` chooses by the data, and uses toys to find the global significance.
        centre: Try only windows about this value. Without it both ends are free, on up to 150 edges across the bins
            that hold 99.9% of the sum of s^2 / (s + b), for a signal s and a background b.
        widths: The widths to try about `centre`; by default there is one for each bin edge. Of windows that are
            equally good, the first wins.
        snap: Whether the ends of a window about `centre` move to the `"nearest"` bin edge, or `"outwards"`.
        channel: The channel to search. It is needed if there are several, unless just one of them has a window.
        toys: The number of background-only pseudo-experiments for `by="observed"`.
        rng: The seed or the random generator of the toys.

    Example:
        >>> edges = [110, 115, 120, 125, 130, 135]
        >>> ws = hepfit.Workspace(signal=([0.1, 0.5, 3.2, 2.8, 0.1], edges), background=([3, 3, 3, 3, 3], edges))
        >>> best = hepfit.best_window(ws)
        >>> print(best.window, round(best.significance, 2))
        120 to 130 2.15
    """
    choose("criterion", by, CRITERIA)
    toys = checked_toys(toys)
    seed = seed_of(rng)
    windows = windows_of(workspace, channel, centre, widths, snap)
    background = windows.background()
    if by == "observed":
        events = windows.total(windows.pieces.counts)
        if np.isnan(events).any():
            raise HepfitError(
                "by='observed' needs the data of every window, and some are blinded or missing; leave it out"
            )
        log_p = background.at_least(events)
    else:
        events, log_p = background.expected(windows.signal, by)

    best = int(np.argmin(log_p))
    local_significance = significance_of(log_p[best])
    significance = local_significance
    warnings = windows.pieces.warnings
    elsewhere = None
    if by == "observed":
        elsewhere = look_elsewhere(windows, float(log_p[best]), toys, seed)
        significance = elsewhere.significance
        warnings += elsewhere.warnings
    return BestWindow(
        by=by,
        window=windows.region(best),
        width=float(windows.widths[best]),
        signal=float(windows.signal[best]),
        background=float(np.take(background.mean, best)),
        background_uncertainty=float(np.take(background.uncertainty, best)),
        events=float(events[best]),
        significance=significance,
        local_significance=local_significance,
        look_elsewhere=elsewhere,
        windows=windows.different,
        warnings=warnings,
        _widths=windows.widths,
        _log_p=log_p,
        _label=windows.label,
    ).announced()

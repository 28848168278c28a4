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
    """Find the window with the most significant count, the background being known as in `counting`.

    Args:
        by: `"asimov"`, `"median"` or `"floor"` choose on the expectation. `"observed"` chooses on the data, and
            finds the global significance from `toys` background-only experiments.
        centre, widths: try windows about this centre; left out, both ends are free. Of equals, the first wins.
        snap: ends about a centre go to the `"nearest"` bin edge, or `"outwards"`.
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

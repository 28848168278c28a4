"""The luminosity at which a discovery is expected."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0
from hepfit.inference.hypothesis_tests.significance import significance
from hepfit.inference.roots import STEEPEST, crossing
from hepfit.model.histogram import finite
from hepfit.model.region import Region
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, phrase
from hepfit.studies.counting.background import RULES, Background
from hepfit.studies.counting.experiment import in_sigma, significance_of
from hepfit.studies.counting.tails import Floats
from hepfit.studies.counting.window_scan import Widths, windows_of
from hepfit.studies.counting.yields import window_count
from hepfit.studies.sidebands.background_fit import checked_workspace
from hepfit.workspace import Workspace

TESTS = ("profile", "simple", "count")
FARTHEST = 1e4
"""The search ends at this many times the luminosity that would do if significance grew as its root."""


class Reach(NamedTuple):
    """What is expected at one luminosity."""

    significance: float
    """Not below 0."""
    record: float
    """The highest significance at this or any lower luminosity."""
    window: Region | None = None
    width: float | None = None


@dataclass(frozen=True, eq=False)
class _Projection:
    """A workspace, and how its expected significance is found."""

    workspace: Workspace
    statistic: str
    rule: str
    optimise: bool
    channel: str | None
    centre: float | None
    widths: Widths | None
    snap: str

    def reach(self, factor: float) -> Reach:
        scaled = self.workspace.scale_luminosity(factor)
        if self.statistic != "count":
            z = _of_fit(scaled, self.statistic, self.rule)
            return Reach(z, z)
        if not self.optimise:
            count = window_count(scaled)
            _, found = _of_counts(count.signal or 0.0, count.background, self.rule)
            return found._replace(window=count.window)
        windows = windows_of(scaled, self.channel, self.centre, self.widths, self.snap)
        best, found = _of_counts(windows.signal, windows.background(), self.rule)
        return found._replace(window=windows.region(best), width=float(windows.widths[best]))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DiscoveryLuminosity(Result):
    """The luminosity at which a discovery is expected, as `discovery_luminosity` returns it.

    `plot()` draws the expected significance against the luminosity.
    """

    factor: float
    """The luminosity that is needed, as a multiple of the workspace's."""
    target: float
    """The significance that was to be reached, in sigma."""
    significance: float
    """The expected significance at `factor`. With whole counts it overshoots the target."""
    present_significance: float
    """The expected significance at the workspace's own luminosity."""
    statistic: str
    """What was tested: "profile", "simple" or "count"."""
    rule: str
    """How the expected experiment was chosen: "asimov", "median" or "floor"."""
    window: Region | None
    """The window that is counted at `factor`, or `None` for a test of all bins."""
    width: float | None
    """The width of an optimised window, before its ends were moved to bin edges. Otherwise it is `None`."""
    _projection: _Projection

    @cached_property
    def curve(self) -> tuple[Array, Array]:
        """Luminosity factors, and the expected significance at each."""
        is_sawtooth = self.statistic == "count" and self.rule != "asimov"
        points = 150 if is_sawtooth else 15
        grid = np.linspace(0, 1.3 * max(self.factor, 1), points + 1)
        factors = np.union1d(grid[grid > 0], [1.0, self.factor])
        return factors, np.array([self._projection.reach(float(factor)).significance for factor in factors])

    def _table(self) -> Table:
        rows = [
            ["now", phrase("{} (pre-fit)", in_sigma(self.present_significance))],
            [
                phrase("at {luminosity_factor} times the luminosity", luminosity_factor=number(self.factor, 3)),
                in_sigma(self.significance),
            ],
        ]
        if self.window:
            rows.append(["window", self.window.cell()])
        return Table(f"Luminosity for {self.target:g} sigma ({self.statistic}, {self.rule})", rows)


@checks_options
def discovery_luminosity(
    workspace: Workspace,
    *,
    target: float = 5.0,
    statistic: str = "profile",
    expected: str = "asimov",
    optimise: bool = False,
    centre: float | None = None,
    widths: Widths | None = None,
    snap: str = "nearest",
    channel: str | None = None,
) -> DiscoveryLuminosity:
    """Find how many times more luminosity is needed for the expected significance to reach a target.

    The result's `factor` is the argument of `workspace.scale_luminosity` that reaches it. The projection starts from
    the nominal prediction (pre-fit), not from a fit to the data. The signal is taken at a strength of 1, and need not
    be linear in the parameter of interest. Side-bands grow with the luminosity, and relative uncertainties stay as
    they are. If those keep the significance below the target, the error message says how high it can get.

    Args:
        workspace: The model at its present luminosity.
        target: The significance to reach, in sigma.
        statistic: `"profile"` tests all bins with the profile likelihood ratio q0. `"simple"` tests all bins with the
            nuisance parameters held. `"count"` tests the count in the window.
        expected: The expected experiment: `"asimov"`, `"median"` or, for a count, `"floor"`; see `counting`. The
            median of `"profile"` is found as `significance` finds it, and that of `"simple"` is exact.
        optimise: For a count, choose the best window afresh at each luminosity. Giving any of the arguments below
            turns this on.
        centre: The centre of the windows to try, as for `best_window`.
        widths: The widths to try about the centre, as for `best_window`.
        snap: How the windows' ends move to bin edges, as for `best_window`.
        channel: The channel in which to choose the window, as for `best_window`.

    Example:
        >>> ws = hepfit.Workspace(signal=[6], background=[6])
        >>> round(hepfit.discovery_luminosity(ws).factor, 1)
        5.4
    """
    workspace = checked_workspace(workspace)
    choose("statistic", statistic, TESTS)
    choose("kind of expectation", expected, RULES)
    if finite(target, "`target`") <= 0:
        raise HepfitError(f"`target` is a significance in sigma and must be positive, not {target:g}")
    if centre is not None or widths is not None or channel is not None or snap != "nearest":
        optimise = True
    if statistic != "count" and (optimise or expected == "floor"):
        raise HepfitError("a window's options and expected='floor' belong to a count; add statistic='count'")

    projection = _Projection(workspace, statistic, expected, optimise, channel, centre, widths, snap)
    reach = cache(projection.reach)
    if expected == "asimov":
        asimov_now = reach(1.0).significance
    else:
        asimov_now = replace(projection, rule="asimov").reach(1.0).significance
    if asimov_now < 1e-6:
        raise HepfitError(
            "no luminosity gives a discovery: the signal is empty, or free parameters can absorb it entirely; "
            "check the signal, or constrain or fix those parameters"
        )
    guess = (target / asimov_now) ** 2
    if statistic == "count":  # it costs little, and the teeth of whole counts are sharp
        factor = _least_factor(reach, target, guess, tolerance=1e-6, jump=1e-8)
    else:
        factor = _least_factor(reach, target, guess, tolerance=1e-4, jump=1e-4)
    return DiscoveryLuminosity(
        factor=factor,
        target=float(target),
        significance=reach(factor).significance,
        present_significance=reach(1.0).significance,
        statistic=statistic,
        rule=expected,
        window=reach(factor).window,
        width=reach(factor).width,
        _projection=projection,
    )


def _least_factor(reach: Callable[[float], Reach], target: float, guess: float, tolerance: float, jump: float) -> float:
    def height(factor: float) -> float:
        """It is nearly straight, as the square of a significance grows with the luminosity."""
        return (reach(factor).record / target) ** 2 - 1

    factor, at_bound = crossing(height, 0.0, -1.0, guess, FARTHEST * guess, tolerance, jump)
    if at_bound:
        raise HepfitError(
            f"no luminosity gives {target:g} sigma: systematic uncertainties hold the expected significance to "
            f"{reach(factor).record:.3g} sigma even at {factor:.2g} times the luminosity; "
            "reduce them, or lower `target`"
        )
    stopped_short_of_a_jump = reach(factor).significance < target * (1 - STEEPEST * tolerance)
    if stopped_short_of_a_jump:
        return factor * (1 + 2 * jump)
    return factor


def _of_fit(workspace: Workspace, statistic: str, rule: str) -> float:
    if rule == "median":
        method = "exact" if statistic == "simple" else "auto"
        return max(significance(workspace, statistic=statistic, method=method).expected or 0.0, 0.0)
    if statistic == "simple":
        starts = {name: parameter.start for name, parameter in workspace.parameters.items() if name != workspace.poi}
        workspace = workspace.fix(starts)
    return math.sqrt(q0(Hypotheses.of_strength(workspace, None).asimov(1.0)))


def _of_counts(signal: Floats, background: Background, rule: str) -> tuple[int, Reach]:
    """Which of the counts is the best, and what it reaches.

    The significance of a whole count is a sawtooth, whose teeth peak where the count has just gone up.
    """
    from scipy.special import gammaincinv

    events, log_p = background.expected(signal, rule)
    record_log_p = log_p
    if rule != "asimov":
        whole = np.maximum(events, 1)
        mean_at_peak = whole if rule == "floor" else gammaincinv(whole, 0.5)
        background_at_peak = background.scaled(np.asarray(mean_at_peak / (signal + background.mean)))
        record_log_p = background_at_peak.at_least(events)
    best = significance_of(log_p.min()) or 0.0
    record = significance_of(record_log_p.min()) or 0.0
    return int(np.argmin(log_p)), Reach(max(best, 0.0), max(record, 0.0))

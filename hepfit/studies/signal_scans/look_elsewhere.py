"""The global significance of a scan's largest excess, from background-only toys fitted at every mass."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hepfit.execution.progress import QUIET_SECONDS
from hepfit.execution.run import Run
from hepfit.inference.common_toys import Problems, View, common_toy
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND
from hepfit.inference.hypothesis_tests.calculators.sampling import toy_outcomes
from hepfit.inference.hypothesis_tests.calculators.statistic import Ratio
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0
from hepfit.inference.normal import sigmas
from hepfit.inference.toys import Toys, timed_toy
from hepfit.results import Array, Result, Table, formatted, number, phrase, with_error

LEVEL = 0.5
"""The value of q0 whose up-crossings are counted."""
STREAM = (1000,)
"""Apart from the streams of the local tests, which are numbered from 0."""
DEFAULT_TOYS = (10_000, 5000, 2000, 1000, 500, 200)
DEFAULT_SECONDS = 10.0
"""By default there are as many toys, of those above, as take no longer than this."""
BLOCK_ENLARGEMENT = 10
"""A block's fits are made mass by mass, so a large block spends less of its time outside the kernel."""
LARGEST_EXPONENT = 700.0
"""A float cannot hold the exponential of much more."""
OTHER_BACKGROUND = 0.2
"""Backgrounds that differ by this many sigma in some bin are not the same hypothesis."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GlobalEstimate(Result):
    """One estimate of the chance that the background alone gives as large an excess at any of the masses."""

    method: str
    """The name of the method."""
    p_value: float
    """The global p-value."""
    log10_p_value: float
    """The base-10 logarithm of `p_value`."""
    error: float
    """The Monte Carlo error of `p_value`."""
    significance: float
    """The global significance in sigma. It is 0 if the p-value is above a half."""
    trials_factor: float
    """The global p-value divided by the local one."""

    def row(self) -> list[str]:
        """The estimate as a row of a table."""
        text = phrase(
            "{} sigma (p = {p}; trials factor {trials_factor})",
            number(self.significance, 3),
            p=with_error(self.p_value, self.error),
            trials_factor=number(self.trials_factor, 3),
        )
        return [f"global, {self.method}", text]

    def _table(self) -> Table:
        return Table("Global significance", [self.row()])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LookElsewhere(Result):
    """The largest excess of a mass scan, and its global significance, which allows for the search at every mass.

    There are two estimates, `by_toys` and `gross_vitells`. Each has a `p_value`, its Monte Carlo `error`, a
    `significance` and a `trials_factor`.
    """

    mass: float
    """The mass with the largest q0."""
    q0: float
    """The test statistic for discovery at that mass."""
    local_significance: float
    """The local significance at that mass, in sigma."""
    local_p_value: float
    """The local p-value at that mass."""
    by_toys: GlobalEstimate | None
    """The estimate from the fraction of toys whose largest q0 reaches the data's, or `None` if no toy does."""
    p_value_below: float | None
    """The 95% upper limit on the global p-value if no toy reaches the data, and otherwise `None`."""
    gross_vitells: GlobalEstimate
    """The estimate from `upcrossings`, which also serves for an excess that no toy reaches."""
    upcrossings: float
    """The mean number of times that a toy's q0 rises through `level` along the scan."""
    upcrossings_error: float
    """The Monte Carlo error of `upcrossings`."""
    level: float = LEVEL
    """The value of q0 at which up-crossings are counted."""
    toys: int
    """The number of background-only toys."""
    toys_beyond: int
    """The number of toys whose largest q0 reaches the data's, including the failed ones."""
    failed_toys: int
    """The number of toys in which a fit failed. More than 1% of the toys is an error."""

    def no_stronger_than_formulae(self) -> "LookElsewhere":
        """A copy whose `by_toys` claims no more than `gross_vitells`, for lopsided systematics, which bias toys."""
        if self.by_toys is None or self.by_toys.p_value >= self.gross_vitells.p_value:
            return self
        return replace(self, by_toys=replace(self.gross_vitells, method="weaker of toys and Gross-Vitells"))

    def rows(self) -> list[list[str]]:
        """The local result and the two global ones, as rows of a table."""
        local = phrase(
            "{} sigma (p = {p}) at {mass}",
            number(self.local_significance, 3),
            p=number(self.local_p_value, 2),
            mass=formatted(self.mass, "g"),
        )
        if self.by_toys is not None:
            toys = self.by_toys.row()
        else:
            bound = phrase("p < {p_below} at 95% CL", p_below=number(self.p_value_below, 2))
            toys = [
                "global, toys",
                phrase("none of {toys} reaches the data: {}", bound, toys=formatted(self.toys, ",")),
            ]
        return [["largest excess, local", local], toys, self.gross_vitells.row()]

    def _table(self) -> Table:
        return Table(f"Look-elsewhere effect ({self.toys:,} toys)", self.rows())


class _FitAtMass(NamedTuple):
    """How the model at one mass finds the q0 of a common toy."""

    view: View
    minus_q0: Ratio
    starts: Array


def _largest_excess(problems: Problems, fits: tuple[_FitAtMass, ...], toys: Array) -> Array:
    """A line for each toy: its largest q0, which is NaN if any fit fails, and its number of up-crossings."""
    by_mass = []
    for problem, fit in zip(problems.each, fits, strict=True):
        by_mass.append(-fit.minus_q0.of(problem, fit.view.of(toys), fit.starts))
    curves = np.array(by_mass)
    rises_through_level = (curves[:-1] <= LEVEL) & (curves[1:] > LEVEL)
    return np.column_stack([np.abs(curves).max(axis=0), rises_through_level.sum(axis=0)])


def _estimate(method: str, log_p: float, relative_error: float, log_local: float) -> GlobalEstimate:
    return GlobalEstimate(
        method=method,
        p_value=math.exp(log_p),
        log10_p_value=log_p / math.log(10),
        error=relative_error * math.exp(log_p),
        significance=max(sigmas(log_p), 0.0),
        trials_factor=math.exp(min(log_p - log_local, LARGEST_EXPONENT)),
    )


def _gross_vitells(q: float, log_local: float, crossings: float, error: float) -> GlobalEstimate:
    """p = p_local + <N(level)> exp(-(q - level) / 2), and at most 1."""
    log_p, relative_error = log_local, 0.0
    if q == 0:  # with no excess at any mass, every experiment has as large a one
        log_p = 0.0
    elif crossings:
        log_elsewhere = math.log(crossings) - (q - LEVEL) / 2
        log_p = float(np.logaddexp(log_local, log_elsewhere))
        relative_error = math.exp(log_elsewhere - log_p) * error / crossings
    return _estimate("Gross-Vitells", min(log_p, 0.0), relative_error, log_local)


def _default_toys(seconds_per_toy: float) -> int:
    for toys in DEFAULT_TOYS:
        if toys * seconds_per_toy <= DEFAULT_SECONDS:
            return toys
    return DEFAULT_TOYS[-1]


def _background_mean(test: Hypotheses) -> Array:
    """The mean data without signal. They are NaN where they tell the fit nothing."""
    return np.where(test.problem.informative(), test.problem.mean(test.truth(0.0)), np.nan)


def _background_changes(means: list[Array], variances: Array, bins: int) -> bool:
    spread = np.ptp([mean[:bins] for mean in means], axis=0)
    allowed = OTHER_BACKGROUND * np.sqrt(variances[:bins]) + 1e-6  # in an empty bin, rounding is no change
    return bool((spread > allowed).any())


def look_elsewhere(
    problems: Problems, poi: str | None, masses: Array, log_p_values: Array, toys: int | None, seed: int, run: Run
) -> LookElsewhere:
    """The global significance of the largest q0. `log_p_values` are the local ones."""
    tests = [Hypotheses.of_strength(problem, poi) for problem in problems.each]
    observed = [q0(test.observed) for test in tests]
    peak = int(np.argmax(observed))
    q = observed[peak]
    log_local = float(log_p_values[peak])

    means = [_background_mean(test) for test in tests]
    distribution, mean_toy, views = common_toy(problems.each, means, peak)
    fits = []
    for test, view, mean in zip(tests, views, means, strict=True):
        minus_q0 = Ratio(test.index, 0.0, test.bounds, sign=-1.0)
        fits.append(_FitAtMass(view, minus_q0, minus_q0.fitted(test.problem, mean, test.truth(0.0))))

    seconds_per_toy = 2 * sum(problem.effort for problem in problems.each)  # a held and a free fit at each mass
    toys = toys or _default_toys(seconds_per_toy)
    stream = Toys(distribution, mean_toy, seed, STREAM, seconds_per_toy / BLOCK_ENLARGEMENT)
    if toys * seconds_per_toy > QUIET_SECONDS and run.is_heard:
        seconds = toys * timed_toy(stream.tasks(_largest_excess, tuple(fits), toys // 20 + 1)[0], problems)
        run.announce(f"{toys:,} toys at {len(tests)} masses, for the global significance", seconds)
    largest, crossings = stream.map(_largest_excess, problems, tuple(fits), toys, run, "global toys").T

    log_weights = np.zeros(toys)
    outcomes, failed = toy_outcomes(np.column_stack([-largest, log_weights]), extreme=-math.inf)
    beyond = round(toys * math.exp(outcomes.log_tail(BACKGROUND, -q, above=False)))
    by_toys = p_value_below = None
    if beyond:
        p = beyond / toys
        by_toys = _estimate("toys", math.log(p), math.sqrt((1 - p) / beyond), log_local)
    else:
        p_value_below = 1 - 0.05 ** (1 / toys)  # at which no toy reaches the data in 5% of such samples

    crossings = crossings[~np.isnan(largest)]
    rate = float(crossings.mean())
    rate_error = float(crossings.std(ddof=1)) / math.sqrt(len(crossings))

    warnings = []
    if failed:
        warnings.append(f"the fits of {failed} global toys failed; they count as reaching the data")
    if _background_changes(means, distribution.variances(mean_toy), tests[peak].problem.likelihood.bins):
        warnings.append(f"the background changes along the scan; global toys are drawn from that at {masses[peak]:g}")
    return LookElsewhere(
        mass=float(masses[peak]),
        q0=q,
        local_significance=max(sigmas(log_local), 0.0),
        local_p_value=math.exp(log_local),
        by_toys=by_toys,
        p_value_below=p_value_below,
        gross_vitells=_gross_vitells(q, log_local, rate, rate_error),
        upcrossings=rate,
        upcrossings_error=rate_error,
        toys=toys,
        toys_beyond=beyond,
        failed_toys=failed,
        warnings=tuple(warnings),
    )

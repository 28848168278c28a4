"""The global significance of a scan's largest excess, from background-only toys fitted at every mass."""

import math
from dataclasses import dataclass

import numpy as np

from hepfit.execution.progress import QUIET_SECONDS
from hepfit.execution.run import Run
from hepfit.inference.common_toys import Problems, View, common_toy
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND
from hepfit.inference.hypothesis_tests.calculators.sampling import toy_outcomes
from hepfit.inference.hypothesis_tests.calculators.trials import Ratio
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0
from hepfit.inference.normal import sigmas
from hepfit.inference.toys import Toys
from hepfit.results import Array, Result, Table, number, with_error

LEVEL = 0.5
"""The value of q0 whose up-crossings are counted."""
STREAM = (1000,)
"""Apart from the streams of the local tests, which are numbered from 0."""
DEFAULT_TOYS, DEFAULT_SECONDS = (10_000, 5000, 2000, 1000, 500, 200), 10.0
OTHER_BACKGROUND = 0.2
"""Backgrounds that differ by this many sigma in some bin are not the same hypothesis."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GlobalEstimate(Result):
    """The chance that the background gives as large an excess at any mass, by one method."""

    method: str
    p_value: float
    log10_p_value: float
    error: float
    """The Monte Carlo error of the p-value."""
    significance: float
    """In sigma; 0 where the p-value is above a half."""
    trials_factor: float
    """The global p-value over the local one."""

    def row(self) -> list[str]:
        p = with_error(self.p_value, self.error)
        if self.p_value < 1e-4:
            p = f"{number(self.p_value, 2)} ± {number(self.error, 1)}"
        text = f"{number(self.significance, 3)} sigma (p = {p}; trials factor {number(self.trials_factor, 3)})"
        return [f"global, {self.method}", text]

    def _table(self) -> Table:
        return Table("Global significance", [self.row()])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LookElsewhere(Result):
    """The largest excess of a scan, and its significance given that every mass was searched."""

    mass: float
    q0: float
    local_significance: float
    local_p_value: float
    by_toys: GlobalEstimate | None
    """`None` where no toy reaches the data."""
    p_value_below: float | None
    """Where no toy reaches the data, the 95% upper limit on the global p-value."""
    gross_vitells: GlobalEstimate
    upcrossings: float
    """How often q0 rises through `level` in the mean toy."""
    upcrossings_error: float
    level: float = LEVEL
    toys: int
    toys_beyond: int
    """Those whose largest q0 reaches the data's. Failed toys are among them."""
    failed_toys: int

    def rows(self) -> list[list[str]]:
        local = f"{number(self.local_significance, 3)} sigma (p = {number(self.local_p_value, 2)}) at {self.mass:g}"
        none = f"none of {self.toys:,} reaches the data: p < {number(self.p_value_below, 2)} at 95% CL"
        toys = self.by_toys.row() if self.by_toys else ["global, toys", none]
        return [["largest excess, local", local], toys, self.gross_vitells.row()]

    def _table(self) -> Table:
        return Table(f"Look-elsewhere effect ({self.toys:,} toys)", self.rows())


def _largest_excess(problems: Problems, fits: tuple[tuple[View, Ratio, Array], ...], toys: Array) -> Array:
    """A line for each toy: its largest q0, which is NaN if any fit fails, and its number of up-crossings."""
    curves = -np.array(
        [
            ratio.of(problem, view.of(toys), starts)
            for problem, (view, ratio, starts) in zip(problems.each, fits, strict=True)
        ]
    )
    return np.column_stack([np.abs(curves).max(axis=0), ((curves[:-1] <= LEVEL) & (curves[1:] > LEVEL)).sum(axis=0)])


def _estimate(method: str, log_p: float, relative_error: float, log_local: float) -> GlobalEstimate:
    return GlobalEstimate(
        method=method,
        p_value=math.exp(log_p),
        log10_p_value=log_p / math.log(10),
        error=relative_error * math.exp(log_p),
        significance=max(sigmas(log_p), 0.0),
        trials_factor=math.exp(min(log_p - log_local, 700.0)),
    )


def _gross_vitells(q: float, log_local: float, crossings: float, error: float) -> GlobalEstimate:
    """p = p_local + <N(level)> exp(-(q - level) / 2), and at most 1."""
    log_rest = math.log(crossings) - (q - LEVEL) / 2 if crossings else -math.inf
    log_p = float(np.logaddexp(log_local, log_rest))
    relative_error = math.exp(log_rest - log_p) * error / crossings if crossings else 0.0
    return _estimate("Gross-Vitells", min(log_p, 0.0) if q else 0.0, relative_error if q else 0.0, log_local)


def look_elsewhere(
    problems: Problems, poi: str | None, masses: Array, log_p_values: Array, toys: int | None, seed: int, run: Run
) -> LookElsewhere:
    """The global significance of the largest q0. `log_p_values` are the local ones."""
    tests = [Hypotheses(problem, poi) for problem in problems.each]
    observed = [q0(test.observed) for test in tests]
    peak = int(np.argmax(observed))
    q, log_local = observed[peak], float(log_p_values[peak])
    means = [np.where(t.problem.informative(), t.problem.mean(t.truth(0.0)), np.nan) for t in tests]
    noise, mean, views = common_toy(problems.each, means, peak)
    ratios = [Ratio(test.index, 0.0, test.bounds, -1.0) for test in tests]
    starts = [r.fitted(t.problem, m, t.truth(0.0)) for r, t, m in zip(ratios, tests, means, strict=True)]
    fits = tuple(zip(views, ratios, starts, strict=True))

    effort = 2 * sum(problem.effort for problem in problems.each)
    toys = toys or next((n for n in DEFAULT_TOYS if n * effort <= DEFAULT_SECONDS), DEFAULT_TOYS[-1])
    if toys * effort > QUIET_SECONDS:
        run.announce(f"{toys:,} toys at {len(tests)} masses, for the global significance", toys * effort)
    # A block's fits are made mass by mass, so a large block spends less of its time outside the kernel.
    stream = Toys(noise, mean, seed, STREAM, effort / 10)
    largest, crossings = stream.map(_largest_excess, problems, fits, toys, run, "global toys").T
    outcomes, failed = toy_outcomes(np.column_stack([-largest, np.zeros(toys)]), extreme=-math.inf)
    beyond = round(toys * math.exp(outcomes.log_tail(BACKGROUND, -q, above=False)))
    crossings = crossings[~np.isnan(largest)]
    rate, rate_error = float(crossings.mean()), float(crossings.std(ddof=1)) / math.sqrt(len(crossings))

    warnings = [f"the fits of {failed} global toys failed; they count as reaching the data"] if failed else []
    rows = tests[peak].problem.likelihood.bins
    spread = np.ptp([background[:rows] for background in means], axis=0)
    if (spread > OTHER_BACKGROUND * np.sqrt(noise.variances(mean)[:rows]) + 1e-6).any():
        warnings.append(f"the background changes along the scan; global toys are drawn from that at {masses[peak]:g}")
    p = beyond / toys
    return LookElsewhere(
        mass=float(masses[peak]),
        q0=q,
        local_significance=max(sigmas(log_local), 0.0),
        local_p_value=math.exp(log_local),
        by_toys=_estimate("toys", math.log(p), math.sqrt((1 - p) / beyond), log_local) if beyond else None,
        p_value_below=None if beyond else 1 - 0.05 ** (1 / toys),
        gross_vitells=_gross_vitells(q, log_local, rate, rate_error),
        upcrossings=rate,
        upcrossings_error=rate_error,
        toys=toys,
        toys_beyond=beyond,
        failed_toys=failed,
        warnings=tuple(warnings),
    )

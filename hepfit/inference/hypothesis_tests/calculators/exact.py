"""Exact distributions, by listing every likely outcome."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import FitError, HepfitError
from hepfit.execution.run import Run
from hepfit.inference.hypothesis_tests.calculators.convolution import convolved_outcomes
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, Outcomes
from hepfit.inference.hypothesis_tests.calculators.points import TestPoint
from hepfit.inference.hypothesis_tests.calculators.statistic import Linear, Ratio
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

UNLIKELY = math.log(1e-10)
"""Outcomes less likely than this, under every one of a point's means, are left out."""
MOST_LEFT_OUT = 1e-4
"""The probability that they may hold together."""
MOST_OUTCOMES = 500_000
MOST_SIMPLE_OUTCOMES = 20_000
"""With more, the simple ratio's distribution comes from a convolution."""
OUTCOMES_A_TASK = 2000


class LikelyData(NamedTuple):
    """Each has a line for each outcome."""

    data: Array
    log_p: Array
    """A column for each of a point's means."""


class _Branching(NamedTuple):
    """The outcomes up to one column of the data: each is an outcome of the earlier columns, and a count."""

    column: int
    parents: NDArray[np.intp]
    counts: Array


def _likely_counts(means: Array, most: int) -> LikelyData | None:
    """Of one Poisson count that has one of these means; `None` if there are more than `most` to try."""
    from scipy.special import gammaln, xlogy

    reach = 7 * np.sqrt(means) + 12  # at any mean, counts further off are unlikely
    if np.ptp(means) + 2 * reach.max() > most:
        return None
    lowest = max(math.floor((means - reach).min()), 0)
    counts = np.arange(lowest, (means + reach).max(), dtype=float)
    log_p = xlogy(counts[:, None], means) - means - gammaln(counts[:, None] + 1)
    likely = log_p.max(axis=1) > UNLIKELY
    return LikelyData(counts[likely], log_p[likely])


def likely_data(problem: Problem, point: TestPoint, most: int) -> LikelyData | None:
    """Every likely data set; `None` if they are not that few, or not all counts.

    They grow as a tree, one column at a time. The unlikely are pruned at each, so more than `most` are tried.
    """
    noise = problem.likelihood.noise
    used = np.flatnonzero(~np.isnan(point.means[BACKGROUND]))
    if not noise.is_count[used].all():
        return None

    log_p = np.zeros((1, len(point.means)))
    tree = []
    for column in used.tolist():
        counts = _likely_counts(point.means[:, column] / noise.widths[column], 10 * most)
        if counts is None or len(log_p) * len(counts.data) > 40 * most:
            return None
        joint = log_p[:, None] + counts.log_p
        parents, children = np.nonzero(joint.max(axis=2) > UNLIKELY)
        if not 0 < len(parents) <= most:
            return None
        log_p = joint[parents, children]
        tree.append(_Branching(column, parents, counts.data[children]))
    if np.exp(log_p).sum(axis=0).min() < 1 - MOST_LEFT_OUT:
        return None

    data = np.full((len(log_p), len(noise.widths)), np.nan)
    ancestors = np.arange(len(log_p))
    for branching in reversed(tree):
        data[:, branching.column] = noise.widths[branching.column] * branching.counts[ancestors]
        ancestors = branching.parents[ancestors]
    return LikelyData(data, log_p)


class _OutcomesTask(NamedTuple):
    statistic: Ratio | Linear
    data: Array
    starts: Array


def _statistics(problem: Problem, task: _OutcomesTask) -> Array:
    return task.statistic.of(problem, task.data, task.starts)


def exact_outcomes(problem: Problem, point: TestPoint, run: Run) -> Outcomes:
    statistic = point.statistic
    if isinstance(statistic, Linear):
        likely = likely_data(problem, point, MOST_SIMPLE_OUTCOMES)
        if likely is None:
            return convolved_outcomes(problem, point, statistic)
    else:
        likely = likely_data(problem, point, MOST_OUTCOMES)
        if likely is None:
            raise HepfitError(
                "there is no exact distribution for this model: it has Gaussian constraints, or more than "
                f"{MOST_OUTCOMES:,} likely outcomes; use method='toys', or statistic='simple'"
            )

    starts = statistic.fitted(problem, point.means[BACKGROUND], point.parameters[BACKGROUND])
    tasks = []
    for first in range(0, len(likely.data), OUTCOMES_A_TASK):
        tasks.append(_OutcomesTask(statistic, likely.data[first : first + OUTCOMES_A_TASK], starts))
    values = np.concatenate(run.map(_statistics, problem, tasks, "outcomes"))
    failed = likely.data[np.isnan(values)]
    if len(failed):
        raise FitError(f"the fit of the outcome {failed[0].tolist()} failed; use method='toys'")
    log_weights = likely.log_p.T[: len(point.hypothesis_means)]
    return Outcomes(values, log_weights, point.observed, random=False)

"""Exact distributions: by listing every likely outcome, or for the simple ratio by convolution."""

import math

import numpy as np

from hepfit.errors import FitError, HepfitError
from hepfit.execution.run import Run
from hepfit.inference.hypothesis_tests.calculators.outcomes import Outcomes
from hepfit.inference.hypothesis_tests.calculators.trials import Linear, Ratio, Trial
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

UNLIKELY = math.log(1e-10)
"""Outcomes less likely than this, under every one of a trial's means, are left out."""
MOST_OUTCOMES = 500_000
BLOCK = 2000


def _log_poisson(counts: Array, means: Array) -> Array:
    from scipy.special import gammaln, xlogy

    log_p: Array = xlogy(counts, means) - means - gammaln(counts + 1)
    return log_p


def likely_data(problem: Problem, trial: Trial, most: int) -> tuple[Array, Array] | None:
    """Every likely data vector with its log-probability under each mean; `None` if they are not that few."""
    used = np.flatnonzero(~np.isnan(trial.means[0]))
    if not problem.likelihood.noise.is_count[used].all():
        return None
    log_p, steps = np.zeros((1, len(trial.means))), []
    weights = problem.likelihood.noise.widths
    for means in (trial.means / weights)[:, used].T:
        reach = 7 * np.sqrt(means) + 12
        if np.ptp(means) + 2 * reach.max() > 10 * most:
            return None
        counts = np.arange(max(math.floor((means - reach).min()), 0), (means + reach).max(), dtype=float)
        own = _log_poisson(counts[:, None], means)
        counts, own = counts[own.max(axis=1) > UNLIKELY], own[own.max(axis=1) > UNLIKELY]
        if len(log_p) * len(counts) > 40 * most:
            return None
        joint = log_p[:, None] + own
        parents, children = np.nonzero(joint.max(axis=2) > UNLIKELY)
        if not 0 < len(parents) <= most:
            return None
        log_p = joint[parents, children]
        steps.append((parents, counts[children]))
    if np.exp(log_p).sum(axis=0).min() < 1 - 1e-4:
        return None
    data, line = np.full((len(log_p), trial.means.shape[1]), np.nan), np.arange(len(log_p))
    for column, (parents, counts) in zip(used[::-1], steps[::-1], strict=True):
        data[:, column], line = weights[column] * counts[line], parents[line]
    return data, log_p


def _statistics(problem: Problem, task: tuple[Ratio | Linear, Array, Array]) -> Array:
    statistic, data, starts = task
    return statistic.of(problem, data, starts)


def exact_outcomes(problem: Problem, trial: Trial, run: Run) -> tuple[Outcomes, float | None]:
    """The distribution, and the observed statistic to hold against it."""
    statistic = trial.statistic
    listed = likely_data(problem, trial, 20_000 if isinstance(statistic, Linear) else MOST_OUTCOMES)
    if listed is None and isinstance(statistic, Linear):
        return _convolved(problem, trial, statistic)
    if listed is None:
        raise HepfitError(
            "there is no exact distribution for this model: it has Gaussian constraints, or more than "
            f"{MOST_OUTCOMES:,} likely outcomes; use method='toys', or statistic='simple'"
        )
    data, log_p = listed
    starts = statistic.fitted(problem, trial.means[0], trial.points[0])
    tasks = [(statistic, data[i : i + BLOCK], starts) for i in range(0, len(data), BLOCK)]
    values = np.concatenate(run.map(_statistics, problem, tasks, "outcomes"))
    if np.isnan(values).any():
        raise FitError(f"the fit of the outcome {data[np.isnan(values)][0].tolist()} failed; use method='toys'")
    return Outcomes(values, log_p.T[:2], random=False), trial.observed


def _convolved(problem: Problem, trial: Trial, statistic: Linear) -> tuple[Outcomes, float | None]:
    """A weighted sum of Poisson counts has the characteristic function exp(sum_b mean_b (e^(i t w_b) - 1)).

    The weights, the data's too, are rounded to a lattice so fine that it moves the sum by 0.0003 sigma.
    Rounding noise hides probabilities below 1e-14, so far tails come from tilted means.
    """
    used = ~np.isnan(trial.means[0])
    weights = problem.likelihood.noise.widths[used]
    means, slopes = trial.means[:, used] / weights, statistic.slopes[used] * weights
    centres, widths = means @ slopes, np.sqrt(means @ slopes**2)
    reach = 7 * widths + 6 * np.abs(slopes * (means > 1e-6)).max(axis=1)
    lowest, highest = (centres - reach).min(), (centres + reach).max()
    for power in range(14, 23):
        step = (highest - lowest) / 2**power
        nodes = np.rint(slopes / step).astype(np.int64)
        if np.all(means[:2] @ (nodes * step - slopes) ** 2 <= (3e-4 * widths[:2]) ** 2):
            break
    size = 2**power
    sums = np.arange(size) + round(lowest / step + means[0] @ (nodes - slopes / step))

    def probabilities(mean: Array) -> Array:
        jumps = np.fft.rfft(np.bincount(nodes % size, mean, size))
        return np.asarray(np.fft.irfft(np.exp(jumps - mean.sum()), size)[sums % size])

    log_p = np.empty((2, size))
    for hypothesis, mean in enumerate(means[:2]):
        best, log_p[hypothesis] = np.full(size, 1e-14), -np.inf
        for centre in (None, *centres[np.abs(centres - centres[hypothesis]) > 4 * widths[hypothesis]]):
            tilted, tilt = mean, 0.0
            if centre is not None:
                full = np.zeros(len(used))
                full[used] = nodes * step / weights
                tilted = problem.likelihood.noise.tilted(trial.means[hypothesis], full, centre)[used] / weights
                telling = int(np.argmax(np.abs(nodes) * np.minimum(mean, tilted)))
                tilt = math.log(tilted[telling] / mean[telling]) / nodes[telling] if mean[telling] else 0.0
            p = probabilities(tilted)
            log_factors = (tilted - mean).sum() - tilt * sums
            better = (p > best) & (log_factors <= 0)
            best[better] = p[better]
            log_p[hypothesis, better] = np.log(p[better]) + log_factors[better]
    kept = np.isfinite(log_p).any(axis=0)
    outcomes = Outcomes(statistic.offset + step * sums[kept], log_p[:, kept], random=False, tie=1e-12)
    return outcomes, None if trial.observed is None else statistic.offset + step * float(
        problem.data.values[used] / weights @ nodes
    )

"""The share of toys whose fitted deviance is at least the data's, with fits of only those that need one.

To first order, a fit removes from a toy's residuals what the parameters can explain. That predicts its deviance well,
so a toy needs its fit only if the prediction lies near the data's deviance.
"""

from typing import NamedTuple

import numpy as np

from hepfit.execution.run import Run
from hepfit.inference.hypothesis_tests.calculators.outcomes import TIE
from hepfit.inference.propagation import Indices
from hepfit.inference.toys import Toys, ToyTask, run_toys
from hepfit.likelihood.base import Inverse, Mask
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

FIRST_FITS, MOST_FITS = 150, 490
"""The first toys show how the prediction errs. The other fits go to those that it leaves most in doubt."""
MOST_ELEMENTS = 4_000_000
"""Of the slopes of all data by all parameters. A larger model's prediction knows of no parameters."""
STEP = 1e-3
"""In sigma."""
FITS_A_TASK = 20


class Share(NamedTuple):
    extreme: float
    """How many toys are, counting one without a fit by its chance."""
    variance: float
    """Of that number, from the doubt about those chances."""
    failed: int


class _Linearised(NamedTuple):
    mean: Array
    is_used: Mask
    directions: Array
    """Orthonormal columns, which span the changes of the pulls that the parameters can make."""


def refitted(problem: Problem, point: Array, toys: Array) -> tuple[Array, Array]:
    """The best point and the deviance of each toy that was drawn at this point."""
    return problem.likelihood.minimise_many(problem.bounds, point, problem.pseudo_data(toys), point)


def deviances_of(problem: Problem, point: Array, toys: Array) -> Array:
    _, deviances = refitted(problem, point, toys)
    return deviances


def are_extreme(deviances: Array, observed: float) -> Mask:
    """A toy whose fit has failed is."""
    return ~(deviances < observed - TIE)


def share_of(deviances: Array, observed: float) -> Share:
    return Share(float(are_extreme(deviances, observed).sum()), 0.0, int(np.isnan(deviances).sum()))


def _linearised(problem: Problem, point: Array, mean: Array, inverse: Inverse | None) -> _Linearised:
    variances = problem.likelihood.noise.variances(mean)
    is_used = ~np.isnan(mean) & (variances > 0)
    slopes = [np.empty((is_used.sum(), 0))]
    if inverse is not None and len(mean) * len(point) <= MOST_ELEMENTS:
        at_best = problem.mean(point)
        for index in np.flatnonzero((inverse.variances > 0) & (inverse.variances < np.inf)):
            moved = point.copy()
            moved[index] += STEP * inverse.variances[index] ** 0.5
            slopes.append((problem.mean(moved) - at_best)[is_used, None] / variances[is_used, None] ** 0.5)
    return _Linearised(mean, is_used, np.linalg.qr(np.nan_to_num(np.hstack(slopes))).Q)


def _predictors(problem: Problem, model: _Linearised, toys: Array) -> Array:
    """For each toy: 1, its deviance without a fit, and what a fit removes by two measures of its residuals."""
    from scipy.special import kl_div

    noise, used = problem.likelihood.noise, model.is_used
    data, mean, is_count, widths = toys[:, used], model.mean[used], noise.is_count[used], noise.widths[used]
    pulls = (data - mean) / noise.variances(model.mean)[used] ** 0.5
    roots = pulls.copy()
    terms = 2 * kl_div(data[:, is_count], mean[is_count]) / widths[is_count]
    roots[:, is_count] = np.copysign(np.sqrt(np.abs(terms)), pulls[:, is_count])
    squares = (np.sum(each**2, axis=1) for each in (roots, roots @ model.directions, pulls @ model.directions))
    return np.column_stack([np.ones(len(toys)), *squares])


def _chosen_deviances(problem: Problem, chosen: tuple[Array, tuple[int, ...]], toys: Array) -> Array:
    point, lines = chosen
    return deviances_of(problem, point, toys[list(lines)])


def _fitted(problem: Problem, point: Array, blocks: list[ToyTask], places: Indices, run: Run) -> Array:
    """The deviances of the toys at these rising places in the stream."""
    tasks = []
    for task in blocks:
        lines = places[(places >= task.block.first) & (places < task.block.first + task.block.size)] - task.block.first
        for first in range(0, len(lines), FITS_A_TASK):
            chosen = point, tuple(lines[first : first + FITS_A_TASK].tolist())
            tasks.append(task._replace(statistic=_chosen_deviances, argument=chosen))
    return np.concatenate(run_toys(tasks, problem, run, "goodness of fit"))


def share_beyond(
    problem: Problem, point: Array, inverse: Inverse | None, observed: float, toys: Toys, count: int, run: Run
) -> Share:
    """Of the first `count` toys, which were drawn at the best fit."""
    blocks = toys.tasks(_predictors, _linearised(problem, point, toys.means, inverse), count)
    predictors = np.concatenate(run_toys(blocks, problem, run, "goodness of fit"))

    first = _fitted(problem, point, blocks, np.arange(FIRST_FITS), run)
    chances, distances = _chances(predictors, first, observed)
    by_doubt = FIRST_FITS + np.argsort(distances[FIRST_FITS:], kind="stable")
    doubtful, others = np.split(by_doubt, [MOST_FITS - FIRST_FITS])
    doubts = chances * (1 - chances)
    if doubts[others].sum() / FIRST_FITS < doubts.sum() / MOST_FITS:
        deviances = np.append(first, _fitted(problem, point, blocks, np.sort(doubtful), run))
        is_like_others = distances[:FIRST_FITS] > distances[doubtful[-1]]
    else:  # so many are in doubt that more of the first ones tell more
        deviances = first = np.append(first, _fitted(problem, point, blocks, np.arange(FIRST_FITS, MOST_FITS), run))
        others, is_like_others = np.arange(MOST_FITS, count), np.ones(MOST_FITS, dtype=bool)

    # The first toys that are like the others show how wrong the chances of those are.
    surprises = (are_extreme(first, observed) - chances[: len(first)]) * is_like_others
    unfitted = np.clip(chances[others].sum() + (count - len(first)) * surprises.mean(), 0, len(others))
    variance = (count - len(first)) ** 2 * max(surprises.var(), doubts[others].sum() / count) / len(first)
    share = share_of(deviances, observed)
    return Share(share.extreme + float(unfitted), float(variance), share.failed)


def _chances(predictors: Array, first: Array, observed: float) -> tuple[Array, Array]:
    """Of each toy: that of being extreme, and how far its prediction lies from the data.

    They are compared as roots of deviances, in which the prediction errs by about as much for all.
    """
    is_known = np.isfinite(first)
    coefficients, *_ = np.linalg.lstsq(predictors[:FIRST_FITS][is_known], first[is_known], rcond=None)
    predicted = np.sqrt(np.maximum(predictors @ coefficients, 0.0))
    misses = np.sort(np.where(is_known, np.sqrt(np.abs(first)) - predicted[:FIRST_FITS], np.inf))
    gaps = max(observed - TIE, 0.0) ** 0.5 - predicted
    return 1 - np.searchsorted(misses, gaps) / FIRST_FITS, np.abs(gaps - np.median(misses))

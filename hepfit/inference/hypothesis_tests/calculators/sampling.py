"""Distributions from toys, with importance sampling.

Toys come in equal numbers from each of a test point's means. Every toy counts under both hypotheses, with the
weight p(toy | hypothesis) / sum over the sources of p(toy | source). So the signal's toys fill the background's
tail and the reverse, and no weight is above 1.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepfit.errors import FitError
from hepfit.execution.memory import require_memory
from hepfit.execution.run import Run
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL, TIE, Outcomes
from hepfit.inference.hypothesis_tests.calculators.points import TestPoint
from hepfit.inference.hypothesis_tests.calculators.statistic import Linear, Ratio
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.toys import Block, Toys, ToyTask, run_toys
from hepfit.likelihood.coarse import is_as_informative, loss_of_cells, mean_in_twin
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

FLOATS_A_TOY = 12
"""Its line of three numbers, and the copies that joining and sorting make."""
MOST_FAILED = 0.01
"""The share of toys whose fits may fail."""
TIES_OF_LOSS = 4
"""Cells that miss a share of the events shift a statistic's steps. Data within so many such shares tie with them."""


class _Weighing(NamedTuple):
    statistic: Ratio | Linear
    means: Array
    """Of all sources."""
    starts: Array
    """For the fits of one source's toys."""


def _weighted_statistic(problem: Problem, weighing: _Weighing, toys: Array) -> Array:
    """A line for each toy: its statistic, and its log-weight under each hypothesis."""
    log_densities = problem.likelihood.noise.log_ratios(toys, weighing.means)
    log_mixture = np.logaddexp.reduce(log_densities, axis=1, keepdims=True)
    log_weights = log_densities[:, BACKGROUND : SIGNAL + 1] - log_mixture
    return np.column_stack([weighing.statistic.of(problem, toys, weighing.starts), log_weights])


def _as_coarse_as_serves(hypotheses: Hypotheses, point: TestPoint) -> tuple[Problem, TestPoint]:
    """The problem whose toys are drawn, and the test point with its means."""
    problem, statistic = hypotheses.problem, point.statistic
    if isinstance(statistic, Linear) or not (twin := hypotheses.twin):
        return problem, point
    tested = point.parameters[: SIGNAL + 1].copy()
    tested[:, statistic.parameter] = statistic.value
    if not all(is_as_informative(problem, twin, each) for each in tested):
        return problem, point
    sources = zip(point.means, point.parameters, strict=True)
    return twin, replace(point, means=np.array([mean_in_twin(problem, twin, mean, truth) for mean, truth in sources]))


class Sampler:
    """The toys of one test point and seed. Asking for more continues their stream."""

    def __init__(self, hypotheses: Hypotheses, point: TestPoint, seed: int) -> None:
        self.problem, self.point = problem, point = _as_coarse_as_serves(hypotheses, point)
        self.seed = seed
        self.tie = max(TIE, TIES_OF_LOSS * loss_of_cells(problem, point.parameters[0]))
        self.starts = []
        for mean, parameters in zip(point.means, point.parameters, strict=True):
            self.starts.append(point.statistic.fitted(problem, mean, parameters))
        self.done: dict[Block, Array] = {}

    def tasks(self, count: int) -> list[ToyTask]:
        """For this many toys from each source."""
        problem, point = self.problem, self.point
        fits_a_toy = 2 if isinstance(point.statistic, Ratio) else 0.2  # the simple ratio costs only the draw
        effort = problem.effort * fits_a_toy
        value_bits = int(np.float32(point.value).view(np.uint32))  # whole numbers name a stream
        tasks = []
        for source, mean in enumerate(point.means):
            toys = Toys(problem.likelihood.noise, mean, self.seed, (source, value_bits), effort)
            weighing = _Weighing(point.statistic, point.means, self.starts[source])
            tasks += toys.tasks(_weighted_statistic, weighing, count)
        return tasks

    def lines(self, count: int) -> Array:
        return np.concatenate([self.done[task.block] for task in self.tasks(count)])


def sample(wanted: Mapping[Sampler, int], run: Run) -> None:
    """Bring each sampler up to its number of toys a source, with one job for all that have the same problem."""
    total = sum(count * len(sampler.point.means) for sampler, count in wanted.items())
    require_memory(total * FLOATS_A_TOY, f"{total:,} toys in all", "ask for fewer, or for a `precision`")
    jobs: dict[Problem, list[tuple[Sampler, ToyTask]]] = {}
    for sampler, count in wanted.items():
        for task in sampler.tasks(count):
            if task.block not in sampler.done:
                jobs.setdefault(sampler.problem, []).append((sampler, task))
    for problem, job in jobs.items():
        results = run_toys([task for _, task in job], problem, run, "toys")
        for (sampler, task), lines in zip(job, results, strict=True):
            sampler.done[task.block] = lines


def toy_outcomes(lines: Array, extreme: float, observed: float | None = None, tie: float = TIE) -> tuple[Outcomes, int]:
    """The toys' distribution, and how many failed. Those count as `extreme`, which errs on the safe side."""
    statistics = lines[:, 0]
    log_weights = lines[:, 1:].T
    failed = np.isnan(statistics)
    if failed.mean() > MOST_FAILED:
        raise FitError(f"the fits of {failed.sum()} of {len(lines)} toys failed; check the model with `hepfit check`")
    outcomes = Outcomes(np.where(failed, extreme, statistics), log_weights, observed, random=True, tie=tie)
    return outcomes, int(failed.sum())

"""Distributions from toys, with importance sampling.

Toys come in equal numbers from each of a trial's means. Every toy counts under both hypotheses, with the
weight p(toy | hypothesis) / sum over the sources of p(toy | source). So the signal's toys fill the background's
tail and the reverse, and no weight is above 1.
"""

from collections.abc import Mapping

import numpy as np

from hepfit.errors import FitError
from hepfit.execution.memory import require_memory
from hepfit.execution.run import Run
from hepfit.inference.hypothesis_tests.calculators.outcomes import Outcomes
from hepfit.inference.hypothesis_tests.calculators.trials import Linear, Ratio, Trial
from hepfit.inference.toys import Block, Task, Toys, run_toys
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

FLOATS_A_TOY = 12
"""Its line of three numbers, and the copies that joining and sorting make."""


def _weighted_statistic(problem: Problem, test: tuple[Ratio | Linear, Array, Array], data: Array) -> Array:
    """A line for each toy: its statistic, and its log-weight under each hypothesis."""
    statistic, means, starts = test
    ratios = problem.likelihood.noise.log_ratios(data, means)
    return np.column_stack(
        [statistic.of(problem, data, starts), ratios[:, :2] - np.logaddexp.reduce(ratios, axis=1)[:, None]]
    )


class Sampler:
    """The toys of one trial and seed. Asking for more continues their stream."""

    def __init__(self, problem: Problem, trial: Trial, seed: int) -> None:
        self.problem, self.trial, self.seed = problem, trial, seed
        self.starts = [
            trial.statistic.fitted(problem, *source) for source in zip(trial.means, trial.points, strict=True)
        ]
        self.done: dict[Block, Array] = {}

    def tasks(self, count: int) -> list[Task]:
        """For this many toys from each source."""
        problem, trial = self.problem, self.trial
        effort = problem.effort * (2 if isinstance(trial.statistic, Ratio) else 0.2)
        point = int(np.float32(trial.value).view(np.uint32))
        tasks = []
        for source, (mean, starts) in enumerate(zip(trial.means, self.starts, strict=True)):
            toys = Toys(problem.likelihood.noise, mean, self.seed, (source, point), effort)
            tasks += toys.tasks(_weighted_statistic, (trial.statistic, trial.means, starts), count)
        return tasks

    def lines(self, count: int) -> Array:
        return np.concatenate([self.done[task.block] for task in self.tasks(count)])


def sample(wanted: Mapping[Sampler, int], run: Run) -> None:
    """Bring each sampler up to its number of toys a source, all in one job. They have one problem."""
    total = sum(count * len(sampler.starts) for sampler, count in wanted.items())
    require_memory(total * FLOATS_A_TOY, f"{total:,} toys in all", "ask for fewer, or for a `precision`")
    samplers, tasks = [], []
    for sampler, count in wanted.items():
        missing = [task for task in sampler.tasks(count) if task.block not in sampler.done]
        samplers += [sampler] * len(missing)
        tasks += missing
    if not tasks:
        return
    results = run_toys(tasks, samplers[0].problem, run, "toys")
    for sampler, task, lines in zip(samplers, tasks, results, strict=True):
        sampler.done[task.block] = lines


def toy_outcomes(lines: Array, extreme: float) -> tuple[Outcomes, int]:
    """The toys' distribution, and how many failed. Those count as `extreme`, which errs on the safe side."""
    failed = np.isnan(lines[:, 0])
    if failed.mean() > 0.01:
        raise FitError(f"the fits of {failed.sum()} of {len(lines)} toys failed; check the model with `hepfit check`")
    return Outcomes(np.where(failed, extreme, lines[:, 0]), lines[:, 1:].T, random=True), int(failed.sum())

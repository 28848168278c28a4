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
from hepfit.inference.toys import Block, blocks
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

FLOATS_A_TOY = 12
"""Its line of three numbers, and the copies that joining and sorting make."""


def _toys(problem: Problem, task: tuple[Ratio | Linear, Array, int, Array, Block]) -> Array:
    """A line for each toy: its statistic, and its log-weight under each hypothesis."""
    statistic, means, source, starts, block = task
    data = block.draw(problem, means[source])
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

    def blocks(self, toys: int) -> list[Block]:
        effort = self.problem.effort * (2 if isinstance(self.trial.statistic, Ratio) else 0.2)
        point = int(np.float32(self.trial.value).view(np.uint32))
        return [block for i in range(len(self.starts)) for block in blocks(self.seed, (i, point), toys, effort)]

    def lines(self, toys: int) -> Array:
        return np.concatenate([self.done[block] for block in self.blocks(toys)])


def sample(wanted: Mapping[Sampler, int], run: Run) -> None:
    """Bring each sampler up to its number of toys a source, all in one job."""
    total = sum(toys * len(sampler.starts) for sampler, toys in wanted.items())
    require_memory(total * FLOATS_A_TOY, f"{total:,} toys in all", "ask for fewer, or for a `precision`")
    missing = [(s, block) for s, toys in wanted.items() for block in s.blocks(toys) if block not in s.done]
    tasks = [(s.trial.statistic, s.trial.means, b.stream[0], s.starts[b.stream[0]], b) for s, b in missing]
    for (sampler, block), lines in zip(
        missing, run.map(_toys, missing[0][0].problem, tasks, "toys") if tasks else (), strict=True
    ):
        sampler.done[block] = lines


def toy_outcomes(lines: Array, extreme: float) -> tuple[Outcomes, int]:
    """The toys' distribution, and how many failed. Those count as `extreme`, which errs on the safe side."""
    failed = np.isnan(lines[:, 0])
    if failed.mean() > 0.01:
        raise FitError(f"the fits of {failed.sum()} of {len(lines)} toys failed; check the model with `hepfit check`")
    return Outcomes(np.where(failed, extreme, lines[:, 0]), lines[:, 1:].T, random=True), int(failed.sum())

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
from hepfit.inference.hypothesis_tests.calculators.points import MOST_TILT, TestPoint
from hepfit.inference.hypothesis_tests.calculators.statistic import Linear, Ratio
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.ranked_sets import RankedSets, ranked_sets
from hepfit.inference.toys import TIMED_TOYS, Block, Toys, ToyTask, run_toys, timed_toy
from hepfit.likelihood.coarse import is_as_informative, loss_of_cells, mean_in_twin
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

FLOATS_A_TOY = 12
"""Its line of three numbers, and the copies that joining and sorting make."""
MOST_FAILED = 0.01
"""The share of toys whose fits may fail."""
LEAST_SEPARATION = 0.01
"""Of two fits, in squared sigmas, for their difference to tell a direction."""
TIES_OF_LOSS = 4
"""Cells that miss a share of the events shift a statistic's steps. Data within so many such shares tie with them."""


class Focus(NamedTuple):
    """The experiments whose p-values a test point's toys are to measure best."""

    bands: tuple[int, ...]
    of_data: bool


DATA_AND_MEDIAN, DATA_ALONE = Focus((0,), of_data=True), Focus((), of_data=True)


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

    def __init__(self, hypotheses: Hypotheses, point: TestPoint, seed: int, focus: Focus | None) -> None:
        self.problem, self.point = problem, point = _as_coarse_as_serves(hypotheses, point)
        self.seed = seed
        self.tie = max(TIE, TIES_OF_LOSS * loss_of_cells(problem, point.parameters[0]))
        self.starts = []
        for mean, parameters in zip(point.means, point.parameters, strict=True):
            self.starts.append(point.statistic.fitted(problem, mean, parameters))
        self.done: dict[Block, Array] = {}
        self.sets: list[RankedSets | None] = [None] * len(point.means)
        if focus and isinstance(point.statistic, Ratio):
            self._rank(hypotheses, focus)

    def _rank(self, hypotheses: Hypotheses, focus: Focus) -> None:
        """By the statistic's slopes in the data, which follow from a held and a free fit."""
        problem, point, noise = self.problem, self.point, self.problem.likelihood.noise
        is_of_data = focus.of_data and point.observed is not None and problem is hypotheses.problem
        slopes = max((self._slopes(*fits) for fits in self.starts), key=self._variance)
        if is_of_data and not focus.bands and abs(point.observed or 0.0) > LEAST_SEPARATION:
            slopes = self._slopes(*point.statistic.fitted(problem, problem.data.values, point.parameters[-1]))
        if not self._variance(slopes) > LEAST_SEPARATION:
            return

        expected = point.means[SIGNAL if point.name == "q0" else BACKGROUND]
        centre, width = np.nansum(slopes * expected), np.sqrt(slopes**2 @ noise.variances(expected))
        foci = [centre + band * width for band in focus.bands]
        if is_of_data:
            foci.append(np.nansum(slopes * problem.data.values))
            if point.name == "t_mu":  # as far to the other side is as extreme
                foci.append(2 * centre - foci[-1])
        rng = np.random.default_rng([self.seed, *self._stream(0)])
        self.sets = [ranked_sets(noise, mean, slopes, foci or [centre], problem.effort, rng) for mean in point.means]

    def _slopes(self, held: Array, free: Array) -> Array:
        problem, noise = self.problem, self.problem.likelihood.noise
        slopes = noise.natural(problem.mean(held)) - noise.natural(problem.mean(free))
        slopes = np.where(noise.is_count, np.clip(slopes * noise.widths, -MOST_TILT, MOST_TILT) / noise.widths, slopes)
        return np.where(np.isnan(self.point.means[BACKGROUND]), 0.0, slopes)

    def _variance(self, slopes: Array) -> float:
        return float(slopes**2 @ self.problem.likelihood.noise.variances(self.point.means[BACKGROUND]))

    def _stream(self, source: int) -> tuple[int, int]:
        return source, int(np.float32(self.point.value).view(np.uint32))  # whole numbers name a stream

    def tasks(self, count: int) -> list[ToyTask]:
        """For this many toys from each source."""
        problem, point = self.problem, self.point
        fits_a_toy = 2 if isinstance(point.statistic, Ratio) else 0.2  # the simple ratio costs only the draw
        effort = problem.effort * fits_a_toy
        tasks = []
        for source, mean in enumerate(point.means):
            toys = Toys(self.sets[source] or problem.likelihood.noise, mean, self.seed, self._stream(source), effort)
            weighing = _Weighing(point.statistic, point.means, self.starts[source])
            tasks += toys.tasks(_weighted_statistic, weighing, count)
        return tasks

    def timed_toy(self) -> float:
        """The seconds of one from each source."""
        return len(self.point.means) * timed_toy(self.tasks(TIMED_TOYS)[0], self.problem)

    def lines(self, count: int) -> Array:
        lines = np.concatenate([self.done[task.block] for task in self.tasks(count)])
        lines[:, 1:] += np.concatenate([each.log_weights(count) if each else np.zeros(count) for each in self.sets])[
            :, None
        ]
        return lines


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

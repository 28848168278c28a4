"""Drawing toys in fixed, seeded blocks, so that they are the same wherever and whenever they are made."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np

from hepfit.errors import HepfitError
from hepfit.execution.run import Run, Shared
from hepfit.likelihood.sampling import SamplingDistribution
from hepfit.results import Array

DEFAULT_SEED = 0
BLOCK_SECONDS = 0.03
BLOCK_SIZES = (1000, 500, 250, 125, 50, 25, 5)
TIMED_TOYS = 100
FEWEST_TOYS = 10
MOST_TOYS = 100_000_000

Seed = int | np.integer | np.random.Generator | np.random.SeedSequence | np.random.BitGenerator | None
"""What `rng=` takes."""
Statistic = Callable[[Any, Any, Array], Array]
"""`statistic(shared, argument, toys)` gives numbers for a block of toys, usually a line for each toy."""


class ToyDistribution(Protocol):
    """How toys scatter about their mean. It travels in tasks, so it is a named tuple of numbers and arrays."""

    def draw(self, mean: Array, count: int, rng: np.random.SeedSequence, first: int = 0) -> Array:
        """`count` lines of data, from this place in their stream on. A seed's are the same whatever the count."""


def seed_of(rng: object) -> int:
    """The seed that `rng=` stands for: a number, a draw from a numpy generator, or for `None` the fixed one."""
    if rng is None:
        return DEFAULT_SEED
    if isinstance(rng, np.random.Generator | np.random.SeedSequence | np.random.BitGenerator):
        return int(np.random.default_rng(rng).integers(2**53))  # JSON holds whole numbers exactly up to there
    if not isinstance(rng, Integral) or int(rng) < 0:
        raise HepfitError(f"rng must be a seed (a whole number, not negative) or a numpy Generator, not {rng!r}")
    return int(rng)


def checked_toys(toys: object) -> int:
    if isinstance(toys, Integral | float) and FEWEST_TOYS <= float(toys) <= MOST_TOYS and toys == int(toys):
        return int(toys)
    raise HepfitError(f"toys must be a whole number from {FEWEST_TOYS} to {MOST_TOYS:,}, not {toys!r}")


class Block(NamedTuple):
    """A piece of a stream of toys. A shorter block is the start of the full one."""

    seed: int
    stream: tuple[int, ...]
    number: int
    first: int
    size: int

    @property
    def rng(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(*self.stream, self.number))

    def part_of(self, values: Array) -> Array:
        """Its lines of an array that has one for each toy, or the one line that all toys share."""
        if len(values) == 1:
            return values
        return values[self.first : self.first + self.size]


def _block_size(effort: float) -> int:
    """The most toys that are done within `BLOCK_SECONDS`, if one takes `effort` seconds."""
    for size in BLOCK_SIZES:
        if size * effort <= BLOCK_SECONDS:
            return size
    return 1


class ToyTask(NamedTuple):
    """One block of toys, and what to compute of them."""

    block: Block
    distribution: ToyDistribution
    means: Array
    """One line of mean data for all its toys, or one for each."""
    statistic: Statistic
    argument: object

    def draw(self) -> Array:
        distribution, block = self.distribution, self.block
        if len(self.means) == 1:
            return distribution.draw(self.means[0], block.size, block.rng, block.first)

        # Toys that each have their own mean are drawn as one long toy, which needs independent data.
        assert isinstance(distribution, SamplingDistribution)
        repeated = SamplingDistribution._make(np.tile(field, block.size) for field in distribution)
        long_toy = repeated.draw(self.means.ravel(), 1, block.rng)
        return long_toy.reshape(block.size, -1)


@dataclass(frozen=True, eq=False)
class Toys:
    """A stream of pseudo-data, which its seed and its `stream` name."""

    distribution: ToyDistribution
    means: Array
    """The mean data, or a line of them for each toy."""
    seed: int
    stream: tuple[int, ...]
    effort: float
    """Roughly the seconds that one toy's statistic takes."""

    def tasks(self, statistic: Statistic, argument: object, count: int) -> list[ToyTask]:
        """One for each block of the first `count` toys."""
        means = np.atleast_2d(self.means)
        size = _block_size(self.effort)
        tasks = []
        for number, first in enumerate(range(0, count, size)):
            block = Block(self.seed, self.stream, number, first, min(size, count - first))
            tasks.append(ToyTask(block, self.distribution, block.part_of(means), statistic, argument))
        return tasks

    def map(self, statistic: Statistic, shared: Shared, argument: object, count: int, run: Run, label: str) -> Array:
        """The statistic of the first `count` toys."""
        return np.concatenate(run_toys(self.tasks(statistic, argument, count), shared, run, label))


def run_toys(tasks: Sequence[ToyTask], shared: Shared, run: Run, label: str) -> list[Array]:
    """The loop over toys: each task's statistic. The tasks may come from several streams."""
    return run.map(_do, shared, tasks, label)


def timed_toy(task: ToyTask, shared: Shared) -> float:
    """The seconds that one of its toys takes here. They may serve a message, and never a result."""
    block = task.block._replace(size=min(task.block.size, TIMED_TOYS))
    began = time.perf_counter()
    _do(shared, task._replace(block=block, means=task.means[: block.size]))
    return (time.perf_counter() - began) / block.size


def _do(shared: Shared, task: ToyTask) -> Array:
    return task.statistic(shared, task.argument, task.draw())

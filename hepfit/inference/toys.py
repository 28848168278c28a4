"""Drawing toys in fixed, seeded blocks, so that they are the same wherever and whenever they are made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.execution.run import Run, Shared
from hepfit.likelihood.sampling import SamplingDistribution
from hepfit.results import Array

DEFAULT_SEED = 0
BLOCK_SECONDS = 0.03
BLOCK_SIZES = (1000, 500, 250, 125, 50, 25, 5)
MOST_TOYS = 100_000_000

Statistic = Callable[[Any, Any, Array], Array]
"""`statistic(shared, argument, toys)` gives a number, or a line of them, for each toy."""


def seed_of(rng: Any) -> int:
    """The seed that `rng=` stands for: a number, a draw from a numpy generator, or for `None` the fixed one."""
    if isinstance(rng, np.random.Generator | np.random.SeedSequence | np.random.BitGenerator):
        return int(np.random.default_rng(rng).integers(2**53))
    if rng is not None and (not isinstance(rng, Integral) or int(rng) < 0):
        raise HepfitError(f"rng must be a seed (a whole number, not negative) or a numpy Generator, not {rng!r}")
    return DEFAULT_SEED if rng is None else int(rng)


def checked_toys(toys: Any) -> int:
    if not isinstance(toys, Integral | float) or not 10 <= float(toys) <= MOST_TOYS or toys != int(toys):
        raise HepfitError(f"toys must be a whole number from 10 to {MOST_TOYS:,}, not {toys!r}")
    return int(toys)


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


def blocks(seed: int, stream: tuple[int, ...], count: int, effort: float) -> list[Block]:
    """The first toys of a stream, in blocks whose size follows from the `effort` of one toy."""
    size = next((size for size in BLOCK_SIZES if size * effort <= BLOCK_SECONDS), 1)
    firsts = range(0, count, size)
    return [Block(seed, stream, number, first, min(size, count - first)) for number, first in enumerate(firsts)]


class Task(NamedTuple):
    """One block of toys, and what to compute of them."""

    block: Block
    distribution: SamplingDistribution
    means: Array
    """One line of mean data for all its toys, or one for each."""
    statistic: Statistic
    argument: object

    def draw(self) -> Array:
        """Toys that each have their own mean are drawn as one long toy."""
        lines, size = len(self.means), self.block.size
        long = SamplingDistribution._make(np.tile(field, lines) for field in self.distribution)
        return long.draw(self.means.ravel(), size // lines, self.block.rng).reshape(size, -1)


@dataclass(frozen=True, eq=False)
class Toys:
    """A stream of pseudo-data, which its seed and its `stream` name."""

    distribution: SamplingDistribution
    means: Array
    """The mean data, or a line of them for each toy."""
    seed: int
    stream: tuple[int, ...]
    effort: float
    """Roughly the seconds that one toy's statistic takes."""

    def tasks(self, statistic: Statistic, argument: object, count: int) -> list[Task]:
        means = np.atleast_2d(self.means)
        return [
            Task(block, self.distribution, block.part_of(means), statistic, argument)
            for block in blocks(self.seed, self.stream, count, self.effort)
        ]

    def map(self, statistic: Statistic, shared: Shared, argument: object, count: int, run: Run, label: str) -> Array:
        """The statistic of the first `count` toys."""
        return np.concatenate(run_toys(self.tasks(statistic, argument, count), shared, run, label))


def run_toys(tasks: Sequence[Task], shared: Shared, run: Run, label: str) -> list[Array]:
    """The loop over toys: each task's statistic. The tasks may come from several streams."""
    return run.map(_do, shared, tasks, label)


def _do(shared: Shared, task: Task) -> Array:
    return task.statistic(shared, task.argument, task.draw())

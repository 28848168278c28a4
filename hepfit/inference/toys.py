"""Drawing toys in fixed, seeded blocks, so that they are the same wherever and whenever they are made."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

DEFAULT_SEED = 0
BLOCK_SECONDS = 0.03
MOST_TOYS = 100_000_000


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
    size: int

    @property
    def rng(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(*self.stream, self.number))

    def draw(self, problem: Problem, mean: Array) -> Array:
        return problem.likelihood.noise.draw(mean, self.size, self.rng)


def blocks(seed: int, stream: tuple[int, ...], toys: int, effort: float) -> list[Block]:
    """The first `toys` of a stream, in blocks whose size follows from the `effort` of one toy."""
    size = next((size for size in (1000, 500, 250, 125, 50, 25, 5) if size * effort <= BLOCK_SECONDS), 1)
    return [Block(seed, stream, number, min(size, toys - start)) for number, start in enumerate(range(0, toys, size))]

"""Doing independent tasks, anywhere, with the same results."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Protocol, TypedDict, TypeVar

from hepfit.results import Array


class Shared(Protocol):
    """What all tasks of a job work on."""

    @property
    def fingerprint(self) -> str:
        """A hash of everything about it that a task's result can depend on."""


S = TypeVar("S", bound=Shared)
T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    executor: Executor | None
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


class Run:
    """How the tasks of one call are done."""

    def __init__(
        self,
        executor: Executor | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> None:
        self.executor, self.checkpoint, self.progress = executor, checkpoint, progress

    def announce(self, what: str, seconds: float) -> None:
        """Say that work of about this many seconds on one core is to come."""
        if self.progress is not False:
            print(f"hepfit: {what}, for about {seconds:.0f} s", file=sys.stderr)

    def map(self, function: Callable[[S, T], Array], shared: S, tasks: Sequence[T], label: str) -> list[Array]:
        """`function(shared, task)` for each task, in order.

        The function stands at the top of a module. Tasks are tuples of numbers, text, arrays and such tuples.
        """
        if self.executor:
            return list(self.executor.map(partial(function, shared), tasks))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(partial(function, shared), tasks))

"""Doing independent tasks, anywhere, with the same results."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar

from hepfit.errors import warn
from hepfit.execution.checkpoint import Checkpoint, task_key
from hepfit.execution.pools import Pool, pool_of
from hepfit.execution.progress import Progress, duration
from hepfit.execution.worker import Function, Timed, do_task, is_worker
from hepfit.results import Array

if TYPE_CHECKING:
    from distributed import Client

TICK_SECONDS = 0.25
"""How often a job saves its results, and looks up from waiting for them."""

Finished = Generator[dict[int, Timed], None, None]
"""Results by the position of their tasks, as they come, and at least one lot a tick while others work."""


class Shared(Protocol):
    """What all tasks of a job work on."""

    @property
    def fingerprint(self) -> str:
        """A hash of everything about it that a task's result can depend on."""


S = TypeVar("S", bound=Shared)
T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    executor: "Executor | Client | None"
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


class Run:
    """How the tasks of one call are done. Within a task that runs beside others, they are done in turn and silently."""

    def __init__(
        self,
        executor: "Executor | Client | None" = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> None:
        self.executor, self.checkpoint, self.progress = executor, checkpoint, progress
        self._pool, self._progress = pool_of(executor), Progress(progress)
        self._saved = None if checkpoint is None else Checkpoint(checkpoint)
        self._task_seconds: dict[Function, float] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in a pickled result, runs on threads: an executor and a file belong to their place."""
        return Run, (None, None, self.progress)

    def announce(self, what: str, seconds: float) -> None:
        """Say that work of about this many seconds on one core is to come."""
        workers = max(self._pool.workers(), 1)
        self._progress.say(f"{what}, for about {duration(seconds / workers)} on {workers} core{'s' * (workers > 1)}")

    def map(self, function: Callable[[S, T], Array], shared: S, tasks: Sequence[T], label: str) -> list[Array]:
        """`function(shared, task)` for each task, in order.

        The function stands at the top of a module. Tasks hold numbers, text, arrays, such functions and tuples.
        Ctrl-C waits for those that are running, so each should be short or be made of short jobs.
        """
        results: dict[int, Array] = {}
        if saved := self._saved:
            fingerprint = shared.fingerprint
            keys = [task_key(function, fingerprint, task) for task in tasks]
            results = saved.load(keys)
        missing = {i: task for i, task in enumerate(tasks) if i not in results}
        unsaved: dict[int, Timed] = {}

        def save() -> float:
            if saved and unsaved:
                saved.save((keys[i], *timed) for i, timed in unsaved.items())
            unsaved.clear()
            return time.monotonic()

        with self._progress.bar(label, len(tasks)) as report, closing(self._do(function, shared, missing)) as finished:
            last_saved = time.monotonic()
            try:
                for lot in finished:
                    unsaved.update(lot)
                    results.update((i, result) for i, (_, result) in lot.items())
                    report(len(results))
                    if time.monotonic() - last_saved > TICK_SECONDS:
                        last_saved = save()
            finally:
                save()
        return [results[i] for i in range(len(tasks))]

    def _do(self, function: Function, shared: Any, tasks: dict[int, Any]) -> Finished:
        has_one_core = self._pool.executor is None and self._pool.workers() == 1
        if len(tasks) < 2 or has_one_core or is_worker() or self._pool.holds_this_thread():
            for i, task in tasks.items():
                yield {i: do_task(function, shared, task)}
            return
        try:
            yield from self._spread(function, shared, tasks)
        except BrokenExecutor:
            warn("the executor is shut down, or a worker has died and broken it; threads here do the rest")
            self._pool = Pool()
            yield from self._do(function, shared, tasks)

    def _spread(self, function: Function, shared: Any, tasks: dict[int, Any]) -> Finished:
        """Keep the workers busy with batches. Tasks are taken out of `tasks` as they finish."""
        pool, waiting, total = self._pool, deque(tasks), len(tasks)
        running: dict[Future[list[Timed]], list[int]] = {}
        done: SimpleQueue[Future[list[Timed]]] = SimpleQueue()
        workers, counted = pool.workers(), time.monotonic()
        if not workers:
            self._progress.say("waiting for the cluster's first worker")
        with pool.job(function, shared) as submit:
            try:
                while tasks:
                    if time.monotonic() - counted > 4 * TICK_SECONDS:
                        workers, counted = pool.workers(), time.monotonic()
                    size, most = self._batches(function, total, max(workers, 1))
                    while waiting and len(running) < most:
                        batch = [waiting.popleft() for _ in range(min(size, len(waiting)))]
                        try:
                            future = submit([tasks[i] for i in batch])
                        except RuntimeError as error:
                            raise BrokenExecutor from error
                        running[future] = batch
                        future.add_done_callback(done.put)
                    try:
                        future = done.get(timeout=TICK_SECONDS)
                    except Empty:
                        yield {}
                        continue
                    lot = dict(zip(running.pop(future), future.result(), strict=True))
                    seconds = max(sum(seconds for seconds, _ in lot.values()) / len(lot), 1e-6)
                    self._task_seconds[function] = (self._task_seconds.get(function, seconds) + seconds) / 2
                    for i in lot:
                        del tasks[i]
                    yield lot
            finally:
                with suppress(Exception):  # a lost cluster cannot cancel, and that must not hide why the job ended
                    for future in running:
                        future.cancel()

    def _batches(self, function: Function, tasks: int, workers: int) -> tuple[int, int]:
        """The size of a batch, and how many to have submitted. Until one is timed, each worker gets one task."""
        if function not in self._task_seconds:
            return 1, workers
        full = self._pool.batch_seconds / self._task_seconds[function]
        size = min(full, max(tasks / (4 * workers), full / 10))
        return math.ceil(size), 2 * workers + self._pool.backlog

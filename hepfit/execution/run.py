"""Doing independent tasks, anywhere, with the same results."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Protocol, TypedDict, TypeVar

from hepfit.errors import warn
from hepfit.execution.checkpoint import Checkpoint, task_key
from hepfit.execution.pools import PendingBatch, Submit, ThreadPool, pool_of
from hepfit.execution.progress import Progress, duration
from hepfit.execution.worker import Function, TimedResult, do_task, is_worker
from hepfit.results import Array

if TYPE_CHECKING:
    from distributed import Client

TICK_SECONDS = 0.25
"""How often a job saves its results, and looks up from waiting for them."""
RECOUNT_SECONDS = 1.0
"""How often a job counts its workers, which a cluster may gain and lose."""
BATCHES_PER_WORKER = 4
"""At least, so that all workers end at about the same time."""

Finished = Generator[dict[int, TimedResult], None, None]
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
        self.executor = executor
        self.checkpoint = checkpoint
        self.progress = progress
        self._pool = pool_of(executor)
        self._progress = Progress(progress)
        self._saved = None if checkpoint is None else Checkpoint(checkpoint)
        self._task_seconds: dict[Function, float] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """A copy, as in a pickled result, runs on threads: an executor and a file belong to their place."""
        return Run, (None, None, self.progress)

    @property
    def is_heard(self) -> bool:
        """Whether what it announces is printed."""
        return self._progress.is_heard

    def announce(self, what: str, seconds: float) -> None:
        """Say that work of about this many seconds on one core is to come."""
        workers = max(self._pool.workers(), 1)
        cores = "1 core" if workers == 1 else f"{workers} cores"
        self._progress.say(f"{what}, for about {duration(seconds / workers)} on {cores}")

    def map(self, function: Callable[[S, T], Array], shared: S, tasks: Sequence[T], label: str) -> list[Array]:
        """`function(shared, task)` for each task, in order.

        The function stands at the top of a module. Tasks hold numbers, text, arrays, such functions and tuples.
        Ctrl-C waits for those that are running, so each should be short or be made of short jobs.
        """
        results: dict[int, Array] = {}
        keys: list[bytes] = []
        if self._saved is not None:
            fingerprint = shared.fingerprint
            keys = [task_key(function, fingerprint, task) for task in tasks]
            results = self._saved.load(keys)
        missing: dict[int, object] = {index: task for index, task in enumerate(tasks) if index not in results}

        unsaved: dict[int, TimedResult] = {}
        with self._progress.bar(label, len(tasks)) as report, closing(self._do(function, shared, missing)) as finished:
            last_saved = time.monotonic()
            try:
                for lot in finished:
                    unsaved.update(lot)
                    for index, timed in lot.items():
                        results[index] = timed.result
                    report(len(results))
                    if time.monotonic() - last_saved > TICK_SECONDS:
                        self._save(keys, unsaved)
                        unsaved = {}
                        last_saved = time.monotonic()
            finally:
                self._save(keys, unsaved)
        return [results[index] for index in range(len(tasks))]

    def _save(self, keys: Sequence[bytes], results: dict[int, TimedResult]) -> None:
        if self._saved is not None and results:
            self._saved.save((keys[index], timed.seconds, timed.result) for index, timed in results.items())

    def _do(self, function: Function, shared: object, tasks: dict[int, object]) -> Finished:
        if len(tasks) < 2 or is_worker() or self._pool.needs_tasks_done_here():
            for index, task in tasks.items():
                yield {index: do_task(function, shared, task)}
            return
        try:
            yield from self._spread(function, shared, tasks)
        except BrokenExecutor:
            warn("the executor is shut down, or a worker has died and broken it; threads here do the rest")
            self._pool = ThreadPool()
            yield from self._do(function, shared, tasks)

    def _spread(self, function: Function, shared: object, tasks: dict[int, object]) -> Finished:
        """Keep the workers busy with batches. Tasks are taken out of `tasks` as they finish."""
        total = len(tasks)
        workers = self._pool.workers()
        last_counted = time.monotonic()
        if not workers:
            self._progress.say("waiting for the cluster's first worker")
        with self._pool.job(function, shared) as submit, closing(_BatchQueue(submit, tasks)) as queue:
            while tasks:
                if time.monotonic() - last_counted > RECOUNT_SECONDS:
                    workers = self._pool.workers()
                    last_counted = time.monotonic()
                size, most = self._batches(function, total, max(workers, 1))
                queue.top_up(size, most)
                lot = queue.next_finished()
                if lot:
                    self._note_time(function, lot)
                for index in lot:
                    del tasks[index]
                yield lot

    def _note_time(self, function: Function, lot: dict[int, TimedResult]) -> None:
        """Keep a running mean of the seconds that a task takes, in which the last batch counts for half."""
        mean = sum(timed.seconds for timed in lot.values()) / len(lot)
        latest = max(mean, 1e-6)
        earlier = self._task_seconds.get(function, latest)
        self._task_seconds[function] = (earlier + latest) / 2

    def _batches(self, function: Function, tasks: int, workers: int) -> tuple[int, int]:
        """The size of a batch, and how many to have submitted. Until one is timed, each worker gets one task."""
        if function not in self._task_seconds:
            return 1, workers
        largest = self._pool.batch_seconds / self._task_seconds[function]
        smallest = largest / 10  # below this, sending a batch costs more than sharing the work gains
        even_share = tasks / (BATCHES_PER_WORKER * workers)
        size = min(largest, max(even_share, smallest))
        return math.ceil(size), 2 * workers + self._pool.backlog


class _BatchQueue:
    """The tasks of one job on their way to the workers and back."""

    def __init__(self, submit: Submit, tasks: dict[int, object]) -> None:
        self._submit = submit
        self._waiting = deque(tasks.items())
        self._running: dict[PendingBatch, list[int]] = {}
        self._finished: SimpleQueue[PendingBatch] = SimpleQueue()

    def top_up(self, size: int, most: int) -> None:
        """Submit batches of this size until `most` are under way."""
        while self._waiting and len(self._running) < most:
            batch = dict(self._waiting.popleft() for _ in range(min(size, len(self._waiting))))
            try:
                future = self._submit(list(batch.values()))
            except RuntimeError as error:  # as an executor raises once it is shut down
                raise BrokenExecutor from error
            self._running[future] = list(batch)
            future.add_done_callback(self._finished.put)

    def next_finished(self) -> dict[int, TimedResult]:
        """The results of one batch, or none if no batch ends within a tick."""
        try:
            future = self._finished.get(timeout=TICK_SECONDS)
        except Empty:
            return {}
        return dict(zip(self._running.pop(future), future.result(), strict=True))

    def close(self) -> None:
        with suppress(Exception):  # a lost cluster cannot cancel, and that must not hide why the job ended
            for future in self._running:
                future.cancel()

"""Threads, other processes and Dask clusters, behind one interface."""

import math
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from hepfit.errors import HepfitError
from hepfit.execution.checkpoint import hepfit_version
from hepfit.execution.worker import Function, Timed, do_batch, do_remote_batch

Submit = Callable[[Sequence[Any]], Future[list[Timed]]]


def usable_cores() -> int:
    """Those that this process may run on, within its container's quota and what a batch system grants."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota() or cores, _granted() or cores)


def _granted() -> int | None:
    """OMP_NUM_THREADS, whose first number is for the outermost threads."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else None


@cache
def _quota() -> int | None:
    with suppress(OSError, ValueError):
        allowed, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return math.ceil(allowed / period)
    return None


class Pool:
    """Threads: an executor's, or else one for each usable core."""

    batch_seconds = 0.02
    """How long a batch of tasks should last."""
    backlog = 0
    """How many batches to keep waiting, beyond one for each worker."""

    def __init__(self, executor: Any = None) -> None:
        self.executor = executor

    def workers(self) -> int:
        return getattr(self.executor, "_max_workers", None) or usable_cores()

    def holds_this_thread(self) -> bool:
        """Whether the caller is itself one of the workers, who would then wait for each other for ever."""
        return threading.current_thread() in getattr(self.executor, "_threads", ())

    @contextmanager
    def job(self, function: Function, shared: Any) -> Iterator[Submit]:
        """A way to submit batches of tasks."""
        executor, stop = self.executor or ThreadPoolExecutor(self.workers(), "hepfit"), threading.Event()
        try:
            yield lambda tasks: executor.submit(do_batch, function, tasks, shared, stop)
        finally:
            stop.set()
            if not self.executor:
                executor.shutdown(wait=False)


class Processes(Pool):
    """Any other executor. The model is pickled once, and its bytes go with each batch."""

    batch_seconds = 0.25
    _sent: tuple[Any, Any] | None = None

    @contextmanager
    def job(self, function: Function, shared: Any) -> Iterator[Submit]:
        if self._sent is None or self._sent[0] is not shared:
            try:
                self._sent = shared, self._send(shared)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise HepfitError(
                    f"the model cannot be sent to another process ({error}); "
                    "define its functions at the top of a module, or leave out `executor`"
                ) from None
        sent = self._sent[1]
        yield lambda tasks: self._submit(partial(do_remote_batch, function, tasks, hepfit_version()), sent)

    def _send(self, shared: Any) -> Any:
        return pickle.dumps(shared)

    def _submit(self, call: Callable[[Any], Any], argument: Any) -> Any:
        return self.executor.submit(call, argument)


class Cluster(Processes):
    """A Dask client. The model's bytes go to the scheduler once, and from there to each worker once."""

    batch_seconds = 2.0
    backlog = 500  # an adaptive cluster grows only for work that it can see

    def __init__(self, client: Any, options: dict[str, Any]) -> None:
        super().__init__(client)
        self.options = options | {"pure": False}

    def workers(self) -> int:
        with self._failures():
            return sum(self.executor.nthreads().values())

    def holds_this_thread(self) -> bool:
        from distributed import get_worker

        try:
            return bool(get_worker().scheduler.address == self.executor.scheduler.address)
        except ValueError:
            return False

    @contextmanager
    def job(self, function: Function, shared: Any) -> Iterator[Submit]:
        with self._failures(), super().job(function, shared) as submit:
            yield submit

    def _send(self, shared: Any) -> Any:
        import cloudpickle
        import dask.config

        # As a task, which the scheduler can run again. Scattered data would die with their worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self._submit(bytes, cloudpickle.dumps(shared))

    def _submit(self, call: Callable[[Any], Any], argument: Any) -> Any:
        return self.executor.submit(call, argument, **self.options)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker:
            raise HepfitError(
                "one task was on several Dask workers as they died; see their logs, and give them more memory or time"
            ) from None
        except Exception as error:
            if self.executor.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise HepfitError(
                f"the Dask scheduler is gone or has cancelled the work ({type(error).__name__}); connect and run again"
            ) from error


def pool_of(executor: Any) -> Pool:
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        return Pool(executor)
    if distributed := sys.modules.get("distributed"):
        if isinstance(executor, distributed.Client):
            return Cluster(executor, {})
        if isinstance(executor, distributed.cfexecutor.ClientExecutor):
            return Cluster(executor._client, executor._kwargs)
    if isinstance(executor, Executor):
        return Processes(executor)
    raise HepfitError(
        f"executor must be a concurrent.futures.Executor, such as ThreadPoolExecutor(4), or a Dask Client, "
        f"not {executor!r:.60}"
    )

"""Threads, other processes and Dask clusters, behind one interface."""

import math
import os
import pickle
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hepfit.errors import HepfitError
from hepfit.execution import internals
from hepfit.execution.checkpoint import hepfit_version
from hepfit.execution.worker import Function, TimedResult, do_batch, do_remote_batch

if TYPE_CHECKING:
    from distributed import Client

PendingBatch = Future[list[TimedResult]]
Submit = Callable[[Sequence[object]], PendingBatch]


def usable_cores() -> int:
    """Those that this process may run on, within its container's quota and what a batch system grants."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    for limit in (_quota(), _granted()):
        if limit:
            cores = min(cores, limit)
    return cores


def _granted() -> int | None:
    """OMP_NUM_THREADS, whose first number is for the outermost threads."""
    first = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(first) if first.isdecimal() else None


@cache
def _quota() -> int | None:
    with suppress(OSError, ValueError):
        allowed, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return math.ceil(allowed / period)
    return None


class Pool(ABC):
    """Workers that take batches of tasks."""

    batch_seconds: float
    """How long a batch of tasks should last."""
    backlog = 0
    """How many batches to keep waiting, beyond one for each worker."""

    @abstractmethod
    def workers(self) -> int: ...

    @abstractmethod
    def needs_tasks_done_here(self) -> bool:
        """Whether the caller should do the tasks. Were it one of the workers, they would wait for each other."""

    @abstractmethod
    def job(self, function: Function, shared: object) -> AbstractContextManager[Submit]:
        """A way to submit batches of tasks."""


class ThreadPool(Pool):
    """An executor's threads, or else one for each usable core."""

    batch_seconds = 0.02

    def __init__(self, executor: ThreadPoolExecutor | None = None) -> None:
        self._executor = executor

    def workers(self) -> int:
        if self._executor is None:
            return usable_cores()
        return internals.most_workers(self._executor) or usable_cores()

    def needs_tasks_done_here(self) -> bool:
        if self._executor is None:
            return usable_cores() == 1
        return internals.owns_this_thread(self._executor)

    @contextmanager
    def job(self, function: Function, shared: object) -> Iterator[Submit]:
        executor = self._executor or ThreadPoolExecutor(self.workers(), thread_name_prefix="hepfit")
        stop = threading.Event()
        try:
            yield lambda tasks: executor.submit(do_batch, function, tasks, shared, stop)
        finally:
            stop.set()
            if self._executor is None:
                executor.shutdown(wait=False)


class _Shipment(NamedTuple):
    shared: object
    pickled: object
    """Its bytes, or what stands for them on a cluster."""


class RemotePool(Pool):
    """Workers in other processes. The model is pickled once for all the jobs that share it."""

    _last_shipment: _Shipment | None = None

    @abstractmethod
    def _ship(self, shared: object) -> object: ...

    @abstractmethod
    def _submit(self, call: Callable[..., list[TimedResult]], pickled: object) -> PendingBatch: ...

    @contextmanager
    def job(self, function: Function, shared: object) -> Iterator[Submit]:
        if self._last_shipment is None or self._last_shipment.shared is not shared:
            try:
                self._last_shipment = _Shipment(shared, self._ship(shared))
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise HepfitError(
                    f"the model cannot be sent to another process ({error}); "
                    "define its functions at the top of a module, or leave out `executor`"
                ) from None
        pickled = self._last_shipment.pickled

        def submit(tasks: Sequence[object]) -> PendingBatch:
            return self._submit(partial(do_remote_batch, function, tasks, hepfit_version()), pickled)

        yield submit


class ProcessPool(RemotePool):
    """Any other executor. The model's bytes go with each batch."""

    batch_seconds = 0.25

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def workers(self) -> int:
        return internals.most_workers(self._executor) or usable_cores()

    def needs_tasks_done_here(self) -> bool:
        return False

    def _ship(self, shared: object) -> bytes:
        return pickle.dumps(shared)

    def _submit(self, call: Callable[..., list[TimedResult]], pickled: object) -> PendingBatch:
        return self._executor.submit(call, pickled)


class DaskPool(RemotePool):
    """A Dask client. The model's bytes go to the scheduler once, and from there to each worker once."""

    batch_seconds = 2.0
    backlog = 500  # an adaptive cluster grows only for work that it can see

    def __init__(self, client: "Client", options: dict[str, object]) -> None:
        self._client = client
        self._options = options | {"pure": False}

    def workers(self) -> int:
        with self._failures():
            return sum(self._client.nthreads().values())

    def needs_tasks_done_here(self) -> bool:
        from distributed import get_worker

        try:
            worker = get_worker()
        except ValueError:  # this is no worker
            return False
        return bool(worker.scheduler.address == self._client.scheduler.address)

    @contextmanager
    def job(self, function: Function, shared: object) -> Iterator[Submit]:
        with self._failures(), super().job(function, shared) as submit:
            yield submit

    def _ship(self, shared: object) -> object:
        import cloudpickle
        import dask.config

        # As a task, which the scheduler can run again. Scattered data would die with their worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self._client.submit(bytes, cloudpickle.dumps(shared), **self._options)

    def _submit(self, call: Callable[..., list[TimedResult]], pickled: object) -> PendingBatch:
        future: PendingBatch = self._client.submit(call, pickled, **self._options)
        return future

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
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise HepfitError(
                f"the Dask scheduler is gone or has cancelled the work ({type(error).__name__}); connect and run again"
            ) from error


def pool_of(executor: object) -> Pool:
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        return ThreadPool(executor)
    distributed = sys.modules.get("distributed")  # it is slow to import, and whoever has a client has done so
    if distributed is not None:
        if isinstance(executor, distributed.Client):
            return DaskPool(executor, {})
        if isinstance(executor, distributed.cfexecutor.ClientExecutor):
            client, options = internals.client_and_options(executor)
            return DaskPool(client, options)
    if isinstance(executor, Executor):
        return ProcessPool(executor)
    raise HepfitError(
        f"executor must be a concurrent.futures.Executor, such as ThreadPoolExecutor(4), or a Dask Client, "
        f"not {executor!r:.60}"
    )

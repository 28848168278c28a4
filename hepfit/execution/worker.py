"""What runs on a worker: a batch of tasks."""

import pickle
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

from hepfit.errors import HepfitError
from hepfit.execution.checkpoint import hepfit_version
from hepfit.results import Array

Function = Callable[[Any, Any], Array]
"""Takes what all tasks of a job share, and one task."""


class TimedResult(NamedTuple):
    seconds: float
    result: Array


_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)
"""Of the job whose task this thread is doing."""
_unpickling = threading.Lock()


def is_worker() -> bool:
    """Whether this thread is doing a task beside others, so that the cores are taken."""
    return _stop.get() is not None


def do_task(function: Function, shared: object, task: object) -> TimedResult:
    stop = _stop.get()
    if stop is not None and stop.is_set():
        raise CancelledError
    start = time.perf_counter()
    result = function(shared, task)
    return TimedResult(time.perf_counter() - start, result)


def do_batch(function: Function, tasks: Sequence[object], shared: object, stop: threading.Event) -> list[TimedResult]:
    """Once `stop` is set no further task starts, even within a task's own jobs."""
    token = _stop.set(stop)
    try:
        return [do_task(function, shared, task) for task in tasks]
    finally:
        _stop.reset(token)


def do_remote_batch(function: Function, tasks: Sequence[object], version: str, pickled: bytes) -> list[TimedResult]:
    """In another process, which keeps the models that it has unpickled."""
    if version != hepfit_version():
        raise HepfitError(f"a worker has hepfit {hepfit_version()}, not {version}; install one version everywhere")
    with _unpickling:
        shared = _unpickled(pickled)
    return do_batch(function, tasks, shared, threading.Event())


@lru_cache(maxsize=4)
def _unpickled(pickled: bytes) -> object:
    return pickle.loads(pickled)

"""What executors do not say in public. No other module reads another library's private attributes.

Each has a test. They hold from Python 3.11 and distributed 2025.1 on.
"""

import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client
    from distributed.cfexecutor import ClientExecutor


def most_workers(executor: Executor) -> int | None:
    """The standard library's pools know their size. Without it, only the size of batches and time estimates suffer."""
    return getattr(executor, "_max_workers", None)


def owns_this_thread(executor: ThreadPoolExecutor) -> bool:
    # `submit` starts a thread before it lists it, and holds this lock until it has done both.
    with executor._shutdown_lock:
        return threading.current_thread() in executor._threads


def client_and_options(executor: "ClientExecutor") -> tuple["Client", dict[str, object]]:
    """The client and the options of `client.get_executor(**options)`."""
    return executor._client, executor._kwargs

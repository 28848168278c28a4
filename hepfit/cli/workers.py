"""The options that say where long steps run."""

import atexit
import gc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hepfit.errors import HepfitError
from hepfit.execution.run import RunOptions

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 5

Workers = Annotated[int | None, typer.Option(metavar="N", help="How many threads; by default one for each core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")]
CheckpointPath = Annotated[Path | None, typer.Option(metavar="PATH", help="Keep finished work here, and reuse it.")]
ShowProgress = Annotated[bool | None, typer.Option(help="Show progress bars even in a log, or nothing at all.")]


@contextmanager
def run_options(
    workers: Workers = None,
    scheduler: Scheduler = None,
    checkpoint: CheckpointPath = None,
    progress: ShowProgress = None,
) -> Iterator[RunOptions]:
    if workers is not None and scheduler is not None:
        raise HepfitError("--workers counts threads on this machine, and --scheduler uses a cluster's; give only one")
    if workers is not None and workers < 1:
        raise HepfitError(f"--workers must be at least 1, not {workers}")
    with ExitStack() as stack:
        executor = None
        if scheduler is not None:
            executor = stack.enter_context(_client(scheduler))
        elif workers:
            executor = stack.enter_context(ThreadPoolExecutor(workers))
        yield RunOptions(executor=executor, checkpoint=checkpoint, progress=progress)


def collect_seldom() -> None:
    """For a process of our own. The libraries' many objects make looking for garbage a fifth of a short one."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _client(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise HepfitError("--scheduler needs Dask, which is not installed; install the extra, 'hepfit[dask]'") from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HepfitError(
            f"--scheduler: no Dask scheduler answers at {address!r} ({error}); "
            "give the address that it printed, as in tcp://HOST:8786"
        ) from None

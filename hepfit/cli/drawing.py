"""Drawing a run's figures, in several processes where there are many: matplotlib uses only one core."""

import multiprocessing
import pickle
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from hepfit.cli.figures import save_titled
from hepfit.cli.workers import collect_seldom
from hepfit.config.analysis import reason
from hepfit.errors import HepfitWarning
from hepfit.results import Displayed

FIGURES_A_PROCESS = 6
"""A process pays for its start from about so many on."""
MOST_PROCESSES = 8


class FigureJob(NamedTuple):
    subject: Displayed
    title: str
    settings: dict[str, Any]
    paths: list[Path]
    options: dict[str, str]


class Drawn(NamedTuple):
    paths: list[Path]
    """Of all its views."""
    warnings: list[str]
    failure: str | None


def is_the_command() -> bool:
    """Whether this process is `hepfit` or `python -m hepfit`."""
    program = Path(sys.argv[0])
    return program.name in ("hepfit", "hepfit.exe") or program.parts[-2:] == ("hepfit", "__main__.py")


def _drawn(job: FigureJob) -> Drawn:
    with warnings.catch_warnings(record=True, action="always", category=HepfitWarning) as caught:
        try:
            paths, failure = save_titled(job.subject, job.title, job.settings, job.paths, **job.options), None
        except Exception as error:
            paths, failure = [], reason(error)
    return Drawn(paths, [str(each.message) for each in caught or ()], failure)


@lru_cache(maxsize=1)
def _unpickled(jobs: bytes) -> Sequence[FigureJob]:
    unpickled: Sequence[FigureJob] = pickle.loads(jobs)
    return unpickled


def _drawn_elsewhere(jobs: bytes, index: int) -> Drawn:
    return _drawn(_unpickled(jobs)[index])


def draw_all(jobs: Sequence[FigureJob], cores: int) -> Iterator[Drawn]:
    """In order. Other processes begin at the end, and this one draws what they have not begun, or have failed at."""
    others = min(cores, MOST_PROCESSES, len(jobs) // FIGURES_A_PROCESS) - 1
    futures: dict[int, Future[Drawn]] = {}
    with ExitStack() as stack:
        if others > 0:
            with suppress(OSError, BrokenExecutor, pickle.PicklingError):  # then all are drawn here
                pickled = pickle.dumps(jobs)
                pool = ProcessPoolExecutor(others, multiprocessing.get_context("spawn"), collect_seldom)
                stack.callback(pool.shutdown, cancel_futures=True)
                for index in reversed(range(len(jobs))):
                    futures[index] = pool.submit(_drawn_elsewhere, pickled, index)
        for index, job in enumerate(jobs):
            is_taken = index in futures and not futures[index].cancel()
            is_done = is_taken and futures[index].exception() is None
            yield futures[index].result() if is_done else _drawn(job)

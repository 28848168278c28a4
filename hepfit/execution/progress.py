"""Telling the user how a job is going, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from hepfit.errors import HepfitError
from hepfit.execution.worker import is_worker

QUIET_SECONDS = 1.0
"""A run shows no bar until its jobs have lasted this long together."""
FLICKER_SECONDS = 0.2


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    minutes = seconds / 60
    if minutes < 100:
        return f"{minutes:.0f} min"
    return f"{minutes / 60:.0f} h"


def _is_watched() -> bool:
    """Whether standard error goes to a terminal or a notebook."""
    stream = sys.stderr
    if stream is None:
        return False
    return stream.isatty() or type(stream).__module__.startswith("ipykernel")


class Progress:
    """`wanted` is False for silence, True for bars even in a log, and None for bars in a terminal or notebook."""

    def __init__(self, wanted: bool | None) -> None:
        if not isinstance(wanted, bool | None):
            raise HepfitError(f"progress must be True, False or None, not {wanted!r:.60}")
        self.wanted = wanted
        self.busy_seconds = 0.0

    @property
    def is_heard(self) -> bool:
        return self.wanted is not False and not is_worker()

    def say(self, message: str) -> None:
        if self.is_heard:
            print(f"hepfit: {message}", file=sys.stderr, flush=True)

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """A way to report how many of a job's tasks are done."""
        is_wanted = _is_watched() if self.wanted is None else self.wanted
        is_shown = is_wanted and not is_worker()
        delay = max(QUIET_SECONDS - self.busy_seconds, FLICKER_SECONDS)
        start = time.monotonic()
        bar = None

        def report(done: int) -> None:
            nonlocal bar
            if bar is not None:
                bar.update(done - bar.n)
            elif is_shown and time.monotonic() - start > delay:
                from tqdm import tqdm

                layout = "{l_bar}{bar}| {remaining} left"
                bar = tqdm(desc=label, total=total, initial=done, leave=False, smoothing=0, bar_format=layout)
                stack.enter_context(bar)

        with ExitStack() as stack:
            yield report
        self.busy_seconds += time.monotonic() - start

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
    unit, size = ("s", 1) if seconds < 100 else ("min", 60) if seconds < 6000 else ("h", 3600)
    return f"{max(seconds / size, 1):.0f} {unit}"


def _is_watched() -> bool:
    stream = sys.stderr
    return stream is not None and (stream.isatty() or type(stream).__module__.startswith("ipykernel"))


class Progress:
    """`wanted` is False for silence, True for bars even in a log, and None for bars in a terminal or notebook."""

    def __init__(self, wanted: bool | None) -> None:
        if not isinstance(wanted, bool | None):
            raise HepfitError(f"progress must be True, False or None, not {wanted!r:.60}")
        self.wanted, self.busy = wanted, 0.0

    def say(self, message: str) -> None:
        if self.wanted is not False and not is_worker():
            print(f"hepfit: {message}", file=sys.stderr, flush=True)

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """A way to report how many of a job's tasks are done."""
        start, bar = time.monotonic(), None
        shown = (_is_watched() if self.wanted is None else self.wanted) and not is_worker()

        def report(done: int) -> None:
            nonlocal bar
            if bar is not None:
                bar.update(done - bar.n)
            elif shown and time.monotonic() - start > max(QUIET_SECONDS - self.busy, FLICKER_SECONDS):
                from tqdm import tqdm

                layout = "{l_bar}{bar}| {remaining} left"
                bar = tqdm(desc=label, total=total, initial=done, leave=False, smoothing=0, bar_format=layout)
                stack.enter_context(bar)

        with ExitStack() as stack:
            yield report
        self.busy += time.monotonic() - start

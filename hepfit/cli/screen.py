"""What a command prints, and the warnings that come up meanwhile."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from hepfit.errors import HepfitWarning


class Screen:
    """Call it to print."""

    def __init__(self, caught: list[warnings.WarningMessage]) -> None:
        self.caught = caught
        self.shown: list[str] = []

    def __call__(self, text: str) -> None:
        self.shown.append(text)
        print(text, flush=True)

    @property
    def warnings(self) -> list[str]:
        """Each warning so far, once."""
        return list(dict.fromkeys(str(warning.message) for warning in self.caught))

    def take_warnings(self) -> list[str]:
        """Those so far, for a caller that prints them itself."""
        taken = self.warnings
        self.caught.clear()
        return taken

    @property
    def lines(self) -> int:
        """How many it has printed."""
        return sum(text.count("\n") + 1 for text in self.shown)


@contextmanager
def printing() -> Iterator[Screen]:
    """A way to print. Warnings that were not part of what it printed follow on standard error."""
    with warnings.catch_warnings(record=True, action="always", category=HepfitWarning) as caught:
        screen = Screen([] if caught is None else caught)
        try:
            yield screen
        finally:
            for message in screen.warnings:
                if not any(f"! {message}" in text for text in screen.shown):
                    print(f"warning: {message}", file=sys.stderr)

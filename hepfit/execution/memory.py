"""Refusing work at once that this machine's memory could never hold."""

import math
import os
from contextlib import suppress
from pathlib import Path

from hepfit.errors import HepfitError

FLOAT_BYTES = 8


def usable_bytes() -> float:
    """The machine's memory, within its container's quota."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ValueError, OSError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def require_memory(floats: float, what: str, remedy: str) -> None:
    """`floats` is how many numbers the work holds at a time."""
    needed = floats * FLOAT_BYTES
    if needed > 1e8 and needed > usable_bytes():
        raise HepfitError(
            f"{what} would need about {needed / 1e9:,.0f} GB of memory, and there are {usable_bytes() / 1e9:,.0f}; "
            + remedy
        )

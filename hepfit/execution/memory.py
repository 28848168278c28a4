"""Refusing work at once that this machine's memory could never hold."""

import math
import os
from contextlib import suppress
from pathlib import Path

from hepfit.errors import HepfitError

FLOAT_BYTES = 8
GIGABYTE = 1e9
ALWAYS_AVAILABLE = 0.1 * GIGABYTE
"""For less than this, the machine is not asked."""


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
    if needed <= ALWAYS_AVAILABLE:
        return
    usable = usable_bytes()
    if needed > usable:
        raise HepfitError(
            f"{what} would need about {needed / GIGABYTE:,.0f} GB of memory, "
            f"and there are {usable / GIGABYTE:,.0f}; {remedy}"
        )

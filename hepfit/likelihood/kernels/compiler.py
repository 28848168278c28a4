"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from hepfit.likelihood.kernels.cache import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "error_model": "numpy",
    # Not all of fastmath: infinities mark forbidden points, and NaN marks masked rows.
    "fastmath": {"reassoc", "contract", "nsz"},
    # Kernels allocate nothing, so they need no reference counts, on which threads would contend.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """A compiled function that only other kernels call."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def entry_point(function: Function) -> Function:
    """A compiled function that Python calls, cached on disk wherever something is writable.

    Its name, and so that of its cache, carries a hash of every source that goes into it.
    """
    here = Path(__file__).parent
    sources = [
        *sorted(here.glob("*.py")),
        here.parent / "layout.py",
        here.parent.parent / "formula" / "tape.py",
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    function.__qualname__ += f"_{digest[:16]}"
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    cache_on_disk(compiled)
    return cast(Function, compiled)

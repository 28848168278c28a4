"""How kernels are compiled and cached.

numba compiles a function again for each literal argument, so kernels pass `np.bool_(False)` where Python has `False`.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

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


COMPILED = not numba.config.DISABLE_JIT
"""With NUMBA_DISABLE_JIT=1 the kernels run as plain Python, for a debugger or for coverage."""


def for_kernels(array: NDArray[Any]) -> Any:
    """Uncompiled kernels get plain objects for records, since numpy's hide fields such as `size`."""
    if COMPILED or array.dtype.names is None:
        return array
    return [SimpleNamespace(**{name: record[name] for name in array.dtype.names}) for record in array]


def kernel(function: Function) -> Function:
    """A compiled function that only other kernels call."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def step_of_kernel(function: Function) -> Function:
    """A kernel that is written into its callers, since it is a step of an inner loop."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS))


def part_of_kernel(function: Function) -> Function:
    """A kernel with one caller, which is not compiled on its own: each that is optimises all that it calls again."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, inline="always", **_OPTIONS))


def uncompiled_as(plain: Callable[..., object]) -> Callable[[Function], Function]:
    """For a kernel that Python cannot run: what takes its place when nothing is compiled."""

    def choose(compiled: Function) -> Function:
        return compiled if COMPILED else cast(Function, plain)

    return choose


def load(function: Any, arguments: tuple[object, ...]) -> None:
    """Before an entry point's first call. That would set up the whole compiler, even for code that is cached."""
    if COMPILED and not function.overloads:
        function.compile(tuple(map(numba.typeof, arguments)))


def entry_point(function: Function) -> Function:
    """A compiled function that Python calls, cached on disk wherever something is writable.

    Its name, and so that of its cache, carries a hash of every source that goes into it.
    """
    if not COMPILED:
        return np.errstate(all="ignore")(function)
    here = Path(__file__).parent
    sources = [
        *sorted(here.rglob("*.py")),
        here.parent / "layout.py",
        here.parent.parent / "formula" / "tape.py",
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    function.__qualname__ += f"_{digest[:16]}"
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    cache_on_disk(compiled)
    return cast(Function, compiled)

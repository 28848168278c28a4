"""Linear algebra for kernels: short loops, and scipy's BLAS and LAPACK bound so that caching works.

Matrices are row-major, so Fortran sees their transposes: our lower triangle is its upper one.
"""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import scipy.linalg.cython_lapack  # noqa: F401  (loads the BLAS that the controller must find)
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from threadpoolctl import ThreadpoolController

from hepfit.likelihood.kernels import plain_algebra
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel, uncompiled_as
from hepfit.results import Array

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Context, Signature


def _routine(library: str, name: str, arguments: int) -> types.ExternalFunction:
    binding.add_symbol(f"hepfit_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(f"hepfit_{name}", types.void(*[types.voidptr] * arguments))


_dsyr2k = _routine("blas", "dsyr2k", 12)
_dsyrk = _routine("blas", "dsyrk", 10)
_dgemv = _routine("blas", "dgemv", 11)
_dtrsv = _routine("blas", "dtrsv", 8)
_dpotrf = _routine("lapack", "dpotrf", 5)
_dsymv = _routine("blas", "dsymv", 10)
_dpotri = _routine("lapack", "dpotri", 5)
_U, _N, _T = ord("U"), ord("N"), ord("T")
SMALL = 12
"""For a vector up to this size, a call of BLAS takes longer than plain loops, and threads wait for each other in it."""


def _by_reference(typing_context: "Context", value: types.Type) -> tuple["Signature", Callable[..., ir.Value]]:
    """Fortran takes every argument by reference: a pointer to a double, or else to a 32-bit integer."""
    stored = types.float64 if isinstance(value, types.Float) else types.int32

    def generate(
        context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", arguments: Sequence[ir.Value]
    ) -> ir.Value:
        slot = cgutils.alloca_once_value(builder, context.cast(builder, arguments[0], value, stored))
        return builder.bitcast(slot, cgutils.voidptr_t)

    return types.voidptr(value), generate


_ref = intrinsic(_by_reference)


@uncompiled_as(plain_algebra.symmetric_product)
@kernel
def symmetric_product(x: Array, y: Array, lines: int, size: int, out: Array) -> None:
    """out = X'Y + Y'X, lower triangle, for X and Y of `lines` by `size`."""
    n = _ref(size)
    _dsyr2k(_ref(_U), _ref(_N), n, _ref(lines), _ref(1.0), x.ctypes, n, y.ctypes, n, _ref(0.0), out.ctypes, n)


@uncompiled_as(plain_algebra.negative_square)
@kernel
def negative_square(x: Array, lines: int, size: int, out: Array) -> None:
    """out = -X'X, lower triangle."""
    n = _ref(size)
    _dsyrk(_ref(_U), _ref(_N), n, _ref(lines), _ref(-1.0), x.ctypes, n, _ref(0.0), out.ctypes, n)


@uncompiled_as(plain_algebra.cholesky)
@kernel
def cholesky(matrix: Array, size: int) -> None:
    """Factorise in place. Where that fails, a diagonal element is left that is not positive."""
    if size > 0:
        _dpotrf(_ref(_U), _ref(size), matrix.ctypes, _ref(size), _ref(0))


@uncompiled_as(plain_algebra.solve_factored)
@kernel
def solve_factored(factor: Array, x: Array) -> None:
    """x <- (F F')^-1 x, for the lower triangle F."""
    if len(factor) <= SMALL:
        for i in range(len(factor)):
            x[i] = (x[i] - dot(factor[i, :i], x)) / factor[i, i]
        for i in range(len(factor) - 1, -1, -1):
            x[i] /= factor[i, i]
            add_scaled(x[:i], -x[i], factor[i])
    else:
        n = _ref(len(factor))
        _dtrsv(_ref(_U), _ref(_T), _ref(_N), n, factor.ctypes, n, x.ctypes, _ref(1))
        _dtrsv(_ref(_U), _ref(_N), _ref(_N), n, factor.ctypes, n, x.ctypes, _ref(1))


@uncompiled_as(plain_algebra.invert_factored)
@kernel
def invert_factored(factor: Array) -> None:
    """F <- (F F')^-1, from the lower triangle to the whole matrix."""
    if len(factor) > 0:
        _dpotri(_ref(_U), _ref(len(factor)), factor.ctypes, _ref(len(factor)), _ref(0))
    for i in range(len(factor)):
        for j in range(i):
            factor[j, i] = factor[i, j]


@uncompiled_as(plain_algebra.multiply)
@kernel
def multiply(matrix: Array, x: Array, spare: Array) -> None:
    """x <- M x, for a symmetric M."""
    set_scaled(spare, 1.0, x)
    if len(matrix) <= SMALL:
        for i in range(len(matrix)):
            x[i] = dot(matrix[i], spare)
    else:
        n, one = _ref(len(matrix)), _ref(1)
        _dsymv(_ref(_U), n, _ref(1.0), matrix.ctypes, n, spare.ctypes, one, _ref(0.0), x.ctypes, one)


@uncompiled_as(plain_algebra.add_lines)
@kernel
def add_lines(target: Array, scale: float, weights: Array, matrix: Array) -> None:
    """target += scale * M' weights, for an M with a line for each weight."""
    if len(target) > 0:
        n, lines, one = _ref(len(target)), _ref(len(weights)), _ref(1)
        _dgemv(_ref(_N), n, lines, _ref(scale), matrix.ctypes, n, weights.ctypes, one, _ref(1.0), target.ctypes, one)


@uncompiled_as(plain_algebra.add_dots)
@kernel
def add_dots(target: Array, scale: float, matrix: Array, vector: Array) -> None:
    """target += scale * M vector, for an M with a line for each element of the target."""
    if len(vector) > 0:
        n, lines, one = _ref(len(vector)), _ref(len(target)), _ref(1)
        _dgemv(_ref(_T), n, lines, _ref(scale), matrix.ctypes, n, vector.ctypes, one, _ref(1.0), target.ctypes, one)


@kernel
def dot(a: Array, b: Array) -> float:
    """Over the length of a."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@step_of_kernel
def add_scaled(target: Array, scale: float, source: Array) -> None:
    """target += scale * source, over the length of target."""
    for i in range(len(target)):
        target[i] += scale * source[i]


@kernel
def set_scaled(target: Array, scale: float, source: Array) -> None:
    """target = scale * source, over the length of target."""
    for i in range(len(target)):
        target[i] = scale * source[i]


@kernel
def rescale(target: Array, scale: float) -> None:
    """target *= scale. `set_scaled` would take one number at a time, on finding that its arrays overlap."""
    for i in range(len(target)):
        target[i] *= scale


@kernel
def clear(target: Array) -> None:
    for i in range(len(target)):
        target[i] = 0.0


class _SingleThread:
    """Holds BLAS to one thread while any fit runs: its threads make small matrices far slower."""

    def __init__(self) -> None:
        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        # threadpoolctl 3.8 heeds only the first thread that sets a limit, and toys are fitted in others.
        # Without its private setter the results are the same, but such toys may be slower.
        self._setters = [getattr(each, "_real_set_num_threads", each.set_num_threads) for each in self._libraries]
        self._lock = threading.Lock()
        self._inside = 0
        self._before: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = [library.get_num_threads() for library in self._libraries]
                for set_threads in self._setters:
                    set_threads(1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                for set_threads, threads in zip(self._setters, self._before, strict=True):
                    set_threads(threads)


single_thread = _SingleThread()

"""What `algebra` asks of BLAS and LAPACK, for kernels that run uncompiled."""

from scipy.linalg import blas, lapack

from hepfit.results import Array


def _matrix(array: Array, lines: int, size: int) -> Array:
    return array[: lines * size].reshape(lines, size)


def symmetric_product(x: Array, y: Array, lines: int, size: int, out: Array) -> None:
    product = _matrix(x, lines, size).T @ _matrix(y, lines, size)
    _matrix(out, size, size)[:] = product + product.T


def negative_square(x: Array, lines: int, size: int, out: Array) -> None:
    _matrix(out, size, size)[:] = -_matrix(x, lines, size).T @ _matrix(x, lines, size)


def cholesky(matrix: Array, size: int) -> None:
    if size > 0:
        matrix[:], _ = lapack.dpotrf(matrix, lower=True, clean=False)


def solve_factored(factor: Array, x: Array) -> None:
    if len(factor) > 0:
        x[: len(factor)], _ = lapack.dpotrs(factor, x[: len(factor)], lower=True)


def invert_factored(factor: Array) -> None:
    if len(factor) > 0:
        factor[:], _ = lapack.dpotri(factor, lower=True)


def multiply(matrix: Array, x: Array, spare: Array) -> None:
    if len(matrix) > 0:
        x[: len(matrix)] = blas.dsymv(1.0, matrix, x[: len(matrix)], lower=True)


def add_lines(target: Array, scale: float, weights: Array, matrix: Array) -> None:
    target += scale * weights @ _matrix(matrix, len(weights), len(target))


def add_dots(target: Array, scale: float, matrix: Array, vector: Array) -> None:
    target += scale * _matrix(matrix, len(target), len(vector)) @ vector

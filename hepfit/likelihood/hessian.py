"""Reading the Hessian's blocks: its inverse, and its flat or falling directions."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotri

from hepfit.likelihood.kernels.algebra import single_thread
from hepfit.likelihood.layout import Curvature, Packed
from hepfit.results import Array

Indices = NDArray[np.intp]


class Blocks:
    """Which two parameters each element of a model's `Curvature` belongs to."""

    def __init__(self, model: Packed) -> None:
        self.model = model
        counts = model.rows["locals"]
        self.width = int(counts.max())
        """The most local parameters in one row."""
        firsts, sizes = np.repeat(model.rows["local"], counts), np.repeat(counts, counts)
        self.line, self.place = np.nonzero(np.arange(self.width) < sizes[:, None])
        """For each element of the rows' blocks: its local parameter's rank, and its partner's in the row."""
        self.partner = firsts[self.line] + self.place

    def submatrix(self, h: Curvature, chosen: Indices) -> Array:
        """The Hessian, not factorised, over some parameters in rising order."""
        globals_ = len(h.dense)
        position = np.full(len(h.pinned), len(chosen))
        position[chosen] = np.arange(len(chosen))
        lower = np.zeros((len(chosen) + 1,) * 2)
        dense = chosen[chosen < globals_]
        lower[: len(dense), : len(dense)] = h.dense[np.ix_(dense, dense)]
        if len(dense) < len(chosen):
            lower[position[globals_ + self.line], position[self.partner]] = h.blocks
            for c in self.model.channels:
                lines, columns = (
                    position[c["local"] :][: c["locals"]],
                    self.model.columns[c["column"] :][: c["columns"]],
                )
                coupling = h.coupling[c["coupling"] :][: len(lines) * len(columns)]
                lower[np.ix_(lines, position[columns])] = coupling.reshape(len(lines), len(columns))
        lower = np.tril(lower[:-1, :-1])
        return lower + np.tril(lower, -1).T


def directions(matrix: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues (rising) and eigenvectors (as lines) of a Hessian scaled to a unit diagonal, and the scales."""
    matrix = np.nan_to_num(matrix, posinf=1e300, neginf=-1e300)
    diagonal = np.abs(matrix.diagonal())
    scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    with single_thread:
        values, vectors = np.linalg.eigh(matrix * scales * scales[:, None])
    return values, vectors.T, scales


class BlockInverse:
    """The inverse from a factorised Hessian. Only `matrix` is dense in the local parameters.

    With V the inverse's global block and Z = K^-1 C:  H^-1 = [[V, -V Z'], [-Z V, K^-1 + Z V Z']].
    """

    def __init__(self, blocks: Blocks, h: Curvature, local_lines: Array) -> None:
        globals_ = len(h.dense)
        self._index = blocks.line, blocks.partner - globals_
        self._z, self._k = local_lines[:, :globals_], local_lines[blocks.line, globals_ + blocks.place]
        lower = dpotri(h.dense.T)[0] if globals_ else h.dense
        self._v: Array = lower + lower.T
        self._v.flat[:: globals_ + 1] *= np.where(h.pinned[:globals_], 0.0, 0.5)
        self._zv: Array = self._z @ self._v
        own = np.einsum("ij,ij->i", self._zv, self._z) + self._k[self._index[0] == self._index[1]]
        self.variances: Array = np.concatenate([self._v.diagonal(), own])

    @cached_property
    def matrix(self) -> Array:
        globals_ = len(self._v)
        full = np.empty((len(self.variances),) * 2)
        full[:globals_, :globals_] = self._v
        full[globals_:, :globals_] = -self._zv
        full[:globals_, globals_:] = -self._zv.T
        with single_thread:
            local = self._zv @ self._z.T
        local[self._index] += self._k
        full[globals_:, globals_:] = 0.5 * (local + local.T)
        full.flags.writeable = False
        return full

    def times(self, vector: Array) -> Array:
        dense, local = np.split(vector, [len(self._v)])
        top = self._v @ (dense - local @ self._z)
        own = np.bincount(self._index[0], self._k * local[self._index[1]], len(local))
        return np.concatenate([top, own - self._z @ top])

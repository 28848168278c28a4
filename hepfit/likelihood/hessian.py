"""Reading the Hessian's blocks: a dense part of it, and its inverse."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotri

from hepfit.likelihood.kernels.algebra import single_thread
from hepfit.likelihood.layout import ChannelRecord, Curvature, Packed
from hepfit.results import Array

Indices = NDArray[np.intp]


class Blocks:
    """Which two parameters each element of a model's `Curvature` belongs to."""

    def __init__(self, model: Packed) -> None:
        self.model = model
        counts = model.rows["locals"]
        self.width = int(counts.max())
        """The most local parameters in one row."""
        # For each local parameter: the first one of its row, and how many that has
        firsts, sizes = np.repeat(model.rows["local"], counts), np.repeat(counts, counts)
        self.line, self.place = np.nonzero(np.arange(self.width) < sizes[:, None])
        """For each element of the rows' blocks: its local parameter's rank, and its partner's in the row."""
        self.partner = firsts[self.line] + self.place

    def submatrix(self, h: Curvature, chosen: Indices) -> Array:
        """The Hessian, not factorised, over some parameters in rising order."""
        first_local, size = len(h.dense), len(chosen)
        position = np.full(len(h.pinned), size)  # all other parameters go to a spare last line and column
        position[chosen] = np.arange(size)
        lower = np.zeros((size + 1, size + 1))
        globals_ = chosen[chosen < first_local]
        lower[: len(globals_), : len(globals_)] = h.dense[np.ix_(globals_, globals_)]
        if len(globals_) < size:
            lower[position[first_local + self.line], position[self.partner]] = h.blocks
            for channel in map(ChannelRecord._make, self.model.channels.tolist()):
                lines = position[channel.local : channel.local + channel.locals]
                columns = position[self.model.columns[channel.column : channel.column + channel.columns]]
                coupling = h.coupling[channel.coupling : channel.coupling + channel.locals * channel.columns]
                lower[np.ix_(lines, columns)] = coupling.reshape(channel.locals, channel.columns)
        lower = np.tril(lower[:size, :size])
        return lower + np.tril(lower, -1).T


class BlockInverse:
    """The inverse from a factorised Hessian. Only `matrix` is dense in the local parameters.

    With V the inverse's global block and Z = K^-1 C:  H^-1 = [[V, -V Z'], [-Z V, K^-1 + Z V Z']].
    """

    def __init__(self, blocks: Blocks, h: Curvature, local_lines: Array) -> None:
        globals_ = len(h.dense)
        self._v = _global_inverse(h)
        self._z = local_lines[:, :globals_]
        self._zv: Array = self._z @ self._v
        # K^-1 is a list of elements, each with its line and column among the local parameters.
        self._k = local_lines[blocks.line, globals_ + blocks.place]
        self._k_lines, self._k_columns = blocks.line, blocks.partner - globals_
        k_diagonal = self._k[self._k_lines == self._k_columns]
        local_variances = np.einsum("ij,ij->i", self._zv, self._z) + k_diagonal
        self.variances: Array = np.concatenate([self._v.diagonal(), local_variances])

    @cached_property
    def matrix(self) -> Array:
        globals_, size = len(self._v), len(self.variances)
        full = np.empty((size, size))
        full[:globals_, :globals_] = self._v
        full[globals_:, :globals_] = -self._zv
        full[:globals_, globals_:] = -self._zv.T
        with single_thread:
            local = self._zv @ self._z.T
        local[self._k_lines, self._k_columns] += self._k
        full[globals_:, globals_:] = 0.5 * (local + local.T)
        full.flags.writeable = False
        return full

    def times(self, vector: Array) -> Array:
        """For the global and local parts g and l of the vector: u = V (g - Z' l), and then K^-1 l - Z u."""
        global_part, local_part = vector[: len(self._v)], vector[len(self._v) :]
        top = self._v @ (global_part - local_part @ self._z)
        k_times_local = np.bincount(self._k_lines, self._k * local_part[self._k_columns], len(local_part))
        return np.concatenate([top, k_times_local - self._z @ top])


def _global_inverse(h: Curvature) -> Array:
    """V, with zeros for the pinned parameters."""
    globals_ = len(h.dense)
    if not globals_:
        return np.zeros((0, 0))
    triangle, _ = dpotri(h.dense.T)
    inverse: Array = triangle + triangle.T
    np.fill_diagonal(inverse, np.where(h.pinned[:globals_], 0.0, triangle.diagonal()))
    return inverse

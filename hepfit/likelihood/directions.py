"""The principal axes of a Hessian, which tell its flat and its falling directions."""

from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import Mask
from hepfit.results import Array

FALLING = -1e-4
"""Below this eigenvalue of a scaled Hessian, the likelihood truly falls along a direction."""


class Directions(NamedTuple):
    """The principal axes of a Hessian that is scaled to a unit diagonal."""

    curvatures: Array
    """Its eigenvalues, rising."""
    vectors: Array
    """Its eigenvectors, as lines."""
    scales: Array
    """For each parameter, the move that counts as 1."""

    def involved(self, which: Mask, least_share: float) -> Mask:
        """The parameters that have more than this share in any of these directions."""
        return np.asarray((np.abs(self.vectors[which]) > least_share).any(axis=0))


def directions(matrix: Array) -> Directions:
    from hepfit.likelihood.kernels.algebra import single_thread  # late, since it imports numba

    matrix = np.nan_to_num(matrix, posinf=1e300, neginf=-1e300)
    diagonal = np.abs(matrix.diagonal())
    scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    with single_thread:
        values, vectors = np.linalg.eigh(matrix * scales * scales[:, None])
    return Directions(values, vectors.T, scales)

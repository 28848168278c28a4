"""Functions of the parameters, such as a yield, a ratio or the points of a curve, and their errors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import DenseInverse, Inverse
from hepfit.results import Array

Quantity = Callable[[Array], Array]
"""It gives its values at a point."""

STEP = 1e-3
"""Of a central difference, in sigma."""


class Propagated(NamedTuple):
    values: Array
    shifts: Array
    """A line for each independent source of error: how far one sigma of it moves the values."""

    @property
    def errors(self) -> Array:
        return np.asarray(np.linalg.norm(self.shifts, axis=0))

    @property
    def covariance(self) -> Array:
        return self.shifts.T @ self.shifts


def propagate(quantity: Quantity, point: Array, inverse: Inverse) -> Propagated:
    """Linear propagation, along the principal axes of the parameters' covariance."""
    values = quantity(point)
    shifts = [quantity(point + STEP * axis) - quantity(point - STEP * axis) for axis in _principal_axes(inverse)]
    return Propagated(values, np.reshape(shifts, (-1, len(values))) / (2 * STEP))


def _principal_axes(inverse: Inverse) -> Array:
    """Moves of one sigma that are independent of each other. They leave a parameter without an error where it is."""
    if isinstance(inverse, DenseInverse) and inverse.axes is not None:
        return inverse.axes
    free = np.flatnonzero(inverse.variances > 0)
    errors = np.sqrt(inverse.variances[free])
    variances, vectors = np.linalg.eigh(inverse.matrix[np.ix_(free, free)] / np.outer(errors, errors))
    axes = np.zeros((len(free), len(inverse.variances)))
    axes[:, free] = (vectors * np.sqrt(np.maximum(variances, 0.0))).T * errors
    return axes

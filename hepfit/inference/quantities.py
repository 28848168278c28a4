"""Functions of the parameters, such as a yield, a ratio or the points of a curve, and their errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from hepfit.likelihood.base import DenseInverse, Inverse
from hepfit.results import Array

STEP = 1e-3
"""Of a central difference, in sigma."""


class Quantity(Protocol):
    """Some numbers that depend on the parameters."""

    def values(self, point: Array) -> Array: ...

    def gradients(self, point: Array, inverse: Inverse) -> tuple[Array, Inverse]:
        """A line for each number, in the coordinates that suit it best, and the covariance of those coordinates."""
        ...


class Propagated(NamedTuple):
    values: Array
    gradients: Array
    """G."""
    shifts: Array
    """G C, with the parameters' covariance C."""

    @property
    def errors(self) -> Array:
        variances = (self.gradients * self.shifts).sum(axis=1)
        return np.asarray(np.sqrt(np.maximum(variances, 0.0)))

    @property
    def covariance(self) -> Array:
        return self.shifts @ self.gradients.T


def propagate(quantity: Quantity, point: Array, inverse: Inverse) -> Propagated:
    """Linear propagation: the covariance is G C G^T."""
    gradients, inverse = quantity.gradients(point, inverse)
    shifts = np.reshape([inverse.times(gradient) for gradient in gradients], gradients.shape)
    return Propagated(quantity.values(point), gradients, shifts)


@dataclass(frozen=True)
class Function:
    """Any function of the point. It is differentiated numerically, along the principal axes of the covariance."""

    function: Callable[[Array], Array]

    def values(self, point: Array) -> Array:
        return self.function(point)

    def gradients(self, point: Array, inverse: Inverse) -> tuple[Array, Inverse]:
        axes = principal_axes(inverse)
        differences = [self.values(point + STEP * axis) - self.values(point - STEP * axis) for axis in axes]
        gradients = np.reshape(differences, (len(axes), len(self.values(point)))).T / (2 * STEP)
        return gradients, DenseInverse(np.eye(len(axes)))


def principal_axes(inverse: Inverse, of: Sequence[int] | None = None) -> Array:
    """Moves of one sigma that are independent of each other, of all parameters or of some.

    They leave a parameter without an error where it is.
    """
    if isinstance(inverse, DenseInverse) and inverse.axes is not None:
        return inverse.axes
    size = len(inverse.variances)
    free = np.array([index for index in (range(size) if of is None else of) if inverse.variances[index] > 0], dtype=int)
    errors = np.sqrt(inverse.variances[free])
    columns = [inverse.times(np.eye(1, size, index)[0])[free] for index in free]
    correlations = np.reshape(columns, (len(free), len(free))) / np.outer(errors, errors)
    variances, vectors = np.linalg.eigh(correlations)
    axes = np.zeros((len(free), size))
    axes[:, free] = (vectors * np.sqrt(np.maximum(variances, 0.0))).T * errors
    return axes

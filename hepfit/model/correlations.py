"""Constraints with correlated errors.

The auxiliary data of a group are kept as independent unit Gaussians, W x for the measurements x. Of all W that do so,
this is the one that leaves each nearest to its own measurement: R^(-1/2) / widths, with the correlation matrix R.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepfit.errors import HepfitError
from hepfit.model.matrices import numbers_of
from hepfit.model.parameter import CorrelatedGaussian, Parameter
from hepfit.results import Array

NARROWEST = 1e-5
"""The width of a direction in which a singular matrix allows no move, relative to the widths of its parameters."""
ROUNDING = 0.01
"""By so much a correlation matrix may miss being symmetric or positive, as one does that was printed in few digits."""
MOST_CORRELATED = 1000


class CorrelatedGroup(NamedTuple):
    parameters: NDArray[np.intp]
    """Their places among all parameters."""
    constraints: NDArray[np.intp]
    """And among the auxiliary data."""
    whitening: Array
    """W."""
    covariance: Array

    @property
    def precision(self) -> Array:
        return self.whitening.T @ self.whitening


def correlated_groups(parameters: Iterable[Parameter]) -> list[CorrelatedGroup]:
    members: dict[str, list[tuple[int, int, CorrelatedGaussian]]] = {}
    constrained = [(index, each.constraint) for index, each in enumerate(parameters) if each.constraint]
    for place, (index, constraint) in enumerate(constrained):
        if type(constraint) is CorrelatedGaussian:
            members.setdefault(constraint.group, []).append((index, place, constraint))
    groups = []
    for group in members.values():
        indices, places, constraints = zip(*group, strict=True)
        if len({len(each.loadings) for each in constraints}) > 1 or len(constraints[0].loadings) < len(constraints):
            raise HepfitError("correlated parameters have been copied from each other; `correlate` them anew")
        loadings, widths = np.array([each.loadings for each in constraints]), [each.width for each in constraints]
        directions, spreads, _ = np.linalg.svd(loadings, full_matrices=False)
        whitening = (directions / np.maximum(spreads, NARROWEST)) @ directions.T / widths
        covariance = loadings @ loadings.T * np.outer(widths, widths)
        groups.append(CorrelatedGroup(np.array(indices), np.array(places), whitening, covariance))
    return groups


def whitened(auxiliary: Array, groups: Iterable[CorrelatedGroup]) -> Array:
    """From a measurement for each constraint, the auxiliary data."""
    auxiliary = np.array(auxiliary, dtype=float)
    for group in groups:
        auxiliary[group.constraints] = group.whitening @ auxiliary[group.constraints]
    return auxiliary


def square_matrix(given: ArrayLike, size: int, what: str) -> Array:
    if size > MOST_CORRELATED:
        raise HepfitError(f"{what} is for {size:,} numbers, and the most is {MOST_CORRELATED:,}; merge some")
    matrix = numbers_of(given, what).values
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise HepfitError(f"{what} must be {size} lines of {size} finite numbers; it has the shape {matrix.shape}")
    return matrix


def loadings_of(correlation: Array, what: str) -> Array:
    """Lines whose scalar products are these correlations."""
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > ROUNDING:
        first, second = np.unravel_index(np.argmax(asymmetry), asymmetry.shape)
        raise HepfitError(f"{what} differs between [{first}, {second}] and [{second}, {first}]; give the whole matrix")
    variances, directions = np.linalg.eigh((correlation + correlation.T) / 2)
    if variances[0] < -ROUNDING * variances[-1]:
        raise HepfitError(
            f"{what} is impossible, since its correlations give a combination the variance {variances[0]:.2g}; "
            "check its signs and its order"
        )
    loadings = directions * np.sqrt(np.maximum(variances, 0.0))
    return np.asarray(loadings / np.linalg.norm(loadings, axis=1, keepdims=True))


def correlated_constraints(
    names: Sequence[str], observed: Sequence[float], widths: Sequence[float], loadings: Array, kind: str = ""
) -> dict[str, dict[str, CorrelatedGaussian]]:
    """As settings. The name of their group begins with the `kind`."""
    group = kind + hashlib.sha256(repr(list(names)).encode() + loadings.tobytes()).hexdigest()[:16]
    return {
        name: {"constraint": CorrelatedGaussian(centre, width, group=group, loadings=tuple(line))}
        for name, centre, width, line in zip(names, observed, widths, loadings.tolist(), strict=True)
    }

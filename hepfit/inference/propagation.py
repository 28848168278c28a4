"""Linear propagation of a covariance to the yields of samples, never dense in the per-bin parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import FitError
from hepfit.likelihood.base import Inverse, Mask
from hepfit.model.correlations import CorrelatedGroup
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

Indices = NDArray[np.intp]

STEP = 1e-4
"""Of a central difference, in units of the parameter's error."""


@dataclass(frozen=True)
class SparseCovariance:
    """It is diagonal, but for the groups of correlated constraints."""

    variances: Array
    groups: Sequence[CorrelatedGroup] = ()

    @property
    def matrix(self) -> Array:
        return np.array([self.times(line) for line in np.eye(len(self.variances))])

    def times(self, vector: Array) -> Array:
        product, is_free = self.variances * vector, self.variances > 0
        for group in self.groups:
            product[group.parameters] = group.covariance @ (is_free * vector)[group.parameters]
        return np.asarray(is_free * product)


def prefit_covariance(likelihood: "CompiledLikelihood") -> SparseCovariance:
    """That of the constraints. Free factors and fixed parameters have none."""
    widths = np.array([p.constraint.width if p.constraint else 0.0 for p in likelihood.parameters])
    return SparseCovariance(np.where(likelihood.bounds.held, 0.0, widths**2), likelihood.correlated)


class _Layer(NamedTuple):
    """Every row's first local parameter, or its second, and so on. They move together, since each acts on one row."""

    present: Mask
    """The rows that have one."""
    parameters: Indices
    """For each row. It is 0 where there is none."""
    slopes: Array
    """Of each quantity by the parameter of its row."""


class Slopes(NamedTuple):
    """Of quantities that each belong to one row."""

    globals_: Indices
    """The global parameters that have an error."""
    by_globals: Array
    """A line for each of them."""
    layers: list[_Layer]

    def of_sum(self, chosen: slice | Mask, rows: Indices, parameters: int) -> Array:
        """The gradient of the sum of some of the quantities, given the row of each."""
        gradient = np.zeros(parameters)
        gradient[self.globals_] = self.by_globals[:, chosen].sum(axis=1)
        for layer in self.layers:
            np.add.at(gradient, layer.parameters[rows[chosen]], layer.slopes[chosen])
        return gradient


def slopes_of(
    likelihood: "CompiledLikelihood", point: Array, inverse: Inverse, lines: Callable[[Array], Array], rows: Indices
) -> Slopes:
    errors = np.sqrt(inverse.variances)
    first_locals, local_counts = likelihood.packed.rows["local"], likelihood.packed.rows["locals"]
    globals_ = np.flatnonzero(errors[: len(point) - local_counts.sum()] > 0)

    def slopes_by(moved: Indices | int, owners: Indices | int) -> Array:
        """Of each quantity by its owner, as these parameters move together."""
        step = np.zeros(len(point))
        step[moved] = STEP * errors[moved]
        up, down = likelihood.bounds.inside(np.array([point + step, point - step]))
        spans = (up - down)[owners]
        return np.asarray((lines(up) - lines(down)) / np.where(spans > 0, spans, np.inf))

    by_globals = np.empty((len(globals_), len(rows)))
    for i, parameter in enumerate(globals_.tolist()):
        by_globals[i] = slopes_by(parameter, parameter)
    layers = []
    for rank in range(local_counts.max()):
        present = local_counts > rank
        parameters = np.where(present, first_locals + rank, 0)
        layers.append(_Layer(present, parameters, slopes_by(parameters[present], parameters[rows]) * present[rows]))
    return Slopes(globals_, by_globals, layers)


def covariance_of(
    likelihood: "CompiledLikelihood", point: Array, inverse: Inverse, lines: Callable[[Array], Array], rows: Indices
) -> Array:
    """J V J' of quantities that each belong to one row, where J are their slopes. See `propagated`."""
    slopes = slopes_of(likelihood, point, inverse, lines, rows)
    covariance = np.empty((len(rows), len(rows)))
    for index, row in enumerate(rows):
        gradient = np.zeros(len(point))
        gradient[slopes.globals_] = slopes.by_globals[:, index]
        for layer in slopes.layers:
            gradient[layer.parameters[row]] += layer.slopes[index]
        with_parameters = inverse.times(gradient)
        covariance[index] = with_parameters[slopes.globals_] @ slopes.by_globals
        for layer in slopes.layers:
            covariance[index] += with_parameters[layer.parameters[rows]] * layer.slopes
    return (covariance + covariance.T) / 2


def propagated(
    likelihood: "CompiledLikelihood",
    point: Array,
    inverse: Inverse,
    lines: Callable[[Array], Array],
    rows: Indices,
    sums: Indices,
) -> tuple[Array, Array]:
    """The errors of quantities that each belong to one row, and those of their sums.

    With a quantity's slopes g by the global parameters and l by the local ones of its row, its variance is
    g' V g + 2 l' V g + l' V l.

    Args:
        lines: The quantities at a point.
        rows: The row of each.
        sums: The places at which each sum starts; it runs to the next.
    """
    globals_, global_slopes, layers = slopes = slopes_of(likelihood, point, inverse, lines, rows)

    # g' V g
    global_covariances = np.empty((len(globals_), len(point)))
    for i, parameter in enumerate(globals_.tolist()):
        global_covariances[i] = _covariances_of(parameter, inverse)
    variances = np.einsum("ij,ij->j", global_slopes, global_covariances[:, globals_] @ global_slopes)

    # 2 l' V g + l' V l
    for rank, layer in enumerate(layers):
        owners = layer.parameters[rows]
        with_globals = (global_covariances[:, owners] * global_slopes).sum(axis=0)
        variances += layer.slopes * (layer.slopes * inverse.variances[owners] + 2 * with_globals)
        if rank:
            variances += 2 * layer.slopes * _with_earlier_layers(layer, layers[:rank], inverse, rows)

    sum_variances = []
    for start, stop in zip(sums, [*sums[1:], len(rows)], strict=True):
        gradient = slopes.of_sum(slice(start, stop), rows, len(point))
        sum_variances.append(gradient @ inverse.times(gradient))

    if not np.isfinite([*variances, *sum_variances]).all():
        raise FitError("a yield has no finite slope by the parameters; bound them to where their formulas hold")
    return np.sqrt(np.maximum(variances, 0.0)), np.sqrt(np.maximum(sum_variances, 0.0))


def _covariances_of(parameter: int, inverse: Inverse) -> Array:
    """With every parameter."""
    unit = np.zeros(len(inverse.variances))
    unit[parameter] = 1.0
    return inverse.times(unit)


def _with_earlier_layers(layer: _Layer, earlier: list[_Layer], inverse: Inverse, rows: Indices) -> Array:
    """For each quantity: sum_k V_jk l_k, for this layer's parameter j and the earlier parameters k of its row."""
    covariances = np.zeros((len(layer.present), len(earlier)))
    for row in np.flatnonzero(layer.present):
        parameter = layer.parameters[row]
        covariances[row] = _covariances_of(parameter, inverse)[parameter - len(earlier) : parameter]
    total = np.zeros(len(rows))
    for k, other in enumerate(earlier):
        total += covariances[rows, k] * other.slopes
    return total

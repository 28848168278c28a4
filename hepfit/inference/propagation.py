"""Linear propagation of a covariance to the yields of samples, never dense in the per-bin parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import FitError
from hepfit.likelihood.base import Inverse, Mask
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

Indices = NDArray[np.intp]

STEP = 1e-4
"""Of a central difference, in units of the parameter's error."""


@dataclass(frozen=True)
class Uncorrelated:
    """A diagonal covariance."""

    variances: Array

    @property
    def matrix(self) -> Array:
        return np.diag(self.variances)

    def times(self, vector: Array) -> Array:
        return self.variances * vector


def prefit_covariance(likelihood: "CompiledLikelihood") -> Uncorrelated:
    """The constraints' widths. Free factors and fixed parameters have none."""
    widths = np.array([p.constraint.width if p.constraint else 0.0 for p in likelihood.parameters])
    return Uncorrelated(np.where(likelihood.bounds.held, 0.0, widths**2))


class _Layer(NamedTuple):
    """Every row's first local parameter, or its second, and so on. They move together, since each acts on one row."""

    present: Mask
    """The rows that have one."""
    parameters: Indices
    """For each row. It is 0 where there is none."""
    slopes: Array
    """Of each quantity by the parameter of its row."""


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

    # g' V g
    global_slopes = np.empty((len(globals_), len(rows)))
    global_covariances = np.empty((len(globals_), len(point)))
    for i, parameter in enumerate(globals_.tolist()):
        global_slopes[i] = slopes_by(parameter, parameter)
        global_covariances[i] = _covariances_of(parameter, inverse)
    variances = np.einsum("ij,ij->j", global_slopes, global_covariances[:, globals_] @ global_slopes)

    # 2 l' V g + l' V l
    layers: list[_Layer] = []
    for rank in range(local_counts.max()):
        present = local_counts > rank
        parameters = np.where(present, first_locals + rank, 0)
        owners = parameters[rows]
        layer = _Layer(present, parameters, slopes_by(parameters[present], owners) * present[rows])
        with_globals = (global_covariances[:, owners] * global_slopes).sum(axis=0)
        variances += layer.slopes * (layer.slopes * inverse.variances[owners] + 2 * with_globals)
        if layers:
            variances += 2 * layer.slopes * _with_earlier_layers(layer, layers, inverse, rows)
        layers.append(layer)

    sum_variances = []
    for start, stop in zip(sums, [*sums[1:], len(rows)], strict=True):
        gradient = np.zeros(len(point))
        gradient[globals_] = global_slopes[:, start:stop].sum(axis=1)
        for layer in layers:
            np.add.at(gradient, layer.parameters[rows[start:stop]], layer.slopes[start:stop])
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

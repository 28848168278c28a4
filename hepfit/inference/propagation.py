"""Linear propagation of a covariance to the yields of samples, never dense in the per-bin parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hepfit.errors import FitError
from hepfit.likelihood.base import Inverse
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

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


def propagated(
    likelihood: "CompiledLikelihood",
    point: Array,
    inverse: Inverse,
    lines: Callable[[Array], Array],
    rows: Any,
    sums: Any,
) -> tuple[Array, Array]:
    """The errors of quantities that each belong to one row, and those of their sums.

    Args:
        lines: The quantities at a point.
        rows: The row of each.
        sums: The places at which each sum starts; it runs to the next.
    """
    errors, records = np.sqrt(inverse.variances), likelihood.packed.rows
    shared = np.flatnonzero(errors[: len(point) - records["locals"].sum()] > 0)

    def slopes(moved: Any, owners: Any) -> Array:
        """Of each quantity by its owner, as these parameters move together."""
        step = np.zeros(len(point))
        step[moved] = STEP * errors[moved]
        up, down = likelihood.bounds.inside(np.array([point + step, point - step]))
        spans = (up - down)[owners]
        return np.asarray((lines(up) - lines(down)) / np.where(spans > 0, spans, np.inf))

    def columns(indices: Any) -> Iterator[Array]:
        return (inverse.times(np.eye(1, len(point), index)[0]) for index in indices)

    dense = np.array([slopes(index, index) for index in shared]).reshape(len(shared), len(rows))
    coupling = np.array(list(columns(shared))).reshape(len(shared), len(point))
    variances = np.einsum("ij,ij->j", dense, coupling[:, shared] @ dense)
    layers: list[tuple[Any, Array]] = []  # every row's first parameter, then its second, and so on
    for rank in range(records["locals"].max()):
        present = records["locals"] > rank
        own = np.where(present, records["local"] + rank, 0)
        slope = slopes(own[present], own[rows]) * present[rows]
        variances += slope * (slope * inverse.variances[own[rows]] + 2 * (coupling[:, own[rows]] * dense).sum(axis=0))
        if layers:
            partners = np.zeros((len(records), rank))
            for row, column in zip(np.flatnonzero(present), columns(own[present]), strict=True):
                partners[row] = column[own[row] - rank : own[row]]
            variances += 2 * slope * sum(partners[rows, k] * other for k, (_, other) in enumerate(layers))
        layers.append((own[rows], slope))
    totals = []
    for part in map(slice, sums, [*sums[1:], None]):
        gradient = np.zeros(len(point))
        gradient[shared] = dense[:, part].sum(axis=1)
        for owners, slope in layers:
            np.add.at(gradient, owners[part], slope[part])
        totals.append(gradient @ inverse.times(gradient))
    if not np.isfinite([*variances, *totals]).all():
        raise FitError("a yield has no finite slope by the parameters; bound them to where their formulas hold")
    return np.sqrt(np.maximum(variances, 0.0)), np.sqrt(np.maximum(totals, 0.0))

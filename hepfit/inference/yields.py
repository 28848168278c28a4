"""The uncertainty of predicted yields: a profile-likelihood interval, or linear propagation."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from hepfit.inference.fits.interval import Interval
from hepfit.inference.roots import crossing
from hepfit.likelihood.base import Bounds, Inverse, Mask
from hepfit.likelihood.layout import Cost
from hepfit.model.dataset import Dataset
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood


def yield_covariance(likelihood: "CompiledLikelihood", point: Array, inverse: Inverse, groups: Iterable[Mask]) -> Array:
    """The covariance G C G^T of the summed predictions of groups of rows, with their gradients G at the point."""
    rows = likelihood.bins
    linear = likelihood.rows_at(point).with_costs(np.ones(rows, dtype=bool), Cost.LINEAR)
    constraints, *sums = (
        linear.value_and_gradient(point, np.concatenate([np.where(group, 1.0, np.nan), likelihood.observed.auxiliary]))[
            1
        ]
        / 2
        for group in (np.zeros(rows, dtype=bool), *groups)
    )
    gradients = np.where(inverse.variances > 0, np.array(sums) - constraints, 0.0)
    return np.asarray(gradients @ np.transpose([inverse.times(gradient) for gradient in gradients]))


def yield_interval(
    name: str, likelihood: "CompiledLikelihood", bounds: Bounds, data: Dataset, best: Array, rows: Mask
) -> Interval:
    """The one-sigma interval of the summed prediction B of rows that the data leave out.

    The minima of -ln L + t B, as t varies, trace the profile of B.
    """
    tilted = likelihood.rows_at(best).with_costs(rows, Cost.LINEAR)
    least = likelihood.value_and_gradient(best, data)[0]
    centre = float(likelihood.predict(best)[rows].sum())
    traced = {0.0: (centre, 0.0)}

    def height(tilt: float) -> float:
        pulled = data.values.copy()
        pulled[: likelihood.bins][rows] = tilt
        fit = tilted.minimise(bounds, best, pulled)
        rise = likelihood.value_and_gradient(fit.point, data)[0] - least
        if fit.failure or not rise < 1e4:  # pulled so hard that nothing holds the yield
            return math.inf
        traced[tilt] = float(likelihood.predict(fit.point)[rows].sum()), math.sqrt(max(rise, 0.0))
        return traced[tilt][1] - 1

    ends = []
    for side in (1.0, -1.0):
        end = crossing(height, 0.0, -1.0, side * 0.5 / math.sqrt(max(abs(centre), 1.0)), side * math.inf, 1e-5)
        total, root = traced[min((t for t in traced if t * side >= 0), key=lambda t: (abs(traced[t][1] - 1), -abs(t)))]
        stopped = abs(root - 1) > 1e-2
        if stopped and side < 0 and math.isfinite(end.position):
            total = math.inf
        ends.append(
            (
                total if stopped else centre + (total - centre) / root,
                stopped and not np.isclose(total, centre),
            )
        )
    (lower, lower_stopped), (upper, upper_stopped) = ends
    return Interval(
        name=name,
        value=centre,
        lower=lower,
        upper=upper,
        lower_at_bound=lower_stopped,
        upper_at_bound=upper_stopped,
    )

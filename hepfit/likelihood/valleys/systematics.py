"""The other side of a systematic whose two variations are not opposite.

With the slopes of the rows' costs held at those of a minimum, -ln L along one systematic's parameter a is

    h(a) = (a - observed)^2 / (2 width^2) + odd * a + even * smooth_abs(a)

The costs are convex, so -ln L lies above the sum of all h, as far as the systematics' effects add up. A lower minimum
can then exist only if some h has one. That is rare and cheap to see.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.layout import Packed
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import Guide, Restart, lowest_dips, moving, smooth_abs
from hepfit.model.dataset import Dataset
from hepfit.model.parameter import Parameter
from hepfit.results import Array

SHARPEST_BEND = 3.75
"""Of smooth_abs. Unless the even slope times this outweighs the constraint's curvature, h has one minimum."""
MARGIN, MARGIN_SHARE = 0.05, 0.2
"""Another valley of h is tried even if it is higher by this, and this share of the even slope: effects multiply too."""
GRID = np.linspace(-3.0, 3.0, 61)
SAME_VALLEY = 0.15
"""A minimum on the grid that is this near to the fit is the fit's own."""
STARTS = (0.4, 1.5)
"""h leaves out the data's own curvature, so a minimum of it lies too far out. Fits start no further than these."""


def systematics_guides(bins: RowLikelihood) -> list[Guide]:
    if not len(bins.packed.norms) and not len(bins.packed.morphs):
        return []
    return [SystematicsGuide(bins.packed, bins.owner.parameters)]


class SystematicsGuide(Guide):
    is_of_systematics = True
    moves_pairs = True

    def __init__(self, packed: Packed, parameters: Sequence[Parameter]) -> None:
        _, count = packed.column_of.shape
        self.curvatures = np.array([p.constraint.width**-2 if p.constraint else 0.0 for p in parameters[:count]])
        self.sharpnesses = np.ones(count)
        self.sharpnesses[packed.norms["parameter"][packed.norms["logarithmic"] > 0]] = 2.0
        np.maximum.at(self.sharpnesses, packed.morphs["parameter"], packed.morphs["sharpness"])
        self.harmless = np.maximum(0.9 * self.curvatures / (SHARPEST_BEND * self.sharpnesses), 1e-6)
        """For each parameter, the even slope up to which h has one minimum."""

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        is_bent = np.abs(found.even_slopes) > self.harmless
        for parameter in np.flatnonzero(is_bent.any(axis=0)).tolist():
            if bounds.held[parameter]:
                continue
            bent = np.flatnonzero(is_bent[:, parameter])
            fitted, even = found.points[bent, parameter, None], found.even_slopes[bent, parameter, None]
            heights = self._h(parameter, fitted, even)
            heights[:, (bounds.lower[parameter] > GRID) | (bounds.upper[parameter] < GRID)] = np.inf
            is_elsewhere = np.abs(GRID - np.clip(fitted, GRID[0], GRID[-1])) > SAME_VALLEY
            lines, columns = lowest_dips(
                heights, is_elsewhere & (heights < MARGIN + MARGIN_SHARE * np.abs(even)), most=2
            )
            if len(lines):
                values = np.concatenate([np.clip(GRID[columns], -start, start) for start in STARTS])
                values = np.clip(values, bounds.lower[parameter], bounds.upper[parameter])
                yield moving(parameter, found.points, np.tile(bent[lines], len(STARTS)), values)

    def _h(self, parameter: int, fitted: Array, even: Array) -> Array:
        """On the grid, a line for each fit. At the fit, h and its slope are 0."""
        sharpness, moves = self.sharpnesses[parameter], GRID - fitted
        at_fit, slope = smooth_abs(fitted, sharpness)
        on_grid, _ = smooth_abs(GRID, sharpness)
        return np.asarray(self.curvatures[parameter] * moves**2 / 2 + even * (on_grid - at_fit - slope * moves))

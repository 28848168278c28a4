"""The other side of a systematic whose two variations are not opposite.

With the slopes of the rows' costs held at those of a minimum, -ln L along one systematic's parameter a is

    h(a) = (a - observed)^2 / (2 width^2) + odd * a + even * smooth_abs(a)

The costs are convex, so -ln L lies above the sum of all h, as far as the systematics' effects add up. A lower minimum
can then exist only if some h has one. That is rare and cheap to see.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from hepfit.likelihood.base import Bounds, Mask
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.kernels.evaluation.value import LOG_NORMAL_SHARPNESS
from hepfit.likelihood.layout import Packed
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import LOWER, Guide, Restart, lowest_dips, moving, smooth_abs
from hepfit.model.dataset import Dataset
from hepfit.model.parameter import Parameter
from hepfit.results import Array

SHARPEST_BEND = 3.75
"""Of smooth_abs. Unless the even slope times this outweighs the constraint's curvature, h has one minimum."""
OPTIMISM = 1.5
"""Effects also multiply, so a negative even slope is taken to be this many times as steep."""
MARGIN = 0.02
"""For the same reason a valley is tried even if h is higher there by this much."""
GRID = np.linspace(-3.0, 3.0, 61)
SAME_VALLEY = 0.15
"""A minimum on the grid that is this near to the fit is the fit's own."""
FURTHEST_START = 1.5
"""h leaves out the data's own curvature, so its minima lie too far out."""
SLACK = 1.0
"""A descent that only rolls back to the centre goes no further, if -2 ln L is higher there by more than this."""
MOST_FOR_PAIRS = 5
"""Pairs of systematics are tried where no more than so many bend h. Their number grows as the square."""


def systematics_guides(bins: RowLikelihood) -> list[Guide]:
    if not len(bins.packed.norms) and not len(bins.packed.morphs):
        return []
    return [SystematicsGuide(bins.packed, bins.owner.parameters)]


def _steeper(even_slopes: Array) -> Array:
    return np.minimum(even_slopes, OPTIMISM * even_slopes)


class SystematicsGuide(Guide):
    is_of_systematics = True

    def __init__(self, packed: Packed, parameters: Sequence[Parameter]) -> None:
        _, count = packed.column_of.shape
        self.curvatures = np.array([p.constraint.width**-2 if p.constraint else 0.0 for p in parameters[:count]])
        self.sharpnesses = np.ones((2, count))
        """Of each parameter's morphs, and of its factors. h is taken to be the lower of what the two give."""
        of_morphs, of_factors = self.sharpnesses
        np.maximum.at(of_morphs, packed.morphs["parameter"], packed.morphs["sharpness"])
        of_factors[:] = of_morphs
        of_factors[packed.norms["parameter"][packed.norms["logarithmic"] > 0]] = LOG_NORMAL_SHARPNESS
        self.on_grid, _ = smooth_abs(GRID, self.sharpnesses[:, :, None])
        self.harmless = np.maximum(self.curvatures / (SHARPEST_BEND * self.sharpnesses.max(axis=0)), 1e-6)
        """For each parameter, the even slope up to which h has one minimum."""

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        return self._other_sides(bounds, found, self._bent(bounds, found))

    def second_moves(self, first: Restart, followed: Descents, heights: Array) -> Iterator[Restart]:
        is_bent = self._bent(first.fence, followed)
        is_bent &= is_bent.sum(axis=1, keepdims=True) <= MOST_FOR_PAIRS
        is_bent[np.abs(followed.twice_nll - heights) < LOWER] = False  # the first move has rolled back
        is_bent[:, first.moved] = False
        return self._other_sides(first.fence, followed, is_bent)

    def _bent(self, bounds: Bounds, found: Descents) -> Mask:
        """For each line and parameter, whether h can have two minima."""
        return np.asarray((np.abs(_steeper(found.even_slopes)) > self.harmless) & ~bounds.held[: len(self.harmless)])

    def _other_sides(self, bounds: Bounds, found: Descents, is_bent: Mask) -> Iterator[Restart]:
        lines, parameters = np.nonzero(is_bent)
        if not len(lines):
            return
        fitted, even = found.points[lines, parameters, None], _steeper(found.even_slopes[lines, parameters, None])
        moves = GRID - fitted
        at_fit, slopes = smooth_abs(fitted, self.sharpnesses[:, parameters, None])
        heights = self.curvatures[parameters, None] * moves**2 / 2  # at the fit, h and its slope are 0
        heights += np.min(even * (self.on_grid[:, parameters] - at_fit - slopes * moves), axis=0)
        heights[(bounds.lower[parameters, None] > GRID) | (bounds.upper[parameters, None] < GRID)] = np.inf
        is_elsewhere = np.abs(GRID - np.clip(fitted, GRID[0], GRID[-1])) > SAME_VALLEY
        tries, columns = lowest_dips(heights, is_elsewhere & (heights < MARGIN), most=2)

        # A start across the centre is kept on its side of it.
        lines, parameters, values = lines[tries], parameters[tries], GRID[columns]
        sides = np.where(values * fitted[tries, 0] < 0, np.sign(values), 0.0)
        values = np.clip(values, -FURTHEST_START, FURTHEST_START)
        for parameter, side in sorted(set(zip(parameters.tolist(), sides.tolist(), strict=True))):
            lower, upper = bounds.lower[parameter], bounds.upper[parameter]
            fence = bounds.bounding(parameter, 0.0 if side > 0 else lower, 0.0 if side < 0 else upper)
            chosen = (parameters == parameter) & (sides == side)
            yield moving(parameter, found.points, lines[chosen], values[chosen], fence)._replace(slack=SLACK)

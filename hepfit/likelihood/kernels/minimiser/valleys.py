"""Finding other minima, which a systematic makes when both its variations go the same way.

With the rows' slopes held, -ln L along one systematic's parameter a is

    h(a) = (a - observed)^2 / 2 + odd * a + even * smooth_abs(a)

The costs are convex, so to first order in the other effects a lower minimum can exist only where some h is lower
than at the fit. That is rare and cheap to see, so only there is a second fit tried.
"""

import math

from hepfit.likelihood.kernels.algebra import clear
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.morphs import smooth_abs
from hepfit.likelihood.layout import FitBatch, Packed, State
from hepfit.results import Array

CONVEX = 0.25
"""An even part smaller than this cannot outweigh the constraint's curvature."""
MARGIN = 0.02
"""Another valley of h is tried even if it is higher by this much, for the effects that h leaves out."""
REACH, SPACING = 3.0, 0.1
"""h is looked at within this many sigma of 0, on a grid of this spacing."""
GRID_POINTS = round(2 * REACH / SPACING) + 1
SAME_VALLEY = 1.5 * SPACING
"""A minimum on the grid that is this near to the fit is the fit's own."""


@kernel
def _other_valley(fitted: float, even: float, lower: float, upper: float) -> float:
    """The lowest other minimum of h within the bounds, or NaN. At the fit, h and its slope are taken to be 0."""
    height, slope, _ = smooth_abs(fitted, 1.0)
    valley, least = math.nan, MARGIN
    left, middle = -math.inf, -math.inf  # h at the two grid points before
    for step in range(GRID_POINTS):
        a = SPACING * step - REACH
        move = a - fitted
        rounded, _, _ = smooth_abs(a, 1.0)
        right = 0.5 * move * move + even * (rounded - height - slope * move)
        is_best_minimum = middle < left and middle < min(right, least)
        if is_best_minimum and abs(move - SPACING) > SAME_VALLEY and lower <= a - SPACING <= upper:
            valley, least = a - SPACING, middle
        left, middle = middle, right
    return valley


@step_of_kernel
def find_valleys(model: Packed, state: State, batch: FitBatch, point: Array, evens: Array, valleys: Array) -> None:
    """For each parameter, where else it might have a minimum, or NaN; at the point of the last `gradient`."""
    clear(evens)
    for s in range(len(model.samples)):
        sample, size = model.samples[s], state.sizes[s]
        even_sums = state.morph_slopes[2 * sample.morph + sample.morphs :]
        for j in range(sample.morphs):
            evens[model.morphs[sample.morph + j].parameter] += size * even_sums[j]
        for norm in model.norms[sample.norm : sample.norm + sample.norms]:
            even_part = norm.c2 + norm.c4 + norm.c6  # (hi + lo) / 2 - 1
            evens[norm.parameter] += size * state.size_slopes[s] * even_part
    for i in range(len(point)):
        if abs(evens[i]) < CONVEX or batch.held[i]:
            valleys[i] = math.nan
        else:
            valleys[i] = _other_valley(point[i], evens[i], batch.lower[i], batch.upper[i])

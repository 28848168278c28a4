"""Where a systematic whose two variations are not opposite may have another valley.

With the slopes of the rows' costs held at those of a minimum, -ln L along one systematic's parameter a is

    h(a) = (a - observed)^2 / (2 width^2) + odd * a + even * smooth_abs(a)

The costs are convex, so -ln L lies above the sum of all h, as far as the systematics' effects add up. A lower minimum
can then exist only if some h has one, a dip. That is rare and cheap to see.
"""

import math

from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.morphs import smooth_abs
from hepfit.likelihood.layout import BendRecord, Packed, Search
from hepfit.results import Array

SHARPEST_BEND = 3.75
"""Of smooth_abs. Unless the even slope times this outweighs the constraint's curvature, h has one minimum."""
NO_SLOPE = 1e-6
OPTIMISM = 1.5
"""Effects also multiply, so a negative even slope is taken to be this many times as steep."""
MARGIN = 0.02
"""For the same reason a dip counts even if h is higher there by this much."""
REACH, PLACES_A_SIGMA = 3, 10
"""Of the grid on which dips are looked for."""
SAME_VALLEY = 0.15
"""A minimum on the grid that is this near to the fit is the fit's own."""


@kernel
def _above_tangent(a: float, fitted: float, sharpness: float) -> float:
    """How far smooth_abs lies above its tangent at the fit."""
    at_fit, slope, _ = smooth_abs(fitted, sharpness)
    return smooth_abs(a, sharpness)[0] - at_fit - slope * (a - fitted)


@kernel
def _height(bend: BendRecord, even: float, fitted: float, a: float) -> float:
    """h(a). At the fit, h and its slope are 0. It is the lower of what morphs and what factors give."""
    of_morphs = even * _above_tangent(a, fitted, bend.morph_sharpness)
    of_factors = even * _above_tangent(a, fitted, bend.factor_sharpness)
    return 0.5 * bend.curvature * (a - fitted) ** 2 + min(of_morphs, of_factors)


@kernel
def _lowest_dips(bend: BendRecord, even: float, fitted: float, lower: float, upper: float) -> tuple[float, float]:
    """The places of the two lowest, or infinity. An end of the grid or of the range counts too."""
    own_place = min(max(fitted, -REACH), REACH)
    first, second, first_height, second_height = math.inf, math.inf, MARGIN, MARGIN
    before, here = math.inf, math.inf
    for step in range(-REACH * PLACES_A_SIGMA - 1, REACH * PLACES_A_SIGMA + 1):
        a, next_a = step / PLACES_A_SIGMA, (step + 1) / PLACES_A_SIGMA
        after = _height(bend, even, fitted, next_a) if lower <= next_a <= min(upper, REACH) else math.inf
        if here < min(before, after, second_height) and abs(a - own_place) > SAME_VALLEY:
            if here < first_height:
                first, second, first_height, second_height = a, first, here, first_height
            else:
                second, second_height = a, here
        before, here = here, after
    return first, second


@step_of_kernel
def find_dips(model: Packed, search: Search, point: Array, even_slopes: Array, out: Array) -> None:
    """Two places for each global parameter: NaN if it is held or its h cannot have two minima, infinite for no dip."""
    for i in range(len(model.bends)):
        bend, even = model.bends[i], min(even_slopes[i], OPTIMISM * even_slopes[i])
        harmless = max(bend.curvature / (SHARPEST_BEND * max(bend.morph_sharpness, bend.factor_sharpness)), NO_SLOPE)
        out[i, 0] = out[i, 1] = math.nan
        if abs(even) > harmless and not search.held[i]:
            out[i, 0], out[i, 1] = _lowest_dips(bend, even, point[i], search.lower[i], search.upper[i])

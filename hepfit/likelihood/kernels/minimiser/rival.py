"""A descent that only has to beat a known minimum, its rival, ends as soon as it clearly will not."""

import math

from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.layout import Curvature, ProgressRecord, Search
from hepfit.results import Array

HOPELESS = 100.0
"""A descent has lost if it is higher than its rival by so many times what its step promises."""
BESIDE = 0.1
"""It has rolled back once it is within this many sigma of its rival, and this share of the distance that it had."""


@kernel
def _distance(point: Array, rival: Array, curvatures: Array) -> float:
    """The largest of any parameter, in the sigmas that it would have if all others were held."""
    square = 0.0
    for i in range(len(point)):
        square = max(square, (point[i] - rival[i]) ** 2 * curvatures[i])
    return math.sqrt(square)


@kernel
def _is_behind(progress: ProgressRecord) -> bool:
    """Never without a rival. Nor at a wall, where neither the height nor the step says how far it will fall."""
    is_at_wall = progress.walled or progress.was_walled or progress.violation > 0.0
    return bool(progress.height > progress.rival_height and progress.floor == 0.0 and not is_at_wall)


@step_of_kernel
def has_rolled_back(search: Search, h: Curvature, point: Array) -> bool:
    progress = search.progress[0]
    if not _is_behind(progress):
        return False
    distance = _distance(point, search.rival, h.diagonal)
    progress.farthest = max(progress.farthest, distance)
    return bool(distance < BESIDE * min(progress.farthest, 1.0))


@kernel
def is_hopeless(progress: ProgressRecord) -> bool:
    """The Hessian must have been corrected along the way, or the promise may be far too low."""
    is_tried = progress.pairs > 1
    return _is_behind(progress) and is_tried and HOPELESS * abs(progress.gain) < progress.height - progress.rival_height

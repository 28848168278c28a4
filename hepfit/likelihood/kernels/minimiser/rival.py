"""A descent that only has to beat a known minimum, its rival, ends as soon as it clearly will not."""

import math

from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.layout import Curvature, ProgressRecord, Search
from hepfit.results import Array

HOPELESS = 100.0
"""A descent has lost if it is higher than its rival by so many times what its step promises."""
BESIDE = 0.1
"""It has rolled back once its step ends within so many sigma of its rival, and this share of its farthest distance."""


@kernel
def _distance(point: Array, length: float, step: Array, rival: Array, curvatures: Array) -> float:
    """From point + length * step. It is the largest of any parameter, in its sigmas with all others held."""
    square = 0.0
    for i in range(len(point)):
        square = max(square, (point[i] + length * step[i] - rival[i]) ** 2 * curvatures[i])
    return math.sqrt(square)


@kernel
def _is_behind(progress: ProgressRecord) -> bool:
    return bool(progress.height + progress.violation > progress.rival_height and progress.floor == 0.0)


@step_of_kernel
def has_rolled_back(search: Search, h: Curvature, point: Array) -> bool:
    progress = search.progress[0]
    if not _is_behind(progress):
        return False
    if progress.farthest < 1.0:
        progress.farthest = max(progress.farthest, _distance(point, 0.0, search.step, search.rival, h.diagonal))
    return bool(_distance(point, 1.0, search.step, search.rival, h.diagonal) < BESIDE * min(progress.farthest, 1.0))


@kernel
def is_hopeless(progress: ProgressRecord) -> bool:
    """A Hessian from elsewhere may promise far too little. So may, for one step, one that is stiff across a wall."""
    is_trusted = progress.fresh or progress.pairs > 1
    is_far_above = HOPELESS * abs(progress.gain) < progress.height - progress.rival_height
    progress.hopeless = progress.hopeless + 1 if _is_behind(progress) and is_trusted and is_far_above else 0
    is_at_wall = progress.walled or progress.was_walled or progress.violation > 0.0
    return bool(progress.hopeless > (1 if is_at_wall else 0))

"""How far to go along a step. The merit of a point is -ln L, plus a penalty for negative predictions."""

from hepfit.likelihood.kernels.algebra import set_scaled
from hepfit.likelihood.kernels.compiler import kernel, part_of_kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.value import value
from hepfit.likelihood.kernels.minimiser.step import ZERO_YIELD, find_step
from hepfit.likelihood.layout import Curvature, Packed, Search, State
from hepfit.results import Array

SUFFICIENT = 1e-4
"""Armijo's condition: the merit must fall by this share of what the slope promises."""
STRAIGHT = 0.85
"""Where it falls by this share, the minimum lies further on, and the step is doubled."""
LONGEST = 1e3
SHORTEST_ON_OLD_HESSIAN = 0.02


@step_of_kernel
def violation_of(model: Packed, state: State, search: Search) -> float:
    """The penalty for negative predictions in rows without events."""
    total, negative_rows = 0.0, 0
    for r in range(len(model.rows)):
        negative_rows += state.expected[r] < 0.0
    if not negative_rows:  # as nearly always, and the next loop is far slower
        return total
    for r in range(len(model.rows)):
        if state.expected[r] < 0.0 and search.penalties[r] > 0.0:
            total += search.penalties[r] * max(-state.expected[r] - ZERO_YIELD * model.rows[r].size, 0.0)
    return total


@step_of_kernel
def move(search: Search, point: Array, length: float) -> None:
    """trial = point + length * step, within the bounds, and exactly on one that it reaches."""
    step, trial = search.step, search.trial
    for i in range(len(point)):
        moved, slack = point[i] + length * step[i], 1e-12 * abs(step[i])
        if search.held[i]:
            trial[i] = point[i]
        elif moved <= search.lower[i] + slack:
            trial[i] = search.lower[i]
        else:
            trial[i] = search.upper[i] if moved >= search.upper[i] - slack else moved


@kernel
def _shorter(length: float, gain: float, drop: float) -> float:
    """The minimum of the parabola with the slope -gain at 0 and the value -drop here, at 0.2 to 0.5 of this length."""
    share = 0.5 * length * gain / (length * gain - drop)
    if share > 0.2:
        return length * min(share, 0.5)
    return length * 0.2


@part_of_kernel
def _aim_again(model: Packed, state: State, search: Search, h: Curvature) -> None:
    """A second-order correction: the walls have bent along the step, so move each by what it has missed."""
    progress, size = search.progress[0], len(search.step)
    for i in range(progress.active):
        row = search.active[i] - 2 * size
        if row >= 0:
            search.margins[2 * size + row] += state.expected[row]
    set_scaled(search.plain_step, 1.0, search.step)
    find_step(model, state, search, h)


@part_of_kernel
def line_search(model: Packed, state: State, search: Search, h: Curvature, point: Array, data: Array) -> bool:
    """Find a better point along the step, or return False. It is left in `search.trial`, and its height is noted."""
    progress = search.progress[0]
    merit, gain = progress.height + progress.violation, progress.gain
    length = 1.0
    best_drop = 0.0  # before the step was doubled
    may_double = True
    may_correct = progress.walled
    while True:
        move(search, point, length)
        height = value(model, state, search.trial, data, progress.floor)
        violation = violation_of(model, state, search)
        drop = merit - height - violation

        doubled_too_far = best_drop > 0.0 and not drop > best_drop
        leaves_the_forbidden = violation < 0.5 * progress.violation and drop > -progress.tolerance
        is_sufficient = drop > SUFFICIENT * length * abs(gain) and (progress.fresh or violation == 0.0)
        is_straight = drop > STRAIGHT * length * gain and length < LONGEST and progress.active == 0
        correction_failed = progress.walled and not may_correct and not may_double and length == 1.0

        if doubled_too_far:
            length, best_drop, may_double = 0.5 * length, 0.0, False
        elif leaves_the_forbidden or (is_sufficient and not (may_double and is_straight)):
            progress.height = height
            return True
        elif is_sufficient:
            length, best_drop = 2.0 * length, drop
        elif may_correct and violation > 0.0:
            _aim_again(model, state, search, h)
            may_correct, may_double = False, False
        elif correction_failed:
            set_scaled(search.step, 1.0, search.plain_step)
            length = 0.5
        else:
            length, may_double = _shorter(length, gain, drop), False
            is_too_short = length * abs(gain) < 0.1 * progress.tolerance
            needs_new_hessian = not progress.fresh and (violation > 0.0 or length < SHORTEST_ON_OLD_HESSIAN)
            if is_too_short or needs_new_hessian:
                progress.stale = True
                progress.walled |= violation > 0.0
                progress.height = value(model, state, point, data, progress.floor)
                return False

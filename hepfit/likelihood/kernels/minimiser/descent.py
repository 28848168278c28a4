"""A bounded second-order minimiser.

It is Newton's method with a lazy Hessian: between factorisations, BFGS corrects the last one. A new one
is taken when corrections have cost as much as it would, when a step goes badly, and at every step while
a row's prediction rests on zero. It is the Fisher form far from the minimum, and wherever the exact form
is not positive definite.
"""

import math

import numpy as np

from hepfit.likelihood.kernels.algebra import clear, dot, rescale, set_scaled
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.curvature import curvature
from hepfit.likelihood.kernels.evaluation.value import gradient, value
from hepfit.likelihood.kernels.minimiser.factor import factorise
from hepfit.likelihood.kernels.minimiser.line_search import line_search, move, violation_of
from hepfit.likelihood.kernels.minimiser.rival import has_rolled_back, is_hopeless
from hepfit.likelihood.kernels.minimiser.step import ZERO_YIELD, find_step
from hepfit.likelihood.layout import Cost, Curvature, Packed, ProgressRecord, Search, State, Status
from hepfit.results import Array

MAX_STEPS = 3000
RIDGE = 1e-12
"""Added to the Fisher form's diagonal, relatively. It rises where flat directions send steps astray."""
CREEP = 100
"""A fit that gains less than `NOISE` a step over this many steps is on the floor of a flat valley."""
NEAR = 0.5
"""Below this expected gain in -ln L the exact Hessian is used."""
NOISE, RELATIVE_NOISE = 1e-6, 1e-13
"""A gain below these that no line search can realise is rounding noise."""
CAREFUL_TOLERANCE, QUICK_TOLERANCE = 1e-10, 2e-8
LEAST_PRESSURE = 1e-9
"""On a bound, per sigma of the parameter. Less is rounding noise."""
FIRST_PENALTY = 2.0
"""On a negative prediction. It must exceed the force of its wall, which starts at the cost's slope of 1."""


@step_of_kernel
def _pin(search: Search, h: Curvature, point: Array, pressure: Array) -> None:
    for i in range(len(point)):
        h.pinned[i] = search.held[i]
        if point[i] <= search.lower[i] or point[i] >= search.upper[i]:
            outwards = pressure[i] if point[i] <= search.lower[i] else -pressure[i]
            h.pinned[i] |= outwards > LEAST_PRESSURE * math.sqrt(abs(h.diagonal[i]))


@kernel
def refresh(
    model: Packed,
    state: State,
    search: Search,
    h: Curvature,
    point: Array,
    data: Array,
    floor: float,
    exact: bool | np.bool_,
    ridge: float,
) -> bool:
    """Pin what presses on a bound, and factorise the Hessian. Returns whether it is the exact one."""
    pressure = search.pressure
    for r in range(len(model.rows)):
        if search.multipliers[r] > 0.0:
            state.slopes[r] = 1.0 / model.rows[r].scale - search.multipliers[r]
        elif search.penalties[r] > 0.0 and state.expected[r] < -ZERO_YIELD * model.rows[r].size:
            state.slopes[r] = 1.0 / model.rows[r].scale - search.penalties[r]
    gradient(model, state, point, pressure)
    while True:
        curvature(model, state, h, point, data, floor, bool(exact), search.multipliers)
        _pin(search, h, point, pressure)
        if factorise(model, state, h, 0.0 if exact else ridge) or ridge > 1.0:
            return bool(exact)
        if not exact:
            ridge *= 1e3
        exact = False


@step_of_kernel
def begin(search: Search, floor: float, patience: int, borrowed: bool) -> None:
    """Prepare a descent. One that borrows its first Hessian is a quick one; any other is careful."""
    progress = search.progress[0]
    progress.floor, progress.patience = floor, patience
    progress.borrowed, progress.careful, progress.stale = borrowed, not borrowed, not borrowed
    progress.tolerance = QUICK_TOLERANCE if borrowed else CAREFUL_TOLERANCE
    progress.walled, progress.was_walled, progress.exact, progress.near = False, False, False, False
    progress.pairs, progress.age, progress.failures = 0, 0, 0
    progress.farthest, progress.hopeless = 0.0, 0
    progress.gain, progress.earlier_height, progress.ridge = math.inf, math.inf, RIDGE
    clear(search.multipliers)


@kernel
def _watch_for_creep(progress: ProgressRecord) -> None:
    """On the floor of a flat valley, a larger ridge stops the steps from wandering along it."""
    if progress.earlier_height - progress.height < CREEP * NOISE:
        progress.ridge = min(1e3 * progress.ridge, 1e-3)
    progress.earlier_height = progress.height


@step_of_kernel
def _needs_new_hessian(search: Search, h: Curvature, point: Array) -> bool:
    progress = search.progress[0]
    if progress.stale or progress.walled or progress.was_walled:  # one that was taken at a wall is stiff across it
        return True
    for i in range(len(point)):
        if h.pinned[i] and not search.held[i]:
            bound = search.lower[i] if search.slope[i] > 0.0 else search.upper[i]
            is_inside = search.lower[i] < point[i] < search.upper[i]  # a borrowed one was pinned at another point
            if is_inside or (search.slope[i] != 0.0 and point[i] != bound):
                return True
    if progress.near and not progress.exact:  # the exact one was not positive definite, and would fail again
        return bool(progress.age >= len(search.history))
    return bool(progress.age >= progress.patience)


@step_of_kernel
def _set_margins(state: State, search: Search, h: Curvature, point: Array) -> None:
    """How far the step may go towards each bound and, with a fresh Hessian, towards each wall."""
    size, fresh = len(point), search.progress[0].fresh
    for i in range(size):
        # A local parameter is so weakly coupled that, once it presses on its bound, the step need not solve for it.
        is_local = i >= len(h.dense)
        presses = not fresh and is_local and point[i] <= search.lower[i] and search.slope[i] > 0.0
        search.resting[i] = h.pinned[i] or presses
        if search.resting[i]:
            search.margins[i], search.margins[size + i] = math.inf, math.inf
        else:
            search.margins[i], search.margins[size + i] = point[i] - search.lower[i], search.upper[i] - point[i]
    if fresh:
        for row in range(len(state.expected)):
            search.margins[2 * size + row] = state.expected[row] if search.penalties[row] > 0.0 else math.inf


@step_of_kernel
def _note_walls(search: Search) -> None:
    """Keep the force of each wall that the step meets, and its penalty above that force."""
    progress = search.progress[0]
    clear(search.multipliers)
    for i in range(progress.active):
        row = search.active[i] - 2 * len(search.step)
        if row >= 0:
            progress.walled = True
            search.multipliers[row] = search.active_forces[i]
            search.penalties[row] = max(2.0 * search.multipliers[row], 1.0 + 0.5 * search.penalties[row])


@kernel
def _is_negligible(progress: ProgressRecord) -> bool:
    """Whether the step promises less than the tolerance, than the ridge can resolve, or than rounding hides."""
    least = max(progress.tolerance, min(10 * progress.ridge, 0.9 * NOISE)) + 1e-15 * abs(progress.height)
    return bool(abs(progress.gain) < least and progress.violation == 0.0)


@step_of_kernel
def _accept(search: Search, point: Array) -> None:
    """Go to the trial point. The move s, with the gradient's change y, joins the BFGS history if s.y is positive."""
    progress, size = search.progress[0], len(point)
    shift, change = search.history[progress.pairs, :size], search.history[progress.pairs, size : 2 * size]
    for i in range(size):
        shift[i] = search.trial[i] - point[i]
        change[i] = 0.0 if search.resting[i] else search.trial_slope[i] - search.slope[i]
    bend = dot(shift, change)
    if bend > -1e-4 * dot(shift, search.slope) > 0.0:
        rescale(shift, 1.0 / math.sqrt(bend))
        rescale(change, 1.0 / math.sqrt(bend))
        progress.pairs += 1
    progress.stale = progress.pairs == len(search.history)
    progress.failures = 0
    set_scaled(point, 1.0, search.trial)
    set_scaled(search.slope, 1.0, search.trial_slope)


@kernel
def _is_noise(progress: ProgressRecord) -> bool:
    return bool(abs(progress.gain) < NOISE + RELATIVE_NOISE * abs(progress.height))


@kernel
def _is_at_rest(progress: ProgressRecord) -> bool:
    return bool(_is_noise(progress) and progress.violation == 0.0)


@kernel
def _is_quick_minimum(progress: ProgressRecord) -> bool:
    """A quick fit trusts the Hessian that it has, unless that has just failed it."""
    return _is_at_rest(progress) and not (progress.careful or progress.stale or progress.walled or progress.was_walled)


@kernel
def _is_checked_minimum(progress: ProgressRecord) -> bool:
    """A Hessian of this very point shows no gain. At a wall it must do so twice, since the wall's force enters it."""
    is_at_wall = progress.walled or progress.was_walled
    return _is_at_rest(progress) and progress.fresh and progress.near and (progress.failures > 1 or not is_at_wall)


@kernel
def _try_again(progress: ProgressRecord) -> bool:
    """After a step that gained nothing: ask for a new Hessian, later with a larger ridge, and at last give up."""
    if not _is_at_rest(progress):
        if progress.failures > 2 and progress.ridge < 1e-4 and progress.violation == 0.0:
            progress.ridge, progress.failures = 1e3 * progress.ridge, 0
        elif progress.failures > 3:
            return False
    progress.stale = True
    # The gain chooses the next Hessian: Fisher's if the exact one has just failed, and else the exact one.
    exact_has_failed = progress.near and not _is_noise(progress)
    progress.gain = math.inf if exact_has_failed else 0.0
    return True


@kernel
def descend(
    model: Packed,
    state: State,
    search: Search,
    own: Curvature,
    shared: Curvature,
    point: Array,
    data: Array,
) -> tuple[float, int]:
    """After `begin`, move `point` to a minimum, and give -ln L and a status. Its gradient is left in `search.slope`.

    A careful fit ends on the exact Hessian, which is left in `own`.
    """
    progress = search.progress[0]
    for row in range(len(model.rows)):
        has_wall = data[row] == 0.0 and model.rows[row].cost == Cost.POISSON
        search.penalties[row] = FIRST_PENALTY if has_wall else 0.0
    progress.height = value(model, state, point, data, progress.floor)
    if not abs(progress.height) < math.inf:
        return math.inf, Status.INFEASIBLE.value
    gradient(model, state, point, search.slope)

    for count in range(MAX_STEPS):
        progress.violation = violation_of(model, state, search)
        if progress.violation > 0.0:
            progress.walled = True
        elif count % CREEP == 0:
            _watch_for_creep(progress)

        # The Hessian H
        h = shared if progress.borrowed else own
        progress.fresh = _needs_new_hessian(search, h, point)
        if progress.fresh:
            progress.near = progress.gain < NEAR or _is_noise(progress)
            exact = progress.near and progress.ridge == RIDGE
            h = own
            progress.exact = refresh(model, state, search, h, point, data, progress.floor, exact, progress.ridge)
            progress.borrowed, progress.stale, progress.pairs, progress.age = False, False, 0, 0

        # The step s: the minimum of g.s + s.H s / 2 within the bounds and walls
        _set_margins(state, search, h, point)
        find_step(model, state, search, h)
        progress.age += max(progress.active, 1)
        progress.was_walled, progress.walled = progress.walled, False
        if progress.fresh:
            _note_walls(search)
            progress.violation = violation_of(model, state, search)
        progress.gain = progress.violation - dot(search.slope, search.step)
        if not abs(progress.gain) < math.inf:
            break

        if has_rolled_back(search, h, point):
            set_scaled(point, 1.0, search.rival)
            return progress.rival_height, Status.CONVERGED.value
        if is_hopeless(progress):
            return progress.height, Status.CONVERGED.value
        if not _is_negligible(progress) and line_search(model, state, search, h, point, data):
            gradient(model, state, search.trial, search.trial_slope)
            _accept(search, point)
            continue

        progress.failures += 1
        if _is_quick_minimum(progress):  # the last step is too small to test, but it sharpens the point for free
            move(search, point, 1.0)
            set_scaled(point, 1.0, search.trial)
            return progress.height - 0.5 * progress.gain, Status.CONVERGED.value
        if _is_checked_minimum(progress):
            is_flat = progress.careful and not progress.exact
            return progress.height, Status.FLAT.value if is_flat else Status.CONVERGED.value
        if not _try_again(progress):
            break

    if violation_of(model, state, search) > 0.0:
        return math.inf, Status.INFEASIBLE.value
    return progress.height, Status.STALLED.value

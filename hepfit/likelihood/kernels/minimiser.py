"""A bounded second-order minimiser.

It is Newton's method with a lazy Hessian: between factorisations, BFGS corrects the last one. A new one
is taken when corrections have cost as much as it would, when a step goes badly, and at every step while
a row's prediction rests on zero. It is the Fisher form far from the minimum, and wherever the exact form
is not positive definite.
"""

import math

from hepfit.likelihood.kernels.algebra import clear, dot, set_scaled
from hepfit.likelihood.kernels.compiler import kernel
from hepfit.likelihood.kernels.curvature import curvature
from hepfit.likelihood.kernels.factor import factorise
from hepfit.likelihood.kernels.step import ZERO_YIELD, find_step
from hepfit.likelihood.kernels.value import gradient, value
from hepfit.likelihood.layout import Batch, Cost, Curvature, Packed, Search, State, Status
from hepfit.results import Array

MAX_STEPS = 3000
RIDGE = 1e-12
"""Added to the Fisher form's diagonal, relatively. It rises where flat directions send steps astray."""
CREEP = 100
"""A fit that gains less than `NOISE` a step over this many steps is on the floor of a flat valley."""
NEAR = 0.5
"""Below this expected gain in -ln L the exact Hessian is used."""
NOISE = 1e-6
"""A gain below this that no line search can realise is rounding noise."""


@kernel
def refresh(
    model: Packed,
    state: State,
    search: Search,
    h: Curvature,
    batch: Batch,
    point: Array,
    data: Array,
    floor: float,
    exact: bool,
    ridge: float,
) -> bool:
    """Pin what presses on a bound, and factorise the Hessian. Returns whether it is the exact one."""
    pressure = search.vectors[5]
    for r in range(len(model.rows)):
        if search.multipliers[r] > 0.0:
            state.slopes[r] = 1.0 - search.multipliers[r]
        elif search.penalties[r] > 0.0 and state.expected[r] < -ZERO_YIELD * model.rows[r].size:
            state.slopes[r] = 1.0 - search.penalties[r]
    gradient(model, state, point, pressure)
    for i in range(len(point)):
        at_lower, at_upper = point[i] <= batch.lower[i], point[i] >= batch.upper[i]
        h.pinned[i] = batch.held[i] or (at_lower and pressure[i] > 1e-9) or (at_upper and pressure[i] < -1e-9)
    while True:
        curvature(model, state, h, point, data, floor, exact, search.multipliers)
        if factorise(model, state, h, 0.0 if exact else ridge) or ridge > 1.0:
            return exact
        if not exact:
            ridge *= 1e3
        exact = ridge < 0.0


@kernel
def _violation(model: Packed, state: State, search: Search) -> float:
    """The penalty for negative predictions in rows without events."""
    total = 0.0
    for r in range(len(model.rows)):
        if state.expected[r] < 0.0 and search.penalties[r] > 0.0:
            total += search.penalties[r] * max(-state.expected[r] - ZERO_YIELD * model.rows[r].size, 0.0)
    return total


@kernel
def _move(batch: Batch, point: Array, length: float, step: Array, trial: Array) -> None:
    """trial = point + length * step, within the bounds, and exactly on one that it reaches."""
    for i in range(len(point)):
        moved, slack = point[i] + length * step[i], 1e-12 * abs(step[i])
        if batch.held[i]:
            trial[i] = point[i]
        elif moved <= batch.lower[i] + slack:
            trial[i] = batch.lower[i]
        else:
            trial[i] = batch.upper[i] if moved >= batch.upper[i] - slack else moved


@kernel
def _remember(search: Search, pairs: int, point: Array, trial: Array, slope: Array, new_slope: Array) -> int:
    """Add a move to the BFGS history, if the curvature along it is positive. Returns the history's length."""
    size = len(point)
    move, change = search.history[pairs, :size], search.history[pairs, size : 2 * size]
    for i in range(size):
        move[i] = trial[i] - point[i]
        change[i] = 0.0 if search.resting[i] else new_slope[i] - slope[i]
    bend = dot(move, change)
    if not bend > -1e-4 * dot(move, slope) > 0.0:
        return pairs
    set_scaled(move, 1.0 / math.sqrt(bend), move)
    set_scaled(change, 1.0 / math.sqrt(bend), change)
    return pairs + 1


@kernel
def descend(
    model: Packed,
    state: State,
    search: Search,
    own: Curvature,
    shared: Curvature,
    batch: Batch,
    point: Array,
    data: Array,
    floor: float,
    patience: int,
    use_shared: bool,
) -> tuple[float, int]:
    """Move `point` to a minimum. Its gradient is left in `search.vectors[0]`.

    Without a shared start the fit is a careful one: it ends on the exact Hessian, left in `own`.
    """
    size, rows = len(point), len(model.rows)
    slope, new_slope, step = search.vectors[0], search.vectors[1], search.vectors[2]
    trial, correction, margins = search.vectors[3], search.vectors[4], search.margins
    careful = not use_shared
    tolerance = 1e-10 if careful else 2e-8
    clear(search.multipliers)
    for r in range(rows):
        search.penalties[r] = 2.0 if data[r] == 0.0 and model.rows[r].cost == Cost.POISSON else 0.0
    height = value(model, state, point, data, floor)
    if not abs(height) < math.inf:
        return math.inf, Status.INFEASIBLE.value
    gradient(model, state, point, slope)

    stale, walled, exact, near = not use_shared, False, False, False
    pairs, age, settled, gain = size * 0, 0, 0, math.inf
    ridge, earlier = RIDGE, math.inf
    for count in range(MAX_STEPS):
        if count % CREEP == 0 and _violation(model, state, search) == 0.0:
            if earlier - height < CREEP * NOISE:
                ridge = min(1e3 * ridge, 1e-3)
            earlier = height
        h = shared if use_shared else own
        violation = _violation(model, state, search)
        walled |= violation > 0.0
        for i in range(size if not stale else 0):
            if h.pinned[i] and not batch.held[i]:
                stale |= slope[i] < 0.0 if point[i] <= batch.lower[i] else slope[i] > 0.0
        fresh = stale or walled or age >= (patience if exact or not near else len(search.history))
        if fresh:
            near = gain < NEAR
            exact = refresh(model, state, search, own, batch, point, data, floor, near and ridge == RIDGE, ridge)
            h, use_shared, stale, pairs, age = own, False, False, 0, 0

        for i in range(size):
            pressed = not fresh and i >= len(h.dense) and point[i] <= batch.lower[i] and slope[i] > 0.0
            search.resting[i] = h.pinned[i] or pressed  # so weakly coupled that the step need not solve for it
            margins[i] = math.inf if search.resting[i] else point[i] - batch.lower[i]
            margins[size + i] = math.inf if search.resting[i] else batch.upper[i] - point[i]
        for r in range(rows if fresh else 0):
            margins[2 * size + r] = state.expected[r] if search.penalties[r] > 0.0 else math.inf
        active = find_step(model, state, search, h, pairs, fresh, slope, step)
        age += 1 + active // 2
        was_walled, walled = walled, False
        if fresh:
            clear(search.multipliers)
            for i in range(active):
                r = search.active[i] - 2 * size
                if r >= 0:
                    walled, search.multipliers[r] = True, search.active_forces[0, i]
                    search.penalties[r] = max(2.0 * search.multipliers[r], 1.0 + 0.5 * search.penalties[r])
            violation = _violation(model, state, search)

        gain = violation - dot(slope, step)
        if not abs(gain) < math.inf:
            break
        stuck = abs(gain) < max(tolerance, min(10 * ridge, 0.9 * NOISE)) + 1e-15 * abs(height) and violation == 0.0
        merit, length, corrected = height + violation, 1.0, not walled
        new_height, best, growing = height, 0.0, True
        while not stuck:
            _move(batch, point, length, step, trial)
            new_height = value(model, state, trial, data, floor)
            new_violation = _violation(model, state, search)
            drop = merit - new_height - new_violation
            if best > 0.0 and not drop > best:  # the doubled step went too far
                length, best, growing = 0.5 * length, 0.0, False
            elif new_violation < 0.5 * violation and drop > -tolerance:
                break
            elif drop > 1e-4 * length * abs(gain) and (fresh or new_violation == 0.0):
                if not (growing and drop > 0.85 * length * gain and length < 1e3 and active == 0):
                    break
                length, best = 2.0 * length, drop
            elif not corrected and new_violation > 0.0:  # curved rows: aim again, with their true values
                corrected = True
                for i in range(active):
                    r = search.active[i] - 2 * size
                    if r >= 0:
                        margins[2 * size + r] += state.expected[r]
                set_scaled(correction, 1.0, step)
                find_step(model, state, search, h, pairs, fresh, slope, step)
                growing = False
            elif corrected and walled and length == 1.0 and not growing:
                set_scaled(step, 1.0, correction)
                length = 0.5
            else:
                shortfall = 0.5 * length * gain / (length * gain - drop)
                length *= min(shortfall, 0.5) if shortfall > 0.2 else 0.2
                growing = False
                if length * abs(gain) < 0.1 * tolerance or (not fresh and (new_violation > 0.0 or length < 0.02)):
                    stuck, stale = True, True
                    walled |= new_violation > 0.0
                    height = value(model, state, point, data, floor)

        if stuck:
            settled += 1
            if abs(gain) < NOISE and violation == 0.0:
                if (fresh and near and (settled > 1 or not (walled or was_walled))) or not (careful or stale or walled):
                    if not (careful or stale or walled):  # too small to test, but it sharpens the point for free
                        _move(batch, point, 1.0, step, trial)
                        set_scaled(point, 1.0, trial)
                        height -= 0.5 * gain
                    return height, (Status.CONVERGED if exact or not careful else Status.FLAT).value
            elif settled > 2 and ridge < 1e-4 and violation == 0.0:
                ridge, settled = 1e3 * ridge, 0
            elif settled > 3:
                break
            stale, gain = True, 0.0 if abs(gain) < NOISE or not near else math.inf
            continue
        settled = 0
        gradient(model, state, trial, new_slope)
        pairs = _remember(search, pairs, point, trial, slope, new_slope)
        stale = pairs == len(search.history)
        height = new_height
        set_scaled(point, 1.0, trial)
        set_scaled(slope, 1.0, new_slope)
    if _violation(model, state, search) > 0.0:
        return math.inf, Status.INFEASIBLE.value
    return height, Status.STALLED.value

"""The minimiser's step: the minimum of a quadratic model within the constraints.

Constraints are the parameters' bounds and, linearised, v >= 0 in rows without events. They are met by
the dual active-set method of Goldfarb and Idnani (Math. Programming 27 (1983) 1), which needs only
products with the inverse Hessian. With P parameters, constraint i < P is a lower bound, i < 2P an
upper bound, and 2P + r is row r.
"""

import math

import numpy as np

from hepfit.likelihood.kernels.algebra import add_scaled, clear, dot, set_scaled
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.factor import solve
from hepfit.likelihood.layout import Curvature, Packed, Search, State
from hepfit.results import Array

ZERO_YIELD = 1e-10
"""A prediction within this fraction of its nominal size is zero."""


@step_of_kernel
def _apply_inverse(model: Packed, state: State, h: Curvature, history: Array, resting: Array, x: Array) -> None:
    """x <- B^-1 x, where B is H updated by BFGS with the pairs in `history`. Resting parameters stay put.

    A line of it holds a move s and the gradient's change y, both over sqrt(s.y), then one spare number.
    """
    size = len(x)
    for i in range(size):
        x[i] = 0.0 if resting[i] else x[i]
    for i in range(len(history) - 1, -1, -1):
        history[i, 2 * size] = dot(x, history[i])
        add_scaled(x, -history[i, 2 * size], history[i, size:])
    solve(model, state, h, x)
    for i in range(len(history)):
        add_scaled(x, history[i, 2 * size] - dot(x, history[i, size:]), history[i])
    for i in range(size):
        x[i] = 0.0 if resting[i] else x[i]


@kernel
def _along(model: Packed, state: State, constraint: int, vector: Array, adding: np.bool_) -> float:
    """A constraint's inward normal times the vector. If `adding`, the normal is added to the vector first."""
    size = len(vector)
    if constraint < 2 * size:
        i, sign = (constraint, 1.0) if constraint < size else (constraint - size, -1.0)
        vector[i] += sign * adding
        return float(sign * vector[i])
    row = model.rows[constraint - 2 * size]
    channel = model.channels[row.channel]
    line = state.jacobian[channel.jacobian + (constraint - 2 * size - channel.row) * channel.columns :]
    total = 0.0
    for j in range(channel.columns + row.locals):
        i = model.columns[channel.column + j] if j < channel.columns else row.local + j - channel.columns
        slope = line[j] if j < channel.columns else state.local_jacobian[i]
        vector[i] += slope * adding
        total += slope * vector[i]
    return total


@step_of_kernel
def _most_violated(model: Packed, state: State, margins: Array, step: Array, with_rows: bool) -> tuple[int, float]:
    """The constraint that the step breaks worst, bounds first, and by how much; or -1."""
    size = len(step)
    worst, score, amount = -1, 1e-13, 0.0
    for i in range(size):
        below, above = -margins[i] - step[i], step[i] - margins[size + i]
        if max(below, above) > score:
            worst, score, amount = i if below > above else size + i, max(below, above), max(below, above)
    if with_rows and worst < 0:
        score = 0.1 * ZERO_YIELD
        for r in range(len(model.rows)):
            if margins[2 * size + r] < math.inf:
                below = -margins[2 * size + r] - _along(model, state, 2 * size + r, step, np.bool_(False))
                if below > score * model.rows[r].size:
                    worst, score, amount = 2 * size + r, below / model.rows[r].size, below
    return worst, amount


@kernel
def _drop(search: Search, which: int, count: int) -> None:
    """Take a constraint out of the active set, and put the last one in its place."""
    inverse, last = search.active_inverse, count - 1
    for i in range(count):
        if i != which:
            add_scaled(inverse[i, :count], -inverse[i, which] / inverse[which, which], inverse[which])
    for i in range(count):
        inverse[which, i] = inverse[last, i]
    for i in range(count):
        inverse[i, which] = inverse[i, last]
    search.active[which] = search.active[last]
    search.active_forces[0, which] = search.active_forces[0, last]
    set_scaled(search.active_directions[which], 1.0, search.active_directions[last])


@kernel
def find_step(
    model: Packed,
    state: State,
    search: Search,
    h: Curvature,
    pairs: int,
    with_rows: bool,
    slope: Array,
    step: Array,
) -> int:
    """The best step that keeps `search.margins` non-negative. Returns how many constraints are active."""
    history, inverse, size = search.history[:pairs], search.active_inverse, len(step)
    forces, overlaps, shifts = search.active_forces[0], search.active_forces[1], search.active_forces[2]
    set_scaled(step, -1.0, slope)
    _apply_inverse(model, state, h, history, search.resting, step)
    count = 0
    for _ in range(3 * len(inverse)):
        new, violation = _most_violated(model, state, search.margins, step, with_rows)
        if new < 0 or count == len(inverse):
            break
        direction, force = search.active_directions[len(inverse)], 0.0
        clear(direction)
        _along(model, state, new, direction, np.bool_(True))
        _apply_inverse(model, state, h, history, search.resting, direction)
        reach = _along(model, state, new, direction, np.bool_(False))
        while True:
            for i in range(count):
                overlaps[i] = _along(model, state, search.active[i], direction, np.bool_(False))
            blocking, length = -1, math.inf
            for i in range(count):
                shifts[i] = dot(overlaps[:count], inverse[i])
                if shifts[i] > 0.0 and forces[i] / shifts[i] < length:
                    blocking, length = i, forces[i] / shifts[i]
            room = reach - dot(overlaps[:count], shifts)
            if room > 1e-11 * reach and violation / room <= length:
                blocking, length = -1, violation / room
            if length == math.inf:
                return count
            add_scaled(step, length, direction)
            for i in range(count):
                add_scaled(step, -length * shifts[i], search.active_directions[i])
                forces[i] -= length * shifts[i]
            force += length
            violation -= length * room
            if blocking < 0:
                break
            _drop(search, blocking, count)
            count -= 1
        for i in range(count):
            add_scaled(inverse[i, :count], shifts[i] / room, shifts)
            inverse[i, count] = inverse[count, i] = -shifts[i] / room
        inverse[count, count], forces[count], search.active[count] = 1.0 / room, force, new
        set_scaled(search.active_directions[count], 1.0, direction)
        count += 1
        for i in range(count):  # land on active bounds exactly
            if search.active[i] < 2 * size:
                margin = search.margins[search.active[i]]
                step[search.active[i] % size] = -margin if search.active[i] < size else margin
    return count

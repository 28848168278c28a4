"""The minimiser's step: the minimum of a quadratic model within the constraints.

Constraints are the parameters' bounds and, linearised, v >= 0 in rows without events. They are met by
the dual active-set method of Goldfarb and Idnani (Math. Programming 27 (1983) 1), which needs only
products with the inverse Hessian. With P parameters, constraint i < P is a lower bound, i < 2P an
upper bound, and 2P + r is row r.

B is the Hessian with its BFGS corrections, n a constraint's inward normal, and N holds those of the active ones. A new
constraint pushes with a rising force t until it is met. The active ones stay met if their forces fall by t r:

    overlaps q = N' B^-1 n        reliefs r = (N' B^-1 N)^-1 q        step += t B^-1 (n - N r)

The step then moves along n by t * room, with room = n' B^-1 n - q.r. A constraint whose force reaches 0 is dropped.
"""

import math

from hepfit.likelihood.kernels.algebra import add_scaled, clear, dot, set_scaled
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.minimiser.factor import solve
from hepfit.likelihood.layout import ABSENT, Curvature, Packed, Search, State
from hepfit.results import Array

ZERO_YIELD = 1e-10
"""A prediction within this fraction of its nominal size is zero."""
BOUND_SLACK = 1e-13
"""A step that passes a bound by less than this many sigma meets it."""
WALL_SLACK = 0.1 * ZERO_YIELD
"""The same for a wall, as a fraction of its row's nominal size."""
DEPENDENT = 1e-11
"""A constraint that has less than this fraction of its room left is a combination of the active ones."""
ROUNDS = 3
"""How many constraints may be added in all, for each place in the active set."""


@step_of_kernel
def _apply_inverse(model: Packed, state: State, search: Search, h: Curvature, x: Array) -> None:
    """x <- B^-1 x, by the two loops of limited-memory BFGS. Resting parameters stay put."""
    size, pairs = len(x), search.progress[0].pairs
    spare = 2 * size
    for i in range(size):
        x[i] = 0.0 if search.resting[i] else x[i]
    for i in range(pairs - 1, -1, -1):
        move, change = search.history[i], search.history[i, size:]
        search.history[i, spare] = dot(x, move)
        add_scaled(x, -search.history[i, spare], change)
    solve(model, state, h, x)
    for i in range(pairs):
        move, change = search.history[i], search.history[i, size:]
        add_scaled(x, search.history[i, spare] - dot(x, change), move)
    for i in range(size):
        x[i] = 0.0 if search.resting[i] else x[i]


@step_of_kernel
def _set_normal(model: Packed, state: State, constraint: int, normal: Array) -> None:
    """n. That of a wall is its row's gradient."""
    size = len(normal)
    clear(normal)
    if constraint < size:
        normal[constraint] = 1.0
    elif constraint < 2 * size:
        normal[constraint - size] = -1.0
    else:
        r = constraint - 2 * size
        row = model.rows[r]
        channel = model.channels[row.channel]
        line = channel.jacobian + (r - channel.row) * channel.columns
        for j in range(channel.columns):
            normal[model.columns[channel.column + j]] = state.jacobian[line + j]
        for p in range(row.local, row.local + row.locals):
            normal[p] = state.local_jacobian[p]


@step_of_kernel
def _along(model: Packed, state: State, constraint: int, vector: Array) -> float:
    """n . vector, over the elements of n that are not zero."""
    size = len(vector)
    if constraint < size:
        return float(vector[constraint])
    if constraint < 2 * size:
        return float(-vector[constraint - size])
    r = constraint - 2 * size
    row = model.rows[r]
    channel = model.channels[row.channel]
    line = channel.jacobian + (r - channel.row) * channel.columns
    total = 0.0
    for j in range(channel.columns):
        total += state.jacobian[line + j] * vector[model.columns[channel.column + j]]
    for p in range(row.local, row.local + row.locals):
        total += state.local_jacobian[p] * vector[p]
    return total


@step_of_kernel
def _most_violated(model: Packed, state: State, search: Search, h: Curvature) -> tuple[int, float]:
    """The constraint that the step breaks worst, or `ABSENT`, and by how much.

    Bounds come first. Walls count only with a fresh Hessian, since their normals are taken with it.
    """
    step, margins, size = search.step, search.margins, len(search.step)
    worst, violation, in_sigmas = ABSENT, 0.0, BOUND_SLACK
    for i in range(size):
        below, above = -margins[i] - step[i], step[i] - margins[size + i]
        beyond = max(below, above)
        if beyond > 0.0 and beyond * math.sqrt(h.diagonal[i]) > in_sigmas:
            worst = i if below > above else size + i
            violation, in_sigmas = beyond, beyond * math.sqrt(h.diagonal[i])
    if worst != ABSENT or not search.progress[0].fresh:
        return worst, violation

    relative_violation = WALL_SLACK
    for r in range(len(model.rows)):
        wall = 2 * size + r
        if margins[wall] < math.inf:
            below = -margins[wall] - _along(model, state, wall, step)
            if below > relative_violation * model.rows[r].size:
                worst, violation = wall, below
                relative_violation = below / model.rows[r].size
    return worst, violation


@step_of_kernel
def _set_reliefs(search: Search) -> float:
    """r = (N' B^-1 N)^-1 q. Returns q.r."""
    overlaps = search.overlaps[: search.progress[0].active]
    for i in range(len(overlaps)):
        search.reliefs[i] = dot(overlaps, search.active_inverse[i])
    return dot(overlaps, search.reliefs)


@step_of_kernel
def _first_relieved(search: Search) -> tuple[int, float]:
    """The place of the active constraint whose force first reaches 0, or `ABSENT`, and the t at which it does."""
    first, push = ABSENT, math.inf
    for i in range(search.progress[0].active):
        if search.reliefs[i] > 0.0 and search.active_forces[i] / search.reliefs[i] < push:
            first, push = i, search.active_forces[i] / search.reliefs[i]
    return first, push


@step_of_kernel
def _push(search: Search, direction: Array, push: float) -> None:
    """step += t B^-1 (n - N r), and the active forces fall by t r."""
    add_scaled(search.step, push, direction)
    for i in range(search.progress[0].active):
        add_scaled(search.step, -push * search.reliefs[i], search.active_directions[i])
        search.active_forces[i] -= push * search.reliefs[i]


@kernel
def _drop(search: Search, place: int) -> None:
    """Take a constraint out of the active set, and put the last one in its place."""
    progress, inverse = search.progress[0], search.active_inverse
    count, last = progress.active, progress.active - 1
    for i in range(count):
        if i != place:
            add_scaled(inverse[i, :count], -inverse[i, place] / inverse[place, place], inverse[place])
    for i in range(count):
        inverse[place, i] = inverse[last, i]
    for i in range(count):
        inverse[i, place] = inverse[i, last]
    search.active[place] = search.active[last]
    search.active_forces[place] = search.active_forces[last]
    set_scaled(search.active_directions[place], 1.0, search.active_directions[last])
    progress.active -= 1


@step_of_kernel
def _activate(search: Search, constraint: int, direction: Array, force: float, room: float) -> None:
    """Add a constraint to the active set. The inverse M becomes [[M + r r' / room, -r / room], [., 1 / room]]."""
    progress, inverse, reliefs = search.progress[0], search.active_inverse, search.reliefs
    last = progress.active
    for i in range(last):
        add_scaled(inverse[i, :last], reliefs[i] / room, reliefs)
        inverse[i, last] = inverse[last, i] = -reliefs[i] / room
    inverse[last, last] = 1.0 / room
    search.active[last] = constraint
    search.active_forces[last] = force
    set_scaled(search.active_directions[last], 1.0, direction)
    progress.active += 1


@step_of_kernel
def _land_on_bounds(search: Search) -> None:
    """Exactly, where rounding has left the step beside an active one."""
    size = len(search.step)
    for i in range(search.progress[0].active):
        constraint = search.active[i]
        if constraint < size:
            search.step[constraint] = -search.margins[constraint]
        elif constraint < 2 * size:
            search.step[constraint - size] = search.margins[constraint]


@kernel
def find_step(model: Packed, state: State, search: Search, h: Curvature) -> None:
    """Set `search.step` to the best step that keeps `search.margins` non-negative, and note the active constraints."""
    progress, capacity = search.progress[0], len(search.active)
    progress.active = 0
    set_scaled(search.step, -1.0, search.slope)
    _apply_inverse(model, state, search, h, search.step)
    for _ in range(ROUNDS * capacity):
        constraint, violation = _most_violated(model, state, search, h)
        if constraint == ABSENT or progress.active == capacity:
            return

        # B^-1 n
        direction = search.active_directions[capacity]
        _set_normal(model, state, constraint, direction)
        _apply_inverse(model, state, search, h, direction)
        whole_room = _along(model, state, constraint, direction)

        # Push until the constraint is met, and drop those that are relieved on the way.
        force = 0.0
        while True:
            for i in range(progress.active):
                search.overlaps[i] = _along(model, state, search.active[i], direction)
            room = whole_room - _set_reliefs(search)
            relieved, push = _first_relieved(search)
            if room > DEPENDENT * whole_room and violation / room <= push:
                relieved, push = ABSENT, violation / room
            if push == math.inf:  # it cannot be met
                return
            _push(search, direction, push)
            force += push
            violation -= push * room
            if relieved == ABSENT:
                break
            _drop(search, relieved)
        _activate(search, constraint, direction, force, room)
        _land_on_bounds(search)

"""Rows whose prediction v is floored: without events they cost max(v, 0).

Below its floor a row costs nothing, and is left out of the data. Above, it is an ordinary row with a wall at zero. The
kink between can hold a force up to the cost's own slope. So a row goes below when its wall is pushed harder than that.
"""

import math

from hepfit.likelihood.kernels.algebra import set_scaled
from hepfit.likelihood.kernels.compiler import step_of_kernel
from hepfit.likelihood.kernels.minimiser.step import ZERO_YIELD
from hepfit.likelihood.layout import Packed, Search, State
from hepfit.results import Array

KINK_FORCE = 1.001
"""As a share of the cost's slope, with room for rounding."""


@step_of_kernel
def has_empty_floor(model: Packed, data: Array) -> bool:
    found = False
    for r in range(len(model.rows)):
        found |= model.rows[r].floored != 0 and data[r] == 0.0
    return found


@step_of_kernel
def leave_out_negative_rows(model: Packed, state: State, search: Search, data: Array) -> bool:
    """Set `search.data` for the point of the last `value`. Returns whether any row lies below its floor."""
    set_scaled(search.data, 1.0, data)
    is_any_below = False
    for r in range(len(model.rows)):
        if model.rows[r].floored and data[r] == 0.0 and state.expected[r] < -ZERO_YIELD * model.rows[r].size:
            search.data[r], is_any_below = math.nan, True
    return is_any_below


@step_of_kernel
def change_sides(model: Packed, state: State, search: Search, data: Array, failed: bool) -> bool:
    """After a descent, bring back the rows that have risen; or else let through those that are pushed too hard.

    A descent that has failed has no forces to go by, so all rows at their wall go through. Returns whether any changed.
    """
    has_changed = False
    for r in range(len(model.rows)):
        if data[r] == 0.0 and math.isnan(search.data[r]) and state.expected[r] > ZERO_YIELD * model.rows[r].size:
            search.data[r], has_changed = 0.0, True
    if has_changed:
        return True
    for r in range(len(model.rows)):
        row = model.rows[r]
        is_pushed = search.multipliers[r] * row.scale > KINK_FORCE
        is_stuck = failed and state.expected[r] < ZERO_YIELD * row.size
        if row.floored and search.data[r] == 0.0 and (is_pushed or is_stuck):
            search.data[r], has_changed = math.nan, True
    return has_changed

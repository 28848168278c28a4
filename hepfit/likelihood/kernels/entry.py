"""The one compiled function that Python calls. Each further one would add seconds of compile time."""

import math

import numpy as np

from hepfit.likelihood.kernels.addresses import address_of
from hepfit.likelihood.kernels.algebra import clear, set_scaled
from hepfit.likelihood.kernels.compiler import entry_point, kernel, part_of_kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.curvature import curvature
from hepfit.likelihood.kernels.evaluation.dips import find_dips
from hepfit.likelihood.kernels.evaluation.even_parts import even_slopes
from hepfit.likelihood.kernels.evaluation.value import gradient, value
from hepfit.likelihood.kernels.minimiser.descent import RIDGE, begin, descend, refresh
from hepfit.likelihood.kernels.minimiser.factor import invert_globals, invert_locals
from hepfit.likelihood.kernels.minimiser.floors import change_sides, has_empty_floor, leave_out_negative_rows
from hepfit.likelihood.layout import Curvature, FitBatch, Packed, Search, State, Status, Task
from hepfit.model.dataset import Mask
from hepfit.results import Array

SOFTNESSES = (0.0, 1e-1, 0.0, 1e-3, 0.0, 1e-6, 0.0)
"""A fit whose start is forbidden alternates between softened likelihoods and the true one."""
MOST_CHANGES = 100
"""How often, in one fit, rows may pass through their floors."""


@kernel
def _floored_value(model: Packed, state: State, search: Search, point: Array, data: Array) -> float:
    """-ln L. The data that it rests on are left in `search.data`."""
    height = value(model, state, point, data, 0.0)
    if leave_out_negative_rows(model, state, search, data):
        return value(model, state, point, search.data, 0.0)
    return height


@step_of_kernel
def _set_bounds(search: Search, lower: Array, upper: Array, held: Mask) -> None:
    for i in range(len(held)):
        search.lower[i], search.upper[i] = lower[i], upper[i]
        search.held[i] = held[i] or lower[i] == upper[i]


@part_of_kernel
def _fit(
    model: Packed,
    state: State,
    search: Search,
    own: Curvature,
    shared: Curvature,
    batch: FitBatch,
    i: int,
    patience: int,
    sharing: bool,
) -> None:
    """Descend from the batch's point i to the nearest minimum."""
    data, point = batch.data[i % len(batch.data)], batch.points[i]
    _set_bounds(search, batch.lower[i % len(batch.lower)], batch.upper[i % len(batch.upper)], batch.held)
    search.progress[0].rival_height = math.inf
    if len(batch.rivals):
        search.progress[0].rival_height = batch.rival_values[i]
        set_scaled(search.rival, 1.0, batch.rivals[i])
    set_scaled(search.data, 1.0, data)
    if has_empty_floor(model, data):
        _floored_value(model, state, search, point, data)
    height, status = math.inf, Status.STALLED.value
    for _ in range(MOST_CHANGES):
        for softness in SOFTNESSES:
            begin(search, softness, patience, sharing and softness == 0.0)
            height, status = descend(model, state, search, own, shared, point, search.data)
            if softness == 0.0 and status != Status.INFEASIBLE:
                break
        if not change_sides(model, state, search, data, status > Status.FLAT):
            break
        status = Status.STALLED.value
    batch.values[i], batch.statuses[i] = height, status
    set_scaled(batch.gradients[i], 1.0, search.slope)
    even_slopes(model, state, batch.even_slopes[i])
    find_dips(model, search, point, batch.even_slopes[i], batch.dips[i])


@entry_point
def run(
    task: int,
    patience: int,
    model: Packed,
    state: State,
    search: Search,
    own: Curvature,
    shared: Curvature,
    batch: FitBatch,
) -> None:
    """Do the task at each of the batch's points."""
    _run(
        task,
        patience,
        address_of(model),
        address_of(state),
        address_of(search),
        address_of(own),
        address_of(shared),
        batch,
    )


@part_of_kernel
def _run(
    task: int,
    patience: int,
    model: Packed,
    state: State,
    search: Search,
    own: Curvature,
    shared: Curvature,
    batch: FitBatch,
) -> None:
    if task == Task.INVERT:
        invert_locals(model, own, batch.points)
        return
    clear(search.multipliers)
    clear(search.penalties)
    reference, progress = batch.reference, search.progress[0]
    if len(reference.point):
        _set_bounds(search, reference.lower, reference.upper, reference.held)
        progress.can_borrow = abs(value(model, state, reference.point, reference.data, 0.0)) < math.inf
        if progress.can_borrow:
            refresh(model, state, search, shared, reference.point, reference.data, 0.0, np.bool_(False), RIDGE)
            if reference.is_for_many[0]:
                invert_globals(shared)

    for i in range(len(batch.points)):
        data, point = batch.data[i % len(batch.data)], batch.points[i]
        if task == Task.MINIMISE or task == Task.MINIMISE_QUICKLY:
            sharing = task == Task.MINIMISE_QUICKLY and progress.can_borrow
            _fit(model, state, search, own, shared, batch, i, patience, sharing)
        else:
            batch.values[i] = _floored_value(model, state, search, point, data)
            if len(batch.predictions):
                set_scaled(batch.predictions[i, : len(model.rows)], 1.0, state.expected)
                set_scaled(batch.predictions[i, len(model.rows) :], 1.0, state.sizes)
            if task != Task.VALUE:
                gradient(model, state, point, batch.gradients[i])
            if task == Task.HESSIAN or task == Task.FISHER:
                curvature(model, state, own, point, search.data, 0.0, task == Task.HESSIAN, search.multipliers)

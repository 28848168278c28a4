"""The one compiled function that Python calls. Each further one would add seconds of compile time."""

import math

import numpy as np

from hepfit.likelihood.kernels.algebra import clear, set_scaled
from hepfit.likelihood.kernels.compiler import entry_point, kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.curvature import curvature
from hepfit.likelihood.kernels.evaluation.value import gradient, value
from hepfit.likelihood.kernels.minimiser.descent import RIDGE, begin, descend, refresh
from hepfit.likelihood.kernels.minimiser.factor import invert_locals
from hepfit.likelihood.kernels.minimiser.valleys import find_valleys
from hepfit.likelihood.layout import Curvature, FitBatch, Packed, Search, State, Status, Task
from hepfit.results import Array

FLOORS = (0.0, 1e-1, 0.0, 1e-3, 0.0, 1e-6, 0.0)
"""A fit whose start is forbidden alternates between softened likelihoods and the true one."""
MOST_TRIES = 8
"""How many other valleys one fit tries."""
LOWER = 1e-6
"""Another minimum is a better one only if -ln L is lower by this much."""


@step_of_kernel
def _keep(search: Search, batch: FitBatch, i: int, height: float, status: int) -> None:
    """Make the end of the last descent the result of fit i."""
    batch.values[i] = height
    batch.statuses[i] = status
    set_scaled(batch.points[i], 1.0, search.candidate)
    set_scaled(batch.gradients[i], 1.0, search.slope)


@step_of_kernel
def _start_in_next_valley(search: Search, point: Array) -> bool:
    """The candidate is the point with one parameter moved to its other valley. False if none is left to try."""
    set_scaled(search.candidate, 1.0, point)
    for p in range(len(point)):
        if not math.isnan(search.valleys[p]):
            search.candidate[p] = search.valleys[p]
            search.valleys[p] = math.nan
            return True
    return False


@kernel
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
    """Descend from the batch's point i, and then again from any other valley that may be lower."""
    data, point = batch.data[i % len(batch.data)], batch.points[i]
    candidate = search.candidate
    set_scaled(candidate, 1.0, point)
    for floor in FLOORS:
        begin(search, floor, patience, sharing and floor == 0.0)
        height, status = descend(model, state, search, own, shared, batch, candidate, data)
        if floor == 0.0 and status != Status.INFEASIBLE:
            break
    _keep(search, batch, i, height, status)
    if status > Status.FLAT:
        return

    last_was_best = True
    for _ in range(MOST_TRIES):
        if last_was_best:
            find_valleys(model, state, batch, point, search.trial_slope, search.valleys)
        if not _start_in_next_valley(search, point):
            break
        begin(search, 0.0, patience, sharing)
        height, status = descend(model, state, search, own, shared, batch, candidate, data)
        last_was_best = status <= Status.FLAT and height < batch.values[i] - LOWER
        if last_was_best:
            _keep(search, batch, i, height, status)

    if not last_was_best and not sharing:  # a careful fit must end with its own Hessian in place
        set_scaled(candidate, 1.0, point)
        begin(search, 0.0, patience, sharing)
        height, status = descend(model, state, search, own, shared, batch, candidate, data)
        _keep(search, batch, i, height, status)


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
    if task == Task.INVERT:
        invert_locals(model, own, batch.points)
        return
    sharing = len(batch.reference) > 0
    clear(search.multipliers)
    clear(search.penalties)
    if sharing:
        data_size = len(state.slopes)
        data, point = batch.reference[:data_size], batch.reference[data_size:]
        sharing = abs(value(model, state, point, data, 0.0)) < math.inf
        if sharing:
            refresh(model, state, search, shared, batch, point, data, 0.0, np.bool_(False), RIDGE)

    for i in range(len(batch.points)):
        data, point = batch.data[i % len(batch.data)], batch.points[i]
        if task == Task.MINIMISE:
            _fit(model, state, search, own, shared, batch, i, patience, sharing)
        else:
            batch.values[i] = value(model, state, point, data, 0.0)
            if task != Task.VALUE:
                gradient(model, state, point, batch.gradients[i])
            if task == Task.HESSIAN or task == Task.FISHER:
                curvature(model, state, own, point, data, 0.0, task == Task.HESSIAN, search.multipliers)

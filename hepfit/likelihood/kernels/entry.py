"""The one compiled function that Python calls. Each further one would add seconds of compile time."""

import math

import numpy as np

from hepfit.likelihood.kernels.algebra import clear, set_scaled
from hepfit.likelihood.kernels.compiler import entry_point, kernel
from hepfit.likelihood.kernels.curvature import curvature
from hepfit.likelihood.kernels.factor import invert_locals
from hepfit.likelihood.kernels.minimiser import RIDGE, begin, descend, refresh
from hepfit.likelihood.kernels.valleys import find_valleys
from hepfit.likelihood.kernels.value import gradient, value
from hepfit.likelihood.layout import Batch, Curvature, Packed, Search, State, Status, Task

FLOORS = (0.0, 1e-1, 0.0, 1e-3, 0.0, 1e-6, 0.0)
"""A fit whose start is forbidden alternates between softened likelihoods and the true one."""
MOST_TRIES = 8


@kernel
def _fit(
    model: Packed,
    state: State,
    search: Search,
    own: Curvature,
    shared: Curvature,
    batch: Batch,
    i: int,
    patience: int,
    sharing: bool,
) -> None:
    """Descend from the batch's point i, and then again from any other valley that may be lower."""
    data, point = batch.data[i % len(batch.data)], batch.points[i]
    trial, valleys = search.candidate, search.valleys
    stage, tries, following, restoring = 0, 0, 0, False
    set_scaled(trial, 1.0, point)
    while True:
        floor = FLOORS[stage]
        begin(search, floor, patience, sharing and floor == 0.0)
        height, status = descend(model, state, search, own, shared, batch, trial, data)
        if not tries and (floor > 0.0 or status == Status.INFEASIBLE) and stage < len(FLOORS) - 1:
            stage += 1
            continue
        better = not tries or restoring or (status <= Status.FLAT and height < batch.values[i] - 1e-6)
        if better:
            batch.values[i], batch.statuses[i], following = height, status, 0
            set_scaled(point, 1.0, trial)
            set_scaled(batch.gradients[i], 1.0, search.slope)
            if restoring or status > Status.FLAT:
                return
            find_valleys(model, state, batch, point, search.trial_slope, valleys)
        while following < len(point) and math.isnan(valleys[following]):
            following += 1
        set_scaled(trial, 1.0, point)
        if following < len(point) and tries < MOST_TRIES:
            trial[following] = valleys[following]
            tries, following = tries + 1, following + 1
        elif better or sharing:
            return
        else:  # a careful fit must end with its own Hessian in place
            restoring = True


@entry_point
def run(
    task: int,
    patience: int,
    model: Packed,
    state: State,
    search: Search,
    own: Curvature,
    shared: Curvature,
    batch: Batch,
) -> None:
    """Do the task at each of the batch's points."""
    if task == Task.INVERT:
        invert_locals(model, own, batch.points)
        return
    sharing = len(batch.reference) > 0
    clear(search.multipliers)
    clear(search.penalties)
    if sharing:
        data, point = batch.reference[: batch.data.shape[1]], batch.reference[batch.data.shape[1] :]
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

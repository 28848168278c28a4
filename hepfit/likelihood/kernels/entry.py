"""The one compiled function that Python calls. Each further one would add seconds of compile time."""

import math

from hepfit.likelihood.kernels.algebra import clear, set_scaled
from hepfit.likelihood.kernels.compiler import entry_point
from hepfit.likelihood.kernels.curvature import curvature
from hepfit.likelihood.kernels.factor import invert_locals
from hepfit.likelihood.kernels.minimiser import descend, refresh
from hepfit.likelihood.kernels.value import gradient, value
from hepfit.likelihood.layout import Batch, Curvature, Packed, Search, State, Status, Task

FLOORS = (0.0, 1e-1, 0.0, 1e-3, 0.0, 1e-6, 0.0)
"""A fit whose start is forbidden alternates between softened likelihoods and the true one."""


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
            refresh(model, state, search, shared, batch, point, data, 0.0, not sharing)

    for i in range(len(batch.points)):
        data, point = batch.data[i % len(batch.data)], batch.points[i]
        if task == Task.MINIMISE:
            for floor in FLOORS:
                batch.values[i], batch.statuses[i] = descend(
                    model,
                    state,
                    search,
                    own,
                    shared,
                    batch,
                    point,
                    data,
                    floor,
                    patience,
                    sharing and floor == 0.0,
                )
                if floor == 0.0 and batch.statuses[i] != Status.INFEASIBLE:
                    break
            set_scaled(batch.gradients[i], 1.0, search.vectors[0])
        else:
            batch.values[i] = value(model, state, point, data, 0.0)
            if task != Task.VALUE:
                gradient(model, state, point, batch.gradients[i])
            if task == Task.HESSIAN or task == Task.FISHER:
                curvature(model, state, own, point, data, 0.0, task == Task.HESSIAN, search.multipliers)

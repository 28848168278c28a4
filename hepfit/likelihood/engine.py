"""Calling the kernels: their scratch arrays and their BLAS."""

import threading

import numpy as np

from hepfit.errors import HepfitError
from hepfit.likelihood.base import Bounds
from hepfit.likelihood.kernels.algebra import single_thread
from hepfit.likelihood.kernels.compiler import for_kernels
from hepfit.likelihood.kernels.entry import run
from hepfit.likelihood.layout import BLOCK, PROGRESS, Batch, Curvature, Packed, Search, State, Task
from hepfit.results import Array

MAX_ACTIVE = 200
"""The most constraints that one step solves for exactly. Any more bounds are met by projection."""
HISTORY = 40
_NOTHING = np.empty(0)
_NO_BOUNDS = Bounds(_NOTHING, _NOTHING, np.empty(0, dtype=bool))
_NO_LINES = np.empty((0, 0))
_NO_BATCH = Batch(_NO_LINES, _NO_LINES, *_NO_BOUNDS, _NOTHING, _NOTHING, _NO_LINES, np.empty(0, dtype=np.int64))


class Engine(threading.local):
    """A packed model with scratch arrays, of which each thread gets its own."""

    def __init__(self, model: Packed) -> None:
        self.model = model = Packed(*(a if a.flags.writeable else a.copy() for a in model))
        self._kernel_model = Packed(*map(for_kernels, model))
        channels, tapes = model.channels, model.tapes
        globals_, rows, cells = model.column_of.shape[1], len(model.rows), len(model.nominal)
        size = globals_ + int(channels["locals"].sum())
        width = int(channels["columns"].max())
        lines = (
            channels["rows"] + channels["samples"] * (1 + (channels["shifts"] > 0)) + channels["shifts"]
        ) * channels["columns"]
        active = min(size + 1, MAX_ACTIVE)
        self.state = State(
            registers=np.zeros((tapes["curvature_stop"].max(initial=0), BLOCK)),
            results=np.empty(((tapes["parameters"] + 1) * (tapes["parameters"] + 2) // 2 * (tapes["rows"] + 1)).sum()),
            tape_inputs=np.zeros((tapes["parameter"] + tapes["inputs"]).max(initial=0) + 1),
            norm_product=np.empty(len(model.samples)),
            norm_slopes=np.empty(len(model.norms)),
            sizes=np.empty(len(model.samples)),
            shapes=model.nominal.copy(),
            cell_factors=np.ones(cells),
            spreads=np.empty(len(model.shifts)),
            share_slopes=np.empty(len(model.shares)),
            expected=np.empty(rows),
            slopes=np.empty(rows + len(model.constraints)),
            size_slopes=np.empty(len(model.samples)),
            morph_weights=np.empty(2 * width),
            morph_slopes=np.empty(2 * len(model.morphs)),
            morph_gains=np.ones(cells),
            morph_bends=np.zeros(cells),
            even_slopes=np.empty(width),
            total_slopes=np.empty(width),
            jacobian=np.empty(lines.sum()),
            local_jacobian=np.empty(size),
            partners=np.empty(lines.max()),
            product=np.empty(width**2),
            vectors=np.empty((2, width)),
        )
        self.search = Search(
            progress=for_kernels(np.zeros(1, dtype=PROGRESS)),
            slope=np.zeros(size),
            step=np.zeros(size),
            trial=np.zeros(size),
            trial_slope=np.zeros(size),
            plain_step=np.zeros(size),
            pressure=np.zeros(size),
            candidate=np.zeros(size),
            valleys=np.zeros(size),
            history=np.empty((HISTORY, 2 * size + 1)),
            multipliers=np.zeros(rows),
            penalties=np.empty(rows),
            resting=np.zeros(size, dtype=np.bool_),
            margins=np.empty(2 * size + rows),
            active=np.empty(active, dtype=np.int64),
            active_forces=np.empty((3, active)),
            active_directions=np.empty((active + 1, size)),
            active_inverse=np.zeros((active, active)),
        )
        self.own, self.shared = (
            Curvature(
                dense=np.zeros((globals_, globals_)),
                coupling=np.empty((channels["locals"] * channels["columns"]).sum()),
                blocks=np.empty((model.rows["locals"] ** 2).sum()),
                pinned=np.zeros(size, dtype=np.bool_),
                diagonal=np.empty(size),
            )
            for _ in range(2)
        )
        self.patience = int(np.clip(globals_ // 3, 6, HISTORY - 5))
        """About how many gradients cost as much as a Hessian and its factor."""

    def __reduce__(self) -> tuple[type, tuple[Packed]]:
        return Engine, (self.model,)

    def evaluate(self, task: Task, points: Array, data: Array) -> Batch:
        """The value of -ln L, and what else the task asks for, at one or more points."""
        return self._run(task, _NO_BOUNDS, np.array(points, dtype=float, ndmin=2, order="C"), data, _NOTHING)

    def minimise(self, bounds: Bounds, starts: Array, data: Array, reference: Array = _NOTHING) -> Batch:
        """A fit from each start. With a reference they are quick ones, which share its curvature."""
        return self._run(Task.MINIMISE, bounds, np.ascontiguousarray(bounds.inside(starts)), data, reference)

    def invert_locals(self, width: int) -> Array:
        """The local parameters' lines of the last careful fit's inverse Hessian; see the kernel."""
        globals_ = len(self.own.dense)
        lines = np.zeros((len(self.own.pinned) - globals_, globals_ + width))
        if width:
            self._call(Task.INVERT, _NO_BATCH._replace(points=lines))
        return lines

    def row_gradient(self, index: int) -> Array:
        """A row's derivative by every parameter, where the last Hessian was taken."""
        row = self.model.rows[index]
        channel, local = (
            self.model.channels[row["channel"]],
            slice(row["local"], row["local"] + row["locals"]),
        )
        width, gradient = channel["columns"], np.zeros(len(self.own.pinned))
        line = self.state.jacobian[channel["jacobian"] + (index - channel["row"]) * width :][:width]
        gradient[self.model.columns[channel["column"] :][:width]] = line
        gradient[local] = self.state.local_jacobian[local]
        return gradient

    def _run(self, task: Task, bounds: Bounds, points: Array, data: Array, reference: Array) -> Batch:
        data = np.array(data, dtype=float, ndmin=2, order="C")
        if points.shape[1] != len(self.own.pinned) or data.shape[1] != len(self.state.slopes):
            raise HepfitError(f"points need {len(self.own.pinned)} numbers and data {len(self.state.slopes)}")
        count, (lower, upper, held) = len(points), map(np.array, bounds)
        results = np.empty(count), np.empty(points.shape), np.empty(count, dtype=np.int64)
        return self._call(task, Batch(data, points, lower, upper, held, np.array(reference), *results))

    def _call(self, task: Task, batch: Batch) -> Batch:
        """Every array must be a writable, contiguous one: any other kind would compile the kernels anew."""
        arguments = (
            task.value,
            self.patience,
            self._kernel_model,
            self.state,
            self.search,
            self.own,
            self.shared,
            batch,
        )
        with single_thread:
            run(*arguments)
        return batch

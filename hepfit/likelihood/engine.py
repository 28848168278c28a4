"""Calling the kernels: their scratch arrays and their BLAS."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.likelihood.base import Bounds
from hepfit.likelihood.kernels.algebra import single_thread
from hepfit.likelihood.kernels.compiler import for_kernels, load
from hepfit.likelihood.kernels.entry import run
from hepfit.likelihood.layout import (
    BLOCK,
    PROGRESS,
    ChannelRecord,
    Curvature,
    FitBatch,
    Packed,
    Reference,
    RowRecord,
    Search,
    State,
    Task,
)
from hepfit.results import Array

MAX_ACTIVE = 200
"""The most constraints that one step solves for exactly. Any more bounds are met by projection."""
HISTORY = 40
"""The most BFGS corrections to one Hessian."""
PARAMETERS_PER_GRADIENT = 3
"""A Hessian and its factor cost about as much as one gradient for every so many global parameters."""
LEAST_PATIENCE, MOST_PATIENCE = 6, HISTORY - 5

_NOTHING = np.empty(0)
_NO_LINES = np.empty((0, 0))
_NO_BOUNDS = Bounds(lower=_NOTHING, upper=_NOTHING, held=np.empty(0, dtype=bool))
_NO_REFERENCE = Reference(_NOTHING, _NOTHING, *_NO_BOUNDS, _NO_BOUNDS.held)


class Predictions(NamedTuple):
    """Each has a line for each of some points."""

    rows: Array
    sizes: Array
    """Of the samples."""


class Rivals(NamedTuple):
    """For each fit, a minimum that it has to beat. One that clearly will not is left unfinished."""

    points: Array
    twice_nll: Array


NO_RIVALS = Rivals(_NO_LINES, _NOTHING)


class Engine(threading.local):
    """A packed model with scratch arrays, of which each thread gets its own."""

    def __init__(self, model: Packed) -> None:
        self.model = Packed._make(array if array.flags.writeable else array.copy() for array in model)
        self._kernel_model = Packed._make(map(for_kernels, self.model))
        _, self._globals = model.column_of.shape
        self._parameters = self._globals + int(model.channels["locals"].sum())
        self.state = _new_state(model, self._parameters)
        self.search = _new_search(len(model.rows), len(model.constraints), self._parameters)
        self.own = _new_curvature(model, self._globals, self._parameters)
        self.shared = _new_curvature(model, self._globals, self._parameters)
        self._last_reference = b""
        """The bytes of the one whose curvature is in `shared`."""
        self.patience = int(np.clip(self._globals // PARAMETERS_PER_GRADIENT, LEAST_PATIENCE, MOST_PATIENCE))
        """How many steps one Hessian may serve."""

    def __reduce__(self) -> tuple[type, tuple[Packed]]:
        return Engine, (self.model,)

    def evaluate(self, task: Task, points: Array, data: Array) -> FitBatch:
        """The value of -ln L, and what else the task asks for, at one or more points."""
        batch = self._batch(_NO_BOUNDS, np.array(points, dtype=float, ndmin=2, order="C"), data)
        return self._call(task, batch)

    def evaluator(self, data: Array) -> Callable[[Array], tuple[float, Array, Array]]:
        """For very many single points, from any one thread: -ln L, its gradient, and the rows' predictions.

        Each call overwrites the arrays that the last one gave.
        """
        own = Engine(self.model)
        batch = own._batch(_NO_BOUNDS, np.zeros((1, self._parameters)), data)
        arguments = own._arguments(Task.GRADIENT, batch)
        (place,), (gradient,), expected = batch.points, batch.gradients, own.state.expected

        def evaluate(point: Array) -> tuple[float, Array, Array]:
            place[:] = point
            run(*arguments)
            return batch.values[0], gradient, expected

        return evaluate

    def predict(self, points: Array) -> Predictions:
        rows = len(self.model.rows)
        batch = self._batch(_NO_BOUNDS, np.array(points, order="C"), np.full(len(self.state.slopes), np.nan))
        batch = batch._replace(predictions=np.empty((len(points), rows + len(self.model.samples))))
        lines = self._call(Task.VALUE, batch).predictions
        return Predictions(lines[:, :rows], lines[:, rows:])

    def minimise(self, bounds: Bounds, starts: Array, data: Array) -> FitBatch:
        """A careful fit from each start."""
        return self._call(Task.MINIMISE, self._batch(bounds, np.ascontiguousarray(bounds.inside(starts)), data))

    def minimise_quickly(
        self, bounds: Bounds, starts: Array, data: Array, reference: Reference, rivals: Rivals = NO_RIVALS
    ) -> FitBatch:
        """The same, but all start with one curvature, and none checks its end with another."""
        key = b"".join(part.tobytes() for part in reference)
        batch = self._batch(bounds, np.ascontiguousarray(bounds.inside(starts)), data)._replace(
            reference=_NO_REFERENCE if key == self._last_reference else Reference._make(map(np.array, reference)),
            rivals=rivals.points,
            rival_values=rivals.twice_nll / 2,
        )
        self._last_reference = b""  # in case it is interrupted
        self._call(Task.MINIMISE_QUICKLY, batch)
        self._last_reference = key
        return batch

    def invert_locals(self, width: int) -> Array:
        """The local parameters' lines of the last careful fit's inverse Hessian; see the kernel."""
        lines = np.zeros((self._parameters - self._globals, self._globals + width))
        if width:
            self._call(Task.INVERT, _new_batch(_NO_BOUNDS, lines, _NO_LINES, fits=0, globals_=0))
        return lines

    def row_gradient(self, index: int) -> Array:
        """A row's derivative by every parameter, where the last Hessian was taken."""
        row = RowRecord._make(self.model.rows[index])
        channel = ChannelRecord._make(self.model.channels[row.channel])
        columns = self.model.columns[channel.column : channel.column + channel.columns]
        line = channel.jacobian + (index - channel.row) * channel.columns
        local = slice(row.local, row.local + row.locals)
        gradient = np.zeros(self._parameters)
        gradient[columns] = self.state.jacobian[line : line + channel.columns]
        gradient[local] = self.state.local_jacobian[local]
        return gradient

    def _batch(self, bounds: Bounds, points: Array, data: Array) -> FitBatch:
        data = np.array(data, dtype=float, ndmin=2, order="C")
        if points.shape[1] != self._parameters or data.shape[1] != len(self.state.slopes):
            raise HepfitError(f"points need {self._parameters} numbers and data {len(self.state.slopes)}")
        return _new_batch(bounds, points, data, len(points), self._globals)

    def _call(self, task: Task, batch: FitBatch) -> FitBatch:
        arguments = self._arguments(task, batch)
        with single_thread:
            run(*arguments)
        return batch

    def _arguments(
        self, task: Task, batch: FitBatch
    ) -> tuple[int, int, Packed, State, Search, Curvature, Curvature, FitBatch]:
        arguments = task.value, self.patience, self._kernel_model, self.state, self.search, self.own, self.shared, batch
        load(run, arguments)
        return arguments


def _new_batch(bounds: Bounds, points: Array, data: Array, fits: int, globals_: int) -> FitBatch:
    """Every array must be a writable, contiguous one: any other kind would compile the kernels anew."""
    return FitBatch(
        data=data,
        points=points,
        lower=np.array(bounds.lower, ndmin=2, order="C"),
        upper=np.array(bounds.upper, ndmin=2, order="C"),
        held=np.array(bounds.held),
        reference=_NO_REFERENCE,
        rivals=_NO_LINES,
        rival_values=_NOTHING,
        values=np.empty(fits),
        gradients=np.empty((fits, points.shape[1])),
        statuses=np.empty(fits, dtype=np.int64),
        even_slopes=np.zeros((fits, globals_)),
        dips=np.empty((fits, globals_, 2)),
        predictions=_NO_LINES,
    )


def _new_state(model: Packed, parameters: int) -> State:
    channels, tapes = model.channels, model.tapes
    rows, samples, cells = len(model.rows), len(model.samples), len(model.nominal)
    morphed_cells = cells if len(model.morphs) or model.samples["link"].any() else 0
    width = int(channels["columns"].max())
    jacobian_sizes = [ChannelRecord._make(channel).jacobian_size() for channel in channels.tolist()]
    tape_outputs = (tapes["parameters"] + 1) * (tapes["parameters"] + 2) // 2  # value, gradient and curvature
    return State(
        registers=np.zeros((tapes["curvature_stop"].max(initial=0), BLOCK)),
        results=np.empty((tape_outputs * (tapes["rows"] + 1)).sum()),
        tape_inputs=np.zeros((tapes["parameter"] + tapes["inputs"]).max(initial=0) + 1),
        norm_product=np.empty(samples),
        norm_polynomials=np.empty(len(model.norms)),
        norm_exponents=np.empty(len(model.norms)),
        norm_slopes=np.empty(len(model.norms)),
        sizes=np.empty(samples),
        shapes=model.nominal.copy(),
        cell_factors=np.ones(cells),
        spreads=np.empty(len(model.shifts)),
        share_slopes=np.empty(len(model.shares)),
        expected=np.empty(rows),
        slopes=np.empty(rows + len(model.constraints)),
        size_slopes=np.empty(samples),
        morph_weights=np.empty(2 * width),
        morph_slopes=np.empty(2 * len(model.morphs)),
        morph_gains=np.ones(morphed_cells),
        morph_bends=np.zeros(morphed_cells),
        morph_turns=np.empty(len(model.morphs)),
        total_slopes=np.empty(width),
        jacobian=np.empty(sum(jacobian_sizes)),
        local_jacobian=np.empty(parameters),
        partners=np.empty(max(jacobian_sizes)),
        product=np.empty(width**2),
        size_gradient=np.empty(width),
        cell_gradient=np.empty(width),
        by_column=np.empty(width),
        by_global=np.empty(len(model.bends)),
    )


def _new_search(rows: int, constraints: int, parameters: int) -> Search:
    active = min(parameters + 1, MAX_ACTIVE)
    return Search(
        progress=for_kernels(np.zeros(1, dtype=PROGRESS)),
        data=np.empty(rows + constraints),
        lower=np.empty(parameters),
        upper=np.empty(parameters),
        held=np.zeros(parameters, dtype=np.bool_),
        rival=np.empty(parameters),
        slope=np.zeros(parameters),
        step=np.zeros(parameters),
        trial=np.zeros(parameters),
        trial_slope=np.zeros(parameters),
        plain_step=np.zeros(parameters),
        pressure=np.zeros(parameters),
        history=np.empty((HISTORY, 2 * parameters + 1)),
        multipliers=np.zeros(rows),
        penalties=np.empty(rows),
        resting=np.zeros(parameters, dtype=np.bool_),
        margins=np.empty(2 * parameters + rows),
        active=np.empty(active, dtype=np.int64),
        active_forces=np.empty(active),
        active_directions=np.empty((active + 1, parameters)),
        active_inverse=np.zeros((active, active)),
        overlaps=np.empty(active),
        reliefs=np.empty(active),
    )


def _new_curvature(model: Packed, globals_: int, parameters: int) -> Curvature:
    return Curvature(
        dense=np.zeros((globals_, globals_)),
        coupling=np.empty((model.channels["locals"] * model.channels["columns"]).sum()),
        blocks=np.empty((model.rows["locals"] ** 2).sum()),
        pinned=np.zeros(parameters, dtype=np.bool_),
        diagonal=np.empty(parameters),
        is_inverted=np.zeros(1, dtype=np.bool_),
    )

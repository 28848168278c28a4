"""The likelihood of fixed rows, with fixed nodes for its shapes. This is what the kernels evaluate and minimise."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula.functions import is_compilable
from hepfit.likelihood.base import Bounds, Likelihood, Mask, Minimum
from hepfit.likelihood.engine import Engine
from hepfit.likelihood.function import FunctionLikelihood
from hepfit.likelihood.gauss_newton import Residuals, gauss_newton
from hepfit.likelihood.hessian import Blocks, Indices
from hepfit.likelihood.layout import Cost, Task
from hepfit.likelihood.packing import Slot, pack
from hepfit.likelihood.rows import EventRows, Rows
from hepfit.likelihood.shape_nodes import ShapeNodes
from hepfit.likelihood.solver import Solver
from hepfit.model.channel import Channel
from hepfit.model.dataset import Dataset
from hepfit.model.fine_cells import MOST_LOSS
from hepfit.model.measurements import MeasuredChannel, Measurements
from hepfit.model.model import Model
from hepfit.model.quadrature import sizes_of
from hepfit.model.sample import Sample
from hepfit.results import Array

NEGLIGIBLE_COUNT = 1e-9
"""A prediction below this fraction of its row's size is rounding noise around zero."""
INTEGRAL_TOLERANCE = 1e-5
"""How far halving the panels may change an integral, relatively."""
TRUSTED_CHANGE = 0.5
"""Nodes have a margin of a factor 2 in width. A shape that has changed by less than this in every row is within it."""
WELL_CONDITIONED = 1e-5
"""The least eigenvalue of a correlation matrix whose Hessian is trusted."""


class RowLikelihood:
    """Its data are one vector: a number for each row, then the auxiliary data. `owner` names its parameters."""

    def __init__(self, owner: Likelihood, model: Model, rows: Sequence[Rows], nodes: Mapping[Slot, ShapeNodes]) -> None:
        self.owner, self.model, self.rows, self.nodes = owner, model, rows, nodes
        self.packed = pack(model, rows, nodes)
        self.blocks = Blocks(self.packed)
        self.size = len(self.packed.rows)
        slots = [(channel.name, sample.name) for channel in model.channels for sample in channel.samples]
        self._by_numpy = [
            (int(cell), nodes[slot])
            for slot, cell in zip(slots, self.packed.samples["cell"], strict=True)
            if slot in nodes and not is_compilable(nodes[slot].shape.formula)
        ]
        """The shapes that are Python functions, each with its first cell."""
        self._trusted: tuple[Array, Array] | None = None
        """The shapes' cells where the nodes were chosen, and how far they may differ from those without a check."""
        self.has_events = any(isinstance(each, EventRows) for each in rows)

    @classmethod
    def accurate_at(
        cls, owner: Likelihood, model: Model, rows: Sequence[Rows], point: Array, accuracy: float
    ) -> "RowLikelihood":
        values = dict(zip(owner.names, point.tolist(), strict=True))
        free = {parameter.name for parameter in owner.parameters if not parameter.fixed}
        nodes = {}
        for each in rows:
            for sample in each.channel.samples:
                if sample.shape:
                    nodes[each.channel.name, sample.name] = ShapeNodes.of(sample.shape, each, values, free, accuracy)
        likelihood = cls(owner, model, rows, nodes)
        if nodes and not likelihood.is_local and not likelihood.is_compressed:
            likelihood.predict(point)
            cells = np.array(likelihood.engine.state.shapes)
            sizes = map(sizes_of, np.split(cells, likelihood.packed.samples["cell"][1:]))
            is_shape = [sample.shape is not None for channel in model.channels for sample in channel.samples]
            reach = np.where(np.repeat(is_shape, likelihood.packed.samples["rows"]), TRUSTED_CHANGE, np.inf)
            likelihood._trusted = cells, reach * (np.concatenate(list(sizes)) + 1e-300)
        return likelihood

    @cached_property
    def engine(self) -> Engine:
        """Its arrays are as large as the model, so a likelihood that is only copied from gets none."""
        return Engine(self.packed)

    def with_costs(self, rows: Mask, costs: Any, scales: Any = 1.0) -> "RowLikelihood":
        """With other costs in some rows."""
        changed = copy.copy(self)
        changed.packed = self.packed._replace(rows=self.packed.rows.copy())
        changed.packed.rows["cost"][rows], changed.packed.rows["scale"][rows] = costs, scales
        changed.engine = Engine(changed.packed)
        return changed

    def tilted(self, slopes: Array) -> "RowLikelihood":
        """With slopes . point added to -ln L."""
        changed = copy.copy(self)
        changed.packed = self.packed._replace(tilts=np.array(slopes))
        changed.engine = Engine(changed.packed)
        return changed

    def vector(self, data: Dataset) -> Array:
        """The data in the order of its rows."""
        if not self.has_events:
            return data.values
        bins = np.split(data.bins, np.cumsum([rows.channel.bins for rows in self.rows[:-1]], dtype=int), axis=-1)
        parts = [rows.data(own) for rows, own in zip(self.rows, bins, strict=True)]
        return np.concatenate([*parts, data.auxiliary], axis=-1)

    def describe_row(self, row: int) -> str:
        channel = int(self.packed.rows["channel"][row])
        return self.rows[channel].describe(row - int(self.packed.channels["row"][channel]))

    # Its values

    @property
    def has_derivatives(self) -> bool:
        return not self._by_numpy

    def value(self, point: Array, data: Array) -> float:
        """Of -2 ln L. The predictions are left in the engine."""
        for cell, nodes in self._by_numpy:
            values = dict(zip(self.owner.names, point.tolist(), strict=True))
            self.engine.state.shapes[cell : cell + len(nodes.rows)] = nodes.shape.scale * nodes.by_numpy(values)
        return 2 * float(self.engine.evaluate(Task.VALUE, point, data).values[0])

    def allowed_value(self, point: Array, data: Array) -> float:
        """The same, but infinite where a row without events has a negative prediction and no floor."""
        value = self.value(point, data)
        return np.inf if np.any(self.engine.state.expected < self._least_allowed(data)) else value

    def allowed_values(self, points: Array, data: Array) -> Array:
        """The same at many points."""
        values, least = 2 * self.engine.evaluate(Task.VALUE, points, data).values, self._least_allowed(data)
        if np.isfinite(least).any():
            values[np.any(self.engine.predict(points).rows < least, axis=1)] = np.inf
        return values

    def evaluator(self, data: Array) -> Callable[[Array], tuple[float, Array]]:
        """Half of that, with its gradient, for very many single points. Each call overwrites the last gradient."""
        evaluate, least = self.engine.evaluator(data), self._least_allowed(data)
        has_walls = np.isfinite(least).any()

        def allowed(point: Array) -> tuple[float, Array]:
            height, gradient, expected = evaluate(point)
            return np.inf if has_walls and (expected < least).any() else height, gradient

        return allowed

    def _least_allowed(self, data: Array) -> Array:
        rows = self.packed.rows
        return np.where(self.walls(data) & (rows["floored"] == 0), -NEGLIGIBLE_COUNT * rows["size"], -np.inf)

    def walls(self, data: Array) -> Mask:
        """The rows whose cost would fall without end with their prediction: counts of zero."""
        return np.asarray((self.packed.rows["cost"] == Cost.POISSON.value) & (data[: self.size] == 0))

    def rounding_noise(self) -> Array:
        """Of each row's last prediction, from the size of the terms that may have cancelled in it."""
        state, samples = self.engine.state, self.packed.samples
        has_morphs = np.repeat(samples["morphs"] > 0, samples["rows"])
        unmorphed = np.where(has_morphs, self.packed.nominal, state.shapes)
        with np.errstate(over="ignore", invalid="ignore"):  # as where a fit has run away
            cells = np.abs(np.repeat(state.sizes, samples["rows"]) * unmorphed)
        return np.asarray(NEGLIGIBLE_COUNT * np.bincount(self.rows_of_cells, cells, self.size))

    @cached_property
    def rows_of_cells(self) -> Indices:
        samples = self.packed.samples
        offsets = np.repeat(samples["row"] - samples["cell"], samples["rows"])
        return np.asarray(np.arange(len(offsets)) + offsets)

    @cached_property
    def _no_data(self) -> Array:
        return np.full(self.size + len(self.packed.constraints), np.nan)

    def predict(self, point: Array) -> Array:
        self.value(point, self._no_data)
        return np.array(self.engine.state.expected)

    def value_and_gradient(self, point: Array, data: Array) -> tuple[float, Array]:
        """Of -2 ln L."""
        batch = self.engine.evaluate(Task.GRADIENT, point, data)
        with np.errstate(over="ignore"):  # as where a fit has run away
            return 2 * float(batch.values[0]), 2 * batch.gradients[0]

    def hessian(self, point: Array, data: Array, *, exact: bool = True) -> Array:
        """Of -2 ln L, as a dense matrix. The inexact one leaves out the predictions' second derivatives."""
        self.engine.evaluate(Task.HESSIAN if exact else Task.FISHER, point, data)
        return 2 * self.blocks.submatrix(self.engine.own, np.arange(len(point)))

    # Its accuracy

    @cached_property
    def finer(self) -> "RowLikelihood":
        """With every panel halved, and its events less compressed."""
        rows = {each.channel.name: each.finer() for each in self.rows}
        nodes = {slot: each.halved(rows[slot[0]]) for slot, each in self.nodes.items()}
        return RowLikelihood(self.owner, self.model, list(rows.values()), nodes)

    @cached_property
    def _integrals(self) -> Indices:
        """The rows that are intervals. Of a channel that has only points, those."""
        firsts = self.packed.channels["row"]
        counts = [len(rows.lower) or len(rows) for rows in self.rows]
        return np.concatenate([first + np.arange(count) for first, count in zip(firsts, counts, strict=True)])

    @cached_property
    def is_local(self) -> bool:
        """Whether its nodes suit only points near the one that they were chosen for."""
        return any(nodes.is_local for nodes in self.nodes.values())

    @property
    def is_compressed(self) -> bool:
        return any(isinstance(rows, EventRows) and rows.finer_events is not None for rows in self.rows)

    def integrates_well(self, point: Array) -> bool:
        """Whether halving every panel leaves the predictions as they are."""
        if not self.nodes:
            return True
        predicted = self.predict(point)
        return self._is_trusted() or self._agrees(predicted, self.finer.predict(point))

    def losses_on_cells(self) -> list[float]:
        """For each shape of several observables, as last evaluated: by what share its cells miss its events."""
        shapes, totals = self.engine.state.shapes, self.packed.nominal
        return [
            float(abs(shapes[cell : cell + channel.bins].sum() / totals[cell] - 1))
            for cell, channel, _ in self._shapes_on_cells
        ]

    def require_fine_cells(self) -> None:
        """Those of several observables were chosen at the starts. They must hold the shapes as last evaluated too."""
        for (_, channel, sample), loss in zip(self._shapes_on_cells, self.losses_on_cells(), strict=True):
            if loss > 2 * MOST_LOSS:
                raise HepfitError(
                    f"channel {channel.name!r}: the shape of {sample.name!r} is too far from its start for the cells "
                    "that expected data and toys fill; start its parameters at their fitted values, with `configure`"
                )

    @cached_property
    def _shapes_on_cells(self) -> list[tuple[int, Channel, Sample]]:
        """Each with its first cell."""
        places = [(channel, sample) for channel in self.model.channels for sample in channel.samples]
        return [
            (cell, channel, sample)
            for cell, (channel, sample) in zip(self.packed.samples["cell"].tolist(), places, strict=True)
            if channel.observables and not channel.at_centres and self.packed.nominal[cell]
        ]

    def _is_trusted(self) -> bool:
        """Whether the shapes, as last evaluated, are nearly those that the nodes were chosen for."""
        if self._trusted is None:
            return False
        cells, reach = self._trusted
        return bool((np.abs(self.engine.state.shapes - cells) <= reach).all())

    def _agrees(self, ours: Array, finer: Array) -> bool:
        ours, finer = ours[self._integrals], finer[self.finer._integrals]
        return bool(np.all(np.abs(ours - finer) <= INTEGRAL_TOLERANCE * sizes_of(finer)))

    def change_with_finer_rows(self, point: Array, data: Dataset) -> float:
        """Of -2 ln L. It is NaN where that is infinite."""
        return abs(self.value(point, self.vector(data)) - self.finer.value(point, self.finer.vector(data)))

    def error_at(self, point: Array, data: Dataset) -> float:
        """How far -2 ln L changes with finer panels and less compression. Infinite if a prediction changes much."""
        ours = self.value(point, self.vector(data))
        if self._is_trusted():
            return 0.0
        finer = self.finer.value(point, self.finer.vector(data))
        if not np.isfinite([ours, finer]).any():
            return np.inf if self.is_compressed else 0.0
        if not self._agrees(self.engine.state.expected, self.finer.engine.state.expected):
            return np.inf
        return float(np.nan_to_num(abs(ours - finer) - 1e-12 * abs(ours), nan=np.inf, posinf=np.inf))

    # Its minimum

    def minimise(self, bounds: Bounds, start: Array, data: Array, *, errors: bool = False) -> Minimum:
        measured = [channel.measurements for channel in self.model.channels if isinstance(channel, MeasuredChannel)]
        if len(measured) < len(self.rows):
            return self._minimise(bounds, start, data, errors)
        found = self._minimise(bounds, start, data, errors=True)
        if _is_well_conditioned(found) and self.has_derivatives:  # differences may hide a flat valley in their noise
            return found

        def residuals_near(point: Array) -> Residuals:
            return self._residuals(measured, data, point)

        with np.errstate(all="ignore"):
            natural = gauss_newton(residuals_near, lambda point: self.value(point, data), bounds, found.point)
        if natural is None or (_is_well_conditioned(found) and _is_well_conditioned(natural)):
            return found
        return natural

    def _minimise(self, bounds: Bounds, start: Array, data: Array, errors: bool) -> Minimum:
        if self.has_derivatives:
            return Solver(self, bounds, data).minimise(start, errors)
        function = FunctionLikelihood(lambda point: self.allowed_value(point, data), self.owner.parameters)
        return function.minimise(bounds, start, function.observed, errors=errors)

    def _residuals(self, measured: Sequence[Measurements], data: Array, near: Array) -> Residuals:
        """Of the measurements and the constraints, in units of their errors near a point."""
        rows, constraints = self.packed.rows, self.packed.constraints
        values = data[: self.size] / np.where(rows["cost"] == Cost.BINOMIAL.value, rows["scale"], 1.0)
        observed = np.concatenate([values, data[self.size :] / constraints["factor"]])
        widths = [parameter.constraint.width for parameter in self.owner.parameters if parameter.constraint]
        predicted = np.split(self.predict(near), self.packed.channels["row"][1:])
        errors = np.concatenate([*(each.spread(own) for each, own in zip(measured, predicted, strict=True)), widths])
        return lambda point: (
            (np.concatenate([self.predict(point), point[constraints["parameter"]]]) - observed) / errors
        )


def _is_well_conditioned(minimum: Minimum) -> bool:
    if minimum.failure or minimum.degenerate or minimum.inverse is None:
        return False
    free = np.flatnonzero(minimum.inverse.variances > 0)
    errors = np.sqrt(minimum.inverse.variances[free])
    correlation = minimum.inverse.matrix[np.ix_(free, free)] / np.outer(errors, errors)
    return bool(np.all(np.linalg.eigvalsh(np.nan_to_num(correlation)) > WELL_CONDITIONED))

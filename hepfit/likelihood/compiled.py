"""The likelihood of a model's channels, evaluated by the compiled kernels."""

import copy
import hashlib
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, listing
from hepfit.likelihood.base import Bounds, Likelihood, Mask, Minimum
from hepfit.likelihood.engine import Engine
from hepfit.likelihood.hessian import Blocks
from hepfit.likelihood.layout import Cost, Packed, Status, Task
from hepfit.likelihood.minuit import to_minuit
from hepfit.likelihood.packing import pack
from hepfit.likelihood.problem import Problem
from hepfit.likelihood.sampling import SamplingDistribution
from hepfit.likelihood.solver import Solver
from hepfit.model.model import Model
from hepfit.model.modifiers import BinShift, HistoSys
from hepfit.options import methods_check_options
from hepfit.results import Array

NEGLIGIBLE_COUNT = 1e-9
"""An Asimov count below this fraction of the bin's nominal size is rounding noise around zero."""


class Rows(NamedTuple):
    """Observations that are no Poisson counts, for a model without data: points, events, trials."""

    data: Array
    costs: Any
    """A `Cost`, or one for each row."""
    scales: Any = 1.0
    """The errors of Gaussian rows, or the trials of binomial ones."""


@methods_check_options
class CompiledLikelihood(Likelihood):
    """Poisson terms for the bins, or else these `rows`, and the constraints.

    A data vector holds the bins of all channels, then the auxiliary data. NaN leaves a bin out.
    """

    def __init__(self, model: Model, rows: Rows | None = None) -> None:
        _refuse_impossible_data(model)
        parameters = model.parameters.values()
        auxiliary = [parameter.constraint.observed for parameter in parameters if parameter.constraint]
        counts = np.concatenate([channel.counts for channel in model.channels])
        masked = np.concatenate([np.full(channel.bins, channel.masked) for channel in model.channels])
        counts[masked] = np.nan
        counts[counts < 1e-30] = 0.0  # as in the far tail of an Asimov peak
        observed = np.concatenate([rows.data if rows else counts, auxiliary])
        super().__init__(parameters, model.pois, observed, len(counts))
        self.masked, self.bin_modifiers = masked, model.bin_modifiers
        self.model = model
        self.has_counts = rows is None
        """Whether its bins are those of the model's channels, and not points or events in their place."""
        self.packed = pack(model)
        if rows:
            self.packed.rows["cost"], self.packed.rows["scale"] = rows.costs, rows.scales
        self.engine = Engine(self.packed)
        self.blocks = Blocks(self.packed)
        if self.masked.any():  # what acts on masked channels alone cannot be measured
            fitted = [channel for channel in model.channels if not channel.masked]
            used = {name for channel in fitted for sample in channel.samples for name in sample.parameter_names()}
            used.update(name for channel in fitted for names in model.parameters_by_bin(channel) for name in names)
            self.bounds.held[self.unconstrained & ~np.isin(self.names, list(used))] = True
        self._can_draw = bool((self.packed.rows["cost"] <= Cost.GAUSSIAN.value).all())
        self._last_origin = b"", self.observed
        """Batches come in runs with one origin: its bytes, and its mean data."""
        self.noise = _noise(self.packed)

    def point(self, values: Mapping[str, float] | None = None) -> Array:
        if isinstance(values, Mapping) and self.model.inert:
            values = {name: value for name, value in values.items() if name not in self.model.inert}
        return super().point(values)

    def twice_nll(self, values: Mapping[str, float] | None = None) -> float:
        """The deviance from the saturated model plus the constraints. Infinite where a yield is forbidden."""
        Problem.of(self).require_data()
        value = self.engine.evaluate(Task.VALUE, self.point(values), self.observed).values[0]
        negative = self.engine.state.expected < -NEGLIGIBLE_COUNT * self.packed.rows["size"]
        negative &= self.noise.is_count[: self.bins] & (self.observed[: self.bins] == 0)
        return np.inf if negative.any() else 2 * float(value)

    def expected(self, values: Mapping[str, float] | None = None) -> dict[str, Array]:
        """Each channel's prediction."""
        return self.by_channel(self.predict(self.point(values)))

    def expected_by_sample(self, values: Mapping[str, float] | None = None) -> dict[str, dict[str, Array]]:
        """Each channel's prediction, sample by sample."""
        self.predict(point := self.point(values))
        state, rows = self.engine.state, self.packed.samples["rows"]
        parts = np.repeat(state.sizes, rows) * state.shapes * state.cell_factors
        shifts, shares, samples = self.packed.shifts, self.packed.shares, self.packed.samples
        owners, each = shares["sample"], np.repeat(shifts, shifts["shares"])  # a shift is split by variance
        places = samples["cell"][owners] + each["row"] - samples["row"][owners]
        np.add.at(parts, places, point[each["parameter"]] * state.sizes[owners] * state.share_slopes)
        cells = iter(np.split(parts, np.cumsum(rows)))
        return {c.name: {sample.name: next(cells) for sample in c.samples} for c in self.model.channels}

    def by_channel(self, rows: Array) -> dict[str, Array]:
        parts = np.split(rows[: self.bins], self.packed.channels["row"][1:])
        return {channel.name: part for channel, part in zip(self.model.channels, parts, strict=True)}

    def describe_row(self, row: int) -> str:
        if not self.noise.is_count[row]:
            return f"point {row}"
        channel = int(self.packed.rows["channel"][row])
        return self.model.channels[channel].describe_bin(row - self.packed.channels["row"][channel])

    def predict(self, point: Array) -> Array:
        """The prediction in every row."""
        self.engine.evaluate(Task.VALUE, point, self.observed)
        return np.array(self.engine.state.expected)

    def value_and_gradient(self, point: Array, data: Array) -> tuple[float, Array]:
        """Of -2 ln L."""
        batch = self.engine.evaluate(Task.GRADIENT, point, data)
        return 2 * float(batch.values[0]), 2 * batch.gradients[0]

    def hessian(self, point: Array, data: Array, *, exact: bool = True) -> Array:
        """Of -2 ln L, as a dense matrix. The inexact one leaves out the predictions' second derivatives."""
        self.engine.evaluate(Task.HESSIAN if exact else Task.FISHER, point, data)
        return 2 * self.blocks.submatrix(self.engine.own, np.arange(len(point)))

    def idle(self, point: Array, bins: Mask) -> list[int]:
        data = np.concatenate([np.where(bins, 1.0, np.nan), self.observed[self.bins :]])
        self.engine.evaluate(Task.FISHER, point, data)
        return list(np.flatnonzero(self.unconstrained & (self.engine.own.diagonal == 0)).tolist())

    def to_minuit(self) -> Any:
        Problem.of(self).require_data()
        # A shape has no derivative by a fixed parameter, which the user may go on to release.
        complete = bool((self.packed.tapes["inputs"] == self.packed.tapes["parameters"]).all())
        return to_minuit(
            self, partial(self.value_and_gradient, data=self.observed), self.bounds, self.start, gradient=complete
        )

    def with_linear_rows(self, rows: Mask) -> "CompiledLikelihood":
        """A likelihood in which these rows add datum * prediction to -ln L: a Lagrange term on their sum."""
        changed = copy.copy(self)
        changed.packed = self.packed._replace(rows=self.packed.rows.copy())
        changed.packed.rows["cost"][rows] = Cost.LINEAR
        changed.engine = Engine(changed.packed)
        return changed

    def minimise(self, bounds: Bounds, start: Array, data: Array, *, errors: bool = False) -> Minimum:
        return Solver(self, bounds, data).minimise(start, errors)

    def minimise_many(self, bounds: Bounds, starts: Array, data: Array, origin: Array) -> tuple[Array, Array]:
        starts = np.broadcast_to(starts, (len(data), len(self.names)))
        known, mean = self._last_origin
        if self._can_draw and known != origin.tobytes():
            _, mean = self._last_origin = origin.tobytes(), self.asimov(origin)
        mean = np.where(np.isnan(data[0]), np.nan, mean) if self._can_draw else data[0]
        batch = self.engine.minimise(bounds, starts, data, np.concatenate([mean, origin]))
        points, values = batch.points, 2 * batch.values
        if (again := batch.statuses > Status.FLAT.value).any():
            points[again], values[again] = super().minimise_many(bounds, starts[again], data[again], origin)
        return points, values

    def asimov(self, point: Array) -> Array:
        if not self._can_draw:
            return super().asimov(point)
        rows, constraints = self.predict(point), self.packed.constraints
        rows[self.noise.is_count[: self.bins] & (rows < NEGLIGIBLE_COUNT * self.packed.rows["size"])] = 0.0
        rows[self.masked] = np.nan
        return np.concatenate([rows, constraints["factor"] * point[constraints["parameter"]]])

    @cached_property
    def fingerprint(self) -> str:
        parts = (*self.packed, *self.bounds, self.start, self.observed)
        return hashlib.sha256(
            b"".join(hashlib.sha256(part.ravel().view(np.uint8).data).digest() for part in parts)
        ).hexdigest()

    @cached_property
    def effort(self) -> float:
        model = self.packed
        gradient = (
            1 + (4 * len(model.norms) + len(model.morph_blocks) / 2 + 4 * len(model.nominal) + 10 * self.bins) / 1000
        )
        tapes = model.tapes[model.tapes["parameters"] > 0]
        gradient += (tapes["points"] * (10 + tapes["gradient_stop"] / 2)).sum() / 1000
        return float(gradient * (8 + np.sqrt(len(self.names))) + len(self.names) ** 2 / 500) * 1e-6


def _noise(packed: Packed) -> SamplingDistribution:
    rows, constraints = packed.rows, packed.constraints
    widths = (constraints["above"] + constraints["below"]) / 2
    return SamplingDistribution(
        is_count=np.concatenate([rows["cost"], constraints["cost"]]) == Cost.POISSON.value,
        widths=np.concatenate([rows["scale"], widths]),
        skews=np.concatenate([np.zeros(len(rows)), constraints["above"] / widths - 1]),
    )


def _refuse_impossible_data(model: Model) -> None:
    for channel in model.channels:
        if not channel.samples:
            raise HepfitError(f"channel {channel.name!r} has no samples, so it predicts nothing; give it a background")
        empty = (channel.counts > 0) & (not channel.masked)
        for sample in channel.samples:
            empty &= (sample.histogram.values <= 0) & (sample.shape is None)
            for modifier in sample.modifiers if empty.any() else ():
                if isinstance(modifier, BinShift):
                    empty &= modifier.errors == 0
                elif isinstance(modifier, HistoSys):
                    empty &= (modifier.hi == sample.histogram.values) & (modifier.lo == sample.histogram.values)
        if empty.any():
            first, *others = np.flatnonzero(empty).tolist()
            raise HepfitError(
                f"{channel.describe_bin(first)} holds {channel.counts[first]:g} events, but no sample predicts any"
                + (f" (nor in bin {listing(others)})" if others else "")
                + "; merge bins with rebin, leave them out with fit_range, or add the missing background"
            )

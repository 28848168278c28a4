"""The likelihood of a model's channels, evaluated by the compiled kernels.

A shape's integrals, and a sum over very many events, are approximations, which are refined for each point.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, listing
from hepfit.likelihood.base import Bounds, Likelihood, Mask, Minimum
from hepfit.likelihood.descents import NEGLIGIBLE_ERROR, descend, descend_from_afar, descend_near, descend_quickly
from hepfit.likelihood.engine import NO_RIVALS
from hepfit.likelihood.function import FunctionLikelihood
from hepfit.likelihood.hessian import Indices
from hepfit.likelihood.joint_rows import JointEventRows
from hepfit.likelihood.kernels.algebra import single_thread
from hepfit.likelihood.kernels.evaluation.costs import EMPTY_FLOOR
from hepfit.likelihood.layout import Cost, Packed, Reference, Task
from hepfit.likelihood.minuit import to_minuit
from hepfit.likelihood.problem import Problem
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.rows import EventRows, Rows
from hepfit.likelihood.sampling import SamplingDistribution
from hepfit.likelihood.valleys.guide import Guide
from hepfit.likelihood.valleys.peaks import PeakGuide
from hepfit.likelihood.valleys.search import ValleySearch, guides_of, lowest_minimum
from hepfit.model.cells import Cells
from hepfit.model.channel import Channel, Data, data_of
from hepfit.model.correlations import whitened
from hepfit.model.dataset import ChannelEvents, Dataset
from hepfit.model.measurements import MeasuredChannel
from hepfit.model.model import Model
from hepfit.model.modifiers import BinShift, HistoSys
from hepfit.model.quadrature import ACCURACY
from hepfit.model.strengths import as_strength
from hepfit.options import methods_check_options
from hepfit.results import Array

BEST_ACCURACY = 1e-13
PRECISE = 1e-7
"""Of a -2 ln L that is asked for. A fit needs less."""
MANY_FITS = 8
MOST_NEIGHBOURHOODS = 4
ROUNDED_AWAY = 1e-12
"""A change of the prediction that is lost in rounding is taken to be so many sigma."""


@methods_check_options
class CompiledLikelihood(Likelihood):
    """A term for each bin, event or measurement of a model's channels, and one for each constraint."""

    def __init__(self, model: Model, data: Data, cells: Mapping[str, Cells] = {}) -> None:
        self.channels = channels = model.channels_with(data)
        """With the data as they were given, for tables and figures. A fit reads those of its `Problem`."""
        _refuse_impossible_data(channels)
        masked = np.concatenate([channel.masked_bins | channel.masked for channel in channels])
        observed = Dataset.observed(channels, model.parameters.values()).only(~masked)
        super().__init__(model.parameters.values(), model.pois, observed)
        self.model, self.masked, self.bin_modifiers = model, masked, model.bin_modifiers
        self.bounds.held[[self.index[name] for name in model.choices]] = True
        self.curved = {name for name in model.curved_parameters if not self.bounds.held[self.index[name]]}
        of_shapes = {name for shape in model.shapes for name in shape.formula.names()}
        self.shaping = sorted(self.index[name] for name in of_shapes if name in self.index)
        """The parameters that change a shape, and not only its yield."""
        free = {name for name, is_free in zip(self.names, self.unconstrained, strict=True) if is_free}
        rows = [Rows.of(channel, free, cells.get(channel.name)) for channel in channels]
        self.binned = RowLikelihood.accurate_at(self, model, rows, self.start, ACCURACY)
        """With a row for each bin, and accurate at the start."""
        self.packed = self.binned.packed
        self.noise = _sampling_distribution(self.packed)
        if self.masked.any():  # what acts on masked channels alone cannot be measured
            fitted = [channel for channel in channels if not channel.masked]
            used = {name for channel in fitted for sample in channel.samples for name in sample.parameter_names()}
            for channel in fitted:
                for names, is_masked in zip(model.parameters_by_bin(channel), channel.masked_bins, strict=False):
                    used.update(() if is_masked else names)
            self.bounds.held[self.unconstrained & ~np.isin(self.names, list(used))] = True
        self._can_draw = bool((self.packed.rows["cost"] != Cost.BINOMIAL.value).all())
        self._neighbourhoods: dict[bytes, Neighbourhood] = {}
        """Batches come in runs that share a few."""
        self._last_events: tuple[tuple[ChannelEvents, ...], RowLikelihood] = (), self.binned
        """The events that were last fitted, and their rows."""

    def of_channels(self) -> "CompiledLikelihood":
        return super().of_channels() if isinstance(self.model.channels[0], MeasuredChannel) else self

    def parts(self, point: Array) -> list[tuple["CompiledLikelihood", Array]]:
        return [(self, point)]

    def on_cells(self, cells: Mapping[str, Cells]) -> Likelihood:
        edges = {name: own.axes[0] for name, own in cells.items()}
        return type(self)(self.model.with_edges(edges), {}, cells)

    def as_strength(self, name: str) -> Likelihood:
        return type(self)(as_strength(self.model, name), data_of(self.channels))

    def point(self, values: Mapping[str, float] | None = None) -> Array:
        if isinstance(values, Mapping) and self.model.inert:
            values = {name: value for name, value in values.items() if name not in self.model.inert}
        return super().point(values)

    # Its rows

    def rows_at(self, point: Array, data: Dataset | None = None) -> RowLikelihood:
        """The rows for these data, or for bins, with integrals that are accurate at this point."""
        rows = self.binned if data is None or not data.events else self._of_events(data)
        return rows if rows.integrates_well(point) else self.refined(rows, point, level=0)

    def _of_events(self, data: Dataset) -> RowLikelihood:
        known, rows = self._last_events
        if known != data.events:
            seen = {each.channel: each for each in data.events}
            all_rows = [
                _event_rows(bins.channel, seen[bins.channel.name]) if bins.channel.name in seen else bins
                for bins in self.binned.rows
            ]
            rows = RowLikelihood.accurate_at(self, self.model, all_rows, self.start, _accuracy(all_rows, level=0))
            self._last_events = data.events, rows
        return rows

    def refined(self, coarse: RowLikelihood, point: Array, level: int) -> RowLikelihood:
        """The same rows, accurate at this point. Each level has a hundredth of the error, and compresses less."""
        rows = [each.at_level(level) for each in coarse.rows]
        return RowLikelihood.accurate_at(self, self.model, rows, point, _accuracy(rows, level))

    # Its values

    def twice_nll(self, values: Mapping[str, float] | None = None) -> float:
        """-2 ln L of the data, of bins less that of the saturated model. Infinite where a yield is forbidden."""
        Problem.of(self).require_data()
        point = self.point(values)
        rows = self.rows_at(point, self.observed)
        if rows.is_compressed:
            rows = rows.finer
        elif rows.has_events and rows.change_with_finer_rows(point, self.observed) > PRECISE:
            rows = self.refined(rows, point, level=2)
        return rows.allowed_value(point, rows.vector(self.observed))

    def value_and_gradient(self, point: Array, data: Dataset) -> tuple[float, Array]:
        """Of -2 ln L."""
        rows = self.rows_at(point, data)
        return rows.value_and_gradient(point, rows.vector(data))

    def hessian(self, point: Array, data: Dataset) -> Array:
        """Of -2 ln L, as a dense matrix."""
        rows = self.rows_at(point, data)
        return rows.hessian(point, rows.vector(data))

    def predict(self, point: Array) -> Array:
        """The prediction in every bin."""
        return self.rows_at(point).predict(point)

    def by_channel(self, bins: Array) -> dict[str, Array]:
        parts = np.split(bins[: self.bins], self.packed.channels["row"][1:])
        return {channel.name: part for channel, part in zip(self.model.channels, parts, strict=True)}

    def expected(self, values: Mapping[str, float] | None = None) -> dict[str, Array]:
        """Each channel's prediction."""
        return self.by_channel(self.predict(self.point(values)))

    def expected_by_sample(self, values: Mapping[str, float] | None = None) -> dict[str, dict[str, Array]]:
        """Each channel's prediction, sample by sample."""
        parts = iter(np.split(self.predict_cells(self.point(values)), np.cumsum(self.packed.samples["rows"])))
        return {c.name: {sample.name: next(parts) for sample in c.samples} for c in self.model.channels}

    def predict_cells(self, point: Array) -> Array:
        """The bins of all samples, one sample after another."""
        rows = self.rows_at(point)
        rows.predict(point)
        state, samples, shifts = rows.engine.state, self.packed.samples, self.packed.shifts
        cells = np.repeat(state.sizes, samples["rows"]) * state.shapes * state.cell_factors

        # A shift of a bin's total is split among its samples by their variances.
        owners, each = self.packed.shares["sample"], np.repeat(shifts, shifts["shares"])
        places = samples["cell"][owners] + each["row"] - samples["row"][owners]
        np.add.at(cells, places, point[each["parameter"]] * state.sizes[owners] * state.share_slopes)
        return np.asarray(cells)

    def mean(self, point: Array) -> Array:
        if not self._can_draw:
            return super().mean(point)
        rows, constraints = self.rows_at(point), self.packed.constraints
        bins = rows.predict(point)
        rows.require_fine_cells()
        bins[self.noise.is_count[: self.bins] & (bins < rows.rounding_noise())] = 0.0
        bins[self.masked] = np.nan
        return np.concatenate(
            [bins, whitened(constraints["factor"] * point[constraints["parameter"]], self.correlated)]
        )

    def reach(self, index: int, point: Array, data: Dataset) -> float:
        before, moved = self.predict(point), point.copy()
        variances = self.noise.variances(self.mean(point))[: self.bins] + self.noise.widths[: self.bins] ** 2
        move = abs(self.start[index] - point[index]) or 1.0
        sigmas = 0.0
        for _ in range(3):  # twice is enough for a prediction that is linear
            moved[index] = point[index] + move
            changes = np.where(np.isnan(data.bins), 0.0, self.predict(moved) - before)
            sigmas = np.sqrt(np.sum(changes**2 / variances))
            if 0.3 < sigmas < 3 or not 0 <= sigmas < np.inf:
                break
            move /= sigmas or ROUNDED_AWAY
        return float(move) if sigmas else super().reach(index, point, data)

    def idle(self, point: Array, bins: Mask) -> list[int]:
        if not self.binned.has_derivatives:
            return []
        engine = self.rows_at(point).engine
        engine.evaluate(Task.FISHER, point, np.concatenate([np.where(bins, 1.0, np.nan), self.observed.auxiliary]))
        return list(np.flatnonzero(self.unconstrained & (engine.own.diagonal == 0)).tolist())

    def to_minuit(self) -> Any:
        Problem.of(self).require_data()
        # A shape has no derivative by a fixed parameter, which the user may go on to release.
        complete = bool((self.packed.tapes["inputs"] == self.packed.tapes["parameters"]).all())
        evaluate = partial(self.value_and_gradient, data=self.observed)
        return to_minuit(self, evaluate, self.bounds, self.start, gradient=complete)

    # Its minima

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        first = descend(self, bounds, start, data, errors)
        return lowest_minimum(ValleySearch(self, bounds, first.point, errors), first, data)

    def minimise_near(self, bounds: Bounds, start: Array, data: Dataset, known: Array) -> Minimum:
        if self.binned.nodes or not self.is_nearly_linear:
            return self.minimise(bounds, start, data)
        first = descend_near(self, bounds, start, data, known)
        return lowest_minimum(ValleySearch(self, bounds, known), first, data)

    def minimise_many(self, bounds: Bounds, starts: Array, data: Dataset, origin: Array) -> tuple[Array, Array]:
        with single_thread:  # for the guides too: after one product, BLAS's idle threads would spin for a while
            best = descend_quickly(self, bounds, np.broadcast_to(starts, (len(data), len(self.names))), data, origin)
            ValleySearch(self, bounds, origin).improve(best, data)
        return best.points, best.heights

    def minimise_each_holding(
        self, bounds: Bounds, held: Indices, starts: Array, data: Dataset, origin: Array
    ) -> tuple[Array, Array]:
        """In one batch with one curvature. Those that fail, or may have other valleys, go on as usual."""
        if self.binned.nodes or self.discrete or not self.is_nearly_linear:
            return super().minimise_each_holding(bounds, held, starts, data, origin)
        lines, lower, upper = np.arange(len(starts)), *(np.tile(each, (len(starts), 1)) for each in bounds[:2])
        lower[lines, held] = upper[lines, held] = starts[lines, held]
        each_data, own_bounds = data.repeated(len(starts)), Bounds(lower, upper, bounds.held)
        found = descend_from_afar(
            self, own_bounds, starts, each_data, self.reference(bounds, origin, each_data), NO_RIVALS
        )
        points, heights = np.where(found.failed[:, None], starts, found.points), found.heights
        again = found.failed | ValleySearch(self, bounds, origin).leads(found, each_data)
        points[again], heights[again] = super().minimise_each_holding(bounds, held[again], points[again], data, origin)
        return points, heights

    @cached_property
    def guides(self) -> list[Guide]:
        """To its other valleys."""
        return guides_of(self.binned)

    def ridges(self, index: int, bounds: Bounds, point: Array, data: Dataset) -> list[float]:
        return [place for guide in self.guides for place in guide.ridges(index, bounds, point, data)]

    @cached_property
    def is_nearly_linear(self) -> bool:
        """Whether no parameter moves a peak far, or enters a formula in a curved way."""
        return all(guide.is_of_systematics for guide in self.guides)

    @property
    def has_roaming_peak(self) -> bool:
        """Whether a parameter can move a peak by more than its width."""
        return any(isinstance(guide, PeakGuide) for guide in self.guides)

    def reference(self, bounds: Bounds, origin: Array, data: Dataset) -> Reference:
        """For fits of these data, or of a batch of them, that end near the origin."""
        lines = np.atleast_2d(data.values)
        first, is_for_many = lines[0], np.array([len(lines) >= MANY_FITS])
        if not self._can_draw:
            return Reference(origin, first, *bounds, is_for_many)
        typical = self.near(origin).typical
        return Reference(origin, np.where(np.isnan(first), np.nan, typical), *bounds, is_for_many)

    def near(self, point: Array) -> "Neighbourhood":
        if len(self._neighbourhoods) > MOST_NEIGHBOURHOODS:
            self._neighbourhoods = {}
        return self._neighbourhoods.setdefault(point.tobytes(), Neighbourhood(self, point.copy()))

    @cached_property
    def fingerprint(self) -> str:
        if not self.binned.has_derivatives:
            return super().fingerprint
        parts = (*self.packed, *self.bounds, self.start, *self.observed.arrays())
        digests = (hashlib.sha256(part.ravel().view(np.uint8).data).digest() for part in parts)
        return hashlib.sha256(b"".join(digests)).hexdigest()

    @cached_property
    def effort(self) -> float:
        """A gradient's microseconds, by a fit to timings of models of many sizes, times the gradients of a descent."""
        if not self.binned.has_derivatives:
            return FunctionLikelihood.EFFORT
        packed = self.packed
        operations = 4 * len(packed.norms) + len(packed.morph_blocks) / 2 + 4 * len(packed.nominal) + 10 * self.bins
        tapes = packed.tapes[packed.tapes["parameters"] > 0]
        varying_before = np.append(0, np.cumsum(packed.code["varies"]))
        at_each_point = varying_before[tapes["code"] + tapes["gradient_stop"]] - varying_before[tapes["code"]]
        operations += (tapes["points"] * (10 + at_each_point / 2)).sum()
        gradient = 1 + operations / 1000
        return float(gradient * (8 + np.sqrt(len(self.names))) + len(self.names) ** 2 / 500) * 1e-6


class Neighbourhood:
    """What all batches of fits near one point share."""

    def __init__(self, likelihood: CompiledLikelihood, point: Array) -> None:
        self._likelihood, self._point = likelihood, point

    @cached_property
    def rows(self) -> RowLikelihood:
        return self._likelihood.rows_at(self._point)

    @cached_property
    def typical(self) -> Array:
        """The data whose curvature they start from."""
        typical, noise = self._likelihood.mean(self._point), self._likelihood.noise
        is_nearly_empty = noise.is_count & (typical < EMPTY_FLOOR * noise.widths)
        typical[is_nearly_empty] = 0.0  # its curvature is far too high
        return typical


def _event_rows(channel: Channel, seen: ChannelEvents) -> EventRows:
    kind = JointEventRows if channel.observables else EventRows
    return kind.of_events(channel, seen, level=0)


def _accuracy(rows: Sequence[Rows], level: int) -> float:
    """Of the integrals. An error in a normalisation enters -2 ln L once for each event."""
    events = sum(_count_events(each) for each in rows if isinstance(each, EventRows))
    return float(max(min(ACCURACY, NEGLIGIBLE_ERROR / 100 / max(events, 1)) / 100**level, BEST_ACCURACY))


def _count_events(rows: EventRows) -> float:
    return float(rows.events.weights.sum()) if rows.seen.are_counts else len(rows.seen.events)


def _sampling_distribution(packed: Packed) -> SamplingDistribution:
    rows, constraints = packed.rows, packed.constraints
    widths = (constraints["above"] + constraints["below"]) / 2
    return SamplingDistribution(
        is_count=np.concatenate([rows["cost"], constraints["cost"]]) == Cost.POISSON.value,
        widths=np.concatenate([rows["scale"], widths]),
        skews=np.concatenate([np.zeros(len(rows)), constraints["above"] / widths - 1]),
    )


def _refuse_impossible_data(channels: Sequence[Channel]) -> None:
    for channel in channels:
        if not channel.samples:
            raise HepfitError(f"channel {channel.name!r} has no samples, so it predicts nothing; give it a background")
        empty = (channel.counts > 0) & (not channel.masked)
        if any(sample.shape for sample in channel.samples):
            continue
        for sample in channel.samples:
            empty &= sample.histogram.values <= 0
            if not empty.any():
                break
            for modifier in sample.modifiers:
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

"""Packing a model into the arrays of `layout`."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepfit.errors import located
from hepfit.formula import tree
from hepfit.formula.functions import evaluate, is_compilable
from hepfit.formula.integrals import free_variables
from hepfit.formula.tape import INSTRUCTION, column, lower
from hepfit.likelihood import layout
from hepfit.likelihood.layout import (
    ABSENT,
    LOG_NORMAL_SHARPNESS,
    ChannelRecord,
    ConstraintRecord,
    Cost,
    Integers,
    Link,
    Packed,
    Records,
    SampleRecord,
    ShareRecord,
    ShiftRecord,
    TapeRecord,
    Total,
)
from hepfit.likelihood.morphs import Morphing, morphing_of
from hepfit.likelihood.rows import Rows
from hepfit.likelihood.shape_nodes import ShapeNodes
from hepfit.model.channel import Channel
from hepfit.model.correlations import correlated_groups
from hepfit.model.model import Model
from hepfit.model.modifiers import (
    BinFactor,
    BinShift,
    HistoSys,
    LogNormal,
    Morph,
    NormSys,
    Parabola,
    Systematic,
    polynomial_within_one_sigma,
)
from hepfit.model.parameter import Constraint, Poisson
from hepfit.model.sample import Sample
from hepfit.results import Array

Slot = tuple[str, str]
"""The names of a channel and of a sample in it."""

PARABOLA_SHARPNESS, CURVATURE_OF_SMOOTH_ABS = 1e-6, 1.875
"""Well within its rounded range, the kernels' smooth_abs(a) is 1.875 sharpness a^2."""

Element = TypeVar("Element", bound=np.generic)

LOG_NORMAL_BEND = 30.0
"""With this, the even part of a log-normal factor gives it its true curvature at the centre."""


def pack(model: Model, rows: Sequence[Rows], nodes: Mapping[Slot, ShapeNodes]) -> Packed:
    """`rows` has an entry for each channel, and `nodes` one for each sample that is a shape."""
    packer = _Packer(model, nodes)
    for channel_rows in rows:
        packer.add_channel(channel_rows)
    return packer.finish()


class _GrowingArray(Generic[Element]):
    """An array that is put together from parts."""

    def __init__(self, dtype: np.dtype[Element]) -> None:
        self.dtype = dtype
        self.parts: list[NDArray[Element]] = []
        self.size = 0

    def extend(self, items: ArrayLike) -> int:
        """Returns where the items start."""
        start, part = self.size, np.ascontiguousarray(items, dtype=self.dtype)
        self.parts.append(part)
        self.size += len(part)
        return start

    def joined(self) -> NDArray[Element]:
        """Copied as bytes, since numpy joins records slowly. Each part is let go once it is copied."""
        whole = np.empty(self.size, dtype=self.dtype)
        all_bytes, start = whole.view(np.uint8), 0
        self.parts.reverse()
        while self.parts:
            part = self.parts.pop().view(np.uint8)
            all_bytes[start : start + len(part)] = part
            start += len(part)
        return whole


class _Packer:
    def __init__(self, model: Model, nodes: Mapping[Slot, ShapeNodes]) -> None:
        self.model, self.nodes = model, nodes
        self.index = {name: i for i, name in enumerate(model.parameters)}
        self.locals = model.local_parameters
        self.globals = len(self.index) - len(self.locals)
        self.tape_of_formula: dict[tree.Node, int] = {}
        self.norm_highs: list[float] = []
        self.norm_lows: list[float] = []
        self.norm_kinds: list[bool] = []
        """Whether each is logarithmic."""

        # The fields of `Packed`
        self.channels: list[ChannelRecord] = []
        self.samples: list[SampleRecord] = []
        self.shifts: list[ShiftRecord] = []
        self.shares: list[ShareRecord] = []
        self.tapes: list[TapeRecord] = []
        self.column_of: list[Integers] = []
        self.rows = _GrowingArray(layout.ROW)
        self.norms = _GrowingArray(layout.NORM)
        self.morphs = _GrowingArray(layout.MORPH)
        self.code = _GrowingArray(INSTRUCTION)
        self.columns = _GrowingArray(np.dtype(layout.Index))
        self.factors = _GrowingArray(np.dtype(np.int64))
        self.tape_indices = _GrowingArray(np.dtype(np.int64))
        self.nominal = _GrowingArray(np.dtype(np.float64))
        self.morph_blocks = _GrowingArray(np.dtype(np.float64))
        self.roundings = _GrowingArray(np.dtype(np.float64))
        self.columns_of_tapes = _GrowingArray(np.dtype(np.float64))

        # The first free place among the local parameters, and in the engine's arrays
        self.next_local = self.globals
        self.next_block = 0
        self.next_jacobian = 0
        self.next_coupling = 0
        self.next_result = 0

    def add_channel(self, terms: Rows) -> None:
        channel = terms.channel
        first_row, first_local = self.rows.size, self.next_local
        first_sample, first_shift = len(self.samples), len(self.shifts)
        per_bin = self.model.parameters_by_bin(channel)
        columns = self.columns_of(channel, per_bin)
        column_of = np.zeros(self.globals, dtype=np.int64)
        column_of[columns] = np.arange(len(columns))
        self.column_of.append(column_of)

        self.add_rows(terms, per_bin)
        for sample in channel.samples:
            self.add_sample(channel, sample, first_row, len(terms))
        self.add_shifts(channel, first_row, first_sample)
        record = ChannelRecord(
            row=first_row,
            rows=len(terms),
            sample=first_sample,
            samples=len(channel.samples),
            column=self.columns.extend(columns),
            columns=len(columns),
            local=first_local,
            locals=self.next_local - first_local,
            shift=first_shift,
            shifts=len(self.shifts) - first_shift,
            jacobian=self.next_jacobian,
            coupling=self.next_coupling,
        )
        self.channels.append(record)
        self.next_jacobian += record.jacobian_size()
        self.next_coupling += record.locals * record.columns

    def columns_of(self, channel: Channel, per_bin: list[tuple[str, ...]]) -> Integers:
        """The global parameters that act on a channel, in rising order."""
        used: set[str] = set()
        for names in per_bin:
            used.update(name for name in names if name not in self.locals)
        for sample in channel.samples:
            used.update(sample.parameter_names())
        return np.array(sorted(self.index[name] for name in used if name in self.index), dtype=np.int64)

    def add_rows(self, terms: Rows, per_bin: list[tuple[str, ...]]) -> None:
        rows = np.zeros(len(terms), dtype=layout.ROW)
        rows["cost"] = terms.costs
        rows["scale"] = terms.scales
        rows["size"] = terms.sizes
        rows["floored"] = terms.channel.floored and terms.are_bins
        rows["channel"] = len(self.channels)
        if per_bin:
            rows["locals"] = [sum(name in self.locals for name in names) for names in per_bin]
        counts, block_sizes = rows["locals"], rows["locals"] ** 2
        rows["local"] = self.next_local + np.cumsum(counts) - counts
        rows["block"] = self.next_block + np.cumsum(block_sizes) - block_sizes
        self.next_local += int(counts.sum())
        self.next_block += int(block_sizes.sum())
        self.rows.extend(rows)

    def add_shifts(self, channel: Channel, first_row: int, first_sample: int) -> None:
        errors_by_name: dict[str, dict[int, Array]] = {}
        for index, sample in enumerate(channel.samples, start=first_sample):
            for modifier in sample.modifiers:
                if type(modifier) is BinShift:
                    errors_by_name.setdefault(modifier.name, {})[index] = modifier.errors
        for name, errors_by_sample in errors_by_name.items():
            for b, parameter in enumerate(self.model.bin_parameters[channel.name, name]):
                if parameter not in self.index:
                    continue
                shares = [ShareRecord(sample=s, error=errors[b]) for s, errors in errors_by_sample.items() if errors[b]]
                shift = ShiftRecord(
                    row=first_row + b, parameter=self.index[parameter], share=len(self.shares), shares=len(shares)
                )
                self.shifts.append(shift)
                self.shares += shares

    def add_sample(self, channel: Channel, sample: Sample, first_row: int, rows: int) -> None:
        shape = sample.shape
        # A shape's nominal cells hold what multiplies its normalised formula.
        nominal = np.full(rows, shape.scale) if shape else sample.histogram.values
        first_norm, first_morph = self.norms.size, self.morphs.size
        first_morph_block, first_factor = self.morph_blocks.size, self.factors.size
        self.add_norms(sample)
        with located(f"channel {channel.name!r}, sample {sample.name!r}"):
            morphing = self.add_morphs(sample, nominal)
        factors_per_cell = self.add_bin_factors(channel, sample)
        size_tape, shape_tape = self.add_size_formula(sample), ABSENT
        if shape and is_compilable(shape.formula):
            shape_tape = self.add_shape(self.nodes[channel.name, sample.name])
        record = SampleRecord(
            row=first_row,
            rows=rows,
            cell=self.nominal.extend(nominal),
            tape=size_tape,
            shape=shape_tape,
            scaling=self.add_scaling(sample),
            norm=first_norm,
            norms=self.norms.size - first_norm,
            morph=first_morph,
            morphs=self.morphs.size - first_morph,
            morph_block=first_morph_block,
            factor=first_factor,
            factors=factors_per_cell,
            link=morphing.link,
            normalised=morphing.normalised,
            total=nominal.sum(),
        )
        self.samples.append(record)

    def records_of(self, modifiers: Sequence[Systematic], dtype: np.dtype[np.void]) -> Records:
        """With each one's parameter, and its column in the channel that is being added."""
        records = np.zeros(len(modifiers), dtype=dtype)
        records["parameter"] = [self.index[modifier.name] for modifier in modifiers]
        records["column"] = self.column_of[-1][records["parameter"]]
        return records

    def add_norms(self, sample: Sample) -> None:
        """Their logarithms and polynomials are left to `finish`, which does all samples at once."""
        modifiers = [m for m in sample.modifiers if isinstance(m, NormSys) and (m.hi != 1 or m.lo != 1)]
        self.norms.extend(self.records_of(modifiers, layout.NORM))
        self.norm_kinds += [type(modifier) is LogNormal for modifier in modifiers]
        self.norm_highs += [modifier.hi for modifier in modifiers]
        self.norm_lows += [modifier.lo for modifier in modifiers]

    def add_morphs(self, sample: Sample, nominal: Array) -> Morphing:
        """In the order of their parameters, and without those that change nothing."""
        modifiers = [modifier for modifier in sample.modifiers if isinstance(modifier, HistoSys)]
        modifiers.sort(key=lambda modifier: self.index[modifier.name])
        morphing = morphing_of(nominal, modifiers)
        up, down = morphing.up, morphing.down
        acting = (up != 0).any(axis=1) | (down != 0).any(axis=1)
        morphs = self.records_of(modifiers, layout.MORPH)
        morphs["sharpness"] = [1 / m.smooth_range if isinstance(m, Morph) else 1.0 for m in modifiers]
        odd, even = parts = np.empty((2, *up.shape))
        np.subtract(up, down, out=odd)
        np.add(up, down, out=even)
        parts *= 0.5
        is_parabola = np.array([type(modifier) is Parabola for modifier in modifiers], dtype=bool)
        morphs["sharpness"][is_parabola] = PARABOLA_SHARPNESS
        even[is_parabola] /= PARABOLA_SHARPNESS * CURVATURE_OF_SMOOTH_ABS
        self.morphs.extend(morphs[acting])
        self.morph_blocks.extend((parts if acting.all() else parts[:, acting]).transpose(2, 0, 1).ravel())
        self.roundings.extend(morphing.roundings() if morphing.link is Link.FLOOR else np.zeros(len(nominal)))
        return morphing

    def add_bin_factors(self, channel: Channel, sample: Sample) -> int:
        """Returns how many each cell has."""
        modifiers = [m for m in sample.modifiers if isinstance(m, BinFactor) and type(m) is not BinShift]
        names_by_modifier = [self.model.bin_parameters[channel.name, modifier.name] for modifier in modifiers]
        names_by_cell = zip(*names_by_modifier, strict=True)
        self.factors.extend([self.index.get(name, ABSENT) for name in chain.from_iterable(names_by_cell)])
        return len(modifiers)

    def add_size_formula(self, sample: Sample) -> int:
        """The tape of the product of its factors. Samples with the same product share one."""
        formula = sample.size_formula
        if formula not in self.tape_of_formula:
            self.tape_of_formula[formula] = self.add_tape(
                formula,
                free=formula.names(),
                fixed=(),
                rows=0,
                columns=[np.ones(1)],
                targets=[],
                total=Total.ALL_POINTS,
            )
        return self.tape_of_formula[formula]

    def add_scaling(self, sample: Sample) -> int:
        """The tape of the product of its formulas for each bin. Their coefficients become columns."""
        if not sample.bin_formulas:
            return ABSENT
        factors, columns = [], [np.ones(len(sample.histogram))]
        for modifier in sample.bin_formulas:
            places = range(len(columns) - 1, len(columns) - 1 + len(modifier.terms))
            factors.append(modifier.with_coefficients(list(map(column, places))))
            columns += modifier.coefficients
        formula, rows = tree.paired("multiply", factors), len(sample.histogram)
        return self.add_tape(formula, formula.names(), (), rows, columns, np.arange(rows), Total.NONE)

    def add_shape(self, nodes: ShapeNodes) -> int:
        """The nodes' moves, and what depends on x alone, become columns. Fixed parameters get no derivatives."""
        summand, grid, observables = nodes.summand()
        columns: list[Array] = []
        known: dict[tree.Node, tree.Node] = {}

        def new_column(values: Array) -> tree.Node:
            columns.append(values)
            return column(len(columns) - 1)

        def as_column(node: tree.Node) -> tree.Node | None:
            if node.names() not in ((), ("x",)):
                return None
            inputs = {*node.names(), *free_variables(node)}
            if not inputs or not inputs <= observables.keys():
                return None
            if node not in known:
                known[node] = new_column(evaluate(node, observables))
            return known[node]

        x, stretch = tree.name("x"), tree.constant(1)
        for move in grid.moves:
            x += move.shift * new_column(move.shares)
            if move.stretches.any():
                stretch += move.shift * new_column(move.stretches)
        formula = summand.substituted({"x": x}).rewritten(as_column) * stretch
        parameters = [self.model.parameters[name] for name in nodes.shape.formula.names() if name != "x"]
        free = tuple(parameter.name for parameter in parameters if not parameter.fixed)
        fixed = tuple(parameter.name for parameter in parameters if parameter.fixed)
        return self.add_tape(formula, free, fixed, len(nodes.rows), [grid.weights, *columns], grid.rows, nodes.total)

    def add_tape(
        self,
        formula: tree.Node,
        free: tuple[str, ...],
        fixed: tuple[str, ...],
        rows: int,
        columns: list[Array],
        targets: ArrayLike,
        total: Total,
    ) -> int:
        """`columns` holds the points' weights and then the formula's columns, and `targets` the row of each point."""
        inputs = free + fixed
        plain = {name: tree.name(f"p{i}") for i, name in enumerate(inputs)}  # so that equal forms lower once
        tape = lower(formula.substituted(plain), tuple(node.value for node in plain.values()), len(free))
        gradient_stop, curvature_stop = tape.stops
        input_indices = [self.index[name] for name in inputs]
        record = TapeRecord(
            code=self.code.extend(tape.code),
            gradient_stop=gradient_stop,
            curvature_stop=curvature_stop,
            parameter=self.tape_indices.extend([*input_indices, 0]),  # with a spare place; see `State.tape_inputs`
            parameters=len(free),
            inputs=len(inputs),
            output=self.tape_indices.extend(tape.outputs),
            result=self.next_result,
            rows=rows,
            points=len(columns[0]),
            column=self.columns_of_tapes.extend(np.concatenate(columns)),
            target=self.tape_indices.extend(targets),
            total=total,
        )
        self.next_result += len(tape.outputs) * (rows + 1)
        self.tapes.append(record)
        return len(self.tapes) - 1

    def bends(self, norms: Records, morphs: Records) -> Records:
        bends = np.ones(self.globals, dtype=layout.BEND)
        globals_ = islice(self.model.parameters.values(), self.globals)
        bends["curvature"] = [p.constraint.width**-2 if p.constraint else 0.0 for p in globals_]
        bends["morph_sharpness"][morphs["parameter"][morphs["sharpness"] == PARABOLA_SHARPNESS]] = PARABOLA_SHARPNESS
        np.maximum.at(bends["morph_sharpness"], morphs["parameter"], morphs["sharpness"])
        bends["factor_sharpness"] = bends["morph_sharpness"]
        bends["factor_sharpness"][norms["parameter"][np.array(self.norm_kinds, dtype=bool)]] = LOG_NORMAL_SHARPNESS
        return bends

    def constraints(self) -> tuple[Records, Array]:
        parameters, whitenings = self.model.parameters.values(), _GrowingArray(np.dtype(np.float64))
        records = [_constraint_record(i, each.constraint) for i, each in enumerate(parameters) if each.constraint]
        for group in correlated_groups(parameters):
            member, lines = self.columns.extend(group.parameters), np.hstack([group.whitening, group.precision])
            for place, parameter, line in zip(group.constraints, group.parameters, lines, strict=True):
                start = whitenings.extend(line)
                records[place] = ConstraintRecord(parameter, Cost.GAUSSIAN, 1.0, 1.0, 1.0, member, len(lines), start)
        return np.array(records, dtype=layout.CONSTRAINT), whitenings.joined()

    def finish(self) -> Packed:
        norms, morphs = self.norms.joined(), self.morphs.joined()
        of_norms = np.array([self.norm_highs, self.norm_lows, self.norm_kinds], dtype=float)
        norms["even_part"] = _even_parts(*of_norms)
        constraints, whitenings = self.constraints()
        return Packed(
            channels=np.array(self.channels, dtype=layout.CHANNEL),
            samples=np.array(self.samples, dtype=layout.SAMPLE),
            rows=self.rows.joined(),
            constraints=constraints,
            whitenings=whitenings,
            tilts=np.empty(0),
            columns=self.columns.joined(),
            column_of=np.array(self.column_of),
            nominal=self.nominal.joined(),
            norms=norms,
            norm_lines=_norm_lines(*of_norms),
            morphs=morphs,
            morph_blocks=self.morph_blocks.joined(),
            bends=self.bends(norms, morphs),
            roundings=self.roundings.joined(),
            factors=self.factors.joined(),
            shifts=np.array(self.shifts, dtype=layout.SHIFT),
            shares=np.array(self.shares, dtype=layout.SHARE),
            tapes=np.array(self.tapes, dtype=layout.TAPE),
            code=self.code.joined(),
            tape_indices=self.tape_indices.joined(),
            columns_of_tapes=self.columns_of_tapes.joined(),
        )


def _constraint_record(parameter: int, constraint: Constraint) -> ConstraintRecord:
    if isinstance(constraint, Poisson):
        return ConstraintRecord(parameter=parameter, cost=Cost.POISSON, below=1.0, above=1.0, factor=constraint.scale)
    below, above = constraint.widths
    return ConstraintRecord(parameter=parameter, cost=Cost.GAUSSIAN, below=below, above=above, factor=1.0)


def _norm_lines(hi: Array, lo: Array, is_logarithmic: Array) -> Array:
    return np.array([*polynomial_within_one_sigma(hi, lo), np.log(hi), np.log(lo), is_logarithmic])


def _even_parts(hi: Array, lo: Array, is_logarithmic: Array) -> Array:
    of_log_normals = np.log(hi * lo) / 2 + np.log(hi / lo) ** 2 / LOG_NORMAL_BEND
    return np.where(is_logarithmic, of_log_normals, (hi + lo) / 2 - 1)

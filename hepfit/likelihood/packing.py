"""Packing a model into the arrays of `layout`."""

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from hepfit.errors import located
from hepfit.formula import tree
from hepfit.formula.functions import evaluate, is_compilable
from hepfit.formula.tape import INSTRUCTION, column, lower
from hepfit.likelihood import layout
from hepfit.likelihood.layout import Cost, Link, Packed, Total
from hepfit.likelihood.morphs import morphing_of
from hepfit.likelihood.rows import Rows
from hepfit.likelihood.shape_nodes import ShapeNodes
from hepfit.model.channel import Channel
from hepfit.model.model import Model
from hepfit.model.modifiers import BinFactor, BinShift, Factor, HistoSys, LogNormal, Morph, NormSys
from hepfit.model.parameter import Poisson
from hepfit.model.sample import Sample
from hepfit.results import Array

Slot = tuple[str, str]
"""The names of a channel and of a sample in it."""

# The coefficients of a, ..., a^6 from a polynomial's value less 1, slope and curvature at +1 and -1.
_POWERS = np.arange(1.0, 7.0)
_MATCHING = np.linalg.inv(
    [f * side ** (_POWERS - d) for d, f in enumerate((1, _POWERS, _POWERS * (_POWERS - 1))) for side in (1, -1)]
)


def pack(model: Model, rows: Sequence[Rows], nodes: Mapping[Slot, ShapeNodes]) -> Packed:
    """`rows` has an entry for each channel, and `nodes` one for each sample that is a shape."""
    packer = _Packer(model, nodes)
    for channel_rows in rows:
        packer.add_channel(channel_rows)
    return packer.finish()


class _Packer:
    def __init__(self, model: Model, nodes: Mapping[Slot, ShapeNodes]) -> None:
        self.model, self.nodes = model, nodes
        self.index = {name: i for i, name in enumerate(model.parameters)}
        self.locals = model.local_parameters
        self.globals = len(self.index) - len(self.locals)
        self.parts: dict[str, list[Any]] = {field: [] for field in Packed._fields}
        self.ends: Counter[str] = Counter()
        self.tapes: dict[tree.Node, int] = {}

    def reserve(self, what: str, size: int) -> int:
        """The start of `size` more places in an array."""
        self.ends[what] += size
        return self.ends[what] - size

    def extend(self, field: str, items: Any) -> int:
        """Append to one of the model's arrays, and return where the items start."""
        self.parts[field].append(items)
        return self.reserve(field, len(items))

    def add_channel(self, terms: Rows) -> None:
        channel = terms.channel
        per_bin = self.model.parameters_by_bin(channel)
        used = {name for names in per_bin for name in names if name not in self.locals}
        for sample in channel.samples:
            used.update(sample.parameter_names())
        columns = np.array(sorted(self.index[name] for name in used if name in self.index), dtype=np.int64)
        column_of = np.zeros(self.globals, dtype=np.int64)
        column_of[columns] = np.arange(len(columns))
        self.parts["column_of"].append(column_of)

        rows = np.zeros(len(terms), dtype=layout.ROW)
        rows["locals"] = [sum(name in self.locals for name in names) for names in per_bin] or 0
        locals_ = int(rows["locals"].sum())
        first_local = self.globals + self.reserve("locals", locals_)
        rows["local"] = first_local + np.cumsum(rows["locals"]) - rows["locals"]
        squares = rows["locals"] ** 2
        rows["block"] = self.reserve("blocks", int(squares.sum())) + np.cumsum(squares) - squares
        rows["cost"], rows["scale"], rows["size"] = terms.costs, terms.scales, terms.sizes
        rows["channel"] = self.ends["channels"]
        row, first_sample = self.extend("rows", rows), self.ends["samples"]
        for sample in channel.samples:
            self.add_sample(channel, sample, row, len(terms), column_of)
        shifts = self.shifts_of(channel, row, first_sample)
        lines = len(terms) + len(channel.samples) * (1 + bool(shifts)) + len(shifts)
        record = (
            *(row, len(terms), first_sample, len(channel.samples)),
            *(self.extend("columns", columns), len(columns), first_local, locals_),
            *(self.extend("shifts", np.array(shifts, dtype=layout.SHIFT)), len(shifts)),
            self.reserve("jacobian", lines * len(columns)),
            self.reserve("coupling", locals_ * len(columns)),
        )
        self.extend("channels", np.array([record], dtype=layout.CHANNEL))

    def shifts_of(self, channel: Channel, row: int, first_sample: int) -> list[tuple[int, ...]]:
        carriers: dict[str, list[tuple[int, Array]]] = {}
        for index, sample in enumerate(channel.samples, start=first_sample):
            for modifier in sample.modifiers:
                if type(modifier) is BinShift:
                    carriers.setdefault(modifier.name, []).append((index, modifier.errors))
        shifts = []
        for name, samples in carriers.items():
            for b, parameter in enumerate(self.model.bin_parameters[channel.name, name]):
                if parameter in self.index:
                    shares = np.array(
                        [(index, errors[b]) for index, errors in samples if errors[b]], dtype=layout.SHARE
                    )
                    shifts.append((row + b, self.index[parameter], self.extend("shares", shares), len(shares)))
        return list(shifts)

    def add_sample(self, channel: Channel, sample: Sample, row: int, rows: int, column_of: Any) -> None:
        def links(modifiers: list[Any], dtype: Any) -> Any:
            records = np.zeros(len(modifiers), dtype=dtype)
            records["parameter"] = [self.index[modifier.name] for modifier in modifiers]
            records["column"] = column_of[records["parameter"]]
            return records

        shape = sample.shape  # its `nominal` holds what multiplies its normalised formula
        nominal = np.full(rows, shape.scale) if shape else sample.histogram.values
        normsys = [m for m in sample.modifiers if isinstance(m, NormSys) and (m.hi != 1 or m.lo != 1)]
        norms = links(normsys, layout.NORM)
        norms["log_hi"], norms["log_lo"] = [m.hi for m in normsys], [m.lo for m in normsys]

        norms["logarithmic"] = [type(m) is LogNormal for m in normsys]

        histosys = sorted((m for m in sample.modifiers if isinstance(m, HistoSys)), key=lambda m: self.index[m.name])
        with located(f"channel {channel.name!r}, sample {sample.name!r}"):
            morphing = morphing_of(nominal, histosys)
        up, down = morphing.up, morphing.down
        acting = (up != 0).any(axis=1) | (down != 0).any(axis=1)
        morphs = links(histosys, layout.MORPH)
        morphs["sharpness"] = [1 / m.smooth_range if isinstance(m, Morph) else 1.0 for m in histosys]
        self.extend("roundings", morphing.roundings() if morphing.link is Link.FLOOR else np.zeros(rows))
        morphs = morphs[acting]
        block = 0.5 * np.concatenate([(up - down)[acting], (up + down)[acting]]).T.ravel()

        layers = [
            self.model.bin_parameters[channel.name, m.name]
            for m in sample.modifiers
            if isinstance(m, BinFactor) and type(m) is not BinShift
        ]
        factors = [self.index.get(name, -1) for names in zip(*layers, strict=True) for name in names]
        scalars = [m.formula for m in sample.modifiers if isinstance(m, Factor)]
        if shape and shape.events:
            scalars.append(shape.events)
        has_tape = shape is not None and is_compilable(shape.formula)
        record = (
            *(row, rows, self.extend("nominal", nominal)),
            self.add_factor(reduce(operator.mul, scalars, tree.constant(1))),
            self.add_shape(self.nodes[channel.name, sample.name]) if has_tape else -1,
            *(self.extend("norms", norms), len(norms), self.extend("morphs", morphs), len(morphs)),
            *(self.extend("morph_blocks", block), self.extend("factors", factors), len(layers)),
            *(morphing.link, morphing.normalised, nominal.sum()),
        )
        self.extend("samples", np.array([record], dtype=layout.SAMPLE))

    def add_factor(self, formula: tree.Node) -> int:
        if formula not in self.tapes:
            self.tapes[formula] = self.add_tape(formula, formula.names(), (), 0, [np.ones(1)], [], Total.ALL_POINTS)
        return self.tapes[formula]

    def add_shape(self, nodes: ShapeNodes) -> int:
        """The nodes' moves, and what depends on x alone, become columns. Fixed parameters get no derivatives."""
        grid = nodes.grid
        columns: list[Array] = []
        known: dict[tree.Node, tree.Node] = {}

        def new_column(values: Array) -> tree.Node:
            columns.append(values)
            return column(len(columns) - 1)

        def as_column(node: tree.Node) -> tree.Node | None:
            if node.names() != ("x",):
                return None
            if node not in known:
                known[node] = new_column(evaluate(node, {"x": grid.points}))
            return known[node]

        x, stretch = tree.name("x"), tree.constant(1)
        for move in grid.moves:
            x += move.shift * new_column(move.shares)
            if move.stretches.any():
                stretch += move.shift * new_column(move.stretches)
        formula = nodes.shape.formula.substituted({"x": x}).rewritten(as_column) * stretch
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
        targets: Any,
        total: Total,
    ) -> int:
        plain = {name: tree.name(f"p{i}") for i, name in enumerate(free + fixed)}  # so that equal forms lower once
        tape = lower(formula.substituted(plain), tuple(node.value for node in plain.values()), len(free))
        record = (
            *(self.extend("code", tape.code), *tape.stops),
            *(
                self.extend("tape_indices", [*(self.index[name] for name in free + fixed), 0]),
                len(free),
                len(free + fixed),
            ),
            *(self.extend("tape_indices", tape.outputs), self.reserve("results", len(tape.outputs) * (rows + 1))),
            *(rows, len(columns[0]), self.extend("columns_of_tapes", np.concatenate(columns))),
            self.extend("tape_indices", targets),
            total,
        )
        return self.extend("tapes", np.array([record], dtype=layout.TAPE))

    def finish(self) -> Packed:
        def joined(field: str, dtype: Any) -> Any:
            """As bytes, since numpy joins records slowly. Each part is let go once it is copied."""
            whole, parts, end = np.empty(self.ends[field], dtype=dtype), self.parts[field][::-1], 0
            self.parts[field].clear()
            while parts:
                part = np.ascontiguousarray(parts.pop(), dtype=dtype).view(np.uint8)
                whole.view(np.uint8)[end : (end := end + len(part))] = part
            return whole

        norms = joined("norms", layout.NORM)
        _interpolate(norms, norms["log_hi"].copy(), norms["log_lo"].copy())
        constraints = [
            (i, Cost.POISSON, 1.0, 1.0, c.scale) if isinstance(c, Poisson) else (i, Cost.GAUSSIAN, *c.widths, 1.0)
            for name, i in self.index.items()
            if (c := self.model.parameters[name].constraint)
        ]
        return Packed(
            channels=joined("channels", layout.CHANNEL),
            samples=joined("samples", layout.SAMPLE),
            rows=joined("rows", layout.ROW),
            constraints=np.array(constraints, dtype=layout.CONSTRAINT),
            columns=joined("columns", np.int64),
            column_of=np.array(self.parts["column_of"]),
            nominal=joined("nominal", np.float64),
            norms=norms,
            morphs=joined("morphs", layout.MORPH),
            morph_blocks=joined("morph_blocks", np.float64),
            roundings=joined("roundings", np.float64),
            factors=joined("factors", np.int64),
            shifts=joined("shifts", layout.SHIFT),
            shares=joined("shares", layout.SHARE),
            tapes=joined("tapes", layout.TAPE),
            code=joined("code", INSTRUCTION),
            tape_indices=joined("tape_indices", np.int64),
            columns_of_tapes=joined("columns_of_tapes", np.float64),
        )


def _interpolate(norms: Any, hi: Array, lo: Array) -> None:
    """Fill in the polynomials that meet hi^a at +1 and lo^-a at -1, with two derivatives."""
    up, down = norms["log_hi"], norms["log_lo"] = np.log(hi), np.log(lo)
    ends = np.array([hi - 1, lo - 1, hi * up, -lo * down, hi * up**2, lo * down**2])
    for power, coefficients in enumerate(np.einsum("ij,jk->ik", _MATCHING, ends), start=1):
        norms[f"c{power}"] = coefficients

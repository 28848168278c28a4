"""Running the tapes of formulas, each instruction over a block of points.

A tape's results are lines, one for its value and for each derivative. A factor has one number a line. A shape has
one for each row, the weighted sum over the row's points, and then one for their total, by which they are divided.
"""

import math

import numpy as np

from hepfit.formula.tape import Op
from hepfit.likelihood.kernels.algebra import add_scaled, clear, dot, rescale, set_scaled
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.special import exp, faddeeva, log
from hepfit.likelihood.kernels.places import second_derivative
from hepfit.likelihood.layout import BLOCK, Packed, State, TapeRecord, Total
from hepfit.results import Array


@kernel
def _rare(op: int, a: float, b: float) -> float:
    """The operations that gain nothing from a loop of their own. numpy gives NaN where Python's `math` would raise."""
    if op == Op.SQRT:
        return float(np.sqrt(a))
    if op == Op.POWER:
        return float(np.power(a, b))
    if op == Op.SIN:
        return float(np.sin(a))
    if op == Op.ARCTAN:
        return math.atan(a)
    if op == Op.TANH:
        return math.tanh(a)
    return math.erfc(a)


@step_of_kernel
def _apply(op: int, out: Array, a: Array, b: Array, c: Array) -> None:
    if op == Op.MULTIPLY:
        for i in range(len(out)):
            out[i] = a[i] * b[i]
    elif op == Op.ADD:
        for i in range(len(out)):
            out[i] = a[i] + b[i]
    elif op == Op.RECIPROCAL:
        for i in range(len(out)):
            out[i] = 1.0 / a[i]
    elif op == Op.EXP:
        for i in range(len(out)):
            out[i] = exp(a[i])
    elif op == Op.LOG:
        for i in range(len(out)):
            out[i] = log(a[i])
    elif op == Op.FADDEEVA or op == Op.FADDEEVA_IMAGINARY:
        for i in range(len(out)):
            w = faddeeva(a[i], b[i])
            out[i] = w.real if op == Op.FADDEEVA else w.imag
    elif op == Op.LESS:
        for i in range(len(out)):
            out[i] = 1.0 if a[i] < b[i] else 0.0
    elif op == Op.WHERE:
        for i in range(len(out)):
            out[i] = b[i] if a[i] != 0.0 else c[i]
    else:
        for i in range(len(out)):
            out[i] = _rare(op, a[i], b[i])


@step_of_kernel
def _run_block(
    model: Packed, registers: Array, inputs: Array, tape: TapeRecord, stop: int, first: int, count: int
) -> None:
    """Run the instructions before `stop` on `count` points from the `first`. Instruction i fills register i."""
    for i in range(stop):
        step = model.code[tape.code + i]
        if not step.varies and first > 0:  # its register is still full from the first block
            continue
        lanes = registers[i, :count]
        if step.op == Op.COLUMN:
            set_scaled(lanes, 1.0, model.columns_of_tapes[tape.column + (int(step.a) + 1) * tape.points + first :])
        elif step.op == Op.NUMBER:
            lanes[0] = step.number
        elif step.op == Op.PARAMETER:
            lanes[0] = inputs[step.a]
        else:
            needed = count if step.varies else 1
            _apply(step.op, lanes[:needed], registers[step.a], registers[step.b], registers[step.c])
        if step.is_spread:
            value = lanes[0]
            for lane in range(len(lanes)):
                lanes[lane] = value


@step_of_kernel
def _add_block_sums(model: Packed, state: State, tape: TapeRecord, lines: int, first: int, count: int) -> None:
    """Add weight * output at each point of a block to the point's row, and to the total.

    Points are in the order of their rows. The sums are quickest if all have the same row, or each has its own.
    """
    weights = model.columns_of_tapes[tape.column + first : tape.column + first + count]
    targets = model.tape_indices[tape.target + first :]
    rows = int(targets[count - 1]) - int(targets[0]) + 1 if tape.rows else 0
    for line in range(lines):
        values = state.registers[model.tape_indices[tape.output + line]]
        sums = state.results[tape.result + line * (tape.rows + 1) :]
        if tape.total == Total.ALL_POINTS:
            sums[tape.rows] += dot(weights, values)
        if rows == 1:
            sums[targets[0]] += dot(weights, values)
        elif rows == count:
            own_sums = sums[targets[0] :]
            for i in range(len(weights)):
                own_sums[i] += weights[i] * values[i]
        elif rows:
            for i in range(len(weights)):
                sums[targets[i]] += weights[i] * values[i]


@kernel
def _normalise(results: Array, rows: int, parameters: int, second: bool) -> None:
    """M = m / S, so dM = (dm - M dS) / S and d2M = (d2m - dM dS' - dS dM' - M d2S) / S.

    Each line holds m, or one of its derivatives, for the rows, and then the same for their total S.
    """
    width, inverse = rows + 1, 1.0 / results[rows]
    values = results[:rows]
    rescale(values, inverse)
    for j in range(parameters):
        by_j = results[(1 + j) * width :]
        add_scaled(by_j[:rows], -by_j[rows], values)
        rescale(by_j[:rows], inverse)
        if second:
            for i in range(j + 1):
                by_i = results[(1 + i) * width :]
                by_both = results[second_derivative(parameters, j, i) * width :]
                line = by_both[:rows]
                add_scaled(line, -by_both[rows], values)
                add_scaled(line, -by_j[rows], by_i)
                add_scaled(line, -by_i[rows], by_j)
                rescale(line, inverse)


@kernel
def run_tapes(model: Packed, state: State, point: Array, with_curvature: bool | np.bool_) -> None:
    """Every formula's value, gradient and, if asked, curvature, unless it has them for the same parameters."""
    wanted_order = 2 if with_curvature else 1
    for tape in model.tapes:
        inputs = state.tape_inputs[tape.parameter :]
        known_order = inputs[tape.inputs]
        is_current = known_order >= wanted_order
        for j in range(tape.inputs):
            value = point[model.tape_indices[tape.parameter + j]]
            is_current &= inputs[j] == value
            inputs[j] = value
        if is_current:
            continue

        curvature_is_cheap = tape.points == 1 or tape.parameters == 0
        second = bool(with_curvature or curvature_is_cheap)
        lines = 1 + tape.parameters
        if second:
            lines += tape.parameters * (tape.parameters + 1) // 2
        stop = tape.curvature_stop if second else tape.gradient_stop
        inputs[tape.inputs] = 2 if second else 1

        results = state.results[tape.result : tape.result + lines * (tape.rows + 1)]
        clear(results)
        for first in range(0, tape.points, BLOCK):
            count = min(BLOCK, tape.points - first)
            _run_block(model, state.registers, inputs, tape, stop, first, count)
            _add_block_sums(model, state, tape, lines, first, count)
        if tape.rows and tape.total != Total.NONE:
            _normalise(results, tape.rows, tape.parameters, second)

"""Running the tapes of formulas, each instruction over a block of points.

A tape's results are lines, one for its value and for each derivative. A factor has one number a line. A shape has
one for each row, the weighted sum over the row's points, and then one for their total, by which they are divided.
"""

import math
from typing import Any

import numpy as np

from hepfit.formula.tape import Op
from hepfit.likelihood.kernels.algebra import add_scaled, clear, set_scaled
from hepfit.likelihood.kernels.compiler import kernel
from hepfit.likelihood.layout import BLOCK, Packed, State, Total
from hepfit.results import Array


def _weideman(terms: int) -> tuple[float, Array]:
    """The scale and coefficients of Weideman's series for w(z), SIAM J. Numer. Anal. 31 (1994) 1497."""
    scale, angles = math.sqrt(terms / math.sqrt(2)), np.arange(1 - 2 * terms, 2 * terms) * np.pi / (2 * terms)
    t = scale * np.tan(angles / 2)
    waves = np.cos(np.arange(terms, 0, -1)[:, None] * angles)
    return scale, np.sum(waves * np.exp(-(t**2)) * (scale**2 + t**2), axis=1) / (4 * terms)


_SCALE, _SERIES = _weideman(36)


@kernel
def _faddeeva(a: float, b: float) -> complex:
    """w(a + i b), for b >= 0."""
    inverse = complex(_SCALE + b, a) * (1.0 / ((_SCALE + b) ** 2 + a * a))
    ratio, total = complex(_SCALE - b, a) * inverse, 0j
    for coefficient in _SERIES:
        total = total * ratio + coefficient
    return (2.0 * total * inverse + 1.0 / math.sqrt(math.pi)) * inverse


@kernel
def _rare(op: int, a: float, b: float) -> float:
    """The operations that gain nothing from a loop of their own. numpy gives NaN where Python's `math` would raise."""
    if op == Op.LOG:
        return float(np.log(a))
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
    if op == Op.ERFC:
        return math.erfc(a)
    w = _faddeeva(a, b)
    return w.real if op == Op.FADDEEVA else w.imag


@kernel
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
            out[i] = np.exp(a[i])
    elif op == Op.LESS:
        for i in range(len(out)):
            out[i] = 1.0 if a[i] < b[i] else 0.0
    elif op == Op.WHERE:
        for i in range(len(out)):
            out[i] = b[i] if a[i] != 0.0 else c[i]
    else:
        for i in range(len(out)):
            out[i] = _rare(op, a[i], b[i])


@kernel
def _run_block(model: Packed, registers: Any, inputs: Array, tape: Any, stop: int, first: int, count: int) -> None:
    """What does not vary from point to point is worked out once, in the first block."""
    for i in range(stop):
        step = model.code[tape.code + i]
        out = registers[i, : count if step.varies else 1]
        if step.op == Op.COLUMN:
            set_scaled(out, 1.0, model.columns_of_tapes[tape.column + (step.a + 1) * tape.points + first :])
        elif step.varies or not first:
            if step.op == Op.NUMBER:
                out[0] = step.number
            elif step.op == Op.PARAMETER:
                out[0] = inputs[step.a]
            else:
                _apply(step.op, out, registers[step.a], registers[step.b], registers[step.c])
            if not step.varies:
                lanes, value = registers[i, :count], out[0]
                for lane in range(len(lanes)):
                    lanes[lane] = value


@kernel
def _normalise(results: Array, rows: int, varied: int, second: bool) -> None:
    """M = m / S, so dM = (dm - M dS) / S and d2M = (d2m - dM dS' - dS dM' - M d2S) / S."""
    width, inverse = rows + 1, 1.0 / results[rows]
    set_scaled(results[:rows], inverse, results)
    for j in range(1, varied + 1):
        line = results[j * width :][:rows]
        add_scaled(line, -results[j * width + rows], results)
        set_scaled(line, inverse, line)
    for j in range(1, varied + 1 if second else 0):
        for i in range(1, j + 1):
            start = (varied + j * (j - 1) // 2 + i) * width
            line = results[start : start + rows]
            add_scaled(line, -results[start + rows], results)
            add_scaled(line, -results[j * width + rows], results[i * width :])
            add_scaled(line, -results[i * width + rows], results[j * width :])
            set_scaled(line, inverse, line)


@kernel
def run_tapes(model: Packed, state: State, point: Array, order: int) -> None:
    """Every formula's value and derivatives up to this order, unless it has them for the same parameters."""
    for tape in model.tapes:
        inputs = state.tape_inputs[tape.parameter :]
        current = inputs[tape.inputs] >= order
        for j in range(tape.inputs):
            current &= inputs[j] == point[model.tape_indices[tape.parameter + j]]
            inputs[j] = point[model.tape_indices[tape.parameter + j]]
        if current:
            continue
        second = order == 2 or tape.points == 1 or tape.parameters == 0
        inputs[tape.inputs] = 2 if second else 1
        lines = (tape.parameters + 1) * (tape.parameters + 2) // 2 if second else tape.parameters + 1
        results = state.results[tape.result : tape.result + lines * (tape.rows + 1)]
        clear(results)
        for first in range(0, tape.points, BLOCK):
            count = min(BLOCK, tape.points - first)
            _run_block(
                model,
                state.registers,
                inputs,
                tape,
                tape.curvature_stop if second else tape.gradient_stop,
                first,
                count,
            )
            weights = model.columns_of_tapes[tape.column + first :][:count]
            targets = model.tape_indices[tape.target + first :]
            for line in range(lines):
                values, sums = (
                    state.registers[model.tape_indices[tape.output + line]],
                    results[line * (tape.rows + 1) :],
                )
                total = 0.0
                for i in range(len(weights)):
                    total += weights[i] * values[i]
                sums[tape.rows] += total if tape.total == Total.ALL_POINTS else 0.0
                for i in range(len(weights) if tape.rows else 0):
                    sums[targets[i]] += weights[i] * values[i]
        if tape.rows and tape.total != Total.NONE:
            _normalise(results, tape.rows, tape.parameters, second)

"""Lowering a formula to a tape: straight-line code for its value, gradient and curvature.

Derivatives are taken forwards, here, and become further instructions. Equal instructions are
written once and zeros drop out, so the kernel that runs a tape needs no calculus and no compile.
"""

from collections.abc import Callable
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.formula.tree import Node, constant


class Op(IntEnum):
    NUMBER = auto()
    PARAMETER = auto()
    ADD = auto()
    MULTIPLY = auto()


INSTRUCTION = np.dtype([("op", "i8"), ("a", "i8"), ("b", "i8"), ("number", "f8")])
"""Instruction i writes register i. Its operands `a` and `b` are earlier registers, or an input's index."""

PARTIALS: dict[Op, Callable[..., tuple[Node | float, ...]]] = {
    Op.ADD: lambda f, a, b: (1, 1),
    Op.MULTIPLY: lambda f, a, b: (b, a),
}
"""The derivatives of an operation's result `f` by each of its operands."""


class Tape(NamedTuple):
    code: NDArray[np.void]
    outputs: list[int]
    """The registers of the value, the gradient, and the curvature's lower triangle, row by row."""
    stops: tuple[int, ...]
    """How many instructions give the derivatives up to order 0, 1 and 2."""


@lru_cache(maxsize=1024)
def lower(formula: Node, parameters: tuple[str, ...]) -> Tape:
    """The tape of a formula, with derivatives by these parameters."""
    writer = _Writer(parameters)
    count = range(len(parameters))
    value = [writer.write(formula)]
    stops = [len(writer.code)]
    gradient = [writer.derivative(value[0], i) for i in count]
    stops.append(len(writer.code))
    curvature = [writer.derivative(gradient[i], j) for i in count for j in range(i + 1)]
    stops.append(len(writer.code))
    code = [(op, *(*operands, 0, 0)[:2], number) for op, operands, number in writer.code]
    return Tape(np.array(code, dtype=INSTRUCTION), value + gradient + curvature, tuple(stops))


_ZERO, _ONE = 0, 1


class _Writer:
    def __init__(self, parameters: tuple[str, ...]) -> None:
        self.parameters = parameters
        self.code: list[tuple[Op, tuple[int, ...], float]] = []
        self.registers: dict[tuple[Op, tuple[int, ...], float], int] = {}
        self.derivatives: dict[tuple[int, int], int] = {}
        self.emit(Op.NUMBER, number=0.0)
        self.emit(Op.NUMBER, number=1.0)

    def write(self, node: Node) -> int:
        if node.operation == "register":
            return int(node.value)
        if node.operation == "number":
            return self.emit(Op.NUMBER, number=node.value)
        if node.operation == "name":
            return self.emit(Op.PARAMETER, self.parameters.index(node.value))
        return self.emit(Op[node.operation.upper()], *map(self.write, node.arguments))

    def emit(self, op: Op, *operands: int, number: float = 0.0) -> int:
        if op in (Op.ADD, Op.MULTIPLY):
            low, high = operands = tuple(sorted(operands))
            if low == (_ZERO if op is Op.ADD else _ONE):
                return high
            if low == _ZERO:
                return _ZERO
        instruction = (op, operands, number)
        if instruction not in self.registers:
            self.registers[instruction] = len(self.code)
            self.code.append(instruction)
        return self.registers[instruction]

    def derivative(self, register: int, parameter: int) -> int:
        if (register, parameter) not in self.derivatives:
            self.derivatives[register, parameter] = self._chain_rule(register, parameter)
        return self.derivatives[register, parameter]

    def _chain_rule(self, register: int, parameter: int) -> int:
        op, operands, _ = self.code[register]
        if op not in PARTIALS:
            return _ONE if op is Op.PARAMETER and operands == (parameter,) else _ZERO
        partials = PARTIALS[op](*(Node("register", value=r) for r in (register, *operands)))
        total = _ZERO
        for operand, partial in zip(operands, partials, strict=True):
            inner = self.derivative(operand, parameter)
            if inner != _ZERO:
                total = self.emit(Op.ADD, total, self.emit(Op.MULTIPLY, self.write(constant(partial)), inner))
        return total

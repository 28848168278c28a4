"""Lowering a formula to a tape: straight-line code for its value, gradient and curvature.

Derivatives are taken forwards, here, and become further instructions. Equal instructions are
written once and zeros drop out, so the kernel that runs a tape needs no calculus and no compile.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.formula.tree import Node, call, constant

MAX_INSTRUCTIONS = 200_000


class Op(IntEnum):
    NUMBER = auto()
    PARAMETER = auto()
    COLUMN = auto()
    ADD = auto()
    MULTIPLY = auto()
    RECIPROCAL = auto()
    EXP = auto()
    LOG = auto()
    SQRT = auto()
    POWER = auto()
    SIN = auto()
    ARCTAN = auto()
    TANH = auto()
    ERFC = auto()
    FADDEEVA = auto()  # the real part of w(a + i b)
    FADDEEVA_IMAGINARY = auto()
    LESS = auto()
    WHERE = auto()


INSTRUCTION = np.dtype([("op", "i8"), ("a", "i8"), ("b", "i8"), ("c", "i8"), ("varies", "i8"), ("number", "f8")])
"""Instruction i writes register i. Its operands are earlier registers, or an input's index. It `varies` if it
depends on a column, and so differs from point to point."""


def _faddeeva_slopes(a: Node, b: Node) -> tuple[Node, Node]:
    """The real and imaginary parts of w'(z) = 2i / sqrt(pi) - 2 z w(z)."""
    real, imaginary = call("faddeeva", a, b), call("faddeeva_imaginary", a, b)
    return 2 * (b * imaginary - a * real), 2 / math.sqrt(math.pi) - 2 * (a * imaginary + b * real)


PARTIALS: dict[Op, Callable[..., tuple[Node | float, ...]]] = {
    Op.ADD: lambda f, a, b: (1, 1),
    Op.MULTIPLY: lambda f, a, b: (b, a),
    Op.RECIPROCAL: lambda f, a: (-f * f,),
    Op.EXP: lambda f, a: (f,),
    Op.LOG: lambda f, a: (1 / a,),
    Op.SQRT: lambda f, a: (0.5 / call("maximum", f, 1e-8),),  # finite at 0, where a signal strength is held
    Op.POWER: lambda f, a, b: (b * call("power", a, b - 1), call("where", f, f * call("log", a), 0)),
    Op.SIN: lambda f, a: (call("cos", a),),
    Op.ARCTAN: lambda f, a: (1 / (1 + a * a),),
    Op.TANH: lambda f, a: (1 - f * f,),
    Op.ERFC: lambda f, a: (-2 / math.sqrt(math.pi) * call("exp", -a * a),),
    Op.FADDEEVA: lambda f, a, b: (_faddeeva_slopes(a, b)[0], -_faddeeva_slopes(a, b)[1]),
    Op.FADDEEVA_IMAGINARY: lambda f, a, b: _faddeeva_slopes(a, b)[::-1],
}
"""The derivatives of an operation's result `f` by each of its operands."""

DERIVED: dict[str, Callable[..., Node]] = {
    "negative": lambda a: -1 * a,
    "subtract": lambda a, b: a + -b,
    "divide": lambda a, b: a * call("reciprocal", b),
    "log10": lambda a: call("log", a) * (1 / math.log(10)),
    "log2": lambda a: call("log", a) * (1 / math.log(2)),
    "abs": lambda a: call("where", call("less", a, 0), -a, a),
    "cos": lambda a: call("sin", a + math.pi / 2),
    "tan": lambda a: call("sin", a) / call("cos", a),
    "sinh": lambda a: 0.5 * (call("exp", a) - call("exp", -a)),
    "cosh": lambda a: 0.5 * (call("exp", a) + call("exp", -a)),
    "erf": lambda a: 1 - call("erfc", a),
    "minimum": lambda a, b: call("where", call("less", a, b), a, b),
    "maximum": lambda a, b: call("where", call("less", a, b), b, a),
    "greater": lambda a, b: call("less", b, a),
    "less_equal": lambda a, b: 1 - call("less", b, a),
    "greater_equal": lambda a, b: 1 - call("less", a, b),
    "not_equal": lambda a, b: call("less", a, b) + call("less", b, a),
    "equal": lambda a, b: 1 - call("not_equal", a, b),
    "logical_not": lambda a: call("equal", a, 0),
    "logical_and": lambda a, b: call("where", a, call("not_equal", b, 0), 0),
    "logical_or": lambda a, b: call("where", a, 1, call("not_equal", b, 0)),
}
"""The operations that have no instruction of their own."""


class Tape(NamedTuple):
    code: NDArray[np.void]
    outputs: list[int]
    """The registers of the value, the gradient, and the curvature's lower triangle, row by row."""
    stops: tuple[int, ...]
    """How many instructions give the derivatives up to order 1, and up to order 2."""


def column(index: int) -> Node:
    """An input that has a value at each point."""
    return Node("column", value=index)


@lru_cache(maxsize=1024)
def lower(formula: Node, parameters: tuple[str, ...], varied: int) -> Tape:
    """The tape of a formula, with derivatives by the first `varied` of its parameters."""
    writer = _Writer(parameters)
    value = writer.write(formula)
    gradient = [writer.derivative(value, i) for i in range(varied)]
    first_stop = len(writer.code)
    curvature = [writer.derivative(gradient[i], j) for i in range(varied) for j in range(i + 1)]
    code = [
        (op, *(*operands, 0, 0, 0)[:3], varies, number)
        for (op, operands, number), varies in zip(writer.code, writer.varies, strict=True)
    ]
    return Tape(np.array(code, dtype=INSTRUCTION), [value, *gradient, *curvature], (first_stop, len(code)))


_ZERO, _ONE = 0, 1
_INPUTS = (Op.NUMBER, Op.PARAMETER, Op.COLUMN)


def _register(index: int) -> Node:
    return Node("register", value=index)


class _Writer:
    def __init__(self, parameters: tuple[str, ...]) -> None:
        self.parameters = parameters
        self.code: list[tuple[Op, tuple[int, ...], float]] = []
        self.varies: list[bool] = []
        self.uses: list[int] = []
        """For each register, a bit for each parameter that it depends on."""
        self.registers: dict[tuple[Op, tuple[int, ...], float], int] = {}
        self.derivatives: dict[tuple[int, int], int] = {}
        self.emit(Op.NUMBER, number=0.0)
        self.emit(Op.NUMBER, number=1.0)

    def write(self, node: Node) -> int:
        match node.operation:
            case "register":
                return int(node.value)
            case "number":
                return self.emit(Op.NUMBER, number=node.value)
            case "name":
                return self.emit(Op.PARAMETER, self.parameters.index(node.value))
            case "column":
                return self.emit(Op.COLUMN, node.value)
        operands = [self.write(argument) for argument in node.arguments]
        if node.operation in DERIVED:
            return self.write(DERIVED[node.operation](*map(_register, operands)))
        if node.operation == "power" and self.code[operands[1]][0] is Op.NUMBER:
            exponent = self.code[operands[1]][2]
            if exponent == 0.5:
                return self.emit(Op.SQRT, operands[0])
            if exponent in range(-8, 9):
                base = operands[0] if exponent >= 0 else self.emit(Op.RECIPROCAL, operands[0])
                return reduce(lambda product, _: self.emit(Op.MULTIPLY, product, base), range(abs(int(exponent))), _ONE)
        return self.emit(Op[node.operation.upper()], *operands)

    def emit(self, op: Op, *operands: int, number: float = 0.0) -> int:
        if op in (Op.ADD, Op.MULTIPLY):
            low, high = operands = tuple(sorted(operands))
            if low == (_ZERO if op is Op.ADD else _ONE):
                return high
            if low == _ZERO:
                return _ZERO
            if self.code[low][0] is self.code[high][0] is Op.NUMBER:
                a, b = self.code[low][2], self.code[high][2]
                return self.emit(Op.NUMBER, number=a + b if op is Op.ADD else a * b)
        if op is Op.WHERE and operands[1] == operands[2]:
            return operands[1]
        instruction = (op, operands, number)
        if instruction not in self.registers:
            if len(self.code) == MAX_INSTRUCTIONS:
                raise HepfitError(
                    f"a formula and its derivatives need over {MAX_INSTRUCTIONS:,} operations; simplify it"
                )
            self.registers[instruction] = len(self.code)
            self.code.append(instruction)
            inputs = () if op in _INPUTS else operands
            self.varies.append(op is Op.COLUMN or any(self.varies[i] for i in inputs))
            self.uses.append(
                reduce(int.__or__, (self.uses[i] for i in inputs), 1 << operands[0] if op is Op.PARAMETER else 0)
            )
        return self.registers[instruction]

    def derivative(self, register: int, parameter: int) -> int:
        """Its operands' derivatives come first, without recursion: a tape can be thousands of steps deep."""
        pending = [register]
        while pending:
            op, operands, _ = self.code[top := pending[-1]]
            if (top, parameter) in self.derivatives:
                pending.pop()
            elif op is Op.LESS or not self.uses[top] >> parameter & 1:
                self.derivatives[top, parameter] = _ZERO
            elif op is Op.PARAMETER:
                self.derivatives[top, parameter] = _ONE
            elif missing := [operand for operand in operands if (operand, parameter) not in self.derivatives]:
                pending += missing
            else:
                self.derivatives[top, parameter] = self._chain_rule(
                    top, [self.derivatives[i, parameter] for i in operands]
                )
        return self.derivatives[register, parameter]

    def _chain_rule(self, register: int, inner: list[int]) -> int:
        op, operands, _ = self.code[register]
        if op is Op.WHERE:  # chosen, not multiplied by 0, since the other branch may be undefined
            return self.emit(op, operands[0], *inner[1:])
        total = _ZERO
        for slope, partial in zip(inner, PARTIALS[op](*map(_register, (register, *operands))), strict=True):
            if slope != _ZERO:
                total = self.emit(Op.ADD, total, self.emit(Op.MULTIPLY, self.write(constant(partial)), slope))
        return total

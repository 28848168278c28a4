"""Lowering a formula to a tape: straight-line code for its value, gradient and curvature.

Derivatives are taken forwards, here, and become further instructions. Equal instructions are
written once and zeros drop out, so the kernel that runs a tape needs no calculus and no compile.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.formula.integrals import Variable
from hepfit.formula.pieces import PIECES, Pieces
from hepfit.formula.tree import Node, call, constant

MAX_INSTRUCTIONS = 200_000
MOST_FACTORS = 8
"""A whole power up to this one is written as a product."""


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


INSTRUCTION = np.dtype([*((name, "u4") for name in ("op", "a", "b", "c", "varies", "is_spread")), ("number", "f8")])
"""Instruction i writes register i. Its operands are earlier registers, or an input's index. It `varies` if it
depends on a column, and so differs from point to point. Any other has one value, which `is_spread` over all points if
something reads it there."""


def _faddeeva_slopes(a: Node, b: Node) -> tuple[Node, Node]:
    """The real and imaginary parts of w'(z) = 2i / sqrt(pi) - 2 z w(z)."""
    real, imaginary = call("faddeeva", a, b), call("faddeeva_imaginary", a, b)
    return 2 * (b * imaginary - a * real), 2 / math.sqrt(math.pi) - 2 * (a * imaginary + b * real)


def _partials_of_real_part(f: Node, a: Node, b: Node) -> tuple[Node, Node]:
    real, imaginary = _faddeeva_slopes(a, b)
    return real, -imaginary


def _partials_of_imaginary_part(f: Node, a: Node, b: Node) -> tuple[Node, Node]:
    real, imaginary = _faddeeva_slopes(a, b)
    return imaginary, real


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
    Op.FADDEEVA: _partials_of_real_part,
    Op.FADDEEVA_IMAGINARY: _partials_of_imaginary_part,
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
    curvature = []
    for i in range(varied):
        for j in range(i + 1):
            curvature.append(writer.derivative(gradient[i], j))
    outputs = [value, *gradient, *curvature]
    return Tape(writer.as_array(outputs), outputs, (first_stop, len(writer.code)))


_ZERO, _ONE = 0, 1
"""The registers that hold these two numbers."""
_INPUTS = (Op.NUMBER, Op.PARAMETER, Op.COLUMN)


def _register(index: int) -> Node:
    return Node("register", value=index)


class _Instruction(NamedTuple):
    op: Op
    operands: tuple[int, ...]
    number: float


class _Writer:
    def __init__(self, parameters: tuple[str, ...]) -> None:
        self.parameters = parameters
        self.code: list[_Instruction] = []
        self.varies: list[bool] = []
        self.uses: list[int] = []
        """For each register, a bit for each parameter that it depends on."""
        self.registers: dict[_Instruction, int] = {}
        self.derivatives: dict[tuple[int, int], int] = {}
        """The register of each derivative, by register and parameter."""
        self.variables: dict[Variable, int] = {}
        """The register of the variable of each integral that is being written out."""
        self.emit(Op.NUMBER, number=0.0)
        self.emit(Op.NUMBER, number=1.0)

    def as_array(self, outputs: list[int]) -> NDArray[np.void]:
        read_at_points = set(outputs)
        for instruction, varies in zip(self.code, self.varies, strict=True):
            if varies and instruction.op is not Op.COLUMN:
                read_at_points.update(instruction.operands)
        records = []
        for register, (instruction, varies) in enumerate(zip(self.code, self.varies, strict=True)):
            unused = [0] * (3 - len(instruction.operands))  # of a, b and c
            is_spread = not varies and register in read_at_points
            records.append((instruction.op, *instruction.operands, *unused, varies, is_spread, instruction.number))
        return np.array(records, dtype=INSTRUCTION)

    def write(self, node: Node) -> int:
        """The register that holds a formula's value."""
        match node.operation:
            case "register":
                return int(node.value)
            case "number":
                return self.emit(Op.NUMBER, number=node.value)
            case "name":
                return self.emit(Op.PARAMETER, self.parameters.index(node.value))
            case "variable":
                return self.variables[node.value]
            case "column":
                return self.emit(Op.COLUMN, node.value)
            case "integral":
                return self._integral(node)
        operands = [self.write(argument) for argument in node.arguments]
        if node.operation == PIECES:
            return self._pieces(node.value, _register(operands[0]))
        if node.operation in DERIVED:
            return self.write(DERIVED[node.operation](*map(_register, operands)))
        if node.operation == "power":
            return self._power(*operands)
        return self.emit(Op[node.operation.upper()], *operands)

    def _pieces(self, pieces: Pieces, x: Node) -> int:
        """By Horner's rule."""
        highest, *others = pieces.coefficients
        total = self.write(pieces.chosen(x, highest))
        for line in others:
            distance = self.write(x - pieces.chosen(x, pieces.knots))
            total = self.write(_register(total) * _register(distance) + pieces.chosen(x, line))
        return total

    def _integral(self, node: Node) -> int:
        """As its sum, written out node by node."""
        integrand, *formulas = node.arguments
        places = [_register(self.write(formula)) for formula in formulas]
        nodes, weights = node.value.nodes()
        total = _ZERO
        for own, weight in zip(nodes.tolist(), weights.tolist(), strict=True):
            before = int(own)
            length = places[before + 1] - places[before]
            self.variables[node.value.variable] = self.write(places[before] + (own - before) * length)
            total = self.emit(Op.ADD, total, self.write(weight * length * integrand))
        return total

    def _power(self, base: int, exponent: int) -> int:
        """Square roots and small whole powers have quicker instructions."""
        if self.code[exponent].op is Op.NUMBER:
            power = self.code[exponent].number
            if power == 0.5:
                return self.emit(Op.SQRT, base)
            if power in range(-MOST_FACTORS, MOST_FACTORS + 1):
                return self._whole_power(base, int(power))
        return self.emit(Op.POWER, base, exponent)

    def _whole_power(self, base: int, power: int) -> int:
        if power < 0:
            base = self.emit(Op.RECIPROCAL, base)
        product = _ONE
        for _ in range(abs(power)):
            product = self.emit(Op.MULTIPLY, product, base)
        return product

    def emit(self, op: Op, *operands: int, number: float = 0.0) -> int:
        """The register of an instruction, which is added only if its result is not at hand."""
        if op in (Op.ADD, Op.MULTIPLY):
            operands = tuple(sorted(operands))
            known = self._simplified(op, *operands)
            if known is not None:
                return known
        if op is Op.WHERE:
            _, if_true, if_false = operands
            if if_true == if_false:
                return if_true
        instruction = _Instruction(op, operands, number)
        if instruction not in self.registers:
            self._append(instruction)
        return self.registers[instruction]

    def _simplified(self, op: Op, earlier: int, later: int) -> int | None:
        """The register of 0 + x, 0 * x or 1 * x, or of the sum or product of two numbers."""
        if earlier == _ZERO:
            return later if op is Op.ADD else _ZERO
        if earlier == _ONE and op is Op.MULTIPLY:
            return later
        a, b = self.code[earlier], self.code[later]
        if a.op is not Op.NUMBER or b.op is not Op.NUMBER:
            return None
        if op is Op.ADD:
            return self.emit(Op.NUMBER, number=a.number + b.number)
        return self.emit(Op.NUMBER, number=a.number * b.number)

    def _append(self, instruction: _Instruction) -> None:
        if len(self.code) == MAX_INSTRUCTIONS:
            raise HepfitError(f"a formula and its derivatives need over {MAX_INSTRUCTIONS:,} operations; simplify it")
        varies = instruction.op is Op.COLUMN
        uses = 0
        if instruction.op is Op.PARAMETER:
            (parameter,) = instruction.operands
            uses = 1 << parameter
        if instruction.op not in _INPUTS:
            for operand in instruction.operands:
                varies |= self.varies[operand]
                uses |= self.uses[operand]
        self.registers[instruction] = len(self.code)
        self.code.append(instruction)
        self.varies.append(varies)
        self.uses.append(uses)

    def derivative(self, register: int, parameter: int) -> int:
        """Its operands' derivatives come first, without recursion: a tape can be thousands of steps deep."""
        bit = 1 << parameter
        pending = [register]
        while pending:
            top = pending[-1]
            op, operands, _ = self.code[top]
            if (top, parameter) in self.derivatives:
                pending.pop()
            elif op is Op.LESS or not self.uses[top] & bit:
                self.derivatives[top, parameter] = _ZERO
            elif op is Op.PARAMETER:
                self.derivatives[top, parameter] = _ONE
            else:
                missing = [operand for operand in operands if (operand, parameter) not in self.derivatives]
                if missing:
                    pending += missing
                else:
                    slopes = [self.derivatives[operand, parameter] for operand in operands]
                    self.derivatives[top, parameter] = self._chain_rule(top, slopes)
        return self.derivatives[register, parameter]

    def _chain_rule(self, register: int, slopes: list[int]) -> int:
        """The sum over the operands of the partial derivative by each, times its own slope."""
        op, operands, _ = self.code[register]
        if op is Op.WHERE:  # chosen, not multiplied by 0, since the other branch may be undefined
            condition, _, _ = operands
            _, if_true, if_false = slopes
            return self.emit(Op.WHERE, condition, if_true, if_false)
        partials = PARTIALS[op](_register(register), *map(_register, operands))
        total = _ZERO
        for slope, partial in zip(slopes, partials, strict=True):
            if slope != _ZERO:
                term = self.emit(Op.MULTIPLY, self.write(constant(partial)), slope)
                total = self.emit(Op.ADD, total, term)
        return total

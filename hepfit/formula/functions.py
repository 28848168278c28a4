"""The operations that a formula may use, and their values with numpy."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hepfit.formula.integrals import INTEGRAL, VARIABLE, value_of_integral
from hepfit.formula.pieces import PIECES
from hepfit.formula.tree import Node


def _special(name: str, *arguments: Any) -> Any:
    from scipy import special

    return getattr(special, name)(*arguments)


_UFUNCS = """add subtract multiply divide negative power exp log log10 log2 sqrt abs sin cos tan arctan sinh cosh tanh
    minimum maximum less less_equal greater greater_equal equal not_equal logical_and logical_or logical_not"""

FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (getattr(np, name).nin, getattr(np, name)) for name in _UFUNCS.split()},
    "where": (3, np.where),
    "erf": (1, lambda a: _special("erf", a)),
    "erfc": (1, lambda a: _special("erfc", a)),
    "faddeeva": (2, lambda a, b: _special("wofz", a + 1j * b).real),
}
"""For each operation, how many arguments it takes and what computes it."""

_COLUMN_UFUNCS = """arctan2 hypot arcsin arccos arcsinh arccosh arctanh floor ceil trunc fmod copysign square
    isnan isfinite logical_xor"""

COLUMN_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    name: (getattr(np, name).nin, getattr(np, name)) for name in _COLUMN_UFUNCS.split()
}
"""Those that only formulas of columns may use, since no tape has their derivatives."""

DRAW_FUNCTIONS = {"sum$": 1, "length$": 1, "max$": 1, "min$": 1, "maxif$": 2, "minif$": 2, "alt$": 2}
"""TTree::Draw's functions of arrays, and how many arguments each takes."""

ALIASES = {
    **{"pow": "power", "ln": "log", "fabs": "abs", "absolute": "abs", "min": "minimum", "max": "maximum"},
    **{"int": "trunc", "sign": "copysign", "sq": "square", "finite": "isfinite"},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}

TRUTHS = {name for name in (*FUNCTIONS, *COLUMN_FUNCTIONS) if name.startswith(("less", "greater", "logical", "is"))}
TRUTHS |= {"equal", "not_equal"}
"""The operations that give true or false."""

PYTHON = "python"
"""The operation that calls its node's `value` on its arguments. No text or file can make one."""


def is_compilable(formula: Node) -> bool:
    return all(node.operation != PYTHON for node in formula.walk())


def has_text(formula: Node) -> bool:
    """Whether the grammar can write it."""
    return all(node.operation not in (PIECES, INTEGRAL) for node in formula.walk())


def evaluate(formula: Node, values: Mapping[Any, Any]) -> Any:
    """A formula's value, for numbers or arrays. True and false are 1 and 0, and what is undefined is NaN."""

    def value(node: Node) -> Any:
        if not node.arguments:
            return values[node.value] if node.operation in ("name", VARIABLE) else node.value
        if node.operation == INTEGRAL:
            return value_of_integral(node, values, evaluate)
        if node.operation == PIECES:
            return node.value.at(value(node.arguments[0]))
        function = node.value if node.operation == PYTHON else FUNCTIONS[node.operation][1]
        return function(*map(value, node.arguments)) * 1.0

    with np.errstate(all="ignore"):
        return value(formula)

"""Formulas as HS3 writes them: a standard density where one has the same tree, and otherwise C++."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.formula.tree import Node
from hepfit.model import lineshapes

OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "logical_and": "&&", "logical_or": "||"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="},
}
FUNCTIONS = {
    **{name: name for name in ("exp", "log", "log10", "log2", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"power": "pow", "abs": "abs", "arctan": "atan", "minimum": "min", "maximum": "max"},
    **{"erf": "erf", "erfc": "erfc"},
}
TRUTHS = ("less", "greater", "equal", "not_equal", "logical")
IN_WORDS = {
    "pieces": "a histogram or a spline within a function",
    "integral": "a function with an integral in it",
    "variable": "a function with an integral in it",
}


class StandardDensity(NamedTuple):
    type: str
    lineshape: Callable[..., Node]
    fields: tuple[str, ...]
    """For the lineshape's arguments, in their order. One argument may fill several, which a space parts."""


STANDARD_DENSITIES = (
    StandardDensity("gaussian_dist", lineshapes.gaussian, ("x", "mean", "sigma")),
    StandardDensity("crystalball_dist", lineshapes.crystal_ball, ("m", "m0", "sigma", "alpha", "n")),
    StandardDensity(
        "crystalball_doublesided_dist",
        lineshapes.double_crystal_ball,
        ("m", "m0", "sigma_L sigma_R", "alpha_L", "n_L", "alpha_R", "n_R"),
    ),
    StandardDensity("voigtian_dist", lineshapes.voigt, ("x", "mean", "sigma", "width")),
    StandardDensity("landau_dist", lineshapes.landau, ("x", "mean", "sigma")),
    StandardDensity("ARGUS_dist", lineshapes.argus, ("mass", "resonance", "slope", "power")),
)


def cannot_hold(what: str) -> HepfitError:
    return HepfitError(f"hepfit cannot write {what} as HS3; the format 'hepfit' keeps all")


def standard_density(formula: Node) -> tuple[str, dict[str, Node]] | None:
    """Its type and its fields, if it is one of those densities of x."""
    for density in STANDARD_DENSITIES:
        axis, *others = density.fields
        found = {axis: tree.name("x")}
        is_same = _matches(density.lineshape(*map(tree.name, density.fields)), formula, found)
        if is_same and not any("x" in found[field].names() for field in others):
            return density.type, {field: _plain(value) for fields, value in found.items() for field in fields.split()}
    return None


def _plain(field: Node) -> Node:
    """A width that is a parameter is kept positive by its bounds."""
    is_of_parameter = field.operation == "abs" and field.arguments[0].operation == "name"
    return field.arguments[0] if is_of_parameter else field


def _matches(pattern: Node, formula: Node, found: dict[str, Node]) -> bool:
    """Each name of the pattern stands for one formula, which `found` collects."""
    if pattern.operation == "name":
        return found.setdefault(pattern.value, formula) == formula
    if (pattern.operation, pattern.value) != (formula.operation, formula.value):
        return False
    return all(_matches(*pair, found) for pair in zip(pattern.arguments, formula.arguments, strict=True))


def expression_of(formula: Node, names: Mapping[str, str]) -> str:
    """Nothing in it is an integer, which C++ would divide otherwise."""
    operation = formula.operation
    if operation == "number":
        return f"({float(formula.value)!r})" if formula.value < 0 else repr(float(formula.value))
    if operation == "name":
        return names[formula.value]
    arguments = [expression_of(argument, names) for argument in formula.arguments]
    if operation in FUNCTIONS:
        return f"{FUNCTIONS[operation]}({', '.join(arguments)})"
    if operation in OPERATORS:
        text = f" {OPERATORS[operation]} ".join(arguments)
        return f"({text} ? 1.0 : 0.0)" if operation.startswith(TRUTHS) else f"({text})"
    if operation == "negative":
        return f"(-{arguments[0]})"
    if operation == "logical_not":
        return f"({arguments[0]} ? 0.0 : 1.0)"
    if operation == "where":
        return "({} ? {} : {})".format(*arguments)
    raise cannot_hold(IN_WORDS.get(operation, f"a formula with {operation!r}"))

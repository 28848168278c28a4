"""Reading formulas, in ROOT's or numpy's spelling. They are parsed, never executed."""

import math
from functools import cache, lru_cache
from typing import Any

from hepfit.errors import HepfitError, located, suggestion
from hepfit.formula.functions import ALIASES, FUNCTIONS
from hepfit.formula.tree import Node, call, constant, name

MAX_LENGTH = 20_000

GRAMMAR = r"""
?choice: either | either "?" choice ":" choice -> where
?either: both | either ("||" | "|" | "or") both -> logical_or
?both: negation | both ("&&" | "&" | "and") negation -> logical_and
?negation: comparison | "not" negation -> logical_not
?comparison: sum
    | sum "<" sum -> less | sum "<=" sum -> less_equal | sum ">" sum -> greater | sum ">=" sum -> greater_equal
    | sum "==" sum -> equal | sum "!=" sum -> not_equal
?sum: product | sum "+" product -> add | sum "-" product -> subtract
?product: unary | product "*" unary -> multiply | product "/" unary -> divide
?unary: raised | "-" unary -> negative | "+" unary | ("!" | "~") unary -> logical_not
?raised: atom | atom ("**" | "^") unary -> power
?atom: NUMBER -> number | NAME -> name | NAME "(" [choice ["," choice ["," choice]]] ")" -> function | "(" choice ")"
NAME: /[^\W\d]\w*((\.|::)[^\W\d]\w*)*/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
%ignore /\s+/
"""
NAMESPACES = ("tmath::", "std::", "np.", "numpy.", "math.")


def _plain(text: str) -> str:
    """A function's name without its library."""
    text = text.lower()
    return next((text.removeprefix(prefix) for prefix in NAMESPACES if text.startswith(prefix)), text)


class _Builder:
    """lark calls the method named after each rule."""

    def number(self, items: list[Any]) -> Node:
        if not math.isfinite(float(items[0])):
            raise HepfitError(f"the number {items[0]:.20} is too large; rescale it")
        return constant(float(items[0]))

    def name(self, items: list[Any]) -> Node:
        text = str(items[0])
        return constant(math.pi) if _plain(text) == "pi" != text.lower() else name(text)

    def function(self, items: list[Any]) -> Node:
        written, arguments = str(items[0]), [item for item in items[1:] if item is not None]
        operation = ALIASES.get(_plain(written), _plain(written))
        if operation == "pi" and not arguments:
            return constant(math.pi)
        if operation not in FUNCTIONS:
            raise HepfitError(f"unknown function {written!r}; {suggestion(operation, [*FUNCTIONS, *ALIASES])}")
        if len(arguments) != FUNCTIONS[operation][0]:
            raise HepfitError(f"{written} takes {FUNCTIONS[operation][0]} arguments, not {len(arguments)}")
        return call(operation, *arguments)

    def __default__(self, rule: str, items: list[Any], position: object) -> Any:
        return call(str(rule), *items)


@cache
def _parser() -> Any:
    import lark

    return lark.Lark(GRAMMAR, start="choice", parser="lalr", transformer=_Builder())


def parse(text: str) -> Node:
    """The tree of a formula of parameters, in which `pi` is the number."""
    return parse_columns(text).substituted({"pi": constant(math.pi)})


def parse_columns(text: str) -> Node:
    """The tree of a formula of a table's columns, one of which may be named `pi`."""
    if not isinstance(text, str):
        raise HepfitError(f"a formula must be text, not {text!r:.60}")
    if len(text) > MAX_LENGTH:
        raise HepfitError(f"the formula {text[:40]!r}... has more than {MAX_LENGTH:,} characters; shorten it")
    with located(f"formula {text!r:.200}"):
        return _parse(text)


@lru_cache(maxsize=1024)
def _parse(text: str) -> Node:
    import lark

    try:
        tree: Node = _parser().parse(text)
    except lark.UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            raise HepfitError("it ends too early; close every bracket and finish every operation") from None
        at = error.pos_in_stream or 0
        raise HepfitError(
            f"{text[at : at + 10]!r}, at character {at + 1}, does not fit there; write products with *, "
            "equality with ==, and a < b < c as two comparisons"
        ) from None
    return tree

"""Reading formulas, in ROOT's or numpy's spelling. They are parsed, never executed."""

import math
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from types import SimpleNamespace
from typing import Any

from hepfit.errors import HepfitError, located, suggestion
from hepfit.formula.functions import ALIASES, COLUMN_FUNCTIONS, DRAW_FUNCTIONS, FUNCTIONS, TRUTHS
from hepfit.formula.tree import Node, call, constant, name, paired

MAX_LENGTH = 20_000
LONG_CHAIN = 60
"""The depth from which a sum or a product is regrouped."""

GRAMMAR = r"""
?choice: either | either "?" choice ":" choice -> where
?either: both | either ("||" | "or") both -> logical_or
?both: negation | both ("&&" | "and") negation -> logical_and
?negation: comparison | "not" negation -> logical_not
// C, ROOT and Python rank &, |, shifts and comparisons differently, so these mix only through brackets.
?comparison: any_bit | sum (ORDER sum)+ -> chain | sum "==" sum -> equal | sum "!=" sum -> not_equal
    | sum "<<" sum -> left_shift | sum ">>" sum -> right_shift
?any_bit: all_bits | any_bit "|" all_bits -> bitwise_or
?all_bits: sum | all_bits "&" sum -> bitwise_and
?sum: term | sum "+" term -> add | sum "-" term -> subtract
// ROOT reads a % b * c as a % (b * c), so nothing may follow a remainder.
?term: product | product "%" unary -> remainder
?product: unary | product "*" unary -> multiply | product "/" unary -> divide
?unary: raised | "-" unary -> negative | "+" unary | "!" unary -> logical_not | "~" unary -> invert
?raised: atom | atom "**" unary -> power | atom "^" unary -> caret
?atom: NUMBER -> number | HEX -> number | TEXT -> text | column | column "[" (":" ",")? choice "]" -> index
    | NAME "(" [choice ["," choice ["," choice]]] ")" -> function | "(" choice ")"
column: NAME -> name | QUOTED -> quoted
ORDER: /<(?!<)=?|>(?!>)=?/
TEXT: /"[^"]*"|'[^']*'/
QUOTED: /`[^`]+`/
HEX.2: /0[xX][0-9a-fA-F]{1,16}/
NAME: /[^\W\d]\w*((\.|::)[^\W\d]\w*)*\$?/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
%ignore /\s+/
"""
NAMESPACES = ("tmath::", "std::", "np.", "numpy.", "math.")
ARGUMENTS = {name: count for name, (count, _) in (FUNCTIONS | COLUMN_FUNCTIONS).items()} | DRAW_FUNCTIONS
ORDERS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}


def _plain(text: str) -> str:
    """A function's name without its library."""
    text = text.lower()
    return next((text.removeprefix(prefix) for prefix in NAMESPACES if text.startswith(prefix)), text)


def is_plain_name(text: str) -> bool:
    """Whether a formula can hold this name without quotes."""
    return text.isidentifier() and text not in ("pi", "and", "or", "not")


def _shallow(node: Node) -> Node:
    """A long sum or product in pairs, so that its depth does not grow with its length. Others keep their order."""
    if node.depth <= LONG_CHAIN:
        return node
    if node.operation == "multiply":
        return paired("multiply", list(_factors(node)))
    return paired("add", list(_terms(node, negative=False)))


def _factors(node: Node) -> Iterator[Node]:
    if node.operation != "multiply":
        yield node
        return
    for argument in node.arguments:
        yield from _factors(argument)


def _terms(node: Node, negative: bool) -> Iterator[Node]:
    if node.operation not in ("add", "subtract"):
        yield -node if negative else node
        return
    left, right = node.arguments
    yield from _terms(left, negative)
    yield from _terms(right, negative != (node.operation == "subtract"))


class _Builder:
    """lark calls the method named after each rule."""

    def number(self, items: list[Any]) -> Node:
        if items[0].type == "HEX" or (items[0].isdigit() and len(items[0]) < 20):
            whole = int(items[0], 16 if items[0].type == "HEX" else 10)
            return constant(whole) if whole <= 2**53 else Node("number", value=whole)
        if not math.isfinite(float(items[0])):
            raise HepfitError(f"the number {items[0]:.20} is too large; rescale it")
        return constant(float(items[0]))

    def name(self, items: list[Any]) -> Node:
        text = str(items[0])
        return constant(math.pi) if _plain(text) == "pi" != text.lower() else name(text)

    def quoted(self, items: list[Any]) -> Node:
        return name(items[0][1:-1])

    def text(self, items: list[Any]) -> Node:
        return Node("text", value=items[0][1:-1])

    def add(self, items: list[Node]) -> Node:
        return _shallow(call("add", *items))

    def subtract(self, items: list[Node]) -> Node:
        return _shallow(call("subtract", *items))

    def multiply(self, items: list[Node]) -> Node:
        return _shallow(call("multiply", *items))

    def chain(self, items: list[Any]) -> Node:
        """a < b < c holds where both comparisons do."""
        if len({sign[0] for sign in items[1::2]}) > 1:
            raise HepfitError("a chain of comparisons must rise or fall throughout; join them with &&")
        links = [call(ORDERS[items[i]], items[i - 1], items[i + 1]) for i in range(1, len(items), 2)]
        if len(links) > 1 and any(node.operation == "logical_and" for item in items[2:-1:2] for node in item.walk()):
            raise HepfitError("the middle of a chain of comparisons cannot hold a condition; join them with &&")
        return reduce(lambda a, b: call("logical_and", a, b), links)

    def function(self, items: list[Any]) -> Node:
        written, arguments = str(items[0]), [item for item in items[1:] if item is not None]
        operation = ALIASES.get(_plain(written), _plain(written))
        if operation == "pi" and not arguments:
            return constant(math.pi)
        if operation not in ARGUMENTS:
            raise HepfitError(f"unknown function {written!r}; {suggestion(operation, [*ARGUMENTS, *ALIASES])}")
        if len(arguments) != ARGUMENTS[operation]:
            raise HepfitError(f"{written} takes {ARGUMENTS[operation]} arguments, not {len(arguments)}")
        return call(operation, *arguments)

    def __default__(self, rule: str, items: list[Any], position: object) -> Any:
        if rule.startswith("_"):  # a repetition, which lark splices into its parent
            return SimpleNamespace(children=items)
        return call(str(rule), *items)


@cache
def _parser() -> Any:
    import lark

    return lark.Lark(GRAMMAR, start="choice", parser="lalr", transformer=_Builder())


def parse(text: str) -> Node:
    """The tree of a formula of parameters, in which `pi` is the number."""
    tree = parse_columns(text)
    with located(f"formula {text!r:.200}"):
        return _of_parameters(tree)


def _of_parameters(node: Node) -> Node:
    """With only such operations as a tape can differentiate."""
    if node.operation == "number" or node == name("pi"):
        return constant(math.pi if node.operation == "name" else node.value)
    if node.operation == "name" and not node.value.endswith("$"):
        return node
    arguments = [_of_parameters(argument) for argument in node.arguments]
    operation = "power" if node.operation == "caret" else node.operation
    if all(argument.operation in TRUTHS for argument in arguments):
        operation = LOGICAL.get(operation, operation)
    if operation not in FUNCTIONS:
        raise HepfitError(
            f"hepfit has no derivative for {node.value or operation!r}, and a fit needs one; it serves in the "
            "variables, cuts and weights of events, so write a shape or a factor without it"
        )
    return call(operation, *arguments)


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
            "equality with ==, and brackets around %, shifts, and comparisons beside & or |"
        ) from None
    return tree

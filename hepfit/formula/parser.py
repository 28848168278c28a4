"""Reading formulas, in ROOT's or numpy's spelling. They are parsed, never executed."""

import math
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, cast

from hepfit.errors import HepfitError, located, suggestion
from hepfit.formula.functions import ALIASES, COLUMN_FUNCTIONS, DRAW_FUNCTIONS, FUNCTIONS, TRUTHS
from hepfit.formula.tree import Node, call, constant, name

if TYPE_CHECKING:
    import lark

MAX_LENGTH = 200_000
LONG_CHAIN = 60
"""The depth from which a sum or a product is regrouped."""
LARGEST_EXACT = 2**53
"""A float holds every whole number up to this one."""
MOST_DIGITS = 19
"""A whole number of this many digits fits in 64 bits."""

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
?atom: NUMBER -> number | HEX -> hexadecimal | TEXT -> text | POSITION -> position
    | column | column "[" (":" ",")? choice "]" -> index
    | NAME "(" [choice ["," choice ["," choice]]] ")" -> function | "(" choice ")"
column: NAME -> name | QUOTED -> quoted
ORDER: /<(?!<)=?|>(?!>)=?/
TEXT: /"[^"]*"|'[^']*'/
QUOTED: /`[^`]+`/
POSITION: /@[0-9]{1,9}/
HEX.2: /0[xX][0-9a-fA-F]{1,16}/
NAME: /[^\W\d]\w*((\.|::)[^\W\d]\w*)*\$?/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
%ignore /\s+/
"""
RESERVED = ("pi", "and", "or", "not")
NAMESPACES = ("tmath::", "std::", "np.", "numpy.", "math.")
ARGUMENTS = {name: count for name, (count, _) in (FUNCTIONS | COLUMN_FUNCTIONS).items()} | DRAW_FUNCTIONS
ORDERS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}


def parse(text: str) -> Node:
    """The tree of a formula of parameters, in which `pi` is the number."""
    tree = parse_columns(text)
    with located(place_of(text)):
        return _of_parameters(tree)


def parse_columns(text: str) -> Node:
    """The tree of a formula of a table's columns, one of which may be named `pi`."""
    _check_text(text)
    with located(place_of(text)):
        return _parse(text)


def parse_as_written(text: str) -> Node:
    """A tree that keeps the spellings that mean something of their own in RooFit.

    An "integer" holds its digits, a "position" holds the 0 of `@0`, and a "chain" has the comparisons of `a < b < c`.
    """
    _check_text(text)
    with located(place_of(text)):
        return _parse_as_written(text)


def of_parameters(written: Node) -> Node:
    """What `parse` makes of a tree from `parse_as_written`."""
    return _of_parameters(written.rewritten(_without_spelling))


def place_of(text: str) -> str:
    """What messages call a formula."""
    return f"formula {text!r:.200}"


def is_plain_name(text: str) -> bool:
    """Whether a formula can hold this name without quotes."""
    return text.isidentifier() and text not in RESERVED


def shallow_call(operation: str, *arguments: Node) -> Node:
    """As `call`, but a long sum or product stops growing deeper with its length. A short one keeps its order."""
    node = call(operation, *arguments)
    if node.depth <= LONG_CHAIN or operation not in ("add", "subtract", "multiply"):
        return node
    left, right = arguments
    if operation == "subtract":
        operation, right = "add", -right
    if right.operation == operation and right.depth > left.depth:
        return _appended(operation, right, left)
    return _appended(operation, left, right)


def _appended(operation: str, chain: Node, last: Node) -> Node:
    """(a + b) + c as a + (b + c) wherever b is shallower than a, which balances the tree as it grows."""
    if chain.operation == operation:
        left, right = chain.arguments
        if right.depth < left.depth:
            return call(operation, left, _appended(operation, right, last))
    return call(operation, chain, last)


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise HepfitError(f"a formula must be text, not {text!r:.60}")
    if len(text) > MAX_LENGTH:
        raise HepfitError(f"the formula {text[:40]!r}... has more than {MAX_LENGTH:,} characters; shorten it")


@lru_cache(maxsize=1024)
def _parse(text: str) -> Node:
    return _parse_as_written(text).rewritten(_without_spelling)


@lru_cache(maxsize=1024)
def _parse_as_written(text: str) -> Node:
    import lark

    try:
        tree = _parser().parse(text)
    except lark.UnexpectedInput as error:
        if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
            raise HepfitError("it ends too early; close every bracket and finish every operation") from None
        at = error.pos_in_stream or 0
        raise HepfitError(
            f"{text[at : at + 10]!r}, at character {at + 1}, does not fit there; write products with *, "
            "equality with ==, and brackets around %, shifts, and comparisons beside & or |"
        ) from None
    return cast(Node, tree)  # the builder's, and not lark's own


@cache
def _parser() -> "lark.Lark":
    import lark

    return lark.Lark(GRAMMAR, start="choice", parser="lalr", transformer=_Builder())


class _Builder:
    """lark calls the method named after each rule."""

    def number(self, items: list[str]) -> Node:
        (digits,) = items
        if not math.isfinite(float(digits)):
            raise HepfitError(f"the number {digits:.20} is too large; rescale it")
        if digits.isdigit():
            return Node("integer", value=str(digits))
        return constant(float(digits))

    def hexadecimal(self, items: list[str]) -> Node:
        (digits,) = items
        return _whole_number(int(digits, 16))

    def position(self, items: list[str]) -> Node:
        (written,) = items
        return Node("position", value=int(written.removeprefix("@")))

    def name(self, items: list[str]) -> Node:
        (written,) = items
        if _without_library(written) == "pi" and written.lower() != "pi":  # a bare pi may be a column
            return constant(math.pi)
        return name(str(written))

    def quoted(self, items: list[str]) -> Node:
        (written,) = items
        return name(written.strip("`"))

    def text(self, items: list[str]) -> Node:
        (written,) = items
        return Node("text", value=written[1:-1])

    def add(self, items: list[Node]) -> Node:
        return shallow_call("add", *items)

    def subtract(self, items: list[Node]) -> Node:
        return shallow_call("subtract", *items)

    def multiply(self, items: list[Node]) -> Node:
        return shallow_call("multiply", *items)

    def chain(self, items: list[Node | str]) -> Node:
        """One comparison, or several in a row."""
        operands = [item for item in items if isinstance(item, Node)]
        signs = [item for item in items if isinstance(item, str)]
        if len({sign.removesuffix("=") for sign in signs}) > 1:
            raise HepfitError("a chain of comparisons must rise or fall throughout; join them with &&")
        for middle in operands[1:-1]:
            if any(node.operation in ("logical_and", "chain") for node in middle.walk()):
                raise HepfitError("the middle of a chain of comparisons cannot hold a condition; join them with &&")
        links = [call(ORDERS[sign], *pair) for sign, pair in zip(signs, pairwise(operands), strict=True)]
        if len(links) == 1:
            return links[0]
        return call("chain", *links)

    def function(self, items: list[Node | str | None]) -> Node:
        written = str(items[0])
        arguments = [item for item in items if isinstance(item, Node)]
        bare = _without_library(written)
        operation = ALIASES.get(bare, bare)
        if operation == "pi" and not arguments:
            return constant(math.pi)
        if operation not in ARGUMENTS:
            raise HepfitError(f"unknown function {written!r}; {suggestion(operation, [*ARGUMENTS, *ALIASES])}")
        if len(arguments) != ARGUMENTS[operation]:
            raise HepfitError(f"{written} takes {ARGUMENTS[operation]} arguments, not {len(arguments)}")
        return call(operation, *arguments)

    def __default__(self, rule: str, items: list[Node], position: object) -> "Node | lark.Tree[Node]":
        if rule.startswith("_"):  # a repetition, which lark splices into its parent
            import lark

            return lark.Tree(rule, [*items])
        return call(str(rule), *items)


def _without_library(written: str) -> str:
    """`exp` for `TMath::Exp` or `np.exp`."""
    lower_case = written.lower()
    for prefix in NAMESPACES:
        if lower_case.startswith(prefix):
            return lower_case.removeprefix(prefix)
    return lower_case


def _whole_number(whole: int) -> Node:
    """One that a float would round stays whole, for event numbers and bit masks."""
    if whole > LARGEST_EXACT:
        return Node("number", value=whole)
    return constant(whole)


def _without_spelling(node: Node) -> Node | None:
    """What an integer or a chain of comparisons means. a < b < c holds where both comparisons do."""
    if node.operation == "integer":
        if len(node.value) > MOST_DIGITS:
            return constant(float(node.value))
        return _whole_number(int(node.value))
    if node.operation == "chain":
        condition, *others = [link.rewritten(_without_spelling) for link in node.arguments]
        for link in others:
            condition = call("logical_and", condition, link)
        return condition
    if node.operation == "position":
        raise HepfitError(f"'@{node.value}' has a meaning only in a datacard or in HistFactory XML; write a name")
    return None


def _of_parameters(node: Node) -> Node:
    """With only such operations as a tape can differentiate."""
    if node.operation == "number":
        return constant(node.value)
    if node.operation == "name" and node.value == "pi":
        return constant(math.pi)
    if node.operation == "name" and not node.value.endswith("$"):
        return node
    arguments = [_of_parameters(argument) for argument in node.arguments]
    operation = node.operation
    if operation == "caret":
        operation = "power"
    if operation in LOGICAL and all(argument.operation in TRUTHS for argument in arguments):
        operation = LOGICAL[operation]
    if operation not in FUNCTIONS:
        raise HepfitError(
            f"hepfit has no derivative for {node.value or operation!r}, and a fit needs one; it serves in the "
            "variables, cuts and weights of events, so write a shape or a factor without it"
        )
    return call(operation, *arguments)

"""RooFit's formulas, which call their arguments by name or by position, as `@0` or `x[0]`."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice

from hepfit.errors import HepfitError, listing, located
from hepfit.formula.functions import TRUTHS, evaluate
from hepfit.formula.parser import LOGICAL, RESERVED, of_parameters, parse_as_written, place_of, shallow_call
from hepfit.formula.tree import Node, name

MAX_NODES = 50_000
"""The size of a formula with those that it uses written out. Each use of one in another can double it."""
KEEP_INTEGERS = ("add", "subtract", "multiply", "divide", "negative", "abs", "minimum", "maximum")
"""The operations that make an integer of integers in C++."""


def expand(expression: str, arguments: Sequence[str], definitions: Mapping[str, Node]) -> Node:
    """The tree of a formula, with each of its arguments replaced by its definition."""
    written = parse_as_written(expression).rewritten(lambda node: _as_argument(node, arguments))
    with located(place_of(expression)):
        formula = of_parameters(written)
    trees = {_placeholder(position): definitions[argument] for position, argument in enumerate(arguments)}
    stray = [used for used in formula.names() if used not in trees]
    if stray:
        raise HepfitError(f"its formula uses {listing(stray)}, but lists {listing(arguments)}; add to the list")
    _refuse_other_meanings(expression, written)

    with located(place_of(expression)):
        expanded = _substituted(formula, trees)
    if len(list(islice(expanded.walk(), MAX_NODES + 1))) > MAX_NODES:
        raise HepfitError(
            f"with the formulas that it uses written out, it has more than {MAX_NODES:,} numbers, names and "
            "operations; simplify it"
        )
    return expanded


def identifier(text: str) -> str:
    """The nearest name that a formula can hold without quotes."""
    plain = re.sub(r"\W", "_", text)
    if plain in RESERVED or plain[0].isdigit():
        return f"_{plain}"
    return plain


def _placeholder(position: int) -> str:
    return f"@{position}"


def _as_argument(node: Node, arguments: Sequence[str]) -> Node | None:
    """The placeholder of the argument that a node stands for, in any of its three spellings."""
    if node.operation == "name" and node.value in arguments:
        return name(_placeholder(arguments.index(node.value)))
    if node.operation == "position":
        position, spelling = node.value, f"@{node.value}"
    elif _is_element_of_x(node):
        _, index = node.arguments
        position, spelling = int(float(index.value)), f"x[{index.value}]"
    else:
        return None
    if position >= len(arguments):
        raise HepfitError(
            f"its formula uses {spelling!r}, which counts from 0, but lists {listing(arguments)}; add to the list"
        )
    return name(_placeholder(position))


def _is_element_of_x(node: Node) -> bool:
    if node.operation != "index":
        return False
    array, index = node.arguments
    return array == name("x") and index.operation == "integer"


def _substituted(node: Node, trees: Mapping[str, Node]) -> Node:
    """As `Node.substituted`, but a sum or a product that runs through many formulas stays shallow."""
    if node.operation == "name":
        return trees[node.value]
    if node.operation == "number":
        return node
    return shallow_call(node.operation, *(_substituted(argument, trees) for argument in node.arguments))


def _refuse_other_meanings(expression: str, written: Node) -> None:
    """C++ reads some formulas otherwise than a person does."""
    for node in written.walk():
        if node.operation == "divide" and _truncates(node):
            raise HepfitError(f"{expression!r:.100} divides whole numbers, which ROOT rounds down; write 1./2 for 1/2")
        if node.operation == "integer" and node.value.startswith("0") and float(node.value) > 7:
            raise HepfitError(f"ROOT reads {node.value:.20} as an octal number; write it without the 0 in front")
        if node.operation == "chain":
            raise HepfitError(f"in {expression!r:.100}, ROOT reads a < b < c as (a < b) < c; write a < b && b < c")


def _truncates(quotient: Node) -> bool:
    """Whether it divides integers and may leave a remainder, which C++ drops."""
    if not _is_integer(quotient):
        return False
    formula = of_parameters(quotient)
    if formula.names():
        return True
    return bool(evaluate(formula, {}) % 1 != 0)


def _is_integer(node: Node) -> bool:
    """Whether C++ gives it an integer type."""
    if node.operation in KEEP_INTEGERS:
        return all(map(_is_integer, node.arguments))
    if node.operation == "where":
        _, if_true, if_false = node.arguments
        return _is_integer(if_true) and _is_integer(if_false)
    return node.operation == "integer" or node.operation in TRUTHS or node.operation in LOGICAL

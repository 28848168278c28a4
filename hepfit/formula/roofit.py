"""RooFit's formulas, which call their arguments by name or by position, as `@0` or `x[0]`."""

import re
from collections.abc import Mapping, Sequence

from hepfit.errors import HepfitError, listing
from hepfit.formula.functions import TRUTHS, evaluate
from hepfit.formula.parser import parse
from hepfit.formula.tree import Node

POSITION = re.compile(r"@(\d{1,9})|\bx\[(\d{1,9})\]")
NAME = re.compile(r"(?<![\w.])(?<!::)[^\W\d]\w*(?![\w(.]|::)")
INTEGER = re.compile(r"(?<![\w.])(?<![\d.][eE][-+])[0-9]+(?![\w.])")
INNERMOST_BRACKET = re.compile(r"\(([^()]*)\)")
CHAIN = re.compile(r"[<>][^<>&|?:,]+[<>]")
MARK = "#"
"""Starts the name that stands for an integer, which the parser would make a float."""
KEEP_INTEGERS = ("add", "subtract", "multiply", "divide", "negative", "abs", "minimum", "maximum")


def expand(expression: str, arguments: Sequence[str], texts: Mapping[str, str]) -> str:
    """The formula in brackets, with each argument replaced by its entry in `texts`."""
    text = _with_positions_as_names(expression, arguments)
    by_name = {name: name for name in arguments} | {f"_{index}": name for index, name in enumerate(arguments)}
    stray = [name for name in parse(text).names() if name not in by_name]
    if stray:
        raise HepfitError(f"its formula uses {listing(stray)}, but lists {listing(arguments)}; add to the list")
    if _truncates(text):
        raise HepfitError(f"{expression!r:.100} divides whole numbers, which ROOT rounds down; write 1./2 for 1/2")

    _refuse_other_meanings(expression)

    def replacement(found: re.Match[str]) -> str:
        return texts[by_name[found[0]]] if found[0] in by_name else found[0]

    expanded = f"({NAME.sub(replacement, text)})"
    parse(expanded)  # it may have become too long or too deep
    return expanded


def identifier(name: str) -> str:
    """The nearest name that a formula can hold."""
    plain = re.sub(r"\W", "_", name)
    if plain in ("pi", "and", "or", "not") or plain[0].isdigit():
        return f"_{plain}"
    return plain


def _with_positions_as_names(expression: str, arguments: Sequence[str]) -> str:
    def name(found: re.Match[str]) -> str:
        position = int(found[1] or found[2])
        if position >= len(arguments):
            raise HepfitError(
                f"its formula uses {found[0]!r}, which counts from 0, but lists {listing(arguments)}; add to the list"
            )
        return f"_{position}"

    return POSITION.sub(name, expression)


def _refuse_other_meanings(expression: str) -> None:
    """C++ reads some formulas otherwise than a person does."""
    for integer in INTEGER.findall(POSITION.sub("x", expression)):
        if integer.startswith("0") and int(integer) > 7:
            raise HepfitError(f"ROOT reads {integer:.20} as an octal number; write it without the 0 in front")
    text = expression
    while True:  # each bracket in turn, from the innermost
        inner = INNERMOST_BRACKET.search(text)
        if CHAIN.search(inner[1] if inner else text):
            raise HepfitError(f"in {expression!r:.100}, ROOT reads a < b < c as (a < b) < c; write a < b && b < c")
        if not inner:
            return
        text = f"{text[: inner.start()]}x{text[inner.end() :]}"


def _truncates(text: str) -> bool:
    """Whether it has a quotient of integers that may leave a remainder, which C++ drops."""
    marked = parse(INTEGER.sub(lambda found: f"`{MARK}{found[0]}`", text))
    for node in marked.walk():
        if node.operation != "divide" or not _is_integer(node):
            continue
        if not all(name.startswith(MARK) for name in node.names()):
            return True
        if evaluate(node, {name: float(name.removeprefix(MARK)) for name in node.names()}) % 1 != 0:
            return True
    return False


def _is_integer(node: Node) -> bool:
    """Whether C++ gives it an integer type."""
    if node.operation in KEEP_INTEGERS:
        return all(map(_is_integer, node.arguments))
    if node.operation == "where":
        return all(map(_is_integer, node.arguments[1:]))
    if node.operation == "name":
        return bool(node.value.startswith(MARK))
    return node.operation in TRUTHS

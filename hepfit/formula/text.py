"""Writing a formula's tree as text that parses back to it."""

from hepfit.errors import HepfitError
from hepfit.formula.parser import is_plain_name
from hepfit.formula.tree import Node

SUM, PRODUCT, SIGNED, ATOM = range(4)
"""How tightly a piece of text holds together."""
OPERATORS = {"add": (" + ", SUM), "subtract": (" - ", SUM), "multiply": (" * ", PRODUCT), "divide": (" / ", PRODUCT)}


def text_of(formula: Node) -> str:
    text, _ = _written(formula)
    return text


def _written(node: Node) -> tuple[str, int]:
    if node.operation == "number":
        text = repr(float(node.value)).removesuffix(".0")
        return text, SIGNED if text.startswith("-") else ATOM
    if node.operation == "name":
        return _quoted(node.value), ATOM
    if node.operation == "variable":
        return f"{node.value.kind}_{node.value.number}", ATOM
    if node.operation == "negative":
        return "-" + _operand(node.arguments[0], ATOM), SIGNED
    if node.operation == "power":
        base, exponent = node.arguments
        return f"{_operand(base, ATOM)}^{_operand(exponent, ATOM)}", SIGNED
    if node.operation in OPERATORS:
        sign, rank = OPERATORS[node.operation]
        left, right = node.arguments
        return _operand(left, rank) + sign + _operand(right, rank + 1), rank
    return f"{node.operation}({', '.join(map(text_of, node.arguments))})", ATOM


def _operand(node: Node, needed: int) -> str:
    text, rank = _written(node)
    return text if rank >= needed else f"({text})"


def _quoted(name: str) -> str:
    if is_plain_name(name):
        return name
    if "`" in name or name == "pi" or name.endswith("$"):
        raise HepfitError(f"a formula cannot hold the name {name!r}; use letters, digits and _")
    return f"`{name}`"

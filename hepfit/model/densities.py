"""A user's formula, rewritten so that it is a density on the whole axis."""

from collections.abc import Iterator, Mapping

from hepfit.formula.tree import Node, call, constant
from hepfit.model.landmarks import is_whole_number

LOGARITHMS = ("log", "log10", "log2")


def as_density(formula: Node, fixed: Mapping[str, float], origin: float) -> Node:
    """Zero below its thresholds, and without a factor that only overflows far from x = 0.

    Args:
        fixed: the parameters that are written as numbers.
        origin: a place on the axis.
    """
    numbers = {name: constant(value) for name, value in fixed.items()}
    return _zero_below_thresholds(_counted_from(formula, origin), numbers)


def _counted_from(formula: Node, origin: float) -> Node:
    """A factor exp(a x + b) becomes exp(a x + b - (a origin + b)). The normalisation takes up the difference."""
    if formula.operation in ("multiply", "divide"):
        return call(formula.operation, *(_counted_from(factor, origin) for factor in formula.arguments))
    if formula.operation == "exp" and "x" in formula.names() and _is_linear(formula.arguments[0]):
        (exponent,) = formula.arguments
        return call("exp", exponent - exponent.substituted({"x": constant(origin)}))
    return formula


def _is_linear(node: Node) -> bool:
    """In x."""
    varying = [argument for argument in node.arguments if "x" in argument.names()]
    if not varying:
        return True
    is_scaled = node.operation == "multiply" or (node.operation == "divide" and "x" not in node.arguments[1].names())
    if node.operation in ("add", "subtract", "negative") or (is_scaled and len(varying) == 1):
        return all(map(_is_linear, varying))
    return False


def _zero_below_thresholds(formula: Node, numbers: Mapping[str, Node]) -> Node:
    """A term is zero where it takes a root, a logarithm or a fractional power of something negative."""
    if formula.operation in ("add", "subtract"):
        return call(formula.operation, *(_zero_below_thresholds(term, numbers) for term in formula.arguments))
    term = _with_flat_zeros(formula, numbers)
    for radicand in dict.fromkeys(_radicands(formula, numbers)):
        term = call("where", call("less", radicand, 0), 0, term)
    return term


def _is_root(node: Node, numbers: Mapping[str, Node]) -> bool:
    if node.operation == "power":
        return "x" in node.arguments[0].names() and not is_whole_number(node.arguments[1].substituted(numbers))
    return node.operation == "sqrt" and "x" in node.names()


def _radicands(node: Node, numbers: Mapping[str, Node]) -> Iterator[Node]:
    """The inner ones last. What a `where` chooses between is left to its own branches."""
    if node.operation == "where":
        return
    if _is_root(node, numbers) or (node.operation in LOGARITHMS and "x" in node.names()):
        yield node.arguments[0]
    for argument in node.arguments:
        yield from _radicands(argument, numbers)


def _with_flat_zeros(node: Node, numbers: Mapping[str, Node]) -> Node:
    """Where max(0, ...)^a is zero, its derivatives must be zero too, and not zero times infinity."""
    if node.operation == "where":
        condition, *branches = node.arguments
        return call("where", condition, *(_zero_below_thresholds(branch, numbers) for branch in branches))
    if not node.arguments:
        return node
    rewritten = Node(node.operation, tuple(_with_flat_zeros(each, numbers) for each in node.arguments), node.value)
    if _is_root(node, numbers):
        return call("where", rewritten.arguments[0], rewritten, 0)
    return rewritten

"""Which names a formula is not linear in."""

from hepfit.formula.tree import Node


def curved_names(formula: Node) -> set[str]:
    """Those that it is not linear in. A product or quotient of different names, as in A = B * C / D, has none."""
    if formula.operation in ("add", "subtract", "negative"):
        return set().union(*map(curved_names, formula.arguments))
    if formula.operation in ("multiply", "divide"):
        first, second = formula.arguments
        curved = curved_names(first) | curved_names(second) | set(first.names()).intersection(second.names())
        is_plain = formula.operation == "multiply" or second.operation == "name"
        return curved if is_plain else curved | set(second.names())
    return set(formula.names()) if formula.arguments else set()

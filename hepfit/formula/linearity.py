"""Which names a formula is not linear in."""

from hepfit.formula.tree import Node


def curved_names(formula: Node, constrained: frozenset[str] = frozenset()) -> set[str]:
    """Those that it is not linear in. A product or quotient of different names, as in A = B * C / D, has none.

    A constrained name in exp(a) or 1.05^a makes a log-normal factor, as a systematic does, and does not count.
    """
    is_exponential = formula.operation == "exp" or (formula.operation == "power" and not formula.arguments[0].names())
    if is_exponential and constrained.issuperset(formula.names()):
        return curved_names(formula.arguments[-1])
    if formula.operation in ("add", "subtract", "negative"):
        return set().union(*(curved_names(term, constrained) for term in formula.arguments))
    if formula.operation in ("multiply", "divide"):
        first, second = formula.arguments
        curved = curved_names(first, constrained) | curved_names(second, constrained)
        curved |= set(first.names()).intersection(second.names())
        is_plain = formula.operation == "multiply" or second.operation == "name"
        return curved if is_plain else curved | set(second.names())
    return set(formula.names()) if formula.arguments else set()

"""An integral inside a formula, as of a convolution, or of a density that is normalised for each event.

Its node has the integrand for its first argument, and then the places that it runs through: its two ends, with knots
between them. It is a sum over Gauss-Legendre nodes on panels, each of which lies between two of those places. Until a
likelihood has chosen the panels, each evaluation finds its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.formula.tree import Node, call, constant, paired

INTEGRAL, VARIABLE = "integral", "variable"
ACCURACY = 1e-10
"""Relative. It leaves room for an integrand that narrows during a fit."""
FIRST_HALVINGS, MOST_HALVINGS = 5, 30
MOST_PANELS = 128
MOST_PROBES = 200
"""At so many of the points at most, the panels are tried."""
MOST_AT_ONCE = 200_000
"""Values of an integrand."""
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)

Array = NDArray[np.float64]
Values = Mapping[Any, Any]
Evaluate = Callable[[Node, Values], Any]


class Variable(NamedTuple):
    """What is no parameter: an integral's own variable, or one of a channel's further observables."""

    kind: str
    number: int


class Rule(NamedTuple):
    variable: Variable
    edges: tuple[float, ...] = ()
    """Of the panels, once they are chosen. They count the places: 1.5 is midway from the second to the third."""

    def nodes(self) -> tuple[Array, Array]:
        """Counted in the same way, with their weights."""
        edges = np.array(self.edges)
        nodes, weights = _nodes_of(edges[:-1], edges[1:])
        return nodes.ravel(), weights.ravel()


def variable(kind: str, number: int) -> Node:
    return Node(VARIABLE, value=Variable(kind, number))


def free_variables(formula: Node) -> set[Variable]:
    if formula.operation == VARIABLE:
        return {formula.value}
    inner = set().union(*map(free_variables, formula.arguments))
    return inner - {formula.value.variable} if formula.operation == INTEGRAL else inner


def has_integrals(formula: Node) -> bool:
    return any(node.operation == INTEGRAL for node in formula.walk())


def outside_integrals(formula: Node) -> Iterator[Node]:
    """Its nodes, but for those of an integral."""
    yield formula
    if formula.operation != INTEGRAL:
        for argument in formula.arguments:
            yield from outside_integrals(argument)


def integral(formula: Node, name: str, places: Sequence[Node | float], knots: Sequence[Node] = ()) -> Node:
    """Over the values of one of its names, from the first of these places through the others to the last.

    The `knots` are further places, which may lie anywhere. A peak, a kink or a step at a place stays on an edge of the
    panels, wherever the parameters and the events take it.
    """
    ordered = [constant(place) for place in places]
    for knot in knots:
        between = [call("minimum", call("maximum", knot, below), above) for below, above in pairwise(ordered)]
        ordered = [ordered[0], *between, ordered[-1]]
    used = {node.value.variable for part in (formula, *ordered) for node in part.walk() if node.operation == INTEGRAL}
    own = next(variable(INTEGRAL, number) for number in count() if Variable(INTEGRAL, number) not in used)
    return Node(INTEGRAL, (formula.substituted({name: own}), *ordered), Rule(own.value))


class Sum(NamedTuple):
    """An integral as the weighted sum of a term, whose `inputs` have a value for each weight."""

    term: Node
    inputs: dict[Variable, Array]
    weights: Array


def as_sum(formula: Node) -> Sum | None:
    """If it is an integral times other factors."""
    if formula.operation == INTEGRAL:
        return _written_out(formula)
    if formula.operation != "multiply":
        return None
    for factor, other in (formula.arguments, formula.arguments[::-1]):
        found = as_sum(factor)
        if found is not None and not has_integrals(other):
            return found._replace(term=other * found.term)
    return None


def _written_out(node: Node) -> Sum:
    """The variable at a node is a mix of the two places around it, and its length is their difference."""
    integrand, *places = node.arguments
    nodes, weights = node.value.nodes()
    inputs, mix, length = {}, [], []
    for number, place in enumerate(places):
        share, sign = variable("share", number), variable("sign", number)
        inputs[share.value] = np.maximum(1 - np.abs(nodes - number), 0.0)
        inputs[sign.value] = np.sign(number - nodes) * (inputs[share.value] > 0)
        mix.append(place * share)
        length.append(place * sign)
    own, value = Node(VARIABLE, value=node.value.variable), paired("add", mix)
    term = integrand.rewritten(lambda part: value if part == own else None)
    return Sum(paired("add", length) * term, inputs, weights)


def value_of_integral(node: Node, values: Values, evaluate: Evaluate) -> Any:
    rule = node.value if node.value.edges else _rule_for(node, values, evaluate)
    nodes, weights = rule.nodes()
    points = np.broadcast(0, *_inputs(node, values).values()).size
    at_once = 1 + MOST_AT_ONCE // (points + 1)
    total: Any = 0.0
    for first in range(0, len(nodes), at_once):
        chunk = slice(first, first + at_once)
        total = total + _terms(node, values, nodes[chunk], evaluate) @ weights[chunk]
    return total


def with_panels(formula: Node, values: Values, evaluate: Evaluate) -> Node:
    """With panels for each integral that are good enough at these values."""

    def chosen(node: Node) -> Node | None:
        if node.operation != INTEGRAL:
            return None
        rule = _rule_for(node, values, evaluate)
        integrand, *places = node.arguments
        inner, _ = _at_nodes(node, _probes(node, values), rule.nodes()[0], evaluate)
        return Node(INTEGRAL, (with_panels(integrand, inner, evaluate), *places), rule)

    return formula.rewritten(chosen)


def with_panels_halved(formula: Node) -> Node:
    def halved(edges: Array) -> Array:
        return np.union1d(edges, (edges[:-1] + edges[1:]) / 2)

    return _with_edges(formula, lambda node: halved(np.array(node.value.edges)))


def with_rough_panels(formula: Node) -> Node:
    """With one panel from each place to the next, which is enough to look for starts."""
    return _with_edges(formula, lambda node: np.arange(len(node.arguments) - 1.0))


def _with_edges(formula: Node, edges_of: Callable[[Node], Array]) -> Node:
    def changed(node: Node) -> Node | None:
        if node.operation != INTEGRAL:
            return None
        integrand, *places = node.arguments
        rule = node.value._replace(edges=tuple(edges_of(node).tolist()))
        return Node(INTEGRAL, (_with_edges(integrand, edges_of), *places), rule)

    return formula.rewritten(changed)


def _nodes_of(lower: Array, upper: Array) -> tuple[Array, Array]:
    """With their weights, and a line for each panel."""
    halves = (upper - lower)[:, None] / 2
    return lower[:, None] + halves * (1 + _NODES), halves * _WEIGHTS


def _inputs(node: Node, values: Values) -> dict[Any, Any]:
    return {key: values[key] for key in (*node.names(), *free_variables(node))}


def _at_nodes(node: Node, values: Values, nodes: Array, evaluate: Evaluate) -> tuple[Values, Array]:
    """The inputs of the integrand, with a further axis for these nodes, and the distances between their places."""
    places = np.stack(np.broadcast_arrays(*(evaluate(place, values) for place in node.arguments[1:])), axis=-1)
    before = nodes.astype(int)
    lengths = np.diff(places)[..., before]
    inputs = {key: np.asarray(value)[..., None] for key, value in _inputs(node, values).items()}
    return inputs | {node.value.variable: places[..., before] + (nodes - before) * lengths}, lengths


def _terms(node: Node, values: Values, nodes: Array, evaluate: Evaluate) -> Array:
    inputs, lengths = _at_nodes(node, values, nodes, evaluate)
    return np.asarray(evaluate(node.arguments[0], inputs) * lengths)


def _probes(node: Node, values: Values) -> dict[Any, Any]:
    """Its inputs at some of the points, along one axis."""
    inputs = _inputs(node, values)
    shape = np.broadcast(0, *inputs.values()).shape
    size = int(np.prod(shape))
    chosen = np.linspace(0, size - 1, min(size, MOST_PROBES)).astype(int)
    return {
        key: np.broadcast_to(value, shape).flat[chosen] if np.size(value) != 1 else np.ravel(value)
        for key, value in inputs.items()
    }


def _rule_for(node: Node, values: Values, evaluate: Evaluate) -> Rule:
    """Few panels: each is halved until it agrees with its halves, and with finer ones that would see a narrow peak."""
    probes, stretches = _probes(node, values), len(node.arguments) - 2

    def in_each(lower: Array, width: float) -> Array:
        """A line for each probe."""
        nodes, weights = _nodes_of(lower, lower + width)
        weighted = np.atleast_2d(_terms(node, probes, nodes.ravel(), evaluate) * weights.ravel())
        sums: Array = weighted.reshape(len(weighted), *nodes.shape).sum(axis=-1)
        return np.nan_to_num(sums, posinf=0.0, neginf=0.0)

    finest = 0.5**FIRST_HALVINGS
    fine = in_each(np.arange(0, stretches, finest), finest)
    sizes = np.abs(fine).sum(axis=1, keepdims=True)
    tolerance = ACCURACY * np.maximum(sizes, sizes.sum() / (100 * len(sizes) or 1))
    edges, lower = list(range(stretches + 1)), np.arange(stretches, dtype=float)
    for halvings in range(MOST_HALVINGS):
        width = 0.5**halvings
        if halvings < FIRST_HALVINGS:
            merged = fine.reshape(len(fine), stretches * 2**halvings, -1).sum(axis=-1)
            better = merged[:, np.rint(lower / width).astype(int)]
        else:
            better = in_each(lower, width / 2) + in_each(lower + width / 2, width / 2)
        lower = lower[np.any(np.abs(in_each(lower, width) - better) > tolerance, axis=0)]
        if not len(lower) or len(edges) + len(lower) > MOST_PANELS:
            break
        edges += (lower + width / 2).tolist()
        lower = np.concatenate([lower, lower + width / 2])
    return Rule(node.value.variable, tuple(sorted(edges)))

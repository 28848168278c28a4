"""An integral inside a formula, as of a convolution, or of a density that is normalised for each event.

It runs from 0 to 1 over a variable of its own, and is a sum over Gauss-Legendre nodes on panels. Until a likelihood
has chosen those, each evaluation finds its own.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.formula.tree import Node, constant

INTEGRAL, VARIABLE = "integral", "variable"
ACCURACY = 1e-11
"""Relative. It leaves room for an integrand that narrows during a fit."""
FIRST_HALVINGS, MOST_HALVINGS = 5, 30
MOST_PANELS = 128
MOST_PROBES = 200
"""At so many of the points at most, the panels are tried."""
MOST_AT_ONCE = 200_000
"""Values of an integrand."""
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)

Array = NDArray[np.float64]
Evaluate = Callable[[Node, Mapping[Any, Any]], Any]


class Variable(NamedTuple):
    """What is no parameter: an integral's own variable, or one of a channel's several observables."""

    kind: str
    number: int


class Rule(NamedTuple):
    variable: Variable
    edges: tuple[float, ...] = ()
    """Of the panels, once they are chosen."""

    def nodes(self) -> tuple[Array, Array]:
        """With their weights, and a line for each panel."""
        edges = np.array(self.edges)
        return _nodes_of(edges[:-1], edges[1:])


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
    """Its nodes, but for those under an integral sign."""
    yield formula
    if formula.operation != INTEGRAL:
        for argument in formula.arguments:
            yield from outside_integrals(argument)


def integral(formula: Node, name: str, lower: Node | float, upper: Node | float) -> Node:
    """Over the values of one of its names."""
    lower, upper = constant(lower), constant(upper)
    used = {node.value for part in (formula, lower, upper) for node in part.walk() if node.operation == VARIABLE}
    own = next(variable(INTEGRAL, number) for number in count() if Variable(INTEGRAL, number) not in used)
    body = formula.substituted({name: lower + (upper - lower) * own})
    return (upper - lower) * Node(INTEGRAL, (body,), Rule(own.value))


def integrand_of(formula: Node) -> tuple[Node, Rule] | None:
    """If it is an integral times other factors, all of it under the sign."""
    if formula.operation == INTEGRAL:
        return formula.arguments[0], formula.value
    if formula.operation != "multiply":
        return None
    for factor, other in (formula.arguments, formula.arguments[::-1]):
        found = integrand_of(factor)
        if found is not None and not has_integrals(other):
            integrand, rule = found
            return other * integrand, rule
    return None


def value_of_integral(node: Node, values: Mapping[Any, Any], evaluate: Evaluate) -> Any:
    rule = node.value if node.value.edges else _rule_for(node, values, evaluate)
    inner = _with_further_axis(node, values)
    places, weights = (each.ravel() for each in rule.nodes())
    points = np.broadcast(0, *inner.values()).size
    at_once = 1 + MOST_AT_ONCE // (points + 1)
    total = 0.0
    for first in range(0, len(places), at_once):
        chunk = slice(first, first + at_once)
        heights = evaluate(node.arguments[0], inner | {rule.variable: places[chunk]})
        total = total + np.sum(heights * weights[chunk], axis=-1)
    return total


def with_panels(formula: Node, values: Mapping[Any, Any], evaluate: Evaluate) -> Node:
    """With panels for each integral that are good enough at these values."""

    def chosen(node: Node) -> Node | None:
        if node.operation != INTEGRAL:
            return None
        rule = _rule_for(node, values, evaluate)
        places, _ = rule.nodes()
        inner = _with_further_axis(node, _probes(node, values)) | {rule.variable: places.ravel()}
        return Node(INTEGRAL, (with_panels(node.arguments[0], inner, evaluate),), rule)

    return formula.rewritten(chosen)


def with_panels_halved(formula: Node) -> Node:
    def halved(node: Node) -> Node | None:
        if node.operation != INTEGRAL:
            return None
        edges = np.array(node.value.edges)
        finer = np.union1d(edges, (edges[:-1] + edges[1:]) / 2)
        return Node(
            INTEGRAL, (with_panels_halved(node.arguments[0]),), node.value._replace(edges=tuple(finer.tolist()))
        )

    return formula.rewritten(halved)


def _nodes_of(lower: Array, upper: Array) -> tuple[Array, Array]:
    halves = (upper - lower)[:, None] / 2
    return lower[:, None] + halves * (1 + _NODES), halves * _WEIGHTS


def _inputs(node: Node, values: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: values[key] for key in (*node.names(), *free_variables(node))}


def _with_further_axis(node: Node, values: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: np.asarray(value)[..., None] for key, value in _inputs(node, values).items()}


def _probes(node: Node, values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Its inputs at some of the points, along one axis."""
    inputs = _inputs(node, values)
    shape = np.broadcast(0, *inputs.values()).shape
    size = int(np.prod(shape))
    chosen = np.linspace(0, size - 1, min(size, MOST_PROBES)).astype(int)
    return {
        key: np.broadcast_to(value, shape).flat[chosen] if np.size(value) != 1 else np.ravel(value)
        for key, value in inputs.items()
    }


def _rule_for(node: Node, values: Mapping[Any, Any], evaluate: Evaluate) -> Rule:
    """Few panels: each is halved until it agrees with its halves, and with finer ones that would see a narrow peak."""
    rule, probes = node.value, _with_further_axis(node, _probes(node, values))

    def in_each(lower: Array, upper: Array) -> Array:
        """A line for each probe."""
        places, weights = _nodes_of(lower, upper)
        weighted = np.atleast_2d(
            evaluate(node.arguments[0], probes | {rule.variable: places.ravel()}) * weights.ravel()
        )
        sums: Array = weighted.reshape(len(weighted), *places.shape).sum(axis=-1)
        return np.nan_to_num(sums, posinf=0.0, neginf=0.0)

    fine_edges = np.linspace(0.0, 1.0, 2**FIRST_HALVINGS + 1)
    fine = in_each(fine_edges[:-1], fine_edges[1:])
    sizes = np.abs(fine).sum(axis=1, keepdims=True)
    tolerance = ACCURACY * np.maximum(sizes, sizes.sum() / (100 * len(sizes) or 1))
    edges, lower = [0.0, 1.0], np.zeros(1)
    for halvings in range(MOST_HALVINGS):
        width = 0.5**halvings
        if halvings < FIRST_HALVINGS:
            better = fine.reshape(len(fine), 2**halvings, -1).sum(axis=-1)[:, np.rint(lower / width).astype(int)]
        else:
            better = in_each(lower, lower + width / 2) + in_each(lower + width / 2, lower + width)
        lower = lower[np.any(np.abs(in_each(lower, lower + width) - better) > tolerance, axis=0)]
        if not len(lower) or len(edges) + len(lower) > MOST_PANELS:
            break
        edges += (lower + width / 2).tolist()
        lower = np.concatenate([lower, lower + width / 2])
    return Rule(rule.variable, tuple(sorted(edges)))

"""The places on an axis where a formula has a peak or a threshold. A quadrature must not miss them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hepfit.formula.functions import PYTHON, evaluate
from hepfit.formula.integrals import INTEGRAL, free_variables, outside_integrals
from hepfit.formula.pieces import PIECES
from hepfit.formula.tree import Node, constant, name
from hepfit.results import Array

X = name("x")
PROBES = 257
BEYOND = 0.05
"""A threshold may enter the axis during a fit, so it is looked for this share of the axis beyond either end."""
MOST_LANDMARKS = 12
CHORD_PIECES = 3
"""After these, a root that has moved by d is off by about d^4."""
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "minimum", "maximum")
KINKS = ("abs", "sqrt", "log", "log10", "log2")


class Landmark(NamedTuple):
    position: float
    formula: Node
    """Its position, as a formula of the parameters."""
    is_threshold: bool
    """Whether the function, or its slope, may jump there. Otherwise it may have a narrow peak there."""


def landmarks_of(
    formula: Node, values: Mapping[str, float], span: tuple[float, float], *, is_smooth: bool
) -> list[Landmark]:
    """At these values of the parameters. Of a formula that `is_smooth`, only the peaks written as x - position."""
    candidates = [] if is_smooth else [(level, True) for level in _innermost_first(_threshold_levels(formula))]
    candidates += [(level, False) for level in _innermost_first(_peak_levels(formula, is_smooth))]
    margin = BEYOND * (span[1] - span[0])
    probes = np.linspace(span[0] - margin, span[1] + margin, PROBES)
    found: dict[int, Landmark] = {}
    for level, is_threshold in candidates:
        for cell in _sign_changes(level, values, probes):
            if cell not in found and len(found) < MOST_LANDMARKS:
                position, moving = _root(level, values, probes[cell], probes[cell + 1])
                if not any(
                    np.isclose(position, other.position, rtol=0, atol=1e-9 * margin) for other in found.values()
                ):
                    found[cell] = Landmark(position, moving, is_threshold)
    return sorted(found.values(), key=lambda landmark: landmark.position)


def breaks_of(formula: Node) -> Array:
    """Where its pieces meet on the axis, if it is given piece by piece."""
    pieces = [node for node in outside_integrals(formula) if node.operation == PIECES and node.arguments == (X,)]
    return np.unique([knot for node in pieces for knot in node.value.knots])


def is_whole_number(node: Node) -> bool:
    return not node.names() and float(evaluate(node, {})).is_integer()


def _innermost_first(levels: Iterator[Node]) -> list[Node]:
    return sorted((level for level in dict.fromkeys(levels) if "x" in level.names()), key=lambda level: level.depth)


def _threshold_levels(formula: Node) -> Iterator[Node]:
    """The parts of a formula that pass through zero at a threshold."""
    for node in outside_integrals(formula):
        if node.operation in COMPARISONS:
            yield node.arguments[0] - node.arguments[1]
        elif node.operation in KINKS or (node.operation == "power" and not is_whole_number(node.arguments[1])):
            yield node.arguments[0]


def _peak_levels(formula: Node, is_smooth: bool) -> Iterator[Node]:
    """Those that pass through zero at a peak. Any parameter of a Python function may be a position."""
    yield from (X - position for position in _positions_in_integrals(formula))
    for node in outside_integrals(formula):
        if node.operation == "subtract" and X in node.arguments:
            yield node
        elif node.operation == "power" and not is_smooth:
            yield node.arguments[0]
        elif node.operation == PYTHON:
            yield from (X - argument for argument in node.arguments[1:])


def _sign_changes(level: Node, values: Mapping[str, float], x: Array) -> list[int]:
    heights = evaluate(level, {**values, "x": x})
    defined = ~np.isnan(heights)
    changes = np.diff(heights > 0) & defined[:-1] & defined[1:]
    return list(np.flatnonzero(changes).tolist())


def _root(level: Node, values: Mapping[str, float], lower: float, upper: float) -> tuple[float, Node]:
    """Where the level is zero between these ends, as a number and as a formula of the parameters."""
    written = _written_position(level)
    if written is not None:
        return float(evaluate(written, values)), written
    reach = 1e-3 * (upper - lower)
    for _ in range(6):
        x = np.linspace(lower, upper, PROBES)
        cell = next(iter(_sign_changes(level, values, x)), 0)
        lower, upper = x[cell], x[cell + 1]

    def level_at(x: Node | float) -> Node:
        return level.substituted({"x": constant(x)})

    slope = (level_at(upper + reach) - level_at(upper - reach)) / (2 * reach)
    root = constant(upper)
    for _ in range(CHORD_PIECES):
        root -= level_at(root) / slope
    if not abs(evaluate(root, values) - upper) < 1e-3 * reach:  # a pole or a step, which has no slope to follow
        root = constant(upper)
    return float(upper), root


def written_positions(formula: Node) -> list[Node]:
    """Each p of an x - p or p - x in it that depends on a parameter."""
    smeared = [position for position in _positions_in_integrals(formula) if position.names()]
    plain = [position for position in _positions(outside_integrals(formula)) if position.names()]
    return plain + sorted(smeared, key=lambda position: position.depth)[:1]  # the others are its tails' joints


def written_features(formula: Node) -> list[Node]:
    """The places of its thresholds and then of its peaks, as far as they are written out, as in x > p or x - p."""
    thresholds = [X - 0 if level == X else level for level in _threshold_levels(formula)]
    return _positions([*thresholds, *_peak_levels(formula, is_smooth=True)])


def _positions_in_integrals(formula: Node) -> list[Node]:
    """A convolution has a knot at x - p for each feature p of its true shape."""
    integrals = [node for node in outside_integrals(formula) if node.operation == INTEGRAL]
    return _positions(node for each in integrals for place in each.arguments[1:] for node in place.walk())


def _positions(levels: Iterable[Node]) -> list[Node]:
    return [position for position in dict.fromkeys(map(_written_position, levels)) if position is not None]


def _written_position(level: Node) -> Node | None:
    """Of x - position, or position - x."""
    if level.operation != "subtract" or X not in level.arguments:
        return None
    first, second = level.arguments
    other = second if first == X else first
    return None if "x" in other.names() or free_variables(other) else other

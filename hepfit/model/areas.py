"""The integrals of some of the `lineshapes` between two places. Each takes those, and then its lineshape's parameters.

A density that depends on another observable is normalised for each event, where a closed form saves a quadrature.
"""

import math

from hepfit.formula.tree import Node, call
from hepfit.model import lineshapes

NEARLY_ONE = 1e-4
"""Within this of a power of 1, the area of a tail is taken from its series."""


def gaussian(lower: Node, upper: Node, mass: Node, sigma: Node) -> Node:
    """From the tail that is further from the peak, which keeps its digits."""
    width = math.sqrt(2) * call("abs", sigma)
    side = call("where", call("less", mass, 0.5 * (lower + upper)), 1, -1)
    tails = call("erfc", side * (lower - mass) / width) - call("erfc", side * (upper - mass) / width)
    return math.sqrt(math.pi) / 2 * width * side * tails


def _of_core(distance: Node) -> Node:
    """Of exp(-z^2 / 2), from 0 to this distance."""
    return math.sqrt(math.pi / 2) * call("erf", distance / math.sqrt(2))


def _with_tail(distance: Node, alpha: Node, n: Node) -> Node:
    """The same, with the tail of a Crystal Ball beyond alpha. For v = 1 + (z - alpha) alpha / n, that is v^-n."""
    log = call("log", 1 + alpha / n * call("maximum", distance - alpha, 0))
    fall = (n - 1) * log
    series = log * (1 - fall / 2 * (1 - fall / 3))
    of_power = call("where", call("less", call("abs", n - 1), NEARLY_ONE), series, (1 - call("exp", -fall)) / (n - 1))
    return _of_core(call("minimum", distance, alpha)) + call("exp", -0.5 * alpha * alpha) * n / alpha * of_power


def bifurcated_gaussian(lower: Node, upper: Node, mass: Node, sigma_low: Node, sigma_high: Node) -> Node:
    def from_peak(x: Node) -> Node:
        sigma = call("where", call("less", x, mass), sigma_low, sigma_high)
        return sigma * _of_core((x - mass) / sigma)

    return from_peak(upper) - from_peak(lower)


def crystal_ball(lower: Node, upper: Node, mass: Node, sigma: Node, alpha: Node, n: Node) -> Node:
    towards_tail = call("where", call("less", alpha, 0), sigma, -sigma)

    def from_peak(x: Node) -> Node:
        return towards_tail * _with_tail((x - mass) / towards_tail, call("abs", alpha), n)

    return from_peak(upper) - from_peak(lower)


def double_crystal_ball(
    lower: Node, upper: Node, mass: Node, sigma: Node, alpha_low: Node, n_low: Node, alpha_high: Node, n_high: Node
) -> Node:
    def from_peak(x: Node) -> Node:
        distance = (x - mass) / sigma
        below, above = -_with_tail(-distance, alpha_low, n_low), _with_tail(distance, alpha_high, n_high)
        return sigma * call("where", call("less", distance, 0), below, above)

    return from_peak(upper) - from_peak(lower)


def breit_wigner(lower: Node, upper: Node, mass: Node, width: Node) -> Node:
    return 2 / width * (call("arctan", 2 * (upper - mass) / width) - call("arctan", 2 * (lower - mass) / width))


def smeared_decay(lower: Node, upper: Node, lifetime: Node, sigma: Node) -> Node:
    def below(t: Node) -> Node:
        return 0.5 * call("erfc", -t / (math.sqrt(2) * sigma)) - lineshapes.smeared_decay(t, lifetime, sigma)

    return lifetime * (below(upper) - below(lower))

"""A shape that is smeared by a resolution."""

from collections.abc import Sequence

from hepfit.formula import tree
from hepfit.formula.integrals import integral
from hepfit.formula.tree import Node

GAUSSIAN_REACH = 8.0
"""Beyond so many sigma, a Gaussian holds 1e-15 of its area."""
MOST_FEATURES = 3


def convolution(x: str, true: Node, resolution: Node, features: Sequence[Node], shifts: Sequence[Node]) -> Node:
    """The integral of true(x - shift) resolution(shift), for two formulas in `x`.

    Args:
        features: the places at which the true shape has a peak, a kink or a step.
        shifts: those of the resolution in rising order, between the two beyond which it is negligible.
    """
    observed, shift = tree.name(x), tree.name(f"shift of {x}")
    integrand = true.substituted({x: observed - shift}) * resolution.substituted({x: shift})
    return integral(integrand, shift.value, shifts, [observed - place for place in features[:MOST_FEATURES]])


def gaussian_shifts(mass: Node, sigma: Node) -> list[Node]:
    return [mass - GAUSSIAN_REACH * sigma, mass + GAUSSIAN_REACH * sigma]

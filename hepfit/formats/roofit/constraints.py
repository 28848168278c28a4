"""Densities of auxiliary measurements, as constraints on parameters."""

import math

from hepfit.errors import HepfitError
from hepfit.formats.roofit.distributions import Distribution
from hepfit.formats.roofit.translation import Part
from hepfit.formula.linearity import curved_names
from hepfit.formula.tree import Node
from hepfit.model.parameter import Constraint, Gaussian, Poisson, SplitGaussian


def gaussian_constraint(part: Part, x: Node, mean: Node, below: Node, above: Node) -> Distribution:
    """Either `x` or `mean` is the measurement. `below` is the width where x is the lower of the two."""
    if any(map(part.translation.free_names, (below, above))):
        raise HepfitError("as a constraint, it must have a constant width")
    name = _parameter_of(part, x - mean)
    if name is None:
        return Distribution([])
    offset, slope = _line(part, x - mean, name)
    widths = [abs(part.translation.value(width) / slope) for width in (below, above)]
    if widths[0] == widths[1]:
        return _constraint(part, name, Gaussian(-offset / slope, widths[0]))
    return _constraint(part, name, SplitGaussian(-offset / slope, *(widths if slope > 0 else widths[::-1])))


def poisson_constraint(part: Part, count: Node, mean: Node) -> Distribution:
    if part.translation.free_names(count):
        raise HepfitError("as a constraint, it must have a constant count; make its global observable constant")
    name = _parameter_of(part, mean)
    if name is None:
        return Distribution([])
    offset, slope = _line(part, mean, name)
    if offset:
        raise HepfitError(f"as a constraint, its mean must be proportional to {name!r}")
    observed = part.translation.value(count)
    is_rounded = part.get("_noRounding") is False or part.get("integer") is True
    return _constraint(part, name, Poisson(math.floor(observed) if is_rounded else observed, slope))


def _constraint(part: Part, name: str, constraint: Constraint) -> Distribution:
    return Distribution([], constraints={part.name: (name, constraint)})


def _parameter_of(part: Part, formula: Node) -> str | None:
    """`None` if all its variables are constant."""
    free = part.translation.free_names(formula)
    if len(free) > 1 or curved_names(formula).intersection(free):
        raise HepfitError(
            f"as a constraint, it must be linear in one parameter, and it has {', '.join(map(repr, free))}; "
            "make its global observable constant"
        )
    return next(iter(free), None)


def _line(part: Part, formula: Node, name: str) -> tuple[float, float]:
    """Its value where the parameter is 0, and its slope."""
    offset = part.translation.value(formula, **{name: 0.0})
    slope = part.translation.value(formula, **{name: 1.0}) - offset
    if not math.isfinite(slope) or slope == 0:
        raise HepfitError(f"as a constraint, it must be linear in {name!r}")
    return offset, slope

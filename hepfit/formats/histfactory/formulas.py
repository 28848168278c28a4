"""HistFactory's functions and constraint terms, written out as formulas."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formats.histfactory.elements import as_number, number, title, words
from hepfit.formats.histfactory.names import Names
from hepfit.formats.settings import SYSTEMATIC_BOUNDS, ParameterSettings
from hepfit.formula import tree
from hepfit.formula.roofit import expand
from hepfit.model.modifiers import POSITIVE, NormSys
from hepfit.model.parameter import Gaussian, Poisson

DEPENDENT = re.compile(r"\s*([^\W\d]\w*)\s*(?:\[([^\[\]]*)\])?\s*(?:,|$)")
"""One of a function's Dependents: a name, and maybe numbers in square brackets."""
UNIFORM_WIDTH = 100.0
"""ROOT's uniform constraint is a Gaussian this wide."""


class Functions:
    """The <Function> elements. All names are ROOT's."""

    def __init__(self, elements: Iterable[Element]) -> None:
        self.elements: dict[str, Element] = {}
        self.declared: dict[str, ParameterSettings] = {}
        """The settings of the parameters among their Dependents."""
        for element in elements:
            with located(title(element)):
                name = element.attrib["Name"]
                if name in self.elements or name in self.declared:
                    raise HepfitError("a function or parameter has this name already; rename one")
                self._declare(element.attrib["Dependents"])
                self.elements[name] = element

    def _declare(self, dependents: str) -> None:
        if DEPENDENT.sub("", dependents):
            raise HepfitError(f"Dependents must be like 'mu[1,0,5],k[0,2]', not {dependents!r:.60}")
        for name, limits in DEPENDENT.findall(dependents):
            if name in self.elements or name in self.declared:
                continue
            if not limits:
                raise HepfitError(f"{name!r} is not yet defined; write it as {name}[start,low,high]")
            self.declared[name] = _declared(name, limits)

    def formulas(self, names: Names) -> dict[str, tree.Node]:
        """Each function as a formula of hepfit's parameters."""
        definitions = {name: tree.name(names[name]) for name in self.declared}
        for name, element in self.elements.items():
            with located(title(element)):
                if name in names.constrained:
                    raise HepfitError("ROOT gives this name to a parameter; rename the function")
                arguments = [dependent for dependent, _ in DEPENDENT.findall(element.attrib["Dependents"])]
                definitions[name] = expand(element.attrib["Expression"], arguments, definitions)
        return {name: definitions[name] for name in self.elements}


def _declared(name: str, limits: str) -> ParameterSettings:
    """A parameter written as [value], [low,high] or [start,low,high]."""
    match [as_number(part, f"each entry of {name}[...]") for part in limits.split(",")]:
        case [value]:
            return {"start": value, "fixed": True}
        case [low, high]:
            return {"start": (low + high) / 2, "bounds": (low, high)}
        case [start, low, high]:
            return {"start": start, "bounds": (low, high)}
    raise HepfitError(f"{name}[{limits}] has too many numbers; write {name}[start,low,high]")


class ConstraintTerm(NamedTuple):
    """Another constraint for a systematic than the unit Gaussian."""

    kind: str
    error: float = 0.0

    @property
    def is_shifted(self) -> bool:
        """Whether the systematic's shift in sigma is a formula of its parameter, and not the parameter itself."""
        return self.kind != "Uniform"

    def shift(self, parameter: tree.Node) -> tree.Node:
        """The systematic's shift in sigma."""
        if self.kind == "Gamma":
            return (parameter - 1) / self.error
        factor = tree.call("exp", parameter * math.log1p(self.error))
        return (factor - 1) / self.error

    def settings(self) -> ParameterSettings:
        if self.kind == "Uniform":
            return {"constraint": Gaussian(0.0, UNIFORM_WIDTH)}
        if self.kind == "Gamma":
            return {"start": 1.0, "bounds": POSITIVE, "constraint": Poisson(self.error**-2, self.error**-2)}
        return {"start": 0.0, "bounds": SYSTEMATIC_BOUNDS, "constraint": Gaussian()}


def constraint_terms(elements: Iterable[Element]) -> dict[str, ConstraintTerm]:
    """The terms, by the name of their systematic."""
    terms: dict[str, ConstraintTerm] = {}
    for element in elements:
        for name in words(element):
            with located(f"ConstraintTerm of {name!r}"):
                if name in terms:
                    raise HepfitError("it has two constraint terms; keep one")
                terms[name] = _constraint_term(element)
    return terms


def _constraint_term(element: Element) -> ConstraintTerm:
    kind = element.attrib["Type"]
    if kind == "NoConstraint":
        raise HepfitError(
            "NoConstraint frees the parameter in old versions of ROOT and removes the systematic in "
            "new ones; write Type='Uniform' to free it, or remove the systematic"
        )
    choose("Type", kind, ("Gamma", "LogNormal", "Uniform"))
    if kind == "Uniform":
        return ConstraintTerm(kind)
    error = number(element, "RelativeUncertainty")
    if not 1e-100 < error < 1e100:
        raise HepfitError(f"RelativeUncertainty must be positive, such as 0.3, not {error:g}")
    return ConstraintTerm(kind, error)


def shifted(systematic: NormSys, shift: tree.Node) -> tree.Node:
    """A normsys at a shift that is a formula: a polynomial within one sigma, and exponential beyond."""
    slope_above = math.log(systematic.hi)
    slope_below = -math.log(systematic.lo)
    slope = tree.call("where", tree.call("greater", shift, 0), slope_above, slope_below)
    exponential = tree.call("exp", shift * slope)

    polynomial = tree.constant(0)
    for coefficient in reversed(_coefficients(slope_above, slope_below)):
        polynomial = shift * (polynomial + coefficient)
    within_one_sigma = tree.call("less", tree.call("abs", shift), 1)
    return tree.call("where", within_one_sigma, polynomial + 1, exponential)


def _coefficients(slope_above: float, slope_below: float) -> list[float]:
    """Those of x to x^6 in the polynomial 1 + ... that meets exp(slope * x) at +-1 in value, slope and curvature."""
    powers = range(1, 7)
    matrix, targets = [], []
    for x, slope in ((1, slope_above), (-1, slope_below)):
        for order in range(3):  # of the derivative
            matrix.append([math.perm(power, order) * x ** (power - order) for power in powers])
            target = math.exp(slope * x) * slope**order
            if order == 0:
                target -= 1
            targets.append(target)
    return [float(coefficient) for coefficient in np.linalg.solve(matrix, targets)]

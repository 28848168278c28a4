"""HistFactory's functions and constraint terms, written out as formulas."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formats.histfactory.elements import as_number, number, title, words
from hepfit.formats.histfactory.names import Names
from hepfit.formats.pyhf.reader import SYSTEMATIC_BOUNDS
from hepfit.formula.roofit import expand
from hepfit.model.modifiers import POSITIVE, NormSys
from hepfit.model.parameter import Gaussian, Poisson

DEPENDENT = re.compile(r"\s*([^\W\d]\w*)\s*(?:\[([^\[\]]*)\])?\s*(?:,|$)")
UNIFORM_WIDTH = 100.0
"""ROOT's uniform constraint is a Gaussian this wide."""


class Functions:
    """The <Function> elements. All names are ROOT's."""

    def __init__(self, elements: Iterable[Element]) -> None:
        self.elements: dict[str, Element] = {}
        self.declared: dict[str, dict[str, Any]] = {}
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

    def formulas(self, names: Names) -> dict[str, str]:
        """Each function as a formula of hepfit's parameters."""
        texts = {name: names[name] for name in self.declared}
        for name, element in self.elements.items():
            with located(title(element)):
                if name in names.constrained:
                    raise HepfitError("ROOT gives this name to a parameter; rename the function")
                arguments = [dependent for dependent, _ in DEPENDENT.findall(element.attrib["Dependents"])]
                texts[name] = expand(element.attrib["Expression"], arguments, texts)
        return {name: texts[name] for name in self.elements}


def _declared(name: str, limits: str) -> dict[str, Any]:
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

    def shift(self, parameter: str) -> str:
        if self.kind == "Gamma":
            return f"(({parameter} - 1) / {self.error!r})"
        return f"((exp({math.log1p(self.error)!r} * {parameter}) - 1) / {self.error!r})"

    def settings(self) -> Mapping[str, Any]:
        if self.kind == "Uniform":
            return {"constraint": Gaussian(0.0, UNIFORM_WIDTH)}
        if self.kind == "Gamma":
            return {"start": 1.0, "bounds": POSITIVE, "constraint": Poisson(self.error**-2, self.error**-2)}
        return {"start": 0.0, "bounds": SYSTEMATIC_BOUNDS, "constraint": Gaussian()}


def constraint_terms(elements: Iterable[Element]) -> dict[str, ConstraintTerm]:
    """The terms, by the name of their systematic."""
    terms: dict[str, ConstraintTerm] = {}
    for element in elements:
        for name in words([element]):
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


def shifted(systematic: NormSys, shift: str) -> str:
    """A normsys at a shift that is a formula: exponential beyond one sigma, and within it the polynomial of
    degree six that passes through 1 and meets both exponentials in value, slope and curvature."""
    up, down = math.log(systematic.hi), -math.log(systematic.lo)
    conditions = [(end, slope, order) for end, slope in ((1, up), (-1, down)) for order in range(3)]
    matrix = [[math.perm(n, order) * end ** (n + order) for n in range(1, 7)] for end, _, order in conditions]
    targets = [math.exp(slope * end) * slope**order - (order == 0) for end, slope, order in conditions]
    polynomial = "0"
    for coefficient in reversed(np.linalg.solve(matrix, targets).tolist()):
        polynomial = f"{shift} * ({coefficient!r} + {polynomial})"
    return f"where(abs({shift}) < 1, 1 + {polynomial}, exp({shift} * where({shift} > 0, {up!r}, {down!r})))"

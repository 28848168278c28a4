"""HistFactory's functions and constraint terms, written out as formulas."""

import math
import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formats.histfactory.elements import as_number, number, title, words
from hepfit.formats.pyhf_json import SYSTEMATIC_BOUNDS
from hepfit.formula import tree
from hepfit.formula.parser import parse
from hepfit.model.modifiers import POSITIVE, NormSys
from hepfit.model.parameter import Gaussian, Poisson

DEPENDENT = re.compile(r"\s*([^\W\d]\w*)\s*(?:\[([^\[\]]*)\])?\s*(?:,|$)")
REFERENCE = re.compile(r"@(\d{1,9})|\bx\[(\d{1,9})\]|(?<![\w.:])[^\W\d]\w*(?![\w(:])")
INTEGER = re.compile(r"(?<![\w.])(?<![\d.][eE][-+])[0-9]+(?![\w.])")
UNIFORM_WIDTH = 100.0
"""ROOT's uniform constraint is a Gaussian this wide."""


def functions(elements: Iterable[Element]) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
    """Each function as a formula of parameters alone, and the settings of these parameters."""
    formulas: dict[str, str] = {}
    settings: dict[str, dict[str, Any]] = {}
    for element in elements:
        with located(title(element)):
            if (name := element.attrib["Name"]) in formulas or name in settings:
                raise HepfitError("a function or parameter has this name already; rename one")
            text, names = element.attrib["Dependents"], []
            if DEPENDENT.sub("", text):
                raise HepfitError(f"Dependents must be like 'mu[1,0,5],k[0,2]', not {text!r:.60}")
            for dependent, limits in DEPENDENT.findall(text):
                names.append(dependent)
                if limits:
                    settings.setdefault(dependent, _declared(dependent, limits))
                elif dependent not in settings and dependent not in formulas:
                    raise HepfitError(f"{dependent!r} is not yet defined; write it as {dependent}[start,low,high]")
            formulas[name] = _written_out(element.attrib["Expression"], names, formulas)
    return formulas, settings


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


def _written_out(expression: str, dependents: list[str], formulas: dict[str, str]) -> str:
    def replacement(match: re.Match[str]) -> str:
        name = match[0]
        if position := match[1] or match[2]:
            if int(position) >= len(dependents):
                raise HepfitError(f"{name} counts from 0, and there are {len(dependents)} Dependents; add one")
            name = dependents[int(position)]
        if name in dependents and name in formulas:
            return f"({formulas[name]})"
        return _named(name) if name in dependents else name

    for name in parse(re.sub(r"@\d+|\bx\[\d+\]", "1.", expression)).names():
        choose("dependent", name, dependents)
    text = REFERENCE.sub(replacement, expression)
    parse(text)
    for node in parse(INTEGER.sub("int.eger", text)).walk():
        if node.operation == "divide" and _is_integer(node):
            raise HepfitError(f"{expression!r:.100} divides whole numbers, which ROOT rounds down; write 1./2 for 1/2")
    return text


def _is_integer(node: tree.Node) -> bool:
    if node.operation in ("add", "subtract", "multiply", "divide", "negative"):
        return all(map(_is_integer, node.arguments))
    return bool(node.value == "int.eger")


def _named(name: str) -> str:
    if not name.isidentifier() or parse(name) != tree.name(name):
        raise HepfitError(f"{name!r} cannot stand in a formula; rename it, using letters, digits and _")
    return name


def constraint_terms(elements: Iterable[Element]) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
    """For systematics with another constraint: the shift in sigma as a formula, where it is one, and the settings."""
    shifts: dict[str, str] = {}
    settings: dict[str, dict[str, Any]] = {}
    for element in elements:
        for name in words([element]):
            with located(f"ConstraintTerm of {name!r}"):
                if (kind := element.attrib["Type"]) == "NoConstraint":
                    raise HepfitError(
                        "NoConstraint frees the parameter in old versions of ROOT and removes the systematic in "
                        "new ones; write Type='Uniform' to free it, or remove the systematic"
                    )
                choose("Type", kind, ("Gamma", "LogNormal", "Uniform"))
                if name in settings:
                    raise HepfitError("it has two constraint terms; keep one")
                if kind == "Uniform":
                    settings[name] = {"constraint": Gaussian(0.0, UNIFORM_WIDTH)}
                    continue
                if not 1e-100 < (error := number(element, "RelativeUncertainty")) < 1e100:
                    raise HepfitError(f"RelativeUncertainty must be positive, such as 0.3, not {error:g}")
                if kind == "Gamma":
                    shifts[name] = f"(({_named(name)} - 1) / {error!r})"
                    settings[name] = {"start": 1.0, "bounds": POSITIVE, "constraint": Poisson(error**-2, error**-2)}
                else:
                    shifts[name] = f"((exp({math.log1p(error)!r} * {_named(name)}) - 1) / {error!r})"
                    settings[name] = {"start": 0.0, "bounds": SYSTEMATIC_BOUNDS, "constraint": Gaussian()}
    return shifts, settings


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

"""An HS3 file as it is being written: its names, its parameters with their constraints, and its functions."""

import math
import re
from collections.abc import Mapping

from hepfit.formats.json_text import JsonObject
from hepfit.formats.roofit.hs3_formulas import expression_of
from hepfit.formula.parser import RESERVED
from hepfit.formula.tree import Node
from hepfit.model.parameter import Gaussian, Parameter, SplitGaussian

MEANT_BY_ROOT = ("x", "y", "z", "t", "e", "pi", "gaus", "expo", "landau", "sqrt2", "infinity")
"""Names that have a meaning of their own in its formulas."""


class Hs3Document:
    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.functions: list[JsonObject] = []
        self.distributions: list[JsonObject] = []
        self.values: list[JsonObject] = []
        self.axes: list[JsonObject] = []
        self.auxiliary: list[JsonObject] = []
        """The axes of the auxiliary measurements."""
        self.former_names: dict[str, str] = {}
        """Of all that had to be renamed, by the name in the file."""
        self._taken = {*RESERVED, *MEANT_BY_ROOT}
        self.names = {name: self.name_for(name) for name in parameters}
        self._parameters = parameters
        self._measurements: dict[str, str] = {}
        """The name of each constrained parameter's auxiliary measurement."""
        self._densities: dict[str, str] = {}
        self.implied: set[str] = set()
        """The parameters whose constraints follow from their modifiers."""
        for name, parameter in parameters.items():
            self._add_parameter(self.names[name], parameter)

    def new_name(self, wanted: str) -> str:
        """ROOT takes only letters, digits and _, and has one set of names for everything."""
        plain = re.sub(r"[^A-Za-z0-9_]", "_", wanted.removesuffix("]"))
        name = plain = plain if plain[:1].isalpha() else f"n{plain}"
        number = 1
        while name in self._taken:
            number += 1
            name = f"{plain}_{number}"
        self._taken.add(name)
        return name

    def name_for(self, former: str, prefix: str = "") -> str:
        """A new name, from which hepfit gets the former one back."""
        name = self.new_name(prefix + former)
        if name != former:
            self.former_names[name] = former
        return name

    def constant(self, wanted: str, value: float) -> str:
        name = self.new_name(wanted)
        self.values.append({"name": name, "value": value, "const": True})
        return name

    def function(self, wanted: str, type: str, **fields: object) -> str:
        name = self.new_name(wanted)
        self.functions.append({"name": name, "type": type, **fields})
        return name

    def distribution(self, name: str, type: str, **fields: object) -> str:
        self.distributions.append({"name": name, "type": type, **fields})
        return name

    def reference(self, formula: Node, wanted: str) -> str:
        """The name of a parameter, a constant or a function with this value."""
        if formula.operation == "name":
            return self.names[formula.value]
        if formula.operation == "number":
            return self.constant(wanted, formula.value)
        return self.function(wanted, "generic_function", expression=expression_of(formula, self.names))

    def _add_parameter(self, name: str, parameter: Parameter) -> None:
        self.values.append({"name": name, "value": parameter.start, **({"const": True} if parameter.fixed else {})})
        lower, upper = parameter.bounds
        ends = {"min": min(lower, parameter.start), "max": max(upper, parameter.start)}
        self.axes.append({"name": name, **{key: end for key, end in ends.items() if math.isfinite(end)}})

        if parameter.constraint:
            self._measurements[parameter.name] = self.constant(f"nom_{name}", parameter.constraint.observed)
            self.auxiliary.append({"name": self._measurements[parameter.name]})

    def constraint_of(self, parameter: str) -> str:
        """The name of its density."""
        if parameter not in self._densities:
            self._densities[parameter] = self._new_constraint(parameter)
        return self._densities[parameter]

    def remaining_constraints(self) -> list[str]:
        """The densities of those that no modifier has named or implied."""
        stated = self.implied | self._densities.keys()
        return [self.constraint_of(parameter) for parameter in self._measurements if parameter not in stated]

    def _new_constraint(self, parameter: str) -> str:
        constraint, observed = self._parameters[parameter].constraint, self._measurements[parameter]
        assert constraint is not None
        name = self.names[parameter]
        density = self.new_name(f"{name}Constraint")
        if isinstance(constraint, Gaussian):
            return self.distribution(density, "gaussian_dist", x=observed, mean=name, sigma=constraint.width)
        if isinstance(constraint, SplitGaussian):
            widths = {"sigmaL": constraint.below, "sigmaR": constraint.above}
            return self.distribution(density, "bifurcated_gaussian_dist", x=name, mean=observed, **widths)
        mean = self.function(f"{name}_mean", "product", factors=[name, self.constant(f"{name}_tau", constraint.scale)])
        return self.distribution(density, "poisson_dist", x=observed, mean=mean, integer=False)

"""The names and the settings that a shape's parameters get as it is placed on an axis."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hepfit.errors import located
from hepfit.formula import tree
from hepfit.formula.parser import parse
from hepfit.model.families import TAIL_SIDE
from hepfit.model.formula_starts import with_start_for
from hepfit.model.histogram import finite
from hepfit.model.parameter import Parameter
from hepfit.results import Array

FORMULA = "formula"
"""The one setting of a parameter that is derived from others."""

Settings = Mapping[str, Mapping[str, Any]]


class Observable(NamedTuple):
    node: tree.Node
    middle: float
    """Of its range."""


class ShapeNames:
    """The parameters of one shape and of its parts.

    Args:
        changes: further settings, by the names that the parameters get.
        observables: the names that are no parameters.
    """

    def __init__(self, changes: Settings, observables: Mapping[str, Observable]) -> None:
        self.changes, self.observables = changes, observables
        self.parameters: dict[str, Parameter] = {}
        self.guessed: list[str] = []
        """Those whose start is left to the data."""
        self.inputs: list[str] = []
        """The names in the formulas of derived parameters."""

    @property
    def defaults(self) -> dict[str, float]:
        return {name: self.parameters[name].start for name in self.guessed}

    def add(self, default: Parameter, written: Settings, prefix: str, edges: Array) -> tree.Node:
        """What stands for this parameter of a function: a name, or a formula of names."""
        settings = written.get(default.name, {})
        with located(f"parameter {default.name!r}"):
            if FORMULA in settings:
                return self._add_derived(default, parse(settings[FORMULA]), written, edges)
            return self._add_plain(default, settings, prefix)

    def _add_plain(self, default: Parameter, written: Mapping[str, Any], prefix: str) -> tree.Node:
        name = written.get("name", prefix + default.name)
        if name in self.observables:
            return self.observables[name].node
        settings = {**written, **self.changes.get(name, {})}
        if default.name == TAIL_SIDE and default.bounds[0] > 0 > finite(settings.get("start", 1), "the start"):
            default = replace(default, bounds=(-default.bounds[1], -default.bounds[0]))
        parameter = replace(default.changed(settings), name=name)
        if "start" not in settings and parameter.constraint:
            parameter = parameter.changed({"start": parameter.constraint.centre})
        is_guessed = "start" not in settings and not parameter.fixed and not parameter.constraint
        if is_guessed and name not in self.parameters:
            self.parameters[name] = parameter
            self.guessed.append(name)
        elif not is_guessed:
            self.parameters[name] = parameter
            self.guessed = [other for other in self.guessed if other != name]
        return tree.name(name)

    def _add_derived(self, default: Parameter, formula: tree.Node, written: Settings, edges: Array) -> tree.Node:
        inputs = {}
        for name in formula.names():
            own = written.get(name, {})
            self.inputs.append(name)
            inputs[name] = self._add_plain(Parameter(name), {} if FORMULA in own else own, "")
        formula = formula.substituted(inputs)
        middles = {each.node: tree.constant(each.middle) for each in self.observables.values()}
        self.parameters = with_start_for(formula.rewritten(middles.get), default, self.parameters, self.guessed, edges)
        return formula

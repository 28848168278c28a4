"""A parameter of interest as a signal strength, which is 0 for the background and 1 for the signal."""

import copy
from dataclasses import replace
from typing import NamedTuple, Self, TypeVar

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.model.definitions import derived_sample
from hepfit.model.model import Model
from hepfit.model.parameter import AssumedBounds, Parameter
from hepfit.results import Array

Values = TypeVar("Values", float, Array)


class StrengthScale(NamedTuple):
    """value = background + unit * strength."""

    background: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, parameter: Parameter) -> Self:
        """Where the two hypotheses are one, as for the coefficient of a new interaction, it keeps its own unit."""
        return cls(parameter.background, parameter.signal - parameter.background or 1.0)

    @property
    def is_plain(self) -> bool:
        return self == (0.0, 1.0)

    def value(self, strength: Values) -> Values:
        return self.background + self.unit * strength

    def strength(self, value: Values) -> Values:
        return (value - self.background) / self.unit


def as_strength(model: Model, name: str) -> Model:
    """The parameter keeps its name and its place."""
    parameter = model.parameters[name]
    if parameter.constraint or any(name in shape.formula.names() for shape in model.shapes):
        raise HepfitError(
            f"{name!r} has a constraint or changes a shape, so its tests need its background at 0 and its signal at 1; "
            "`define` it by a parameter for which that holds"
        )
    scale = StrengthScale.of(parameter)
    lower, upper = sorted(map(scale.strength, parameter.bounds))
    bounds = AssumedBounds(lower, upper) if isinstance(parameter.bounds, AssumedBounds) else (lower, upper)
    changed = model.with_pois(model.pois)
    changed.parameters[name] = replace(
        parameter, start=scale.strength(parameter.start), bounds=bounds, background=0.0, signal=1.0
    )
    in_its_place = {name: scale.background + scale.unit * tree.name(name)}
    changed.channels = tuple(map(copy.copy, model.channels))
    for channel in changed.channels:
        vars(channel)["samples"] = tuple(derived_sample(sample, in_its_place) for sample in channel.samples)
    return changed

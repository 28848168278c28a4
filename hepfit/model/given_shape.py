"""Shapes that are given whole, as by a model file, with their parameters' names and starts."""

from dataclasses import dataclass

from hepfit.model.shape import Shape
from hepfit.results import Array


@dataclass(frozen=True, eq=False, init=False)
class GivenShape(Shape):
    """The source of a placed shape that was not built from a family or from text. `function` is its name."""

    has_threshold: bool

    def __init__(self, function: str, has_threshold: bool) -> None:
        vars(self).update(function=function, order=None, edges=None, template=None)
        vars(self).update(parameters={}, parts={}, has_threshold=has_threshold)

    @property
    def is_built_in(self) -> bool:
        return False

    @property
    def is_smooth(self) -> bool:
        return not self.has_threshold

    def lacks_position(self, edges: Array) -> bool:
        return False

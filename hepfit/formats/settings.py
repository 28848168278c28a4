"""What a model file may say about a parameter."""

from collections.abc import Iterable
from typing import TypedDict

from hepfit.model.model import Model
from hepfit.model.modifiers import POSITIVE, Systematic
from hepfit.model.parameter import AssumedBounds, Constraint

SYSTEMATIC_BOUNDS = (-5.0, 5.0)
"""HistFactory's, in XML and in pyhf JSON."""


class ParameterSettings(TypedDict, total=False):
    """The fields of a `Parameter` that a file changes. A bound of `None` is no bound."""

    start: float
    bounds: tuple[float | None, float | None]
    fixed: bool
    constraint: Constraint | None


def default_bounds(model: Model, pois: Iterable[str]) -> dict[str, ParameterSettings]:
    """HistFactory's bounds where a file states none."""
    settings = {poi: ParameterSettings(bounds=AssumedBounds(*POSITIVE)) for poi in pois}
    for channel in model.channels:
        for sample in channel.samples:
            for modifier in sample.modifiers:
                if isinstance(modifier, Systematic):
                    settings[modifier.name] = {"bounds": SYSTEMATIC_BOUNDS}
    return settings

"""A sample: one process's prediction in one channel."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formula import tree
from hepfit.model.histogram import BinMap, BlindedHistogram, Histogram, require
from hepfit.model.modifiers import BinFormula, Factor, HistoSys, Modifier
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.shape import Shape
from hepfit.options import methods_check_options
from hepfit.results import Array


def checked_name(name: Any, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise HepfitError(f"the name of a {what} must be text, not {name!r:.60}")
    return name


def refuse_repeats(names: list[str], what: str) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise HepfitError(f"{what} {twice!r} appears twice; merge the two, or rename one")


@methods_check_options
@dataclass(frozen=True, eq=False)
class Sample:
    """A named prediction and the modifiers that act on it.

    The prediction is a `Shape`, or anything that `Histogram.read` takes.
    """

    name: str
    nominal: Any
    modifiers: Sequence[Modifier] = ()

    def __post_init__(self) -> None:
        with located(f"sample {checked_name(self.name, 'sample')!r}"):
            if not isinstance(self.modifiers, Iterable):
                raise HepfitError(f"modifiers must be a list, not {self.modifiers!r:.60}")
            vars(self)["modifiers"] = tuple(self.modifiers)
            if isinstance(self.nominal, Shape):
                return  # its channel places it
            if not self.shape:
                vars(self)["nominal"] = Histogram.read(self.nominal)
            elif any(isinstance(modifier, HistoSys) for modifier in self.modifiers):
                raise HepfitError("a shape cannot be morphed by histograms; constrain one of its parameters")
            elif self.bin_formulas:
                raise HepfitError("a shape cannot be scaled bin by bin; put the parameters into its formula")
            nominal = self.histogram
            if isinstance(nominal, BlindedHistogram):
                raise HepfitError("blinded data cannot be a prediction; give a histogram with all its bins")
            if nominal.masked is not None:
                raise HepfitError(
                    "a prediction cannot have masked entries; fill them in, and mask those bins of the data"
                )
            attached = vars(self)["modifiers"] = tuple([_attach(modifier, nominal) for modifier in self.modifiers])
            refuse_repeats([f"{type(m).__name__.lower()} {m.name}" for m in attached], "modifier")
            arrays = [array for modifier in attached for array in modifier.arrays()]
            if arrays and not np.isfinite(np.concatenate(arrays)).all():
                for modifier in attached:
                    with located(f"modifier {modifier.name!r}"):
                        for array in modifier.arrays():
                            require(np.isfinite(array), array, "contents must be finite; mend the input")

    @property
    def shape(self) -> PlacedShape | None:
        return self.nominal if isinstance(self.nominal, PlacedShape) else None

    @cached_property
    def histogram(self) -> Histogram:
        """The prediction before any modifier; of a shape, at its parameters' starts."""
        if isinstance(self.nominal, Shape):
            raise HepfitError(f"the shape of sample {self.name!r} has no bins until it is in a channel")
        return self.shape.histogram() if self.shape else Histogram.read(self.nominal)

    @property
    def reach(self) -> Array:
        """The largest size of each bin, in the nominal histogram or a varied one. A bin of 0 stays empty."""
        varied = [side for modifier in self.modifiers if isinstance(modifier, HistoSys) for side in modifier.arrays()]
        return np.asarray(np.abs([self.histogram.values, *varied]).max(axis=0))

    @cached_property
    def size_formula(self) -> tree.Node:
        """The product of its factors, and of a shape's yield."""
        factors = [modifier.formula for modifier in self.modifiers if isinstance(modifier, Factor)]
        if self.shape and self.shape.events:
            factors.append(self.shape.events)
        return reduce(operator.mul, factors, tree.constant(1))

    @property
    def bin_formulas(self) -> list[BinFormula]:
        return [modifier for modifier in self.modifiers if type(modifier) is BinFormula]

    @property
    def scaling_formula(self) -> tree.Node:
        """The same times its factors that differ from bin to bin, without their coefficients."""
        return reduce(operator.mul, [modifier.formula for modifier in self.bin_formulas], self.size_formula)

    def parameter_names(self) -> set[str]:
        """The names of all that acts on it. A per-bin modifier has one."""
        names = {name for modifier in self.modifiers for name in modifier.names()}
        return names | self.shape.starts.keys() if self.shape else names

    def mapped(self, bins: BinMap) -> "Sample":
        return Sample(self.name, self.nominal.mapped(bins), [m.mapped(bins) for m in self.modifiers])


class PutBack(Sample):
    """What was subtracted from a spectrum, and is added to both its data and its prediction for the fit."""


def _attach(modifier: Modifier, nominal: Histogram) -> Modifier:
    if not isinstance(modifier, Modifier):
        raise HepfitError(f"{modifier!r:.60} is no modifier; use NormFactor, NormSys, HistoSys and their kin")
    try:
        checked_name(modifier.name, "modifier")
        return modifier.attached(nominal)
    except HepfitError as error:
        raise HepfitError(f"{type(modifier).__name__.lower()} {modifier.name!r}: {error}") from None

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
    """The prediction for one process in one channel, with the modifiers through which parameters change it.

    Args:
        name: the name of the process.
        nominal: the prediction before any modifier acts: a `Shape`, or any histogram that `Histogram.read` takes.
        modifiers: a list of modifiers, such as `NormFactor`, `NormSys`, `HistoSys` and `StatError`.

    Example:
        >>> top = hepfit.Sample("top", [60, 40], [hepfit.NormFactor("k"), hepfit.NormSys("theory", 1.1, 0.9)])
        >>> sorted(top.parameter_names())
        ['k', 'theory']
    """

    name: str
    """The name of the process."""
    nominal: Any
    """The prediction before any modifier acts, as a `Histogram` or a shape."""
    modifiers: Sequence[Modifier] = ()
    """The modifiers that act on it."""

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
        """Its shape, once a channel has placed that on its bins. It is `None` for a histogram."""
        return self.nominal if isinstance(self.nominal, PlacedShape) else None

    @cached_property
    def histogram(self) -> Histogram:
        """The prediction before any modifier acts. A shape is evaluated at the starts of its parameters."""
        if isinstance(self.nominal, Shape):
            raise HepfitError(f"the shape of sample {self.name!r} has no bins until it is in a channel")
        return self.shape.histogram() if self.shape else Histogram.read(self.nominal)

    @property
    def reach(self) -> Array:
        """The largest absolute content of each bin, nominal or varied. Where it is 0, the bin is always empty."""
        varied = [side for modifier in self.modifiers if isinstance(modifier, HistoSys) for side in modifier.arrays()]
        return np.asarray(np.abs([self.histogram.values, *varied]).max(axis=0))

    @cached_property
    def size_formula(self) -> tree.Node:
        """The parsed formula for the product of the factors on the whole sample, and of a shape's yield."""
        factors = [modifier.formula for modifier in self.modifiers if isinstance(modifier, Factor)]
        if self.shape and self.shape.events:
            factors.append(self.shape.events)
        return reduce(operator.mul, factors, tree.constant(1))

    @property
    def bin_formulas(self) -> list[BinFormula]:
        """Its modifiers that are formulas with other coefficients in each bin, as `Workspace.scale` makes them."""
        return [modifier for modifier in self.modifiers if type(modifier) is BinFormula]

    @property
    def scaling_formula(self) -> tree.Node:
        """The product of `size_formula` and the `bin_formulas`, with all coefficients of those set to 1."""
        return reduce(operator.mul, [modifier.formula for modifier in self.bin_formulas], self.size_formula)

    def parameter_names(self) -> set[str]:
        """Return the names of the parameters that act on it. A per-bin modifier has one name for all bins."""
        names = {name for modifier in self.modifiers for name in modifier.names()}
        return names | self.shape.starts.keys() if self.shape else names

    def mapped(self, bins: BinMap) -> "Sample":
        """Return the sample with its bins merged, cut or scaled as `bins` says."""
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

"""A sample: one process's prediction in one channel."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.model.histogram import BinMap, Histogram, require
from hepfit.model.modifiers import Modifier


def checked_name(name: Any, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise HepfitError(f"the name of a {what} must be text, not {name!r:.60}")
    return name


def refuse_repeats(names: list[str], what: str) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise HepfitError(f"{what} {twice!r} appears twice; merge the two, or rename one")


@dataclass(frozen=True, eq=False, init=False)
class Sample:
    """A named histogram (anything that `Histogram.read` takes) and the modifiers that act on it."""

    name: str
    histogram: Histogram
    modifiers: tuple[Modifier, ...]

    def __init__(self, name: str, histogram: Any, modifiers: Iterable[Modifier] = ()) -> None:
        with located(f"sample {checked_name(name, 'sample')!r}"):
            nominal = Histogram.read(histogram)
            attached = tuple([_attach(modifier, nominal) for modifier in modifiers])
            refuse_repeats([f"{type(m).__name__.lower()} {m.name}" for m in attached], "modifier")
            arrays = [array for modifier in attached for array in modifier.arrays()]
            if arrays and not np.isfinite(np.concatenate(arrays)).all():
                for modifier in attached:
                    with located(f"modifier {modifier.name!r}"):
                        for array in modifier.arrays():
                            require(np.isfinite(array), array, "contents must be finite; mend the input")
        vars(self).update(name=name, histogram=nominal, modifiers=attached)

    def mapped(self, bins: BinMap) -> "Sample":
        return Sample(self.name, self.histogram.mapped(bins), [m.mapped(bins) for m in self.modifiers])


def _attach(modifier: Modifier, nominal: Histogram) -> Modifier:
    if not isinstance(modifier, Modifier):
        raise HepfitError(f"{modifier!r:.60} is no modifier; use NormFactor, NormSys, HistoSys and their kin")
    try:
        checked_name(modifier.name, "modifier")
        return modifier.attached(nominal)
    except HepfitError as error:
        raise HepfitError(f"{type(modifier).__name__.lower()} {modifier.name!r}: {error}") from None

"""What hepfit calls each of ROOT's parameters.

ROOT tells parameters apart by a prefix: `alpha_jes` is a systematic, `gamma_jes_bin_0` a bin of a ShapeSys, and `jes`
a free factor. hepfit leaves the prefix out, unless two parameters would then have one name.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula.roofit import identifier

LUMINOSITY = "Lumi"


def systematic(name: str) -> str:
    """ROOT's name for the parameter of an OverallSys or a HistoSys."""
    return f"alpha_{name}"


def bin_factor(name: str) -> str:
    """ROOT's name for a ShapeSys or a ShapeFactor, before the number of the bin."""
    return f"gamma_{name}"


def statistics(channel: str) -> str:
    return f"gamma_stat_{channel}"


class Names:
    """`names[theirs]` is hepfit's name.

    The `functions`, their `dependents` and the systematics that are `shifted` by a formula have ROOT's names.
    """

    def __init__(
        self, channels: Sequence[Element], functions: Collection[str], dependents: Sequence[str], shifted: Iterable[str]
    ) -> None:
        self.constrained = {LUMINOSITY: "lumi"}
        """The parameters that ROOT makes by itself, with their short names."""
        self.constrained |= {systematic(name): name for name in _named(channels, "OverallSys", "HistoSys")}
        self._per_bin = {statistics(name): f"staterror_{name}" for name in _named(channels, "Channel")}
        for name in _named(channels, "ShapeSys", "ShapeFactor"):
            first = self._per_bin.setdefault(bin_factor(name), name)
            if first != name:
                raise HepfitError(f"in ROOT, {name!r} would share the parameters of a channel's StatError; rename it")
        factors = [name for name in (*_named(channels, "NormFactor"), *dependents) if name not in functions]
        self._refuse_single_bins(factors)
        self.factors = set(factors)
        """The names of the NormFactors, and of the functions' parameters."""
        self._bins: dict[str, str] = {}

        wanted = {name: name for name in factors if name not in self.constrained}
        wanted |= self.constrained
        wanted |= self._per_bin
        constrained_factors = self.factors.intersection(self.constrained)
        self._ours = _distinct_names(wanted, in_formulas={*dependents, *shifted, *constrained_factors})

    def __getitem__(self, theirs: str) -> str:
        return self._ours[theirs]

    def parameter(self, theirs: str) -> str | None:
        """hepfit's name for one parameter of ROOT's, if ROOT has one of that name."""
        if theirs in self._per_bin:
            return None
        return self._ours.get(theirs) or self._bins.get(theirs)

    def add_bins(self, theirs: str, shape: Sequence[int], ours: Sequence[str]) -> None:
        """Pair ROOT's names for the bins of a per-bin factor, on a histogram of this shape, with hepfit's."""
        for cell, name in zip(np.ndindex(*shape), ours, strict=True):
            indices = "_".join(map(str, cell))
            self._bins[f"{theirs}_bin_{indices}"] = name

    def _refuse_single_bins(self, factors: Iterable[str]) -> None:
        for name in factors:
            if name in self._per_bin or re.sub(r"_bin(_\d+)+$", "", name) in self._per_bin:
                raise HepfitError(
                    f"{name!r} is ROOT's name for a per-bin parameter, which hepfit cannot use as a NormFactor or in "
                    "a Function; rename it"
                )


def _distinct_names(wanted: Mapping[str, str], in_formulas: Collection[str]) -> dict[str, str]:
    """The first to want a name gets it, unless it is no identifier and would stand in a formula. Others keep ROOT's."""
    names = {}
    taken = set()
    for theirs, ours in wanted.items():
        unfit = theirs in in_formulas and identifier(ours) != ours
        if ours not in taken and not unfit:
            names[theirs] = ours
            taken.add(ours)
    for theirs in wanted:
        if theirs not in names:
            ours = identifier(theirs)
            while ours in taken:
                ours += "_"
            names[theirs] = ours
            taken.add(ours)
    return names


def _named(channels: Sequence[Element], *tags: str) -> list[str]:
    """The names of the elements of these kinds, each once."""
    names = []
    for channel in channels:
        names += [element.attrib["Name"] for element in channel.iter() if element.tag in tags]
    return list(dict.fromkeys(names))

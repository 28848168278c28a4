"""A sample's morphs as the kernels take them: a sum of shifts, and a link from that sum to the bins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.likelihood.layout import Link
from hepfit.model.modifiers import HistoSys, Morph, can_go_negative
from hepfit.results import Array

SOFTNESS = 1e-3
"""The floor at zero is rounded over this fraction of a bin's variations, so that the likelihood has no kink."""


class Morphing(NamedTuple):
    up: Array
    """A line for each morph: what it adds to the sum at +1 sigma."""
    down: Array
    link: Link = Link.PLAIN
    normalised: bool = False

    def roundings(self) -> Array:
        """Of each bin's floor. It is zero where nothing varies, so that an empty bin stays empty."""
        return np.asarray(SOFTNESS * np.maximum(np.abs(self.up), np.abs(self.down)).max(axis=0, initial=0.0))


def morphing_of(nominal: Array, modifiers: Sequence[HistoSys]) -> Morphing:
    hi = np.array([modifier.hi for modifier in modifiers]).reshape(-1, len(nominal))
    lo = np.array([modifier.lo for modifier in modifiers]).reshape(-1, len(nominal))
    morphs = [modifier for modifier in modifiers if isinstance(modifier, Morph)]
    if not morphs:
        return Morphing(hi - nominal, lo - nominal)
    if len(morphs) < len(modifiers) or len({(morph.logarithmic, morph.normalised) for morph in morphs}) > 1:
        raise HepfitError("its morphs are of different kinds, such as shape and shapeN; make them all alike")
    if morphs[0].logarithmic:
        return Morphing(_log_ratio(hi, nominal), _log_ratio(lo, nominal), Link.EXPONENTIAL, morphs[0].normalised)
    if can_go_negative(nominal, morphs):
        return Morphing(hi - nominal, lo - nominal, Link.FLOOR, morphs[0].normalised)
    return Morphing(hi - nominal, lo - nominal)


def _log_ratio(varied: Array, nominal: Array) -> Array:
    """Zero where either is not positive."""
    usable = (varied > 0) & (nominal > 0)
    ratios = np.divide(varied, nominal, out=np.ones_like(varied), where=usable)
    return np.asarray(np.log(ratios, out=ratios))

"""The ends of the range of a signal strength whose signal the systematics can take away, or turn into another.

At a strength of 0 those systematics have no effect, and no slope tells what they could do at a high one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import Guide, Restart, morph_parts, moving
from hepfit.model.dataset import Dataset

UNCERTAIN = 0.3
"""A signal is searched if its morphs together change it by more than this share, in a bin that matters."""
MATTERS = 0.1
"""Such a bin has this share of the sum of s^2 / b."""


def strength_guides(bins: RowLikelihood) -> list[Guide]:
    return [StrengthGuide(bins.owner.index[poi]) for poi in bins.owner.pois if _is_uncertain(bins, poi)]


def _is_uncertain(bins: RowLikelihood, poi: str) -> bool:
    packed = bins.packed
    is_signal = np.array([poi in sample.size_formula.names() for sample in bins.model.samples])
    if not packed.samples["morphs"][is_signal].any():
        return False
    signal, background = np.zeros((2, bins.size))
    for index, sample in enumerate(bins.model.samples):
        rows = packed.samples["row"][index] + np.arange(len(sample.histogram))
        sums = signal if is_signal[index] else background
        sums[rows] += np.abs(sample.histogram.values)
    worths = signal**2 / (background + 1)
    matters = worths > MATTERS * worths.sum()

    changes = np.zeros(bins.size)
    for index in np.flatnonzero(is_signal).tolist():
        first = packed.samples["row"][index]
        own = np.flatnonzero(matters[first : first + packed.samples["rows"][index]])
        changes[first + own] += np.linalg.norm(np.abs(morph_parts(packed, index, own)).sum(axis=0), axis=1)
    return bool(np.any(changes > UNCERTAIN * signal))


@dataclass(frozen=True)
class StrengthGuide(Guide):
    parameter: int
    is_of_systematics = True
    follows_the_fit = False

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        if bounds.held[self.parameter]:
            return
        for end in (bounds.lower[self.parameter], bounds.upper[self.parameter]):
            lines = np.flatnonzero(found.points[:, self.parameter] != end)
            if np.isfinite(end) and len(lines):
                yield moving(
                    self.parameter, found.points, lines, np.full(len(lines), end), bounds.holding(self.parameter)
                )

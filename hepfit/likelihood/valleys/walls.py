"""The valley at the wall of a bin without events, where a sample that has turned negative cancels the others.

Such a bin gains from every event less. A morph that takes a sample below zero removes more of them the larger the
sample's size is, and a larger size pays only once it is below zero. So a ridge can lie between the fit and the wall.
"""

from collections.abc import Iterator

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.layout import Link, NormLine, SampleRecord
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import Guide, Restart, morph_parts, smooth_abs
from hepfit.model.dataset import Dataset
from hepfit.results import Array

LOOSE_SIZE = 0.5
"""The ridge needs a size whose logarithm is uncertain by about this much."""
GROWTHS = np.linspace(0.0, 3.0, 13)
"""In sigma: the moves that enlarge the sample, among which the cheapest way to the wall is looked for."""
LEAST_EVENTS = 0.1
"""A fit that leaves fewer in the bin is in the wall's valley already."""
OPTIMISM = 2.0
"""The factor on the gain, for the effects that it leaves out."""
SHORT_OF_WALL = 0.9


def wall_guides(bins: RowLikelihood) -> list[Guide]:
    samples, norms = bins.packed.samples, bins.packed.norms
    guides: list[Guide] = []
    for index in np.flatnonzero((samples["link"] == Link.PLAIN.value) & (samples["morphs"] > 0)).tolist():
        own = samples["norm"][index] + np.arange(samples["norms"][index])
        log_hi, log_lo = (bins.packed.norm_lines[line, own] for line in (NormLine.LOG_HI, NormLine.LOG_LO))
        log_slopes = np.bincount(norms["parameter"][own], (log_hi - log_lo) / 2, bins.packed.column_of.shape[1])
        if np.linalg.norm(log_slopes) > LOOSE_SIZE:
            guides.append(WallGuide(bins, index, log_slopes.astype(float)))
    return guides


class WallGuide(Guide):
    """Of one sample, whose size has these slopes of its logarithm."""

    is_of_systematics = True

    def __init__(self, bins: RowLikelihood, index: int, log_slopes: Array) -> None:
        self.bins, self.index, self.log_slopes = bins, index, log_slopes
        sample = SampleRecord._make(bins.packed.samples[index].tolist())
        self.rows = slice(sample.row, sample.row + sample.rows)
        self.nominal = bins.packed.nominal[sample.cell : sample.cell + sample.rows]
        self.odd, self.even = morph_parts(bins.packed, index)

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        lines, rows = np.nonzero(data.bins[:, self.rows] == 0)
        if not len(lines):
            return
        starts, count, each = found.points[lines], len(self.log_slopes), np.arange(len(lines))
        predicted, is_free = self.bins.engine.predict(starts), ~bounds.held[:count]
        events, sizes = predicted.rows[each, self.rows.start + rows, None], predicted.sizes[:, [self.index]]
        rounded, bends = smooth_abs(starts[:, :count], 1.0)
        contents = self.nominal[rows] + np.sum(starts[:, :count] * self.odd[rows] + rounded * self.even[rows], axis=1)
        slopes, log_slopes = (self.odd[rows] + bends * self.even[rows]) * is_free, self.log_slopes * is_free
        length, log_length = np.linalg.norm(slopes, axis=1, keepdims=True), np.linalg.norm(log_slopes)

        with np.errstate(all="ignore"):
            grown = sizes * np.exp(log_length * GROWTHS)
            distances = (SHORT_OF_WALL * events + (grown - sizes) * contents[:, None]) / (grown * length)
            costs = GROWTHS**2 + distances**2
            cheapest = np.argmin(costs, axis=1)
            starts[:, :count] += GROWTHS[cheapest, None] * log_slopes / log_length
            starts[:, :count] -= distances[each, cheapest, None] * slopes / length
        is_promising = (events[:, 0] > LEAST_EVENTS) & (costs[each, cheapest] < OPTIMISM * 2 * events[:, 0])
        if log_length > 0 and is_promising.any():
            yield Restart(lines[is_promising], bounds.inside(starts[is_promising]), bounds)

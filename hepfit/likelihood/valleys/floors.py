"""The other side of the floor under a morphed sample's bin.

Where the data want more events than a bin has, its cost has a slope w < 0. A sample's content u in that bin stops at
zero, so lowering it further is free, and the floor is a ridge. Let each systematic change u by d per sigma. To first
order, the valley beyond the ridge is the lower one if w^2 sum(d^2) / 2 > |w u|.
"""

from collections.abc import Iterator

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.hessian import Indices
from hepfit.likelihood.layout import Link, SampleRecord
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import Guide, Restart, morph_parts, smooth_abs
from hepfit.model.dataset import Dataset
from hepfit.model.modifiers import MORPH_REACH
from hepfit.results import Array

OPTIMISM = 3.0
"""The factor on the gain, for the effects that it leaves out."""
LEAST_GAIN = 1e-3
STEPS = np.geomspace(0.02, 6.0, 30)
"""In sigma: the moves among which the floor is looked for."""
BEYOND = (0.0, 0.7)
"""How far past the first of those that crosses it fits start."""


def floor_guides(bins: RowLikelihood) -> list[Guide]:
    return [FloorGuide(bins)] if np.any(bins.packed.samples["link"] == Link.FLOOR.value) else []


class FloorGuide(Guide):
    is_of_systematics = True

    def __init__(self, bins: RowLikelihood) -> None:
        self.bins, packed = bins, bins.packed

        # The cells that their morphs can empty
        samples, cells, parts = [], [], []
        for index in np.flatnonzero(packed.samples["link"] == Link.FLOOR.value).tolist():
            own_parts = morph_parts(packed, index)
            first = packed.samples["cell"][index]
            reaches = MORPH_REACH * np.linalg.norm(np.abs(own_parts).sum(axis=0), axis=1)
            at_risk = np.flatnonzero(np.abs(packed.nominal[first : first + len(reaches)]) < reaches)
            samples.append(np.full(len(at_risk), index))
            cells.append(first + at_risk)
            parts.append(own_parts[:, at_risk])
        self.samples, all_cells = np.concatenate(samples), np.concatenate(cells)
        self.rows = all_cells + (packed.samples["row"] - packed.samples["cell"])[self.samples]
        self.contents, self.roundings = packed.nominal[all_cells], packed.roundings[all_cells]
        self.shares = np.zeros((bins.size, len(all_cells)))
        """For each cell, the shares of the rows in which a normalised sample makes up for what the cell gains."""
        for column, index in enumerate(self.samples.tolist()):
            sample = SampleRecord._make(packed.samples[index].tolist())
            if sample.normalised:
                nominal = packed.nominal[sample.cell : sample.cell + sample.rows]
                self.shares[sample.row : sample.row + sample.rows, column] = nominal / sample.total
        all_parts = np.concatenate(parts, axis=1)
        self.parameters = np.flatnonzero(all_parts.any(axis=(0, 1)))
        """Those that move any of the cells."""
        self.odd, self.even = all_parts[:, :, self.parameters]
        self.sharpnesses = packed.bends["morph_sharpness"][self.parameters]
        self.rises = np.where(self.odd < 0, -1, 1) * np.maximum(np.abs(self.odd) + self.even, 0.0)
        """How much each parameter adds to each cell on its better side, with the sign of that side."""

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        values, is_free = found.points[:, self.parameters], ~bounds.held[self.parameters]
        rounded, bends = smooth_abs(values, self.sharpnesses)
        odd, even, rises = self.odd * is_free, self.even * is_free, self.rises * is_free
        predicted = self.bins.engine.predict(found.points)
        with np.errstate(all="ignore"):
            contents = self.contents + values @ self.odd.T + rounded @ self.even.T
            is_below = contents < self.roundings
            squares = np.sum(odd**2, axis=1) + 2 * bends @ (odd * even).T + bends**2 @ (even**2).T
            # A cell that only one side of a systematic fills has no slope on the other.
            has_no_slope = is_below & (np.sum(rises**2, axis=1) > squares)
            squares = np.where(has_no_slope, np.sum(rises**2, axis=1), squares)
            excesses = np.where(data.bins > 0, data.bins / predicted.rows, 0.0) - ~np.isnan(data.bins)
            excesses /= self.bins.packed.rows["scale"]
            wants = (excesses[:, self.rows] - excesses @ self.shares) * predicted.sizes[:, self.samples]
            gains = OPTIMISM * wants**2 * squares / 2 - wants * np.abs(contents)
        lines, cells = np.nonzero((wants > 0) & (gains > LEAST_GAIN))
        if not len(lines):
            return

        is_below, lengths = is_below[lines, cells, None], np.sqrt(squares[lines, cells, None])
        slopes = np.where(has_no_slope[lines, cells, None], rises[cells], odd[cells] + bends[lines] * even[cells])
        directions = np.where(is_below, slopes, -slopes) / lengths
        on_the_way = self._contents(cells, values[lines] + STEPS[:, None, None] * directions).T
        has_crossed = np.where(is_below, on_the_way > self.roundings[cells, None], on_the_way < 0)
        reach = np.flatnonzero(has_crossed.any(axis=1))
        if not len(reach):
            return
        distances = STEPS[np.argmax(has_crossed[reach], axis=1), None]
        starts = np.tile(found.points[lines[reach]], (len(BEYOND), 1))
        starts[:, self.parameters] += np.concatenate([directions[reach] * (distances + beyond) for beyond in BEYOND])
        yield Restart(np.tile(lines[reach], len(BEYOND)), starts, bounds)

    def _contents(self, cells: Indices, values: Array) -> Array:
        """Of each of these cells at its own line of values, without the floor."""
        rounded, _ = smooth_abs(values, self.sharpnesses)
        return np.asarray(self.contents[cells] + np.sum(values * self.odd[cells] + rounded * self.even[cells], axis=-1))

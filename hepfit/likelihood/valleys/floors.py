"""The other side of the floor under a morphed sample's bin.

Where the data want more events than a bin has, its cost has a slope w < 0. A sample's content u in that bin stops at
zero, so lowering it further is free, and the floor is a ridge. Let each systematic change u by d per sigma. To first
order, the valley beyond the ridge is the lower one if w^2 sum(d^2) / 2 > |w u|.
"""

from collections.abc import Iterator

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.layout import Link
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import Guide, Restart, morph_parts, smooth_abs
from hepfit.model.dataset import Dataset
from hepfit.model.modifiers import MORPH_REACH

OPTIMISM = 1.5
"""The factor on the gain, for the effects that it leaves out."""
LEAST_GAIN = 1e-3
BEYOND = (0.3, 1.5)
"""How far past the floor fits start, in sigma."""


def floor_guides(bins: RowLikelihood) -> list[Guide]:
    return [FloorGuide(bins)] if np.any(bins.packed.samples["link"] == Link.FLOOR.value) else []


class FloorGuide(Guide):
    is_of_systematics = True

    def __init__(self, bins: RowLikelihood) -> None:
        self.bins, packed = bins, bins.packed
        _, count = packed.column_of.shape
        self.sharpnesses = np.ones(count)
        np.maximum.at(self.sharpnesses, packed.morphs["parameter"], packed.morphs["sharpness"])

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
        self.odd, self.even = np.concatenate(parts, axis=1)
        self.rises = np.where(self.odd < 0, -1, 1) * np.maximum(np.abs(self.odd) + self.even, 0.0)
        """How much each parameter adds to each cell on its better side, with the sign of that side."""

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        count = len(self.sharpnesses)
        values, is_free = found.points[:, :count], ~bounds.held[:count]
        rounded, bends = smooth_abs(values, self.sharpnesses)
        odd, even, rises = self.odd * is_free, self.even * is_free, self.rises * is_free
        predicted = self.bins.engine.predict(found.points)
        with np.errstate(all="ignore"):
            contents = self.contents + values @ self.odd.T + rounded @ self.even.T
            is_below = contents < self.roundings
            squares = np.sum(odd**2, axis=1) + 2 * bends @ (odd * even).T + bends**2 @ (even**2).T
            squares = np.where(is_below, np.sum(rises**2, axis=1), squares)
            excesses = data.bins[:, self.rows] / predicted.rows[:, self.rows] - 1
            wants = excesses * predicted.sizes[:, self.samples] / self.bins.packed.rows["scale"][self.rows]
            gains = OPTIMISM * wants**2 * squares / 2 - wants * np.abs(contents)
        lines, cells = np.nonzero((wants > 0) & (gains > LEAST_GAIN))
        if not len(lines):
            return

        is_below, lengths = is_below[lines, cells, None], np.sqrt(squares[lines, cells, None])
        directions = np.where(is_below, rises[cells], -(odd[cells] + bends[lines] * even[cells])) / lengths
        distances = np.abs(contents[lines, cells, None]) / lengths
        # A cell that only one side of a systematic fills stays empty all the way back to the centre.
        distances += is_below * np.maximum(-np.sum(directions * values[lines], axis=1, keepdims=True), 0.0)
        lines = np.tile(lines, len(BEYOND))
        starts = found.points[lines]
        starts[:, :count] += np.concatenate([directions * (distances + beyond) for beyond in BEYOND])
        yield Restart(lines, starts, bounds)

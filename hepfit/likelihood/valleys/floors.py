"""The other side of the floor under a morphed sample's bin.

Where the data want more events than a bin has, its cost has a slope w < 0. A sample's content u in that bin stops at
zero, so lowering it further is free, and the floor is a ridge. Let each systematic change u by d per sigma. To first
order, the valley beyond the ridge is the lower one if w^2 sum(d^2) / 2 > |w u|.
"""

import os
from collections.abc import Iterator

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.layout import Link, SampleRecord
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import Guide, Restart, smooth_abs
from hepfit.model.dataset import Dataset
from hepfit.model.modifiers import MORPH_REACH

OPTIMISM = float(os.environ.get("OPT", 1.5))
"""The factor on the gain, for the effects that it leaves out."""
LEAST_GAIN = 1e-3
BEYOND = eval(os.environ.get("BEY", "(0.3, 1.5)"))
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

        # The cells that their morphs can empty: their samples, rows and contents, and their odd and even parts
        samples, rows, contents, parts = [], [], [], []
        for index in np.flatnonzero(packed.samples["link"] == Link.FLOOR.value):
            sample = SampleRecord._make(packed.samples[index].tolist())
            nominal = packed.nominal[sample.cell : sample.cell + sample.rows]
            blocks = packed.morph_blocks[sample.morph_block :][: 2 * sample.morphs * sample.rows]
            blocks = blocks.reshape(sample.rows, 2, sample.morphs)
            reaches = MORPH_REACH * np.linalg.norm(np.abs(blocks).sum(axis=1), axis=1)
            at_risk = np.flatnonzero(np.abs(nominal) < reaches)
            own_parts = np.zeros((len(at_risk), 2, count))
            own_parts[:, :, packed.morphs["parameter"][sample.morph : sample.morph + sample.morphs]] = blocks[at_risk]
            samples.append(np.full(len(at_risk), index))
            rows.append(sample.row + at_risk)
            contents.append(nominal[at_risk])
            parts.append(own_parts)
        self.samples, self.rows, self.contents = map(np.concatenate, (samples, rows, contents))
        self.odd, self.even = np.ascontiguousarray(np.concatenate(parts).transpose(1, 0, 2))

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        count = len(self.sharpnesses)
        values, is_free = found.points[:, :count], ~bounds.held[:count]
        rounded, bends = smooth_abs(values, self.sharpnesses)
        odd, even = self.odd * is_free, self.even * is_free
        predicted = self.bins.engine.predict(found.points)
        with np.errstate(all="ignore"):
            contents = self.contents + values @ self.odd.T + rounded @ self.even.T
            squares = np.sum(odd**2, axis=1) + 2 * bends @ (odd * even).T + bends**2 @ (even**2).T
            excesses = data.bins[:, self.rows] / predicted.rows[:, self.rows] - 1
            wants = excesses * predicted.sizes[:, self.samples] / self.bins.packed.rows["scale"][self.rows]
            gains = OPTIMISM * wants**2 * squares / 2 - wants * np.abs(contents)
        lines, cells = np.nonzero((wants > 0) & (gains > LEAST_GAIN))
        if not len(lines):
            return

        lengths = np.sqrt(squares[lines, cells])[:, None]
        towards_floor = -np.sign(contents[lines, cells, None]) * (odd[cells] + bends[lines] * even[cells]) / lengths
        for beyond in BEYOND:
            starts = found.points[lines]
            starts[:, :count] += towards_floor * (np.abs(contents[lines, cells, None]) / lengths + beyond)
            yield Restart(lines, starts, moved=[])

"""What the search over valleys asks of a guide, and what guides share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import Bounds, Mask
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.hessian import Indices
from hepfit.likelihood.layout import Packed, SampleRecord
from hepfit.model.dataset import Dataset
from hepfit.results import Array

LOWER = 1e-5
"""Two minima whose -2 ln L differ by less are equally good, and the first is kept."""


class Restart(NamedTuple):
    """Other starts for some lines of a batch. A line may have several."""

    lines: Indices
    starts: Array
    fence: Bounds
    """Narrower bounds for a first descent, which might otherwise just roll back."""
    moved: Indices | None = None
    """For each start, the parameter that has moved, if it is only one."""
    slack: float = math.inf
    """A descent that the fence stops goes on without it, unless its -2 ln L is higher than the fit's by over this."""


class Guide(ABC):
    is_of_systematics = False
    """Whether it is about their interpolation, which leaves the model nearly linear."""
    follows_the_fit = True
    """Whether its starts depend on the minimum that it is shown. If not, it is asked only once."""

    @abstractmethod
    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]: ...

    def second_moves(self, first: Restart, followed: Descents, heights: Array) -> Iterator[Restart]:
        """After a first descent, which had these `heights` to beat. Some valleys open only to two moves together."""
        return iter(())

    def ridges(self, parameter: int, bounds: Bounds, point: Array, data: Dataset) -> list[float]:
        """The values of a parameter at which -ln L peaks between its valleys, with all others at this point."""
        return []


def moving(parameter: int, points: Array, lines: Indices, values: Array, fence: Bounds) -> Restart:
    """From these lines' points, with one parameter at other values."""
    starts = points[lines]
    starts[:, parameter] = values
    return Restart(lines, starts, fence)


def lowest_dips(heights: Array, allowed: Mask, most: int) -> tuple[Indices, Indices]:
    """The lines and columns of the lowest local minima along each line, among the allowed places. Ends count too."""
    is_dip = allowed & (heights < np.inf)
    is_dip[:, 1:] &= heights[:, 1:] < heights[:, :-1]
    is_dip[:, :-1] &= heights[:, :-1] < heights[:, 1:]
    if np.count_nonzero(is_dip) > most:
        is_dip &= heights <= np.sort(np.where(is_dip, heights, np.inf), axis=1)[:, most - 1 : most]
    lines, columns = np.nonzero(is_dip)
    return lines, columns


def smooth_abs(values: Array, sharpness: float | Array) -> tuple[Array, Array]:
    """As in the kernels, with its slope."""
    a = np.minimum(np.maximum(values * sharpness, -1.0), 1.0)
    s = a * a
    return a * values * (1.875 + s * (0.375 * s - 1.25)), a * (3.75 + s * (2.25 * s - 5.0))


def morph_parts(packed: Packed, index: int, rows: Indices | slice = slice(None)) -> Array:
    """Of a sample: the odd and the even parts, each by row and global parameter."""
    sample = SampleRecord._make(packed.samples[index].tolist())
    blocks = packed.morph_blocks[sample.morph_block :][: 2 * sample.morphs * sample.rows]
    parameters = packed.morphs["parameter"][sample.morph : sample.morph + sample.morphs]
    blocks = blocks.reshape(sample.rows, 2, sample.morphs)[rows]
    parts = np.zeros((2, len(blocks), packed.column_of.shape[1]))
    parts[:, :, parameters] = blocks.transpose(1, 0, 2)
    return parts

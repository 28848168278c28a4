"""What the search over valleys asks of a guide, and what guides share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import Bounds, Mask
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.hessian import Indices
from hepfit.model.dataset import Dataset
from hepfit.results import Array


class Restart(NamedTuple):
    """Other starts for some lines of a batch. A line may have several."""

    lines: Indices
    starts: Array
    moved: Sequence[int]
    """These parameters are held until the others have followed them, or they might just roll back."""


class Guide(ABC):
    is_of_systematics = False
    """Whether it is about their interpolation, which leaves the model nearly linear."""
    follows_the_fit = True
    """Whether its starts depend on the minimum that it is shown. If not, it is asked only once."""
    moves_pairs = False
    """Whether it is asked again while its first move is held, since some valleys open only to two moves together."""

    @abstractmethod
    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]: ...


def moving(parameter: int, points: Array, lines: Indices, values: Array) -> Restart:
    """From these lines' points, with one parameter at other values."""
    starts = points[lines]
    starts[:, parameter] = values
    return Restart(lines, starts, [parameter])


def lowest_dips(heights: Array, allowed: Mask, most: int) -> tuple[Indices, Indices]:
    """The lines and columns of the lowest local minima along each line, among the allowed places. Ends count too."""
    padded = np.pad(heights, [(0, 0), (1, 1)], constant_values=np.inf)
    is_dip = allowed & (heights < padded[:, :-2]) & (heights < padded[:, 2:])
    columns = np.argsort(np.where(is_dip, heights, np.inf), axis=1)[:, :most]
    lines, ranks = np.nonzero(np.take_along_axis(is_dip, columns, axis=1))
    return lines, columns[lines, ranks]


def smooth_abs(values: Array, sharpness: float | Array) -> tuple[Array, Array]:
    """As in the kernels, with its slope."""
    a = np.clip(values * sharpness, -1.0, 1.0)
    return a * values * (15 - 10 * a**2 + 3 * a**4) / 8, a * (15 - 20 * a**2 + 9 * a**4) / 4

"""Named parts of an axis: the signal window and the side-bands."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.model.histogram import EDGE_TOLERANCE, finite
from hepfit.results import Array, Cell, formatted
from hepfit.results.cell import from_to


class Region(NamedTuple):
    """The ends that were asked for, in the units of the axis."""

    lower: float
    upper: float

    @classmethod
    def of(cls, ends: Any, what: str) -> "Region":
        if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
            raise HepfitError(f"{what} must be a pair (lower, upper), not {ends!r}")
        region = cls(*(finite(end, f"an end of {what}") for end in ends))
        if region.lower >= region.upper:
            raise HepfitError(f"{what} {region} must have its lower end first")
        return region

    def __str__(self) -> str:
        return str(self.cell())

    def cell(self) -> Cell:
        return from_to(formatted(self.lower, ".5g"), formatted(self.upper, ".5g"))

    def bins(self, edges: Array, what: str = "the region") -> slice:
        """The bins between the edges nearest to the ends. A tie goes outwards."""
        padded = np.concatenate([[2 * edges[0] - edges[1]], edges, [2 * edges[-1] - edges[-2]]])
        lower, upper = np.interp(self, padded, np.arange(-1, len(edges) + 1))
        bins, half = len(edges) - 1, 0.5 + EDGE_TOLERANCE
        if lower < -half or upper > bins + half:
            raise HepfitError(
                f"{what} {self} reaches outside the axis, {edges[0]:g} to {edges[-1]:g}; "
                "keep its ends on the axis, in the axis's units"
            )
        first, last = max(int(np.ceil(lower - half)), 0), min(int(np.floor(upper + half)), bins)
        if first >= last:
            raise HepfitError(
                f"{what} {self} holds no bin, since both ends are nearest to the edge {edges[last]:g}; "
                "widen it or use finer bins"
            )
        return slice(first, last)

    def touched(self, edges: Array) -> NDArray[np.bool_]:
        """The bins that overlap it, as asked or as snapped."""
        slack = EDGE_TOLERANCE * np.diff(edges)
        touched = (edges[1:] > self.lower + slack) & (edges[:-1] < self.upper - slack)
        touched[self.bins(edges, "the window")] = True
        return touched

    def snapped(self, edges: Array) -> "Region":
        """The edges that are really used."""
        bins = self.bins(edges)
        return Region(float(edges[bins.start]), float(edges[bins.stop]))

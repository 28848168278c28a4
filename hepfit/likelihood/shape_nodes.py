"""Where a shape is evaluated, to give its prediction in each row of its channel."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hepfit.formula import tree
from hepfit.formula.integrals import as_sum, with_panels_halved
from hepfit.likelihood.layout import Total
from hepfit.likelihood.rows import EventRows, Rows
from hepfit.model.joint_shape import by_observable
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.quadrature import Grid, Move, Panels
from hepfit.results import Array

COARSER = 1e3
"""The factor on the error in the bins behind an unbinned channel, which themselves only stand in for events."""


@dataclass(frozen=True, eq=False)
class ShapeNodes:
    shape: PlacedShape
    rows: Rows
    intervals: Panels | None
    """Of the rows that are intervals."""
    whole: Panels | None
    """Of the integral that the shape is divided by, unless that is the sum of the rows, or there is none."""

    @classmethod
    def of(
        cls, shape: PlacedShape, rows: Rows, values: Mapping[str, float], free: Collection[str], accuracy: float
    ) -> Self:
        """Accurate at these values of the parameters, and near them.

        Among events the nodes follow a peak too, or a fit would gain without end by hiding it between two of them.
        """
        follow_peaks = isinstance(rows, EventRows)
        shape = shape.with_panels(values)
        if rows.are_bins and rows.channel.unbinned:
            accuracy *= COARSER
        intervals = whole = None
        if len(rows.lower):
            intervals = shape.integrand(values, shape.span).panels(rows.lower, rows.upper, free, accuracy, follow_peaks)
        fill_the_axis = rows.are_coarse or (rows.are_bins and intervals is not None)
        if shape.normalised and not (fill_the_axis and shape.is_normalised_over_its_bins):
            integrand, lower, upper = shape.normalisation(values)
            whole = integrand.panels(lower, upper, () if rows.are_coarse else free, accuracy, follow_peaks)
        if rows.are_coarse:
            rows = _with_exact_total(rows, shape, values)
        return cls(shape, rows, intervals, whole)

    def halved(self, rows: Rows) -> Self:
        """With every panel cut in two, for rows that have the same intervals."""
        intervals, whole = (None if panels is None else panels.halved() for panels in (self.intervals, self.whole))
        shape = replace(self.shape, formula=with_panels_halved(self.shape.formula))
        rows = self.rows if rows.are_coarse else rows
        return replace(self, shape=shape, rows=rows, intervals=intervals, whole=whole)

    def summand(self) -> tuple[tree.Node, Grid, dict[Any, Array]]:
        """What the kernels add up, the grid that they add it on, and its inputs at that grid's points."""
        formula, grid = self.rows.summand(self.shape.formula), self.grid
        inputs = by_observable(grid.points[:, None] if self.rows.coordinates is None else self.rows.coordinates)
        outermost = as_sum(formula)
        if outermost is None:
            return formula, grid, inputs

        # The nodes of a convolution become points, which keeps its tape short.
        inputs = {key: np.repeat(values, len(outermost.weights)) for key, values in inputs.items()}
        inputs |= {key: np.tile(values, len(grid.points)) for key, values in outermost.inputs.items()}
        return outermost.term, grid.repeated(outermost.weights), inputs

    @property
    def is_local(self) -> bool:
        return any(panels.is_local for panels in (self.intervals, self.whole) if panels is not None)

    @property
    def total(self) -> Total:
        if self.whole is not None:
            return Total.OWN_POINTS
        return Total.ALL_POINTS if self.shape.normalised else Total.NONE

    @cached_property
    def grid(self) -> Grid:
        """The rows and then, as one more, the integral that they are divided by."""
        grid = self.rows.grid
        if self.intervals is not None:
            grid = self.intervals.grid().followed_by(grid)
        if self.rows.factors is not None:
            grid = grid._replace(weights=grid.weights * self.rows.factors[grid.rows])
        if self.whole is None:
            return grid
        whole, anchor = self.whole.grid(), self.shape.anchor
        if anchor is not None and anchor.position is not None:  # the range moves along with the peak
            ones = np.ones(len(whole.points))
            whole = whole._replace(
                moves=(*whole.moves, Move(tree.name(anchor.position) - anchor.value, ones, 0 * ones))
            )
        return grid.followed_by(whole)

    def by_numpy(self, values: Mapping[str, float]) -> Array:
        """The shape's value in each row, for one that the kernels cannot evaluate."""
        sums = self.grid.sums(self.shape.formula, values)
        if self.total is Total.NONE:
            return sums
        total = sums[-1] if self.total is Total.OWN_POINTS else sums.sum()
        return sums[: len(self.rows)] / (total if total > 0 else np.nan)


def _with_exact_total(rows: Rows, shape: PlacedShape, values: Mapping[str, float]) -> Rows:
    """With few events a statistic has steps, whose places follow from the totals. The data must tie with toys there."""
    assert rows.factors is not None
    (exact,) = shape.integrand(values, shape.span).over(*np.array(shape.span)[:, None])
    on_cells = rows.grid.sums(shape.formula, values) @ rows.factors
    return replace(rows, factors=rows.factors * exact / on_cells) if on_cells else rows

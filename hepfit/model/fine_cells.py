"""The cells behind an unbinned channel of several observables. Its expected data and its toys are counts in them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.model.cells import Cells
from hepfit.model.fine_bins import with_cuts
from hepfit.model.joint_shape import JointShape
from hepfit.model.landmarks import breaks_of, written_positions
from hepfit.results import Array

FIRST_PANELS = {2: (8, 4), 3: (8, 2, 2), 4: (4, 2, 2, 2)}
"""By the number of observables. Even a flat shape needs enough nodes to tell its parameters apart."""
MOST_EVEN_CELLS, MOST_CELLS = 10_000, 60_000
MOST_CHANGE = 1e-4
"""Of a shape's share in one panel, as that is halved."""
NEGLIGIBLE_LOSS, MOST_LOSS = 1e-3, 1e-2
"""Of a shape's events, in the sum over the cells. The larger stands where no finer grid fits."""


def first_cells(ranges: Sequence[Sequence[float] | Array], cuts: Sequence[float] = ()) -> Cells:
    """Even panels, which are also cut at these ends of regions of the first observable."""
    counts = FIRST_PANELS[len(ranges)]
    first, *others = (np.linspace(ends[0], ends[-1], count + 1) for ends, count in zip(ranges, counts, strict=True))
    return Cells((with_cuts(first, np.array(cuts, dtype=float)), *others))


def resolving_cells(cells: Cells, shapes: Sequence[JointShape]) -> Cells:
    """These cells, with as many more panels as the shapes need at their starts."""
    axes = range(len(cells.panels))
    stays_even = [any(written_positions(shape.along(axis, "").formula) for shape in shapes) for axis in axes]
    while True:
        fractions = _fractions(cells, shapes)
        loss = max(abs(own.sum() - 1) for own in fractions)
        rough = [_rough_panels(cells, shapes, fractions, axis) for axis in axes]
        if not any(flags.any() for flags in rough):
            if loss < NEGLIGIBLE_LOSS:
                return cells
            rough = [~flags for flags in rough]  # a peak lies between all nodes so far

        # Where a parameter can move a peak, all panels are as fine as the peak needs.
        evenly = [flags | (is_even and flags.any()) for flags, is_even in zip(rough, stays_even, strict=True)]
        finer = _halved(cells, evenly)
        if len(finer) > MOST_EVEN_CELLS:
            finer = _halved(cells, rough)
        if len(finer) > MOST_CELLS or len(finer) == len(cells):
            if loss < MOST_LOSS:
                return cells
            raise HepfitError(
                f"its shapes are too narrow for a grid of {MOST_CELLS:,} cells; narrow the ranges of its observables"
            )
        cells = _cut_at_steps(finer, shapes)


def _fractions(cells: Cells, shapes: Sequence[JointShape]) -> list[Array]:
    return [replace(shape, edges=cells.edges).fractions() for shape in shapes]


def _rough_panels(cells: Cells, shapes: Sequence[JointShape], fractions: list[Array], axis: int) -> NDArray[np.bool_]:
    halved = cells.halved(axis)
    panels = len(cells.panels[axis]) - 1
    is_rough = np.zeros(panels, dtype=bool)
    if len(halved) < 2 * len(cells):  # some are as narrow as numbers can tell
        return is_rough
    for whole, parts in zip(fractions, _fractions(halved, shapes), strict=True):
        change = cells.by_panel(whole, axis).sum(axis=1) - halved.by_panel(parts, axis).reshape(panels, -1).sum(axis=1)
        is_rough |= np.abs(change) > MOST_CHANGE
    return is_rough


def _halved(cells: Cells, chosen: Sequence[NDArray[np.bool_]]) -> Cells:
    for axis, which in enumerate(chosen):
        cells = cells.halved(axis, which)
    return cells


def _cut_at_steps(cells: Cells, shapes: Sequence[JointShape]) -> Cells:
    """At the edges of the histograms among the shapes, if there is room for that."""
    cut = cells
    for axis in range(len(cells.panels)):
        for shape in shapes:
            cut = cut.with_panels(axis, with_cuts(cut.panels[axis], breaks_of(shape.along(axis, "").formula)))
    return cut if len(cut) <= MOST_CELLS else cells

"""The one search for the lowest minimum: of the data, of a profile's points, of Asimov data and of toys.

A descent ends in the valley that it starts in. Guides, which follow from the model's structure, then propose starts
in other valleys. Wherever one of those leads lower, they are asked again. A model without a guide pays nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hepfit.likelihood.base import Bounds, Mask, Minimum
from hepfit.likelihood.descents import Descents, descend, descend_from_afar
from hepfit.likelihood.engine import NO_RIVALS, Rivals
from hepfit.likelihood.hessian import Indices
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.floors import floor_guides
from hepfit.likelihood.valleys.formulas import formula_guides
from hepfit.likelihood.valleys.guide import LOWER, Guide, Restart
from hepfit.likelihood.valleys.peaks import peak_guides
from hepfit.likelihood.valleys.strengths import strength_guides
from hepfit.likelihood.valleys.systematics import systematics_guides
from hepfit.likelihood.valleys.walls import wall_guides
from hepfit.model.dataset import Dataset
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

SAME_PLACE = 0.02
"""As a share of a parameter's size and reach."""
MOST_ROUNDS = 10
HIGHEST_OTHER = 30.0
"""Other minima are remembered up to this far above the lowest."""


def guides_of(bins: RowLikelihood) -> list[Guide]:
    if not bins.has_derivatives:
        return []
    kinds = systematics_guides, floor_guides, wall_guides, strength_guides, formula_guides, peak_guides
    return [guide for kind in kinds for guide in kind(bins)]


def lowest_minimum(search: "ValleySearch", found: Minimum, data: Dataset) -> Minimum:
    """Of one data set, from the end of its first descent, and with the others that were met."""
    likelihood = search.likelihood
    if not likelihood.guides:
        return found
    best = Descents.of_minima(likelihood, [found])
    further = search.improve(best, data.repeated(1))
    if not further and likelihood.is_nearly_linear:  # then no valley opens to a held parameter either
        return found
    first = Descents.of_minima(likelihood, [found])
    if not np.array_equal(best.points, first.points, equal_nan=True):
        found = descend(likelihood, search.bounds, best.points[0], data, search.errors)
    return replace(found, others=_other_minima(found, [first, *further]), is_alone=False)


@dataclass(frozen=True)
class ValleySearch:
    """For data that were drawn at `origin`."""

    likelihood: "CompiledLikelihood"
    bounds: Bounds
    origin: Array
    errors: bool = False
    """Whether the fit is to have errors. It then reports the other minima too, so no descent is given up."""

    def improve(self, best: Descents, data: Dataset) -> list[Descents]:
        """Put the lowest minimum of each line of data into `best`. Returns the ends of all further descents."""
        further: list[Descents] = []
        guides, unsettled = self.likelihood.guides, np.arange(len(data))
        found, own_data = best, data
        for _ in range(MOST_ROUNDS):
            tries = []
            for guide in guides:
                for restart in guide.restarts(self.bounds, found, own_data):
                    tries += self._ends(guide, restart, found, own_data)
            if not tries:
                break
            lines = unsettled[np.concatenate([own_lines for own_lines, _ in tries])]
            ends = Descents.joined([each for _, each in tries])
            further.append(ends)
            unsettled = _keep_lower(best, lines, ends)
            if not len(unsettled):
                break
            guides = [guide for guide in guides if guide.follows_the_fit]
            found, own_data = best.lines(unsettled), data[unsettled]
        return further

    def leads(self, found: Descents, data: Dataset) -> Mask:
        """For each line, whether any guide would try another start."""
        has_lead = np.zeros(len(data), dtype=bool)
        for guide in self.likelihood.guides:
            for restart in guide.restarts(self.bounds, found, data):
                has_lead[restart.lines] = True
        return has_lead

    def _ends(self, guide: Guide, restart: Restart, found: Descents, data: Dataset) -> list[tuple[Indices, Descents]]:
        """The lines of a restart and of the moves that follow it, and their minima."""
        followed = self._descend(restart, found, data)
        ends = [self._released(restart, followed, found, data)]
        for move in guide.second_moves(restart, followed, found.twice_nll[restart.lines]):
            second = move._replace(lines=restart.lines[move.lines])
            ends.append(self._released(second, self._descend(second, found, data), found, data))
        return ends

    def _descend(self, restart: Restart, found: Descents, data: Dataset) -> Descents:
        lines, starts, fence = restart.lines, restart.starts, restart.fence
        bounds = self.bounds._replace(held=fence.held)
        reference = self.likelihood.reference(bounds, self.origin, data)
        rivals = NO_RIVALS if self.errors else Rivals(found.points[lines], found.heights[lines])
        return descend_from_afar(self.likelihood, fence, starts, data[lines], reference, rivals)

    def _released(
        self, restart: Restart, followed: Descents, found: Descents, data: Dataset
    ) -> tuple[Indices, Descents]:
        """The minima without the fence."""
        bounds, fence, points = self.bounds, restart.fence, followed.points
        is_at_fence = fence.held & ~bounds.held
        is_at_fence = is_at_fence | (points <= fence.lower) & (fence.lower > bounds.lower)
        is_at_fence |= (points >= fence.upper) & (fence.upper < bounds.upper)
        is_stopped = np.asarray(is_at_fence.any(axis=1))
        with np.errstate(invalid="ignore"):
            is_too_high = is_stopped & (followed.twice_nll - found.twice_nll[restart.lines] > restart.slack)
        kept = np.flatnonzero(~is_too_high)
        lines, ends, is_stopped = restart.lines[kept], followed.lines(kept), is_stopped[kept]
        if is_stopped.any():
            onward = Restart(lines[is_stopped], ends.points[is_stopped], bounds)
            ends.put(is_stopped, self._descend(onward, found, data))
        return lines, ends


def _keep_lower(best: Descents, lines: Indices, ends: Descents) -> Indices:
    """Returns the lines that have improved. A fit that failed gives way to a minimum that is as low."""
    order = np.argsort(ends.heights)
    lines, firsts = np.unique(lines[order], return_index=True)
    ends = ends.lines(order[firsts])
    to_beat = best.twice_nll[lines] + np.where(best.failed[lines], LOWER, -LOWER)
    is_lower = ~ends.failed & ~(ends.twice_nll >= to_beat)
    best.put(lines[is_lower], ends.lines(is_lower))
    return lines[is_lower]


def _other_minima(best: Minimum, met: Sequence[Descents]) -> tuple[Minimum, ...]:
    """Each once, the lowest first. Like `reaches`, they are found only where errors are asked for."""
    points = np.concatenate([each.points for each in met])
    heights = np.concatenate([each.heights for each in met])
    if best.reaches is None:
        return ()
    kept = [best]
    for line in np.argsort(heights):
        minimum = Minimum(points[line], float(heights[line]))
        if not minimum.twice_nll < best.twice_nll + HIGHEST_OTHER:
            break
        if not any(_are_same(minimum, other, best.reaches) for other in kept):
            kept.append(minimum)
    return tuple(kept[1:])


def _are_same(first: Minimum, second: Minimum, reaches: Array) -> bool:
    """Equal heights at different places are mirror images, as of kappa^2."""
    if abs(first.twice_nll - second.twice_nll) > LOWER:
        return False
    return bool(np.all(np.abs(first.point - second.point) <= SAME_PLACE * (reaches + np.abs(first.point))))

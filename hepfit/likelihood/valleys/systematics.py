"""The other side of a systematic whose two variations are not opposite.

Each descent ends with a look for the places where one may have another valley; see `kernels.evaluation.dips`.
"""

from collections.abc import Iterator

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import LOWER, Guide, Restart
from hepfit.model.dataset import Dataset
from hepfit.results import Array

FURTHEST_START = 1.5
"""A dip is found without the data's own curvature, so it lies too far out."""
SLACK = 1.0
"""A descent that only rolls back to the centre goes no further, if -2 ln L is higher there by more than this."""
MOST_FOR_PAIRS = 5
"""Pairs of systematics are tried where no more than so many could have a dip. Their number grows as the square."""


def systematics_guides(bins: RowLikelihood) -> list[Guide]:
    return [SystematicsGuide()] if len(bins.packed.norms) or len(bins.packed.morphs) else []


class SystematicsGuide(Guide):
    is_of_systematics = True

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        return _into_dips(bounds, found.points, found.dips)

    def second_moves(self, first: Restart, followed: Descents, heights: Array) -> Iterator[Restart]:
        dips = followed.dips.copy()
        dips[np.sum(~np.isnan(dips[:, :, 0]), axis=1) > MOST_FOR_PAIRS] = np.nan
        dips[np.abs(followed.twice_nll - heights) < LOWER] = np.nan  # the first move has rolled back
        dips[np.arange(len(dips)), first.moved] = np.nan
        return _into_dips(first.fence, followed.points, dips)


def _into_dips(bounds: Bounds, points: Array, dips: Array) -> Iterator[Restart]:
    is_dip = np.isfinite(dips)
    if not is_dip.any():
        return
    lines, parameters, _ = np.nonzero(is_dip)
    places, starts, each = dips[is_dip], points[lines], np.arange(len(lines))
    is_across = places * starts[each, parameters] < 0
    starts[each, parameters] = np.clip(places, -FURTHEST_START, FURTHEST_START)

    # A start across the centre is kept on its side of it.
    own, lower, upper = bounds.lines(lines), np.empty_like(starts), np.empty_like(starts)
    lower[:], upper[:] = own.lower, own.upper
    above, below = is_across & (places > 0), is_across & (places < 0)
    lower[above, parameters[above]] = 0.0
    upper[below, parameters[below]] = 0.0
    yield Restart(lines, starts, Bounds(lower, upper, bounds.held), parameters, SLACK)

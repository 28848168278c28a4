"""Horizontal interpolation between histograms, by the method of A. L. Read: their quantiles are interpolated."""

import numpy as np

from hepfit.model.histogram import Histogram
from hepfit.results import Array


def _running(values: Array) -> Array:
    """The sum of the contents below each edge."""
    return np.concatenate([[0.0], np.cumsum(values)])


def _fractions(values: Array) -> Array:
    """The share of the positive contents that lies below each edge."""
    running = _running(np.maximum(values, 0.0))
    fractions: Array = running / running[-1]
    return fractions


def _quantiles(histogram: Histogram, levels: Array) -> Array:
    """Where each slice between two levels starts and ends, slice after slice. No slice may span two bins."""
    fractions, edges = _fractions(histogram.values), histogram.edges
    bins = np.searchsorted(fractions, levels[:-1], "right") - 1
    slice_ends = np.array([levels[:-1], levels[1:]])
    share_of_bin = (slice_ends - fractions[bins]) / np.diff(fractions)[bins]
    positions: Array = edges[bins] + share_of_bin * np.diff(edges)[bins]
    return positions.T.ravel()


def _positive_part(first: Histogram, second: Histogram, share: float, edges: Array) -> Array:
    first_yield = float(np.maximum(first.values, 0.0).sum())
    second_yield = float(np.maximum(second.values, 0.0).sum())
    if first_yield == 0 and second_yield == 0:
        return np.zeros(len(edges) - 1)
    if first_yield == 0:  # an empty one takes the other's shape
        first = second
    if second_yield == 0:
        second = first

    levels = np.union1d(_fractions(first.values), _fractions(second.values))
    in_first, in_second = _quantiles(first, levels), _quantiles(second, levels)
    positions = np.maximum.accumulate(in_first + share * (in_second - in_first))  # rising, despite rounding
    level_at_positions = np.repeat(levels, 2)[1:-1]
    fraction_below = np.interp(edges, positions, level_at_positions)
    total = first_yield + share * (second_yield - first_yield)
    contents: Array = np.maximum(np.diff(fraction_below), 0.0) * total
    return contents


def interpolate(first: Histogram, second: Histogram, share: float, edges: Array) -> Array:
    """The contents, between `edges`, of the histogram that lies this share of the way from the first to the second.

    Quantiles and yield are linear in the share, so a peak moves and does not split. Negative bins are
    interpolated among themselves.
    """
    return _positive_part(first, second, share, edges) - _positive_part(first * -1, second * -1, share, edges)


def carried(varied: Array, old: Array, new: Array) -> Array:
    """A variation of the `old` contents, for the `new`: the same relative change at the same quantile."""
    if np.array_equal(old, new):
        return varied
    if not (old > 0).any() or not (new > 0).any():
        return new
    fractions = _fractions(new)
    change_below = np.interp(fractions, _fractions(old), _running(varied - old))
    change_below[fractions == 0] = 0.0
    result: Array = new + np.diff(change_below) * new[new > 0].sum() / old[old > 0].sum()
    if varied.min() < 0:
        return result
    return np.where(new >= 0, np.maximum(result, 0.0), result)

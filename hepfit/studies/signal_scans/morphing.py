"""Horizontal interpolation between histograms, by the method of A. L. Read: their quantiles are interpolated."""

import numpy as np

from hepfit.model.histogram import Histogram
from hepfit.results import Array


def _running(values: Array) -> Array:
    return np.concatenate([[0.0], np.cumsum(values)])


def _fractions(values: Array) -> Array:
    """The share of the positive contents that lies below each edge."""
    running = _running(np.maximum(values, 0.0))
    fractions: Array = running / running[-1]
    return fractions


def _quantiles(fractions: Array, edges: Array, levels: Array) -> Array:
    """Where each slice between two levels starts and ends. No slice may span two bins."""
    bins = np.searchsorted(fractions, levels[:-1], "right") - 1
    shares = (np.array([levels[:-1], levels[1:]]) - fractions[bins]) / np.diff(fractions)[bins]
    positions: Array = edges[bins] + shares * np.diff(edges)[bins]
    return positions.T.ravel()


def _positive_part(first: Histogram, second: Histogram, share: float, edges: Array) -> Array:
    yields = [float(np.maximum(h.values, 0.0).sum()) for h in (first, second)]
    if not any(yields):
        return np.zeros(len(edges) - 1)
    ends = [first if yields[0] else second, second if yields[1] else first]  # an empty one takes the other's shape
    fractions = [_fractions(h.values) for h in ends]
    levels = np.union1d(*fractions)
    lower, upper = (_quantiles(f, h.edges, levels) for f, h in zip(fractions, ends, strict=True))
    below = np.interp(edges, np.maximum.accumulate(lower + share * (upper - lower)), np.repeat(levels, 2)[1:-1])
    contents: Array = np.maximum(np.diff(below), 0.0) * (yields[0] + share * (yields[1] - yields[0]))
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
    change, fractions = _running(varied - old), _fractions(new)
    below = np.where(fractions > 0, np.interp(fractions, _fractions(old), change), 0.0)
    result: Array = new + np.diff(below) * new[new > 0].sum() / old[old > 0].sum()
    return np.where((new >= 0) & (varied.min() >= 0), np.maximum(result, 0.0), result)

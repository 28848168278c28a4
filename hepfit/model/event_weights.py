"""Weighted data as scaled Poisson counts.

A bin that holds the sum of weights n, with the variance v, counts as n / w events of the weight w = v / n.
"""

from typing import Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inputs.histograms import numbers
from hepfit.model.histogram import BinMap, Histogram
from hepfit.results import Array

ROUNDING = 1e-5
"""Files may hold contents and variances as float32."""


def weights_of(data: Histogram) -> Array | None:
    """The weight of an event in each bin, if any variance is above its content. No weight is below 1."""
    if data.variances is None:
        return None
    return filled_in(np.divide(data.variances, data.values, out=np.ones(len(data)), where=data.values > 0), data)


def filled_in(weights: Array, data: Histogram) -> Array | None:
    """With the weights of empty and of blinded bins taken from their neighbours; `None` if all are 1."""
    known = np.flatnonzero(data.values > 0)
    if not np.any(weights[known] > 1 + ROUNDING):
        return None
    return np.maximum(np.interp(np.arange(len(data)), known, weights[known]), 1.0)


def merged(weights: Array, counts: Array, bins: BinMap) -> Array:
    """The weights of merged bins, which keep the sum of their variances. Bins without events count alike."""
    shares = np.where(counts > 0, counts, 1e-100)
    return bins.gathered(weights * shares) / bins.gathered(shares)


def checked_weights(given: Any, bins: int) -> Array:
    weights = numbers(given, "`event_weights`")
    if len(weights) != bins or not np.all(np.isfinite(weights) & (weights > 0)):
        raise HepfitError(f"`event_weights` must be {bins} positive numbers, one for each bin")
    return weights


def is_below_counts(data: Histogram) -> bool:
    """Whether some variance is below its content, as in a simulation that stands in for the data."""
    return data.variances is not None and bool(np.any(data.variances < (1 - ROUNDING) * data.values))

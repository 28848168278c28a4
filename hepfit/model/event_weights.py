"""Weighted data as scaled Poisson counts.

A bin that holds the sum of weights n counts as n / w events of one weight w, for which n has the variance w n.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.inputs.histograms import numbers
from hepfit.model.histogram import BinMap, Histogram
from hepfit.model.weight_estimate import ROUNDING, estimated_weights
from hepfit.results import Array


def weights_of(data: Histogram) -> Array | None:
    """The weight of an event in each bin, if any variance is above its content. No weight is below 1."""
    if data.variances is None:
        return None
    return _weights(data.values, data.variances)


def blinded_weights(weights: Array, data: Histogram, hidden: NDArray[np.bool_]) -> Array | None:
    """Weights that owe nothing to the hidden bins. Where the data tell their weights, those are estimated anew."""
    contents = np.where(hidden, np.nan, data.values)
    if data.variances is not None and np.any(data.variances > (1 + ROUNDING) * data.values):
        return _weights(contents, data.variances)
    known = contents > 0
    if not np.any(weights[known] > 1 + ROUNDING):
        return None
    return _filled_in(weights[known], known)


def _weights(contents: Array, variances: Array) -> Array | None:
    known = (contents > 0) & (variances > 0)
    if not np.any(variances[known] > (1 + ROUNDING) * contents[known]):
        return None
    return _filled_in(estimated_weights(contents[known], variances[known]), known)


def _filled_in(weights: Array, known: NDArray[np.bool_]) -> Array:
    """The weights of all bins, from those of the known ones."""
    return np.maximum(np.interp(np.arange(len(known)), np.flatnonzero(known), weights), 1.0)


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

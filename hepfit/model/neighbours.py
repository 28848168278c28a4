"""Sums over the bins around a bin. They leave the bin itself out, so that they do not follow its fluctuations."""

import numpy as np

from hepfit.results import Array


def neighbour_sums(values: Array, reaches: Array) -> Array:
    """For each bin, the sum of the other bins that lie within its reach, which is a number of bins."""
    sums = np.zeros(len(values))
    for i, reach in enumerate(reaches.astype(int)):
        sums[i] = values[max(i - reach, 0) : i].sum() + values[i + 1 : i + 1 + reach].sum()
    return sums


def reaches_for(amounts: Array, enough: float) -> Array:
    """For each bin, a reach within which its neighbours hold enough of these amounts, or else all bins."""
    reaches = np.ones(len(amounts))
    while True:
        is_short = (neighbour_sums(amounts, reaches) < enough) & (reaches < len(amounts))
        if not is_short.any():
            return reaches
        reaches[is_short] = np.ceil(1.5 * reaches[is_short])

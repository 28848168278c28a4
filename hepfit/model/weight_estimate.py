"""The weight of an event in each bin, from the sums of weights and of their squares.

A bin's own weight is its variance over its content. Where the weights differ within a bin, that ratio rises with every
heavy event, so a fit that used it would trust the bins that fluctuate down, and come out low. A bin therefore takes its
weight from its neighbours, though not from those beyond a step in the weights, and moves towards its own as far as that
is measured well enough to do no harm.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hepfit.model.neighbours import neighbour_sums, reaches_for
from hepfit.results import Array

ROUNDING = 1e-5
"""Files may hold contents and variances as float32."""
POSSIBLE_STEP, CLEAR_STEP = 2.5, 6.0
"""In sigma: a step lies between two bins that differ by the first, if the stretches beside it differ by the second."""
PRECISION = 0.1
"""A bin takes so many neighbours that they measure its weight to this part of itself."""
HARMLESS = 0.2
"""Bins keep their own weights if, by doing so, they could bias a yield by no more than so many sigma."""


def estimated_weights(contents: Array, variances: Array) -> Array:
    """Of bins whose contents and variances are positive."""
    if _have_one_weight_each(contents, variances):
        return variances / contents
    scatter = _scatter(contents, variances)
    weights = np.empty(len(contents))
    for stretch in np.split(np.arange(len(contents)), _steps(contents, variances, scatter)):
        weights[stretch] = _from_neighbours(contents[stretch], variances[stretch], scatter)
    # The biases of n bins add up to n times one bin's, and their errors only to sqrt(n) times.
    possible_bias = _noise(contents, variances) * np.sqrt(len(contents) * weights / contents)
    own_share = np.minimum(HARMLESS / possible_bias, 1.0) ** 2
    weights += own_share * (variances / contents - weights)
    return weights


def _have_one_weight_each(contents: Array, variances: Array) -> bool:
    """Then each bin holds a whole number of events. So does any bin of one event, so some weight must also recur."""
    events = contents**2 / variances
    whole = np.rint(events)
    return np.allclose(events, whole, rtol=ROUNDING, atol=0) and whole.sum() > len(np.unique(variances / contents))


def _differences(contents: Array, variances: Array) -> Array:
    """The logarithm of the ratio of adjacent bins' weights, over the relative error of the ratio of their contents."""
    common_weights = (variances[:-1] + variances[1:]) / (contents[:-1] + contents[1:])
    errors = np.sqrt(common_weights / contents[:-1] + common_weights / contents[1:])
    return np.abs(np.diff(np.log(variances / contents))) / errors


def _scatter(contents: Array, variances: Array) -> float:
    """The usual size of the differences: about 0 for equal weights, 1 for exponential ones, and more for long tails."""
    usual = np.sort(_differences(contents, variances))[:-2]  # the two largest may be the ends of a window
    # Bins may also differ in earnest, as categories do. The fewer they are, the less their own weights can bias a fit.
    return min(_typical(usual), max(len(contents) / 4, 1.0))


def _noise(contents: Array, variances: Array) -> float:
    """The part of the scatter that is chance. That makes a bin stick out from both neighbours, as no slope does."""
    differences, rises = _differences(contents, variances), np.diff(variances / contents)
    spikes = np.where(rises[:-1] * rises[1:] < 0, np.minimum(differences[:-1], differences[1:]), 0.0)
    usual = np.sort(spikes)[:-1]  # the largest may be a window, or the top of a bump
    return _typical(math.sqrt(2) * usual)  # each spike makes two differences


def _typical(differences: Array) -> float:
    """Their root mean square. A further one of 2 stands in where there are few."""
    return math.sqrt(np.mean(np.append(differences, 2.0) ** 2))


def _steps(contents: Array, variances: Array, scatter: float) -> NDArray[np.intp]:
    """The first bin after each step. Of the possible steps, the least clear is dropped until all are clear."""
    steps = 1 + np.flatnonzero(_differences(contents, variances) > POSSIBLE_STEP * scatter)
    while len(steps):
        starts = np.append(0, steps)
        differences = _differences(np.add.reduceat(contents, starts), np.add.reduceat(variances, starts))
        if differences.min() > CLEAR_STEP * scatter:
            break
        steps = np.delete(steps, differences.argmin())
    return steps


def _from_neighbours(contents: Array, variances: Array, scatter: float) -> Array:
    """Within one stretch. A bin whose neighbours hold too few events takes the weight of the whole stretch."""
    events, enough = contents**2 / variances, (scatter / PRECISION) ** 2
    reaches = reaches_for(events, enough)
    has_enough = neighbour_sums(events, reaches) >= enough
    weights = np.full(len(contents), variances.sum() / contents.sum())
    weights[has_enough] = neighbour_sums(variances, reaches)[has_enough] / neighbour_sums(contents, reaches)[has_enough]
    return weights

"""Telling the shape of a variation from the MC noise in it.

Both functions take a variation's `shifts` from the nominal bins, and their `errors` as if the two histograms were
filled from independent events. Bins without contents or errors take no part.
"""

import numpy as np
from numpy.typing import NDArray

from hepfit.results import Array

UNLIKELY = 0.01
"""Noise would give a larger chi-square, or a steeper tilt, this seldom."""
STIFFNESSES = np.logspace(12, -4, 65)
"""Those that are tried, from a straight line to the bins themselves, in units of the median weight."""


def smoothed(nominal: Array, shifts: Array, errors: Array) -> Array:
    """The least curved ratio to the nominal whose chi-square per bin is at most 1. The total is kept."""
    from scipy.linalg import solveh_banded

    used = (nominal > 0) & (errors > 0)
    if np.count_nonzero(used) < 3:
        return shifts
    ratios = shifts[used] / nominal[used]
    variances = _variances(ratios, errors[used] / nominal[used], _second_differences(used))
    if not variances.all():
        return shifts

    # Minimise sum w (ratio - curve)^2 + stiffness * sum (second difference of the curve)^2
    weights, curve = np.median(variances) / variances, ratios
    curvature = _curvature_bands(_second_differences(used))
    for stiffness in STIFFNESSES:
        bands = stiffness * curvature
        bands[-1] += weights
        trial = solveh_banded(bands, weights * ratios)
        if np.sum((ratios - trial) ** 2 / variances) <= len(ratios):
            curve = trial
            break
    curve = curve + np.average(ratios - curve, weights=nominal[used])
    result = shifts.copy()
    result[used] = np.maximum(curve, np.minimum(ratios, -1.0)) * nominal[used]
    return result


def shape_if_noise(nominal: Array, shifts: Array, errors: Array) -> Array | None:
    """What is left of the shifts without a change of the normalisation, if noise alone could have made it."""
    from scipy.special import chdtrc

    used = (nominal > 0) & (errors > 0)
    if np.count_nonzero(used) < 3:
        return None
    ratios = shifts[used] / nominal[used]
    variances = _variances(ratios, errors[used] / nominal[used], _second_differences(used))
    if not variances.all():
        return None
    rest = ratios - np.average(ratios, weights=1 / variances)
    places = np.flatnonzero(used) - np.average(np.flatnonzero(used), weights=1 / variances)
    of_tilt = np.sum(places * rest / variances) ** 2 / np.sum(places**2 / variances)
    if min(chdtrc(len(rest) - 1, np.sum(rest**2 / variances)), chdtrc(1, of_tilt)) < UNLIKELY:
        return None
    shape = np.zeros(len(shifts))
    shape[used] = rest * nominal[used]
    return shape


def _variances(ratios: Array, errors: Array, differences: Array) -> Array:
    """A variation of the same events, as by a weight, has far less noise than its errors say. Its roughness shows that.

    So the errors are scaled down as far as the second differences allow.
    """
    from scipy.special import chdtri

    variances = errors**2
    bends = np.sum(differences * _threes(ratios), axis=0)
    roughness = np.mean(bends**2 / np.sum(differences**2 * _threes(variances), axis=0))
    freedom = (len(ratios) - 1) / 2  # neighbouring differences are correlated
    upper_limit = roughness * freedom / chdtri(freedom, 1 - UNLIKELY)
    return np.asarray(variances * min(upper_limit, 1.0))


def _second_differences(used: NDArray[np.bool_]) -> Array:
    """D: the coefficients of the first, middle and last of each three used bins. Without gaps they are 1, -2, 1."""
    gaps = np.diff(np.flatnonzero(used))
    before, after = gaps[:-1], gaps[1:]
    return np.asarray(np.array([1 / before, -1 / before - 1 / after, 1 / after]) / np.sqrt((before + after) / 2))


def _threes(values: Array) -> Array:
    return np.array([values[:-2], values[1:-1], values[2:]])


def _curvature_bands(differences: Array) -> Array:
    """D'D, as its diagonal in the last line and the two bands above it before that."""
    first, middle, last = differences
    bands = np.zeros((3, len(first) + 2))
    bands[0, 2:] = first * last
    bands[1, 1:-1] += first * middle
    bands[1, 2:] += middle * last
    bands[2, :-2] += first**2
    bands[2, 1:-1] += middle**2
    bands[2, 2:] += last**2
    return bands

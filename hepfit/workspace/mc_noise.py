"""Telling the shape of a variation from the MC noise in it.

Both functions take a variation's `shifts` from the nominal bins, and their `errors` as if the two histograms were
filled from independent events. Bins without contents or errors take no part.
"""

import numpy as np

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
    variances = _variances(ratios, errors[used] / nominal[used])
    if not variances.all():
        return shifts

    # Minimise sum w (ratio - curve)^2 + stiffness * sum (second difference of the curve)^2
    weights, curve = np.median(variances) / variances, ratios
    for stiffness in STIFFNESSES:
        bands = stiffness * _curvature_bands(len(ratios))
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
    variances = _variances(ratios, errors[used] / nominal[used])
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


def _variances(ratios: Array, errors: Array) -> Array:
    """A variation of the same events, as by a weight, has far less noise than its errors say. Its roughness shows that.

    So the errors are scaled down as far as the second differences allow.
    """
    from scipy.special import chdtri

    variances = errors**2
    roughness = np.mean(np.diff(ratios, 2) ** 2 / np.convolve(variances, [1, 4, 1], mode="valid"))
    freedom = (len(ratios) - 1) / 2  # neighbouring differences are correlated
    upper_limit = roughness * freedom / chdtri(freedom, 1 - UNLIKELY)
    return np.asarray(variances * min(upper_limit, 1.0))


def _curvature_bands(size: int) -> Array:
    """D'D for the second differences D, as its diagonal in the last line and the two bands above it before that."""
    differences = np.ones(size - 2)
    bands = np.zeros((3, size))
    bands[0, 2:] = differences
    bands[1, 1:] = np.convolve(differences, [-2, -2])
    bands[2] = np.convolve(differences, [1, 4, 1])
    return bands

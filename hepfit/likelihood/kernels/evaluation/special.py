"""Functions written as plain arithmetic. Unlike a call of the C library, that runs on several points at once."""

import math

import numpy as np

from hepfit.likelihood.kernels.compiler import step_of_kernel, uncompiled_as
from hepfit.results import Array

MANTISSA_BITS, EXPONENT_BIAS = 52, 1023
"""A double is 2^k m, and is stored as k + bias, followed by the bits of m."""
SMALLEST_NORMAL = 2.0 ** (1 - EXPONENT_BIAS)
EXP_REACH = 709.1
"""At minus this, 2^k becomes zero. Half a unit above it, 2^k is infinite."""
_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(12, -1, -1)])
_ARTANH_SERIES = 1 / np.arange(21.0, 0.0, -2.0)
_BITS_OF_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))


@uncompiled_as(np.exp)
@step_of_kernel
def exp(x: float) -> float:
    """2^k exp(r), with x = k ln 2 + r."""
    if x < -EXP_REACH:
        x = -EXP_REACH
    if x > EXP_REACH + 0.5:
        x = EXP_REACH + 0.5
    k = np.floor(x * (1 / math.log(2)) + 0.5)
    r, series = x - k * math.log(2), 0.0
    for coefficient in _EXP_SERIES:
        series = series * r + coefficient

    # In a sum with 2^52, a whole number fills the lowest bits.
    bits_of_power = np.float64(k + (2.0**MANTISSA_BITS + EXPONENT_BIAS)).view(np.int64) << MANTISSA_BITS
    return float(series * np.int64(bits_of_power).view(np.float64))


@uncompiled_as(np.log)
@step_of_kernel
def log(x: float) -> float:
    """k ln 2 + 2 artanh((m - 1) / (m + 1)), with x = 2^k m, and m within a factor sqrt(2) of 1."""
    lift = MANTISSA_BITS if x < SMALLEST_NORMAL else 0
    bits = np.float64(x * 2.0**MANTISSA_BITS if lift else x).view(np.int64)
    k = (bits - _BITS_OF_ROOT_HALF) >> MANTISSA_BITS
    m = np.int64(bits - (k << MANTISSA_BITS)).view(np.float64)
    ratio, series = (m - 1.0) / (m + 1.0), 0.0
    for coefficient in _ARTANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    if 0.0 < x < math.inf:
        return float(np.int32(k - lift) * math.log(2) + 2.0 * ratio * series)
    if x == 0.0:
        return -math.inf
    return math.inf if x == math.inf else math.nan


def _weideman(terms: int) -> tuple[float, Array]:
    """The scale and coefficients of Weideman's series for w(z), SIAM J. Numer. Anal. 31 (1994) 1497."""
    scale = math.sqrt(terms / math.sqrt(2))
    angles = np.arange(1 - 2 * terms, 2 * terms) * np.pi / (2 * terms)
    t = scale * np.tan(angles / 2)
    waves = np.cos(np.arange(terms, 0, -1)[:, None] * angles)
    return scale, np.sum(waves * np.exp(-(t**2)) * (scale**2 + t**2), axis=1) / (4 * terms)


_TERMS = 36
"""Enough for w(z) to be right to about 1e-14."""
_SCALE, _FADDEEVA_SERIES = _weideman(_TERMS)


@step_of_kernel
def faddeeva(a: float, b: float) -> complex:
    """w(z) = 2 p(Z) / (L - i z)^2 + 1 / (sqrt(pi) (L - i z)), for z = a + i b with b >= 0.

    L is the scale, p the series, and Z the ratio (L + i z) / (L - i z). As Z^2 = 2 Re(Z) Z - |Z|^2, each step of
    Horner's scheme is slope * Z + offset with two real numbers.
    """
    inverse = complex(_SCALE + b, a) * (1.0 / ((_SCALE + b) ** 2 + a * a))
    ratio = complex(_SCALE - b, a) * inverse
    twice_real, square = 2.0 * ratio.real, ratio.real**2 + ratio.imag**2
    slope, offset = 0.0, 0.0
    for coefficient in _FADDEEVA_SERIES:
        slope, offset = offset + twice_real * slope, coefficient - square * slope
    return (2.0 * (slope * ratio + offset) * inverse + 1.0 / math.sqrt(math.pi)) * inverse

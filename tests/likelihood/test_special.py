"""The kernels' own exp, log and Faddeeva function, against numpy's and scipy's."""

import numba
import numpy as np
import pytest
from scipy import special

from hepfit.likelihood.kernels.evaluation.special import exp, faddeeva, log

RNG = np.random.default_rng(1)
ODD = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]


def compiled(function):
    @numba.njit(error_model="numpy")
    def at_each(values):
        return np.array([function(value) for value in values])

    return at_each


def test_exp():
    x = np.concatenate([RNG.uniform(-708, 709, 10_000), RNG.normal(0, 1e-3, 1000), ODD, [-1e4, 1e4]])
    with np.errstate(over="ignore"):
        assert compiled(exp)(x) == pytest.approx(np.exp(x), rel=1e-13, abs=0, nan_ok=True)


def test_log():
    x = np.concatenate([10 ** RNG.uniform(-323, 308, 10_000), RNG.normal(1, 1e-3, 1000), ODD])
    with np.errstate(all="ignore"):
        assert compiled(log)(x) == pytest.approx(np.log(x), rel=1e-15, abs=0, nan_ok=True)


def test_faddeeva():
    z = RNG.choice([-1, 0, 1], 10_000) * 10 ** RNG.uniform(-6, 6, 10_000) + 1j * 10 ** RNG.uniform(-8, 4, 10_000)
    found = compiled(numba.njit(lambda z: faddeeva(z.real, z.imag)))(z)
    assert found == pytest.approx(special.wofz(z), rel=1e-13, abs=0)

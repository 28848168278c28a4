"""The root finders, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

from hepfit.inference.roots import bisect, crossing, least_count


@pytest.mark.parametrize("guess", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_smooth_crossing_is_found_from_any_guess(guess, side):
    found = crossing(lambda x: abs(x) ** 1.5 - 8, 0.0, -8.0, side * guess, side * math.inf)
    assert found == (pytest.approx(side * 4, rel=1e-5), False)


def test_a_jump_is_approached_from_below():
    found = crossing(lambda x: -1.0 if x < 3 else 1.0, 0.0, -1.0, 1.0, math.inf)
    assert 3 * (1 - 1e-6) <= found.position < 3


def test_a_function_that_stays_negative_gives_the_bound():
    assert crossing(lambda x: x - 5, 0.0, -5.0, 1.0, 2.0) == (2.0, True)
    assert crossing(lambda x: math.tanh(x) - 2, 0.0, -2.0, 1.0, math.inf) == (math.inf, True)


def test_bisection_works_in_either_direction():
    squares = np.array([2.0, 3.0])
    assert bisect(lambda x: x**2 >= squares, 0, 2, 40) == pytest.approx(np.sqrt(squares))
    assert bisect(lambda x: x**2 <= squares, 2, 0, 40) == pytest.approx(np.sqrt(squares))


def test_the_least_count_is_a_poisson_quantile():
    means = np.array([0.01, 3.0, 1e6])
    found = least_count(lambda n: stats.poisson.cdf(n, means) >= 0.9, np.ones(3))
    assert found.tolist() == stats.poisson.ppf(0.9, means).tolist()

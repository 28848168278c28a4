"""Likelihoods with more than one minimum: every result rests on the lowest."""

import numpy as np
import pytest
from oracles.many_starts import random_model

import hepfit

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")

LEVEL = 3.841458820694124


def disagreements(model, significance, interval, **effort):
    """With the minima from many starts: by over 0.05 sigma, or at an end by over 2% of the interval's length."""
    lower, upper, lowest = interval.lower, interval.upper, model.lowest
    slack = 0.02 * (upper - lower)
    ranges = [(lowest, np.inf), (0, np.inf), (0, 0), (lower, lower + slack), (upper - slack, upper)]
    ranges.append((upper + slack, np.inf))
    if lower - slack > lowest:
        ranges.append((lowest, lower - slack))
    best, positive, at_zero, *others = model.minima(ranges, **effort)
    inside, outside = np.array(others[:2]) - best, np.array(others[2:]) - best
    found = []
    if abs(significance - np.sqrt(max(at_zero - positive, 0))) > 0.05:
        found.append(f"{significance:.3f} sigma for {np.sqrt(max(at_zero - positive, 0)):.3f}")
    if np.any(inside > LEVEL) or np.any(outside < LEVEL):
        found.append(f"[{lower:.4g}, {upper:.4g}] has the rises {inside} just inside and {outside} outside")
    return found


def assert_agree_with_many_starts(seeds):
    wrong = []
    for seed in seeds:
        model = random_model(seed)
        significance = hepfit.significance(model.workspace, method="asymptotic").observed
        interval = hepfit.interval(model.workspace, cl=0.95)
        if disagreements(model, significance, interval):  # the reference may itself have missed a minimum
            found = disagreements(model, significance, interval, starts=600, steps=200)
            wrong += [f"model {seed}: {text}" for text in found]
    assert not wrong, "\n".join(wrong)


def test_random_models_agree_with_many_starts():
    assert_agree_with_many_starts(range(40))


@pytest.mark.validation
@pytest.mark.parametrize("first", range(0, 2000, 250))
def test_two_thousand_random_models_agree_with_many_starts(first):
    assert_agree_with_many_starts(range(first, first + 250))

"""Expected experiments as data sets of their own, for where the quantiles of toys would mislead."""

from typing import NamedTuple

import numpy as np

from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.likelihood.base import Mask
from hepfit.likelihood.problem import Problem
from hepfit.model.parameter import Poisson
from hepfit.results import Array

VANISHED = 1e-6
"""A parameter that has fallen to this fraction of its start is zero."""


class ExpectedExperiment(NamedTuple):
    """The Asimov data of a signal strength, with `band` times a signal of one sigma added."""

    strength: float
    band: int = 0

    def hypotheses(self, of_data: Hypotheses) -> Hypotheses:
        """For a test of its data in place of the real ones."""
        problem = of_data.problem
        values = problem.mean(of_data.truth(self.strength))
        if self.band:
            values = values + self.band * _signal_of_one_sigma(of_data)
            values = np.where(problem.likelihood.noise.is_count, np.maximum(values, 0.0), values)
        return Hypotheses(problem.with_data(problem.pseudo_data(values)), of_data.poi)


MEDIAN_SIGNAL = ExpectedExperiment(strength=1.0)


def _signal_of_one_sigma(hypotheses: Hypotheses) -> Array:
    guess = hypotheses.resolution / 2
    end = hypotheses.background.first_crossing(1.0, 0.0, guess)
    without_signal = hypotheses.truth(0.0)
    with_signal = without_signal.copy()
    with_signal[hypotheses.index] = guess if end.at_bound else end.position
    return hypotheses.problem.mean(with_signal) - hypotheses.problem.mean(without_signal)


def background_has_vanished(hypotheses: Hypotheses) -> bool:
    """Whether the data put a background at zero, as empty side-bands do, which a test of the signal would fit.

    Toys that are drawn without that background take any event for a discovery. The real test will not, since it
    draws them from a fit to data that hold the signal's events too.
    """
    problem = hypotheses.problem
    if not problem.has_data:
        return False
    vanished = _is_zero(problem, hypotheses.truth(0.0)) & ~hypotheses.bounds.held
    vanished[hypotheses.index] = False
    for index in np.flatnonzero(vanished):
        vanished[index] = isinstance(problem.parameters[index].constraint, Poisson | None)
    if not vanished.any():
        return False
    refitted = hypotheses.asimov(MEDIAN_SIGNAL.strength).at(0.0)
    return bool(np.any(vanished & ~_is_zero(problem, refitted.point)))


def _is_zero(problem: Problem, point: Array) -> Mask:
    return np.abs(point) <= VANISHED * np.abs(problem.start)

"""A model's evidence for a signal, as one weighted sum of its data. It is built from expected counts alone."""

import math
from typing import NamedTuple

import numpy as np

from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array


class Evidence(NamedTuple):
    """The sum of weight * datum over bins and auxiliary data that best tells a signal from the background.

    Each datum is weighted by how much it differs between the background and the signal hypothesis that fits the
    background best. So side-bands and auxiliary data enter as far as they matter.
    """

    fit: Minimum
    """That signal hypothesis."""
    weights: Array
    variances: Array
    """Of the data, halfway between the two."""
    event_weights: Array
    """Of each count, and 0 for any other datum."""

    @property
    def variance(self) -> float:
        """Of the sum."""
        return float(self.weights**2 @ self.variances)

    @property
    def shares(self) -> Array:
        """What each datum contributes to that, as a fraction."""
        return self.weights**2 * self.variances / self.variance

    @property
    def events(self) -> float:
        """The effective events: the count of a single bin that would be as skewed as the sum."""
        third_moment = float(np.sum(np.abs(self.weights) ** 3 * self.variances * self.event_weights))
        return self.variance**3 / third_moment**2 if third_moment else math.inf

    def sigmas(self, change: Array) -> float:
        """How far the sum moves if the bins change by this much, in its standard deviations."""
        return float(np.nansum(self.weights[: len(change)] * change)) / math.sqrt(self.variance)


def evidence_between(problem: Problem, data: Array, fit: Minimum) -> Evidence:
    """For telling the mean data of a fit from these mean data."""
    noise, with_signal = problem.likelihood.noise, problem.mean(fit.point)
    variances = noise.variances(0.5 * (data + with_signal))
    weights = np.nan_to_num(with_signal - data) / np.where(variances > 0, variances, 1.0)
    return Evidence(fit, weights, variances, np.where(noise.is_count, noise.widths, 0.0))


def evidence_of(hypotheses: Hypotheses) -> Evidence:
    """For the signal that lies two sigma from the background's Asimov data."""
    background = hypotheses.background
    return evidence_between(hypotheses.problem, background.problem.data.values, background.at(hypotheses.resolution))

"""A model's evidence for a signal, as one weighted sum of its data. It is built from expected counts alone."""

import math
from typing import NamedTuple

import numpy as np

from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.likelihood.base import Minimum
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

    @property
    def variance(self) -> float:
        """Of the sum."""
        return float(self.weights**2 @ self.variances)

    @property
    def shares(self) -> Array:
        """What each datum contributes to that, as a fraction."""
        return self.weights**2 * self.variances / self.variance

    def sigmas(self, change: Array) -> float:
        """How far the sum moves if the bins change by this much, in its standard deviations."""
        return float(np.nansum(self.weights[: len(change)] * change)) / math.sqrt(self.variance)


def evidence_for(hypotheses: Hypotheses, value: float) -> Evidence:
    """For this signal strength, which is usually one that lies two sigma from the background."""
    problem, profile = hypotheses.problem, hypotheses.background
    fit = profile.at(value)
    background = profile.problem.data.values
    with_signal = problem.mean(fit.point)
    variances = problem.likelihood.noise.variances(0.5 * (background + with_signal))
    weights = np.nan_to_num(with_signal - background) / np.where(variances > 0, variances, 1.0)
    return Evidence(fit, weights, variances)


def two_sigma_evidence(hypotheses: Hypotheses) -> Evidence:
    """For the signal strength that is exactly two sigma away, so that the signal's normalisation does not enter."""
    value = hypotheses.background.first_crossing(2.0, 0.0, hypotheses.resolution).position
    return evidence_for(hypotheses, value if math.isfinite(value) else hypotheses.resolution)

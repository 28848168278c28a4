"""A model's evidence for a signal, as one weighted sum of its data. It is built from expected counts alone."""

import math
from typing import NamedTuple

import numpy as np

from hepfit.inference.fits.profile import Profile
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


def evidence_of(hypotheses: Hypotheses, fit: Minimum) -> Evidence:
    """Given the fit of a signal strength to the background's Asimov data."""
    problem = hypotheses.problem
    background = hypotheses.background.problem.data.values
    with_signal = problem.mean(fit.point)
    variances = problem.likelihood.noise.variances(0.5 * (background + with_signal))
    weights = np.nan_to_num(with_signal - background) / np.where(variances > 0, variances, 1.0)
    return Evidence(fit, weights, variances)


def two_sigma_evidence(hypotheses: Hypotheses, *, within: float = 0.0) -> Evidence:
    """For the signal strength that lies two sigma from the background, give or take `within`.

    `resolution` is only a guess at that, which depends on how the signal is normalised.
    """
    background = hypotheses.background
    fit = background.at(hypotheses.resolution)
    if abs(math.sqrt(background.rise(hypotheses.resolution)) - 2) > within:
        profile = Profile(background.problem, hypotheses.index, background.best)  # no later fit starts from these
        end = profile.first_crossing(2.0, 0.0, hypotheses.resolution)
        if not end.at_bound:
            fit = profile.at(end.position)
    return evidence_of(hypotheses, fit)

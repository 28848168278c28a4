"""How data scatter about their means."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.results import Array

IMPOSSIBLE = -200.0
"""Stands for the logarithm of a mean of zero."""


class SamplingDistribution(NamedTuple):
    """Independent Poisson counts and Gaussian measurements. A mean of NaN marks a datum that is left out."""

    is_count: NDArray[np.bool_]
    widths: Array
    """The error of a measurement, or the weight of one event of a count."""
    skews: Array
    """A split Gaussian has the error width * (1 + skew) below its mean, and width * (1 - skew) above. Others have 0."""

    def draw(self, mean: Array, count: int, rng: Any) -> Array:
        """`count` lines of data. A seed's first lines are the same whatever the count."""
        counting, measuring = np.random.default_rng(rng).spawn(2)
        counts, others = self.is_count & ~np.isnan(mean), ~self.is_count
        data = np.full((count, len(mean)), np.nan)
        weights = self.widths[counts]
        data[:, counts] = weights * counting.poisson(mean[counts] / weights, (count, counts.sum()))
        pulls = measuring.standard_normal((count, others.sum()))
        split = np.flatnonzero(self.skews[others])
        if len(split):
            pulls[:, split] = _skewed(pulls[:, split], self.skews[others][split])
        data[:, others] = mean[others] + self.widths[others] * pulls
        return data

    def natural(self, mean: Array) -> Array:
        """The coefficient of each datum in the log-density."""
        with np.errstate(divide="ignore", invalid="ignore"):
            natural = np.where(self.is_count, np.maximum(np.log(mean), IMPOSSIBLE), mean / self.widths) / self.widths
        return np.nan_to_num(natural)

    def variances(self, mean: Array) -> Array:
        return np.nan_to_num(np.where(self.is_count, mean, self.widths) * self.widths)

    def log_ratios(self, data: Array, means: Array) -> Array:
        """For each line of data, its log-density under each of the means, less that under the first."""
        slopes = self.natural(means) - self.natural(means[0])
        more_events = (means - means[0]) / self.widths
        offsets = np.nansum(np.where(self.is_count, more_events, 0.5 * slopes * (means + means[0])), axis=1)
        ratios: Array = np.einsum("ij,kj->ik", np.nan_to_num(data), slopes) - offsets
        for column in np.flatnonzero(self.skews):  # so far, they count as Gaussians of their mean width
            pulls = (data[:, column, None] - means[:, column]) / self.widths[column]
            true_pulls = pulls / (1 - self.skews[column] * np.sign(pulls))
            corrections = 0.5 * (pulls**2 - true_pulls**2)
            ratios += corrections - corrections[:, :1]
        return ratios

    def tilted(self, mean: Array, slopes: Array, target: float) -> Array:
        """The mean of the nearest distribution in which slopes . data is `target` on average.

        That is the density times exp(t slopes . data). The target is kept just inside what is possible.
        """

        def at(t: float) -> Array:
            factors = np.exp(np.clip(t * slopes * self.widths, IMPOSSIBLE, 30.0))
            return np.where(self.is_count, mean * factors, mean + t * slopes * self.widths**2)

        lower, upper = -1.0, 1.0
        for _ in range(60):
            t = 0.5 * (lower + upper)
            tilted = at(np.sinh(20 * t) / 100)
            gap = target - np.nansum(slopes * tilted)
            if abs(gap) < 0.1 * np.sqrt(slopes**2 @ self.variances(tilted)):
                break
            lower, upper = (t, upper) if gap > 0 else (lower, t)
        return tilted


def _skewed(pulls: Array, skews: Array) -> Array:
    """The values of split Gaussians that have the same quantiles as these values of a unit Gaussian."""
    from scipy.special import ndtr, ndtri

    below, above = 1 + skews, 1 - skews  # each side's width, which is also twice its probability
    is_below = ndtr(pulls) < below / 2
    return np.where(is_below, below * ndtri(ndtr(pulls) / below), -above * ndtri(ndtr(-pulls) / above))

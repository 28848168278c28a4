"""How data scatter about their means."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.results import Array

IMPOSSIBLE = -200.0
"""Stands for the logarithm of a mean of zero."""
MOST_LOG_GROWTH = 30.0
"""A tilt raises the logarithm of a count's mean by no more than this."""
TILT_STEPS, TILT_RANGE = 100, 20
"""A tilt is sought as sinh(u) / TILT_STEPS, with |u| < TILT_RANGE: evenly near 0, and by factors far from it."""
TILT_TOLERANCE = 0.1
"""How far a tilted mean may miss its target, in standard deviations."""
MOST_HALVINGS = 60


class SamplingDistribution(NamedTuple):
    """Independent Poisson counts and Gaussian measurements. A mean of NaN marks a datum that is left out."""

    is_count: NDArray[np.bool_]
    widths: Array
    """The error of a measurement, or the weight of one event of a count."""
    skews: Array
    """A split Gaussian has the error width * (1 + skew) below its mean, and width * (1 - skew) above. Others have 0."""

    def draw(
        self, mean: Array, count: int, rng: int | np.random.SeedSequence | np.random.Generator, first: int = 0
    ) -> Array:
        """`count` lines of data. A seed's first lines are the same whatever the count."""
        counting, measuring = np.random.default_rng(rng).spawn(2)
        data = np.full((count, len(mean)), np.nan)

        counts = self.is_count & ~np.isnan(mean)
        weights = self.widths[counts]
        data[:, counts] = weights * counting.poisson(mean[counts] / weights, (count, counts.sum()))

        measurements = ~self.is_count
        pulls = measuring.standard_normal((count, measurements.sum()))
        split = np.flatnonzero(self.skews[measurements])
        if len(split):
            pulls[:, split] = _skewed(pulls[:, split], self.skews[measurements][split])
        data[:, measurements] = mean[measurements] + self.widths[measurements] * pulls
        return data

    def natural(self, mean: Array) -> Array:
        """The coefficient of each datum in the log-density: ln(mean) / weight of a count, or else mean / width^2."""
        with np.errstate(divide="ignore", invalid="ignore"):
            of_counts = np.maximum(np.log(mean), IMPOSSIBLE) / self.widths
            of_measurements = mean / self.widths / self.widths
        return np.nan_to_num(np.where(self.is_count, of_counts, of_measurements))

    def variances(self, mean: Array) -> Array:
        """mean * weight of a count, or else width^2."""
        return np.nan_to_num(np.where(self.is_count, mean, self.widths) * self.widths)

    def log_ratios(self, data: Array, means: Array) -> Array:
        """For each line of data, its log-density under each of the means, less that under the first.

        That is slopes . data - offset, where the slopes are the changes of the `natural` coefficients.
        """
        first = means[0]
        naturals = self.natural(means)
        slopes = naturals - naturals[0]
        count_offsets = (means - first) / self.widths
        measurement_offsets = 0.5 * slopes * (means + first)
        offsets = np.nansum(np.where(self.is_count, count_offsets, measurement_offsets), axis=1)
        ratios: Array = np.einsum("ij,kj->ik", np.where(np.isnan(data), 0.0, data), slopes) - offsets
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

        lower, upper = -1.0, 1.0  # as fractions of the range
        for _ in range(MOST_HALVINGS):
            middle = 0.5 * (lower + upper)
            tilted = self._mean_at_tilt(mean, np.sinh(TILT_RANGE * middle) / TILT_STEPS * slopes)
            gap = target - np.nansum(slopes * tilted)
            if abs(gap) < TILT_TOLERANCE * np.sqrt(slopes**2 @ self.variances(tilted)):
                break
            if gap > 0:
                lower = middle
            else:
                upper = middle
        return tilted

    def _mean_at_tilt(self, mean: Array, tilts: Array) -> Array:
        """Of the density times exp(tilts . data)."""
        factors = np.exp(np.clip(tilts * self.widths, IMPOSSIBLE, MOST_LOG_GROWTH))
        return np.where(self.is_count, mean * factors, mean + tilts * self.widths**2)


def _skewed(pulls: Array, skews: Array) -> Array:
    """The values of split Gaussians that have the same quantiles as these values of a unit Gaussian."""
    from scipy.special import ndtr, ndtri

    below, above = 1 + skews, 1 - skews  # each side's width, which is also twice its probability
    is_below = ndtr(pulls) < below / 2
    return np.where(is_below, below * ndtri(ndtr(pulls) / below), -above * ndtri(ndtr(-pulls) / above))

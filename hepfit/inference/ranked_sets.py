"""Ranked-set sampling: toys that lie where they decide a p-value, so that few of them need fits.

Each toy is picked from a set of candidates, which are ranked by a weighted sum of their data that is close to the
statistic. A pick of a random rank has the distribution of a plain toy. So the range of ranks is cut into strata, each
of which gets two toys that are weighted by its width. Nothing is biased, however poor the sum is. If it is good, the
toys of most strata lie on one side of the data for certain, and only those of the narrow strata near the data scatter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepfit.inference.normal import log_tail
from hepfit.inference.propagation import Indices
from hepfit.likelihood.sampling import SamplingDistribution
from hepfit.results import Array

STRATA = 50
STRATUM_STEP = 19
"""From one pair of toys to the next. It reaches all strata, and spreads any run of pairs evenly over them."""
CANDIDATES = (128, 64, 32, 16, 8)
DRAW_SECONDS = 3e-8
"""Of one datum, and of ranking one candidate."""
IGNORED_SHARE = 0.005
"""Data that together make up so little of the sum's variance are drawn once for a set, and not for each candidate."""
FOCUS_WIDTH, BACKDROP = 0.55, 0.12
"""Strata are narrow within so many sigma of a focus. Elsewhere they have this share of the density there."""


class RankedSets(NamedTuple):
    """A `ToyDistribution`. Toys 2i and 2i + 1 share a stratum, so their difference shows the noise that is left."""

    noise: SamplingDistribution
    columns: Indices
    slopes: Array
    """The weights of those data in the sum."""
    candidates: int
    edges: Array
    """Of the strata, from 0 for the lowest rank to 1 for the highest."""
    first_stratum: int

    def _strata(self, first: int, count: int) -> Indices:
        pairs = np.arange(first, first + count) // 2
        return (self.first_stratum + STRATUM_STEP * pairs) % STRATA

    def log_weights(self, count: int) -> Array:
        """Of the first toys of a stream."""
        return np.log(STRATA * np.diff(self.edges))[self._strata(0, count)]

    def draw(self, mean: Array, count: int, rng: np.random.SeedSequence, first: int = 0) -> Array:
        of_toys, of_candidates, of_ranks = rng.spawn(3)
        own_noise = SamplingDistribution._make(field[self.columns] for field in self.noise)
        candidates = own_noise.draw(mean[self.columns], count * self.candidates, of_candidates)
        sums = np.einsum("ij,j->i", candidates, self.slopes).reshape(count, self.candidates)

        lines, strata = np.arange(count), self._strata(first, count)
        shares = np.random.default_rng(of_ranks).uniform(self.edges[strata], self.edges[strata + 1])
        ranks = np.minimum(shares * self.candidates, self.candidates - 1).astype(int)
        picked = np.argmax(sums == np.sort(sums, axis=1)[lines, ranks, None], axis=1)

        toys = self.noise.draw(mean, count, of_toys)
        toys[:, self.columns] = candidates[lines * self.candidates + picked]
        return toys


def ranked_sets(
    noise: SamplingDistribution,
    mean: Array,
    slopes: Array,
    foci: Sequence[float],
    seconds: float,
    rng: np.random.Generator,
) -> RankedSets | None:
    """With narrow strata about these values of the sum, and as many candidates as can be drawn in these seconds.

    `None` if those are too few, or if the sum does not vary.
    """
    variances = slopes**2 * noise.variances(mean) * ~np.isnan(mean)
    order = np.argsort(variances, kind="stable")
    columns = np.sort(order[np.cumsum(variances[order]) > IGNORED_SHARE * variances.sum()])
    candidates = next((each for each in CANDIDATES if each * (len(columns) + 1) * DRAW_SECONDS <= seconds), None)
    if not candidates or not len(columns):
        return None
    pulls = (np.array(foci) - np.nansum(slopes * mean)) / np.sqrt(variances.sum())
    return RankedSets(noise, columns, slopes[columns], candidates, _edges(pulls), int(rng.integers(STRATA)))


def _edges(foci: Array) -> Array:
    """For foci that lie so many sigma from the mean of the sum."""
    pulls = np.linspace(-6.0, 6.0, 121)
    shares = np.exp([log_tail(-pull) for pull in pulls.tolist()])
    shares[[0, -1]] = 0.0, 1.0
    middles = (pulls[1:] + pulls[:-1]) / 2
    densities = BACKDROP + np.exp(-0.5 * ((middles[:, None] - foci) / FOCUS_WIDTH) ** 2).max(axis=1)
    toys_below = np.append(0.0, np.cumsum(densities * np.diff(shares)))
    return np.interp(np.linspace(0.0, toys_below[-1], STRATA + 1), toys_below, shares)

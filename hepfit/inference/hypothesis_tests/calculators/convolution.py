"""The exact distribution of the simple ratio, from a Fourier transform.

The ratio is a weighted sum of Poisson counts, so it has the characteristic function
exp(sum_b mean_b (e^(i t w_b) - 1)). The weights w, the data's too, are rounded to a fine lattice. Rounding noise hides
the lowest probabilities, so far tails come from means that are tilted towards them.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL, Outcomes
from hepfit.inference.hypothesis_tests.calculators.points import TestPoint
from hepfit.inference.hypothesis_tests.calculators.statistic import Linear
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

LATTICE_SIZES = tuple(2**power for power in range(14, 23))
LATTICE_ERROR = 3e-4
"""The lattice is so fine that it moves the sum by this many sigma."""
ROUNDING_NOISE = 1e-14
FAR = 4
"""A hypothesis is tilted towards each other mean that lies this many sigma away."""


class _Lattice(NamedTuple):
    """The values that the weighted sum can take, in whole steps."""

    step: float
    jumps: NDArray[np.int64]
    """What one event in each bin adds."""
    sums: NDArray[np.int64]

    def probabilities(self, events: Array) -> Array:
        """Of each of the sums, where the bins expect these events."""
        size = len(self.sums)
        events_by_jump = np.bincount(self.jumps % size, weights=events, minlength=size)
        characteristic = np.exp(np.fft.rfft(events_by_jump) - events.sum())
        return np.asarray(np.fft.irfft(characteristic, size)[self.sums % size])

    def log_ratios(self, events: Array, tilted: Array) -> Array:
        """For each of the sums, ln of its probability given `events` over that given the `tilted` ones."""
        telling = int(np.argmax(np.abs(self.jumps) * np.minimum(events, tilted)))
        tilt = 0.0
        if events[telling]:
            tilt = math.log(tilted[telling] / events[telling]) / self.jumps[telling]
        return np.asarray((tilted - events).sum() - tilt * self.sums)


def _lattice(events: Array, slopes: Array, centres: Array, widths: Array) -> _Lattice:
    """The coarsest that is fine enough. It reaches 7 sigma, and 6 of the heaviest events, beyond every centre."""
    heaviest = np.where(events > 1e-6, np.abs(slopes), 0.0).max(axis=1)
    reach = 7 * widths + 6 * heaviest
    lowest = (centres - reach).min()
    highest = (centres + reach).max()
    both = [BACKGROUND, SIGNAL]
    for size in LATTICE_SIZES:
        step = (highest - lowest) / size
        jumps = np.rint(slopes / step).astype(np.int64)
        rounding_variances = events[both] @ (jumps * step - slopes) ** 2
        if np.all(rounding_variances <= (LATTICE_ERROR * widths[both]) ** 2):
            break
    rounding_shift = events[BACKGROUND] @ (jumps - slopes / step)
    return _Lattice(step, jumps, np.arange(size) + round(lowest / step + rounding_shift))


def _log_probabilities(lattice: _Lattice, events: Array, tilts: list[Array]) -> Array:
    """Of the sums. Each comes from the events themselves or from tilted ones, whichever make it the likeliest."""
    best = lattice.probabilities(events)
    log_p = np.log(best, out=np.full(len(best), -np.inf), where=best > ROUNDING_NOISE)
    best = np.maximum(best, ROUNDING_NOISE)
    for tilted in tilts:
        p = lattice.probabilities(tilted)
        log_ratios = lattice.log_ratios(events, tilted)
        better = (p > best) & (log_ratios <= 0)
        best[better] = p[better]
        log_p[better] = np.log(p[better]) + log_ratios[better]
    return log_p


def convolved_outcomes(problem: Problem, point: TestPoint, statistic: Linear) -> Outcomes:
    noise = problem.likelihood.noise
    used = ~np.isnan(point.means[BACKGROUND])
    event_weights = noise.widths[used]
    events = point.means[:, used] / event_weights
    slopes = statistic.slopes[used] * event_weights
    centres = events @ slopes
    widths = np.sqrt(events @ slopes**2)

    lattice = _lattice(events, slopes, centres, widths)
    rounded_slopes = np.zeros(len(used))
    rounded_slopes[used] = lattice.jumps * lattice.step / event_weights

    log_p = np.empty((2, len(lattice.sums)))
    for hypothesis in (BACKGROUND, SIGNAL):
        is_far = np.abs(centres - centres[hypothesis]) > FAR * widths[hypothesis]
        tilts = []
        for centre in centres[is_far]:
            tilted = noise.tilted(point.means[hypothesis], rounded_slopes, centre)
            tilts.append(tilted[used] / event_weights)
        log_p[hypothesis] = _log_probabilities(lattice, events[hypothesis], tilts)

    observed = None
    if point.observed is not None:
        observed_events = problem.data.values[used] / event_weights
        observed = statistic.offset + lattice.step * float(observed_events @ lattice.jumps)
    possible = np.isfinite(log_p).any(axis=0)
    values = statistic.offset + lattice.step * lattice.sums[possible]
    return Outcomes(values, log_p[:, possible], observed, random=False, tie=1e-12)

"""The global significance of a window that was chosen on the data, from background-only toys."""

import hashlib
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepfit.execution.run import Run
from hepfit.inference.toys import Toys
from hepfit.results import Array, Result, Table, number, phrase, with_error
from hepfit.studies.counting.experiment import in_sigma, significance_of
from hepfit.studies.counting.window_scan import Indices, Windows
from hepfit.studies.counting.yields import GroupYields

TIE = 1e-9
"""A ln p this close to the data's, relatively, is as extreme."""
FEW_TOYS = 10
UNSEEN_TOYS = 3
"""Where no toy matches, fewer than this many are expected to, at 95% CL."""
SECONDS_A_WINDOW = 2e-9
"""To look at one window of one toy."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WindowLookElsewhere(Result):
    """How often the background alone gives, in any of the windows, an excess like the data's best."""

    p_value: float
    """The global p-value."""
    error: float
    """The uncertainty of the global p-value that comes from the number of toys."""
    significance: float | None
    """The global significance, in sigma."""
    trials_factor: float
    """The global p-value divided by the local one."""
    toys: int
    """The number of toys that were drawn."""
    seed: int
    """The seed with which they were drawn."""

    def _table(self) -> Table:
        rows = [
            ["global", phrase("{} (p = {p})", in_sigma(self.significance), p=with_error(self.p_value, self.error))],
            ["trials factor", phrase("{}, from {toys} toys", number(self.trials_factor, 2), toys=number(self.toys))],
        ]
        return Table("Look-elsewhere effect", rows)


class _UncertainCounts(NamedTuple):
    """Counts whose means vary as the p-values average them: by a gamma-distributed scale, and a Gaussian rest."""

    sideband_events: float
    """That set the scale; 0 if it is known."""
    shifts: Array
    """A line for each independent Gaussian variation, at one sigma."""

    def draw(self, mean: Array, count: int, rng: np.random.SeedSequence, first: int = 0) -> Array:
        scaling, shifting, counting = np.random.default_rng(rng).spawn(3)
        scales = np.ones(count)
        if self.sideband_events:
            scales = scaling.gamma(self.sideband_events + 1, 1 / self.sideband_events, count)
        pulls = shifting.standard_normal((count, len(self.shifts)))
        means = np.outer(scales, mean) + pulls @ self.shifts
        return counting.poisson(means.clip(0)).astype(float)


def _uncertain_counts(pieces: GroupYields) -> _UncertainCounts:
    covariance = pieces.covariance
    if pieces.sideband_events:  # the scale accounts for this part
        covariance = covariance - np.outer(pieces.background, pieces.background) / pieces.sideband_events
    variances, directions = np.linalg.eigh(covariance)
    notable = variances > 1e-9 * np.abs(pieces.background).max()
    shifts = directions[:, notable] * np.sqrt(variances[notable])
    return _UncertainCounts(pieces.sideband_events, shifts.T)


@dataclass(frozen=True, eq=False)
class _Thresholds:
    """Windows, by the pieces that they span, and the count at which each is as extreme as the data's best."""

    starts: Indices
    stops: Indices
    counts: Array

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.starts.tobytes() + self.stops.tobytes() + self.counts.tobytes()).hexdigest()

    def widest(self, shared_ends: Indices) -> "_Thresholds":
        """Of windows that share an end and need the same count, the widest passes whenever another does."""
        widest_first = np.argsort(self.starts - self.stops)
        kinds = np.column_stack([self.counts, shared_ends])[widest_first]
        _, first_of_each_kind = np.unique(kinds, axis=0, return_index=True)
        kept = widest_first[first_of_each_kind]
        return _Thresholds(self.starts[kept], self.stops[kept], self.counts[kept])


def _matching_toys(thresholds: _Thresholds, _: None, toys: Array) -> Array:
    """How many of a block of toys reach the threshold of any window."""
    toy_count, pieces = toys.shape
    below_edge = np.zeros((pieces + 1, toy_count))
    np.cumsum(toys.T, axis=0, out=below_edge[1:])
    counts = below_edge[thresholds.stops] - below_edge[thresholds.starts]
    matches = np.any(counts >= thresholds.counts[:, None], axis=0)
    return np.array([np.count_nonzero(matches)], dtype=float)


def _count_matches(windows: Windows, log_p: float, toys: int, seed: int) -> int:
    thresholds = _Thresholds(windows.starts, windows.stops, windows.background().threshold(log_p * (1 - TIE)))
    thresholds = thresholds.widest(thresholds.starts)
    thresholds = thresholds.widest(thresholds.stops)
    effort = SECONDS_A_WINDOW * len(thresholds.counts)
    stream = Toys(_uncertain_counts(windows.pieces), windows.pieces.background, seed, (), effort)
    return int(stream.map(_matching_toys, thresholds, None, toys, Run(progress=False), "toys").sum())


def look_elsewhere(windows: Windows, log_local: float, toys: int, seed: int) -> WindowLookElsewhere:
    """A toy matches the data if any window reaches the count at which its p-value is as low as the local one."""
    matches = _count_matches(windows, log_local, toys, seed)
    log_windows = math.log(windows.different)
    # The global p-value lies between the local one and the sum of all windows', whatever the toys' noise.
    log_by_toys = math.log((matches or UNSEEN_TOYS) / toys)
    log_global = min(max(log_by_toys, log_local), log_local + log_windows)
    error = math.exp(log_global)
    if matches:
        error = math.sqrt(matches * (1 - matches / toys)) / toys

    warnings = []
    if matches < FEW_TOYS:
        quality = "rough" if matches else "a lower bound"
        warnings.append(f"{matches} of {toys} toys match the data, so the global significance is {quality}; add toys")
    return WindowLookElsewhere(
        p_value=math.exp(log_global),
        error=error,
        significance=significance_of(log_global),
        trials_factor=math.exp(log_global - log_local),
        toys=toys,
        seed=seed,
        warnings=tuple(warnings),
    )

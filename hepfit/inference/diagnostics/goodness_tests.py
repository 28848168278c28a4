"""The Kolmogorov-Smirnov and Anderson-Darling tests of a binned fit, from the toys of the saturated test."""

from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np

from hepfit.errors import HepfitError
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.diagnostics.pulls import valid_fit
from hepfit.inference.fits.deviances import refitted
from hepfit.inference.fits.goodness import (
    TOYS,
    degrees_of_freedom,
    failure_warnings,
    fitted_mean,
    has_events,
    of_counts,
    toy_p_value,
    toy_p_value_error,
    toys_of,
)
from hepfit.inference.hypothesis_tests.calculators.outcomes import TIE
from hepfit.inference.propagation import Indices
from hepfit.inference.toys import Seed, checked_toys, seed_of
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, plain, with_error

MOST_ROWS = 15
SHAPE_TIE = 1e-3
"""Statistics of shapes that differ by less count as equal. They follow a fit's imprecision more than a deviance."""
PERFECT = 0.03
"""Below this Kolmogorov-Smirnov statistic, a fit has reproduced the data as precisely as it can."""


@dataclass(frozen=True)
class ToyTest:
    """A statistic of the data, and the share of toys that have one at least as large."""

    statistic: float
    """The statistic of the data."""
    p_value: float
    """The share of toys whose statistic is at least as large."""
    p_value_error: float
    """The error that the finite number of toys leaves on the p-value."""

    def to_dict(self) -> dict[str, object]:
        return dict(plain(vars(self)))

    def cells(self) -> list[str]:
        return [number(self.statistic, 3), with_error(self.p_value, self.p_value_error)]


@dataclass(frozen=True)
class ShapeTests:
    """The two tests of shape in one channel."""

    kolmogorov_smirnov: ToyTest
    anderson_darling: ToyTest

    def to_dict(self) -> dict[str, object]:
        return dict(plain(vars(self)))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GoodnessTests(Result):
    """Three tests of the goodness of one fit. `hepfit.goodness_tests` returns it.

    Each test has `.statistic`, `.p_value` and `.p_value_error`. The two tests of shape are `None` where no channel has
    two bins to compare.
    """

    saturated: ToyTest
    """The test of the deviance, summed over all bins and constraints."""
    kolmogorov_smirnov: ToyTest | None
    """The test of the largest of the channels' Kolmogorov-Smirnov statistics."""
    anderson_darling: ToyTest | None
    """The test of the sum of the channels' Anderson-Darling statistics."""
    channels: dict[str, ShapeTests]
    """Each channel's own `.kolmogorov_smirnov` and `.anderson_darling`, which do not allow for the other channels."""
    toys: int
    """The number of toys."""
    failed_toys: int
    """The number of toys whose fit failed."""
    seed: int
    """The seed of the toys. Pass it as `rng` to repeat them."""

    def _table(self) -> Table:
        rows = [["all", "saturated", *self.saturated.cells()]]
        if self.kolmogorov_smirnov and self.anderson_darling:
            rows += _rows("", ShapeTests(self.kolmogorov_smirnov, self.anderson_darling))
        overall = range(len(rows))
        if len(self.channels) > 1:
            for name, tests in self.channels.items():
                rows += _rows(name, tests)
        title = f"Tests of the goodness of fit ({self.toys:,} toys)"
        shown = None if len(rows) <= MOST_ROWS else overall
        return Table(title, rows, ["channel", "test", "statistic", "p-value"], shown=shown)


def _rows(channel: str, tests: ShapeTests) -> list[list[str]]:
    return [
        [channel, "Kolmogorov-Smirnov", *tests.kolmogorov_smirnov.cells()],
        ["", "Anderson-Darling", *tests.anderson_darling.cells()],
    ]


class _Comparison(NamedTuple):
    """What each toy is put through."""

    point: Array
    """Where its fit starts."""
    channels: tuple[Indices, ...]
    """The bins that are compared in each."""


def _shape_statistics(counts: Array, expected: Array) -> tuple[Array, Array]:
    """Of one channel, for each line of counts and their fitted means.

    With N events, and with Z_j the share of the data up to bin j less the share H_j of the prediction,

        KS = sqrt(N) max |Z_j|,    AD = N sum_j Z_j^2 t_j / (H_j (1 - H_j)),

    where t_j is the mean share of the prediction in bins j and j + 1, so that the axis may be read either way.
    """
    events = counts.sum(axis=1)
    shares = _shares(expected)
    below = np.cumsum(shares, axis=1)[:, :-1]
    above = np.cumsum(shares[:, ::-1], axis=1)[:, -2::-1]  # 1 - below would lose a small tail
    gaps = np.cumsum(_shares(counts), axis=1)[:, :-1] - below
    spreads = np.where(below * above > 0, below * above, np.inf)
    steps = (shares[:, :-1] + shares[:, 1:]) / 2

    kolmogorov_smirnov = np.sqrt(events) * np.abs(gaps).max(axis=1)
    anderson_darling = events * np.sum(gaps**2 * steps / spreads, axis=1)
    is_perfect = kolmogorov_smirnov < PERFECT
    return np.where(is_perfect, 0.0, kolmogorov_smirnov), np.where(is_perfect, 0.0, anderson_darling)


def _shares(bins: Array) -> Array:
    totals = bins.sum(axis=1, keepdims=True)
    return np.asarray(bins / np.where(totals > 0, totals, 1.0))


def _statistics(problem: Problem, channels: tuple[Indices, ...], data: Array, points: Array, deviances: Array) -> Array:
    """For each line of data: its deviance, each channel's KS, and each channel's AD. A failed fit has NaN."""
    is_fitted = np.isfinite(deviances)
    means = np.zeros_like(data)
    for line in np.flatnonzero(is_fitted):
        means[line] = problem.likelihood.mean(points[line])
    statistics = np.empty((len(data), 1 + 2 * len(channels)))
    for index, bins in enumerate(channels):
        weights = problem.likelihood.noise.widths[bins]  # weighted data count in units of one event
        shapes = _shape_statistics(data[:, bins] / weights, means[:, bins] / weights)
        statistics[:, 1 + index], statistics[:, 1 + len(channels) + index] = shapes
    statistics[~is_fitted] = np.nan
    statistics[:, 0] = deviances
    return statistics


def _toy_statistics(problem: Problem, comparison: _Comparison, toys: Array) -> Array:
    points, deviances = refitted(problem, comparison.point, toys)
    return _statistics(problem, comparison.channels, toys, points, deviances)


def _compared_bins(problem: Problem) -> dict[str, Indices]:
    """The counts that were fitted, in each channel that has two or more."""
    likelihood = problem.of_channels()
    is_compared = ~np.isnan(problem.counts) & likelihood.noise.is_count[: likelihood.bins]
    compared, first = {}, 0
    for channel in likelihood.channels:
        bins = first + np.flatnonzero(is_compared[first : first + channel.bins])
        if len(bins) > 1:
            compared[channel.name] = bins
        first += channel.bins
    return compared


def _test(values: Array, tie: float) -> ToyTest:
    """The first value is that of the data, and the others are those of toys."""
    p_value = toy_p_value(values[1:], values[0], tie)
    return ToyTest(float(values[0]), p_value, toy_p_value_error(p_value, len(values) - 1))


@checks_options
def goodness_tests(
    workspace: ProblemSource, *, toys: int = TOYS, rng: Seed = None, **run: Unpack[RunOptions]
) -> GoodnessTests:
    """Test the goodness of a binned fit in three ways: saturated, Kolmogorov-Smirnov and Anderson-Darling.

    Toys are drawn at the best fit, and each is fitted again, so the p-values allow for the bins and for the fit. With
    the same seed they are the toys of `fit.goodness_of_fit`, which has only the saturated test.

    The last two tests compare the shape of each channel's data with its fit and leave the totals aside, so a channel
    with one bin has no part in them. Blinded bins and masked channels are left out. Unbinned data are refused, and so
    is a fit that has no degree of freedom left.

    Args:
        workspace: a workspace, or its fit.
        toys: the number of toys.
        rng: the seed of the toys.
        **run: `executor`, `checkpoint` and `progress`, as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[52, 61, 38, 20], signal=[1, 16, 1, 0], background=[50, 42, 37, 25])
        >>> tests = hepfit.goodness_tests(ws, toys=200, rng=1)
        >>> round(tests.saturated.statistic, 2), tests.anderson_darling.p_value > 0.05
        (1.09, True)
    """
    toys, seed = checked_toys(toys), seed_of(rng)
    fit = valid_fit(workspace)
    if not fit.is_of_workspace:
        raise HepfitError("goodness_tests takes a workspace or its fit; for this fit, read its `goodness_of_fit`")
    if has_events(fit.solved):
        raise HepfitError("goodness_tests compares bins, and these data are unbinned; give them `bins`")
    problem, best = of_counts(fit.solved, Minimum(fit.point, fit.twice_nll))
    mean = fitted_mean(problem, best.point)
    if degrees_of_freedom(problem, mean) <= 0:
        raise HepfitError("the fit has no degree of freedom left to test; add bins, or fix a free parameter")

    compared = _compared_bins(problem)
    comparison = _Comparison(best.point, tuple(compared.values()))
    data = problem.data.values[np.newaxis]
    of_data = _statistics(problem, comparison.channels, data, best.point[np.newaxis], np.array([best.twice_nll]))
    of_toys = toys_of(problem, mean, seed).map(_toy_statistics, problem, comparison, toys, Run(**run), "goodness tests")
    deviances, by_ks, by_ad = np.split(np.concatenate([of_data, of_toys]), [1, 1 + len(compared)], axis=1)

    channels = {}
    for index, name in enumerate(compared):
        channels[name] = ShapeTests(_test(by_ks[:, index], SHAPE_TIE), _test(by_ad[:, index], SHAPE_TIE))
    failed = int(np.isnan(deviances).sum())
    return GoodnessTests(
        saturated=_test(deviances[:, 0], TIE),
        kolmogorov_smirnov=_test(by_ks.max(axis=1), SHAPE_TIE) if compared else None,
        anderson_darling=_test(by_ad.sum(axis=1), SHAPE_TIE) if compared else None,
        channels=channels,
        toys=toys,
        failed_toys=failed,
        seed=seed,
        warnings=fit.warnings + failure_warnings(failed),
    ).announced()

"""Goodness of fit, against the saturated model."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from hepfit.execution.run import Run, RunOptions
from hepfit.inference.fits.deviances import Share, deviances_of, share_beyond, share_of
from hepfit.inference.hypothesis_tests.calculators.outcomes import TIE
from hepfit.inference.toys import Toys
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array, Cell, Result, Table, formatted, number, phrase, with_error

ENOUGH_EVENTS = 5.0
TOYS = 4000
MANY_PARAMETERS, SLOW_SECONDS = 50, 0.75
UNREMARKABLE, ROUGH_ERROR = 0.2, 0.02
"""A p-value above the first need not be known better than the second."""
NEGLIGIBLE_CHANGE = 0.03
"""Of the mean or the width of chi-squared, in units of that width. It turns a p-value of 0.05 into 0.055 at most."""
TABULATED_MEANS = np.geomspace(1e-6, 100, 300)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GoodnessOfFit(Result):
    """How well a fitted model describes the data, as `fit.goodness_of_fit` gives it.

    The deviance measures how far the data lie from the fitted model. The p-value says how often that model would give
    a deviance at least as large, so a small p-value means a poor description.
    """

    deviance: float
    """The value of -2 ln L at the best fit, counted from a model that matches every bin exactly."""
    ndof: int
    """The degrees of freedom: the non-empty bins less the free parameters without a constraint."""
    p_value: float | None
    """The p-value by `method`. It is `None` where the fit has no degree of freedom left to test."""
    chi2_p_value: float | None
    """The p-value that the plain chi-squared distribution gives, whatever the method."""
    method: str = "chi2"
    """What the deviance was compared with: `"chi2"`, `"scaled chi2"` or `"toys"`."""
    p_value_error: float = 0.0
    """The Monte Carlo error of the p-value, or 0 without toys."""
    toys: int = 0
    """The number of toys drawn, or 0."""
    failed_toys: int = 0
    """The number of toys whose fit failed. They count as at least as extreme as the data."""
    seed: int | None = None
    """The seed of the toys, or `None` without toys."""

    def __str__(self) -> str:
        return str(self.cell())

    def cell(self) -> Cell:
        """The p-value and how it was found, as one entry of a table."""
        if self.p_value is None:
            return Cell("not testable: no degrees of freedom")
        chi2 = number(self.chi2_p_value, 2)
        if self.method == "toys":
            p = with_error(self.p_value, self.p_value_error)
            return phrase("p = {p} (toys; chi2 gives {chi2_p})", p=p, chi2_p=chi2)
        p = number(self.p_value, 2)
        if self.method == "scaled chi2":
            return phrase("p = {p} (chi2 scaled for thin bins; unscaled it gives {chi2_p})", p=p, chi2_p=chi2)
        return chi2_cell(self.p_value, self.deviance, self.ndof)

    def _table(self) -> Table:
        return Table("Goodness of fit", [["deviance", number(self.deviance)], ["result", self.cell()]])


def chi2_cell(p_value: float | None, chi2: float, ndof: int) -> Cell:
    degrees = "degree" if ndof == 1 else "degrees"
    template = "p = {p} (chi2 = {chi2} for {ndof} " + degrees + " of freedom)"
    return phrase(template, p=number(p_value, 2), chi2=formatted(chi2, "z.1f"), ndof=number(ndof))


def chi2_test(deviance: float, ndof: int) -> GoodnessOfFit:
    from scipy.special import chdtrc

    p_value = float(chdtrc(ndof, max(deviance, 0.0))) if ndof > 0 else None
    return GoodnessOfFit(deviance=deviance, ndof=ndof, p_value=p_value, chi2_p_value=p_value)


class _Excess(NamedTuple):
    """By how much the mean and the variance of a deviance exceed those of chi-squared."""

    mean: Array
    variance: Array


@cache
def _tabulated_excess() -> _Excess:
    """Of one Poisson count, at each of `TABULATED_MEANS`."""
    from scipy.special import gammaln, kl_div, xlogy

    means = TABULATED_MEANS
    counts = np.arange(2 * means[-1])[:, np.newaxis]
    probabilities = np.exp(xlogy(counts, means) - means - gammaln(counts + 1))
    deviances = 2 * kl_div(counts, means)
    mean = np.sum(probabilities * deviances, axis=0)
    variance = np.sum(probabilities * (deviances - mean) ** 2, axis=0)
    return _Excess(mean - 1, variance - 2)


def _summed_excess(tabulated: Array, expected: Array) -> float:
    """Over counts with these means. Beyond the table, an excess falls as one over the mean."""
    expected = np.maximum(expected, TABULATED_MEANS[0])
    return float(np.sum(np.interp(expected, TABULATED_MEANS, tabulated * TABULATED_MEANS) / expected))


def poisson_test(deviance: float, ndof: int, expected: Array) -> GoodnessOfFit:
    """The test of a deviance to which Poisson counts with these means contribute.

    A count of 6 adds 1.04 on average, where chi-squared has 1, and over many bins that adds up. So chi-squared is
    scaled to the true mean and variance, wherever that makes a difference.
    """
    from scipy.special import chdtrc

    chi2 = chi2_test(deviance, ndof)
    excess = _tabulated_excess()
    mean = ndof + _summed_excess(excess.mean, expected)
    variance = 2 * ndof + _summed_excess(excess.variance, expected)
    if min(ndof, mean, variance) <= 0:
        return chi2
    width = math.sqrt(2 * ndof)
    if max(abs(mean - ndof), abs(math.sqrt(variance) - width)) < NEGLIGIBLE_CHANGE * width:
        return chi2
    scale = variance / (2 * mean)
    p_value = float(chdtrc(mean / scale, max(deviance, 0.0) / scale))
    return replace(chi2, p_value=p_value, method="scaled chi2")


def fitted_mean(problem: Problem, point: Array) -> Array:
    """What toys are drawn about. A bin without data has none in the toys either."""
    return np.where(np.isnan(problem.data.values), np.nan, problem.mean(point))


def degrees_of_freedom(problem: Problem, mean: Array) -> int:
    return int(np.sum(mean[: problem.likelihood.bins] > 0)) - problem.free_count


def toys_of(problem: Problem, mean: Array, seed: int) -> Toys:
    """The stream that all tests of a fit share."""
    return Toys(problem.likelihood.noise, mean, seed, (), problem.effort)


def toy_p_value(statistics: Array, observed: float, tie: float = TIE) -> float:
    """The data count as one more toy, and a toy whose fit failed as extreme."""
    return float((np.sum(~(statistics < observed - tie)) + 1) / (len(statistics) + 1))


def toy_p_value_error(p_value: float, toys: int) -> float:
    return math.sqrt(p_value * max(1 - p_value, 1 / toys) / toys)


def failure_warnings(failed: int) -> tuple[str, ...]:
    return (f"the fits of {failed} toys failed; they are counted as extreme",) if failed else ()


def _extreme_toys(problem: Problem, best: Minimum, toys: Toys, run: Run) -> Share:
    """A large or a slow model fits only some of them, unless that leaves a small p-value in doubt."""
    if len(problem.names) > MANY_PARAMETERS or TOYS * problem.effort > SLOW_SECONDS:
        share = share_beyond(problem, best.point, best.inverse, best.twice_nll, toys, TOYS, run)
        is_unremarkable = share.extreme > UNREMARKABLE * TOYS and share.variance < (ROUGH_ERROR * TOYS) ** 2
        if is_unremarkable or share.variance <= share.extreme:
            return share
    return share_of(toys.map(deviances_of, problem, best.point, TOYS, run, "goodness of fit"), best.twice_nll)


def has_events(problem: Problem) -> bool:
    return not all(channel.are_counts for channel in problem.data.events)


def of_counts(problem: Problem, best: Minimum) -> tuple[Problem, Minimum]:
    """The fit whose -2 ln L is a deviance: of the functions that were chosen, and with counts as counts."""
    likelihood = problem.likelihood
    if likelihood.as_chosen() is likelihood and not problem.data.events:
        return problem, best
    bounds, data = problem.bounds.holding(*likelihood.unused(best.point)), replace(problem.data, events=())
    plain = replace(problem, likelihood=likelihood.as_chosen(), bounds=bounds, data=data, start=best.point)
    return plain, plain.minimise(errors=True).required("the fit")


def goodness_of_fit(problem: Problem, best: Minimum, seed: int, run: RunOptions) -> GoodnessOfFit | None:
    """By chi-squared where every non-empty bin expects at least 5 events, and else by toys. Events have none."""
    if has_events(problem):
        return None
    problem, best = of_counts(problem, best)
    noise = problem.likelihood.noise
    mean = fitted_mean(problem, best.point)
    expected = mean / noise.widths
    in_bins = expected[: problem.likelihood.bins]
    in_bins = in_bins[in_bins > 0]
    ndof = degrees_of_freedom(problem, mean)
    if ndof <= 0 or in_bins.min() >= ENOUGH_EVENTS:
        counts = noise.is_count & problem.informative() & (expected > 0)
        return poisson_test(best.twice_nll, ndof, expected[counts])

    extreme, variance, failed = _extreme_toys(problem, best, toys_of(problem, mean, seed), Run(**run))
    p_value = (extreme + 1) / (TOYS + 1)  # the data count as one more toy
    return replace(
        chi2_test(best.twice_nll, ndof),
        p_value=p_value,
        method="toys",
        p_value_error=math.hypot(toy_p_value_error(p_value, TOYS), math.sqrt(variance) / TOYS),
        toys=TOYS,
        failed_toys=failed,
        seed=seed,
        warnings=failure_warnings(failed),
    )

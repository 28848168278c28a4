"""Goodness of fit, against the saturated model."""

import math
from dataclasses import dataclass

import numpy as np

from hepfit.execution.run import Run, RunOptions
from hepfit.inference.hypothesis_tests.calculators.outcomes import TIE
from hepfit.inference.toys import Toys
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.results import Array, Result, Table, number, with_error

ENOUGH_EVENTS = 5.0
TOYS = 4000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GoodnessOfFit(Result):
    """How often the fitted model would give a deviance at least as large as the data's.

    `p_value` is `None` where the fit has no degree of freedom left to test.
    """

    deviance: float
    ndof: int
    p_value: float | None
    chi2_p_value: float | None
    method: str = "chi2"
    p_value_error: float = 0.0
    toys: int = 0
    failed_toys: int = 0
    seed: int | None = None

    def __str__(self) -> str:
        if self.p_value is None:
            return "not testable: no degrees of freedom"
        if self.method == "toys":
            chi2 = number(self.chi2_p_value, 2)
            return f"p = {with_error(self.p_value, self.p_value_error)} (toys; chi2 gives {chi2})"
        return f"p = {number(self.p_value, 2)} (chi2 = {self.deviance:.1f} for {self.ndof} degrees of freedom)"

    def _table(self) -> Table:
        return Table("Goodness of fit", [["deviance", number(self.deviance)], ["result", str(self)]])


def chi2_test(deviance: float, ndof: int) -> GoodnessOfFit:
    from scipy.special import chdtrc

    p_value = float(chdtrc(ndof, max(deviance, 0.0))) if ndof > 0 else None
    return GoodnessOfFit(deviance=deviance, ndof=ndof, p_value=p_value, chi2_p_value=p_value)


def _deviances(problem: Problem, point: Array, toys: Array) -> Array:
    _, deviances = problem.likelihood.minimise_many(problem.bounds, point, problem.pseudo_data(toys), point)
    return deviances


def goodness_of_fit(problem: Problem, best: Minimum, seed: int, run: RunOptions) -> GoodnessOfFit | None:
    """By chi-squared where every non-empty bin expects at least 5 events, and else by toys. Events have none."""
    if problem.data.events:
        return None
    mean = np.where(np.isnan(problem.data.values), np.nan, problem.mean(best.point))
    expected = (mean / problem.likelihood.noise.widths)[: problem.likelihood.bins]
    expected = expected[expected > 0]
    chi2 = chi2_test(best.twice_nll, len(expected) - problem.free_count)
    if chi2.p_value is None or expected.min() >= ENOUGH_EVENTS:
        return chi2
    toys = Toys(problem.likelihood.noise, mean, seed, (), problem.effort)
    deviances = toys.map(_deviances, problem, best.point, TOYS, Run(**run), "goodness of fit")
    failed = int(np.isnan(deviances).sum())
    p_value = float((np.sum(~(deviances < best.twice_nll - TIE)) + 1) / (TOYS + 1))
    return GoodnessOfFit(
        deviance=best.twice_nll,
        ndof=chi2.ndof,
        p_value=p_value,
        chi2_p_value=chi2.p_value,
        method="toys",
        p_value_error=math.sqrt(p_value * max(1 - p_value, 1 / TOYS) / TOYS),
        toys=TOYS,
        failed_toys=failed,
        seed=seed,
        warnings=(f"the fits of {failed} toys failed; they are counted as extreme",) if failed else (),
    )

"""Profile-likelihood intervals."""

import math
from dataclasses import dataclass, replace

from hepfit.inference.fits.profile import Profile, missing_data
from hepfit.inference.normal import ONE_SIGMA, central_sigmas
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.options import checks_options
from hepfit.results import Result, Table, number, with_error


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Interval(Result):
    """A value with the ends of its interval. An end that a bound or a yield of zero has stopped is marked."""

    name: str
    value: float
    lower: float
    upper: float
    cl: float = ONE_SIGMA
    lower_at_bound: bool = False
    upper_at_bound: bool = False
    method: str = "profile"
    sampling: dict[str, float] | None = None
    """Where toys were used: the ends' Monte Carlo errors, the numbers of toys and of failed ones, and the seed."""

    @property
    def error(self) -> float:
        """Half the interval's length."""
        return 0.5 * (self.upper - self.lower)

    def __str__(self) -> str:
        return with_error(self.value, self.value - self.lower, self.upper - self.value)

    def _table(self) -> Table:
        lower, upper = (
            number(end) + " (bound)" * marked
            for end, marked in ((self.lower, self.lower_at_bound), (self.upper, self.upper_at_bound))
        )
        rows = [[self.name, str(self)], ["ends", f"{lower} to {upper}"]]
        if toys := self.sampling:
            errors = f"{number(toys['lower_error'], 2)} and {number(toys['upper_error'], 2)}"
            rows.append(["their errors", f"{errors}, from {toys['toys']:,} toys"])
        return Table(f"{100 * self.cl:.4g}% interval ({self.method})", rows)


def interval_of(profile: Profile, cl: float = ONE_SIGMA) -> Interval:
    ends = profile.ends(central_sigmas(cl, profile.problem.scatter_ndof))
    warnings = tuple(
        f"the interval of {profile.name!r} has no {side} end: the data do not limit it"
        if math.isinf(end.position)
        else f"the {side} end of the interval of {profile.name!r} stops at {end.position:.4g}, on a bound or where "
        "a yield reaches zero"
        for side, end in zip(("lower", "upper"), ends, strict=True)
        if end.at_bound
    )
    return Interval(
        name=profile.name,
        value=profile.estimate,
        lower=ends[0].position,
        upper=ends[1].position,
        cl=cl,
        lower_at_bound=ends[0].at_bound,
        upper_at_bound=ends[1].at_bound,
        warnings=warnings,
    )


def observed_profile(workspace: ProblemSource, name: str | None) -> Profile:
    problem = problem_of(workspace)
    problem.require_data()
    return Profile(problem, problem.free_index(name))


@checks_options
def interval(workspace: ProblemSource, name: str | None = None, *, cl: float = ONE_SIGMA) -> Interval:
    """The range in which -2 ln L, with all other parameters refitted, stays within the chi-squared quantile.

    `name` defaults to the parameter of interest. The coverage is asymptotic, and not assured next to a bound.
    """
    found = interval_of(observed_profile(workspace, name), cl)
    return replace(found, warnings=missing_data(problem_of(workspace)) + found.warnings).announced()

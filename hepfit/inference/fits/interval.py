"""Profile-likelihood intervals."""

import math
from dataclasses import dataclass, replace

from hepfit.inference.fits.derived import profile_of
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
        lower, upper = _end(self.lower, self.lower_at_bound), _end(self.upper, self.upper_at_bound)
        rows = [[self.name, str(self)], ["ends", f"{lower} to {upper}"]]
        if self.sampling:
            errors = f"{number(self.sampling['lower_error'], 2)} and {number(self.sampling['upper_error'], 2)}"
            rows.append(["their errors", f"{errors}, from {self.sampling['toys']:,} toys"])
        return Table(f"{100 * self.cl:.4g}% interval ({self.method})", rows)


def _end(position: float, at_bound: bool) -> str:
    return f"{number(position)} (bound)" if at_bound else number(position)


def _warning(name: str, side: str, position: float) -> str:
    if math.isinf(position):
        return f"the interval of {name!r} has no {side} end: the data do not limit it"
    return (
        f"the {side} end of the interval of {name!r} stops at {position:.4g}, on a bound or where a yield reaches zero"
    )


def interval_of(profile: Profile, cl: float = ONE_SIGMA) -> Interval:
    lower, upper = profile.ends(central_sigmas(cl, profile.problem.scatter_ndof))
    ends = {"lower": lower, "upper": upper}
    return Interval(
        name=profile.name,
        value=profile.estimate,
        lower=lower.position,
        upper=upper.position,
        cl=cl,
        lower_at_bound=lower.at_bound,
        upper_at_bound=upper.at_bound,
        warnings=tuple(_warning(profile.name, side, end.position) for side, end in ends.items() if end.at_bound),
    )


@checks_options
def interval(workspace: ProblemSource, name: str | None = None, *, cl: float = ONE_SIGMA) -> Interval:
    """The range in which -2 ln L, with all other parameters refitted, stays within the chi-squared quantile.

    `name` is a parameter, by default the one of interest, or a formula such as "a / b". The coverage is asymptotic,
    and not assured next to a bound.
    """
    problem = problem_of(workspace)
    problem.require_data()
    found = interval_of(profile_of(problem, name), cl)
    return replace(found, warnings=missing_data(problem) + found.warnings).announced()

"""The profile-likelihood test statistics themselves."""

import math
from dataclasses import dataclass

from hepfit.errors import HepfitError, choose
from hepfit.inference.fits.profile import Profile
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0, q_mu
from hepfit.likelihood.problem import ProblemSource
from hepfit.model.histogram import finite
from hepfit.options import checks_options
from hepfit.results import Result, Table, number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodRatio(Result):
    poi: str
    value: float
    """The value under test."""
    kind: str
    estimate: float
    """The best fit that the ratio is taken to."""
    observed: float

    def _table(self) -> Table:
        rows = [[self.kind, number(self.observed)], [f"best {self.poi}", number(self.estimate)]]
        return Table(f"Likelihood ratio at {self.poi} = {self.value:g}", rows)


@checks_options
def likelihood_ratio(
    workspace: ProblemSource, value: float = 0.0, kind: str = "t_mu", *, poi: str | None = None
) -> LikelihoodRatio:
    """-2 ln L(value) / L(best) on the data, with all other parameters fitted in both.

    | `kind`    | The best fit lies in          | It is set to 0 where     |
    |-----------|-------------------------------|--------------------------|
    | `t_mu`    | the parameter's bounds        |                          |
    | `q0`      | [0, inf); the value must be 0 | there is a deficit       |
    | `q_mu`    | wherever yields are positive  | the best fit is higher   |
    | `q_tilde` | [0, inf)                      | the best fit is higher   |
    """
    choose("kind", kind, ("t_mu", "q0", "q_mu", "q_tilde"))
    hypotheses = Hypotheses(workspace, poi)
    value = finite(value, "the value to test")
    problem, index = hypotheses.problem, hypotheses.index
    if not problem.is_complete:
        raise HepfitError("there is no observed statistic: the workspace is blinded or has no data")
    if kind == "q0" and value != 0:
        raise HepfitError(f"q0 tests the value 0, not {value:g}; use q_tilde or t_mu")
    if kind == "t_mu":
        profile = Profile(problem, index)
        observed = profile.rise(value)
    elif kind == "q0":
        profile = hypotheses.observed
        observed = q0(profile)
    elif kind == "q_mu":
        profile = Profile(problem.bounding(index, -math.inf, math.inf), index)
        observed = q_mu(profile, value)
    else:
        profile = hypotheses.observed
        observed = q_mu(profile, value)
    return LikelihoodRatio(poi=profile.name, value=value, kind=kind, estimate=profile.estimate, observed=observed)

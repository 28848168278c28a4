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
    """The result of `likelihood_ratio`: the value of a test statistic on the data."""

    poi: str
    """The name of the parameter that was tested."""
    value: float
    """The value that was tested."""
    kind: str
    """The statistic: `"t_mu"`, `"q0"`, `"q_mu"` or `"q_tilde"`."""
    estimate: float
    """The best-fit value that the tested one is compared with."""
    observed: float
    """The statistic on the data."""

    def _table(self) -> Table:
        rows = [[self.kind, number(self.observed)], [f"best {self.poi}", number(self.estimate)]]
        return Table(f"Likelihood ratio at {self.poi} = {self.value:g}", rows)


@checks_options
def likelihood_ratio(
    workspace: ProblemSource, value: float = 0.0, kind: str = "t_mu", *, poi: str | None = None
) -> LikelihoodRatio:
    """Compute a test statistic on the data, without turning it into a p-value.

    The statistic is -2 ln (L(value) / L(best fit)), with all other parameters fitted in both likelihoods. Its four
    kinds differ in where the best fit may lie, and in when they are set to zero:

    | `kind`    | The best fit lies                | The statistic is set to 0 where |
    |-----------|----------------------------------|---------------------------------|
    | `t_mu`    | within the parameter's bounds    | (never)                         |
    | `q0`      | at or above 0                    | the data show a deficit         |
    | `q_mu`    | wherever the yields are positive | the best fit is above `value`   |
    | `q_tilde` | at or above 0                    | the best fit is above `value`   |

    Args:
        workspace: the model with all its data. An envelope or a fit is accepted too.
        value: the value to test. For `q0` it must be 0.
        kind: one of the four statistics above.
        poi: the parameter to test. By default it is the workspace's parameter of interest.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[20], background=[100])
        >>> round(hepfit.likelihood_ratio(ws, 0, "q0").observed, 2)
        8.21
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

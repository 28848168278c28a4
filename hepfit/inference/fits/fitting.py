"""The fit of whatever a user passes: blinded or not, one model or an envelope."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from hepfit.errors import listing
from hepfit.execution.run import RunOptions
from hepfit.inference.fits.envelope import envelope_fit
from hepfit.inference.fits.fit import Fit, fit_of
from hepfit.inference.fits.profile import missing_data
from hepfit.inference.toys import seed_of
from hepfit.likelihood.envelope import EnvelopeLikelihood
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.options import checks_options


@checks_options
def fit(workspace: ProblemSource, *, rng: Any = None, **run: Unpack[RunOptions]) -> Fit:
    """Find the parameter values that describe the data best, with their errors and the goodness of fit.

    All free parameters are fitted by maximum likelihood. Where the model can have several minima, the lowest is
    searched for. A fit that fails raises no error: its `valid` is false, and its `reason` says why.

    A blinded workspace is fitted in its remaining bins, and a parameter that acts on none of them is held fixed.

    Args:
        workspace: the model and its data. An envelope or an earlier fit is accepted too.
        rng: a seed or a numpy generator, for the toys that the goodness of fit may need. By default the seed is 0.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[20], background=[100])
        >>> result = hepfit.fit(ws)
        >>> round(result["mu"].value, 2), round(result["mu"].error, 2)
        (1.5, 0.57)
    """
    if isinstance(workspace, Fit) and not workspace.is_of_workspace:
        return workspace.announced()
    return fit_to_data(problem_of(workspace), seed_of(rng), **run).announced()


def fit_to_data(problem: Problem, seed: int = 0, **run: Unpack[RunOptions]) -> Fit:
    """The fit to the data that there are, without issuing its warnings."""
    problem.require_data()
    notes, unseen = missing_data(problem), _unseen(problem)
    if unseen:
        notes += (f"they say nothing of {listing(problem.names[i] for i in unseen)}, which the fit holds",)
    if isinstance(problem.likelihood, EnvelopeLikelihood):
        found: Fit = envelope_fit(problem.holding(*unseen), seed, **run)
    else:
        found = fit_of(problem.holding(*unseen), seed, **run)
    if found.problem is problem and not notes:
        return found
    return replace(found, warnings=notes + found.warnings, _problem=problem)


def _unseen(problem: Problem) -> list[int]:
    """The free parameters that act only on bins without data."""
    if problem.is_complete:
        return []
    idle_on_data = problem.likelihood.idle(problem.start, ~np.isnan(problem.counts))
    idle_anyway = problem.likelihood.idle(problem.start, np.ones_like(problem.left_out))
    return [index for index in idle_on_data if index not in idle_anyway and not problem.bounds.held[index]]

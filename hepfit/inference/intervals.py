"""The interval that a user asks for: the profile's, or at very low counts Feldman and Cousins's."""

import math
from dataclasses import replace
from typing import Unpack

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.execution.run import RunOptions
from hepfit.inference.fits.derived import profile_of
from hepfit.inference.fits.interval import Interval, interval_of
from hepfit.inference.fits.profile import Profile, missing_data
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator
from hepfit.inference.hypothesis_tests.calculators.choice import ENOUGH_EVENTS
from hepfit.inference.hypothesis_tests.calculators.evidence import evidence_between, evidence_of
from hepfit.inference.hypothesis_tests.feldman_cousins import unified_interval
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.normal import ONE_SIGMA
from hepfit.inference.toys import Seed, seed_of
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.options import checks_options
from hepfit.results import Array

INTERVAL_METHODS = ("auto", "profile", "feldman_cousins")
FEW_EVENTS = 5.0
"""With fewer effective events, a profile interval can cover far less often than it claims."""
ROUNDING = 1e-6


@checks_options
def interval(
    workspace: ProblemSource,
    name: str | None = None,
    *,
    cl: float = ONE_SIGMA,
    method: str = "auto",
    rng: Seed = None,
    **run: Unpack[RunOptions],
) -> Interval:
    """Find the confidence interval of a parameter, or of a formula of parameters.

    The profile interval is the range in which -2 ln L, with all other parameters fitted again, stays within the
    chi-squared quantile of its minimum. It holds the true value as often as it claims only with enough events, and away
    from a bound. A Feldman-Cousins interval covers at any count. It stays within any stated bounds, keeps a parameter
    of interest at or above zero, and is always one piece.

    Args:
        workspace: the model and its data. An envelope or a fit is accepted too.
        name: a parameter, or a formula such as `"a / b"`. By default it is the parameter of interest.
        cl: the confidence level. The default is one sigma, 68.27%.
        method: `"profile"`, `"feldman_cousins"` (not for a formula) or `"auto"`. The last takes Feldman-Cousins for a
            signal strength whose test rests on under 5 effective events, and otherwise the profile.
        rng: a seed or a numpy generator, for any Feldman-Cousins toys. By default the seed is 0.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[20], background=[100])
        >>> result = hepfit.interval(ws, cl=0.95)
        >>> round(result.lower, 2), round(result.upper, 2), result.method
        (0.45, 2.68, 'profile')
    """
    choose("method", method, INTERVAL_METHODS)
    seed = seed_of(rng)
    problem = problem_of(workspace)
    problem.require_data()
    profile = profile_of(problem, name)
    found = interval_of(profile, cl)
    if method == "feldman_cousins":
        found = _feldman_cousins(problem, found, seed, run)
    elif method == "auto":
        found = _chosen(problem, profile, found, seed, run)
    return replace(found, warnings=missing_data(problem) + found.warnings).announced()


def _feldman_cousins(problem: Problem, profiled: Interval, seed: int, run: RunOptions) -> Interval:
    """Within the parameter's stated bounds, and with the profile interval beside it."""
    name = profiled.name
    if name not in problem.index:
        raise HepfitError(f"a Feldman-Cousins interval is of a parameter, which {name!r} is not; use method='profile'")
    index = problem.index[name]
    lower, upper = problem.bounds.lower[index], problem.bounds.upper[index]
    if name in problem.pois and lower < 0 < upper:
        problem = problem.bounding(index, 0.0, upper)
    calculator = Calculator(problem, poi=name, rng=seed, **run)
    calculator.hypotheses = Hypotheses(problem, name, own_bounds=True)
    return replace(unified_interval(calculator, profiled.cl), profile=profiled)


def _chosen(problem: Problem, profile: Profile, profiled: Interval, seed: int, run: RunOptions) -> Interval:
    """The profile interval, unless it is of a signal strength at very low counts."""
    if profiled.name not in problem.pois or profiled.name not in problem.index or math.isinf(profiled.upper):
        return profiled
    with_data = problem.only(~np.isnan(problem.counts))
    try:
        if _fitted_events(profile, profiled) >= ENOUGH_EVENTS or not _is_signal_strength(profile):
            return profiled
        events = evidence_of(Hypotheses(with_data, profiled.name)).events
    except HepfitError:  # the model has no expected counts, or no test of a signal
        return profiled
    if events >= FEW_EVENTS:
        return profiled

    reason = f"the result rests on about {events:.2g} effective events, and the profile needs {FEW_EVENTS:g}"
    try:
        return replace(_feldman_cousins(with_data, profiled, seed, run), reason=reason)
    except HepfitError as error:
        warning = f"{reason}, so it may cover too little; there is no Feldman-Cousins interval, since {error}"
        return replace(profiled, warnings=(*profiled.warnings, warning))


def _fitted_events(profile: Profile, profiled: Interval) -> float:
    """The effective events that tell the best fit from the interval's upper end.

    Where these are many both methods agree, and the fits that a test of the background needs can be spared.
    """
    problem = profile.problem
    at_best = np.where(np.isnan(problem.data.values), np.nan, problem.mean(profile.best.point))
    evidence = evidence_between(problem, at_best, profile.at(profiled.upper))
    return evidence.events if evidence.variance else 0.0


def _is_signal_strength(profile: Profile) -> bool:
    """Whether the parameter adds events in proportion to its value, which a mass or a coupling does not."""
    problem = profile.problem
    step = max(profile.estimate, profile.error)

    def prediction(value: float) -> Array:
        return np.nan_to_num(problem.asimov(problem.start_with(profile.index, value)).bins)

    with np.errstate(over="ignore", invalid="ignore"):  # an exponent's step may be huge
        background = prediction(0.0)
        signal = prediction(step) - background
        excess = prediction(2 * step) - background - 2 * signal
        return bool(signal.sum() > 0 and np.all(np.abs(excess) <= ROUNDING * signal.max()))

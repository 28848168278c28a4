"""The true parameters from which a model's toys are drawn: fitted, given or sampled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.model.histogram import finite
from hepfit.results import Array

COVARIANCE, OTHERS = "covariance", "*"
MOST_ROUNDS = 100
"""Of drawing from a covariance, until enough points lie within the bounds."""


def rules_by_model(truth: Any, problems: Mapping[str, Problem]) -> dict[str, dict[str, Any]]:
    """`truth=` as each model's rules by parameter. A model's own rules come before those for all."""

    def spelt_out(rules: Any) -> Any:
        return {OTHERS: COVARIANCE} if isinstance(rules, str) and rules == COVARIANCE else rules

    truth = {} if truth is None else spelt_out(truth)
    if not isinstance(truth, Mapping):
        raise HepfitError(f"truth is like {{'mu': 1}}, {{model: {{'mu': 1}}}} or {COVARIANCE!r}, not {truth!r:.60}")
    own = {key: spelt_out(v) for key, v in truth.items() if key != OTHERS and isinstance(spelt_out(v), Mapping)}
    for model in own:
        choose("model in truth", model, problems)
        for name in own[model]:
            choose(f"parameter of model {model!r} in truth", name, [*problems[model].names, OTHERS])
    common = {name: rule for name, rule in truth.items() if name not in own}
    for name in common:
        choose("parameter in truth", name, [*(n for problem in problems.values() for n in problem.names), OTHERS])
    return {
        model: {n: rule for n, rule in common.items() if n in (*problem.names, OTHERS)} | dict(own.get(model, {}))
        for model, problem in problems.items()
    }


def true_points(problem: Problem, rules: Mapping[str, Any], toys: int, rng: np.random.Generator) -> Array:
    """One line of parameters, or one for each toy if any is sampled.

    Those without a rule are fitted to the data, with the others held at their value or the mean of their samples.
    """
    given = {
        problem.index[name]: _values(name, rule, toys, rng) for name, rule in sorted(rules.items()) if name != OTHERS
    }
    centre = problem.start.copy()
    for index, values in given.items():
        centre[index] = values.mean()
        lower, upper = problem.parameters[index].bounds
        if not problem.bounds.held[index] and not lower <= values.min() <= values.max() <= upper:
            raise HepfitError(
                f"the truth of {problem.names[index]!r} goes outside its bounds [{lower:g}, {upper:g}]; change either"
            )
    varied = OTHERS in rules
    if varied and not (isinstance(rules[OTHERS], str) and rules[OTHERS] == COVARIANCE):
        raise HepfitError(f"the truth of {OTHERS!r}, the other parameters, can only be {COVARIANCE!r}")
    points = centre[None]
    if problem.has_data or varied:
        data = problem.data if problem.has_data else problem.asimov(centre)
        fit = problem.holding(*given).with_data(data).minimise(centre, errors=varied)
        fit.required("the fit that gives the true parameters (see truth=)")
        points = _scattered(problem, fit, toys, rng) if varied else fit.point[None]
    points = np.array(np.broadcast_to(points, (max(map(len, (points, *given.values()))), len(centre))))
    for index, values in given.items():
        points[:, index] = values
    return points


def _values(name: str, rule: Any, toys: int, rng: np.random.Generator) -> Array:
    what = f"the truth of {name!r}"
    if hasattr(rule, "rvs"):
        values = np.asarray(rule.rvs(size=toys, random_state=rng), dtype=float)
        if values.shape != (toys,) or not np.isfinite(values).all():
            raise HepfitError(f"{what} must be a distribution of one finite number, such as scipy.stats.norm(1, 0.1)")
        return values
    if isinstance(rule, list | tuple):
        if len(rule) != 2 or finite(rule[0], what) > finite(rule[1], what):
            raise HepfitError(f"{what} must be a range (lower, upper), not {rule!r:.60}")
        return rng.uniform(rule[0], rule[1], toys)
    return np.array([finite(rule, what)])


def _scattered(problem: Problem, fit: Minimum, toys: int, rng: np.random.Generator) -> Array:
    """Points from the Gaussian of a fit's covariance, cut off at the bounds."""
    if fit.degenerate or fit.inverse is None:
        names = listing(problem.names[index] for index in fit.degenerate)
        raise HepfitError(f"the data do not determine {names}, so there is no covariance to sample; give their truth")
    errors = np.sqrt(fit.inverse.variances)
    units = np.where(errors > 0, errors, 1.0)
    correlation = fit.inverse.matrix / np.outer(units, units)
    kept = np.empty((0, len(errors)))
    for _ in range(MOST_ROUNDS):
        points = fit.point + errors * rng.multivariate_normal(0 * errors, correlation, toys, check_valid="ignore")
        kept = np.concatenate([kept, points[(problem.bounds.inside(points) == points).all(axis=1)]])
        if len(kept) >= toys:
            return kept[:toys]
    raise HepfitError("nearly all of the fit's covariance lies outside the bounds; give ranges in truth instead")

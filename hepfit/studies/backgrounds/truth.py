"""The true parameters from which a model's toys are drawn: fitted, given or sampled."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from hepfit.errors import HepfitError, choose, listing
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem
from hepfit.model.histogram import finite
from hepfit.results import Array

COVARIANCE = "covariance"
OTHERS = "*"
"""Stands for the parameters that have no rule of their own."""
MOST_ROUNDS = 100
"""Of drawing from a covariance, until enough points lie within the bounds."""

Rules = dict[str, object]
"""By parameter: a number, a range, or a distribution."""


@runtime_checkable
class RandomVariable(Protocol):
    """A distribution, such as those of scipy.stats."""

    def rvs(self, *, size: int, random_state: np.random.Generator) -> ArrayLike: ...


def _is_covariance(rule: object) -> bool:
    return isinstance(rule, str) and rule == COVARIANCE


def rules_by_model(truth: object, problems: Mapping[str, Problem]) -> dict[str, Rules]:
    """`truth=` as each model's rules. A model's own rules come before those for all."""
    if truth is None:
        truth = {}
    if _is_covariance(truth):
        truth = {OTHERS: COVARIANCE}
    if not isinstance(truth, Mapping):
        raise HepfitError(f"truth is like {{'mu': 1}}, {{model: {{'mu': 1}}}} or {COVARIANCE!r}, not {truth!r:.60}")

    own: dict[str, Rules] = {}
    common: Rules = {}
    for key, value in truth.items():
        if key != OTHERS and _is_covariance(value):
            own[key] = {OTHERS: COVARIANCE}
        elif key != OTHERS and isinstance(value, Mapping):
            own[key] = dict(value)
        else:
            common[key] = value

    for model, rules in own.items():
        choose("model in truth", model, problems)
        for name in rules:
            choose(f"parameter of model {model!r} in truth", name, [*problems[model].names, OTHERS])
    all_names: list[str] = []
    for problem in problems.values():
        all_names += problem.names
    for name in common:
        choose("parameter in truth", name, [*all_names, OTHERS])

    by_model = {}
    for model, problem in problems.items():
        applicable = {name: rule for name, rule in common.items() if name == OTHERS or name in problem.names}
        by_model[model] = applicable | own.get(model, {})
    return by_model


def true_points(problem: Problem, rules: Rules, toys: int, rng: np.random.Generator) -> Array:
    """One line of parameters, or one for each toy if any is sampled.

    Those without a rule are fitted to the data, with the others held at their value or the mean of their samples.
    """
    given: dict[int, Array] = {}
    for name in sorted(rules):
        if name != OTHERS:
            given[problem.index[name]] = _values(name, rules[name], toys, rng)
    centre = problem.start.copy()
    for index, values in given.items():
        centre[index] = values.mean()
        lower, upper = problem.parameters[index].bounds
        if not problem.bounds.held[index] and not lower <= values.min() <= values.max() <= upper:
            raise HepfitError(
                f"the truth of {problem.names[index]!r} goes outside its bounds [{lower:g}, {upper:g}]; change either"
            )
    samples_others = OTHERS in rules
    if samples_others and not _is_covariance(rules[OTHERS]):
        raise HepfitError(f"the truth of {OTHERS!r}, the other parameters, can only be {COVARIANCE!r}")

    points = np.array([centre])
    if problem.has_data or samples_others:
        data = problem.data if problem.has_data else problem.asimov(centre)
        fit = problem.holding(*given).with_data(data).minimise(centre, errors=samples_others)
        fit.required("the fit that gives the true parameters (see truth=)")
        points = _scattered(problem, fit, toys, rng) if samples_others else np.array([fit.point])
    if not samples_others and any(len(values) > 1 for values in given.values()):
        points = np.array(np.broadcast_to(points, (toys, len(centre))))
    for index, values in given.items():
        points[:, index] = values
    return points


def _values(name: str, rule: object, toys: int, rng: np.random.Generator) -> Array:
    """A value for each toy, or one for all."""
    what = f"the truth of {name!r}"
    if isinstance(rule, RandomVariable):
        values = np.asarray(rule.rvs(size=toys, random_state=rng), dtype=float)
        if values.shape != (toys,) or not np.isfinite(values).all():
            raise HepfitError(f"{what} must be a distribution of one finite number, such as scipy.stats.norm(1, 0.1)")
        return values
    if isinstance(rule, list | tuple):
        if len(rule) != 2 or finite(rule[0], what) > finite(rule[1], what):
            raise HepfitError(f"{what} must be a range (lower, upper), not {rule!r:.60}")
        lower, upper = rule
        return rng.uniform(lower, upper, toys)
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
        pulls = rng.multivariate_normal(np.zeros(len(errors)), correlation, toys, check_valid="ignore")
        points = fit.point + errors * pulls
        is_within_bounds = (problem.bounds.inside(points) == points).all(axis=1)
        kept = np.concatenate([kept, points[is_within_bounds]])
        if len(kept) >= toys:
            return kept[:toys]
    raise HepfitError("nearly all of the fit's covariance lies outside the bounds; give ranges in truth instead")

"""Toys from each of several models, fitted with all of them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.execution.progress import QUIET_SECONDS
from hepfit.execution.run import Run
from hepfit.inference.common_toys import Problems, View, common_toy
from hepfit.inference.toys import Toys, run_toys
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

STREAM = 2000
"""Apart from the streams of tests and of the look-elsewhere effect."""
BLOCK_ENLARGEMENT = 10
"""A block's fits are made model by model, so a large block spends less of its time outside the kernel."""
FIT_TOLERANCE = 1e-6
"""A free fit whose -2 ln L is this much above the held fit's has found a local minimum."""


class ToyFits(NamedTuple):
    """What the fits of toys give. A failed fit is NaN; an impossible toy, infinite."""

    free: Array
    """-2 ln L at the best fit."""
    held: Array
    """-2 ln L at the true strength."""
    residuals: Array
    """The fitted strength less the true one."""
    errors: Array
    """The strength's error, where the kind of pull needs one."""


class CrossFits(NamedTuple):
    fits: ToyFits
    """By generating model, toy and fitted model."""
    events: Array
    """By generating model and toy."""

    def of(self, generated: int, fitted: list[int]) -> ToyFits:
        """One model's toys as some models fit them, by toy and fitted model."""
        return ToyFits._make(numbers[generated][:, fitted] for numbers in self.fits)


class _Fitter(NamedTuple):
    """One model's fits of another's toys."""

    view: View
    poi: int | None
    """`None` where the model does not measure the signal strength."""
    free_start: Array
    held_start: Array

    def fits(self, problem: Problem, toys: Array, strengths: Array, pull: str) -> ToyFits:
        likelihood, bounds = problem.likelihood, problem.bounds
        data = problem.pseudo_data(self.view.of(toys))
        missing = np.full(len(toys), np.nan)
        if self.poi is None:
            _, free = likelihood.minimise_many(bounds, self.free_start, data, self.free_start)
            return ToyFits(free, held=missing, residuals=missing, errors=missing)

        starts = np.tile(self.held_start, (len(toys), 1))
        starts[:, self.poi] = strengths
        held_points, held = likelihood.minimise_many(bounds.holding(self.poi), starts, data, self.held_start)
        is_forbidden = (starts[:, self.poi] < bounds.lower[self.poi]) | (starts[:, self.poi] > bounds.upper[self.poi])
        held[is_forbidden] = np.inf

        # Each toy's free fit starts as far from the mean toy's as its held fit ended.
        has_held_fit = np.isfinite(held)
        shifts = np.where(has_held_fit[:, None], held_points - self.held_start, 0.0)
        best, free = likelihood.minimise_many(bounds, shifts + self.free_start, data, self.free_start)
        retry = has_held_fit & (np.isnan(free) | (free > held + FIT_TOLERANCE))
        if retry.any():
            best[retry], free[retry] = likelihood.minimise_many(
                bounds, held_points[retry], data[retry], self.held_start
            )

        errors = missing.copy()
        if pull != "profile":
            for toy in np.flatnonzero(np.isfinite(free)):
                seen = data[toy] if pull == "hessian" else problem.asimov(best[toy])
                inverse = likelihood.minimise(bounds, best[toy], seen, errors=True).inverse
                if inverse is not None:
                    errors[toy] = np.sqrt(inverse.variances[self.poi])
        return ToyFits(free, held, best[:, self.poi] - strengths, errors)


def _fitter(problem: Problem, view: View, mean: Array, start: Array, poi: str | None, strength: float) -> _Fitter:
    """With starts from the model's fits to the mean toy."""
    mean_toy = problem.pseudo_data(view.of(mean))

    def fitted(start: Array, *held: int) -> Array:
        fit = problem.holding(*held).with_data(mean_toy).minimise(start)
        return start if fit.failure else fit.point

    start = np.where(problem.bounds.held, problem.start, start)
    if poi is None or not measures(problem, poi):
        start = fitted(start)
        return _Fitter(view, poi=None, free_start=start, held_start=start)
    index = problem.index[poi]
    start[index] = strength
    held_start = fitted(start, index)
    return _Fitter(view, poi=index, free_start=fitted(held_start), held_start=held_start)


def measures(problem: Problem, poi: str | None) -> bool:
    """Whether the model has this parameter, and leaves it free."""
    return poi is not None and poi in problem.index and not problem.bounds.held[problem.index[poi]]


def _means(problem: Problem, points: Array) -> Array:
    """The mean data at each of these true points."""
    means = np.array([problem.mean(point) for point in points])
    informative = problem.informative()
    is_finite = np.isfinite(means[:, informative]).all(axis=1)
    if not is_finite.all():
        raise HepfitError(f"the true parameters {points[np.argmin(is_finite)]} predict nothing finite; change truth")

    # `mean` takes a negative yield to zero. The likelihood tells it from a true zero, by refusing the point.
    has_empty_bin = (means[:, : problem.likelihood.bins] == 0).any(axis=1)
    every_parameter = range(len(problem.names))
    for point, mean in zip(points[has_empty_bin], means[has_empty_bin], strict=True):
        all_held = problem.holding(*every_parameter).with_data(problem.pseudo_data(mean))
        if all_held.minimise(point).failure:
            raise HepfitError(f"the true parameters {point} predict a negative yield; change truth")
    return np.where(informative, means, np.nan)


class _FitPlan(NamedTuple):
    """How one block of toys is fitted."""

    fitters: tuple[_Fitter, ...]
    pull: str
    strengths: Array
    """The true one of each toy, or of all."""


def _all_fits(problems: Problems, plan: _FitPlan, toys: Array) -> Array:
    """A line for each toy: its events, then the fields of each model's `ToyFits`."""
    first = problems.each[0]
    columns = [first.events_in(toys[:, : first.likelihood.bins])]
    for problem, fitter in zip(problems.each, plan.fitters, strict=True):
        columns.extend(fitter.fits(problem, toys, plan.strengths, plan.pull))
    return np.column_stack(columns)


def _unpacked(lines: Array, models: int, toys: int) -> CrossFits:
    """From the lines of `_all_fits`, for each model's toys in turn."""
    lines.flags.writeable = False
    events = lines[:, 0].reshape(models, toys)
    numbers = lines[:, 1:].reshape(models, toys, models, len(ToyFits._fields))
    numbers.flags.writeable = False
    return CrossFits(ToyFits._make(np.moveaxis(numbers, -1, 0)), events)


def cross_fits(
    models: Mapping[str, Problem],
    truths: Mapping[str, Array],
    poi: str | None,
    pull: str,
    toys: int,
    seed: int,
    run: Run,
) -> CrossFits:
    """`truths` has each model's true points: one, or one for each toy. A model without the `poi` has it at 0."""
    problems = Problems(tuple(models.values()))
    effort = 0.0
    for problem in problems.each:
        fits_per_toy = 2 if measures(problem, poi) else 1
        effort += fits_per_toy * problem.effort
    # Auxiliary data are matched about their observed values, so a shared parameter has one truth, the source's.
    observed = [np.where(problem.informative(), problem.data.values, np.nan) for problem in problems.each]

    tasks = []
    for source, (name, problem) in enumerate(models.items()):
        points = truths[name]
        with located(f"model {name!r}"):
            own_means = _means(problem, points)
        strengths = np.zeros(len(points))
        if poi is not None and poi in problem.index:
            strengths = points[:, problem.index[poi]]

        # A common toy begins with the source's own data.
        distribution, mean_toy, views = common_toy(problems.each, observed, source)
        own = slice(own_means.shape[1])
        mean_toy[own] = own_means.mean(axis=0)
        means = np.tile(mean_toy, (len(points), 1))
        means[:, own] = own_means

        fitters = []
        for fitted, view, its_truths in zip(problems.each, views, truths.values(), strict=True):
            fitters.append(_fitter(fitted, view, mean_toy, its_truths.mean(axis=0), poi, float(strengths.mean())))
        stream = Toys(distribution, means, seed, (STREAM, source), effort / BLOCK_ENLARGEMENT)
        for task in stream.tasks(_all_fits, None, toys):
            plan = _FitPlan(tuple(fitters), pull, task.block.part_of(strengths))
            tasks.append(task._replace(argument=plan))

    seconds = len(models) * toys * effort
    if seconds > QUIET_SECONDS:
        run.announce(f"{toys:,} toys from each of {len(models)} models, fitted with all", seconds)
    lines = np.concatenate(run_toys(tasks, problems, run, "recovery toys"))
    return _unpacked(lines, len(models), toys)

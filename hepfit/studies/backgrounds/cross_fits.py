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


class CrossFits(NamedTuple):
    """The table, by generating model, toy and fitted model. A failed fit is NaN; an impossible toy, infinite."""

    free: Array
    """-2 ln L at the best fit."""
    held: Array
    """-2 ln L at the true strength."""
    residuals: Array
    """The fitted strength less the true one."""
    errors: Array
    """The strength's error, where the kind of pull needs one."""
    events: Array
    """By generating model and toy."""


class _Fitter(NamedTuple):
    """One model's fits of another's toys."""

    view: View
    poi: int
    """-1 where the model does not measure the signal strength."""
    free_start: Array
    held_start: Array

    def fits(self, problem: Problem, toys: Array, strengths: Array, pull: str) -> tuple[Array, ...]:
        data, bounds, missing = problem.pseudo_data(self.view.of(toys)), problem.bounds, np.full(len(toys), np.nan)
        if self.poi < 0:
            return (
                problem.likelihood.minimise_many(bounds, self.free_start, data, self.free_start)[1],
                missing,
                missing,
                missing,
            )
        starts = np.tile(self.held_start, (len(toys), 1))
        starts[:, self.poi] = strengths
        points, held = problem.likelihood.minimise_many(bounds.holding(self.poi), starts, data, self.held_start)
        held[(starts[:, self.poi] < bounds.lower[self.poi]) | (starts[:, self.poi] > bounds.upper[self.poi])] = np.inf
        starts = np.where(np.isfinite(held)[:, None], points - self.held_start, 0.0) + self.free_start
        best, free = problem.likelihood.minimise_many(bounds, starts, data, self.free_start)
        if (again := np.isfinite(held) & ~(free <= held + 1e-6)).any():  # failed, or a local minimum
            best[again], free[again] = problem.likelihood.minimise_many(
                bounds, points[again], data[again], self.held_start
            )
        errors = missing
        for line in np.flatnonzero(np.isfinite(free)) if pull != "profile" else ():
            seen = data[line] if pull == "hessian" else problem.asimov(best[line])
            if inverse := problem.likelihood.minimise(bounds, best[line], seen, errors=True).inverse:
                errors[line] = np.sqrt(inverse.variances[self.poi])
        return free, held, best[:, self.poi] - strengths, errors


def _fitter(problem: Problem, view: View, mean: Array, start: Array, poi: str | None, strength: float) -> _Fitter:
    """With starts from the model's fits to the mean toy."""

    def fitted(start: Array, *held: int) -> Array:
        fit = problem.holding(*held).with_data(problem.pseudo_data(view.of(mean))).minimise(start)
        return start if fit.failure else fit.point

    start = np.where(problem.bounds.held, problem.start, start)
    if poi is None or not measures(problem, poi):
        start = fitted(start)
        return _Fitter(view, -1, start, start)
    index = problem.index[poi]
    start[index] = strength
    start = fitted(start, index)
    return _Fitter(view, index, fitted(start), start)


def measures(problem: Problem, poi: str | None) -> bool:
    return poi is not None and poi in problem.index and not problem.bounds.held[problem.index[poi]]


def _means(problem: Problem, points: Array) -> Array:
    """The mean data at each of these true points."""
    means = np.array([problem.mean(point) for point in points])
    bins = problem.likelihood.bins
    for line in np.flatnonzero(~np.isfinite(means[:, problem.informative()]).all(axis=1)):
        raise HepfitError(f"the true parameters {points[line]} predict nothing finite; change truth")
    for line in np.flatnonzero((means[:, :bins] == 0).any(axis=1)):  # `asimov` takes a negative yield to zero
        if (
            problem.holding(*range(points.shape[1]))
            .with_data(problem.pseudo_data(means[line]))
            .minimise(points[line])
            .failure
        ):
            raise HepfitError(f"the true parameters {points[line]} predict a negative yield; change truth")
    return np.where(problem.informative(), means, np.nan)


def _all_fits(problems: Problems, argument: tuple[tuple[_Fitter, ...], str, Array], toys: Array) -> Array:
    """A line for each toy: its events, then each model's four numbers."""
    fitters, pull, strengths = argument
    fits = [fitter.fits(problem, toys, strengths, pull) for problem, fitter in zip(problems.each, fitters, strict=True)]
    events = np.nansum(toys[:, : problems.each[0].likelihood.bins], axis=1)
    return np.column_stack([events, *(part for fit in fits for part in fit)])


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
    effort = sum(problem.effort * (1 + measures(problem, poi)) for problem in problems.each)
    # Auxiliary data are matched about their observed values, so a shared parameter has one truth, the source's.
    observed = [np.where(problem.informative(), problem.data.values, np.nan) for problem in problems.each]
    tasks = []
    for source, (name, problem) in enumerate(models.items()):
        points = truths[name]
        with located(f"model {name!r}"):
            means = _means(problem, points)
        strengths = points[:, problem.index[poi]] if poi and poi in problem.index else np.zeros(len(points))
        noise, common, views = common_toy(problems.each, observed, source)
        common[: means.shape[1]] = means.mean(axis=0)
        fitters = tuple(
            _fitter(other, view, common, own.mean(axis=0), poi, float(strengths.mean()))
            for other, view, own in zip(problems.each, views, truths.values(), strict=True)
        )
        lines = np.tile(common, (len(means), 1))
        lines[:, : means.shape[1]] = means
        # A block's fits are made model by model, so a large block spends less of its time outside the kernel.
        stream = Toys(noise, lines, seed, (STREAM, source), effort / 10)
        for task in stream.tasks(_all_fits, None, toys):
            tasks.append(task._replace(argument=(fitters, pull, task.block.part_of(strengths))))
    if (seconds := len(models) * toys * effort) > QUIET_SECONDS:
        run.announce(f"{toys:,} toys from each of {len(models)} models, fitted with all", seconds)
    table = np.concatenate(run_toys(tasks, problems, run, "recovery toys")).reshape(len(models), toys, -1)
    table.flags.writeable = False
    return CrossFits(table[..., 1::4], table[..., 2::4], table[..., 3::4], table[..., 4::4], table[..., 0])

"""What is tested: a statistic, its observed value, and the mean data of the hypotheses."""

import math
from typing import NamedTuple

import numpy as np

from hepfit.errors import FitError
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0, q_mu
from hepfit.likelihood.base import Bounds
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

FAR = 1.5
"""Data this many sigma outside both hypotheses get a source of toys of their own."""


class Ratio(NamedTuple):
    """A profile-likelihood ratio: sign * (-2 ln L(value) / L(best within the bounds))."""

    parameter: int
    value: float
    bounds: Bounds
    sign: float

    def fitted(self, problem: Problem, mean: Array, start: Array) -> Array:
        """The held and the free fit of mean data, from which the fits of data near them start."""
        start = start.copy()
        start[self.parameter] = self.value
        data = problem.pseudo_data(mean)
        held = problem.likelihood.minimise(self.bounds.holding(self.parameter), start, data)
        free = problem.likelihood.minimise(self.bounds, held.point, data)
        return np.array([start if fit.failure else fit.point for fit in (held, free)])

    def of(self, problem: Problem, lines: Array, starts: Array) -> Array:
        """For each line of data; NaN where a fit fails."""
        holding, data = self.bounds.holding(self.parameter), problem.pseudo_data(lines)
        points, held = problem.likelihood.minimise_many(holding, starts[0], data, starts[0])
        shifted = np.where(np.isfinite(held)[:, None], points + starts[1] - starts[0], starts[1])
        best, free = problem.likelihood.minimise_many(self.bounds, shifted, data, starts[1])
        with np.errstate(invalid="ignore"):
            if (higher := free > held + 1e-6).any():  # a local minimum: the held fit is lower
                best[higher], free[higher] = problem.likelihood.minimise_many(
                    self.bounds, points[higher], data[higher], starts[0]
                )
            rise = np.where(best[:, self.parameter] == self.value, 0 * held, np.maximum(held - free, 0.0))
        return self.sign * np.where(held == math.inf, math.inf, rise)


class Linear(NamedTuple):
    """The simple ratio -2 ln L(mu) / L(0), which is offset + slopes . data."""

    slopes: Array
    offset: float

    def fitted(self, problem: Problem, mean: Array, start: Array) -> Array:
        return np.empty(0)

    def of(self, problem: Problem, lines: Array, starts: Array) -> Array:
        values: Array = self.offset + np.einsum("ij,j->i", np.nan_to_num(lines), self.slopes)
        return values


class Trial(NamedTuple):
    """One statistic under the background and under one signal strength. It is large for background-like data."""

    name: str
    value: float
    statistic: Ratio | Linear
    observed: float | None
    means: Array
    """The mean data of the background, of the signal, and of any further sources of toys that fill far tails."""
    points: Array
    """For each of the means, parameters from which to fit it."""


def _trial(
    hypotheses: Hypotheses,
    name: str,
    value: float,
    statistic: Ratio | Linear,
    observed: float | None,
    points: list[Array],
) -> Trial:
    problem = hypotheses.problem
    used = problem.informative()
    means = np.where(used, [problem.mean(point) for point in points], np.nan)
    return Trial(name, value, statistic, observed, means, np.array(points))


def _covering(trial: Trial, problem: Problem, toward: Array, data: Array) -> Trial:
    """With a source of toys that look like these data along the way from the background to a mean, if none does."""
    noise, background = problem.likelihood.noise, trial.means[0]
    slopes = np.clip(noise.natural(toward) - noise.natural(background), -20, 20) * ~np.isnan(background)
    target = float(np.nansum(slopes * data))
    widths = [math.sqrt(slopes**2 @ noise.variances(mean)) for mean in trial.means]
    if any(
        abs(target - np.nansum(slopes * mean)) <= FAR * width for mean, width in zip(trial.means, widths, strict=True)
    ):
        return trial
    means = np.array([*trial.means, noise.tilted(background, slopes, target)])
    return trial._replace(means=means, points=np.array([*trial.points, trial.points[0]]))


def discovery(hypotheses: Hypotheses, value: float = 1.0) -> Trial:
    """-q0, under the background and under this signal strength."""
    problem, profile = hypotheses.problem, hypotheses.observed
    observed = -q0(profile) if hypotheses.has_observed else None
    ratio = Ratio(hypotheses.index, 0.0, hypotheses.bounds, -1.0)
    trial = _trial(hypotheses, "q0", value, ratio, observed, [hypotheses.truth(0.0), hypotheses.truth(value)])
    if observed and math.isfinite(observed):
        # The cheapest way for the background to look like the data: a signal, with the rest refitted to hide it.
        toward = problem.mean(hypotheses.background.at(profile.estimate).point)
        trial = _covering(trial, problem, toward, problem.data.values)
    return trial


def exclusion(hypotheses: Hypotheses, value: float) -> Trial:
    """q-tilde for this signal strength."""
    problem = hypotheses.problem
    observed = q_mu(hypotheses.observed, value) if hypotheses.has_observed else None
    ratio = Ratio(hypotheses.index, value, hypotheses.bounds.bounding(hypotheses.index, 0.0, value), 1.0)
    trial = _trial(hypotheses, "q_tilde", value, ratio, observed, [hypotheses.truth(0.0), hypotheses.truth(value)])
    if observed and hypotheses.observed.estimate == 0:
        trial = _covering(trial, problem, problem.mean(hypotheses.background.at(value).point), problem.data.values)
    return trial


def two_sided(hypotheses: Hypotheses, value: float) -> Trial:
    """t-mu, under this value alone."""
    ratio = Ratio(hypotheses.index, value, hypotheses.bounds, 1.0)
    return _trial(hypotheses, "t_mu", value, ratio, hypotheses.observed.rise(value), [hypotheses.truth(value)])


def simple(hypotheses: Hypotheses, value: float) -> Trial:
    """-2 ln L(value) / L(0), with all other parameters held at their fit at 0, in the hypotheses too."""
    problem, points = hypotheses.problem, [hypotheses.truth(0.0), hypotheses.truth(0.0).copy()]
    points[1][hypotheses.index] = value
    means = np.array([problem.mean(point) for point in points])
    if not np.isfinite(means[:, problem.informative()]).all():
        raise FitError(f"the model predicts nothing finite at {hypotheses.poi} = {value:g}")
    means[:, means[0] == means[1]] = np.nan
    slopes = -2 * np.clip(
        problem.likelihood.noise.natural(means[1]) - problem.likelihood.noise.natural(means[0]), -30, 30
    )
    statistic = Linear(slopes, 2 * float(np.nansum((means[1] - means[0]) / problem.likelihood.noise.widths)))
    observed = float(statistic.of(problem, problem.data.values[None], means)[0]) if hypotheses.has_observed else None
    trial = Trial("simple", value, statistic, observed, means, np.array(points))
    return trial if observed is None else _covering(trial, problem, means[1], problem.data.values)


KINDS = {"discovery": discovery, "exclusion": exclusion, "two_sided": two_sided}

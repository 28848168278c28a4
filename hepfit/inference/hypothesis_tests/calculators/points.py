"""What is tested at one signal strength: a statistic, its observed value, and the mean data of the hypotheses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hepfit.errors import FitError
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL
from hepfit.inference.hypothesis_tests.calculators.statistic import Linear, Ratio
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0, q_mu
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

FAR = 1.5
"""Data this many sigma outside both hypotheses get a source of toys of their own."""
MOST_TILT = 20
MOST_LOG_RATIO = 30
"""These cap the logarithm of a ratio of means, which is infinite where one is zero: for a tilt, and for a statistic."""


@dataclass(frozen=True, eq=False)
class TestPoint:
    """One statistic under the background and under one signal strength. It is large for background-like data."""

    __test__ = False  # for pytest

    name: str
    value: float
    statistic: Ratio | Linear
    observed: float | None
    means: Array
    """The mean data of the background, of the signal, and of any further sources of toys that fill far tails."""
    parameters: Array
    """For each of the means, the values from which to fit it."""

    @property
    def hypothesis_means(self) -> Array:
        """Without the further sources."""
        return self.means[: SIGNAL + 1]


def _profiled(hypotheses: Hypotheses, name: str, value: float, ratio: Ratio, observed: float | None) -> TestPoint:
    truths = np.array([hypotheses.truth(0.0), hypotheses.truth(value)])
    return TestPoint(name, value, ratio, observed, _means(hypotheses.problem, truths), truths)


def _means(problem: Problem, truths: Array) -> Array:
    """The mean data of each set of parameters, and NaN for data that do not bear on the test."""
    means = [problem.mean(truth) for truth in truths]
    return np.where(problem.informative(), means, np.nan)


def _covering_the_data(point: TestPoint, problem: Problem, toward: Array) -> TestPoint:
    """With a source of toys that look like the data along the way from the background to a mean, if none does."""
    noise = problem.likelihood.noise
    background = point.means[BACKGROUND]
    slopes = np.clip(noise.natural(toward) - noise.natural(background), -MOST_TILT, MOST_TILT)
    slopes[np.isnan(background)] = 0.0
    target = float(np.nansum(slopes * problem.data.values))
    for mean in point.means:
        centre = np.nansum(slopes * mean)
        width = math.sqrt(slopes**2 @ noise.variances(mean))
        if abs(target - centre) <= FAR * width:
            return point
    means = np.vstack([point.means, noise.tilted(background, slopes, target)])
    parameters = np.vstack([point.parameters, point.parameters[BACKGROUND]])
    return replace(point, means=means, parameters=parameters)


def _disguised_signal(hypotheses: Hypotheses, value: float) -> Array:
    """The mean data of a signal strength, with the other parameters refitted to look like the background."""
    return hypotheses.problem.mean(hypotheses.background.at(value).point)


def discovery(hypotheses: Hypotheses, value: float = 1.0) -> TestPoint:
    """-q0, under the background and under this signal strength."""
    observed = -q0(hypotheses.observed) if hypotheses.has_observed else None
    ratio = Ratio(hypotheses.index, 0.0, hypotheses.bounds, sign=-1.0)
    point = _profiled(hypotheses, "q0", value, ratio, observed)
    if observed and math.isfinite(observed):
        # This is the cheapest way for the background to look like the data.
        toward = _disguised_signal(hypotheses, hypotheses.observed.estimate)
        return _covering_the_data(point, hypotheses.problem, toward)
    return point


def exclusion(hypotheses: Hypotheses, value: float) -> TestPoint:
    """q-tilde for this signal strength."""
    observed = q_mu(hypotheses.observed, value) if hypotheses.has_observed else None
    bounds = hypotheses.bounds.bounding(hypotheses.index, 0.0, value)
    ratio = Ratio(hypotheses.index, value, bounds, sign=1.0)
    point = _profiled(hypotheses, "q_tilde", value, ratio, observed)
    if observed and hypotheses.observed.estimate == 0:
        return _covering_the_data(point, hypotheses.problem, _disguised_signal(hypotheses, value))
    return point


def two_sided(hypotheses: Hypotheses, value: float) -> TestPoint:
    """t-mu, under this value alone, which takes the place of the background."""
    ratio = Ratio(hypotheses.index, value, hypotheses.bounds, sign=1.0)
    observed = hypotheses.observed.rise(value)
    truths = np.array([hypotheses.truth(value)])
    return TestPoint("t_mu", value, ratio, observed, _means(hypotheses.problem, truths), truths)


def simple(hypotheses: Hypotheses, value: float) -> TestPoint:
    """-2 ln L(value) / L(0), with all other parameters held at their fit at 0, in the hypotheses too."""
    problem = hypotheses.problem
    noise = problem.likelihood.noise
    truths = np.array([hypotheses.truth(0.0), hypotheses.truth(0.0)])
    truths[SIGNAL, hypotheses.index] = value
    means = np.array([problem.mean(truth) for truth in truths])
    if not np.isfinite(means[:, problem.informative()]).all():
        raise FitError(f"the model predicts nothing finite at {hypotheses.poi} = {value:g}")
    unaffected = means[BACKGROUND] == means[SIGNAL]
    means[:, unaffected] = np.nan

    log_ratios = noise.natural(means[SIGNAL]) - noise.natural(means[BACKGROUND])
    signal_events = float(np.nansum((means[SIGNAL] - means[BACKGROUND]) / noise.widths))
    statistic = Linear(slopes=-2 * np.clip(log_ratios, -MOST_LOG_RATIO, MOST_LOG_RATIO), offset=2 * signal_events)
    if not hypotheses.has_observed:
        return TestPoint("simple", value, statistic, None, means, truths)
    (observed,) = statistic.of(problem, np.array([problem.data.values]), means)
    point = TestPoint("simple", value, statistic, float(observed), means, truths)
    return _covering_the_data(point, problem, means[SIGNAL])


KINDS = {"discovery": discovery, "exclusion": exclusion, "two_sided": two_sided}

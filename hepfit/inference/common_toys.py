"""One toy for several models of the same bins, auxiliary data included."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.likelihood.problem import Problem
from hepfit.likelihood.sampling import SamplingDistribution
from hepfit.results import Array


@dataclass(frozen=True)
class Problems:
    """Problems with the same bins, such as that at each mass."""

    each: tuple[Problem, ...]

    @cached_property
    def fingerprint(self) -> str:
        joined = "".join(problem.fingerprint for problem in self.each)
        return hashlib.sha256(joined.encode()).hexdigest()

    @property
    def share_data(self) -> bool:
        return all(np.array_equal(problem.counts, self.each[0].counts, equal_nan=True) for problem in self.each)


class View(NamedTuple):
    """How one model sees a common toy."""

    columns: NDArray[np.intp]
    scales: Array
    offsets: Array

    def of(self, toys: Array) -> Array:
        data: Array = self.offsets + self.scales * toys.take(self.columns, axis=-1)
        return data


class _Datum(NamedTuple):
    """One number of the common toy: its place, and how it is drawn."""

    column: int
    is_count: bool
    width: float
    skew: float
    mean: float


def _identities(problem: Problem) -> list[Hashable]:
    """For each of a problem's data, what that of another problem must have in common with it to be the same."""
    bins, noise = problem.likelihood.bins, problem.likelihood.noise
    identities: list[Hashable] = list(range(bins))
    constrained = [parameter for parameter in problem.parameters if parameter.constraint]
    for column, parameter in enumerate(constrained, start=bins):
        identity: tuple[Hashable, ...] = (parameter.name, parameter.fixed, noise.skews[column])
        if noise.is_count[column]:
            identity += (parameter.constraint,)
        identities.append(identity)
    return identities


def _view(problem: Problem, mean: Array, common: Sequence[_Datum]) -> View:
    """`common` has the common toy's datum for each of the problem's. Gaussian auxiliary data take over its pull."""
    noise = problem.likelihood.noise
    takes_pull = ~noise.is_count
    takes_pull[: problem.likelihood.bins] = False
    common_widths = np.array([datum.width for datum in common])
    common_mean = np.array([datum.mean for datum in common])
    scales = np.divide(noise.widths, common_widths, out=np.ones(len(common)), where=takes_pull)
    offsets = np.where(takes_pull, mean - scales * common_mean, 0.0)
    return View(np.array([datum.column for datum in common]), scales, offsets)


def common_toy(
    problems: Sequence[Problem], means: Sequence[Array], source: int
) -> tuple[SamplingDistribution, Array, list[View]]:
    """The noise and mean of a toy that holds the data of all problems, and each one's view of it.

    The toy begins with the data of the `source`, whose bins all share. Auxiliary data are matched by their parameter's
    name: a Gaussian one keeps its pull where the widths differ, and counts of different samples are independent.
    """
    others = [index for index in range(len(problems)) if index != source]
    data: dict[Hashable, _Datum] = {}
    views = {}
    for index in [source, *others]:
        problem, mean = problems[index], means[index]
        noise = problem.likelihood.noise
        identities = _identities(problem)
        for own, identity in enumerate(identities):
            if identity not in data:
                data[identity] = _Datum(len(data), noise.is_count[own], noise.widths[own], noise.skews[own], mean[own])
        views[index] = _view(problem, mean, [data[identity] for identity in identities])

    distribution = SamplingDistribution(
        is_count=np.array([datum.is_count for datum in data.values()]),
        widths=np.array([datum.width for datum in data.values()]),
        skews=np.array([datum.skew for datum in data.values()]),
    )
    common_mean = np.array([datum.mean for datum in data.values()])
    return distribution, common_mean, [views[index] for index in range(len(problems))]

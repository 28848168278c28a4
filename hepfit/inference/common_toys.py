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
        return hashlib.sha256("".join(problem.fingerprint for problem in self.each).encode()).hexdigest()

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


def common_toy(
    problems: Sequence[Problem], means: Sequence[Array], source: int
) -> tuple[SamplingDistribution, Array, list[View]]:
    """The noise and mean of a toy that holds the data of all problems, and each one's view of it.

    The toy begins with the data of the `source`, whose bins all share. Auxiliary data are matched by their parameter's
    name: a Gaussian one keeps its pull where the widths differ, and counts of different samples are independent.
    """
    shared: dict[Hashable, int] = {}
    data: list[tuple[bool, float, float, float]] = []
    views = {}
    for index in sorted(range(len(problems)), key=lambda index: index != source):
        problem, mean = problems[index], means[index]
        rows, (is_count, widths, skews) = problem.likelihood.bins, problem.likelihood.noise
        constrained = [parameter for parameter in problem.parameters if parameter.constraint]
        keys: list[Hashable] = [*range(rows)]
        for parameter, counted, skew in zip(constrained, is_count[rows:], skews[rows:], strict=True):
            keys.append((parameter.name, parameter.fixed, skew, counted and parameter.constraint))
        for key, *datum in zip(keys, is_count.tolist(), widths.tolist(), skews.tolist(), mean.tolist(), strict=True):
            if shared.setdefault(key, len(shared)) == len(data):
                data.append(tuple(datum))
        columns = np.array([shared[key] for key in keys])
        _, common_widths, _, common_mean = np.array(data)[columns].T
        pulled = ~is_count & (np.arange(len(keys)) >= rows)
        scales = np.divide(widths, common_widths, out=np.ones(len(keys)), where=pulled)
        views[index] = View(columns, scales, np.where(pulled, mean - scales * common_mean, 0.0))
    counts, common_widths, common_skews, common_mean = np.array(data).T
    return (
        SamplingDistribution(counts > 0, common_widths, common_skews),
        common_mean,
        [views[index] for index in range(len(problems))],
    )

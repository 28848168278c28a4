"""A likelihood in which a formula has become a parameter, so that it can be held like any other.

A term ((formula - parameter) / width)^2 ties the two. To hold the parameter, a fit starts at the best fit with a loose
tie, and tightens it until the term is negligible. So it follows the formula however that curves, and crosses no pole.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepfit.formula import tree
from hepfit.likelihood.base import Bounds, Likelihood, Minimum
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.likelihood.problem import Problem
from hepfit.model.dataset import Dataset
from hepfit.model.measurements import MeasuredChannel, Points
from hepfit.model.model import Model
from hepfit.model.modifiers import Formula
from hepfit.model.parameter import Parameter
from hepfit.model.sample import Sample
from hepfit.results import Array

TIGHTER = 30.0
"""The factor between one width and the next."""
LEAST_STEPS, MOST_STEPS = 3, 12
NEGLIGIBLE_TERM = 1e-4
OUT_OF_REACH = 1e6
"""A term above this shows that the formula cannot have the value."""


class Tie(NamedTuple):
    """The names of the parameter that stands for the formula, and of the held one that is the tie's width."""

    name: str
    width: str


class TiedLikelihood(CompiledLikelihood):
    """Its last bins are the ties' distances, in their widths. Its start is the best fit."""

    def __init__(self, model: Model, ties: Sequence[Tie], best: Array) -> None:
        super().__init__(model)
        self.ties, self.best = tuple(ties), best

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        values = np.array([self.index[tie.name] for tie in self.ties])
        widths = np.array([self.index[tie.width] for tie in self.ties])
        is_held = bounds.held[values]
        start = start.copy()
        start[widths] = self.best[widths]
        if not is_held.any():
            return super().minimise(bounds, start, data, errors=errors)

        values, widths = values[is_held], widths[is_held]
        point = np.where(bounds.held, start, self.best)
        point[widths] = np.maximum(np.abs(start[values] - self.best[values]), self.best[widths])
        for step in range(1, MOST_STEPS + 1):
            found = super().minimise(bounds, point, data, errors=errors)
            distances = self.predict(found.point)[-len(self.ties) :][is_held]
            term = float(distances @ distances)
            if term < NEGLIGIBLE_TERM and (step >= LEAST_STEPS or term < NEGLIGIBLE_TERM**2):
                reached = found.point.copy()
                reached[values] += distances * reached[widths]
                twice_nll = found.twice_nll + term  # to first order, the slack has gained as much again
                return replace(found, point=reached, twice_nll=twice_nll)
            if not term < OUT_OF_REACH:
                break
            point = found.point.copy()
            point[widths] /= TIGHTER
        return Minimum(start, math.inf, failure="the formula cannot have this value")

    def minimise_many(self, bounds: Bounds, starts: Array, data: Dataset, origin: Array) -> tuple[Array, Array]:
        return Likelihood.minimise_many(self, bounds, starts, data, origin)


def tied(problem: Problem, likelihood: CompiledLikelihood, name: str, formula: tree.Node, width: float) -> Problem:
    """With the formula as its first parameter. The problem must start at its best fit."""
    tie = Tie(name, f"width of {name}")
    value = problem.value_of(formula, problem.start)
    parameters = Parameter(tie.name, value), Parameter(tie.width, width, fixed=True)
    distance = (formula - tree.name(tie.name)) / tree.name(tie.width)
    zero = np.zeros(1)
    channel = MeasuredChannel(
        Sample("distance", [1.0], [Formula.of(distance)]), Points(zero, zero, zero, zero + 1), f"({name})"
    )

    earlier = likelihood.ties if isinstance(likelihood, TiedLikelihood) else ()
    start = np.append([value, width], problem.start)
    data, (lower, upper, held) = problem.data, problem.bounds
    return replace(
        problem,
        likelihood=TiedLikelihood(likelihood.model.with_channel_of(parameters, channel), [*earlier, tie], start),
        data=replace(data, values=np.concatenate([data.bins, zero, data.auxiliary]), size=data.size + 1),
        left_out=np.append(problem.left_out, False),
        bounds=Bounds(np.append([-np.inf] * 2, lower), np.append([np.inf] * 2, upper), np.append([False, True], held)),
        start=start,
    )

"""A likelihood in which a formula has become a parameter, so that it can be held like any other.

A term ((formula - parameter) / width)^2 ties the two. To hold the parameter, a fit starts at the best fit with a loose
tie, and tightens it until the term is negligible. So it follows the formula however that curves, and crosses no pole.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hepfit.formula import tree
from hepfit.likelihood.base import Bounds, Likelihood, Minimum
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.likelihood.problem import Problem
from hepfit.likelihood.valleys.guide import Guide
from hepfit.likelihood.valleys.search import guides_of
from hepfit.model.channel import Data, data_of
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
SHARES = np.geomspace(1e-3, 8, 40)
"""Of the way to another start, at which to look for a better one."""
OUT_OF_REACH = 1e6
"""A term above this shows that the formula cannot have the value."""


class Tie(NamedTuple):
    """The names of the parameter that stands for the formula, and of the held one that is the tie's width."""

    name: str
    width: str
    has_kinks: bool


class TiedLikelihood(CompiledLikelihood):
    """Its last bins are the ties' distances, in their widths. Its start is the best fit."""

    def __init__(self, model: Model, data: Data, ties: Sequence[Tie], minima: Sequence[Minimum], nearby: Array) -> None:
        super().__init__(model, data)
        self.ties = tuple(ties)
        self.minima = tuple(minima)
        """Those of the likelihood without ties, the best first."""
        self._values = np.array([self.index[tie.name] for tie in self.ties])
        self._widths = np.array([self.index[tie.width] for tie in self.ties])
        """The places of the ties' parameters, and of their widths."""
        self.nearby = nearby
        """Points near the best fit. A formula without a slope there, as a square at zero, cannot be pulled from it."""

    @cached_property
    def guides(self) -> list[Guide]:
        """A tie would mislead those that move a formula's parameters. Their valleys are among the `minima`."""
        return [guide for guide in guides_of(self.binned) if guide.is_of_systematics]

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        best, *others = self.minima
        start = start.copy()
        start[self._widths] = best.point[self._widths]
        if not bounds.held[self._values].any():
            found = super().minimise(bounds, start, data, errors=errors)
            return replace(found, others=(*others, *found.others), is_alone=found.is_alone and not others)

        found = self._tightened(bounds, start, best.point, data, errors)
        if found.twice_nll == math.inf:
            for origin in self._better_origins(bounds, start, found.point):
                found = min(found, self._tightened(bounds, start, best.point, data, errors, origin), key=_height)
        for other in others:
            if other.twice_nll < found.twice_nll:
                found = min(found, self._tightened(bounds, start, other.point, data, errors), key=_height)
        return found

    def _distances(self, bounds: Bounds, point: Array) -> Array:
        """Of the formulas that are held, from their values, in their widths."""
        distances = self.predict(point)[-len(self.ties) :]
        return np.asarray(distances[bounds.held[self._values]])

    def _better_origins(self, bounds: Bounds, start: Array, stuck: Array) -> list[Array]:
        """If a fit has not moved the formulas at all, points towards those nearby that move them the right way."""

        def distances(point: Array) -> Array:
            return self._distances(bounds, np.where(bounds.held, start, point))

        def length(point: Array) -> float:
            return float(np.linalg.norm(distances(point)))

        best = self.minima[0].point
        if length(stuck) < (1 - NEGLIGIBLE_TERM) * length(best):
            return []
        at_best, origins = distances(best), []
        for other in self.nearby:
            line = bounds.inside(best + SHARES[:, None] * (other - best))
            helpful = [point for point in line if (distances(point) - at_best) @ at_best < 0]
            if helpful:
                origins.append(min(helpful, key=length))
        return sorted(origins, key=length)[:2]

    def _tightened(
        self, bounds: Bounds, start: Array, minimum: Array, data: Dataset, errors: bool, origin: Array | None = None
    ) -> Minimum:
        """From a minimum, to the held parameters of `start`. The first tie is loose, but holds on to an `origin`."""
        is_held = bounds.held[self._values]
        values, widths = self._values[is_held], self._widths[is_held]
        point = np.where(bounds.held, start, minimum if origin is None else origin)
        point[widths] = np.maximum(np.abs(start[values] - minimum[values]), minimum[widths])
        if origin is not None:
            point[widths] /= TIGHTER
        for step in range(1, MOST_STEPS + 1):
            found = super().minimise(bounds, point, data, errors=errors)
            distances = self._distances(bounds, found.point)
            term = float(distances @ distances)
            if term < NEGLIGIBLE_TERM and (step >= LEAST_STEPS or term < NEGLIGIBLE_TERM**2):
                if found.failure and any(tie.has_kinks for tie in self.ties):
                    break  # it is pulled against one, as abs(x) is below zero
                reached = found.point.copy()
                reached[values] += distances * reached[widths]
                twice_nll = found.twice_nll + term  # to first order, the slack has gained as much again
                return replace(found, point=reached, twice_nll=twice_nll)
            if not term < OUT_OF_REACH:
                break
            point = found.point.copy()
            point[widths] /= TIGHTER
        return Minimum(found.point, math.inf, failure="the formula cannot have this value")

    def minimise_near(self, bounds: Bounds, start: Array, data: Dataset, known: Array) -> Minimum:
        return Likelihood.minimise_near(self, bounds, start, data, known)

    def minimise_many(self, bounds: Bounds, starts: Array, data: Dataset, origin: Array) -> tuple[Array, Array]:
        return Likelihood.minimise_many(self, bounds, starts, data, origin)


def _has_kinks(formula: tree.Node) -> bool:
    return any(node.operation in ("abs", "minimum", "maximum") for node in formula.walk())


def _height(minimum: Minimum) -> float:
    return minimum.twice_nll


def tied(problem: Problem, best: Minimum, name: str, formula: tree.Node, width: float, nearby: Array) -> Problem:
    """With the formula as its first parameter, and starting at its best fit."""

    def with_tie(point: Array) -> Array:
        return np.append([problem.value_of(formula, point), width], point)

    likelihood, tie, start = (
        problem.likelihood,
        Tie(name, f"width of {name}", _has_kinks(formula)),
        with_tie(best.point),
    )
    assert isinstance(likelihood, CompiledLikelihood)
    parameters = Parameter(tie.name, float(start[0])), Parameter(tie.width, width, fixed=True)
    distance = (formula - tree.name(tie.name)) / tree.name(tie.width)
    zero = np.zeros(1)
    channel = MeasuredChannel(
        Sample("distance", [1.0], [Formula.of(distance)]), Points(zero, zero, zero, zero + 1), f"({name})"
    )

    earlier = likelihood.ties if isinstance(likelihood, TiedLikelihood) else ()
    minima = [Minimum(with_tie(each.point), each.twice_nll) for each in (best, *best.others)]
    minima = [each for each in minima if np.isfinite(each.point).all()]
    nearby = np.hstack([np.tile(start[:2], (len(nearby), 1)), nearby])
    data, (lower, upper, held) = problem.data, problem.bounds
    model = likelihood.model.with_channel_of(parameters, channel)
    return replace(
        problem,
        likelihood=TiedLikelihood(model, data_of([*likelihood.channels, channel]), [*earlier, tie], minima, nearby),
        data=replace(data, values=np.concatenate([data.bins, zero, data.auxiliary]), size=data.size + 1),
        left_out=np.append(problem.left_out, False),
        bounds=Bounds(np.append([-np.inf] * 2, lower), np.append([np.inf] * 2, upper), np.append([False, True], held)),
        start=start,
    )

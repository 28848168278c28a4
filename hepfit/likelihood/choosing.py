"""A likelihood with discrete parameters, each of which chooses among some samples, such as background functions.

A fit is the lowest over their values, each with its penalty. The parameters of samples that are not chosen are held.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, listing
from hepfit.likelihood.base import Bounds, Mask, Minimum
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.likelihood.hessian import Indices
from hepfit.model.channel import Data
from hepfit.model.dataset import Dataset
from hepfit.model.model import Model
from hepfit.model.modifiers import Choice
from hepfit.model.sample import Sample
from hepfit.results import Array

MOST_COMBINATIONS = 64
"""Up to so many, all are tried. Beyond, one parameter is changed at a time, until no change gains."""
LEAST_GAIN = 1e-6

Descend = Callable[[Array, Indices], tuple[Array, Array]]
"""From starts that all make one choice, for some lines of a batch, to their minima and -2 ln L."""


class ChoosingLikelihood(CompiledLikelihood):
    def __init__(self, model: Model, data: Data) -> None:
        self.plain = CompiledLikelihood(model, data)
        vars(self).update(vars(self.plain))
        self.discrete = [name for name in model.choices if not model.parameters[name].fixed]
        self.searched = {self.index[name]: model.choices[name] for name in self.discrete}
        for name, values in model.choices.items():
            if model.parameters[name].start not in values:
                raise HepfitError(f"{name!r} chooses a function, so it is one of {listing(values, 20)}; give it one")

    def as_chosen(self) -> CompiledLikelihood:
        return self.plain

    def _chosen(self, point: Array) -> list[Sample]:
        return [
            sample
            for sample in self.model.samples
            if all(point[self.index[choice.name]] == choice.value for choice in _choices_of(sample))
        ]

    def penalty(self, point: Array) -> float:
        return sum(choice.penalty for sample in self._chosen(point) for choice in _choices_of(sample))

    def unused(self, point: Array) -> list[int]:
        used = set().union(*(sample.parameter_names() for sample in self._chosen(point)))
        of_choices = set().union(*(sample.parameter_names() for sample in self.model.samples if _choices_of(sample)))
        places = [self.index[name] for name in of_choices - used if name in self.index]
        return sorted(place for place in places if self.unconstrained[place])

    def twice_nll(self, values: Mapping[str, float] | None = None) -> float:
        return super().twice_nll(values) + self.penalty(self.point(values))

    def idle(self, point: Array, bins: Mask) -> list[int]:
        return sorted(set(super().idle(point, bins)) - set(self.unused(point)))

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        found: list[Minimum] = []

        def descend(starts: Array, lines: Indices) -> tuple[Array, Array]:
            (own_start,) = starts
            own = self.plain.minimise(bounds.holding(*self.unused(own_start)), own_start, data, errors=errors)
            own = replace(own, twice_nll=own.twice_nll + self.penalty(own_start))
            found.append(own)
            return own.point[None], np.array([own.height])

        self._search(start[None], descend)
        for each in found:
            if math.isnan(each.height):
                return replace(each, failure=f"with {self._described(each.point)}, {each.failure}")
        best = min(found, key=lambda each: each.twice_nll)
        return replace(best, is_alone=best.is_alone and len(found) == 1)

    def minimise_near(self, bounds: Bounds, start: Array, data: Dataset, known: Array) -> Minimum:
        return self.minimise(bounds, start, data)

    def minimise_many(self, bounds: Bounds, starts: Array, data: Dataset, origin: Array) -> tuple[Array, Array]:
        def descend(own_starts: Array, lines: Indices) -> tuple[Array, Array]:
            first, own_origin = own_starts[0], origin.copy()
            own_origin[list(self.searched)] = first[list(self.searched)]
            own_bounds = bounds.lines(lines).holding(*self.unused(first))
            points, heights = self.plain.minimise_many(own_bounds, own_starts, data[lines], own_origin)
            return points, heights + self.penalty(first)

        return self._search(np.broadcast_to(starts, (len(data), len(self.names))), descend)

    def asimov_minimum(self, bounds: Bounds, point: Array, data: Dataset) -> Minimum:
        return self.minimise(bounds, point, data).required("the fit to the expected data")

    @property
    def effort(self) -> float:
        counts = [len(values) for values in self.searched.values()]
        return self.plain.effort * (math.prod(counts) if math.prod(counts) <= MOST_COMBINATIONS else 2 * sum(counts))

    def _described(self, point: Array) -> str:
        return ", ".join(f"{name} = {point[self.index[name]]:g}" for name in self.model.choices)

    def _search(self, starts: Array, descend: Descend) -> tuple[Array, Array]:
        """The lowest point of each line, and its -2 ln L, which is NaN if a fit has failed."""
        points, heights = starts.copy(), np.full(len(starts), np.inf)
        places = list(self.searched)
        tried: dict[tuple[float, ...], Mask] = {}

        def attempt(choices: NDArray[np.float64]) -> bool:
            """With a line of choices for each fit. Returns whether any has gained."""
            has_gained = False
            for choice in {tuple(line) for line in choices.tolist()}:
                is_done = tried.setdefault(choice, np.zeros(len(starts), dtype=bool))
                lines = np.flatnonzero(np.all(choices == choice, axis=1) & ~is_done)
                if not len(lines):
                    continue
                is_done[lines] = True
                own_starts = starts[lines]
                own_starts[:, places] = choice
                own_points, own_heights = descend(own_starts, lines)
                is_lower = own_heights < heights[lines] - LEAST_GAIN
                points[lines[is_lower]] = own_points[is_lower]
                heights[lines] = np.minimum(heights[lines], own_heights)
                has_gained |= bool(is_lower.any())
            return has_gained

        if math.prod(map(len, self.searched.values())) <= MOST_COMBINATIONS:
            for combination in product(*self.searched.values()):
                attempt(np.tile(np.array(combination, dtype=float), (len(starts), 1)))
            return points, heights
        attempt(points[:, places])
        has_gained = True
        while has_gained:
            has_gained = False
            for position, values in enumerate(self.searched.values()):
                for value in values:
                    choices = points[:, places]
                    choices[:, position] = value
                    has_gained |= attempt(choices)
        return points, heights


def _choices_of(sample: Sample) -> list[Choice]:
    return [modifier for modifier in sample.modifiers if isinstance(modifier, Choice)]

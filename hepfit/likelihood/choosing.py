"""A likelihood with discrete parameters, each of which chooses among some samples, such as background functions.

A fit is the lowest over their values, each with its penalty. The parameters of samples that are not chosen are held.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, listing
from hepfit.likelihood.base import Bounds, Mask, Minimum
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.likelihood.descents import descend_together
from hepfit.likelihood.hessian import Indices
from hepfit.likelihood.valleys.search import ValleySearch
from hepfit.model.cells import Cells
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


class _Choice(NamedTuple):
    """What follows from one value for each discrete parameter."""

    penalty: float
    unused: list[int]
    """The parameters without a constraint that only other samples have."""


class ChoosingLikelihood(CompiledLikelihood):
    def __init__(self, model: Model, data: Data, cells: Mapping[str, Cells] = {}) -> None:
        self.plain = CompiledLikelihood(model, data, cells)
        vars(self).update(vars(self.plain))
        self.discrete = [name for name in model.choices if not model.parameters[name].fixed]
        self.searched = {self.index[name]: model.choices[name] for name in self.discrete}
        self._choosing = [self.index[name] for name in model.choices]
        self._known_choices: dict[tuple[float, ...], _Choice] = {}
        for name, values in model.choices.items():
            if model.parameters[name].start not in values:
                raise HepfitError(f"{name!r} chooses a function, so it is one of {listing(values, 20)}; give it one")

    def as_chosen(self) -> CompiledLikelihood:
        return self.plain

    def _choice_at(self, point: Array) -> _Choice:
        values = tuple(point[self._choosing].tolist())
        if values not in self._known_choices:
            self._known_choices[values] = self._choice_of(dict(zip(self.model.choices, values, strict=True)))
        return self._known_choices[values]

    def _choice_of(self, values: Mapping[str, float]) -> _Choice:
        samples = self.model.samples
        chosen = [each for each in samples if all(values[choice.name] == choice.value for choice in _choices_of(each))]
        used = set().union(*(sample.parameter_names() for sample in chosen))
        of_choices = set().union(*(sample.parameter_names() for sample in samples if _choices_of(sample)))
        places = [self.index[name] for name in of_choices - used if name in self.index]
        return _Choice(
            penalty=sum(choice.penalty for sample in chosen for choice in _choices_of(sample)),
            unused=sorted(place for place in places if self.unconstrained[place]),
        )

    def penalty(self, point: Array) -> float:
        return self._choice_at(point).penalty

    def unused(self, point: Array) -> list[int]:
        return self._choice_at(point).unused

    def twice_nll(self, values: Mapping[str, float] | None = None) -> float:
        return super().twice_nll(values) + self.penalty(self.point(values))

    def idle(self, point: Array, bins: Mask) -> list[int]:
        return sorted(set(super().idle(point, bins)) - set(self.unused(point)))

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        found = self._all_at_once(bounds, start, data) or self._in_turn(bounds, start, data)
        for each in found:
            if math.isnan(each.height):
                return replace(each, failure=f"with {self._described(each.point)}, {each.failure}")
        found.sort(key=lambda each: each.twice_nll)
        best = self._of_one_choice(bounds, found[0].point, data, errors=True) if errors else found[0]
        point = self._with_unused(best.point, [each.point for each in found])
        return replace(best, point=point, is_alone=best.is_alone and len(found) == 1)

    def _of_one_choice(self, bounds: Bounds, start: Array, data: Dataset, errors: bool = False) -> Minimum:
        found = self.plain.minimise(bounds.holding(*self.unused(start)), start, data, errors=errors)
        return replace(found, twice_nll=found.twice_nll + self.penalty(start))

    def _in_turn(self, bounds: Bounds, start: Array, data: Dataset) -> list[Minimum]:
        found: list[Minimum] = []

        def descend(starts: Array, lines: Indices) -> tuple[Array, Array]:
            found.append(self._of_one_choice(bounds, starts[0], data))
            return found[-1].point[None], np.array([found[-1].height])

        self._search(start[None], descend)
        return found

    def _all_at_once(self, bounds: Bounds, start: Array, data: Dataset) -> list[Minimum]:
        """The minimum of every combination, from one batch. Nothing, if one of them needs more than a descent."""
        if not 1 < self._combinations <= MOST_COMBINATIONS:
            return []
        starts = np.tile(bounds.inside(start), (self._combinations, 1))
        starts[:, list(self.searched)] = list(product(*self.searched.values()))
        choices = [self._choice_at(each) for each in starts]
        lower, upper = np.tile(bounds.lower, (len(starts), 1)), np.tile(bounds.upper, (len(starts), 1))
        for line, (_, unused) in enumerate(choices):
            lower[line, unused] = upper[line, unused] = starts[line, unused]
        penalties = np.array([choice.penalty for choice in choices])
        found = descend_together(self.plain, Bounds(lower, upper, bounds.held), starts, data, penalties)
        if found is None or ValleySearch(self.plain, bounds, start).leads(found, data.repeated(len(starts))).any():
            return []
        return list(map(Minimum, found.points, found.twice_nll.tolist()))

    def _with_unused(self, point: Array, others: Sequence[Array]) -> Array:
        """Each parameter that the point does not use is as in the first other that does. Later fits start there."""
        point, unused = point.copy(), set(self.unused(point))
        for other in others:
            places = list(unused.difference(self.unused(other)))
            point[places] = other[places]
            unused.difference_update(places)
        return point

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
        if self._combinations <= MOST_COMBINATIONS:
            return self.plain.effort * self._combinations
        return self.plain.effort * 2 * sum(map(len, self.searched.values()))

    @property
    def _combinations(self) -> int:
        return math.prod(map(len, self.searched.values()))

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

        if self._combinations <= MOST_COMBINATIONS:
            for combination in product(*self.searched.values()):
                attempt(np.tile(np.array(combination, dtype=float), (len(starts), 1)))
            return points, heights
        for place, values in self.searched.items():  # a start between two fits may lie between their choices
            points[:, place] = np.take(values, np.abs(starts[:, place, None] - values).argmin(axis=1))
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

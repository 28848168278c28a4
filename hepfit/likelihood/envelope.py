"""The least of several likelihoods of the same data, each plus a penalty."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hepfit.errors import HepfitError
from hepfit.likelihood.base import Bounds, Likelihood, Mask, Minimum
from hepfit.likelihood.problem import Problem
from hepfit.model.cells import Cells
from hepfit.model.dataset import Dataset
from hepfit.model.parameter import Constraint, Parameter
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

CHOICE = "(choice)"


class EnvelopeLikelihood(Likelihood):
    """A point holds the shared parameters, each member's own as `member:name`, and last which member is chosen."""

    def __init__(self, members: Mapping[str, Likelihood], shared: Sequence[str], penalty: float) -> None:
        self.labels, self.members = tuple(members), tuple(members.values())
        self.shared, self._penalty = tuple(shared), penalty
        _require_alike(members)
        first = self.members[0]
        parameters = {parameter.name: parameter for parameter in first.parameters if parameter.name in shared}
        for label, member in members.items():
            for parameter in member.parameters:
                name = self._name(label, parameter.name)
                parameters.setdefault(name, replace(parameter, name=name))
        super().__init__([*parameters.values(), Parameter(CHOICE, 0.0, fixed=True)], first.pois, first.observed)
        self.noise, self.masked = first.noise, first.masked
        self._choice = self.index[CHOICE]

        self.places = []
        """For each member, where its parameters lie in a point."""
        for label, member in members.items():
            place = np.array([self.index[self._name(label, name)] for name in member.names], dtype=np.intp)
            self.places.append(place)
            self.bounds.held[place] |= member.bounds.held
        free = np.array([(~member.bounds.held).sum() for member in self.members])
        self.penalties: Array = penalty * (free - free.min())

    def _name(self, label: str, name: str) -> str:
        """Of a member's parameter in the envelope."""
        return name if name in self.shared else f"{label}:{name}"

    def problem_of_member(self, problem: Problem, member: int, point: Array) -> Problem:
        """A problem of this likelihood, for one member alone, and starting from this point."""
        bounds, start = self._bounds(problem.bounds, member), point[self.places[member]]
        return replace(problem, likelihood=self.members[member], bounds=bounds, start=start)

    def parts(self, point: Array) -> list[tuple["CompiledLikelihood", Array]]:
        places = zip(self.members, self.places, strict=True)
        return [part for member, place in places for part in member.parts(point[place])]

    def on_cells(self, cells: Mapping[str, Cells]) -> Likelihood:
        members = {label: member.on_cells(cells) for label, member in zip(self.labels, self.members, strict=True)}
        return EnvelopeLikelihood(members, self.shared, self._penalty)

    def as_strength(self, name: str) -> Likelihood:
        members = {label: member.as_strength(name) for label, member in zip(self.labels, self.members, strict=True)}
        return EnvelopeLikelihood(members, self.shared, self._penalty)

    def _bounds(self, bounds: Bounds, member: int) -> Bounds:
        place = self.places[member]
        return Bounds(bounds.lower[place], bounds.upper[place], bounds.held[place])

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        fits = [
            member.minimise(self._bounds(bounds, i), start[self.places[i]], data)
            for i, member in enumerate(self.members)
        ]
        heights = np.array([fit.twice_nll for fit in fits]) + self.penalties
        best = int(np.argmin(heights))
        point = start.copy()

        def choose(member: int) -> None:
            point[self.places[member]] = fits[member].point
            point[self._choice] = member

        minima: list[Minimum] = []
        for i in np.argsort(-heights, kind="stable").tolist():  # the best comes last
            if not fits[i].failure and i != best:
                choose(i)
                minima.insert(0, Minimum(point.copy(), float(heights[i])))
        choose(best)

        # A member that has no allowed point is simply not chosen, unless none has one.
        for label, fit in zip(self.labels, fits, strict=True):
            if fit.failure and (fit.twice_nll < np.inf or heights[best] == np.inf):
                return Minimum(point, fit.twice_nll, f"with {label!r}, {fit.failure}")
        return Minimum(point, float(heights[best]), others=tuple(minima), is_alone=False)

    def minimise_many(self, bounds: Bounds, starts: Array, data: Dataset, origin: Array) -> tuple[Array, Array]:
        starts = np.broadcast_to(starts, (len(data), len(self.names)))
        points = starts.copy()
        heights = np.empty((len(self.members), len(data)))
        points_of_members = []
        for i, place in enumerate(self.places):
            own, values = self.members[i].minimise_many(self._bounds(bounds, i), starts[:, place], data, origin[place])
            heights[i] = values + self.penalties[i]
            points[:, place] = own
            points_of_members.append(own)

        # In each fit, the best member sets what is shared.
        best = heights.argmin(axis=0)
        for i, place in enumerate(self.places):
            points[np.ix_(best == i, place)] = points_of_members[i][best == i]
        points[:, self._choice] = best
        return points, heights.min(axis=0)

    def mean(self, point: Array) -> Array:
        chosen = round(point[self._choice])
        return np.asarray(self.members[chosen].mean(point[self.places[chosen]]))

    def asimov_minimum(self, bounds: Bounds, point: Array, data: Dataset) -> Minimum:
        return self.minimise(bounds, point, data).required("the fit to the expected data")

    def reach(self, index: int, point: Array, data: Dataset) -> float:
        chosen = round(point[self._choice])
        place = self.places[chosen].tolist()
        return self.members[chosen].reach(place.index(index), point[place], data) if index in place else 1.0

    def idle(self, point: Array, bins: Mask) -> list[int]:
        active = np.zeros(len(self.names), dtype=bool)
        for member, place in zip(self.members, self.places, strict=True):
            active[np.delete(place, member.idle(point[place], bins))] = True
        active[self._choice] = True
        return np.flatnonzero(~active).tolist()

    @cached_property
    def fingerprint(self) -> str:
        parts = [member.fingerprint for member in self.members], self.names, self.penalties.tolist()
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def effort(self) -> float:
        return sum(member.effort for member in self.members)


def _constraints(likelihood: Likelihood) -> list[tuple[str, Constraint]]:
    return [(parameter.name, parameter.constraint) for parameter in likelihood.parameters if parameter.constraint]


def _require_alike(members: Mapping[str, Likelihood]) -> None:
    first_label, first = next(iter(members.items()))
    for label, member in members.items():
        has_same_terms = _constraints(member) == _constraints(first) and member.observed.equals(first.observed)
        if not has_same_terms or member.pois != first.pois:
            raise HepfitError(
                f"{label!r} and {first_label!r} differ in their data, constraints or parameter of interest; "
                "the models of an envelope must share these"
            )

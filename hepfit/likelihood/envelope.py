"""The least of several likelihoods of the same data, each plus a penalty."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from hepfit.errors import HepfitError
from hepfit.likelihood.base import Bounds, Likelihood, Mask, Minimum
from hepfit.likelihood.problem import Problem
from hepfit.model.dataset import Dataset
from hepfit.model.parameter import Parameter
from hepfit.results import Array

CHOICE = "(choice)"


class EnvelopeLikelihood(Likelihood):
    """A point holds the shared parameters, each member's own as `member:name`, and last which member is chosen."""

    def __init__(self, members: Mapping[str, Likelihood], shared: Sequence[str], penalty: float) -> None:
        self.labels, self.members = tuple(members), tuple(members.values())
        first = self.members[0]
        constraints = [[(p.name, p.constraint) for p in m.parameters if p.constraint] for m in self.members]
        for label, member, own in zip(self.labels, self.members, constraints, strict=True):
            if own != constraints[0] or member.pois != first.pois or not member.observed.equals(first.observed):
                raise HepfitError(
                    f"{label!r} and {self.labels[0]!r} differ in their data, constraints or parameter of interest; "
                    "the models of an envelope must share these"
                )
        names = [[n if n in shared else f"{label}:{n}" for n in m.names] for label, m in members.items()]
        parameters = {name: first.parameters[first.index[name]] for name in first.names if name in shared}
        for member, own_names in zip(self.members, names, strict=True):
            for name, parameter in zip(own_names, member.parameters, strict=True):
                parameters.setdefault(name, replace(parameter, name=name))
        super().__init__([*parameters.values(), Parameter(CHOICE, 0.0, fixed=True)], first.pois, first.observed)
        self.places = [np.array([self.index[name] for name in own], dtype=np.intp) for own in names]
        free = np.array([(~member.bounds.held).sum() for member in self.members])
        self.penalties: Array = penalty * (free - free.min())
        self.noise, self.masked = first.noise, first.masked
        self.shared = tuple(shared)
        for member, place in zip(self.members, self.places, strict=True):
            self.bounds.held[place] |= member.bounds.held

    def problem_of_member(self, problem: Problem, member: int, point: Array) -> Problem:
        """A problem of this likelihood, for one member alone, and starting from this point."""
        bounds, start = self._bounds(problem.bounds, member), point[self.places[member]]
        return replace(problem, likelihood=self.members[member], bounds=bounds, start=start)

    def _bounds(self, bounds: Bounds, member: int) -> Bounds:
        place = self.places[member]
        return Bounds(bounds.lower[place], bounds.upper[place], bounds.held[place])

    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        fits = [
            member.minimise(self._bounds(bounds, i), start[place], data)
            for i, (member, place) in enumerate(zip(self.members, self.places, strict=True))
        ]
        heights = np.array([fit.twice_nll for fit in fits]) + self.penalties
        best, point, branches = int(np.argmin(heights)), start.copy(), []
        for i in np.argsort(-heights, kind="stable").tolist():  # the best comes last, and sets what is shared
            if not fits[i].failure or i == best:
                point[self.places[i]], point[-1] = fits[i].point, i
                branches.append((point.copy(), float(heights[i])))
        point[self.places[best]], point[-1] = fits[best].point, best
        for label, fit in zip(self.labels, fits, strict=True):
            if fit.failure and (fit.twice_nll < np.inf or heights[best] == np.inf):
                return Minimum(point, fit.twice_nll, f"with {label!r}, {fit.failure}")
        return Minimum(point, float(heights[best]), branches=tuple(branches))

    def minimise_many(self, bounds: Bounds, starts: Array, data: Dataset, origin: Array) -> tuple[Array, Array]:
        starts = np.broadcast_to(starts, (len(data), len(self.names)))
        fits = [
            member.minimise_many(self._bounds(bounds, i), starts[:, place], data, origin[place])
            for i, (member, place) in enumerate(zip(self.members, self.places, strict=True))
        ]
        heights = np.array([values for _, values in fits]) + self.penalties[:, None]
        points, best = starts.copy(), heights.argmin(axis=0)
        for place, (own, _) in zip(self.places, fits, strict=True):
            points[:, place] = own
        for i, (place, (own, _)) in enumerate(zip(self.places, fits, strict=True)):
            points[np.ix_(best == i, place)] = own[best == i]
        points[:, -1] = best
        return points, heights.min(axis=0)

    def mean(self, point: Array) -> Array:
        chosen = round(point[-1])
        return np.asarray(self.members[chosen].mean(point[self.places[chosen]]))

    def asimov_minimum(self, bounds: Bounds, point: Array, data: Dataset) -> Minimum:
        return self.minimise(bounds, point, data).required("the fit to the expected data")

    def idle(self, point: Array, bins: Mask) -> list[int]:
        active = np.zeros(len(self.names), dtype=bool)
        for member, place in zip(self.members, self.places, strict=True):
            active[np.delete(place, member.idle(point[place], bins))] = True
        return [int(index) for index in np.flatnonzero(~active[:-1])]

    @cached_property
    def fingerprint(self) -> str:
        parts = [member.fingerprint for member in self.members], self.names, self.penalties.tolist()
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def effort(self) -> float:
        return sum(member.effort for member in self.members)

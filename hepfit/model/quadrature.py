"""Integrating a formula over intervals, by Gauss-Legendre quadrature on panels that adapt to it.

A threshold that depends on free parameters takes the panels around it along. Fixed nodes would give the integral a
kink wherever the threshold passes one, and so a wrong second derivative.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hepfit.formula.functions import evaluate
from hepfit.formula.tree import Node, call
from hepfit.model.landmarks import Landmark, breaks_of
from hepfit.results import Array

Indices = NDArray[np.intp]

ACCURACY = 1e-9
"""Of each integral, relative to itself or to a hundredth of the mean one, whichever is larger."""
EVEN_TOLERANCE = 100
"""How much larger the error may become on even panels, for a shape of half the width."""
JOINT_TOLERANCE = 100
"""The same for the finest ones. They suit a peak anywhere, even if the error falls slowly where its tail joins it."""
FIRST_PANELS = 32
MOST_EVEN_PANELS = 2048
MOST_PANELS = 50_000
MOST_HALVINGS = 300
GRADING = 1.5 ** -np.arange(1.0, 35.0)
"""Panels shrink towards a landmark by these factors, so that a peak of any width above 1e-6 of the axis is seen."""
INSIDE = 1e-6
"""A landmark that moves starts at least this share of its interval from either end."""
_RULES = {order: np.polynomial.legendre.leggauss(order) for order in (2, 4)}


class Move(NamedTuple):
    """Each node goes from x to x + shift * share, and its weight is multiplied by 1 + shift * stretch."""

    shift: Node
    shares: Array
    stretches: Array


class Grid(NamedTuple):
    """Nodes with weights. The weighted sum of a function over the nodes of a row is that row's value."""

    points: Array
    weights: Array
    rows: Indices
    moves: tuple[Move, ...] = ()

    @classmethod
    def of_points(cls, points: Array) -> Self:
        return cls(points, np.ones(len(points)), np.arange(len(points)))

    def followed_by(self, other: "Grid") -> "Grid":
        """With the rows of another grid after its own."""
        before, after = (0, len(other.points)), (len(self.points), 0)
        moves = [
            Move(move.shift, np.pad(move.shares, padding), np.pad(move.stretches, padding))
            for grid, padding in ((self, before), (other, after))
            for move in grid.moves
        ]
        first_row = self.rows[-1] + 1 if len(self.rows) else 0
        return Grid(
            np.concatenate([self.points, other.points]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.rows, other.rows + first_row]),
            tuple(moves),
        )

    def repeated(self, weights: Array) -> "Grid":
        """With each node once for each of these weights, which multiply its own."""
        count = len(weights)
        moves = tuple(Move(m.shift, np.repeat(m.shares, count), np.repeat(m.stretches, count)) for m in self.moves)
        return Grid(
            np.repeat(self.points, count), np.outer(self.weights, weights).ravel(), np.repeat(self.rows, count), moves
        )

    def sums(self, formula: Node, values: Mapping[str, Any]) -> Array:
        """For each row, with the nodes where they are. Values may be columns, which gives a line for each entry."""
        weighted = evaluate(formula, {**values, "x": self.points}) * self.weights
        with np.errstate(all="ignore"):
            return np.asarray(np.add.reduceat(weighted, np.flatnonzero(np.diff(self.rows, prepend=-1)), axis=-1))


class Follower(NamedTuple):
    """A landmark that takes the nodes between its two neighbours along: those next to it fully, the furthest not."""

    shift: Node
    knots: tuple[float, float, float]
    """The neighbour below, the landmark, and the neighbour above."""

    def move(self, points: Array) -> Move:
        below, position, above = self.knots
        shares = np.interp(points, self.knots, [0.0, 1.0, 0.0])
        stretches = np.where(points < position, 1 / (position - below), -1 / (above - position))
        return Move(self.shift, shares, np.where((points > below) & (points < above), stretches, 0.0))


@dataclass(frozen=True, eq=False)
class Panels:
    """Intervals in rising order, each a part of one row."""

    lower: Array
    upper: Array
    rows: Indices
    order: int = 4
    """The number of nodes in each."""
    followers: tuple[Follower, ...] = ()
    is_local: bool = False
    """Whether they are fine only around a landmark that a fit may take elsewhere."""

    @classmethod
    def even(cls, lower: Array, upper: Array, count: int, order: int = 4) -> Self:
        """A row for each of these intervals, with no panel wider than their whole span over `count`."""
        widths = upper - lower
        counts = np.ceil(widths * count / (upper[-1] - lower[0]) - 1e-9).clip(1).astype(np.intp)
        rows = np.repeat(np.arange(len(widths)), counts)
        places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        steps = (widths / counts)[rows]
        is_last = places == counts[rows] - 1
        ends = np.where(is_last, upper[rows], lower[rows] + (places + 1) * steps)
        return cls(lower[rows] + places * steps, ends, rows, order)

    def cut_at(self, cuts: Array) -> Self:
        cuts = np.unique(cuts)
        owners = np.searchsorted(self.lower, cuts) - 1
        is_inside = (owners >= 0) & (cuts < self.upper[owners])
        cuts, owners = cuts[is_inside], owners[is_inside]
        return replace(
            self,
            lower=np.insert(self.lower, owners + 1, cuts),
            upper=np.insert(self.upper, owners, cuts),
            rows=np.insert(self.rows, owners, self.rows[owners]),
        )

    def halved(self) -> Self:
        middles = (self.lower + self.upper) / 2
        return replace(
            self,
            lower=np.column_stack([self.lower, middles]).ravel(),
            upper=np.column_stack([middles, self.upper]).ravel(),
            rows=np.repeat(self.rows, 2),
        )

    def chosen(self, which: NDArray[np.bool_]) -> Self:
        return replace(self, lower=self.lower[which], upper=self.upper[which], rows=self.rows[which])

    def grid(self) -> Grid:
        nodes, weights = _RULES[self.order]
        halves = (self.upper - self.lower)[:, None] / 2
        points = (self.lower[:, None] + halves * (1 + nodes)).ravel()
        moves = tuple(follower.move(points) for follower in self.followers)
        return Grid(points, (halves * weights).ravel(), np.repeat(self.rows, self.order), moves)


@dataclass(frozen=True)
class Integrand:
    """A formula in x, at some values of its parameters."""

    formula: Node
    values: Mapping[str, float]
    landmarks: Sequence[Landmark]

    def over(self, lower: Array, upper: Array) -> Array:
        """Its integral over each of these intervals."""
        _, integrals = self._adapted(self._graded(lower, upper), ACCURACY)
        return integrals

    def panels(self, lower: Array, upper: Array, free: Collection[str], accuracy: float, follow_peaks: bool) -> Panels:
        """Few panels that integrate it over these intervals, also after the `free` parameters have changed a little."""
        moving = [landmark for landmark in self.landmarks if not set(free).isdisjoint(landmark.formula.names())]
        followed = [landmark for landmark in moving if landmark.is_threshold or follow_peaks]
        followers = _followers(followed, lower, upper)
        graded = self._graded(lower, upper)
        for follower in followers:
            below, position, above = follower.knots
            graded = graded.cut_at(position + np.outer([below - position, 0.0, above - position], GRADING).ravel())
        adapted, truth = self._adapted(graded, accuracy)
        if followers:
            return replace(adapted, followers=followers, is_local=True)

        # Even panels stay right wherever a peak goes. They must be twice as fine as needed, since a fit may narrow it.
        most = MOST_EVEN_PANELS if moving else len(adapted.rows)
        counts = [FIRST_PANELS]
        while counts[-1] < most:
            counts.append(2 * counts[-1])
        for count, order in [(FIRST_PANELS, 2), *((count, 4) for count in counts)]:
            even = Panels.even(lower, upper, count, order)
            errors = np.abs(even.grid().sums(self.formula, self.values) - truth)
            if np.all(errors * 4**order <= EVEN_TOLERANCE * accuracy * sizes_of(truth)):
                return even
        if moving:
            is_local = not np.all(errors <= JOINT_TOLERANCE * accuracy * sizes_of(truth))
            return replace(adapted.cut_at(np.linspace(lower[0], upper[-1], MOST_EVEN_PANELS + 1)), is_local=is_local)
        return adapted

    def _graded(self, lower: Array, upper: Array) -> Panels:
        panels = Panels.even(lower, upper, FIRST_PANELS).cut_at(breaks_of(self.formula))
        distances = (upper[-1] - lower[0]) * np.concatenate([-GRADING, [0.0], GRADING])
        for landmark in self.landmarks:
            panels = panels.cut_at(landmark.position + distances)
        return panels

    def _in_each(self, panels: Panels) -> Array:
        grid = panels.grid()
        weighted = evaluate(self.formula, {**self.values, "x": grid.points}) * grid.weights
        return np.asarray(weighted.reshape(-1, panels.order).sum(axis=1))

    def _adapted(self, panels: Panels, accuracy: float) -> tuple[Panels, Array]:
        """Halve each panel until that no longer changes its integral. Gives the panels and each row's integral."""
        cuts = []
        with np.errstate(all="ignore"):
            pending, wholes = panels, self._in_each(panels)
            integrals: Array = np.bincount(panels.rows, wholes).astype(float)
            for _ in range(MOST_HALVINGS):
                halves = pending.halved()
                parts = self._in_each(halves)
                changes = parts[::2] + parts[1::2] - wholes
                integrals = integrals + np.bincount(pending.rows, changes, len(integrals))
                is_rough = np.abs(changes) > accuracy * sizes_of(integrals)[pending.rows]
                is_rough &= pending.upper - pending.lower > 1000 * np.spacing(np.abs(pending.upper))
                cuts.append(halves.lower[1::2][is_rough])
                if not is_rough.any() or sum(map(len, cuts)) > MOST_PANELS:
                    break
                pending, wholes = halves.chosen(np.repeat(is_rough, 2)), parts[np.repeat(is_rough, 2)]
        return panels.cut_at(np.concatenate(cuts)), integrals


def sizes_of(integrals: Array) -> Array:
    """What the error of each of these integrals is measured against."""
    sizes = np.abs(integrals)
    return np.asarray(np.maximum(sizes, sizes.mean() / 100))


def _followers(landmarks: Sequence[Landmark], lower: Array, upper: Array) -> tuple[Follower, ...]:
    """Each landmark is followed within its own interval, or the nearest one, whose ends stay where they are."""
    by_row: dict[int, dict[float, Node]] = {}
    for landmark in landmarks:
        row = int(np.argmin(np.maximum(lower - landmark.position, landmark.position - upper)))
        slack = INSIDE * (upper[row] - lower[row])
        position = float(np.clip(landmark.position, lower[row] + slack, upper[row] - slack))
        kept_inside = call("minimum", call("maximum", landmark.formula, lower[row]), upper[row])
        by_row.setdefault(row, {})[position] = kept_inside - position
    followers = []
    for row, shifts in by_row.items():
        knots = [float(lower[row]), *shifts, float(upper[row])]
        for index, shift in enumerate(shifts.values()):
            followers.append(Follower(shift, (knots[index], knots[index + 1], knots[index + 2])))
    return tuple(followers)

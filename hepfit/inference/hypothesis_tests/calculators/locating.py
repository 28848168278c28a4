"""Finding, with toys, where p-values cross a level: the points and their toys go where they are needed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key
from hepfit.inference.hypothesis_tests.calculators.outcomes import Measured, Quantities
from hepfit.inference.hypothesis_tests.calculators.sampling import DATA_ALONE, Focus
from hepfit.results import Array

ROUNDS = 25
NEAR = 0.15
"""A point this many sigma from a crossing is worth more toys; from further off, a new point is better."""
FARTHEST = 2.0
"""From further than so many wanted errors, the doubt about the line's slope would outweigh that of the toys."""
MOST_TOYS_A_POINT = 100_000
LEAST_SECONDS = 2.5
"""A search may go on for fits that take about this long, however many toys that is."""
EMPTY_TAIL = 3.0
"""The height, in sigmas, that stands for a tail with no toy in it."""
LEAST_SCATTER, LEAST_OTHER_SCATTER = 0.3, 1.0
"""In sigmas, for one toy: of the height that it is meant for, and of any other."""
DEPTH_ERROR = 0.1
"""How well a target's depth is known, in sigmas."""


class Target(NamedTuple):
    """One crossing. Its height is in sigmas, and is about `depth` at `origin`."""

    guess: float
    origin: float
    depth: float
    goal: float
    """What twice its error should come down to, as a fraction of `guess - origin`, or for a limit of itself."""
    focus: Focus = DATA_ALONE
    depth_error: float = DEPTH_ERROR


class _Root(NamedTuple):
    """Where a line through the points is zero. The slope is 0 if they do not rise away from the origin."""

    position: float
    error: float
    slope: float


def _root_of_line(target: Target, positions: Array, heights: Array, errors: Array) -> _Root:
    """A weighted straight-line fit to the target's origin and the points on its side."""
    side = math.copysign(1.0, target.guess - target.origin)
    kept = side * (positions - target.origin) > 0
    x = np.append(positions[kept], target.origin)
    y = np.append(np.nan_to_num(heights[kept], posinf=EMPTY_TAIL), target.depth)
    y_errors = np.append(np.minimum(errors[kept], 1.0), target.depth_error)
    # The curve is not straight, so a point counts for less the further it is from zero.
    variances = y_errors**2 + (0.12 * y**2) ** 2 + (0.05 * y) ** 2 + 1e-6

    total_weight = np.sum(1 / variances)
    weights = 1 / variances / total_weight
    mean_x = weights @ x
    mean_y = weights @ y
    spread = np.sum((x - mean_x) ** 2 / variances)
    slope = np.sum((x - mean_x) * y / variances) / spread if spread else 0.0

    distances = np.abs(positions[kept] - target.origin)
    farthest = distances.max(initial=0.0)
    if not side * slope > 0:  # look further out
        distance = 2 * farthest or abs(target.guess - target.origin)
        return _Root(target.origin + side * distance, math.inf, 0.0)

    root = mean_x - mean_y / slope
    # The line is not trusted far beyond the points.
    distance = float(np.clip((root - target.origin) * side, 0.3 * distances.min(), 3 * farthest))

    # The error is widened where chi2 per degree of freedom is above 3. Only points within a sigma count as freedom.
    chi2 = np.sum((y - mean_y - slope * (x - mean_x)) ** 2 / variances)
    ndof = max(np.count_nonzero(np.abs(y) < 1) - 1, 1)
    height_variance = (1 / total_weight + (root - mean_x) ** 2 / spread) * max(1.0, chi2 / ndof / 3)
    return _Root(target.origin + side * distance, math.sqrt(height_variance) / abs(slope), float(slope))


class _ToyPlan:
    """The test points of a search, how many toys each is to have, and the heights measured there."""

    def __init__(self, calculator: Calculator, kind: str, bounds: tuple[float, float], finest_goal: float) -> None:
        self.calculator = calculator
        self.kind = kind
        self.bounds = bounds
        self.finest_goal = finest_goal
        self.wanted = {key.value: calculator.count(key) for key in calculator.counts if key.kind == kind}
        """Toys a hypothesis, by position."""
        self.drawn: dict[float, int] = {}
        self._heights: dict[float, Measured] = {}

    def _points_for(self, target: Target) -> list[float]:
        """Those that serve it: all, unless it needs toys of its own for its precision."""
        if self.calculator.toys or target.goal > self.finest_goal:
            return list(self.wanted)
        foci = self.calculator.foci
        return [each for each in self.wanted if foci.get(Key(self.kind, each), target.focus) == target.focus]

    def add_point(self, position: float, target: Target, unless_within: float) -> bool:
        """Add a point, unless there is one within this distance, and say whether it was added."""
        rounded = float(f"{position:.7g}")  # the position names the stream of toys, which noise must not change
        position = float(np.clip(rounded, *self.bounds))
        if any(abs(other - position) <= unless_within for other in self._points_for(target)) or position in self.wanted:
            return False
        lots = 2 if self.calculator.focus and target.goal == self.finest_goal else 1  # for an error that can be trusted
        self.wanted[position] = self.calculator.toys or lots * self.calculator.first_toys
        self.calculator.foci.setdefault(Key(self.kind, position), target.focus)
        return True

    def roots(self, heights: Quantities, targets: Sequence[Target]) -> list[_Root]:
        """Draw the toys that are wanted, and find each target's crossing from all the points."""
        self.calculator.draw({Key(self.kind, position): toys for position, toys in self.wanted.items()})
        for position, toys in self.wanted.items():
            if self.drawn.get(position) != toys:
                self._heights[position] = self.calculator.measure(Key(self.kind, position), heights)
        self.drawn = dict(self.wanted)

        positions = np.array(list(self._heights))
        values = np.array([measured.values for measured in self._heights.values()])
        errors = np.array([measured.errors for measured in self._heights.values()])
        roots = []
        for i, target in enumerate(targets):
            least = [self._least_error(position, target) for position in self._heights]
            roots.append(_root_of_line(target, positions, values[:, i], np.maximum(errors[:, i], least)))
        return roots

    def _least_error(self, position: float, target: Target) -> float:
        """Few ranked toys differ from their partners, and if by chance none does, their error seems to be zero."""
        if not self.calculator.focus:
            return 0.0
        is_own = self.calculator.foci.get(Key(self.kind, position)) == target.focus
        return (LEAST_SCATTER if is_own else LEAST_OTHER_SCATTER) / math.sqrt(self.drawn[position])

    def is_stopped_by_bound(self, root: _Root) -> bool:
        """Whether the crossing lies beyond a bound that has itself been tested."""
        inside = float(np.clip(root.position, *self.bounds))
        return root.slope != 0 and inside != root.position and inside in self.drawn

    def improve(self, target: Target, root: _Root, wanted_error: float) -> None:
        """Add a point at a crossing, or, unless the user has set their number, more toys to the nearest one."""
        near = max(NEAR / abs(root.slope), wanted_error) if root.slope else 0.0
        if not self.calculator.toys:
            near = min(near, max(FARTHEST * wanted_error, root.error))
        if self.add_point(root.position, target, unless_within=near) or self.calculator.toys:
            return
        nearest = min(
            sorted(self._points_for(target) or self.wanted), key=lambda position: abs(position - root.position)
        )
        toys = self.drawn.get(nearest)
        if toys is None or toys >= MOST_TOYS_A_POINT:
            return
        toys_have_not_helped = root.error > 1.5 * wanted_error and toys > 4 * self.calculator.first_toys  # as at a jump
        if toys_have_not_helped and self.add_point(root.position, target, unless_within=0.5 * wanted_error):
            return
        self.wanted[nearest] = max(self.wanted[nearest], self.calculator.more_toys(toys, root.error / wanted_error))


def _toy_budget(calculator: Calculator, targets: Sequence[Target]) -> float:
    """Where a curve is nearly flat no number of toys will do. This is over ten times what others need."""
    if calculator.toys:
        return math.inf
    finest = min(target.goal for target in targets)
    return max(16 / finest**2, LEAST_SECONDS / calculator.hypotheses.problem.effort)


def locate(
    calculator: Calculator,
    kind: str,
    heights: Quantities,
    targets: Sequence[Target],
    *,
    relative: bool,
    bounds: tuple[float, float] = (0.0, math.inf),
) -> tuple[Measured, bool]:
    """Where each of the heights is zero, and whether every goal was met. With a set number of toys there are none."""
    plan = _ToyPlan(calculator, kind, bounds, min(target.goal for target in targets))
    if not plan.wanted:
        for target in sorted(targets, key=lambda target: target.goal):
            plan.add_point(target.guess, target, unless_within=0.25 * abs(target.guess - target.origin))

    budget = _toy_budget(calculator, targets)
    for _ in range(ROUNDS):
        roots = plan.roots(heights, targets)
        goals_met = True
        for target, root in zip(targets, roots, strict=True):
            if plan.is_stopped_by_bound(root):
                continue
            size = root.position if relative else root.position - target.origin
            wanted_error = 0.5 * target.goal * abs(size)
            if calculator.toys:
                plan.improve(target, root, wanted_error)
            elif root.error > wanted_error:
                goals_met = False
                plan.improve(target, root, wanted_error)
        if plan.wanted == plan.drawn or sum(plan.drawn.values()) > budget:
            break

    positions = np.clip([root.position for root in roots], *bounds)
    return Measured(positions, np.array([root.error for root in roots])), goals_met

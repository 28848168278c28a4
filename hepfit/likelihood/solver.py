"""One careful fit: the compiled minimiser, its remedies, and the reasons for what goes wrong."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepfit.likelihood.base import Bounds, Mask, Minimum
from hepfit.likelihood.directions import FALLING, directions
from hepfit.likelihood.function import still_falling
from hepfit.likelihood.hessian import BlockInverse
from hepfit.likelihood.kernels.algebra import single_thread
from hepfit.likelihood.layout import Status, Task
from hepfit.likelihood.minuit import to_minuit
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.row_likelihood import RowLikelihood

MAX_DENSE = 1500
"""With more parameters than this, saddle points are sought among the global ones alone."""
SUSPECT_INFLATION = 1e4
"""A variance this many times what it is with all else held calls for a test of degeneracy."""
FLAT = 1e-11
"""Below this eigenvalue of the scaled Fisher information, the data do not determine a direction."""
DEGENERATE_SHARE = 1e-4
"""A parameter with more than this share in such a direction is degenerate."""
NEAR_WALL, RUN_AWAY = 1e-5, 1e30
"""As a share of a row's size, and as a height."""
BARRIER_COUNTS = (1e-2, 1e-4, 1e-6, 1e-8)
MOST_SADDLES = 20
KICK = 0.1
"""How far from a saddle point a new descent starts, in sigma."""
LEAST_GAIN = 1e-9
"""In -ln L, of a descent that has left a saddle point."""
MOST_NAMED, NAMED_SLOPE = 3, 0.1
"""A failure names so many parameters, if they have this fraction of the steepest slope."""
TINY = 1e-300


class _Descent(NamedTuple):
    """Where the compiled minimiser has ended."""

    point: Array
    height: float
    """-ln L."""
    gradient: Array
    status: Status
    even_slopes: Array
    dips: Array

    @property
    def is_at_rest(self) -> bool:
        return self.status <= Status.FLAT


class Solver:
    """Fits of one likelihood to one data vector. The engine's arrays always hold the last of them."""

    def __init__(self, rows: "RowLikelihood", bounds: Bounds, data: Array) -> None:
        self.rows, self.likelihood, self.engine = rows, rows.owner, rows.engine
        self.bounds, self.data = bounds, data

    def minimise(self, start: Array, errors: bool) -> Minimum:
        with single_thread:
            fit = self._descend(start)
            if not fit.is_at_rest:
                fit = self._rescue(fit, start)
            if fit.status is Status.FLAT and not self._stopped_rows():
                fit = self._leave_saddle(fit)
            if not fit.is_at_rest:
                return Minimum(fit.point, 2 * fit.height, self._reason(fit), is_at_wall=self._is_at_wall(fit))
            if errors:
                return self._with_errors(fit)
            return Minimum(fit.point, 2 * fit.height, even_slopes=fit.even_slopes, dips=fit.dips)

    def _descend(self, start: Array) -> _Descent:
        batch = self.engine.minimise(self.bounds, start[None], self.data[None])
        status = Status(int(batch.statuses[0]))
        point, height = batch.points[0], float(batch.values[0])
        return _Descent(point, height, batch.gradients[0], status, batch.even_slopes[0], batch.dips[0])

    def _stopped_rows(self) -> list[int]:
        """Those whose prediction the last fit holds at zero."""
        return self.engine.search.multipliers.nonzero()[0].tolist()

    def _rescue(self, fit: _Descent, start: Array) -> _Descent:
        """Start again from the model's own start, and at last behind barriers or from where MIGRAD gets to."""
        own_start = np.where(self.bounds.held, start, self.likelihood.start)
        again = self._descend(own_start)
        if again.is_at_rest or min(again.height, fit.height) == np.inf:
            return again
        lower = again if again.height < fit.height else fit
        if self._is_at_wall(lower):  # MIGRAD knows of none
            behind = self._behind_barriers(lower.point)
            return behind if behind.is_at_rest else lower
        reached = lower.point
        if len(start) <= MAX_DENSE:
            evaluate = self.rows.value_and_gradient
            minuit = to_minuit(self.likelihood, lambda point: evaluate(point, self.data), self.bounds, reached)
            reached = np.array(minuit.migrad().values)
        return self._descend(reached)

    def _is_at_wall(self, fit: _Descent) -> bool:
        """Whether it has ended beside a wall, or has run away from one that leaves it no room."""
        walls, expected = self.rows.walls(self.data), self.rows.predict(fit.point)
        can_be_filled = (expected != 0) | (self.rows.rounding_noise() > 0)
        is_beside = can_be_filled & (expected < NEAR_WALL * np.maximum(self.rows.packed.rows["size"], 1.0))
        return bool(np.any(walls & is_beside) or (walls.any() and RUN_AWAY < fit.height < np.inf))

    def _behind_barriers(self, point: Array) -> _Descent:
        """Where walls bend too sharply to follow, ever smaller counts in the empty rows keep the fit off them."""
        rows, data = self.rows.packed.rows, self.data.copy()
        self.rows.value(point, data)
        is_below_floor = (rows["floored"] > 0) & (self.engine.state.expected < 0)
        walls = np.flatnonzero(self.rows.walls(data) & ~is_below_floor & (self.engine.state.expected != 0))
        for count in BARRIER_COUNTS:
            data[walls] = count * np.minimum(rows["size"][walls], 1.0)
            fit = Solver(self.rows, self.bounds, data)._descend(point)
            point = fit.point
        return fit

    def _leave_saddle(self, fit: _Descent) -> _Descent:
        """Where the curvature is negative in some direction, go down both ways and keep the lower end."""
        for _ in range(MOST_SADDLES):
            ends = [self._descend(start) for start in self._downhill_starts(fit.point)]
            lower = [end for end in ends if end.is_at_rest and end.height < fit.height - LEAST_GAIN]
            # The fit that is kept is done again, so that the engine holds its Hessian.
            if not lower:
                return self._descend(fit.point)
            fit = self._descend(min(lower, key=lambda end: end.height).point)
            if fit.status is not Status.FLAT:
                break
        return fit

    def _downhill_starts(self, point: Array) -> list[Array]:
        """A point on either side, along the direction of the most negative curvature, if there is one."""
        own = self.engine.own
        free = np.flatnonzero(~own.pinned)
        if len(free) > MAX_DENSE:
            free = free[free < len(own.dense)]
        self.engine.evaluate(Task.HESSIAN, point, self.data)
        found = directions(self.rows.blocks.submatrix(own, free))
        if not (found.curvatures < FALLING).any():
            return []
        kick = np.zeros(len(point))
        kick[free] = KICK * found.vectors[0] * np.minimum(found.scales, 1 + np.abs(point[free]))
        return [point + kick, point - kick]

    def _with_errors(self, fit: _Descent) -> Minimum:
        blocks = self.rows.blocks
        inverse = BlockInverse(blocks, self.engine.own, self.engine.invert_locals(blocks.width))
        own = self.engine.own
        with np.errstate(divide="ignore"):  # the factor has replaced the curvatures of what is pinned
            reaches = 1 / np.where(own.pinned, np.abs(fit.gradient), np.sqrt(own.diagonal))
        stopped_rows = self._stopped_rows()  # read first, since any evaluation clears them
        degenerate = self._degenerate(fit, inverse, is_at_wall=bool(stopped_rows))
        walls = self._walls(fit.point, stopped_rows)
        return Minimum(
            fit.point,
            2 * fit.height,
            walls=walls,
            inverse=inverse,
            degenerate=degenerate,
            reaches=reaches,
            even_slopes=fit.even_slopes,
            dips=fit.dips,
        )

    def _degenerate(self, fit: _Descent, inverse: BlockInverse, is_at_wall: bool) -> tuple[int, ...]:
        """The parameters without a constraint that the data do not determine."""
        own = self.engine.own
        free = np.flatnonzero(self.likelihood.unconstrained & ~own.pinned)

        def is_inflated() -> Mask:
            return (inverse.variances * own.diagonal)[free] > SUSPECT_INFLATION

        if fit.status is not Status.FLAT and not is_inflated().any():
            return ()
        self.engine.evaluate(Task.FISHER, fit.point, self.data)
        if len(free) > MAX_DENSE:
            free = free[(free < len(own.dense)) | is_inflated()]
        found = directions(self.rows.blocks.submatrix(own, free))
        flat = found.curvatures < FLAT
        if fit.status is Status.FLAT and not is_at_wall:  # no true curvature, and so no errors
            flat[:1] = True
        return tuple(free[found.involved(flat, DEGENERATE_SHARE)].tolist())

    def _walls(self, point: Array, rows: list[int]) -> tuple[tuple[int, str], ...]:
        """For each row, the parameter that would move its prediction most by one of its own sigmas."""
        if not rows:
            return ()
        self.engine.evaluate(Task.FISHER, point, self.data)
        sigmas = np.where(self.bounds.held, 0.0, 1 / np.sqrt(self.engine.own.diagonal + TINY))
        walls = []
        for row in rows:
            moves = np.abs(self.engine.row_gradient(row)) * sigmas
            walls.append((int(np.argmax(moves)), self.rows.describe_row(row)))
        return tuple(walls)

    def _reason(self, fit: _Descent) -> str:
        if fit.status is Status.INFEASIBLE:
            return self._what_forbids(fit.point)
        own = self.engine.own
        with np.errstate(all="ignore"):  # in sigma
            slopes = np.abs(fit.gradient) / np.sqrt(np.abs(own.diagonal) + TINY)
        slopes = np.where(own.pinned, 0.0, np.nan_to_num(slopes, nan=1 / TINY))
        steepest = [i for i in np.argsort(-slopes)[:MOST_NAMED] if slopes[i] > NAMED_SLOPE * slopes.max()]
        return still_falling(self.likelihood, fit.point, steepest)

    def _what_forbids(self, point: Array) -> str:
        expected, counts = self.rows.predict(point), self.data[: self.rows.size]
        with np.errstate(invalid="ignore"):
            is_too_low = ((counts > 0) & (expected <= 0)) | ((counts == 0) & (expected < 0))
        forbidden = is_too_low | ~np.isfinite(expected)
        if not forbidden.any():
            return "a constrained parameter is held where its constraint forbids it; free it or change its value"
        row = int(np.argmax(forbidden))
        return (
            f"{self.rows.describe_row(row)} holds {counts[row]:g} events, but its prediction stays at "
            f"{expected[row]:.3g}; merge bins, add the missing background, or release a parameter"
        )

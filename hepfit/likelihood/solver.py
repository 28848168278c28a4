"""One careful fit: the compiled minimiser, its remedies, and the reasons for what goes wrong."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hepfit.errors import listing
from hepfit.likelihood.base import Bounds, Minimum
from hepfit.likelihood.hessian import BlockInverse, directions
from hepfit.likelihood.kernels.algebra import single_thread
from hepfit.likelihood.layout import Batch, Status, Task
from hepfit.likelihood.minuit import to_minuit
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.row_likelihood import RowLikelihood

MAX_DENSE = 1500
"""With more parameters than this, saddle points are sought among the global ones alone."""
SUSPECT_INFLATION = 1e4
"""A variance this many times what it is with all else held calls for a test of degeneracy."""


class Solver:
    """Fits of one likelihood to one data vector. The engine's arrays always hold the last of them."""

    def __init__(self, rows: "RowLikelihood", bounds: Bounds, data: Array) -> None:
        self.rows, self.likelihood, self.engine = rows, rows.owner, rows.engine
        self.bounds, self.data = bounds, data

    def minimise(self, start: Array, errors: bool) -> Minimum:
        with single_thread:
            fit = self._descend(start)
            if fit.statuses[0] > Status.FLAT.value:
                fit = self._rescue(fit, start)
            if fit.statuses[0] == Status.FLAT.value and not self.engine.search.multipliers.any():
                fit = self._leave_saddle(fit)
            point, value, status = fit.points[0], 2 * float(fit.values[0]), fit.statuses[0]
            if status > Status.FLAT.value:
                return Minimum(point, value, self._reason(fit))
            minimum = Minimum(point, value)
            return self._with_errors(minimum, status) if errors else minimum

    def _descend(self, start: Array) -> Batch:
        return self.engine.minimise(self.bounds, start[None], self.data[None])

    def _rescue(self, fit: Batch, start: Array) -> Batch:
        """Start again from the model's own start, and at last from where MIGRAD gets to."""
        own_start = np.where(self.bounds.held, start, self.likelihood.start)
        again = self._descend(own_start)
        if again.statuses[0] <= Status.FLAT.value or min(again.values[0], fit.values[0]) == np.inf:
            return again
        reached = (again if again.values[0] < fit.values[0] else fit).points[0]
        if len(start) <= MAX_DENSE:
            evaluate = self.rows.value_and_gradient
            minuit = to_minuit(self.likelihood, lambda point: evaluate(point, self.data), self.bounds, reached)
            reached = np.array(minuit.migrad().values)
        return self._descend(reached)

    def _leave_saddle(self, fit: Batch) -> Batch:
        """Where the curvature is negative in some direction, go down both ways and keep the lower end."""
        for _ in range(20):
            point, free = fit.points[0], np.flatnonzero(~self.engine.own.pinned)
            if len(free) > MAX_DENSE:
                free = free[free < len(self.engine.own.dense)]
            self.engine.evaluate(Task.HESSIAN, point, self.data)
            values, vectors, scales = directions(self.rows.blocks.submatrix(self.engine.own, free))
            kick = np.zeros(len(point))
            kick[free] = 0.1 * vectors[0] * np.minimum(scales, 1 + np.abs(point[free])) if len(free) else 0
            tries = [self._descend(point + side * kick) for side in (1, -1) if (values < -1e-4).any()]
            lower = [t for t in tries if t.statuses[0] <= Status.FLAT.value and t.values[0] < fit.values[0] - 1e-9]
            fit = self._descend(min(lower, key=lambda t: t.values[0]).points[0] if lower else point)
            if not lower or fit.statuses[0] != Status.FLAT.value:
                break
        return fit

    def _with_errors(self, minimum: Minimum, status: int) -> Minimum:
        own, blocks = self.engine.own, self.rows.blocks
        inverse = BlockInverse(blocks, own, self.engine.invert_locals(blocks.width))
        stopped = np.flatnonzero(self.engine.search.multipliers).tolist()
        free = np.flatnonzero(self.likelihood.unconstrained & ~own.pinned)
        degenerate: list[int] = []
        if status == Status.FLAT.value or ((inverse.variances * own.diagonal)[free] > SUSPECT_INFLATION).any():
            self.engine.evaluate(Task.FISHER, minimum.point, self.data)
            if len(free) > MAX_DENSE:
                free = free[(free < len(own.dense)) | (inverse.variances * own.diagonal > SUSPECT_INFLATION)[free]]
            values, vectors, _ = directions(blocks.submatrix(own, free))
            flat = values < 1e-11
            flat[:1] |= status == Status.FLAT.value and not stopped  # no true curvature, and so no errors
            degenerate = free[(np.abs(vectors[flat]) > 1e-4).any(axis=0)].tolist()
        return replace(
            minimum, inverse=inverse, walls=self._walls(minimum.point, stopped), degenerate=tuple(degenerate)
        )

    def _walls(self, point: Array, rows: list[int]) -> tuple[tuple[int, str], ...]:
        """For each row, the parameter that would move its prediction most by one of its own sigmas."""
        if not rows:
            return ()
        self.engine.evaluate(Task.FISHER, point, self.data)
        scales = ~self.bounds.held / np.sqrt(self.engine.own.diagonal + 1e-300)
        return tuple(
            (int(np.argmax(np.abs(self.engine.row_gradient(row)) * scales)), self.rows.describe_row(row))
            for row in rows
        )

    def _reason(self, fit: Batch) -> str:
        likelihood, point = self.likelihood, fit.points[0]
        if fit.statuses[0] == Status.INFEASIBLE.value:
            expected, counts = self.rows.predict(point), self.data[: self.rows.size]
            with np.errstate(invalid="ignore"):
                bad = ~np.isfinite(expected) | np.where(counts > 0, expected <= 0, (expected < 0) & (counts == 0))
            if not bad.any():
                return "a constrained parameter is held where its constraint forbids it; free it or change its value"
            row = int(np.argmax(bad))
            return (
                f"{self.rows.describe_row(row)} holds {counts[row]:g} events, but its prediction stays at "
                f"{expected[row]:.3g}; merge bins, add the missing background, or release a parameter"
            )
        with np.errstate(all="ignore"):  # in sigma
            slopes = np.abs(fit.gradients[0]) / np.sqrt(np.abs(self.engine.own.diagonal) + 1e-300)
        slopes = np.nan_to_num(slopes, nan=1e300) * ~self.engine.own.pinned
        worst = [
            f"{likelihood.names[i]} = {point[i]:.4g}" for i in np.argsort(-slopes)[:3] if slopes[i] > 0.1 * slopes.max()
        ]
        return (
            f"no minimum was found; the likelihood still falls along {listing(worst)}; "
            "give these bounds or other starts, or fix them"
        )

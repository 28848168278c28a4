"""Fits that stay in the valley that they start in.

Each is checked with finer integrals and less compressed events, and done again with better ones until they agree.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from hepfit.likelihood.base import Bounds, Mask, Minimum
from hepfit.likelihood.collapse import Collapse, collapse_of
from hepfit.likelihood.engine import Rivals
from hepfit.likelihood.hessian import Indices
from hepfit.likelihood.layout import FitBatch, Reference, Status
from hepfit.model.dataset import Dataset
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

NEGLIGIBLE_ERROR = 1e-3
"""Of -2 ln L. Over one sigma, it moves a minimum by 0.0005 sigma."""
TOLERABLE_ERROR = 0.02
"""What is accepted once nothing can be refined further."""
LEVELS = (0, 1, 1, 2, 2, 3, 4, 8)
"""Of each refinement in turn."""


class Descents(NamedTuple):
    """Where some descents have ended, a line for each."""

    points: Array
    twice_nll: Array
    """Infinite where no allowed point was found."""
    failed: Mask
    dips: Array

    @classmethod
    def of_batch(cls, batch: FitBatch) -> Self:
        return cls(batch.points, 2 * batch.values, batch.statuses > Status.FLAT.value, batch.dips)

    @classmethod
    def of_minima(cls, likelihood: "CompiledLikelihood", minima: Sequence[Minimum]) -> Self:
        _, globals_ = likelihood.packed.column_of.shape
        points, twice_nll = np.array([each.point for each in minima]), np.array([each.twice_nll for each in minima])
        found = cls(points, twice_nll, np.zeros(len(minima), dtype=bool), np.full((len(minima), globals_, 2), np.nan))
        for line, minimum in enumerate(minima):
            found.failed[line] = minimum.failure is not None
            if isinstance(minimum, Collapse):  # it falls without end, so no other valley mends it
                found.twice_nll[line] = -np.inf
            if minimum.dips is not None:
                found.dips[line] = minimum.dips
        return found

    @classmethod
    def joined(cls, parts: Sequence["Descents"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def heights(self) -> Array:
        """As `Minimum.height`."""
        return np.where(self.failed & (self.twice_nll < np.inf), np.nan, self.twice_nll)

    def lines(self, chosen: Indices | Mask) -> "Descents":
        return Descents(self.points[chosen], self.twice_nll[chosen], self.failed[chosen], self.dips[chosen])

    def put(self, lines: Indices | Mask, others: "Descents") -> None:
        self.points[lines], self.twice_nll[lines], self.failed[lines], self.dips[lines] = others


def descend(
    likelihood: "CompiledLikelihood", bounds: Bounds, start: Array, data: Dataset, errors: bool = False
) -> Minimum:
    """One careful fit."""
    if not data.events or bounds.held[likelihood.shaping].all():
        return _checked_descent(likelihood, bounds, start, data, errors)

    def directly() -> Minimum:
        return _checked_descent(likelihood, bounds, start, data, errors)

    def yields_first() -> Minimum:
        """While they are far off, a step can leap over the true minimum, into a collapse or a peak without end."""
        only_yields = bounds.holding(*likelihood.shaping)
        nearer = _checked_descent(likelihood, only_yields, bounds.inside(start), data, errors=False)
        return _checked_descent(likelihood, bounds, nearer.point, data, errors)

    is_from_afar = np.array_equal(start, likelihood.start)
    first, second = (yields_first, directly) if is_from_afar else (directly, yields_first)
    found = first()
    if not found.failure:
        return found
    again = second()
    is_regular = not again.failure and not again.degenerate
    tells_more = isinstance(again, Collapse) and not isinstance(found, Collapse)
    return again if is_regular or tells_more else found


def _checked_descent(
    likelihood: "CompiledLikelihood", bounds: Bounds, start: Array, data: Dataset, errors: bool
) -> Minimum:
    rows = likelihood.rows_at(bounds.inside(start), data) if likelihood.binned.nodes else likelihood.binned
    found = rows.minimise(bounds, start, rows.vector(data), errors=errors)
    if not rows.nodes:
        return found
    error = rows.error_at(found.point, data)
    collapse = collapse_of(found, rows, bounds)
    for level in LEVELS:
        if collapse:
            break
        may_be_stuck = found.failure is not None and rows.is_local and level <= 1
        if error <= NEGLIGIBLE_ERROR and not may_be_stuck:
            return found
        rows = likelihood.refined(rows, found.point, level)
        found = rows.minimise(bounds, found.point, rows.vector(data), errors=errors)
        error = rows.error_at(found.point, data)
        collapse = collapse_of(found, rows, bounds)
    if collapse:
        return collapse
    if error <= TOLERABLE_ERROR or found.failure:
        return found
    reason = "a shape is too sharp to integrate; keep its width above zero with bounds, or cut its singular end off"
    return replace(found, failure=reason, inverse=None)


def descend_near(
    likelihood: "CompiledLikelihood", bounds: Bounds, start: Array, data: Dataset, known: Array
) -> Minimum:
    """One quick fit of a model without shapes, with the curvature of a known minimum. If it fails, a careful one."""
    reference = likelihood.reference(bounds, known, data)
    batch = likelihood.binned.engine.minimise_quickly(bounds, start[None], data.values, reference)
    if batch.statuses[0] != Status.CONVERGED.value:
        return descend(likelihood, bounds, start, data)
    return Minimum(batch.points[0], 2 * float(batch.values[0]), even_slopes=batch.even_slopes[0], dips=batch.dips[0])


def descend_together(
    likelihood: "CompiledLikelihood", bounds: Bounds, starts: Array, data: Dataset, penalties: Array
) -> Descents | None:
    """Rival fits of one data set in one batch, each with a penalty. None if one needs a remedy that `descend` has."""
    rows = likelihood.rows_at(starts[0], data)
    if not rows.has_derivatives:
        return None
    batch = rows.engine.minimise(bounds, starts, rows.vector(data))
    if np.any(batch.statuses != Status.CONVERGED.value):
        return None
    is_on_bound = (batch.points == bounds.lower) != (batch.points == bounds.upper)
    if rows.has_events and is_on_bound[:, likelihood.shaping].any():  # it may have collapsed
        return None
    found = Descents.of_batch(batch)._replace(twice_nll=2 * batch.values + penalties)
    if rows.nodes and rows.error_at(found.points[np.argmin(found.twice_nll)], data) > NEGLIGIBLE_ERROR:
        return None
    return found


def descend_quickly(
    likelihood: "CompiledLikelihood", bounds: Bounds, starts: Array, data: Dataset, origin: Array
) -> Descents:
    """For data that were drawn at `origin`, whose curvature they share. What fails is fitted again with care."""
    rows = likelihood.near(origin).rows
    if data.events or rows.is_local or not rows.has_derivatives:  # each of these fits needs its check
        return _one_by_one(likelihood, bounds, starts, data)
    if likelihood.is_nearly_linear:  # elsewhere another point's curvature could pass for convergence
        reference = likelihood.reference(bounds, origin, data)
        found = Descents.of_batch(rows.engine.minimise_quickly(bounds, starts, data.values, reference))
    else:
        found = Descents.of_batch(rows.engine.minimise(bounds, starts, data.values))
    failed = np.flatnonzero(found.failed)
    if len(failed):
        found.put(failed, _one_by_one(likelihood, bounds, starts[failed], data[failed]))
    return found


def descend_from_afar(
    likelihood: "CompiledLikelihood",
    bounds: Bounds,
    starts: Array,
    data: Dataset,
    reference: Reference,
    rivals: Rivals,
) -> Descents:
    """From starts that may lie anywhere. Little is done about a failure."""
    if data.events or likelihood.binned.is_local:
        return _one_by_one(likelihood, bounds, starts, data)
    engine = likelihood.binned.engine
    if not likelihood.is_nearly_linear:
        return Descents.of_batch(engine.minimise(bounds, starts, data.values))
    return Descents.of_batch(engine.minimise_quickly(bounds, starts, data.values, reference, rivals))


def _one_by_one(likelihood: "CompiledLikelihood", bounds: Bounds, starts: Array, data: Dataset) -> Descents:
    minima = [descend(likelihood, bounds.lines(line), start, data[line]) for line, start in enumerate(starts)]
    return Descents.of_minima(likelihood, minima)

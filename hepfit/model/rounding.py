"""Events that were rounded to a common step, and bins that suit them.

Bins with arbitrary edges hold more of the rounded values here and fewer there, and so show a comb. With each edge
midway between two values, a bin holds exactly the events that lay in it before the rounding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hepfit.model.event_list import SAME_VALUE, EventList
from hepfit.results import Array

FEWEST_EVENTS = 10
"""Fewer may lie on a coarse lattice by chance."""
SLACK = 0.01
"""In steps: how far a value may be from its place on the lattice, as in single precision."""


@dataclass(frozen=True, eq=False)
class Rounding:
    """The values `events.x[0] + i * step`. Boundary number i lies half a step below value number i."""

    events: EventList
    step: float

    @classmethod
    def of(cls, events: EventList) -> Self | None:
        """None, unless some events share a value, and all lie on one lattice."""
        if len(events) < FEWEST_EVENTS or not events.repeats:
            return None
        length = events.x[-1] - events.x[0]
        gaps = np.diff(events.x)
        gaps = gaps[gaps > SAME_VALUE * length]
        if len(gaps) < 3:  # so few values tell no step, and could leave no bin
            return None
        single_steps = gaps[gaps < 1.5 * gaps.min()]
        rounding = cls(events, float(length / np.rint(gaps / single_steps.mean()).sum()))
        positions = rounding._in_steps(events.x)
        if np.abs(positions - np.rint(positions)).max() > SLACK:
            return None
        return rounding

    def _in_steps(self, places: Array) -> Array:
        return np.asarray((places - self.events.x[0]) / self.step)

    def _boundaries(self, numbers: Array) -> Array:
        return np.asarray(self.events.x[0] + (numbers - 0.5) * self.step)

    def _first_values_from(self, places: Array) -> Array:
        """The numbers of the first values at or above these places. Where that is close, the events decide."""
        nearest = self.events.values_nearest(places).x
        after_nearest = np.where(nearest < places, np.rint(self._in_steps(nearest)) + 1, -np.inf)
        return np.maximum(np.ceil(self._in_steps(places) - SLACK), after_nearest)

    def moved(self, places: Array) -> Array:
        """Each to the boundary that has the same events on either side."""
        return self._boundaries(self._first_values_from(places))

    def around(self, places: Array) -> Array:
        """The boundaries on both sides of the values that are nearest to these places."""
        nearest = np.rint(self._in_steps(places))
        return self._boundaries(np.append(nearest, nearest + 1))

    def even_edges(self, span: tuple[float, float], bins: int) -> Array:
        """About so many bins of equally many steps, but for the last. A step that leaves the span is left out."""
        lower, upper = self._in_steps(np.array(span)) + 0.5
        first, last = np.ceil(lower - SLACK), np.floor(upper + SLACK)
        steps_per_bin = max(round((last - first) / bins), 1)
        return np.clip(self._boundaries(np.append(np.arange(first, last, steps_per_bin), last)), *span)

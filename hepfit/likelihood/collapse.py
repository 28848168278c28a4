"""Peaks that have collapsed onto one value of an unbinned channel's events.

The likelihood rises without limit as a peak narrows onto an event, and the faster the more events share its value. Such
a fit has no minimum: it fails, or a bound stops it.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hepfit.likelihood.base import Bounds, Minimum
from hepfit.likelihood.rows import EventRows
from hepfit.model.fine_bins import EVEN_BINS
from hepfit.model.placed_shape import PlacedShape

if TYPE_CHECKING:
    from hepfit.likelihood.row_likelihood import RowLikelihood


class Collapse(Minimum):
    """The end of such a fit. Its -2 ln L cannot be compared with that of a true minimum."""


def collapse_of(found: Minimum, likelihood: "RowLikelihood", bounds: Bounds) -> Collapse | None:
    """The same fit with a failure that names the peak, if one has collapsed."""
    if not likelihood.has_events:
        return None
    is_unsettled = ~bounds.held
    if not found.failure:
        is_unsettled &= (found.point <= bounds.lower) | (found.point >= bounds.upper)
    if not is_unsettled.any():
        return None
    names = likelihood.owner.names
    unsettled = {names[index] for index in np.flatnonzero(is_unsettled)}
    values = dict(zip(names, found.point.tolist(), strict=True))
    likelihood.predict(found.point)
    sizes = iter(likelihood.engine.state.sizes.tolist())
    for rows in likelihood.rows:
        for sample in rows.channel.samples:
            size = next(sizes)
            if size == 0 or not sample.shape or not isinstance(rows, EventRows) or rows.channel.observables:
                continue
            place = _place_of_collapse(sample.shape.starting(values), rows, unsettled)
            if place is None:
                continue
            how = "onto" if size > 0 else "into a dip beside"
            failure = (
                f"the peak of {sample.name!r} in channel {rows.channel.name!r} has collapsed {how} {place}, where "
                "the likelihood rises without limit as it narrows; bin the events, or fix its width"
            )
            return Collapse(found.point, found.twice_nll, failure)
    return None


def _place_of_collapse(shape: PlacedShape, rows: EventRows, unsettled: set[str]) -> str | None:
    """A shape has collapsed if its highest density, times the gap between the values there, is a probability over 1."""
    suspects = unsettled.intersection(shape.formula.names())
    if not suspects or not rows.seen.events:
        return None
    top, density = _top(shape, rows)
    if all(shape.starts[name] == top for name in suspects):  # only its position, which narrows nothing
        return None
    nearest = rows.seen.events.values_nearest(np.array([top]))
    x, count, gap = nearest.x.item(), nearest.events.item(), nearest.gap.item()
    place = f"the {count} events that share the rounded value {x:.6g}"
    if count == 1:
        place = f"the one event at {x:.6g}"
        # Few events lie far apart, and a peak of an ordinary width may well hold only one.
        gap = min(gap, (shape.span[1] - shape.span[0]) / EVEN_BINS)
    return place if density * gap > 1 else None


def _top(shape: PlacedShape, rows: EventRows) -> tuple[float, float]:
    """Where a shape is highest, and its density there. A fit that has failed may leave a peak just beside an event."""
    lower, upper = shape.span
    landmarks = shape.integrand(shape.starts, shape.span).landmarks
    peaks = [each.position for each in landmarks if not each.is_threshold and lower <= each.position <= upper]
    places = np.append(peaks, rows.events.x)
    densities = np.nan_to_num(replace(shape, events=None, scale=1.0).heights(places), posinf=np.inf)
    highest = np.argmax(densities)
    return float(places[highest]), float(densities[highest])

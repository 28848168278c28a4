"""The starts of a channel's shapes, from a rough fit to its data."""

from collections.abc import Sequence

import numpy as np

from hepfit.model.cells import Cells
from hepfit.model.event_list import EventList
from hepfit.model.fine_bins import first_edges
from hepfit.model.histogram import Histogram
from hepfit.model.joint_shape import JointShape
from hepfit.model.modifiers import Formula, NormFactor
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.sample import Sample
from hepfit.model.starts import find_starts
from hepfit.results import Array


def starts_beside(templates: Sequence[Sample], shapes: Sequence[PlacedShape], data: Histogram) -> dict[str, float]:
    """A template with a free factor has any size."""
    scaled, known = [], np.zeros(len(data))
    for sample in templates:
        if any(isinstance(modifier, NormFactor | Formula) for modifier in sample.modifiers):
            scaled.append(sample.histogram.values)
        else:
            known += sample.histogram.values
    return find_starts(shapes, data, scaled, known if known.any() else 0.0)


def joint_starts(shapes: Sequence[JointShape], data: Histogram, observables: Sequence[str]) -> dict[str, float]:
    """First along the first observable. Along another, each event counts by its chance to belong to that shape."""
    cells, is_hidden = shapes[0].cells, np.isnan(data.values)
    events = data.events
    if events is None:
        events = EventList.of(cells.nodes[~is_hidden], data.values[~is_hidden])
    slices = Histogram.of_events(EventList(events.x, events.weights), cells.axes[0])
    if data.events is None:  # they lie on the nodes, which are no peaks
        slices = Histogram(slices.values, slices.edges)
    if is_hidden.any():
        slices = slices.without(cells.by_panel(is_hidden, 0).ravel() > 0)
    firsts = [shape.along(0, observables[0]) for shape in shapes]
    starts = find_starts(firsts, slices) if any(shape.guessed for shape in firsts) else {}

    heights = np.abs([shape.starting(starts).heights(events.x) for shape in firsts]) + 1e-300
    chances = heights / heights.sum(axis=0) * (1.0 if events.weights is None else events.weights)
    for axis, name in enumerate(observables[1:], start=1):
        for shape, weights in zip(shapes, chances, strict=True):
            factor = shape.along(axis, name).starting(starts)
            if not factor.guessed <= starts.keys():
                projection = _projection(events, weights, cells, axis, are_nodes=data.events is None)
                starts = find_starts([factor], projection) | starts
    return starts


def _projection(events: EventList, weights: Array, cells: Cells, axis: int, *, are_nodes: bool) -> Histogram:
    own = EventList.of(events.coordinates[:, axis], np.nan_to_num(weights))
    if are_nodes:
        return Histogram(own.sums(cells.axes[axis]), cells.axes[axis])
    return Histogram.of_events(own, first_edges((cells.axes[axis][0], cells.axes[axis][-1]), []))

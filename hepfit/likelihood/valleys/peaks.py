"""The other places on its axis where a peak could lie.

The data, less all that the fit predicts besides the peak, are compared with the peak at each place. That gives the
significance z of a bump or a dip there, and a fit that moved the peak would lower -2 ln L by about z^2.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hepfit.formula.functions import evaluate
from hepfit.formula.tree import Node
from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.engine import Predictions
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import Guide, Restart, lowest_dips, moving
from hepfit.model.dataset import NO_EVENT, Dataset
from hepfit.model.joint_shape import JointShape
from hepfit.model.landmarks import written_positions
from hepfit.model.measurements import MeasuredChannel
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.results import Array

PLACES_A_WIDTH, MOST_PLACES = 2, 1000
CONSTRAINT_REACH = 5.0
"""A constrained position is looked for within so many of its sigmas."""
SAME_PEAK = 2
"""In places. A peak that cannot move further than this to either side has one valley."""
OPTIMISM, MARGIN = 2.0, 1.0
"""A gain leaves out that the background and the width would adapt. So z^2 gets a factor, and each gain a margin."""
MOST_TRIES = 2
"""Of each kind of gain."""
FEW_EVENTS = 3.0


class Peak(NamedTuple):
    """A sample whose shape is written in x - position."""

    shape: PlacedShape
    position: Node
    size: Node
    sample: int
    bins: slice
    shares: Array
    """Of each of these bins, at the shape's own starts."""

    @property
    def width(self) -> float:
        """That of a Gaussian that is as concentrated."""
        shares, edges = self.shares, self.shape.edges
        if isinstance(self.shape, JointShape):
            shares, edges = self.shape.cells.by_panel(shares, 0).ravel(), self.shape.axes[0]
        return float(1 / (2 * np.sqrt(np.pi) * np.sum(shares**2 / np.diff(edges))))

    def events(self, predicted: Predictions) -> Array:
        return self.shape.scale * predicted.sizes[:, self.sample]

    def shifts(self, name: str, values: Array) -> Array:
        """Of its position, at these values of a parameter."""
        starts = self.shape.starts
        return np.asarray(evaluate(self.position, starts | {name: values}) - evaluate(self.position, starts))

    def moved(self, name: str, values: Array) -> Array:
        """A line of shares for each value."""
        if isinstance(self.shape, JointShape):
            return np.nan_to_num(self.shape.fractions_at({name: values[:, None]}))
        edges, cumulative = self.shape.edges, np.append(0.0, np.cumsum(self.shares))
        below = np.interp(edges - self.shifts(name, values)[:, None], edges, cumulative)
        return np.asarray(np.nan_to_num(np.diff(below)))


def peak_guides(bins: RowLikelihood) -> list[Guide]:
    """One for each parameter that can move a peak by more than its width."""
    if not bins.nodes:
        return []
    peaks: dict[str, list[Peak]] = {}
    for channel, (first, first_sample) in zip(
        bins.model.channels, bins.packed.channels[["row", "sample"]].tolist(), strict=True
    ):
        for index, sample in enumerate(channel.samples, start=first_sample):
            total = sample.histogram.values.sum()
            if not sample.shape or isinstance(channel, MeasuredChannel) or not total:
                continue
            for position in written_positions(sample.shape.formula):
                own_bins, shares = slice(first, first + channel.bins), sample.histogram.values / total
                for name in position.names():
                    peaks.setdefault(name, []).append(
                        Peak(sample.shape, position, sample.size_formula, index, own_bins, shares)
                    )
    guides: list[Guide] = []
    for name, moved in peaks.items():
        values = _places(bins.model.parameters[name], moved[0])
        if len(values) > 2 * SAME_PEAK + 1:
            guides.append(PeakGuide(bins, name, values, moved))
    return guides


def _places(parameter: Parameter, peak: Peak) -> Array:
    """The values of the parameter that step the peak along its axis."""
    start = peak.shape.starts[parameter.name]
    step = 1e-6 * (abs(start) or 1.0)
    speed = peak.shifts(parameter.name, np.array([start + step])).item() / step
    if parameter.fixed or not 0 < abs(speed) < np.inf:
        return np.empty(0)
    ends = start + (np.array(peak.shape.span) - evaluate(peak.position, peak.shape.starts)) / speed
    lower, upper = max(ends.min(), parameter.bounds[0]), min(ends.max(), parameter.bounds[1])
    if parameter.constraint:
        reach = CONSTRAINT_REACH * parameter.constraint.width
        lower, upper = max(lower, parameter.constraint.centre - reach), min(upper, parameter.constraint.centre + reach)
    count = np.clip(PLACES_A_WIDTH * (upper - lower) * abs(speed) / peak.width, 0, MOST_PLACES)
    return np.linspace(lower, upper, int(count))


class PeakGuide(Guide):
    def __init__(self, bins: RowLikelihood, name: str, values: Array, peaks: Sequence[Peak]) -> None:
        self.bins, self.parameter, self.values, self.peaks = bins, bins.owner.index[name], values, peaks
        constraint = bins.model.parameters[name].constraint
        self.penalties = ((values - constraint.centre) / constraint.width) ** 2 if constraint else 0 * values
        self.scaling = [bins.owner.index[each] for peak in peaks for each in peak.size.names()]
        """The parameters of the peaks' sizes."""
        self.templates = np.zeros((len(values), bins.size))
        """For each value, the share of the peaks' events in each bin."""
        at_start = bins.engine.predict(bins.owner.start[None])
        events = [abs(peak.events(at_start).item()) or 1.0 for peak in peaks]
        for peak, own_events in zip(peaks, events, strict=True):
            self.templates[:, peak.bins] += own_events / sum(events) * peak.moved(name, values)
        self.floors = np.zeros(bins.size)
        """On the variances. Cells that expect next to no event would hide all others, though they tell little."""
        for peak in peaks:
            if isinstance(peak.shape, JointShape):
                self.floors[peak.bins] = FEW_EVENTS * self.templates[:, peak.bins].max(axis=0)

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        parameter, every_line = self.parameter, np.arange(len(data))
        if bounds.held[parameter]:
            return
        distances = np.abs(self.values - found.points[:, [parameter]]) / (self.values[1] - self.values[0])
        predicted, own_places = self.bins.engine.predict(found.points), np.argmin(distances, axis=1)
        events = np.sum([peak.events(predicted) for peak in self.peaks], axis=0)[:, None]
        significances, per_event = self._bumps(predicted.rows, events * self.templates[own_places], data)

        # What the peak gains at each place: with the events that it has, and as a bump or a dip of the best size
        sizes = events * per_event
        all_gains = [sizes * (2 * significances - sizes) - self.penalties]
        if (self.bins.owner.unconstrained & ~bounds.held)[self.scaling].any():
            for sign in (1, -1):
                all_gains.append(OPTIMISM * np.maximum(sign * significances, 0) ** 2 - self.penalties)
        own_gains = all_gains[0][every_line, own_places, None]
        is_allowed = (self.values >= bounds.lower[parameter]) & (self.values <= bounds.upper[parameter])
        tries = np.zeros(distances.shape, dtype=bool)
        for gains in all_gains:
            is_promising = (gains > own_gains - MARGIN) & (distances > SAME_PEAK) & is_allowed
            tries[lowest_dips(-gains, is_promising, MOST_TRIES)] = True
        lines, columns = np.nonzero(tries)
        if len(lines):
            yield moving(parameter, found.points, lines, self.values[columns], bounds.holding(parameter))

    def _bumps(self, predicted: Array, own_peaks: Array, data: Dataset) -> tuple[Array, Array]:
        """For each line of data and each place: z, and the sigmas that each event of a peak there is worth."""
        with np.errstate(all="ignore"):
            excess = data.bins - predicted + own_peaks
            is_used = np.isfinite(excess) & (predicted > NO_EVENT)
            weights = np.where(is_used, 1 / ((predicted + self.floors) * self.bins.packed.rows["scale"]), 0.0)
            per_event = np.sqrt(weights @ self.templates.T**2)
            significances = np.where(is_used, excess * weights, 0.0) @ self.templates.T / per_event
        return np.where(np.isfinite(significances), significances, 0.0), per_event

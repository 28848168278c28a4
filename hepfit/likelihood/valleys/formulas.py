"""The valleys of parameters that samples' sizes are not linear in, such as c in 1 + c + c^2."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import Bounds
from hepfit.likelihood.descents import Descents
from hepfit.likelihood.layout import Task
from hepfit.likelihood.row_likelihood import RowLikelihood
from hepfit.likelihood.valleys.guide import Guide, Restart, lowest_dips, moving
from hepfit.model.dataset import Dataset
from hepfit.results import Array

SIZES = np.geomspace(1e-30, 1e30, 181)
"""The moves among which a parameter's scales are looked for."""
LINE_POINTS, BELOW_SMALL, BEYOND_LARGE = 40, 30.0, 100.0
"""A line has so many points to each side of the fit, and reaches beyond a parameter's scales by these factors."""
EVEN_POINTS = 120
"""Between two bounds it also has so many evenly spaced ones, for a formula that repeats."""
MOST_DIPS = 12

FIRST_PAIRS, FURTHER_PAIRS, MOST_PAIRS = 3, 8, 32
"""Of opposite starts: for one parameter, for each further one, and in all."""


def formula_guides(bins: RowLikelihood) -> list[Guide]:
    scales = _scales_of(bins, sorted(bins.owner.index[name] for name in bins.owner.curved))
    return [LineGuide(bins, scales), ScatterGuide(bins, scales)] if scales else []


class Scales(NamedTuple):
    """Of a parameter, which make the search independent of its unit."""

    parameter: int
    origin: float
    small: float
    """The move from the origin that changes the prediction by about one sigma."""
    large: float
    """The move that changes it by twice its size, or twice the data if they are more."""


def _scales_of(bins: RowLikelihood, parameters: Sequence[int]) -> list[Scales]:
    """From where all are 0; or from the start, for one that does nothing or is undefined there."""
    start = bins.owner.start
    zero = start.copy()
    zero[list(parameters)] = 0.0
    found = (
        _scales_from(bins, each, bins.owner.bounds.inside(zero)) or _scales_from(bins, each, start)
        for each in parameters
    )
    return [scales for scales in found if scales]


def _scales_from(bins: RowLikelihood, parameter: int, origin: Array) -> Scales | None:
    points = np.tile(origin, (2 * len(SIZES) + 1, 1))
    points[1:, parameter] += np.concatenate([SIZES, -SIZES])
    with np.errstate(all="ignore"):
        predictions = bins.engine.predict(points).rows / bins.packed.rows["scale"]
        variances = np.abs(predictions[0]) + 1
        chi2 = np.sum((predictions[1:] - predictions[0]) ** 2 / variances, axis=1)
    chi2 = np.nan_to_num(np.fmax(*chi2.reshape(2, -1)))
    if not np.any(chi2 > 0):
        return None
    events = np.fmax(variances, bins.owner.observed.bins / bins.packed.rows["scale"])
    # A formula that levels off or repeats, such as a sine, has scales within the change that it can make.
    small = SIZES[np.argmax(chi2 >= min(1.0, chi2.max() / 10))]
    large = SIZES[np.argmax(chi2 >= min(4 * np.sum(events**2 / variances), chi2.max() / 2))]
    return Scales(parameter, float(origin[parameter]), float(small), float(large))


def _line(scales: Scales, bounds: Bounds, points: Array) -> Array:
    """For each point, a parameter's values in rising order: dense around its own, and around the origin.

    Those beyond a bound or met before are NaN, and come last.
    """
    parameter, origin, small, large = scales
    lower, upper = bounds.lower[parameter], bounds.upper[parameter]
    moves = np.geomspace(small / BELOW_SMALL, large * BEYOND_LARGE, LINE_POINTS)
    moves = np.concatenate([-moves, [0.0], moves])
    shared = origin + moves
    if np.isfinite(upper - lower):
        shared = np.concatenate([shared, np.linspace(lower, upper, EVEN_POINTS)])
    values = np.hstack([points[:, [parameter]] + moves, np.tile(shared, (len(points), 1))])
    values = np.sort(np.clip(values, lower, upper), axis=1)
    values[:, 1:][np.diff(values) == 0] = np.nan
    values = np.sort(values, axis=1)
    return values[:, ~np.isnan(values).all(axis=0)]


@dataclass(frozen=True)
class LineGuide(Guide):
    """It looks along each parameter, to both sides, with all others where they are."""

    bins: RowLikelihood
    scales: Sequence[Scales]

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        for scales in self.scales:
            parameter = scales.parameter
            if bounds.held[parameter]:
                continue
            values = _line(scales, bounds, found.points)
            heights = self._heights(parameter, found.points, values, data)
            lines, columns = lowest_dips(heights, values != found.points[:, [parameter]], MOST_DIPS)
            if len(lines):
                yield moving(parameter, found.points, lines, values[lines, columns], bounds.holding(parameter))

    def ridges(self, parameter: int, bounds: Bounds, point: Array, data: Dataset) -> list[float]:
        places: list[float] = []
        for scales in self.scales:
            if scales.parameter == parameter:
                values = _line(scales, bounds, point[None])
                heights = self._heights(parameter, point[None], values, data.repeated(1))
                is_forbidden = np.isinf(heights)
                places += values[:, 1:][is_forbidden[:, 1:] & ~is_forbidden[:, :-1]].tolist()
                places += values[lowest_dips(-heights, ~is_forbidden, MOST_DIPS)].tolist()
        return places

    def _heights(self, parameter: int, points: Array, values: Array, data: Dataset) -> Array:
        """-ln L at each point's line of values. The kernel goes round the lines of data in turn."""
        moved = np.tile(points, (values.shape[1], 1))
        moved[:, parameter] = values.T.ravel()
        heights = self.bins.engine.evaluate(Task.VALUE, moved, data.values).values.reshape(-1, len(points)).T
        return np.where(np.isnan(heights + values), np.inf, heights)


@dataclass(frozen=True)
class ScatterGuide(Guide):
    """It starts in all directions and at all scales, for the valleys that only open as several parameters move."""

    bins: RowLikelihood
    scales: Sequence[Scales]
    follows_the_fit = False

    def restarts(self, bounds: Bounds, found: Descents, data: Dataset) -> Iterator[Restart]:
        free = [scales for scales in self.scales if not bounds.held[scales.parameter]]
        if not free:
            return
        parameters, origins, small, large = map(np.array, zip(*free, strict=True))
        count = min(FIRST_PAIRS + FURTHER_PAIRS * (len(free) - 1), MOST_PAIRS)
        shares = np.linspace(0, 1, count + 1)[1:, None] ** 0.5  # more of them far out, where there is more room
        directions = np.random.default_rng(0).normal(size=(count, len(free)))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        moves = directions * small * (2 * large / small) ** shares
        values = origins + np.concatenate([np.zeros((1, len(free))), moves, -moves])

        lines = np.repeat(np.arange(len(data)), len(values))
        starts = np.where(bounds.held, found.points[lines], self.bins.owner.start)
        starts[:, parameters] = np.tile(values, (len(data), 1))
        yield Restart(lines, bounds.inside(starts), bounds.holding(*parameters))

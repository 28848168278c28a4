"""Start values for shapes: a rough fit to a channel's counts, with a search wherever it may have local minima."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from hepfit.formula.integrals import with_rough_panels
from hepfit.model.event_list import EventList
from hepfit.model.families import FAMILIES
from hepfit.model.fine_bins import with_cuts
from hepfit.model.formula_starts import plausible_values, starts_for_yields
from hepfit.model.histogram import Histogram
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.quadrature import Panels
from hepfit.results import Array

MOST_BINS = 400
"""Finer data are merged for this search."""
PANELS = 100
RANDOM_TRIES = 600
SINGLE_MOVES = 3
"""For a user's formula of many parameters, so many of the best changes of one are each followed down."""
SPIKES = 4
"""So many bins that stand out most above their neighbours are tried as positions."""
EVENT_BINS = 120
SMOOTH = 0.1
"""A bin whose quarters differ by less than this share is not split."""
ZOOMS, FINEST = 12, 1e-7
"""How often the bins of events may be quartered for the search, and to which share of the axis."""
UNEVEN = 25.0
"""The chi-squared of a bin's quarters, for three degrees of freedom, above which it is split."""
LEAST_AMPLITUDE = 1e-3
"""A yield starts at no less than this share of the events."""
AS_GOOD = 0.01
"""A later fit must be better than an earlier one by this, to be taken."""
SHORT_FIT: dict[str, Any] = {"max_nfev": 40, "ftol": 1e-6, "diff_step": 1e-6}


class _RoughFit(NamedTuple):
    cost: float
    values: dict[str, float]
    amplitudes: Array


class _Search:
    """Shapes and templates against counts. Each has a free amplitude, but for the `known` prediction."""

    def __init__(self, shapes: Sequence[PlacedShape], templates: Sequence[Array], known: Array, counts: Array) -> None:
        cuts = np.arange(0, len(counts), -(-len(counts) // MOST_BINS))
        self.edges = np.append(shapes[0].edges[cuts], shapes[0].edges[-1])
        merged = np.add.reduceat(np.array([counts, known, *templates]), cuts, axis=1)
        self.used = ~np.isnan(merged[0])
        self.counts, self.known, self.templates = merged[0, self.used], merged[1, self.used], merged[2:, self.used]
        self.shapes, self.grid = shapes, Panels.even(self.edges[:-1], self.edges[1:], PANELS).grid()
        self.free: dict[str, Parameter] = {}
        for shape in shapes:
            searched = shape.guessed.intersection(shape.formula.names())
            self.free |= {parameter.name: parameter for parameter in shape.parameters if parameter.name in searched}

    def shares(self, values: Mapping[str, Any], tries: int = 1) -> Array:
        """For each try, each shape's and template's share in each bin."""
        shares = np.empty((tries, len(self.shapes) + len(self.templates), len(self.counts)))
        shares[:, len(self.shapes) :] = self.templates
        for i, shape in enumerate(self.shapes):
            integrals = self.grid.sums(shape.formula, values)
            total = integrals.sum(axis=-1, keepdims=True)
            shares[:, i] = np.where(total > 0, integrals / total, np.nan)[..., self.used]
        return shares

    def amplitudes(self, shares: Array) -> Array:
        """A few steps of expectation maximisation."""
        sizes = np.abs(shares).sum(axis=2) + 1e-300
        amplitudes = max(self.counts.sum() - self.known.sum(), 1.0) / shares.shape[1] / np.maximum(sizes, 0.05)
        is_alone = shares.shape[1] == 1 and not self.known.any()
        for _ in range(1 if is_alone else 25):
            ratios = self.counts / self.expected(shares, amplitudes)
            amplitudes = amplitudes * np.einsum("tpb,tb->tp", np.abs(shares), ratios) / sizes
        return np.asarray(amplitudes)

    def expected(self, shares: Array, amplitudes: Array) -> Array:
        return np.asarray(np.maximum(self.known + np.einsum("tpb,tp->tb", shares, amplitudes), 1e-12))

    def residuals(self, shares: Array, amplitudes: Array) -> Array:
        """The signed roots of the deviance; large where a shape is undefined."""
        expected, counts = self.expected(shares, amplitudes), self.counts
        deviance = 2 * (expected - counts + counts * np.log(np.maximum(counts, 1e-300) / expected))
        roots = np.sign(expected - counts) * np.sqrt(np.abs(deviance))
        return np.asarray(np.nan_to_num(roots, nan=1e30, posinf=1e30, neginf=1e30))

    def best_try(self, values: Mapping[str, float], tries: Mapping[str, Array]) -> _RoughFit:
        """Of these columns of values, the best line."""
        columns = {name: column[:, None] for name, column in tries.items()}
        shares = self.shares({**values, **columns}, len(next(iter(tries.values()))))
        amplitudes = self.amplitudes(shares)
        costs = np.sum(self.residuals(shares, amplitudes) ** 2, axis=1) / 2
        winner = np.argmin(costs)
        best = {name: float(column[winner]) for name, column in tries.items()}
        return _RoughFit(float(costs[winner]), {**values, **best}, amplitudes[winner])

    def descend(self, values: dict[str, float], names: Sequence[str]) -> _RoughFit:
        """A short fit of these parameters and of all amplitudes."""
        from scipy.optimize import least_squares

        amplitudes = np.nan_to_num(self.amplitudes(self.shares(values))[0], nan=1.0, posinf=1.0)
        bounds = np.array([*(self.free[name].bounds for name in names), *[(0, np.inf)] * len(amplitudes)]).T
        start = np.clip([*(values[name] for name in names), *amplitudes], *bounds)
        # scipy's steps suit numbers near 1. So each variable z stands for start + (z - 1) unit.
        units = np.array([*map(self._unit, start[: len(names)]), *np.maximum(amplitudes, 1.0)])

        def unscaled(z: Array) -> tuple[dict[str, float], Array]:
            x = np.clip(start + (z - 1) * units, *bounds)
            return values | dict(zip(names, x.tolist(), strict=False)), x[len(names) :]

        def residuals(z: Array) -> Array:
            moved, sizes = unscaled(z)
            return np.asarray(self.residuals(self.shares(moved), sizes[None])[0])

        ends = tuple(1 + (bounds - start) / units)
        found = least_squares(residuals, np.ones(len(start)), bounds=ends, x_scale="jac", **SHORT_FIT)
        return _RoughFit(found.cost, *unscaled(found.x))

    def _unit(self, value: float) -> float:
        """The scale on which a parameter of this value changes. A place on the axis may be far from zero, or near."""
        length = self.edges[-1] - self.edges[0]
        if self.edges[0] < value < self.edges[-1] and abs(value) > length:
            return float(length)
        return abs(value) or 1.0

    def spikes(self) -> Array:
        """The centres and widths of the bins that stand out most. A narrow peak lies between evenly spread places."""
        centres, widths = ((self.edges[:-1] + self.edges[1:]) / 2)[self.used], np.diff(self.edges)[self.used]
        densities = np.pad(self.counts / widths, 2, mode="edge")
        neighbours = widths * (densities[:-4] + densities[4:]) / 2
        highest = np.argsort((neighbours - self.counts) / np.sqrt(neighbours + 1))[:SPIKES]
        return np.concatenate([centres[highest], widths[highest]])

    def from_elsewhere(self, values: dict[str, float], searched: Sequence[str]) -> list[_RoughFit]:
        """Fits from other starts of the searched parameters."""
        candidates = {name: plausible_values(self.free[name], self.edges, self.spikes()) for name in searched}
        settled = self.descend(values, [name for name in self.free if name not in searched]).values
        rng = np.random.default_rng(0)
        scattered = self.best_try(settled, {name: rng.choice(each, RANDOM_TRIES) for name, each in candidates.items()})

        def moved(values: dict[str, float], name: str) -> _RoughFit:
            return self.best_try(values, {name: np.append(values[name], candidates[name])})

        starts = []
        for start in (settled, scattered.values):
            for name in [*searched, *searched]:
                start = moved(start, name).values
            starts.append(start)
        if any(not shape.source.is_built_in and len(shape.guessed) > 3 for shape in self.shapes):
            moves = sorted((moved(settled, name) for name in searched), key=lambda fit: fit.cost)
            starts += [move.values for move in moves[:SINGLE_MOVES]]
        return [self.descend(start, list(self.free)) for start in starts]

    def best_spike(self, values: dict[str, float], searched: Sequence[str]) -> _RoughFit:
        """A formula does not say which parameters are a peak's position and width, so each pair is tried as those."""
        centres, widths = np.split(self.spikes(), 2)
        tries = []
        for position, width in permutations(searched, 2):
            columns = {
                position: np.clip(centres, *self.free[position].bounds),
                width: np.clip(widths, *self.free[width].bounds),
            }
            tries.append(self.best_try(values, columns))
        return min(tries, key=lambda fit: fit.cost)

    def with_first_signs(self, values: dict[str, float]) -> dict[str, float]:
        """A width that a formula squares fits as well with either sign, and keeps the one that it began with."""
        for name, parameter in self.free.items():
            mirrored = values | {name: float(np.clip(-values[name], *parameter.bounds))}
            if values[name] * parameter.start < 0 and np.allclose(self.shares(mirrored), self.shares(values), atol=0):
                values = mirrored
        return values


def _fitted_alone(shapes: Sequence[PlacedShape], counts: Array, values: dict[str, float]) -> dict[str, float]:
    """The values after a fit of only these shapes. Beside a formula that is undefined as yet, they could not move."""
    if not shapes:
        return values
    search = _Search(shapes, [], np.zeros(len(counts)), counts)
    return search.descend(values, list(search.free)).values


def _zoomed(data: Histogram, events: EventList) -> tuple[Array, Array]:
    """Edges and contents, with finer bins where the events lie most unevenly within one, as in a narrow peak."""
    edges = np.linspace(data.edges[0], data.edges[-1], EVENT_BINS + 1)
    edges = with_cuts(edges, data.edges[np.flatnonzero(np.diff(np.isnan(data.values))) + 1])
    for _ in range(ZOOMS):
        quarters = edges[:-1, None] + np.diff(edges)[:, None] * [0, 0.25, 0.5, 0.75]
        counts = events.unrounded_sums(np.append(quarters, edges[-1]), power=0).reshape(-1, 4)
        unevenness = 4 * counts.var(axis=1) / (counts.mean(axis=1) + 1)
        unevenness[counts.std(axis=1) < SMOOTH * counts.mean(axis=1)] = 0.0
        unevenness[np.diff(edges) < FINEST * (edges[-1] - edges[0])] = 0.0
        chosen = [index for index in np.argsort(-unevenness)[:3] if unevenness[index] > UNEVEN]
        if not chosen:
            break
        edges = np.union1d(edges, quarters[chosen])
    is_blinded = np.isnan(data.refilled(edges).values)
    return edges, np.where(is_blinded, np.nan, events.unrounded_sums(edges))


def find_starts(
    shapes: Sequence[PlacedShape],
    data: Histogram,
    templates: Sequence[Array] = (),
    known: Array | float = 0.0,
    weight: float = 1.0,
) -> dict[str, float]:
    """For the parameters that the shapes leave to the data.

    Args:
        templates: further predictions, each of a free size.
        known: a further prediction of a known size.
        weight: of one event.
    """
    edges, counts = _counts_to_fit(data, weight)
    shapes = [replace(shape, edges=edges, formula=with_rough_panels(shape.formula)) for shape in shapes]
    search = _Search(shapes, templates, np.broadcast_to(known, len(counts)) / weight, counts)
    if not search.counts.any():
        return {}
    with np.errstate(all="ignore"):
        best = _best_fit(search, shapes, counts, of_events=data.events is not None)
        values = search.with_first_signs(best.values)
    starts = {name: values[name] for name in search.free}
    events = weight * np.maximum(best.amplitudes, LEAST_AMPLITUDE * search.counts.sum())
    return _with_yields(starts, values, shapes, events.tolist())


def _counts_to_fit(data: Histogram, weight: float) -> tuple[Array, Array]:
    """Edges, and the numbers of events between them."""
    if data.events is None:
        return data.edges, np.maximum(data.values / weight, 0.0)
    edges, contents = _zoomed(data, data.events)
    counts = np.maximum(contents / weight, 0.0)
    filled = np.flatnonzero(counts > 0)
    if len(filled):
        # A threshold must start beyond the outermost event, and not only within its bin. So the next bin gets a count.
        counts[[index for index in (filled[0] - 1, filled[-1] + 1) if 0 <= index < len(counts)]] += 1.0
    return edges, counts


def _best_fit(search: _Search, shapes: Sequence[PlacedShape], counts: Array, of_events: bool) -> _RoughFit:
    """From the shapes' own starts and, for those that are hard to start, from others. Of equal fits, the first."""
    values = {name: start for shape in shapes for name, start in shape.starts.items()}
    hard = [shape for shape in shapes if not shape.source.is_built_in or FAMILIES[shape.source.function].searched]
    searched = [name for name in search.free if any(name in shape.starts for shape in hard)]
    fits = [search.descend(values, list(search.free))]
    if searched:
        fits += search.from_elsewhere(values, searched)
    if of_events and len(searched) > 1 and not all(shape.source.is_built_in for shape in hard):
        smooth = [shape for shape in shapes if shape not in hard]
        spike = search.best_spike(_fitted_alone(smooth, counts, values), searched)
        if spike.cost < min(fit.cost for fit in fits):
            fits.append(search.descend(spike.values, list(search.free)))
    least = min(fit.cost for fit in fits)
    return next(fit for fit in fits if fit.cost <= least + AS_GOOD)


def _with_yields(
    starts: dict[str, float], values: dict[str, float], shapes: Sequence[PlacedShape], events: Sequence[float]
) -> dict[str, float]:
    """The starts, and those of the yields that give each shape its events at these values."""
    starts, wanted = dict(starts), {}
    for shape, own_events in zip(shapes, events, strict=False):
        amount = own_events / shape.scale
        if shape.yield_name is None:
            wanted[shape] = amount
        elif shape.yield_name in shape.guessed:
            if shape.anchor:  # its yield may be that of a longer axis
                amount /= float(shape.starting(values).fractions().sum())
            starts[shape.yield_name] = amount
    return starts | starts_for_yields(wanted, values | starts, taken=set(starts))

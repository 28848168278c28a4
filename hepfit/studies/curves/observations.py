"""A spectrum's events or bins as the rows of a likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.inputs.histograms import numbers
from hepfit.likelihood.base import Likelihood
from hepfit.likelihood.layout import Cost
from hepfit.model.channel import MAIN, Channel, sideband_regions
from hepfit.model.histogram import Histogram
from hepfit.model.model import Model
from hepfit.model.modifiers import NormFactor
from hepfit.model.parameter import Poisson, width_at
from hepfit.model.quadrature import Grid
from hepfit.model.region import Region
from hepfit.results import Array
from hepfit.studies.curves.mixture import Mixture, Values

FIRST_PANELS = 256
"""Of the quadrature over the range. A fit adds more until that changes nothing."""
TOTAL = "(total)"


@dataclass(frozen=True, eq=False)
class Events:
    """The events that are fitted, and where they were looked for."""

    x: Array
    weights: Array | None
    span: Region
    regions: tuple[Region, ...]
    outside: int
    """How many more lay outside the span."""

    @classmethod
    def of(cls, events: Any, weights: Any, ends: Any, sidebands: Any) -> "Events":
        events, weights = _unmasked(events, weights)
        x, bands = _finite(events, "events"), tuple(sorted(sideband_regions(sidebands)))
        if weights is not None and len(weights := _finite(weights, "weights")) != len(x):
            raise HepfitError(f"there are {len(x)} events and {len(weights)} weights; give one weight for each event")
        if ends is None:
            ends = (bands[0].lower, bands[-1].upper) if bands else (x.min(), x.max())
        span = Region.of(ends, "the range")
        if (np.diff([span.lower, *np.ravel(bands), span.upper]) < 0).any():
            raise HepfitError(f"the side-bands must lie within the range, {span}, and not overlap; move an end")
        used = _within(x, (span,))
        outside = len(x) - int(np.count_nonzero(used))
        used = _within(x, bands) if bands else used
        if weights is not None:
            used &= weights != 0
        if not used.all():
            x, weights = x[used], None if weights is None else weights[used]
        if not len(x):
            place = "the side-bands" if bands else f"the range, {span}"
            raise HepfitError(f"no event lies in {place}; check the ends and their units")
        return cls(x, None if weights is None or (weights == 1).all() else weights, span, bands or (span,), outside)

    def binned(self, bins: int) -> "Observations":
        """In equal bins, of which those that reach outside the regions are left out."""
        weights, count = self.weights, partial(np.histogram, self.x, bins, self.span)
        counts, edges = count(weights=weights)
        variances = counts if weights is None else count(weights=weights**2)[0]
        return Observations.of_bins(edges, counts, variances, self.regions)


def _unmasked(events: Any, weights: Any) -> tuple[Any, Any]:
    """Without the events that numpy masks, or whose weights it masks."""
    if not isinstance(events, np.ma.MaskedArray) and not isinstance(weights, np.ma.MaskedArray):
        return events, weights
    if weights is None:
        return events[~np.ma.getmaskarray(events)] if events.ndim == 1 else events, None
    events, weights = np.ma.asarray(events), np.ma.asarray(weights)
    if events.ndim != 1 or events.shape != weights.shape:
        return events, weights  # refused later, with the cause
    kept = ~np.ma.getmaskarray(events) & ~np.ma.getmaskarray(weights)
    return events[kept], weights[kept]


def _finite(values: Any, what: str) -> Array:
    array = numbers(values, what)
    if not (good := np.isfinite(array)).all():
        first = int(np.argmin(good))
        raise HepfitError(f"{what}[{first}] is {array[first]}; remove the events that are not finite")
    return array


def _within(x: Array, regions: tuple[Region, ...]) -> NDArray[np.bool_]:
    return np.asarray(np.any([(x >= region.lower) & (x <= region.upper) for region in regions], axis=0))


def over_bins(edges: Array, span: Region, panels: int) -> Grid:
    """A row for each bin, and a last one for the whole span."""
    return _joined([Grid.over(edges, panels), Grid.over(np.array(span), panels)])


def _joined(grids: list[Grid]) -> Grid:
    firsts = np.cumsum([0, *(grid.bins[-1] + 1 for grid in grids[:-1])])
    shifted = (grid._replace(bins=grid.bins + first) for grid, first in zip(grids, firsts, strict=True))
    return Grid(*map(np.concatenate, zip(*shifted, strict=True)))


@dataclass(frozen=True, eq=False)
class Observations:
    """Weights at points or in bins. The likelihood has a row for each, and one for the total in the regions.

    -ln L = -sum w ln(row), plus the total if it is extended, and else plus ln(total) sum w. It is divided by
    `unit`, so that the size of the weights does not matter.
    """

    places: Array
    """Points, or the edges of bins."""
    weights: Array
    """NaN for a bin that is left out."""
    squares: Array
    regions: tuple[Region, ...]
    weighted: bool
    panels: int = FIRST_PANELS

    def __post_init__(self) -> None:
        if not self.total > 0:
            raise HepfitError(f"the data add up to {self.total:g} events, so there is nothing to fit; check the input")

    @classmethod
    def of_bins(cls, edges: Array, counts: Array, variances: Array, regions: tuple[Region, ...]) -> "Observations":
        slack = 1e-9 * (edges[-1] - edges[0])
        used = np.any([(edges[:-1] > r.lower - slack) & (edges[1:] < r.upper + slack) for r in regions], axis=0)
        weighted = not np.allclose(counts, variances, rtol=1e-6, atol=0, equal_nan=True)
        return cls(edges, np.where(used, counts, np.nan), np.where(used, variances, np.nan), regions, weighted)

    @classmethod
    def of_histogram(cls, histogram: Histogram) -> "Observations":
        edges, counts, variances = histogram.edges, histogram.values, histogram.variances
        if variances is None and (counts < 0).any():
            raise HepfitError(f"bin {int(np.argmax(counts < 0))} is negative; give the variances of weighted events")
        span = Region(float(edges[0]), float(edges[-1]))
        return cls.of_bins(edges, counts, counts if variances is None else variances, (span,))

    @property
    def binned(self) -> bool:
        return len(self.places) > len(self.weights)

    @cached_property
    def total(self) -> float:
        return float(np.nansum(self.weights))

    @cached_property
    def unit(self) -> float:
        """The weight of one effective event."""
        return float(np.nansum(self.squares)) / self.total if self.weighted else 1.0

    @property
    def poisson(self) -> bool:
        """Whether its rows are plain counts over the whole span, whose -2 ln L is the deviance."""
        return self.binned and not self.weighted and not np.isnan(self.weights).any()

    def grid(self, span: Region) -> Grid:
        rows = np.arange(len(self.weights))
        if self.binned:
            own = Grid.over(self.places, self.panels)
            parts = [own._replace(weights=own.weights * ~np.isnan(self.weights)[own.bins])]
        else:
            own = Grid(self.places, np.ones(len(rows)), rows)
            parts = [Grid.over(np.array(region), self.panels) for region in self.regions]
        seen = _joined(parts)
        whole = own if self.binned else Grid.over(np.array(span), self.panels)
        return _joined([own, *(grid._replace(bins=np.zeros_like(grid.bins)) for grid in (seen, whole))])

    def twice_nll(self, mixture: Mixture, grid: Grid, values: Values) -> float:
        """What the compiled likelihood computes, without the constraints, for any density."""
        rows, used = mixture.parts(grid, values).sum(axis=0), np.nan_to_num(self.weights) != 0
        if not ((rows >= 0).all() and (rows[:-1][used] > 0).all()):
            return np.inf
        weights, total = self.weights[used], rows[-1]
        value = (total if mixture.extended else self.total * np.log(total)) - np.sum(weights * np.log(rows[:-1][used]))
        if self.poisson:
            value += np.sum(weights * np.log(weights)) - self.total * (1 if mixture.extended else np.log(self.total))
        return 2 * float(value) / self.unit

    def likelihood(self, mixture: Mixture, *, free_total: bool = False) -> Likelihood:
        """`free_total` adds a factor on all components."""
        from hepfit.likelihood.compiled import CompiledLikelihood, Rows
        from hepfit.likelihood.function import FunctionLikelihood

        grid, parameters = self.grid(mixture.span), mixture.parameters
        pois = [name for name in mixture.sizes[:1] if not parameters[name].fixed]
        if not mixture.shapes:
            return FunctionLikelihood(partial(_with_constraints, self, mixture, grid), parameters.values(), pois)
        if self.poisson:
            grid, rows = over_bins(self.places, mixture.span, self.panels), Rows(self.weights, Cost.POISSON)
        else:
            last, cost = (1.0, Cost.LINEAR) if mixture.extended else (-self.total, Cost.EVENT)
            costs = np.append(np.full(len(self.weights), Cost.EVENT), cost)
            rows = Rows(np.append(self.weights, last) / self.unit, costs)
        samples = mixture.samples(grid, self.total if self.poisson and not mixture.extended else 1.0)
        samples = [replace(s, modifiers=[*s.modifiers, NormFactor(TOTAL)]) if free_total else s for s in samples]
        fields = ("start", "bounds", "fixed", "constraint")
        settings = {name: {field: getattr(p, field) for field in fields} for name, p in parameters.items()}
        return CompiledLikelihood(Model([Channel(MAIN, samples)], pois, settings), rows)


def _with_constraints(observations: Observations, mixture: Mixture, grid: Grid, point: Array) -> float:
    parameters = mixture.parameters
    values = dict(zip(parameters, point, strict=True))
    total = observations.twice_nll(mixture, grid, values)
    for name, parameter in parameters.items():
        term = parameter.constraint
        if isinstance(term, Poisson):
            mean, count = term.scale * values[name], term.observed
            total += 2 * (mean - count - (count * np.log(mean / count) if count else 0.0))
        elif term:
            total += ((values[name] - term.observed) / width_at(term, values[name])) ** 2
    return total

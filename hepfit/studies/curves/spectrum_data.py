"""The events or the histogram of one spectrum, as the data of a channel."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inputs.histograms import numbers
from hepfit.model.channel import MAIN, Channel, runs, sideband_regions
from hepfit.model.event_list import EventList
from hepfit.model.fine_bins import first_edges
from hepfit.model.histogram import Histogram, SignedHistogram
from hepfit.model.region import Region
from hepfit.model.sample import Sample
from hepfit.results import Array

GAUSSIAN_COUNT = 1e6
"""A Poisson count of this mean is as good as a Gaussian."""
FEW_EVENTS = 4.0
NEIGHBOURS = 4
WELL_MEASURED = 5.0
"""A bin this many errors above zero shows how heavy its events are."""


@dataclass(frozen=True, eq=False)
class SpectrumData:
    histogram: Histogram
    """NaN where nothing was looked at. Of an unbinned fit, it has the events."""
    outside: float
    """The events that lay outside its range."""

    @classmethod
    def of_events(cls, events: Any, weights: Any, ends: Any, sidebands: Any) -> Self:
        listed, bands = _event_list(events, weights), sorted(sideband_regions(sidebands))
        if ends is None:
            ends = (bands[0].lower, bands[-1].upper) if bands else (listed.x[0], listed.x[-1])
        span = Region.of(ends, "the range")
        band_ends = [end for band in bands for end in band]
        if (np.diff([span.lower, *band_ends, span.upper]) < 0).any():
            raise HepfitError(f"the side-bands must lie within the range, {span}, and not overlap; move an end")
        histogram = Histogram.of_events(listed, first_edges(span, band_ends))
        assert histogram.events is not None
        outside = len(listed) - len(histogram.events)
        if bands:
            histogram = histogram.without(~np.any([band.touched(histogram.edges) for band in bands], axis=0))
        if not histogram.events:
            place = "the side-bands" if bands else f"the range, {span}"
            raise HepfitError(f"no event lies in {place}; check the ends and their units")
        return cls(histogram, outside)

    @classmethod
    def of_histogram(cls, source: Any) -> Self:
        histogram = Histogram.read(source)
        if histogram.variances is None and (histogram.values < 0).any():
            first = int(np.argmax(histogram.values < 0))
            raise HepfitError(f"bin {first} is negative; give the variances of weighted events")
        return cls(histogram, sum(histogram.flow))

    @property
    def span(self) -> Region:
        return Region(float(self.histogram.edges[0]), float(self.histogram.edges[-1]))

    @property
    def seen(self) -> Any:
        return ~np.isnan(self.histogram.values)

    @property
    def regions(self) -> list[Region]:
        return runs(self.seen, self.histogram.edges)

    @property
    def is_unbinned(self) -> bool:
        return self.histogram.events is not None

    @property
    def total(self) -> float:
        return float(np.nansum(self.histogram.values))

    @property
    def variances(self) -> Array:
        histogram = self.histogram
        if histogram.events is not None:
            return np.where(self.seen, histogram.events.sums(histogram.edges, power=2), np.nan)
        return np.where(self.seen, histogram.values if histogram.variances is None else histogram.variances, np.nan)

    @property
    def is_weighted(self) -> bool:
        return not np.allclose(self.histogram.values, self.variances, rtol=1e-6, atol=0, equal_nan=True)

    @property
    def is_subtracted(self) -> bool:
        """Whether some bin lies less than its error above zero, which positive weights cannot bring about."""
        return not self.is_unbinned and self.is_weighted and bool(np.any(self._significances() < 1 - 1e-5))

    def _significances(self) -> Array:
        """Of the bins that have an error."""
        filled = self.variances > 0
        return self.histogram.values[filled] / np.sqrt(self.variances[filled])

    @property
    def mean_weight(self) -> float:
        """That of one effective event."""
        return float(np.nansum(self.variances)) / self.total if self.is_weighted else 1.0

    @property
    def _tail_weight(self) -> float | None:
        """Of a subtracted spectrum that has bins of only a few events, the weight of one. Any other has none."""
        contents, variances = self.histogram.values, self.variances
        is_measured = (variances > 0) & (contents > WELL_MEASURED * np.sqrt(variances))
        if not is_measured.any():
            return None
        weight = float(np.min(variances[is_measured] / contents[is_measured]))
        return weight if variances[variances > 0].min() <= FEW_EVENTS * weight**2 else None

    @property
    def is_gaussian(self) -> bool:
        """Whether it is fitted by least squares, with its own variances."""
        return self.is_subtracted and self._tail_weight is None

    def channel(self, samples: list[Sample]) -> Channel:
        """What was subtracted is put back, as a known sample. The sum then scatters like a count of weighted events."""
        if not self.is_subtracted:
            weights = np.full(len(self.histogram), self.mean_weight) if self.is_weighted else None
            return Channel(MAIN, samples, self.histogram, event_weights=weights)
        contents, variances, edges = self.histogram.values, self.variances, self.histogram.edges
        weight = self._tail_weight
        if weight is None:  # a content n of the variance V, plus V / w - n, is a count of V / w^2 events of weight w
            least = float(variances[variances > 0].min())
            weight = (least / GAUSSIAN_COUNT) ** 0.5
            put_back = np.maximum(variances, least) / weight - contents
        else:  # a bin's own variance fluctuates with its few events, and would bias the fit
            subtracted = variances / weight - contents
            in_the_tails = subtracted[contents <= np.sqrt(variances)].mean()
            put_back = np.maximum(_of_neighbours(subtracted), in_the_tails)
        put_back = np.maximum(np.nan_to_num(put_back), 0.0)
        data = SignedHistogram(np.ma.masked_invalid(contents + put_back), edges, np.nan_to_num(variances))
        samples = [*samples, Sample("(subtracted)", (put_back, edges))]
        return Channel(MAIN, samples, data, event_weights=np.full(len(contents), weight))


def _of_neighbours(values: Array) -> Array:
    """For each bin, the mean of those around it."""
    window = np.ones(2 * NEIGHBOURS + 1)
    window[NEIGHBOURS] = 0.0
    sums, counts = (
        np.convolve(each, window)[NEIGHBOURS:-NEIGHBOURS] for each in (np.nan_to_num(values), 1.0 * ~np.isnan(values))
    )
    return np.asarray(sums / np.maximum(counts, 1.0))


def _event_list(events: Any, weights: Any) -> EventList:
    """Without the events that numpy masks, or whose weights it masks."""
    x, kept = _unmasked(events, "events")
    if weights is not None:
        weights, weight_kept = _unmasked(weights, "weights")
        if len(weights) != len(x):
            raise HepfitError(f"there are {len(x)} events and {len(weights)} weights; give one weight for each event")
        kept = kept & weight_kept
        weights = weights[kept]
    listed = EventList.of(x if kept.all() else x[kept], weights)
    if not listed:
        raise HepfitError("every event is masked, or has the weight 0; check the input")
    return listed


def _unmasked(values: Any, what: str) -> tuple[Array, Any]:
    """The numbers, and which of them count."""
    if isinstance(values, np.ma.MaskedArray):
        array, kept = numbers(values.data, what), ~np.ma.getmaskarray(values).ravel()
    else:
        array = numbers(values, what)
        kept = np.ones(len(array), dtype=bool)
    is_bad = kept & ~np.isfinite(array)
    if is_bad.any():
        first = int(np.argmax(is_bad))
        raise HepfitError(f"{what}[{first}] is {array[first]}; remove the events that are not finite")
    return array, kept

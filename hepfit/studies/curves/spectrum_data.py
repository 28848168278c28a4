"""The events or the histogram of one spectrum, as the data of a channel."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inputs.histograms import numbers
from hepfit.model.channel import MAIN, Channel, runs, sideband_regions
from hepfit.model.event_list import EventList
from hepfit.model.fine_bins import first_edges
from hepfit.model.histogram import Histogram, SignedHistogram
from hepfit.model.region import Region
from hepfit.model.sample import PutBack, Sample
from hepfit.results import Array
from hepfit.studies.curves.subtraction import VarianceModel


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
        """That of one effective event. A total that is less than its error counts as one such event."""
        if not self.is_weighted:
            return 1.0
        variance = float(np.nansum(self.variances))
        if self.is_subtracted:
            return variance / max(self.total, math.sqrt(variance))
        return variance / self.total

    def channel(self, samples: list[Sample]) -> Channel:
        """What was subtracted is put back, as a known sample. The sum then scatters like a count of weighted events."""
        if not self.is_subtracted:
            weights = np.full(len(self.histogram), self.mean_weight) if self.is_weighted else None
            return Channel(MAIN, samples, self.histogram, event_weights=weights)
        contents, edges, model = self.histogram.values, self.histogram.edges, self.variance_model
        put_back = np.zeros(len(contents))
        put_back[self.seen] = model.rest / model.weight
        data = SignedHistogram(np.ma.masked_invalid(contents + put_back), edges, np.nan_to_num(self.variances))
        samples = [*samples, PutBack("(subtracted)", (put_back, edges))]
        return Channel(MAIN, samples, data, event_weights=np.full(len(contents), model.weight))

    @cached_property
    def variance_model(self) -> VarianceModel:
        seen, widths = self.seen, np.diff(self.histogram.edges)
        return VarianceModel.of(self.histogram.values[seen], self.variances[seen], widths[seen])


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

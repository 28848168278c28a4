"""A channel: samples and data on one axis, with its regions."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepfit.errors import HepfitError, located
from hepfit.inputs.histograms import numbers
from hepfit.model.cells import NODES, Cells
from hepfit.model.channel_starts import joint_starts, starts_beside
from hepfit.model.edges import Edges, grid_of
from hepfit.model.event_weights import checked_weights, merged
from hepfit.model.fine_bins import EVEN_BINS, first_edges, resolving, with_cuts
from hepfit.model.fine_cells import first_cells, resolving_cells
from hepfit.model.histogram import BinMap, Histogram, SignedHistogram
from hepfit.model.joint_shape import JointShape, joint_shape_of, several_observables
from hepfit.model.modifiers import BinFactor
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.region import Region
from hepfit.model.rounding import Rounding
from hepfit.model.sample import Sample, checked_name, refuse_repeats
from hepfit.model.shape import Shape
from hepfit.model.templates import as_shape
from hepfit.options import methods_check_options
from hepfit.results import Array

MAIN = "main"
"""The name of the short form's only channel."""


@methods_check_options
@dataclass(frozen=True, eq=False, init=False)
class Channel:
    """One selection of events in the full form of a workspace: samples and data that all have the same bins.

    Args:
        name: the channel's name.
        samples: its predictions, as `Sample` objects.
        data: the observed counts, as any histogram that `Histogram.read` takes. They need not be whole numbers. Without
            them there are only expected results.
        window: the signal region `(lower, upper)`, in the units of the axis.
        sidebands: a list of regions `(lower, upper)`. Unlike in the short form, they add no parameter.
        label: the axis title, with its unit. By default it is that of the histograms.
        masked: whether to predict the channel but leave it out of every fit, as for a validation region.
        bin_mask: a flag for each bin. A flagged bin counts as if it were not there.
        luminosity_scale: the factor by which `Workspace.scale_luminosity` has already multiplied the samples.
        event_weights: for weighted data, the weight of one event in each bin. Without them the data are counts.
        unbinned: whether a channel without data is unbinned. With data, this follows from the data.
        floored: whether a negative total counts as zero in a bin without events, as in a datacard. By default a
            negative total is forbidden.
        at_centres: whether shapes are evaluated at the centres of the bins, as in RooFit, instead of being integrated.
        observables: the names of the observables, if there are several.

    Example:
        >>> signal = hepfit.Sample("higgs", [2, 8], [hepfit.NormFactor("mu")])
        >>> channel = hepfit.Channel("search", [signal, hepfit.Sample("zz", [50, 20])], data=[51, 31])
        >>> channel.bins, hepfit.Workspace([channel]).poi
        (2, 'mu')
    """

    name: str
    """The channel's name."""
    samples: tuple[Sample, ...]
    """Its predictions."""
    data: Histogram | None
    """The observed histogram, or `None` if there are no data."""
    window: Region | None
    """The signal region with the ends that were asked for, or `None`."""
    sidebands: tuple[Region, ...]
    """The side-bands with the ends that were asked for."""
    label: str
    """The axis title, with its unit."""
    masked: bool
    """Whether it is predicted but not fitted, as a validation region is."""
    bin_mask: NDArray[np.bool_] | None
    """A flag for each bin that is vetoed or that numpy masks in the data, or `None`. It outlasts the data."""
    luminosity_scale: float
    """The factor by which `scale_luminosity` has multiplied its samples. A mass scan scales its templates by it too."""
    event_weights: Array | None
    """For weighted data, the weight of one event in each bin. It is `None` if the data are counts."""
    unbinned: bool
    """Whether it is fitted event by event. hepfit then chooses fine bins for it, to suit its shapes."""
    floored: bool
    """Whether a negative total counts as zero in a bin without events, as in a datacard. If not, it is forbidden."""
    at_centres: bool
    """Whether its shapes are evaluated at the bins' centres, as in RooFit, and its counts taken as events there."""
    observables: tuple[str, ...]
    """The names of its observables, if it has several. Its regions then refer to the first."""
    edges: Array = field(init=False)
    """The edges of its bins."""

    def __init__(
        self,
        name: str,
        samples: Iterable[Sample] = (),
        data: Any = None,
        window: Any = None,
        sidebands: Any = (),
        label: str = "",
        *,
        masked: bool = False,
        bin_mask: ArrayLike | None = None,
        luminosity_scale: float = 1.0,
        event_weights: Any = None,
        unbinned: bool = False,
        floored: bool = False,
        at_centres: bool = False,
        observables: Iterable[str] = (),
    ) -> None:
        with located(f"channel {checked_name(name, 'channel')!r}"):
            samples = tuple(samples)
            if not all(isinstance(sample, Sample) for sample in samples):
                raise HepfitError("samples must be a list of Sample objects")
            refuse_repeats([sample.name for sample in samples], "sample")
            window = None if window is None else Region.of(window, "the window")
            sidebands = sideband_regions(sidebands)
            if data is not None:
                with located("data"):
                    data = _checked_data(data)
                unbinned = data.events is not None
                observables = observables or (() if data.events is None else data.events.observables)
            vars(self).update(name=name, samples=samples, data=data, window=window, sidebands=sidebands)
            vars(self).update(masked=bool(masked), luminosity_scale=luminosity_scale, unbinned=unbinned)
            vars(self).update(event_weights=event_weights, bin_mask=None, floored=bool(floored))
            vars(self).update(at_centres=bool(at_centres), observables=tuple(observables))
            if unbinned:
                vars(self)["edges"] = self._own_edges()
                vars(self)["samples"] = tuple(map(self._as_shape, samples))
                vars(self)["bin_mask"] = _joint_mask(bin_mask, None, self.bins)
                vars(self).update(vars(self.with_edges(self._first_edges())))
                bin_mask = self.bin_mask
            histograms = self._histograms()
            edges = _common_edges(histograms)
            vars(self)["bin_mask"] = _joint_mask(bin_mask, data, len(edges) - 1)
            if self.event_weights is not None:
                vars(self)["event_weights"] = checked_weights(self.event_weights, len(edges) - 1)
            vars(self)["label"] = label or next((each.label for each in histograms.values() if each.label), "")
            vars(self)["samples"] = self._with_shapes_placed(edges)
            vars(self)["edges"] = self._own_edges()
            self._check_regions()

    def _histograms(self) -> dict[str, Histogram]:
        """All that states the channel's bins, by its place in a message."""
        histograms = {f"sample {s.name!r}": s.histogram for s in self.samples if not isinstance(s.nominal, Shape)}
        if self.data is not None:
            histograms["data"] = self.data
        for sample in self.samples:
            if isinstance(sample.nominal, Shape) and sample.nominal.edges is not None:
                edges = numbers(sample.nominal.edges, "edges")
                histograms[f"sample {sample.name!r}"] = Histogram(np.zeros(max(len(edges) - 1, 1)), edges)
        return histograms

    def _as_shape(self, sample: Sample) -> Sample:
        """For an unbinned channel."""
        with located(f"sample {sample.name!r}"):
            if isinstance(sample.nominal, Histogram):
                return as_shape(sample, self.edges)
            has_edges = isinstance(sample.nominal, Shape) and sample.nominal.edges is not None
            if has_edges or any(isinstance(modifier, BinFactor) for modifier in sample.modifiers):
                raise HepfitError(
                    "it has bins, and the data are unbinned; give it no `edges` and no factor for each bin, "
                    "or give the data `bins`"
                )
        return sample

    def _first_edges(self) -> Array:
        """Of an unbinned channel. They owe nothing to earlier ones, which blinded data may have shaped."""
        if self.observables:
            return first_cells(grid_of(self.edges), self._ends_of_regions()).edges
        return first_edges(self.span, self._ends_of_regions())

    def _ends_of_regions(self) -> list[float]:
        regions = [*self.sidebands, *runs(self.blinded, self.edges), *runs(self.masked_bins, self.edges)]
        if self.window:
            regions.append(self.window)
        return [end for region in regions for end in region]

    def _with_shapes_placed(self, edges: Array) -> tuple[Sample, ...]:
        """Starts are found afresh from whatever data the channel has now, so none outlives a blinding."""
        shapes: dict[str, PlacedShape] = {}
        for sample in self.samples:
            if sample.shape:
                shapes[sample.name] = sample.shape
            elif isinstance(sample.nominal, Shape):
                with located(f"sample {sample.name!r}"):
                    shapes[sample.name] = self._placed(sample.nominal, sample.name, edges)
        if self.data is not None and any(shape.guessed for shape in shapes.values()):
            shapes = {name: shape.starting(shape.defaults) for name, shape in shapes.items()}
            data = self.data.without(self.bin_mask) if self.unbinned and self.bin_mask is not None else self.data
            joint = [shape for shape in shapes.values() if isinstance(shape, JointShape)]
            if joint:
                starts = joint_starts(joint, data, self.observables)
            else:
                templates = [sample for sample in self.samples if sample.name not in shapes]
                starts = starts_beside(templates, list(shapes.values()), data)
            shapes = {
                name: shape.starting({k: v for k, v in starts.items() if k in shape.guessed})
                for name, shape in shapes.items()
            }
        return tuple(replace(s, nominal=shapes[s.name]) if s.name in shapes else s for s in self.samples)

    def _placed(self, shape: Shape, sample: str, edges: Array) -> PlacedShape:
        prefix = f"{sample}_" if self.name == MAIN else f"{self.name}_{sample}_"
        if not self.observables:
            return shape.placed(edges, prefix)
        return replace(joint_shape_of(shape, edges, self.observables, prefix), order=1 if self.at_centres else NODES)

    def _check_regions(self) -> None:
        named = [(band, "the side-band") for band in self.sidebands]
        named += [(self.window, "the window")] if self.window else []
        placed = [(region, what, region.bins(self.edges, what)) for region, what in sorted(named)]
        for (first, first_name, first_bins), (second, second_name, second_bins) in pairwise(placed):
            if first.upper > second.lower or first_bins.stop > second_bins.start:
                how = "overlap" if first.upper > second.lower else "share a bin, once taken to the nearest edges"
                raise HepfitError(f"{first_name} {first} and {second_name} {second} {how}; move an end")
        for band in self.sidebands:
            if self.blinded[band.bins(self.edges)].all():
                raise HepfitError(
                    f"the side-band {band} holds no bin, since all of its bins are blinded; widen it or use finer bins"
                )

    def _own_edges(self) -> Array:
        if self.data is not None and (self.unbinned or not self.samples or self.samples[0].shape):
            return self.data.edges
        first = self.samples[0]
        return first.shape.edges if first.shape else first.histogram.edges

    @property
    def bins(self) -> int:
        """The number of bins."""
        return len(self.edges) - 1

    @property
    def span(self) -> tuple[float, float]:
        """The lower and the upper end of the axis."""
        return float(self.edges[0]), float(self.edges[-1])

    @property
    def shapes(self) -> list[PlacedShape]:
        """The shapes of those samples that are functions, placed on this channel's bins."""
        return [sample.shape for sample in self.samples if sample.shape]

    @property
    def cells(self) -> Cells:
        """The grid of bins of a channel that has several observables."""
        return Cells.of(self.edges, 1 if self.at_centres else NODES)

    def require_one_observable(self, what: str) -> None:
        """Raise an error if the channel has several observables. `what` names the task that needs a single one."""
        if self.observables:
            with located(f"channel {self.name!r}"):
                raise several_observables(what)

    @property
    def counts(self) -> Array:
        """The observed count in each bin. It is NaN in a blinded or masked bin, and everywhere without data."""
        if self.data is None:
            return np.full(self.bins, np.nan)
        return self.data.values if self.bin_mask is None else np.where(self.bin_mask, np.nan, self.data.values)

    @property
    def weights(self) -> Array:
        """The weight of one event in each bin. It is 1 if the data are counts."""
        return np.ones(self.bins) if self.event_weights is None else self.event_weights

    @property
    def masked_bins(self) -> NDArray[np.bool_]:
        """For each bin, whether it counts as if it were not there."""
        return np.zeros(self.bins, dtype=bool) if self.bin_mask is None else self.bin_mask

    @property
    def blinded(self) -> NDArray[np.bool_]:
        """For each bin, whether blinding has removed its data."""
        return np.isnan(self.counts) & (self.data is not None) & ~self.masked_bins

    def _inside(self, regions: Iterable[Region]) -> NDArray[np.bool_]:
        inside = np.zeros(self.bins, dtype=bool)
        for region in regions:
            inside[region.bins(self.edges)] = True
        return inside & ~self.masked_bins

    @property
    def in_window(self) -> NDArray[np.bool_]:
        """For each bin, whether it lies in the window and is not masked."""
        return self._inside([self.window] if self.window else [])

    @property
    def in_sidebands(self) -> NDArray[np.bool_]:
        """For each bin, whether it lies in a side-band and is neither blinded nor masked."""
        return self._inside(self.sidebands) & ~self.blinded & (not self.masked)

    @property
    def used_sidebands(self) -> tuple[Region, ...]:
        """The side-bands as they are used: taken to the nearest edges, and without blinded or masked bins."""
        return tuple(
            region for band in self.sidebands for region in runs(self._inside([band]) & ~self.blinded, self.edges)
        )

    def parameter_names(self) -> set[str]:
        """Return the names of the parameters that act on its samples. A per-bin modifier has one name for all bins."""
        return set().union(*(sample.parameter_names() for sample in self.samples))

    def describe_bin(self, index: int) -> str:
        """Return the words by which a message names the bin `index`: its channel, number and edges."""
        return f"channel {self.name!r}, bin {index} ({Region(*self.edges[index : index + 2])})"

    def mapped(self, bins: BinMap) -> "Channel":
        """Return the channel with its bins merged, cut or scaled as `bins` says. Regions end where the axis is cut."""
        lower = self.edges[bins.cuts[0]] if bins.cuts[0] > 0 else -np.inf
        upper = self.edges[bins.cuts[-1]] if bins.cuts[-1] < self.bins else np.inf

        def kept(region: Region) -> Region:
            if region.upper <= lower or region.lower >= upper:
                raise HepfitError(
                    f"channel {self.name!r}: the region {region} lies outside the bins that are kept; "
                    "widen the range or leave the region out"
                )
            return Region(max(region.lower, float(lower)), min(region.upper, float(upper)))

        return replace(
            self,
            samples=tuple(sample.mapped(bins) for sample in self.samples),
            data=self.data and self.data.mapped(bins),
            window=self.window and kept(self.window),
            sidebands=tuple(map(kept, self.sidebands)),
            bin_mask=None if self.bin_mask is None else bins.any(self.bin_mask),
            luminosity_scale=self.luminosity_scale * bins.scale,
            event_weights=None if self.event_weights is None else merged(self.event_weights, self.counts, bins),
            unbinned=self.unbinned and not bins.merges,
        )

    def with_data(self, data: Histogram | None) -> "Channel":
        """Return the channel with its own `data` put back, or taken out for `None`. Events fill its present bins."""
        if data is not None and data.events is not None and not np.array_equal(data.edges, self.edges):
            data = data.refilled(self.edges)
        changed = copy.copy(self)
        vars(changed)["data"] = data
        return changed

    def with_shapes(self, change: Callable[[PlacedShape], PlacedShape]) -> "Channel":
        """Return the channel with `change` applied to each shape. The starts of parameters are not sought again."""
        if not self.shapes:
            return self
        changed = copy.copy(self)
        vars(changed)["samples"] = tuple(replace(s, nominal=change(s.shape)) if s.shape else s for s in self.samples)
        return changed

    # The bins of an unbinned channel

    def with_edges(self, edges: Array) -> "Channel":
        """Return an unbinned channel with other fine `edges` on the same axis. Its shapes keep their starts."""
        changed = copy.copy(self.with_shapes(lambda shape: replace(shape, edges=edges)))
        vars(changed)["edges"] = edges
        old_bins = np.searchsorted(self.edges[1:-1], (edges[:-1] + edges[1:]) / 2)
        if self.bin_mask is not None:
            vars(changed)["bin_mask"] = self.bin_mask[old_bins]
        if self.event_weights is not None:
            vars(changed)["event_weights"] = checked_weights(self.event_weights, self.bins)[old_bins]
        return changed.with_data(self.data)

    def cut_at(self, places: Any) -> "Channel":
        """Return an unbinned channel with further edges at those `places` that lie on its axis.

        With several observables, the places may be the edges of another grid. A binned channel is returned as it is.
        """
        if not self.unbinned:
            return self
        if self.observables:
            cells = self.cells
            for axis, cuts in enumerate(Cells.of(places).panels or [numbers(places, "the edges")]):
                cells = cells.with_panels(axis, with_cuts(cells.panels[axis], cuts))
            edges = cells.edges
        else:
            edges = with_cuts(self.edges, numbers(places, "the edges"))
        return self if len(edges) == len(self.edges) else self.with_edges(edges)

    def resolved(self, values: Mapping[str, float]) -> "Channel":
        """Return an unbinned channel with bins that are fine enough for its shapes at these parameter `values`."""
        if not self.unbinned:
            return self
        shapes = [shape.starting(values) for shape in self.shapes]
        joint = [shape for shape in shapes if isinstance(shape, JointShape)]
        with located(f"channel {self.name!r}"):
            edges = resolving_cells(self.cells, joint).edges if joint else resolving(self.edges, shapes)
        return self if len(edges) == len(self.edges) else self.with_edges(edges)

    @property
    def rounding(self) -> Rounding | None:
        """How the values of its unbinned events are rounded, or `None` if they are not."""
        if self.data is None or self.data.events is None or self.observables:
            return None
        return Rounding.of(self.data.events)

    def counted_between_values(self, rounding: Rounding) -> Histogram:
        """Count its rounded events, in bins about as fine as its own whose edges lie midway between their values."""
        assert self.data is not None
        even = rounding.even_edges(self.span, EVEN_BINS)
        refinements = np.setdiff1d(self.edges, first_edges(self.span, []))
        cuts = np.append(rounding.moved(refinements), rounding.around(np.array(self._ends_of_regions())))
        edges = with_cuts(even, cuts)
        counted = Histogram.of_events(rounding.events, edges, self.data.label, self.data.origins)
        if not self.blinded.any():
            return counted
        # A bin that is blinded in part has one value. If any of its events is left, all are.
        return counted.without(np.isnan(self.data.refilled(edges).values) & (counted.values == 0))

    def binned(self) -> "Channel":
        """Return the channel with the counts in its bins as data, in place of single events."""
        if not self.unbinned:
            return self
        changed = copy.copy(self)
        vars(changed).update(data=self.data and replace(self.data, events=None), unbinned=False)
        return changed


Data = Mapping[str, Histogram]
"""By the name of each channel that has any."""


def data_of(channels: Iterable[Channel]) -> Data:
    return {channel.name: channel.data for channel in channels if channel.data is not None}


def any_blinded(channels: Iterable[Channel]) -> bool:
    return any(channel.blinded.any() for channel in channels)


def _checked_data(source: Any) -> Histogram:
    data = Histogram.read(source)
    negative = np.flatnonzero(data.values < 0)
    if len(negative) and data.events is None and not isinstance(data, SignedHistogram):
        raise HepfitError(f"bin {negative[0]} is below 0, but counts cannot be negative; subtract nothing from data")
    return data


def _joint_mask(given: ArrayLike | None, data: Histogram | None, bins: int) -> NDArray[np.bool_] | None:
    mask = np.zeros(bins, dtype=bool) if given is None else np.array(given, dtype=bool)
    if mask.shape != (bins,):
        raise HepfitError(f"`bin_mask` must have one flag for each of the {bins} bins")
    if data is not None and data.masked is not None:
        mask |= data.masked
    return mask if mask.any() else None


def _common_edges(histograms: Mapping[str, Histogram]) -> Array:
    if not histograms:
        raise HepfitError("it has no bins; give data, a sample's histogram, or a shape's `edges`")
    labelled = [histogram.edges for histogram in histograms.values() if isinstance(histogram.edges, Edges)]
    edges = labelled[0] if labelled else next(iter(histograms.values())).edges
    for place, histogram in histograms.items():
        with located(place):
            histogram.require_edges(edges)
    return edges


def runs(bins: NDArray[np.bool_], edges: Array) -> list[Region]:
    """Each unbroken run of these bins."""
    ends = edges[np.flatnonzero(np.diff(bins, prepend=False, append=False))]
    return [Region(*pair) for pair in ends.reshape(-1, 2).tolist()]


def sideband_regions(sidebands: Any) -> tuple[Region, ...]:
    """Side-bands from a list of pairs, or from one pair."""
    if sidebands is None:
        return ()
    if not isinstance(sidebands, list | tuple | np.ndarray):
        raise HepfitError(f"sidebands must be a list of pairs (lower, upper), not {sidebands!r}")
    bands = [sidebands] if len(sidebands) and isinstance(sidebands[0], Real) else sidebands
    return tuple(Region.of(band, "a side-band") for band in bands)

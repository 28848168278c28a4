"""Yields by channel, sample and bin, before and after the fit, and how validation regions compare with them."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from hepfit.errors import choose, listing
from hepfit.inference.diagnostics.pulls import LARGE_PULL
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.fitting import fit
from hepfit.inference.propagation import prefit_covariance, propagated
from hepfit.likelihood.base import Inverse
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.model.channel import Channel
from hepfit.model.edges import grid_of, labels_of
from hepfit.model.fine_bins import regrouped
from hepfit.model.hist_objects import Hist, hist_of
from hepfit.model.sample import PutBack, Sample
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, plain, with_error
from hepfit.studies.counting.tails import most_likely_mean

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood


def _cell(value: float, error: float) -> str:
    return with_error(value, error) if error else number(value)


@dataclass(frozen=True, eq=False)
class Yield:
    """A prediction in a channel, and in each of its bins."""

    value: float
    error: float
    values: Array
    errors: Array
    edges: Array = field(repr=False)
    label: str = field(repr=False)
    """The axis title."""

    def __str__(self) -> str:
        return _cell(self.value, self.error)

    def to_hist(self) -> Hist:
        """A `hist.Hist`, whose variances are the squared errors."""
        return hist_of(self.edges, self.values, self.errors**2, self.label)

    def to_dict(self) -> dict[str, object]:
        return {
            "value": plain(self.value),
            "error": plain(self.error),
            "values": plain(self.values),
            "errors": plain(self.errors),
        }


@dataclass(frozen=True, eq=False)
class ChannelYields:
    """`channel[sample]` is a `Yield`. Data that are blinded or missing are `None`."""

    samples: dict[str, Yield]
    background: Yield
    """The samples on which no parameter of interest acts."""
    total: Yield
    data: float | None
    counts: tuple[float | None, ...]
    masked: bool
    significance: float | None
    """Of a masked channel: by how many sigma its data exceed the total."""
    significances: tuple[float | None, ...]

    def __getitem__(self, sample: str) -> Yield:
        choose("sample", sample, self.samples)
        return self.samples[sample]

    def to_hist(self) -> Hist:
        """A `hist.Hist` of the samples, which are the categories of its last axis, "process".

        Its sums leave out the correlations, which the errors of `total` and `background` include.
        """
        values = np.column_stack([sample.values for sample in self.samples.values()])
        errors = np.column_stack([sample.errors for sample in self.samples.values()])
        return hist_of(self.total.edges, values, errors**2, self.total.label, samples=list(self.samples))

    def to_dict(self) -> dict[str, object]:
        return {name: plain(value) for name, value in vars(self).items()}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Yields(Result):
    """`prefit[channel]` and `postfit[channel]` are `ChannelYields`. Without data `postfit` is empty."""

    prefit: dict[str, ChannelYields]
    postfit: dict[str, ChannelYields]
    _by_bin: bool = False

    def by_bin(self) -> "Yields":
        """The same, shown bin by bin."""
        return replace(self, _by_bin=True)

    def _table(self) -> Table:
        header = ["channel", "sample", "pre-fit"]
        stages = [self.prefit]
        if self.postfit:
            header.append("post-fit")
            stages.append(self.postfit)
        rows = []
        for name, channel in self.prefit.items():
            title = f"{name} (not fitted)" if channel.masked else name
            by_stage = [stage[name] for stage in stages]
            if self._by_bin:
                for index in range(len(channel.counts)):
                    rows += _rows(f"{title}, bin {index}", by_stage, index)
            else:
                rows += _rows(title, by_stage, None)
        return Table("Yields", rows, header)


def _rows(title: str, by_stage: list[ChannelYields], bin_index: int | None) -> list[list[str]]:
    """Of a channel, or of one of its bins, with a column for each stage."""
    labels = [*by_stage[0].samples, "total background", "total", "data", "data - total"]
    columns = [_column(channel, bin_index) for channel in by_stage]
    rows: list[list[str]] = []
    for label, *cells in zip(labels, *columns, strict=True):
        if cells[-1]:
            rows.append(["" if rows else title, label, *cells])
    return rows


def _column(channel: ChannelYields, bin_index: int | None) -> list[str]:
    parts = [*channel.samples.values(), channel.background, channel.total]
    if bin_index is None:
        cells = [str(part) for part in parts]
        data, significance = channel.data, channel.significance
    else:
        cells = [_cell(part.values[bin_index], part.errors[bin_index]) for part in parts]
        data, significance = channel.counts[bin_index], channel.significances[bin_index]
    cells.append(number(data, 6))
    cells.append("" if significance is None else f"{significance:+.1f} sigma")
    return cells


def _significance(count: float, mean: float, error: float) -> float | None:
    """The signed root of the profile likelihood ratio of a Poisson count whose mean has a Gaussian error."""
    if math.isnan(count) or mean <= 0:
        return None
    fitted_mean, constraint_term = mean, 0.0
    if error:
        fitted_mean = float(most_likely_mean(count, mean, error))
        constraint_term = ((fitted_mean - mean) / error) ** 2
    log_term = count * math.log(count / fitted_mean) if count else 0.0
    poisson_term = 2 * (fitted_mean - count + log_term)
    size = math.sqrt(max(poisson_term + constraint_term, 0.0))
    return math.copysign(size, count - mean)


def _own_samples(channel: Channel) -> list[Sample]:
    """Those that the user gave."""
    return [sample for sample in channel.samples if not isinstance(sample, PutBack)]


def _in_bins(part: Yield, edges: Array) -> Yield:
    """From fine bins, whose errors are those of their neighbours, fully correlated."""
    values, errors = regrouped(part.values, part.edges, edges), regrouped(part.errors, part.edges, edges)
    return replace(part, values=values, errors=errors, edges=edges)


def _with_data(channel: Channel, parts: list[Yield]) -> ChannelYields:
    counts, weights = channel.counts, channel.weights
    for sample in channel.samples:
        if isinstance(sample, PutBack):
            counts = counts - sample.histogram.values
    observed = counts[~channel.masked_bins].sum()
    rounding = channel.rounding
    if rounding:
        counted = channel.counted_between_values(rounding)
        counts, weights = counted.values, np.full(len(counted), weights.mean())
        parts = [_in_bins(part, counted.edges) for part in parts]
    *samples, background, total = parts
    significance = None
    significances: list[float | None] = [None] * len(counts)
    if channel.masked:
        # Weighted data are compared in units of one event's weight.
        weight = float(np.average(weights, weights=np.abs(total.values) + 1e-100))  # defined with no prediction too
        significance = _significance(observed / weight, total.value / weight, total.error / weight)
        by_bin = zip(counts / weights, total.values / weights, total.errors / weights, strict=True)
        significances = [_significance(count, mean, error) for count, mean, error in by_bin]
    return ChannelYields(
        samples={sample.name: part for sample, part in zip(_own_samples(channel), samples, strict=True)},
        background=background,
        total=total,
        data=plain(observed),
        counts=tuple(plain(counts)),
        masked=channel.masked,
        significance=significance,
        significances=tuple(significances),
    )


def _described_edges(channel: Channel) -> Array:
    """The channel's edges, with the bin labels or the two axes that any of its histograms has."""
    histograms = [sample.histogram for sample in channel.samples]
    if channel.data is not None:
        histograms.append(channel.data)
    for histogram in histograms:
        if labels_of(histogram.edges) or grid_of(histogram.edges):
            return histogram.edges
    return channel.edges


def _yields_at(likelihood: "CompiledLikelihood", point: Array, inverse: Inverse) -> dict[str, ChannelYields]:
    """All are propagated together, in one array.

    A channel's parts are its samples, its background and its total. Each part has a stretch of that array.
    """
    channels = likelihood.channels
    own_samples = {channel.name: _own_samples(channel) for channel in channels}
    is_background = {}
    bins_of_parts = []
    first_bin = 0
    for channel in channels:
        is_background[channel.name] = np.array(
            [sample.parameter_names().isdisjoint(likelihood.pois) for sample in own_samples[channel.name]]
        )
        bins = np.arange(first_bin, first_bin + channel.bins)
        for _ in (*own_samples[channel.name], "background", "total"):
            bins_of_parts.append(bins)
        first_bin += channel.bins

    rows = np.concatenate(bins_of_parts)
    counted = ~np.concatenate([channel.masked_bins for channel in channels])[rows]

    def all_parts(at: Array) -> Array:
        parameters = dict(zip(likelihood.names, at.tolist(), strict=True))
        stretches = []
        for name, by_sample in likelihood.expected_by_sample(parameters).items():
            table = np.array([by_sample[sample.name] for sample in own_samples[name]])
            stretches += [table.ravel(), table[is_background[name]].sum(axis=0), table.sum(axis=0)]
        return np.concatenate(stretches)

    lengths = [len(bins) for bins in bins_of_parts]
    starts = np.cumsum([0, *lengths[:-1]])
    errors, total_errors = propagated(likelihood, point, inverse, all_parts, rows, starts)
    if not counted.all():
        _, total_errors = propagated(likelihood, point, inverse, lambda at: all_parts(at) * counted, rows, starts)
    values = all_parts(point)
    values.flags.writeable = False
    errors.flags.writeable = False

    found = {}
    part = 0
    for channel in channels:
        edges = _described_edges(channel)
        parts = []
        for _ in (*own_samples[channel.name], "background", "total"):
            own = slice(starts[part], starts[part] + channel.bins)
            value, error = float(values[own][counted[own]].sum()), float(total_errors[part])
            parts.append(Yield(value, error, values[own], errors[own], edges, channel.label))
            part += 1
        found[channel.name] = _with_data(channel, parts)
    return found


@checks_options
def yields(workspace: ProblemSource, *, by_bin: bool = False) -> Yields:
    """Pre- and post-fit yields of a workspace or its fit, with errors propagated linearly from all parameters.

    Masked channels are predicted from the fit to the others. `by_bin` changes only what the table shows.
    """
    problem = problem_of(workspace)
    likelihood = problem.of_channels()
    prefit = _yields_at(likelihood, likelihood.start, prefit_covariance(likelihood))
    if not problem.has_data:
        return Yields(prefit=prefit, postfit={}, _by_bin=by_bin)
    best = workspace if isinstance(workspace, Fit) else fit(workspace)
    postfit = _yields_at(likelihood, best.point, best.inverse)
    far = [name for name, channel in postfit.items() if abs(channel.significance or 0.0) > LARGE_PULL]
    notes: tuple[str, ...] = ()
    if far:
        notes = (f"the data of {listing(far)} are over {LARGE_PULL:g} sigma from their prediction",)
    found = Yields(prefit=prefit, postfit=postfit, warnings=notes, _by_bin=by_bin).announced()
    return replace(found, warnings=best.warnings + notes)  # the fit has issued its own

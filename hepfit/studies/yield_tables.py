"""Yields by channel, sample and bin, before and after the fit, and how validation regions compare with them."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose, listing
from hepfit.inference.diagnostics.pulls import LARGE_PULL
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.fitting import fit
from hepfit.inference.propagation import prefit_covariance, propagated
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.model.channel import Channel
from hepfit.model.edges import grid_of, labels_of
from hepfit.model.fine_bins import regrouped
from hepfit.model.hist_objects import Hist, hist_of
from hepfit.model.sample import PutBack
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, formatted, number, phrase, plain, with_error
from hepfit.studies.counting.tails import most_likely_mean
from hepfit.studies.spectra import PREDICTIONS, Axis, BinCovariance, Stage, bin_covariance, own_samples

STAGE_TITLES = {"prefit": "pre-fit", "postfit": "post-fit"}


def _cell(value: float, error: float) -> str:
    return with_error(value, error) if error else number(value)


EXCESS = "significance of data - total"


@dataclass(frozen=True, eq=False)
class Yield:
    """A prediction in a channel, and in each of its bins."""

    value: float
    """The events in the whole channel."""
    error: float
    """Their error, with the correlations between bins."""
    values: Array
    """The events in each bin."""
    errors: Array
    """The error in each bin."""
    edges: Array = field(repr=False)
    label: str = field(repr=False)
    """The axis title."""

    def __str__(self) -> str:
        return str(_cell(self.value, self.error))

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
    _data_variances: Array = field(repr=False)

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

    def data_to_hist(self) -> Hist:
        """A `hist.Hist` of the data. A bin that is blinded, masked or without data holds NaN."""
        counts = np.array(self.counts, dtype=float)
        return hist_of(self.total.edges, counts, self._data_variances, self.total.label)

    def to_dict(self) -> dict[str, object]:
        return {name: plain(value) for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Yields(Result):
    """The predicted events of every sample and channel, before and after the fit. `hepfit.yields` returns it.

    `prefit[channel]` and `postfit[channel]` have these members:

    | Member | Is |
    |---|---|
    | `[sample]` | The prediction of one sample |
    | `.background` | That of the samples on which no parameter of interest acts |
    | `.total` | That of all samples |
    | `.data`, `.counts` | The observed events, in all and by bin; `None` where a bin is blinded |
    | `.significance`, `.significances` | A masked channel's excess over the total in sigma, in all and by bin |
    | `.to_hist()` | The samples as one `hist.Hist`, with a further axis, "process" |
    | `.data_to_hist()` | The data as a `hist.Hist` |

    A significance is `None` where nothing is predicted. Each prediction has `.value` and `.error`, the arrays `.values`
    and `.errors` by bin, and `.to_hist()`, whose variances are the squared errors. hist adds variances as if they were
    independent, so take the error of a sum from `.total`, `.background` or `.error`.
    """

    prefit: dict[str, ChannelYields]
    """The yields before the fit, by channel."""
    postfit: dict[str, ChannelYields]
    """The yields after the fit, by channel. It is empty if there are no data."""
    _stages: dict[str, Stage]
    _shown: tuple[str, ...]
    """The stages in the table."""
    _by_bin: bool = False

    def by_bin(self) -> "Yields":
        """The same yields, with a table that lists every bin."""
        return replace(self, _by_bin=True)

    def by_region(self) -> "Yields":
        """The same yields, with the default table: a row for each sample and a column for each region."""
        return replace(self, _by_bin=False)

    def only(self, stage: str) -> "Yields":
        """The same yields, with a table of one `stage` alone: "prefit" or "postfit"."""
        self._stage(stage)
        return replace(self, _shown=(stage,))

    @property
    def stages(self) -> dict[str, dict[str, ChannelYields]]:
        """The channels of "prefit" and, if there were data, of "postfit"."""
        both = {"prefit": self.prefit, "postfit": self.postfit}
        return {stage: both[stage] for stage in self._stages}

    def _stage(self, stage: str) -> Stage:
        choose("stage", stage, STAGE_TITLES)
        if stage not in self._stages:
            raise HepfitError("there are no post-fit yields, since the workspace has no data; ask for 'prefit'")
        return self._stages[stage]

    def covariance(self, stage: str = "postfit", channel: str | None = None, *, of: str = "total") -> BinCovariance:
        """The covariance of a prediction between bins, propagated linearly from all parameters.

        The result has `.matrix`, `.bins` with the channel and the bin of each row, and `.to_hist()`.

        Args:
            stage: "postfit" or "prefit".
            channel: the name of a channel. By default the bins of all channels follow each other, up to 10,000.
            of: "total" or "background".
        """
        choose("prediction", of, PREDICTIONS)
        if channel is not None:
            choose("channel", channel, self.prefit)
        totals = {name: each.total for name, each in self.prefit.items() if channel in (None, name)}
        axes = {name: Axis(total.edges, total.label) for name, total in totals.items()}
        return bin_covariance(self._stage(stage), axes, of)

    def _table(self) -> Table:
        stages = {STAGE_TITLES[stage]: self.stages[stage] for stage in self._shown}
        return _table_by_bin(stages) if self._by_bin else _table_by_region(stages)


def heading(name: str, channel: ChannelYields) -> str:
    return f"{name} (not fitted)" if channel.masked else name


def _table_by_region(stages: dict[str, dict[str, ChannelYields]]) -> Table:
    """Samples by regions, with a block of rows for each stage. The data follow the last."""
    rows: list[list[str]] = []
    rules = []
    for stage, channels in stages.items():
        columns = [_column(channel, None) for channel in channels.values()]
        samples = dict.fromkeys(sample for channel in channels.values() for sample in channel.samples)
        first = len(rows)
        for sample in samples:
            rows.append(["", sample, *(column.samples.get(sample, number(None)) for column in columns)])
        rules += [first, len(rows)]
        rows.append(["", "total background", *(column.background for column in columns)])
        rows.append(["", "total", *(column.total for column in columns)])
        rows[first][0] = stage
    rules.append(len(rows))
    rows.append(["observed", "data", *(column.data for column in columns)])
    if any(column.significance for column in columns):
        rows.append(["", EXCESS, *(column.significance or number(None) for column in columns)])

    header = ["stage", "sample", *(heading(name, channel) for name, channel in channels.items())]
    if len(stages) > 1:
        return Table("Yields", rows, header, label_columns=2, rules=rules[1:])
    return Table(f"Yields, {stage}", [row[1:] for row in rows], header[1:], label_columns=1, rules=rules[1:])


def _table_by_bin(stages: dict[str, dict[str, ChannelYields]]) -> Table:
    """A block of rows for each bin, with a column for each stage."""
    rows: list[list[str]] = []
    for name, channel in next(iter(stages.values())).items():
        for index in range(len(channel.counts)):
            columns = [_column(channels[name], index) for channels in stages.values()]
            first = len(rows)
            for sample in channel.samples:
                rows.append(["", sample, *(column.samples[sample] for column in columns)])
            rows.append(["", "total background", *(column.background for column in columns)])
            rows.append(["", "total", *(column.total for column in columns)])
            rows.append(["", "data", *(column.data for column in columns)])
            if columns[-1].significance:
                rows.append(["", EXCESS, *(column.significance for column in columns)])
            rows[first][0] = f"{heading(name, channel)}, bin {index}"
    return Table("Yields", rows, ["channel", "sample", *stages])


class _Column(NamedTuple):
    """The cells of a channel, or of one of its bins."""

    samples: dict[str, str]
    background: str
    total: str
    data: str
    significance: str


def _column(channel: ChannelYields, bin_index: int | None) -> _Column:
    def cell(part: Yield) -> str:
        if bin_index is None:
            return _cell(part.value, part.error)
        return _cell(part.values[bin_index], part.errors[bin_index])

    data, significance = channel.data, channel.significance
    if bin_index is not None:
        data, significance = channel.counts[bin_index], channel.significances[bin_index]
    return _Column(
        samples={name: cell(part) for name, part in channel.samples.items()},
        background=cell(channel.background),
        total=cell(channel.total),
        data=number(data, 6),
        significance="" if significance is None else phrase("{} sigma", formatted(significance, "+.1f")),
    )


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


def _in_bins(part: Yield, edges: Array) -> Yield:
    """From fine bins, whose errors are those of their neighbours, fully correlated."""
    values, errors = regrouped(part.values, part.edges, edges), regrouped(part.errors, part.edges, edges)
    return replace(part, values=values, errors=errors, edges=edges)


def _with_data(channel: Channel, parts: list[Yield]) -> ChannelYields:
    counts, weights = channel.counts, channel.weights
    variances = counts * weights
    for sample in channel.samples:
        if isinstance(sample, PutBack):
            counts = counts - sample.histogram.values
    observed = counts[~channel.masked_bins].sum()
    rounding = channel.rounding
    if rounding:
        counted = channel.counted_between_values(rounding)
        counts, weights = counted.values, np.full(len(counted), weights.mean())
        variances = counts * weights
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
        samples={sample.name: part for sample, part in zip(own_samples(channel), samples, strict=True)},
        background=background,
        total=total,
        data=plain(observed),
        counts=tuple(plain(counts)),
        masked=channel.masked,
        significance=significance,
        significances=tuple(significances),
        _data_variances=variances,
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


def _yields_at(stage: Stage) -> dict[str, ChannelYields]:
    """All are propagated together, in one array.

    A channel's parts are its samples, its background and its total. Each part has a stretch of that array.
    """
    likelihood, point, inverse = stage.likelihood, stage.point, stage.inverse
    channels = likelihood.channels
    bins_of_parts = []
    for channel in channels:
        for _ in (*own_samples(channel), *PREDICTIONS):
            bins_of_parts.append(stage.rows[channel.name])

    rows = np.concatenate(bins_of_parts)
    counted = ~np.concatenate([channel.masked_bins for channel in channels])[rows]

    def all_parts(at: Array) -> Array:
        stretches = []
        for prediction in stage.predictions(at).values():
            stretches += [prediction.samples.ravel(), prediction.background, prediction.total]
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
        for _ in (*own_samples(channel), *PREDICTIONS):
            own = slice(starts[part], starts[part] + channel.bins)
            value, error = float(values[own][counted[own]].sum()), float(total_errors[part])
            parts.append(Yield(value, error, values[own], errors[own], edges, channel.label))
            part += 1
        found[channel.name] = _with_data(channel, parts)
    return found


@checks_options
def yields(workspace: ProblemSource, *, by_bin: bool = False) -> Yields:
    """Tabulate the predicted events by sample and channel, before and after the fit.

    Errors are propagated linearly from all parameters, with their correlations. Before the fit, parameters are at their
    starts with the widths of their constraints, and free factors have no error. After it, a parameter that is pressed
    against a bound adds none.

    A masked channel is predicted from the fit to the others, and a warning says if its data are over two sigma from
    that. On a blinded workspace the fit uses the remaining bins.

    Args:
        workspace: a workspace, or its fit.
        by_bin: list every bin in the table. It changes only what is shown.

    Example:
        >>> channel = {"data": [130], "signal": [25], "background": {"top": [100]}}
        >>> table = hepfit.yields(hepfit.Workspace({"search": channel}, systematics={"jes": {"top": 0.1}}))
        >>> print(table.prefit["search"]["top"], table.postfit["search"].total, sep=", ")
        100 ± 10, 130 ± 11
    """
    problem = problem_of(workspace)
    likelihood = problem.of_channels()
    stages = {"prefit": Stage(likelihood, likelihood.start, prefit_covariance(likelihood))}
    prefit = _yields_at(stages["prefit"])
    if not problem.has_data:
        return Yields(prefit=prefit, postfit={}, _stages=stages, _shown=tuple(stages), _by_bin=by_bin)
    best = workspace if isinstance(workspace, Fit) else fit(workspace)
    stages["postfit"] = Stage(likelihood, best.point, best.inverse)
    postfit = _yields_at(stages["postfit"])
    far = [name for name, channel in postfit.items() if abs(channel.significance or 0.0) > LARGE_PULL]
    notes: tuple[str, ...] = ()
    if far:
        notes = (f"the data of {listing(far)} are over {LARGE_PULL:g} sigma from their prediction",)
    found = Yields(prefit=prefit, postfit=postfit, warnings=notes, _stages=stages, _shown=tuple(stages), _by_bin=by_bin)
    found.announced()
    return replace(found, warnings=best.warnings + notes)  # the fit has issued its own

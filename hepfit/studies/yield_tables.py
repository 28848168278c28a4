"""Yields by channel, sample and bin, before and after the fit, and how validation regions compare with them."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hepfit.errors import choose, listing
from hepfit.inference.diagnostics.pulls import LARGE_PULL
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.fitting import fit
from hepfit.inference.propagation import prefit_covariance, propagated
from hepfit.likelihood.base import Inverse
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.model.channel import Channel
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

    def __str__(self) -> str:
        return _cell(self.value, self.error)

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(vars(self)))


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

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(vars(self)))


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
        stages = [stage for stage in (self.prefit, self.postfit) if stage]
        rows = []
        for name, last in stages[-1].items():
            title = name + " (not fitted)" * last.masked
            for b in range(len(last.counts)) if self._by_bin else [None]:
                columns = [_column(stage[name], b) for stage in stages]
                labels = [*last.samples, "total background", "total", "data", "data - total"]
                lines = [line for line in zip(labels, *columns, strict=True) if line[-1]]
                place = title if b is None else f"{title}, bin {b}"
                rows += [[place * (i == 0), *line] for i, line in enumerate(lines)]
        return Table("Yields", rows, ["channel", "sample", "pre-fit", "post-fit"][: 2 + len(stages)])


def _column(channel: ChannelYields, b: int | None) -> list[str]:
    """The cells of a channel, or of one of its bins."""
    parts = (*channel.samples.values(), channel.background, channel.total)
    data, sigmas = (channel.data, channel.significance) if b is None else (channel.counts[b], channel.significances[b])
    cells = [str(part) if b is None else _cell(part.values[b], part.errors[b]) for part in parts]
    return [*cells, number(data, 6), "" if sigmas is None else f"{sigmas:+.1f} sigma"]


def _significance(count: float, mean: float, error: float) -> float | None:
    """The signed root of the profile likelihood ratio of a Poisson count whose mean has a Gaussian error."""
    if math.isnan(count) or mean <= 0:
        return None
    best = float(most_likely_mean(count, mean, error)) if error else mean
    deviance = 2 * (best - count + (count * math.log(count / best) if count else 0.0))
    return math.copysign(math.sqrt(max(deviance + (((best - mean) / error) ** 2 if error else 0.0), 0.0)), count - mean)


def _with_data(channel: Channel, parts: list[Yield]) -> ChannelYields:
    *samples, background, total = parts
    counts = channel.counts if channel.masked else np.full(channel.bins, np.nan)
    weights = channel.weights
    weight = float(np.average(weights, weights=np.abs(total.values) + 1e-100))
    return ChannelYields(
        samples={sample.name: part for sample, part in zip(channel.samples, samples, strict=True)},
        background=background,
        total=total,
        data=plain(channel.counts.sum()),
        counts=tuple(plain(channel.counts)),
        masked=channel.masked,
        significance=_significance(counts.sum() / weight, total.value / weight, total.error / weight),
        significances=tuple(map(_significance, counts / weights, total.values / weights, total.errors / weights)),
    )


def _stage(likelihood: "CompiledLikelihood", point: Array, inverse: Inverse) -> dict[str, ChannelYields]:
    channels = likelihood.model.channels
    backgrounds = [np.array([s.parameter_names().isdisjoint(likelihood.pois) for s in c.samples]) for c in channels]

    def lines(at: Array) -> Array:
        """Channel by channel: the bins of each sample, of the background and of the total."""
        moved = dict(zip(likelihood.names, at.tolist(), strict=True))
        tables = (np.array(list(samples.values())) for samples in likelihood.expected_by_sample(moved).values())
        parts = ((t.ravel(), t[kept].sum(axis=0), t.sum(axis=0)) for t, kept in zip(tables, backgrounds, strict=True))
        return np.concatenate([line for part in parts for line in part])

    cuts = np.cumsum([channel.bins for channel in channels[:-1]], dtype=int)
    own_rows = np.split(np.arange(likelihood.bins), cuts)
    rows = [own for c, own in zip(channels, own_rows, strict=True) for _ in range(len(c.samples) + 2)]
    starts = np.cumsum([0, *map(len, rows[:-1])])
    errors, totals = propagated(likelihood, point, inverse, lines, np.concatenate(rows), starts)
    values = lines(point)
    values.flags.writeable = errors.flags.writeable = False
    found = (
        Yield(float(v.sum()), float(total), v, e)
        for v, e, total in zip(np.split(values, starts[1:]), np.split(errors, starts[1:]), totals, strict=True)
    )
    return {c.name: _with_data(c, [next(found) for _ in range(len(c.samples) + 2)]) for c in channels}


@checks_options
def yields(workspace: ProblemSource, *, by_bin: bool = False) -> Yields:
    """Pre- and post-fit yields of a workspace or its fit, with errors propagated linearly from all parameters.

    Masked channels are predicted from the fit to the others. `by_bin` changes only what the table shows.
    """
    problem = problem_of(workspace)
    likelihood = problem.of_channels()
    prefit = _stage(likelihood, likelihood.start, prefit_covariance(likelihood))
    if not problem.has_data:
        return Yields(prefit=prefit, postfit={}, _by_bin=by_bin)
    best = workspace if isinstance(workspace, Fit) else fit(workspace)
    postfit = _stage(likelihood, best.point, best.inverse)
    far = [name for name, channel in postfit.items() if abs(channel.significance or 0.0) > LARGE_PULL]
    notes = (f"the data of {listing(far)} are over {LARGE_PULL:g} sigma from their prediction",) * bool(far)
    found = Yields(prefit=prefit, postfit=postfit, warnings=notes, _by_bin=by_bin).announced()
    return replace(found, warnings=best.warnings + notes)

"""What a choice of bins costs, and the best one. Both read predictions alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.inference.fits.fit import fit_of
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0
from hepfit.model.channel import Channel
from hepfit.model.histogram import BinMap, finite
from hepfit.model.modifiers import BinErrors
from hepfit.model.region import Region
from hepfit.model.sample import Sample
from hepfit.model.strengths import StrengthScale
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number
from hepfit.studies.sidebands.background_fit import checked_workspace, has_guessed_starts
from hepfit.workspace import Workspace
from hepfit.workspace.shape_yields import anchored
from hepfit.workspace.variations import mc_variances

FLOOR = 10.0
"""The fewest effective simulated events of background in a bin, by default."""
MOST_BINS = 100
MOST_FINE_BINS = 20_000
ROWS_AT_EACH_END = 10
GOOD_ENOUGH = 0.99
"""Without a number of bins, the fewest that keep this share of the best significance are taken."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Binning(Result):
    """One channel's new bins, and the sensitivity of the whole model with them and with the present, fine bins.

    `binning` and `best_binning` return it. `plot()` draws the predictions in the new bins and, where they are known,
    the effective simulated events.
    """

    channel: str
    """The name of the channel whose bins are merged."""
    label: str
    """The title of that channel's axis."""
    edges: Array
    """The new edges, which `workspace.rebin` takes."""
    signal: Array
    """The signal in each new bin, at a strength of 1."""
    background: Array
    """The background in each new bin."""
    effective_events: Array
    """Each bin's simulated background events, (sum of w)^2 / (sum of w^2); infinite where it has no MC error."""
    significance: float
    """The expected (Asimov) significance of a signal of strength 1, with the new bins."""
    error: float
    """The expected error on the signal strength, with the new bins."""
    fine_significance: float
    """The expected significance with the present bins."""
    fine_error: float
    """The expected error on the signal strength with the present bins."""
    significance_lost: float
    """The share of the significance that merging loses: `1 - significance / fine_significance`."""
    error_gained: float
    """The share by which merging widens the error: `error / fine_error - 1`."""

    def _table(self) -> Table:
        rows = []
        for index, (lower, upper) in enumerate(pairwise(self.edges)):
            signal, background = number(self.signal[index], 3), number(self.background[index], 4)
            events = self.effective_events[index]
            simulated = number(events if events < math.inf else None, 3)
            rows.append([Region(lower, upper).cell(), signal, background, simulated])
        shown = {*range(ROWS_AT_EACH_END), *range(len(rows) - ROWS_AT_EACH_END, len(rows))}
        title = (
            f"{len(self.signal)} bins: expected {number(self.significance, 3)} sigma "
            f"(Asimov, pre-fit; {self.significance_lost:.1%} lost), "
            f"error {number(self.error, 3)} ({self.error_gained:+.1%})"
        )
        return Table(title, rows, ["bin", "signal", "background", "simulated events"], shown=shown)


class _Prediction(NamedTuple):
    """Of one channel, bin by bin."""

    signal: Array
    background: Array
    variance: Array
    """The background's, from MC statistics."""
    masked: NDArray[np.bool_]

    def between(self, start: int, stop: int) -> "_Prediction":
        kept = slice(start, stop)
        return _Prediction(self.signal[kept], self.background[kept], self.variance[kept], self.masked[kept])


class _Sensitivity(NamedTuple):
    significance: float
    error: float


def _without_data(workspace: Workspace, name: str | None) -> tuple[Workspace, Channel]:
    """The workspace without data or regions, and the channel to rebin."""
    workspace = checked_workspace(workspace)
    channels = {channel.name: channel for channel in workspace.channels}
    if name is None and len(channels) > 1:
        raise HepfitError(f"bins are chosen for one channel at a time; give `channel`, one of {listing(channels)}")
    name = name or workspace.channels[0].name
    choose("channel", name, channels)
    sees_data = any(channel.data is not None and has_guessed_starts(channel.samples) for channel in workspace.channels)
    if sees_data and not workspace.blinded:
        raise HepfitError(
            "the workspace's shapes take their start from the data, which a choice of bins must not see; "
            "blind it first, or fix the shapes' parameters and events"
        )
    bare = workspace.with_channels(
        replace(channel, data=None, window=None, sidebands=()) for channel in workspace.channels
    )
    return bare, next(channel for channel in bare.channels if channel.name == name)


def _prediction(workspace: Workspace, channel: Channel) -> _Prediction:
    poi = workspace.problem.parameters[workspace.problem.free_index(None)]
    background = workspace.likelihood.expected({poi.name: poi.background})[channel.name]
    total = workspace.likelihood.expected({poi.name: StrengthScale.of(poi).value(1.0)})[channel.name]
    backgrounds = [sample for sample in channel.samples if not workspace.is_signal(sample)]
    return _Prediction(total - background, background, mc_variances(backgrounds, channel.bins), channel.masked_bins)


def _sensitivity(workspace: Workspace) -> _Sensitivity:
    hypotheses = Hypotheses.of_strength(workspace, None)
    profile = hypotheses.asimov(1.0)
    fit = fit_of(profile.problem.starting(profile.best.point))
    return _Sensitivity(math.sqrt(q0(profile)), fit[hypotheses.poi].error)


def _binning(bare: Workspace, channel: Channel, bins: BinMap) -> Binning:
    rebinned = anchored(channel, bare.parameters).mapped(bins)
    merged = bare.with_channels(rebinned if each is channel else each for each in bare.channels)
    prediction = _prediction(bare, channel)
    background = bins.values(prediction.background)
    variance = bins.variances(prediction.variance)
    effective_events = np.divide(background**2, variance, out=np.full(len(background), math.inf), where=variance > 0)

    new, fine = _sensitivity(merged), _sensitivity(bare)
    if fine.significance == 0:
        raise HepfitError(
            "no significance is expected with any bins: the signal is empty, or free parameters absorb it"
        )
    warnings = []
    for which, sensitivity in (("new", new), ("fine", fine)):
        if sensitivity.significance == math.inf:
            warnings.append(
                f"some of the {which} bins hold signal and no background, so their significance is infinite; merge them"
            )
    significance_lost = error_gained = 0.0
    if new.significance < math.inf:
        significance_lost = 1 - new.significance / fine.significance
    if fine.error < math.inf:
        error_gained = new.error / fine.error - 1
    return Binning(
        channel=channel.name,
        label=channel.label,
        edges=channel.edges[bins.cuts],
        signal=bins.values(prediction.signal),
        background=background,
        effective_events=effective_events,
        significance=new.significance,
        error=new.error,
        fine_significance=fine.significance,
        fine_error=fine.error,
        significance_lost=significance_lost,
        error_gained=error_gained,
        warnings=tuple(warnings),
    ).announced()


@checks_options
def binning(workspace: Workspace, by: int | Sequence[float] | Array = 1, *, channel: str | None = None) -> Binning:
    """Find how much sensitivity `workspace.rebin(by)` would cost.

    The result has the expected (Asimov) significance and the expected error on the signal strength, with all
    systematics, for the new bins and for the present ones. Observed data are not used: the parameters stay at their
    starting values. Free shapes take those from the data, so a workspace that has any must be blinded first.

    Args:
        workspace: The model, with its present bins.
        by: How many neighbouring bins to merge into one, or the edges to keep.
        channel: The channel whose bins are merged. It is needed if there are several.

    Example:
        >>> ws = hepfit.Workspace(signal=[0, 1, 8, 1], background=[20, 20, 20, 20])
        >>> merged = hepfit.binning(ws, 2)
        >>> round(merged.fine_significance, 2), round(merged.significance, 2)
        (1.71, 1.38)
    """
    bare, chosen = _without_data(workspace, channel)
    with located(f"channel {chosen.name!r}"):
        return _binning(bare, chosen, BinMap.rebinning(chosen.edges, by))


def _asimov_q0(s: Array, b: Array, variance: Array) -> Array:
    """Of single bins, whose background is known as well as by a count of b^2 / v, for the variance v.

    q0 = 2 [(s + b) (ln(1 + s / b) - shift) - b^2 / v shift], where shift = ln(1 + v s / (b (b + v))) is how far the
    fit without signal raises ln b.
    """
    v = np.maximum(variance, 1e-12 * b)  # a known background is the limit of a small variance
    shift = np.log1p(v * s / (b * (b + v)))
    return np.asarray(2 * ((s + b) * (np.log1p(s / b) - shift) - b * b / v * shift))


class _Partitions(NamedTuple):
    """The best ways to divide the start of the axis, by the number of bins and the edge at which they end."""

    q0: Array
    """Minus infinity where no such bins are allowed."""
    last_start: NDArray[np.intp]
    """The edge at which the last of those bins begins."""

    def cuts(self, bins: int) -> NDArray[np.intp]:
        """Of the best division of the whole axis into this many, followed back from its end."""
        last_edge = self.q0.shape[1] - 1
        cuts = [last_edge]
        for remaining in range(bins, 0, -1):
            cuts.append(self.last_start[remaining, cuts[-1]])
        return np.array(cuts[::-1])


def _sums_up_to(values: Array, end: int) -> Array:
    """For each edge below `end`, the sum of the bins between the two."""
    return np.cumsum(values[:end][::-1])[::-1]


def _best_partitions(fine: _Prediction, most_bins: int, floor: float, has_mc_statistics: bool) -> _Partitions:
    """q0 adds over bins, so the best k bins that end at an edge are one bin after the best k - 1 of some other."""
    edges = len(fine.signal) + 1
    best = np.full((most_bins + 1, edges), -math.inf)
    best[0, 0] = 0.0
    last_start = np.zeros((most_bins + 1, edges), dtype=np.intp)
    for end in range(1, edges):
        s = _sums_up_to(fine.signal, end)
        b = _sums_up_to(fine.background, end)
        variance = _sums_up_to(fine.variance, end)
        masked = _sums_up_to(fine.masked.astype(float), end)
        allowed = (b > 0) & (s + b > 0) & (b * b >= floor * variance) & (masked == 0)
        if not has_mc_statistics:
            variance = np.zeros(end)
        last_bin_q0 = np.full(end, -math.inf)
        last_bin_q0[allowed] = _asimov_q0(s[allowed], b[allowed], variance[allowed])
        last_bin_q0[masked == np.arange(end, 0, -1)] = 0.0  # masked bins are merged with each other alone
        totals = best[:-1, :end] + last_bin_q0
        last_start[1:, end] = totals.argmax(axis=1)
        best[1:, end] = totals[np.arange(most_bins), last_start[1:, end]]
    return _Partitions(best, last_start)


def _has_mc_statistics(sample: Sample) -> bool:
    return any(isinstance(modifier, BinErrors) for modifier in sample.modifiers)


@checks_options
def best_binning(
    workspace: Workspace, bins: int | None = None, *, floor: float = FLOOR, channel: str | None = None
) -> Binning:
    """Find the edges, among the present ones, that give the highest expected significance.

    The search covers every subset of the present edges, and keeps a positive background in each bin. It allows for
    statistical and MC errors, but not for other systematics; the figures in the result include them all. As with
    `binning`, observed data are not used, and a workspace with free shapes must be blinded first.

    Args:
        workspace: The model, with at most 20,000 bins in the channel.
        bins: The number of new bins, at most 100. By default it is the fewest that come within 1% of the significance
            that up to 100 could give.
        floor: The fewest effective simulated background events that a bin may hold.
        channel: The channel whose bins are merged. It is needed if there are several.

    Example:
        >>> ws = hepfit.Workspace(signal=[0, 1, 8, 1], background=[20, 20, 20, 20])
        >>> hepfit.best_binning(ws, 3).edges.tolist()
        [0.0, 2.0, 3.0, 4.0]
    """
    bare, chosen = _without_data(workspace, channel)
    most_bins = min(MOST_BINS, chosen.bins)
    if bins is not None and (not isinstance(bins, Integral) or not 1 <= bins <= most_bins):
        raise HepfitError(f"bins must be a whole number from 1 to {most_bins}, not {bins!r}")
    if chosen.bins > MOST_FINE_BINS or finite(floor, "the floor") < 0:
        raise HepfitError(f"the search takes at most {MOST_FINE_BINS:,} bins, and no negative floor; rebin first")

    has_mc_statistics = any(_has_mc_statistics(sample) for sample in chosen.samples)
    kept = np.flatnonzero(~chosen.masked_bins)
    if not len(kept):
        raise HepfitError(f"all bins of channel {chosen.name!r} are masked; choose another channel")
    fine = _prediction(bare, chosen).between(kept[0], kept[-1] + 1)
    partitions = _best_partitions(fine, bins or most_bins, floor, has_mc_statistics)
    q0_by_number_of_bins = partitions.q0[:, -1]
    highest = q0_by_number_of_bins.max() if bins is None else q0_by_number_of_bins[bins]
    if highest == -math.inf:
        raise HepfitError(
            f"no {bins or 'set of'} bins have {floor:g} effective simulated events each; lower `floor` or `bins`"
        )
    if bins is None:
        is_good_enough = q0_by_number_of_bins >= GOOD_ENOUGH**2 * highest
        bins = int(np.argmax(is_good_enough))
    return _binning(bare, chosen, BinMap(kept[0] + partitions.cuts(bins)))

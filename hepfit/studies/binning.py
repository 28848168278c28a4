"""What a choice of bins costs, and the best one. Both read predictions alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.inference.fits.fit import fit_of
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0
from hepfit.model.channel import Channel
from hepfit.model.histogram import BinMap, finite
from hepfit.model.modifiers import BinErrors
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number
from hepfit.studies.sidebands.background_fit import checked_workspace
from hepfit.workspace import Workspace

FLOOR = 10.0
MOST_BINS, MOST_EDGES = 100, 20_000
GOOD_ENOUGH = 0.99
"""Without a number of bins, the fewest that keep this share of the best significance are taken."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Binning(Result):
    """One channel's new bins, and the whole model's expected sensitivity with them and with the fine ones."""

    channel: str
    label: str
    edges: Array
    signal: Array
    background: Array
    effective_events: Array
    """The background's (sum of weights)^2 / (sum of squared weights); infinite where it has no MC error."""
    significance: float
    """The Asimov significance of a signal strength of 1."""
    error: float
    """The expected error on the signal strength."""
    fine_significance: float
    fine_error: float
    significance_lost: float
    """As a fraction of the fine bins'."""
    error_gained: float

    def _table(self) -> Table:
        rows = [
            [f"{low:.5g} to {high:.5g}", number(s, 3), number(b, 4), number(n, 3) if n < math.inf else "-"]
            for low, high, s, b, n in zip(
                self.edges, self.edges[1:], self.signal, self.background, self.effective_events, strict=False
            )
        ]
        shown = {*range(10), *range(len(rows) - 10, len(rows))}
        title = (
            f"{len(self.signal)} bins: expected {number(self.significance, 3)} sigma "
            f"({self.significance_lost:.1%} lost), "
            f"error {number(self.error, 3)} ({self.error_gained:+.1%})"
        )
        return Table(title, rows, ["bin", "signal", "background", "simulated events"], shown=shown)


def _predictions(workspace: Workspace, name: str | None) -> tuple[Workspace, Channel]:
    """The workspace without data or regions, and the channel to rebin."""
    workspace = checked_workspace(workspace)
    channels = {channel.name: channel for channel in workspace.channels}
    if name is None and len(channels) > 1:
        raise HepfitError(f"bins are chosen for one channel at a time; give `channel`, one of {listing(channels)}")
    choose("channel", name := name or next(iter(channels)), channels)
    fitted = [
        c for c in channels.values() if c.data is not None and any(s.shape and s.shape.guessed for s in c.samples)
    ]
    if fitted and not workspace.blinded:
        raise HepfitError(
            "the workspace's shapes take their start from the data, which a choice of bins must not see; "
            "blind it first, or fix the shapes' parameters and events"
        )
    bare = workspace.with_channels(replace(c, data=None, window=None, sidebands=()) for c in channels.values())
    return bare, bare.channels[list(channels).index(name)]


def _contents(workspace: Workspace, channel: Channel) -> Array:
    """Lines of the signal, the background, and the background's MC variance."""
    likelihood, poi = workspace.likelihood, workspace.problem.names[workspace.problem.free_index(None)]
    background, both = (likelihood.expected({poi: value})[channel.name] for value in (0.0, 1.0))
    variance = np.zeros(channel.bins)
    for sample in channel.samples:
        if not workspace.is_signal(sample):
            stated = [m.errors**2 for m in sample.modifiers if isinstance(m, BinErrors)]
            variance += sum(stated) if stated or sample.histogram.variances is None else sample.histogram.variances
    return np.array([both - background, background, variance])


def _sensitivity(workspace: Workspace) -> tuple[float, float]:
    hypotheses = Hypotheses(workspace, None)
    profile = hypotheses.asimov(1.0)
    fit = fit_of(profile.problem.starting(profile.best.point))
    return math.sqrt(q0(profile)), fit[hypotheses.poi].error


def _binning(bare: Workspace, channel: Channel, bins: BinMap) -> Binning:
    merged = bare.with_channels(c.mapped(bins) if c is channel else c for c in bare.channels)
    signal, background, variance = map(bins.values, _contents(bare, channel))
    (z, error), (fine_z, fine_error) = _sensitivity(merged), _sensitivity(bare)
    if not fine_z:
        raise HepfitError(
            "no significance is expected with any bins: the signal is empty, or free parameters absorb it"
        )
    warnings = [
        f"some of the {which} bins hold signal and no background, so their significance is infinite; merge them"
        for which, value in (("new", z), ("fine", fine_z))
        if value == math.inf
    ]
    return Binning(
        channel=channel.name,
        label=channel.label,
        edges=channel.edges[bins.cuts],
        signal=signal,
        background=background,
        effective_events=np.divide(background**2, variance, out=np.full(len(signal), math.inf), where=variance > 0),
        significance=z,
        error=error,
        fine_significance=fine_z,
        fine_error=fine_error,
        significance_lost=1 - z / fine_z if z < math.inf else 0.0,
        error_gained=error / fine_error - 1 if fine_error < math.inf else 0.0,
        warnings=tuple(warnings),
    ).announced()


@checks_options
def binning(workspace: Workspace, by: int | Sequence[float] | Array = 1, *, channel: str | None = None) -> Binning:
    """What `workspace.rebin(by)` would cost against its present bins, with all its systematics."""
    bare, chosen = _predictions(workspace, channel)
    with located(f"channel {chosen.name!r}"):
        return _binning(bare, chosen, BinMap.rebinning(chosen.edges, by))


def _asimov_q0(s: Array, b: Array, variance: Array) -> Array:
    """Of single bins, whose background is known as well as by a count of b^2 / variance."""
    n, v = s + b, np.maximum(variance, 1e-12 * b)
    return np.asarray(
        2 * (n * (np.log1p(s / b) - np.log1p(v * s / (b * (b + v)))) - b * b / v * np.log1p(v * s / (b * (b + v))))
    )


@checks_options
def best_binning(
    workspace: Workspace, bins: int | None = None, *, floor: float = FLOOR, channel: str | None = None
) -> Binning:
    """The edges, among the present ones, that give the highest expected significance.

    Every bin keeps a positive background of at least `floor` effective simulated events. The search is exact for
    the statistical and MC errors; the result's figures include all systematics. Left out, `bins` is the fewest
    that come within 1% of what 100 could give.
    """
    bare, chosen = _predictions(workspace, channel)
    if bins is not None and (not isinstance(bins, Integral) or not 1 <= bins <= min(MOST_BINS, chosen.bins)):
        raise HepfitError(f"bins must be a whole number from 1 to {min(MOST_BINS, chosen.bins)}, not {bins!r}")
    if chosen.bins > MOST_EDGES or finite(floor, "the floor") < 0:
        raise HepfitError(f"the search takes at most {MOST_EDGES:,} bins, and no negative floor; rebin first")
    contents, most = _contents(bare, chosen), bins or min(MOST_BINS, chosen.bins)
    has_mc_statistics = any(isinstance(m, BinErrors) for sample in chosen.samples for m in sample.modifiers)
    # best[k, j] is the highest q0 of k bins that end at edge j, and starts[k, j] where the last of them begins.
    best, starts = np.full((most + 1, chosen.bins + 1), -math.inf), np.zeros((most + 1, chosen.bins + 1), dtype=np.intp)
    best[0, 0] = 0.0
    for end in range(1, chosen.bins + 1):
        s, b, variance = np.cumsum(contents[:, end - 1 :: -1], axis=1)[:, ::-1]
        allowed = (b > 0) & (s + b > 0) & (b * b >= floor * variance)
        gains = np.full(end, -math.inf)
        gains[allowed] = _asimov_q0(s[allowed], b[allowed], variance[allowed] * has_mc_statistics)
        totals = best[:-1, :end] + gains
        starts[1:, end] = totals.argmax(axis=1)
        best[1:, end] = totals[np.arange(most), starts[1:, end]]
    reached = best[:, -1]
    if (reached[bins] if bins else reached.max()) == -math.inf:
        raise HepfitError(
            f"no {bins or 'set of'} bins have {floor:g} effective simulated events each; lower `floor` or `bins`"
        )
    cuts = [chosen.bins]
    for k in range(bins or int(np.argmax(reached >= GOOD_ENOUGH**2 * reached.max())), 0, -1):
        cuts.append(starts[k, cuts[-1]])
    return _binning(bare, chosen, BinMap(np.array(cuts[::-1])))

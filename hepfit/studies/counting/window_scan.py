"""The windows that a search for the best one tries, and their yields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, choose
from hepfit.inputs.histograms import numbers
from hepfit.model.channel import Channel
from hepfit.model.histogram import EDGE_TOLERANCE, finite
from hepfit.model.region import Region
from hepfit.results import Array
from hepfit.studies.counting.background import Background
from hepfit.studies.counting.yields import GroupYields, sideband_fit, yields_of
from hepfit.studies.sidebands.background_fit import checked_workspace
from hepfit.workspace import Workspace

Indices = NDArray[np.intp]
Widths = Sequence[float] | Array

SNAPS = ("nearest", "outwards")
MOST_EDGES = 150
"""Free ends are tried at no more edges than this, evenly spread."""
SENSITIVE = 0.999
"""Free ends stay within the bins that hold this share of the sum of s^2 / (s + b)."""


@dataclass(frozen=True)
class Windows:
    """Windows of one channel. Each runs from `edges[starts]` to `edges[stops]`."""

    label: str
    edges: Array
    starts: Indices
    stops: Indices
    widths: Array
    """As asked for, where they were."""
    pieces: GroupYields
    """Of the pieces between the edges."""

    def total(self, values: Array) -> Array:
        """Each window's sum of a value of the pieces. It is NaN where that of a piece is."""
        # reduceat sums from each index to the next, so every other sum is a window's. A stop needs a value too.
        indices = np.column_stack([self.starts, self.stops]).ravel()
        return np.add.reduceat(np.append(values, 0.0), indices)[::2]

    @property
    def different(self) -> int:
        """How many there are, without those that snapping has made the same."""
        return len(np.unique(self.starts * len(self.edges) + self.stops))

    def region(self, index: int) -> Region:
        return Region(float(self.edges[self.starts[index]]), float(self.edges[self.stops[index]]))

    @property
    def signal(self) -> Array:
        return self.total(self.pieces.signal)

    def background(self) -> Background:
        # corner[i, j] is the sum of the covariance over the first i and the first j pieces.
        corner = np.pad(self.pieces.covariance.cumsum(axis=0).cumsum(axis=1), (1, 0))
        starts, stops = self.starts, self.stops
        variance = corner[stops, stops] - corner[starts, stops] - corner[stops, starts] + corner[starts, starts]
        return self.pieces.knowledge(self.total(self.pieces.background), variance)


class _Spans(NamedTuple):
    """Windows to try, by the indices of their ends among a channel's edges."""

    starts: Indices
    stops: Indices
    widths: Array


def windows_of(
    workspace: Workspace, channel: str | None, centre: float | None, widths: Widths | None, snap: str
) -> Windows:
    """All windows, or those about a centre, that have signal and background and keep out of the side-bands."""
    choose("way to snap", snap, SNAPS)
    workspace = checked_workspace(workspace)
    chosen = _channel(workspace, channel)
    if workspace.poi is None:
        raise HepfitError("the best window is that for a signal, and the workspace has none; give it `signal=`")
    if centre is not None:
        spans = _centred(chosen, finite(centre, "`centre`"), widths, snap)
    elif widths is None and snap == "nearest":
        spans = _free(workspace, chosen)
    else:
        raise HepfitError("`widths` and `snap` describe windows about a centre; give `centre` too")

    spans = _outside_sidebands(chosen, spans)
    if len(spans.starts):
        windows = _with_yields(workspace, chosen, spans)
        kept = (windows.signal > 0) & (windows.total(windows.pieces.background) > 0)
        if kept.any():
            return replace(windows, starts=windows.starts[kept], stops=windows.stops[kept], widths=windows.widths[kept])
    raise HepfitError(
        f"channel {chosen.name!r}: no window holds both signal and background outside the side-bands; "
        "check the signal, `centre` and `widths`"
    )


def _outside_sidebands(channel: Channel, spans: _Spans) -> _Spans:
    """Those that hold a bin, and none of a side-band."""
    sideband_bins_below = np.append(0, channel.in_sidebands.cumsum())
    kept = (spans.starts < spans.stops) & (sideband_bins_below[spans.starts] == sideband_bins_below[spans.stops])
    return _Spans(spans.starts[kept], spans.stops[kept], spans.widths[kept])


def _with_yields(workspace: Workspace, channel: Channel, spans: _Spans) -> Windows:
    """The channel is cut into pieces at the ends of all windows."""
    cuts = np.union1d(spans.starts, spans.stops)
    position = workspace.channels.index(channel)
    first_bin = sum(earlier.bins for earlier in workspace.channels[:position])
    bins = np.arange(sum(each.bins for each in workspace.channels)) - first_bin
    counted = ~workspace.problem.left_out
    pieces = [(start <= bins) & (bins < stop) & counted for start, stop in pairwise(cuts)]
    return Windows(
        label=channel.label,
        edges=channel.edges[cuts],
        starts=np.searchsorted(cuts, spans.starts),
        stops=np.searchsorted(cuts, spans.stops),
        widths=spans.widths,
        pieces=yields_of(workspace, pieces, sideband_fit(workspace, pieces, [channel])),
    )


def _channel(workspace: Workspace, name: str | None) -> Channel:
    channels = {channel.name: channel for channel in workspace.channels}
    if name is not None:
        choose("channel", name, channels)
        return channels[name]
    likely = [channel for channel in workspace.channels if channel.window] or workspace.channels
    if len(likely) > 1:
        raise HepfitError(f"a window is chosen in one channel; give `channel`, one of {', '.join(channels)}")
    return likely[0]


def _free(workspace: Workspace, channel: Channel) -> _Spans:
    """All windows across the sensitive bins, the narrowest first."""
    background = workspace.likelihood.expected(workspace.model.hypothesis(0.0))[channel.name]
    total = workspace.likelihood.expected(workspace.model.hypothesis(1.0))[channel.name]
    useful = (total > np.maximum(background, 0)) & ~channel.in_sidebands & ~channel.masked_bins
    worth = np.divide((total - background) ** 2, total, out=np.zeros(channel.bins), where=useful).cumsum()
    shares = np.array([0.5 - SENSITIVE / 2, 0.5 + SENSITIVE / 2])
    first_bin, last_bin = np.searchsorted(worth, worth[-1] * shares)

    # There is a bin to spare on each side, in case the signal's hold no background.
    lowest = max(first_bin - 1, 0)
    highest = min(last_bin + 2, channel.bins)
    cuts = np.unique(np.linspace(lowest, highest, MOST_EDGES).round().astype(np.intp))
    lower, upper = np.triu_indices(len(cuts), 1)
    order = np.argsort(upper - lower, kind="stable")
    starts = cuts[lower[order]]
    stops = cuts[upper[order]]
    return _Spans(starts, stops, channel.edges[stops] - channel.edges[starts])


def _centred(channel: Channel, centre: float, widths: Widths | None, snap: str) -> _Spans:
    edges = channel.edges
    if not edges[0] < centre < edges[-1]:
        raise HepfitError(f"the centre {centre:g} lies outside the axis, {edges[0]:g} to {edges[-1]:g}; move it")
    if widths is None:
        distances = np.unique(np.abs(edges - centre))
        room = min(centre - edges[0], edges[-1] - centre)
        widths = 2 * distances[(distances > 0) & (distances <= room)]
    widths = numbers(widths, "`widths`")
    if not len(widths) or not np.all(np.isfinite(widths) & (widths > 0)):
        raise HepfitError("`widths` must be one or more positive numbers, in the units of the axis")

    # In units of bins, an end moves outwards by up to this much to reach an edge.
    outwards = 0.5 + EDGE_TOLERANCE if snap == "nearest" else 1 - EDGE_TOLERANCE
    lower = np.interp(centre - widths / 2, edges, np.arange(len(edges)))
    upper = np.interp(centre + widths / 2, edges, np.arange(len(edges)))
    return _Spans(np.ceil(lower - outwards).astype(np.intp), np.floor(upper + outwards).astype(np.intp), widths)

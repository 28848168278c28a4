"""The windows that a search for the best one tries, and their yields."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, choose
from hepfit.inputs.histograms import numbers
from hepfit.model.channel import Channel
from hepfit.model.histogram import EDGE_TOLERANCE, finite
from hepfit.model.region import Region
from hepfit.results import Array
from hepfit.studies.counting.background import Background
from hepfit.studies.counting.yields import Yields, yields_of
from hepfit.studies.sidebands.background_fit import checked_workspace
from hepfit.workspace import Workspace

Indices = NDArray[np.intp]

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
    pieces: Yields
    """Of the pieces between the edges."""

    def total(self, values: Array) -> Array:
        """Each window's sum of a value of the pieces. It is NaN where that of a piece is."""
        return np.add.reduceat(np.append(values, 0.0), np.ravel([self.starts, self.stops], "F"))[::2]

    def region(self, index: int) -> Region:
        return Region(float(self.edges[self.starts[index]]), float(self.edges[self.stops[index]]))

    @property
    def signal(self) -> Array:
        return self.total(self.pieces.signal)

    def background(self, index: int | slice = slice(None)) -> Background:
        sums = np.pad(self.pieces.covariance.cumsum(0).cumsum(1), (1, 0))
        a, b = self.starts[index], self.stops[index]
        variance = sums[b, b] - sums[a, b] - sums[b, a] + sums[a, a]
        return self.pieces.knowledge(self.total(self.pieces.background)[index], variance)


def windows_of(workspace: Workspace, channel: str | None, centre: float | None, widths: Any, snap: str) -> Windows:
    """All windows, or those about a centre, that have signal and background and keep out of the side-bands."""
    choose("way to snap", snap, SNAPS)
    workspace = checked_workspace(workspace)
    chosen = _channel(workspace, channel)
    if workspace.poi is None:
        raise HepfitError("the best window is that for a signal, and the workspace has none; give it `signal=`")
    if centre is not None:
        starts, stops, widths = _centred(chosen, finite(centre, "`centre`"), widths, snap)
    elif widths is None and snap == SNAPS[0]:
        starts, stops = _free(workspace, chosen)
        widths = chosen.edges[stops] - chosen.edges[starts]
    else:
        raise HepfitError("`widths` and `snap` describe windows about a centre; give `centre` too")
    taken = np.append(0, chosen.in_sidebands.cumsum())
    fits = (starts < stops) & (taken[starts] == taken[stops])
    if fits.any():
        cuts = np.union1d(starts[fits], stops[fits])
        piece = np.concatenate([np.digitize(np.arange(c.bins), cuts) * (c is chosen) for c in workspace.channels])
        pieces = yields_of(workspace, [piece == i for i in range(1, len(cuts))], [chosen])
        starts, stops, widths = np.searchsorted(cuts, starts[fits]), np.searchsorted(cuts, stops[fits]), widths[fits]
        every = Windows(chosen.label, chosen.edges[cuts], starts, stops, widths, pieces)
        if (kept := (every.signal > 0) & (every.total(pieces.background) > 0)).any():
            return Windows(every.label, every.edges, starts[kept], stops[kept], widths[kept], pieces)
    raise HepfitError(
        f"channel {chosen.name!r}: no window holds both signal and background outside the side-bands; "
        "check the signal, `centre` and `widths`"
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


def _free(workspace: Workspace, channel: Channel) -> tuple[Indices, Indices]:
    b, total = (workspace.likelihood.expected(dict.fromkeys(workspace.pois, mu))[channel.name] for mu in (0.0, 1.0))
    useful = (total > np.maximum(b, 0)) & ~channel.in_sidebands
    worth = np.divide((total - b) ** 2, total, out=np.zeros(channel.bins), where=useful).cumsum()
    low, high = np.searchsorted(worth, worth[-1] * (0.5 + np.array([-0.5, 0.5]) * SENSITIVE))
    low, high = max(low - 1, 0), min(high + 2, channel.bins)  # a bin to spare, in case the signal's hold no background
    cuts = np.unique(np.linspace(low, high, MOST_EDGES).round().astype(np.intp))
    starts, stops = np.triu_indices(len(cuts), 1)
    order = np.argsort(stops - starts, kind="stable")
    return cuts[starts[order]], cuts[stops[order]]


def _centred(channel: Channel, centre: float, widths: Any, snap: str) -> tuple[Indices, Indices, Array]:
    edges = channel.edges
    if not edges[0] < centre < edges[-1]:
        raise HepfitError(f"the centre {centre:g} lies outside the axis, {edges[0]:g} to {edges[-1]:g}; move it")
    if widths is None:
        widths = np.unique(2 * np.abs(edges - centre))
        widths = widths[(widths > 0) & (widths / 2 <= min(centre - edges[0], edges[-1] - centre))]
    widths = numbers(widths, "`widths`")
    if not len(widths) or not (np.isfinite(widths) & (widths > 0)).all():
        raise HepfitError("`widths` must be one or more positive numbers, in the units of the axis")
    lower, upper = np.interp([centre - widths / 2, centre + widths / 2], edges, np.arange(len(edges)))
    inwards = (0.5 + EDGE_TOLERANCE) if snap == "nearest" else (1 - EDGE_TOLERANCE)
    return np.ceil(lower - inwards).astype(np.intp), np.floor(upper + inwards).astype(np.intp), widths

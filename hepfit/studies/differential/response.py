"""A signal that is split into true bins, each with a strength of its own, by a response matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.model.channel import Channel
from hepfit.model.histogram import Histogram
from hepfit.model.matrices import numbers_of
from hepfit.results import Array
from hepfit.workspace import Workspace

ROUNDING = 0.01
"""By so much of a bin's signal its response may exceed it."""
LEAST_INSIDE = 0.5
"""The share of the signal that must come from the true bins."""


def with_true_bins(workspace: Workspace, response: Any, truth: Histogram) -> Workspace:
    """Its parameters of interest are their strengths. The signal that comes from outside them stays as predicted."""
    strength = workspace.problem.names[workspace.problem.free_index(None)]
    names = [f"{strength}_{index}" for index in range(len(truth))]
    taken = [name for name in names if name in workspace.parameters or name in workspace.model.definitions]
    if taken:
        raise HepfitError(f"the true bins' strengths would be {listing(taken)}, which the model has; rename those")
    channels = {c.name: c for c in workspace.channels if any(workspace.is_signal(s, strength) for s in c.samples)}
    if not isinstance(response, Mapping) or hasattr(response, "classname"):
        response = {next(iter(channels)): response}
    for name in response:
        choose("channel with signal", name, channels)
    if len(response) < len(channels):
        raise HepfitError(f"give a response for each of the channels {listing(channels)}, as {{channel: matrix}}")

    nominal = workspace.likelihood.expected_by_sample({strength: 1.0})
    scalings: dict[str, dict[str, Array]] = {}
    for channel in channels.values():
        signals = [sample.name for sample in channel.samples if workspace.is_signal(sample, strength)]
        with located(f"the response of channel {channel.name!r}"):
            total = np.sum([nominal[channel.name][name] for name in signals], axis=0)
            shares = _shares(_matrix(response[channel.name], channel, truth), total)
        terms = {f"{name} - 1": column for name, column in zip(names, shares.T, strict=True)}
        scalings |= {f"{channel.name}/{signal}": terms for signal in signals}
    return workspace.scale(scalings).with_poi(names, signal=1.0).fix({strength: 1.0})


def _matrix(response: Any, channel: Channel, truth: Histogram) -> Array:
    """With a line for each measured bin."""
    matrix, axes = numbers_of(response, "it")
    if axes and len(axes[0]) == len(channel.edges) and not np.allclose(axes[0], channel.edges):
        raise HepfitError("its first axis must have the channel's edges; put the measured value first")
    if matrix.shape != (channel.bins, len(truth)) or not np.isfinite(matrix).all():
        raise HepfitError(
            f"it needs finite numbers in a line for each of the {channel.bins} measured bins, and a column for each "
            f"of the {len(truth)} true ones; it has the shape {matrix.shape}"
        )
    return matrix


def _shares(matrix: Array, signal: Array) -> Array:
    inside = matrix.sum(axis=1)
    is_too_high = inside - signal > ROUNDING * np.abs(signal) + 1e-9 * signal.sum()
    if is_too_high.any() or inside.sum() < LEAST_INSIDE * signal.sum():
        first = np.argmax(is_too_high)
        raise HepfitError(
            f"its line for bin {first} adds up to {inside[first]:.4g}, where the signal has {signal[first]:.4g} "
            "events; give it in expected events, scaled as the signal is, with a line for each measured bin"
        )
    return np.asarray(matrix / np.where(signal != 0, signal, np.inf)[:, None])

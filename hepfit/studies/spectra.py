"""A model's spectra before or after a fit, and the covariance between their bins."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.propagation import Indices, covariance_of
from hepfit.likelihood.base import Inverse, Mask
from hepfit.model.channel import Channel
from hepfit.model.edges import described, grid_of
from hepfit.model.fine_bins import regrouped
from hepfit.model.hist_objects import Hist, square_hist_of
from hepfit.model.sample import PutBack, Sample
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

PREDICTIONS = ("background", "total")
MOST_BINS = 10_000
"""Of a covariance, which then takes 800 MB."""


def own_samples(channel: Channel) -> list[Sample]:
    """Those that the user gave."""
    return [sample for sample in channel.samples if not isinstance(sample, PutBack)]


class Prediction(NamedTuple):
    """In the bins of one channel."""

    samples: Array
    """A line for each."""
    background: Array
    total: Array


@dataclass(frozen=True, eq=False)
class Stage:
    """A model with the values and the covariance of its parameters, before or after a fit."""

    likelihood: "CompiledLikelihood"
    point: Array
    inverse: Inverse

    @cached_property
    def rows(self) -> dict[str, Indices]:
        """The place of each channel's bins among all."""
        rows, first = {}, 0
        for channel in self.likelihood.channels:
            rows[channel.name] = np.arange(first, first + channel.bins)
            first += channel.bins
        return rows

    @cached_property
    def _is_background(self) -> dict[str, Mask]:
        """For each sample of each channel, whether no parameter of interest acts on it."""
        pois = self.likelihood.pois
        return {
            channel.name: np.array([sample.parameter_names().isdisjoint(pois) for sample in own_samples(channel)])
            for channel in self.likelihood.channels
        }

    def predictions(self, point: Array) -> dict[str, Prediction]:
        """Of each channel, at any point."""
        expected = self.likelihood.expected_by_sample(dict(zip(self.likelihood.names, point.tolist(), strict=True)))
        predictions = {}
        for channel in self.likelihood.channels:
            samples = np.array([expected[channel.name][sample.name] for sample in own_samples(channel)])
            background = samples[self._is_background[channel.name]].sum(axis=0)
            predictions[channel.name] = Prediction(samples, background, samples.sum(axis=0))
        return predictions


class Axis(NamedTuple):
    edges: Array
    label: str


@dataclass(frozen=True, eq=False)
class BinCovariance:
    """The covariance of a prediction between bins. Those of several channels follow each other."""

    matrix: Array
    axes: Mapping[str, Axis] = field(repr=False)
    """Of each channel."""

    @property
    def bins(self) -> tuple[tuple[str, int], ...]:
        """The channel and the bin of each line of the matrix."""
        return tuple((name, index) for name, axis in self.axes.items() for index in range(len(axis.edges) - 1))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{name}, bin {index}" for name, index in self.bins)

    def of_channel(self, channel: str) -> "BinCovariance":
        """The block of one channel."""
        choose("channel", channel, self.axes)
        lines = [line for line, (name, _) in enumerate(self.bins) if name == channel]
        return BinCovariance(self.matrix[np.ix_(lines, lines)], {channel: self.axes[channel]})

    def to_hist(self) -> Hist:
        """A `hist.Hist` with a channel's axis twice. For several channels, its axes are labelled bin by bin."""
        first, *others = self.axes.values()
        if not others and not grid_of(first.edges):
            return square_hist_of(first.edges, self.matrix, first.label)
        return square_hist_of(described(np.arange(len(self.matrix) + 1.0), self.labels, ()), self.matrix, "")


def bin_covariance(stage: Stage, axes: Mapping[str, Axis], of: str) -> BinCovariance:
    """Of the "total" or the "background" of these channels, in these bins."""
    rows = np.concatenate([stage.rows[name] for name in axes])
    if len(rows) > MOST_BINS:
        raise HepfitError(
            f"a covariance of {len(rows):,} bins is too large, as the most is {MOST_BINS:,}; name a channel, or rebin"
        )

    def spectra(point: Array) -> Array:
        predictions = stage.predictions(point)
        if of == "background":
            return np.concatenate([predictions[name].background for name in axes])
        return np.concatenate([predictions[name].total for name in axes])

    matrix = covariance_of(stage.likelihood, stage.point, stage.inverse, spectra, rows)
    for _ in range(2):  # its lines, and then its columns
        matrix = _in_bins_of(axes, matrix, stage).T
    matrix.flags.writeable = False
    return BinCovariance(matrix, axes)


def _in_bins_of(axes: Mapping[str, Axis], matrix: Array, stage: Stage) -> Array:
    """The matrix has a line for each of the model's bins. Rounded events are shown in other bins than those."""
    channels = {channel.name: channel for channel in stage.likelihood.channels}
    blocks, first = [], 0
    for name, axis in axes.items():
        channel = channels[name]
        block = matrix[first : first + channel.bins]
        if channel.rounding:
            block = np.apply_along_axis(regrouped, 0, block, channel.edges, axis.edges)
        blocks.append(block)
        first += channel.bins
    return np.concatenate(blocks)

"""Data that are no counts of events: points with errors, and trials of which some pass."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hepfit.model.channel import MAIN, Channel
from hepfit.model.histogram import Histogram
from hepfit.model.sample import Sample
from hepfit.results import Array


@dataclass(frozen=True, eq=False)
class Measurements(ABC):
    """Values of a curve. Each is its mean between `lower` and `upper`; either all of these are equal, or none."""

    lower: Array
    upper: Array
    y: Array

    @property
    def x(self) -> Array:
        return (self.lower + self.upper) / 2

    @property
    def span(self) -> Array:
        return np.array([self.lower.min(), self.upper.max()])

    @abstractmethod
    def spread(self, predicted: Array) -> Array:
        """The standard deviation that is expected of each y."""


@dataclass(frozen=True, eq=False)
class Points(Measurements):
    errors: Array

    def spread(self, predicted: Array) -> Array:
        return self.errors


@dataclass(frozen=True, eq=False)
class Trials(Measurements):
    """Each y is the share of its `totals` that passed."""

    totals: Array

    @property
    def passed(self) -> Array:
        return self.y * self.totals

    def spread(self, predicted: Array) -> Array:
        return np.sqrt(np.maximum(predicted * (1 - predicted), 1e-12) / self.totals)


@dataclass(frozen=True, eq=False)
class WeightedTrials(Trials):
    """Weighted events. Their `totals` are the unweighted trials whose efficiency would have the same variance."""

    sums: Array
    """Of the weights of all events."""
    passed_weights: Array
    failed_weights: Array

    def at(self, efficiencies: Array) -> Self:
        """With the totals that hold for these true efficiencies."""
        weights = self.passed_weights * (1 - efficiencies) + self.failed_weights * efficiencies
        return replace(self, totals=self.sums / weights)


class MeasuredChannel(Channel):
    """A prediction, and measurements of it. Its bins are the measurements, by their number."""

    measurements: Measurements

    def __init__(self, sample: Sample, measurements: Measurements, name: str = MAIN) -> None:
        observed = measurements.passed if isinstance(measurements, Trials) else measurements.y
        super().__init__(name, data=np.zeros(len(observed)))
        vars(self).update(samples=(sample,), data=Histogram(observed), measurements=measurements)

"""The variances of a subtracted spectrum, as a model that does not follow each bin's own fluctuation.

A bin that expects the content m has the variance `weight` * m + `rest`. The first term is that of the events that
remain. The rest comes from what was subtracted, and changes smoothly from bin to bin.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from hepfit.model.neighbours import neighbour_sums, reaches_for
from hepfit.results import Array

GAUSSIAN_COUNT = 1e6
"""A Poisson count of this mean is as good as a Gaussian."""
SMOOTHED_EVENTS = 100.0
"""The rest is averaged over neighbours that hold about so many events."""
STRUCTURE = 5.0
"""A roughness of so many sigma is no fluctuation."""
STEEP = 2.0
"""Between neighbours that differ by more than this factor, a variance is expected at their geometric mean."""
CHI2_MEDIAN = 0.455
"""For one degree of freedom."""


class VarianceModel(NamedTuple):
    weight: float
    rest: Array

    @classmethod
    def of(cls, contents: Array, variances: Array, widths: Array) -> Self:
        if len(contents) < 3:  # too few to tell what is smooth
            rest = np.full(len(contents), variances.mean())
            return cls(_least_weight(rest), rest)
        weight = max(_smoothing_weight(contents, variances, widths), _least_weight(variances))
        own_rest = np.maximum(variances - weight * contents, 0.0)
        one_event = variance_of_one_event(own_rest, widths)
        is_well_filled = own_rest > SMOOTHED_EVENTS * one_event  # then its own fluctuation hardly matters
        reaches = reaches_for(own_rest, SMOOTHED_EVENTS * one_event)
        least = max(one_event, weight**2)  # neighbours that happen to be empty do not make a bin exact
        sums = np.maximum(neighbour_sums(own_rest, reaches), least)
        smoothed = widths * sums / neighbour_sums(widths, reaches)
        return cls(weight, np.where(is_well_filled, np.maximum(own_rest, least), smoothed))


def _least_weight(variances: Array) -> float:
    """That with which every bin counts so many events that the fit is one of least squares."""
    return float(np.sqrt(variances[variances > 0].min() / GAUSSIAN_COUNT))


def _roughness(values: Array, widths: Array) -> Array:
    """How far each inner bin lies above what its two neighbours suggest."""
    densities = values / widths
    return values[1:-1] - widths[1:-1] * (densities[:-2] + densities[2:]) / 2


def _smoothing_weight(contents: Array, variances: Array, widths: Array) -> float:
    """The weight that leaves the smoothest rest: the slope of the variances' roughness against the contents'."""
    of_contents, of_variances = _roughness(contents, widths), _roughness(variances, widths)
    scatter = np.sqrt(variances[:-2] + variances[1:-1] + variances[2:])
    event_weight = math.sqrt(variance_of_one_event(variances, widths))
    # A peak or a steep fall in what was subtracted shows in the variances alone, and says nothing of the slope.
    variances_stand_out = np.abs(of_variances) > STRUCTURE * scatter * event_weight
    contents_are_smooth = np.abs(of_contents) < STRUCTURE * scatter
    of_contents = np.where(variances_stand_out & contents_are_smooth, 0.0, of_contents)
    if not of_contents.any():
        return 0.0
    slope = of_contents @ of_variances / (of_contents @ of_contents)
    return float(min(slope, variances.sum() / np.abs(contents).sum()))  # more would leave a negative rest


def variance_of_one_event(variances: Array, widths: Array) -> float:
    """Its squared weight w^2, from their scatter: a sum V of squared weights itself has the variance w^2 V."""
    expected = variances[1:-1] + (variances[:-2] + variances[2:]) / 4  # of a roughness, in units of w^2
    filled = expected > 0
    if not filled.any():
        return 0.0
    densities = variances / widths
    below, above = densities[:-2], densities[2:]
    is_steep = np.minimum(below, above) * STEEP < np.maximum(below, above)
    between = np.where(is_steep & (below * above > 0), np.sqrt(below * above), (below + above) / 2)
    roughness = variances[1:-1] - widths[1:-1] * between
    return float(np.median(roughness[filled] ** 2 / expected[filled])) / CHI2_MEDIAN

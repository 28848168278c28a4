"""Combine's autoMCStats: which bins get one parameter for their sum, and which get one a process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formats.datacard.card import Card
from hepfit.formats.datacard.parameters import SIGMAS
from hepfit.formula.functions import evaluate
from hepfit.model.modifiers import BinErrors, BinShift, Factor, ShapeSys
from hepfit.model.sample import Sample
from hepfit.results import Array

ONE_EVENT = 0.999
"""The least ratio of content to error that Combine takes for a count: that of one event, with room for rounding."""


def with_statistics(card: Card, channel: str, samples: Sequence[Sample], starts: Mapping[str, float]) -> list[Sample]:
    """The choice is made once, from the yields at the parameters' starts."""
    statistics = card.statistics[channel]
    contents = np.array([np.maximum(sample.histogram.values, 0) for sample in samples])
    errors = np.array([_errors(sample) for sample in samples])
    weights = np.array([[_weight(sample, starts)] for sample in samples])
    for index, sample in enumerate(samples):
        if card.is_signal[sample.name] and not statistics.include_signal:
            weights[index] = 0
    total = (weights * contents).sum(axis=0)
    total_error = np.linalg.norm(weights * errors, axis=0)
    has_few_events = _events(total, total_error) <= statistics.threshold
    summed = (total_error > 0) & ~has_few_events  # the bins with one parameter for all processes
    apart = (total_error > 0) & has_few_events  # and those with one for each

    name = f"prop_bin{channel}"
    completed = []
    for sample, content, error in zip(samples, contents, errors, strict=True):
        events = _events(content, error)
        poisson = apart & (error > 0) & (content >= ONE_EVENT * error) & (events <= statistics.threshold)
        gaussian = apart & ~poisson
        count_error = content / np.sqrt(np.maximum(events, 1))
        candidates: list[BinErrors] = [
            BinShift(name, np.where(summed, error, 0.0), sigmas=SIGMAS),
            BinShift(f"{name}_{sample.name}", np.where(gaussian, error, 0.0), sigmas=SIGMAS),
            ShapeSys(f"{name}_{sample.name}_poisson", np.where(poisson, count_error, 0.0), sigmas=SIGMAS),
        ]
        added = [modifier for modifier in candidates if modifier.errors.any()]
        completed.append(replace(sample, modifiers=[*sample.modifiers, *added]))
    return completed


def _events(content: Array, error: Array) -> Array:
    """The nearest number of unweighted events that has this relative error."""
    ratio = np.divide(content, error, out=np.zeros(len(error)), where=error > 0)
    return np.asarray(np.floor(0.5 + ratio**2))


def _errors(sample: Sample) -> Array:
    if sample.histogram.variances is None:
        raise HepfitError(
            f"the errors of {sample.histogram.source} are unknown (it is scaled or weighted, and holds no sum of "
            "squared weights); fill it with Sumw2"
        )
    return np.sqrt(sample.histogram.variances)


def _weight(sample: Sample, starts: Mapping[str, float]) -> float:
    """The product of the factors on the whole sample."""
    weight = 1.0
    for modifier in sample.modifiers:
        if isinstance(modifier, Factor):
            weight *= float(evaluate(modifier.formula, starts))
    return weight

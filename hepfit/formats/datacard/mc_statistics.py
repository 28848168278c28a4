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


def with_statistics(card: Card, channel: str, samples: Sequence[Sample], starts: Mapping[str, float]) -> list[Sample]:
    """The choice is made once, from the yields at the parameters' starts."""
    statistics = card.statistics[channel]
    contents = np.array([np.maximum(sample.histogram.values, 0) for sample in samples])
    errors = np.array([_errors(sample) for sample in samples])
    weights = np.array([[_weight(sample, starts)] for sample in samples])
    weights[[card.is_signal[sample.name] and not statistics.include_signal for sample in samples]] = 0
    total_error = np.linalg.norm(weights * errors, axis=0)
    few = _events((weights * contents).sum(axis=0), total_error) <= statistics.threshold
    summed, apart = (total_error > 0) & ~few, (total_error > 0) & few

    def completed(sample: Sample, content: Array, error: Array) -> Sample:
        events = _events(content, error)
        counted = apart & (error > 0) & (content >= 0.999 * error) & (events <= statistics.threshold)
        count_error = content / np.sqrt(np.maximum(events, 1))
        name = f"prop_bin{channel}"
        added: list[BinErrors] = [
            BinShift(name, error * summed, sigmas=SIGMAS),
            BinShift(f"{name}_{sample.name}", error * (apart & ~counted), sigmas=SIGMAS),
            ShapeSys(f"{name}_{sample.name}_poisson", counted * count_error, sigmas=SIGMAS),
        ]
        return replace(sample, modifiers=[*sample.modifiers, *(m for m in added if m.errors.any())])

    return list(map(completed, samples, contents, errors))


def _events(content: Array, error: Array) -> Array:
    """The nearest number of unweighted events that has this relative error."""
    return np.asarray(np.floor(0.5 + np.divide(content, error, out=np.zeros(len(error)), where=error > 0) ** 2))


def _errors(sample: Sample) -> Array:
    if sample.histogram.variances is None:
        raise HepfitError(
            f"the errors of {sample.histogram.source} are unknown (it is scaled or weighted, and holds no sum of "
            "squared weights); fill it with Sumw2"
        )
    return np.sqrt(sample.histogram.variances)


def _weight(sample: Sample, starts: Mapping[str, float]) -> float:
    return float(np.prod([evaluate(m.formula, starts) for m in sample.modifiers if isinstance(m, Factor)]))

"""Passed and total events, from arrays, histograms or a TEfficiency."""

import os
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.inputs import histograms, root
from hepfit.model.histogram import EDGE_TOLERANCE, Histogram
from hepfit.model.measurements import Measurements, Points, Trials, WeightedTrials
from hepfit.model.neighbours import neighbour_sums, reaches_for
from hepfit.model.weight_estimate import ROUNDING
from hepfit.results import Array
from hepfit.studies.curves.points import columns, require_points

COMPARED_EVENTS = 100.0
"""The weights of passed and of failed events are compared in neighbours that hold so many of the rarer kind."""
USAGE = "give x, passed and total; x and ratios; the histograms of passed and of all events; or one TEfficiency"


def _is_histogram(source: Any) -> bool:
    if histograms.is_pair(source):
        return True
    return (
        isinstance(source, str | os.PathLike | Histogram)
        or hasattr(source, "classname")
        or (hasattr(source, "axes") and callable(getattr(source, "values", None)))
    )


def _from_efficiency(source: Any) -> list[Histogram]:
    if isinstance(source, str | os.PathLike):
        file, key = root.split_source(os.fspath(source))
        with root.opened(file) as directory, located(f"{file}:{key}"):
            return _from_efficiency(root.find(directory, key))
    if (kind := getattr(source, "classname", type(source).__name__)) != "TEfficiency":
        raise HepfitError(f"this is a {kind}, not a TEfficiency; {USAGE}")
    return [Histogram.read(source.member(name)) for name in ("fPassedHistogram", "fTotalHistogram")]


def _from_histograms(passed: Histogram, total: Histogram) -> Trials:
    """The efficiency in a bin is the mean of the curve over it."""
    edges = total.edges
    if len(passed.edges) != len(edges) or np.abs(passed.edges - edges).max() > EDGE_TOLERANCE * np.diff(edges).min():
        raise HepfitError("the histograms of passed and of all events have different bins; fill both on one axis")
    kept = ~np.isnan(passed.values + total.values)
    lower, upper, passes, totals = edges[:-1][kept], edges[1:][kept], passed.values[kept], total.values[kept]
    if not _is_weighted(passed) and not _is_weighted(total):
        return _trials(lower, upper, *_whole_counts(passes, totals))
    if passed.variances is None or total.variances is None:
        raise HepfitError("of weighted events, both histograms need their variances; fill both with Sumw2")
    require_points(passes >= 0, passes, "passed", "an efficiency cannot be negative; merge bins")
    passes = np.where(np.isclose(passes, totals, rtol=ROUNDING, atol=0), totals, passes)
    sums = _trials(lower, upper, passes, totals)
    filled = totals > 0
    return _weighted(sums, passed.variances[kept][filled], total.variances[kept][filled])


def _is_weighted(histogram: Histogram) -> bool:
    present = ~np.isnan(histogram.values)
    return histogram.variances is not None and not np.allclose(
        histogram.variances[present], histogram.values[present], rtol=ROUNDING, atol=0
    )


def _weighted(sums: Trials, passed_variances: Array, total_variances: Array) -> WeightedTrials:
    """From sums of weights. No bin's weight may depend on which of its events passed, or the fit would be biased.

    So the neighbours tell how much heavier failed events are. With that factor taken out, all of a bin's events
    measure one mean weight, which is a variance over its content.
    """
    passed, failed = sums.passed, sums.totals - sums.passed
    require_points(total_variances > 0, total_variances, "the total's variance", "it has events; fill it with Sumw2")
    failed_variances = np.maximum(total_variances - passed_variances, 0.0)

    # The ratio is taken within bins, as Mantel and Haenszel's is, since the weights may also change with x.
    reaches = reaches_for(passed * failed / total_variances, COMPARED_EVENTS)
    scales = sums.totals / total_variances**2
    of_failed = neighbour_sums(scales * failed_variances * passed, reaches)
    of_passed = neighbour_sums(scales * passed_variances * failed, reaches)
    heavier = np.divide(of_failed, of_passed, out=np.ones(len(passed)), where=(of_failed > 0) & (of_passed > 0))

    weights = (passed_variances + failed_variances / heavier**2) / (passed + failed / heavier)
    trials = WeightedTrials(sums.lower, sums.upper, sums.y, sums.totals, sums.totals, weights, heavier * weights)
    return trials.at(sums.y)


def _whole_counts(passed: Array, total: Array) -> tuple[Array, Array]:
    remedy = "a binomial fit needs whole, unweighted counts, or histograms with their variances"
    for name, counts in (("passed", passed), ("total", total)):
        require_points((counts >= 0) & (np.abs(counts - np.rint(counts)) < 1e-6), counts, name, remedy)
    return np.rint(passed), np.rint(total)


def _trials(lower: Array, upper: Array, passed: Array, total: Array) -> Trials:
    """Without the points that have no events."""
    require_points(passed <= total, passed, "passed", "that is more than the total; give passed first, then total")
    if passed.sum() in (0, total.sum()):
        raise HepfitError(
            f"{passed.sum():g} of {total.sum():g} events passed, so there is no turn-on to fit; widen the range of x"
        )
    kept = total > 0
    return Trials(lower[kept], upper[kept], passed[kept] / total[kept], total[kept])


def read_trials(x: Any, passed: Any, total: Any) -> Measurements:
    """`Trials`, or of bare ratios `Points`, whose errors are still to be found."""
    given = [each for each in (x, passed, total) if each is not None]
    if len(given) == 1:
        return _from_histograms(*_from_efficiency(given[0]))
    if len(given) == 2 and all(map(_is_histogram, given)):
        return _from_histograms(*map(Histogram.read, given))
    if x is None or passed is None:
        raise HepfitError(USAGE)
    if total is None:
        x, ratios = columns({"x": x, "the ratio": passed})
        require_points((ratios >= 0) & (ratios <= 1), ratios, "the ratio", "it must lie in [0, 1]; counts need totals")
        return Points(x, x, ratios, np.ones(len(x)))
    x, passed, total = columns({"x": x, "passed": passed, "total": total})
    return _trials(x, x, *_whole_counts(passed, total))

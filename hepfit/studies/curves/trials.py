"""Passed and total events, from arrays, histograms or a TEfficiency."""

import os
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.inputs import histograms, root
from hepfit.model.event_weights import ROUNDING
from hepfit.model.histogram import EDGE_TOLERANCE, Histogram
from hepfit.model.measurements import Measurements, Points, Trials
from hepfit.results import Array
from hepfit.studies.curves.points import columns, require_points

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
    weights = _weights(passes, passed.variances[kept], totals, total.variances[kept])
    return _trials(lower, upper, passes / weights, totals / weights)


def _is_weighted(histogram: Histogram) -> bool:
    present = ~np.isnan(histogram.values)
    return histogram.variances is not None and not np.allclose(
        histogram.variances[present], histogram.values[present], rtol=ROUNDING, atol=0
    )


def _weights(passed: Array, passed_variances: Array, total: Array, total_variances: Array) -> Array:
    """For each bin, the one weight with which a binomial count has the variance of these weighted events.

    That is w_pass (1 - e) + w_fail e for the efficiency e, where each w is a variance over its content.
    """
    failed, failed_variances = total - passed, total_variances - passed_variances
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = (passed_variances / passed * failed + failed_variances / failed * passed) / total
        of_all = total_variances / total
    weights = np.where((passed > 0) & (failed > 0) & (failed_variances > 0), weights, of_all)
    return np.where(weights > 0, weights, 1.0)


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

"""Passed and total events, from arrays, histograms or a TEfficiency."""

import os
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.inputs import histograms, root
from hepfit.model.histogram import EDGE_TOLERANCE, Histogram
from hepfit.results import Array
from hepfit.studies.curves.points import column, require_points

USAGE = "give x, passed and total; x and ratios; the histograms of passed and of all events; or one TEfficiency"
UNWEIGHTED = "a binomial fit needs whole, unweighted counts; for weighted events fit the ratios with least_squares"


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


def _from_histograms(passed: Histogram, total: Histogram) -> tuple[Array, Array, Array]:
    edges = total.edges
    if len(passed.edges) != len(edges) or np.abs(passed.edges - edges).max() > EDGE_TOLERANCE * np.diff(edges).min():
        raise HepfitError("the histograms of passed and of all events have different bins; fill both on one axis")
    for name, each in (("passed", passed), ("all", total)):
        if each.variances is not None and not np.allclose(each.variances, each.values):
            raise HepfitError(f"the histogram of {name} events is weighted, but {UNWEIGHTED}")
    return (edges[1:] + edges[:-1]) / 2, passed.values, total.values


def read_trials(x: Any, passed: Any, total: Any) -> tuple[Array, Array, Array | None]:
    """x, passed and total, without the points that have no events. Bare ratios come with `None` for the totals."""
    given = [each for each in (x, passed, total) if each is not None]
    if len(given) == 1:
        x, passed, total = _from_histograms(*_from_efficiency(given[0]))
    elif len(given) == 2 and all(map(_is_histogram, given)):
        x, passed, total = _from_histograms(*map(Histogram.read, given))
    elif x is None or passed is None:
        raise HepfitError(USAGE)
    x = column(x, "x")
    if total is None:
        ratios = column(passed, "the ratio", x)
        require_points((ratios >= 0) & (ratios <= 1), ratios, "the ratio", "it must lie in [0, 1]; counts need totals")
        return x, ratios, None
    passed = column(passed, "passed", x)
    total = column(np.full(len(x), total) if np.isscalar(total) else total, "total", x)
    for name, counts in (("passed", passed), ("total", total)):
        require_points((counts >= 0) & (np.abs(counts - np.rint(counts)) < 1e-6), counts, name, UNWEIGHTED)
    passed, total = np.rint(passed), np.rint(total)
    require_points(passed <= total, passed, "passed", "that is more than the total; give passed first, then total")
    if passed.sum() in (0, total.sum()):
        raise HepfitError(
            f"{passed.sum():g} of {total.sum():g} events passed, so there is no turn-on to fit; widen the range of x"
        )
    return x[total > 0], passed[total > 0], total[total > 0]

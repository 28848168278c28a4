"""The goodness of fit of a subtracted spectrum.

A fit needs its variances only roughly, but chi2 needs their size, so it takes the histogram's own. Those hold for any
shape of what was subtracted, provided that they rest on enough events. Sparse bins are therefore merged.
"""

import math

import numpy as np

from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.goodness import GoodnessOfFit, chi2_test
from hepfit.results import Array
from hepfit.studies.curves.spectrum_data import SpectrumData
from hepfit.studies.curves.subtraction import variance_of_one_event

MERGED_EVENTS = 10.0
"""Bins are merged until they hold so many events, the subtracted ones included."""
FEW_BINS = 10
"""In no more bins than this, the scatter of the variances cannot be told from their shape."""
STEP = 1e-3
"""Of the slopes' finite differences, in sigma."""


def subtracted_goodness(data: SpectrumData, fit: Fit) -> GoodnessOfFit:
    """The least chi2. The fit weighed the bins otherwise, so one linear step leads from its parameters to that."""
    seen, variances = data.seen, data.variances[data.seen]
    one_event = data.variance_model.weight**2  # the variance that an event adds
    if len(variances) > FEW_BINS:
        one_event = max(one_event, variance_of_one_event(variances, np.diff(data.histogram.edges)[seen]))
    starts = _merged_starts(variances, MERGED_EVENTS * one_event)

    residuals = fit.problem.counts - fit.problem.of_channels().predict(fit.point)
    residuals, variances = np.add.reduceat(residuals[seen], starts), np.add.reduceat(variances, starts)
    # A bin that fluctuates down has too low a variance. With one more event, it does not count too much.
    errors = np.sqrt(np.where(residuals < 0, variances + one_event, variances))
    pulls = residuals / errors
    slopes = np.add.reduceat(_slopes(fit)[seen], starts) / errors[:, None]
    step, *_ = np.linalg.lstsq(slopes, pulls, rcond=None)
    deviance = float(np.sum((pulls - slopes @ step) ** 2))
    return chi2_test(deviance, len(starts) - fit.problem.free_count)


def _merged_starts(variances: Array, enough: float) -> list[int]:
    """The first bin of each run that has enough variance. What is left at the end joins the last run."""
    starts, gathered = [0], 0.0
    for i, variance in enumerate(variances):
        gathered += variance
        if gathered >= enough:
            starts.append(i + 1)
            gathered = 0.0
    return starts[:-1] or [0]


def _slopes(fit: Fit) -> Array:
    """How much each bin changes in a small step of each parameter; 0 if that is held, constrained or on a bound."""
    problem = fit.problem
    predict = problem.of_channels().predict
    slopes = np.zeros((len(problem.counts), len(fit.point)))
    for i in np.flatnonzero(problem.unconstrained & ~problem.bounds.held):
        move = np.zeros(len(fit.point))
        move[i] = STEP * math.sqrt(fit.inverse.variances[i])
        below, above = fit.point - move, fit.point + move
        if problem.bounds.lower[i] < below[i] and above[i] < problem.bounds.upper[i]:
            slopes[:, i] = predict(above) - predict(below)
    return np.where(np.isfinite(slopes), slopes, 0.0)  # a parameter that has run away has no finite step

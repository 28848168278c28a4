"""Contents of bins as stacks, steps, points and bands, all drawn by mplhep.

Errors are always handed over, since mplhep's own Poisson errors vanish where every bin is empty. Where none are
wanted, `yerr` is left out: with `yerr=False`, mplhep 0.4 computes them all the same, and warns about an empty sample.
"""

from collections.abc import Sequence
from typing import Any

import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.patches import StepPatch

from hepfit.plots import style
from hepfit.results import Array
from hepfit.studies.counting.poisson_interval import garwood

OUTLINED: style.Look = {"edgecolor": style.INK, "linewidth": 0.4}


def centres(edges: Array) -> Array:
    return (edges[1:] + edges[:-1]) / 2


def nan_unless_positive(values: Array) -> Array:
    """A divisor that leaves a gap in the picture where a ratio has no meaning."""
    return np.where(values > 0, values, np.nan)


def poisson_errors(counts: Array, weights: Array | float = 1.0) -> Array:
    """The distances down and up to the ends of Garwood's 68% interval. `weights` is that of one event in each bin."""
    events = counts / weights
    lower, upper = garwood(events)
    return weights * np.array([events - lower, upper - events])


def stack(ax: Axes, edges: Array, layers: Sequence[Array], colours: Sequence[str]) -> None:
    """Filled histograms on top of each other, the first at the bottom."""
    look = OUTLINED | {"facecolor": list(colours)}
    mplhep.histplot(list(layers), edges, stack=True, histtype="fill", flow="none", ax=ax, **look)


def filled(ax: Axes, edges: Array, values: Array, colour: str, *, alpha: float | None = None) -> StepPatch:
    (drawn,) = mplhep.histplot(values, edges, histtype="fill", color=colour, alpha=alpha, flow="none", ax=ax)
    area: StepPatch = drawn.stairs
    return area


def steps(ax: Axes, edges: Array, values: Array, *, closed: bool = False, **look: Any) -> StepPatch:
    """The outline of a histogram. A `closed` one goes down to zero at both ends."""
    (drawn,) = mplhep.histplot(values, edges, histtype="step", edges=closed, flow="none", ax=ax, **look)
    outline: StepPatch = drawn.stairs
    return outline


def points(ax: Axes, edges: Array, values: Array, errors: Array | None, *, widths: bool = False) -> ErrorbarContainer:
    """A point in each bin whose value is not NaN. `errors` has one for each bin, or a row down and a row up.

    With `widths`, a horizontal bar spans each bin.
    """
    if errors is None:
        errors = np.zeros(len(values))
    look = style.POINTS | {"xerr": widths or None}
    (drawn,) = mplhep.histplot(values, edges, histtype="errorbar", yerr=errors, flow="none", ax=ax, **look)
    markers: ErrorbarContainer = drawn.errorbar
    return markers


def band(ax: Axes, edges: Array, lower: Array, upper: Array, **look: Any) -> StepPatch:
    """The area between two histograms."""
    errors = np.array([np.zeros(len(lower)), upper - lower])
    look = {"hatch": "", **look}
    (drawn,) = mplhep.histplot(lower, edges, histtype="band", yerr=errors, flow="none", ax=ax, **look)
    area: StepPatch = drawn.stairs
    return area

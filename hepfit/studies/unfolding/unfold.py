"""The call that unfolds a spectrum."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from hepfit.errors import HepfitError, choose, listing
from hepfit.execution.memory import require_memory
from hepfit.model.histogram import finite
from hepfit.model.sample import refuse_repeats
from hepfit.options import checks_options
from hepfit.results import Array
from hepfit.studies.unfolding.components import Components
from hepfit.studies.unfolding.events import MeasuredEvents, rising
from hepfit.studies.unfolding.mixture import MixtureFit
from hepfit.studies.unfolding.result import Unfolding

LEAST_SUPPORT = 1 - 1e-9
"""One event, but for rounding."""
COPIES = 4
"""Roughly how often the likelihood's table, with its line for each event and each bin, is in memory."""


@checks_options
def unfold(
    measured: ArrayLike | None = None,
    error: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    components: str = "flat",
    log: bool = False,
    smoothness: float = 0.0,
    likelihoods: ArrayLike | None = None,
    grid: ArrayLike | None = None,
    categories: Iterable[str] | None = None,
) -> Unfolding:
    """Find the true spectrum behind smeared measurements, as the fraction of the events in each bin.

    The fit maximises the likelihood of the single events, with fractions that are not negative and sum to 1. Describe
    the events either by `measured` and `error`, or by a table of `likelihoods`.

    Every true value is taken to lie within the edges, and events that are measured outside them give a warning. Bins
    that the events cannot tell apart raise `FitError`. The errors leave out the bias that comes from the spectrum's
    shape within a bin, which the result's `binning_bias()` measures. A million events in 12 bins take about 1.2 GB of
    memory.

    Args:
        measured: The measured value of each event.
        error: The Gaussian error of the measurements: one for all events, or one for each.
        edges: The edges of the bins of the true value z. Leave them out only for categories.
        weights: One weight for each event. None may be negative.
        components: `"flat"` takes the spectrum to be constant within each bin. `"hat"` builds it from triangles that
            peak at the bin centres, so that it can slope.
        log: If true, the components are flat, or hats, in ln z. The errors stay Gaussian in z.
        smoothness: The strength of a penalty on the second differences of the fractions. A second difference of
            1 / sqrt(smoothness) costs as much as one sigma, and 0 turns the penalty off.
        likelihoods: A table with a row for each event, and a column for each point of `grid`. Without a grid, it has
            a column for each category, or for each bin with the likelihood averaged over that bin. Neither hats nor
            `binning_bias()` are then possible.
        grid: The true values to which the columns belong. It must cover the edges, and the table is interpolated
            linearly between its points.
        categories: The names of the columns, for a table without edges. By default they are numbered.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(1)
        >>> measured = rng.uniform(0, 2, 1000) + rng.normal(0, 0.1, 1000)
        >>> hepfit.unfold(measured, 0.1, [0, 1, 2]).fractions.round(1).tolist()
        [0.5, 0.5]
    """
    choose("kind of components", components, ("flat", "hat"))
    if finite(smoothness, "smoothness") < 0:
        raise HepfitError(f"smoothness is {smoothness:g}, but cannot be negative; 0 turns the penalty off")
    events = MeasuredEvents.read(measured, error, likelihoods, grid, weights)
    if edges is None:
        if events.errors is not None or grid is not None or components != "flat" or log or smoothness:
            raise HepfitError(
                "`edges` are missing; give them. Only categories have none: a table of `likelihoods` "
                "without a grid, hats, `log` or `smoothness`"
            )
        flat = _categories(categories, events.values.shape[1])
    elif categories is not None:
        raise HepfitError("bins have either `edges` or the names of `categories`; leave one out")
    else:
        flat = Components(rising(edges, "edges"), log=log)
        if log and flat.edges[0] <= 0:
            raise HepfitError(f"the edges start at {flat.edges[0]:g}, which has no logarithm; start above 0")
    require_memory(COPIES * flat.count * (flat.count + len(events.values)), f"{flat.count:,} bins", "give fewer edges")

    support = _support(events, flat)  # while the fit's tables do not yet fill the memory
    fit = MixtureFit(events, replace(flat, hats=components == "hat"), smoothness)
    unsupported = tuple(np.flatnonzero(support < LEAST_SUPPORT).tolist())
    outside = events.outside(flat.edges)
    warnings = []
    if unsupported:
        warnings.append(
            f"less than one event supports {listing(flat.names[k] for k in unsupported)}; merge bins or drop them"
        )
    if outside:
        warnings.append(
            f"{outside} of {fit.event_count} events are measured outside {flat.edges[0]:g} to {flat.edges[-1]:g}, "
            "and are fitted as if their true values lay inside; widen the edges if those may not"
        )
    return Unfolding(
        bins=flat.names,
        edges=None if edges is None else flat.edges,
        fractions=fit.fractions,
        errors=np.sqrt(fit.covariance.diagonal()),
        covariance=fit.covariance,
        support=support,
        unsupported=unsupported,
        outside=outside,
        warnings=tuple(warnings),
        _fit=fit,
    ).announced()


def _categories(given: object, count: int) -> Components:
    if given is None:
        given = range(count)
    names = []
    if isinstance(given, Iterable) and not isinstance(given, str):
        names = [str(name) for name in given]
    if len(names) != count:
        raise HepfitError(f"categories must list a name for each of the {count} columns, not {given!r:.60}")
    refuse_repeats(names, "category")
    return Components(np.arange(count + 1.0), categories=tuple(names))


def _support(events: MeasuredEvents, flat: Components) -> Array:
    """sum_i w_i L_ik / sum_k' L_ik'."""
    from scipy.special import softmax

    shares = softmax(events.log_likelihoods(flat), axis=1)
    return events.used_weights @ shares

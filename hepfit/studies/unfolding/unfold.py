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
    """The fractions rho >= 0 of the true spectrum that maximise ln L = sum_i w_i ln sum_k L_ik rho_k.

    L_ik is event i's likelihood averaged over component k: `"flat"` in its bin or a `"hat"`, in z or with
    `log` in ln z. It comes from `measured` and its Gaussian `error`, or from a table of `likelihoods` with
    a line an event and a column for each bin, each of the `categories`, or each point of a `grid`.
    `smoothness` / 2 times the sum of the fractions' squared second differences is taken from ln L.

    Every true value is taken to lie within the edges. The errors leave out the bias of the components'
    shape, which `binning_bias()` measures.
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

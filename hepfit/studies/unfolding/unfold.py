"""The call that unfolds a spectrum."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing
from hepfit.execution.memory import require_memory
from hepfit.model.histogram import finite
from hepfit.model.sample import refuse_repeats
from hepfit.options import checks_options
from hepfit.studies.unfolding.components import Components
from hepfit.studies.unfolding.events import Events, rising
from hepfit.studies.unfolding.mixture import Mixture
from hepfit.studies.unfolding.result import Unfolding


@checks_options
def unfold(
    measured: Any = None,
    error: Any = None,
    edges: Any = None,
    *,
    weights: Any = None,
    components: str = "flat",
    log: bool = False,
    smoothness: float = 0.0,
    likelihoods: Any = None,
    grid: Any = None,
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
    events = Events.read(measured, error, likelihoods, grid, weights)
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
    bins = len(flat.edges) - 1
    require_memory(4 * bins * (bins + len(events.values)), f"{bins:,} bins", "give fewer edges")
    mixture = Mixture(events, replace(flat, hats=components == "hat"), smoothness)
    support, outside = _support(events, flat), events.outside(flat.edges)
    unsupported = tuple(np.flatnonzero(support < 1 - 1e-9).tolist())
    warnings = []
    if unsupported:
        warnings.append(
            f"less than one event supports {listing(flat.names[k] for k in unsupported)}; merge bins or drop them"
        )
    if outside:
        warnings.append(
            f"{outside} of {mixture.size} events are measured outside {flat.edges[0]:g} to {flat.edges[-1]:g}, "
            "and are fitted as if their true values lay inside; widen the edges if those may not"
        )
    return Unfolding(
        bins=flat.names,
        edges=None if edges is None else flat.edges,
        fractions=mixture.fractions,
        errors=np.sqrt(mixture.covariance.diagonal()),
        covariance=mixture.covariance,
        support=support,
        unsupported=unsupported,
        outside=outside,
        warnings=tuple(warnings),
        _mixture=mixture,
    ).announced()


def _categories(given: Any, count: int) -> Components:
    given = range(count) if given is None else given
    names = [str(name) for name in given] if isinstance(given, Iterable) and not isinstance(given, str) else []
    if len(names) != count:
        raise HepfitError(f"categories must list a name for each of the {count} columns, not {given!r:.60}")
    refuse_repeats(names, "category")
    return Components(np.arange(count + 1.0), categories=tuple(names))


def _support(events: Events, flat: Components) -> Any:
    """sum_i w_i L_ik / sum_k' L_ik'."""
    from scipy.special import softmax

    return events.weights[events.weights > 0] @ softmax(events.log_likelihoods(flat), axis=1)

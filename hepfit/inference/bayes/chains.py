"""Markov chains by nutpie's No-U-Turn sampler, and arviz's checks of them."""

import itertools
import warnings
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from hepfit.errors import FitError, HepfitError
from hepfit.inference.bayes.density import Coordinates, Density
from hepfit.likelihood.kernels.algebra import single_thread
from hepfit.results import Array

CHAINS = 4
JITTER = 0.5
"""Of the starts, in sigma."""


def libraries() -> tuple[ModuleType, ModuleType]:
    """nutpie and arviz."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # arviz announces its next version
            import arviz
            import nutpie.compiled_pyfunc
    except ImportError:
        raise HepfitError("a posterior needs the sampler nutpie; install hepfit[bayes]") from None
    return nutpie, arviz


@dataclass(frozen=True, eq=False)
class Chains:
    positions: Array
    """By chain, draw and free parameter."""
    divergences: int


def sampled(density: Density, draws: int, tune: int, acceptance: float, seed: int) -> Chains:
    nutpie, _ = libraries()
    coordinates, size = Coordinates(density), len(density.free)
    starts = itertools.cycle([coordinates.of(position) for position in density.starts])
    model = nutpie.compiled_pyfunc.from_pyfunc(
        size,
        lambda: np.errstate(all="ignore")(coordinates.log_density()),
        lambda *seeds: lambda y: {"y": y},
        [np.dtype(float)],
        [(size,)],
        ["y"],
        make_initial_point_fn=lambda own: next(starts) + np.random.default_rng(own).normal(0.0, JITTER, size),
    )
    options = {"chains": CHAINS, "cores": 1, "progress_bar": False, "save_warmup": False}
    try:
        with single_thread:
            trace = nutpie.sample(model, draws=draws, tune=tune, target_accept=acceptance, seed=seed, **options)
    except RuntimeError:
        raise FitError("the chains found no allowed start; check the priors") from None
    lines = np.asarray(trace.posterior["y"]).reshape(-1, size)
    positions = coordinates.positions(lines).reshape(CHAINS, -1, size)
    if positions.shape[1] < draws:  # nutpie keeps what it has at a Ctrl-C
        raise KeyboardInterrupt
    return Chains(positions, int(np.sum(np.asarray(trace.sample_stats["diverging"]))))


def r_hat(series: Array) -> float:
    """Of numbers by chain and draw: how much wider they spread in all than within a chain."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(libraries()[1].rhat(series), nan=np.inf))


def effective_draws(series: Array, method: str = "bulk") -> float:
    """How many independent draws they are worth, for their ranks or for their "mean"."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(libraries()[1].ess(series, method=method)))

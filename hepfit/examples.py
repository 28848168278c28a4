"""Simulated inputs for the demo and the notebooks. Their shapes are invented, and resemble the LHC's."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hepfit.results import Array

if TYPE_CHECKING:
    from hist import Hist

SEED = 4
BINS = 180
LOWER, UPPER = 80.0, 260.0
HIGGS_EVENTS = 10.0
ZZ_EVENTS = 420.0
TRUE_BACKGROUND_SCALE = 1.1
"""The data hold more background than the simulation predicts, for the side-bands to find."""
GENERATED = 400_000


def four_leptons() -> dict[str, "Hist[Any]"]:
    """The `hist` histograms "data", "higgs" and "zz" of a search for H -> ZZ -> 4 leptons; the same at every call."""
    rng = np.random.default_rng(SEED)
    observed_higgs = _higgs(rng, rng.poisson(HIGGS_EVENTS))
    observed_zz = _zz(rng, rng.poisson(TRUE_BACKGROUND_SCALE * ZZ_EVENTS))
    return {
        "data": _filled(np.concatenate([observed_higgs, observed_zz]), weight=1.0),
        "higgs": _filled(_higgs(rng, GENERATED), weight=HIGGS_EVENTS / GENERATED),
        "zz": _filled(_zz(rng, GENERATED), weight=ZZ_EVENTS / GENERATED),
    }


def _filled(masses: Array, weight: float) -> "Hist[Any]":
    from hist import Hist

    histogram = Hist.new.Reg(BINS, LOWER, UPPER, label="Four-lepton mass [GeV]").Weight()
    return histogram.fill(masses[(masses >= LOWER) & (masses < UPPER)], weight=weight)


def _higgs(rng: np.random.Generator, events: int) -> Array:
    """A peak at 125 GeV, with a radiative tail below it."""
    radiated = np.where(rng.random(events) < 0.2, rng.exponential(4.0, events), 0.0)
    return np.asarray(rng.normal(125.0, 1.8, events) - radiated)


def _zz(rng: np.random.Generator, events: int) -> Array:
    """The single Z peak, an off-shell continuum, and the rise at twice the Z mass."""
    peak = 91.2 + 1.25 * rng.standard_cauchy(events) + rng.normal(0.0, 1.5, events)
    continuum = rng.triangular(70.0, 170.0, 230.0, events)
    on_shell = rng.normal(182.0, 3.0, events) + rng.gamma(1.3, 38.0, events)
    process = rng.choice(3, events, p=[0.17, 0.2, 0.63])
    return np.asarray(np.choose(process, [peak, continuum, on_shell]))

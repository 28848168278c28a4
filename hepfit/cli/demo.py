"""The demo's inputs: a simulated four-lepton search. Its shapes are invented, and resemble the LHC's."""

from pathlib import Path
from typing import Any

import numpy as np

from hepfit.cli.output import scratch
from hepfit.results import Array

SEED = 4
ROOT_FILE = "simulated_four_leptons.root"
CONFIG_FILE = "simulated_four_leptons.yaml"
CONFIG = f"""\
# A simulated search for H -> ZZ -> 4 leptons. Edit it, and run it again with `hepfit run`.
title: Four-lepton demo
simulated: true
data: {ROOT_FILE}:data
signal:
  Higgs: {ROOT_FILE}:higgs
background:
  ZZ: {ROOT_FILE}:zz
window: [119, 131]
sidebands: [[80, 110], [140, 260]]
systematics:
  signal_efficiency: {{Higgs: 0.05}}
mc_statistics: false
rebin: 3
"""
BINS, LOWER, UPPER = 180, 80.0, 260.0
HIGGS_EVENTS, ZZ_EVENTS = 10.0, 420.0
TRUE_BACKGROUND_SCALE = 1.1
"""The data hold more background than the simulation predicts, for the side-bands to find."""
GENERATED = 400_000


def write(out: Path) -> Path:
    """Write the ROOT file and its config, and return the config. Files that are there already are kept."""
    with scratch(out) as stage:
        _simulate(stage / ROOT_FILE)
        (stage / CONFIG_FILE).write_text(CONFIG, encoding="utf-8")
        for name in (ROOT_FILE, CONFIG_FILE):
            if (out / name).exists():
                print(f"Keeping {out / name}; delete it for a fresh one.")
            else:
                (stage / name).replace(out / name)
    return out / CONFIG_FILE


def _higgs(rng: np.random.Generator, events: int) -> Array:
    """A peak at 125 GeV, with a radiative tail below it."""
    radiated = np.where(rng.random(events) < 0.2, rng.exponential(4.0, events), 0.0)
    return np.asarray(rng.normal(125.0, 1.8, events) - radiated)


def _zz(rng: np.random.Generator, events: int) -> Array:
    """The single Z peak, an off-shell continuum, and the rise at twice the Z mass."""
    peak = 91.2 + 1.25 * rng.standard_cauchy(events) + rng.normal(0.0, 1.5, events)
    continuum = rng.triangular(70.0, 170.0, 230.0, events)
    on_shell = rng.normal(182.0, 3.0, events) + rng.gamma(1.3, 38.0, events)
    return np.asarray(np.choose(rng.choice(3, events, p=[0.17, 0.2, 0.63]), [peak, continuum, on_shell]))


def _simulate(path: Path) -> None:
    import hist
    import uproot

    def filled(masses: Array, weight: float) -> Any:
        histogram = hist.Hist.new.Reg(BINS, LOWER, UPPER, label="Four-lepton mass [GeV]").Weight()
        return histogram.fill(masses[(masses >= LOWER) & (masses < UPPER)], weight=weight)

    rng = np.random.default_rng(SEED)
    data = [_higgs(rng, rng.poisson(HIGGS_EVENTS)), _zz(rng, rng.poisson(TRUE_BACKGROUND_SCALE * ZZ_EVENTS))]
    with uproot.recreate(path) as file:
        file["data"] = filled(np.concatenate(data), 1.0)
        file["higgs"] = filled(_higgs(rng, GENERATED), HIGGS_EVENTS / GENERATED)
        file["zz"] = filled(_zz(rng, GENERATED), ZZ_EVENTS / GENERATED)

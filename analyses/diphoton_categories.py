"""An unbinned diphoton search in two categories: simulate its events, and run its config.

    python analyses/diphoton_categories.py --out diphoton-categories

Every number here is simulated. The analysis itself is configs/diphoton_categories.yaml.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import uproot

CONFIG = Path(__file__).parents[1] / "configs" / "diphoton_categories.yaml"


class Category(NamedTuple):
    eta: tuple[float, float]
    signal: float
    resolution: float
    background: float
    """Its events above 100 GeV."""
    fall: float
    """Over how many GeV the background falls by a factor of e."""


CATEGORIES = [Category((0.0, 1.44), 90, 1.4, 4000, 30), Category((1.57, 2.5), 60, 2.4, 6000, 38)]


def simulate(folder):
    rng, masses, etas = np.random.default_rng(1), [], []
    for category in CATEGORIES:
        signal = rng.normal(125, category.resolution, rng.poisson(category.signal))
        background = 100 + rng.exponential(category.fall, rng.poisson(category.background))
        masses += [signal, background]
        etas.append(rng.uniform(*category.eta, len(signal) + len(background)))
    folder.mkdir(parents=True, exist_ok=True)
    with uproot.recreate(folder / "diphoton.root") as file:
        file.mktree("events", {"m_yy": float, "largest_eta": float})
        file["events"].extend({"m_yy": np.concatenate(masses), "largest_eta": np.concatenate(etas)})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("diphoton-categories"))
    out = parser.parse_args().out
    simulate(out / "events")
    command = ["run", str(CONFIG), "--data-dir", str(out / "events"), "--out", str(out / "results")]
    subprocess.run([sys.executable, "-m", "hepfit", *command], check=True)


if __name__ == "__main__":
    main()

"""A search from ntuples to the paper's files: simulate the ntuples, run the config blinded, and then unblinded.

    python analyses/heavy_scalar_search.py --out heavy-scalar

Every number here is simulated. The analysis itself is configs/heavy_scalar.yaml; this script only stands in for the
experiment, and runs `hepfit run` twice.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import uproot

CONFIG = Path(__file__).parents[1] / "configs" / "heavy_scalar.yaml"
LUMINOSITY = 139_000
MASSES = (300, 400, 500, 650, 800)
TAGGING = [f"B{number}" for number in range(6)] + [f"{flavour}{number}" for flavour in "CL" for number in range(4)]
SIDES = {"up": 1, "down": -1}
SKIM = 0.5
"""The share of the generated events that the ntuples keep."""


class Process(NamedTuple):
    cross_section: float
    """In pb."""
    leptons: tuple[float, float, float]
    """The shares of events with 0, 1 and 2."""
    tags: tuple[float, float, float]
    """The shares of events with 1, 2 and 3 b-tags."""
    slope: float = 0.0
    """Of the falling mass spectrum, in GeV."""
    peak: float = 0.0


BACKGROUNDS = {
    "diboson": Process(0.02, (0.4, 0.35, 0.25), (0.6, 0.35, 0.05), 150),
    "ttV": Process(0.01, (0.4, 0.4, 0.2), (0.2, 0.5, 0.3), 210),
    "single_top": Process(0.04, (0.3, 0.65, 0.05), (0.6, 0.35, 0.05), 180),
    "W_jets": Process(0.08, (0.15, 0.84, 0.01), (0.85, 0.13, 0.02), 170),
    "Z_jets": Process(0.06, (0.45, 0.05, 0.5), (0.7, 0.26, 0.04), 190),
    "ttbar": Process(0.3, (0.2, 0.74, 0.06), (0.3, 0.6, 0.1), 140),
}


def signal(mass):
    return Process(0.002, (0.9, 0.09, 0.01), (0.1, 0.5, 0.4), peak=mass)


def events(process, size, rng):
    """What the detector measures."""
    mass = (
        rng.normal(process.peak, 0.1 * process.peak, size)
        if process.peak
        else 200 + rng.exponential(process.slope, size)
    )
    return {
        "m_bb": mass,
        "n_leptons": rng.choice([0, 1, 2], size, p=process.leptons).astype(np.int32),
        "n_b": rng.choice([1, 2, 3], size, p=process.tags).astype(np.int32),
    }


def weight_variations(measured, rng):
    mass, tags = measured["m_bb"], measured["n_b"]
    hardness, pileup = np.log(mass / 350), rng.normal(0.003, 0.05, len(mass))
    columns = {}
    for side, sign in SIDES.items():
        columns[f"w_pileup_{side}"] = 1 + sign * pileup
        for number, name in enumerate(TAGGING):
            size = 0.02 / (1 + number)
            columns[f"w_btag_{name}_{side}"] = 1 + sign * size * (tags - 1.5) * np.cos(number * hardness)
    columns["w_scale"] = 1 + np.outer(hardness + 0.5, [-0.1, -0.06, -0.02, 0.03, 0.07, 0.12])
    columns["w_pdf"] = 1 + np.outer(hardness + 1, 0.015 * np.cos(np.arange(10)))
    return columns


def write_tree(file, name, columns):
    file.mktree(name, {key: np.dtype((values.dtype, values.shape[1:])) for key, values in columns.items()})
    file[name].extend(columns)


def write_simulation(path, process, size, rng):
    """With a tree for each shift of the jet energy scale, and the generated events' sum of weights in `Runs`."""
    measured = events(process, size, rng)
    weights = {"w_mc": rng.normal(1, 0.2, size), "w_btag": np.ones(size)}
    smeared = {"m_bb_smeared": measured["m_bb"] * rng.normal(1, 0.03, size)}
    with uproot.recreate(path, compression=None) as file:
        write_tree(file, "nominal", measured | weights | smeared | weight_variations(measured, rng))
        for number in range(1, 6):
            for side, sign in SIDES.items():
                shifted = measured["m_bb"] * (1 + sign * 0.01 / number)
                write_tree(file, f"JES_{number}_{side}", measured | weights | {"m_bb": shifted})
        write_tree(file, "Runs", {"genEventSumw": np.array([weights["w_mc"].sum() / SKIM])})


def simulate(folder, size=50_000, seed=1):
    """`size` events of each background, and data with 20% more top pairs and a signal of strength 1 at 500 GeV."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    top = BACKGROUNDS["ttbar"]
    files = {name: process for name, process in BACKGROUNDS.items() if name != "ttbar"}
    files |= {"ttbar_1": top, "ttbar_2": top, "ttbar-herwig": top._replace(slope=144)}
    for name, process in files.items():
        write_simulation(folder / f"{name}.root", process, size, rng)
    for mass in MASSES:
        write_simulation(folder / f"H_{mass}.root", signal(mass), size // 5, rng)

    nature = BACKGROUNDS | {"ttbar": top._replace(cross_section=1.2 * top.cross_section), "H": signal(500)}
    parts = [events(each, rng.poisson(SKIM * each.cross_section * LUMINOSITY), rng) for each in nature.values()]
    with uproot.recreate(folder / "data.root") as file:
        write_tree(file, "nominal", {key: np.concatenate([part[key] for part in parts]) for key in parts[0]})


def run(config, ntuples, out):
    command = [sys.executable, "-m", "hepfit", "run", str(config), "--data-dir", str(ntuples), "--out", str(out)]
    subprocess.run(command, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("heavy-scalar"))
    parser.add_argument("--events", type=int, default=50_000, help="how many to simulate of each background")
    options = parser.parse_args()

    ntuples = options.out / "ntuples"
    simulate(ntuples, options.events)
    run(CONFIG, ntuples, options.out / "blinded")
    unblinded = options.out / "unblinded.yaml"
    unblinded.write_text(re.sub(r"(?m)^blind:.*\n", "", CONFIG.read_text()))
    run(unblinded, ntuples, options.out / "unblinded")


if __name__ == "__main__":
    main()

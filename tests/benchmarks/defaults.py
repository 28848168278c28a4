"""Every call with its default options, on a model of usual size and on one that is ten times as large.

    python tests/benchmarks/defaults.py [NAME ...]

A call whose time grows much more than tenfold does more work than its job needs.
"""

import sys
import tempfile
import time
import tracemalloc
import warnings
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path

import numpy as np
import uproot
from scipy import stats

import hepfit

EDGES = np.linspace(100, 160, 13)
FOLDER = tempfile.TemporaryDirectory()


def peak(mass):
    return 12 * np.diff(stats.norm.cdf(EDGES, mass, 3))


def form(index, mass=125):
    rng = np.random.default_rng(index)
    parts = {
        name: -size * np.diff(np.exp(-(EDGES - 100) / fall)) for name, size, fall in [("a", 200, 30), ("b", 90, 15)]
    }
    effects = {"lumi": 0.02}
    for number in range(10):
        shift = rng.normal(0, 0.02) + rng.normal(0, 0.02) * np.linspace(-1, 1, 12)
        effects[f"shape{number}"] = {"a": {"hi": parts["a"] * (1 + shift), "lo": parts["a"] * (1 - shift)}}
    return {
        "data": (rng.poisson(sum(parts.values())), EDGES),
        "signal": (peak(mass), EDGES),
        "background": {name: hepfit.Histogram(each, EDGES, 0.1 * each) for name, each in parts.items()},
        "systematics": effects,
        "window": (120, 130),
    }


@cache
def model(size, mass=125):
    """With three channels of twelve bins for each unit of size, eleven systematics and MC statistics."""
    return hepfit.Workspace({f"c{index}": form(index, mass) for index in range(3 * size)})


def path(name):
    return Path(FOLDER.name, name)


def events(count):
    return 100 + np.random.default_rng(1).exponential(30, count)


def combining(size):
    parts = [hepfit.Workspace({f"c{index}": form(index)}) for index in range(10 * size)]
    return lambda: reduce(hepfit.Workspace.combine, parts)


def filling(size):
    rng = np.random.default_rng(1)
    with uproot.recreate(path("events.root")) as file:
        file.mktree("events", {"m": float, "region": int})
        file["events"].extend({"m": events(20_000 * size), "region": rng.integers(10 * size, size=20_000 * size)})
    channels = {f"c{index}": {"cut": f"region == {index}"} for index in range(10 * size)}
    return lambda: hepfit.Workspace(
        channels, data=hepfit.Events(path("events.root")), variable="m", bins=(12, 100, 160)
    )


def reading_csv(size):
    np.savetxt(path("events.csv"), np.transpose([events(100_000 * size)] * 3), "%.6g", ",", header="m,a,b", comments="")
    return lambda: hepfit.Workspace(data=hepfit.Events(path("events.csv")), variable="m", bins=(12, 100, 160))


def finding_a_typo(size):
    channel = "{data: [9, 5], signal: [2, 1], background: {top: [7, 4]}, systematics: {jes: {top: 0.1}}}"
    lines = [f"  c{index}: {channel}" for index in range(20 * size)]
    lines[-2] = lines[-2].replace("{top: 0.1", "{tpo: 0.1")
    path("typo.yaml").write_text("\n".join(["channels:", *lines]))

    def load():
        with suppress(hepfit.HepfitError):
            hepfit.load(path("typo.yaml"))

    return load


def loading_a_card(size):
    columns = [(f"c{channel}", f"p{process}", process) for channel in range(20 * size) for process in range(10)]
    bins, names, numbers = (" ".join(map(str, line)) for line in zip(*columns, strict=True))
    lines = ["imax *", "jmax *", "kmax *", "bin " + " ".join(f"c{channel}" for channel in range(20 * size))]
    lines += ["observation" + " 90" * 20 * size, f"bin {bins}", f"process {names}", f"process {numbers}"]
    lines.append("rate" + " 10" * len(columns))
    rng = np.random.default_rng(1)
    for index in range(200):
        lines.append(f"n{index} lnN " + " ".join(rng.choice(["-", "-", "1.02", "0.97/1.04"], len(columns))))
    path("card.txt").write_text("\n".join(lines))
    return lambda: hepfit.load(path("card.txt"))


def saving(size):
    ws = model(size)
    return lambda: (hepfit.save(ws, path("saved.hepfit")), hepfit.load(path("saved.hepfit")))


def scanning_masses(size):
    models = {mass: model(size, mass) for mass in (115, 120, 125, 130, 135)}
    return lambda: hepfit.mass_scan(models, progress=False)


def unfolding(size):
    measured = np.random.default_rng(1).normal(1.5, 0.5, 100_000 * size)
    return lambda: hepfit.unfold(measured, 0.2, np.linspace(0, 3, 13))


def fitting_events(size):
    masses = events(100_000 * size)
    return lambda: hepfit.unbinned_fit(masses, "exponential", range=(100, 160))


def on_the_model(name):
    def job(size):
        ws = model(size)
        return lambda: str(getattr(hepfit, name)(ws))

    return job


OF_A_MODEL = (
    "check fit interval scan significance exclusion upper_limit distribution feldman_cousins pulls impacts breakdown "
    "correlations yields goodness_tests channel_compatibility measure compatibility counting discovery_luminosity"
)
JOBS = {name: on_the_model(name) for name in OF_A_MODEL.split()} | {
    "mass_scan": scanning_masses,
    "combine": combining,
    "save and load": saving,
    "fill channels": filling,
    "read CSV": reading_csv,
    "load a datacard": loading_a_card,
    "report a typo": finding_a_typo,
    "unbinned_fit": fitting_events,
    "unfold": unfolding,
}
WITH_MEMORY = ("unfold",)


def seconds(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def megabytes(job):
    tracemalloc.start()
    job()
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most / 1e6


if __name__ == "__main__":
    warnings.simplefilter("ignore", hepfit.HepfitWarning)
    hepfit.fit(model(1))
    print("| Call | Usual (s) | Ten times (s) | Growth |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or JOBS:
        usual = JOBS[name](1)
        first = seconds(usual)
        small = first if first > 1 else seconds(usual)
        large = JOBS[name](10)
        taken = seconds(large)
        memory = f" ({megabytes(large):.0f} MB)" if name in WITH_MEMORY else ""
        print(f"| {name} | {small:.3f} | {taken:.3f}{memory} | {taken / small:.0f} |", flush=True)

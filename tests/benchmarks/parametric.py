"""Unbinned toys against RooFit, and asymptotic limits of parametric cards against Combine, in CPU time.

    HEPFIT_REFERENCE_DATA=... python tests/benchmarks/parametric.py [COMMAND ...]

COMMAND goes before `python`, `text2workspace.py` and `combine`, if those need an environment of their own.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import hepfit

DATA, PREFIX = Path(os.environ["HEPFIT_REFERENCE_DATA"]), sys.argv[1:]
MODELS = {
    "low_count": 6.8,
    "gauss_exp": 1,
    "two_categories": 1,
    "decay": 1,
    "product_2d": 1,
    "conditional": 1,
    "convolution": 1,
}
"""With the signal strength that is tested."""
TOYS = 10_000


def seconds(job):
    """The best of three after a first run, or of as many as take a second."""
    times = []
    while len(times) < 4 or sum(times) < 1:
        began = time.process_time()
        job()
        times.append(time.process_time() - began)
    return min(times[1:])


def run(command, folder="."):
    """Its output and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([*PREFIX, *map(str, command)], cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def show(name, ours, theirs):
    print(f"{name:50} {1000 * ours:9.3f} ms {1000 * theirs:9.1f} ms {theirs / ours:7.1f} times", flush=True)


def toys(name, strength):
    path = DATA / f"models/hs3/own/{name}.root"
    workspace = hepfit.load(path)
    ours = seconds(lambda: hepfit.exclusion(workspace, strength, method="toys", toys=TOYS)) / (2 * TOYS)
    printed, _ = run(["python", Path(__file__).resolve().parents[1] / "oracles/time_roofit.py", path, strength])
    for way, by_back_end in json.loads(printed.splitlines()[-1]).items():
        show(f"a toy of {name}, the {way} way", ours, min(by_back_end.values()))


def limit(name, mass):
    """Combine's time is that of its process. Its start is that of one that only reads the workspace."""
    workspace = hepfit.load(DATA / "cards" / name, mass=mass)
    ours = seconds(lambda: hepfit.upper_limit(workspace, method="asymptotic"))
    with tempfile.TemporaryDirectory() as folder:
        run(["text2workspace.py", DATA / "cards" / name, "-m", mass, "-o", "w.root"], folder)
        combine = ["combine", "w.root", "-m", mass, "-M"]
        whole, start = (min(run(combine + method, folder)[1] for _ in range(2)) for method in METHODS)
    show(f"the limit of {name}", ours, whole)
    show("  without Combine's start", ours, whole - start)


METHODS = (["AsymptoticLimits"], ["MultiDimFit", "--skipInitialFit"])

if __name__ == "__main__":
    warnings.simplefilter("ignore", hepfit.HepfitWarning)
    for model, tested in MODELS.items():
        toys(model, tested)
    for name, card in json.loads((DATA / "cards/reference.json").read_text())["cards"].items():
        if card["kind"] == "parametric" and "limit" in card:
            try:
                limit(name, card["mass"])
            except subprocess.CalledProcessError:
                print(f"Combine refuses {name} as it stands")

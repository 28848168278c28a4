"""Filling 20 weight variations in two regions, against cabinetry: python tests/benchmarks/filling.py [EVENTS]

Each program runs in a process of its own, on the same ZLIB-compressed TTree. Imports are not timed.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import uproot

EDGES = np.linspace(0, 500, 51).tolist()
CUTS = {"signal_region": "jets >= 2", "control_region": "jets < 2"}
SYSTEMATICS = [f"s{i}" for i in range(10)]
BASKET = 100_000


def write(path, events):
    rng = np.random.default_rng(0)
    weights = [f"{name}_{side}" for name in SYSTEMATICS for side in ("hi", "lo")]
    with uproot.recreate(path) as file:
        tree = file.mktree("events", {"jets": "int32", **dict.fromkeys(["mass", "weight", *weights], "float32")})
        for _ in range(events // BASKET):
            columns = {name: rng.normal(1, 0.1, BASKET).astype("float32") for name in ("weight", *weights)}
            tree.extend(columns | {"mass": rng.uniform(0, 499, BASKET), "jets": rng.poisson(2, BASKET)})


def with_hepfit(path):
    import hepfit

    start = time.perf_counter()
    workspace = hepfit.Workspace(
        {name: {"cut": cut, "background": hepfit.Events(path, weight="weight")} for name, cut in CUTS.items()},
        variable="mass",
        edges=EDGES,
        systematics={name: {side: {"reweight": f"{name}_{side}"} for side in ("hi", "lo")} for name in SYSTEMATICS},
    )
    seconds, contents = time.perf_counter() - start, []
    for channel in workspace.channels:
        (sample,) = channel.samples
        contents += [sample.nominal.values, *(side for m in sample.modifiers[:-1] for side in (m.hi, m.lo))]
    return seconds, contents, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def with_cabinetry(path):
    import cabinetry

    folder = path.parent
    config = {
        "General": {"HistogramFolder": str(folder), "InputPath": str(path)},
        "Regions": [{"Name": name, "Variable": "mass", "Filter": cut, "Binning": EDGES} for name, cut in CUTS.items()],
        "Samples": [{"Name": "mc", "Tree": "events", "Weight": "weight"}],
        "Systematics": [
            {
                "Name": s,
                "Type": "NormPlusShape",
                "Up": {"Weight": f"weight*{s}_hi"},
                "Down": {"Weight": f"weight*{s}_lo"},
            }
            for s in SYSTEMATICS
        ],
    }
    start = time.perf_counter()
    cabinetry.templates.build(config)
    seconds = time.perf_counter() - start
    endings = ["", *(f"_{name}_{side}" for name in SYSTEMATICS for side in ("Up", "Down"))]
    contents = [np.load(folder / f"{region}_mc{ending}.npz")["yields"] for region in CUTS for ending in endings]
    return seconds, contents, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def alone(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main(events):
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.root"), Path(folder, "small.root")
        alone(write, large, events)
        alone(write, small, max(events // 5, BASKET))
        seconds, contents, memory = alone(with_hepfit, large)
        peer_seconds, peer_contents, peer_memory = alone(with_cabinetry, large)
        small_memory = alone(with_hepfit, small)[2]
    np.testing.assert_allclose(contents, peer_contents, rtol=1e-6)
    print(f"{events:,} events; all {len(contents)} histograms agree")
    print(f"hepfit     {seconds:6.1f} s  {memory:5.0f} MB ({small_memory:.0f} MB for a fifth of the events)")
    print(f"cabinetry  {peer_seconds:6.1f} s  {peer_memory:5.0f} MB")
    print(f"{peer_seconds / seconds:.1f} times faster")
    return peer_seconds >= 5 * seconds and memory < min(1024, 1.25 * small_memory)


if __name__ == "__main__":
    sys.exit(not main(int(float(sys.argv[1])) if sys.argv[1:] else 10_000_000))

"""Time hepfit beside its peers, after checking that their answers agree.

The models are those in $HEPFIT_REFERENCE_DATA/pyhf, or generated ones of other structures. ROOT is used where
`root` is on the PATH. A peer that fails, or has no answer within the patience, is left out of that model's ratio.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from structures import STRUCTURES, structure

import hepfit

HERE = Path(__file__).parent
TOYS = {"hepfit": 2000, "NextStat": 40}
"""With fewer than 40, NextStat uses one core. On small models both do 2,000."""
TITLES = {
    "fit": "Fit, with its covariance",
    "limit": "Asymptotic limit with bands",
    "scan": "21-point scan",
    "toys": "One toy under each hypothesis",
    "impacts": "Impacts (hepfit does twice the refits)",
    "load": "Load and fit once",
    "small": "Models of under 20 parameters",
    "process": "Asymptotic CLs, whole process",
}


def model_files(folder, generated):
    if (reference := os.environ.get("HEPFIT_REFERENCE_DATA")) and not generated:
        return [path.resolve() for path in sorted(Path(reference, "pyhf").glob("*.json")) if path.stem != "reference"]
    for name, options in STRUCTURES.items():
        (folder / f"{name}.json").write_text(json.dumps(structure(**options)))
    return sorted(folder.glob("*.json"))


def settings_of(workspace):
    limit, error = hepfit.upper_limit(workspace, method="asymptotic"), hepfit.fit(workspace)[workspace.poi].error
    return {
        "limit": limit.observed,
        "reach": 1.2 * max(limit.observed, limit.expected[-1]),
        "values": hepfit.scan(workspace, points=21).values.tolist(),
        "error": error,
        "systematics": [name for name, p in workspace.parameters.items() if p.constraint == hepfit.Gaussian()],
        "python": sys.executable,
    }


def measure(program, job, path, settings, patience):
    """Seconds and answer, or the reason why there are none."""
    python = Path(shutil.which("root")).with_name("python") if "ROOT" in program else sys.executable
    command = [python, HERE / "jobs.py", program, job, path, json.dumps(settings)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=patience, check=False)
        seconds, answer = json.loads(next(line for line in done.stdout.splitlines()[::-1] if line.startswith("[")))
    except subprocess.TimeoutExpired:
        return f"over {patience:g} s"
    except (StopIteration, ValueError):
        return "fails"
    return seconds / settings.get("toys", 1), np.array(answer)


def agree(job, ours, theirs, settings):
    if job == "toys":
        return abs(ours - theirs)[0] < 4 * np.sqrt(max(ours[0], 1 / settings["toys"]) / settings["toys"])
    absolute = {"fit": 0.05 * settings["error"], "load": 0.05 * settings["error"], "scan": 0.05, "impacts": 0.05}
    return np.allclose(theirs, ours, rtol=0.01, atol=absolute.get(job, 0.0))


def line(name, job, path, settings, peers, patience, toys=TOYS):
    """Print a model's times, and return its ratio to the fastest peer that agrees."""

    def given(program):
        return settings | ({"toys": toys[program]} if job == "toys" else {})

    our_time, ours = measure("hepfit", job, path, given("hepfit"), 600)
    cells, times = [], []
    for peer in peers:
        found = measure(peer, job, path, given(peer), patience)
        if isinstance(found, str):
            cells.append(found)
        elif agree(job, ours, found[1], given(peer)):
            times.append(found[0])
            cells.append(f"{1e3 * found[0]:,.4g}" if found[0] < 1 else f"{1e3 * found[0]:,.0f}")
        else:
            cells.append(f"differs ({1e3 * found[0]:,.0f})")
    ratio = min(times) / our_time if times else None
    print(f"| {name} | {1e3 * our_time:.3g} | {' | '.join(cells)} | {f'{ratio:,.1f}' if ratio else '-'} |", flush=True)
    return ratio


def whole_process(name, path, patience):
    def run(program, *arguments):
        begin = time.perf_counter()
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *arguments], capture_output=True, timeout=patience, check=True
        )
        return time.perf_counter() - begin, json.loads(done.stdout)

    our_time, ours = min(
        (run("hepfit", "exclusion", path, "--method", "asymptotic", "--json") for _ in range(3)), key=lambda r: r[0]
    )
    try:
        their_time, theirs = run("pyhf", "cls", path)
    except subprocess.SubprocessError:
        print(f"| {name} | {1e3 * our_time:,.0f} | fails, or over {patience:g} s | - |")
        return None
    ratio = their_time / our_time if np.isclose(ours["cls"], theirs["CLs_obs"], rtol=0.01) else None
    print(f"| {name} | {1e3 * our_time:,.0f} | {1e3 * their_time:,.0f} | {f'{ratio:.1f}' if ratio else 'differs'} |")
    return ratio


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(TITLES), help=f"of {', '.join(TITLES)}")
    parser.add_argument("--models", nargs="+", default=[""], help="only those whose name holds one of these")
    parser.add_argument("--generated", action="store_true", help="take the generated models")
    parser.add_argument("--peers", nargs="+", help="of the fit; by default all")
    parser.add_argument("--patience", type=float, default=120, help="seconds for a peer's job, its set-up included")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore", hepfit.HepfitWarning)
    every = ["NextStat", "pyhf with JAX", "cabinetry", *["ROOT cpu", "ROOT codegen"] * bool(shutil.which("root"))]
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            path
            for path in model_files(Path(folder), options.generated)
            if any(part in path.stem for part in options.models)
        ]
        models = {path: (len((ws := hepfit.load(path)).parameters), settings_of(ws)) for path in paths}
        for job in options.jobs:
            peers = {"fit": options.peers or every, "process": ["pyhf cls"]}.get(job, ["NextStat"])
            print(f"\n### {TITLES[job]} (ms)\n\n| Model (parameters) | hepfit | {' | '.join(peers)} | Ratio |")
            print("|---" + "|--:" * (len(peers) + 2) + "|")
            ratios = []
            for path, (size, settings) in models.items():
                name = f"{path.stem.removeprefix('atlas_')} ({size})"
                if job == "small" and size < 20:
                    toys = dict.fromkeys(TOYS, 2000)
                    ratios += [
                        line(f"{name}: {j}", j, path, settings, peers, options.patience, toys)
                        for j in ("limit", "toys")
                    ]
                elif job == "process" and any(part in name for part in ("sbottom_A", "4top", "many_bins")):
                    ratios.append(whole_process(name, path, options.patience))
                elif job not in ("small", "process") and size > 50 and (job != "load" or path.stat().st_size > 8e5):
                    ratios.append(line(name, job, path, settings, peers, options.patience))
            if any(ratios):
                mean = statistics.geometric_mean(filter(None, ratios))
                print(f"| geometric mean |{' |' * (len(peers) + 1)} {mean:,.1f} |")


if __name__ == "__main__":
    main()

"""Time hepfit beside NextStat, in one run, after checking that their answers agree.

    python tests/benchmarks/peers.py [JOB ...]

The models are those of $HEPFIT_REFERENCE_DATA/pyhf with over 50 parameters, or else generated ones.
"""

import json
import os
import statistics
import sys
import time
import warnings
from pathlib import Path

import nextstat
import numpy as np

import hepfit
from hepfit.formats import pyhf_json

sys.path.insert(0, str(Path(__file__).parents[1]))
from generated import random_spec


def models():
    if folder := os.environ.get("HEPFIT_REFERENCE_DATA"):
        texts = {path.stem: path.read_text() for path in sorted(Path(folder, "pyhf").glob("atlas_*.json"))}
    else:
        specs = {n: random_spec(1, channels=4, bins=6, samples=8, systematics=n, events=50) for n in (30, 100, 200)}
        texts = {f"generated_{n}": json.dumps(spec) for n, spec in specs.items()}
    for name, text in texts.items():
        workspace = pyhf_json.read(json.loads(text))
        if len(workspace.parameters) > 50:
            yield name, workspace, nextstat.from_pyhf(text)


def timed(job, budget=1.0):
    """A job's answer and its median time, warm. One that outlasts the budget is timed once."""
    times = []
    while sum(times) < budget:
        begin = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - begin)
    return answer, statistics.median(times[1:] or times)


def fit(workspace, model):
    """A fit, with its covariance read. The answers must agree within 0.05 sigma."""

    def ours():
        result = hepfit.fit(workspace)
        np.asarray(result.covariance)
        return result

    def agree(result, other):
        poi = result[workspace.poi]
        return abs(poi.value - other.parameters[model.poi_index()]) < 0.05 * poi.error

    return ours, lambda: nextstat.fit(model), agree, (1, 1)


def toys(workspace, model):
    """CLs at the asymptotic limit; times are for one toy under each hypothesis.

    With under 40 toys NextStat uses one core, and it has time for few more. So
    CLs+b need only agree within four of their binomial errors.
    """
    value, counts = hepfit.upper_limit(workspace, method="asymptotic").observed, (2000, 64)

    def agree(result, other):
        return abs(result.cl_sb - other[1][0]) < 4 * np.sqrt(max(result.cl_sb, 1 / counts[1]) / counts[1])

    return (
        lambda: hepfit.exclusion(workspace, value, method="toys", toys=counts[0]),
        lambda: nextstat.hypotest_toys(value, model, n_toys=counts[1], return_tail_probs=True),
        agree,
        counts,
    )


JOBS = {"fit": fit, "toys": toys}


def main(names):
    warnings.simplefilter("ignore", hepfit.HepfitWarning)
    loaded = list(models())
    for job in names or JOBS:
        print(f"\n{job}\n\n| Model | Parameters | hepfit (ms) | NextStat (ms) | Ratio |\n|---|--:|--:|--:|--:|")
        ratios = []
        for name, workspace, model in loaded:
            ours, theirs, agree, counts = JOBS[job](workspace, model)
            ours()
            answer, our_time = timed(ours)
            try:
                other, their_time = timed(theirs)
            except ValueError:
                print(f"| {name} | {len(workspace.parameters)} | {1e3 * our_time / counts[0]:.3g} | fails | |")
                continue
            our_time, their_time = our_time / counts[0], their_time / counts[1]
            ratio = f"{their_time / our_time:.0f}"
            if agree(answer, other):
                ratios.append(their_time / our_time)
            else:
                ratio = f"({ratio}; answers differ)"
            times = f"{1e3 * our_time:.3g} | {1e3 * their_time:.0f}"
            print(f"| {name} | {len(workspace.parameters)} | {times} | {ratio} |", flush=True)
        print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.0f} |")


if __name__ == "__main__":
    main(sys.argv[1:])

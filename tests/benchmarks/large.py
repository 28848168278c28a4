"""A fit with errors of a generated model of 50 channels, 10 samples, 500 systematics and MC statistics in every bin."""

import resource
import subprocess
import sys
import time

import numpy as np

import hepfit
from hepfit import Channel, HistoSys, NormFactor, NormSys, Sample, StatError, Workspace

CASES = [(100, 0.3, 0.1), (1000, 0.3, 0.1), (100, 0.0, 1.0)]
"""Bins a channel, and the share of the systematics that are a normsys and a histosys on each sample."""


def model(bins, norms, morphs):
    rng, channels = np.random.default_rng(0), []
    for channel in range(50):
        samples = []
        for index in range(10):
            nominal = rng.uniform(5, 50, bins) * (1 if index else 0.1)
            modifiers = [StatError(errors=0.1 * nominal) if index else NormFactor("mu")]
            for k, draw in enumerate(rng.random(500)):
                if draw < norms + morphs:
                    shift = rng.normal(0, 0.02, None if draw < norms else bins)
                    kind, size = (NormSys, 1) if draw < norms else (HistoSys, nominal)
                    modifiers.append(kind(f"sys{k}", size * (1 + shift), size * (1 - 0.9 * shift)))
            samples.append(Sample(f"s{index}", nominal, modifiers))
        channels.append(Channel(f"c{channel}", samples, rng.poisson(sum(s.histogram.values for s in samples))))
    return Workspace(channels)


def measure(bins, norms, morphs):
    hepfit.fit(Workspace(data=[3], signal=[1], background=[1]))
    workspace, begin = model(bins, norms, morphs), time.perf_counter()
    fit = hepfit.fit(workspace)
    assert fit.valid
    assert all(estimate.error > 0 for estimate in fit.parameters.values())
    seconds, memory = time.perf_counter() - begin, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"| {50 * bins:,} | {norms:.0%} | {morphs:.0%} | {len(fit.point):,} | {seconds:.2f} | {memory:.2f} |")


if __name__ == "__main__" and sys.argv[1:]:
    measure(*CASES[int(sys.argv[1])])
elif __name__ == "__main__":
    print(
        "| Bins | normsys | histosys | Parameters | Packing and fit (s) | Peak memory (GB) |",
        "|--:" * 6 + "|",
        sep="\n",
        flush=True,
    )
    for case in range(len(CASES)):
        subprocess.run([sys.executable, __file__, str(case)], check=True)

"""Every benchmark, as the tables of docs/performance.md: `python tests/benchmarks`, or `make benchmark`."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "peers.py",
    "peers.py --generated",
    "commands.py",
    "defaults.py",
    "parametric.py",
    "reinterpretation.py",
    "many_systematics.py",
    "large.py",
    "bias_study.py",
    "unbinned.py",
    "filling.py",
    "patches.py",
)

for benchmark in BENCHMARKS:
    print(f"\n## {benchmark}\n", flush=True)
    script, *options = benchmark.split()
    subprocess.run([sys.executable, Path(__file__).with_name(script), *options], check=False)

"""Every benchmark, as the tables of docs/performance.md: `python tests/benchmarks`, or `make benchmark`."""

import subprocess
import sys
from pathlib import Path

for name in ("peers", "large", "bias_study", "unbinned", "filling", "patches"):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=False)

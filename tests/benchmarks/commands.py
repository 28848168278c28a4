"""`hepfit upper-limit CARD` against text2workspace.py and Combine's asymptotic limit: whole processes, in real time.

    HEPFIT_REFERENCE_DATA=... python tests/benchmarks/commands.py [--every N] [--cards PART ...] [-- COMMAND ...]

COMMAND goes before `text2workspace.py` and `combine`, if those need an environment of their own.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CARDS = Path(os.environ["HEPFIT_REFERENCE_DATA"]).resolve() / "cards"
ALWAYS = ("ci/htt_multiple_regions.txt", "ci/templ_datacard_largeYields.txt")


def seconds(folder, *commands):
    began = time.perf_counter()
    for command in commands:
        subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - began


def times_of(name, mass, prefix):
    """By default, with the asymptotic method, and Combine's."""
    ours = [Path(sys.executable).with_name("hepfit"), "upper-limit", CARDS / name, "--mass", mass]
    build = [*prefix, "text2workspace.py", CARDS / name, "-m", mass, "-o", "w.root"]
    limit = [*prefix, "combine", "w.root", "-m", mass, "-M", "AsymptoticLimits"]
    with tempfile.TemporaryDirectory() as folder:
        return seconds(folder, ours), seconds(folder, [*ours, "--method", "asymptotic"]), seconds(folder, build, limit)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="take every so many template cards")
    parser.add_argument("--cards", nargs="+", help="only those whose name holds one of these")
    options = parser.parse_args()
    cards = json.loads((CARDS / "reference.json").read_text())["cards"]
    names = [name for name, card in cards.items() if card["kind"] == "template" and "limit" in card]
    chosen = list(dict.fromkeys([*ALWAYS, *names[:: options.every]]))
    if options.cards:
        chosen = [name for name in chosen if any(part in name for part in options.cards)]

    print("| Card | Default (s) | Asymptotic (s) | Combine (s) | Ratios |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name in chosen:
        try:
            default, asymptotic, theirs = times_of(name, cards[name]["mass"], options.prefix)
        except subprocess.CalledProcessError as failure:
            print(f"| {name} | `{Path(failure.cmd[0]).name}` fails |")
            continue
        ratios.append((theirs / default, theirs / asymptotic))
        cells = f"{default:.2f} | {asymptotic:.2f} | {theirs:.2f} | {theirs / default:.1f}, {theirs / asymptotic:.1f}"
        print(f"| {name} | {cells} |", flush=True)
    means = ", ".join(f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True))
    print(f"| geometric mean of {len(ratios)} | | | | {means} |")


if __name__ == "__main__":
    main()

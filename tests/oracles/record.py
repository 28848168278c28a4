"""Records Combine's or ROOT's answers for the random models, which the tests then compare hepfit with.

    python -m oracles.record cards 0 60 data/combine_answers.json -- PYTHON

from the folder `tests`, where PYTHON is the command of a Python that has PyROOT and Combine. A model that they refuse
is left out.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from oracles import random_cards, random_xml

WRITERS = {"cards": random_cards.write, "xml": random_xml.write}


def answer(kind, seed, python):
    with tempfile.TemporaryDirectory() as folder:
        names = [path.name for path in WRITERS[kind](seed, folder)]
        script = Path(__file__).resolve().with_name("evaluate.py")
        done = subprocess.run([*python, script, *names], cwd=folder, capture_output=True, text=True)
        if not Path(folder, "answer.json").exists():
            print(f"seed {seed} is refused: {[line for line in done.stderr.splitlines() if 'Error' in line][:1]}")
            return None
        return json.loads(Path(folder, "answer.json").read_text())


if __name__ == "__main__":
    kind, first, stop, out, _, *python = sys.argv[1:]
    seeds = range(int(first), int(stop))
    with ThreadPoolExecutor(2) as pool:
        answers = zip(seeds, pool.map(lambda seed: answer(kind, seed, python), seeds), strict=True)
        lines = [f'"{seed}": {json.dumps(found, separators=(",", ":"))}' for seed, found in answers if found]
    Path(out).write_text("{\n" + ",\n".join(lines) + "\n}\n")

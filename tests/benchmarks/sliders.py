"""The CPU time in which a slider of analyses/explore_significance.ipynb answers, with its table and its PNG.

python tests/benchmarks/sliders.py
"""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

MEASURE = """
import time
rng = np.random.default_rng(0)
times = {slider.description: [] for slider in sliders}
for _ in range(50):
    for slider in sliders:
        ends = rng.uniform(105, 124), rng.uniform(126, 145)
        value = ends if slider is window else rng.uniform(slider.min, slider.max)
        start = time.process_time()
        slider.value = value
        times[slider.description].append(1000 * (time.process_time() - start))
for name, spent in times.items():
    print(f"{name:22} median {np.median(spent):3.0f} ms, slowest {max(spent):3.0f} ms")
"""

if __name__ == "__main__":
    notebook = nbformat.read(Path(__file__).parents[2] / "analyses/explore_significance.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(MEASURE))
    NotebookClient(notebook).execute()
    print(*(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", [])), sep="", end="")

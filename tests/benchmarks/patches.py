"""Time the asymptotic CLs of all 88 sbottom patches, from the files on, beside pyhf.

    python tests/benchmarks/patches.py [PATCHES_FOR_PYHF]

pyhf runs with its defaults on a few evenly spaced patches, and its time is scaled up. hepfit uses one thread.
"""

import json
import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyhf

import hepfit

warnings.simplefilter("ignore", hepfit.HepfitWarning)
folder = Path(os.environ["HEPFIT_REFERENCE_DATA"], "pyhf/patchset")
files = folder / "sbottom_A_BkgOnly.json", folder / "sbottom_A_patchset.json"
hepfit.patch_scan(*files, patches=["sbottom_1500_850_60"], method="asymptotic")  # loads the compiled kernels

start = time.perf_counter()
with ThreadPoolExecutor(1) as executor:
    scan = hepfit.patch_scan(*files, method="asymptotic", executor=executor)
ours = time.perf_counter() - start

background, patches = json.loads(files[0].read_text()), pyhf.PatchSet(json.loads(files[1].read_text()))
chosen = np.linspace(0, len(scan.names) - 1, 2 + int(sys.argv[1] if sys.argv[1:] else 4)).astype(int)[1:-1]
start = time.perf_counter()
for index in chosen:
    workspace = pyhf.Workspace(patches[scan.names[index]].apply(background), validate=False)
    model = workspace.model(validate=False)
    cls, _ = pyhf.infer.hypotest(1.0, workspace.data(model), model, return_expected_set=True)
    print(f"{scan.names[index]}: CLs {scan.cls[index]:.6g}, pyhf {float(cls):.6g}")
    assert np.isclose(scan.cls[index], cls, rtol=0.01, atol=1e-6)
theirs = (time.perf_counter() - start) * len(scan.names) / len(chosen)
print(f"{len(scan.names)} patches: hepfit {ours:.2f} s, pyhf {theirs:.0f} s, {theirs / ours:.0f} times as long")
sys.exit(0 if theirs > 20 * ours else 1)

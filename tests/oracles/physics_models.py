"""Three physics models, in hepfit's words and in Combine's, and a record of Combine's answers.

    HEPFIT_REFERENCE_DATA=... python -m oracles.physics_models data/combine_physics_models.json PREFIX

from the folder `tests`, where the command PREFIX runs a program in Combine's environment.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import uproot

CARD = """imax 2
jmax 2
kmax *
shapes * * shapes.root $CHANNEL_$PROCESS $CHANNEL_$PROCESS_$SYSTEMATIC
bin inclusive dijet
observation -1 -1
bin     inclusive inclusive inclusive dijet dijet dijet
process ggH qqH other ggH qqH other
process -1 0 1 -1 0 1
rate    -1 -1 -1 -1 -1 -1
lumi   lnN   1.03 1.03 1.03 1.03 1.03 1.03
theory lnN   1.10 -    -    1.25 -    -
slope  shape -    -    1    -    -    1
* autoMCStats 0
"""
YIELDS = {
    "inclusive": {"ggH": [120, 70, 30, 9], "qqH": [5, 6, 4, 2], "other": [900, 300, 80, 15]},
    "dijet": {"ggH": [8, 9, 6, 3], "qqH": [22, 26, 18, 8], "other": [70, 40, 16, 4]},
}
DATA = {"inclusive": [1051, 395, 119, 33], "dijet": [96, 83, 37, 19]}

WIDTH = "(0.75 * {F} * {F} + 0.25 * {V} * {V})"
COUPLINGS = {"ggH": "{F} * {F} * {V} * {V} / " + WIDTH, "qqH": "{V} * {V} * {V} * {V} / " + WIDTH}
EFT = {
    "c1": [0.2, 0.4, 0.9, 1.8],
    "c1^2": [0.03, 0.06, 0.3, 1.1],
    "c2": [-0.5, -0.3, 0.1, 0.5],
    "c1 * c2": [-0.02, -0.01, 0.05, 0.4],
    "c2^2": [0.08, 0.05, 0.04, 0.2],
}

UNFOLDING_CARD = "cards/vhbb_counting/combined_ratesOnly.txt"
"""Of Combine's unfolding tutorial, which gives each of five ranges of transverse momentum its own strength."""
RANGES = ("75_150", "150_250_0J", "150_250_GE1J", "250_400", "GT400")
MULTI_SIGNAL = ["-P", "HiggsAnalysis.CombinedLimit.PhysicsModel:multiSignalModel"]


def write(folder):
    with uproot.recreate(Path(folder, "shapes.root")) as file:
        for channel, samples in YIELDS.items():
            histograms = samples | {"data_obs": DATA[channel]}
            for side, tilt in (("Up", 0.04), ("Down", -0.04)):
                histograms[f"other_slope{side}"] = samples["other"] * (1 + tilt * np.arange(-1, 3))
            for name, contents in histograms.items():
                histogram = uproot.to_writable((np.array(contents, dtype=float), np.arange(5.0))).to_hist()
                weight = 1 if name == "data_obs" else 0.05
                weighted = type(histogram)(*histogram.axes, storage="weight")
                weighted[...] = np.transpose([histogram.values(), weight * histogram.values()])
                file[f"{channel}_{name}"] = weighted
    Path(folder, "card.txt").write_text(CARD)
    return Path(folder, "card.txt")


def coupling_options(_):
    options = [*MULTI_SIGNAL, "--PO", "map=none:kappa_F[1,0,3]", "--PO", "map=none:kappa_V[1,0,3]"]
    for sample, formula in COUPLINGS.items():
        text = formula.format(F="@0", V="@1").replace(" ", "")
        options += ["--PO", f'map=.*/{sample}:s_{sample}=expr;;s_{sample}("{text}",kappa_F,kappa_V)']
    return options


def eft_options(folder):
    """Combine takes the lower triangle of the matrix M in (1, c1, c2) M (1, c1, c2)."""
    halves = {term: np.array(values) / (1 if "^" in term else 2) for term, values in EFT.items()}
    triangle = np.transpose([np.ones(4), *(halves[term] for term in ("c1", "c1^2", "c2", "c1 * c2", "c2^2"))])
    common = {"parameters": ["one[1]", "c1[0,-1,2]", "c2[0,-3,2]"], "scaling": triangle.tolist()}
    items = [{"channel": channel, "process": "ggH", **common} for channel in YIELDS]
    Path(folder, "scaling.json").write_text(json.dumps(items))
    return [
        "-P",
        "HiggsAnalysis.CombinedLimit.InterferenceModels:interferenceModel",
        "--PO",
        "scalingData=scaling.json",
    ]


def unfolding_options():
    options = ["-m", "125", *MULTI_SIGNAL]
    for each in RANGES:
        options += ["--PO", f"map=.*/.*ZH_lep_PTV_{each}_hbb:r_{each}[1,-5,5]"]
    return options


def singles(prefix, folder, card, options, names):
    """The lower end, the best fit and the upper end of each 68.0% interval, with the others profiled."""
    precise = ["--robustFit", "1", "--cminDefaultMinimizerTolerance", "1e-4", "--setCrossingTolerance", "1e-6"]
    for command in (
        ["text2workspace.py", card, "-o", "w.root", *options],
        ["combine", "-M", "MultiDimFit", "w.root", "--algo", "singles", *precise],
    ):
        subprocess.run([prefix, *command], cwd=folder, check=True, capture_output=True)
    with uproot.open(next(Path(folder).glob("higgsCombine*.root"))) as file:
        lines = {name: file["limit"][name].array(library="np").tolist() for name in names}
    return {name: [round(x, 5) for x in (min(line), line[0], max(line))] for name, line in lines.items()}


if __name__ == "__main__":
    out, prefix = sys.argv[1:]
    answers = {}
    for name, options, pois in (
        ("couplings", coupling_options, ["kappa_F", "kappa_V"]),
        ("eft", eft_options, ["c1", "c2"]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            answers[name] = singles(prefix, folder, write(folder), options(folder), pois)
    with tempfile.TemporaryDirectory() as folder:
        card = Path(os.environ["HEPFIT_REFERENCE_DATA"], UNFOLDING_CARD)
        answers["unfolding"] = singles(prefix, folder, card, unfolding_options(), [f"r_{each}" for each in RANGES])
    Path(out).write_text(json.dumps(answers) + "\n")

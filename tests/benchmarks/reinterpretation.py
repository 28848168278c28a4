"""Simplified limits against spey, and Bayesian limits against Combine's MarkovChainMC, in CPU time.

    HEPFIT_REFERENCE_DATA=... python tests/benchmarks/reinterpretation.py [COMMAND ...]

COMMAND goes before `combine`, if that needs an environment of its own.
"""

import json
import re
import tempfile
import time
import warnings

import numpy as np
from parametric import DATA, run, seconds, show

import hepfit

SEEDS = range(1, 13)


def simplified(name):
    """Both build their model. hepfit finds the expected bands too, and spey the observed limit alone."""
    import spey

    given = json.loads((DATA / f"models/simplified/{name}.json").read_text())
    data, signal, background, covariance = (
        np.array(given[key]) for key in ("data", "signal", "background", "covariance")
    )

    def ours():
        ws = hepfit.Workspace(data=data, signal=signal, background=background, background_covariance=covariance)
        return hepfit.upper_limit(ws, method="asymptotic").observed

    def theirs():
        model = spey.get_backend("default.correlated_background")(
            signal_yields=signal, background_yields=background, data=data, covariance_matrix=covariance
        )
        return model.poi_upper_limit()

    show(f"the limit of {name}: {ours():.4g}, {theirs():.4g}", seconds(ours), seconds(theirs))


def bayesian(name):
    """A time is multiplied by the variance of the limit between seeds, which gives the cost of one precision."""
    card = DATA / f"models/bayes/{name}.txt"
    hepfit.posterior(hepfit.load(card))
    began = time.process_time()
    limits = {"ours": [hepfit.posterior(hepfit.load(card), rng=seed).upper_limit() for seed in SEEDS], "theirs": []}
    own, times = (time.process_time() - began) / len(SEEDS), []
    with tempfile.TemporaryDirectory() as folder:
        run(["text2workspace.py", card, "-o", "w.root"], folder)
        for seed in SEEDS:
            printed, taken = run(["combine", "-M", "MarkovChainMC", "w.root", "--tries", 20, "-s", seed], folder)
            limits["theirs"].append(float(re.findall(r"Limit: r < (\S+)", printed)[-1]))
            times.append(taken)
    errors = {side: np.std(found, ddof=1) for side, found in limits.items()}
    for side, taken in {"ours": own, "theirs": np.mean(times)}.items():
        print(f"{name}, {side}: {np.mean(limits[side]):.4f} with an error of {errors[side]:.4f} in {taken:.2f} s")
    show("  at hepfit's error", own, np.mean(times) * (errors["theirs"] / errors["ours"]) ** 2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for likelihood in ("cms_sus_16_048", "cms_exo_20_004"):
        simplified(likelihood)
    for model in ("realistic-counting-experiment", "three_bins"):
        bayesian(model)

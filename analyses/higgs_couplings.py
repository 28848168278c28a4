"""Measure two couplings and their ratio, and test the Standard Model.

    python analyses/higgs_couplings.py --out higgs-couplings

The counts are invented. They and the physics model are in configs/higgs_couplings.yaml.
"""

import argparse
from pathlib import Path

import hepfit

CONFIG = Path(__file__).parents[1] / "configs" / "higgs_couplings.yaml"
LABELS = {"kappa_V": r"$\kappa_V$", "kappa_F": r"$\kappa_F$", "lambda_FV": r"$\kappa_F / \kappa_V$"}


def analyse(ws):
    return {
        "couplings": hepfit.measure(ws, ["kappa_V", "kappa_F", "lambda_FV"]),
        "contours": hepfit.scan(ws, ["kappa_V", "kappa_F"]),
        "ratio": hepfit.scan(ws, "lambda_FV"),
        "impacts_on_ratio": hepfit.impacts(ws, poi="lambda_FV"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("higgs-couplings"))
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)

    ws = hepfit.load(CONFIG)
    for name, result in analyse(ws).items():
        print(result, end="\n\n")
        result.plot(parameters=LABELS, note="Simulated data").figure.savefig(out / f"{name}.png")
    print(hepfit.compatibility(ws, {"kappa_V": 1, "kappa_F": 1}, rng=1))


if __name__ == "__main__":
    main()

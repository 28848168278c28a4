"""Recast a search from its simplified likelihood: which masses of a new particle does it exclude?

    python analyses/recast.py --out recast

The search is invented. A real one publishes the same things: its counts, its backgrounds, their covariance and perhaps
their third moments. Your own part is `signal`, which would come from simulating your model through its selection.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats

import hepfit

EDGES = np.array([250, 300, 350, 400, 500, 600, 800, 1100])
DATA = np.array([5310, 2398, 1140, 955, 306, 171, 44])
BACKGROUND = np.array([5200, 2400, 1190, 960, 325, 166, 38])
ERRORS = BACKGROUND * np.array([0.030, 0.033, 0.038, 0.042, 0.055, 0.075, 0.13])
CORRELATIONS = 0.8 ** np.abs(np.subtract.outer(np.arange(7), np.arange(7)))
COVARIANCE = CORRELATIONS * np.outer(ERRORS, ERRORS)
THIRD_MOMENTS = 3 * ERRORS**4 / BACKGROUND

LUMINOSITY = 140
MASSES = np.arange(400, 1601, 200)


def cross_section(mass):
    """In fb."""
    return 60 * (400 / mass) ** 3.5


def signal(mass):
    """Its events in each bin of missing transverse momentum."""
    spectrum = stats.gamma(3, scale=100 + mass / 20)
    return 0.2 * LUMINOSITY * cross_section(mass) * np.diff(spectrum.cdf(EDGES))


def search(mass, covariance=COVARIANCE):
    return hepfit.Workspace(
        data=(DATA, EDGES),
        signal=(signal(mass), EDGES),
        background=(BACKGROUND, EDGES),
        background_covariance=covariance,
        background_third_moments=THIRD_MOMENTS,
        systematics={"signal_efficiency": {"signal": 0.1}},
        label="Missing transverse momentum [GeV]",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("recast"))
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)

    scan = hepfit.mass_scan({mass: search(mass) for mass in MASSES}, label="Mass [GeV]", global_toys=0, rng=1)
    print(scan, end="\n\n")
    theory = {mass: cross_section(mass) for mass in MASSES}
    figure = scan.plot(show="limit", cross_section=theory, quantity="Cross-section [fb]", note="Simulated data").figure
    figure.savefig(out / "limits.png")

    ws = search(600)
    hepfit.fit(ws).plot(log=True, per_width=True, note="Simulated data").figure.savefig(out / "fit.png")
    for name, model in {"with": ws, "without": search(600, np.diag(ERRORS**2))}.items():
        print(f"The limit at 600 GeV, {name} correlations: {hepfit.upper_limit(model, rng=1).observed:.3g}")


if __name__ == "__main__":
    main()
